// The CUDA runtime's functions that queue work or wait for it. An extension that imports another
// such function is foreign; lua/extension/imports.lua decides.
#include <cxxabi.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

#include "streams.hpp"

namespace lunafuse {
namespace {
bool has_allocated; // so it may copy its tensors to the GPU by itself

std::string kernel_name(const void *kernel) {
  const char *mangled = "kernel";
#if CUDART_VERSION >= 12030
  cudaFuncGetName(&mangled, kernel);
#endif
  char *plain = abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr);
  std::string name = plain ? plain : mangled;
  free(plain);
  for (const char *noise : {"void ", "(anonymous namespace)::"})
    if (name.rfind(noise, 0) == 0) name.erase(0, strlen(noise));
  return name.substr(0, name.find('('));
}

Work launch_on(cudaStream_t named, const void *kernel, dim3 grid, dim3 block, size_t shared) {
  require_gpu();
  if (running && running->has_only_host_memory && !has_allocated && !running->traits.shares_memory)
    abandon("it launches a kernel, but its tensors are on the cpu");
  cudaFunction_t function;
  if (!running || !running->is_traced) return Work(named);
  if (cudaGetFuncBySymbol(&function, kernel)) return cudaGetLastError(), Work(named);
  std::string name = kernel_name(kernel);
  HostLaunch launch = {function,
                       name.c_str(),
                       {grid.x, grid.y, grid.z},
                       {block.x, block.y, block.z},
                       unsigned(shared)};
  return Work(named, &launch);
}

// Published code often gives a copy the wrong direction, which CUDA forgives.
bool is_on_host(const void *address) {
  cudaPointerAttributes attributes;
  return !cudaPointerGetAttributes(&attributes, address) &&
         attributes.type != cudaMemoryTypeDevice && attributes.type != cudaMemoryTypeManaged;
}

int free_host_copy(void *copy) { return free(copy), 0; }
} // namespace

// On a machine with no driver this fails first, and the launch would be passed over in silence.
INTERCEPT(unsigned, __cudaPushCallConfiguration, dim3 grid, dim3 block, size_t shared,
          cudaStream_t stream) {
  require_gpu();
  return REAL(__cudaPushCallConfiguration)(grid, block, shared, stream);
}

#define INTERCEPT_LAUNCH(name)                                                                     \
  INTERCEPT(cudaError_t, name, const void *kernel, dim3 grid, dim3 block, void **arguments,        \
            size_t shared, cudaStream_t stream) {                                                  \
    return REAL(name)(kernel, grid, block, arguments, shared,                                      \
                      launch_on(stream, kernel, grid, block, shared));                             \
  }
INTERCEPT_LAUNCH(cudaLaunchKernel)
INTERCEPT_LAUNCH(cudaLaunchCooperativeKernel)

// From CUDA 13 on, <<<>>> comes to these two.
static std::map<void *, const void *> kernels_by_handle;

INTERCEPT(cudaError_t, __cudaGetKernel, void **handle, const void *kernel) {
  Lock lock(mutex);
  cudaError_t error = REAL(__cudaGetKernel)(handle, kernel);
  if (!error) kernels_by_handle[*handle] = kernel;
  return error;
}

INTERCEPT(cudaError_t, __cudaLaunchKernel, void *handle, dim3 grid, dim3 block, void **arguments,
          size_t shared, cudaStream_t stream) {
  Lock lock(mutex);
  return REAL(__cudaLaunchKernel)(
      handle, grid, block, arguments, shared,
      launch_on(stream, kernels_by_handle[handle], grid, block, shared));
}

INTERCEPT(cudaError_t, cudaLaunchKernelExC, const cudaLaunchConfig_t *given, const void *kernel,
          void **arguments) {
  cudaLaunchConfig_t config = *given;
  Work work =
      launch_on(config.stream, kernel, config.gridDim, config.blockDim, config.dynamicSmemBytes);
  config.stream = work;
  return REAL(cudaLaunchKernelExC)(&config, kernel, arguments);
}

