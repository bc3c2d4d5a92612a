// Part of the template in typed.h: reductions. The source fixes the order of a sum, so it is the
// same with every instruction set.

// Running values kept side by side along a row; enough to hide an addition's latency.
#define WAYS (2 * LANES)

#if IS_FLOAT
#define IS_NAN(x) ((x) != (x))
#else
#define IS_NAN(x) false
#endif

static void TYPED(start_totals)(Op op, int64_t rows, Totals totals) {
  if (op == OP_SUM) {
    memset(totals.value, 0, (size_t)rows * sizeof(SUM));
    if (IS_FLOAT) memset(totals.extra, 0, (size_t)rows * sizeof(double));
    return;
  }
  T *best = totals.value;
  const T worst = op == OP_MAX || op == OP_ARGMAX ? LOWEST : HIGHEST;
  for (int64_t r = 0; r < rows; r++) best[r] = worst;
  if (op == OP_MAX || op == OP_MIN) return;
  int64_t *position = totals.extra;
  for (int64_t r = 0; r < rows; r++) position[r] = INT64_MAX;
}

// f64 has no wider type to be summed in, so its sums carry their rounding error (Knuth's TwoSum).
SPECIALISED void TYPED(add)(SUM *total, double *error, SUM term) {
  SUM sum = *total + term;
#if IS_FLOAT
  if (sizeof(T) == sizeof(double)) {
    double taken = sum - *total;
    *error += (*total - (sum - taken)) + (term - taken);
  }
#else
  (void)error;
#endif
  *total = sum;
}

SPECIALISED SUM TYPED(sum_of_row)(const T *row, int64_t length) {
  SUM ways[WAYS] = {0};
  if (length < WAYS) {
    for (int64_t i = 0; i < length; i++) ways[0] += (SUM)row[i];
    return ways[0];
  }
  for (const T *at = row; at + WAYS <= row + length; at += WAYS)
    SIMD_FOR (int i = 0; i < WAYS; i++) ways[i] += (SUM)at[i];
  if (length % WAYS) {
    const T *last = row + length - WAYS;
    const int counted = WAYS - (int)(length % WAYS);
    SIMD_FOR (int i = 0; i < WAYS; i++) {
      const T term = last[i];
      ways[i] += (SUM)(i < counted ? 0 : term);
    }
  }
  UNROLLED_FOR (int half = WAYS / 2; half; half /= 2)
    SIMD_FOR (int i = 0; i < half; i++) ways[i] += ways[i + half];
  return ways[0];
}

static void TYPED(sum)(const Fold *fold) {
  const int64_t rows = fold->rows, length = fold->length;
  const T *values = fold->values;
  SUM *totals = fold->totals.value;
  double *errors = fold->totals.extra;
  if (!fold->across) {
    for (int64_t r = 0; r < rows; r++)
      TYPED(add)(&totals[r], &errors[r], TYPED(sum_of_row)(values + r * length, length));
    return;
  }
  for (int64_t i = 0; i < length; i++, values += rows)
    SIMD_FOR (int64_t r = 0; r < rows; r++) TYPED(add)(&totals[r], &errors[r], (SUM)values[r]);
}

SPECIALISED T TYPED(better_of)(T best, T x, bool greatest) {
  return (greatest ? x > best : x < best) | IS_NAN(x) ? x : best;
}

SPECIALISED bool TYPED(ties)(T best, T x) { return (x == best) | (IS_NAN(x) & IS_NAN(best)); }

SPECIALISED bool TYPED(beats)(T best, T x, bool greatest) {
  return (greatest ? x > best : x < best) | (IS_NAN(x) & !IS_NAN(best));
}

SPECIALISED T TYPED(best_of_row)(const T *row, int64_t length, bool greatest) {
  if (length < WAYS) {
    T best = row[0];
    for (int64_t i = 1; i < length; i++) best = TYPED(better_of)(best, row[i], greatest);
    return best;
  }
  T ways[WAYS];
  // Starting from the end covers the tail; meeting a value twice does no harm.
  SIMD_FOR (int i = 0; i < WAYS; i++) ways[i] = row[length - WAYS + i];
  for (const T *at = row; at + WAYS < row + length; at += WAYS)
    SIMD_FOR (int i = 0; i < WAYS; i++) ways[i] = TYPED(better_of)(ways[i], at[i], greatest);
  UNROLLED_FOR (int half = WAYS / 2; half; half /= 2)
    SIMD_FOR (int i = 0; i < half; i++)
      ways[i] = TYPED(better_of)(ways[i], ways[i + half], greatest);
  return ways[0];
}

