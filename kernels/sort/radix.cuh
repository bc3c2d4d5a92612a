// Radix sorts, from the least digit. A row that fits in a block is sorted there. A longer one takes
// a launch that counts every digit, and then one for each digit (Onesweep: Adinets and Merrill,
// 2022). The ranking is that of CUB's BlockRadixRankMatch, but for any number of warps.
#pragma once
#include "sort/row.cuh"

// In dynamic shared memory: counters for each warp, then the block's keys, then what goes with
// them.
template <class Key, int ITEMS, class Payload> struct RadixTile {
  u16 (*counters)[DIGITS];
  Key *keys;
  Payload *payloads;

  DEVICE RadixTile() {
    extern __shared__ __align__(16) char shared[];
    counters = (u16(*)[DIGITS])shared;
    keys = (Key *)(counters + blockDim.x / 32);
    payloads = (Payload *)(keys + blockDim.x * ITEMS);
  }

  // Gives the high half of each mark its key's rank among the warp's that have the same digit.
  // Afterwards counters[warp][digit] is where those start in the block's order.
  DEVICE void rank(const Key (&held)[ITEMS], u32 pass, u32 (&marks)[ITEMS]) {
    u16 *counts = counters[threadIdx.x / 32];
    ((uint4 *)counts)[lane_index()] = {};
    __syncwarp();
#pragma unroll
    for (int i = 0; i < ITEMS; i++) {
      u32 digit = digit_of(held[i], pass), peers = lanes_with(digit);
      u32 through = counts[digit] + __popc(peers & lanes_before());
      __syncwarp();
      if (peers >> lane_index() == 1) counts[digit] = through + 1;
      __syncwarp();
      marks[i] = through << 16 | (u16)marks[i];
    }
    __syncthreads();
    if (threadIdx.x < 32) count_to_starts();
    __syncthreads();
  }

  DEVICE void put(Key key, u32 pass, u32 mark, Payload payload) {
    u32 at = counters[threadIdx.x / 32][digit_of(key, pass)] + (mark >> 16);
    keys[at] = key;
    payloads[at] = payload;
  }

private:
  // A vote on each bit is quicker than match.any, whose time grows with the number of values.
  static DEVICE u32 lanes_with(u32 digit) {
    u32 peers = ALL_LANES;
#pragma unroll
    for (int bit = 0; bit < DIGIT_BITS; bit++) {
      u32 alike;
      asm volatile("{ .reg .pred p; and.b32 %0, %1, %2; setp.ne.u32 p, %0, 0;"
                   "  vote.sync.ballot.b32 %0, p, 0xffffffff; @!p not.b32 %0, %0; }"
                   : "=r"(alike)
                   : "r"(digit), "r"(1 << bit));
      peers &= alike;
    }
    return peers;
  }

  // A lane takes eight digits, two to a word.
  DEVICE void count_to_starts() {
    struct alignas(16) Eight {
      u32 words[4];
    } *mine = (Eight *)counters + lane_index(), next = {};
    u32 warps = blockDim.x / 32, total = 0;
#pragma unroll 4
    for (u32 warp = 0; warp < warps; warp++) {
      Eight counts = mine[32 * warp];
#pragma unroll
      for (int i = 0; i < 4; i++) next.words[i] += counts.words[i];
    }
#pragma unroll
    for (u32 &word : next.words) {
      u32 low = (u16)word, high = word >> 16;
      word = (total + low) << 16 | total;
      total += low + high;
    }
    u32 before = sum_through_lane(total) - total;
#pragma unroll
    for (u32 &word : next.words) word += before * 0x10001;
#pragma unroll 4
    for (u32 warp = 0; warp < warps; warp++) {
      Eight counts = mine[32 * warp];
      mine[32 * warp] = next;
#pragma unroll
      for (int i = 0; i < 4; i++) next.words[i] += counts.words[i];
    }
  }
};

template <class Element> DEVICE void sort_block(const SortArguments &sort) {
  using Row = SortRow<Element>;
  constexpr int ITEMS = Row::ITEMS;
  RadixTile<typename Row::Key, ITEMS, u16> tile;
  typename Row::Key keys[ITEMS];
  u32 marks[ITEMS], first = first_item<ITEMS>(); // a mark's low half is its key's first position
  Row(sort, blockIdx.x).load(keys, first, 32);
#pragma unroll
  for (int i = 0; i < ITEMS; i++) marks[i] = first + 32 * i;

#pragma unroll 1
  for (u32 pass = 0;;) {
    tile.rank(keys, pass, marks);
#pragma unroll
    for (int i = 0; i < ITEMS; i++) tile.put(keys[i], pass, marks[i], marks[i]);
    __syncthreads();
    if (++pass == sort.passes) break;
#pragma unroll
    for (int i = 0; i < ITEMS; i++) {
      keys[i] = tile.keys[first + 32 * i];
      marks[i] = tile.payloads[first + 32 * i];
    }
  }
  Row row(sort, blockIdx.x);
#pragma unroll 4
  for (u32 at = threadIdx.x; at < sort.kept; at += blockDim.x)
    row.store(at, tile.keys[at], row.place(tile.payloads[at]));
}

