#include "cli/interrupt.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

// A kernel or a C call cannot be stopped, so insisting ends the process.
enum { PRESSES_TO_WARN = 2, PRESSES_TO_QUIT };

static lf_runtime *target;
static pthread_t script_thread;
static volatile sig_atomic_t presses;

static void press(void) {
  static const char WARNING[] = "\nlunafuse: still busy; one more Ctrl-C quits\n";
  lf_interrupt(target);
  if (++presses == PRESSES_TO_WARN && write(STDERR_FILENO, WARNING, sizeof WARNING - 1) < 0) return;
  if (presses < PRESSES_TO_QUIT) return;
  signal(SIGINT, SIG_DFL);
  raise(SIGINT);
}

static void handle_signal(int number) {
  int saved = errno;
  if (pthread_equal(pthread_self(), script_thread))
    press();
  else
    pthread_kill(script_thread, number);
  errno = saved;
}

void interrupt_on_signal(lf_runtime *runtime) {
  struct sigaction action;
  sigaction(SIGINT, NULL, &action);
  if (action.sa_handler == SIG_IGN) return; // as for a job in the background
  if (runtime) target = runtime;
  script_thread = pthread_self();
  // Without SA_RESTART, so that waiting for input is interrupted too.
  sigaction(SIGINT, &(struct sigaction){.sa_handler = runtime ? handle_signal : SIG_DFL}, NULL);
}

static void terminate(int number) {
  if (pthread_equal(pthread_self(), script_thread)) signal(number, SIG_DFL);
  pthread_kill(script_thread, number);
}

void terminate_on_script_thread(void) {
  static const int SIGNALS[] = {SIGTERM, SIGHUP};
  script_thread = pthread_self();
  for (size_t i = 0; i < sizeof SIGNALS / sizeof *SIGNALS; i++) {
    struct sigaction action;
    sigaction(SIGNALS[i], NULL, &action);
    if (action.sa_handler == SIG_IGN) continue; // as under nohup
    sigaction(SIGNALS[i], &(struct sigaction){.sa_handler = terminate}, NULL);
  }
}

bool take_interrupt(void) {
  bool was_pressed = presses > 0;
  presses = 0;
  return was_pressed;
}
