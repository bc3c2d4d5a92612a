#include "io/npy_header.h"

#include <inttypes.h>
#include <string.h>

#define MAGIC "\x93NUMPY"

enum {
  MAGIC_BYTES = sizeof MAGIC - 1,
  MAX_LITERAL_BYTES = 10000, // NumPy's own limit
  DATA_ALIGNMENT = 64,
};

typedef struct {
  const char *start, *next; // the text ends with a NUL
} Parser;

static Status expected(const Parser *parser, const char *what) {
  return FAIL(STATUS_INVALID, "the header is malformed: expected %s at character %td", what,
              parser->next - parser->start + 1);
}

static void skip_space(Parser *parser) { parser->next += strspn(parser->next, " \t\r\n"); }

static bool accept(Parser *parser, const char *token) {
  skip_space(parser);
  if (strncmp(parser->next, token, strlen(token)) != 0) return false;
  parser->next += strlen(token);
  return true;
}

// After an item of a tuple or dictionary, steps over the comma that all but the last must have.
static Status end_item(Parser *parser, char closer) {
  return accept(parser, ",") || *parser->next == closer ? STATUS_OK : expected(parser, "a comma");
}

// Long enough for every key and type that is understood.
typedef struct {
  char text[32];
} Word;

static Status parse_string(Parser *parser, Word *word) {
  if (!accept(parser, "'") && !accept(parser, "\"")) return expected(parser, "a string");
  char quote = parser->next[-1];
  *word = (Word){0};
  for (size_t length = 0; *parser->next != quote; length++) {
    bool printable = *parser->next >= ' ' && *parser->next <= '~';
    if (!printable || length + 1 == sizeof word->text) return expected(parser, "a closing quote");
    word->text[length] = *parser->next++;
  }
  parser->next++;
  return STATUS_OK;
}

static Status parse_descr(Parser *parser, StoredArray *header) {
  if (accept(parser, "["))
    return FAIL_ODD_ARRAY(header->reader,
                          "holds a structured array; save each field as its own array");
  Word descr;
  TRY(parse_string(parser, &descr));
  const char *code = descr.text + (strspn(descr.text, "<>|=") > 0);
  if (code[0] == 'O')
    return FAIL_ODD_ARRAY(header->reader,
                          "holds pickled Python objects; save an array of numbers instead");
  for (int type = 0; type < STORED_TYPE_COUNT; type++) {
    if (!STORED_INFO[type].numpy || strcmp(code, STORED_INFO[type].numpy) != 0) continue;
    header->encoding = (Encoding){(StoredType)type, .big_endian = descr.text[0] == '>'};
    return STATUS_OK;
  }
  return FAIL_ODD_ARRAY(header->reader,
                        "elements of type '%s' are not supported; "
                        "save bools, integers, or floats of 16, 32 or 64 bits",
                        descr.text);
}

static Status parse_order(Parser *parser, StoredArray *header) {
  header->fortran_order = accept(parser, "True");
  if (header->fortran_order || accept(parser, "False")) return STATUS_OK;
  return expected(parser, "True or False");
}

static Status parse_size(Parser *parser, int64_t *size) {
  const char *end = parser->next + strspn(parser->next, "0123456789");
  if (end == parser->next) return expected(parser, "a size");
  for (*size = 0; parser->next < end; parser->next++)
    if (__builtin_mul_overflow(*size, 10, size) ||
        __builtin_add_overflow(*size, *parser->next - '0', size))
      return FAIL(STATUS_INVALID, "a size in the header is too large");
  accept(parser, "L"); // from Python 2
  return STATUS_OK;
}

static Status parse_shape(Parser *parser, StoredArray *header) {
  if (!accept(parser, "(")) return expected(parser, "a tuple of sizes");
  for (header->rank = 0; !accept(parser, ")"); header->rank++) {
    if (header->rank == MAX_RANK)
      return FAIL_ODD_ARRAY(header->reader, "the array has more than %d dimensions", MAX_RANK);
    TRY(parse_size(parser, &header->shape[header->rank]));
    TRY(end_item(parser, ')'));
  }
  return shape_check(header->rank, header->shape);
}

