// Orders host code's GPU work with the runtime's, whichever stream it names.
//
// The default streams stand for the runtime's, so most work needs no event at all. Streams that
// host code creates wait for that one when a stretch of host code starts, and it waits for them at
// the end. In a capture, each stretch becomes a CUDA graph, which the runtime keeps.
//
// A foreign extension can queue work that is never seen here. Nothing of it is rerouted: the call
// waits for the whole GPU before and after.
#include "streams.hpp"

#include <cstring>
#include <string>
#include <vector>

extern "C" {
cudaError_t REAL(cudaEventRecord)(cudaEvent_t, cudaStream_t);
cudaError_t REAL(cudaStreamSynchronize)(cudaStream_t);
cudaError_t REAL(cudaStreamCreateWithPriority)(cudaStream_t *, unsigned, int);
cudaError_t REAL(cudaStreamDestroy)(cudaStream_t);
cudaError_t REAL(cudaStreamWaitEvent)(cudaStream_t, cudaEvent_t, unsigned);
}

namespace lunafuse {
struct HostGraph {
  cudaGraph_t graph;
  std::vector<std::pair<int (*)(void *), void *>> resources;
};

void (*point_libraries_at)(cudaStream_t stream);
void (*close_libraries)();

INTERCEPT(cudaError_t, cudaDeviceSynchronize) {
  if (is_routing()) return await_all_streams();
  expect_wait();
  return REAL(cudaDeviceSynchronize)();
}

namespace {
struct SideStream {
  cudaStream_t stream;
  bool is_blocking; // it is ordered with the default stream, by CUDA's rules
};

std::vector<SideStream> side_streams;
cudaStream_t main_stream, capture_stream;
bool is_active, has_begun, has_used_cuda;
// What captured work uses. The call's last graph takes it, as that is discarded with the others.
HostGraph captured;

bool check(cudaError_t error) {
  if (error) note_failure((std::string("CUDA error: ") + cudaGetErrorString(error)).c_str());
  return !error;
}

void order(cudaStream_t first, cudaStream_t then) {
  cudaEvent_t event;
  if (first == then || !check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming))) return;
  if (check(REAL(cudaEventRecord)(event, first))) check(REAL(cudaStreamWaitEvent)(then, event, 0));
  cudaEventDestroy(event);
}

void fork(bool only_blocking = false) {
  for (const SideStream &side : side_streams)
    if (side.is_blocking || !only_blocking) order(main_stream, side.stream);
}

void join(bool only_blocking = false) {
  for (const SideStream &side : side_streams)
    if (side.is_blocking || !only_blocking) order(side.stream, main_stream);
}

// cuBLAS's calls are not intercepted, so they can be ordered only by sharing one stream.
bool stands_for_main(cudaStream_t named) {
  return !named || named == cudaStreamLegacy || named == cudaStreamPerThread ||
         running->traits.uses_cublas;
}

void begin_capture() {
  if (!capture_stream)
    check(REAL(cudaStreamCreateWithPriority)(&capture_stream, cudaStreamNonBlocking, 0));
  main_stream = capture_stream;
  check(cudaStreamBeginCapture(main_stream, cudaStreamCaptureModeRelaxed));
}

void end_capture(bool is_last) {
  HostGraph *kept = new HostGraph{};
  size_t nodes = 0;
  if (check(cudaStreamEndCapture(main_stream, &kept->graph)))
    check(cudaGraphGetNodes(kept->graph, nullptr, &nodes));
  if (!nodes && kept->graph) cudaGraphDestroy(kept->graph);
  if (!nodes) kept->graph = nullptr;
  if (is_last) kept->resources.swap(captured.resources);
  if (kept->graph || !kept->resources.empty())
    note_failure(running->keep_graph(running, kept));
  else
    delete kept;
}

void pause(bool is_last) {
  if (!is_active) return;
  if (!running->traits.is_foreign) join();
  if (is_capturing()) end_capture(is_last);
  if (running->traits.is_foreign && is_last) {
    note_failure(running->wait(running));
    check(REAL(cudaDeviceSynchronize)());
  } else if (running->traits.is_foreign) {
    order(cudaStreamLegacy, cudaStream_t(running->stream));
  }
  is_active = false;
}

cudaError_t wait_for_main() {
  if (is_capturing()) {
    if (running->traits.shares_memory)
      note_failure("cannot capture host code that waits for the GPU and has pinned or managed "
                   "memory, as no work has run yet");
    fork();
    return cudaSuccess;
  }
  const char *problem = running->wait(running);
  note_failure(problem);
  return problem ? cudaErrorLaunchFailure : cudaSuccess;
}

cudaError_t create_stream(cudaStream_t *stream, unsigned flags, int priority) {
  require_gpu();
  Lock lock(mutex);
  cudaError_t error = REAL(cudaStreamCreateWithPriority)(stream, flags, priority);
  if (error || !is_routing() || running->traits.uses_cublas) return error;
  side_streams.push_back({*stream, !(flags & cudaStreamNonBlocking)});
  order(main_stream, *stream);
  return error;
}

