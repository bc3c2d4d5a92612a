// A libFuzzer target for the project's own readers. scripts/fuzz builds and runs it.
#include <stdlib.h>
#include <string.h>

#include "io/formats.h"

typedef struct {
  Reader reader;
  const uint8_t *next;
} Bytes;

static Status read_bytes(Reader *reader, void *data, size_t count) {
  Bytes *bytes = (Bytes *)reader;
  memcpy(data, bytes->next, count);
  bytes->next += count;
  return STATUS_OK;
}

static Status no_work(Device *device) {
  (void)device;
  return STATUS_OK;
}

// Memory of exactly the stated size, so that the sanitizers see any write past it. A reader that
// offered an array larger than its file would pass libFuzzer's limit on malloc.
static Status receive(Receiver *receiver, const StoredArray *array) {
  (void)receiver;
  Device host = {.backend = &(Backend){.wait = no_work}, .is_host = true};
  Storage storage = {.device = &host};
  View view = {.storage = &storage, .dtype = loaded_dtype(array->encoding.type)};
  layout_init(&view.layout, array->rank, array->shape);
  storage.data = malloc(view_bytes(&view));
  Status status = elements_read(array->reader, array->encoding, &view);
  free(storage.data);
  return status;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Bytes bytes = {{read_bytes, size}, data};
  Receiver receiver = {receive};
  if (size && data[0] == 0x93)
    npy_read(&bytes.reader, NULL, &receiver);
  else
    safetensors_read(&bytes.reader, &receiver);
  return 0;
}
