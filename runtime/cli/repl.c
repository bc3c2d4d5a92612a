#include "cli/repl.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/editor.h"
#include "cli/interrupt.h"

typedef struct {
  lf_runtime *runtime;
  Editor *editor; // NULL for piped input
  bool keeps_going, is_leaving;
  char *pending; // read but not run, and ended with a NUL
  size_t length;
} Repl;

static lf_status append(Repl *repl, const char *text, size_t length) {
  char *pending = realloc(repl->pending, repl->length + length + 1);
  if (!pending) return lf_raise(repl->runtime, "out of memory");
  repl->pending = pending;
  memcpy(pending + repl->length, text, length);
  repl->length += length;
  pending[repl->length] = '\0';
  return LF_OK;
}

static void drop(Repl *repl, size_t length) {
  repl->length -= length;
  memmove(repl->pending, repl->pending + length, repl->length + 1);
}

static void print_error(const Repl *repl, lf_status status) {
  fflush(stdout);
  fprintf(stderr, "%s\n",
          status == LF_ERROR_INTERRUPTED ? "\ninterrupted" : lf_error(repl->runtime));
}

// Whether the line is what other consoles are left with, and not a name that the user has defined.
static bool asks_to_leave(const Repl *repl, const char *line) {
  const char *word = strncmp(line, "quit", 4) == 0 ? "quit" : "exit";
  if (strncmp(line, word, 4) != 0) return false;
  char next = line[4 + strspn(line + 4, "() \r")];
  if (next && next != '\n') return false;
  const char *names = lf_complete(repl->runtime, word); // in order, so the word would be first
  return strcspn(names, "\n") != 4;
}

// Runs the whole entries among the first `length` bytes, up to one that fails. An unfinished one is
// left pending, unless there is no more input.
static lf_status run_entries(Repl *repl, size_t length, bool is_last) {
  lf_status status = LF_OK;
  size_t done = 0;
  for (size_t used = 0; done < length && status == LF_OK; done += used) {
    if ((repl->is_leaving = asks_to_leave(repl, repl->pending + done))) break;
    status = lf_run_entry(repl->runtime, repl->pending + done, length - done, &used);
    fflush(stdout);
    if (used == 0 && !is_last) {
      status = LF_OK;
      break;
    }
    if (used == 0) used = length - done;
    if (status == LF_OK || repl->editor || !repl->keeps_going || status == LF_ERROR_INTERRUPTED)
      continue;
    print_error(repl, status);
    status = LF_OK;
  }
  if (repl->editor) editor_remember(repl->editor, repl->pending, status == LF_OK ? done : length);
  drop(repl, status == LF_OK ? done : length);
  return status;
}

// All that is there is read at once, so that the console can see where a line is continued.
static lf_status read_pipe(Repl *repl) {
  for (;;) {
    char block[1 << 16];
    ssize_t count = read(STDIN_FILENO, block, sizeof block);
    if (count < 0) return lf_raise(repl->runtime, errno == EINTR ? "interrupted" : strerror(errno));
    lf_status status = append(repl, block, (size_t)count);
    if (status != LF_OK) return status;
    if (count == 0) return run_entries(repl, repl->length, true);
    const char *end = memrchr(repl->pending, '\n', repl->length);
    if (end && (size_t)count < sizeof block)
      status = run_entries(repl, (size_t)(end + 1 - repl->pending), false);
    if (status != LF_OK || repl->is_leaving) return status;
  }
}

static void read_terminal(Repl *repl) {
  while (!repl->is_leaving) {
    take_interrupt();
    const char *line = editor_read(repl->editor, repl->pending);
    if (!line && take_interrupt()) {
      drop(repl, repl->length);
      continue;
    }
    if (!line && !repl->length) return;
    lf_status status = line ? append(repl, line, strlen(line)) : LF_OK;
    if (status == LF_OK) status = run_entries(repl, repl->length, !line);
    if (status != LF_OK) print_error(repl, status);
  }
}

static void print_banner(lf_runtime *runtime) {
  const char *device = lf_device_name(runtime);
  printf("lunafuse %s on %s\nTry lf.randn{2, 3}, help() or Tab. Ctrl-D leaves.\n", lf_version(),
         strcmp(device, "auto") == 0 ? "cuda:0, if it starts at its first use, or else cpu"
                                     : device);
}

lf_status run_repl(lf_runtime *runtime, bool keeps_going) {
  Repl repl = {.runtime = runtime, .keeps_going = keeps_going, .pending = strdup("")};
  if (!repl.pending) return lf_raise(runtime, "out of memory");
  lf_status status = LF_OK;
  if (!isatty(STDIN_FILENO)) {
    status = read_pipe(&repl);
  } else if ((repl.editor = editor_open(runtime))) {
    print_banner(runtime);
    read_terminal(&repl);
    editor_close(repl.editor);
  } else {
    status = lf_raise(runtime, "out of memory");
  }
  free(repl.pending);
  return status;
}
