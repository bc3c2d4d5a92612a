// An entry is 32 bits of a key, above its place. Wide keys take a round for each half.
#include "cpu/radix_sort.h"

#include <string.h>

#include "core/numbers.h"

enum {
  DIGITS = 256,
  MOST_INSERTED = 40, // entries, below which clearing the counts would take longer
  MOST_RANKED = 8,
  MOST_PARTS = 32,
  LEAST_PART = 32768,
};

// Each part of the entries is counted and moved by one thread.
typedef struct {
  ThreadPool *pool;
  uint64_t *from, *to;
  int64_t count, parts;
  int shift;
  uint32_t (*starts)[DIGITS]; // for each part
} Pass;

static void count_digits(void *context, char *workspace, int64_t first, int64_t end) {
  (void)workspace;
  const Pass pass = *(const Pass *)context;
  for (int64_t part = first; part < end; part++) {
    uint32_t *counts = memset(pass.starts[part], 0, sizeof *pass.starts);
    const uint64_t *stop = pass.from + pass.count * (part + 1) / pass.parts;
    for (const uint64_t *at = pass.from + pass.count * part / pass.parts; at < stop; at++)
      counts[(uint8_t)(*at >> pass.shift)]++;
  }
}

static void move_entries(void *context, char *workspace, int64_t first, int64_t end) {
  (void)workspace;
  const Pass pass = *(const Pass *)context;
  for (int64_t part = first; part < end; part++) {
    uint32_t *next = pass.starts[part];
    const uint64_t *stop = pass.from + pass.count * (part + 1) / pass.parts;
    for (const uint64_t *at = pass.from + pass.count * part / pass.parts; at < stop; at++)
      pass.to[next[(uint8_t)(*at >> pass.shift)]++] = *at;
  }
}

static void for_each_part(Pass *pass, Work *work) {
  if (pass->parts == 1)
    work(pass, NULL, 0, 1);
  else
    thread_pool_run(pass->pool, work, pass, pass->parts, 2.0 * (double)pass->count);
}

static void turn_round(Pass *pass) {
  uint64_t *sorted = pass->to;
  pass->to = pass->from;
  pass->from = sorted;
}

static void sort_by_digit(Pass *pass) {
  for_each_part(pass, count_digits);
  uint32_t total = 0, *counts = *pass->starts;
  const int64_t end = pass->parts * DIGITS;
  for (int digit = 0; digit < DIGITS; digit++) {
    int64_t at = digit;
    do {
      const uint32_t count = counts[at];
      counts[at] = total;
      total += count;
    } while ((at += DIGITS) < end);
  }
  for_each_part(pass, move_entries);
  turn_round(pass);
}

static void insertion_sort(uint64_t *entries, int64_t count) {
  for (int64_t end = 1; end < count; end++) {
    const uint64_t entry = entries[end], last_equal = entry | UINT32_MAX;
    int64_t at = end;
    for (; at > 0 && entries[at - 1] > last_equal; at--) entries[at] = entries[at - 1];
    entries[at] = entry;
  }
}

// Counts the entries that go before each, which takes no branch that depends on the keys.
static void sort_by_rank(Pass *pass) {
  const int64_t count = pass->count;
  uint64_t keys[MOST_RANKED];
  uint64_t order = 0; // a byte for each, as later loads would wait for a store at a computed place
  for (int64_t i = 0; i < count; i++) keys[i] = pass->from[i] >> 32 << 32 | (uint64_t)i;
  for (int64_t i = 0; i < count; i++) {
    int64_t rank = 0;
    for (int64_t j = 0; j < count; j++) rank += keys[j] < keys[i];
    order |= (uint64_t)i << 8 * rank;
  }
  for (int64_t i = 0; i < count; i++, order >>= 8) pass->to[i] = pass->from[(uint8_t)order];
  turn_round(pass);
}

// A byte in which all keys agree needs no pass.
static void sort_entries(Pass *pass) {
  if (pass->count <= MOST_RANKED) {
    sort_by_rank(pass);
    return;
  }
  if (pass->count <= MOST_INSERTED) {
    insertion_sort(pass->from, pass->count);
    return;
  }
  uint64_t differing = 0;
  for (int64_t i = 0; i < pass->count; i++) differing |= pass->from[i] ^ pass->from[0];
  for (pass->shift = 32; pass->shift < 64; pass->shift += 8)
    if ((uint8_t)(differing >> pass->shift)) sort_by_digit(pass);
}

const uint64_t *radix_sort(const RadixSort *sort) {
  const int64_t count = sort->count, threads = sort->pool ? sort->pool->threads : 1;
  uint32_t starts[MOST_PARTS][DIGITS];
  Pass pass = {.pool = sort->pool,
               .from = sort->room,
               .to = sort->room + count,
               .count = count,
               .parts = max_i64(min_i64(min_i64(threads, MOST_PARTS), count / LEAST_PART), 1),
               .starts = starts};
  const uint32_t *narrow = sort->keys;
  const uint64_t *wide = sort->keys;
  for (int64_t i = 0; i < count; i++)
    pass.from[i] = (sort->is_wide ? wide[i] : narrow[i]) << 32 | (uint64_t)i;
  sort_entries(&pass);
  if (!sort->is_wide) return pass.from;
  for (uint64_t *entry = pass.from; entry < pass.from + count; entry++)
    *entry = wide[(uint32_t)*entry] >> 32 << 32 | (uint32_t)*entry;
  sort_entries(&pass);
  return pass.from;
}
