// Granted folders, and reloading. The tests work in a scratch folder.
#include "host.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void save(const char *path, const char *text) {
  FILE *file = fopen(path, "w");
  assert_non_null(file);
  fputs(text, file);
  assert_int_equal(fclose(file), 0);
}

// As in the Hugging Face cache: a snapshot's files are links to blobs.
static void a_link_is_followed_only_into_a_granted_folder(void **state) {
  (void)state;
  lf_runtime *trusted = open_with((lf_options){.grants = LF_GRANT_ALL});
  OK(trusted,
     run(trusted, "lf.save('blob.safetensors', {w = lf.ones{3}})\n"
                  "assert(os.execute [[mkdir -p scripts hub/blobs hub/snapshots/1 &&\n"
                  "  mv blob.safetensors hub/blobs/a1 && echo return 7 > hub/blobs/b2 &&\n"
                  "  echo return 8 > scripts/m.lua && ln -s ../hub scripts/away &&\n"
                  "  ln -s ../../blobs/a1 hub/snapshots/1/model.safetensors &&\n"
                  "  ln -s ../../blobs/b2 hub/snapshots/1/config.lua &&\n"
                  "  echo '{\"weight_map\": {\"w\": \"away/blobs/a1\"}}' > scripts/index.json &&\n"
                  "  ln -s blobs/a1 hub/hidden.npy]])"));
  lf_close(trusted);
  lf_runtime *runtime = open_with((lf_options){.readable_folder = "scripts"});
  OK(runtime, lf_grant_folder(runtime, "hub/snapshots/1"));
  const char *load = "assert(#lf.load('hub/snapshots/1/model.safetensors').w == 3)";
  FAILS(runtime, run(runtime, load), LF_ERROR_SCRIPT,
        "hub/snapshots/1/model.safetensors is a link to ../../blobs/a1");
  FAILS(runtime, run(runtime, "require 'config'"), LF_ERROR_SCRIPT, "config.lua is a link to");
  FAILS(runtime, run(runtime, "dofile 'scripts/away/blobs/b2'"), LF_ERROR_SCRIPT,
        "scripts/away is a link to ../hub");
  const char *load_index = "assert(#lf.load('scripts/index.json').w == 3)";
  FAILS(runtime, run(runtime, load_index), LF_ERROR_SCRIPT, "scripts/away is a link to ../hub");
  FAILS(runtime, run(runtime, "lf.load 'hub/hidden.npy'"), LF_ERROR_SCRIPT, "is not a file in");

  OK(runtime, lf_grant_folder(runtime, "hub/blobs"));
  OK(runtime, run(runtime, load));
  OK(runtime, run(runtime, load_index));
  OK(runtime, run(runtime, "assert(require 'config' == 7 and require 'm' == 8)"));
  FAILS(runtime, run(runtime, "lf.save('hub/blobs/t.npy', lf.ones{1})"), LF_ERROR_SCRIPT,
        "granted");
  FAILS(runtime, lf_grant_folder(runtime, "none"), LF_ERROR_ARGUMENT, "No such file");
  FAILS(runtime, lf_grant_folder(runtime, "hub/blobs/a1"), LF_ERROR_ARGUMENT, "Not a directory");
  lf_close(runtime);
}

static const char FIRST[] = "local helper, count = require 'helper', 0\n"
                            "model = model or {weights = lf.ones{2}, settings = {scale = 1}}\n"
                            "function bump() count = count + 100 end\n"
                            "step = lf.fuse(function()\n"
                            "  return helper.value + count + model.settings.scale end)\n";

static void reload_with(unsigned grants) {
  lf_runtime *runtime = open_with((lf_options){.grants = grants, .readable_folder = "."});
  save("helper.lua", "return {value = 10}");
  save("main.lua", FIRST);
  OK(runtime, lf_reload(runtime, "main.lua"));
  OK(runtime, run(runtime, "weights = model.weights"));
  OK(runtime, lf_set_time_limit(runtime, 0.3));
  OK(runtime, lf_set_memory_limit(runtime, 4 << 20));

  save("helper.lua", "return {value = 20}");
  static const struct {
    const char *code;
    lf_status status;
  } ENDINGS[] = {{"error 'no'", LF_ERROR_SCRIPT},
                 {"x = = 1", LF_ERROR_SCRIPT},
                 {"require 'missing'", LF_ERROR_SCRIPT},
                 {"while true do end", LF_ERROR_TIMEOUT},
                 {"for i = 1, 1e9 do added[i] = ('x'):rep(1 << 17) end", LF_ERROR_MEMORY}};
  for (size_t i = 0; i < sizeof ENDINGS / sizeof *ENDINGS; i++) {
    char code[512];
    snprintf(code, sizeof code,
             "require 'helper' bump() step, bump, added = print, nil, {}\n"
             "model.settings.scale, model.weights = 5, nil setmetatable(model, {}) %s",
             ENDINGS[i].code);
    save("main.lua", code);
    FAILS(runtime, lf_reload(runtime, "main.lua"), ENDINGS[i].status, "");
    OK(runtime, run(runtime, "assert(step() == 11 and bump and not added and not "
                             "getmetatable(model) and require('helper').value == 10)"));
  }
  FAILS(runtime, lf_reload(runtime, "none.lua"), LF_ERROR_SCRIPT, "none.lua");

  save("main.lua", FIRST);
  OK(runtime, lf_reload(runtime, "main.lua"));
  OK(runtime, run(runtime, "assert(step() == 21 and rawequal(weights, model.weights) and "
                           "require 'lunafuse' == lf)"));
  lf_close(runtime);
}

static void a_reload_is_all_or_nothing(void **state) {
  (void)state;
  reload_with(0);
  reload_with(LF_GRANT_FILES);
  reload_with(LF_GRANT_ALL);
}

static char folder[] = "/tmp/lunafuse-test-XXXXXX";

static int enter_folder(void **state) {
  (void)state;
  return !mkdtemp(folder) || chdir(folder);
}

static int remove_folder(void **state) {
  (void)state;
  lf_runtime *trusted = open_with((lf_options){.grants = LF_GRANT_ALL});
  char code[96];
  snprintf(code, sizeof code, "assert(os.execute 'rm -r %s')", folder);
  return run(trusted, code) | lf_close(trusted);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_link_is_followed_only_into_a_granted_folder),
      cmocka_unit_test(a_reload_is_all_or_nothing),
  };
  return cmocka_run_group_tests(tests, enter_folder, remove_folder);
}
