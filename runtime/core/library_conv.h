// A convolution step by way of a BLAS library. For each piece of the outputs, the windows are
// copied into the columns of a matrix, which the weights multiply; the program follows as for a
// matmul.
#pragma once
#include "conv/unfolding.h"
#include "core/library_product.h"

typedef struct {
  Pieces pieces;
  DType dtype; // of the matrices that the library multiplies
  // The parts of the scratch memory. The sums of one phase wait in the third, if there are several.
  int64_t weight_bytes, column_bytes, phase_bytes;
} ConvPieces;

typedef struct ConvLibrary ConvLibrary;
struct ConvLibrary {
  ProductLibrary products; // all but its `multiply`, which conv_pieces_run fills in
  // The input has `dtype`, and the matrix is to have that of the pieces.
  Status (*unfold)(ConvLibrary *library, const Unfolding *unfolding, DType dtype);
  // A bare product with one batch dimension, whose matrices have dense rows.
  Status (*multiply)(ConvLibrary *library, const Step *product, const Operand *sums);
  const ConvPieces *plan;
  char *scratch;
};

// The bytes of the scratch memory that each pixel of a piece takes.
int64_t conv_pixel_bytes(const Step *step, DType dtype);
// Cuts the step into pieces of about `budget` bytes, and returns the size of the scratch memory.
int64_t conv_pieces_choose(ConvPieces *plan, const Step *step, DType dtype, int64_t budget);
Status conv_pieces_run(const ConvPieces *plan, const Step *step, char *scratch,
                       ConvLibrary *library);
