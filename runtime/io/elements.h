// Moves a tensor's elements between a stream and a device, through a bounded amount of host memory.
#pragma once
#include "core/device.h"
#include "io/stream.h"

// The element types that files hold: every DType, with the same number, and these.
typedef enum {
  STORED_I8 = DTYPE_COUNT, // these three become i32
  STORED_I16,
  STORED_U16,
  STORED_U32, // these two become i64
  STORED_U64,
} StoredType;

typedef struct {
  StoredType type;
  bool big_endian;
} Encoding;

size_t stored_size(StoredType type);

// Reads a new contiguous tensor, whose shape has passed shape_check. The caller releases
// view->storage.
Status elements_read(Reader *reader, Encoding encoding, int rank, const int64_t *shape,
                     Device *device, View *view);
// Writes the elements of a contiguous view, little-endian.
Status elements_write(Writer *writer, const View *view);
