#include "embed/devices.h"

#include <stdlib.h>

#include "bind/bind.h"
#include "cpu/cpu.h"
#include "cuda/cuda_device.h"

Status open_device(MemoryUse *memory, int ordinal, Device **device) {
  return ordinal == DEVICE_CPU ? cpu_open(memory, device) : cuda_open(memory, ordinal, device);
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
