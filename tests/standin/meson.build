# With this build folder in LD_LIBRARY_PATH, these are loaded in place of NVIDIA's libraries.
standins = [
  shared_library('cuda', 'driver.c', c_args: toolkit_includes, soversion: 1),
  shared_library('cublas', 'cublas.c', soversion: 13),
  shared_module('cublas.so', 'cublas.c', name_suffix: '12'),
]
standin_folder = meson.current_build_dir()
