// How much of a device's f32 matmul work had to be done again. Compiles as C and as CUDA C++.
#pragma once

// Running totals of multiply-adds, which wrap.
typedef struct {
  unsigned long long repaired; // of the sums that the guard did not accept
  unsigned long long guarded;  // of all the sums that it tested
} RepairTotals;
