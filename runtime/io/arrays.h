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

// A string that a .safetensors file keeps beside its arrays. The value may hold NULs.
typedef struct {
  const char *key, *value;
  size_t length;
} Metadatum;

// Is offered what a file holds. The first member of its own state.
typedef struct Receiver {
  // Asked of each named array, before any more of it is read.
  Status (*choose)(struct Receiver *receiver, const char *name, bool *is_wanted);
  // Reads all of an array's elements.
  Status (*receive)(struct Receiver *receiver, const StoredArray *array);
  // A named array that cannot be a tensor, for the cause in failure_message().
  Status (*receive_odd)(struct Receiver *receiver, const char *name);
  Status (*receive_metadatum)(struct Receiver *receiver, Metadatum metadatum);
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
  size_t metadata_count; // for .safetensors
  const Metadatum *metadata;
} Contents;

// By the ending of the name, in either case.
bool format_from_path(const char *path, Format *format);

// The format is told from the first bytes, as NumPy does.
Status arrays_load(const char *path, Receiver *receiver);
// The file appears whole or not at all.
Status arrays_save(const char *path, const Contents *contents);
