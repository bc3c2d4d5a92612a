cuda_sources += files(
  'conv.c',
  'cublas_route.c',
)
