#include "cuda/launch.h"

#include <stdlib.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "cuda/compiler.h"
#include "cuda/profile.h"
#include "cuda/program_source.h"

typedef struct Kernel {
  struct Kernel *next; // in its bucket
  CUmodule module;
  CUfunction function;
  unsigned shared_bytes; // the most that it may be launched with so far
  const KernelFamily *family;
  size_t program_size, variant_size;
  unsigned char key[]; // the program, then the variant
} Kernel;

enum { BUCKETS = 1024 };

struct KernelTable {
  Kernel *buckets[BUCKETS];
};

static void write_source(Text *source, const KernelKey *key) {
  text_append(source, "#include \"program.cuh\"\n\n");
  if (key->program) write_program(source, key->program);
  key->family->instantiate(source, key->variant);
}

static Status load_kernel(const Gpu *gpu, const KernelKey *key, Kernel *kernel) {
  Text source = {0};
  write_source(&source, key);
  Binary binary;
  Status status = text_status(&source);
  if (status == STATUS_OK) status = compile(source.data, gpu_target(gpu), &binary);
  text_free(&source);
  TRY(status);
  status = DRIVER(cuModuleLoadData, &kernel->module, binary.data);
  free(binary.data);
  TRY(status);
  status = DRIVER(cuModuleGetFunction, &kernel->function, kernel->module, key->family->name);
  if (status != STATUS_OK) driver.cuModuleUnload(kernel->module);
  return status;
}

static bool matches(const Kernel *kernel, const KernelKey *key, size_t code_size) {
  return kernel->family == key->family && kernel->program_size == code_size &&
         kernel->variant_size == key->variant_size &&
         (!code_size || memcmp(kernel->key, key->program, code_size) == 0) &&
         (!key->variant_size ||
          memcmp(kernel->key + code_size, key->variant, key->variant_size) == 0);
}

static Status find_kernel(Gpu *gpu, const KernelKey *key, Kernel **found) {
  if (!gpu->kernels && !(gpu->kernels = calloc(1, sizeof *gpu->kernels)))
    return FAIL_NO_HOST_MEMORY();
  size_t code_size = key->program ? program_size(key->program) : 0;
  uint64_t hash =
      XXH3_64bits(key->program, code_size) ^ XXH3_64bits(key->variant, key->variant_size);
  Kernel **bucket = &gpu->kernels->buckets[hash % BUCKETS];
  for (*found = *bucket; *found; *found = (*found)->next)
    if (matches(*found, key, code_size)) return STATUS_OK;

  if (gpu->device.compiles_forbidden)
    return FAIL(STATUS_INVALID,
                "needs a %s kernel that is not loaded, and the host has forbidden compiles; "
                "run this work, at these sizes, in the warm-up",
                key->family->name);
  Kernel *kernel = malloc(sizeof *kernel + code_size + key->variant_size);
  if (!kernel) return FAIL_NO_HOST_MEMORY();
  *kernel = (Kernel){.next = *bucket,
                     .family = key->family,
                     .program_size = code_size,
                     .variant_size = key->variant_size};
  if (code_size) memcpy(kernel->key, key->program, code_size);
  if (key->variant_size) memcpy(kernel->key + code_size, key->variant, key->variant_size);
  Status status = load_kernel(gpu, key, kernel);
  if (status == STATUS_OK)
    *found = *bucket = kernel;
  else
    free(kernel);
  return status;
}

static void describe(StepDescription *description, const KernelKey *key) {
  Text *line = &description->kernel;
  bool follows_text = line->length && line->data[line->length - 1] != ' ';
  text_append(line, "%s%s", follows_text ? ", then " : "", key->family->name);
  if (description->source.length) text_append(&description->source, "\n");
  write_source(&description->source, key);
}

Status gpu_launch(Gpu *gpu, const KernelKey *key, const LaunchShape *shape, void **arguments) {
  if (gpu->description) {
    describe(gpu->description, key);
    return STATUS_OK;
  }
  Kernel *kernel;
  TRY(find_kernel(gpu, key, &kernel));
  if (shape->shared_bytes > kernel->shared_bytes) {
    TRY(DRIVER(cuFuncSetAttribute, kernel->function,
               CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)shape->shared_bytes));
    kernel->shared_bytes = shape->shared_bytes;
  }
  if (gpu->rehearsing) return STATUS_OK;

  CUlaunchAttribute attributes[] = {
      {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
       .value.programmaticStreamSerializationAllowed = 1},
      {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {shape->cluster, 1, 1}},
  };
  CUlaunchConfig config = {
      .gridDimX = shape->grid[0] ? shape->grid[0] : 1,
      .gridDimY = shape->grid[1] ? shape->grid[1] : 1,
      .gridDimZ = shape->grid[2] ? shape->grid[2] : 1,
      .blockDimX = shape->threads,
      .blockDimY = 1,
      .blockDimZ = 1,
      .sharedMemBytes = shape->shared_bytes,
      .hStream = gpu->stream,
      .attrs = attributes,
      .numAttrs = gpu->traits.arch < 90 ? 0
                  : shape->cluster      ? 2
                                        : 1,
  };
  KernelProfile *profile = NULL;
  if (gpu->device.monitor.trace) TRY(trace_launch(gpu, kernel->function, &config, &profile));
  if (profile) {
    text_append(&profile->name, "%s", key->family->name);
    write_source(&profile->source, key);
  }
  return DRIVER(cuLaunchKernelEx, &config, kernel->function, arguments, NULL);
}

void kernel_table_close(Gpu *gpu) {
  for (int i = 0; gpu->kernels && i < BUCKETS; i++) {
    for (Kernel *kernel = gpu->kernels->buckets[i], *next; kernel; kernel = next) {
      next = kernel->next;
      driver.cuModuleUnload(kernel->module);
      free(kernel);
    }
  }
  free(gpu->kernels);
}

void pack_arguments(const Step *step, StepArguments *arguments) {
  int64_t *word = arguments->words;
  for (int d = 0; d < step->rank; d++) *word++ = step->shape[d];
  for (int i = 0; i < step->program.operand_count; i++) {
    *word++ = step->operands[i].start;
    for (int d = 0; d < step->rank; d++) *word++ = step->operands[i].stride[d];
  }
  for (int i = 0; i < step->program.scalar_count; i++) *word++ = step->scalars[i].i64;
}
