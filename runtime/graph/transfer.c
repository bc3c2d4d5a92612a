// Copies between devices.
#include <stdlib.h>

#include "graph/ops.h"

static Status copy_through_host(Device *to, char *target, Device *from, const char *source,
                                size_t bytes) {
  enum { CHUNK = 16 << 20 };
  char *buffer = malloc(CHUNK);
  Status status = buffer ? STATUS_OK : FAIL_NO_HOST_MEMORY();
  for (size_t done = 0; done < bytes && status == STATUS_OK; done += CHUNK) {
    size_t size = bytes - done < CHUNK ? bytes - done : CHUNK;
    status = device_download(from, buffer, source + done, size);
    if (status == STATUS_OK) status = device_upload(to, target + done, buffer, size);
  }
  free(buffer);
  return status;
}

Status op_transfer(Graph *graph, const Node *value, Device *to, Node **result) {
  Device *from = value->device;
  TRY(op_empty(graph, to, value->view.dtype, &value->view.layout, result));
  char *target = view_data(&(*result)->view);
  const char *source = view_data(&value->view);
  size_t bytes = (*result)->view.storage->bytes;
  if (bytes == 0) return STATUS_OK;
  if (from->is_host) return device_upload(to, target, source, bytes);
  if (to->is_host) return device_download(from, target, source, bytes);
  return copy_through_host(to, target, from, source, bytes);
}
