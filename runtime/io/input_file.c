#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/file.h"

// One thread cannot keep up with a fast disk or the page cache, so a large read is shared out.
enum { SHARES = 4, LEAST_SHARE_BYTES = 2 << 20, SHRANK = -1 };

typedef struct {
  int descriptor;
  char *data;
  size_t bytes;
  off_t offset;
  int error; // errno, or SHRANK
  pthread_t thread;
  bool has_thread;
} Share;

static void *read_share(void *context) {
  Share *share = context;
  for (size_t done = 0; done < share->bytes && !share->error;) {
    ssize_t count = pread(share->descriptor, share->data + done, share->bytes - done,
                          share->offset + (off_t)done);
    if (count == 0) share->error = SHRANK;
    if (count < 0 && errno != EINTR) share->error = errno;
    if (count > 0) done += (size_t)count;
  }
  return NULL;
}

static Status read_bytes(Reader *reader, void *data, size_t bytes) {
  InputFile *file = (InputFile *)reader;
  size_t count = !data ? 0 : bytes < (size_t)SHARES * LEAST_SHARE_BYTES ? 1 : SHARES;
  Share shares[SHARES];
  for (size_t i = 0; i < count; i++) {
    size_t first = bytes * i / count, end = bytes * (i + 1) / count;
    Share *share = &shares[i];
    *share = (Share){.descriptor = file->descriptor,
                     .data = (char *)data + first,
                     .bytes = end - first,
                     .offset = file->offset + (off_t)first};
    share->has_thread = i > 0 && pthread_create(&share->thread, NULL, read_share, share) == 0;
  }
  file->offset += (off_t)bytes;

  int error = 0;
  for (Share *share = shares; share < shares + count; share++) {
    if (share->has_thread)
      pthread_join(share->thread, NULL);
    else
      read_share(share);
    if (share->error) error = share->error;
  }
  if (error == SHRANK) return FAIL(STATUS_IO, "the file shrank while it was being read");
  return error ? FAIL(STATUS_IO, "%s", strerror(error)) : STATUS_OK;
}

static Status measure(InputFile *file) {
  struct stat info;
  if (fstat(file->descriptor, &info) != 0) return FAIL_WITH_ERRNO();
  if (!S_ISREG(info.st_mode)) return FAIL_NOT_REGULAR();
  file->offset = 0;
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
