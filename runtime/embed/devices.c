#include "embed/devices.h"

#include <lauxlib.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "bind/bind.h"
#include "cpu/cpu.h"
#include "cuda/cuda_device.h"

// Else a script would run on the CPU, many times slower, with nothing to tell why.
static void explain_once(void) {
  static atomic_flag explained = ATOMIC_FLAG_INIT;
  char reason[1536];
  text_print(reason, sizeof reason, "%s", failure_message());
  if (cuda_has_gpu() && !atomic_flag_test_and_set(&explained))
    lua_writestringerror("lunafuse: using the CPU (choose the device cpu to hide this), as %s\n",
                         reason);
}

Status open_device(MemoryUse *memory, int ordinal, Device **device) {
  if (ordinal == DEVICE_CPU) return cpu_open(memory, device);
  Status status = cuda_open(memory, ordinal == DEVICE_AUTO ? 0 : ordinal, device);
  if (status == STATUS_UNAVAILABLE && ordinal == DEVICE_AUTO) explain_once();
  return status;
}

Status choose_device(const char *name, int *ordinal) {
  if (name) return parse_device_name(name, ordinal);
  name = getenv("LUNAFUSE_DEVICE");
  Status status = parse_device_name(name && *name ? name : "auto", ordinal);
  return status == STATUS_OK ? status : FAIL(status, "LUNAFUSE_DEVICE: %s", failure_message());
}

bool may_have_gpu(void) { return cuda_has_driver(); }

void describe_devices(Text *text) {
  MemoryUse memory = {0};
  Device *cpu;
  if (cpu_open(&memory, &cpu) == STATUS_OK) {
    text_append(text, "cpu: %s\n", cpu->model);
    device_close(cpu);
  }
  cuda_describe(text);
}
