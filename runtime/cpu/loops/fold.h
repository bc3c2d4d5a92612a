// Part of the template in typed.h: reductions. The source fixes the order of a sum, so it is the
// same with every instruction set. Here `terms` and `op` (OP_SUM, OP_MAX or OP_MIN) are constants.

// Values along a row that are summed in T before their sum moves up a level.
#define CASCADE 2048
#define PIECE 256
#define IS_F64 _Generic((T)0, double : true, default : false)

#if IS_FLOAT
#define IS_NAN(x) ((x) != (x))
#else
#define IS_NAN(x) false
#endif

SPECIALISED T TYPED(identity)(Op op) { return op == OP_SUM ? 0 : op == OP_MAX ? LOWEST : HIGHEST; }

SPECIALISED T TYPED(combine)(Op op, T x, T y) {
  if (op == OP_SUM) return IS_FLOAT ? x + y : (T)((SUM)x + (SUM)y);
  const T better = (op == OP_MAX ? y > x : y < x) ? y : x;
  return IS_NAN(y) ? y : better;
}

SPECIALISED T TYPED(centre_of)(unsigned terms, const Fold *fold, int64_t row) {
  return terms & TERMS_CENTRED ? ((const T *)fold->centres)[row] : 0;
}

SPECIALISED T TYPED(term)(unsigned terms, T centre, T x) {
  if (terms & TERMS_CENTRED) x -= centre;
  return terms & TERMS_SQUARED ? x * x : x;
}

// In pairs, which keeps most of the work off the running value's chain of dependence.
SPECIALISED T TYPED(combine_four)(Op op, unsigned terms, T centre, const T *x, int64_t stride) {
  const T a = TYPED(term)(terms, centre, x[0]), b = TYPED(term)(terms, centre, x[stride]);
  const T c = TYPED(term)(terms, centre, x[2 * stride]),
          d = TYPED(term)(terms, centre, x[3 * stride]);
  return TYPED(combine)(op, TYPED(combine)(op, a, b), TYPED(combine)(op, c, d));
}

// f64 has no wider type to be summed in, so its sums carry their rounding error (Knuth's TwoSum).
SPECIALISED void TYPED(accumulate)(Op op, Totals totals, int64_t row, T x) {
  if (op != OP_SUM) {
    ((T *)totals.value)[row] = TYPED(combine)(op, ((T *)totals.value)[row], x);
    return;
  }
  const SUM before = ((SUM *)totals.value)[row], sum = before + (SUM)x;
  ((SUM *)totals.value)[row] = sum;
  if (!IS_F64) return;
  const SUM taken = sum - before;
  ((double *)totals.extra)[row] += (before - (sum - taken)) + ((SUM)x - taken);
}

// Reduces a row to LANES values.
SPECIALISED void TYPED(condense)(Op op, unsigned terms, T centre, T *out, const T *row,
                                 int64_t length) {
  const T none = TYPED(identity)(op);
  if (length < LANES) {
    for (int i = 0; i < LANES; i++) out[i] = i < length ? TYPED(term)(terms, centre, row[i]) : none;
    return;
  }
  const T *last = row + length - LANES;
  T all[LANES], part[LANES];
  SIMD_FOR (int i = 0; i < LANES; i++) all[i] = none;
  for (const T *end = row + length / LANES * LANES; row < end;) {
    const T *stop = row + min_i64(end - row, CASCADE);
    SIMD_FOR (int i = 0; i < LANES; i++) part[i] = none;
    for (; stop - row >= 4L * LANES; row += 4L * LANES)
      SIMD_FOR (int i = 0; i < LANES; i++)
        part[i] =
            TYPED(combine)(op, part[i], TYPED(combine_four)(op, terms, centre, row + i, LANES));
    for (; row < stop; row += LANES)
      SIMD_FOR (int i = 0; i < LANES; i++)
        part[i] = TYPED(combine)(op, part[i], TYPED(term)(terms, centre, row[i]));
    SIMD_FOR (int i = 0; i < LANES; i++) all[i] = TYPED(combine)(op, all[i], part[i]);
  }
  // The tail is read as a vector that ends with the row.
  const int counted = LANES - (int)(length % LANES);
  SIMD_FOR (int i = 0; i < LANES; i++) {
    const T x = TYPED(term)(terms, centre, last[i]);
    out[i] = TYPED(combine)(op, all[i], op == OP_SUM && i < counted ? none : x);
  }
}

