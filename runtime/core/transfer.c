#include "core/transfer.h"

#include "core/command.h"

static Status transfer(Device *device, void *to, const void *from, Transfer attributes) {
  Command command = {.primitive = PRIMITIVE_TRANSFER,
                     .buffer_count = from ? 2 : 1,
                     .attributes = &attributes,
                     .attribute_size = sizeof attributes};
  return device_run_once(device, &command, (char *[]){to, (char *)from}, NULL);
}

Status device_upload(Device *device, void *to, const void *from, size_t bytes) {
  return transfer(device, to, from, (Transfer){.kind = TRANSFER_UPLOAD, .bytes = bytes});
}

Status device_download(Device *device, void *to, const void *from, size_t bytes) {
  return transfer(device, to, from, (Transfer){.kind = TRANSFER_DOWNLOAD, .bytes = bytes});
}

Status device_fill(Device *device, void *data, uint16_t pattern, size_t bytes) {
  return transfer(device, data, NULL, (Transfer){TRANSFER_FILL, pattern, bytes});
}
