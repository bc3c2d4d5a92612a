cuda_sources += files('attention.c', 'rows.c', 'tiles.c')
