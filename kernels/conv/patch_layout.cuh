// What follows from a ConvTiling: where things lie in shared memory, and the order of the work.
//
// A Config has the `Element` type of the factors, and the TILING. Its cell(i) tells how many
// bytes after the first cell of a pixel's patch the cells of a chunk lie, two for each k-step.
#pragma once
#include "conv/filter.cuh"
#include "conv/tile_queue.cuh"
#include "for_each.cuh"
#include "matmul/factor.cuh"
#include "ring.cuh"

struct Pixel {
  int along[PIXEL_AXES];
};

// The first of a consumer's sums.
struct ConsumerOrigin {
  Pixel pixel;
  u32 row; // of a range, else 0: the consumer's first, counted from `pixel`
  int group, output;
  u32 strip;
  int channel, channel_end; // among those of all groups
};

DEVICE u32 consumer_thread() { return unhoisted_thread_index() % WARPGROUP; }

// What the producers find in f32 values.
enum : u32 {
  HAS_FAINT = 1,  // a value that may be lossy
  HAS_POWERS = 2, // a cell of powers of two, and perhaps zeros
  HAS_LONG = 4,   // a value of more than 13 bits
  OVERFLOWS = 8,  // a value of OVERFLOWING_TOP or more
};

// Places, roughly: a bit for where each is along the width, and one for the other axes.
struct Zones {
  u32 across, down;
  DEVICE void add(Zones other) { across |= other.across, down |= other.down; }
  DEVICE bool meets(Zones other) const { return across & other.across && down & other.down; }
};

struct PatchFacts {
  f32 top; // the largest magnitude, NaN apart
  u32 marks;
  // Of the cells with faint values:
  Zones zones;
  u32 faint_cells;
  f32 faint_down; // the largest Scale::down
};

