// What the host tells the sorting kernels. Compiles as C and as CUDA C++.
//
// A sort is a series of launches. The first reads the input tensor and the last writes the results;
// between them each row is a list of pairs: a key, and the place in the input that it came from.
#pragma once
#include "loop_nest.h"
#include "sort/key.h"

enum {
  DIGIT_BITS = 8,
  DIGITS = 1 << DIGIT_BITS,
  SORT_MOST_THREADS = 1024,
  BITONIC_ITEMS = 8, // for each thread
  BITONIC_THREADS = 128,
};
// For each thread of the other kernels.
#define SORT_ITEMS(element_size) ((element_size) == 8 ? 8 : 16)

typedef struct {
  char *keys; // as wide as the elements; NULL stands for the tensors
  unsigned *places;
} Pairs;

typedef struct {
  Pairs from, to;
  unsigned length, kept; // of a row in each
  unsigned tiles;        // blocks to a row
  union {
    unsigned lanes;    // to a row, in sort_bitonic
    unsigned selected; // from each tile, in sort_select
    unsigned rounds;   // tiles' worth of keys to a block, in sort_histogram
    unsigned pass;     // in sort_onesweep
  };
  unsigned passes; // the digits of a key

  // Zeroed, for sort_histogram and sort_onesweep.
  unsigned *counts;          // [row][pass][digit]
  unsigned long long *posts; // [row][tile][digit]

  const char *input;
  char *values;
  long long *indices;
  LoopNest rows; // strides of the input, and of both results
  Offsets along;
  KeyOrder order;
} SortArguments;
