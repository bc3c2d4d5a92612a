#include "core/library.h"

#include <dlfcn.h>
#include <string.h>

static Status load(Library *library) {
  char located[PATH_MAX];
  if (library->locate) TRY(library->locate(located));
  const char *file = library->locate ? located : library->file;
  void *handle = library->preferred ? dlopen(library->preferred, RTLD_NOW | RTLD_LOCAL) : NULL;
  if (!handle) handle = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  if (!handle) return FAIL(STATUS_UNAVAILABLE, "%s; %s", dlerror(), library->remedy);
  for (int i = 0; i < library->symbol_count; i++) {
    const LibrarySymbol *symbol = &library->symbols[i];
    void *address = dlsym(handle, symbol->name);
    if (!address)
      return FAIL(STATUS_UNAVAILABLE, "%s is too old to have %s; %s", file, symbol->name,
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

const char *library_path(const Library *library) {
  Dl_info found;
  return dladdr(*(void **)library->symbols[0].address, &found) ? found.dli_fname : "";
}
