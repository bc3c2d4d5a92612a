// The order in which a block takes a convolution's tiles.
//
// Blocks draw tickets for them, so that neighbouring tiles are always in work at the same time.
// With a fixed share each, blocks drift apart, and a sector of the output that two tiles share has
// left the L2 cache before its other part comes. No result may depend on a block's earlier tiles.
//
// Boxes take the last images first, for the reason in conv/block_order.cuh. Ranges cross images,
// and go forward.
#pragma once
#include "conv/tiling.h"
#include "ring.cuh"

// At the start of the block's shared memory. An entry is not marked as read, since the rings keep
// the roles only a few tiles apart.
struct TicketQueue {
  static constexpr u32 ENTRIES = TILE_QUEUE_BYTES / 32, LEAD = 2; // of posts over the first reader
  struct alignas(32) Entry {
    int digits[TILE_DIGITS];
    u64 barrier;
  } entries[ENTRIES];

  static DEVICE Entry &entry(u32 turn) {
    extern __shared__ __align__(128) char shared[];
    return ((TicketQueue *)shared)->entries[turn % ENTRIES];
  }

  // A number past the last tile gives a first digit that is out of range.
  static DEVICE void post(const ConvTileArguments &arguments, u32 turn, u32 number) {
    Entry &to = entry(turn);
    to.digits[PIXEL_AXES] = take_digit(number, arguments.tiles[PIXEL_AXES]);
    number *= arguments.range_pixels;
#pragma unroll
    for (int d = PIXEL_AXES - 1; d > 0; d--) to.digits[d] = take_digit(number, arguments.tiles[d]);
    u32 images = arguments.tiles[0].value;
    to.digits[0] = arguments.range_pixels == 1 && number < images ? images - 1 - number : number;
    mbarrier_arrive(shared_address(&to.barrier));
  }

  // For one thread, before a barrier of the block.
  static DEVICE void init(const ConvTileArguments &arguments) {
    for (u32 turn = 0; turn < ENTRIES; turn++)
      mbarrier_init(shared_address(&entry(turn).barrier), 1);
    post(arguments, 0, blockIdx.x);
  }
};

// Its digits stay in the queue, and take no registers.
struct TileCursor {
  u32 turn = 0;

  DEVICE bool advance(const ConvTileArguments &arguments) {
    turn++;
    mbarrier_wait(shared_address(&TicketQueue::entry(turn).barrier),
                  turn / TicketQueue::ENTRIES % 2);
    return digit(0) < arguments.tiles[0].value;
  }
  DEVICE int digit(int d) const { return TicketQueue::entry(turn).digits[d]; }
  DEVICE u32 strip() const { return digit(PIXEL_AXES); }
};

// The cursor of the role that goes first. One of its threads *deals*: it posts each tile a turn
// before it is needed, from a ticket that it asked for a turn before that.
struct LeadingCursor : TileCursor {
  bool deals;
  u32 ticket;

  DEVICE LeadingCursor(const ConvTileArguments &arguments, bool deals) : deals(deals) {
    if (deals) TicketQueue::post(arguments, 1, blockIdx.x + gridDim.x), draw(arguments);
  }
  DEVICE bool advance(const ConvTileArguments &arguments) {
    if (deals) {
      u32 number =
          TicketQueue::LEAD * gridDim.x + ticket * arguments.dispensers + dispenser(arguments);
      TicketQueue::post(arguments, turn + TicketQueue::LEAD, number);
      draw(arguments);
    }
    return TileCursor::advance(arguments);
  }

private:
  DEVICE u32 dispenser(const ConvTileArguments &arguments) const {
    return arguments.dispensers > 1 ? strip() : 0;
  }
  DEVICE void draw(const ConvTileArguments &arguments) {
    asm volatile("atom.relaxed.gpu.global.inc.u32 %0, [%1], 0xffffffff;"
                 : "=r"(ticket)
                 : "l"(arguments.packed.tickets + dispenser(arguments)));
  }
};
