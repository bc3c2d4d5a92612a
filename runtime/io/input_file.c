#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/file.h"

static Status read_bytes(Reader *reader, void *data, size_t bytes) {
  const InputFile *file = (const InputFile *)reader;
  for (size_t done = 0; done < bytes;) {
    ssize_t count = read(file->descriptor, (char *)data + done, bytes - done);
    if (count == 0) return FAIL(STATUS_IO, "the file shrank while it was being read");
    if (count < 0 && errno != EINTR) return FAIL_WITH_ERRNO();
    if (count > 0) done += (size_t)count;
  }
  return STATUS_OK;
}

static Status measure(InputFile *file) {
  struct stat info;
  if (fstat(file->descriptor, &info) != 0) return FAIL_WITH_ERRNO();
  if (!S_ISREG(info.st_mode)) return FAIL_NOT_REGULAR();
  file->reader = (Reader){.read = read_bytes, .remaining = (uint64_t)info.st_size};
  return STATUS_OK;
}

Status input_file_open(InputFile *file, const char *path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  file->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file->descriptor < 0) return FAIL_WITH_ERRNO();
  Status status = measure(file);
  if (status != STATUS_OK) input_file_close(file);
  return status;
}

void input_file_close(InputFile *file) { close(file->descriptor); }
