// A stand-in for cuBLAS, which needs a real driver. Nothing is computed.
// The functions take no declared parameters, as they read none.
#include <stdlib.h>

static int status(void) {
  const char *text = getenv("STANDIN_LIBRARY_STATUS");
  return text ? (int)strtol(text, NULL, 10) : 0;
}

#define DOES_NOTHING(function)                                                                     \
  int function(void);                                                                              \
  int function(void) { return status(); }

const char *cublasGetStatusString(void);
const char *cublasGetStatusString(void) { return "the stand-in was told to fail"; }

DOES_NOTHING(cublasCreate_v2)
DOES_NOTHING(cublasDestroy_v2)
DOES_NOTHING(cublasSetStream_v2)
DOES_NOTHING(cublasSetMathMode)
DOES_NOTHING(cublasGemmEx)
DOES_NOTHING(cublasGemmStridedBatchedEx)

// The manual warns that a product may fail with under 16 KiB.
int cublasSetWorkspace_v2(void *handle, void *workspace, unsigned long bytes);
int cublasSetWorkspace_v2(void *handle, void *workspace, unsigned long bytes) {
  (void)handle, (void)workspace;
  return bytes < 16 << 10;
}
