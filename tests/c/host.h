// What the tests of the public API share. They run on the default device.
#pragma once
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "lunafuse.h"

#define OK(runtime, call)                                                                          \
  do {                                                                                             \
    if ((call) != LF_OK) fail_msg("%s: %s", #call, lf_error(runtime));                             \
  } while (0)

#define FAILS(runtime, call, status, text)                                                         \
  do {                                                                                             \
    lf_status got_ = (call);                                                                       \
    if (got_ != (status) || !strstr(lf_error(runtime), text))                                      \
      fail_msg("%s gave %d, \"%s\"; expected %d, \"%s\"", #call, got_, lf_error(runtime), status,  \
               text);                                                                              \
  } while (0)

static inline lf_status run(lf_runtime *runtime, const char *code) {
  return lf_run_string(runtime, code, "test");
}

// With the module in the global lf.
static inline lf_runtime *open_with(lf_options options) {
  lf_runtime *runtime;
  OK(NULL, lf_open(&options, &runtime));
  OK(runtime, run(runtime, "lf = require 'lunafuse'"));
  return runtime;
}

static inline lf_value evaluate_lua(lf_runtime *runtime, const char *code) {
  lf_value source = lf_string_value(code), result;
  OK(runtime, run(runtime, "function evaluate(code) return load('return ' .. code)() end"));
  OK(runtime, lf_call(runtime, "evaluate", &source, 1, &result, 1));
  return result;
}

static inline void assert_still_works(lf_runtime *runtime) {
  assert_true(evaluate_lua(runtime, "(lf.ones{3} * 2):sum():item()").number == 6);
}

static inline void count_call(void *counter) { ++*(int *)counter; }

static inline int open_runtime(void **state) {
  *state = open_with((lf_options){0});
  return 0;
}

static inline int close_runtime(void **state) {
  assert_still_works(*state);
  return lf_close(*state);
}

#define WITH_RUNTIME(name) cmocka_unit_test_setup_teardown(name, open_runtime, close_runtime)
