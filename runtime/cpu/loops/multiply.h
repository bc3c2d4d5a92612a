// Part of the template in typed.h: the product of matrices too small to be worth a call to BLAS.

#define WIDTH (VECTOR_BYTES / (int)sizeof(T))
#define HEIGHT 8

// `height` rows by `width` columns of the result, summed in registers.
SPECIALISED void TYPED(multiply_block)(const SmallProduct *product, int64_t row, int64_t column,
                                       int height, int width) {
  const int64_t n = product->n, a_row = product->a_row;
  const T *a = (const T *)product->a + row * a_row, *b = (const T *)product->b + column;
  T sums[HEIGHT][WIDTH];
  UNROLLED_FOR (int i = 0; i < height; i++)
    SIMD_FOR (int j = 0; j < width; j++) sums[i][j] = 0;
  for (int64_t k = product->k; k > 0; k--, a += product->a_column, b += product->b_row) {
    UNROLLED_FOR (int i = 0; i < height; i++) {
      const T factor = a[i * a_row];
      SIMD_FOR (int j = 0; j < width; j++) sums[i][j] = MULTIPLY_ADD(factor, b[j], sums[i][j]);
    }
  }
  T *out = (T *)product->out + row * n + column;
  UNROLLED_FOR (int i = 0; i < height; i++)
    SIMD_FOR (int j = 0; j < width; j++) out[i * n + j] = sums[i][j];
}

SPECIALISED void TYPED(multiply_panel)(const SmallProduct *product, int64_t column, int width) {
  int64_t row = 0;
  for (; row + HEIGHT <= product->m; row += HEIGHT)
    TYPED(multiply_block)(product, row, column, HEIGHT, width);
  for (; row < product->m; row++) TYPED(multiply_block)(product, row, column, 1, width);
}

// Only whole vectors are stored. The last panel's spill into the start of the following rows, so it
// goes first, and they are overwritten.
static void TYPED(multiply)(const SmallProduct *shared) {
  const SmallProduct product = *shared;
  int64_t column = round_up(product.n, WIDTH) - WIDTH;
  if (product.n - column <= WIDTH / 2) {
    TYPED(multiply_panel)(&product, column, WIDTH / 2);
    column -= WIDTH;
  }
  for (; column >= 0; column -= WIDTH) TYPED(multiply_panel)(&product, column, WIDTH);
}

#undef WIDTH
#undef HEIGHT
