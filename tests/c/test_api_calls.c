// Calls in both directions, errors, and the host's memory.
#include "host.h"

#include <stdlib.h>

static lf_tensor wrap_floats(lf_runtime *runtime, float *values, int64_t count, int *releases) {
  lf_buffer buffer = {.device = "cpu", .dims = 1, .shape = {count}};
  buffer.data = values;
  lf_tensor tensor;
  OK(runtime, lf_wrap(runtime, &buffer, releases ? count_call : NULL, releases, &tensor));
  return tensor;
}

static lf_status call_with(lf_runtime *runtime, const char *function, lf_tensor tensor) {
  lf_value argument = lf_tensor_value(tensor);
  return lf_call(runtime, function, &argument, 1, NULL, 0);
}

static void values_go_in_and_out(void **state) {
  lf_runtime *runtime = *state;
  OK(runtime, run(runtime, "function f(n, x, s, b, none) return n + 1, x * 2, s .. '\\0!', not b, "
                           "none, lf.arange(1, 6):reshape{2, 3}:t() end"));
  lf_value in[] = {lf_integer_value(INT64_MAX - 1),
                   lf_number_value(1.25),
                   lf_string_value("hi"),
                   lf_boolean_value(0),
                   {0}},
           out[7];
  OK(runtime, lf_call(runtime, "f", in, 5, out, 7));
  assert_true(out[0].type == LF_TYPE_INTEGER && out[0].integer == INT64_MAX);
  assert_true(out[1].type == LF_TYPE_NUMBER && out[1].number == 2.5);
  assert_int_equal(out[2].length, 4);
  assert_memory_equal(out[2].string, "hi\0!", 5);
  assert_true(out[3].type == LF_TYPE_BOOLEAN && out[3].integer == 1);
  assert_true(out[4].type == LF_TYPE_NIL && out[6].type == LF_TYPE_NIL);

  lf_buffer buffer;
  int64_t elements[6];
  OK(runtime, lf_describe(runtime, out[5].tensor, &buffer));
  assert_true(buffer.dtype == LF_I64 && buffer.shape[0] == 3 && buffer.strides[1] == 3);
  FAILS(runtime, lf_read(runtime, out[5].tensor, elements, 8), LF_ERROR_ARGUMENT, "has 48 bytes");
  OK(runtime, lf_read(runtime, out[5].tensor, elements, sizeof elements));
  assert_memory_equal(elements, ((int64_t[]){1, 4, 2, 5, 3, 6}), sizeof elements);
}

static void errors_have_a_traceback(void **state) {
  lf_runtime *runtime = *state;
  OK(runtime,
     run(runtime,
         "function inner() return lf.ones{2} + lf.ones{3} end\nfunction outer() inner() end"));
  FAILS(runtime, lf_call(runtime, "outer", NULL, 0, NULL, 0), LF_ERROR_SCRIPT,
        "test:1: add: shapes");
  assert_non_null(strstr(lf_error(runtime), "test:2: in function 'outer'"));
  FAILS(runtime, lf_call(runtime, "missing", NULL, 0, NULL, 0), LF_ERROR_SCRIPT,
        "no global function 'missing'");
  FAILS(runtime, run(runtime, "x = = 1"), LF_ERROR_SCRIPT, "test:1:");
  FAILS(runtime, run(runtime, "error{}"), LF_ERROR_SCRIPT, "a table value");
  FAILS(runtime, lf_run_file(runtime, "/nonexistent.lua"), LF_ERROR_SCRIPT, "/nonexistent.lua");
  FAILS(runtime, run(runtime, "lf.ones({1}, {device = 'cuda:63'})"), LF_ERROR_DEVICE, "cuda:63");
}

static void wrong_arguments_are_refused(void **state) {
  lf_runtime *runtime = *state, *other = open_with((lf_options){0});
  float value = 1;
  lf_tensor tensor = wrap_floats(runtime, &value, 1, NULL),
            foreign = wrap_floats(other, &value, 1, NULL), none;
  OK(runtime, lf_release(runtime, tensor));
  wrap_floats(runtime, &value, 1, NULL); // takes the same slot
  FAILS(runtime, lf_release(runtime, tensor), LF_ERROR_ARGUMENT, "released");
  FAILS(runtime, call_with(runtime, "print", foreign), LF_ERROR_ARGUMENT, "another runtime's");
  FAILS(runtime, call_with(runtime, "print", 0), LF_ERROR_ARGUMENT, "argument 1");
  FAILS(runtime, lf_call(runtime, "print", &(lf_value){.type = 99}, 1, NULL, 0), LF_ERROR_ARGUMENT,
        "99");
  FAILS(runtime, lf_call(runtime, "print", NULL, 1, NULL, 0), LF_ERROR_ARGUMENT, "lf_call");
  FAILS(NULL, lf_sync(NULL), LF_ERROR_ARGUMENT, "needs a runtime");
  lf_close(other);
  FAILS(NULL, lf_open(&(lf_options){.device = "tpu"}, &other), LF_ERROR_ARGUMENT, "tpu");
  assert_null(other);

  const lf_buffer BAD[] = {
      {.device = "cpu", .dims = 1, .shape = {1}},
      {.data = (char *)&value + 1, .device = "cpu"},
      {.data = &value, .device = "cpu", .dims = 9},
      {.data = &value, .device = "cpu", .dims = -1},
      {.data = &value, .device = "cpu", .dtype = 99},
      {.data = &value, .device = "cpu", .dims = 1, .shape = {-1}},
      {.data = &value, .device = "cpu", .dims = 1, .shape = {2}, .has_strides = 1, .strides = {-1}},
      {.data = &value,
       .device = "cpu",
       .dims = 1,
       .shape = {2},
       .has_strides = 1,
       .strides = {INT64_MAX}},
  };
  for (size_t i = 0; i < sizeof BAD / sizeof *BAD; i++)
    FAILS(runtime, lf_wrap(runtime, &BAD[i], NULL, NULL, &none), LF_ERROR_ARGUMENT, "lf_wrap");
}

