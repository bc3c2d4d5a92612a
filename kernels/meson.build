embedded_kernels = custom_target(
  output: 'embedded_kernels.c',
  depfile: 'embedded_kernels.d',
  command: [embed_files, 'EMBEDDED_KERNELS', meson.current_source_dir(), '@OUTPUT@', '@DEPFILE@', '.cuh', '.h', '.def'],
)