static const struct {
  const char *key;
  Status (*parse)(Parser *parser, StoredArray *header);
} FIELDS[] = {{"descr", parse_descr}, {"fortran_order", parse_order}, {"shape", parse_shape}};

static Status parse_field(Parser *parser, StoredArray *header, bool *seen) {
  Word key;
  TRY(parse_string(parser, &key));
  if (!accept(parser, ":")) return expected(parser, "a colon");
  for (int field = 0; field < COUNT_OF(FIELDS); field++) {
    if (strcmp(key.text, FIELDS[field].key) != 0) continue;
    if (seen[field]) return FAIL(STATUS_INVALID, "the header has '%s' twice", key.text);
    seen[field] = true;
    return FIELDS[field].parse(parser, header);
  }
  return FAIL(STATUS_INVALID, "the header has an unknown key, '%s'", key.text);
}

static Status parse_literal(const char *text, size_t length, StoredArray *header) {
  Parser parser = {text, text};
  bool seen[COUNT_OF(FIELDS)] = {false};
  if (!accept(&parser, "{")) return expected(&parser, "a dictionary");
  while (!accept(&parser, "}")) {
    TRY(parse_field(&parser, header, seen));
    TRY(end_item(&parser, '}'));
  }
  skip_space(&parser);
  if (parser.next != text + length) return expected(&parser, "padding");
  for (int field = 0; field < COUNT_OF(FIELDS); field++)
    if (!seen[field]) return FAIL(STATUS_INVALID, "the header lacks '%s'", FIELDS[field].key);
  return STATUS_OK;
}

Status npy_magic_read(Reader *reader) {
  // Compare what there is, so that a short file of another kind is not called truncated.
  char magic[MAGIC_BYTES] = MAGIC;
  TRY(reader_read(reader, magic, (size_t)min_i64(MAGIC_BYTES, (int64_t)reader->remaining)));
  if (memcmp(magic, MAGIC, MAGIC_BYTES) != 0) return FAIL(STATUS_INVALID, "not a .npy file");
  return STATUS_OK;
}

Status npy_header_read(Reader *reader, StoredArray *header) {
  TRY(npy_magic_read(reader));
  uint8_t version[2];
  TRY(reader_read(reader, version, sizeof version));
  if (version[0] < 1 || version[0] > 3 || version[1] != 0)
    return FAIL(STATUS_INVALID, "version %d.%d of the .npy format is not supported (1 to 3 are)",
                version[0], version[1]);

  uint32_t length = 0;
  TRY(reader_read(reader, &length, version[0] == 1 ? sizeof(uint16_t) : sizeof(uint32_t)));
  if (length > MAX_LITERAL_BYTES)
    return FAIL_ODD_ARRAY(header->reader,
                          "the header claims %" PRIu32 " bytes, over the limit of %d", length,
                          MAX_LITERAL_BYTES);
  char text[MAX_LITERAL_BYTES + 1];
  TRY(reader_read(reader, text, length));
  text[length] = '\0';
  return parse_literal(text, length, header);
}

Status npy_header_format(Text *header, const View *view) {
  const Layout *layout = &view->layout;
  if (!STORED_INFO[view->dtype].numpy)
    return FAIL(STATUS_INVALID,
                "NumPy has no %s type; save as .safetensors, or convert with t:to(\"f32\"), "
                "which is exact",
                dtype_name(view->dtype));
  text_append(header, MAGIC "%c%c%c%c", 1, 0, 0, 0); // version 1.0, and room for the length
  size_t start = header->length;
  text_append(header, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
              dtype_size(view->dtype) == 1 ? '|' : '<', STORED_INFO[view->dtype].numpy);
  for (int d = 0; d < layout->rank; d++)
    text_append(header, "%s%" PRId64, d > 0 ? ", " : "", layout->shape[d]);
  text_append(header, "%s), }", layout->rank == 1 ? "," : "");
  int64_t end = (int64_t)header->length + 1;
  text_append(header, "%*s\n", (int)(round_up(end, DATA_ALIGNMENT) - end), "");
  TRY(text_status(header));

  uint16_t length = (uint16_t)(header->length - start);
  memcpy(header->data + start - sizeof length, &length, sizeof length);
  return STATUS_OK;
}
