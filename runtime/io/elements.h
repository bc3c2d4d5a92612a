// Moves a tensor's elements between a stream and a device, through a bounded amount of host memory.
#pragma once
#include "core/device.h"
#include "io/stream.h"

// The element types that files hold: every DType, with the same number, and these.
typedef enum {
  STORED_I16 = DTYPE_COUNT,
  STORED_U16,
  STORED_U32,
  STORED_U64,
} StoredType;
enum { STORED_TYPE_COUNT = STORED_U64 + 1 };

typedef struct {
  const char *safetensors;
  const char *numpy; // less the byte order; NULL if NumPy has no such type
  size_t size;
  DType loaded_as;
} StoredTypeInfo;

extern const StoredTypeInfo STORED_INFO[STORED_TYPE_COUNT];

typedef struct {
  StoredType type;
  bool big_endian;
} Encoding;

static inline size_t stored_size(StoredType type) { return STORED_INFO[type].size; }
static inline DType loaded_dtype(StoredType type) { return STORED_INFO[type].loaded_as; }

// Fills a contiguous view of the loaded dtype. Refuses a value that does not fit `final_dtype`.
Status elements_read(Reader *reader, Encoding encoding, const View *view, DType final_dtype);
// Writes the elements of a contiguous view, little-endian.
Status elements_write(Writer *writer, const View *view);

// The same bytes a piece at a time, for a consumer that pulls. Start from {.view = view}.
typedef struct {
  const View *view;
  size_t done;
  char *staging;
} Chunks;

// A piece lasts until the next call. After the last one, *bytes is 0.
Status chunks_next(Chunks *chunks, const char **data, size_t *bytes);
void chunks_close(Chunks *chunks);

static inline size_t view_bytes(const View *view) {
  return (size_t)layout_count(&view->layout) * dtype_size(view->dtype);
}
