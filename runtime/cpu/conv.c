// Convolutions through BLAS, on unfolded pieces.
#include <string.h>

#include "core/library_conv.h"
#include "cpu/blas.h"
#include "cpu/primitives.h"

// A piece should stay in the last cache, yet have columns enough to repay BLAS's packing of
// weights.
enum { CACHED_BYTES = 4 << 20, WORTHWHILE_PIXELS = 1024, MOST_BYTES = 24 << 20 };

typedef struct {
  ConvLibrary library;
  Cpu *cpu;
} Calls;

typedef struct {
  const Loops *loops;
  const Unfolding *unfolding;
  DType dtype;
} Job;

// The outputs whose tap lies inside the input, and where the first of them reads it.
typedef struct {
  int64_t first, count, offset, stride;
} Inside;

static Inside inside(const UnfoldedAxis *axis, int64_t tap) {
  const int64_t start = axis->start + tap * axis->tap_step;
  const int64_t first = divide_up(max_i64(-start, 0), axis->step);
  const int64_t end = min_i64(divide_up(max_i64(axis->size - start, 0), axis->step), axis->count);
  return (Inside){first, max_i64(end - first, 0), (start + first * axis->step) * axis->stride,
                  axis->step * axis->stride};
}

static void unfold_row(const Job *job, int64_t row, char *to) {
  const Unfolding *unfolding = job->unfolding;
  const UnfoldedAxis *axes = unfolding->axes;
  const int64_t size = (int64_t)dtype_size(job->dtype);
  Inside parts[WINDOW_AXES];
  int64_t channel = row, copied = unfolding->images;
  for (int d = WINDOW_AXES - 1; d >= 0; channel /= axes[d--].taps) {
    parts[d] = inside(&axes[d], channel % axes[d].taps);
    copied *= parts[d].count;
  }
  if (copied < unfolding->columns) memset(to, 0, (size_t)(unfolding->columns * size));
  const int64_t offset =
      channel * unfolding->channel_stride + parts[0].offset + parts[1].offset + parts[2].offset;
  for (int64_t image = 0; copied && image < unfolding->images; image++) {
    for (int64_t z = 0; z < parts[0].count; z++) {
      const int64_t line =
          (image * axes[0].count + parts[0].first + z) * axes[1].count + parts[1].first;
      const int64_t at = offset + image * unfolding->image_stride + z * parts[0].stride;
      const Plane plane = {.rows = parts[1].count,
                           .columns = parts[2].count,
                           .to = to + (line * axes[2].count + parts[2].first) * size,
                           .to_row = axes[2].count,
                           .to_column = 1,
                           .from = unfolding->from + at * size,
                           .from_row = parts[1].stride,
                           .from_column = parts[2].stride};
      job->loops->copy_plane(&plane, (size_t)size);
    }
  }
}

// A row of 16-bit values is gathered in the workspace, and widened from there.
static void unfold_rows(void *context, char *workspace, int64_t first, int64_t end) {
  const Job *job = context;
  const Unfolding *unfolding = job->unfolding;
  const int64_t size = (int64_t)dtype_size(dtype_compute(job->dtype));
  for (int64_t row = first; row < end; row++) {
    char *to = unfolding->to + row * unfolding->pitch * size;
    unfold_row(job, row, dtype_is_half(job->dtype) ? workspace : to);
    if (!dtype_is_half(job->dtype)) continue;
    char *widened = workspace + WORKSPACE_BYTES / 3 / CACHE_LINE * CACHE_LINE;
    const Values halves = values_at(workspace, LANES);
    job->loops->of[job->dtype]->cast[DTYPE_F32](unfolding->columns, widened, &halves, &halves,
                                                &halves);
    memcpy(to, widened, (size_t)(unfolding->columns * size));
  }
}

static Status unfold(ConvLibrary *library, const Unfolding *unfolding, DType dtype) {
  Cpu *cpu = ((Calls *)library)->cpu;
  Job job = {cpu->loops, unfolding, dtype};
  thread_pool_run(&cpu->pool, unfold_rows, &job, unfolding->rows,
                  0.3 * (double)unfolding->rows * (double)unfolding->columns);
  return STATUS_OK;
}

static Status multiply(ConvLibrary *library, const Step *step, const Operand *sums) {
  (void)library;
  const Product *product = &step->product;
  const int64_t m = step->shape[1], n = step->shape[2], size = (int64_t)dtype_size(sums->dtype);
  for (int64_t group = 0; group < step->shape[0]; group++) {
    const Matrix a = {product->a.data + group * product->a.stride[0] * size, m, product->k,
                      product->a.stride[1], 1};
    const Matrix b = {product->b.data + group * product->b.stride[0] * size, product->k, n,
                      product->b_k_stride, 1};
    const Matrix c = {sums->data + group * sums->stride[0] * size, m, n, sums->stride[1], 1};
    blas_multiply(sums->dtype, &a, &b, &c, false);
  }
  return STATUS_OK;
}

static Status map(ProductLibrary *library, const Step *step) {
  return map_run_step(((Calls *)library)->cpu, step);
}

static Status prepare(Cpu *cpu, const Preparation *preparation) {
  Prepared *prepared = preparation->prepared;
  const Step *step = prepared->command.step;
  TRY(blas_load(cpu->requested_threads));
  TRY(preparation_add_state(preparation, sizeof(ConvPieces)));
  const DType dtype = dtype_compute(step->product.a.dtype);
  const int64_t pixel = conv_pixel_bytes(step, dtype);
  int64_t budget = min_i64(max_i64(CACHED_BYTES, WORTHWHILE_PIXELS * pixel), MOST_BYTES);
  budget = min_i64(budget, WORKSPACE_BYTES / 8 * pixel); // see unfold_rows
  prepared->scratch_bytes = (size_t)conv_pieces_choose(prepared->state, step, dtype, budget);
  DESCRIBE(preparation, "unfold, then matmul by OpenBLAS, then map");
  return STATUS_OK;
}

static Status run(Cpu *cpu, const Dispatch *dispatch) {
  Calls calls = {{.products.map = map, .unfold = unfold, .multiply = multiply}, cpu};
  return conv_pieces_run(dispatch->prepared->state, dispatch_step(dispatch), dispatch->scratch,
                         &calls.library);
}

const CpuPrimitive cpu_conv = {prepare, run};
