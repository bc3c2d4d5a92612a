// What each topic's file adds to the module. Each list ends with a NULL name.
#pragma once
#include "bind/operation.h"
#include "core/embedded.h"

// lf.name(...)
extern const Export CREATION_FUNCTIONS[], MEMORY_FUNCTIONS[], FUSION_FUNCTIONS[];
// lf.name(t, ...) and t:name(...)
extern const Export ELEMENTWISE_METHODS[], INSPECTION_METHODS[], VIEW_METHODS[], COPY_METHODS[],
    INDEX_METHODS[], REARRANGE_METHODS[], REDUCTION_METHODS[], SORTING_METHODS[], MATMUL_METHODS[],
    CONV_METHODS[], MEMORY_METHODS[];
// Metamethods
extern const Export ELEMENTWISE_OPERATORS[], INSPECTION_OPERATORS[], INDEX_OPERATORS[],
    MEMORY_OPERATORS[];
// For the Lua half alone
extern const Export FUSION_INTERNALS[], DEFINITION_INTERNALS[], CAPTURE_INTERNALS[],
    SUPPORT_INTERNALS[];
extern const Export SORTING_INTERNALS[];
extern const Export KERNEL_INTERNALS[], JSON_INTERNALS[], SYSTEM_INTERNALS[];
extern const Export TRIAL_INTERNALS[], TIMEOUT_INTERNALS[], TIMING_INTERNALS[],
    RAW_STORAGE_INTERNALS[];
extern const Export LOAD_INTERNALS[], SAVE_INTERNALS[];
extern const Export ATTENTION_INTERNALS[];
extern const Export EXTENSION_INTERNALS[], HOST_CAPTURE_INTERNALS[], TOOLCHAIN_INTERNALS[],
    AHEAD_INTERNALS[];

// Shared between topics.

// trial.c: raises inside a fused function or a capture.
void refuse_deferred_work(const Call *call);
// fusion.c: calls the function at the bottom of the stack as a fused one, on the rest. Returns the
// number of its results.
int call_fused(const Call *call);
// module.c: pushes a table with that __mode.
void push_weak_table(lua_State *L, const char *mode);
// module.c: a file under lua/. Raises if there is none.
const EmbeddedFile *find_embedded_lua(lua_State *L, const char *path);
// tables.c: a tensor of the nested table or the number at `index`.
Status tensor_from_lua(const Call *call, int index, Placement placement, Node **result);
// tables.c: the same as i64, but a fraction or a boolean is an error.
Status indices_from_lua(const Call *call, int index, Device *device, Node **result);
// tables.c: data that was put in memory directly, as the result of an operation.
Status result_from_data(const Call *call, Node *data, DType dtype, Node **result);
// tables.c: pushes argument 1 as a nested table, or as a Lua value if it has no dimensions.
int tensor_to_table(lua_State *L);
// tables.c: pushes the first element of a tensor in memory.
void push_element(const Call *call, const View *view);
// copies.c: the tensor, number or table at `index`, as something to write to `target`.
Status source_argument(const Call *call, const Node *target, int index, Node **source);
// copies.c: writes that.
Status write_argument(const Call *call, Node *target, int index);
// matmul.c: the option of that name, or nil.
Precision precision_argument(const Call *call, int index);
// matmul.c: argument 3, or NULL if it is nil or left out. Returns the index of the options.
int bias_argument(const Call *call, Node **bias);
// kernel.c: pushes the strings of a list as an array that ends with NULL.
const char **push_texts(lua_State *L, int table, int *count);
