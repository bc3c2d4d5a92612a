// Part of fold.h: argmax and argmin. Here `op` is OP_MAX or OP_MIN.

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
