#include <strings.h>
#include <unistd.h>

#include "io/formats.h"

bool format_from_path(const char *path, Format *format) {
  static const char *const ENDINGS[] = {
      [FORMAT_NPY] = ".npy", [FORMAT_NPZ] = ".npz", [FORMAT_SAFETENSORS] = ".safetensors"};
  const char *ending = strrchr(path, '.');
  for (int i = 0; ending && i < COUNT_OF(ENDINGS); i++) {
    *format = (Format)i;
    if (strcasecmp(ending, ENDINGS[i]) == 0) return true;
  }
  return false;
}

static bool starts_with(const char *text, const char *prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0;
}

// A length under 2^32, and then JSON.
static bool starts_as_safetensors(const char *start) {
  const char *json = start + sizeof(uint64_t);
  return memcmp(start + 4, "\0\0\0\0", 4) == 0 && *json && strchr("{ \t\r\n", *json);
}

static Status identify(const InputFile *file, const char *path, Format *format) {
  char start[32] = "";
  if (file->reader.remaining == 0) return FAIL(STATUS_INVALID, "the file is empty");
  if (pread(file->descriptor, start, sizeof start - 1, 0) < 0) return FAIL_WITH_ERRNO();

  if (starts_with(start, "\x93NUMPY"))
    *format = FORMAT_NPY;
  else if (starts_as_safetensors(start))
    *format = FORMAT_SAFETENSORS;
  else if (starts_with(start, "PK"))
    *format = FORMAT_NPZ;
  else if (start[0] == '\x80' && start[1] >= 2 && start[1] <= 5 && start[2])
    return FAIL(STATUS_INVALID, "a Python pickle; write it with numpy.save or as .safetensors");
  else if (starts_with(start, "version https://git-lfs"))
    return FAIL(STATUS_INVALID, "a Git LFS pointer, not the file itself; run git lfs pull");
  else if (!format_from_path(path, format)) // its own reader knows best what is wrong with it
    return FAIL(STATUS_INVALID, "not a .npy, .npz or .safetensors file");
  return STATUS_OK;
}

static Status read_file(InputFile *file, const char *path, Receiver *receiver) {
  Format format;
  TRY(identify(file, path, &format));
  switch (format) {
  case FORMAT_NPY: return npy_read(&file->reader, NULL, receiver);
  case FORMAT_NPZ: return npz_read(file, receiver);
  default: return safetensors_read(&file->reader, receiver);
  }
}

Status arrays_load(const char *path, Receiver *receiver) {
  InputFile file;
  Status status = input_file_open(&file, path);
  if (status == STATUS_OK) {
    status = read_file(&file, path, receiver);
    input_file_close(&file);
  }
  return name_file(status, path);
}

static Status write_file(OutputFile *file, const Contents *contents) {
  switch (contents->format) {
  case FORMAT_NPY: return npy_write(&file->writer, &contents->arrays->view);
  case FORMAT_NPZ: return npz_write(file, contents);
  default: return safetensors_write(&file->writer, contents);
  }
}

Status arrays_save(const char *path, const Contents *contents) {
  OutputFile file;
  Status status = output_file_open(&file, path);
  if (status == STATUS_OK) status = output_file_close(&file, write_file(&file, contents));
  return name_file(status, path);
}
