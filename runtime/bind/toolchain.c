// What building an extension needs of the system: a scratch folder, child processes, and the cache
// of compiled code. All of it comes with the grant for native code.
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bind/exports.h"
#include "bind/fields.h"
#include "core/cache_folder.h"
#include "core/disk_cache.h"
#include "core/toolkit.h"

static Call enter_granted(lua_State *L) {
  Call call = enter(L);
  require_grant(&call, GRANT_NATIVE);
  return call;
}

static void add_files(lua_State *L, const EmbeddedFile *files, const char *prefix) {
  for (; files->name; files++)
    if (strncmp(files->name, prefix, strlen(prefix)) == 0) set_text(L, files->name, files->text);
}

// Returns the nvcc to run, and the texts of the files that a build needs, by name.
static int toolchain(lua_State *L) {
  enter_granted(L);
  const Toolkit *owner;
  lua_pushstring(L, toolkit_nvcc(&owner));
  lua_newtable(L);
  add_files(L, EMBEDDED_EXTENSION, "");
  add_files(L, EMBEDDED_KERNELS, "user/");
  return 2;
}

// Takes a library's name, such as cublas. Returns the folder and the file of the one that belongs
// with that nvcc, or nothing. pip's wheels have only files that end in a version.
static int toolkit_library(lua_State *L) {
  enter_granted(L);
  enum { UNVERSIONED = 20 }; // and above any version
  const char *name = luaL_checkstring(L, 1);
  const Toolkit *owner;
  toolkit_nvcc(&owner);
  for (int i = 0; owner && i < owner->libraries.count; i++) {
    for (int version = UNVERSIONED; version > 0; version--) {
      const char *folder = owner->libraries.paths[i];
      char path[2 * PATH_MAX];
      snprintf(path, sizeof path, "%s/lib%.64s.so.%d", folder, name, version);
      if (version == UNVERSIONED) *strrchr(path, '.') = '\0';
      if (access(path, R_OK)) continue;
      lua_pushstring(L, folder);
      lua_pushstring(L, path + strlen(folder) + 1);
      return 2;
    }
  }
  return 0;
}

typedef struct {
  Resource resource;
  char path[PATH_MAX];
} Folder;

static int remove_entry(const char *path, const struct stat *facts, int type, struct FTW *place) {
  (void)facts, (void)type, (void)place;
  remove(path);
  return 0;
}

static void remove_folder(Resource *resource) {
  const char *path = ((Folder *)resource)->path;
  if (*path) nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

// Takes a folder's path. Returns a private one with a link `near` to that, and then its own path.
// It is removed when it is closed.
static int make_folder(lua_State *L) {
  Call call = enter_granted(L);
  Folder *folder = resource_push(&call, sizeof *folder, remove_folder);
  const char *base = secure_getenv("TMPDIR");
  char path[PATH_MAX], near[PATH_MAX];
  snprintf(path, sizeof path, "%s/lunafuse-XXXXXX", base && *base ? base : "/tmp");
  if (!mkdtemp(path) || !realpath(path, folder->path))
    raise_error(&call, "cannot make %s: %s; set TMPDIR", path, strerror(errno));
  const char *link = lua_pushfstring(L, "%s/near", folder->path);
  if (!realpath(luaL_checkstring(L, 1), near) || symlink(near, link))
    raise_error(&call, "cannot link to %s: %s", lua_tostring(L, 1), strerror(errno));
  lua_pop(L, 1);
  lua_pushstring(L, folder->path);
  return 2;
}

// Takes such a folder, and bytes by name.
static int write_files(lua_State *L) {
  Call call = enter(L);
  const Folder *folder = resource_argument(&call, 1, remove_folder);
  for (lua_pushnil(L); lua_next(L, 2); lua_pop(L, 1)) {
    size_t size;
    const char *bytes = lua_tolstring(L, -1, &size);
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder->path, lua_tostring(L, -2));
    make_parent_folders(path);
    FILE *file = fopen(path, "we");
    bool written = file && fwrite(bytes, 1, size, file) == size;
    if ((file && fclose(file)) || !written)
      raise_error(&call, "cannot write %s: %s", path, strerror(errno));
  }
  return 0;
}

