// DLPack's capsules. JAX, and older releases of the rest, have only the form from before 1.0.
#include "extension.h"
#include "io/dlpack_abi.h"

typedef struct LegacyTensor {
  DLTensor dl_tensor;
  void *manager_ctx;
  void (*deleter)(struct LegacyTensor *self);
} LegacyTensor;

static const char VERSIONED[] = "dltensor_versioned", LEGACY[] = "dltensor";

// A deleter may run without the GIL, so the wrappers are not in Python's memory.
static void delete_versioned_wrapper(DLManagedTensorVersioned *wrapper) {
  LegacyTensor *inner = wrapper->manager_ctx;
  if (inner->deleter) inner->deleter(inner);
  free(wrapper);
}

static void delete_legacy_wrapper(LegacyTensor *wrapper) {
  DLManagedTensorVersioned *inner = wrapper->manager_ctx;
  inner->deleter(inner);
  free(wrapper);
}

DLManagedTensorVersioned *capsule_take(PyObject *capsule) {
  if (PyCapsule_IsValid(capsule, VERSIONED)) {
    DLManagedTensorVersioned *managed = PyCapsule_GetPointer(capsule, VERSIONED);
    PyCapsule_SetName(capsule, "used_dltensor_versioned");
    return managed;
  }
  LegacyTensor *inner = PyCapsule_GetPointer(capsule, LEGACY);
  if (!inner) return NULL;
  DLManagedTensorVersioned *wrapper = malloc(sizeof *wrapper);
  if (!wrapper) return (DLManagedTensorVersioned *)PyErr_NoMemory();
  *wrapper = (DLManagedTensorVersioned){.version = {DLPACK_MAJOR, 0},
                                        .manager_ctx = inner,
                                        .deleter = delete_versioned_wrapper,
                                        .dl_tensor = inner->dl_tensor};
  PyCapsule_SetName(capsule, "used_dltensor");
  return wrapper;
}

// A consumer renames the capsule that it takes.
static void delete_if_unused(PyObject *capsule) {
  if (PyCapsule_IsValid(capsule, VERSIONED)) {
    DLManagedTensorVersioned *managed = PyCapsule_GetPointer(capsule, VERSIONED);
    managed->deleter(managed);
  } else if (PyCapsule_IsValid(capsule, LEGACY)) {
    delete_legacy_wrapper(PyCapsule_GetPointer(capsule, LEGACY));
  }
}

PyObject *capsule_make(DLManagedTensorVersioned *managed, bool versioned) {
  LegacyTensor *wrapper = versioned ? NULL : malloc(sizeof *wrapper);
  if (wrapper) *wrapper = (LegacyTensor){managed->dl_tensor, managed, delete_legacy_wrapper};
  PyObject *capsule = versioned ? PyCapsule_New(managed, VERSIONED, delete_if_unused)
                      : wrapper ? PyCapsule_New(wrapper, LEGACY, delete_if_unused)
                                : PyErr_NoMemory();
  if (capsule) return capsule;
  free(wrapper);
  managed->deleter(managed);
  return NULL;
}
