cuda_sources += files(
  'choice.c',
  'cublas.c',
  'cublas_route.c',
  'dots.c',
  'dynamic.c',
  'dynamic_plan.c',
  'matmul.c',
  'problem.c',
  'small.c',
  'tile_plan.c',
  'tiles.c',
)
