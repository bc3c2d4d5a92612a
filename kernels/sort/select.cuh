// Keeps the least keys of each tile of a row, in their order. It is a radix select in registers:
// from the greatest digit on, a histogram tells which the last key to be kept has.
#pragma once
#include "sort/row.cuh"

// The keys that are kept: all below `prefix`, and the first `ties` that start with it.
template <class Key> struct Threshold {
  Key prefix, mask;
  u32 ties;

  // Adds a digit. Returns whether all that now start with the prefix are kept. Each warp works this
  // out for itself, with eight digits to a lane.
  DEVICE bool refine(const u32 *histogram, u32 pass) {
    uint4 low = ((const uint4 *)histogram)[2 * lane_index()];
    uint4 high = ((const uint4 *)histogram)[2 * lane_index() + 1];
    u32 total = low.x + low.y + low.z + low.w + high.x + high.y + high.z + high.w;
    u32 through = sum_through_lane(total), group = __popc(__ballot_sync(ALL_LANES, through < ties));
    ties -= __shfl_sync(ALL_LANES, through - total, group);

    u32 count = histogram[8 * group + lane_index() % 8];
    through = sum_through_lane(count);
    u32 within = __popc(__ballot_sync(ALL_LANES, through < ties));
    ties -= __shfl_sync(ALL_LANES, through - count, within);
    prefix |= (Key)(8 * group + within) << pass * DIGIT_BITS;
    mask |= (Key)(DIGITS - 1) << pass * DIGIT_BITS;
    return ties == __shfl_sync(ALL_LANES, count, within);
  }
};

template <class Element> DEVICE void sort_select(const SortArguments &sort) {
  using Row = SortRow<Element>;
  using Key = typename Row::Key;
  constexpr int ITEMS = Row::ITEMS, PASSES = sizeof(Element), TIE = 1 << 16;
  __shared__ __align__(16) u32 histograms[PASSES * DIGITS];
  __shared__ u32 of_warp[32];
  Row row(sort, blockIdx.x / sort.tiles);
  u32 tile = blockIdx.x % sort.tiles, start = tile * blockDim.x * ITEMS;
  u32 first = start + first_item<ITEMS>(), warp = threadIdx.x / 32;
  Key keys[ITEMS];
  row.load(keys, first, 32);
  for (u32 i = threadIdx.x; i < PASSES * DIGITS / 4; i += blockDim.x) ((uint4 *)histograms)[i] = {};
  __syncthreads();

  Threshold<Key> last = {0, 0, min(sort.selected, sort.length - start)};
#pragma unroll
  for (int pass = PASSES - 1; pass >= 0; pass--) {
    u32 *histogram = histograms + pass * DIGITS;
#pragma unroll
    for (Key key : keys)
      if ((key & last.mask) == last.prefix) atomicAdd(&histogram[digit_of(key, pass)], 1);
    __syncthreads();
    if (last.refine(histogram, pass)) break;
  }

  // Counts of keys have those below the prefix in the low half, and the ties in the high one.
  Key greatest = last.prefix | ~last.mask;
  if (sizeof(Element) < sizeof(Key)) greatest = (Element)greatest;
  u32 mine = 0;
#pragma unroll
  for (Key key : keys)
    if (key <= greatest) mine += key < last.prefix ? 1 : TIE;
  of_warp[warp] = sum_of_lanes(mine);
  __syncthreads();
  u32 before = sum_of_lanes(lane_index() < warp ? of_warp[lane_index()] : 0);
#pragma unroll
  for (int i = 0; i < ITEMS; i++) {
    u32 kept = __ballot_sync(ALL_LANES, keys[i] <= greatest);
    if (!kept) continue;
    bool is_below = keys[i] < last.prefix;
    u32 below = __ballot_sync(ALL_LANES, is_below), tied = kept & ~below;
    u32 ahead = before + __popc(below & lanes_before()) + __popc(tied & lanes_before()) * TIE;
    if (is_below || (keys[i] <= greatest && ahead / TIE < last.ties))
      row.store_pair(tile * sort.selected + ahead % TIE + min(ahead / TIE, last.ties), keys[i],
                     row.place(first + 32 * i));
    before += __popc(below) + __popc(tied) * TIE;
  }
}
