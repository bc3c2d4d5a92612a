// Writes NumPy's .npz files. libzip pulls each member's bytes from one callback, and pushes the
// archive's into another.
#include <stdlib.h>
#include <unistd.h>
#include <zip.h>

#include "io/formats.h"
#include "io/npy_header.h"

// Floats hardly shrink more at the higher levels, which take several times as long.
enum { DEFLATE_LEVEL = 1 };

typedef struct {
  OutputFile *file;
  Status status; // of a callback, whose message is better than the one that libzip would make of it
} Output;

typedef struct {
  Output *output;
  Text header;
  Chunks chunks;
  const char *unread; // of the header or the current chunk
  size_t unread_bytes;
} Member;

static zip_int64_t fail(Output *output, Status status) {
  output->status = status;
  return -1;
}

static zip_int64_t report_error(void *data, zip_uint64_t length) {
  zip_error_t error;
  zip_error_init_with_code(&error, ZIP_ER_INTERNAL);
  return zip_error_to_data(&error, data, length);
}

static zip_int64_t read_member(Member *member, void *data, zip_uint64_t length) {
  if (member->unread_bytes == 0) {
    Status status = chunks_next(&member->chunks, &member->unread, &member->unread_bytes);
    if (status != STATUS_OK) return fail(member->output, status);
  }
  size_t bytes = length < member->unread_bytes ? length : member->unread_bytes;
  memcpy(data, member->unread, bytes);
  member->unread += bytes;
  member->unread_bytes -= bytes;
  return (zip_int64_t)bytes;
}

static zip_int64_t member_source(void *state, void *data, zip_uint64_t length,
                                 zip_source_cmd_t command) {
  Member *member = state;
  switch (command) {
  case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_READABLE;
  case ZIP_SOURCE_ERROR: return report_error(data, length);
  case ZIP_SOURCE_STAT:
    *(zip_stat_t *)data = (zip_stat_t){
        .valid = ZIP_STAT_SIZE, .size = member->header.length + view_bytes(member->chunks.view)};
    return sizeof(zip_stat_t);
  case ZIP_SOURCE_OPEN:
    member->unread = member->header.data;
    member->unread_bytes = member->header.length;
    member->chunks.done = 0;
    return 0;
  case ZIP_SOURCE_READ: return read_member(member, data, length);
  case ZIP_SOURCE_CLOSE: chunks_close(&member->chunks); return 0;
  default: return 0;
  }
}

static zip_int64_t seek(Output *output, zip_int64_t offset, int whence) {
  off_t position = lseek(output->file->descriptor, offset, whence);
  return position < 0 ? fail(output, FAIL_WITH_ERRNO()) : position;
}

// An empty file to libzip. Committing it or rolling it back is output_file_close's work.
static zip_int64_t archive_source(void *state, void *data, zip_uint64_t length,
                                  zip_source_cmd_t command) {
  Output *output = state;
  switch (command) {
  case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_WRITABLE;
  case ZIP_SOURCE_ERROR: return report_error(data, length);
  case ZIP_SOURCE_STAT:
    *(zip_stat_t *)data = (zip_stat_t){.valid = ZIP_STAT_SIZE};
    return sizeof(zip_stat_t);
  case ZIP_SOURCE_WRITE: {
    Status status = output->file->writer.write(&output->file->writer, data, length);
    return status == STATUS_OK ? (zip_int64_t)length : fail(output, status);
  }
  case ZIP_SOURCE_SEEK_WRITE: {
    const zip_source_args_seek_t *place = data;
    return seek(output, place->offset, place->whence) < 0 ? -1 : 0;
  }
  case ZIP_SOURCE_TELL_WRITE: return seek(output, 0, SEEK_CUR);
  default: return 0;
  }
}

static Status failure_of(zip_t *archive) {
  if (zip_error_code_zip(zip_get_error(archive)) == ZIP_ER_MEMORY) return FAIL_NO_HOST_MEMORY();
  return FAIL(STATUS_IO, "%s", zip_strerror(archive));
}

static Status add_source(zip_t *archive, Member *member, const char *name, bool compress) {
  zip_source_t *source = zip_source_function(archive, member_source, member);
  zip_int64_t index = source ? zip_file_add(archive, name, source, ZIP_FL_ENC_UTF_8) : -1;
  if (index < 0) {
    zip_source_free(source);
    return failure_of(archive);
  }
  zip_int32_t method = compress ? ZIP_CM_DEFLATE : ZIP_CM_STORE;
  if (zip_set_file_compression(archive, (zip_uint64_t)index, method, DEFLATE_LEVEL) != 0)
    return failure_of(archive);
  return STATUS_OK;
}

static Status add_member(zip_t *archive, Member *member, const char *name, bool compress) {
  TRY(npy_header_format(&member->header, member->chunks.view));
  Text file_name = {0};
  text_append(&file_name, "%s.npy", name);
  Status status = text_status(&file_name);
  if (status == STATUS_OK) status = add_source(archive, member, file_name.data, compress);
  text_free(&file_name);
  return status;
}

// Frees the archive if it succeeds.
static Status write_archive(zip_t *archive, Output *output, Member *members,
                            const Contents *contents) {
  for (size_t i = 0; i < contents->count; i++) {
    const NamedView *array = &contents->arrays[i];
    members[i] = (Member){.output = output, .chunks.view = &array->view};
    TRY(name_array(add_member(archive, &members[i], array->name, contents->compress), array->name));
  }
  if (zip_close(archive) == 0) return STATUS_OK;
  return output->status != STATUS_OK ? output->status : failure_of(archive);
}

Status npz_write(OutputFile *file, const Contents *contents) {
  Output output = {.file = file};
  Member *members = calloc(contents->count, sizeof *members);
  zip_source_t *source = members ? zip_source_function_create(archive_source, &output, NULL) : NULL;
  zip_t *archive = source ? zip_open_from_source(source, ZIP_TRUNCATE, NULL) : NULL;
  if (!archive) {
    zip_source_free(source);
    free(members);
    return FAIL_NO_HOST_MEMORY();
  }
  Status status = write_archive(archive, &output, members, contents);
  if (status != STATUS_OK) zip_discard(archive);
  for (size_t i = 0; i < contents->count; i++) {
    chunks_close(&members[i].chunks);
    text_free(&members[i].header);
  }
  free(members);
  return status;
}
