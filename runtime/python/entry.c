// What surrounds each use of the C API: the runtime's lock, errors, and handles that are let go.
#include "extension.h"

enum { MICROSECONDS_BETWEEN_SIGNAL_CHECKS = 100000 };

static bool wait_for_lock(Runtime *runtime) {
  PyLockStatus got = PyThread_acquire_lock_timed(runtime->lock, 0, 0);
  while (got != PY_LOCK_ACQUIRED) {
    if (PyErr_CheckSignals() != 0) return false;
    WITHOUT_GIL(
        got = PyThread_acquire_lock_timed(runtime->lock, MICROSECONDS_BETWEEN_SIGNAL_CHECKS, 1));
  }
  return true;
}

static bool refuse(const char *message) {
  raise_status(LF_ERROR_ARGUMENT, message, NULL);
  return false;
}

bool runtime_enter(Runtime *runtime) {
  unsigned long thread = PyThread_get_thread_ident();
  if (!runtime->lf) return refuse("the runtime is closed");
  if (runtime->depth && runtime->owner == thread) {
    if (runtime->is_suspended)
      return refuse("a signal handler or sys.stdout cannot use a running runtime");
  } else if (!wait_for_lock(runtime)) {
    return false;
  } else if (!runtime->lf) {
    PyThread_release_lock(runtime->lock);
    return refuse("the runtime is closed");
  }
  runtime->owner = thread;
  runtime->depth++;
  return true;
}

static void raise_again(PyObject *exception) {
  PyObject *type = (PyObject *)Py_TYPE(exception);
  PyErr_Restore(Py_NewRef(type), Py_NewRef(exception), PyException_GetTraceback(exception));
}

PyObject *runtime_leave(Runtime *runtime, PyObject *result) {
  PyObject *fatal = Py_XNewRef(runtime->fatal);
  if (runtime->depth == 1) {
    // What is freed here may run Python code, which must not find an exception set.
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_CLEAR(runtime->fatal);
    Py_CLEAR(runtime->raised);
    release_dropped(runtime);
    PyErr_Restore(type, value, traceback);
  }
  if (--runtime->depth == 0) PyThread_release_lock(runtime->lock);
  if (!fatal) return result;
  Py_XDECREF(result);
  raise_again(fatal);
  Py_DECREF(fatal);
  return NULL;
}

void raise_status(lf_status status, const char *message, PyObject *cause) {
  PyObject *error =
      PyObject_CallFunction(hooks.make_error, "iyO", (int)status, message, cause ? cause : Py_None);
  if (error) raise_again(error);
  Py_XDECREF(error);
}

bool succeeded(Runtime *runtime, lf_status status) {
  if (status != LF_OK) raise_status(status, lf_error(runtime->lf), runtime->raised);
  return status == LF_OK;
}

PyObject *take_exception(void) {
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  if (traceback) PyException_SetTraceback(value, traceback);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  return value;
}

void stop_script(Runtime *runtime) {
  PyObject *exception = take_exception();
  if (runtime->fatal)
    Py_DECREF(exception);
  else
    runtime->fatal = exception;
  lf_interrupt(runtime->lf);
}

bool list_append(ValueList *list, lf_value value) {
  if (list->count == list->capacity) {
    size_t capacity = 2 * list->capacity + 16;
    lf_value *values = PyMem_Realloc(list->values, capacity * sizeof *values);
    if (!values) return false;
    list->values = values;
    list->capacity = capacity;
  }
  list->values[list->count++] = value;
  return true;
}

// If there is no memory to note it, the handle lasts until the runtime is closed.
void drop_value(Runtime *runtime, lf_value value) {
  if (!runtime->lf || !list_append(&runtime->dropped, value)) return;
  if (runtime->depth || !PyThread_acquire_lock(runtime->lock, NOWAIT_LOCK)) return;
  runtime->owner = PyThread_get_thread_ident();
  runtime->depth = 1;
  runtime_leave(runtime, NULL);
}

void release_dropped(Runtime *runtime) {
  do {
    while (runtime->lf && runtime->dropped.count)
      lf_release_value(runtime->lf, runtime->dropped.values[--runtime->dropped.count]);
    sweep_callbacks(runtime);
  } while (runtime->lf && runtime->dropped.count);
}
