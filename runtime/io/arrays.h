// Files of arrays, in any of the formats. A failure's message starts with the file's name.
#pragma once
#include "io/elements.h"

// An array that is ready to be read. Its elements are the next bytes of `reader`.
typedef struct {
  const char *name; // NULL in a file that holds just one array
  Encoding encoding;
  bool fortran_order;
  int rank;
  int64_t shape[MAX_RANK]; // has passed shape_check
  Reader *reader;
} StoredArray;

// Is offered each array of a file, and reads all its elements. The first member of its own state.
typedef struct Receiver {
  Status (*receive)(struct Receiver *receiver, const StoredArray *array);
} Receiver;

typedef struct {
  const char *name;
  View view; // contiguous, on any device
} NamedView;

typedef enum { FORMAT_NPY, FORMAT_NPZ, FORMAT_SAFETENSORS } Format;

typedef struct {
  Format format;
  bool compress; // for .npz
  size_t count;  // 1 for .npy, and never 0
  const NamedView *arrays;
} Contents;

// By the ending of the name, in either case.
bool format_from_path(const char *path, Format *format);

// The format is told from the first bytes, as NumPy does.
Status arrays_load(const char *path, Receiver *receiver);
// The file appears whole or not at all.
Status arrays_save(const char *path, const Contents *contents);
