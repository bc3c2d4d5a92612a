// Runs the script again in a new process, which takes the finished cases from a journal.
//
// A GPU fault lasts as long as the process, and a running kernel cannot be stopped, so after either
// the process replaces itself. --profile and --sanitize start a child under NVIDIA's tools. Neither
// happens to a script that has had a side effect, unless the user has allowed that.
#pragma once
#include <stdbool.h>

#include "lunafuse.h"

// Sets the options' journal and the callbacks for it. Running `argv` must run the same script.
void prepare_reruns(lf_experiment_options *options, lf_runtime *runtime, char **argv,
                    bool may_repeat_effects);
// Keeps the lines that say which candidate is lost and why, and restarts. `cause` may be NULL.
// Returns only if it cannot. Safe in a signal handler.
void restart_without(const char *line, const char *cause);
// A restarted process prints nothing until this is called.
void end_catching_up(void);
