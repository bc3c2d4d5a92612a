// Short rows: a bitonic network over some lanes of a warp. Ties go by position, so it is stable.
#pragma once
#include "sort/row.cuh"

template <class Key> struct BitonicEntry {
  u32 position;
  Key key;

  DEVICE bool operator<(const BitonicEntry &other) const {
    if constexpr (sizeof(Key) == 4)
      return ((u64)key << 32 | position) < ((u64)other.key << 32 | other.position);
    else
      return (key < other.key) | ((key == other.key) & (position < other.position));
  }
};

template <class Entry> struct BitonicNetwork {
  static constexpr int ITEMS = BITONIC_ITEMS;
  Entry entries[ITEMS]; // neighbours in the sorted row

  // Each merge first pairs an entry with its mirror image, so that all runs ascend.
  DEVICE void sort(u32 lanes) {
#pragma unroll
    for (int size = 2; size <= ITEMS; size *= 2) {
      order_items(size - 1);
      finish_merge(size / 4);
    }
#pragma unroll 1
    for (u32 span = 2; span <= lanes; span *= 2) {
      order_lanes<ITEMS - 1>(span - 1, span / 2);
#pragma unroll 1
      for (u32 distance = span / 4; distance; distance /= 2) order_lanes<0>(distance, distance);
      finish_merge(ITEMS / 2);
    }
  }

private:
  DEVICE void order_items(int mask) {
#pragma unroll
    for (int i = 0; i < ITEMS; i++) {
      if ((i ^ mask) < i) continue;
      Entry first = entries[i], second = entries[i ^ mask];
      bool swaps = second < first;
      entries[i] = swaps ? second : first;
      entries[i ^ mask] = swaps ? first : second;
    }
  }

  DEVICE void finish_merge(int distance) {
#pragma unroll
    for (; distance; distance /= 2) order_items(distance);
  }

  template <int ITEM_MASK> DEVICE void order_lanes(u32 lane_mask, u32 upper_bit) {
    Entry theirs[ITEMS];
#pragma unroll
    for (int i = 0; i < ITEMS; i++)
      theirs[i] = {__shfl_xor_sync(ALL_LANES, entries[i ^ ITEM_MASK].position, lane_mask),
                   __shfl_xor_sync(ALL_LANES, entries[i ^ ITEM_MASK].key, lane_mask)};
    bool is_upper = lane_index() & upper_bit;
#pragma unroll
    for (int i = 0; i < ITEMS; i++)
      entries[i] = (theirs[i] < entries[i]) != is_upper ? theirs[i] : entries[i];
  }
};

template <class Element> DEVICE void sort_bitonic(const SortArguments &sort) {
  using Row = SortRow<Element>;
  using Entry = BitonicEntry<typename Row::Key>;
  constexpr u32 ITEMS = BITONIC_ITEMS;
  u32 lanes = sort.lanes, lane_bits = __ffs(lanes) - 1, first = threadIdx.x & (lanes - 1);
  u64 first_row = (u64)blockIdx.x * (BITONIC_THREADS >> lane_bits), rows = sort.rows.count;

  typename Row::Key keys[ITEMS];
  Row(sort, min(first_row + (threadIdx.x >> lane_bits), rows - 1)).load(keys, first, lanes);
  BitonicNetwork<Entry> network;
#pragma unroll
  for (u32 i = 0; i < ITEMS; i++) network.entries[i] = {first + i * lanes, keys[i]};
  network.sort(lanes);

  // By way of shared memory, so that neighbouring threads store neighbours.
  __shared__ Entry sorted[BITONIC_THREADS][ITEMS + 1];
#pragma unroll
  for (u32 i = 0; i < ITEMS; i++) sorted[threadIdx.x][i] = network.entries[i];
  __syncthreads();
#pragma unroll 1
  for (u32 i = threadIdx.x; i < BITONIC_THREADS * ITEMS; i += BITONIC_THREADS) {
    u64 index = first_row + (i / ITEMS >> lane_bits);
    u32 at = i & (lanes * ITEMS - 1);
    if (index >= rows || at >= sort.kept) continue;
    Row row(sort, index);
    Entry entry = sorted[i / ITEMS][i % ITEMS];
    row.store(at, entry.key, row.place(entry.position));
  }
}
