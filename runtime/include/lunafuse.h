/* lunafuse: runs Lua scripts that compute on a GPU or the CPU. For C99 and C++.
 *
 * Errors. A call that can fail returns an lf_status, and lf_error then has the message. The runtime
 * stays usable, except that after a GPU fault all work on that GPU fails. The library never exits
 * or aborts, installs no signal handler and leaves the locale alone. Its one message of its own is
 * a line on stderr, once a process, if the device "auto" has to pass over a GPU that cannot be
 * used.
 *
 * Ownership. Strings, arrays and structs that are passed in are not kept. A string that comes out
 * lasts until the next call on its runtime. Each handle that comes out, of a tensor, a table, a
 * function or an object, is yours to release, except the arguments of a host function. A released
 * handle is an error to use, never a crash.
 *
 * Threads. A runtime is used by one thread at a time, and may move between threads. Runtimes are
 * independent of each other. A thread needs 1 MiB of stack.
 * Only lf_interrupt and DLPack deleters may be called at any time.
 * A process that is forked after it has used a GPU cannot use one in the child.
 *
 * Streams. A runtime uses each GPU's primary context and one stream, its own or yours. Calls queue
 * work and return; they wait only where that is said, or when a script reads a value or indexes by
 * a tensor. The calling thread's current context is left as it was found. You may be capturing a
 * CUDA graph on another stream meanwhile, except during lf_close, which may wait for the whole GPU.
 *
 * Callbacks return normally: no longjmp and no C++ exception may leave one.
 *
 * Versions. A program keeps compiling with later headers, and keeps running on later libraries
 * without being rebuilt. LF_API_VERSION rises with each release that adds to this file. Functions
 * stay as they are. Enums gain values only at their ends, so give a switch a default. lf_value and
 * lf_buffer never change. The other structs gain members only at their ends, where zero means the
 * old behaviour: lf_open passes on the version that you compiled with, and the library touches only
 * the members which that version had.
 */
#ifndef LUNAFUSE_H
#define LUNAFUSE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define LF_API __attribute__((visibility("default")))

#define LF_API_VERSION 2

typedef struct lf_runtime lf_runtime;

typedef enum {
  LF_OK,
  LF_ERROR_ARGUMENT, /* the host passed something wrong */
  LF_ERROR_SCRIPT,   /* the script did not compile, or raised */
  LF_ERROR_MEMORY,
  LF_ERROR_DEVICE, /* a device cannot be used, or has failed */
  LF_ERROR_TIMEOUT,
  LF_ERROR_INTERRUPTED
} lf_status;

/* The library's release, and its LF_API_VERSION. */
LF_API const char *lf_version(void);
LF_API int lf_api_version(void);

/* ---- Runtimes ---- */

/* A script can compute and print, and do nothing else that is not granted. */
enum {
  LF_GRANT_FILES = 1,       /* reading and writing any file */
  LF_GRANT_CUDA_SOURCE = 2, /* lf.kernel, whose code can reach any memory of the GPU */
  LF_GRANT_OS = 4,          /* the os library and io.popen: the environment, commands, exit */
  LF_GRANT_NATIVE = 8,      /* native modules, and lf.extension */
  LF_GRANT_DEBUG = 16,      /* the debug library, __gc and binary chunks, which defeat any limit */
  LF_GRANT_ALL = 31
};

/* Start from all zeros, which are the defaults. */
typedef struct {
  const char
      *device; /* "auto", "cpu", "cuda" or "cuda:N"; NULL for LUNAFUSE_DEVICE, or else auto */
  unsigned grants;
  const char *readable_folder; /* as for lf_grant_folder */
  /* Not zero: lf_interrupt is called only by a signal handler on the thread that runs the script.
   * The runtime then need not poll, and plain Lua code runs about twice as fast. */
  int interrupt_by_signal;
} lf_options;

/* `options` may be NULL. A GPU that is asked for by name is started now, and otherwise on first
 * use. On failure *runtime is NULL, and lf_error(NULL) has the message. */
