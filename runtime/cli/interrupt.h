// Ctrl-C, which stops the running script.
#pragma once
#include <stdbool.h>

#include "lunafuse.h"

// Call on the thread that runs scripts, and again with NULL before the runtime is closed.
void interrupt_on_signal(lf_runtime *runtime);
// Whether Ctrl-C has been pressed since the last call.
bool take_interrupt(void);
