#include "cuda/kernel_table.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "core/task.h"
#include "cuda/program_source.h"

struct Kernel {
  Task compile;
  Target target;
  atomic_int *compiles; // the table's, while this one is counted there
  Binary binary;        // from the end of the compile until it is loaded
  CUmodule module;
  Function function; // with no handle until it is loaded
  size_t holders;
  Kernel *next;  // in its bucket
  KernelKey key; // points into what follows
  Program program;
  _Alignas(uint64_t) unsigned char variant[];
};

enum { BUCKETS = 1024 };

struct KernelTable {
  Kernel *buckets[BUCKETS];
  atomic_int compiles; // that have been started, and have not ended
};

void kernel_describe(const Kernel *kernel, Text *name, Text *source) {
  const KernelKey *key = &kernel->key;
  if (name) text_append(name, "%s", key->family->name);
  text_append(source, "#include \"program.cuh\"\n\n");
  if (key->program) write_program(source, key->program);
  key->family->instantiate(source, key->variant);
}

static void end_compile(Kernel *kernel) {
  if (kernel->compiles) --*kernel->compiles;
  kernel->compiles = NULL;
}

bool kernel_table_is_compiling(const Gpu *gpu) { return gpu->kernels && gpu->kernels->compiles; }

static Status compile_kernel(Task *task) {
  Kernel *kernel = (Kernel *)task;
  Text source = {0};
  kernel_describe(kernel, NULL, &source);
  Binary binary;
  Status status = text_status(&source);
  if (status == STATUS_OK) status = compile(source.data, kernel->target, &binary);
  if (status == STATUS_OK) kernel->binary = binary;
  text_free(&source);
  end_compile(kernel);
  return status;
}

// After a failure, the next call compiles again.
static Status finish_loading(Kernel *kernel) {
  TRY(task_finish(&kernel->compile));
  Status status = DRIVER(cuModuleLoadData, &kernel->module, kernel->binary.data);
  free(kernel->binary.data);
  kernel->binary.data = NULL;
  TRY(status);
  status = DRIVER(cuModuleGetFunction, &kernel->function.handle, kernel->module,
                  kernel->key.family->name);
  if (status == STATUS_OK) return STATUS_OK;
  driver.cuModuleUnload(kernel->module);
  kernel->function.handle = NULL;
  return status;
}

Status kernel_load(Kernel *kernel, Function **function) {
  *function = &kernel->function;
  return kernel->function.handle ? STATUS_OK : finish_loading(kernel);
}

static bool same_bytes(const void *a, const void *b, size_t size) {
  return !size || memcmp(a, b, size) == 0;
}

static size_t code_size(const KernelKey *key) {
  return key->program ? program_size(key->program) : 0;
}

static bool keys_match(const KernelKey *a, const KernelKey *b) {
  return a->family == b->family && code_size(a) == code_size(b) &&
         a->variant_size == b->variant_size && same_bytes(a->program, b->program, code_size(a)) &&
         same_bytes(a->variant, b->variant, a->variant_size);
}

static Status add_kernel(Gpu *gpu, const KernelKey *key, Kernel **bucket) {
  if (gpu->device.compiles_forbidden)
    return FAIL(STATUS_INVALID,
                "needs a %s kernel that is not loaded, and the host has forbidden compiles; "
                "run this work, at these sizes, in the warm-up",
                key->family->name);
  Kernel *kernel = malloc(sizeof *kernel + key->variant_size);
  if (!kernel) return FAIL_NO_HOST_MEMORY();
  *kernel =
      (Kernel){.compile.work = compile_kernel, .target = gpu->target, .next = *bucket, .key = *key};
  if (key->program) kernel->key.program = memcpy(&kernel->program, key->program, code_size(key));
  if (key->variant) kernel->key.variant = memcpy(kernel->variant, key->variant, key->variant_size);
  *bucket = kernel;
  gpu->kernel_budget.added++;
  kernel->compiles = &gpu->kernels->compiles;
  ++*kernel->compiles;
  task_start(&kernel->compile);
  return STATUS_OK;
}

Status kernel_hold(const Gpu *gpu, Kernel *kernel) {
  return gpu->holder ? prepared_hold(gpu->holder, &kernel->holders) : STATUS_OK;
}

Status kernel_request(Gpu *gpu, const KernelKey *key, Description *description, Kernel **kernel) {
  if (!gpu->kernels && !(gpu->kernels = calloc(1, sizeof *gpu->kernels)))
    return FAIL_NO_HOST_MEMORY();
  uint64_t hash =
      XXH3_64bits(key->program, code_size(key)) ^ XXH3_64bits(key->variant, key->variant_size);
  Kernel **bucket = &gpu->kernels->buckets[hash % BUCKETS];
  for (*kernel = *bucket; *kernel && !keys_match(&(*kernel)->key, key);) *kernel = (*kernel)->next;
  if (!*kernel) {
    TRY(add_kernel(gpu, key, bucket));
    *kernel = *bucket;
  }
  TRY(kernel_hold(gpu, *kernel));
  if (!description) return STATUS_OK;
  if (description->kernel.length) text_append(&description->kernel, ", then ");
  if (description->source.length) text_append(&description->source, "\n");
  kernel_describe(*kernel, &description->kernel, &description->source);
  return STATUS_OK;
}

// A kernel whose compile has failed is left to whatever launches it.
Status kernel_table_load_all(Gpu *gpu) {
  for (int i = 0; gpu->kernels && i < BUCKETS; i++)
    for (Kernel *kernel = gpu->kernels->buckets[i]; kernel; kernel = kernel->next)
      if (task_is_started(&kernel->compile)) TRY(finish_loading(kernel));
  return STATUS_OK;
}

static void unload_kernels(KernelTable *table, bool even_held) {
  for (int i = 0; table && i < BUCKETS; i++) {
    for (Kernel **link = &table->buckets[i], *kernel; (kernel = *link);) {
      if (kernel->holders && !even_held) {
        link = &kernel->next;
        continue;
      }
      *link = kernel->next;
      task_cancel(&kernel->compile);
      end_compile(kernel);
      if (kernel->function.handle) driver.cuModuleUnload(kernel->module);
      free(kernel->binary.data);
      free(kernel);
    }
  }
}

void kernel_table_sweep(Gpu *gpu) {
  if (gpu_begin_sweep(gpu, &gpu->kernel_budget)) unload_kernels(gpu->kernels, false);
}

void kernel_table_close(Gpu *gpu) {
  unload_kernels(gpu->kernels, true);
  free(gpu->kernels);
}
