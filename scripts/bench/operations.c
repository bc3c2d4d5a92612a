// Times the lines of operations.py through lf_call.   ./a.out operations.lua
#include <lunafuse.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static lf_status time_loop(lf_runtime *runtime, long calls, double *seconds) {
  lf_status status = LF_OK;
  double start = now();
  for (long i = 0; i < calls && !status; i++) status = lf_call(runtime, "call", NULL, 0, NULL, 0);
  if (!status) status = lf_sync(runtime);
  *seconds = now() - start;
  return status;
}

// As in operations.lua.
static lf_status time_call(lf_runtime *runtime, double least_seconds, double *best) {
  long calls = 1;
  lf_status status = time_loop(runtime, calls, best);
  if (!status) status = time_loop(runtime, calls, best);
  while (!status && *best < least_seconds) status = time_loop(runtime, calls *= 2, best);
  for (int again = 0; again < 2 && !status; again++) {
    double seconds;
    status = time_loop(runtime, calls, &seconds);
    if (seconds < *best) *best = seconds;
  }
  *best /= (double)calls;
  return status;
}

int main(int argc, char **argv) {
  lf_runtime *runtime;
  lf_status status = lf_open(NULL, &runtime);
  if (!status) status = lf_run_file(runtime, argv[argc - 1]);
  for (char line[256]; !status && fgets(line, sizeof line, stdin);) {
    lf_value request = lf_string_value(line);
    double seconds = 0;
    status = lf_call(runtime, "prepare", &request, 1, NULL, 0);
    if (!status) status = time_call(runtime, strtod(line, NULL), &seconds);
    printf("%g\n", seconds);
  }
  if (status) fprintf(stderr, "%s\n", lf_error(runtime));
  lf_close(runtime);
  return status != LF_OK;
}
