// DLPack in and out.
//
// A deleter may be called from any thread, while storage belongs to the thread that is using its
// runtime. So it only marks the export, and that thread releases it. Once the runtime is closed
// there is no such thread, and deleters do the work themselves, under the lock.
#include "io/dlpack.h"

#include <pthread.h>
#include <stdlib.h>

#include "embed/runtime.h"

struct ExportedTensor {
  DLManagedTensorVersioned managed;
  Layout layout;
  Storage *storage;
  void *stream;        // the consumer's
  lf_runtime *runtime; // NULL once it is closed
  bool deleted;
  ExportedTensor *next;
};

// Recursive, as the release of lent memory may be the deleter of another export.
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static void free_export(ExportedTensor *export) {
  Device *device = export->storage->device;
  // The consumer may still have work queued on memory that is about to be used again.
  if (!device->closed && device->backend->order_streams)
    device->backend->order_streams(device, export->stream, device->stream);
  storage_release(export->storage);
  free(export);
  if (device->closed) loans_give_back(device, true);
  if (--device->exports == 0 && device->closed) device_close(device);
}

static void delete_export(DLManagedTensorVersioned *managed) {
  ExportedTensor *export = managed->manager_ctx;
  pthread_mutex_lock(&lock);
  if (export->runtime) {
    export->deleted = true;
    export->runtime->has_deleted_exports = true;
  } else {
    free_export(export);
  }
  pthread_mutex_unlock(&lock);
}

static void free_deleted_exports(lf_runtime *runtime) {
  runtime->has_deleted_exports = false;
  for (ExportedTensor **link = &runtime->exports, *export; (export = *link);) {
    if (export->deleted) {
      *link = export->next;
      free_export(export);
    } else {
      link = &export->next;
    }
  }
}

void exports_collect(lf_runtime *runtime) {
  pthread_mutex_lock(&lock);
  free_deleted_exports(runtime);
  pthread_mutex_unlock(&lock);
}

void close_keeping_exports(lf_runtime *runtime) {
  lua_close(runtime->main);
  pthread_mutex_lock(&lock);
  while (runtime->has_deleted_exports) free_deleted_exports(runtime);
  for (ExportedTensor *export = runtime->exports; export; export = export->next)
    export->runtime = NULL;
  pthread_mutex_unlock(&lock);
}

static Status export_tensor(lf_runtime *runtime, lf_tensor tensor, void *stream,
                            DLManagedTensorVersioned **managed) {
  Slot *slot;
  TRY(slot_find(runtime, tensor, &slot));
  const View *view = &slot->node->view;
  Storage *storage = view->storage;
  Device *device = storage->device;
  int ordinal;
  TRY(parse_device_name(device->name, &ordinal));
  if (device->backend->order_streams)
    TRY(device->backend->order_streams(device, device->stream, stream));
  ExportedTensor *export = malloc(sizeof *export);
  if (!export) return FAIL_NO_HOST_MEMORY();
  *export = (ExportedTensor){.layout = view->layout,
                             .storage = storage_retain(storage),
                             .runtime = runtime,
                             .next = runtime->exports};
  export->managed = (DLManagedTensorVersioned){
      .version = {DLPACK_MAJOR, DLPACK_MINOR},
      .manager_ctx = export,
      .deleter = delete_export,
      .flags =
          storage->loan.read_only || layout_repeats_elements(&view->layout) ? DLPACK_READ_ONLY : 0,
      .dl_tensor = {.data = layout_count(&view->layout) ? view_data(view) : NULL,
                    .device = {device->is_host ? DL_CPU : DL_CUDA, device->is_host ? 0 : ordinal},
                    .ndim = view->layout.rank,
                    .dtype = dlpack_type_of(view->dtype),
                    .shape = export->layout.shape,
                    .strides = export->layout.stride},
  };
  export->stream = stream;
  device->exports++;
  runtime->exports = export;
  *managed = &export->managed;
  return STATUS_OK;
}

lf_status lf_to_dlpack(lf_runtime *runtime, lf_tensor tensor, void *stream,
                       DLManagedTensorVersioned **managed) {
  REQUIRE(runtime, managed);
  *managed = NULL;
  return finish_call(runtime,
                     report(runtime, __func__, export_tensor(runtime, tensor, stream, managed)));
}

static void call_deleter(void *context) {
  DLManagedTensorVersioned *managed = context;
  if (managed->deleter) managed->deleter(managed);
}

static Status find_device(lf_runtime *runtime, const DLTensor *from, Device **device) {
  int type = from->device.type, id = from->device.id;
  if (type == DL_CPU || type == DL_CUDA_HOST)
    return runtime_device(runtime->module, DEVICE_CPU, device);
  if ((type == DL_CUDA || type == DL_CUDA_MANAGED) && id >= 0 && id < MAX_GPUS)
    return runtime_device(runtime->module, id, device);
  return FAIL(STATUS_INVALID,
              "DLPack's device type %d, number %d, is neither the CPU nor a CUDA GPU", type, id);
}

static Status import_tensor(lf_runtime *runtime, DLManagedTensorVersioned *managed,
                            lf_tensor *tensor) {
  if (managed->version.major != DLPACK_MAJOR)
    return FAIL(STATUS_INVALID, "the DLPack version is %u.%u, not 1.x", managed->version.major,
                managed->version.minor);
  const DLTensor *from = &managed->dl_tensor;
  DType dtype;
  Layout layout;
  Device *device;
  TRY(dlpack_dtype(from->dtype, &dtype));
  TRY(layout_from_host(from->ndim, from->shape, from->strides, &layout));
  TRY(find_device(runtime, from, &device));
  char *data = from->data ? (char *)from->data + from->byte_offset : NULL;
  Loan loan = {call_deleter, managed, managed->flags & DLPACK_READ_ONLY};
  return wrap_memory(runtime, device, data, dtype, &layout, loan, tensor);
}

static lf_status from_dlpack(lf_runtime *runtime, DLManagedTensorVersioned *managed,
                             lf_tensor *tensor) {
  if (!runtime || !managed || !tensor)
    return set_error(runtime, LF_ERROR_ARGUMENT, "lf_from_dlpack: an argument is NULL");
  *tensor = 0;
  return report(runtime, "lf_from_dlpack", import_tensor(runtime, managed, tensor));
}

lf_status lf_from_dlpack(lf_runtime *runtime, DLManagedTensorVersioned *managed,
                         lf_tensor *tensor) {
  lf_status status = from_dlpack(runtime, managed, tensor);
  if (runtime) finish_call(runtime, status);
  if (status != LF_OK && managed) call_deleter(managed);
  return status;
}
