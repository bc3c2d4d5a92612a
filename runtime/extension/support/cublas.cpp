// Keeps host code's cuBLAS handles on the runtime's stream. cuBLAS's own header is slow to compile,
// so its handles are void * here, and its statuses int.
#include <vector>

#include "streams.hpp"

namespace lunafuse {
extern "C" {
int REAL(cublasSetStream_v2)(void *handle, cudaStream_t stream);
int REAL(cublasDestroy_v2)(void *handle);
int cublasSetWorkspace_v2(void *handle, void *workspace, size_t bytes);
}

namespace {
std::vector<void *> handles;
// Without one, cuBLAS allocates inside a captured graph, which then cannot be part of another.
void *workspace;
constexpr size_t WORKSPACE_BYTES = 32 << 20;

void point_handles_at(cudaStream_t stream) {
  if (is_capturing() && !workspace && cudaMalloc(&workspace, WORKSPACE_BYTES))
    return note_failure("out of memory for cuBLAS's workspace");
  for (void *handle : handles)
    if (REAL(cublasSetStream_v2)(handle, stream) ||
        (is_capturing() && cublasSetWorkspace_v2(handle, workspace, WORKSPACE_BYTES)))
      note_failure("cuBLAS refused lunafuse's stream");
}

void close_handles() {
  for (void *handle : handles) REAL(cublasDestroy_v2)(handle);
  handles.clear();
  cudaFree(workspace);
}
} // namespace

INTERCEPT(int, cublasCreate_v2, void **handle) {
  Routed stream(nullptr);
  expect_wait();
  int status = REAL(cublasCreate_v2)(handle);
  if (status) return status;
  handles.push_back(*handle);
  point_libraries_at = point_handles_at;
  close_libraries = close_handles;
  if (is_routing()) point_handles_at(stream);
  return status;
}

// One that a static destructor gives has gone with close_handles.
INTERCEPT(int, cublasDestroy_v2, void *handle) {
  Lock lock(mutex);
  for (auto known = handles.begin(); known != handles.end(); ++known)
    if (*known == handle)
      return handles.erase(known), release_after_work(REAL(cublasDestroy_v2), handle);
  return 0;
}

INTERCEPT(int, cublasSetStream_v2, void *handle, cudaStream_t stream) {
  return is_routing() ? 0 : REAL(cublasSetStream_v2)(handle, stream);
}

INTERCEPT(int, cublasLtMatmul, void *handle, void *operation, const void *alpha, const void *a,
          void *a_layout, const void *b, void *b_layout, const void *beta, const void *c,
          void *c_layout, void *d, void *d_layout, const void *algorithm, void *scratch,
          size_t scratch_bytes, cudaStream_t stream) {
  return REAL(cublasLtMatmul)(handle, operation, alpha, a, a_layout, b, b_layout, beta, c, c_layout,
                              d, d_layout, algorithm, scratch, scratch_bytes, Work(stream));
}
} // namespace lunafuse
