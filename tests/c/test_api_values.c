// Tables, functions and uploads across the API, and its versions.
#include "host.h"

static lf_value field(lf_runtime *runtime, lf_value table, const char *key) {
  lf_value value;
  OK(runtime, lf_get(runtime, table, lf_string_value(key), &value));
  return value;
}

static void set_global(lf_runtime *runtime, const char *name, lf_value value) {
  lf_value globals;
  OK(runtime, lf_globals(runtime, &globals));
  OK(runtime, lf_set(runtime, globals, lf_string_value(name), value));
  OK(runtime, lf_release_value(runtime, globals));
}

static size_t live_bytes(lf_runtime *runtime) {
  lf_memory_use use;
  OK(runtime, lf_trim(runtime));
  OK(runtime, lf_memory(runtime, &use));
  return use.live;
}

static void nested_tables_go_in_and_out(void **state) {
  lf_runtime *runtime = *state;
  lf_value config, shape, result, second;
  OK(runtime, lf_new_table(runtime, &config));
  OK(runtime, lf_new_table(runtime, &shape));
  for (int d = 1; d <= 2; d++)
    OK(runtime, lf_set(runtime, shape, lf_integer_value(d), lf_integer_value(d + 1)));
  OK(runtime, lf_set(runtime, config, lf_string_value("shape"), shape));
  OK(runtime, run(runtime, "function f(c) local t = lf.ones(c.shape):t()\n"
                           "  return {layer = {w = t, shape = t:shape()}, given = c} end"));
  OK(runtime, lf_call(runtime, "f", &config, 1, &result, 1));
  lf_value layer = field(runtime, result, "layer"), sizes = field(runtime, layer, "shape");
  assert_true(sizes.type == LF_TYPE_TABLE && sizes.length == 2);
  OK(runtime, lf_get(runtime, sizes, lf_integer_value(2), &second));
  assert_int_equal(second.integer, 2);
  assert_int_equal(field(runtime, result, "none").type, LF_TYPE_NIL);
  assert_true(field(runtime, result, "given").integer == config.integer);

  lf_value keys[2], values[2];
  size_t count;
  OK(runtime, lf_entries(runtime, layer, NULL, NULL, 0, &count));
  assert_int_equal(count, 2);
  OK(runtime, lf_entries(runtime, layer, keys, values, 2, &count));
  int w = strcmp(keys[1].string, "w") == 0;
  assert_string_equal(keys[!w].string, "shape");
  assert_true(values[w].type == LF_TYPE_TENSOR && values[!w].integer == sizes.integer);
  OK(runtime, lf_release_value(runtime, values[w]));
  OK(runtime, lf_release_value(runtime, result));
  assert_int_equal(live_bytes(runtime), 24);
  OK(runtime, lf_release_value(runtime, layer));
  assert_int_equal(live_bytes(runtime), 0);
}

static void functions_and_objects_can_be_kept(void **state) {
  lf_runtime *runtime = *state;
  lf_value chunk, made[2], copy, results[2], ten = lf_integer_value(10);
  int returned;
  OK(runtime, lf_compile(runtime,
                         "local n = ... return function() n = n + 1 return n, 'a', 'b' end,\n"
                         "  setmetatable({}, {__index = function(_, k) return k .. '!' end})",
                         "counter", &chunk));
  OK(runtime, lf_call_value(runtime, chunk, &ten, 1, made, 2, NULL));
  OK(runtime, lf_retain_value(runtime, made[0], &copy));
  OK(runtime, lf_release_value(runtime, made[0]));
  OK(runtime, lf_trim(runtime));
  for (int n = 11; n < 14; n++) {
    OK(runtime, lf_call_value(runtime, copy, NULL, 0, results, 2, &returned));
    assert_true(results[0].integer == n && *results[1].string == 'a' && returned == 3);
  }
  assert_int_equal(made[1].type, LF_TYPE_OBJECT);
  assert_string_equal(field(runtime, made[1], "hi").string, "hi!");
  FAILS(runtime, lf_compile(runtime, "= 1", "bad", &chunk), LF_ERROR_SCRIPT, "bad:1:");
}