typedef struct {
  Resource resource;
  pid_t id; // 0 once it has ended
} Process;

static void end_process(Resource *resource) {
  pid_t id = ((Process *)resource)->id;
  if (id && kill(id, SIGTERM) == 0) waitpid(id, NULL, 0);
}

static int start(Process *process, char **words, const char *log) {
  posix_spawn_file_actions_t files;
  int error = posix_spawn_file_actions_init(&files);
  if (error) return error;
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log, O_WRONLY | O_CREAT | O_TRUNC, 0600);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  error = posix_spawnp(&process->id, words[0], &files, NULL, words, environ);
  posix_spawn_file_actions_destroy(&files);
  if (error) process->id = 0;
  return error;
}

// Takes a command's words, and the file for what it prints. Returns the process, which is ended
// when it is closed; or nil and the reason.
static int spawn(lua_State *L) {
  Call call = enter_granted(L);
  if (call.runtime->compiles_forbidden) raise_error(&call, "the host has forbidden compiles");
  const char *log = luaL_checkstring(L, 2);
  int count;
  const char **words = push_texts(L, 1, &count);
  int error = start(resource_push(&call, sizeof(Process), end_process), (char **)words, log);
  if (!error) return 1;
  lua_pushnil(L);
  lua_pushstring(L, strerror(error));
  return 2;
}

// Its status is not given, as a host that ignores SIGCHLD has none: its files tell how it went.
static int has_ended(lua_State *L) {
  Call call = enter(L);
  Process *process = resource_argument(&call, 1, end_process);
  if (process->id && waitpid(process->id, NULL, WNOHANG)) process->id = 0;
  lua_pushboolean(L, !process->id);
  return 1;
}

// Returns a file's bytes, the nanosecond of its last change, and its one true path; or nothing.
static int read_built(lua_State *L) {
  enter_granted(L);
  char path[PATH_MAX];
  struct stat facts;
  if (!realpath(luaL_checkstring(L, 1), path) || stat(path, &facts)) return 0;
  luaL_Buffer text;
  char *room = luaL_buffinitsize(L, &text, (size_t)facts.st_size);
  FILE *file = fopen(path, "re");
  if (!file) return 0;
  size_t size = fread(room, 1, (size_t)facts.st_size, file);
  fclose(file);
  luaL_pushresultsize(&text, size);
  lua_pushinteger(L, facts.st_ctim.tv_sec * 1000000000 + facts.st_ctim.tv_nsec);
  lua_pushstring(L, path);
  return 3;
}

static CacheKey key_argument(lua_State *L) {
  size_t size;
  const char *text = luaL_checklstring(L, 1, &size);
  CacheKey key = {0};
  cache_key_add(&key, text, size);
  return key;
}

typedef struct {
  Resource resource;
  char *data;
} BinaryResource;

static void free_binary(Resource *resource) { free(((BinaryResource *)resource)->data); }

// Takes all that a binary depends on, as a string. Returns the binary, or nothing.
static int load_cached(lua_State *L) {
  Call call = enter_granted(L);
  CacheKey key = key_argument(L);
  BinaryResource *loaded = resource_push(&call, sizeof *loaded, free_binary);
  Binary binary;
  if (!disk_cache_load(key, &binary)) return 0;
  loaded->data = binary.data;
  lua_pushlstring(L, binary.data, binary.size);
  resource_release(&loaded->resource);
  return 1;
}

static int store_cached(lua_State *L) {
  enter_granted(L);
  Binary binary;
  binary.data = (char *)luaL_checklstring(L, 2, &binary.size);
  disk_cache_store(key_argument(L), &binary);
  return 0;
}

const Export TOOLCHAIN_INTERNALS[] = {
    {.name = "toolchain", .function = toolchain},
    {.name = "toolkit_library", .function = toolkit_library},
    {.name = "make_folder", .function = make_folder},
    {.name = "write_files", .function = write_files},
    {.name = "spawn", .function = spawn},
    {.name = "has_ended", .function = has_ended},
    {.name = "read_built", .function = read_built},
    {.name = "load_cached", .function = load_cached},
    {.name = "store_cached", .function = store_cached},
    {0},
};
