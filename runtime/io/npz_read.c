// Reads NumPy's .npz files: ZIP archives of .npy files.
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>
#include <zip.h>

#include "io/formats.h"

typedef struct {
  Reader reader;
  zip_file_t *file;
} Member;

static Status damaged(zip_error_t *error) {
  if (zip_error_code_zip(error) == ZIP_ER_MEMORY) return FAIL_NO_HOST_MEMORY();
  return FAIL(STATUS_INVALID, "the archive is truncated or damaged: %s", zip_error_strerror(error));
}

static Status read_bytes(Reader *reader, void *data, size_t bytes) {
  zip_file_t *file = ((Member *)reader)->file;
  zip_int64_t count = zip_fread(file, data, bytes);
  if (count < 0) return damaged(zip_file_get_error(file));
  return (size_t)count == bytes ? STATUS_OK : FAIL(STATUS_INVALID, "the file is truncated");
}

// libzip compares the checksum only when a read meets the end.
static Status check_end(zip_file_t *file) {
  char extra;
  zip_int64_t count = zip_fread(file, &extra, 1);
  if (count < 0) return damaged(zip_file_get_error(file));
  return count ? FAIL(STATUS_INVALID, "it is longer than the archive says") : STATUS_OK;
}

static bool has_ending(const char *text, const char *ending) {
  size_t length = strlen(text), needed = strlen(ending);
  return length >= needed && strcmp(text + length - needed, ending) == 0;
}

static Status read_array(zip_t *archive, const zip_stat_t *entry, const char *name, Member *member,
                         Receiver *receiver) {
  bool is_wanted;
  TRY(receiver->choose(receiver, name, &is_wanted));
  if (!is_wanted) return STATUS_OK;
  if (!has_ending(entry->name, ".npy")) return FAIL_ODD_ARRAY(&member->reader, "not a .npy file");
  if (zip_name_locate(archive, entry->name, 0) != (zip_int64_t)entry->index)
    return FAIL(STATUS_INVALID, "the archive has it twice");
  member->file = zip_fopen_index(archive, entry->index, 0);
  if (!member->file)
    return zip_error_code_zip(zip_get_error(archive)) == ZIP_ER_MEMORY
               ? FAIL_NO_HOST_MEMORY()
               : FAIL(STATUS_INVALID, "%s", zip_strerror(archive));
  Status status = npy_read(&member->reader, name, receiver);
  if (status == STATUS_OK) status = check_end(member->file);
  zip_fclose(member->file);
  return status;
}

static Status read_member(zip_t *archive, zip_uint64_t index, Receiver *receiver) {
  zip_stat_t entry;
  if (zip_stat_index(archive, index, 0, &entry) != 0) return damaged(zip_get_error(archive));
  // Folders, and the attributes that macOS adds to an archive, hold no data.
  if (has_ending(entry.name, "/") || strstr(entry.name, "__MACOSX/") == entry.name)
    return STATUS_OK;
  if (has_ending(entry.name, "/data.pkl"))
    return FAIL(STATUS_INVALID, "holds a Python pickle, as torch.save writes; save the tensors "
                                "with safetensors.torch.save_file instead");

  size_t ending = has_ending(entry.name, ".npy") ? strlen(".npy") : 0;
  char *name = strndup(entry.name, strlen(entry.name) - ending);
  if (!name) return FAIL_NO_HOST_MEMORY();
  Member member = {.reader = {.read = read_bytes, .remaining = entry.size}};
  Status status = read_array(archive, &entry, name, &member, receiver);
  status = finish_array(status, &member.reader, name, receiver);
  free(name);
  return status;
}

static Status open_archive(const InputFile *file, zip_t **archive) {
  int descriptor = fcntl(file->descriptor, F_DUPFD_CLOEXEC, 0), code; // for libzip to close
  if (descriptor < 0) return FAIL_WITH_ERRNO();
  *archive = zip_fdopen(descriptor, 0, &code);
  if (*archive) return STATUS_OK;
  close(descriptor);
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  Status status = damaged(&error);
  zip_error_fini(&error);
  return status;
}

Status npz_read(InputFile *file, Receiver *receiver) {
  zip_t *archive;
  TRY(open_archive(file, &archive));
  Status status = STATUS_OK;
  for (zip_int64_t i = 0; status == STATUS_OK && i < zip_get_num_entries(archive, 0); i++)
    status = read_member(archive, (zip_uint64_t)i, receiver);
  zip_discard(archive);
  return status;
}
