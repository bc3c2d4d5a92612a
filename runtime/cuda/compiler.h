// CUDA source to machine code, through NVRTC and a cache on disk.
#pragma once
#include "core/text.h"

typedef struct {
  int arch;
  bool as_ptx; // for the driver to translate, so that it runs on later GPUs too
} Target;

typedef struct {
  char *data; // the caller frees it
  size_t size;
} Binary;

// Loads NVRTC if need be. The version is 13000 for 13.0.
Status compiler_version(int *version);
// The source may include the files under kernels/.
Status compile(const char *source, Target target, Binary *binary);
