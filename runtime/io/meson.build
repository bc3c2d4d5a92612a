io_sources = files('dlpack.c', 'elements.c', 'input_file.c', 'npy.c', 'npy_header.c', 'output_file.c')
