#include "io/elements.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the host must be little-endian");

enum { CHUNK_BYTES = 16 << 20 };

const StoredTypeInfo STORED_INFO[STORED_TYPE_COUNT] = {
#define DTYPE(identifier, name, kind, size, digits, exponent_bits, compute, public, safetensors,   \
              numpy, ...)                                                                          \
  [identifier] = {safetensors, numpy, size, identifier},
#include "dtypes.def"
#undef DTYPE
    [STORED_I16] = {"I16", "i2", 2, DTYPE_I32},
    [STORED_U16] = {"U16", "u2", 2, DTYPE_I32},
    [STORED_U32] = {"U32", "u4", 4, DTYPE_I64},
    [STORED_U64] = {"U64", "u8", 8, DTYPE_I64},
};

// Rewrites `count` values in place, last first, so that wider ones overwrite nothing unread.
#define CONVERT(From, To, expression)                                                              \
  for (size_t i = count; i-- > 0;) {                                                               \
    From value;                                                                                    \
    memcpy(&value, data + i * sizeof(From), sizeof(From));                                         \
    To converted = (To)(expression);                                                               \
    memcpy(data + i * sizeof(To), &converted, sizeof(To));                                         \
  }

static void swap_bytes(char *data, size_t count, size_t size) {
  switch (size) {
  case 2: CONVERT(uint16_t, uint16_t, __builtin_bswap16(value)) break;
  case 4: CONVERT(uint32_t, uint32_t, __builtin_bswap32(value)) break;
  case 8: CONVERT(uint64_t, uint64_t, __builtin_bswap64(value)) break;
  default: break;
  }
}

static Status check_fits_i64(Reader *reader, const char *data, size_t count) {
  for (size_t i = 0; i < count; i++) {
    uint64_t value;
    memcpy(&value, data + i * sizeof value, sizeof value);
    if (value > INT64_MAX)
      return FAIL_ODD_ARRAY(reader, "the u64 value %" PRIu64 " does not fit in i64", value);
  }
  return STATUS_OK;
}

// `data` has room for `count` values of the loaded dtype.
static Status read_chunk(Reader *reader, Encoding encoding, char *data, size_t count) {
  TRY(reader_read(reader, data, count * stored_size(encoding.type)));
  if (encoding.big_endian) swap_bytes(data, count, stored_size(encoding.type));
  switch ((int)encoding.type) {
  case DTYPE_BOOL: CONVERT(uint8_t, uint8_t, value != 0) break;
  case STORED_I16: CONVERT(int16_t, int32_t, value) break;
  case STORED_U16: CONVERT(uint16_t, int32_t, value) break;
  case STORED_U32: CONVERT(uint32_t, int64_t, value) break;
  case STORED_U64: return check_fits_i64(reader, data, count);
  default: break;
  }
  return STATUS_OK;
}

static Status check_values_fit(DType dtype, const char *data, size_t bytes, DType final_dtype) {
  if (!dtype_is_integer(final_dtype) || dtype_holds(final_dtype, dtype)) return STATUS_OK;
  for (const char *at = data; at < data + bytes; at += dtype_size(dtype))
    TRY(dtype_is_float(dtype)
            ? number_check_fits(DTYPE_F64, (Scalar){.f64 = element_to_float(dtype, at)},
                                final_dtype)
            : number_check_fits(DTYPE_I64, (Scalar){.i64 = element_to_integer(dtype, at)},
                                final_dtype));
  return STATUS_OK;
}

static size_t next_chunk(size_t left) { return left < CHUNK_BYTES ? left : CHUNK_BYTES; }

// A buffer for one chunk, or NULL for memory that the host can use directly once work on it is
// done.
static Status make_staging(Device *device, char **staging) {
  *staging = NULL;
  if (device->is_host) return device->backend->wait(device);
  *staging = malloc(CHUNK_BYTES);
  return *staging ? STATUS_OK : FAIL_NO_HOST_MEMORY();
}

static Status read_chunks(Reader *reader, Encoding encoding, const View *view, DType final_dtype,
                          char *staging) {
  Device *device = view->storage->device;
  for (size_t done = 0, total = view_bytes(view); done < total; done += CHUNK_BYTES) {
    char *to = view_data(view) + done;
    size_t bytes = next_chunk(total - done);
    TRY(read_chunk(reader, encoding, staging ? staging : to, bytes / dtype_size(view->dtype)));
    TRY(check_values_fit(view->dtype, staging ? staging : to, bytes, final_dtype));
    if (staging) TRY(device_upload(device, to, staging, bytes));
  }
  return STATUS_OK;
}

Status elements_read(Reader *reader, Encoding encoding, const View *view, DType final_dtype) {
  char *staging;
  TRY(make_staging(view->storage->device, &staging));
  Status status = read_chunks(reader, encoding, view, final_dtype, staging);
  free(staging);
  return status;
}

Status chunks_next(Chunks *chunks, const char **data, size_t *bytes) {
  Device *device = chunks->view->storage->device;
  const char *from = view_data(chunks->view) + chunks->done;
  *bytes = next_chunk(view_bytes(chunks->view) - chunks->done);
  if (*bytes == 0) return STATUS_OK;
  if (!chunks->staging) TRY(make_staging(device, &chunks->staging));
  chunks->done += *bytes;
  *data = chunks->staging ? chunks->staging : from;
  if (!chunks->staging) return STATUS_OK;
  return device_download(device, chunks->staging, from, *bytes);
}

void chunks_close(Chunks *chunks) {
  free(chunks->staging);
  chunks->staging = NULL;
}

Status elements_write(Writer *writer, const View *view) {
  Chunks chunks = {.view = view};
  const char *data = NULL;
  size_t bytes;
  Status status;
  do {
    status = chunks_next(&chunks, &data, &bytes);
    if (status == STATUS_OK) status = writer->write(writer, data, bytes);
  } while (status == STATUS_OK && bytes);
  chunks_close(&chunks);
  return status;
}
