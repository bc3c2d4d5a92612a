// Shows the progress of experiments, and outlives a candidate that faults or hangs.
//
// A GPU fault lasts as long as the process, and a running kernel cannot be stopped. So the process
// replaces itself with a new one, which runs the script again and takes the finished cases from a
// journal. Its output is dropped until it has caught up.
#pragma once
#include <stdbool.h>

#include "lunafuse.h"

// Sets the options' callbacks and journal. `can_restart`: running `argv` again does the same again.
void supervise(lf_experiment_options *options, char **argv, bool can_restart);
