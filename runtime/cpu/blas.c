#include "cpu/blas.h"

#include "core/library.h"
#include "core/numbers.h"

// From the CBLAS standard. Declaring them here saves needing OpenBLAS in order to build.
enum { ROW_MAJOR = 101, AS_STORED = 111, TRANSPOSED = 112 };

static struct {
  void (*cblas_sgemm)(int, int, int, int, int, int, float, const void *, int, const void *, int,
                      float, void *, int);
  void (*cblas_dgemm)(int, int, int, int, int, int, double, const void *, int, const void *, int,
                      double, void *, int);
  void (*cblas_sgemv)(int, int, int, int, float, const void *, int, const void *, int, float,
                      void *, int);
  void (*cblas_dgemv)(int, int, int, int, double, const void *, int, const void *, int, double,
                      void *, int);
  int (*openblas_get_num_threads)(void);
  void (*openblas_set_num_threads)(int);
} blas;

// clang-format off
static const LibrarySymbol SYMBOLS[] = {
  LIBRARY_SYMBOL(blas, cblas_sgemm)
  LIBRARY_SYMBOL(blas, cblas_dgemm)
  LIBRARY_SYMBOL(blas, cblas_sgemv)
  LIBRARY_SYMBOL(blas, cblas_dgemv)
  LIBRARY_SYMBOL(blas, openblas_get_num_threads)
  LIBRARY_SYMBOL(blas, openblas_set_num_threads)
};
// clang-format on

Status blas_load(int threads) {
  static Library library = {
      .file = "libopenblas.so.0",
      .preferred = "libopenblasp.so.0", // on Fedora the other has no threads
      .remedy = "large matmuls on the CPU need OpenBLAS (the package libopenblas0)",
      .symbols = SYMBOLS,
      .symbol_count = COUNT_OF(SYMBOLS),
  };
  TRY(library_load(&library));
  if (threads && blas.openblas_get_num_threads() > threads) blas.openblas_set_num_threads(threads);
  return STATUS_OK;
}

static Matrix transposed(const Matrix *matrix) {
  return (Matrix){matrix->data, matrix->columns, matrix->rows, matrix->column_stride,
                  matrix->row_stride};
}

// The leading dimension of a row-major matrix, or 0 if it is not one. BLAS prints a complaint and
// does nothing if it is below the row's length, even when there is only one row.
static int row_pitch(const Matrix *matrix) {
  const int64_t pitch = matrix->rows == 1 ? matrix->columns : matrix->row_stride;
  const bool dense = matrix->columns == 1 || matrix->column_stride == 1;
  const bool fits = pitch <= BLAS_MAX_SIZE && matrix->rows <= BLAS_MAX_SIZE;
  return dense && fits && pitch >= matrix->columns ? (int)pitch : 0;
}

typedef struct {
  int form, pitch;
} Stored;

static Stored how_stored(const Matrix *matrix) {
  const Matrix other = transposed(matrix);
  return row_pitch(matrix) ? (Stored){AS_STORED, row_pitch(matrix)}
                           : (Stored){TRANSPOSED, row_pitch(&other)};
}

bool blas_accepts(const Matrix *matrix) { return how_stored(matrix).pitch != 0; }

// x and y are columns.
static void multiply_vector(DType dtype, const Matrix *a, const Matrix *x, const Matrix *y,
                            bool add) {
  const Stored stored = how_stored(a);
  const int rows = (int)(stored.form == AS_STORED ? a->rows : a->columns);
  const int columns = (int)(stored.form == AS_STORED ? a->columns : a->rows);
  // gemv scales y by multiplying in some versions, and would keep a NaN left there.
  const int64_t size = (int64_t)dtype_size(dtype);
  for (int64_t i = 0; i < y->rows && !add; i++)
    element_from_integer(dtype, y->data + i * y->row_stride * size, 0);
  if (dtype == DTYPE_F32)
    blas.cblas_sgemv(ROW_MAJOR, stored.form, rows, columns, 1, a->data, stored.pitch, x->data,
                     row_pitch(x), 1, y->data, row_pitch(y));
  else
    blas.cblas_dgemv(ROW_MAJOR, stored.form, rows, columns, 1, a->data, stored.pitch, x->data,
                     row_pitch(x), 1, y->data, row_pitch(y));
}

void blas_multiply(DType dtype, const Matrix *a, const Matrix *b, const Matrix *c, bool add) {
  if (c->columns == 1) {
    multiply_vector(dtype, a, b, c, add);
    return;
  }
  if (c->rows == 1 || !row_pitch(c)) {
    const Matrix a_t = transposed(a), b_t = transposed(b), c_t = transposed(c);
    blas_multiply(dtype, &b_t, &a_t, &c_t, add);
    return;
  }
  const Stored left = how_stored(a), right = how_stored(b);
  const int m = (int)c->rows, n = (int)c->columns, k = (int)a->columns;
  if (dtype == DTYPE_F32)
    blas.cblas_sgemm(ROW_MAJOR, left.form, right.form, m, n, k, 1, a->data, left.pitch, b->data,
                     right.pitch, add, c->data, row_pitch(c));
  else
    blas.cblas_dgemm(ROW_MAJOR, left.form, right.form, m, n, k, 1, a->data, left.pitch, b->data,
                     right.pitch, add, c->data, row_pitch(c));
}