LF_API lf_status lf_open(const lf_options *options, lf_runtime **runtime);
#define lf_open(...) lf_open_version(LF_API_VERSION, __VA_ARGS__)
/* For bindings that cannot use the macro; the function lf_open stands for version 1. A version that
 * is newer than the library's is refused. */
LF_API lf_status lf_open_version(int api_version, const lf_options *options, lf_runtime **runtime);
/* Lets scripts read the files in one more folder, and require them as modules. A link may lead only
 * into a folder that is granted too. */
LF_API lf_status lf_grant_folder(lf_runtime *runtime, const char *path);
/* Waits for queued work and releases everything but exported tensors. Fails only in a callback. */
LF_API lf_status lf_close(lf_runtime *runtime);
/* The message of the last failure, with the Lua traceback if a script raised. */
LF_API const char *lf_error(const lf_runtime *runtime);
/* Lines on the versions and the devices, with the reason for any GPU that cannot be used. */
LF_API const char *lf_info(lf_runtime *runtime);

/* Sends what a script prints to `print`, a line at a time with its newline; NULL for stdout. */
typedef void (*lf_print_function)(void *context, const char *text, size_t length);
LF_API lf_status lf_set_print(lf_runtime *runtime, lf_print_function print, void *context);

/* ---- Limits ---- */

/* On tensors and the Lua heap together; wrapped memory is not counted. 0 lifts it. */
LF_API lf_status lf_set_memory_limit(lf_runtime *runtime, size_t bytes);
/* On each later call that runs a script. 0 lifts it. */
LF_API lf_status lf_set_time_limit(lf_runtime *runtime, double seconds);
/* Stops the script that is running, if there is one; it cannot catch this. Safe from any thread and
 * from a signal handler. A kernel or a C function that has begun runs to its end first, and
 * the writes that a fused function still had pending are dropped. */
LF_API void lf_interrupt(lf_runtime *runtime);
/* Has `poll` called about ten times a second while a script runs, on its thread. A result that is
 * not zero acts as lf_interrupt does. It must not call the runtime. NULL takes it away. */
LF_API lf_status lf_set_poll(lf_runtime *runtime, int (*poll)(void *context), void *context);
/* While this is on, work that needs a kernel that is not loaded yet fails, and does not stall.
 * Each lf_call also starts by freeing the tensors that the last one dropped, to reuse them. */
LF_API lf_status lf_forbid_compiles(lf_runtime *runtime, int forbid);

typedef struct {
  size_t live, peak, cached; /* bytes of tensors, as lf.memory gives them */
  size_t bookkeeping;        /* bytes of the Lua heap, and of what else the limit counts */
  size_t allocations;        /* how many times a device has been asked for memory */
} lf_memory_use;
LF_API lf_status lf_memory(lf_runtime *runtime, lf_memory_use *use);
/* Frees the tensors that scripts have dropped, waits, and gives cached memory back. */
LF_API lf_status lf_trim(lf_runtime *runtime);
/* Frees the tensors that the latest calls have dropped, so that lent memory comes back soon. It is
 * cheap enough to follow every call, and never waits, but may leave some for lf_trim. */
LF_API lf_status lf_collect(lf_runtime *runtime);

/* ---- Streams: each is a cudaStream_t or CUstream of the default device ---- */

/* Queues later work on `stream`, after all that is queued so far. NULL is CUDA's legacy stream. The
 * stream must outlive its use here. On the CPU this does nothing. */
LF_API lf_status lf_set_stream(lf_runtime *runtime, void *stream);
LF_API lf_status lf_get_stream(lf_runtime *runtime, void **stream);
/* Waits for all queued work. */
LF_API lf_status lf_sync(lf_runtime *runtime);

/* ---- Tensors ---- */

typedef uint64_t lf_tensor; /* a handle, of one runtime; never 0 */

typedef enum {
  LF_F32,
  LF_F64,
  LF_F16,
  LF_BF16,
  LF_I64,
  LF_I32,
  LF_U8,
  LF_BOOL,
  LF_I8,
  LF_F8_E4M3, /* PyTorch's float8_e4m3fn */
  LF_F8_E5M2
} lf_dtype;

