// Source files that the build puts into the binary. Each list ends with a NULL name.
#pragma once
#include <stddef.h>

typedef struct {
  const char *name; // relative to its folder
  const char *text; // NUL-terminated
  size_t length;
} EmbeddedFile;

extern const EmbeddedFile EMBEDDED_EXTENSION[]; // runtime/extension/
extern const EmbeddedFile EMBEDDED_KERNELS[];   // kernels/
extern const EmbeddedFile EMBEDDED_LUA[];       // lua/