static void wrong_handles_are_refused(void **state) {
  lf_runtime *runtime = *state, *other = open_with((lf_options){0});
  lf_value table = evaluate_lua(runtime, "{}"), function = evaluate_lua(runtime, "print"),
           tensor = evaluate_lua(runtime, "lf.ones{1}"), one = lf_integer_value(1), out;
  FAILS(other, lf_get(other, table, one, &out), LF_ERROR_ARGUMENT, "another runtime's");
  FAILS(runtime, lf_get(runtime, function, one, &out), LF_ERROR_ARGUMENT, "lf_get");
  FAILS(runtime, lf_set(runtime, table, (lf_value){0}, one), LF_ERROR_SCRIPT, "nil");
  FAILS(runtime, lf_call_value(runtime, table, NULL, 0, NULL, 0, NULL), LF_ERROR_ARGUMENT, "type");
  FAILS(runtime, lf_release(runtime, table.tensor), LF_ERROR_ARGUMENT, "not a tensor's");
  tensor.type = LF_TYPE_TABLE;
  FAILS(runtime, lf_get(runtime, tensor, one, &out), LF_ERROR_ARGUMENT, "a tensor's");
  OK(runtime, lf_release_value(runtime, function));
  FAILS(runtime, lf_release_value(runtime, function), LF_ERROR_ARGUMENT, "released");
  FAILS(runtime, lf_call_value(runtime, function, NULL, 0, NULL, 0, NULL), LF_ERROR_ARGUMENT,
        "released");
  FAILS(runtime, lf_return(runtime, &one, 1), LF_ERROR_ARGUMENT, "no host function");
  lf_close(other);
}

static void a_failure_gives_no_handles(void **state) {
  lf_runtime *runtime = *state;
  OK(runtime, run(runtime, "function f() local t = lf.ones{2} t:free() "
                           "return {lf.ones{4}, t}, lf.ones{8}, t end"));
  lf_value results[3], keys[2], values[2];
  size_t count;
  FAILS(runtime, lf_call(runtime, "f", NULL, 0, results, 3), LF_ERROR_SCRIPT, "freed");
  assert_int_equal(results[0].type, LF_TYPE_NIL);
  OK(runtime, lf_call(runtime, "f", NULL, 0, results, 1));
  FAILS(runtime, lf_entries(runtime, results[0], keys, values, 2, &count), LF_ERROR_SCRIPT,
        "freed");
  OK(runtime, lf_release_value(runtime, results[0]));
  assert_int_equal(live_bytes(runtime), 0);
}

// Takes a function and a table, and gives f(table.x) twelve times, then nil.
static lf_status apply(lf_runtime *runtime, void *context, const lf_value *arguments, int count,
                       lf_value results[LF_MAX_RESULTS]) {
  (void)context, (void)results;
  assert_int_equal(count, 2);
  lf_value x = field(runtime, arguments[1], "x"), all[13] = {0};
  lf_status status = lf_call_value(runtime, arguments[0], &x, 1, all, 1, NULL);
  for (int i = 1; i < 12; i++) all[i] = all[0];
  if (!status) status = lf_return(runtime, all, 13);
  lf_release_value(runtime, x);
  lf_release_value(runtime, all[0]);
  return status;
}

static void the_hosts_functions_are_values(void **state) {
  lf_runtime *runtime = *state;
  int releases = 0;
  lf_value function;
  OK(runtime, lf_new_function(runtime, "apply", apply, count_call, &releases, &function));
  set_global(runtime, "apply", function);
  OK(runtime, lf_release_value(runtime, function));
  OK(runtime,
     run(runtime, "local function f(x) local all = table.pack(apply(lf.relu, {x = x + 1}))\n"
                  "  assert(all.n == 13) return all[1] + all[12] end\n"
                  "for _, g in ipairs{f, lf.fuse(f), coroutine.wrap(f)} do\n"
                  "  assert(g(lf.ones{1}):item() == 4) end"));
  FAILS(runtime, run(runtime, "apply(error, {x = 'no'})"), LF_ERROR_SCRIPT, "test:1: apply: no");
  FAILS(runtime, run(runtime, "lf.capture(function() apply(type, {x = 1}) end)"), LF_ERROR_SCRIPT,
        "while capturing");
  assert_int_equal(live_bytes(runtime), 0);
  assert_int_equal(releases, 0);
  OK(runtime, run(runtime, "apply = nil"));
  OK(runtime, lf_trim(runtime));
  assert_int_equal(releases, 1);

  lf_runtime *other = open_with((lf_options){0});
  OK(other, lf_new_function(other, "apply", apply, count_call, &releases, &function));
  lf_close(other);
  assert_int_equal(releases, 2);
}

