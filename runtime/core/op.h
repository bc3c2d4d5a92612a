// The operations that a step's instructions can perform.
#pragma once
#include <stdbool.h>

typedef enum {
#define OP(identifier, ...) identifier,
#include "ops.def"
#undef OP
  ELEMENTWISE_OP_COUNT,

  // `slot` names an operand, a scalar or a reduction of the step; in[] are earlier instructions.
  OP_LOAD = ELEMENTWISE_OP_COUNT, // the element of operand `slot`
  OP_POSITION,                    // operand `slot`'s start plus its strides times the coordinates
  OP_SCALAR,                      // scalar `slot`
  OP_CAST,                        // in[0] as `dtype`, rounded to it once, even if it is narrow
  OP_STORE,                       // writes in[0], of type dtype_compute(dtype), to operand `slot`

  // Maps and reductions only: as OP_LOAD, in[0] elements further on. That is an i32 or an i64.
  OP_FETCH,
  OP_REMAP, // a node's, which steps compute with OP_FETCH; see graph/remap.c

  // Random numbers, from kernels/philox.h. Their inputs are i64, and the last two never vary.
  OP_RANDOM,      // value in[0] from group in[1] on, of the stream with seed in[2]: f32 or f64 in
                  // [0, 1), or any i64
  OP_SCALE_BELOW, // the random i64 in[0], taken to [0, in[1])
  OP_SHUFFLE,     // where in[0] goes in the permutation of [0, in[2]) that the key in[1] picks

  // Map steps only. Both report a Fault and go on, with some value.
  OP_GATHER,  // as OP_LOAD, (in[0] - 1) * in[2] elements further on; all are i64, the last two
              // scalars. in[0] counts from the end if negative, and must lie within the size in[1].
  OP_NONZERO, // in[0], an integer such as a divisor. If it is zero, the fault's kind is `slot`.

  OP_PRODUCT, // the element of a matrix product or a convolution

  // Steps along rows or over boxes only. Each yields the row's total, or in a step with results at
  // each point, the total up to there. NaN wins in all but the first two, whose input has the
  // result's type.
  OP_PROD, // floats keep their exponent apart, so that only the result can overflow
  OP_SUM,
  OP_MAX,
  OP_MIN,
  OP_ARGMAX, // the least in[1] (an i32 or i64 position, and the result's type) with the best in[0]
  OP_ARGMIN,
} Op;

// How an elementwise operation's types follow from those of its inputs.
typedef enum {
  RULE_PROMOTE, // computes in the promoted type; bool only for minimum, maximum and identities
  RULE_FLOAT,   // the same, but integers become f32
  RULE_TEST,    // computes in the promoted type and gives bool
  RULE_BITS,    // bool and integers only
  RULE_SELECT,  // the first input, a bool, takes no part in promotion, and arrives as 0 or 1 of T
} OpRule;

typedef enum {
  OP_KIND_ELEMENTWISE, // a row of ops.def
  OP_KIND_PLAIN,       // brings, converts or stores values
  OP_KIND_RANDOM,
  OP_KIND_CHECK,
  OP_KIND_REDUCTION,
} OpKind;

typedef struct {
  const char *name;       // in Lua and in messages
  const char *identifier; // in device code
  int arity;              // how many of an instruction's in[] it reads
  OpRule rule;            // for elementwise operations
  int cost;               // as in ops.def
  OpKind kind;
} OpInfo;

extern const OpInfo OP_INFO[];

// From this cost on, which is an exponential's, an operation takes longer than moving its values.
enum { HEAVY_COST = 12 };

static inline bool op_is_elementwise(Op op) { return OP_INFO[op].kind == OP_KIND_ELEMENTWISE; }
static inline bool op_is_random(Op op) { return OP_INFO[op].kind == OP_KIND_RANDOM; }
static inline bool op_can_fault(Op op) { return OP_INFO[op].kind == OP_KIND_CHECK; }
static inline bool op_is_reduction(Op op) { return OP_INFO[op].kind == OP_KIND_REDUCTION; }
