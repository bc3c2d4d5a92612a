// The read-eval-print loop, on a terminal or on piped input.
#pragma once
#include <stdbool.h>

#include "lunafuse.h"

// An error is printed and the loop goes on, except that in piped input it is returned unless
// `keeps_going` is set.
lf_status run_repl(lf_runtime *runtime, bool keeps_going);
