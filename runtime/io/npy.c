// NumPy's .npy files: a header, then the elements.
#include <inttypes.h>

#include "io/formats.h"
#include "io/npy_header.h"

Status npy_read(Reader *reader, const char *name, Receiver *receiver) {
  StoredArray array = {.name = name, .reader = reader};
  TRY(npy_header_read(reader, &array));
  uint64_t needed = stored_bytes(&array), present = reader->remaining;
  if (needed <= present) TRY(receiver->receive(receiver, &array));
  // Each numpy.save to an open file appends an array, and numpy.load gives the first.
  if (needed == present || (needed < present && !name && npy_magic_read(reader) == STATUS_OK))
    return STATUS_OK;
  return FAIL(STATUS_INVALID,
              "the file is %s: shape %s needs %" PRIu64 " bytes of data, but it has %" PRIu64,
              present < needed ? "truncated" : "longer than its header says",
              sizes_text(array.rank, array.shape).text, needed, present);
}

Status npy_write(Writer *writer, const View *view) {
  Text header = {0};
  Status status = npy_header_format(&header, view);
  if (status == STATUS_OK) status = writer->write(writer, header.data, header.length);
  text_free(&header);
  return status == STATUS_OK ? elements_write(writer, view) : status;
}
