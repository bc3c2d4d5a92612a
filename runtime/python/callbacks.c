// Calls from a running script into Python. Each takes the GIL, which the script runs without.
#include "extension.h"

// Lua's collector runs without the GIL, so it only marks a callback for sweep_callbacks.
struct Callback {
  Runtime *runtime;
  PyObject *callable;
  _Atomic bool is_dead;
  Callback *next;
};

// A tuple is several results, and None is none.
static bool return_to_lua(Crossing *crossing, PyObject *result) {
  PyObject *tuple = PyTuple_Check(result) ? Py_NewRef(result)
                    : result == Py_None   ? PyTuple_New(0)
                                          : PyTuple_Pack(1, result);
  lf_value *values = tuple ? all_to_lua(crossing, tuple) : NULL;
  Runtime *runtime = crossing->runtime;
  bool ok = values && succeeded(runtime, lf_return(runtime->lf, values, (int)PyTuple_Size(tuple)));
  PyMem_Free(values);
  Py_XDECREF(tuple);
  return ok;
}

// A script may catch an Exception, but not KeyboardInterrupt or SystemExit.
static lf_status pass_exception_on(Runtime *runtime) {
  if (!PyErr_ExceptionMatches(PyExc_Exception)) {
    stop_script(runtime);
    return lf_raise(runtime->lf, "interrupted");
  }
  PyObject *exception = take_exception(), *earlier = runtime->raised;
  runtime->raised = exception;
  Py_XDECREF(earlier);
  PyObject *text = PyObject_CallFunctionObjArgs(hooks.describe_exception, exception, NULL);
  if (!text) stop_script(runtime);
  lf_status status = lf_raise(runtime->lf, text ? PyBytes_AsString(text) : "interrupted");
  Py_XDECREF(text);
  return status;
}

static lf_status call_python(lf_runtime *lf, void *context, const lf_value *arguments, int count,
                             lf_value results[LF_MAX_RESULTS]) {
  (void)lf, (void)results;
  const Callback *callback = context;
  Runtime *runtime = callback->runtime;
  PyGILState_STATE gil = PyGILState_Ensure();
  runtime->depth++;
  Crossing crossing = crossing_begin(runtime);
  PyObject *tuple = all_to_python(&crossing, arguments, count);
  PyObject *result = tuple ? PyObject_CallObject(callback->callable, tuple) : NULL;
  Py_XDECREF(tuple);
  crossing.leader = NULL; // the callable may have changed its current stream
  bool ok = result && return_to_lua(&crossing, result);
  crossing_end(&crossing);
  Py_XDECREF(result);
  lf_status status = ok ? LF_OK : pass_exception_on(runtime);
  if (ok) release_dropped(runtime);
  runtime->depth--;
  PyGILState_Release(gil);
  return status;
}

static void mark_dead(void *context) {
  Callback *callback = context;
  callback->is_dead = true;
  callback->runtime->has_dead_callbacks = true;
}

bool callable_to_lua(Crossing *crossing, PyObject *callable, lf_value *value) {
  Runtime *runtime = crossing->runtime;
  Callback *callback = PyMem_Malloc(sizeof *callback);
  if (!callback) return PyErr_NoMemory();
  *callback = (Callback){runtime, Py_NewRef(callable), false, runtime->callbacks};
  runtime->callbacks = callback;
  lf_status status =
      lf_new_function(runtime->lf, "Python", call_python, mark_dead, callback, value);
  if (status != LF_OK) mark_dead(callback);
  return succeeded(runtime, status) && hold(crossing, *value);
}

void sweep_callbacks(Runtime *runtime) {
  if (!runtime->has_dead_callbacks) return;
  runtime->has_dead_callbacks = false;
  // They leave the list first, as freeing a callable may run code that adds to it.
  Callback *dead = NULL, *callback;
  for (Callback **link = &runtime->callbacks; (callback = *link);) {
    if (callback->is_dead) {
      *link = callback->next;
      callback->next = dead;
      dead = callback;
    } else {
      link = &callback->next;
    }
  }
  while ((callback = dead)) {
    dead = callback->next;
    Py_DECREF(callback->callable);
    PyMem_Free(callback);
  }
}

int visit_callbacks(const Runtime *runtime, visitproc visit, void *arg) {
  for (const Callback *callback = runtime->callbacks; callback; callback = callback->next)
    Py_VISIT(callback->callable);
  return 0;
}

static void call_method(Runtime *runtime, const char *name, const char *text, size_t length) {
  PyGILState_STATE gil = PyGILState_Ensure();
  runtime->is_suspended = true;
  PyObject *result = PyObject_CallMethod((PyObject *)runtime, name, "y#", text, (Py_ssize_t)length);
  runtime->is_suspended = false;
  if (!result) stop_script(runtime);
  Py_XDECREF(result);
  PyGILState_Release(gil);
}

void print_text(void *runtime, const char *text, size_t length) {
  call_method(runtime, "_print", text, length);
}

void show_progress(void *runtime, const char *text) {
  call_method(runtime, "_show_progress", text, strlen(text));
}

// Python's own handler only notes a signal, for this to act on.
int check_signals(void *context) {
  Runtime *runtime = context;
  PyGILState_STATE gil = PyGILState_Ensure();
  runtime->is_suspended = true;
  int failed = PyErr_CheckSignals();
  runtime->is_suspended = false;
  if (failed) stop_script(runtime);
  PyGILState_Release(gil);
  return failed;
}
