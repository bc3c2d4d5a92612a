// The choice of GPU kernels for maps, transposes and reductions. It needs no GPU.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "cuda/steps/choice.h"

static const GpuTraits TURING = {75, 40, 64 << 10, 4 << 20, .always_specializes = true};
static const GpuTraits HOPPER = {90, 132, 227 << 10, 50 << 20, .always_specializes = true};
static const GpuTraits BY_DEFAULT = {90, 132, 227 << 10, 50 << 20, .always_specializes = false};
static const DType DTYPES[] = {DTYPE_U8, DTYPE_BF16, DTYPE_F32, DTYPE_F64};
static const int64_t SIZES[] = {2,    3,     16,     17,     100,          1024,
                                4099, 32768, 100000, 600001, (1 << 22) + 1};

static _Alignas(256) char memory[3][256]; // only its addresses are used
static Step step;
static Choice choice;

static Operand matrix(int buffer, DType dtype, int64_t row_stride, int64_t column_stride) {
  return (Operand){.data = memory[buffer], .dtype = dtype, .stride = {row_stride, column_stride}};
}

static const Tiling *choose_copy(int64_t m, int64_t n, Operand from, Operand to) {
  step_init_copy(&step, 2, (int64_t[]){m, n}, &from, &to);
  choose_map(&HOPPER, &step, &choice);
  return &choice.tiling;
}

static const Tiling *choose_transposing(int64_t m, int64_t n, DType from, DType to) {
  return choose_copy(m, n, matrix(0, from, 1, m), matrix(1, to, n, 1));
}

// x - max(x) along dimension `dim` of an m x n matrix.
static const Tiling *choose_centring(const GpuTraits *gpu, int64_t m, int64_t n, int dim,
                                     DType dtype) {
  DType computed = dtype_compute(dtype);
  step = (Step){
      .program = {PRIMITIVE_REDUCE, .length = 4, .operand_count = 2, .reduction_count = 1,
                  .code = {{OP_LOAD, dtype, .slot = 0},
                           {OP_MAX, computed, .in = {0}},
                           {OP_SUB, computed, .in = {0, 1}},
                           {OP_STORE, dtype, .slot = 1, .in = {2}}}},
      .rank = 2,
      .shape = {m, n},
      .operands = {matrix(0, dtype, n, 1), matrix(1, dtype, n, 1)},
  };
  step_normalize(&step, 1U << dim);
  choose_reduce(gpu, &step, &choice);
  return &choice.tiling;
}

static void check_launchable(void) {
  int threads = block_threads(&choice);
  assert_in_range(threads, 32, 1024);
  assert_int_equal(threads & (choice.dynamic_threads ? 31 : threads - 1), 0);
  assert_in_range(choice.blocks, 1, INT32_MAX);
  assert_in_range(choice.parts, 1, 65535);
  bool fills_sm = choice.tiling.kernel == KERNEL_REDUCE_PIPELINED;
  assert_in_range(choice.shared_bytes, 0, fills_sm ? HOPPER.shared_per_block : 48 << 10);
}

static void vectors_follow_alignment(void **state) {
  (void)state;
  Operand aligned = matrix(0, DTYPE_BF16, 4096, 1), shifted = matrix(1, DTYPE_BF16, 4096, 1);
  assert_int_equal(choose_copy(9, 4096, aligned, shifted)->inner.vector, 8);
  shifted.data += 2;
  assert_int_equal(choose_copy(9, 4096, shifted, aligned)->uses[0].lanes, LANES_SEPARATE);
  assert_int_equal(choose_copy(9, 4096, aligned, shifted)->inner.vector, 1);
  Operand odd_pitch = matrix(1, DTYPE_BF16, 4098, 1);
  assert_int_equal(choose_copy(9, 4096, aligned, odd_pitch)->inner.vector, 2);
}

static void a_dense_map_keeps_its_vectors_on_odd_rows(void **state) {
  (void)state;
  const Tiling *tiling =
      choose_copy(9, 1001, matrix(0, DTYPE_F32, 0, 1), matrix(1, DTYPE_F32, 1001, 1));
  assert_int_equal(tiling->kernel, KERNEL_MAP);
  assert_int_equal(tiling->inner.vector, 4);
  assert_true(tiling->inner.straddles);
}

static void indices_widen_for_counts_and_for_offsets(void **state) {
  (void)state;
  Operand dense = matrix(1, DTYPE_U8, 32769, 1);
  assert_false(choose_copy(60000, 32769, matrix(0, DTYPE_U8, 0, 1), dense)->wide);
  assert_true(choose_copy(65536, 32769, matrix(0, DTYPE_U8, 0, 1), dense)->wide);
  assert_true(choose_copy(3, 32769, matrix(0, DTYPE_U8, 1 << 30, 1), dense)->wide);
}

