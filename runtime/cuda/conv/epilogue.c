#include "cuda/conv/epilogue.h"

#include "cuda/program_source.h"

void conv_epilogue_write(Text *source, const ConvEpilogue *epilogue) {
  if (epilogue->divides_points) text_append(source, "#include \"scalar_division.cuh\"\n");
  text_append(source,
              "#include \"conv/epilogue.cuh\"\n"
              "struct Epilogue {\n"
              "  using Staged = %s;\n"
              "  using Offset = %s;\n"
              "  static constexpr TileWalk WALK = ",
              dtype_name(epilogue->staged), epilogue->wide ? "i64" : "i32");
  write_integers(source, &epilogue->walk, sizeof epilogue->walk);
  text_append(source, ";\n};\n");
}

const Step *conv_split_boxes(const Step *step, const StagedTile *tile, char *scratch,
                             BoxSplit *split) {
  split->bytes = 0;
  if (!step_has_boxes(step)) return step;
  BoxParts parts;
  cut_boxes(step, tile, &parts);
  return box_split(step, &parts, scratch, split) ? &split->part : step;
}

Status conv_prepare_merge(Gpu *gpu, const Preparation *preparation, const BoxSplit *split) {
  if (!split->bytes) return STATUS_OK;
  size_t own = 0, *total = &preparation->prepared->scratch_bytes;
  TRY(device_prepare_inner(&gpu->device, &split->merge, preparation->description, &own));
  *total = (size_t)max_i64((int64_t)*total, split->bytes + (int64_t)own);
  return STATUS_OK;
}

Status conv_run_merge(Gpu *gpu, const BoxSplit *split, char *scratch) {
  return split->bytes ? device_run_inner(&gpu->device, &split->merge, scratch + split->bytes)
                      : STATUS_OK;
}
