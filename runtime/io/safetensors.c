// .safetensors files: a 64-bit length, that many bytes of JSON, then the elements of each tensor.
// The JSON maps each name to {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}.
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>

#include "io/formats.h"

#define METADATA_KEY "__metadata__"

enum { MAX_HEADER_BYTES = 100000000, DATA_ALIGNMENT = 8 }; // both from the specification

typedef struct {
  StoredArray array;
  json_int_t begin, end;
} Entry;

static Status parse_type(const char *name, StoredType *type) {
  for (*type = 0; (int)*type < STORED_TYPE_COUNT; ++*type)
    if (strcmp(name, STORED_INFO[*type].safetensors) == 0) return STATUS_OK;
  return FAIL(STATUS_INVALID,
              "elements of type '%.40s' are not supported; "
              "save bools, integers, or floats of 16, 32 or 64 bits",
              name);
}

static Status parse_shape(const json_t *shape, StoredArray *array) {
  if (!json_is_array(shape)) return FAIL(STATUS_INVALID, "the shape is not a list");
  if (json_array_size(shape) > MAX_RANK)
    return FAIL(STATUS_INVALID, "the array has more than %d dimensions", MAX_RANK);
  array->rank = (int)json_array_size(shape);
  for (int d = 0; d < array->rank; d++) {
    const json_t *size = json_array_get(shape, (size_t)d);
    if (!json_is_integer(size)) return FAIL(STATUS_INVALID, "size %d is not an integer", d + 1);
    array->shape[d] = json_integer_value(size);
  }
  return shape_check(array->rank, array->shape);
}

static Status parse_entry(json_t *fields, Entry *entry) {
  const char *type;
  json_t *shape;
  json_error_t error;
  if (json_unpack_ex(fields, &error, 0, "{s:s, s:o, s:[II!]}", "dtype", &type, "shape", &shape,
                     "data_offsets", &entry->begin, &entry->end) != 0)
    return FAIL(STATUS_INVALID, "its entry in the header is malformed: %s", error.text);
  TRY(parse_type(type, &entry->array.encoding.type));
  TRY(parse_shape(shape, &entry->array));
  uint64_t needed = stored_bytes(&entry->array);
  if (entry->begin < 0 || entry->end < entry->begin ||
      (uint64_t)(entry->end - entry->begin) != needed)
    return FAIL(STATUS_INVALID, "%s %s needs %" PRIu64 " bytes, but its offsets are %lld to %lld",
                type, sizes_text(entry->array.rank, entry->array.shape).text, needed, entry->begin,
                entry->end);
  return STATUS_OK;
}

static int by_offsets(const void *first, const void *second) {
  const Entry *a = first, *b = second;
  if (a->begin != b->begin) return a->begin < b->begin ? -1 : 1;
  return (a->end > b->end) - (a->end < b->end);
}

// In order, the entries must cover the data exactly.
static Status check_coverage(const Entry *entries, size_t count, uint64_t present) {
  json_int_t end = 0;
  for (size_t i = 0; i < count; end = entries[i++].end)
    if (entries[i].begin != end)
      return name_array(FAIL(STATUS_INVALID, "its data starts at offset %lld, not %lld: %s",
                             entries[i].begin, end,
                             entries[i].begin < end ? "tensors overlap" : "there is a gap"),
                        entries[i].array.name);
  if ((uint64_t)end == present) return STATUS_OK;
  return FAIL(STATUS_INVALID,
              "the file is %s: its tensors need %lld bytes of data, but it has %" PRIu64,
              present < (uint64_t)end ? "truncated" : "longer than its header says", end, present);
}

static Status read_entries(Reader *reader, json_t *header, Entry *entries, Receiver *receiver) {
  size_t count = 0;
  const char *name;
  json_t *fields;
  json_object_foreach(header, name, fields) {
    if (strcmp(name, METADATA_KEY) == 0) continue;
    entries[count].array = (StoredArray){.name = name, .reader = reader};
    TRY(name_array(parse_entry(fields, &entries[count++]), name));
  }
  qsort(entries, count, sizeof *entries, by_offsets);
  TRY(check_coverage(entries, count, reader->remaining));
  for (size_t i = 0; i < count; i++)
    TRY(name_array(receiver->receive(receiver, &entries[i].array), entries[i].array.name));
  return STATUS_OK;
}

