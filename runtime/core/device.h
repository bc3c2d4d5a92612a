// The interface that each back end implements.
#pragma once
#include "core/monitor.h"
#include "core/user_kernel.h"
#include "fault.h"

// Standard normal values, f32 or f64, as cuRAND's Philox4x32-10 host API gives them.
typedef struct {
  DType dtype;
  void *data;    // the start of a storage
  int64_t count; // a positive multiple of 4
  uint64_t seed;
  uint64_t first_group; // of four 32-bit words
} Draw;

// How far along the stream a draw reaches. cuRAND takes f64 values from two places 2^16 groups
// apart.
static inline uint64_t draw_groups(const Draw *draw) {
  return (uint64_t)(draw->dtype == DTYPE_F64 ? round_up(draw->count / 2, 1 << 17)
                                             : draw->count / 4);
}

// How a back end would run a step, for people.
typedef struct {
  Text kernel; // one line
  Text source;
} StepDescription;

// Steps made ready to run again and again. Each back end has its own.
typedef struct Replay Replay;

typedef struct {
  bool cold;  // empty the caches first
  bool gated; // start no work until all of it is queued, or something waits for it
} TimerMode;

// For reports. What is unknown stays empty or 0.
typedef struct {
  char architecture[16], driver[64], compiler[32];
  double bytes_per_second, flops[DTYPE_COUNT]; // the peaks
} DeviceFacts;

// Work runs in the order in which it was queued. A call may return before its work is done, unless
// it is said to wait. A Fault is reported once, by `run` or by the next call that waits.
typedef struct {
  void (*close)(Device *device);

  Status (*allocate)(Device *device, size_t bytes, void **data);
  void (*free)(Device *device, void *data, size_t bytes);
  // The host memory may be reused on return. Downloading waits.
  Status (*upload)(Device *device, void *to, const void *from, size_t bytes);
  Status (*download)(Device *device, void *to, const void *from, size_t bytes);
  Status (*fill)(Device *device, void *data, uint16_t pattern, size_t bytes);
  Status (*wait)(Device *device);

  // On STATUS_NO_MEMORY nothing has been stored.
  Status (*run)(Device *device, const Step *step);
  Status (*describe)(Device *device, const Step *step, StepDescription *description);
  Status (*draw)(Device *device, const Draw *draw);

  // Optional: only a GPU has them.
  Status (*load_kernel)(Device *device, const KernelSource *source, UserKernel **kernel);
  Status (*launch)(Device *device, const UserLaunch *launch);
  Status (*facts)(Device *device, DeviceFacts *facts);

  // Optional: without them, recorded steps are run one by one.
  Status (*record)(Device *device, const Sequence *sequence, Replay **replay);
  Status (*replay)(Device *device, Replay *replay);
  void (*discard)(Device *device, Replay *replay);

  // Times the work queued between the two calls. Stopping waits.
  Status (*start_timer)(Device *device, TimerMode mode);
  Status (*stop_timer)(Device *device, double *seconds);

  // Optional, for a device that has streams. A stream is the driver's handle.
  // Queues later work on `stream`, after all that is queued so far.
  Status (*use_stream)(Device *device, void *stream);
  // Makes later work on `then` wait for all that is queued on `first` so far.
  Status (*order_streams)(Device *device, void *first, void *then);
  // Refuses an address that is not in this device's memory.
  Status (*check_address)(Device *device, const void *data);
  // Whether the work that was queued at the first call with this marker, which starts NULL, is
  // done. It never waits, unless `idle` says that there is no need. True frees the marker.
  bool (*has_passed)(Device *device, void **marker, bool idle);
} Backend;

// The first member of each back end's own state.
struct Device {
  const Backend *backend;
  char name[16];   // "cpu" or "cuda:N"
  char model[128]; // the processor, for reports
  bool is_host;    // its memory can be addressed directly
  void *stream;    // where work is queued, if the device has streams
  bool compiles_forbidden;
  MemoryUse *memory;
  Pool pool;
  Storage *ended_loans;
  size_t revocations;

  // Storage that was exported keeps a closed device alive, with accounts of its own.
  size_t exports;
  bool closed;
  MemoryUse last_accounts;

  Monitor monitor;
};

// Waits, gives memory back and closes the back end. If there are exports, call again after the
// last.
void device_close(Device *device);
// The error for a fault whose kind is not FAULT_NONE.
Status fault_status(const Fault *fault);