static void scripts_write_through_strides(void **state) {
  lf_runtime *runtime = *state;
  float values[] = {1, 2, 3, 4, 5, 6};
  lf_buffer buffer = {.data = values,
                      .device = "cpu",
                      .dims = 2,
                      .shape = {2, 2},
                      .has_strides = 1,
                      .strides = {1, 3}};
  lf_tensor tensor;
  OK(runtime,
     run(runtime, "function f(t) t:copy((t:to(lf.device()):t() * 10):to 'cpu') t:free() end"));
  OK(runtime, lf_wrap(runtime, &buffer, NULL, NULL, &tensor));
  OK(runtime, call_with(runtime, "f", tensor));
  assert_memory_equal(values, ((float[]){10, 40, 3, 20, 50, 6}), sizeof values);
  OK(runtime, call_with(runtime, "f", tensor)); // the script freed only its own handle
  assert_true(values[1] == 200);

  buffer.strides[1] = 1;
  OK(runtime, lf_wrap(runtime, &buffer, NULL, NULL, &tensor));
  FAILS(runtime, call_with(runtime, "f", tensor), LF_ERROR_SCRIPT, "overlap");
  buffer.has_strides = 0;
  buffer.read_only = 1;
  OK(runtime, lf_wrap(runtime, &buffer, NULL, NULL, &tensor));
  FAILS(runtime, call_with(runtime, "f", tensor), LF_ERROR_SCRIPT, "for reading");
}

static void overlap_of_two_wraps_is_judged_by_address(void **state) {
  lf_runtime *runtime = *state;
  static float values[5000];
  for (int i = 0; i < 5000; i++) values[i] = (float)i;
  lf_value pair[] = {lf_tensor_value(wrap_floats(runtime, values + 1, 4999, NULL)),
                     lf_tensor_value(wrap_floats(runtime, values, 4999, NULL))};
  OK(runtime, run(runtime, "copy = lf.copy"));
  OK(runtime, lf_call(runtime, "copy", pair, 2, NULL, 0));
  for (int i = 1; i < 5000; i++) assert_true(values[i] == (float)(i - 1));
}

static void memory_is_released_once_when_nothing_uses_it(void **state) {
  lf_runtime *runtime = *state;
  float values[2] = {0};
  int releases = 0;
  lf_tensor tensor = wrap_floats(runtime, values, 2, &releases), second;
  OK(runtime, run(runtime, "function keep(t) view = t:narrow(1, 1, 1) end"));
  OK(runtime, call_with(runtime, "keep", tensor));
  OK(runtime, lf_retain(runtime, tensor, &second));
  OK(runtime, lf_release(runtime, tensor));
  OK(runtime, lf_release(runtime, second));
  OK(runtime, lf_trim(runtime));
  assert_int_equal(releases, 0);
  OK(runtime, run(runtime, "view = nil"));
  OK(runtime, lf_trim(runtime));
  assert_int_equal(releases, 1);

  lf_runtime *other = open_with((lf_options){0});
  wrap_floats(other, values, 2, &releases);
  lf_close(other);
  assert_int_equal(releases, 2);
}

static void revoked_memory_is_never_touched(void **state) {
  lf_runtime *runtime = *state;
  float *values = calloc(4, sizeof *values);
  int releases = 0;
  lf_tensor tensor = wrap_floats(runtime, values, 4, &releases);
  OK(runtime, run(runtime, "function keep(t) view, replay = t:t(), lf.capture(lf.fill, t, 1) end"));
  OK(runtime, call_with(runtime, "keep", tensor));
  OK(runtime, lf_revoke(runtime, tensor));
  assert_int_equal(releases, 1);
  free(values);
  FAILS(runtime, run(runtime, "view:sum()"), LF_ERROR_SCRIPT, "taken a tensor's memory back");
  FAILS(runtime, run(runtime, "replay()"), LF_ERROR_SCRIPT, "taken a tensor's memory back");
  OK(runtime, run(runtime, "view, replay = nil"));
  OK(runtime, lf_trim(runtime));
  assert_int_equal(releases, 1);
  FAILS(runtime, lf_revoke(runtime, evaluate_lua(runtime, "lf.ones{1}").tensor), LF_ERROR_ARGUMENT,
        "not the host's");
}

