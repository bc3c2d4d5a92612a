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
extern const ConvRoute CONV_PHASES;
extern const ConvRoute CONV_STATIONARY;
extern const ConvRoute CONV_TILES;

// conv.c
// The route that the step gets, with its estimate; or NULL.
const ConvRoute *conv_fastest_route(const Step *step, const GpuTraits *traits,
                                    double *microseconds);
// fusion.c
bool conv_takes_boxes(const Gpu *gpu, const Step *step);
