#include "cuda/compiler.h"

#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/embedded.h"
#include "core/numbers.h"
#include "cuda/disk_cache.h"
#include "cuda/driver.h"

#define NVRTC_FUNCTIONS(X)                                                                         \
  X(nvrtcVersion)                                                                                  \
  X(nvrtcGetErrorString) X(nvrtcCreateProgram) X(nvrtcDestroyProgram) X(nvrtcCompileProgram)       \
      X(nvrtcGetProgramLogSize) X(nvrtcGetProgramLog) X(nvrtcGetCUBINSize) X(nvrtcGetCUBIN)        \
          X(nvrtcGetPTXSize) X(nvrtcGetPTX)

static struct { NVRTC_FUNCTIONS(LIBRARY_POINTER) } nvrtc;

#define SYMBOL(function) LIBRARY_SYMBOL(nvrtc, function)
static const LibrarySymbol SYMBOLS[] = {NVRTC_FUNCTIONS(SYMBOL)};
static Library library = {
    .file = "libnvrtc.so." CUDA_MAJOR,
    .folder = CUDA_LIBRARY_FOLDER,
    .remedy = TOOLKIT_REMEDY,
    .symbols = SYMBOLS,
    .symbol_count = COUNT_OF(SYMBOLS),
};

enum { MAX_HEADERS = 128, MAX_OPTIONS = 16 };

typedef struct {
  const char *source;
  bool as_ptx;
  char architecture[48];
  const char *options[MAX_OPTIONS];
  int option_count;
} Job;

static Status nvrtc_status(nvrtcResult result) {
  if (result == NVRTC_SUCCESS) return STATUS_OK;
  return FAIL(result == NVRTC_ERROR_OUT_OF_MEMORY ? STATUS_NO_MEMORY : STATUS_DEVICE,
              "NVRTC failed: %s", nvrtc.nvrtcGetErrorString(result));
}

Status compiler_version(int *version) {
  TRY(library_load(&library));
  int major, minor;
  TRY(nvrtc_status(nvrtc.nvrtcVersion(&major, &minor)));
  *version = 1000 * major + 10 * minor;
  return STATUS_OK;
}

static void job_init(Job *job, const char *source, Target target, int version) {
  *job = (Job){.source = source, .as_ptx = target.as_ptx};
  // wgmma exists only in the target that runs on 9.0 and nothing later.
  snprintf(job->architecture, sizeof job->architecture, "--gpu-architecture=%s_%d%s",
           target.as_ptx ? "compute" : "sm", target.arch,
           target.arch == 90 && !target.as_ptx ? "a" : "");
  job->options[job->option_count++] = job->architecture;
  job->options[job->option_count++] = "--std=c++17";
  job->options[job->option_count++] = "--fmad=false";
  job->options[job->option_count++] = "--device-as-default-execution-space";
  // By default a compile changes the process's stack limit, and starts CUDA for a cache of its own.
  if (version >= 12030) job->options[job->option_count++] = "--modify-stack-limit=false";
  if (version >= 12090) job->options[job->option_count++] = "--no-cache";
}

static CacheKey key_of(const Job *job, int version) {
  CacheKey key = {0};
  cache_key_add(&key, &version, sizeof version);
  cache_key_add(&key, job->source, strlen(job->source));
  for (int i = 0; i < job->option_count; i++)
    cache_key_add(&key, job->options[i], strlen(job->options[i]));
  for (const EmbeddedFile *file = EMBEDDED_KERNELS; file->name; file++)
    cache_key_add(&key, file->text, file->length);
  return key;
}

static Status failure_with_log(nvrtcProgram program, nvrtcResult result) {
  size_t size;
  TRY(nvrtc_status(nvrtc.nvrtcGetProgramLogSize(program, &size)));
  char *log = calloc(size + 1, 1);
  if (!log) return FAIL_NO_HOST_MEMORY();
  nvrtc.nvrtcGetProgramLog(program, log);
  Status status = nvrtc_status(result);
  set_failure_message("%s\n%s", failure_message(), log);
  free(log);
  return status;
}

static Status build(nvrtcProgram program, const Job *job, Binary *binary) {
  nvrtcResult result = nvrtc.nvrtcCompileProgram(program, job->option_count, job->options);
  if (result != NVRTC_SUCCESS) return failure_with_log(program, result);
  TRY(nvrtc_status(
      (job->as_ptx ? nvrtc.nvrtcGetPTXSize : nvrtc.nvrtcGetCUBINSize)(program, &binary->size)));
  binary->data = malloc(binary->size);
  if (!binary->data) return FAIL_NO_HOST_MEMORY();
  Status status =
      nvrtc_status((job->as_ptx ? nvrtc.nvrtcGetPTX : nvrtc.nvrtcGetCUBIN)(program, binary->data));
  if (status != STATUS_OK) free(binary->data);
  return status;
}

static Status run_nvrtc(const Job *job, Binary *binary) {
  const char *names[MAX_HEADERS], *texts[MAX_HEADERS];
  int count = 0;
  for (; count < MAX_HEADERS && EMBEDDED_KERNELS[count].name; count++) {
    names[count] = EMBEDDED_KERNELS[count].name;
    texts[count] = EMBEDDED_KERNELS[count].text;
  }
  nvrtcProgram program;
  TRY(nvrtc_status(
      nvrtc.nvrtcCreateProgram(&program, job->source, "step.cu", count, texts, names)));
  Status status = build(program, job, binary);
  nvrtc.nvrtcDestroyProgram(&program);
  return status;
}

Status compile(const char *source, Target target, Binary *binary) {
  int version;
  TRY(compiler_version(&version));
  Job job;
  job_init(&job, source, target, version);
  CacheKey key = key_of(&job, version);
  if (disk_cache_load(key, binary)) return STATUS_OK;
  TRY(run_nvrtc(&job, binary));
  disk_cache_store(key, binary);
  return STATUS_OK;
}