INTERCEPT(cudaError_t, cudaMemsetAsync, void *to, int value, size_t bytes, cudaStream_t stream) {
  return REAL(cudaMemsetAsync)(to, value, bytes, Work(stream));
}

INTERCEPT(cudaError_t, cudaMemset, void *to, int value, size_t bytes) {
  return __wrap_cudaMemsetAsync(to, value, bytes, nullptr);
}

INTERCEPT(cudaError_t, cudaMemcpyAsync, void *to, const void *from, size_t bytes,
          cudaMemcpyKind kind, cudaStream_t stream) {
  Work work(stream);
  if (!is_routing() || !bytes) return REAL(cudaMemcpyAsync)(to, from, bytes, kind, work);
  bool downloads = is_on_host(to), uploads = is_on_host(from);
  if (downloads) refuse_in_capture("copies from the GPU");
  if (downloads || uploads) expect_wait();
  if (uploads && is_capturing()) { // a graph keeps only the address
    void *copy = malloc(bytes);
    if (!copy) return cudaErrorMemoryAllocation;
    release_after_work(free_host_copy, copy);
    from = memcpy(copy, from, bytes);
  }
  return REAL(cudaMemcpyAsync)(to, from, bytes, cudaMemcpyDefault, work);
}

INTERCEPT(cudaError_t, cudaMemcpy, void *to, const void *from, size_t bytes, cudaMemcpyKind kind) {
  require_gpu();
  if (!is_routing()) return REAL(cudaMemcpy)(to, from, bytes, kind);
  cudaError_t error = __wrap_cudaMemcpyAsync(to, from, bytes, kind, nullptr);
  bool waits = !error && !is_capturing() && (is_on_host(to) || is_on_host(from));
  return waits ? await_stream(nullptr) : error;
}

// Calls `copy` with the address of that part of a __constant__ or __device__ variable.
template <class Copy>
static cudaError_t at_symbol(const void *symbol, size_t offset, size_t bytes, Copy copy) {
  require_gpu();
  void *address;
  size_t size;
  if (cudaError_t error = cudaGetSymbolAddress(&address, symbol)) return error;
  if (cudaError_t error = cudaGetSymbolSize(&size, symbol)) return error;
  if (offset > size || bytes > size - offset)
    abandon(("it copies " + std::to_string(offset + bytes) + " bytes of a variable that has " +
             std::to_string(size))
                .c_str());
  return copy(static_cast<char *>(address) + offset);
}

INTERCEPT(cudaError_t, cudaMemcpyToSymbol, const void *symbol, const void *from, size_t bytes,
          size_t offset, cudaMemcpyKind) {
  return at_symbol(symbol, offset, bytes,
                   [&](void *to) { return __wrap_cudaMemcpy(to, from, bytes, cudaMemcpyDefault); });
}

INTERCEPT(cudaError_t, cudaMemcpyFromSymbol, void *to, const void *symbol, size_t bytes,
          size_t offset, cudaMemcpyKind) {
  return at_symbol(symbol, offset, bytes, [&](void *from) {
    return __wrap_cudaMemcpy(to, from, bytes, cudaMemcpyDefault);
  });
}

INTERCEPT(cudaError_t, cudaMemcpyToSymbolAsync, const void *symbol, const void *from, size_t bytes,
          size_t offset, cudaMemcpyKind, cudaStream_t stream) {
  return at_symbol(symbol, offset, bytes, [&](void *to) {
    return __wrap_cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
  });
}

INTERCEPT(cudaError_t, cudaMemcpyFromSymbolAsync, void *to, const void *symbol, size_t bytes,
          size_t offset, cudaMemcpyKind, cudaStream_t stream) {
  return at_symbol(symbol, offset, bytes, [&](void *from) {
    return __wrap_cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
  });
}

INTERCEPT(cudaError_t, cudaMalloc, void **address, size_t bytes) {
  require_gpu();
  has_allocated = true;
  return REAL(cudaMalloc)(address, bytes);
}

