core_sources = files(
  'device.c',
  'dtype.c',
  'library.c',
  'loan.c',
  'op.c',
  'status.c',
  'step.c',
  'storage.c',
  'text.c',
  'view.c',
)
