// What lunafuse uses of cuRAND's interface.
#pragma once
#include "cuda/abi/driver.h"

typedef struct curandGenerator_st *curandGenerator_t;

typedef enum { CURAND_STATUS_SUCCESS = 0, CURAND_STATUS_ALLOCATION_FAILED = 102 } curandStatus_t;
typedef enum { CURAND_RNG_PSEUDO_PHILOX4_32_10 = 161 } curandRngType_t;
typedef enum { CURAND_ORDERING_PSEUDO_LEGACY = 103 } curandOrdering_t;

// Each returns a curandStatus_t.
#define CURAND_FUNCTIONS(X)                                                                        \
  X(curandCreateGenerator, , curandGenerator_t *, curandRngType_t)                                 \
  X(curandDestroyGenerator, , curandGenerator_t)                                                   \
  X(curandSetStream, , curandGenerator_t, CUstream)                                                \
  X(curandSetGeneratorOrdering, , curandGenerator_t, curandOrdering_t)                             \
  X(curandSetPseudoRandomGeneratorSeed, , curandGenerator_t, unsigned long long seed)              \
  X(curandSetGeneratorOffset, , curandGenerator_t, unsigned long long offset)                      \
  X(curandGenerateNormal, , curandGenerator_t, float *to, size_t count, float mean, float sigma)   \
  X(curandGenerateNormalDouble, , curandGenerator_t, double *to, size_t count, double mean,        \
    double sigma)
