// The options for experiments: --report, --shard, --merge, --restart, --profile and --sanitize.
#pragma once
#include <stdbool.h>

#include "lunafuse.h"

enum {
  OPTION_REPORT = 1000,
  OPTION_SHARD,
  OPTION_MERGE,
  OPTION_RESTART,
  OPTION_PROFILE,
  OPTION_SANITIZE
};
enum { MAX_REPORTS = 16 };

// Start from {0}.
typedef struct {
  const char *reports[MAX_REPORTS + 1];
  char *renamed[MAX_REPORTS];
  const char **merged; // the files of --merge, or NULL
  int shard, shard_count;
  bool launched; // by mpirun or Slurm, with --shard auto
  int local_rank;
  char device[24];
  bool may_repeat_effects, profile, sanitize;
  char *profile_folder;
} Experiments;

// Takes what getopt_long gave. False if it is none of these options, or wrong, which it prints.
bool take_experiment_option(Experiments *experiments, int option, int argc, char **argv);

// Gives each of a machine's shards a GPU of its own, unless the user has named one.
const char *device_of_shard(Experiments *experiments, const char *device);
// `script` is the path of the script; "" if there is only -e, and NULL if input is read.
// False, which it explains, if --profile or --sanitize cannot be had for it.
bool can_inspect(const Experiments *experiments, const char *script);
lf_status begin_experiments(Experiments *experiments, lf_runtime *runtime, char **argv,
                            const char *script);
lf_status end_experiments(const Experiments *experiments, lf_runtime *runtime);
bool experiments_failed(const Experiments *experiments, const lf_runtime *runtime);
void experiments_free(Experiments *experiments);
