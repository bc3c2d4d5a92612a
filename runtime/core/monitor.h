// What the checker asks of a device, and what it learns of the work that runs there.
#pragma once
#include "core/command.h"
#include "repair_totals.h"

enum { TRACE_MAX_KERNELS = 16 };

typedef struct {
  const void *identity;
  bool is_user;
  Text name, source;
  unsigned grid[3], block[3];
  int registers, shared_bytes, local_bytes; // local memory holds spills and the stack
  double occupancy;                         // the share of a multiprocessor's warps it can fill
  int launches;
} KernelProfile;

// The first distinct kernels that were launched while it was set on a device.
typedef struct {
  KernelProfile kernels[TRACE_MAX_KERNELS];
  int count;
  uint64_t step_digest; // of all that the steps have but addresses and scalars
} Trace;

void trace_free(Trace *trace);

typedef struct {
  // Set while a candidate is under test.
  bool guarded; // see guard.h
  unsigned guarded_count;
  bool exact;      // each new storage is an allocation of its very size, for a memory checker
  double patience; // the most seconds that a wait may take; 0 for no limit
  Trace *trace;

  uint64_t steps_and_launches; // so far, replays aside
  double product_flops;        // of the matmuls among them
  RepairTotals *repairs;       // in the device's memory, if it ever repairs a product
} Monitor;

void monitor_count(Monitor *monitor, const Command *command);
