cuda_sources += files(
  'choice.c',
  'choose_dynamic.c',
  'choose_map.c',
  'choose_pipelined.c',
  'choose_reduce.c',
  'choose_transpose.c',
  'choose_windows.c',
  'problem.c',
  'run.c',
  'tiling.c',
  'tiling_source.c',
)
