// What the founding task at 128 x 10 x 5 costs from C: a bare launch loop, cuBLASLt, and the 16 x
// 16 tiled algorithm in a plain CUDA graph. Prints "name seconds" lines for founding.py.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cublasLt.h>
#include <cuda.h>
#include <vector>

constexpr int M = 128, K = 10, N = 5, TILE = 16, CALLS = 20000, GRAPH_CALLS = 1000;

#define CHECK(call) check((int)(call), #call)
static void check(int result, const char *call) {
  if (result == 0) return;
  std::fprintf(stderr, "%s failed with %d\n", call, result);
  std::exit(1);
}

__device__ float finish(float sum, float bias) { return fmaxf((sum + bias - 2) * 1.5F, 0); }

__global__ void one_thread_an_output(const float *x, const float *w, const float *b, float *y,
                                     int m, int k, int n) {
  int at = blockIdx.x * blockDim.x + threadIdx.x, row = at / n, column = at % n;
  if (row >= m) return;
  float sum = 0;
  for (int i = 0; i < k; i++) sum += x[row * k + i] * w[column * k + i];
  y[at] = finish(sum, b[column]);
}

__global__ void shared_tiles(const float *x, const float *w, const float *b, float *y, int m, int k,
                             int n) {
  __shared__ float xs[TILE][TILE], ws[TILE][TILE];
  int row = blockIdx.x * TILE + threadIdx.x, column = blockIdx.y * TILE + threadIdx.y;
  float sum = 0;
  for (int start = 0; start < k; start += TILE) {
    xs[threadIdx.x][threadIdx.y] =
        row < m && start + threadIdx.y < k ? x[row * k + start + threadIdx.y] : 0;
    ws[threadIdx.y][threadIdx.x] =
        column < n && start + threadIdx.x < k ? w[column * k + start + threadIdx.x] : 0;
    __syncthreads();
    for (int i = 0; i < TILE; i++) sum += xs[threadIdx.x][i] * ws[threadIdx.y][i];
    __syncthreads();
  }
  if (row < m && column < n) y[row * n + column] = finish(sum, b[column]);
}

// The median of nine loops, by the wall clock, each ending with a wait.
template <class Call> static void report(const char *name, int loops, int calls_a_loop, Call call) {
  std::vector<double> seconds;
  for (int sample = 0; sample < 9; sample++) {
    auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < loops; i++) call();
    CHECK(cudaDeviceSynchronize());
    seconds.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(seconds.begin(), seconds.end());
  std::printf("%s %g\n", name, seconds[4] / loops / calls_a_loop);
}

static float *random_array(int count) {
  std::vector<float> values(count);
  for (float &value : values) value = (float)drand48();
  float *array;
  CHECK(cudaMalloc(&array, count * sizeof(float)));
  CHECK(cudaMemcpy(array, values.data(), count * sizeof(float), cudaMemcpyHostToDevice));
  return array;
}

static void time_cublaslt(float *x, float *w, float *b, float *y, cudaStream_t stream) {
  cublasLtHandle_t handle;
  cublasLtMatmulDesc_t product;
  cublasLtMatrixLayout_t ws, xs, ys;
  cublasLtMatmulPreference_t preference;
  cublasLtMatmulHeuristicResult_t choice;
  cublasOperation_t transpose = CUBLAS_OP_T;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_RELU_BIAS;
  int found;
  CHECK(cublasLtCreate(&handle));
  CHECK(cublasLtMatmulDescCreate(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  CHECK(cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_TRANSA, &transpose,
                                       sizeof transpose));
  CHECK(cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue,
                                       sizeof epilogue));
  CHECK(cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &b, sizeof b));
  CHECK(cublasLtMatrixLayoutCreate(&ws, CUDA_R_32F, K, N, K));
  CHECK(cublasLtMatrixLayoutCreate(&xs, CUDA_R_32F, K, M, K));
  CHECK(cublasLtMatrixLayoutCreate(&ys, CUDA_R_32F, N, M, N));
  CHECK(cublasLtMatmulPreferenceCreate(&preference));
  CHECK(cublasLtMatmulAlgoGetHeuristic(handle, product, ws, xs, ys, ys, preference, 1, &choice,
                                       &found));
  float alpha = 1.5F, beta = 0;
  report("cublaslt", CALLS, 1, [&] {
    CHECK(cublasLtMatmul(handle, product, &alpha, w, ws, x, xs, &beta, y, ys, y, ys, &choice.algo,
                         nullptr, 0, stream));
  });
}

int main() {
  float *x = random_array(M * K), *w = random_array(N * K), *b = random_array(N),
        *y = random_array(M * N);
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));

  CUfunction function;
  CHECK(cudaGetFuncBySymbol(&function, (void *)one_thread_an_output));
  int m = M, k = K, n = N;
  void *arguments[] = {&x, &w, &b, &y, &m, &k, &n};
  report("bare_launch", CALLS, 1,
         [&] { CHECK(cuLaunchKernel(function, N, 1, 1, M, 1, 1, 0, stream, arguments, nullptr)); });

  time_cublaslt(x, w, b, y, stream);

  cudaGraph_t graph;
  cudaGraphExec_t replay;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int i = 0; i < GRAPH_CALLS; i++)
    shared_tiles<<<dim3(M / TILE, 1), dim3(TILE, TILE), 0, stream>>>(x, w, b, y, M, K, N);
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&replay, graph));
  report("tiled_graph", 20, GRAPH_CALLS, [&] { CHECK(cudaGraphLaunch(replay, stream)); });
}