// Gives its argument's first element, the argument, and the result of the script's `inner`.
static lf_status inspect(lf_runtime *runtime, void *calls, const lf_value *arguments, int count,
                         lf_value results[LF_MAX_RESULTS]) {
  count_call(calls);
  if (count != 1 || arguments[0].type != LF_TYPE_TENSOR)
    return lf_raise(runtime, "needs one tensor, 100%s");
  assert_int_equal(lf_close(runtime), LF_ERROR_ARGUMENT);
  float value;
  lf_status status = lf_read(runtime, arguments[0].tensor, &value, sizeof value);
  results[0] = lf_number_value(value);
  results[1] = arguments[0];
  return status ? status : lf_call(runtime, "inner", arguments, 1, &results[2], 1);
}

static void scripts_call_the_host(void **state) {
  lf_runtime *runtime = *state;
  int calls = 0;
  OK(runtime, lf_register(runtime, "inspect", inspect, &calls));
  OK(runtime,
     run(runtime,
         "function inner(t) return t * 100 end\n"
         "local function f(x) local n, same, more = inspect(x + 1) return same + more + n end\n"
         "for _, g in ipairs{f, lf.fuse(f), coroutine.wrap(f)} do assert(g(lf.ones{1}):item() == "
         "204) end"));
  assert_int_equal(calls, 3);
  FAILS(runtime, run(runtime, "inspect(1)"), LF_ERROR_SCRIPT,
        "test:1: inspect: needs one tensor, 100%s");
  FAILS(runtime, run(runtime, "inner = error inspect(lf.ones{1})"), LF_ERROR_SCRIPT, "inspect: ");
  lf_memory_use use;
  OK(runtime, lf_trim(runtime));
  OK(runtime, lf_memory(runtime, &use));
  assert_int_equal(use.live, 0);
}

static void keep_text(void *kept, const char *text, size_t length) { strncat(kept, text, length); }

static void print_can_be_redirected(void **state) {
  lf_runtime *runtime = *state;
  char text[64] = "";
  OK(runtime, lf_set_print(runtime, keep_text, text));
  OK(runtime, run(runtime, "print(1, 'two', nil) print()"));
  assert_string_equal(text, "1\ttwo\tnil\n\n");
}

static void a_steady_loop_allocates_nothing(void **state) {
  lf_runtime *runtime = *state;
  OK(runtime, run(runtime, "local w = lf.ones{64, 64}\n"
                           "step = lf.fuse(function(x) x:copy(lf.linear(x, w):softmax(2)) end)"));
  lf_tensor x = evaluate_lua(runtime, "lf.ones{32, 64}").tensor;
  OK(runtime, call_with(runtime, "step", x));
  OK(runtime, lf_forbid_compiles(runtime, true));
  lf_memory_use before, after;
  OK(runtime, lf_trim(runtime));
  OK(runtime, call_with(runtime, "step", x));
  OK(runtime, lf_memory(runtime, &before));
  for (int frame = 0; frame < 20000; frame++) OK(runtime, call_with(runtime, "step", x));
  OK(runtime, lf_memory(runtime, &after));
  assert_int_equal(after.allocations, before.allocations);
  assert_int_equal(after.live, before.live);
  assert_true(after.bookkeeping < 2 * before.bookkeeping);
  OK(runtime, run(runtime, "function copy(x) step(x) return lf.empty{1 << 16} end"));
  for (int frame = 0; frame < 100; frame++) {
    lf_value argument = lf_tensor_value(x), result;
    OK(runtime, lf_call(runtime, "copy", &argument, 1, &result, 1));
    OK(runtime, lf_release(runtime, result.tensor));
    OK(runtime, lf_memory(runtime, frame < 3 ? &before : &after));
  }
  assert_int_equal(after.allocations, before.allocations);
  if (strcmp(evaluate_lua(runtime, "lf.device()").string, "cpu") != 0)
    FAILS(runtime, run(runtime, "lf.ones{3}:sin()"), LF_ERROR_SCRIPT, "forbidden compiles");
  OK(runtime, lf_forbid_compiles(runtime, false));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      WITH_RUNTIME(values_go_in_and_out),
      WITH_RUNTIME(errors_have_a_traceback),
      WITH_RUNTIME(wrong_arguments_are_refused),
      WITH_RUNTIME(scripts_write_through_strides),
      WITH_RUNTIME(overlap_of_two_wraps_is_judged_by_address),
      WITH_RUNTIME(memory_is_released_once_when_nothing_uses_it),
      WITH_RUNTIME(revoked_memory_is_never_touched),
      WITH_RUNTIME(scripts_call_the_host),
      WITH_RUNTIME(print_can_be_redirected),
      WITH_RUNTIME(a_steady_loop_allocates_nothing),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