// Leaves in values[r] the result for each of up to LANES condensed rows. Combining neighbours in
// all of them at once fills the vectors, where one row at a time would not.
SPECIALISED void TYPED(collapse)(Op op, T *values, int64_t rows) {
  for (int width = LANES; width > 1; width /= 2, rows = divide_up(rows, 2)) {
    if (rows % 2)
      SIMD_FOR (int i = 0; i < LANES; i++) values[rows * LANES + i] = 0;
    for (int64_t first = 0; 2 * first < rows * LANES; first += LANES) {
      T pairs[LANES];
      const T *from = values + 2 * first;
      SIMD_FOR (int64_t i = 0; i < LANES; i++)
        pairs[i] = TYPED(combine)(op, from[2 * i], from[2 * i + 1]);
      SIMD_FOR (int i = 0; i < LANES; i++) values[first + i] = pairs[i];
    }
  }
}

SPECIALISED void TYPED(reduce_rows)(Op op, unsigned terms, T results[LANES * LANES],
                                    const Fold *fold, int64_t first, int64_t rows) {
  for (int64_t r = first; r < first + rows; r++) TYPED(condense)
  (op, terms, TYPED(centre_of)(terms, fold, r), results + (r - first) * LANES,
   (const T *)fold->values + r * fold->pitch, fold->length);
  TYPED(collapse)(op, results, rows);
}

SPECIALISED void TYPED(fold_along)(Op op, unsigned terms, const Fold fold) {
  for (int64_t first = 0; first < fold.rows; first += LANES) {
    const int64_t rows = min_i64(LANES, fold.rows - first);
    T results[LANES * LANES];
    TYPED(reduce_rows)(op, terms, results, &fold, first, rows);
    SIMD_FOR (int64_t r = 0; r < rows; r++)
      TYPED(accumulate)(op, fold.totals, first + r, results[r]);
  }
}

SPECIALISED void TYPED(fold_across)(Op op, unsigned terms, const Fold fold) {
  const T *values = fold.values;
  int64_t left = fold.length;
  for (; left >= 4; left -= 4, values += 4 * fold.pitch)
    SIMD_FOR (int64_t r = 0; r < fold.rows; r++) {
      const T centre = TYPED(centre_of)(terms, &fold, r);
      TYPED(accumulate)
      (op, fold.totals, r, TYPED(combine_four)(op, terms, centre, values + r, fold.pitch));
    }
  for (; left > 0; left--, values += fold.pitch)
    SIMD_FOR (int64_t r = 0; r < fold.rows; r++) {
      const T centre = TYPED(centre_of)(terms, &fold, r);
      TYPED(accumulate)(op, fold.totals, r, TYPED(term)(terms, centre, values[r]));
    }
}

SPECIALISED void TYPED(fold_values)(Op op, unsigned terms, const Fold *fold) {
  if (fold->across)
    TYPED(fold_across)(op, terms, *fold);
  else
    TYPED(fold_along)(op, terms, *fold);
}

SPECIALISED bool TYPED(beats)(Op op, T best, T x) {
  return (op == OP_MAX ? x > best : x < best) | (IS_NAN(x) & !IS_NAN(best));
}

SPECIALISED void TYPED(offer)(Op op, Totals totals, int64_t row, T x, int64_t at) {
  const T held = ((T *)totals.value)[row];
  const int64_t held_at = ((int64_t *)totals.extra)[row];
  const bool better = TYPED(beats)(op, held, x), worse = TYPED(beats)(op, x, held);
  const bool wins = better | (!worse & (at < held_at));
  ((T *)totals.value)[row] = wins ? x : held;
  ((int64_t *)totals.extra)[row] = wins ? at : held_at;
}

