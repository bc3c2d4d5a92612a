project(
  'lunafuse',
  'c',
  version: '0.1.0',
  meson_version: '>=0.61',
  default_options: ['c_std=gnu11', 'buildtype=debugoptimized', 'warning_level=2'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DLUNAFUSE_VERSION="@0@"'.format(meson.project_version()),
  '-ffp-contract=off',
  '-fno-plt',
  '-Wshadow',
  '-Wstrict-prototypes',
  '-Wmissing-prototypes',
  language: 'c',
)

internal_includes = include_directories('runtime', 'runtime/include', 'kernels')
embed_files = find_program('scripts/embed.py')

subdir('kernels')
subdir('lua')
subdir('runtime')

lua_module = shared_module(
  'lunafuse',
  name_prefix: '',
  dependencies: runtime_dep,
  link_args: stay_loaded,
  install: true,
  install_dir: get_option('libdir') / 'lua' / '5.4',
)
command = executable(
  'lunafuse',
  cli_sources,
  include_directories: ['runtime', 'runtime/include'],
  dependencies: [dependency('libedit'), dependency('threads')],
  link_with: library,
  install: true,
  install_rpath: get_option('prefix') / get_option('libdir'),
)

subdir('tests')
