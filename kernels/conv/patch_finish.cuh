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
    corner.at[axis_dimension(axis)] = pixel.along[axis] * Layout::phases(axis);
  return corner;
}

// The epilogue waits for each pack's loads in turn. So what it loads for every point, such as a
// residual, is brought to the L2 cache while the box is multiplied.
template <class Layout, class Program, class Epilogue>
DEVICE void prefetch_box(const EpilogueArguments<Program> &step, ConvPoint corner,
                         int channel_end) {
  constexpr int SECTOR = 32, FAST = Epilogue::WALK.plane[0];
  for_each<Program::OPERANDS>([&](auto operand) {
    constexpr int I = operand.VALUE, BYTES = Epilogue::WALK.element_bytes[I];
    if constexpr (Epilogue::WALK.prefetched >> I & 1) {
#pragma unroll 1
      for (u32 number = consumer_thread();; number += WARPGROUP) {
        u32 rest = number;
        i64 offset = 0;
        for_each<CONV_RANK>([&](auto i) {
          constexpr int D = i.VALUE < PLANE_RANK ? Epilogue::WALK.plane[i.VALUE % PLANE_RANK]
                                                 : Epilogue::WALK.loop;
          constexpr int SIZE = D == CONV_CHANNEL ? Layout::COLUMNS : Epilogue::WALK.tile.size[D];
          constexpr int STEP = D == FAST ? SECTOR / BYTES : 1;
          int end = D == CONV_CHANNEL ? min(channel_end, (int)step.shape[D]) : step.shape[D];
          int at = corner.at[D] + STEP * take_digit(rest, (SIZE + STEP - 1) / STEP);
          offset += min(at, end - 1) * step.operands[I].stride[D];
        });
        if (rest) break;
        prefetch_to_l2((u64)step.operands[I].data + offset * BYTES);
      }
    }
  });
}

// For a warpgroup, whose box starts at `corner`. `cache` is for all its columns.
template <class Layout, class Program, class Epilogue>
DEVICE void finish_box(const EpilogueArguments<Program> &step, TileSums<Layout> &sums,
                       ConvPoint corner, int channel_end, f32 *staged, const u32 *cache) {
  if constexpr (Epilogue::WALK.tile.held_pixels) {
    HeldFinisher<Layout, Program, Epilogue> finisher{{step, nullptr, cache}};
    if (finisher.start_at(corner, channel_end)) finisher.finish(sums);
  } else {
    finish_pieces<Layout, Program, Epilogue>(step, sums, corner, channel_end, staged, cache);
  }
}