template <class Element> DEVICE void sort_histogram(const SortArguments &sort) {
  using Row = SortRow<Element>;
  constexpr int ITEMS = Row::ITEMS;
  __shared__ u32 counts[sizeof(Element) * DIGITS];
  u32 size = sort.passes * DIGITS, span = blockDim.x * ITEMS;
  for (u32 i = threadIdx.x; i < size; i += blockDim.x) counts[i] = 0;
  __syncthreads();
  Row row(sort, blockIdx.x / sort.tiles);
  u32 start = blockIdx.x % sort.tiles * sort.rounds * span;
#pragma unroll 1
  for (u32 round = 0; round < sort.rounds && start < sort.length; round++, start += span) {
    typename Row::Key keys[ITEMS];
    row.load(keys, start + first_item<ITEMS>(), 32);
    // The keys past the end add to the last digit's count, on which no start depends.
#pragma unroll 1
    for (u32 pass = 0; pass < sort.passes; pass++)
#pragma unroll
      for (auto key : keys) atomicAdd(&counts[pass * DIGITS + digit_of(key, pass)], 1);
  }
  __syncthreads();
  for (u32 i = threadIdx.x; i < size; i += blockDim.x)
    if (counts[i]) atomicAdd(&sort.counts[row.row * size + i], counts[i]);
}

// One digit's count in each tile of a row. A post has the count below a tag, which grows from pass
// to pass, so that the posts are cleared only once.
struct DigitPosts {
  volatile u64 *own;
  u32 pass;

  DEVICE void post(u32 count, bool includes_earlier) const {
    *own = (u64)(2 * pass + 1 + includes_earlier) << 32 | count;
  }

  // Counts are exact, so it does not matter how far this has to go.
  DEVICE u32 look_back() const {
    u32 before = 0;
    for (volatile u64 *other = own - DIGITS;;) {
      u64 found = *other;
      if (found >> 32 <= 2 * pass) continue;
      before += (u32)found;
      if (found >> 32 == 2 * pass + 2) return before;
      other -= DIGITS;
    }
  }
};

// How many of the row's keys have a smaller digit than the thread's number.
DEVICE u32 count_smaller(const u32 *counts) {
  u32 earlier_warps = 0, own = counts[threadIdx.x];
  for (u32 digit = lane_index(); digit < threadIdx.x; digit += 32) earlier_warps += counts[digit];
  return sum_of_lanes(earlier_warps) + sum_through_lane(own) - own;
}

// It needs at least a thread for each digit.
template <class Element> DEVICE void sort_onesweep(const SortArguments &sort) {
  using Row = SortRow<Element>;
  constexpr int ITEMS = Row::ITEMS;
  __shared__ u32 shifts[DIGITS]; // from a place in the tile to that in the row
  RadixTile<typename Row::Key, ITEMS, u32> tile;
  Row row(sort, blockIdx.x / sort.tiles);
  u32 span = blockDim.x * ITEMS, start = blockIdx.x % sort.tiles * span, pass = sort.pass;
  u32 first = start + first_item<ITEMS>(), digit = threadIdx.x;

  typename Row::Key keys[ITEMS];
  u32 marks[ITEMS] = {}, places[ITEMS], in_tile = 0, count = 0;
  row.load(keys, first, 32);
  tile.rank(keys, pass, marks);
  DigitPosts posts{sort.posts + (u64)blockIdx.x * DIGITS + digit, pass};
  if (digit < DIGITS) {
    in_tile = tile.counters[0][digit];
    count = (digit == DIGITS - 1 ? span : tile.counters[0][digit + 1]) - in_tile;
    if (start) posts.post(count, false);
  }
#pragma unroll
  for (int i = 0; i < ITEMS; i++) places[i] = row.place(min(first + 32 * i, sort.length - 1));
#pragma unroll
  for (int i = 0; i < ITEMS; i++) tile.put(keys[i], pass, marks[i], places[i]);
  if (digit < DIGITS) {
    u32 in_row = start ? posts.look_back()
                       : count_smaller(sort.counts + (row.row * sort.passes + pass) * DIGITS);
    posts.post(in_row + count, true);
    shifts[digit] = in_row - in_tile;
  }
  __syncthreads();

#pragma unroll 4
  for (u32 at = threadIdx.x; at < min(span, sort.length - start); at += blockDim.x)
    row.store(at + shifts[digit_of(tile.keys[at], pass)], tile.keys[at], tile.payloads[at]);
}
