// An elementwise step of any shape.
#pragma once
#include "steps/dynamic_tile.cuh"

extern "C" __global__ void __launch_bounds__(DYNAMIC_THREADS)
    map_dynamic(const __grid_constant__ Arguments arguments,
                const __grid_constant__ Extents extents, FaultReport *report) {
  TileIo<DynamicTile> io({arguments, extents});
  await_previous_kernel();
  if (!io.tile.inside(0)) return;
  io.fetch();
  Program::run(io);
  io.flush();
  io.report(report);
}
