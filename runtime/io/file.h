// Regular files as streams.
#pragma once
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/types.h>

#include "io/stream.h"

typedef struct {
  Reader reader;
  int descriptor;
  off_t offset; // of the next read
} InputFile;

Status input_file_open(InputFile *file, const char *path);
void input_file_close(InputFile *file);

// Written beside its target, which it replaces only once it is whole and on the disk.
typedef struct {
  Writer writer;
  int descriptor;
  char target[PATH_MAX], temporary[PATH_MAX];
  bool is_named; // `temporary`, and so signals are held off
  sigset_t signals_before;
} OutputFile;

// Follows symbolic links, and keeps the permissions of a file that exists.
Status output_file_open(OutputFile *file, const char *path);
// Puts the file in place if `written` is STATUS_OK, else removes it. Returns the first failure.
Status output_file_close(OutputFile *file, Status written);

// The failure that errno describes.
#define FAIL_WITH_ERRNO()                                                                          \
  (errno == ENOMEM ? FAIL_NO_HOST_MEMORY() : FAIL(STATUS_IO, "%s", strerror(errno)))
#define FAIL_NOT_REGULAR() FAIL(STATUS_IO, "not a regular file")

// Puts the file's name in front of a failure's message.
static inline Status name_file(Status status, const char *path) {
  return status == STATUS_OK ? status : FAIL(status, "%s: %s", path, failure_message());
}
