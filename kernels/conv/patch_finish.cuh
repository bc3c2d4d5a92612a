// Hands a consumer's finished sums to the epilogue.
#pragma once
#include "conv/held_epilogue.cuh"

// Brings the sums to shared memory, a piece of the columns at a time.
template <class Layout> struct PieceStager {
  using Sums = TileSums<Layout>;
  static constexpr int PIECE = Layout::TILING.piece, PIECE_SUMS = PIECE / 8 * Sums::PER_OCTET;

  // Where sum i of a thread is staged, in the piece that has its column. Phases are interleaved.
  static DEVICE u32 place(u32 i, u32 thread) {
    Pixel pixel = Layout::pixel_of_row(Sums::row(i, thread));
    u32 place = Sums::column(i % PIECE_SUMS, thread) * Layout::PIECE_PITCH;
    u32 phase = Sums::phase(i), pitch = 1;
#pragma unroll
    for (int axis = PIXEL_AXES - 1; axis >= 0; axis--) {
      u32 phases = Layout::phases(axis);
      place += (pixel.along[axis] * phases + phase % phases) * pitch;
      phase /= phases, pitch *= Layout::box(axis) * phases;
    }
    return place;
  }

  // Neighbouring phases go together, or their stores would conflict.
  static DEVICE void stage(Sums &sums, int first, u32 thread, f32 *staged) {
    constexpr int RUN = Layout::phases(PIXEL_AXES - 1) % 2 ? 1 : 2;
#pragma unroll
    for (int of_row = 0; of_row < Sums::PER_PHASE; of_row += 2) {
      if (!Layout::is_in_box(Sums::row(of_row, thread))) continue;
      f32 *row = staged + place(of_row, thread);
#pragma unroll
      for (int i = first; i < first + PIECE_SUMS; i++) {
        if (Sums::own_row(i) != Sums::own_row(of_row) || Sums::phase(i) % RUN) continue;
        AlignedArray<f32, RUN> run;
#pragma unroll
        for (int j = 0; j < RUN; j++) run.elements[j] = sums[i + j * Sums::PER_PHASE];
        // How far this is from the row's first sum is the same for all threads.
        *(AlignedArray<f32, RUN> *)(row + (place(i, 0) - place(of_row, 0))) = run;
      }
    }
  }
};

template <class Layout, class Program, class Epilogue>
DEVICE void finish_pieces(const EpilogueArguments<Program> &step, TileSums<Layout> &sums,
                          ConvPoint corner, int channel_end, f32 *staged, const u32 *cache) {
  using Stager = PieceStager<Layout>;
  constexpr int PIECES = Layout::COLUMNS / Stager::PIECE;
  int channel = corner.at[CONV_CHANNEL];
#pragma unroll 1
  for (int piece = 0; piece < PIECES && channel + piece * Stager::PIECE < channel_end; piece++) {
    u32 thread = consumer_thread();
    warpgroup_sync();
    // Given an equality, the compiler would index the sums at run time, and so in memory.
#pragma unroll
    for (int i = 0; i < PIECES; i++)
      if (PIECES == 1 || 1 << i & 1 << piece)
        Stager::stage(sums, i * Stager::PIECE_SUMS, thread, staged);
    warpgroup_sync();
    corner.at[CONV_CHANNEL] = channel + piece * Stager::PIECE;
    finish_tile<Program, Epilogue>(step, staged, corner, channel_end, consumer_thread(),
                                   cache +
                                       piece * Stager::PIECE * cache_slot<Epilogue>(WALK_OPERANDS));
  }
}

template <class Layout> DEVICE ConvPoint corner_of(Pixel pixel, int channel) {
  ConvPoint corner;
  corner.at[CONV_CHANNEL] = channel;
#pragma unroll
  for (int axis = 0; axis < PIXEL_AXES; axis++)
    corner.at[AXIS_DIMENSION(axis)] = pixel.along[axis] * Layout::phases(axis);
  return corner;
}

// The epilogue waits for each pack's loads in turn. So what it loads for every point, such as a
// residual, is brought to the L2 cache while the tile is multiplied.
template <class Layout, class Program, class Epilogue>
DEVICE void prefetch_operands(const EpilogueArguments<Program> &step,
                              const ConsumerOrigin &origin) {
  constexpr int ROW_STEP = 4, ACROSS = Layout::CONSUMER_ROWS / ROW_STEP, TURNS = WARPGROUP / ACROSS;
  constexpr int WIDTH = PIXEL_AXES - 1, PHASES = Layout::PHASES / Layout::phases(WIDTH);
  u32 thread = consumer_thread();
  Pixel pixel = Layout::pixel_of_row(origin.row + thread % ACROSS * ROW_STEP);
  int first = origin.channel + thread / ACROSS;
  for_each<Program::OPERANDS>([&](auto operand) {
    constexpr int I = operand.VALUE, BYTES = Epilogue::WALK.element_bytes[I];
    if constexpr (Epilogue::WALK.prefetched >> I & 1) {
      const i64 *stride = step.operands[I].stride;
#pragma unroll 1
      for (u32 phase = 0; phase < PHASES; phase++) {
        i64 offset = first * stride[CONV_CHANNEL];
        u32 rest = phase * Layout::phases(WIDTH);
#pragma unroll
        for (int axis = WIDTH; axis >= 0; axis--) {
          int at = (origin.pixel.along[axis] + pixel.along[axis]) * Layout::phases(axis) +
                   take_digit(rest, Layout::phases(axis));
          int d = AXIS_DIMENSION(axis);
          offset += min(at, (int)step.shape[d] - 1) * stride[d];
        }
        u64 address = (u64)step.operands[I].data + offset * BYTES;
#pragma unroll
        for (int i = 0; i < Layout::COLUMNS;
             i += TURNS, address += TURNS * BYTES * stride[CONV_CHANNEL])
          if (first + i < origin.channel_end) prefetch_to_l2(address);
      }
    }
  });
}

// For a warpgroup. `cache` is for all its columns.
template <class Layout, class Program, class Epilogue>
DEVICE void finish_sums(const EpilogueArguments<Program> &step, TileSums<Layout> &sums,
                        const ConsumerOrigin &origin, f32 *staged, const u32 *cache) {
  ConvPoint corner = corner_of<Layout>(origin.pixel, origin.channel);
  if constexpr (Epilogue::WALK.tile.held_pixels) {
    HeldFinisher<Layout, Program, Epilogue> finisher{{step, nullptr, cache}};
    if (finisher.start_at(corner, origin.channel_end)) finisher.finish(sums, origin.row);
  } else {
    finish_pieces<Layout, Program, Epilogue>(step, sums, corner, origin.channel_end, staged, cache);
  }
}
