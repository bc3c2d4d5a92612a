// A matmul step by way of a BLAS library: the library multiplies one piece at a time, and the
// step's program follows each piece as a map.
#pragma once
#include "core/step.h"

typedef struct {
  int64_t extent[STEP_MAX_RANK]; // of a whole piece; those at the far edges may be smaller
  int output;                    // the operand that holds the sums until the map, or -1
  Operand scratch;               // for one piece's sums, if there is no such output; without data
} Pieces;

typedef struct ProductLibrary ProductLibrary;
struct ProductLibrary {
  Status (*multiply)(ProductLibrary *library, const Step *piece, const Operand *sums);
  Status (*map)(ProductLibrary *library, const Step *map);
};

// Sets `output`. It must be one that the library `can_write`, and have the dtype of the sums; or,
// if the library `rounds` and the program only stores, that of the factors.
void pieces_choose_output(Pieces *pieces, const Step *step, bool rounds,
                          bool (*can_write)(const Step *step, const Operand *operand));
// Lays out the sums once the extent is set, and returns the bytes of scratch memory that they need.
int64_t pieces_place_sums(Pieces *pieces, const Step *step);
Status pieces_run(const Pieces *pieces, const Step *step, char *scratch, ProductLibrary *library);
