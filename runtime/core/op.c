#include "core/op.h"

#define STRUCTURAL(op, text, inputs) [op] = {.name = (text), .identifier = #op, .arity = (inputs)}

const OpInfo OP_INFO[] = {
#define OP(identifier, name, arity, rule, ...) [identifier] = {#name, #identifier, arity, rule},
#include "ops.def"
#undef OP
    STRUCTURAL(OP_LOAD, "load", 0),
    STRUCTURAL(OP_POSITION, "position", 0),
    STRUCTURAL(OP_SCALAR, "scalar", 0),
    STRUCTURAL(OP_CAST, "to", 1),
    STRUCTURAL(OP_STORE, "store", 1),
    STRUCTURAL(OP_GATHER, "gather", 3),
    STRUCTURAL(OP_DIVISOR, "divisor", 1),
    STRUCTURAL(OP_PRODUCT, "matmul", 0),
    STRUCTURAL(OP_SUM, "sum", 1),
    STRUCTURAL(OP_MAX, "max", 1),
    STRUCTURAL(OP_MIN, "min", 1),
    STRUCTURAL(OP_ARGMAX, "argmax", 2),
    STRUCTURAL(OP_ARGMIN, "argmin", 2),
    STRUCTURAL(OP_RANDOM, "random", 3),
    STRUCTURAL(OP_SCALE_BELOW, "scale_below", 2),
    STRUCTURAL(OP_SHUFFLE, "shuffle", 3),
};
