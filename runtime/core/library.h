// Shared libraries that are loaded on first use, once a process, and never unloaded.
#pragma once
#include <limits.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

#include "core/status.h"

typedef struct {
  const char *name;
  void *address; // of the function pointer to fill in
} LibrarySymbol;

typedef struct {
  const char *file;                      // the soname
  const char *preferred;                 // optional: another that is tried first
  Status (*locate)(char file[PATH_MAX]); // optional: gives the file in place of those
  const char *remedy;                    // ends the message when the library is missing
  const LibrarySymbol *symbols;
  int symbol_count;
  _Atomic bool loaded;
} Library;

// Cheap once it has succeeded, and safe from any thread.
Status library_load(Library *library);
// The file that a loaded library came from.
const char *library_path(const Library *library);

// A library's functions are listed as X(name, suffix, parameters...). The suffix, such as _v2,
// completes the symbol. These make a function's pointer, and its row among the symbols.
#define LIBRARY_FUNCTION(Result, name, suffix, ...) Result (*name)(__VA_ARGS__);
#define LIBRARY_VERSIONED_SYMBOL(table, name, suffix, ...) {#name #suffix, &(table).name},
#define LIBRARY_SYMBOL(table, name) {#name, &(table).name},
