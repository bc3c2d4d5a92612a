// Layouts, the pool, 16-bit floats and the normal form of steps.
#include "host.h"

#include <math.h>
#include <stdlib.h>

#include "core/half.h"
#include "cpu/cpu.h"
#include "graph/addressing.h"

static int64_t below(int64_t limit) { return lrand48() % limit; }

// Where the element with this row-major number lies.
static int64_t offset_of(const Layout *layout, int64_t number) {
  int64_t offset = layout->offset;
  for (int d = layout->rank - 1; d >= 0; number /= layout->shape[d--])
    offset += number % layout->shape[d] * layout->stride[d];
  return offset;
}

static Layout random_shape(int64_t count) {
  int64_t shape[4], rank = 1 + below(4);
  for (int d = 0; d < rank; count /= shape[d++]) do
      shape[d] = d == rank - 1 ? count : 1 + below(count);
    while (count % shape[d]);
  Layout layout;
  layout_init(&layout, (int)rank, shape);
  return layout;
}

static Layout random_view(int64_t count) {
  Layout layout = random_shape(count);
  int dim = (int)below(layout.rank);
  if (below(2)) layout_transpose(&layout, dim, (int)below(layout.rank));
  int64_t first = below(layout.shape[dim]);
  if (below(2)) layout_narrow(&layout, dim, first, 1 + below(layout.shape[dim] - first));
  return layout;
}

static void reshaping_keeps_every_element_in_place(void **state) {
  (void)state;
  int views = 0;
  for (int round = 0; round < 20000; round++) {
    Layout before = random_view(48), after = before, shape = random_shape(layout_count(&before));
    bool is_view = layout_reshape(&after, shape.rank, shape.shape);
    assert_true(is_view || !layout_is_contiguous(&before));
    for (int64_t i = 0; is_view && i < layout_count(&before); i++)
      assert_int_equal(offset_of(&after, i), offset_of(&before, i));
    views += is_view && !layout_is_contiguous(&before);
  }
  assert_true(views > 1000);
}

static void an_access_follows_a_view_or_declines(void **state) {
  (void)state;
  int followed = 0;
  for (int round = 0; round < 20000; round++) {
    Layout input = random_view(72), outer = random_view(layout_count(&input)), composed = outer;
    Addressing addressing = {.offset = outer.offset}, result;
    for (int d = 0; d < outer.rank; d++)
      addressing.stride[d] = outer.shape[d] == 1 ? 0 : outer.stride[d];
    if (!addressing_follow(&addressing, &outer, &input, &input, &result)) continue;
    composed.offset = result.offset;
    memcpy(composed.stride, result.stride, sizeof composed.stride);
    for (int64_t i = 0; i < layout_count(&outer); i++)
      assert_int_equal(offset_of(&composed, i), offset_of(&input, offset_of(&outer, i)));
    followed += !layout_is_contiguous(&input);
  }
  assert_true(followed > 1000);
}

static void the_pool_reuses_blocks_and_keeps_count(void **state) {
  (void)state;
  MemoryUse memory = {0};
  Device *device;
  assert_int_equal(cpu_open(&memory, &device), STATUS_OK);
  for (int round = 0; round < 300; round++) {
    size_t bytes = (size_t)below((int64_t)1 << below(26));
    Storage *first, *second;
    assert_int_equal(storage_allocate(device, bytes, &first), STATUS_OK);
    assert_in_range(first->capacity, bytes, bytes + bytes / 7 + STORAGE_ALIGNMENT);
    assert_int_equal((uintptr_t)first->data % STORAGE_ALIGNMENT, 0);
    storage_release(storage_retain(first));
    assert_int_equal(memory.live, bytes);
    storage_release(first);
    assert_int_equal(storage_allocate(device, bytes, &second), STATUS_OK);
    assert_ptr_equal(second, first);
    storage_release(second);
    assert_true(memory.cached <= 3 * memory.peak + (80 << 20));
  }
  device_close(device);
  assert_int_equal(memory.live + memory.cached, 0);
}

static double value_of_f16(int bits) {
  int exponent = bits >> 10, fraction = bits & 0x3ff;
  return exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
}

static void every_f16_converts_exactly_and_ties_go_to_even(void **state) {
  (void)state;
  for (int bits = 0; bits < 0x7c00; bits++) {
    float value = (float)value_of_f16(bits), middle = (float)((value + value_of_f16(bits + 1)) / 2);
    assert_true(f32_of_f16(bits | 0x8000) == -value);
    assert_int_equal(f16_of_f32(nextafterf(middle, 0)), bits);
    assert_int_equal(f16_of_f32(middle), bits + bits % 2);
    assert_int_equal(f16_of_f32(-nextafterf(middle, INFINITY)), (bits + 1) | 0x8000);
  }
  assert_true(isnan(f32_of_f16(f16_of_f32(NAN))) &&
              isnan(f32_of_bf16(bf16_of_f32(f32_of_bits(0x7f800001)))));
}

static void a_copy_is_merged_and_ordered_by_its_target(void **state) {
  (void)state;
  Step step;
  Operand from = {.dtype = DTYPE_F32, .stride = {12, 0, 4, 1}},
          to = {.dtype = DTYPE_F32, .stride = {1, 0, 8, 2}};
  step_init_copy(&step, 4, (int64_t[]){2, 1, 3, 4}, &from, &to);
  assert_int_equal(step.rank, 2);
  assert_memory_equal(step.shape, ((int64_t[]){12, 2}), 16);
  assert_memory_equal(step.operands[0].stride, ((int64_t[]){1, 12}), 16);
  assert_memory_equal(step.operands[1].stride, ((int64_t[]){2, 1}), 16);
}

int main(void) {
  srand48(1);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(reshaping_keeps_every_element_in_place),
      cmocka_unit_test(an_access_follows_a_view_or_declines),
      cmocka_unit_test(the_pool_reuses_blocks_and_keeps_count),
      cmocka_unit_test(every_f16_converts_exactly_and_ties_go_to_even),
      cmocka_unit_test(a_copy_is_merged_and_ordered_by_its_target),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
