// A reduction whose rows fit in their team's registers, so that memory is read once.
#pragma once
#include "steps/reduce_io.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_PROCESSOR)
    reduce_resident(const Arguments arguments, const Extents extents) {
  Index first_row = (Index)(blockIdx.x / TEAM_BLOCKS) * BLOCK_ROWS;
  Index along = blockIdx.x % TEAM_BLOCKS * (Along::THREADS * Along::VECTOR);
  ReduceIo io(arguments, extents, first_row, along);
  open_team();

  await_previous_kernel();
  io.fetch();
  for_each<Program::PHASES>([&](auto done) {
    io.reduce_tile<done.VALUE + 1>();
    merge_team<done.VALUE + 1>(io.partials);
  });
  io.store_tile();
}
