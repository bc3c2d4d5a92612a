// Streams of bytes, which keep a format's code apart from where its bytes lie.
// Their messages give the cause alone: whoever opened the file puts its name in front.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "core/status.h"

// Each is the first member of its implementation's own state.
typedef struct Reader {
  Status (*read)(struct Reader *reader, void *data, size_t bytes); // NULL data skips, in a file
  uint64_t remaining; // known in advance, so that sizes can be checked before memory is allocated
  bool met_odd_array; // see FAIL_ODD_ARRAY
} Reader;

// The failure for an array that is sound but cannot be a tensor. The file's others can still load.
#define FAIL_ODD_ARRAY(reader, ...)                                                                \
  ((reader)->met_odd_array = true, FAIL(STATUS_INVALID, __VA_ARGS__))

typedef struct Writer {
  Status (*write)(struct Writer *writer, const void *data, size_t bytes);
} Writer;

static inline Status reader_require(const Reader *reader, uint64_t bytes) {
  return bytes > reader->remaining ? FAIL(STATUS_INVALID, "the file is truncated") : STATUS_OK;
}

// Reads exactly `bytes`.
static inline Status reader_read(Reader *reader, void *data, size_t bytes) {
  TRY(reader_require(reader, bytes));
  reader->remaining -= bytes;
  return reader->read(reader, data, bytes);
}
