// Gives a capture's tensors their memory.
#include "graph/capture.h"

typedef struct {
  size_t offset, bytes;
  MadeStorage *made;
} Placement;

static int by_first_use(const void *a, const void *b) {
  const MadeStorage *first = ((const Placement *)a)->made, *second = ((const Placement *)b)->made;
  if (first->first_use != second->first_use) return first->first_use < second->first_use ? -1 : 1;
  return first < second ? -1 : 1;
}

// Puts each in the first gap between those that are in use when it is first used. `live` has room
// for all, and keeps those in order of their offsets. Returns the size of the block.
static size_t pack(Placement *placements, size_t count, Placement *live) {
  qsort(placements, count, sizeof *placements, by_first_use);
  size_t live_count = 0, total = 0;
  for (Placement *next = placements; next < placements + count; next++) {
    size_t kept = 0, place = 0;
    for (size_t i = 0; i < live_count; i++)
      if (live[i].made->end_of_use > next->made->first_use) live[kept++] = live[i];
    for (; place < kept && next->offset + next->bytes > live[place].offset; place++)
      next->offset = live[place].offset + live[place].bytes;
    for (size_t i = kept; i > place; i--) live[i] = live[i - 1];
    live[place] = *next;
    live_count = kept + 1;
    if (next->offset + next->bytes > total) total = next->offset + next->bytes;
  }
  return total;
}

static Status share_block(Capture *capture) {
  Placement *placements = calloc(2 * capture->made.count, sizeof *placements);
  if (!placements) return FAIL_NO_HOST_MEMORY();
  size_t count = 0;
  for (size_t i = 0; i < capture->made.count; i++) {
    MadeStorage *made = &capture->made.items[i];
    if (!made->end_of_use || !storage_is_promised(made->storage)) continue;
    size_t bytes = (size_t)round_up((int64_t)made->storage->bytes, STORAGE_ALIGNMENT);
    placements[count++] = (Placement){0, bytes, made};
  }
  size_t bytes = pack(placements, count, placements + count);
  Status status = count ? storage_allocate(capture->device, bytes, &capture->shared) : STATUS_OK;
  for (size_t i = 0; i < count && status == STATUS_OK; i++)
    placements[i].made->storage->data = (char *)capture->shared->data + placements[i].offset;
  free(placements);
  return status;
}

static void relocate(const Capture *capture, const Relocation *relocation) {
  const Dispatches *list = relocation->is_draw ? &capture->draws : &capture->dispatches;
  Dispatch *dispatch = &list->items[relocation->dispatch];
  char **address =
      relocation->buffer < 0 ? &dispatch->scratch : &dispatch->buffers[relocation->buffer];
  *address = (char *)relocation->storage->data + (uintptr_t)*address;
}

Status capture_refuse_kept(const Capture *capture) {
  for (size_t i = 0; i < capture->made.count; i++)
    if (capture->made.items[i].storage->references > 1 + capture->made.items[i].returned)
      return FAIL(STATUS_INVALID,
                  "the function keeps a tensor that it has made, which a replay could not do. "
                  "Return the tensor without keeping it; or make it before the capture, and "
                  "update it with t:copy(value)");
  return STATUS_OK;
}

Status capture_place_memory(Capture *capture) {
  if (!capture->made.count) return STATUS_OK;
  MadeStorage *first = capture->made.items, *end = first + capture->made.count;
  TRY(ARRAY_RESERVE(capture->uses, capture->made.count));
  for (const MadeStorage *made = first; made < end; made++)
    if (made->storage->references > 1) TRY(storage_fulfil(made->storage));
  TRY(share_block(capture));

  for (size_t i = 0; i < capture->relocations.count; i++)
    relocate(capture, &capture->relocations.items[i]);
  for (const MadeStorage *made = first; made < end; made++) {
    Storage *storage = made->storage;
    storage->place_in_capture = 0;
    Span span = {(uintptr_t)storage->data, (uintptr_t)storage->data + storage->bytes};
    if (storage_is_promised(storage))
      storage_release(storage);
    else
      capture->uses.items[capture->uses.count++] = (OuterUse){.storage = storage, .span = span};
  }
  capture->made.count = 0;
  capture_abandon_memory(capture);
  return STATUS_OK;
}

void capture_abandon_memory(Capture *capture) {
  for (size_t i = 0; i < capture->made.count; i++) {
    Storage *storage = capture->made.items[i].storage;
    storage->place_in_capture = 0;
    storage->revoked = true;
    storage_release(storage);
  }
  free(capture->made.items);
  free(capture->relocations.items);
  capture->made = (__typeof__(capture->made)){0};
  capture->relocations = (__typeof__(capture->relocations)){0};
}
