// One row of a sort, wherever this launch reads and writes it.
#pragma once
#include "program.cuh"
#include "ptx/warps.cuh"
#include "sort/contract.h"

// Element is the unsigned integer of the elements' size.
template <class Element> struct SortRow {
  using Key = typename Choose<sizeof(Element) == 8, u64, u32>::Type;
  static constexpr int ITEMS = SORT_ITEMS(sizeof(Element));

  const SortArguments &sort;
  u64 row;
  Offsets offsets;

  DEVICE SortRow(const SortArguments &sort, u64 row)
      : sort(sort), row(row), offsets(nest_offsets(&sort.rows, row)) {}

  // Keys that lie `step` apart. Those past the end are the greatest, and so stay at the end.
  template <int COUNT> DEVICE void load(Key (&keys)[COUNT], u32 first, u32 step) const {
    bool has_pairs = sort.from.keys;
    const Element *from = has_pairs ? (Element *)sort.from.keys + row * sort.length : input();
    i64 stride = has_pairs ? 1 : sort.along.of[0];
    bool is_whole = first + (COUNT - 1) * step < sort.length;
    if (is_whole && stride == 1) {
#pragma unroll
      for (int i = 0; i < COUNT; i++) keys[i] = (from + first)[i * step];
    } else {
#pragma unroll
      for (int i = 0; i < COUNT; i++)
        keys[i] = from[min(first + i * step, sort.length - 1) * stride];
    }
    if (!has_pairs) {
#pragma unroll
      for (Key &key : keys)
        key = sizeof(Key) == 8 ? sort_key64(sort.order, key) : sort_key32(sort.order, key);
    }
    if (is_whole) return;
#pragma unroll
    for (int i = 0; i < COUNT; i++)
      if (first + i * step >= sort.length) keys[i] = ~Key();
  }

  DEVICE u32 place(u32 i) const {
    return sort.from.keys ? sort.from.places[row * sort.length + i] : i;
  }

  DEVICE void store_pair(u32 at, Key key, u32 place) const {
    ((Element *)sort.to.keys)[row * sort.kept + at] = key;
    sort.to.places[row * sort.kept + at] = place;
  }

  DEVICE void store(u32 at, Key key, u32 place) const {
    if (at >= sort.kept) return;
    if (sort.to.keys) return store_pair(at, key, place);
    i64 offset = offsets.of[1] + at * sort.along.of[1];
    if (sort.values) ((Element *)sort.values)[offset] = element_of(key, place);
    if (sort.indices) sort.indices[offset] = place + 1;
  }

private:
  DEVICE const Element *input() const { return (const Element *)sort.input + offsets.of[0]; }

  // A zero's key has lost the sign, and a NaN's the payload, so those are read again.
  DEVICE Element element_of(Key key, u32 place) const {
    Key sign = sort.order.sign, largest = sort.order.largest;
    key ^= (Key)sort.order.flip;
    if (!largest) return key ^ sign;
    if (key == sign || key > sign + largest) return input()[place * sort.along.of[0]];
    return key > sign ? key - sign : sign + (sign - key);
  }
};

// The sum of `value` over this lane and those before it.
DEVICE u32 sum_through_lane(u32 value) {
#pragma unroll
  for (u32 distance = 1; distance < 32; distance *= 2) {
    u32 earlier = __shfl_up_sync(ALL_LANES, value, distance);
    if (lane_index() >= distance) value += earlier;
  }
  return value;
}
DEVICE u32 sum_of_lanes(u32 value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(ALL_LANES, value);
#else
  return __shfl_sync(ALL_LANES, sum_through_lane(value), 31);
#endif
}
DEVICE u32 lanes_before() { return (1u << lane_index()) - 1; }

// A warp holds a run of a block's keys, and its lanes take them in turn. This is a thread's first.
template <int ITEMS> DEVICE u32 first_item() {
  return threadIdx.x / 32 * 32 * ITEMS + lane_index();
}

template <class Key> DEVICE u32 digit_of(Key key, u32 pass) {
  return key >> pass * DIGIT_BITS & (DIGITS - 1);
}
