#include "cli/supervisor.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#include "cli/rerun.h"

// A late candidate is asked to stop at each tick, and after a second of them is stuck in C.
enum { TICK_MICROSECONDS = 20000, TICKS_OF_GRACE = 50 };

static struct {
  int number;
  const char *cause;
  struct sigaction before;
} crashes[] = {
    {.number = SIGSEGV, .cause = "it crashed: segmentation fault"},
    {.number = SIGBUS, .cause = "it crashed: bus error"},
    {.number = SIGFPE, .cause = "it crashed: arithmetic exception"},
    {.number = SIGILL, .cause = "it crashed: illegal instruction"},
    {.number = SIGTRAP, .cause = "it crashed: trap"},
    {.number = SIGABRT, .cause = "it crashed: aborted"},
};

// A signal handler can neither allocate nor format, so all that it needs is ready here.
static struct {
  lf_runtime *runtime;
  pthread_t script_thread;
  pid_t process;
  volatile sig_atomic_t is_watching, ticks;
  char last_words[256];
} watched;

static void on_alarm(int number) {
  int saved = errno;
  if (!pthread_equal(pthread_self(), watched.script_thread)) {
    pthread_kill(watched.script_thread, number);
  } else if (watched.is_watching) {
    lf_time_out_candidate(watched.runtime);
    if (++watched.ticks == TICKS_OF_GRACE) restart_without(watched.last_words, NULL);
    if (watched.ticks >= TICKS_OF_GRACE)
      lf_abandon_candidate(watched.runtime, "it ran past its timeout");
  }
  errno = saved;
}

// A process that a candidate has forked may end as it likes.
static bool is_candidate(void) { return watched.is_watching && getpid() == watched.process; }

// A new process is safer than this one, whose memory the candidate may have overwritten.
static void on_crash(int number) {
  size_t i = 0;
  while (crashes[i].number != number) i++;
  if (is_candidate()) {
    restart_without(watched.last_words, crashes[i].cause);
    lf_abandon_candidate(watched.runtime, crashes[i].cause);
  }
  sigaction(number, &crashes[i].before, NULL);
  raise(number);
}

static void on_exit_called(void) {
  if (!is_candidate()) return;
  fflush(NULL);
  restart_without(watched.last_words, "it called exit()");
  fputs("lunafuse: a candidate called exit()\n", stderr);
  _exit(EXIT_FAILURE);
}

// Without SA_NODEFER a jump or a new process would find the signal blocked.
static void install_handlers(void) {
  static char stack[1 << 18]; // for a crash that has overflowed the real one
  sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
  struct sigaction action = {.sa_handler = on_crash, .sa_flags = SA_NODEFER | SA_ONSTACK};
  for (size_t i = 0; i < sizeof crashes / sizeof *crashes; i++)
    sigaction(crashes[i].number, &action, &crashes[i].before);
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_NODEFER}, NULL);
  atexit(on_exit_called);
  watched.process = getpid();
}

static void watch(void *context, double seconds, const char *line) {
  (void)context;
  end_catching_up();
  fflush(stdout);
  if (seconds > 0) {
    if (!watched.process) install_handlers();
    snprintf(watched.last_words, sizeof watched.last_words, "%s", line);
  }
  watched.ticks = 0;
  watched.is_watching = seconds > 0;
  long long microseconds = seconds < INT_MAX ? (long long)(1e6 * seconds) : 0;
  struct itimerval timer = {.it_value = {microseconds / 1000000, microseconds % 1000000},
                            .it_interval = {0, TICK_MICROSECONDS}};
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

void supervise(lf_experiment_options *options, lf_runtime *runtime) {
  watched.runtime = runtime;
  watched.script_thread = pthread_self();
  options->progress = show_progress;
  options->watch = watch;
}
