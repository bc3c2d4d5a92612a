// Experiments in a host, which may grant nothing.
#include "host.h"

#define EXPERIMENT(more)                                                                           \
  "lf.experiment{name = 'e', inputs = function() return lf.randn{20} end, reference = "            \
  "lf.exp, " more "}"

static void count_line(void *counter, const char *text, size_t length) {
  (void)text, (void)length;
  count_call(counter);
}

static void test_experiments_and_tuning_need_no_grant(void **state) {
  (void)state;
  int printed = 0;
  lf_runtime *runtime = open_with((lf_options){0});
  OK(runtime, lf_set_print(runtime, count_line, &printed));
  OK(runtime, run(runtime, "assert(" EXPERIMENT("candidates = {right = lf.exp}") ".ok)"));
  OK(runtime, run(runtime, EXPERIMENT("candidates = {wrong = lf.abs}")));
  OK(runtime,
     run(runtime,
         "assert(lf.tune{name = 't', inputs = function() return lf.randn{20} end, "
         "reference = lf.exp, params = {f = {lf.exp}}, build = function(p) return p.f end})"));
  assert_int_equal(lf_failed_experiments(runtime), 1);
  assert_true(printed > 0);
  lf_close(runtime);
}

static void test_kernels_and_files_need_grants(void **state) {
  (void)state;
  lf_runtime *runtime = open_with((lf_options){0});
  FAILS(runtime, run(runtime, "lf.kernel{source = '', name = 'k'}"), LF_ERROR_SCRIPT, "granted");
  FAILS(runtime, run(runtime, EXPERIMENT("candidates = {right = lf.exp}, previous = 'old.json'")),
        LF_ERROR_SCRIPT, "granted");
  lf_experiment_options options = {.reports = (const char *[]){"new.json", NULL}};
  FAILS(runtime, lf_configure_experiments(runtime, &options), LF_ERROR_ARGUMENT, "granted");
  lf_close(runtime);
  runtime = open_with((lf_options){.grants = LF_GRANT_CUDA_SOURCE});
  FAILS(runtime, run(runtime, "lf.kernel{file = 'k.cu', name = 'k'}"), LF_ERROR_SCRIPT, "granted");
  FAILS(runtime, run(runtime, "lf.extension{source = ''}"), LF_ERROR_SCRIPT, "native code");
  lf_close(runtime);
}

static void test_an_experiment_does_not_catch_the_hosts_limit(void **state) {
  (void)state;
  lf_runtime *runtime = open_with((lf_options){0});
  OK(runtime, lf_set_time_limit(runtime, 0.05));
  FAILS(runtime,
        run(runtime, EXPERIMENT("candidates = {endless = function() while true do end end}")),
        LF_ERROR_TIMEOUT, "time limit");
  OK(runtime, lf_set_time_limit(runtime, 0));
  assert_still_works(runtime);
  lf_close(runtime);
}

static void test_a_candidates_timeout_stops_only_that_candidate(void **state) {
  (void)state;
  lf_runtime *runtime = open_with((lf_options){.device = "cpu"});
  OK(runtime, run(runtime, "function endless() while true do end end"));
  OK(runtime, run(runtime, "result = " EXPERIMENT("timeout = 0.2, candidates = {c = lf.exp, "
                                                  "a = function() while true do pcall(endless) end "
                                                  "end, b = coroutine.wrap(endless)}")));
  OK(runtime, run(runtime, "local a, b, c = table.unpack(result.rows)\n"
                           "assert(a.reason:find 'timeout' and b.reason:find 'timeout')\n"
                           "assert(c.verdict == 'pass')"));
  lf_close(runtime);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(test_experiments_and_tuning_need_no_grant),
      cmocka_unit_test(test_kernels_and_files_need_grants),
      cmocka_unit_test(test_an_experiment_does_not_catch_the_hosts_limit),
      cmocka_unit_test(test_a_candidates_timeout_stops_only_that_candidate),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
