// at::cuda: streams, guards and the device's properties.
#pragma once
#include <cuda.h>
#ifdef LUNAFUSE_CUBLAS
#include <cublas_v2.h>
#endif

#include "tensor.hpp"

namespace c10::cuda {
class CUDAStream {
public:
  explicit CUDAStream(cudaStream_t stream = nullptr) : stream_(stream) {}
  operator cudaStream_t() const { return stream_; }
  cudaStream_t stream() const { return stream_; }
  void synchronize() const { C10_CUDA_CHECK(cudaStreamSynchronize(stream_)); }

private:
  cudaStream_t stream_;
};

// It starts as the default stream, which stands for lunafuse's.
inline thread_local cudaStream_t current_stream;

inline CUDAStream getDefaultCUDAStream(int = -1) { return CUDAStream(); }
inline CUDAStream getCurrentCUDAStream(int = -1) { return CUDAStream(current_stream); }
inline void setCurrentCUDAStream(CUDAStream stream) { current_stream = stream; }
inline CUDAStream getStreamFromPool(bool /* high priority */ = false, int = -1) {
  static cudaStream_t pool[8];
  static unsigned taken;
  cudaStream_t &stream = pool[taken++ % std::size(pool)];
  if (!stream) C10_CUDA_CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return CUDAStream(stream);
}

class CUDAStreamGuard {
public:
  explicit CUDAStreamGuard(CUDAStream stream) { current_stream = stream; }
  ~CUDAStreamGuard() { current_stream = outer_; }

private:
  cudaStream_t outer_ = current_stream;
};

// A call already runs on its tensors' GPU.
struct CUDAGuard {
  template <class... Where> explicit CUDAGuard(const Where &...) {}
};
using OptionalCUDAGuard = CUDAGuard;

inline int current_device() { return lunafuse::current_gpu(); }
inline bool is_available() { return current_device() >= 0; }
inline void synchronize(int = -1) { C10_CUDA_CHECK(cudaDeviceSynchronize()); }
} // namespace c10::cuda

namespace at {
using DeviceGuard = c10::cuda::CUDAGuard;
using OptionalDeviceGuard = DeviceGuard;
inline optional<Device> device_of(const Tensor &tensor) { return tensor.device(); }

namespace cuda {
using namespace c10::cuda;

inline cudaDeviceProp *getCurrentDeviceProperties() {
  static cudaDeviceProp properties;
  if (!properties.warpSize) C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, current_device()));
  return &properties;
}
inline int warp_size() { return 32; }

#ifdef LUNAFUSE_CUBLAS
inline cublasHandle_t getCurrentCUDABlasHandle() {
  static cublasHandle_t handle;
  if (!handle) TORCH_CHECK(cublasCreate(&handle) == CUBLAS_STATUS_SUCCESS);
  return handle;
}
#endif
} // namespace cuda
} // namespace at

#define C10_WARP_SIZE 32

template <class T> __device__ T gpuAtomicAdd(T *address, std::common_type_t<T> value) {
  return atomicAdd(address, value);
}
template <class Native>
__device__ c10::Float16<Native> atomicAdd(c10::Float16<Native> *address,
                                          std::common_type_t<c10::Float16<Native>> value) {
  return atomicAdd(reinterpret_cast<Native *>(address), value.operator Native());
}
