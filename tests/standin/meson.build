# With this build folder in LD_LIBRARY_PATH, these are loaded in place of NVIDIA's libraries.
standins = [shared_library('cuda', 'driver.c', c_args: toolkit_includes, soversion: 1)]
foreach name, version : {'curand.so': '10', 'cublas.so': '12'}
  standins += shared_module(name, 'libraries.c', name_suffix: version)
endforeach
standins += shared_library('cublas', 'libraries.c', soversion: 13)
standin_folder = meson.current_build_dir()
