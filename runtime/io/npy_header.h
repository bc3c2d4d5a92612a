// What comes before the elements in a .npy file: a magic string, a version, a length, and a Python
// literal such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
#pragma once
#include "io/elements.h"

typedef struct {
  Encoding encoding;
  bool fortran_order;
  int rank;
  int64_t shape[MAX_RANK]; // has passed shape_check
} NpyHeader;

Status npy_header_read(Reader *reader, NpyHeader *header);
// Describes a contiguous view.
Status npy_header_write(Writer *writer, const View *view);
