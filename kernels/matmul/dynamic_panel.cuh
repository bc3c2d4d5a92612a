// The part of a factor that one block of the dynamic kernel multiplies, and its way to shared
// memory.
#pragma once
#include "matmul/factor.cuh"
#include "ptx/cp_async.cuh"

template <class T> struct Panel {
  const T *data; // at the block's first line and k
  int lines, depth, line_stride, k_stride;
  bool k_major, aligned;

  DEVICE const T *at(int line, int k) const {
    return data + (i64)line * line_stride + (i64)k * k_stride;
  }
};

// One of the THREADS threads that copy a panel to stages, a k-block at a time.
//
// A stage holds DYNAMIC_SIDE runs, with zeros past the panel's edges. They lie along k, except that
// 16-bit values stay as they are in memory, since ldmatrix can transpose them.
template <class T, int THREADS> class PanelLoader {
  static constexpr int VECTOR = 16 / sizeof(T), DEPTH = DYNAMIC_BLOCK_BYTES / sizeof(T);
  static constexpr int PITCH = DYNAMIC_STAGE_PITCH, ROUND = 2 * VECTOR;

  const T *from;
  int from_step, block_step; // to the thread's next piece, and to its next k-block
  u32 to;
  int runs, length; // that are left, from the thread's first piece on
  bool runs_along_k, by_vectors, along_runs;

public:
  DEVICE PanelLoader(const Panel<T> &panel, u32 thread)
      : runs_along_k(panel.k_major || !is_half<T>), along_runs(panel.k_major || is_half<T>) {
    // Neighbouring threads take pieces that are neighbours in memory.
    by_vectors = panel.aligned && along_runs;
    int run = by_vectors ? thread / 8 : along_runs ? thread / DEPTH : thread % DYNAMIC_SIDE;
    int place = by_vectors   ? thread % 8 * VECTOR
                : along_runs ? thread % DEPTH
                             : thread / DYNAMIC_SIDE;
    int run_stride = runs_along_k ? panel.line_stride : panel.k_stride;
    int place_stride = runs_along_k ? panel.k_stride : panel.line_stride;
    from = panel.data + (run * run_stride + place * place_stride);
    from_step = along_runs ? THREADS / (by_vectors ? 8 : DEPTH) * run_stride
                           : THREADS / DYNAMIC_SIDE * place_stride;
    block_step = DEPTH * panel.k_stride;
    to = run * PITCH + place * sizeof(T);
    runs = (runs_along_k ? panel.lines : panel.depth) - run;
    length = (runs_along_k ? panel.depth : panel.lines) - place;
  }

  DEVICE void load_next(char *stage) {
    if (by_vectors)
      load_vectors(stage + to);
    else
      load_elements(stage + to);
    from += block_step;
    length -= runs_along_k ? DEPTH : 0;
    runs -= runs_along_k ? 0 : DEPTH;
  }

private:
  DEVICE void load_vectors(char *piece) const {
    int bytes = max(min(length, VECTOR), 0) * sizeof(T);
#pragma unroll
    for (int i = 0, run = 0; run < DYNAMIC_SIDE; i++, run += THREADS / 8)
      cp_async_padded<16>(shared_address(piece + run * PITCH), from + i * from_step,
                          run < runs ? bytes : 0);
  }

  DEVICE void load_elements(char *piece) const {
    constexpr int RUN_STEP = THREADS / DEPTH, PLACE_STEP = THREADS / DYNAMIC_SIDE;
    bool down = is_half<T> || along_runs;
    u32 to_step = down ? RUN_STEP * PITCH : PLACE_STEP * sizeof(T);
    int last = min(runs, length) <= 0 ? -1
               : down                 ? (u32)(runs - 1) / RUN_STEP
                                      : (u32)(length - 1) / PLACE_STEP;
    int offset = 0;
#pragma unroll 1
    for (int first = 0; first < DYNAMIC_SIDE / RUN_STEP; first += ROUND, piece += ROUND * to_step) {
      u16 elements[ROUND]; // too narrow for cp.async
#pragma unroll
      for (int i = 0; i < ROUND; i++, offset += from_step) {
        bool inside = i <= last - first;
        if constexpr (is_half<T>)
          elements[i] = inside ? from[offset].bits : 0;
        else
          cp_async_padded<sizeof(T)>(shared_address(piece + i * to_step), from + offset,
                                     inside ? sizeof(T) : 0);
      }
      if (is_half<T>)
        __syncwarp(); // or the assembler would put stores, and so waits, among the loads
#pragma unroll
      for (int i = 0; i < ROUND * is_half<T>; i++) *(u16 *)(piece + i * to_step) = elements[i];
    }
  }
};
