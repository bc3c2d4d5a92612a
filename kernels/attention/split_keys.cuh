// The pre-pass of f32 attention: splits k and v into f16 halves, with one scale for each column of
// each head. The grid is the key heads of every batch entry, by groups of columns, by k and v.
#pragma once
#include "attention/score.cuh"
#include "matmul/split.cuh"

DEVICE void split_keys(const SplitKeysArguments &arguments) {
  constexpr int RUN = 4, LANES = SPLIT_COLUMNS / RUN, STRIDE = SPLIT_THREADS / LANES, DEPTH = 8;
  __shared__ u32 tops[SPLIT_COLUMNS];
  const Attention &attention = arguments.attention;
  const Tokens &tokens = blockIdx.z ? attention.v : attention.k;
  int key_heads = attention.heads / attention.group, batch = blockIdx.x / key_heads;
  int place = threadIdx.x % LANES * RUN, column = blockIdx.y * SPLIT_COLUMNS + place;
  bool is_inside = column < tokens.width;
  if (threadIdx.x < SPLIT_COLUMNS) tops[threadIdx.x] = 0;
  __syncthreads();
  await_previous_kernel();

  int count = is_inside ? key_count(attention, batch) : 0;
  const f32 *first = token_of<f32>(tokens, batch, blockIdx.x % key_heads, 0) + column;
  float4 runs[DEPTH];
  auto load = [&](int key) {
#pragma unroll
    for (int n = 0; n < DEPTH; n++, key += STRIDE)
      runs[n] = key < count ? *(const float4 *)(first + key * tokens.token_stride) : float4{};
  };
  // An infinity or a NaN sets no scale. It spoils its own halves, and may well be masked.
  f32 top[RUN] = {};
  for (int key = threadIdx.x / LANES; key < count; key += DEPTH * STRIDE) {
    load(key);
#pragma unroll
    for (int i = 0; i < DEPTH * RUN; i++) {
      f32 value = (&runs[i / RUN].x)[i % RUN];
      top[i % RUN] = fmaxf(top[i % RUN], fmaf(value, 0, fabsf(value)));
    }
  }
#pragma unroll
  for (int i = 0; i < RUN; i++) atomicMax(&tops[place + i], __float_as_uint(top[i]));
  __syncthreads();
  if (!is_inside) return;

  f32 up[RUN];
#pragma unroll
  for (int i = 0; i < RUN; i++) {
    Scale scale(__uint_as_float(tops[place + i]));
    up[i] = scale.up;
    if (threadIdx.x < LANES)
      arguments.scales[blockIdx.z][(i64)blockIdx.x * tokens.width + column + i] =
          tops[place + i] ? scale.down : 0;
  }
  i64 plane = (i64)attention.keys * tokens.width;
  u16 *halves = (u16 *)arguments.halves[blockIdx.z] + 2 * plane * blockIdx.x + column;
  int end =
      min(attention.keys, (count + arguments.padding - 1) / arguments.padding * arguments.padding);
  // Backwards, as the last keys are the likeliest to be still in the cache.
  int last = (end - 1) / (DEPTH * STRIDE) * (DEPTH * STRIDE);
  for (int key = last + threadIdx.x / LANES; key >= 0; key -= DEPTH * STRIDE) {
    load(key);
#pragma unroll
    for (int n = 0; n < DEPTH && key + n * STRIDE < end; n++) {
      uint2 hi, lo;
      split_pair(runs[n].x * up[0], runs[n].y * up[1], hi.x, lo.x);
      split_pair(runs[n].z * up[2], runs[n].w * up[3], hi.y, lo.y);
      u16 *to = halves + (i64)(key + n * STRIDE) * tokens.width;
      *(uint2 *)to = hi;
      *(uint2 *)(to + plane) = lo;
    }
  }
}
