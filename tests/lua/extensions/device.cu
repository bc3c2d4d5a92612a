// Each function computes 3x, by another way of queueing work.
#include <ATen/cuda/CUDAContext.h>
#include <cooperative_groups.h>
#include <torch/extension.h>

#include <thread>

using torch::Tensor;

__constant__ float factors[2];

// Waits before it reads, so that work which is out of order shows.
__global__ void scale(const float *x, float *y, int n, float factor, long long cycles) {
  for (long long start = clock64(); clock64() - start < cycles;) {
  }
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i] * factor;
}

__global__ void scale_by_constants(const float *x, float *y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i] * factors[0] * factors[1];
}

__global__ void scale_mirrored(const float *x, float *mirror, float *y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) mirror[n - 1 - i] = x[i];
  cooperative_groups::this_grid().sync();
  if (i < n) y[i] = 3 * mirror[n - 1 - i];
}

static float *at_start(const Tensor &t) { return t.data_ptr<float>(); }
static int blocks(const Tensor &t) { return (t.numel() + 255) / 256; }

static void launch(const Tensor &x, const Tensor &y, float factor, cudaStream_t stream,
                   long long cycles = 0) {
  scale<<<blocks(x), 256, 0, stream>>>(at_start(x), at_start(y), x.numel(), factor, cycles);
}

Tensor triple(Tensor x, const std::string &how, long long cycles) {
  Tensor y = torch::zeros_like(x), between = torch::empty_like(x);
  int n = x.numel();
  if (how == "default") launch(x, y, 3, 0, cycles);
  if (how == "current") launch(x, y, 3, at::cuda::getCurrentCUDAStream(), cycles);
  if (how == "per thread") launch(x, y, 3, cudaStreamPerThread, cycles);
  if (how == "pool") launch(x, y, 3, at::cuda::getStreamFromPool(), cycles);
  if (how == "thread") std::thread([=] { launch(x, y, 3, 0, cycles); }).detach();
  if (how == "synchronized") {
    launch(x, y, 3, 0, cycles);
    C10_CUDA_CHECK(cudaDeviceSynchronize());
  }
  if (how == "side") {
    static cudaStream_t side;
    if (!side) cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
    launch(x, y, 3, side, cycles);
  }
  if (how == "blocking") { // CUDA orders such a stream with the default one
    cudaStream_t side;
    cudaStreamCreate(&side);
    launch(x, between, 2, 0, cycles / 2);
    launch(between, y, 3, side, cycles / 2);
    launch(y, y, 0.5f, 0);
    cudaStreamDestroy(side);
  }
  if (how == "mixed") {
    launch(x, between, 2, 0, cycles);
    launch(between + x, y, 1, 0);
  }
  if (how == "scratch") {
    float *scratch, *more;
    cudaMalloc(&scratch, x.nbytes());
    cudaMallocAsync(&more, x.nbytes(), 0);
    cudaMemset(more, 0, x.nbytes());
    cudaMemcpy(scratch, at_start(x), x.nbytes(), cudaMemcpyDeviceToDevice);
    scale<<<blocks(x), 256>>>(scratch, more, n, 3, cycles);
    cudaMemcpyAsync(at_start(y), more, x.nbytes(), cudaMemcpyDeviceToDevice);
    cudaFreeAsync(more, 0);
    cudaFree(scratch);
  }
  if (how == "constant") {
    float values[] = {2, 1.5f};
    cudaMemcpyToSymbol(factors, values, sizeof values);
    values[0] = 0;
    scale_by_constants<<<blocks(x), 256>>>(at_start(x), at_start(y), n);
  }
  if (how == "cooperative") {
    float *from = at_start(x), *mirror = at_start(between), *to = at_start(y);
    void *arguments[] = {&from, &mirror, &to, &n};
    cudaLaunchCooperativeKernel((void *)scale_mirrored, blocks(x), 256, arguments);
  }
  if (how == "configured") {
    cudaLaunchConfig_t config = {.gridDim = dim3(blocks(x)), .blockDim = dim3(256)};
    cudaLaunchKernelEx(&config, scale, (const float *)at_start(x), at_start(y), n, 3.f, cycles);
  }
  if (how == "reading") {
    float first;
    launch(x, between, 0, 0, cycles);
    cudaMemcpy(&first, at_start(between), sizeof first, cudaMemcpyDeviceToHost);
    launch(x, y, 3 + first, 0);
  }
  if (how == "overrun")
    scale<<<blocks(x) + 1, 256>>>(at_start(x), at_start(y), n + 1, 3, 0), launch(x, y, 3, 0);
  if (how == "unwritten")
    return scale<<<blocks(x), 256>>>(at_start(x), at_start(between), n - 1, 3, 0), between;
  if (how == "bad launch") scale<<<1, 5000>>>(at_start(x), at_start(y), n, 3, 0);
  return y;
}

extern "C" void solve(const float *x, float *y, int n) {
  scale<<<(n + 255) / 256, 256>>>(x, y, n, 3, 0);
  cudaDeviceSynchronize();
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("triple", &triple, py::arg("x"), py::arg("how"), py::arg("cycles") = 0);
  m.def("solve", &solve);
}
