// Part of the template in typed.h: sums of scattered rows.

// Four at a time, in pairs.
static void TYPED(add_rows)(int64_t width, void *totals, const char *const *rows, int64_t count) {
  SUM *sums = totals;
  for (; count >= 4; count -= 4, rows += 4) {
    const T *a = (const T *)rows[0], *b = (const T *)rows[1];
    const T *c = (const T *)rows[2], *d = (const T *)rows[3];
    SIMD_FOR (int64_t i = 0; i < width; i++)
      sums[i] += (SUM)TYPED(combine)(OP_SUM, TYPED(combine)(OP_SUM, a[i], b[i]),
                                     TYPED(combine)(OP_SUM, c[i], d[i]));
  }
  for (; count > 0; count--) {
    const T *row = (const T *)*rows++;
    SIMD_FOR (int64_t i = 0; i < width; i++) sums[i] += (SUM)row[i];
  }
}
