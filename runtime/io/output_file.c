#include <fcntl.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/file.h"

enum { MAX_LINKS = 40 }; // as in Linux's own path lookup
#define DESCRIPTORS "/proc/self/fd"

static Status write_bytes(Writer *writer, const void *data, size_t bytes) {
  const OutputFile *file = (const OutputFile *)writer;
  for (size_t done = 0; done < bytes;) {
    ssize_t count = write(file->descriptor, (const char *)data + done, bytes - done);
    if (count < 0 && errno != EINTR) return FAIL_WITH_ERRNO();
    if (count > 0) done += (size_t)count;
  }
  return STATUS_OK;
}

// Replaces the last part of `path` with `name`, or all of it if `name` is absolute.
static Status move_to(char path[PATH_MAX], const char *name) {
  const char *slash = name[0] == '/' ? NULL : strrchr(path, '/');
  size_t kept = slash ? (size_t)(slash + 1 - path) : 0, added = strlen(name) + 1;
  if (kept + added > PATH_MAX) return FAIL(STATUS_IO, "%s", strerror(ENAMETOOLONG));
  memcpy(path + kept, name, added);
  return STATUS_OK;
}

// Unlike realpath, this also follows a link to a file that does not exist yet.
static Status follow_links(char path[PATH_MAX]) {
  for (int links = 0; links < MAX_LINKS; links++) {
    char link[PATH_MAX];
    ssize_t length = readlink(path, link, sizeof link - 1);
    if (length < 0) return errno == EINVAL || errno == ENOENT ? STATUS_OK : FAIL_WITH_ERRNO();
    link[length] = '\0';
    TRY(move_to(path, link));
  }
  return FAIL(STATUS_IO, "%s", strerror(ELOOP));
}

// While the file has a name of its own, the signals that would leave it behind have to wait.
static Status choose_name(OutputFile *file) {
  uint64_t unique = 0;
  if (getentropy(&unique, sizeof unique) != 0) return FAIL_WITH_ERRNO();
  char name[32];
  snprintf(name, sizeof name, ".lunafuse-%016" PRIx64, unique);
  memcpy(file->temporary, file->target, sizeof file->temporary);
  TRY(move_to(file->temporary, name));
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGHUP);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, &file->signals_before);
  file->is_named = true;
  return STATUS_OK;
}

// A file with no name goes with the process, however that ends. NFS, for one, has no such files.
// Not mkstemp, whose files ignore the umask; that cannot be read without changing it for a moment.
static Status create_temporary(OutputFile *file, mode_t mode) {
  memcpy(file->temporary, file->target, sizeof file->temporary);
  TRY(move_to(file->temporary, "."));
  bool can_link = access(DESCRIPTORS, X_OK) == 0;
  file->descriptor = can_link ? open(file->temporary, O_WRONLY | O_TMPFILE | O_CLOEXEC, mode) : -1;
  if (file->descriptor >= 0) return STATUS_OK;
  TRY(choose_name(file));
  file->descriptor = open(file->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (file->descriptor >= 0) return STATUS_OK;
  Status status = FAIL_WITH_ERRNO();
  pthread_sigmask(SIG_SETMASK, &file->signals_before, NULL);
  return status;
}

// A link cannot replace a file, so it too is made beside the target and then renamed.
static Status link_temporary(OutputFile *file) {
  char path[48];
  snprintf(path, sizeof path, DESCRIPTORS "/%d", file->descriptor);
  TRY(choose_name(file));
  bool linked = linkat(AT_FDCWD, path, AT_FDCWD, file->temporary, AT_SYMLINK_FOLLOW) == 0;
  return linked ? STATUS_OK : FAIL_WITH_ERRNO();
}

Status output_file_open(OutputFile *file, const char *path) {
  *file = (OutputFile){.writer.write = write_bytes};
  TRY(move_to(file->target, path));
  TRY(follow_links(file->target));

  struct stat old;
  if (stat(file->target, &old) != 0) return create_temporary(file, 0666);
  // A rename would replace a device or a read-only file without complaint.
  if (!S_ISREG(old.st_mode)) return FAIL_NOT_REGULAR();
  if (access(file->target, W_OK) != 0) return FAIL_WITH_ERRNO();
  TRY(create_temporary(file, 0600));
  bool kept_mode = fchmod(file->descriptor, old.st_mode & 0777) == 0;
  return kept_mode ? STATUS_OK : output_file_close(file, FAIL_WITH_ERRNO());
}

Status output_file_close(OutputFile *file, Status written) {
  Status status = written;
  if (status == STATUS_OK && fsync(file->descriptor) != 0) status = FAIL_WITH_ERRNO();
  if (status == STATUS_OK && !file->is_named) status = link_temporary(file);
  if (close(file->descriptor) != 0 && status == STATUS_OK) status = FAIL_WITH_ERRNO();
  if (status == STATUS_OK && rename(file->temporary, file->target) != 0) status = FAIL_WITH_ERRNO();
  if (status != STATUS_OK && file->is_named) unlink(file->temporary);
  if (file->is_named) pthread_sigmask(SIG_SETMASK, &file->signals_before, NULL);
  return status;
}
