// Part of the template in typed.h: products along rows, whole and running.
#include "cpu/loops/exponents.h"

// An f32 factor, or six, cannot take an f64 out of range.
SPECIALISED SUM TYPED(factor)(T x, int64_t *exponent) {
  return IS_FLOAT && sizeof(T) == 8 ? (SUM)take_exponent((double)x, exponent) : (SUM)x;
}

SPECIALISED SUM TYPED(times)(SUM product, SUM factor, int64_t *exponent) {
  return IS_FLOAT ? (SUM)take_exponent((double)(product * factor), exponent) : product * factor;
}

// For a product within 2^420 of 1. The bound for f32 keeps clear of f64's slow subnormals.
SPECIALISED T TYPED(product_value)(SUM product, int64_t exponent) {
  if (!IS_FLOAT) return (T)product;
  if (sizeof(T) == 4) return (T)((double)product * power_of_two(exponent, 580));
  const int64_t half = exponent / 2;
  return (T)((double)product * power_of_two(half, 800) * power_of_two(exponent - half, 800));
}

SPECIALISED SUM TYPED(two_factors)(const T *x, int64_t pitch, int64_t *exponent) {
  return TYPED(factor)(x[0], exponent) * TYPED(factor)(x[pitch], exponent);
}

// Multiplies each of `count` products by `length` values that lie `pitch` apart.
SPECIALISED void TYPED(multiply_columns)(int64_t count, SUM *products, int64_t *exponents,
                                         const T *x, int64_t length, int64_t pitch) {
  for (; length >= 6; length -= 6, x += 6 * pitch)
    SIMD_FOR (int64_t r = 0; r < count; r++) {
      int64_t *exponent = &exponents[r];
      const SUM first = TYPED(two_factors)(x + r, pitch, exponent);
      const SUM second = TYPED(two_factors)(x + r + 2 * pitch, pitch, exponent);
      const SUM third = TYPED(two_factors)(x + r + 4 * pitch, pitch, exponent);
      products[r] = TYPED(times)(products[r], first * second * third, exponent);
    }
  for (; length > 0; length--, x += pitch)
    SIMD_FOR (int64_t r = 0; r < count; r++)
      products[r] = TYPED(times)(products[r], TYPED(factor)(x[r], &exponents[r]), &exponents[r]);
}

static void TYPED(fold_product)(const Fold *fold) {
  SUM *products = fold->totals.value;
  int64_t *exponents = fold->totals.extra;
  const T *x = fold->values;
  if (fold->across) {
    TYPED(multiply_columns)(fold->rows, products, exponents, x, fold->length, fold->pitch);
    return;
  }
  for (int64_t r = 0; r < fold->rows; r++, x += fold->pitch) {
    SUM lanes[LANES], product = products[r];
    int64_t lane_exponents[LANES] = {0};
    for (int i = 0; i < LANES; i++) lanes[i] = 1;
    const int64_t whole = fold->length / LANES, left = fold->length % LANES;
    TYPED(multiply_columns)(LANES, lanes, lane_exponents, x, whole, LANES);
    TYPED(multiply_columns)(left, lanes, lane_exponents, x + whole * LANES, 1, 0);
    for (int i = 0; i < LANES; i++) product *= lanes[i], exponents[r] += lane_exponents[i];
    products[r] = TYPED(times)(product, 1, &exponents[r]);
  }
}

// Multiplies by the next four values, unless the product strays. As f32 factors they cannot take it
// out of range on the way.
SPECIALISED bool TYPED(multiply_by_four)(SUM *product, int64_t exponent, const T *x, T *out) {
  const SUM first = (SUM)x[0] * (SUM)x[1], second = (SUM)x[2] * (SUM)x[3];
  const SUM one = *product * (SUM)x[0], two = *product * first, three = two * (SUM)x[2];
  const SUM four = *product * (first * second);
  if (has_strayed((double)four) && *product != 0) return false;
  out[0] = TYPED(product_value)(one, exponent);
  out[1] = TYPED(product_value)(two, exponent);
  out[2] = TYPED(product_value)(three, exponent);
  out[3] = TYPED(product_value)(four, exponent);
  *product = four;
  return true;
}

// The exponent is taken out only when the product strays, which keeps that off the chain of
// multiplications.
static void TYPED(multiply_along)(const Fold fold, T *out) {
  for (int64_t r = 0; r < fold.rows; r++) {
    const T *x = (const T *)fold.values + r * fold.pitch, *end = x + fold.length;
    SUM product = ((SUM *)fold.totals.value)[r];
    int64_t exponent = ((int64_t *)fold.totals.extra)[r];
    while (x < end) {
      product = TYPED(times)(product, TYPED(factor)(*x++, &exponent), &exponent);
      *out++ = TYPED(product_value)(product, exponent);
      while (IS_FLOAT && sizeof(T) == 4 && end - x >= 4 &&
             TYPED(multiply_by_four)(&product, exponent, x, out))
        x += 4, out += 4;
      for (; x < end; x++) {
        const SUM next = product * (SUM)*x;
        if (IS_FLOAT && has_strayed((double)next) && product != 0) break;
        product = next;
        *out++ = TYPED(product_value)(product, exponent);
      }
    }
    ((SUM *)fold.totals.value)[r] = product;
    ((int64_t *)fold.totals.extra)[r] = exponent;
  }
}

static void TYPED(multiply_across)(const Fold fold, T *out) {
  SUM *products = fold.totals.value;
  int64_t *exponents = fold.totals.extra;
  const T *x = fold.values;
  for (int64_t i = 0; i < fold.length; i++, x += fold.pitch, out += fold.rows) {
    TYPED(multiply_columns)(fold.rows, products, exponents, x, 1, 0);
    SIMD_FOR (int64_t r = 0; r < fold.rows; r++)
      out[r] = TYPED(product_value)(products[r], exponents[r]);
  }
}
