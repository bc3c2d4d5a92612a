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
  '-Werror=switch',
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
  # Not Debian's lib/x86_64-linux-gnu, which Lua does not search under /usr/local.
  install_dir: get_option('libdir').split('/')[0] / 'lua' / '5.4',
)
command = executable(
  'lunafuse',
  cli_sources,
  include_directories: ['runtime', 'runtime/include'],
  dependencies: [dependency('libedit', required: get_option('command'), disabler: true), dependency('threads')],
  link_with: library,
  install: true,
  install_rpath: get_option('prefix') / get_option('libdir'),
)

install_man('docs/lunafuse.1')
install_subdir(
  'docs',
  exclude_files: 'lunafuse.1',
  strip_directory: true,
  install_dir: get_option('datadir') / 'doc' / 'lunafuse',
)
foreach folder : ['scripts/examples', 'scripts/experiments']
  install_subdir(folder, install_dir: get_option('datadir') / 'lunafuse')
endforeach
install_subdir('lua/types', exclude_files: 'core.lua', install_dir: get_option('datadir') / 'lunafuse')

subdir('runtime/python')
subdir('tests')
