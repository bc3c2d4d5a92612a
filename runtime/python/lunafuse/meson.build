package_folder = python_for_package.get_install_dir(pure: false, subdir: 'lunafuse')
python_package = [
  shared_module(
    '_core',
    extension_sources,
    name_prefix: '',
    name_suffix: 'abi3.so',
    c_args: '-DPy_LIMITED_API=0x030a0000',
    dependencies: [python_headers.partial_dependency(compile_args: true, includes: true), runtime_dep, lua_dep],
    link_whole: api_lib,
    # With its own copy of the C API hidden, it cannot be mixed up with liblunafuse's.
    link_args: stay_loaded + ['-Wl,--exclude-libs,ALL'],
    gnu_symbol_visibility: 'hidden',
    install: wanted.enabled(),
    install_dir: package_folder,
    install_tag: 'python-runtime',
  ),
]
foreach name : [
  '__init__.py',
  '_core.pyi',
  '_errors.py',
  '_experiment.py',
  '_frameworks.py',
  '_kernelbench_task.py',
  '_pytorch.py',
  '_runtime.py',
  '_values.py',
  'kernelbench.py',
  'py.typed',
]
  python_package += custom_target(
    input: name,
    output: name,
    command: ['cp', '@INPUT@', '@OUTPUT@'],
    build_by_default: true,
    install: wanted.enabled(),
    install_dir: package_folder,
    install_tag: 'python-runtime',
  )
endforeach