// The index of the first of the row's values that is `best`.
static int64_t TYPED(find)(T best, const T *row, int64_t length) {
  int64_t i = 0;
  while (i + VECTOR_BYTES / (int)sizeof(T) <= length && !IS_NAN(best)) {
    typedef T Vector __attribute__((vector_size(VECTOR_BYTES)));
    Vector values;
    memcpy(&values, row + i, sizeof values);
    const uint64_t matches = byte_mask((ByteVector)(values == best));
    if (matches) return i + __builtin_ctzll(matches) / (int)sizeof(T);
    i += VECTOR_BYTES / (int)sizeof(T);
  }
  while (row[i] != best && !IS_NAN(row[i])) i++;
  return i;
}

// A long row is reduced in pieces, so that only the best piece has to be read again.
SPECIALISED void TYPED(locate_in_long_row)(Op op, const Fold *fold, int64_t r) {
  const T *row = (const T *)fold->values + r * fold->pitch, *where = row;
  T best = row[0], bests[LANES * LANES];
  for (int64_t done = 0; done < fold->length;) {
    const int64_t count = max_i64(min_i64(LANES, (fold->length - done) / PIECE), 1);
    const T *first = row + min_i64(done, fold->length - PIECE);
    const Fold pieces = {.values = first, .length = PIECE, .pitch = PIECE};
    TYPED(reduce_rows)(op, 0, bests, &pieces, 0, count);
    for (int64_t i = 0; i < count; i++)
      if (TYPED(beats)(op, best, bests[i])) best = bests[i], where = first + i * PIECE;
    done += count * PIECE;
  }
  const int64_t at = fold->first_position + (where - row) + TYPED(find)(best, where, PIECE);
  TYPED(offer)(op, fold->totals, r, best, at);
}

SPECIALISED void TYPED(locate_along)(Op op, const Fold fold) {
  if (fold.length >= 4L * PIECE) {
    for (int64_t r = 0; r < fold.rows; r++) TYPED(locate_in_long_row)(op, &fold, r);
    return;
  }
  for (int64_t first = 0; first < fold.rows; first += LANES) {
    const int64_t rows = min_i64(LANES, fold.rows - first);
    const T *row = (const T *)fold.values + first * fold.pitch;
    T best[LANES * LANES];
    TYPED(reduce_rows)(op, 0, best, &fold, first, rows);
    for (int64_t r = 0; r < rows; r++, row += fold.pitch) {
      if (TYPED(beats)(op, best[r], ((T *)fold.totals.value)[first + r])) continue;
      const int64_t at = fold.first_position + TYPED(find)(best[r], row, fold.length);
      TYPED(offer)(op, fold.totals, first + r, best[r], at);
    }
  }
}

SPECIALISED void TYPED(fold_positions)(Op op, const Fold fold) {
  const T *values = fold.values;
  const int64_t *positions = fold.positions;
  if (fold.across) {
    for (int64_t i = 0; i < fold.length; i++, values += fold.pitch) {
      if (positions)
        SIMD_FOR (int64_t r = 0; r < fold.rows; r++)
          TYPED(offer)(op, fold.totals, r, values[r], positions[i * fold.rows + r]);
      else
        SIMD_FOR (int64_t r = 0; r < fold.rows; r++)
          TYPED(offer)(op, fold.totals, r, values[r], fold.first_position + i);
    }
  } else if (positions) {
    for (int64_t r = 0; r < fold.rows; r++, values += fold.pitch, positions += fold.length) {
      for (int64_t i = 0; i < fold.length; i++) {
        TYPED(offer)(op, fold.totals, r, values[i], positions[i]);
      }
    }
  } else {
    TYPED(locate_along)(op, fold);
  }
}

