#include "capture/trace/cache.h"

#include <string.h>

/* Which slots are empty is part of the key, so that no segment has to guard it. */
static uint64_t occupancy(const Frame *frame) {
  uint64_t pattern = 0;
  for (int i = 0; i < frame->slot_count; i++)
    pattern = pattern * 0x9e3779b97f4a7c15U + 1 + (frame->slots[i].object != NULL);
  return pattern;
}

uint64_t cache_key(const Machine *machine) {
  uint64_t key = frames_location(machine->top);
  for (const Frame *frame = machine->top; frame; frame = frame->caller)
    key = hash_combine(key, occupancy(frame));
  return key;
}

Site *site_find(const Cache *cache, uint64_t key) {
  const uint64_t *index = map_find(&cache->site_indices, key);
  return index ? &cache->sites.items[*index] : NULL;
}

Site *site_open(Cache *cache, uint64_t key) {
  Site *site = site_find(cache, key);
  if (site) return site;
  uint32_t index = cache->sites.count;
  if (!ARRAY_RESERVE(&cache->sites, (size_t)index + 1) || !cache->sites.items) return NULL;
  cache->sites.items[cache->sites.count++] = (Site){0};
  return map_put(&cache->site_indices, key, index) ? &cache->sites.items[index] : NULL;
}

bool site_remove(Site *site, const Segment *segment) {
  for (uint32_t i = 0; site && i < site->segments.count; i++) {
    Segment **place = &site->segments.items[i];
    if (*place != segment) continue;
    memmove((void *)place, (void *)(place + 1), (--site->segments.count - i) * sizeof(Segment *));
    return true;
  }
  return false;
}

void site_promote(Site *site, Segment *segment) {
  if (!site_remove(site, segment)) return;
  Segment **items = site->segments.items;
  memmove((void *)(items + 1), (void *)items, site->segments.count++ * sizeof(Segment *));
  items[0] = segment;
}

bool cache_note_changed_sizes(Cache *cache, const TensorGuard *guard, PyObject *tensor) {
  uint64_t path = 0;
  uint64_t changes = tensor_guard_compare(guard, tensor, &path);
  const uint64_t *earlier = map_find(&cache->changing_sizes, path);
  return changes && map_put(&cache->changing_sizes, path, changes | (earlier ? *earlier : 0));
}

void cache_clear(Cache *cache) {
  /* Releasing a segment may run Python code, which must find a consistent cache. */
  Cache old = *cache;
  *cache = (Cache){0};
  for (uint32_t i = 0; i < old.sites.count; i++) {
    Site *site = &old.sites.items[i];
    for (uint32_t j = 0; j < site->segments.count; j++) segment_release(site->segments.items[j]);
    ARRAY_RELEASE(&site->segments);
  }
  ARRAY_RELEASE(&old.sites);
  map_release(&old.site_indices);
  map_release(&old.changing);
  map_release(&old.changing_sizes);
  map_release(&old.failed_regions);
  map_release(&old.avoided);
}

int cache_traverse(const Cache *cache, visitproc visit, void *arg) {
  for (uint32_t i = 0; i < cache->sites.count; i++) {
    const Site *site = &cache->sites.items[i];
    for (uint32_t j = 0; j < site->segments.count; j++) {
      const Program *program = site->segments.items[j]->program;
      int result = program ? program_traverse(program, visit, arg) : 0;
      if (result) return result;
    }
  }
  return 0;
}
