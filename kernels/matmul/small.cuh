// Products so small that the launch is most of their time: one thread an output, on any GPU.
//
// In a run of such kernels, each takes as long as the path from its wait for the one before to its
// store. So addresses are worked out before the wait, and after it all loads start at once.
//
// It needs no scratch memory, so it is also the last resort for a product of any size. Index is
// then u64, and its long sums are kept in f64.
#pragma once
#include "matmul/epilogue.cuh"

enum EpiloguePart { LOCATE, LOAD, FINISH };

// One output's epilogue, in three parts. The program is run once for each, and whatever
// a part has no use for is compiled away.
template <class Sum, int OPERANDS> struct EpilogueState {
  u64 located; // the bits that every address and scalar has
  u64 elements[OPERANDS];
  Pack<Sum, 1> sum;
};

template <EpiloguePart PART, class State, class Place> struct EpiloguePartIo {
  State &state;
  const Place &place;

  template <int OPERAND, class T> DEVICE T *address() {
    T *found = place.template address<OPERAND, T>(0, 0);
    if constexpr (PART == LOCATE) state.located &= (u64)found;
    return found;
  }
  template <class T> DEVICE auto product() { return state.sum; }
  template <int SLOT, class T> DEVICE auto scalar() {
    if constexpr (PART == LOCATE) state.located &= place.step.scalars[SLOT];
    return place.template scalar<SLOT, T>();
  }
  template <int OPERAND, class T> DEVICE auto position() {
    return place.template position<OPERAND, T>();
  }
  template <int OPERAND, class T> DEVICE Pack<Value<T>, 1> load() {
    T *from = address<OPERAND, T>(), element;
    if constexpr (PART == LOAD) {
      element = *from;
      memcpy(&state.elements[OPERAND], &element, sizeof element);
    }
    memcpy(&element, &state.elements[OPERAND], sizeof element);
    return {widen(element)};
  }
  template <int OPERAND, class T, bool PER_ROW> DEVICE void store(const Pack<Value<T>, 1> &value) {
    T *to = address<OPERAND, T>();
    if constexpr (PART == FINISH) *to = narrow<T>(value[0]);
  }
};

template <EpiloguePart PART, class Program, class State, class Place>
DEVICE void run_part(State &state, const Place &place) {
  EpiloguePartIo<PART, State, Place> io{state, place};
  Program::run(io);
}

// DENSE: both factors have a stride of 1 along k. SHORT: k is at most SMALL_ROUND.
template <class T, class Index, bool DENSE, bool SHORT, class Program, int RANK, int OPERANDS,
          int SCALARS>
DEVICE void multiply_small(const SmallArguments &arguments,
                           const StepArguments<RANK, OPERANDS, SCALARS> &step) {
  const Factor &a = arguments.a, &b = arguments.b;
  Index output = (Index)blockIdx.x * blockDim.x + threadIdx.x, k = arguments.k;
  if (output >= (Index)arguments.outputs) return; // never all threads, so the grid still waits
  Index column = output % (Index)b.lines, line = output / (Index)b.lines;
  Index row = RANK > 2 ? line % (Index)a.lines : line, batch = RANK > 2 ? line / (Index)a.lines : 0;
  // Not before the test above: there it makes each kernel of a run a third slower on an H100.
  allow_next_kernel();
  auto start = [&](const Factor &factor, Index at) {
    return (const T *)factor.data + at * factor.line_stride +
           batch_offset(batch, step.shape, factor.batch_stride, RANK - 2);
  };
  const T *x = start(a, row), *y = start(b, column);

  EpilogueState<Value<T>, OPERANDS> state = {(u64)x & (u64)y};
  Patch<AnyLayout, 1, 1, Value<T>, StepArguments<RANK, OPERANDS, SCALARS>, Index> place{
      step, batch, (i64)row, (i64)column, 1, state.sum};
  run_part<LOCATE, Program>(state, place);
  // Never so, but the assembler now cannot put the addresses off until after the wait.
  if (state.located == ~0ull) return;
  await_previous_kernel();
  run_part<LOAD, Program>(state, place);

  // A round's loads are all in flight together, and summing by rounds keeps the error small.
  constexpr int ROUND = SMALL_ROUND;
  i64 x_step = DENSE ? 1 : a.k_stride, y_step = DENSE ? 1 : b.k_stride;
  typename Choose<sizeof(Index) == 8, f64, Value<T>>::Type sum = 0;
  for (Index first = 0; first < (SHORT ? 1 : k); first += ROUND) {
    T xs[ROUND], ys[ROUND];
#pragma unroll
    for (int i = 0; i < ROUND; i++) {
      // With strides, reading the last term again is cheaper than a test around each address.
      bool loads = !DENSE || first + i < k, moves = DENSE || first + i + 1 < k;
      xs[i] = loads ? *x : T();
      ys[i] = loads ? *y : T();
      x += moves ? x_step : 0;
      y += moves ? y_step : 0;
    }
    Value<T> part = 0;
#pragma unroll
    for (int i = 0; i < ROUND; i++)
      if (DENSE || first + i < k) part = fma(widen(xs[i]), widen(ys[i]), part);
    sum += part;
  }
  state.sum[0] = (Value<T>)sum;
  run_part<FINISH, Program>(state, place);
}
