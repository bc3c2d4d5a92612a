#include "core/library.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

static Status load(Library *library) {
  void *handle = dlopen(library->file, RTLD_NOW | RTLD_LOCAL);
  if (!handle && library->folder) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", library->folder, library->file);
    handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  }
  if (!handle) return FAIL(STATUS_UNAVAILABLE, "%s; %s", dlerror(), library->remedy);
  for (int i = 0; i < library->symbol_count; i++) {
    const LibrarySymbol *symbol = &library->symbols[i];
    void *address = dlsym(handle, symbol->name);
    if (!address)
      return FAIL(STATUS_UNAVAILABLE, "%s is too old to have %s; %s", library->file, symbol->name,
                  library->remedy);
    memcpy(symbol->address, &address, sizeof address);
  }
  library->loaded = true;
  return STATUS_OK;
}

Status library_load(Library *library) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  if (library->loaded) return STATUS_OK;
  pthread_mutex_lock(&lock);
  Status status = library->loaded ? STATUS_OK : load(library);
  pthread_mutex_unlock(&lock);
  return status;
}
