// .safetensors files: a 64-bit length, that many bytes of JSON, then the elements of each tensor.
// The JSON maps each name to {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}.
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>

#include "io/formats.h"

#define METADATA_KEY "__metadata__"

enum { MAX_HEADER_BYTES = 100000000, DATA_ALIGNMENT = 8 }; // both from the specification

typedef struct {
  const char *name, *type;
  json_t *shape;
  json_int_t begin, end;
} Entry;

static Status parse_type(const char *name, StoredArray *array) {
  StoredType *type = &array->encoding.type;
  for (*type = 0; (int)*type < STORED_TYPE_COUNT; ++*type)
    if (strcmp(name, STORED_INFO[*type].safetensors) == 0) return STATUS_OK;
  return FAIL_ODD_ARRAY(array->reader,
                        "elements of type '%.40s' are not supported; save bools, integers, "
                        "F8_E4M3, F8_E5M2, or floats of 16, 32 or 64 bits",
                        name);
}

static Status parse_shape(const json_t *shape, StoredArray *array) {
  if (!json_is_array(shape)) return FAIL(STATUS_INVALID, "the shape is not a list");
  if (json_array_size(shape) > MAX_RANK)
    return FAIL_ODD_ARRAY(array->reader, "the array has more than %d dimensions", MAX_RANK);
  array->rank = (int)json_array_size(shape);
  for (int d = 0; d < array->rank; d++) {
    const json_t *size = json_array_get(shape, (size_t)d);
    if (!json_is_integer(size)) return FAIL(STATUS_INVALID, "size %d is not an integer", d + 1);
    array->shape[d] = json_integer_value(size);
  }
  return shape_check(array->rank, array->shape);
}

static Status describe_entry(const Entry *entry, Reader *reader, StoredArray *array) {
  *array = (StoredArray){.name = entry->name, .reader = reader};
  TRY(parse_type(entry->type, array));
  TRY(parse_shape(entry->shape, array));
  uint64_t needed = stored_bytes(array);
  if ((uint64_t)(entry->end - entry->begin) == needed) return STATUS_OK;
  return FAIL(STATUS_INVALID, "%s %s needs %" PRIu64 " bytes, but its offsets are %lld to %lld",
              entry->type, sizes_text(array->rank, array->shape).text, needed, entry->begin,
              entry->end);
}

// An odd entry passes here, and is reported if it is wanted.
static Status parse_entry(json_t *fields, Entry *entry) {
  json_error_t error;
  if (json_unpack_ex(fields, &error, 0, "{s:s, s:o, s:[II!]}", "dtype", &entry->type, "shape",
                     &entry->shape, "data_offsets", &entry->begin, &entry->end) != 0)
    return FAIL(STATUS_INVALID, "its entry in the header is malformed: %s", error.text);
  if (entry->begin < 0 || entry->end < entry->begin)
    return FAIL(STATUS_INVALID, "its offsets are %lld to %lld", entry->begin, entry->end);
  Reader unread = {0};
  Status status = describe_entry(entry, &unread, &(StoredArray){0});
  return unread.met_odd_array ? STATUS_OK : status;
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
                        entries[i].name);
  if ((uint64_t)end == present) return STATUS_OK;
  return FAIL(STATUS_INVALID,
              "the file is %s: its tensors need %lld bytes of data, but it has %" PRIu64,
              present < (uint64_t)end ? "truncated" : "longer than its header says", end, present);
}

static Status read_entry(Reader *reader, const Entry *entry, Receiver *receiver) {
  bool is_wanted;
  TRY(receiver->choose(receiver, entry->name, &is_wanted));
  if (!is_wanted) return STATUS_OK;
  StoredArray array;
  TRY(describe_entry(entry, reader, &array));
  return receiver->receive(receiver, &array);
}

// The specification allows only strings.
static Status read_metadata(json_t *metadata, Receiver *receiver) {
  const char *key;
  json_t *value;
  json_object_foreach(metadata, key, value) {
    Metadatum metadatum = {key, json_string_value(value), json_string_length(value)};
    if (metadatum.value) TRY(receiver->receive_metadatum(receiver, metadatum));
  }
  return STATUS_OK;
}

