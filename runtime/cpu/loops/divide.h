// Part of the template in typed.h: // and %. Neither fmod nor integer division has a vector
// instruction, but while the operands are tame a float division gives the same, exactly.

#if IS_FLOAT
SPECIALISED bool TYPED(is_tame)(T x, T y) {
  const T most = sizeof(T) == 4 ? 0x1p22 : 0x1p51; // so that the quotient has a fraction
  return HAS_FMA & (fabs(x) < fabs(y) * most) & (fabs(y) < INFINITY);
}

// Rounding can only make the quotient one too large.
SPECIALISED T TYPED(tame_fmod)(T x, T y) {
  const T size = fabs(x), divisor = fabs(y), left = fma(-trunc(size / divisor), divisor, size);
  return copysign(left < 0 ? left + divisor : left, x);
}
#else
SPECIALISED bool TYPED(is_tame)(T x, T y) {
  const T most = sizeof(T) == 8 ? (T)(HIGHEST / 2048) : HIGHEST; // that a double holds
  return (y != 0) & (x <= most) & (x >= -most);
}

SPECIALISED T TYPED(tame_floor_div)(T x, T y) { return (T)floor((double)x / (double)y); }
#endif

// The table's own expressions, over those stand-ins.
#pragma push_macro("fmod")
#undef fmod
#define fmod(x, y) TYPED(tame_fmod)(x, y)
#define integer_floor_div(x, y) TYPED(tame_floor_div)(x, y)
#define integer_mod(x, y) ((SUM)(x) - (SUM)integer_floor_div(x, y) * (SUM)(y))
SPECIALISED T TYPED(apply_to_tame)(Op op, T a, T b) {
  const T c = 0;
#define OP(identifier, name, arity, rule, cost, of_floats, of_integers)                            \
  if (IS_DIVISION(identifier) && op == (identifier)) return (T)(EXPRESSION(of_floats, of_integers));
#include "ops.def"
#undef OP
  return 0;
}
#undef integer_mod
#undef integer_floor_div
#pragma pop_macro("fmod")

SPECIALISED void TYPED(divide)(Op op, ElementLoop *general, int64_t count, T *out, Values a,
                               Values b) {
  for (const T *end = out + count; out < end; out += LANES) {
    const T *as = (const T *)a.data, *bs = (const T *)b.data;
    int tame = 0;
    PRAGMA(omp simd reduction(+ : tame))
    for (int i = 0; i < LANES; i++) tame += TYPED(is_tame)(as[i], bs[i]);
    if (tame == LANES)
      SIMD_FOR (int i = 0; i < LANES; i++) out[i] = TYPED(apply_to_tame)(op, as[i], bs[i]);
    else
      general(LANES, out, &a, &b, &a);
    a.data = (const char *)(as + a.step), b.data = (const char *)(bs + b.step);
  }
}

static void TYPED(floor_div)(int64_t count, void *out, const Values *a, const Values *b,
                             const Values *c) {
  (void)c, TYPED(divide)(OP_FLOOR_DIV, TYPED(OP_FLOOR_DIV), count, out, *a, *b);
}

static void TYPED(mod)(int64_t count, void *out, const Values *a, const Values *b,
                       const Values *c) {
  (void)c, TYPED(divide)(OP_MOD, TYPED(OP_MOD), count, out, *a, *b);
}
