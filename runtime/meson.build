lua_dep = dependency('lua5.4', 'lua-5.4', 'lua54', 'lua', version: ['>=5.4', '<5.5'])
lua_headers = lua_dep.partial_dependency(compile_args: true, includes: true)
xxhash_headers = dependency('libxxhash').partial_dependency(compile_args: true, includes: true)
system_deps = [dependency('threads'), cc.find_library('dl', required: false), cc.find_library('m')]

subdir('core')
subdir('graph')
subdir('io')
subdir('cpu')
subdir('cuda')
subdir('extension')
subdir('bind')

# Everything but Lua itself. It is linked twice: a module must use its host's Lua, not bring one.
runtime_lib = static_library(
  'runtime',
  [core_sources, graph_sources, io_sources, bind_sources, embedded_lua, embedded_kernels, embedded_extension],
  files('embed/devices.c', 'embed/module.c'),
  c_args: toolkit_places,
  include_directories: internal_includes,
  dependencies: [lua_headers, xxhash_headers, cuda_dep, io_deps],
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
runtime_dep = declare_dependency(
  link_whole: runtime_lib,
  include_directories: internal_includes,
  dependencies: [lua_headers, cpu_dep, io_deps, system_deps],
)
api_lib = static_library(
  'api',
  files(
    'embed/calls.c',
    'embed/dlpack.c',
    'embed/experiments.c',
    'embed/handles.c',
    'embed/interactive.c',
    'embed/limits.c',
    'embed/queue.c',
    'embed/reload.c',
    'embed/runtime.c',
    'embed/sandbox.c',
    'embed/scripts.c',
    'embed/side_effects.c',
    'embed/tables.c',
    'embed/tensors.c',
    'embed/values.c',
  ),
  include_directories: internal_includes,
  dependencies: lua_headers,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
cli_sources = files('cli/editor.c', 'cli/experiments.c', 'cli/interrupt.c', 'cli/main.c', 'cli/repl.c', 'cli/rerun.c', 'cli/supervisor.c')
install_headers('include/lunafuse.h')

# Worker threads and exit handlers outlive a dlclose, so the code must too.
stay_loaded = ['-Wl,-z,nodelete']
library = shared_library(
  'lunafuse',
  link_whole: api_lib,
  dependencies: [runtime_dep, lua_dep],
  link_args: stay_loaded,
  soversion: 0,
  install: true,
)
custom_target(
  output: 'liblunafuse.a',
  input: [api_lib, runtime_lib, cpu_lib],
  command: [find_program('../scripts/support/bundle.sh'), '@OUTPUT@', '@INPUT@'],
  install: true,
  install_dir: get_option('libdir'),
)
import('pkgconfig').generate(
  name: 'lunafuse',
  description: 'A GPU compute runtime, scripted in Lua',
  libraries: ['-L${libdir}', '-llunafuse'],
  libraries_private: [lua_dep, io_deps, cpu_needs],
)
