#include "cli/experiments.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/rerun.h"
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

// A Slurm batch script has the variables of its first task, as has the shell of `srun --pty`, but
// no other tasks are running it.
static bool is_slurm_task(void) {
  return !getenv("SLURM_PTY_PORT") &&
         (getenv("SLURM_STEP_NUM_TASKS") || whole_number(getenv("SLURM_PROCID"), '\0') > 0);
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
    if (strcmp(VARIABLES[i][0], "SLURM_PROCID") == 0 && !is_slurm_task()) break;
    experiments->shard = 1 + whole_number(getenv(VARIABLES[i][0]), '\0');
    experiments->shard_count = whole_number(getenv(VARIABLES[i][1]), '\0');
    if (experiments->shard < 1 || experiments->shard > experiments->shard_count) continue;
    const char *local = getenv(VARIABLES[i][2]);
    experiments->local_rank = whole_number(local ? local : getenv("SLURM_LOCALID"), '\0');
    return experiments->launched = true;
  }
  return COMPLAIN("--shard auto must be started by mpirun or srun, in a batch script too; "
                  "otherwise use --shard I/N\n");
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
  case OPTION_RESTART: return experiments->may_repeat_effects = true;
  case OPTION_PROFILE: return experiments->profile = true;
  case OPTION_SANITIZE: return experiments->sanitize = true;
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

bool can_inspect(const Experiments *experiments, const char *script) {
  if (!experiments->profile && !experiments->sanitize) return true;
  return can_be_read_again(script) ||
         COMPLAIN("--profile and --sanitize run the script again, so they need one in a file\n");
}

// Beside the first report: out.json has out.profiles.
static bool make_profile_folder(Experiments *experiments) {
  const char *report = experiments->reports[0] ? experiments->reports[0] : "lunafuse.";
  const char *ending = strrchr(report, '.');
  int length = ending ? (int)(ending - report) : (int)strlen(report);
  if (asprintf(&experiments->profile_folder, "%.*s.profiles", length, report) < 0) return false;
  mkdir(experiments->profile_folder, 0777); // if this fails, so will Nsight Compute, and say why
  return true;
}

lf_status begin_experiments(Experiments *experiments, lf_runtime *runtime, char **argv,
                            const char *script) {
  if (experiments->launched && !rename_reports(experiments)) return LF_ERROR_MEMORY;
  if (experiments->profile && !make_profile_folder(experiments)) return LF_ERROR_MEMORY;
  const char *no_colour = getenv("NO_COLOR");
  lf_experiment_options options = {
      .reports = experiments->reports,
      .shard = experiments->shard,
      .shard_count = experiments->shard_count,
      .colour = isatty(STDOUT_FILENO) && !(no_colour && *no_colour),
      .sanitize = experiments->sanitize,
      .profile_folder = experiments->profile_folder,
  };
  supervise(&options, runtime);
  if (can_be_read_again(script))
    prepare_reruns(&options, runtime, argv, experiments->may_repeat_effects);
  return lf_configure_experiments(runtime, &options);
}

lf_status end_experiments(const Experiments *experiments, lf_runtime *runtime) {
  if (experiments->merged) return lf_merge_reports(runtime, experiments->merged);
  return experiments->reports[0] ? lf_write_reports(runtime) : LF_OK;
}

// A launcher kills the other shards when one exits with a failure, so that is left to --merge.
bool experiments_failed(const Experiments *experiments, const lf_runtime *runtime) {
  bool is_merged_later =
      experiments->launched && experiments->shard_count > 1 && experiments->reports[0];
  return lf_failed_experiments(runtime) && !is_merged_later;
}

void experiments_free(Experiments *experiments) {
  for (int i = 0; i < MAX_REPORTS; i++) free(experiments->renamed[i]);
  free(experiments->profile_folder);
  free((void *)experiments->merged);
}
