// What the host tells the scan kernel. Compiles as C and as CUDA C++.
#pragma once

enum { SCAN_MOST_WARPS = 8 };

// A block takes one tile along a strip of rows. Its warps follow each other along the rows, and any
// that are left over take further rows.
typedef struct {
  unsigned long long *posts; // zeroed, if there are several tiles; see look_back.cuh
  unsigned strips, tiles;
  unsigned warps_along;
  unsigned lead; // each block prefetches for the one that is so many later, unless this is 0
} ScanGrid;
