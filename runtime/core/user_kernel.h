// Kernels that the user wrote.
#pragma once
#include "core/disk_cache.h"
#include "core/step.h"
#include "core/text.h"
#include "user/parameter.h"

enum { KERNEL_MAX_PARAMETERS = 64, KERNEL_MAX_ARGUMENT_BYTES = 4096 };

typedef struct {
  const char *name, *text;
} SourceFile;

typedef struct {
  SourceFile main;
  const char *entry;         // a C++ name, such as gemm<float>
  const char *defines;       // lines for the preprocessor, put before the main file
  const char *assertions;    // put after it
  const SourceFile *headers; // all that it includes, besides the toolkit's
  const char *const *options;
  int header_count, option_count;
  bool uncached; // its options bring in files whose changes the cache's key would miss
} KernelSource;

typedef struct {
  ParameterKind kind; // of the value, or of what is pointed to
  bool is_pointer, is_const;
  unsigned size, alignment; // likewise
  unsigned lane_size;       // of one number: 4 in a float4
} Parameter;

// From what kernels/user/signature.cuh spells.
enum { PARAMETER_NUMBERS = 6 };
static inline Parameter parameter_from_numbers(const unsigned n[PARAMETER_NUMBERS]) {
  return (Parameter){(ParameterKind)n[0], n[1], n[2], n[3], n[4], n[5]};
}
static inline unsigned parameter_size(const Parameter *parameter) {
  return parameter->is_pointer ? sizeof(void *) : parameter->size;
}

// The first member of the back end's own state. Once it has no holders, loading another may unload
// it.
typedef struct {
  Device *device;
  size_t holders;
  int parameter_count;
  Parameter parameters[KERNEL_MAX_PARAMETERS];
} UserKernel;

// The attributes of PRIMITIVE_USER_KERNEL. It has a buffer for each parameter, which is unused
// unless that is a pointer.
typedef struct {
  UserKernel *kernel;
  unsigned grid[3], block[3], shared_bytes;
  unsigned cluster[3]; // the first is 0 for none
  bool is_cooperative;
  unsigned offsets[KERNEL_MAX_PARAMETERS];
  char arguments[KERNEL_MAX_ARGUMENT_BYTES];
} UserLaunch;
