#include "cli/rerun.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

// The journal's descriptor in a process that has been restarted, and its path in one under a tool.
#define JOURNAL_VARIABLE "LUNAFUSE_JOURNAL"
#define UNDER_TOOL_VARIABLE "LUNAFUSE_INSPECTED_JOURNAL"

// A signal handler can neither allocate nor format, so all that it needs is ready here.
static struct {
  lf_runtime *runtime;
  char **argv, **environment; // the latter starts with `setting`
  char program[PATH_MAX], setting[80];
  int journal, folder;
  int unmuted[3]; // the real stdout and stderr while they are muted, or else 0
  bool may_repeat_effects;
  char *earlier_lines, *reply;
} process;

void end_catching_up(void) {
  for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++) {
    if (process.unmuted[stream] <= 0) continue;
    fflush(stdout);
    dup2(process.unmuted[stream], stream);
    close(process.unmuted[stream]);
    process.unmuted[stream] = 0;
  }
}

static void begin_catching_up(void) {
  int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
  if (nowhere < 0) return;
  if (isatty(STDOUT_FILENO)) setlinebuf(stdout); // which it would not choose for /dev/null
  for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++) {
    process.unmuted[stream] = fcntl(stream, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (process.unmuted[stream] > 0) dup2(nowhere, stream);
  }
  close(nowhere);
}

static bool write_text(int file, const char *text) {
  return write(file, text, strlen(text)) == (ssize_t)strlen(text);
}

// Returns NULL if the file is empty.
static char *read_text(int file) {
  off_t size = lseek(file, 0, SEEK_END);
  char *text = size > 0 ? calloc((size_t)size + 1, 1) : NULL;
  if (text && pread(file, text, (size_t)size, 0) == size) return text;
  free(text);
  return NULL;
}

// Without its journal a new process would only meet the same end again.
static void keep(void *context, const char *line) {
  (void)context;
  if (!write_text(process.journal, line) || !write_text(process.journal, "\n")) process.argv = NULL;
}

// What running the script again would do twice, or NULL. The C library gives stdin a buffer when it
// is first read.
static const char *obstacle(void) {
  if (process.may_repeat_effects) return NULL;
  return __fbufsize(stdin) ? "read its standard input" : lf_side_effect(process.runtime);
}

#define OBSTACLE_REMEDY "; --restart allows it to be run again all the same\n"

void restart_without(const char *line, const char *cause) {
  if (!process.argv) return;
  if (obstacle()) {
    write_text(STDERR_FILENO, "lunafuse: not restarting, as the script has ");
    write_text(STDERR_FILENO, obstacle());
    write_text(STDERR_FILENO, OBSTACLE_REMEDY);
    return;
  }
  if (line) keep(NULL, line);
  if (cause) keep(NULL, cause);
  if (!process.argv || fchdir(process.folder) != 0) return;
  write_text(STDERR_FILENO, "lunafuse: restarting the script, as a candidate has faulted, crashed "
                            "or hung; the finished cases are kept\n");
  setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL); // which the new process would inherit
  fcntl(process.journal, F_SETFD, 0);
  execve(process.program, process.argv, process.environment);
}

static void restart(void *context) {
  (void)context;
  fflush(NULL);
  restart_without(NULL, NULL);
}

static size_t count_of(const char *const *words) {
  size_t count = 0;
  while (words[count]) count++;
  return count;
}

// Returns an errno.
static int spawn_and_wait(char **words, char **environment, int output) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  posix_spawn_file_actions_addfchdir_np(&actions, process.folder);
  pid_t child;
  int error = posix_spawnp(&child, words[0], &actions, NULL, words, environment);
  posix_spawn_file_actions_destroy(&actions);
  while (!error && waitpid(child, NULL, 0) < 0 && errno == EINTR) {
  }
  return error;
}

