/* The shared libraries that were built before, and the choices of tuning, on disk.
 *
 * An entry is the library, then its whole key, then a checksum of both; the loader ignores what
 * follows a library. So neither a colliding name nor a file that a crash or a full disk cut short
 * is ever loaded. Entries appear by renaming, and any number of processes may share the cache. */
#ifndef STATOR_EMIT_CACHE_H
#define STATOR_EMIT_CACHE_H

#include "emit/files.h"

#include <stdint.h>

enum { CACHE_BYTES = 128 << 20 };

typedef struct Cache {
  Path directory;
  int64_t capacity; /* in bytes; beyond it the entries that were used longest ago are removed */
} Cache;

/* Makes and opens the cache inside `root`. Its entries are code that we will run, so this fails if
 * anyone but the user and root could put a file there. */
bool cache_open(const char *root, Cache *cache);

/* Both give the path of the key's entry. */
bool cache_find(const Cache *cache, const Text *key, Path *entry);
bool cache_add(const Cache *cache, const Text *key, const char *library, Path *entry);

/* The same for an entry of one byte. */
bool cache_recall(const Cache *cache, const Text *key, uint8_t *choice);
void cache_remember(const Cache *cache, const Text *key, uint8_t choice);

/* Appends what tells this processor from others that may share the cache. */
void cache_describe_processor(Text *key);

#endif
