#include "core/disk_cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "core/cache_folder.h"

// An entry is the binary, then a checksum of its key and the binary. The driver is given no length
// with a binary, so it must never see a damaged one.
enum { MAX_ENTRY_BYTES = 64 << 20, MAX_CACHE_BYTES = 512 << 20, STORES_BETWEEN_PRUNINGS = 64 };
enum { KEY_DIGITS = 32 };

void cache_key_add(CacheKey *key, const void *data, size_t size) {
  XXH128_hash_t part = XXH3_128bits(data, size);
  uint64_t chain[] = {key->low, key->high, part.low64, part.high64};
  XXH128_hash_t whole = XXH3_128bits(chain, sizeof chain);
  *key = (CacheKey){whole.low64, whole.high64};
}

static CacheKey checksum(CacheKey key, const Binary *binary) {
  cache_key_add(&key, binary->data, binary->size);
  return key;
}

static bool entry_path(CacheKey key, char path[PATH_MAX]) {
  enum { NAME_ROOM = 64 };
  if (!cache_folder(path, PATH_MAX - NAME_ROOM)) return false;
  snprintf(path + strlen(path), NAME_ROOM, "/%016" PRIx64 "%016" PRIx64 ".kernel", key.high,
           key.low);
  return true;
}

static bool read_entry(int file, CacheKey key, Binary *binary) {
  struct stat facts;
  if (fstat(file, &facts) || facts.st_size <= (off_t)sizeof key || facts.st_size > MAX_ENTRY_BYTES)
    return false;
  binary->size = (size_t)facts.st_size - sizeof key;
  binary->data = malloc(binary->size);
  CacheKey stored;
  struct iovec parts[] = {{binary->data, binary->size}, {&stored, sizeof stored}};
  if (binary->data && readv(file, parts, 2) == facts.st_size) {
    CacheKey actual = checksum(key, binary);
    if (actual.low == stored.low && actual.high == stored.high) return true;
  }
  free(binary->data);
  return false;
}

bool disk_cache_load(CacheKey key, Binary *binary) {
  char path[PATH_MAX];
  int file = entry_path(key, path) ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
  if (file < 0) return false;
  bool found = read_entry(file, key, binary);
  if (found) futimens(file, NULL); // pruning goes by this time
  close(file);
  return found;
}

typedef struct {
  struct dirent *name;
  time_t used;
  off_t bytes;
} Entry;

// Also the temporary files of processes that died. Nothing else in the folder is ours to delete.
static int is_entry(const struct dirent *file) {
  return strspn(file->d_name, "0123456789abcdef") == KEY_DIGITS &&
         strncmp(file->d_name + KEY_DIGITS, ".kernel", strlen(".kernel")) == 0;
}

static int newest_first(const void *a, const void *b) {
  time_t first = ((const Entry *)a)->used, second = ((const Entry *)b)->used;
  return (first < second) - (first > second);
}

// Keeps the entries that were used last, up to the cache's size.
static void prune(int folder) {
  struct dirent **names;
  int count = scandirat(folder, ".", &names, is_entry, NULL);
  if (count < 0) return;
  Entry *entries = calloc((size_t)count + 1, sizeof *entries);
  for (int i = 0; entries && i < count; i++) {
    struct stat facts = {0};
    fstatat(folder, names[i]->d_name, &facts, 0);
    entries[i] = (Entry){names[i], facts.st_mtime, facts.st_size};
  }
  if (entries) qsort(entries, (size_t)count, sizeof *entries, newest_first);
  off_t kept = 0;
  for (int i = 0; entries && i < count; i++)
    if ((kept += entries[i].bytes) > MAX_CACHE_BYTES) unlinkat(folder, entries[i].name->d_name, 0);
  while (count) free(names[--count]);
  free(names);
  free(entries);
}

static void prune_now_and_then(void) {
  static _Atomic unsigned stores;
  char path[PATH_MAX];
  if (stores++ % STORES_BETWEEN_PRUNINGS || !cache_folder(path, sizeof path)) return;
  int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;
  prune(folder);
  close(folder);
}

// The entry appears by a rename, so that no other process sees half of it.
void disk_cache_store(CacheKey key, const Binary *binary) {
  char path[PATH_MAX], temporary[PATH_MAX + 8];
  if (binary->size + sizeof key > MAX_ENTRY_BYTES || !entry_path(key, path)) return;
  prune_now_and_then();
  make_parent_folders(path);
  snprintf(temporary, sizeof temporary, "%s.XXXXXX", path);
  int file = mkostemp(temporary, O_CLOEXEC);
  if (file < 0) return;
  CacheKey sum = checksum(key, binary);
  struct iovec parts[] = {{binary->data, binary->size}, {&sum, sizeof sum}};
  bool written = writev(file, parts, 2) == (ssize_t)(binary->size + sizeof sum);
  if (close(file) || !written || rename(temporary, path)) unlink(temporary);
}
