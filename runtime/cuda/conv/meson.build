cuda_sources += files(
  'conv.c',
  'cublas_route.c',
  'direct_choice.c',
  'direct_cost.c',
  'direct_route.c',
  'direct_tile.c',
  'epilogue.c',
  'tile_boxes.c',
  'tile_walk.c',
)