static Status read_entries(Reader *reader, json_t *header, Entry *entries, Receiver *receiver) {
  size_t count = 0;
  const char *name;
  json_t *fields;
  json_object_foreach(header, name, fields) {
    if (strcmp(name, METADATA_KEY) == 0) continue;
    entries[count].name = name;
    TRY(name_array(parse_entry(fields, &entries[count++]), name));
  }
  qsort(entries, count, sizeof *entries, by_offsets);
  const uint64_t present = reader->remaining;
  TRY(check_coverage(entries, count, present));
  for (const Entry *entry = entries; entry < entries + count; entry++) {
    TRY(finish_array(read_entry(reader, entry, receiver), reader, entry->name, receiver));
    uint64_t unread = reader->remaining - (present - (uint64_t)entry->end);
    TRY(reader_read(reader, NULL, unread));
  }
  return read_metadata(json_object_get(header, METADATA_KEY), receiver);
}

// Jansson refuses a NUL in a key. The noncharacter U+FFFF stands for it outside the file.
#define NUL_ESCAPE "\\u0000"
#define STAND_IN_ESCAPE "\\uFFFF"

// The two escapes are equally long.
static void replace_in_keys(char *json, const char *escape, const char *replacement) {
  const size_t length = strlen(escape);
  for (char *start; (start = strchr(json, '"')); json += *json != '\0') {
    for (json = start + 1; *json && *json != '"';) json += *json == '\\' && json[1] ? 2 : 1;
    const bool is_key = *json && json[1 + strspn(json + 1, " \t\r\n")] == ':';
    for (char *at = start + 1; is_key && at < json; at += *at == '\\' ? 2 : 1)
      if (strncmp(at, escape, length) == 0) memcpy(at, replacement, length);
  }
}

static Status parse_header(char *text, size_t length, json_t **header) {
  text[length] = '\0';
  if (text[strspn(text, " \t\r\n")] != '{') return FAIL(STATUS_INVALID, "not a .safetensors file");
  replace_in_keys(text, NUL_ESCAPE, STAND_IN_ESCAPE);
  json_error_t error;
  locale_t previous = use_c_locale(); // Jansson takes a decimal point to be one byte
  *header = json_loadb(text, length, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
  uselocale(previous);
  if (*header) return STATUS_OK;
  if (json_error_code(&error) == json_error_out_of_memory) return FAIL_NO_HOST_MEMORY();
  return FAIL(STATUS_INVALID, "the header is malformed: %s", error.text);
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

static Status add_metadata(json_t *header, const Contents *contents) {
  json_t *metadata = json_object();
  if (json_object_set_new(header, METADATA_KEY, metadata) != 0) return FAIL_NO_HOST_MEMORY();
  for (size_t i = 0; i < contents->metadata_count; i++) {
    const Metadatum *entry = &contents->metadata[i];
    if (json_object_set_new(metadata, entry->key, json_stringn(entry->value, entry->length)) != 0)
      return FAIL_NO_HOST_MEMORY();
  }
  return STATUS_OK;
}

static Status write_header(Writer *writer, json_t *header) {
  char *text = json_dumps(header, JSON_COMPACT | JSON_ENSURE_ASCII);
  if (!text) return FAIL_NO_HOST_MEMORY();
  replace_in_keys(text, STAND_IN_ESCAPE, NUL_ESCAPE);
  size_t length = strlen(text);
  uint64_t padded = (uint64_t)round_up((int64_t)length, DATA_ALIGNMENT);
  Status status = padded > MAX_HEADER_BYTES
                      ? FAIL(STATUS_INVALID, "the header would be over %d bytes", MAX_HEADER_BYTES)
                      : writer->write(writer, &padded, sizeof padded);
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
  Status status = header ? add_metadata(header, contents) : FAIL_NO_HOST_MEMORY();
  if (status == STATUS_OK) status = write_arrays(writer, header, arrays, contents->count);
  json_decref(header);
  free(arrays);
  return status;
}
