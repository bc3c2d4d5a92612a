// CUDA source to machine code, through NVRTC and a cache on disk.
#pragma once
#include "core/disk_cache.h"
#include "core/user_kernel.h"

typedef struct {
  int arch;
  bool as_ptx; // for the driver to translate, so that it runs on later GPUs too
} Target;

// Loads NVRTC if need be. The version is 13000 for 13.0.
Status compiler_version(int *version);
// What to compile for a GPU of `native_arch` that takes the paths of `arch`.
Status compiler_target(int arch, int native_arch, Target *target);
// The source may include the files under kernels/.
Status compile(const char *source, Target target, Binary *binary);

// The same for a user's kernel. A failure's message is the compiler's own.
Status compile_user_kernel(const KernelSource *source, Target target, Binary *binary);
// Two mangled names follow such a binary's code: 0 is the kernel's, and 1 spells its signature.
const char *binary_name(const Binary *binary, int which);
CacheKey user_source_key(const KernelSource *source);
