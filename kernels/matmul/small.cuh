// Products so small that the launch is most of their time: one thread an output, on any GPU.
//
// It needs no scratch memory, so it is also the last resort for a product of any size. Index is
// then u64, and its long sums are kept in f64.
#pragma once
#include "matmul/epilogue.cuh"

template <class T, class Index, class Program, int RANK, int OPERANDS, int SCALARS>
DEVICE void multiply_small(const SmallArguments &arguments,
                           const StepArguments<RANK, OPERANDS, SCALARS> &step) {
  const Factor &a = arguments.a, &b = arguments.b;
  Index output = (Index)blockIdx.x * blockDim.x + threadIdx.x, k = arguments.k;
  Index column = output % (Index)b.lines, line = output / (Index)b.lines;
  Index row = RANK > 2 ? line % (Index)a.lines : line, batch = RANK > 2 ? line / (Index)a.lines : 0;
  auto start = [&](const Factor &factor, Index at) {
    return (const T *)factor.data + at * factor.line_stride +
           batch_offset(batch, step.shape, factor.batch_stride, RANK - 2);
  };
  const T *x = start(a, row), *y = start(b, column);
  await_previous_kernel();
  if (output >= (Index)arguments.outputs) return;

  // A round's loads are all in flight together, and summing by rounds keeps the error small.
  constexpr int ROUND = 16;
  typename Choose<sizeof(Index) == 8, f64, Value<T>>::Type sum = 0;
  for (Index first = 0; first < k; first += ROUND) {
    T xs[ROUND], ys[ROUND];
#pragma unroll
    for (int i = 0; i < ROUND; i++, x += a.k_stride, y += b.k_stride) {
      xs[i] = first + i < k ? *x : T();
      ys[i] = first + i < k ? *y : T();
    }
    Value<T> part = 0;
#pragma unroll
    for (int i = 0; i < ROUND; i++) part = fma(widen(xs[i]), widen(ys[i]), part);
    sum += part;
  }
  run_epilogue<Program, AnyAccess>(step, batch, row, column, Pack<Value<T>, 1>{(Value<T>)sum});
}
