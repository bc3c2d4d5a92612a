// Decides which f32 sums of a convolution can be trusted, and corrects their bias. The rules are
// the matmul's, with a window for a row; docs/numerics.md has the differences.
#pragma once
#include "conv/patch_layout.cuh"
#include "matmul/doubts.cuh"
#include "matmul/survey.cuh"
#include "ptx/wgmma.cuh"

// A thread's sums. They are numbered so that those of neighbouring columns stay together.
template <class Layout> struct TileSums {
  static constexpr int PHASES = Layout::PHASES, ROW_BLOCKS = Layout::ROW_BLOCKS;
  static constexpr int PER_PHASE = 4 * ROW_BLOCKS, PER_OCTET = PHASES * PER_PHASE; // of columns
  static constexpr int COUNT = Layout::COLUMNS / 8 * PER_OCTET;

  f32 values[PHASES][ROW_BLOCKS][Layout::COLUMNS / 2];

  DEVICE f32 &operator[](int i) {
    return values[phase(i)][row_block(i)][i / PER_OCTET * 4 + i % 4];
  }
  static DEVICE constexpr u32 phase(u32 i) { return i / PER_PHASE % PHASES; }
  static DEVICE constexpr u32 row_block(u32 i) { return i / 4 % ROW_BLOCKS; }
  static DEVICE constexpr u32 own_row(u32 i) { return 2 * row_block(i) + fragment_half(i); }
  // Among the consumer's rows, and the tile's columns. `thread` counts from the start of the
  // warpgroup.
  static DEVICE u32 row(u32 i, u32 thread) {
    return row_block(i) * ROW_BLOCK +
           Layout::row_in_slot(thread / 32 * 16 + fragment_half(i) * 8 + thread % 32 / 4);
  }
  static DEVICE u32 column(u32 i, u32 thread) {
    return fragment_column(i / PER_OCTET * 4 + i % 4, thread);
  }

  // Calls body(i, entry) for each sum, with its line's entry.
  template <class T, class Body>
  static DEVICE void with_lines(const T *lines, u32 thread, Body body) {
#pragma unroll
    for (int four = 0; four < COUNT; four += 4) {
      auto pair = *(const AlignedArray<T, 2> *)(lines + phase(four) * Layout::COLUMNS +
                                                column(four, thread));
#pragma unroll
      for (int i = four; i < four + 4; i++) body(i, pair.elements[i % 2]);
    }
  }
};

// A bit for each phase of a pixel, from the chunks with HAS_POWERS: its window has a nonzero cell;
// and it has more than a lone cell of powers of two.
struct WindowRecord {
  u32 occupied, crowded;
};

template <class Layout> struct alignas(16) GuardNotes {
  static constexpr int LINES = Layout::PHASES * Layout::COLUMNS;
  LineSummary summaries[LINES];
  u32 profiles[LINES];
  WindowRecord windows[Layout::ROW_BLOCKS * ROW_BLOCK];
};

// A sum can be trusted if it, or the sizes of some of its terms, reach the limit for its line. No
// sum can if that is NaN.
struct DoubtLimit {
  f32 per_column_loss, for_row;
  DEVICE f32 of(LineSummary line) const { return fmaf(per_column_loss, loss_of(line), for_row); }
};

