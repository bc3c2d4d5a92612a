#include "core/cache_folder.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

bool cache_folder(char *path, size_t size) {
  static const char *const PLACES[][2] = {
      {"LUNAFUSE_CACHE", ""}, {"XDG_CACHE_HOME", "/lunafuse"}, {"HOME", "/.cache/lunafuse"}};
  for (int i = 0; i < 3; i++) {
    const char *base = secure_getenv(PLACES[i][0]);
    if (base && *base) return (size_t)snprintf(path, size, "%s%s", base, PLACES[i][1]) < size;
  }
  return false;
}

void make_parent_folders(char *path) {
  for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    mkdir(path, 0700);
    *slash = '/';
  }
}
