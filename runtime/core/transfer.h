// Moving bytes to and from a device: the commands of PRIMITIVE_TRANSFER.
#pragma once
#include "core/storage.h"

// Its attributes. The buffers are the target, then the source, if there is one.
typedef struct {
  enum { TRANSFER_UPLOAD, TRANSFER_DOWNLOAD, TRANSFER_FILL } kind;
  uint16_t pattern;
  size_t bytes;
} Transfer;

// The host memory may be reused on return.
Status device_upload(Device *device, void *to, const void *from, size_t bytes);
// Waits.
Status device_download(Device *device, void *to, const void *from, size_t bytes);
Status device_fill(Device *device, void *data, uint16_t pattern, size_t bytes);
