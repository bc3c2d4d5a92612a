// The pipeline: a ring of slots in shared memory that the producer fills and the consumers read.
#pragma once
#include "matmul/arguments.h"
#include "matmul/hopper.cuh"

constexpr int MAX_RING_SLOTS = 8;

struct RingBarriers {
  u64 full[MAX_RING_SLOTS], empty[MAX_RING_SLOTS];
};

// A slot holds LINES lines by DEPTH values of k, as boxes whose swizzled rows of 128 bytes run
// ALONG_K or else across lines, as the operand does in memory. When two blocks need the same
// lines, each of the SHARERS fetches half of every box for both.
template <class T, int LINES_, int DEPTH, bool ALONG_K_, int SLOTS, int SHARERS> struct Ring {
  static constexpr int LINES = LINES_;
  static constexpr bool ALONG_K = ALONG_K_;
  static constexpr int BOX_WIDTH = SWIZZLE_BYTES / sizeof(T), BOX_HEIGHT = ALONG_K ? LINES : DEPTH;
  static constexpr int BOX_BYTES = BOX_HEIGHT * SWIZZLE_BYTES;
  static constexpr int SLOT_BYTES = LINES * DEPTH * sizeof(T), BYTES = SLOTS * SLOT_BYTES;
  static_assert(SLOTS <= MAX_RING_SLOTS);

  u32 memory, barriers;
  u32 place = 0; // of this thread, over two laps, since a barrier tells only odd from even

  DEVICE u32 full(u32 at) const { return barriers + 8 * at; }
  DEVICE u32 empty(u32 at) const { return barriers + 8 * (MAX_RING_SLOTS + at); }
  DEVICE u32 address(u32 at) const { return memory + at * SLOT_BYTES; }
  DEVICE u32 lap() const { return place >= SLOTS; }
  DEVICE u32 slot() const { return SLOTS & SLOTS - 1 ? place - lap() * SLOTS : place % SLOTS; }
  DEVICE void advance() { place = place + 1 < 2 * SLOTS ? place + 1 : 0; }

  // Where the value at (x, y) lies in a slot, x being the way that rows run.
  static DEVICE u32 offset(u32 x, u32 y) {
    return x / BOX_WIDTH * BOX_BYTES + y * SWIZZLE_BYTES + (x % BOX_WIDTH * sizeof(T) ^ y % 8 * 16);
  }
  // offset(x + dx, y + dy) from offset(x, y), where neither sum carries. The swizzle is linear.
  static DEVICE u32 moved(u32 from, u32 dx, u32 dy) {
    u32 toggled = offset(dx, dy) % SWIZZLE_BYTES;
    return (from ^ toggled) + (offset(dx, dy) - toggled);
  }

  DEVICE void init(int fillers) const {
    for (int at = 0; at < SLOTS; at++) {
      barrier_init(full(at), fillers);
      barrier_init(empty(at), CONSUMER_WARPS * SHARERS);
    }
  }

  // For one thread.
  DEVICE void fill(const TensorMap &map, int batch, int line, int k_block, u64 policy) {
    u32 at = slot();
    barrier_wait(empty(at), lap() ^ 1);
    barrier_expect(full(at), SLOT_BYTES);
    int share = SHARERS > 1 ? cluster_rank() * (BOX_HEIGHT / SHARERS) : 0;
    int x = ALONG_K ? k_block * DEPTH : line, y = ALONG_K ? line : k_block * DEPTH;
#pragma unroll
    for (int box = 0; box < SLOT_BYTES / BOX_BYTES; box++)
      copy_box<SHARERS>(address(at) + box * BOX_BYTES + share * SWIZZLE_BYTES, map,
                        x + box * BOX_WIDTH, y + share, batch, full(at), policy);
    advance();
  }

  static DEVICE void prefetch(const TensorMap &map, int batch, int line, int k_block) {
    int x = ALONG_K ? k_block * DEPTH : line, y = ALONG_K ? line : k_block * DEPTH;
    for (int box = 0; box < SLOT_BYTES / BOX_BYTES; box++)
      prefetch_box(map, x + box * BOX_WIDTH, y, batch);
  }

  // For a whole warpgroup: fills the slot word by word, from strides that TMA cannot follow.
  DEVICE void gather(const Factor &factor, i64 k, i64 batch_offset, int line, int k_block) {
    constexpr u32 WIDTH = ALONG_K ? DEPTH : LINES, Y_STEP = WARPGROUP / WIDTH;
    u32 at = slot(), x = threadIdx.x % WIDTH, y = threadIdx.x % WARPGROUP / WIDTH;
    line += ALONG_K ? y : x;
    int first_k = k_block * DEPTH + (ALONG_K ? x : y);
    int lines_left = factor.lines - line, k_left = k - first_k;
    int y_left = (ALONG_K ? k_left : lines_left) <= 0 ? 0 : ALONG_K ? lines_left : k_left;
    const T *from = (const T *)factor.data + batch_offset + line * factor.line_stride +
                    first_k * factor.k_stride;
    u32 to = address(at) + offset(x, y);
    barrier_wait(empty(at), lap() ^ 1);
#pragma unroll 1
    for (int eights = 0; eights < BOX_HEIGHT / 8; eights++, y_left -= 8, to += 8 * SWIZZLE_BYTES) {
#pragma unroll
      for (int dy = 0; dy < 8; dy += Y_STEP) {
        copy_word(moved(to, 0, dy), from, dy < y_left);
        from += Y_STEP * (ALONG_K ? factor.line_stride : factor.k_stride);
      }
    }
    barrier_arrive_after_words(full(at));
    advance();
  }

  // Waits for the next slot to be full, and returns its number.
  DEVICE u32 acquire() {
    u32 at = slot();
    barrier_wait(full(at), lap());
    advance();
    return at;
  }

  // For a warp whose lanes have all finished reading the slot.
  DEVICE void release(u32 at) const {
    if (!is_elected_lane()) return;
    if constexpr (SHARERS == 1) barrier_arrive(empty(at));
#pragma unroll
    for (int rank = 0; SHARERS > 1 && rank < SHARERS; rank++)
      barrier_arrive_in_cluster(in_block(empty(at), rank));
  }
};
