// A convolution step by way of a BLAS library. For each piece of the outputs, the windows are
// copied into the columns of a matrix, which the weights multiply; the program follows as for a
// matmul.
#pragma once
#include "conv/unfolding.h"
#include "core/library_product.h"

typedef struct {
  Pieces pieces;
  DType dtype;  // of the matrices that the library multiplies
  bool unfolds; // false for a library that reads the windows where they lie
  // The parts of the scratch memory. The sums of one phase wait in the third, if there are several.
  int64_t weight_bytes, column_bytes, phase_bytes;
} ConvPieces;

// One phase of a piece, as a matmul for each group of channels.
typedef struct {
  Unfolding windows;
  DType dtype;                    // of the input
  int64_t groups, outputs, terms; // the shape of the weights, which are dense
  char *weights;
  Operand sums; // with a dense row for each channel
  Precision precision;
} WindowProduct;

typedef struct ConvLibrary ConvLibrary;
struct ConvLibrary {
  ProductLibrary products; // all but its `multiply`, which conv_pieces_run fills in
  Status (*multiply)(ConvLibrary *library, const WindowProduct *product);
  const ConvPieces *plan;
  char *scratch;
};

// The most terms that one sum has.
int64_t conv_most_terms(const Step *step);
// These two take a plan with only `dtype` and `unfolds` set.
// The bytes of the scratch memory that each pixel of a piece takes.
int64_t conv_pixel_bytes(const ConvPieces *plan, const Step *step);
// Cuts the step into pieces of about `budget` bytes, and returns the size of the scratch memory.
int64_t conv_pieces_choose(ConvPieces *plan, const Step *step, int64_t budget);
Status conv_pieces_run(const ConvPieces *plan, const Step *step, char *scratch,
                       ConvLibrary *library);
