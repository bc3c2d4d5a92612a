// The lunafuse command: a client of the public API.
#include <getopt.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/experiments.h"
#include "cli/interrupt.h"
#include "cli/repl.h"
#include "cli/rerun.h"
#include "lunafuse.h"

enum { EXIT_USAGE = 2 };

static const char USAGE[] =
    "usage: lunafuse [options] [script [arguments]]\n"
    "Runs a Lua script that computes on a GPU or the CPU. With nothing to run, it is a REPL.\n"
    "  -e CODE        run CODE, with the module in the global lf\n"
    "  -i             enter the REPL after the script\n"
    "  --device NAME  auto (a GPU if there is one), cpu, cuda or cuda:N; also LUNAFUSE_DEVICE\n"
    "  --report FILE  write the experiments' results as .json, .csv or .html; may be repeated\n"
    "  --shard I/N    run every Nth case, from the Ith; auto takes I and N from mpirun or Slurm\n"
    "  --merge FILES  join the shards' .json reports, in place of running a script\n"
    "  --profile      add Nsight Compute's counters and its report to each passing row\n"
    "  --sanitize     also run each candidate under compute-sanitizer\n"
    "  --restart      run the script again when need be, even if it has had side effects\n"
    "  --info         print the versions and devices, and why a GPU cannot be used\n"
    "  -v, --version  print the version\n"
    "  -h, --help     print this\n"
    "  -              as the script: run the standard input\n";

typedef struct {
  lf_options options;
  const char **chunks; // of -e, in order
  int chunk_count;
  int script; // its place in argv, or 0
  bool info, interactive;
  Experiments experiments;
} Command;

static int exit_with_usage(void) {
  fputs(USAGE, stderr);
  return EXIT_USAGE;
}

// Returns the exit status if the command is done, or else -1.
static int parse(int argc, char **argv, Command *command) {
  static const struct option OPTIONS[] = {
      {"device", required_argument, NULL, 'd'},
      {"report", required_argument, NULL, OPTION_REPORT},
      {"shard", required_argument, NULL, OPTION_SHARD},
      {"merge", required_argument, NULL, OPTION_MERGE},
      {"restart", no_argument, NULL, OPTION_RESTART},
      {"profile", no_argument, NULL, OPTION_PROFILE},
      {"sanitize", no_argument, NULL, OPTION_SANITIZE},
      {"info", no_argument, NULL, 'I'},
      {"version", no_argument, NULL, 'v'},
      {"help", no_argument, NULL, 'h'},
      {0},
  };
  for (int option; (option = getopt_long(argc, argv, "+e:ivh", OPTIONS, NULL)) != -1;) {
    switch (option) {
    case 'e': command->chunks[command->chunk_count++] = optarg; break;
    case 'i': command->interactive = true; break;
    case 'd': command->options.device = optarg; break;
    case 'I': command->info = true; break;
    case 'v': return printf("lunafuse %s\n", lf_version()) < 0;
    case 'h': return fputs(USAGE, stdout) < 0;
    default:
      if (!take_experiment_option(&command->experiments, option, argc, argv))
        return exit_with_usage();
    }
  }
  command->script = optind < argc ? optind : 0;
  bool runs_code =
      command->script || command->chunk_count || command->interactive || command->experiments.shard;
  return command->experiments.merged && runs_code ? exit_with_usage() : -1;
}

static bool enters_repl(const Command *command) {
  return command->interactive || !(command->script || command->chunk_count || command->info);
}

static lf_status run(lf_runtime *runtime, const Command *command, int argc, char **argv) {
  if (command->info) fputs(lf_info(runtime), stdout);
  lf_status status = lf_set_arguments(runtime, argc, argv, command->script);
  if (status == LF_OK && command->chunk_count)
    status = lf_run_string(runtime, "lf = require 'lunafuse'", "lunafuse");
  for (int i = 0; status == LF_OK && i < command->chunk_count; i++)
    status = lf_run_string(runtime, command->chunks[i], "(command line)");
  const char *script = argv[command->script];
  if (status == LF_OK && command->script)
    status = lf_run_file(runtime, strcmp(script, "-") == 0 ? NULL : script);
  if (status != LF_OK || !enters_repl(command)) return status;
  return run_repl(runtime, command->interactive);
}

static int execute(Command *command, int argc, char **argv) {
  // --info must be able to say why the device that was asked for does not open.
  if (command->info && !command->script && !command->chunk_count && !command->interactive)
    command->options.device = "cpu";
  Experiments *experiments = &command->experiments;
  command->options.device = device_of_shard(experiments, command->options.device);
  const char *script = enters_repl(command) ? NULL : command->script ? argv[command->script] : "";
  if (!can_inspect(experiments, script)) return EXIT_USAGE;
  lf_runtime *runtime;
  lf_status status = lf_open(&command->options, &runtime);
  interrupt_on_signal(runtime);
  if (status == LF_OK) status = begin_experiments(experiments, runtime, argv, script);
  if (status == LF_OK && !experiments->merged) status = run(runtime, command, argc, argv);
  if (status == LF_OK) status = end_experiments(experiments, runtime);
  interrupt_on_signal(NULL);
  end_catching_up();
  fflush(stdout);
  if (status != LF_OK) fprintf(stderr, "lunafuse: %s\n", lf_error(runtime));
  bool failed = status != LF_OK || experiments_failed(experiments, runtime);
  lf_close(runtime);
  // Dying of the signal tells a shell to stop its own loop too.
  if (status != LF_OK && take_interrupt()) raise(SIGINT);
  return status == LF_ERROR_ARGUMENT ? EXIT_USAGE : failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

int main(int argc, char **argv) {
  Command command = {.options = {.grants = LF_GRANT_ALL, .interrupt_by_signal = true},
                     .chunks = calloc((size_t)argc, sizeof *command.chunks)};
  if (!command.chunks) return EXIT_FAILURE;
  // OpenBLAS's idle threads would spin for tens of milliseconds, on the cores that the next step
  // needs.
  setenv("OPENBLAS_THREAD_TIMEOUT", "20", false);
  terminate_on_script_thread();
  int status = parse(argc, argv, &command);
  if (status < 0) status = execute(&command, argc, argv);
  if (status == EXIT_SUCCESS && !isatty(STDOUT_FILENO) && (fflush(stdout) || ferror(stdout))) {
    fputs("lunafuse: some of the standard output could not be written\n", stderr);
    status = EXIT_FAILURE;
  }
  experiments_free(&command.experiments);
  free(command.chunks);
  return status;
}
