/* A hash map from 64-bit keys to 64-bit values, and the hashing that makes such keys. */
#ifndef STATOR_BASE_MAP_H
#define STATOR_BASE_MAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A zeroed Map is empty. Any key is allowed. */
typedef struct Map {
  struct MapEntry *entries;
  uint32_t count, capacity;
} Map;

uint64_t *map_find(const Map *map, uint64_t key); /* borrowed until the next put; NULL if absent */
bool map_put(Map *map, uint64_t key, uint64_t value); /* false when memory runs out */
void map_release(Map *map);

static inline uint64_t hash_combine(uint64_t hash, uint64_t value) {
  hash = (hash ^ (hash >> 29)) * 0xbf58476d1ce4e5b9U + value + 0x9e3779b97f4a7c15U;
  hash = (hash ^ (hash >> 32)) * 0x94d049bb133111ebU;
  return hash ^ (hash >> 31);
}

uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t count);

#endif
