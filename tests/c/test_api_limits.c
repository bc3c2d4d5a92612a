// A faulty script cannot take its host down: grants, limits and the interrupt.
#include "host.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

#define EACH(item, list) for (const char *const *item = (list); *(item); (item)++)

static const char *const ENDLESS[] = {
    "while true do end",
    "while true do pcall(function() while true do end end) end",
    "return pcall(function() while true do end end)",
    "xpcall(function() while true do end end, function() while true do end end)",
    "xpcall(error, function() while true do end end)",
    "while true do coroutine.resume(coroutine.create(function() while true do end end)) end",
    "older()",
    "coroutine.wrap(loop_then_close)()",
    "stopped = coroutine.create(loop_then_close) coroutine.resume(stopped)",
    "local _ <close> = endless_close",
    "table.sort({3, 2, 1}, function() while true do end end)",
    "lf.fuse(function() local x = lf.ones{1} while true do x = x + 1 end end)()",
    "lf.capture(function() while true do end end)",
    "local a = lf.ones{999, 999} lf.fuse(function() while true do a:copy(a:matmul(a)) end end)()",
    NULL,
};

// A coroutine that is made before any limit is set must obey it too.
static lf_runtime *open_for_loops(lf_options options) {
  options.device = "cpu";
  lf_runtime *runtime = open_with(options);
  OK(runtime,
     run(runtime,
         "endless_close = setmetatable({}, {__close = function() while true do end end})\n"
         "function loop_then_close() local _ <close> = endless_close while true do end end\n"
         "older = coroutine.wrap(function() while true do end end)"));
  return runtime;
}

static void close_after_loops(lf_runtime *runtime) {
  OK(runtime, run(runtime, "assert(not coroutine.close(stopped))"));
  assert_still_works(runtime);
  lf_close(runtime);
}

static void the_time_limit_cannot_be_caught(void **state) {
  (void)state;
  lf_runtime *runtime = open_for_loops((lf_options){.interrupt_by_signal = true});
  OK(runtime, lf_set_time_limit(runtime, 0.02));
  EACH(code, ENDLESS) FAILS(runtime, run(runtime, *code), LF_ERROR_TIMEOUT, "time limit");
  OK(runtime, lf_set_time_limit(runtime, 0));
  close_after_loops(runtime);
}

static lf_runtime *interrupted;
static _Atomic bool keep_interrupting;

static void *interrupt_again_and_again(void *unused) {
  while (usleep(20000), keep_interrupting) lf_interrupt(interrupted);
  return unused;
}

static void another_thread_can_interrupt(void **state) {
  (void)state;
  interrupted = open_for_loops((lf_options){0});
  keep_interrupting = true;
  pthread_t thread;
  assert_int_equal(pthread_create(&thread, NULL, interrupt_again_and_again, NULL), 0);
  EACH(code, ENDLESS)
  FAILS(interrupted, run(interrupted, *code), LF_ERROR_INTERRUPTED, "interrupted");
  keep_interrupting = false;
  pthread_join(thread, NULL);
  OK(interrupted,
     run(interrupted, "stopped = stopped or coroutine.create(error) coroutine.resume(stopped)"));
  close_after_loops(interrupted);
}

static void interrupt_on_signal(int number) {
  (void)number;
  lf_interrupt(interrupted); // NOLINT(bugprone-signal-handler,cert-sig30-c): it promises to be safe
}

static void a_signal_handler_can_interrupt(void **state) {
  (void)state;
#ifdef __SANITIZE_THREAD__
  skip(); // it holds a signal back until the next call of the C library, and these loops make none
#endif
  interrupted = open_for_loops((lf_options){.interrupt_by_signal = true});
  signal(SIGALRM, interrupt_on_signal);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 20000}, {0, 20000}}, NULL);
  EACH(code, ENDLESS)
  FAILS(interrupted, run(interrupted, *code), LF_ERROR_INTERRUPTED, "interrupted");
  setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
  OK(interrupted,
     run(interrupted, "stopped = stopped or coroutine.create(error) coroutine.resume(stopped)"));
  close_after_loops(interrupted);
}

static void endless_recursion_is_an_error(void **state) {
  (void)state;
  static const char *const RECURSIONS[] = {
      "local function f() return 1 + f() end f()",
      "local f f = lf.fuse(function() return f() + 1 end) f()",
      "local function f() return coroutine.wrap(f)() end f()",
      "return setmetatable({}, {__index = function(t, k) return t[k] + 1 end}).x",
      NULL,
  };
  lf_runtime *runtime = open_with((lf_options){0});
  EACH(code, RECURSIONS) FAILS(runtime, run(runtime, *code), LF_ERROR_SCRIPT, "overflow");
  assert_still_works(runtime);
  lf_close(runtime);
}