int destroy_stream(void *stream) { return REAL(cudaStreamDestroy)(cudaStream_t(stream)); }
} // namespace

bool is_routing() { return is_active && !running->traits.is_foreign; }
bool is_capturing() { return is_routing() && running->is_captured; }

void require_gpu() {
  Lock lock(mutex);
  has_used_cuda = true;
  if (running && running->gpu < 0) abandon("it uses CUDA, so it needs a GPU");
}

void refuse_in_capture(const char *what) {
  if (!is_capturing()) return;
  abandon(
      (std::string("cannot capture host code that ") + what + ", as no work has run yet").data());
}

void expect_wait() {
  Lock lock(mutex);
  if (is_active) running->expect_wait(running);
}

void resume_gpu_work() {
  is_active = running->traits.uses_cuda && running->gpu >= 0;
  if (!is_active) return;
  main_stream = cudaStream_t(running->stream);
  if (!has_begun) cudaGetLastError(); // one that is left over is not this call's
  if (running->traits.is_foreign && running->is_captured) {
    note_failure("cannot capture an extension that looks up the driver's functions");
  } else if (running->traits.is_foreign) {
    if (!has_begun) note_failure(running->wait(running));
    order(main_stream, cudaStreamLegacy);
  } else {
    if (running->is_captured) begin_capture();
    if (point_libraries_at) point_libraries_at(main_stream);
    fork();
  }
  has_begun = true;
}

void pause_gpu_work() { pause(false); }

void finish_gpu_work() {
  if (is_active && has_used_cuda) check(cudaGetLastError());
  pause(true);
  has_begun = has_used_cuda = false;
}

void close_streams(Host *host) {
  if (!main_stream) return; // it has queued nothing
  host->expect_wait(host);
  REAL(cudaStreamSynchronize)(cudaStream_t(host->stream));
  if (close_libraries) close_libraries();
  if (capture_stream) destroy_stream(capture_stream);
}

Routed::Routed(cudaStream_t named) : stream_(named) {
  require_gpu();
  if (!is_routing() || !stands_for_main(named)) return;
  stream_ = main_stream;
  join(true);
}

Routed::~Routed() {
  if (is_routing() && stream_ == main_stream) fork(true);
}

Work::Work(cudaStream_t named, const HostLaunch *launch) : Routed(named) {
  if (running) note_failure(running->count_work(running, launch));
}

cudaError_t await_stream(cudaStream_t named) {
  Lock lock(mutex);
  if (stands_for_main(named))
    join(true);
  else
    order(named, main_stream);
  return wait_for_main();
}

cudaError_t await_all_streams() {
  Lock lock(mutex);
  join();
  return wait_for_main();
}

int release_after_work(int (*release)(void *), void *resource) {
  Lock lock(mutex);
  if (is_capturing()) return captured.resources.emplace_back(release, resource), 0;
  expect_wait();
  return release(resource);
}

const char *queue_graph(HostGraph *kept, void *given) {
  if (!kept->graph) return nullptr;
  cudaStream_t stream = cudaStream_t(given);
  cudaStreamCaptureStatus status;
  cudaGraph_t outer;
  const cudaGraphNode_t *before;
  size_t count;
  cudaGraphNode_t node;
#if CUDART_VERSION >= 13000
#define NO_EDGE_DATA nullptr,
#else
#define NO_EDGE_DATA
#endif
  cudaError_t error =
      cudaStreamGetCaptureInfo(stream, &status, nullptr, &outer, &before, NO_EDGE_DATA & count);
  if (!error && status != cudaStreamCaptureStatusActive) error = cudaErrorIllegalState;
  if (!error) error = cudaGraphAddChildGraphNode(&node, outer, before, count, kept->graph);
  if (!error)
    error = cudaStreamUpdateCaptureDependencies(stream, &node, NO_EDGE_DATA 1,
                                                cudaStreamSetCaptureDependencies);
  return error ? cudaGetErrorString(error) : nullptr;
}

void free_graph(HostGraph *kept) {
  if (kept->graph) cudaGraphDestroy(kept->graph);
  for (auto [release, resource] : kept->resources) release(resource);
  delete kept;
}

INTERCEPT(cudaError_t, cudaStreamCreate, cudaStream_t *stream) {
  return create_stream(stream, cudaStreamDefault, 0);
}

INTERCEPT(cudaError_t, cudaStreamCreateWithFlags, cudaStream_t *stream, unsigned flags) {
  return create_stream(stream, flags, 0);
}

INTERCEPT(cudaError_t, cudaStreamCreateWithPriority, cudaStream_t *stream, unsigned flags,
          int priority) {
  return create_stream(stream, flags, priority);
}

INTERCEPT(cudaError_t, cudaStreamDestroy, cudaStream_t stream) {
  Lock lock(mutex);
  for (auto side = side_streams.begin(); side != side_streams.end(); ++side) {
    if (side->stream != stream) continue;
    if (is_routing()) order(stream, main_stream);
    side_streams.erase(side);
    break;
  }
  return cudaError_t(is_capturing() ? release_after_work(destroy_stream, stream)
                                    : destroy_stream(stream));
}
} // namespace lunafuse
