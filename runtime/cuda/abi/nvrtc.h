// What lunafuse uses of NVRTC's interface.
#pragma once
#include <stddef.h>

// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
typedef struct _nvrtcProgram *nvrtcProgram;

typedef enum {
  NVRTC_SUCCESS = 0,
  NVRTC_ERROR_OUT_OF_MEMORY = 1,
  NVRTC_ERROR_COMPILATION = 6,
} nvrtcResult;

const char *nvrtcGetErrorString(nvrtcResult);

// Each returns an nvrtcResult.
#define NVRTC_FUNCTIONS(X)                                                                         \
  X(nvrtcGetNumSupportedArchs, , int *count)                                                       \
  X(nvrtcGetSupportedArchs, , int *ascending)                                                      \
  X(nvrtcCreateProgram, , nvrtcProgram *, const char *source, const char *name, int header_count,  \
    const char *const *header_texts, const char *const *header_names)                              \
  X(nvrtcDestroyProgram, , nvrtcProgram *)                                                         \
  X(nvrtcAddNameExpression, , nvrtcProgram, const char *expression)                                \
  X(nvrtcCompileProgram, , nvrtcProgram, int option_count, const char *const *options)             \
  X(nvrtcGetProgramLogSize, , nvrtcProgram, size_t *size)                                          \
  X(nvrtcGetProgramLog, , nvrtcProgram, char *log)                                                 \
  X(nvrtcGetLoweredName, , nvrtcProgram, const char *expression, const char **mangled)             \
  X(nvrtcGetCUBINSize, , nvrtcProgram, size_t *size)                                               \
  X(nvrtcGetCUBIN, , nvrtcProgram, char *code)                                                     \
  X(nvrtcGetPTXSize, , nvrtcProgram, size_t *size)                                                 \
  X(nvrtcGetPTX, , nvrtcProgram, char *code)
