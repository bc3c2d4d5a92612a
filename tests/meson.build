cmocka = dependency('cmocka', required: get_option('tests'))
if not cmocka.found()
  subdir_done()
endif

c_tests = ['cpu_device', 'cpu_draw', 'cpu_steps']
c_test_deps = [runtime_dep, lua_dep, cmocka]
if has_cuda
  subdir('standin')
  c_tests += 'step_choice'
  c_tests += ['matmul_choice']
  c_test_deps += declare_dependency(dependencies: cuda_headers, compile_args: '-DHAVE_CURAND')
endif
foreach name : c_tests
  test(name, executable('test_' + name, 'c/test_@0@.c'.format(name), dependencies: c_test_deps), suite: 'c')
endforeach

# They run on the default device, which LUNAFUSE_DEVICE sets.
lua_tests = [
  'capture',
  'errors',
  'examples',
  'experiment',
  'files',
  'fuse',
  'kernelbench',
  'layers',
  'maps',
  'matmul',
  'matmul_contract',
  'memory',
  'ops',
  'random',
  'random_programs',
  'reductions',
  'tensors',
  'transposes',
]
foreach name : lua_tests
  test(name, command, args: files('run.lua', 'lua/test_@0@.lua'.format(name)), suite: 'lua', timeout: 900)
endforeach

python = import('python').find_installation(modules: 'numpy', required: get_option('tests'))
if python.found()
  test('numpy', python, args: [files('python/test_numpy.py'), command], suite: 'python', timeout: 300)
endif
