// What each format provides. Messages give the cause alone.
#pragma once
#include "io/arrays.h"
#include "io/file.h"

// `name` is passed on to the receiver.
Status npy_read(Reader *reader, const char *name, Receiver *receiver);
Status npy_write(Writer *writer, const View *view);

Status npz_read(InputFile *file, Receiver *receiver);
Status npz_write(OutputFile *file, const Contents *contents);

Status safetensors_read(Reader *reader, Receiver *receiver);
Status safetensors_write(Writer *writer, const Contents *contents);

static inline uint64_t stored_bytes(const StoredArray *array) {
  return (uint64_t)product_of(array->shape, array->rank) * stored_size(array->encoding.type);
}

// Puts the array's name in front of a failure's message.
static inline Status name_array(Status status, const char *name) {
  return status == STATUS_OK ? status : FAIL(status, "'%.200s': %s", name, failure_message());
}

// Ends the reading of a named array. If it was only odd, the receiver is told and the file goes on.
static inline Status finish_array(Status status, Reader *reader, const char *name,
                                  Receiver *receiver) {
  if (status != STATUS_OK && reader->met_odd_array) status = receiver->receive_odd(receiver, name);
  reader->met_odd_array = false;
  return name_array(status, name);
}
