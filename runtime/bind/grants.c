// What a script in a restricted runtime may not do.
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bind/runtime.h"

void require_grant(const Call *call, Grant grant) {
  if (call->runtime->withheld & grant)
    raise_error(call, "the host has not granted this script %s",
                grant == GRANT_FILES    ? "access to files"
                : grant == GRANT_NATIVE ? "native code"
                                        : "its own CUDA source");
}

// Whether a path, with its links and ".." resolved, is a granted folder or is in one.
static bool is_granted(char *const *folders, const char *path) {
  char real[PATH_MAX];
  if (!realpath(path, real)) return false;
  for (; *folders; folders++) {
    size_t length = strcmp(*folders, "/") == 0 ? 0 : strlen(*folders);
    if (strncmp(real, *folders, length) == 0 && (!real[length] || real[length] == '/')) return true;
  }
  return false;
}

// Raises if the path leaves the granted folders by a link that is in one of them.
static void blame_link(const Call *call, const char *path) {
  char *const *folders = call->runtime->readable_folders;
  char prefix[PATH_MAX], target[PATH_MAX];
  bool is_inside = is_granted(folders, *path == '/' ? "/" : ".");
  for (size_t end = 0; path[end];) {
    end += strspn(path + end, "/");
    end += strcspn(path + end, "/");
    if (end >= sizeof prefix) return;
    snprintf(prefix, end + 1, "%s", path);
    ssize_t length = is_inside ? readlink(prefix, target, sizeof target) : -1;
    is_inside = is_granted(folders, prefix);
    if (length > 0 && !is_inside)
      raise_error(call, "%s is a link to %.*s, which is not in %s that the host has granted",
                  prefix, (int)length, target, folders[1] ? "the folders" : "the folder");
  }
}

// A missing file gets the same message as a forbidden one, so that a script cannot learn what
// exists elsewhere.
void check_readable(const Call *call, const char *path) {
  char *const *folders = call->runtime->readable_folders;
  if (!folders || !*folders) require_grant(call, GRANT_FILES);
  if (!folders || !(call->runtime->withheld & GRANT_FILES) || is_granted(folders, path)) return;
  blame_link(call, path);
  char list[1024];
  size_t used = 0;
  for (int i = 0; folders[i] && used < sizeof list; i++)
    used += (size_t)snprintf(list + used, sizeof list - used, "%s%s", i ? " or " : "", folders[i]);
  raise_error(call, "%s is not a file in %s, %s that the host has granted", path, list,
              folders[1] ? "the folders" : "the folder");
}
