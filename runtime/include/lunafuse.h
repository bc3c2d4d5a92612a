/* lunafuse: runs Lua scripts that compute on a GPU or the CPU.
 *
 * Errors: a call that can fail returns an lf_status, and lf_error then has the message.
 * Ownership: strings that are passed in are not kept. A returned string belongs to the runtime and
 * lasts until the next call on it.
 * Threads: a runtime is used by one thread at a time. Different runtimes are independent.
 */
#ifndef LUNAFUSE_H
#define LUNAFUSE_H

#ifdef __cplusplus
extern "C" {
#endif

#define LF_API __attribute__((visibility("default")))

typedef struct lf_runtime lf_runtime;

typedef enum {
  LF_OK,
  LF_ERROR_ARGUMENT, /* the host passed something wrong */
  LF_ERROR_SCRIPT,   /* the script did not compile, or raised */
  LF_ERROR_MEMORY,
  LF_ERROR_DEVICE /* a device cannot be used */
} lf_status;

typedef struct {
  const char
      *device; /* "auto", "cpu", "cuda" or "cuda:N"; NULL for LUNAFUSE_DEVICE, or else auto */
} lf_options;

LF_API const char *lf_version(void);

/* `options` may be NULL. A GPU that is asked for by name is started now, and otherwise on first
 * use. On failure *runtime is NULL, and lf_error(NULL) has the message. */
LF_API lf_status lf_open(const lf_options *options, lf_runtime **runtime);
LF_API void lf_close(lf_runtime *runtime);
LF_API const char *lf_error(const lf_runtime *runtime);

/* Sets the global `arg` as the lua command does: argv[script] becomes arg[0]. */
LF_API lf_status lf_set_arguments(lf_runtime *runtime, int argc, char *const *argv, int script);
/* `name` stands for the code in messages. */
LF_API lf_status lf_run_string(lf_runtime *runtime, const char *code, const char *name);
/* Runs a file, or with a NULL path the standard input. Its `...` is arg[1] onwards. */
LF_API lf_status lf_run_file(lf_runtime *runtime, const char *path);

/* How many experiments have ended with a result that is not ok. */
LF_API int lf_failed_experiments(const lf_runtime *runtime);
/* Lines on the versions and the devices, with the reason for any GPU that cannot be used. */
LF_API const char *lf_info(lf_runtime *runtime);

/* Opens the module in a host's own Lua 5.4 state; pass it to luaL_requiref. */
struct lua_State;
LF_API int luaopen_lunafuse(struct lua_State *state);

#ifdef __cplusplus
}
#endif
#endif