SPECIALISED void TYPED(find_best)(const Fold *fold, bool greatest) {
  const int64_t rows = fold->rows, length = fold->length;
  const T *values = fold->values;
  T *best = fold->totals.value;
  if (!fold->across) {
    for (int64_t r = 0; r < rows; r++, values += length)
      best[r] = TYPED(better_of)(best[r], TYPED(best_of_row)(values, length, greatest), greatest);
    return;
  }
  for (int64_t i = 0; i < length; i++, values += rows)
    SIMD_FOR (int64_t r = 0; r < rows; r++)
      best[r] = TYPED(better_of)(best[r], values[r], greatest);
}

SPECIALISED void TYPED(offer)(T *best, int64_t *position, T x, int64_t at, bool greatest) {
  const T held = *best;
  const int64_t held_at = *position;
  const bool wins = TYPED(beats)(held, x, greatest) | (TYPED(ties)(held, x) & (at < held_at));
  *best = wins ? x : held;
  *position = wins ? at : held_at;
}

// The least position, from positions[first] on, at which the row has the value `best`.
SPECIALISED int64_t TYPED(position_of)(T best, const T *row, int64_t length, const void *positions,
                                       int64_t first, bool wide) {
  int64_t least = INT64_MAX;
  int32_t least_narrow = INT32_MAX;
  for (int64_t i = 0; i < length; i++) {
    const int32_t other = TYPED(ties)(best, row[i]) ? 0 : -1;
    if (wide) {
      const int64_t at = ((const int64_t *)positions)[first + i];
      least = min_i64(least, other ? INT64_MAX : at);
    } else {
      const int32_t at = (((const int32_t *)positions)[first + i] & ~other) | (INT32_MAX & other);
      least_narrow = at < least_narrow ? at : least_narrow;
    }
  }
  return wide ? least : least_narrow;
}

SPECIALISED void TYPED(locate_best)(const Fold *fold, bool greatest, bool wide) {
  const int64_t rows = fold->rows, length = fold->length;
  const T *values = fold->values;
  const void *positions = fold->positions;
  T *best = fold->totals.value;
  int64_t *position = fold->totals.extra;
  if (!fold->across) {
    for (int64_t r = 0; r < rows; r++, values += length) {
      const T x = TYPED(best_of_row)(values, length, greatest);
      if (TYPED(beats)(x, best[r], greatest)) continue;
      const int64_t at = TYPED(position_of)(x, values, length, positions, r * length, wide);
      TYPED(offer)(&best[r], &position[r], x, at, greatest);
    }
    return;
  }
  for (int64_t first = 0; first < length * rows; first += rows) {
    SIMD_FOR (int64_t r = 0; r < rows; r++) {
      const int64_t i = first + r;
      const int64_t at = wide ? ((const int64_t *)positions)[i] : ((const int32_t *)positions)[i];
      TYPED(offer)(&best[r], &position[r], values[i], at, greatest);
    }
  }
}

static void TYPED(fold)(const Fold *fold) {
  const bool wide = fold->position_dtype == DTYPE_I64;
  if (fold->op == OP_SUM)
    TYPED(sum)(fold);
  else if (fold->op == OP_MAX)
    TYPED(find_best)(fold, true);
  else if (fold->op == OP_MIN)
    TYPED(find_best)(fold, false);
  else if (fold->op == OP_ARGMAX && wide)
    TYPED(locate_best)(fold, true, true);
  else if (fold->op == OP_ARGMAX)
    TYPED(locate_best)(fold, true, false);
  else if (wide)
    TYPED(locate_best)(fold, false, true);
  else
    TYPED(locate_best)(fold, false, false);
}

#undef WAYS
#undef IS_NAN
