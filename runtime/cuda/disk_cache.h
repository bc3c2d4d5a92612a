// Compiled kernels on disk, shared by any number of processes. It is only a cache: an entry that
// is damaged counts as missing, and a folder that cannot be written to is not an error.
#pragma once
#include "cuda/compiler.h"

void cache_key_add(CacheKey *key, const void *data, size_t size);

bool disk_cache_load(CacheKey key, Binary *binary);
void disk_cache_store(CacheKey key, const Binary *binary);
