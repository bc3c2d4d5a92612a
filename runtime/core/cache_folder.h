// The folder in which compiled kernels and tuning results are kept.
#pragma once
#include <stdbool.h>
#include <stddef.h>

// LUNAFUSE_CACHE, or else lunafuse in the user's cache folder. False if there is no such folder, or
// if the latter belongs to someone else.
bool cache_folder(char *path, size_t size);
// Makes those that are missing. A failure shows when the file is opened.
void make_parent_folders(char *path);