static Status parse_header(const char *text, size_t length, json_t **header) {
  if (length == 0 || text[0] != '{') return FAIL(STATUS_INVALID, "not a .safetensors file");
  json_error_t error;
  *header = json_loadb(text, length, JSON_REJECT_DUPLICATES, &error);
  return *header ? STATUS_OK : FAIL(STATUS_INVALID, "the header is malformed: %s", error.text);
}

static Status read_header(Reader *reader, json_t **header) {
  uint64_t length;
  TRY(reader_read(reader, &length, sizeof length));
  if (length > MAX_HEADER_BYTES)
    return FAIL(STATUS_INVALID,
                "not a .safetensors file: its header would have %" PRIu64
                " bytes, over the limit of %d",
                length, MAX_HEADER_BYTES);
  TRY(reader_require(reader, length));
  char *text = malloc(length + 1);
  Status status = text ? reader_read(reader, text, length) : FAIL_NO_HOST_MEMORY();
  if (status == STATUS_OK) status = parse_header(text, length, header);
  free(text);
  return status;
}

Status safetensors_read(Reader *reader, Receiver *receiver) {
  json_t *header;
  TRY(read_header(reader, &header));
  Entry *entries = calloc(json_object_size(header) + 1, sizeof *entries);
  Status status = entries ? read_entries(reader, header, entries, receiver) : FAIL_NO_HOST_MEMORY();
  free(entries);
  json_decref(header);
  return status;
}

// The format allows no padding between tensors, so putting the widest first is what aligns them.
static int widest_first(const void *first, const void *second) {
  const NamedView *a = first, *b = second;
  int narrower = (int)dtype_size(b->view.dtype) - (int)dtype_size(a->view.dtype);
  return narrower ? narrower : strcmp(a->name, b->name);
}

static Status add_entry(json_t *header, const NamedView *array, json_int_t begin, json_int_t end) {
  if (strcmp(array->name, METADATA_KEY) == 0)
    return FAIL(STATUS_INVALID, "the format reserves this name");
  json_t *as_text = json_string(array->name);
  if (!as_text) return FAIL(STATUS_INVALID, "the name is not UTF-8");
  json_decref(as_text);

  const Layout *layout = &array->view.layout;
  json_t *shape = json_array();
  bool failed = false;
  for (int d = 0; d < layout->rank; d++)
    failed |= json_array_append_new(shape, json_integer(layout->shape[d])) != 0;
  json_t *fields =
      json_pack("{s:s, s:o, s:[II]}", "dtype", STORED_INFO[array->view.dtype].safetensors, "shape",
                shape, "data_offsets", begin, end);
  failed |= json_object_set_new(header, array->name, fields) != 0;
  return failed ? FAIL_NO_HOST_MEMORY() : STATUS_OK;
}

static Status write_header(Writer *writer, json_t *header) {
  char *text = json_dumps(header, JSON_COMPACT);
  if (!text) return FAIL_NO_HOST_MEMORY();
  size_t length = strlen(text);
  uint64_t padded = (uint64_t)round_up((int64_t)length, DATA_ALIGNMENT);
  Status status = writer->write(writer, &padded, sizeof padded);
  if (status == STATUS_OK) status = writer->write(writer, text, length);
  if (status == STATUS_OK) status = writer->write(writer, "       ", padded - length);
  free(text);
  return status;
}

static Status write_arrays(Writer *writer, json_t *header, const NamedView *arrays, size_t count) {
  json_int_t begin = 0;
  for (size_t i = 0; i < count; i++) {
    json_int_t end = begin + (json_int_t)view_bytes(&arrays[i].view);
    TRY(name_array(add_entry(header, &arrays[i], begin, end), arrays[i].name));
    begin = end;
  }
  TRY(write_header(writer, header));
  for (size_t i = 0; i < count; i++) TRY(elements_write(writer, &arrays[i].view));
  return STATUS_OK;
}

Status safetensors_write(Writer *writer, const Contents *contents) {
  NamedView *arrays = calloc(contents->count, sizeof *arrays);
  if (!arrays) return FAIL_NO_HOST_MEMORY();
  memcpy(arrays, contents->arrays, contents->count * sizeof *arrays);
  qsort(arrays, contents->count, sizeof *arrays, widest_first);
  json_t *header = json_object();
  Status status =
      header ? write_arrays(writer, header, arrays, contents->count) : FAIL_NO_HOST_MEMORY();
  json_decref(header);
  free(arrays);
  return status;
}
