# With this build folder in LD_LIBRARY_PATH, these are loaded in place of NVIDIA's libraries.
standins = [
  shared_library('cuda', 'driver.c', dependencies: cuda_headers, soversion: 1),
  shared_library('curand', 'libraries.c', soversion: 10),
  shared_library('cublas', 'libraries.c', soversion: cuda_major),
]
standin_folder = meson.current_build_dir()