template <class Config> struct PatchLayout {
  using Element = typename Config::Element;
  static constexpr ConvTiling TILING = Config::TILING;
  static constexpr bool SPLITS = is_same<Element, f32>, STREAMS = TILING.weight_stages > 0;
  static constexpr int HALVES = SPLITS ? 2 : 1;
  static constexpr int PHASES = TILING.phases[0] * TILING.phases[1] * TILING.phases[2];
  static constexpr int COLUMNS = TILING.columns, ROW_BLOCKS = TILING.row_blocks;
  static constexpr int CONSUMERS = TILING.consumers, PLANES = TILING.planes;
  static constexpr int CONSUMER_ROWS = ROW_BLOCKS * ROW_BLOCK;
  static constexpr bool IS_RANGE = TILING.range_height > 0;
  static constexpr bool PAIRS_PIXELS = TILING.finish.phases[CONV_WIDTH] > TILING.phases[2];
  static constexpr int PIECE_PITCH = TILING.finish.pitch[CONV_CHANNEL];
  // If the weights stream, the last warp does nothing else.
  static constexpr int PATCH_WARPS = 4 * TILING.producers - STREAMS;

  static DEVICE constexpr int box(int axis) {
    constexpr ConvTiling T = TILING;
    return T.box[axis];
  }
  static DEVICE constexpr int tile_size(int axis) {
    return box(axis) * (!IS_RANGE && axis == TILING.stacked_axis ? CONSUMERS : 1);
  }
  static DEVICE int first_pixel(const TileCursor &tile, int axis) {
    return tile.digit(axis) * (IS_RANGE ? 1 : tile_size(axis));
  }
  // How many pixels of its first image come before a range.
  static DEVICE u32 range_start(const TileCursor &tile) {
    return IS_RANGE ? tile.digit(2) * box(3) + tile.digit(3) : 0;
  }
  static DEVICE constexpr int phases(int axis) {
    constexpr ConvTiling T = TILING;
    return axis ? T.phases[axis - 1] : 1;
  }
  static DEVICE constexpr PatchAxis patch(int axis) {
    constexpr ConvTiling T = TILING;
    return T.patch[axis];
  }
  static DEVICE constexpr int places(int axis) { return patch(axis).runs * patch(axis).length; }
  static DEVICE constexpr int pitch(int axis) {
    return (axis < 1 ? places(1) : 1) * (axis < 2 ? places(2) : 1) * (axis < 3 ? places(3) : 1);
  }
  static constexpr int PLACES = places(0) * pitch(0),
                       BOX_PIXELS = box(0) * box(1) * box(2) * box(3);

  // A chunk's planes are followed by a cell of zeros, for the k-steps that have only one.
  static constexpr int ZERO_CELL = PLANES * TILING.plane_pitch, CHUNK_CELLS = ZERO_CELL + 1;
  struct PatchStage {
    uint4 halves[HALVES][CHUNK_CELLS];
    f32 down; // of its Scale
    u32 marks;
    PatchFacts so_far;                // of the tile's chunks
    uint4 faint_by_warp[PATCH_WARPS]; // the zones and the number of faint cells
    uint2 by_warp[PATCH_WARPS];       // the top and the marks
  };

  static constexpr int TAP_SETS = TILING.tap_sets;
  static DEVICE constexpr u32 set_phases(int set) {
    constexpr ConvTiling T = TILING;
    return T.set_phases[set];
  }
  // How many phases of the set come before this one.
  static DEVICE constexpr int rank_in_set(int set, int phase) {
    int rank = 0;
    for (u32 bits = set_phases(set) & (1ull << phase) - 1; bits; bits &= bits - 1) rank++;
    return rank;
  }
  static DEVICE constexpr int set_columns(int set) { return rank_in_set(set, PHASES) * COLUMNS; }
  static DEVICE constexpr int step_bytes(int set) {
    return HALVES * 2 * set_columns(set) * CELL_BYTES;
  }

  // A set's steps are shared evenly among as few k-blocks as can hold them.
  static DEVICE constexpr int steps(int set) {
    constexpr ConvTiling T = TILING;
    return T.steps[set];
  }
  static DEVICE constexpr int blocks(int set) {
    return (steps(set) + BLOCK_STEPS - 1) / BLOCK_STEPS;
  }
  static DEVICE constexpr int longest_block(int set) {
    return set < TAP_SETS ? (steps(set) + blocks(set) - 1) / blocks(set) : 0;
  }
  static DEVICE constexpr int first_step(int set) {
    int count = 0;
    for (int before = 0; before < set; before++) count += steps(before);
    return count;
  }
  static DEVICE constexpr int largest_block_bytes() {
    int largest = 0;
    for (int set = 0; set < TAP_SETS; set++)
      largest = greatest(largest, longest_block(set) * step_bytes(set));
    return largest;
  }
  static constexpr int CHUNK_STEPS = first_step(TAP_SETS);
  static DEVICE u32 cell(u32 step, u32 side) { return Config::cell(2 * step + side); }

  // Calls body(Constant<set>(), Constant<steps>(), first step, steps of the next) for each k-block
  // of a chunk. In a loop that is not unrolled, the last of these may be too many.
  template <bool UNROLLS, class Body> static DEVICE void for_each_block(Body body) {
    for_each<TAP_SETS>([&](auto set) {
      constexpr int SET = set.VALUE, BLOCKS = blocks(SET), FIRST = first_step(SET);
      constexpr int SHORT = steps(SET) / BLOCKS, LONG_BLOCKS = steps(SET) % BLOCKS;
      constexpr int AFTER = longest_block(SET + 1);
      auto run = [&](auto steps, int first_step, int count, int after) {
#pragma unroll(UNROLLS ? BLOCKS : 1)
        for (int i = 0; i < count; i++)
          body(set, steps, first_step + i * steps.VALUE,
               !UNROLLS && count > 1 ? greatest(steps.VALUE, after)
               : i + 1 < count       ? steps.VALUE
                                     : after);
      };
      if constexpr (LONG_BLOCKS > 0) run(Constant<SHORT + 1>(), FIRST, LONG_BLOCKS, SHORT);
      run(Constant<SHORT>(), FIRST + LONG_BLOCKS * (SHORT + 1), BLOCKS - LONG_BLOCKS, AFTER);
    });
  }

  using Patches = Ring<sizeof(PatchStage), TILING.patch_stages>;
  static constexpr int RAW_BYTES = TILING.raw[0] * TILING.raw_channels * TILING.raw[1] *
                                   TILING.raw[2] * TILING.raw[3] * sizeof(Element);
  using RawBoxes = Ring<(RAW_BYTES + 127) / 128 * 128, TILING.raw_stages ? TILING.raw_stages : 1>;
  using Weights = Ring<largest_block_bytes(), STREAMS ? TILING.weight_stages : 1>;

  // Of the places from `first`, which counts within runs, to as far as a WINDOW reaches.
  template <bool WINDOW> static DEVICE Zones zones(Pixel first) {
    constexpr int WEIGHTS[] = {5, 7, 1};
    u32 down = 0, across_bits = 1, down_bits = 1;
    for_each<PIXEL_AXES>([&](auto axis) {
      constexpr int AXIS = axis.VALUE, REACH = patch(AXIS).length - tile_size(AXIS);
      constexpr int WEIGHT = AXIS < PIXEL_AXES - 1 ? WEIGHTS[AXIS % 3] : 1;
      u32 &bits = AXIS < PIXEL_AXES - 1 ? down_bits : across_bits;
#pragma unroll
      for (int i = 0; WINDOW && i < REACH && i < 32; i++)
        bits |= __funnelshift_l(bits, bits, WEIGHT);
      if (AXIS < PIXEL_AXES - 1) down += first.along[AXIS] * WEIGHT;
    });
    return {__funnelshift_l(across_bits, across_bits, first.along[PIXEL_AXES - 1]),
            __funnelshift_l(down_bits, down_bits, down)};
  }

  static DEVICE bool is_in_box(u32 row) {
    return IS_RANGE || BOX_PIXELS == CONSUMER_ROWS || row < BOX_PIXELS;
  }
  // Rows after the last of a box go on along its slowest axis. Those of a range count from the
  // start of its first image.
  static DEVICE Pixel pixel_of_any_row(u32 row) {
    if constexpr (IS_RANGE) {
      int across = take_digit(row, box(3)), down = take_digit(row, TILING.range_height);
      return {{int(row), 0, down, across}};
    }
    Pixel pixel;
    u32 rest = BOX_PIXELS;
#pragma unroll
    for (int axis = PIXEL_AXES - 1; axis >= 0; axis--) {
      bool is_slowest = box(axis) > 1 && (rest /= box(axis)) == 1;
      pixel.along[axis] = is_slowest ? row : row % box(axis), row /= box(axis);
    }
    return pixel;
  }
  // Here they repeat its first.
  static DEVICE Pixel pixel_of_row(u32 row) { return pixel_of_any_row(is_in_box(row) ? row : 0); }
  // The row that takes the place of row `slot` of wgmma. A thread has slots n and n + 8. If those
  // are to be neighbours, half of the threads have them swapped, so that ldmatrix meets no bank
  // twice.
  static DEVICE bool swaps_pair(u32 slot) { return slot & 4; }
  static DEVICE u32 row_in_slot(u32 slot) {
    return PAIRS_PIXELS ? slot / 16 * 16 + slot % 8 * 2 + (slot / 8 % 2 ^ swaps_pair(slot)) : slot;
  }
  // The row whose address a consumer's thread gives to ldmatrix.
  static DEVICE u32 loaded_row(int row_block, u32 thread) {
    return row_block * ROW_BLOCK + row_in_slot(thread / 32 * 16 + thread % 16);
  }
  // `start` is the tile's range_start.
  static DEVICE Pixel pixel_in_tile(u32 start, int consumer, u32 row) {
    if constexpr (IS_RANGE) {
      Pixel at = pixel_of_row(start + consumer * CONSUMER_ROWS + row);
      int down = at.along[0] * (TILING.range_height + TILING.range_gap) + at.along[2];
      return {{0, 0, down - int(start / box(3)), at.along[3]}};
    }
    Pixel pixel = pixel_of_row(row);
    pixel.along[TILING.stacked_axis] += consumer * box(TILING.stacked_axis);
    return pixel;
  }
  // Where the patch of a consumer's row starts in a chunk, in bytes.
  static DEVICE u32 row_offset(u32 start, int consumer, u32 row) {
    Pixel pixel = pixel_in_tile(start, consumer, row);
    u32 place = 0;
#pragma unroll
    for (int axis = 0; axis < PIXEL_AXES; axis++) place += pixel.along[axis] * pitch(axis);
    return place * CELL_BYTES;
  }
};
