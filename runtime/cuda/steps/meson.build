cuda_sources += files(
  'choice.c',
  'choose_dynamic.c',
  'choose_map.c',
  'choose_reduce.c',
  'choose_transpose.c',
  'run.c',
  'tiling.c',
  'tiling_source.c',
)
