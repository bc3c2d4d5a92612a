// Part of the template in typed.h. A light operation takes less time than storing its result, so a
// chain is interpreted over a block of values that stays in the processor's registers. That also
// keeps memory busy reading and writing all the while.

#define WIDTH (VECTOR_BYTES / (int)sizeof(T))
#define DEPTH 8 // vectors in a block
#define VECTOR TYPED(Vector)
typedef T VECTOR __attribute__((vector_size(VECTOR_BYTES)));

// Without the heavy operations, which would only slow the compiler down.
SPECIALISED T TYPED(apply)(Op op, T a, T b) {
  const T c = 0;
#define OP(identifier, name, arity, rule, cost, of_floats, of_integers)                            \
  if ((cost) < HEAVY_COST && op == (identifier)) return (T)(EXPRESSION(of_floats, of_integers));
#include "ops.def"
#undef OP
  return 0;
}

// The kth vector of a block.
SPECIALISED const T *TYPED(vector_in)(Values block, int64_t k) {
  return (const T *)block.data + k * WIDTH / LANES * block.step + k * WIDTH % LANES;
}

SPECIALISED Values TYPED(block_at)(const Values *values, int64_t at) {
  return values_at((const T *)values->data + (values->step ? at : 0), values->step);
}

SPECIALISED void TYPED(load_block)(VECTOR *held, int depth, Values from) {
  UNROLLED_FOR (int k = 0; k < depth; k++)
    memcpy(&held[k], TYPED(vector_in)(from, k), VECTOR_BYTES);
}

SPECIALISED void TYPED(store_block)(T *to, int depth, const VECTOR *held) {
  UNROLLED_FOR (int64_t k = 0; k < depth; k++) memcpy(to + k * WIDTH, &held[k], VECTOR_BYTES);
}

SPECIALISED void TYPED(apply_light)(int link, VECTOR *held, int depth, Values other) {
  UNROLLED_FOR (int k = 0; k < depth; k++) {
    const T *theirs = TYPED(vector_in)(other, k);
    T own[WIDTH];
    memcpy(own, &held[k], sizeof own);
    SIMD_FOR (int i = 0; i < WIDTH; i++)
      own[i] = TYPED(apply)(link / 2, link % 2 ? theirs[i] : own[i], link % 2 ? own[i] : theirs[i]);
    memcpy(&held[k], own, sizeof own);
  }
}

// Other operations take the block by way of memory.
SPECIALISED void TYPED(apply_by_loop)(int link, VECTOR *held, int depth, Values other) {
  _Alignas(VECTOR_BYTES) T values[DEPTH * WIDTH];
  const Values own = values_at(values, LANES);
  TYPED(store_block)(values, depth, held);
  TYPED(LOOPS).op[link / 2]((int64_t)depth * WIDTH, values, link % 2 ? &other : &own,
                            link % 2 ? &own : &other, &own);
  TYPED(load_block)(held, depth, own);
}

// Packed and uniform inputs each get their own code, in which the offsets are constants.
#define LIGHT(op, side)                                                                            \
  case LINK(op, side):                                                                             \
    if (other.step)                                                                                \
      TYPED(apply_light)(LINK(op, side), held, depth, values_at(other.data, LANES));               \
    else                                                                                           \
      TYPED(apply_light)(LINK(op, side), held, depth, values_at(other.data, 0));                   \
    break;
#define EITHER_SIDE(op) LIGHT(op, 0) LIGHT(op, 1)

SPECIALISED void TYPED(apply_link)(int link, VECTOR *held, int depth, Values other) {
  switch (link) {
    EITHER_SIDE(OP_ADD)
    EITHER_SIDE(OP_SUB)
    EITHER_SIDE(OP_MUL)
    EITHER_SIDE(OP_DIV)
    LIGHT(OP_MINIMUM, 0)
    LIGHT(OP_MAXIMUM, 0)
    LIGHT(OP_RELU, 0)
  default: TYPED(apply_by_loop)(link, held, depth, other);
  }
}

// A ragged end is one more block that overlaps the others. It is computed first and stored last,
// since `out` may be an input.
SPECIALISED void TYPED(chain_in_blocks)(int depth, const Chain chain, int64_t count, T *out,
                                        const Values *const *in, Lookahead *ahead) {
  const int64_t block = (int64_t)depth * WIDTH, last = count - block;
  const bool ragged = count % block;
  _Alignas(VECTOR_BYTES) T end[DEPTH * WIDTH];
  for (int64_t next = ragged ? -block : 0; next <= last; next += block) {
    const int64_t at = next < 0 ? last : next;
    lookahead_advance(ahead, block);
    VECTOR held[DEPTH];
    TYPED(load_block)(held, depth, TYPED(block_at)(in[0], at));
    for (int i = 0; i < chain.length; i++)
      TYPED(apply_link)(chain.links[i], held, depth, TYPED(block_at)(in[i + 1], at));
    TYPED(store_block)(next < 0 ? end : out + at, depth, held);
  }
  for (int64_t i = 0; i < block && ragged; i += WIDTH)
    memcpy(out + last + i, end + i, VECTOR_BYTES);
}

static void TYPED(chain)(Chain chain, int64_t count, void *out, const Values *const *in,
                         Lookahead *ahead) {
  if (count >= (int64_t)DEPTH * WIDTH)
    TYPED(chain_in_blocks)(DEPTH, chain, count, out, in, ahead);
  else
    TYPED(chain_in_blocks)(LANES / WIDTH, chain, count, out, in, ahead);
}

#undef LIGHT
#undef EITHER_SIDE
#undef WIDTH
#undef DEPTH
#undef VECTOR
