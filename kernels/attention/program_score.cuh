// A score function, as the attention kernels run it: on a score, or to learn what it would do to
// any.
#pragma once
#include "attention/score.cuh"

// Stands for a value that depends on a score which is not known yet. A program that is run on one
// follows each `where` whose condition is known, and gives up on any other operation.
struct Verdict {
  bool hides; // it is -infinity
  bool keeps; // it is the score itself
};

DEVICE Verdict verdict_on(Verdict verdict) { return verdict; }
DEVICE Verdict verdict_on(Pack<f32, 1> known) { return {known[0] == minus_infinity(), false}; }

template <bool> struct VerdictIf {};
template <> struct VerdictIf<true> { using Type = Verdict; };

template <class Op, class Result, class First, class... Rest>
DEVICE typename VerdictIf<(is_same<First, Verdict> || ... || is_same<Rest, Verdict>)>::Type
apply(const First &first, const Rest &...rest) {
  if constexpr (is_same<Op, OP_WHERE> && is_same<First, Pack<f32, 1>>) {
    Verdict choices[] = {verdict_on(rest)...};
    return first[0] != 0 ? choices[0] : choices[1];
  } else {
    return {};
  }
}
template <class To> DEVICE Verdict cast(Verdict) { return {}; }

// Runs a program on one head's scores. Its shape is [batch..., head, query, key], and the two sets
// have the operands that move along the last two. With CAN_HIDE, verdicts are worth asking for.
template <class Program, int RANK, u32 BY_QUERY, u32 BY_KEY, bool CAN_HIDE_> struct ProgramScore {
  static constexpr bool IS_PLAIN = false, CAN_HIDE = CAN_HIDE_;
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

  template <class Score> struct Io {
    const Arguments &step;
    const i64 *starts;
    Score score;
    int query, key;
    Fault fault;

    template <int OPERAND, class Index> DEVICE Index offset() const {
      const i64 *stride = step.operands[OPERAND].stride;
      Index offset = starts[OPERAND];
      if (BY_QUERY >> OPERAND & 1) offset += query * (Index)stride[RANK - 2];
      if (BY_KEY >> OPERAND & 1) offset += key * (Index)stride[RANK - 1];
      return offset;
    }
    template <int OPERAND, class T, class Offset>
    DEVICE Pack<Value<T>, 1> load_at(Pack<Offset, 1> further) const {
      return {widen(((const T *)step.operands[OPERAND].data + offset<OPERAND, i64>())[further[0]])};
    }
    template <int OPERAND, class T> DEVICE auto load() const {
      return load_at<OPERAND, T>(Pack<int, 1>{});
    }
    template <int OPERAND, class T>
    DEVICE auto gather(Pack<i64, 1> index, Pack<i64, 1> size, Pack<i64, 1> stride) {
      i64 place = index[0] < 0 ? index[0] + size[0] : index[0] - 1;
      if ((u64)place >= (u64)size[0]) fault = {FAULT_INDEX, index[0], size[0]}, place = 0;
      return load_at<OPERAND, T>(Pack<i64, 1>{place * stride[0]});
    }
    template <int OPERAND, class T> DEVICE Pack<T, 1> position() const {
      return {(T)(i64)step.operands[OPERAND].data + offset<OPERAND, T>()};
    }
    template <int SLOT, class T> DEVICE auto scalar() const {
      return step.template scalar<SLOT, T>();
    }
    template <class T> DEVICE Score product() const { return score; }
    template <int, class, bool> DEVICE void store(Score value) { score = value; }
  };

  // A query or a key past the end stands for the last.
  template <class Score>
  DEVICE Io<Score> run(const Arguments &step, Score score, int query, int key) const {
    Io<Score> io{step, starts, score, min(query, (int)step.shape[RANK - 2] - 1),
                 min(key, (int)step.shape[RANK - 1] - 1)};
    Program::run(io);
    return io;
  }

  // An index that is out of range gives NaN. The tiles leave its report to the repair of the row,
  // as a store would keep their loads from overlapping.
  DEVICE f32 operator()(const Arguments &step, f32 score, int query, int key,
                        FaultReport *report = nullptr) const {
    auto io = run(step, Pack<f32, 1>{score}, query, key);
    if (io.fault.kind && report) report_fault(report, io.fault);
    return io.fault.kind ? not_a_number() : io.score[0];
  }

  DEVICE Verdict verdict(const Arguments &step, int query, int key) const {
    auto io = run(step, Verdict{false, true}, query, key);
    return io.fault.kind ? Verdict{} : io.score;
  }
};
