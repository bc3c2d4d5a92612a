cuda_sources += files(
  'conv.c',
  'cublas_route.c',
  'epilogue.c',
  'tile_walk.c',
)
