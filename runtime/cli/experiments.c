#include "cli/experiments.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/supervisor.h"

#define COMPLAIN(...) (fprintf(stderr, "lunafuse: " __VA_ARGS__), false)

static bool add_report(Experiments *experiments, const char *path) {
  for (int i = 0; i < MAX_REPORTS; i++) {
    if (experiments->reports[i]) continue;
    experiments->reports[i] = path;
    return true;
  }
  return COMPLAIN("at most %d reports can be written\n", MAX_REPORTS);
}

// The number that `text` holds up to the character `last`, or -1.
static int whole_number(const char *text, char last) {
  if (!text || *text < '0' || *text > '9') return -1;
  char *end;
  long number = strtol(text, &end, 10);
  return *end == last && number < INT_MAX ? (int)number : -1;
}

// mpirun comes first, as inside a Slurm job it is what started this process.
static bool shard_from_launcher(Experiments *experiments) {
  static const char *const VARIABLES[][3] = {
      {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"},
      {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"},
      {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"},
      {"SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"},
  };
  for (size_t i = 0; i < sizeof VARIABLES / sizeof *VARIABLES; i++) {
    experiments->shard = 1 + whole_number(getenv(VARIABLES[i][0]), '\0');
    experiments->shard_count = whole_number(getenv(VARIABLES[i][1]), '\0');
    if (experiments->shard < 1 || experiments->shard > experiments->shard_count) continue;
    const char *local = getenv(VARIABLES[i][2]);
    experiments->local_rank = whole_number(local ? local : getenv("SLURM_LOCALID"), '\0');
    return experiments->launched = true;
  }
  return COMPLAIN("--shard auto must be started by mpirun or srun; otherwise use --shard I/N\n");
}

static bool set_shard(Experiments *experiments, const char *text) {
  if (strcmp(text, "auto") == 0) return shard_from_launcher(experiments);
  experiments->shard = whole_number(text, '/');
  experiments->shard_count =
      experiments->shard > 0 ? whole_number(strchr(text, '/') + 1, '\0') : -1;
  return (experiments->shard > 0 && experiments->shard <= experiments->shard_count) ||
         COMPLAIN("--shard takes auto or I/N, with I from 1 to N, not '%s'\n", text);
}

// Takes the option's argument, and the words after it up to the next option.
static bool set_merged(Experiments *experiments, int argc, char **argv) {
  if (!experiments->merged)
    experiments->merged = (const char **)calloc((size_t)argc, sizeof *experiments->merged);
  if (!experiments->merged) return COMPLAIN("out of memory\n");
  const char **next = experiments->merged;
  while (*next) next++;
  *next++ = optarg;
  while (optind < argc && argv[optind][0] != '-') *next++ = argv[optind++];
  return true;
}

bool take_experiment_option(Experiments *experiments, int option, int argc, char **argv) {
  switch (option) {
  case OPTION_REPORT: return add_report(experiments, optarg);
  case OPTION_SHARD: return set_shard(experiments, optarg);
  case OPTION_MERGE: return set_merged(experiments, argc, argv);
  default: return false;
  }
}

const char *device_of_shard(Experiments *experiments, const char *device) {
  if (experiments->merged) return "cpu";
  const char *named = device ? device : getenv("LUNAFUSE_DEVICE");
  bool any_gpu = !named || !*named || strcmp(named, "auto") == 0 || strcmp(named, "cuda") == 0;
  int count = any_gpu && experiments->local_rank > 0 ? lf_gpu_count() : 0;
  if (count < 2) return device;
  snprintf(experiments->device, sizeof experiments->device, "cuda:%d",
           experiments->local_rank % count);
  return experiments->device;
}

// A launcher gives every shard the same words, so out.json becomes out.2-of-4.json.
static bool rename_reports(Experiments *experiments) {
  for (int i = 0; experiments->reports[i]; i++) {
    const char *path = experiments->reports[i], *ending = strrchr(path, '.');
    if (!ending) continue;
    char *name;
    if (asprintf(&name, "%.*s.%d-of-%d%s", (int)(ending - path), path, experiments->shard,
                 experiments->shard_count, ending) < 0)
      return false;
    experiments->reports[i] = experiments->renamed[i] = name;
  }
  return true;
}

static bool can_be_read_again(const char *script) {
  struct stat file;
  return script && strcmp(script, "-") != 0 &&
         (!*script || (stat(script, &file) == 0 && S_ISREG(file.st_mode)));
}

lf_status begin_experiments(Experiments *experiments, lf_runtime *runtime, char **argv,
                            const char *script) {
  if (experiments->launched && !rename_reports(experiments)) return LF_ERROR_MEMORY;
  const char *no_colour = getenv("NO_COLOR");
  lf_experiment_options options = {
      .reports = experiments->reports,
      .shard = experiments->shard,
      .shard_count = experiments->shard_count,
      .colour = isatty(STDOUT_FILENO) && !(no_colour && *no_colour),
  };
  supervise(&options, argv, can_be_read_again(script));
  return lf_configure_experiments(runtime, &options);
}

lf_status end_experiments(const Experiments *experiments, lf_runtime *runtime) {
  if (experiments->merged) return lf_merge_reports(runtime, experiments->merged);
  return experiments->reports[0] ? lf_write_reports(runtime) : LF_OK;
}

// A launcher kills the other shards when one exits with a failure, so that is left to --merge.
bool experiments_failed(const Experiments *experiments, const lf_runtime *runtime) {
  return lf_failed_experiments(runtime) && !(experiments->launched && experiments->reports[0]);
}

void experiments_free(Experiments *experiments) {
  for (int i = 0; i < MAX_REPORTS; i++) free(experiments->renamed[i]);
  free((void *)experiments->merged);
}
