// Shared libraries that are loaded on first use, once a process, and never unloaded.
#pragma once
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

#include "core/status.h"

typedef struct {
  const char *name;
  void *address; // of the function pointer to fill in
} LibrarySymbol;

typedef struct {
  const char *file;   // the soname
  const char *folder; // optional: tried when the loader's own search fails
  const char *remedy; // ends the message when the library is missing
  const LibrarySymbol *symbols;
  int symbol_count;
  _Atomic bool loaded;
} Library;

// Cheap once it has succeeded, and safe from any thread.
Status library_load(Library *library);

// Declares, and lists, a pointer to a function from the library's header. Passing the name through
// the preprocessor picks the version that the header's prototype describes, such as cuMemAlloc_v2.
#define LIBRARY_POINTER(function) __typeof__(function) *function;
#define LIBRARY_SYMBOL(table, function) {LIBRARY_QUOTE(function), &(table).function},
#define LIBRARY_QUOTE(name) #name
