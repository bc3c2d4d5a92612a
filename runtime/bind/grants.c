// What a script in a restricted runtime may not do.
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "bind/runtime.h"

void require_grant(const Call *call, Grant grant) {
  if (call->runtime->withheld & grant)
    raise_error(call, "the host has not granted this script %s",
                grant == GRANT_FILES ? "access to files" : "its own CUDA source");
}

// Links and ".." are resolved first. A missing file gets the same message as a forbidden one, so
// that a script cannot learn what exists elsewhere.
void check_readable(const Call *call, const char *path) {
  const char *folder = call->runtime->readable_folder;
  if (!folder) require_grant(call, GRANT_FILES);
  if (!folder || !(call->runtime->withheld & GRANT_FILES)) return;
  char real[PATH_MAX];
  size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
  if (!realpath(path, real) || strncmp(real, folder, length) != 0 || real[length] != '/')
    raise_error(call, "%s is not a file in %s, the folder that the host has granted", path, folder);
}