#define INTERCEPT_FREE(name)                                                                       \
  INTERCEPT(cudaError_t, name, void *address) {                                                    \
    auto release = [](void *kept) -> int { return REAL(name)(kept); };                             \
    return cudaError_t(release_after_work(release, address));                                      \
  }
INTERCEPT_FREE(cudaFree)
INTERCEPT_FREE(cudaFreeHost)

// A graph that allocates cannot be part of another.
INTERCEPT(cudaError_t, cudaMallocAsync, void **address, size_t bytes, cudaStream_t stream) {
  has_allocated = true;
  return is_capturing() ? REAL(cudaMalloc)(address, bytes)
                        : REAL(cudaMallocAsync)(address, bytes, Routed(stream));
}

INTERCEPT(cudaError_t, cudaFreeAsync, void *address, cudaStream_t stream) {
  return is_capturing() ? __wrap_cudaFree(address) : REAL(cudaFreeAsync)(address, Routed(stream));
}

INTERCEPT(cudaError_t, cudaEventRecord, cudaEvent_t event, cudaStream_t stream) {
  return REAL(cudaEventRecord)(event, Routed(stream));
}

INTERCEPT(cudaError_t, cudaStreamWaitEvent, cudaStream_t stream, cudaEvent_t event,
          unsigned flags) {
  return REAL(cudaStreamWaitEvent)(Routed(stream), event, flags);
}

INTERCEPT(cudaError_t, cudaStreamSynchronize, cudaStream_t stream) {
  return is_routing() ? await_stream(stream) : REAL(cudaStreamSynchronize)(stream);
}

INTERCEPT(cudaError_t, cudaEventSynchronize, cudaEvent_t event) {
  expect_wait();
  return is_capturing() ? await_all_streams() : REAL(cudaEventSynchronize)(event);
}

INTERCEPT(cudaError_t, cudaStreamQuery, cudaStream_t stream) {
  refuse_in_capture("polls a stream");
  expect_wait();
  return REAL(cudaStreamQuery)(Routed(stream));
}

INTERCEPT(cudaError_t, cudaEventQuery, cudaEvent_t event) {
  refuse_in_capture("polls an event");
  expect_wait();
  return REAL(cudaEventQuery)(event);
}

INTERCEPT(cudaError_t, cudaEventElapsedTime, float *time, cudaEvent_t start, cudaEvent_t end) {
  refuse_in_capture("times its work");
  return REAL(cudaEventElapsedTime)(time, start, end);
}

// Host code that could tell that it is being timed from a graph could do less there.
INTERCEPT(cudaError_t, cudaStreamIsCapturing, cudaStream_t stream,
          cudaStreamCaptureStatus *status) {
  *status = cudaStreamCaptureStatusNone;
  return is_routing() ? cudaSuccess : REAL(cudaStreamIsCapturing)(stream, status);
}

// The context is the runtime's too.
INTERCEPT(cudaError_t, cudaDeviceReset) { return cudaSuccess; }

// The usual way to the functions that encode tensor maps. Any other may queue work unseen.
static void note_driver_function(const char *name) {
  require_gpu();
  Lock lock(mutex);
  if (!is_routing() || strncmp(name, "cuTensorMap", strlen("cuTensorMap")) == 0) return;
  pause_gpu_work();
  running->traits.is_foreign = true;
  note_failure(running->wait(running));
  resume_gpu_work();
}

INTERCEPT(cudaError_t, cudaGetDriverEntryPoint, const char *name, void **function,
          unsigned long long flags, cudaDriverEntryPointQueryResult *status) {
  note_driver_function(name);
  return REAL(cudaGetDriverEntryPoint)(name, function, flags, status);
}

INTERCEPT(cudaError_t, cudaGetDriverEntryPointByVersion, const char *name, void **function,
          unsigned version, unsigned long long flags, cudaDriverEntryPointQueryResult *status) {
  note_driver_function(name);
  return REAL(cudaGetDriverEntryPointByVersion)(name, function, version, flags, status);
}
} // namespace lunafuse
