// Compiled code on disk, shared by any number of processes. It is only a cache: an entry that
// is damaged counts as missing, and a folder that cannot be written to is not an error.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
  char *data; // the caller frees it
  size_t size;
} Binary;

// A hash of all that a binary depends on. Start from {0}.
typedef struct {
  uint64_t low, high;
} CacheKey;

void cache_key_add(CacheKey *key, const void *data, size_t size);

bool disk_cache_load(CacheKey key, Binary *binary);
void disk_cache_store(CacheKey key, const Binary *binary);
