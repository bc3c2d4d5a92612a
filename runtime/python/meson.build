# The package is assembled in the build folder, for the tests. Only -Dpython=enabled installs it.
wanted = get_option('python')
if wanted.disabled() or (wanted.auto() and get_option('tests').disabled())
  python_package = disabler()
  subdir_done()
endif
python_for_package = import('python').find_installation(required: wanted)
python_headers = python_for_package.dependency(required: wanted, version: '>=3.10', include_type: 'system', disabler: true)

extension_sources = files(
  'arrays.c',
  'callbacks.c',
  'capsules.c',
  'convert.c',
  'entry.c',
  'handle.c',
  'module.c',
  'runtime.c',
)
subdir('lunafuse')
