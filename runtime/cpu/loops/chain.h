// Part of the template in typed.h. A light operation takes less time than storing its result, so a
// chain is interpreted over a block of values that stays in the processor's registers. That also
// keeps memory busy reading and writing all the while.

#define IS_F32 _Generic((T)0, float : true, default : false)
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

SPECIALISED Values TYPED(block_at)(const Values *values, int64_t at, size_t size) {
  return values_at(values->data + (values->step ? at * (int64_t)size : 0), values->step);
}

SPECIALISED void TYPED(load_block)(VECTOR *held, int depth, Values from) {
  UNROLLED_FOR (int k = 0; k < depth; k++)
    memcpy(&held[k], TYPED(vector_in)(from, k), VECTOR_BYTES);
}

SPECIALISED void TYPED(store_block)(T *to, int depth, const VECTOR *held) {
  UNROLLED_FOR (int64_t k = 0; k < depth; k++) memcpy(to + k * WIDTH, &held[k], VECTOR_BYTES);
}

SPECIALISED void TYPED(widen_block)(DType dtype, VECTOR *held, int depth, Values from) {
  UNROLLED_FOR (int64_t k = 0; k < depth; k++) {
    const int64_t offset = k * WIDTH / LANES * from.step + k * WIDTH % LANES;
    held[k] = (VECTOR)load_halves(dtype, (const uint16_t *)from.data + offset);
  }
}

SPECIALISED void TYPED(load_halves)(DType dtype, VECTOR *held, int depth, Values from) {
  if (dtype == DTYPE_F16)
    TYPED(widen_block)(DTYPE_F16, held, depth, from);
  else
    TYPED(widen_block)(DTYPE_BF16, held, depth, from);
}

SPECIALISED void TYPED(narrow_block)(DType dtype, uint16_t *to, int depth, const VECTOR *held) {
  UNROLLED_FOR (int64_t k = 0; k < depth; k += LANES / WIDTH) {
    Floats group[LANES / WIDTH];
    UNROLLED_FOR (int i = 0; i < LANES / WIDTH; i++) group[i] = (Floats)held[k + i];
    store_halves(dtype, to + k * WIDTH, group);
  }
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

// Against one number that is neither NaN nor a zero, as in clamp, one comparison is enough.
SPECIALISED void TYPED(apply_bound)(Op op, VECTOR *held, int depth, Values other) {
  const T bound = *(const T *)other.data;
  if (other.step) {
    TYPED(apply_light)(LINK(op, 0), held, depth, values_at(other.data, LANES));
  } else if (bound < 0 || bound > 0) {
    UNROLLED_FOR (int k = 0; k < depth; k++) {
      T own[WIDTH];
      memcpy(own, &held[k], sizeof own);
      SIMD_FOR (int i = 0; i < WIDTH; i++)
        own[i] = (op == OP_MINIMUM ? bound < own[i] : bound > own[i]) ? bound : own[i];
      memcpy(&held[k], own, sizeof own);
    }
  } else {
    TYPED(apply_light)(LINK(op, 0), held, depth, values_at(other.data, 0));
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
    LIGHT(OP_RELU, 0)
    LIGHT(OP_NEG, 0)
  case LINK(OP_MINIMUM, 0): TYPED(apply_bound)(OP_MINIMUM, held, depth, other); break;
  case LINK(OP_MAXIMUM, 0): TYPED(apply_bound)(OP_MAXIMUM, held, depth, other); break;
  default: TYPED(apply_by_loop)(link, held, depth, other);
  }
}

// Without `halves`, everything is of type T.
SPECIALISED void TYPED(run_block)(bool halves, int depth, const Chain *chain, int64_t at, void *to,
                                  const Values *const *in) {
  VECTOR held[DEPTH], widened[DEPTH];
  if (halves && chain->inputs[0] != DTYPE_F32)
    TYPED(load_halves)(chain->inputs[0], held, depth, TYPED(block_at)(in[0], at, 2));
  else
    TYPED(load_block)(held, depth, TYPED(block_at)(in[0], at, sizeof(T)));
  for (int i = 1; i <= chain->length; i++) {
    const bool is_half = halves && chain->inputs[i] != DTYPE_F32;
    Values other = TYPED(block_at)(in[i], at, is_half ? 2 : sizeof(T));
    if (halves && chain->inputs[i] == UNUSED_INPUT) {
      static const T NOTHING[LANES];
      other = values_at(NOTHING, 0);
    } else if (is_half) {
      TYPED(load_halves)(chain->inputs[i], widened, depth, other);
      other = values_at(widened, LANES);
    }
    TYPED(apply_link)(chain->links[i - 1], held, depth, other);
  }
  if (halves && chain->result == DTYPE_F16)
    TYPED(narrow_block)(DTYPE_F16, to, depth, held);
  else if (halves && chain->result == DTYPE_BF16)
    TYPED(narrow_block)(DTYPE_BF16, to, depth, held);
  else
    TYPED(store_block)(to, depth, held);
}

// A ragged end is one more block that overlaps the others. It is computed first and stored last,
// since `out` may be an input.
SPECIALISED void TYPED(chain_in_blocks)(bool halves, int depth, const Chain chain, int64_t count,
                                        char *out, const Values *const *in, Lookahead *ahead) {
  const int64_t block = (int64_t)depth * WIDTH, last = count - block;
  const int64_t size = (int64_t)(halves ? dtype_size(chain.result) : sizeof(T));
  const bool ragged = count % block;
  _Alignas(VECTOR_BYTES) char end[DEPTH * VECTOR_BYTES];
  for (int64_t next = ragged ? -block : 0; next <= last; next += block) {
    const int64_t at = next < 0 ? last : next;
    lookahead_advance(ahead, block);
    TYPED(run_block)(halves, depth, &chain, at, next < 0 ? end : out + at * size, in);
  }
  for (int64_t i = 0; i < block * size && ragged; i += 2L * LANES)
    memcpy(out + last * size + i, end + i, (size_t)2 * LANES);
}

static void TYPED(chain)(const Chain *chain, int64_t count, void *out, const Values *const *in,
                         Lookahead *ahead) {
  if (count < (int64_t)DEPTH * WIDTH)
    TYPED(chain_in_blocks)(IS_F32, LANES / WIDTH, *chain, count, out, in, ahead);
  else if (IS_F32 && chain->has_halves)
    TYPED(chain_in_blocks)(true, DEPTH, *chain, count, out, in, ahead);
  else
    TYPED(chain_in_blocks)(false, DEPTH, *chain, count, out, in, ahead);
}

#undef LIGHT
#undef EITHER_SIDE
#undef IS_F32
#undef WIDTH
#undef DEPTH
#undef VECTOR