#define LF_MAX_DIMS 8

typedef struct {
  void *data;         /* the first element, aligned to its size */
  const char *device; /* where it is; for lf_wrap, NULL is the runtime's default device */
  lf_dtype dtype;
  int dims;
  int64_t shape[LF_MAX_DIMS];
  int has_strides;              /* 0: row-major */
  int64_t strides[LF_MAX_DIMS]; /* in elements, not negative */
  int read_only;
} lf_buffer;

/* Makes a tensor of your memory, with no copy. Keep the memory until `release` (which may be NULL)
 * is called: once, during some later call on this runtime, when no handle, script or queued work
 * uses it. It must not call the runtime. On failure it is not called. */
LF_API lf_status lf_wrap(lf_runtime *runtime, const lf_buffer *buffer,
                         void (*release)(void *context), void *context, lf_tensor *tensor);
/* Takes wrapped memory back now: waits, calls its `release`, and releases the handle. A script that
 * still has the tensor, or a view of it, gets an error when it uses it. */
LF_API lf_status lf_revoke(lf_runtime *runtime, lf_tensor tensor);
/* A second handle to the same tensor. */
LF_API lf_status lf_retain(lf_runtime *runtime, lf_tensor tensor, lf_tensor *another);
LF_API lf_status lf_release(lf_runtime *runtime, lf_tensor tensor);
/* Where a tensor is. Its memory stays valid, in the order of the runtime's stream, while you hold
 * the handle. */
LF_API lf_status lf_describe(lf_runtime *runtime, lf_tensor tensor, lf_buffer *buffer);
/* Waits, and copies the elements in row-major order to host memory of exactly their size. */
LF_API lf_status lf_read(lf_runtime *runtime, lf_tensor tensor, void *data, size_t bytes);
/* Makes a new tensor on buffer->device, with a copy of the host memory at buffer->data. That memory
 * may be used again on return. */
LF_API lf_status lf_upload(lf_runtime *runtime, const lf_buffer *buffer, lf_tensor *tensor);

struct DLManagedTensorVersioned;
/* Takes a DLPack 1.x tensor over, even on failure. Its producer must have ordered its work before
 * the stream that lf_get_stream gives. */
LF_API lf_status lf_from_dlpack(lf_runtime *runtime, struct DLManagedTensorVersioned *managed,
                                lf_tensor *tensor);
/* The same for memory that its allocator hands out again only in the order of the runtime's stream,
 * as PyTorch's does. The deleter is then called without waiting for queued work, which saves an
 * event for each tensor. Nor is the driver asked whether the address is the device's. */
LF_API lf_status lf_from_dlpack_in_stream(lf_runtime *runtime,
                                          struct DLManagedTensorVersioned *managed,
                                          lf_tensor *tensor);
/* Exports a tensor for use on `stream`, which is made to wait for it. The export outlives the
 * handle and the runtime; call its deleter once, from any thread. The stream must last until the
 * first call on the runtime after that. */
LF_API lf_status lf_to_dlpack(lf_runtime *runtime, lf_tensor tensor, void *stream,
                              struct DLManagedTensorVersioned **managed);

/* ---- Values ---- */

typedef enum {
  LF_TYPE_NIL,
  LF_TYPE_BOOLEAN,
  LF_TYPE_INTEGER,
  LF_TYPE_NUMBER,
  LF_TYPE_STRING,
  LF_TYPE_TENSOR,
  LF_TYPE_TABLE,
  LF_TYPE_FUNCTION,
  LF_TYPE_OBJECT /* a table with a metatable, a coroutine or a userdata */
} lf_type;

/* The value of a table, a function or an object is its handle, and refers to the script's own. When
 * it comes out, `integer` tells it from every other that is alive, and `length` is a table's #. */
typedef struct {
  lf_type type;
  int64_t integer;    /* also a boolean, as 0 or 1 */
  double number;      /* also set for an integer that comes out */
  const char *string; /* one that comes out ends with a NUL, and may have others */
  size_t length;
  lf_tensor tensor; /* also holds the other kinds of handle */
} lf_value;