#if IS_FLOAT
static void TYPED(add_scaled_squares)(const Fold *fold, int64_t row, T scale) {
  const T *x = (const T *)fold->values + row * (fold->across ? 1 : fold->pitch);
  const T centre = TYPED(centre_of)(fold->terms, fold, row);
  const int64_t stride = fold->across ? fold->pitch : 1;
  for (int64_t left = fold->length; left > 0; left -= PIECE, x += PIECE * stride) {
    T scaled[PIECE], lanes[2 * LANES];
    const int64_t count = min_i64(left, PIECE);
    if (stride == 1)
      SIMD_FOR (int64_t i = 0; i < count; i++) scaled[i] = (x[i] - centre) * scale;
    else
      for (int64_t i = 0; i < count; i++) scaled[i] = (x[i * stride] - centre) * scale;
    TYPED(condense)(OP_SUM, TERMS_SQUARED, 0, lanes, scaled, count);
    TYPED(collapse)(OP_SUM, lanes, 1);
    TYPED(accumulate)(OP_SUM, fold->totals, row, lanes[0]);
  }
}

// The values are read only for a row whose unscaled sum has left the range that the scale restores.
static void TYPED(fold_scaled)(const Fold *fold) {
  const T scale = *(const T *)fold->scale;
  const double least = IS_F64 ? 0x1p-900 : 0x1p-80, *sums = fold->unscaled.value;
  for (int64_t r = 0; r < fold->rows; r++) {
    if (!(fabs(scale) < 1 ? sums[r] < INFINITY : sums[r] >= least)) {
      TYPED(add_scaled_squares)(fold, r, scale);
      continue;
    }
    ((double *)fold->totals.value)[r] = sums[r] * scale * scale;
    if (IS_F64)
      ((double *)fold->totals.extra)[r] = ((double *)fold->unscaled.extra)[r] * scale * scale;
  }
}
#endif

static void TYPED(fold_sum)(const Fold *fold) {
#if IS_FLOAT
  if (fold->scale) {
    TYPED(fold_scaled)(fold);
    return;
  }
#endif
  enum { BOTH = TERMS_CENTRED | TERMS_SQUARED };
  switch (IS_FLOAT ? fold->terms : 0) {
  case TERMS_CENTRED: TYPED(fold_values)(OP_SUM, TERMS_CENTRED, fold); break;
  case TERMS_SQUARED: TYPED(fold_values)(OP_SUM, TERMS_SQUARED, fold); break;
  case BOTH: TYPED(fold_values)(OP_SUM, BOTH, fold); break;
  default: TYPED(fold_values)(OP_SUM, 0, fold); break;
  }
}

static void TYPED(fold)(const Fold *fold) {
  switch (fold->op) {
  case OP_SUM: TYPED(fold_sum)(fold); break;
  case OP_PROD: TYPED(fold_product)(fold); break;
  case OP_MAX: TYPED(fold_values)(OP_MAX, 0, fold); break;
  case OP_MIN: TYPED(fold_values)(OP_MIN, 0, fold); break;
  case OP_ARGMAX: TYPED(fold_positions)(OP_MAX, *fold); break;
  default: TYPED(fold_positions)(OP_MIN, *fold); break;
  }
}

static void TYPED(start_totals)(Op op, int64_t rows, Totals totals) {
  if (op == OP_PROD) {
    for (int64_t r = 0; r < rows; r++) ((SUM *)totals.value)[r] = 1;
    memset(totals.extra, 0, (size_t)rows * sizeof(int64_t));
    return;
  }
  const T worst = op == OP_MAX || op == OP_ARGMAX ? LOWEST : HIGHEST;
  if (op == OP_SUM) memset(totals.value, 0, (size_t)rows * sizeof(SUM));
  if (op == OP_SUM && IS_F64) memset(totals.extra, 0, (size_t)rows * sizeof(double));
  for (int64_t r = 0; r < rows && op != OP_SUM; r++) ((T *)totals.value)[r] = worst;
  for (int64_t r = 0; r < rows && yields_position(op); r++)
    ((int64_t *)totals.extra)[r] = INT64_MAX;
}

#undef CASCADE
#undef PIECE
#undef IS_F64
#undef IS_NAN