// A tool may close the descriptors that it inherits, so the child finds its journal by a path.
static int run_under(const char *const *tool, int journal, int output) {
  size_t tool_count = count_of(tool), own_count = count_of((const char *const *)process.argv);
  char **words = (char **)calloc(tool_count + own_count + 1, sizeof *words);
  if (!words) return ENOMEM;
  memcpy((void *)words, (const void *)tool, tool_count * sizeof *words);
  memcpy((void *)&words[tool_count], (void *)process.argv, own_count * sizeof *words);
  words[tool_count] = process.program;
  char setting[sizeof process.setting];
  snprintf(setting, sizeof setting, UNDER_TOOL_VARIABLE "=/proc/%d/fd/%d", getpid(), journal);
  process.environment[0] = setting;
  int error = spawn_and_wait(words, process.environment, output);
  process.environment[0] = process.setting;
  free((void *)words);
  return error;
}

static const char *rerun(void *context, const char *const *tool, const char *line) {
  (void)context;
  static char problem[256];
  if (!process.argv) return "its journal could not be written";
  if (obstacle()) {
    snprintf(problem, sizeof problem, "the script has %s" OBSTACLE_REMEDY, obstacle());
    return problem;
  }
  int journal = memfd_create("journal", MFD_CLOEXEC), output = memfd_create("output", MFD_CLOEXEC);
  char *lines = read_text(process.journal);
  bool is_ready =
      output >= 0 && write_text(journal, lines ? lines : "") && write_text(journal, line);
  int error = is_ready ? run_under(tool, journal, output) : errno;
  free(lines);
  free(process.reply);
  process.reply = read_text(output);
  close(journal);
  close(output);
  snprintf(problem, sizeof problem, "%s: %s", tool[0],
           error ? strerror(error) : "it printed nothing");
  return !error && process.reply ? process.reply : problem;
}

static void end_under_tool(void *context) {
  (void)context;
  exit(EXIT_SUCCESS);
}

static void prepare_under_tool(lf_experiment_options *options, const char *path) {
  int journal = open(path, O_RDONLY | O_CLOEXEC);
  options->journal = process.earlier_lines = read_text(journal);
  if (!options->journal) {
    fprintf(stderr, "lunafuse: cannot read the journal %s\n", path);
    exit(EXIT_FAILURE);
  }
  close(journal);
  unsetenv(UNDER_TOOL_VARIABLE);
  options->restart = end_under_tool;
}

static bool remember_start(char **argv) {
  size_t count = count_of((const char *const *)environ);
  process.environment = (char **)calloc(count + 2, sizeof *environ);
  process.folder = open(".", O_PATH | O_CLOEXEC);
  if (!process.environment || process.folder < 0 ||
      fcntl(process.journal, F_SETFD, FD_CLOEXEC) != 0 ||
      !realpath("/proc/self/exe", process.program))
    return false;
  snprintf(process.setting, sizeof process.setting, JOURNAL_VARIABLE "=%d", process.journal);
  process.environment[0] = process.setting;
  memcpy((void *)&process.environment[1], (void *)environ, count * sizeof *environ);
  process.argv = argv;
  return true;
}

void prepare_reruns(lf_experiment_options *options, lf_runtime *runtime, char **argv,
                    bool may_repeat_effects) {
  const char *under_tool = getenv(UNDER_TOOL_VARIABLE), *inherited = getenv(JOURNAL_VARIABLE);
  if (under_tool) {
    prepare_under_tool(options, under_tool);
    return;
  }
  process.runtime = runtime;
  process.may_repeat_effects = may_repeat_effects;
  process.journal = inherited ? (int)strtol(inherited, NULL, 10) : memfd_create("journal", 0);
  unsetenv(JOURNAL_VARIABLE);
  options->journal = process.earlier_lines = read_text(process.journal);
  if ((inherited && !options->journal) || !remember_start(argv)) return;
  if (inherited) begin_catching_up();
  options->keep = keep;
  options->restart = restart;
  options->rerun = rerun;
}
