/* Open addressing with linear probing. The capacity is a power of two, and at most half is used. */
#include "base/map.h"

#include <string.h>

#include "base/memory.h"

enum { FIRST_CAPACITY = 16 };

typedef struct MapEntry {
  uint64_t key, value;
  bool is_used;
} MapEntry;

/* The key's entry, or the free one where it belongs. */
static MapEntry *probe(const Map *map, uint64_t key) {
  uint64_t mask = map->capacity - 1;
  uint64_t slot = hash_combine(0, key) & mask;
  while (map->entries[slot].is_used && map->entries[slot].key != key) slot = (slot + 1) & mask;
  return &map->entries[slot];
}

static bool grow(Map *map) {
  if (map->capacity > UINT32_MAX / 2) return false;
  Map grown = {.count = map->count, .capacity = map->capacity ? 2 * map->capacity : FIRST_CAPACITY};
  grown.entries = memory_allocate(grown.capacity * sizeof(MapEntry));
  if (!grown.entries) return false;
  for (uint32_t slot = 0; slot < map->capacity; slot++) {
    if (map->entries[slot].is_used) *probe(&grown, map->entries[slot].key) = map->entries[slot];
  }
  memory_free(map->entries);
  *map = grown;
  return true;
}

uint64_t *map_find(const Map *map, uint64_t key) {
  if (map->count == 0) return NULL;
  MapEntry *entry = probe(map, key);
  return entry->is_used ? &entry->value : NULL;
}

bool map_put(Map *map, uint64_t key, uint64_t value) {
  if (map->count >= map->capacity / 2 && !map_find(map, key) && !grow(map)) return false;
  MapEntry *entry = probe(map, key);
  map->count += !entry->is_used;
  *entry = (MapEntry){key, value, true};
  return true;
}

void map_release(Map *map) {
  memory_free(map->entries);
  *map = (Map){0};
}

uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t count) {
  for (size_t done = 0; done < count; done += sizeof(uint64_t)) {
    uint64_t word = 0;
    size_t left = count - done;
    memcpy(&word, (const char *)bytes + done, left < sizeof word ? left : sizeof word);
    hash = hash_combine(hash, word);
  }
  return hash_combine(hash, count);
}
