#include "cli/supervisor.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

// Holds the journal's descriptor in a process that has been restarted.
#define JOURNAL_VARIABLE "LUNAFUSE_JOURNAL"

// The signal handler can neither allocate nor format, so all that it needs is ready here.
static struct {
  char **argv, **environment;
  char program[PATH_MAX], setting[40];
  int journal, folder;
  int output; // the real stdout while that is muted, or else -1
  char last_words[256];
  char *earlier_lines;
} process = {.output = -1};

static void unmute(void) {
  if (process.output < 0) return;
  fflush(stdout);
  dup2(process.output, STDOUT_FILENO);
  close(process.output);
  process.output = -1;
}

static void mute(void) {
  int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
  if (nowhere < 0) return;
  if (isatty(STDOUT_FILENO)) setlinebuf(stdout); // which it would not choose for /dev/null
  process.output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
  if (process.output >= 0) dup2(nowhere, STDOUT_FILENO);
  close(nowhere);
}

// Without its journal a new process would only meet the same end again.
static void keep(void *context, const char *line) {
  (void)context;
  size_t length = strlen(line);
  if (write(process.journal, line, length) != (ssize_t)length ||
      write(process.journal, "\n", 1) != 1)
    process.argv = NULL;
}

// Safe in a signal handler. Returns only on failure.
static void replace_process(void) {
  if (!process.argv || fchdir(process.folder) != 0) return;
  fcntl(process.journal, F_SETFD, 0);
  execve(process.program, process.argv, process.environment);
}

static void restart(void *context) {
  (void)context;
  fflush(NULL);
  replace_process();
}

static void restart_on_alarm(int signal) {
  (void)signal;
  keep(NULL, process.last_words);
  replace_process();
}

static void watch(void *context, double seconds, const char *line) {
  (void)context;
  unmute();
  fflush(stdout);
  if (seconds > 0) {
    snprintf(process.last_words, sizeof process.last_words, "%s", line);
    // Without SA_NODEFER the new process would inherit the signal blocked.
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = restart_on_alarm, .sa_flags = SA_NODEFER},
              NULL);
  }
  long long microseconds = seconds < INT_MAX ? (long long)(1e6 * seconds) : 0;
  struct itimerval timer = {.it_value = {microseconds / 1000000, microseconds % 1000000}};
  setitimer(ITIMER_REAL, &timer, NULL);
}

// A terminal gets one line that is rewritten; a log gets a line now and then.
static void show_progress(void *context, const char *text) {
  (void)context;
  enum { SECONDS_BETWEEN_LINES = 15 };
  static time_t last_line;
  struct winsize size;
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0) {
    fprintf(stderr, "\r%.*s\033[K", size.ws_col ? size.ws_col - 1 : 79, text);
  } else if (*text && (!last_line || time(NULL) - last_line >= SECONDS_BETWEEN_LINES)) {
    if (last_line) fprintf(stderr, "lunafuse: %s\n", text);
    last_line = time(NULL);
  }
}

static char *read_journal(void) {
  off_t size = lseek(process.journal, 0, SEEK_END);
  char *text = size > 0 ? calloc((size_t)size + 1, 1) : NULL;
  if (text && pread(process.journal, text, (size_t)size, 0) == size) return text;
  free(text);
  return NULL;
}

static bool prepare_restart(char **argv) {
  size_t count = 0;
  while (environ[count]) count++;
  process.environment = (char **)calloc(count + 2, sizeof *environ);
  process.folder = open(".", O_PATH | O_CLOEXEC);
  if (!process.environment || process.folder < 0 ||
      fcntl(process.journal, F_SETFD, FD_CLOEXEC) != 0 ||
      !realpath("/proc/self/exe", process.program))
    return false;
  snprintf(process.setting, sizeof process.setting, JOURNAL_VARIABLE "=%d", process.journal);
  memcpy((void *)process.environment, (void *)environ, count * sizeof *environ);
  process.environment[count] = process.setting;
  process.argv = argv;
  return true;
}

void supervise(lf_experiment_options *options, char **argv, bool can_restart) {
  options->progress = show_progress;
  if (!can_restart) return;
  const char *inherited = getenv(JOURNAL_VARIABLE);
  process.journal = inherited ? (int)strtol(inherited, NULL, 10) : memfd_create("journal", 0);
  unsetenv(JOURNAL_VARIABLE);
  options->journal = process.earlier_lines = read_journal();
  if (!prepare_restart(argv) || (inherited && !options->journal)) return;
  if (inherited) mute();
  options->keep = keep;
  options->watch = watch;
  options->restart = restart;
}
