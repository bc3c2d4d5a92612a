// Outlives a candidate that hangs, crashes or exits: a timer and signal handlers watch each call.
#pragma once
#include "lunafuse.h"

// Sets the options' `progress` and `watch`. Call on the thread that runs scripts.
void supervise(lf_experiment_options *options, lf_runtime *runtime);
