// The running call, as the files of the support library share it. They are linked into every
// extension, and the linker sends its calls of each function that has an INTERCEPT here.
#pragma once
#include <mutex>

#include "../value.hpp"

namespace lunafuse {
#define LUNAFUSE_JOINED(prefix, name) prefix##name
// The toolkit's headers rename some functions, so `name` is expanded first.
#define REAL(name) LUNAFUSE_JOINED(__real_, name)
#define INTERCEPT(Result, name, ...)                                                               \
  extern "C" Result REAL(name)(__VA_ARGS__);                                                       \
  extern "C" Result LUNAFUSE_JOINED(__wrap_, name)(__VA_ARGS__)

// Host code may have threads. This guards the host and all state of the support library.
class Mutex {
public:
  void lock() { depth_ = depth_ + 1, mutex_.lock(); }
  void unlock() { mutex_.unlock(), depth_ = depth_ - 1; }
  static bool is_held_by_this_thread() { return depth_ > 0; }

private:
  std::recursive_mutex mutex_;
  static inline thread_local volatile int depth_;
};
extern Mutex mutex;
using Lock = std::lock_guard<Mutex>;

// call.cpp
// NULL between calls.
extern Host *running;
// Makes the call fail, unless `why` is NULL. The first reason stands.
void note_failure(const char *why);
// The same, and leaves the host code by an exception.
[[noreturn]] void abandon(const char *why);

// streams.cpp
// Between these two, host code queues work. Outside them the runtime does.
void resume_gpu_work();
void pause_gpu_work();
// Reports a launch that failed unnoticed, and ends the last stretch of work.
void finish_gpu_work();
// Waits for the work that uses this code.
void close_streams(Host *host);
const char *queue_graph(HostGraph *graph, void *stream);
void free_graph(HostGraph *graph);
} // namespace lunafuse
