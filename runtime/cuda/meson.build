# Only the toolkit's headers are needed to build: its libraries are loaded on first use.
toolkit = get_option('toolkit_path')
toolkit_include = ['-isystem', toolkit / 'include']
has_cuda = not get_option('cuda').disabled()
foreach header : ['cuda.h', 'nvrtc.h', 'curand.h', 'cublas_v2.h']
  has_cuda = has_cuda and cc.has_header(header, args: toolkit_include)
endforeach
cuda_major = has_cuda ? cc.get_define('CUDA_VERSION', prefix: '#include <cuda.h>', args: toolkit_include).to_int() / 1000 : 0
has_cuda = get_option('cuda').require(
  cuda_major >= 12,
  error_message: 'no toolkit for CUDA 12 or later is in ' + toolkit + '; set -Dtoolkit_path',
).allowed()
summary('GPU back end', has_cuda ? 'CUDA @0@'.format(cuda_major) : 'none: this build is CPU-only')

if not has_cuda
  cuda_dep = declare_dependency(sources: files('absent.c'))
  subdir_done()
endif

cuda_headers = declare_dependency(
  compile_args: toolkit_include + [
    '-DCUDA_MAJOR="@0@"'.format(cuda_major),
    '-DCUDA_INCLUDE_FOLDER="@0@"'.format(toolkit / 'include'),
    '-DCUDA_LIBRARY_FOLDER="@0@"'.format(toolkit / 'lib64'),
  ],
)
cuda_sources = files(
  'backend.c',
  'compiler.c',
  'cuda_device.c',
  'driver.c',
  'host_call.c',
  'kernel_table.c',
  'launch.c',
  'profile.c',
  'program_source.c',
  'random.c',
  'replay.c',
  'scan.c',
  'scatter.c',
  'sort.c',
  'timer.c',
  'transfer.c',
  'user_kernel.c',
)
subdir('steps')
subdir('matmul')
subdir('conv')
subdir('attention')

cuda_dep = declare_dependency(
  sources: cuda_sources,
  dependencies: [cuda_headers, xxhash_headers],
)
