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
  if (data) memcpy(data, bytes->next, count);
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
  Status status = elements_read(array->reader, array->encoding, &view,
                                array->rank == 1 ? DTYPE_I8 : view.dtype);
  free(storage.data);
  return status;
}

static Status choose(Receiver *receiver, const char *name, bool *is_wanted) {
  (void)receiver;
  *is_wanted = *name != 'a';
  return STATUS_OK;
}

static Status receive_odd(Receiver *receiver, const char *name) {
  return receiver->receive_metadatum(receiver, (Metadatum){name, name, strlen(name)});
}

static Status receive_metadatum(Receiver *receiver, Metadatum metadatum) {
  (void)receiver;
  return memchr(metadatum.value, '!', metadatum.length) ? FAIL_NO_HOST_MEMORY() : STATUS_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Bytes bytes = {{.read = read_bytes, .remaining = size}, data};
  Receiver receiver = {choose, receive, receive_odd, receive_metadatum};
  if (size && data[0] == 0x93)
    npy_read(&bytes.reader, NULL, &receiver);
  else
    safetensors_read(&bytes.reader, &receiver);
  return 0;
}
