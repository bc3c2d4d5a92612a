// Compiled kernels on disk, shared by any number of processes. It is only a cache: an entry that
// is damaged counts as missing, and a folder that cannot be written to is not an error.
#pragma once
#include <stdint.h>

#include "cuda/compiler.h"

// A hash of all that a binary depends on. Start from {0}.
typedef struct {
  uint64_t low, high;
} CacheKey;

void cache_key_add(CacheKey *key, const void *data, size_t size);

bool disk_cache_load(CacheKey key, Binary *binary);
void disk_cache_store(CacheKey key, const Binary *binary);
// LUNAFUSE_CACHE, or else lunafuse in the user's cache folder. False if there is no such folder.
bool disk_cache_folder(char *path, size_t size);
