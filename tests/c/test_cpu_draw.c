// The CPU's random numbers against cuRAND's host generator, which needs no GPU.
#include "cpu_steps.h"

#include "core/library.h"
#include "core/toolkit.h"
#include "cpu/processor.h"
#include "cpu/state.h"
#include "philox.h"

static MemoryUse memory;

typedef enum { BITS, UNIFORM, NORMAL } Kind;

static Status run_random_step(Device *device, const Draw *draw) {
  Case c = {.step = {.program.primitive = PRIMITIVE_MAP, .rank = 1, .shape = {draw->count}}};
  const int position =
      emit_access(&c, OP_POSITION, (Operand){.dtype = DTYPE_I64, .stride = {1}}, 0);
  const int group = emit_scalar(&c, DTYPE_I64, (int64_t)draw->first_group);
  const int seed = emit_scalar(&c, DTYPE_I64, (int64_t)draw->seed);
  emit_access(&c, OP_STORE, (Operand){.data = draw->data, .dtype = draw->dtype, .stride = {1}},
              emit(&c, OP_RANDOM, draw->dtype, position, group, seed));
  step_normalize(&c.step, 0);
  return device_run_step(device, &c.step);
}

static Status run_draw(Device *device, const Draw *draw) {
  DrawAttributes attributes = {draw->dtype, draw->count};
  Command command = draw_command(&attributes);
  Scalar scalars[] = {
      [DRAW_SEED].i64 = (int64_t)draw->seed, [DRAW_FIRST_GROUP].i64 = (int64_t)draw->first_group};
  return device_run_once(device, &command, (char *[]){draw->data}, scalars);
}

static void *drawn(const Loops *loops, Kind kind, Draw draw) {
  Device *device;
  assert_int_equal(cpu_open(&memory, &device), STATUS_OK);
  ((Cpu *)device)->loops = loops;
  draw.data = malloc((size_t)draw.count * dtype_size(draw.dtype));
  assert_int_equal((kind == NORMAL ? run_draw : run_random_step)(device, &draw), STATUS_OK);
  device_close(device);
  return draw.data;
}

// The first of Random123's known answers: Philox4x32-10 with a counter and key of zero.
static void test_known_answer(void **state) {
  (void)state;
  void *words = drawn(&LOOPS_BASELINE, BITS, (Draw){.dtype = DTYPE_I64, .count = 2});
  assert_memory_equal(words, ((uint32_t[]){0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}), 16);
  free(words);
}

// From curand.h, which a machine without the toolkit lacks.
enum { PHILOX = 161 };
static struct {
  int (*curandCreateGeneratorHost)(void **, int);
  int (*curandDestroyGenerator)(void *);
  int (*curandSetPseudoRandomGeneratorSeed)(void *, unsigned long long);
  int (*curandSetGeneratorOffset)(void *, unsigned long long);
  int (*curandGenerate)(void *, void *, size_t);
  int (*curandGenerateUniform)(void *, void *, size_t);
  int (*curandGenerateUniformDouble)(void *, void *, size_t);
  int (*curandGenerateNormal)(void *, void *, size_t, float, float);
  int (*curandGenerateNormalDouble)(void *, void *, size_t, double, double);
} curand;

static Status locate_curand(char file[PATH_MAX]) {
  const Toolkit *toolkit;
  TRY(toolkit_find(&toolkit));
  toolkit_locate(toolkit, "libcurand.so.10", file);
  return STATUS_OK;
}

static bool load_curand(void) {
  // clang-format off
  static const LibrarySymbol SYMBOLS[] = {
    LIBRARY_SYMBOL(curand, curandCreateGeneratorHost)
    LIBRARY_SYMBOL(curand, curandDestroyGenerator)
    LIBRARY_SYMBOL(curand, curandSetPseudoRandomGeneratorSeed)
    LIBRARY_SYMBOL(curand, curandSetGeneratorOffset)
    LIBRARY_SYMBOL(curand, curandGenerate)
    LIBRARY_SYMBOL(curand, curandGenerateUniform)
    LIBRARY_SYMBOL(curand, curandGenerateUniformDouble)
    LIBRARY_SYMBOL(curand, curandGenerateNormal)
    LIBRARY_SYMBOL(curand, curandGenerateNormalDouble)
  };
  // clang-format on
  static Library library = {
      .locate = locate_curand, .remedy = "", .symbols = SYMBOLS, .symbol_count = COUNT_OF(SYMBOLS)};
  return library_load(&library) == STATUS_OK;
}

