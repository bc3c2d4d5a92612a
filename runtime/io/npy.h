// NumPy's .npy files.
#pragma once
#include "core/device.h"

// Reads a file straight onto `device`. A file in Fortran order gives a view with reversed strides.
// The caller releases view->storage.
Status npy_load(const char *path, Device *device, View *view);
// Writes a contiguous view from any device. The file appears whole or not at all.
Status npy_save(const char *path, const View *view);
