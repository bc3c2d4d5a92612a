#include "bind/suggestion.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "core/dtype.h"
#include "core/numbers.h"

enum { LONGEST_NAME = 40, SHORTEST_MISSPELLING = 3 };

// What NumPy or PyTorch calls a dtype or an option, and its name here. Those of functions are in
// lua/misnomers.lua.
static const char *const SYNONYMS[][2] = {
    {"float32", "f32"},
    {"float", "f32"},
    {"float64", "f64"},
    {"double", "f64"},
    {"float16", "f16"},
    {"half", "f16"},
    {"bfloat16", "bf16"},
    {"float8_e4m3fn", "f8_e4m3"},
    {"float8_e5m2", "f8_e5m2"},
    {"int64", "i64"},
    {"long", "i64"},
    {"int32", "i32"},
    {"int", "i32"},
    {"int8", "i8"},
    {"uint8", "u8"},
    {"ddof", "correction"},
    {"unbiased", "correction"},
    {"epsilon", "eps"},
    {"map_location", "device"},
};

static bool same_letter(char a, char b) {
  return a == b || ((a ^ b) == 'a' - 'A' && (a | b) >= 'a' && (a | b) <= 'z');
}

// How many letters must be added, dropped, changed or swapped with their neighbour, whatever their
// case.
static int edits_between(const char *a, int a_length, const char *b, int b_length) {
  int64_t edits[LONGEST_NAME + 1][LONGEST_NAME + 1] = {{0}};
  for (int i = 0; i <= a_length; i++) {
    for (int j = 0; j <= b_length; j++) {
      int64_t least = i + j;
      if (i && j)
        least = min_i64(1 + min_i64(edits[i - 1][j], edits[i][j - 1]),
                        edits[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]));
      if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) && same_letter(a[i - 2], b[j - 1]))
        least = min_i64(least, 1 + edits[i - 2][j - 2]);
      edits[i][j] = least;
    }
  }
  return (int)edits[a_length][b_length];
}

typedef struct {
  const char *given, *best;
  int edits; // that lead to the best
} Search;

// Negative if `name` is too far off to be what was meant.
static int distance(const char *given, const char *name) {
  for (int i = 0; i < COUNT_OF(SYNONYMS); i++)
    if (strcmp(given, SYNONYMS[i][0]) == 0 && strcmp(name, SYNONYMS[i][1]) == 0) return 0;
  size_t length = strlen(given), name_length = strlen(name);
  if (length < SHORTEST_MISSPELLING || length > LONGEST_NAME || name_length > LONGEST_NAME)
    return -1;
  int edits = edits_between(given, (int)length, name, (int)name_length);
  return edits <= (int)length / 3 ? edits : -1;
}

// A tie goes by the alphabet, as the order of a table's keys changes from run to run.
static void consider(Search *search, const char *name) {
  int edits = distance(search->given, name);
  if (edits < 0 || strcmp(name, search->given) == 0) return;
  if (!search->best || edits < search->edits ||
      (edits == search->edits && strcmp(name, search->best) < 0))
    *search = (Search){search->given, name, edits};
}

static Suggestion conclude(const Search *search) {
  Suggestion suggestion = {""};
  if (search->best)
    snprintf(suggestion.text, sizeof suggestion.text, "; did you mean '%s'?", search->best);
  else if (strcmp(search->given, "dim") == 0 || strcmp(search->given, "axis") == 0)
    snprintf(suggestion.text, sizeof suggestion.text,
             "; a dimension is an argument, as in x:sum(2)");
  return suggestion;
}

Suggestion suggest_from_list(const char *given, const char *const *names) {
  Search search = {.given = given};
  for (; *names; names++) consider(&search, *names);
  return conclude(&search);
}

const char *dtype_known_as(const char *name) {
  DType dtype;
  for (int i = 0; i < COUNT_OF(SYNONYMS); i++)
    if (strcmp(name, SYNONYMS[i][0]) == 0) name = SYNONYMS[i][1];
  return dtype_from_name(name, &dtype) ? dtype_name(dtype) : NULL;
}

Suggestion suggest_dtype(const char *given) {
  Search search = {.given = given};
  for (int dtype = 0; dtype < DTYPE_COUNT; dtype++) consider(&search, dtype_name((DType)dtype));
  return conclude(&search);
}

Suggestion suggest_from_keys(const char *given, lua_State *L, int index) {
  Search search = {.given = given};
  index = lua_absindex(L, index);
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1))
    if (lua_type(L, -2) == LUA_TSTRING) consider(&search, lua_tostring(L, -2));
  return conclude(&search);
}
