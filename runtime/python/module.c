#include "extension.h"

Hooks hooks;
PyTypeObject *handle_type;

// The arguments are kept for good.
static PyObject *set_up(PyObject *module, PyObject *arguments) {
  (void)module;
  if (!PyArg_UnpackTuple(arguments, "set_up", 7, 7, &hooks.tensor_type, &hooks.function_type,
                         &hooks.object_type, &hooks.adapter_for, &hooks.plain_value,
                         &hooks.make_error, &hooks.describe_exception))
    return NULL;
  Py_INCREF(arguments);
  return Py_NewRef(Py_None);
}

static PyObject *raise_in_thread(PyObject *module, PyObject *arguments) {
  (void)module;
  unsigned long thread;
  PyObject *type;
  if (!PyArg_ParseTuple(arguments, "kO", &thread, &type)) return NULL;
  PyThreadState_SetAsyncExc(thread, type);
  return Py_NewRef(Py_None);
}

static PyMethodDef FUNCTIONS[] = {
    {"set_up", set_up, METH_VARARGS, NULL},
    {"raise_in_thread", raise_in_thread, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, .m_name = "lunafuse._core", .m_size = -1,
                             .m_methods = FUNCTIONS};

static bool add_members(PyObject *module) {
  handle_type = (PyTypeObject *)PyType_FromSpec(&HANDLE_SPEC);
  PyObject *runtime_type = handle_type ? PyType_FromSpec(&RUNTIME_SPEC) : NULL;
  PyObject *grants = runtime_type
                         ? Py_BuildValue("{sisisisisi}", "files", LF_GRANT_FILES, "cuda_source",
                                         LF_GRANT_CUDA_SOURCE, "os", LF_GRANT_OS, "native",
                                         LF_GRANT_NATIVE, "debug", LF_GRANT_DEBUG)
                         : NULL;
  bool ok = grants && PyModule_AddType(module, handle_type) == 0 &&
            PyModule_AddType(module, (PyTypeObject *)runtime_type) == 0 &&
            PyModule_AddObjectRef(module, "GRANTS", grants) == 0 &&
            PyModule_AddStringConstant(module, "VERSION", lf_version()) == 0;
  Py_XDECREF(runtime_type);
  Py_XDECREF(grants);
  return ok;
}

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void) {
  PyObject *module = PyModule_Create(&MODULE);
  if (module && !add_members(module)) Py_CLEAR(module);
  return module;
}
