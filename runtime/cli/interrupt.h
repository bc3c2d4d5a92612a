// Ctrl-C, which stops the running script, and the signals that end the process.
#pragma once
#include <stdbool.h>

#include "lunafuse.h"

// Call on the thread that runs scripts, and again with NULL before the runtime is closed.
void interrupt_on_signal(lf_runtime *runtime);
// Whether Ctrl-C has been pressed since the last call.
bool take_interrupt(void);
// Makes SIGTERM and SIGHUP end the process on this thread alone, which holds them off while it has
// a temporary file.
void terminate_on_script_thread(void);
