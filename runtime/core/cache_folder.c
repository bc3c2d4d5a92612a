#include "core/cache_folder.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// Whoever can write to the folder can run code as its user. One that is missing will be
// made private.
static bool make_private(const char *path) {
  struct stat facts;
  if (stat(path, &facts)) return true;
  if (facts.st_uid != geteuid()) return false;
  return !(facts.st_mode & (S_IWGRP | S_IWOTH)) || chmod(path, S_IRWXU) == 0;
}

bool cache_folder(char *path, size_t size) {
  static const char *const PLACES[][2] = {
      {"LUNAFUSE_CACHE", ""}, {"XDG_CACHE_HOME", "/lunafuse"}, {"HOME", "/.cache/lunafuse"}};
  for (int i = 0; i < 3; i++) {
    const char *base = secure_getenv(PLACES[i][0]);
    if (!base || !*base) continue;
    bool is_chosen = i == 0; // colleagues may share such a folder on purpose
    return (size_t)snprintf(path, size, "%s%s", base, PLACES[i][1]) < size &&
           (is_chosen || make_private(path));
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