LF_API lf_value lf_boolean_value(int boolean);
LF_API lf_value lf_integer_value(int64_t integer);
LF_API lf_value lf_number_value(double number);
LF_API lf_value lf_string_value(const char *string);
LF_API lf_value lf_tensor_value(lf_tensor tensor);
/* As lf_retain and lf_release, for a value of any type. One that is no handle needs neither. */
LF_API lf_status lf_retain_value(lf_runtime *runtime, lf_value value, lf_value *another);
LF_API lf_status lf_release_value(lf_runtime *runtime, lf_value value);

/* ---- Tables ---- */

LF_API lf_status lf_new_table(lf_runtime *runtime, lf_value *table);
/* The table of the scripts' globals. */
LF_API lf_status lf_globals(lf_runtime *runtime, lf_value *table);
/* table[key] in Lua, so they work on objects too. */
LF_API lf_status lf_get(lf_runtime *runtime, lf_value table, lf_value key, lf_value *value);
LF_API lf_status lf_set(lf_runtime *runtime, lf_value table, lf_value key, lf_value value);
/* Sets *count to the number of a table's entries. If they fit in `capacity`, it also gives all the
 * keys and values, in no fixed order. It ignores a metatable. */
LF_API lf_status lf_entries(lf_runtime *runtime, lf_value table, lf_value *keys, lf_value *values,
                            size_t capacity, size_t *count);

/* ---- Scripts ---- */

/* `name` stands for the code in messages. */
LF_API lf_status lf_run_string(lf_runtime *runtime, const char *code, const char *name);
/* Runs a file, or with a NULL path the standard input. Its `...` is arg[1] onwards. */
LF_API lf_status lf_run_file(lf_runtime *runtime, const char *path);
/* The same, but modules that were required from files are loaded afresh, and it is all or nothing:
 * if it fails, every table and variable that the globals lead to is put back as it was. Writes to
 * tensors and files are not undone. Not for use in a callback. */
LF_API lf_status lf_reload(lf_runtime *runtime, const char *path);
/* Makes a function of code, without running it. */
LF_API lf_status lf_compile(lf_runtime *runtime, const char *code, const char *name,
                            lf_value *function);
/* Sets the global `arg` as the lua command does: argv[script] becomes arg[0]. */
LF_API lf_status lf_set_arguments(lf_runtime *runtime, int argc, char *const *argv, int script);

/* Calls a script's global function. Missing results are nil, as all are on failure. */
LF_API lf_status lf_call(lf_runtime *runtime, const char *function, const lf_value *arguments,
                         int argument_count, lf_value *results, int result_count);
/* The same for a function's handle. Unless `returned` is NULL, it gets the number of results that
 * the function gave, which may be over `result_count`, and missing ones are left unset. */
LF_API lf_status lf_call_value(lf_runtime *runtime, lf_value function, const lf_value *arguments,
                               int argument_count, lf_value *results, int result_count,
                               int *returned);

/* A function for scripts to call. Its tensor arguments are computed, in the order of the stream,
 * and all handles last until it returns. `results` starts all nil. A handle put there is given
 * up, and a string must outlast the return. It may call the runtime. To fail, return lf_raise(...).
 */
#define LF_MAX_RESULTS 8
typedef lf_status (*lf_host_function)(lf_runtime *runtime, void *context, const lf_value *arguments,
                                      int argument_count, lf_value results[LF_MAX_RESULTS]);
/* Sets the global `name`. */
LF_API lf_status lf_register(lf_runtime *runtime, const char *name, lf_host_function function,
                             void *context);
/* Makes a value of one, to pass or to put in a table. `name` stands for it in messages. `release`
 * (which may be NULL) is called once when nothing refers to it, and must not call the runtime. On
 * failure it is not called. A capture refuses such a function, as a replay would not call it. */
LF_API lf_status lf_new_function(lf_runtime *runtime, const char *name, lf_host_function function,
                                 void (*release)(void *context), void *context, lf_value *value);
LF_API lf_status lf_raise(lf_runtime *runtime, const char *message);
/* In a host function, gives any number of results, in place of `results`. Strings are copied, and
 * handles stay yours. */
