// What every attention kernel asks of a query and a key: whether they meet, and with what score.
#pragma once
#include "attention/arguments.h"
#include "program.cuh"

constexpr f32 LOG2_E = 1.4426950408889634f;
DEVICE f32 minus_infinity() { return __uint_as_float(0xff800000); }

DEVICE f32 power_of_two(f32 exponent) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
  return exponent;
}

// What to subtract from scores whose largest is `top`, so that masked ones give 0 and not NaN.
DEVICE f32 shift_for(f32 top) { return top == minus_infinity() ? 0 : top; }

// For every thread of the kernel.
DEVICE void check_lengths(const Attention &attention) {
  if (!attention.lengths || blockIdx.x || blockIdx.y) return;
  for (int batch = threadIdx.x; batch < attention.batches; batch += blockDim.x) {
    if ((u32)attention.lengths[batch] <= attention.keys) continue;
    attention.report->fault = {FAULT_INDEX, attention.lengths[batch], attention.keys};
    *attention.report->halt = 1;
  }
}

// A length that is out of range must do no harm.
DEVICE int key_count(const Attention &attention, int batch) {
  return attention.lengths ? min(max(attention.lengths[batch], 0), attention.keys) : attention.keys;
}

// One past the last key that a query sees, of `count`. It may be negative.
DEVICE int key_end(const Attention &attention, int count, int query) {
  return attention.causal ? min(count - attention.queries + query + 1, count) : count;
}

template <class T> DEVICE const T *token_of(const Tokens &tokens, int batch, int head, int token) {
  return (const T *)tokens.data + batch * tokens.batch_stride + head * tokens.head_stride +
         token * tokens.token_stride;
}

template <class T> DEVICE T *output_of(const Attention &attention, int batch, int head, int query) {
  i64 row = ((i64)batch * attention.heads + head) * attention.queries + query;
  return (T *)attention.output + row * attention.v.width;
}

struct PlainScore {
  static constexpr bool IS_PLAIN = true;
  struct Arguments {
    i64 unused;
  };
  DEVICE void aim(const Arguments &, int, int) {}
  DEVICE f32 operator()(const Arguments &, f32 score, int, int) const { return score; }
};

// Runs a program on one head's scores. Its shape is [batch..., head, query, key], and the two sets
// have the operands that move along the last two.
template <class Program, int RANK, u32 BY_QUERY, u32 BY_KEY> struct ProgramScore {
  static constexpr bool IS_PLAIN = false;
  using Arguments = ArgumentsOf<Program, RANK>;
  i64 starts[Program::OPERANDS];

  DEVICE void aim(const Arguments &step, int batch, int head) {
#pragma unroll
    for (int i = 0; i < Program::OPERANDS; i++)
      starts[i] = head * step.operands[i].stride[RANK - 3];
#pragma unroll
    for (int d = RANK - 4; d >= 0; d--) {
      int size = step.shape[d], at = d ? batch % size : batch;
      batch /= size;
#pragma unroll
      for (int i = 0; i < Program::OPERANDS; i++) starts[i] += at * step.operands[i].stride[d];
    }
  }

  struct Io {
    const Arguments &step;
    const i64 *starts;
    f32 score;
    int query, key;

    template <int OPERAND, class Index> DEVICE Index offset() const {
      const i64 *stride = step.operands[OPERAND].stride;
      Index offset = starts[OPERAND];
      if (BY_QUERY >> OPERAND & 1) offset += query * (Index)stride[RANK - 2];
      if (BY_KEY >> OPERAND & 1) offset += key * (Index)stride[RANK - 1];
      return offset;
    }
    template <int OPERAND, class T> DEVICE Pack<Value<T>, 1> load() const {
      return {widen(((const T *)step.operands[OPERAND].data)[offset<OPERAND, i64>()])};
    }
    template <int OPERAND, class T> DEVICE Pack<T, 1> position() const {
      return {(T)(i64)step.operands[OPERAND].data + offset<OPERAND, T>()};
    }
    template <int SLOT, class T> DEVICE auto scalar() const {
      return step.template scalar<SLOT, T>();
    }
    template <class T> DEVICE Pack<f32, 1> product() const { return {score}; }
    template <int, class, bool> DEVICE void store(Pack<f32, 1> value) { score = value[0]; }
  };

  // A query or a key past the end stands for the last.
  DEVICE f32 operator()(const Arguments &step, f32 score, int query, int key) const {
    Io io{step, starts, score, min(query, (int)step.shape[RANK - 2] - 1),
          min(key, (int)step.shape[RANK - 1] - 1)};
    Program::run(io);
    return io.score;
  }
};
