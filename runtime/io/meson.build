io_sources = files(
  'arrays.c',
  'dlpack.c',
  'elements.c',
  'input_file.c',
  'npy.c',
  'npy_header.c',
  'npz_read.c',
  'npz_write.c',
  'output_file.c',
  'safetensors.c',
)
io_deps = [dependency('libzip', version: '>=1.0'), dependency('jansson', version: '>=2.11')]
