// Runs out of Lua memory at each allocation in turn during a save and a load. Nothing may leak.
#include <dirent.h>
#include <lauxlib.h>
#include <lualib.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

#include "lunafuse.h"

static long allocations_left = -1; // negative for no limit

static void *allocate(void *context, void *block, size_t old_size, size_t size) {
  (void)context;
  if (size == 0) {
    free(block);
    return NULL;
  }
  bool grows = !block || size > old_size;
  if (grows && allocations_left == 0) return NULL;
  if (grows && allocations_left > 0) allocations_left--;
  return realloc(block, size);
}

static int entries_in(const char *path) {
  DIR *folder = opendir(path);
  assert_non_null(folder);
  int count = 0;
  while (folder && readdir(folder)) count++;
  if (folder) closedir(folder);
  return count;
}

static void run(lua_State *L, const char *code) {
  if (luaL_dostring(L, code)) fail_msg("%s", lua_tostring(L, -1));
}

static void fail_each_allocation(lua_State *L, const char *code) {
  run(L, code);
  run(L, "lf.trim() live = lf.memory().live");
  int descriptors = entries_in("/proc/self/fd"), files = entries_in("."), outcome;
  long failures = 0;
  do {
    assert_int_equal(luaL_loadstring(L, code), LUA_OK);
    allocations_left = failures++;
    outcome = lua_pcall(L, 0, 0, 0);
    allocations_left = -1;
    lua_settop(L, 0);
    run(L, "lf.trim() assert(lf.memory().live == live)");
    assert_int_equal(entries_in("/proc/self/fd"), descriptors);
    assert_int_equal(entries_in("."), files);
  } while (outcome == LUA_ERRMEM);
  assert_int_equal(outcome, LUA_OK);
  assert_true(failures > 5);
}

static void test_nothing_leaks(void **state) {
  (void)state;
  char folder[] = "/tmp/lunafuse-XXXXXX";
  assert_non_null(mkdtemp(folder));
  assert_int_equal(chdir(folder), 0);
  lua_State *L = lua_newstate(allocate, NULL);
  luaL_openlibs(L);
  luaL_requiref(L, "lf", luaopen_lunafuse, 1);
  run(L,
      "t = lf.ones({ 2, 3 }):t()\n"
      "function both(path, value) lf.save(path, value) return lf.load(path, {dtype = 'f64'}) end");
  fail_each_allocation(L, "both('x.npy', t)");
  fail_each_allocation(L, "both('x.npz', { first = t, second = t })");
  fail_each_allocation(L, "lf.fuse(both)('x.safetensors', { first = t, second = t })");
  run(L, "assert(os.remove 'x.npy' and os.remove 'x.npz' and os.remove 'x.safetensors')");
  lua_close(L);
  assert_int_equal(rmdir(folder), 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(test_nothing_leaks)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
