// What the CPU's two ways to run a convolution share.
#pragma once
#include "core/library_conv.h"
#include "cpu/state.h"

// unfold.c
// Fills one row of the matrix, in the type of computation. `spare` needs 2 bytes for each column,
// and for LANES more.
void unfold_row(const Loops *loops, const Unfolding *unfolding, DType dtype, int64_t row,
                char *spare);

// conv_direct.c
// Whether the layer has too few channels to repay an unfolded copy.
bool conv_is_narrow(const Step *step);
void conv_direct(Cpu *cpu, const WindowProduct *product);
