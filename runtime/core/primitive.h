// The kinds of work that a back end can do, and how each fuses with its neighbours.
#pragma once
#include <stdbool.h>

typedef enum {
#define PRIMITIVE(identifier, ...) identifier,
#include "core/primitives.def"
#undef PRIMITIVE
} Primitive;

// What the shape of a primitive's step stands for.
typedef enum {
  DOMAIN_NONE,    // it has no step
  DOMAIN_TENSORS, // nor has this, but it is a node: see whole_tensors.h
  DOMAIN_POINTS,  // the result's elements, in any order
  DOMAIN_PRODUCT, // batches, then m, then n
  DOMAIN_WINDOWS, // images, output channels, then depth, height and width
  DOMAIN_ROWS,    // the first input's elements: rows, then the dimensions along a row
} Domain;

static inline bool domain_has_product(Domain domain) {
  return domain == DOMAIN_PRODUCT || domain == DOMAIN_WINDOWS;
}

typedef enum {
  BEFORE_NOTHING, // its inputs must be in memory
  BEFORE_MAPS,    // elementwise work is computed on the way in
} FusesBefore;

// The shape of its results.
typedef enum {
  RESULTS_NONE, // it works on the buffers that it is given
  RESULTS_EACH_POINT,
  RESULTS_EACH_ROW,
  RESULTS_SEVERAL,  // each with a shape and a dtype of its own
  RESULTS_IN_PLACE, // it updates its second input
} ResultShape;

typedef enum {
  AFTER_NOTHING,
  AFTER_READERS, // an epilogue: elementwise work on its results, and writes of that
  AFTER_ANY,     // also unrelated work over the same points, and more of the same primitive
} FusesAfter;

typedef struct {
  const char *name;
  Domain domain;
  FusesBefore before;
  ResultShape results;
  FusesAfter after;
} PrimitiveInfo;

static inline const PrimitiveInfo *primitive_info(Primitive primitive) {
  static const PrimitiveInfo TABLE[] = {
#define PRIMITIVE(identifier, name, ...) [identifier] = {#name, __VA_ARGS__},
#include "core/primitives.def"
#undef PRIMITIVE
  };
  return &TABLE[primitive];
}
