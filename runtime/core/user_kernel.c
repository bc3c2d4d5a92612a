#include "core/user_kernel.h"

Status sequence_run(const Sequence *sequence, Device *device, StepRunner run, LaunchRunner launch) {
  for (size_t step = 0, next = 0;; step++) {
    while (next < sequence->launch_count && sequence->launches[next].after_steps == step)
      TRY(launch(device, &sequence->launches[next++]));
    if (step == sequence->step_count) return STATUS_OK;
    TRY(run(device, &sequence->steps[step]));
  }
}
