#include "core/op.h"

#define STRUCTURAL(op, text, inputs, time, its_kind)                                               \
  [op] = {.name = (text), .identifier = #op, .arity = (inputs), .cost = (time), .kind = (its_kind)}

const OpInfo OP_INFO[] = {
#define OP(identifier, name, arity, rule, cost, ...)                                               \
  [identifier] = {#name, #identifier, arity, rule, cost, OP_KIND_ELEMENTWISE},
#include "ops.def"
#undef OP
    STRUCTURAL(OP_LOAD, "load", 0, 1, OP_KIND_PLAIN),
    STRUCTURAL(OP_POSITION, "position", 0, 2, OP_KIND_PLAIN),
    STRUCTURAL(OP_SCALAR, "scalar", 0, 1, OP_KIND_PLAIN),
    STRUCTURAL(OP_CAST, "to", 1, 1, OP_KIND_PLAIN),
    STRUCTURAL(OP_STORE, "store", 1, 1, OP_KIND_PLAIN),
    STRUCTURAL(OP_FETCH, "load_at", 1, 6, OP_KIND_PLAIN),
    STRUCTURAL(OP_REMAP, "remap", 2, 1, OP_KIND_PLAIN),
    STRUCTURAL(OP_GATHER, "gather", 3, 40, OP_KIND_CHECK),
    STRUCTURAL(OP_NONZERO, "nonzero", 1, 1, OP_KIND_CHECK),
    STRUCTURAL(OP_PRODUCT, "matmul", 0, 1, OP_KIND_PLAIN),
    STRUCTURAL(OP_SUM, "sum", 1, 1, OP_KIND_REDUCTION),
    STRUCTURAL(OP_PROD, "prod", 1, 12, OP_KIND_REDUCTION),
    STRUCTURAL(OP_MAX, "max", 1, 1, OP_KIND_REDUCTION),
    STRUCTURAL(OP_MIN, "min", 1, 1, OP_KIND_REDUCTION),
    STRUCTURAL(OP_ARGMAX, "argmax", 2, 1, OP_KIND_REDUCTION),
    STRUCTURAL(OP_ARGMIN, "argmin", 2, 1, OP_KIND_REDUCTION),
    STRUCTURAL(OP_RANDOM, "random", 3, 64, OP_KIND_RANDOM),
    STRUCTURAL(OP_SCALE_BELOW, "scale_below", 2, 48, OP_KIND_RANDOM),
    STRUCTURAL(OP_SHUFFLE, "shuffle", 3, 96, OP_KIND_RANDOM),
};
