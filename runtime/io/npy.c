#include "io/npy.h"

#include <inttypes.h>

#include "io/file.h"
#include "io/npy_header.h"

static Status check_length(const NpyHeader *header, uint64_t present) {
  uint64_t needed =
      (uint64_t)product_of(header->shape, header->rank) * stored_size(header->encoding.type);
  if (needed == present) return STATUS_OK;
  return FAIL(STATUS_INVALID,
              "the file is %s: shape %s needs %" PRIu64 " bytes of data, but it has %" PRIu64,
              present < needed ? "truncated" : "longer than its header says",
              sizes_text(header->rank, header->shape).text, needed, present);
}

static Status read_array(Reader *reader, Device *device, View *view) {
  NpyHeader header = {0};
  TRY(npy_header_read(reader, &header));
  TRY(check_length(&header, reader->remaining));

  // An array in Fortran order is its transpose in row-major order.
  int order[MAX_RANK] = {0};
  int64_t stored_shape[MAX_RANK] = {0};
  for (int d = 0; d < header.rank; d++) {
    order[d] = header.fortran_order ? header.rank - 1 - d : d;
    stored_shape[d] = header.shape[order[d]];
  }
  TRY(elements_read(reader, header.encoding, header.rank, stored_shape, device, view));
  layout_permute(&view->layout, order);
  return STATUS_OK;
}

static Status write_array(Writer *writer, const View *view) {
  TRY(npy_header_write(writer, view));
  return elements_write(writer, view);
}

Status npy_load(const char *path, Device *device, View *view) {
  InputFile file;
  Status status = input_file_open(&file, path);
  if (status == STATUS_OK) {
    status = read_array(&file.reader, device, view);
    input_file_close(&file);
  }
  return name_file(status, path);
}

Status npy_save(const char *path, const View *view) {
  OutputFile file;
  Status status = output_file_open(&file, path);
  if (status == STATUS_OK) status = output_file_close(&file, write_array(&file.writer, view));
  return name_file(status, path);
}
