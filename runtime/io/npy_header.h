// What comes before the elements in a .npy file: a magic string, a version, a length, and a Python
// literal such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
#pragma once
#include "io/arrays.h"

// Fails unless a header starts here.
Status npy_magic_read(Reader *reader);
// Sets the encoding, order and shape.
Status npy_header_read(Reader *reader, StoredArray *header);
// Fills an empty text with the bytes that describe a contiguous view.
Status npy_header_format(Text *header, const View *view);
