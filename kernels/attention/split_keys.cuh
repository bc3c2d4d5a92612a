// The pre-pass of f32 attention: splits k and v into f16 halves, with one scale for each column of
// each head. The grid is the key heads of each distinct batch entry, by groups of columns, by k and
// v.
#pragma once
#include "attention/score.cuh"

// For a whole block: the most keys of any batch entry that shares the distinct one.
DEVICE int longest_count(const Attention &attention, const Sharing &batches, int distinct) {
  __shared__ int longest;
  if (!attention.lengths || batches.count == attention.batches)
    return key_count(attention, distinct);
  if (threadIdx.x == 0) longest = 0;
  __syncthreads();
  for (int batch = threadIdx.x; batch < attention.batches; batch += SPLIT_THREADS)
    if (place_of(batches.distinct, batch) == distinct)
      atomicMax(&longest, key_count(attention, batch));
  __syncthreads();
  return longest;
}

DEVICE void split_keys(const AttentionTileArguments &arguments) {
  constexpr int RUN = 4, LANES = SPLIT_COLUMNS / RUN, STRIDE = SPLIT_THREADS / LANES, DEPTH = 8;
  __shared__ u32 tops[SPLIT_COLUMNS];
  const Attention &attention = arguments.attention;
  const Tokens &tokens = blockIdx.z ? attention.v : attention.k;
  const SplitTokens &split = blockIdx.z ? arguments.v : arguments.k;
  int key_heads = attention.heads / attention.group, distinct = blockIdx.x / key_heads;
  int place = threadIdx.x % LANES * RUN, column = blockIdx.y * SPLIT_COLUMNS + place;
  bool is_inside = column < tokens.width;
  if (threadIdx.x < SPLIT_COLUMNS) tops[threadIdx.x] = 0;
  __syncthreads();
  await_previous_kernel();
  if (distinct >= split.batches.count) return;

  int count = longest_count(attention, split.batches, distinct) * is_inside;
  int batch = place_of(split.batches.first, distinct);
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
      split.scales[(i64)blockIdx.x * tokens.width + column + i] = tops[place + i] ? scale.down : 0;
  }
  i64 plane = (i64)attention.keys * tokens.width;
  u16 *halves = (u16 *)split.halves + 2 * plane * blockIdx.x + column;
  // Past a length, the last block of keys is filled with zeros.
  int unit = arguments.block_keys, end = min(attention.keys, (count + unit - 1) / unit * unit);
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