static void an_upload_is_a_copy(void **state) {
  lf_runtime *runtime = *state;
  int32_t numbers[] = {1, 2, 3, 4, 5, 6}, back[6];
  lf_buffer buffer = {.data = numbers, .dtype = LF_I32, .dims = 2, .shape = {3, 2}}, found;
  lf_tensor rows, columns;
  OK(runtime, lf_upload(runtime, &buffer, &rows));
  buffer.has_strides = buffer.strides[0] = 1;
  buffer.strides[1] = 3;
  OK(runtime, lf_upload(runtime, &buffer, &columns));
  memset(numbers, 0, sizeof numbers);
  OK(runtime, lf_describe(runtime, rows, &found));
  assert_string_equal(found.device, evaluate_lua(runtime, "lf.device()").string);
  OK(runtime, lf_read(runtime, rows, back, sizeof back));
  assert_memory_equal(back, ((int32_t[]){1, 2, 3, 4, 5, 6}), sizeof back);
  OK(runtime, lf_read(runtime, columns, back, sizeof back));
  assert_memory_equal(back, ((int32_t[]){1, 4, 2, 5, 3, 6}), sizeof back);
  set_global(runtime, "t", lf_tensor_value(rows));
  OK(runtime, run(runtime, "t:fill(9)"));
  assert_int_equal(numbers[0], 0);
  assert_int_equal(live_bytes(runtime), 48);
  OK(runtime, lf_upload(runtime, &(lf_buffer){.dims = 1}, &rows));
  FAILS(runtime, lf_upload(runtime, &(lf_buffer){0}, &rows), LF_ERROR_ARGUMENT, "lf_upload");
  assert_int_equal(rows, 0);
}

static void collecting_gives_lent_memory_back(void **state) {
  lf_runtime *runtime = *state;
  static float values[1 << 20];
  int releases = 0;
  lf_buffer buffer = {.data = values, .device = "cpu", .dims = 1, .shape = {1 << 20}};
  static const char *const SCRIPTS[] = {"function f(t) end",
                                        "function f(t) for _ = 1, 3 do collectgarbage() end end"};
  for (int i = 0; i < 2; i++) {
    lf_value argument = {.type = LF_TYPE_TENSOR};
    OK(runtime, run(runtime, SCRIPTS[i]));
    OK(runtime, lf_wrap(runtime, &buffer, count_call, &releases, &argument.tensor));
    OK(runtime, lf_call(runtime, "f", &argument, 1, NULL, 0));
    OK(runtime, lf_release_value(runtime, argument));
    OK(runtime, lf_collect(runtime));
    assert_int_equal(releases, i + 1);
  }
}

static int stop_at_the_second(void *polls) { return ++*(int *)polls == 2; }

static void a_poll_can_interrupt(void **state) {
  lf_runtime *runtime = *state;
  int polls = 0;
  OK(runtime, lf_set_poll(runtime, stop_at_the_second, &polls));
  FAILS(runtime, run(runtime, "while true do pcall(string.rep, 'x', 9) end"), LF_ERROR_INTERRUPTED,
        "interrupted");
  assert_int_equal(polls, 2);
  OK(runtime, lf_set_poll(runtime, NULL, NULL));
}

static void a_newer_host_is_refused(void **state) {
  (void)state;
  lf_runtime *runtime;
  assert_int_equal(lf_api_version(), LF_API_VERSION);
  FAILS(NULL, lf_open_version(LF_API_VERSION + 1, NULL, &runtime), LF_ERROR_ARGUMENT,
        "needs version");
  assert_null(runtime);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      WITH_RUNTIME(nested_tables_go_in_and_out),
      WITH_RUNTIME(functions_and_objects_can_be_kept),
      WITH_RUNTIME(wrong_handles_are_refused),
      WITH_RUNTIME(a_failure_gives_no_handles),
      WITH_RUNTIME(the_hosts_functions_are_values),
      WITH_RUNTIME(an_upload_is_a_copy),
      WITH_RUNTIME(collecting_gives_lent_memory_back),
      WITH_RUNTIME(a_poll_can_interrupt),
      cmocka_unit_test(a_newer_host_is_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
