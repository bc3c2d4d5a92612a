// The end of a message about an unknown name: "; did you mean 'matmul'?", or "" if nothing is near.
#pragma once
#include <lua.h>

typedef struct {
  char text[96];
} Suggestion;

// `names` ends with NULL.
Suggestion suggest_from_list(const char *given, const char *const *names);
// The dtype that has this name here, in NumPy or in PyTorch; or NULL.
const char *dtype_known_as(const char *name);
Suggestion suggest_dtype(const char *given);
// From the string keys of the table at `index`.
Suggestion suggest_from_keys(const char *given, lua_State *L, int index);
