// How intercepted calls put their work in order with the runtime's.
#pragma once
#include <cuda_runtime_api.h>

#include "call.hpp"

namespace lunafuse {
// Whether work is being rerouted. If not, an intercepted call is passed on as it is.
bool is_routing();
bool is_capturing();
// Abandons a call that has no GPU.
void require_gpu();
// Abandons a call that is being captured, as host code would go on with a value that it never got.
void refuse_in_capture(const char *what);
// Must come before anything that may wait for the GPU.
void expect_wait();

// The stream to use for the one that host code names, for as long as it takes to queue one thing.
class Routed {
public:
  explicit Routed(cudaStream_t named);
  ~Routed();
  operator cudaStream_t() const { return stream_; }

private:
  Lock lock_{mutex};
  cudaStream_t stream_;
};
// The same, for what counts as work.
struct Work : Routed {
  explicit Work(cudaStream_t named, const HostLaunch *launch = nullptr);
};

// Waits for that stream, or for all. In a capture it only puts later work after theirs.
cudaError_t await_stream(cudaStream_t named);
cudaError_t await_all_streams();

// Calls `release` now, or in a capture, when the captured work has been discarded.
int release_after_work(int (*release)(void *), void *resource);

// Set by cublas.cpp once there is a handle, so that other extensions need not link cuBLAS.
extern void (*point_libraries_at)(cudaStream_t stream);
extern void (*close_libraries)();
} // namespace lunafuse
