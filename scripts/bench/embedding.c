// What the C API costs: opening a runtime, a call, and the founding task at 128 x 10 x 5. Prints
// "name value" lines for founding.py. With the argument "small", it times only that task.
//
//   cc -O2 embedding.c $(pkg-config --cflags --libs lunafuse)
#include <lunafuse.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SAMPLES = 9, CALLS = 20000, MILLION = 1000000, OPENS = 1000 };

static const char SCRIPT[] =
    "local lf = require 'lunafuse'\n"
    "function nothing() end\n"
    "function inputs() return lf.randn{128, 10}, lf.randn{5, 10}, lf.randn{5} end\n"
    "layer = lf.fuse(function(x, w, b) return lf.relu((lf.linear(x, w, b) - 2) * 1.5) end)\n";

static lf_runtime *runtime;
static lf_value inputs[3];

static void check(lf_status status) {
  if (status == LF_OK) return;
  fprintf(stderr, "%s\n", lf_error(runtime));
  exit(1);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static double heap_bytes(void) {
  struct mallinfo2 heap = mallinfo2();
  return (double)(heap.uordblks + heap.hblkhd);
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double loop_seconds(void (*call)(void), int calls) {
  double start = now();
  for (int i = 0; i < calls; i++) call();
  check(lf_sync(runtime));
  return (now() - start) / calls;
}

static void report_median(const char *name, void (*call)(void), int calls) {
  double seconds[SAMPLES];
  for (int i = 0; i < SAMPLES; i++) seconds[i] = loop_seconds(call, calls);
  qsort(seconds, SAMPLES, sizeof *seconds, ascending);
  printf("%s %g\n", name, seconds[SAMPLES / 2]);
}

static void report_growth(const char *name, void (*call)(void), int calls) {
  check(lf_trim(runtime));
  double before = heap_bytes();
  loop_seconds(call, calls);
  check(lf_trim(runtime));
  printf("%s %g\n", name, heap_bytes() - before);
}

static lf_runtime *open_on_cpu(void) {
  lf_runtime *opened;
  check(lf_open(&(lf_options){.device = "cpu"}, &opened));
  return opened;
}

static void open_and_close(void) { lf_close(open_on_cpu()); }
static void call_nothing(void) { check(lf_call(runtime, "nothing", inputs, 3, NULL, 0)); }

static void call_layer(void) {
  lf_value y;
  check(lf_call(runtime, "layer", inputs, 3, &y, 1));
  check(lf_release(runtime, y.tensor));
}

int main(int argc, char **argv) {
  double before = heap_bytes();
  lf_runtime *first = open_on_cpu();
  printf("open_bytes %g\n", heap_bytes() - before);
  lf_close(first);

  check(lf_open(NULL, &runtime));
  check(lf_run_string(runtime, SCRIPT, "bench"));
  check(lf_call(runtime, "inputs", NULL, 0, inputs, 3));
  report_median("small", call_layer, CALLS);
  if (argc > 1 && strcmp(argv[1], "small") == 0) return lf_close(runtime);
  report_median("open_and_close", open_and_close, 20);
  report_median("empty_call", call_nothing, CALLS);
  report_growth("growth_over_calls", call_layer, MILLION);
  report_growth("growth_over_opens", open_and_close, OPENS);
  return lf_close(runtime);
}