static void both_sides_of_a_transpose_cover_one_tile(void **state) {
  (void)state;
  for (int t = 0; t < COUNT_OF(DTYPES) * COUNT_OF(DTYPES); t++) {
    DType from = DTYPES[t / COUNT_OF(DTYPES)], to = DTYPES[t % COUNT_OF(DTYPES)];
    for (int i = 0; i < COUNT_OF(SIZES); i++) {
      for (int j = 0; j < COUNT_OF(SIZES) && SIZES[i] * SIZES[j] < 1LL << 38; j++) {
        const Tiling *tiling = choose_transposing(SIZES[i], SIZES[j], from, to);
        check_launchable();
        assert_int_equal(tiling->kernel, KERNEL_TRANSPOSE);
        assert_int_equal(axis_span(&tiling->inner), axis_span(&tiling->loaded_inner));
        assert_int_equal(axis_span(&tiling->outer), axis_span(&tiling->loaded_outer));
        assert_int_equal(tiling->inner.threads * tiling->outer.threads,
                         tiling->loaded_inner.threads * tiling->loaded_outer.threads);
      }
    }
  }
}

static void check_reduction(const GpuTraits *gpu, int64_t m, int64_t n, int dim, DType dtype) {
  const Tiling *tiling = choose_centring(gpu, m, n, dim, dtype);
  const Axis *along = dim == 0 ? &tiling->outer : &tiling->inner;
  int64_t length = dim == 0 ? m : n;
  check_launchable();
  assert_int_equal(tiling->columns, dim == 0);
  if (tiling->kernel == KERNEL_REDUCE_PIPELINED) { // its blocks wait for each other
    assert_in_range(choice.blocks, along->blocks, gpu->sm_count);
    assert_int_equal(choice.blocks % along->blocks, 0);
  } else {
    assert_in_range(along->blocks, 1, gpu->arch >= 90 ? 8 : 1);
  }
  assert_true((int64_t)axis_span(along) / along->iterations * along->unmasked <= length);
  if (tiling->kernel != KERNEL_REDUCE_STREAMED)
    assert_true(axis_span(along) >= length);
  else
    assert_true(choice.parts <= divide_up(length, axis_span(along)));
  // The pipelined kernel has a few bytes for each block's share of each row.
  bool has_posts = tiling->kernel == KERNEL_REDUCE_PIPELINED;
  assert_true(choice.partial_bytes <= (has_posts ? m * n / 512 : 8LL << 20));
}

static void every_reduction_covers_its_rows(void **state) {
  (void)state;
  for (int t = 0; t < COUNT_OF(DTYPES); t++)
    for (int i = 0; i < COUNT_OF(SIZES); i++)
      for (int j = 0; j < COUNT_OF(SIZES) && SIZES[i] * SIZES[j] < 1LL << 38; j++)
        for (int variant = 0; variant < 4; variant++)
          check_reduction(variant / 2 ? &HOPPER : &TURING, SIZES[i], SIZES[j], variant % 2,
                          DTYPES[t]);
}

static void rows_that_fit_on_chip_are_read_once(void **state) {
  (void)state;
  assert_int_equal(choose_centring(&TURING, 9, 32768, 1, DTYPE_F32)->kernel,
                   KERNEL_REDUCE_RESIDENT);
  assert_int_equal(choose_centring(&TURING, 9, 200000, 1, DTYPE_F32)->kernel,
                   KERNEL_REDUCE_STREAMED);
  assert_int_equal(choose_centring(&HOPPER, 9, 200000, 1, DTYPE_F32)->kernel,
                   KERNEL_REDUCE_RESIDENT);
  assert_int_equal(choose_centring(&HOPPER, 9, 2000000, 1, DTYPE_F32)->kernel,
                   KERNEL_REDUCE_PIPELINED);
}

// The maxima of 3 x 3 windows, 2 apart, of 8 images.
static const Tiling *choose_pooling(int64_t windows) {
  int64_t side = 2 * windows + 2;
  step = (Step){
      .program = {PRIMITIVE_REDUCE, .length = 3, .operand_count = 2, .reduction_count = 1,
                  .code = {{OP_LOAD, DTYPE_F32, .slot = 0},
                           {OP_MAX, DTYPE_F32, .in = {0}},
                           {OP_STORE, DTYPE_F32, .slot = 1, .in = {1}}}},
      .rank = 5,
      .shape = {8, windows, windows, 3, 3},
      .operands = {{.data = memory[0], .stride = {side * side, 2 * side, 2, side, 1}},
                   {.data = memory[1], .stride = {windows * windows, windows, 1}}},
  };
  step_normalize(&step, 3U << 3);
  choose_reduce(&HOPPER, &step, &choice);
  return &choice.tiling;
}

static void images_of_any_size_share_a_pooling_kernel(void **state) {
  (void)state;
  Tiling first = *choose_pooling(32);
  assert_int_equal(first.kernel, KERNEL_REDUCE_WINDOWS);
  assert_int_equal(first.windows.walks[0].slides_along, 0);
  for (int64_t windows = 33; windows < 600; windows += 7) {
    assert_memory_equal(choose_pooling(windows), &first, sizeof first);
    assert_true(choice.blocks * WINDOW_THREADS * first.windows.run >= 8 * windows * windows);
  }
}

