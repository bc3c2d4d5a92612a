// The ways to run a convolution step.
#pragma once
#include "cuda/primitives.h"

typedef struct {
  Engine engine; // that asks for it
  // A pure function, in microseconds on an H100; INFINITY if the route cannot take the step.
  double (*estimate)(const Step *step, const GpuTraits *traits);
  // It must add a state that starts with a ConvState, which it leaves for conv.c to fill in.
  GpuPrimitive primitive;
} ConvRoute;

typedef struct {
  const ConvRoute *route;
} ConvState;

extern const ConvRoute CONV_CUBLAS;
extern const ConvRoute CONV_DIRECT;
extern const ConvRoute CONV_TILES;
