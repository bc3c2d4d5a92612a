cuda_sources += files('attention.c', 'prepasses.c', 'rows.c', 'score.c', 'tiles.c')