static void the_memory_limit_covers_tensors_and_the_heap(void **state) {
  (void)state;
  static const char *const GREEDY[] = {
      "lf.zeros{1 << 23}",
      "local s = ('x'):rep(1 << 25)",
      "local t = {} for i = 1, 1e9 do t[i] = {} end",
      "local s = ('x'):rep(6 << 20) local t = lf.zeros{3 << 20}",
      "local t = {} for i = 1, 1e9 do t[i] = lf.empty{0} end",
      "local x = lf.ones{1} lf.capture(function() while true do x:fill(1) end end)",
      "lf.set_memory_limit() lf.zeros{1 << 23}",
      NULL,
  };
  lf_runtime *runtime = open_with((lf_options){0});
  OK(runtime, lf_set_memory_limit(runtime, 16 << 20));
  EACH(code, GREEDY) {
    FAILS(runtime, run(runtime, *code), LF_ERROR_MEMORY, "memory");
    OK(runtime,
       run(runtime, "for _ = 1, 50 do lf.empty{1 << 20} local s = ('x'):rep(1 << 20) end"));
  }
  FAILS(runtime, run(runtime, "while true do list = {list} end"), LF_ERROR_MEMORY, "memory");
  OK(runtime, run(runtime, "list = nil"));
  OK(runtime, run(runtime, "local s = ('x'):rep(1 << 20)"));
  FAILS(runtime, run(runtime, "lf.set_memory_limit(1 << 30)"), LF_ERROR_SCRIPT, "cannot raise");
  lf_close(runtime);
}

static void nothing_is_granted_by_default(void **state) {
  (void)state;
  lf_runtime *runtime = open_with((lf_options){0});
  OK(runtime,
     run(runtime,
         "assert(not (io or os or debug or package.loadlib or package.searchpath))\n"
         "for _, name in ipairs{'io', 'os', 'debug', 'core', 'luaunit'} do assert(not "
         "pcall(require, name), name) end\n"
         "assert(not load(string.dump(function() end), 'binary', 'b'))\n"
         "assert(load('return x', 'text', 't', {x = 1})() == 1 and load('return lf')() == lf)\n"
         "assert(type(getmetatable(lf.ones{1})) == 'string')"));
  static const char *const DENIED[] = {
      "dofile '/dev/null'",
      "loadfile '/dev/null'",
      "lf.load '/dev/null'",
      "lf.save('/dev/null', lf.ones{1})",
      "setmetatable({}, {__gc = false})",
      NULL,
  };
  EACH(code, DENIED) FAILS(runtime, run(runtime, *code), LF_ERROR_SCRIPT, "has not granted");
  lf_close(runtime);
}

static void each_grant_opens_its_own_door(void **state) {
  (void)state;
  static const struct {
    unsigned grant;
    const char *test;
  } DOORS[] = {{LF_GRANT_FILES, "io ~= nil"},
               {LF_GRANT_OS, "os ~= nil"},
               {LF_GRANT_NATIVE, "package.loadlib ~= nil"},
               {LF_GRANT_DEBUG, "debug ~= nil"},
               {LF_GRANT_DEBUG, "pcall(setmetatable, {}, {__gc = type})"}};
  for (unsigned grant = 1; grant < LF_GRANT_ALL; grant *= 2) {
    lf_runtime *runtime = open_with((lf_options){.grants = grant});
    for (size_t i = 0; i < sizeof DOORS / sizeof *DOORS; i++)
      assert_int_equal(evaluate_lua(runtime, DOORS[i].test).integer, grant == DOORS[i].grant);
    assert_false(evaluate_lua(runtime, "io ~= nil and io.popen ~= nil").integer);
    lf_close(runtime);
  }
}

static void a_granted_folder_is_all_that_can_be_read(void **state) {
  (void)state;
  char folder[] = "/tmp/lunafuse-test-XXXXXX", inside[64], code[96];
  assert_non_null(mkdtemp(folder));
  snprintf(code, sizeof code, "root = '%s'", folder);
  snprintf(inside, sizeof inside, "%s/in", folder);
  lf_runtime *trusted = open_with((lf_options){.grants = LF_GRANT_ALL});
  OK(trusted, run(trusted, code));
  OK(trusted, run(trusted, "assert(os.execute('cd ' .. root .. ' && mkdir in in2 && echo return 7 "
                           "| tee in/m.lua > in2/m.lua && ln -s ../in2/m.lua in/link.lua'))\n"
                           "lf.save(root .. '/in/t.npy', lf.ones{2})"));
  lf_runtime *runtime = open_with((lf_options){.readable_folder = inside});
  OK(runtime, run(runtime, code));
  OK(runtime, run(runtime, "assert(require 'm' == 7 and dofile(root .. '/in/m.lua') == 7 and "
                           "#lf.load(root .. '/in/t.npy') == 2)\n"
                           "assert(not pcall(require, 'link') and not pcall(lf.save, root .. "
                           "'/in/u.npy', lf.ones{1}))"));
  static const char *const OUTSIDE[] = {
      "dofile(root .. '/in2/m.lua')", "dofile(root .. '/in/../in2/m.lua')",
      "dofile(root .. '/in/link.lua')", "lf.load(root .. '/none.npy')", NULL};
  EACH(path, OUTSIDE)
  FAILS(runtime, run(runtime, *path), LF_ERROR_SCRIPT, "the folder that the host has granted");
  lf_close(runtime);
  OK(trusted, run(trusted, "assert(os.execute('rm -r ' .. root))"));
  lf_close(trusted);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_time_limit_cannot_be_caught),
      cmocka_unit_test(another_thread_can_interrupt),
      cmocka_unit_test(a_signal_handler_can_interrupt),
      cmocka_unit_test(endless_recursion_is_an_error),
      cmocka_unit_test(the_memory_limit_covers_tensors_and_the_heap),
      cmocka_unit_test(nothing_is_granted_by_default),
      cmocka_unit_test(each_grant_opens_its_own_door),
      cmocka_unit_test(a_granted_folder_is_all_that_can_be_read),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
