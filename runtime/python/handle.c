// A Lua value that Python holds, and calling one.
#include "extension.h"

enum { MOST_RESULTS = 256 };

PyObject *handle_new(Runtime *runtime, PyObject *type, const lf_value *value) {
  Handle *handle = (Handle *)PyType_GenericAlloc((PyTypeObject *)type, 0);
  if (!handle) return NULL;
  handle->runtime = (Runtime *)Py_NewRef((PyObject *)runtime);
  if (succeeded(runtime, lf_retain_value(runtime->lf, *value, &handle->value)))
    return (PyObject *)handle;
  Py_DECREF(handle);
  return NULL;
}

static void handle_dealloc(Handle *self) {
  PyTypeObject *type = Py_TYPE((PyObject *)self);
  PyObject_GC_UnTrack(self);
  if (self->runtime) drop_value(self->runtime, self->value);
  Py_XDECREF((PyObject *)self->runtime);
  PyObject_GC_Del(self);
  Py_DECREF(type);
}

static int handle_traverse(Handle *self, visitproc visit, void *arg) {
  Py_VISIT(Py_TYPE((PyObject *)self));
  Py_VISIT(self->runtime);
  return 0;
}

static PyObject *results_to_python(Crossing *crossing, const lf_value *results, int count) {
  bool held = true;
  for (int i = 0; i < count && i < MOST_RESULTS; i++) held = hold(crossing, results[i]) && held;
  if (!held) return NULL;
  if (count > MOST_RESULTS)
    return PyErr_Format(PyExc_ValueError,
                        "the function gave %d results, and the most is %d; return a table", count,
                        MOST_RESULTS);
  if (count == 0) return Py_NewRef(Py_None);
  return count == 1 ? to_python(crossing, results) : all_to_python(crossing, results, count);
}

static PyObject *call_lua(Crossing *crossing, lf_value function, PyObject *positional,
                          PyObject *keywords, const Framework *outer) {
  Runtime *runtime = crossing->runtime;
  int count = (int)PyTuple_Size(positional), returned;
  lf_value *arguments = all_to_lua(crossing, positional), results[MOST_RESULTS];
  bool ok = arguments;
  if (ok && keywords && PyDict_Size(keywords)) ok = to_lua(crossing, keywords, &arguments[count++]);
  if (!runtime->framework) runtime->framework = crossing->has_tensors ? &NO_FRAMEWORK : outer;
  lf_status status = LF_OK;
  if (ok)
    WITHOUT_GIL(status = lf_call_value(runtime->lf, function, arguments, count, results,
                                       MOST_RESULTS, &returned));
  PyMem_Free(arguments);
  return ok && succeeded(runtime, status) ? results_to_python(crossing, results, returned) : NULL;
}

static PyObject *handle_call(Handle *self, PyObject *positional, PyObject *keywords) {
  Runtime *runtime = self->runtime;
  if (self->value.type == LF_TYPE_TENSOR)
    return PyErr_Format(PyExc_TypeError, "a Tensor cannot be called");
  if (!runtime_enter(runtime)) return NULL;
  const Framework *outer = runtime->framework;
  runtime->framework = NULL;
  Crossing crossing = crossing_begin(runtime);
  PyObject *result = call_lua(&crossing, self->value, positional, keywords, outer);
  crossing.has_arrays = runtime->framework;
  crossing_end(&crossing);
  runtime->framework = outer;
  return runtime_leave(runtime, result);
}

static PyObject *export_tensor(Handle *self, PyObject *arguments) {
  Runtime *runtime = self->runtime;
  PyObject *number;
  int versioned;
  if (!PyArg_ParseTuple(arguments, "Op", &number, &versioned)) return NULL;
  void *stream = number == Py_None ? runtime->stream : PyLong_AsVoidPtr(number);
  if (PyErr_Occurred() || !runtime_enter(runtime)) return NULL;
  struct DLManagedTensorVersioned *managed;
  bool ok = succeeded(runtime, lf_to_dlpack(runtime->lf, self->value.tensor, stream, &managed));
  return runtime_leave(runtime, ok ? capsule_make(managed, versioned) : NULL);
}

static PyObject *sizes_to_python(const int64_t *sizes, int count) {
  PyObject *tuple = PyTuple_New(count);
  for (int i = 0; tuple && i < count; i++) {
    PyObject *size = PyLong_FromLongLong(sizes[i]);
    if (!size || PyTuple_SetItem(tuple, i, size) != 0) Py_CLEAR(tuple);
  }
  return tuple;
}

static PyObject *describe_tensor(Handle *self, PyObject *unused) {
  (void)unused;
  Runtime *runtime = self->runtime;
  lf_buffer buffer;
  if (!runtime_enter(runtime)) return NULL;
  if (!succeeded(runtime, lf_describe(runtime->lf, self->value.tensor, &buffer)))
    return runtime_leave(runtime, NULL);
  return runtime_leave(
      runtime, Py_BuildValue("sN", buffer.device, sizes_to_python(buffer.shape, buffer.dims)));
}

static PyObject *get_runtime(Handle *self, void *unused) {
  (void)unused;
  return Py_NewRef((PyObject *)self->runtime);
}

static PyMethodDef METHODS[] = {
    {"_export", (PyCFunction)export_tensor, METH_VARARGS, NULL},
    {"_describe", (PyCFunction)describe_tensor, METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef ATTRIBUTES[] = {{"_runtime", (getter)get_runtime, NULL, NULL, NULL}, {0}};

static PyType_Slot SLOTS[] = {
    {Py_tp_dealloc, handle_dealloc}, {Py_tp_traverse, handle_traverse}, {Py_tp_call, handle_call},
    {Py_tp_methods, METHODS},        {Py_tp_getset, ATTRIBUTES},        {0},
};

PyType_Spec HANDLE_SPEC = {
    .name = "lunafuse._core.Handle",
    .basicsize = sizeof(Handle),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC |
             Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = SLOTS,
};
