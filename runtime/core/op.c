#include "core/op.h"

#define STRUCTURAL(op, text, inputs, time)                                                         \
  [op] = {.name = (text), .identifier = #op, .arity = (inputs), .cost = (time)}

const OpInfo OP_INFO[] = {
#define OP(identifier, name, arity, rule, cost, ...)                                               \
  [identifier] = {#name, #identifier, arity, rule, cost},
#include "ops.def"
#undef OP
    STRUCTURAL(OP_LOAD, "load", 0, 1),
    STRUCTURAL(OP_POSITION, "position", 0, 2),
    STRUCTURAL(OP_SCALAR, "scalar", 0, 1),
    STRUCTURAL(OP_CAST, "to", 1, 1),
    STRUCTURAL(OP_STORE, "store", 1, 1),
    STRUCTURAL(OP_GATHER, "gather", 3, 40),
    STRUCTURAL(OP_DIVISOR, "divisor", 1, 1),
    STRUCTURAL(OP_PRODUCT, "matmul", 0, 1),
    STRUCTURAL(OP_SUM, "sum", 1, 1),
    STRUCTURAL(OP_MAX, "max", 1, 1),
    STRUCTURAL(OP_MIN, "min", 1, 1),
    STRUCTURAL(OP_ARGMAX, "argmax", 2, 1),
    STRUCTURAL(OP_ARGMIN, "argmin", 2, 1),
    STRUCTURAL(OP_RANDOM, "random", 3, 64),
    STRUCTURAL(OP_SCALE_BELOW, "scale_below", 2, 48),
    STRUCTURAL(OP_SHUFFLE, "shuffle", 3, 96),
};