static void strips_of_columns_are_stored_by_whole_sectors(void **state) {
  (void)state;
  for (int64_t length = 1024; length <= 1 << 17; length *= 2) {
    choose_centring(&HOPPER, length, 4096, 0, DTYPE_F32);
    Instruction *store = &step.program.code[step.program.length - 1];
    store->dtype = step.operands[store->slot].dtype = DTYPE_BF16;
    choose_reduce(&HOPPER, &step, &choice);
    assert_true(axis_span(&choice.tiling.inner) >= 16);
  }
}

static void one_long_row_fills_the_gpu(void **state) {
  (void)state;
  choose_centring(&HOPPER, 1, 1LL << 32, 1, DTYPE_F32);
  assert_true(choice.tiling.wide);
  assert_true(choice.parts >= 4 * HOPPER.sm_count);
}

static void a_new_batch_size_needs_no_new_kernel(void **state) {
  (void)state;
  for (int j = 0; SIZES[j] <= 32768; j++) {
    Tiling first = *choose_centring(&HOPPER, 2, SIZES[j], 1, DTYPE_BF16);
    for (int64_t rows = 3; rows < 60000; rows = rows * 3 + 1)
      assert_memory_equal(choose_centring(&HOPPER, rows, SIZES[j], 1, DTYPE_BF16), &first,
                          sizeof first);
  }
}

static void small_maps_share_a_kernel_whatever_their_layout(void **state) {
  (void)state;
  Tiling first;
  for (int i = 0; i < 7 * 7 * 3; i++) {
    int64_t m = SIZES[i % 7], n = SIZES[i / 7 % 6], layout = i / 49;
    Operand from = matrix(0, DTYPE_BF16, layout == 1 ? 1 : n + 3, layout == 1 ? m : 1);
    Operand to = matrix(1, DTYPE_F32, n, 1);
    to.data += layout == 2 ? 4 : 0;
    if (m * n >= 1 << 21) continue;
    step_init_copy(&step, 2, (int64_t[]){m, n}, &from, &to);
    choose_map(&BY_DEFAULT, &step, &choice);
    check_launchable();
    if (i == 0) first = choice.tiling;
    assert_memory_equal(&choice.tiling, &first, sizeof first);
  }
  assert_int_equal(first.kernel, KERNEL_MAP_DYNAMIC);
}

static void small_reductions_share_a_kernel_along_either_axis(void **state) {
  (void)state;
  Tiling first = *choose_centring(&BY_DEFAULT, 1, 2, 1, DTYPE_F32);
  assert_int_equal(first.kernel, KERNEL_REDUCE_DYNAMIC);
  for (int64_t length = 2; length <= 8192; length++) {
    for (int dim = length > 1024; dim < 2; dim++) {
      int64_t rows = 2 + length % 50;
      choose_centring(&BY_DEFAULT, dim ? rows : length, dim ? length : rows, dim, DTYPE_F32);
      check_launchable();
      assert_memory_equal(&choice.tiling, &first, sizeof first);
      assert_true((int64_t)choice.dynamic.row_threads * axis_span(&first.inner) >= length);
    }
  }
}

static void longer_rows_take_few_kernels_to_a_doubling(void **state) {
  (void)state;
  Tiling seen[3];
  int count = 0;
  for (int64_t length = 8193; length <= 16384; length++) {
    const Tiling *tiling = choose_centring(&BY_DEFAULT, 4, length, 1, DTYPE_BF16);
    assert_true(axis_span(&tiling->inner) >= length);
    int at = 0;
    while (at < count && memcmp(&seen[at], tiling, sizeof *tiling) != 0) at++;
    assert_in_range(at, 0, COUNT_OF(seen) - 1);
    if (at == count) seen[count++] = *tiling;
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(vectors_follow_alignment),
      cmocka_unit_test(a_dense_map_keeps_its_vectors_on_odd_rows),
      cmocka_unit_test(indices_widen_for_counts_and_for_offsets),
      cmocka_unit_test(both_sides_of_a_transpose_cover_one_tile),
      cmocka_unit_test(every_reduction_covers_its_rows),
      cmocka_unit_test(rows_that_fit_on_chip_are_read_once),
      cmocka_unit_test(images_of_any_size_share_a_pooling_kernel),
      cmocka_unit_test(strips_of_columns_are_stored_by_whole_sectors),
      cmocka_unit_test(one_long_row_fills_the_gpu),
      cmocka_unit_test(a_new_batch_size_needs_no_new_kernel),
      cmocka_unit_test(small_maps_share_a_kernel_whatever_their_layout),
      cmocka_unit_test(small_reductions_share_a_kernel_along_either_axis),
      cmocka_unit_test(longer_rows_take_few_kernels_to_a_doubling),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
