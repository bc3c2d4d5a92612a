// Part of the template in typed.h: running totals, which are kept as those of a reduction are.

#define IS_F64 _Generic((T)0, double : true, default : false)

// A row's sum so far plus `x`, with what an f64 sum has lost to rounding put back.
SPECIALISED T TYPED(sum_with)(SUM sum, double error, SUM x) {
  return (T)(IS_F64 ? sum + (x + (SUM)(isfinite(error) ? error : 0)) : sum + x);
}

// Four at a time, so that only every fourth addition waits for the one before.
static void TYPED(sum_along)(const Fold fold, T *out) {
  for (int64_t r = 0; r < fold.rows; r++) {
    const T *x = (const T *)fold.values + r * fold.pitch;
    SUM sum = ((SUM *)fold.totals.value)[r];
    double error = IS_F64 ? ((double *)fold.totals.extra)[r] : 0;
    const Totals held = {&sum, &error};
    int64_t left = fold.length;
    for (; left >= 4; left -= 4, x += 4, out += 4) {
      const SUM one = (SUM)x[0], two = one + (SUM)x[1], three = two + (SUM)x[2];
      const SUM four = three + (SUM)x[3];
      out[0] = TYPED(sum_with)(sum, error, one);
      out[1] = TYPED(sum_with)(sum, error, two);
      out[2] = TYPED(sum_with)(sum, error, three);
      out[3] = TYPED(sum_with)(sum, error, four);
      if (IS_F64)
        TYPED(accumulate)(OP_SUM, held, 0, (T)four);
      else
        sum += four;
    }
    for (; left > 0; left--) {
      TYPED(accumulate)(OP_SUM, held, 0, *x++);
      *out++ = TYPED(sum_with)(sum, error, 0);
    }
    ((SUM *)fold.totals.value)[r] = sum;
    if (IS_F64) ((double *)fold.totals.extra)[r] = error;
  }
}

static void TYPED(sum_across)(const Fold fold, T *out) {
  const T *x = fold.values;
  const SUM *sums = fold.totals.value;
  for (int64_t i = 0; i < fold.length; i++, x += fold.pitch, out += fold.rows)
    SIMD_FOR (int64_t r = 0; r < fold.rows; r++) {
      TYPED(accumulate)(OP_SUM, fold.totals, r, x[r]);
      out[r] = TYPED(sum_with)(sums[r], IS_F64 ? ((const double *)fold.totals.extra)[r] : 0, 0);
    }
}

static void TYPED(scan)(const Fold *fold, void *out) {
  if (fold->op == OP_PROD)
    (fold->across ? TYPED(multiply_across) : TYPED(multiply_along))(*fold, out);
  else
    (fold->across ? TYPED(sum_across) : TYPED(sum_along))(*fold, out);
}

#undef IS_F64