// For one warp.
template <class Layout> struct PatchGuard {
  using Sums = TileSums<Layout>;
  using Stage = typename Layout::PatchStage;
  static constexpr int LINES = GuardNotes<Layout>::LINES, OWN_ROWS = 2 * Layout::ROW_BLOCKS;

  GuardNotes<Layout> &notes;
  u32 of_columns; // as LineSummary::step_and_loss: any flag, and the largest loss
  u32 range_start;
  bool has_records;
  PatchFacts patch; // once the tile is multiplied
  u32 profile;      // of the warp's windows if they and some column are coherent, else 0

  // For the whole warpgroup.
  DEVICE void fetch_columns(const PackedWeights &packed, u32 strip) {
    i64 first = (i64)strip * LINES;
#pragma unroll 1
    for (u32 line = consumer_thread(); line < LINES; line += WARPGROUP) {
      notes.summaries[line] = packed.summaries[first + line];
      notes.profiles[line] = packed.profiles[first + line];
    }
    warpgroup_sync();
    u32 flags = 0, loss = 0;
#pragma unroll 1
    for (u32 line = consumer_thread() % 32; line < LINES; line += 32) {
      LineSummary column = notes.summaries[line];
      flags |= column.step_and_loss & ~COLUMN_LOSS;
      if (!(loss_of(column) < 0)) loss = max(loss, column.step_and_loss & COLUMN_LOSS);
    }
    of_columns = __reduce_or_sync(ALL_LANES, flags) | __reduce_max_sync(ALL_LANES, loss);
  }

  DEVICE void start_tile(const TileCursor &tile) {
    range_start = Layout::range_start(tile), has_records = false, profile = 0;
  }

  DEVICE void add_chunk(const Stage &stage, bool is_first) {
    bool has_powers = stage.marks & HAS_POWERS;
    bool surveys = is_first && of_columns & COLUMN_IS_COHERENT;
    if (!__any_sync(ALL_LANES, has_powers | surveys)) return;
    if (uniform(has_powers)) record_windows(stage), has_records = true;
    if (uniform(surveys)) profile = survey_windows(stage);
  }

  // Once the tile is multiplied: whether no sum can be in doubt, or need more than one step.
  DEVICE bool is_plain() const {
    return !__any_sync(ALL_LANES, patch.marks & ~HAS_LONG | of_columns & COLUMN_LOSS | profile);
  }

  static DEVICE u32 loaded_row(int row_block) {
    return Layout::loaded_row(row_block, consumer_thread());
  }
  DEVICE u32 window_start(int row_block) const {
    return Layout::row_offset(range_start, unhoisted_thread_index() / WARPGROUP,
                              loaded_row(row_block));
  }
  static DEVICE u32 cell_at(u32 bytes) { return min(bytes / CELL_BYTES, Layout::ZERO_CELL); }

  DEVICE void record_windows(const Stage &stage) const {
    u32 side = consumer_thread() / 16 % 2;
#pragma unroll 1
    for (int row_block = 0; row_block < Layout::ROW_BLOCKS; row_block++) {
      WindowRecord &kept = notes.windows[loaded_row(row_block)];
      WindowRecord record = has_records ? kept : WindowRecord{};
      u32 start = window_start(row_block);
      for_each<Layout::TAP_SETS>([&](auto set) {
        constexpr int FIRST = Layout::first_step(set.VALUE), STEPS = Layout::steps(set.VALUE);
        constexpr u32 PHASES = Layout::set_phases(set.VALUE);
        u32 rivals = 0; // a cell of powers counts once, and any other twice
#pragma unroll 1
        for (int step = FIRST; step < FIRST + STEPS; step++) {
          uint4 hi = stage.halves[0][cell_at(start + Layout::cell(step, side))];
          u32 bits = hi.x | hi.y | hi.z | hi.w;
          rivals += bits & 0x03ff03ff ? 2 : (bits & 0x7fff7fff) != 0;
        }
        rivals += __shfl_xor_sync(ALL_LANES, rivals, 16);
        u32 occupied = rivals > 0 ? PHASES : 0;
        record.crowded |= record.occupied & occupied | (rivals > 1 ? PHASES : 0);
        record.occupied |= occupied;
      });
      // Both sides write it. With a __syncwarp here, ptxas would take the caller's loops to
      // diverge, and keep none of their values in uniform registers.
      kept = record;
    }
  }

  // From a sample of the cells.
  DEVICE u32 survey_windows(const Stage &stage) const {
    constexpr int SAMPLES = 4;
    Survey survey = {};
    u32 start = window_start(0), lane = consumer_thread() % 32;
#pragma unroll 1
    for (u32 sample = 0; sample < SAMPLES; sample++) {
      u32 step = (2 * sample + lane % 2) * Layout::CHUNK_STEPS / (2 * SAMPLES);
      u32 at = cell_at(start + Layout::cell(step, lane / 16));
      using Halves = AlignedArray<f16, CELL_CHANNELS>;
      Halves hi = (const Halves &)stage.halves[0][at], lo = (const Halves &)stage.halves[1][at];
      f32 values[CELL_CHANNELS];
#pragma unroll
      for (int i = 0; i < CELL_CHANNELS; i++)
        values[i] = widen(hi.elements[i]) + widen(lo.elements[i]);
      survey.add(values, 0x1.fp14f, [](int) { return 0; });
    }
#pragma unroll 1
    for (u32 distance = 16; distance; distance /= 2) merge_with_lane(survey, distance);
    return survey.flagged_peak() & COHERENT ? survey.profile() : 0;
  }

  // A sum that is NaN is right unless its limit is, as an infinity would have made that NaN.
  // `highest` gets a limit that serves all the thread's rows.
  DEVICE Doubts<Sums::COUNT> test(Sums &sums, const ConvTileArguments &arguments,
                                  DoubtLimit &highest) const {
    f32 guard_factor = arguments.guard_factor;
    Doubts<Sums::COUNT> doubts = {};
    f32 per_column_loss = patch.marks & OVERFLOWS ? not_a_number() : patch.top * guard_factor;
    f32 for_row[OWN_ROWS], least[OWN_ROWS];
    u32 own = consumer_thread(), consumer = unhoisted_thread_index() / WARPGROUP;
    f32 lossy = fminf((f32)patch.faint_cells * CELL_CHANNELS, arguments.most_terms);
    f32 for_faint = quick_sqrt(lossy) * patch.faint_down * (0x1p15f * guard_factor);
    highest = {per_column_loss, 0};
#pragma unroll
    for (int row = 0; row < OWN_ROWS; row++) {
      WindowRecord record = has_records ? notes.windows[Sums::row(2 * row, own)] : WindowRecord{};
      bool may_select = record.occupied & ~record.crowded;
      Pixel pixel = Layout::pixel_in_tile(range_start, consumer, Sums::row(2 * row, own));
      bool meets_faint = Layout::template zones<true>(pixel).meets(patch.zones);
      for_row[row] = may_select ? not_a_number() : meets_faint ? for_faint : 0;
      highest.for_row = larger_size(highest.for_row, for_row[row]);
      least[row] = not_a_number();
    }
#pragma unroll
    for (int i = 0; i < Sums::COUNT; i++)
      least[Sums::own_row(i)] = fminf(least[Sums::own_row(i)], fabsf(sums[i]));
    auto is_doubted = [&](f32 sum, int row, LineSummary column) {
      f32 limit = DoubtLimit{per_column_loss, for_row[row]}.of(column);
      return fabsf(sum) < limit | is_nan(limit);
    };
    bool any = false;
#pragma unroll
    for (int row = 0; row < OWN_ROWS; row++) any |= is_doubted(least[row], row, {0, of_columns});
    if (!__any_sync(ALL_LANES, any)) return doubts;
    Sums::with_lines(notes.summaries, own, [&](int i, LineSummary column) {
      if (is_doubted(sums[i], Sums::own_row(i), column)) doubts.add(i);
    });
    return doubts;
  }

  // Shorter k-blocks truncate less.
  static DEVICE constexpr f32 bias_strength(int phase) {
    int steps = 0, blocks = 0;
    for (int set = 0; set < Layout::TAP_SETS; set++)
      if (Layout::set_phases(set) >> phase & 1)
        steps += Layout::steps(set), blocks += Layout::blocks(set);
    return blocks ? 0.2f + 0.2f * steps / blocks : 0;
  }

  DEVICE void correct_coherent(Sums &sums) const {
    if (!uniform(profile)) return;
    Correction correction(profile);
    f32 strengths[Layout::PHASES];
    for_each<Layout::PHASES>([&](auto phase) {
      constexpr f32 STRENGTH = bias_strength(phase.VALUE);
      strengths[phase.VALUE] = STRENGTH;
    });
    Sums::with_lines(notes.profiles, consumer_thread(), [&](int i, u32 line_profile) {
      sums[i] = correction(sums[i], line_profile, strengths[Sums::phase(i)]);
    });
  }

  // Corrects the bias of any other sum, and undoes the scale of its line.
  DEVICE void finish(Sums &sums) const {
    bool takes_step = !profile && patch.marks & HAS_LONG;
    Sums::with_lines(notes.summaries, consumer_thread(), [&](int i, LineSummary line) {
      if (takes_step) sums[i] = fmaf(sums[i], step_of(line), sums[i]);
      sums[i] *= line.unscale;
    });
  }
};
