// Any kernel may include any of the device headers, so no two of them may define the same name.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "core/embedded.h"
#include "cuda/compiler.h"
#include "cuda/program_source.h"
#include "cuda/steps/choice.h"

static const GpuTraits HOPPER = {90, 132, 227 << 10, 50 << 20, .always_specializes = true};

// The headers in steps/ need the definitions that the host writes for a step, so a reduction
// brings them in. Those in own/ are for users' kernels, which see no others.
static bool stands_alone(const char *name) {
  return strstr(name, ".cuh") && strncmp(name, "steps/", 6) != 0 && strncmp(name, "own/", 4) != 0;
}

static void write_row_sums(Text *source, int64_t rows, int64_t length) {
  Step step = {
      .program = {PRIMITIVE_REDUCE, .length = 3, .operand_count = 2, .reduction_count = 1,
                  .code = {{OP_LOAD, DTYPE_F32, .slot = 0},
                           {OP_SUM, DTYPE_F32, .in = {0}},
                           {OP_STORE, DTYPE_F32, .slot = 1, .in = {1}}}},
      .rank = 2,
      .shape = {rows, length},
      .operands = {{.dtype = DTYPE_F32, .stride = {length, 1}},
                   {.dtype = DTYPE_F32, .stride = {length, 1}}},
  };
  Choice choice;
  step_normalize(&step, 1U << 1);
  choose_reduce(&HOPPER, &step, &choice);
  text_append(source, "#include \"program.cuh\"\n");
  write_program(source, &choice.step->program);
  tiling_write_source(source, &choice.tiling);
}

static void all_headers_compile_together(void **state) {
  (void)state;
  for (int64_t length = 1 << 10; length <= 1 << 22; length <<= 12) { // resident, then streamed
    Text source = {0};
    write_row_sums(&source, 64, length);
    for (const EmbeddedFile *file = EMBEDDED_KERNELS; file->name; file++)
      if (stands_alone(file->name)) text_append(&source, "#include \"%s\"\n", file->name);
    assert_non_null(strstr(source.data, "matmul/tiles.cuh"));
    Binary binary;
    Status status = compile(source.data, (Target){.arch = 90}, &binary);
    text_free(&source);
    if (status != STATUS_OK) fail_msg("%s", failure_message());
    free(binary.data);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(all_headers_compile_together)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