static int generate(void *generator, Kind kind, const Draw *draw, void *out) {
  const size_t count = (size_t)draw->count;
  const bool single = draw->dtype == DTYPE_F32;
  if (kind == BITS) return curand.curandGenerate(generator, out, 2 * count);
  if (kind == UNIFORM)
    return single ? curand.curandGenerateUniform(generator, out, count)
                  : curand.curandGenerateUniformDouble(generator, out, count);
  return single ? curand.curandGenerateNormal(generator, out, count, 0, 1)
                : curand.curandGenerateNormalDouble(generator, out, count, 0, 1);
}

// Returns how many of cuRAND's uniform values were 1.
static int compare_draw(Kind kind, Draw draw) {
  const size_t size = dtype_size(draw.dtype), bytes = (size_t)draw.count * size;
  char *expected = malloc(bytes);
  void *generator;
  assert_false(curand.curandCreateGeneratorHost(&generator, PHILOX));
  assert_false(curand.curandSetPseudoRandomGeneratorSeed(generator, draw.seed));
  assert_false(curand.curandSetGeneratorOffset(generator, 4 * draw.first_group));
  assert_false(generate(generator, kind, &draw, expected));
  assert_false(curand.curandDestroyGenerator(generator));
  int ones = 0;
  for (size_t at = 0; at < bytes && kind == UNIFORM; at += size)
    if (element_to_float(draw.dtype, expected + at) == 1) memset(expected + at, 0, size), ones++;

  const Loops *loops[MAX_INSTRUCTION_SETS];
  for (int set = processor_loops(loops) - 1; set >= 0; set--) {
    char *actual = drawn(loops[set], kind, draw);
    if (kind != NORMAL) assert_true(memcmp(actual, expected, bytes) == 0);
    for (size_t at = 0; at < bytes && kind == NORMAL; at += size)
      assert_true(fabs(element_to_float(draw.dtype, actual + at) -
                       element_to_float(draw.dtype, expected + at)) < (size == 4 ? 4e-6 : 1e-14));
    free(actual);
  }
  free(expected);
  return ones;
}

static void test_matches_curand(void **state) {
  (void)state;
  if (!load_curand()) skip();
  const uint64_t groups[] = {0, 1, 65535, ((uint64_t)1 << 50) + 3};
  for (int i = 0; i < COUNT_OF(groups); i++) {
    Draw draw = {.count = i == 1 ? 4 : 300004, // past one turn of every subsequence
                 .seed = 0x0123456789abcdef + (uint64_t)i,
                 .first_group = groups[i]};
    draw.dtype = DTYPE_I64;
    compare_draw(BITS, draw);
    draw.dtype = DTYPE_F32;
    compare_draw(UNIFORM, draw);
    compare_draw(NORMAL, draw);
    draw.dtype = DTYPE_F64;
    compare_draw(NORMAL, draw);
    // Further on, cuRAND has the same uniform values in another order.
    draw.count = 2;
    compare_draw(UNIFORM, draw);
  }
}

static void test_one_becomes_zero(void **state) {
  (void)state;
  if (!load_curand()) skip();
  const Draw draw = {.dtype = DTYPE_F32, .count = 4, .first_group = 2901813};
  assert_int_equal(compare_draw(UNIFORM, draw), 1);
}

// The loop has its own form of what the GPU's kernels compute.
static void test_shuffles_match_the_definition(void **state) {
  (void)state;
  enum { COUNT = 5 * LANES };
  const Loops *loops[MAX_INSTRUCTION_SETS];
  for (int set = processor_loops(loops) - 1; set >= 0; set--) {
    for (int64_t n = 1; n < (int64_t)1 << 57; n += n / 2 + below(3)) {
      const int64_t key = below(1 << 30) * 0x1ffff0001 - ((int64_t)1 << 62);
      int64_t positions[COUNT], out[COUNT];
      for (int i = 0; i < COUNT; i++) positions[i] = (n - 1) / (i + 1);
      const Values in[] = {values_at(positions, LANES), values_at(&key, 0), values_at(&n, 0)};
      loops[set]->shuffle(COUNT, out, &in[0], &in[1], &in[2]);
      for (int i = 0; i < COUNT; i++)
        assert_int_equal(out[i], finish_walk(start_walk(positions[i], key, n), key, n));
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(test_known_answer),
      cmocka_unit_test(test_matches_curand),
      cmocka_unit_test(test_one_becomes_zero),
      cmocka_unit_test(test_shuffles_match_the_definition),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
