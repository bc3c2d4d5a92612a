// What the runtime and a built extension know of each other. Both C and C++ compile this. An
// extension is built by the runtime that loads it, so nothing here has a version.
#pragma once
#include <stdbool.h>
#include <stdint.h>

typedef struct {
  void *data;
  const char *dtype;
  int device; // a GPU's number, or -1 for the CPU
  int rank;
  const int64_t *shape, *stride;
  int references; // from host code
} HostTensor;

typedef enum {
  HOST_NIL,
  HOST_BOOLEAN,
  HOST_INTEGER,
  HOST_NUMBER,
  HOST_STRING, // also the bytes of a plain parameter
  HOST_TENSOR,
  HOST_LIST,
} HostKind;

typedef struct HostValue {
  HostKind kind;
  int64_t integer; // or a length
  union {
    double number;
    const char *string;
    HostTensor *tensor;
    const struct HostValue *items;
  };
} HostValue;

typedef struct {
  const char *name;
  int parameter_count, required_count;
  bool is_void;
  const unsigned *signature; // as kernels/user/signature.cuh spells it
} HostFunction;

typedef struct {
  void *function; // a CUfunction
  const char *name;
  unsigned grid[3], block[3], shared_bytes;
} HostLaunch;

// What the symbols that an extension imports say about it.
typedef struct {
  bool uses_cuda;
  bool uses_cublas;
  bool shares_memory; // it has memory that both the host and the GPU address
  bool is_foreign;    // it has ways to queue work that are not intercepted
} HostTraits;

// Captured GPU work, which the extension can queue again.
typedef struct HostGraph HostGraph;

// The runtime, as host code sees it. One thread at a time may call these. Those that return a
// string give NULL, or why they failed.
typedef struct Host Host;
struct Host {
  HostTraits traits;

  // Of the running call.
  int gpu;                   // the number of the one whose context is current, or -1
  bool has_only_host_memory; // so a kernel could only fault
  void *stream;
  bool is_captured, is_traced;

  // Runs a function of lua/extension/aten.lua. The result is valid until the next call.
  const char *(*apply)(Host *host, const char *name, const HostValue *arguments, HostValue *result);
  const char *(*give_results)(Host *host, const HostValue *results);
  // For a tensor whose last reference has gone.
  void (*release)(Host *host, HostTensor *tensor);
  // Counts one piece of queued work. `launch` may be NULL.
  const char *(*count_work)(Host *host, const HostLaunch *launch);
  // Must come before anything that may wait for the GPU.
  void (*expect_wait)(Host *host);
  const char *(*wait)(Host *host);
  // Takes the graph over, even on failure.
  const char *(*keep_graph)(Host *host, HostGraph *graph);
};

typedef struct {
  const char *failure; // or NULL; valid until the next call
  bool has_exited;     // so its statics may be half made
  bool left_threads;   // which may still use its tensors
} HostOutcome;

// The one symbol that an extension exports, as HOST_ENTRY_NAME.
typedef struct {
  // Runs its static constructors, as a call.
  HostOutcome (*open)(Host *host);
  // NULL past the last.
  const HostFunction *(*function)(int index);
  HostOutcome (*call)(int index, const HostValue *arguments);
  // Returns NULL, or why it failed. The stream may be in a capture.
  const char *(*queue_graph)(HostGraph *graph, void *stream);
  void (*free_graph)(HostGraph *graph);
  // It uses the host no more. Returns whether its code may be unloaded.
  bool (*close)(bool gpu_is_usable);
  // For a signal handler. Ends the call as exit() would, if this thread is in the extension's own
  // code, and otherwise returns.
  void (*jump_out)(const char *why);
} HostEntry;

#define HOST_ENTRY_NAME "lunafuse_entry"