LF_API lf_status lf_return(lf_runtime *runtime, const lf_value *values, int count);

/* ---- Experiments ---- */

/* Start from all zeros. Reports need LF_GRANT_FILES. */
typedef struct {
  const char *const
      *reports; /* .json, .csv and .html files, written after each experiment; ends with NULL */
  int shard, shard_count; /* run every shard_count-th case, from the shard-th; 0 for all */
  int colour;             /* in the leaderboards that are printed */

  void *context; /* for the callbacks, which must not call the runtime */
  void (*progress)(void *context, const char *text); /* "" takes the last text away */

  /* For a host that can run the script again in a new process, and so outlive a candidate that
   * faults or hangs. Without them, the rows after such a candidate are errors marked "not run". */
  const char *journal; /* the lines that earlier processes kept, each with a newline */
  void (*keep)(void *context, const char *line);
  void (*restart)(void *context); /* returns only on failure */
  /* Unless this is called again within `seconds` (0 for no limit), call lf_time_out_candidate, or
   * keep `line` and restart. After a crash, keep `line` and then a line that says what happened. */
  void (*watch)(void *context, double seconds, const char *line);

  /* These run each candidate again under one of NVIDIA's tools, and need `keep` and `rerun`. */
  int sanitize;               /* under compute-sanitizer */
  const char *profile_folder; /* under Nsight Compute, whose reports go there; or NULL */
  /* Runs the words of `tool`, which end with NULL, followed by the command that runs the script.
   * That run's journal is the lines kept so far and then `line`, and its `restart` must end it.
   * Returns all that was printed, or why nothing ran. */
  const char *(*rerun)(void *context, const char *const *tool, const char *line);
} lf_experiment_options;

/* Call it once, before any script. */
LF_API lf_status lf_configure_experiments(lf_runtime *runtime,
                                          const lf_experiment_options *options);
/* For a host that has a `watch`. These three are safe in a signal handler.
 * The first thing that the script has done which running it again would do twice, as in "run a
 * program"; or NULL. Reading the standard input is not among them. */
LF_API const char *lf_side_effect(const lf_runtime *runtime);
/* Stops the Lua code of the candidate that is being watched. Call it on the script's thread. */
LF_API void lf_time_out_candidate(lf_runtime *runtime);
/* If this thread is in an extension's host code, jumps out of it, and that call fails for the
 * reason given. Otherwise it returns. */
LF_API void lf_abandon_candidate(lf_runtime *runtime, const char *reason);
/* Writes the reports now. If no experiment has run they are empty, and replace no earlier ones. */
LF_API lf_status lf_write_reports(lf_runtime *runtime);
/* Joins the JSON reports of all of a sweep's shards, a list that ends with NULL, then prints the
 * result and writes it to the reports. */
LF_API lf_status lf_merge_reports(lf_runtime *runtime, const char *const *paths);
/* 0 if the driver cannot be used. */
LF_API int lf_gpu_count(void);
/* How many experiments have ended with a result that is not ok. */
LF_API int lf_failed_experiments(const lf_runtime *runtime);

/* ---- Consoles ---- */

/* Runs the first entry of `text` as the REPL does, and sets *used to its length. An entry is the
 * fewest whole lines that compile. An expression's values are printed, locals are kept for later
 * entries, and `lf` and `help` are defined. If the text ends first, it fails with *used at 0. */
LF_API lf_status lf_run_entry(lf_runtime *runtime, const char *text, size_t length, size_t *used);
/* The names, keys or paths that could finish `text`, each followed by a newline. Each starts where
 * the last run of letters, digits and underscores in `text` does. */
LF_API const char *lf_complete(lf_runtime *runtime, const char *text);
/* The default device, or "auto" while only starting the GPU could tell. It starts none. */
LF_API const char *lf_device_name(lf_runtime *runtime);

/* Opens the module, unrestricted, in a host's own Lua 5.4 state; pass it to luaL_requiref. */
struct lua_State;
LF_API int luaopen_lunafuse(struct lua_State *state);

#ifdef __cplusplus
}
#endif
#endif
