// cc minimal.c $(pkg-config --cflags --libs lunafuse)
#include <lunafuse.h>
#include <stdio.h>

static const char SCRIPT[] = "local lf = require 'lunafuse'\n"
                             "step = lf.fuse(function(x, scale)\n"
                             "  x:copy((x * scale - 2):relu())\n"
                             "  return x:sum():item()\n"
                             "end)\n";

int main(void) {
  float values[] = {1, 2, 3, 4};
  lf_buffer buffer = {.data = values, .device = "cpu", .dtype = LF_F32, .dims = 1, .shape = {4}};
  lf_runtime *runtime;
  lf_tensor x;
  lf_value sum;

  lf_status status = lf_open(NULL, &runtime);
  if (!status) status = lf_run_string(runtime, SCRIPT, "step");
  if (!status) status = lf_wrap(runtime, &buffer, NULL, NULL, &x);
  if (!status) {
    lf_value arguments[] = {lf_tensor_value(x), lf_number_value(1.5)};
    status = lf_call(runtime, "step", arguments, 2, &sum, 1);
  }
  if (!status)
    printf("%g %g %g %g, sum %g\n", values[0], values[1], values[2], values[3], sum.number);
  if (status) fprintf(stderr, "%s\n", lf_error(runtime));
  lf_close(runtime);
  return status != LF_OK;
}
