#include "bind/suggestion.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "core/dtype.h"
#include "core/numbers.h"

enum { LONGEST_NAME = 40, SHORTEST_MISSPELLING = 3 };

// What NumPy, PyTorch or Torch7 calls something, and its name here.
static const char *const SYNONYMS[][2] = {
    {"view", "reshape"},     {"flatten", "reshape"}, {"mm", "matmul"},
    {"bmm", "matmul"},       {"dot", "matmul"},      {"T", "t"},
    {"astype", "to"},        {"float", "to"},        {"double", "to"},
    {"half", "to"},          {"cuda", "to"},         {"cpu", "to"},
    {"concatenate", "cat"},  {"concat", "cat"},      {"array", "tensor"},
    {"tolist", "totable"},   {"ndim", "dim"},        {"nElement", "numel"},
    {"manual_seed", "seed"}, {"manualSeed", "seed"}, {"synchronize", "sync"},
    {"clip", "clamp"},       {"range", "arange"},    {"index_select", "index"},
    {"allclose", "compare"}, {"cmul", "mul"},        {"float32", "f32"},
    {"float64", "f64"},      {"float16", "f16"},     {"bfloat16", "bf16"},
    {"int64", "i64"},        {"int32", "i32"},       {"uint8", "u8"},
    {"float", "f32"},        {"double", "f64"},      {"half", "f16"},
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
  return suggestion;
}

Suggestion suggest_from_list(const char *given, const char *const *names) {
  Search search = {.given = given};
  for (; *names; names++) consider(&search, *names);
  return conclude(&search);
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
