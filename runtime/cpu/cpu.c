#include "cpu/cpu.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "core/clock.h"
#include "core/task.h"
#include "cpu/processor.h"
#include "cpu/small_product.h"
#include "cpu/state.h"

#define HUGE_PAGE ((size_t)2 << 20)

static void cpu_close(Device *device) {
  thread_pool_close(&((Cpu *)device)->pool);
  free(device);
}

static Status cpu_allocate(Device *device, size_t bytes, void **data) {
  (void)device;
  const bool large = bytes >= HUGE_PAGE;
  if (posix_memalign(data, large ? HUGE_PAGE : STORAGE_ALIGNMENT, bytes) != 0)
    return FAIL_NO_HOST_MEMORY();
  if (large) madvise(*data, bytes, MADV_HUGEPAGE); // only advice, so a refusal does not matter
  return STATUS_OK;
}

static void cpu_free(Device *device, void *data, size_t bytes) {
  (void)device, (void)bytes;
  free(data);
}

static Status cpu_transfer(Device *device, void *to, const void *from, size_t bytes) {
  (void)device;
  if (bytes) memcpy(to, from, bytes);
  return STATUS_OK;
}

static Status cpu_fill(Device *device, void *data, uint16_t pattern, size_t bytes) {
  (void)device;
  for (size_t i = 0; i < bytes / 2; i++) ((uint16_t *)data)[i] = pattern;
  return STATUS_OK;
}

// Work is done before the call that queues it returns.
static Status cpu_wait(Device *device) {
  (void)device;
  return STATUS_OK;
}

static Status cpu_run(Device *device, const Step *step) {
  monitor_count_step(&device->monitor, step);
  Cpu *cpu = (Cpu *)device;
  if (step->program.primitive == PRIMITIVE_REDUCE) return reduce_run(cpu, step);
  if (step->program.primitive == PRIMITIVE_MATMUL && !product_is_small(step))
    TRY(matmul_run(cpu, step));
  else
    map_run(cpu, step);
  if (!cpu->faults.taken) return STATUS_OK;
  cpu->faults.taken = false;
  return fault_status(&cpu->faults.fault);
}

typedef struct {
  const Loops *loops;
  const Draw *draw;
} DrawJob;

static void draw_batches(void *context, char *workspace, int64_t first, int64_t end) {
  const DrawJob *job = context;
  (void)workspace;
  for (int64_t batch = first; batch < end; batch++) job->loops->draw(job->draw, batch);
}

static Status cpu_draw(Device *device, const Draw *draw) {
  Cpu *cpu = (Cpu *)device;
  DrawJob job = {cpu->loops, draw};
  thread_pool_run(&cpu->pool, draw_batches, &job, divide_up(draw->count / 4, DRAW_BATCH),
                  (double)draw->count);
  return STATUS_OK;
}

// There is no portable way to empty a processor's caches, so timings are never cold.
static Status cpu_start_timer(Device *device, TimerMode mode) {
  (void)mode;
  ((Cpu *)device)->timer_start = monotonic_seconds();
  return STATUS_OK;
}

static Status cpu_stop_timer(Device *device, double *seconds) {
  *seconds = monotonic_seconds() - ((Cpu *)device)->timer_start;
  return STATUS_OK;
}

static const Backend CPU_BACKEND = {
    .close = cpu_close,
    .allocate = cpu_allocate,
    .free = cpu_free,
    .upload = cpu_transfer,
    .download = cpu_transfer,
    .fill = cpu_fill,
    .wait = cpu_wait,
    .run = cpu_run,
    .describe = cpu_describe,
    .draw = cpu_draw,
    .start_timer = cpu_start_timer,
    .stop_timer = cpu_stop_timer,
};

static Status read_requested_threads(int *threads) {
  const char *text = getenv("LUNAFUSE_THREADS");
  *threads = 0;
  if (!text || !*text) return STATUS_OK;
  char *end;
  const long count = strtol(text, &end, 10);
  if (*end || count < 1 || count > MAX_THREADS)
    return FAIL(STATUS_INVALID, "LUNAFUSE_THREADS must be a number from 1 to %d, not '%s'",
                MAX_THREADS, text);
  *threads = (int)count;
  return STATUS_OK;
}

Status cpu_open(MemoryUse *memory, Device **device) {
  int requested;
  TRY(read_requested_threads(&requested));
  Cpu *cpu = calloc(1, sizeof *cpu);
  if (!cpu) return FAIL_NO_HOST_MEMORY();
  const int threads = requested ? requested : (int)min_i64(processor_count(), MAX_THREADS);
  const Status status = thread_pool_open(&cpu->pool, threads);
  if (status != STATUS_OK) {
    free(cpu);
    return status;
  }
  const Loops *loops[MAX_INSTRUCTION_SETS];
  processor_loops(loops);
  cpu->loops = loops[0];
  cpu->requested_threads = requested;
  cpu->device = (Device){.backend = &CPU_BACKEND, .name = "cpu", .is_host = true, .memory = memory};
  processor_model(cpu->device.model, sizeof cpu->device.model);
  *device = &cpu->device;
  return STATUS_OK;
}
