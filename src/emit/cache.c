/* Finds, adds and evicts the cache's entries. An entry's time of change is that of its last use. */
#define _GNU_SOURCE
#include "emit/cache.h"

#include "base/array.h"
#include "base/map.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* An entry's name is a hash and one of these, followed by .XXXXXX while it is being written. */
static const char LIBRARY[] = ".so", CHOICE[] = ".choice";
enum { HASH_DIGITS = 16, NAME_BYTES = 32 };

/* Whether no stranger can rename what is in a directory. A group is taken for the user's own. */
static bool is_trusted(const char *directory) {
  struct stat status;
  if (stat(directory, &status) != 0) return false;
  if (status.st_uid != geteuid() && status.st_uid != 0) return false;
  return !(status.st_mode & S_IWOTH) || (status.st_mode & S_ISVTX);
}

static bool is_private(const Path *directory) {
  struct stat status;
  if (stat(directory->text, &status) != 0 || !S_ISDIR(status.st_mode)) return false;
  if (status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH))) return false;
  Path above = *directory;
  for (char *slash = strrchr(above.text, '/'); slash > above.text;
       slash = strrchr(above.text, '/')) {
    *slash = '\0';
    if (!is_trusted(above.text)) return false;
  }
  return true;
}

bool cache_open(const char *root, Cache *cache) {
  Path given;
  cache->capacity = CACHE_BYTES;
  return root[0] && path_join(&given, root, "native/") && file_make_parents(given.text) &&
         realpath(given.text, cache->directory.text) && is_private(&cache->directory);
}

/* The first lines of /proc/cpuinfo name the processor; its clock, which changes, comes later. */
void cache_describe_processor(Text *key) {
  Text all = {0};
  file_read("/proc/cpuinfo", &all);
  const char *description = text_string(&all), *end = strstr(description, "cpu MHz");
  if (!end) end = strstr(description, "\n\n");
  text_append_bytes(key, description, end ? (size_t)(end - description) : strlen(description));
  key->failed |= all.failed;
  text_release(&all);
}

static bool name_entry(const Cache *cache, const Text *key, const char *kind, const char *suffix,
                       Path *path) {
  char name[NAME_BYTES];
  snprintf(name, sizeof name, "%0*" PRIx64 "%s%s", HASH_DIGITS,
           hash_bytes(0, key->characters, key->length), kind, suffix);
  return path_join(path, cache->directory.text, name);
}

static bool is_intact(const Text *contents, const Text *key) {
  uint64_t checksum = 0;
  if (contents->length < key->length + sizeof checksum) return false;
  size_t length = contents->length - sizeof checksum;
  memcpy(&checksum, contents->characters + length, sizeof checksum);
  return checksum == hash_bytes(0, contents->characters, length) &&
         memcmp(contents->characters + length - key->length, key->characters, key->length) == 0;
}

static bool read_entry(const Cache *cache, const Text *key, const char *kind, Text *contents,
                       Path *entry) {
  bool found = name_entry(cache, key, kind, "", entry) && file_read(entry->text, contents) &&
               is_intact(contents, key);
  if (found) (void)utimensat(AT_FDCWD, entry->text, NULL, 0);
  return found;
}

bool cache_find(const Cache *cache, const Text *key, Path *entry) {
  Text contents = {0};
  bool found = read_entry(cache, key, LIBRARY, &contents, entry);
  text_release(&contents);
  return found;
}

bool cache_recall(const Cache *cache, const Text *key, uint8_t *choice) {
  Text contents = {0};
  Path entry;
  bool found = read_entry(cache, key, CHOICE, &contents, &entry);
  if (found) *choice = (uint8_t)contents.characters[0];
  text_release(&contents);
  return found;
}

/* ---- Eviction ---- */

typedef struct Entry {
  char name[NAME_BYTES];
  int64_t bytes;
  time_t used;
} Entry;

static bool is_entry_name(const char *name) {
  return strspn(name, "0123456789abcdef") == HASH_DIGITS && strlen(name) < NAME_BYTES &&
         (strncmp(name + HASH_DIGITS, LIBRARY, strlen(LIBRARY)) == 0 ||
          strncmp(name + HASH_DIGITS, CHOICE, strlen(CHOICE)) == 0);
}

static int newest_first(const void *a, const void *b) {
  time_t first = ((const Entry *)a)->used, second = ((const Entry *)b)->used;
  return (first < second) - (first > second);
}

/* Leaves at most `room` bytes. A process that has loaded an evicted entry keeps its mapping. */
static void evict(const Cache *cache, int64_t room) {
  DIR *directory = opendir(cache->directory.text);
  if (!directory) return;
  ARRAY(Entry) entries = {0};
  for (struct dirent *found = readdir(directory); found; found = readdir(directory)) {
    struct stat status;
    if (!is_entry_name(found->d_name)) continue;
    if (fstatat(dirfd(directory), found->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0) continue;
    Entry entry = {.bytes = status.st_size, .used = status.st_mtime};
    memcpy(entry.name, found->d_name, strlen(found->d_name));
    if (!ARRAY_PUSH(&entries, entry)) break;
  }
  if (entries.count) qsort(entries.items, entries.count, sizeof(Entry), newest_first);
  for (uint32_t i = 0; i < entries.count; i++) {
    room -= entries.items[i].bytes;
    if (room < 0) (void)unlinkat(dirfd(directory), entries.items[i].name, 0);
  }
  ARRAY_RELEASE(&entries);
  closedir(directory);
}

static bool publish(const Cache *cache, const Text *key, const char *kind, const Text *contents,
                    Path *entry) {
  Path partial;
  if (!name_entry(cache, key, kind, ".XXXXXX", &partial) ||
      !name_entry(cache, key, kind, "", entry))
    return false;
  int descriptor = mkostemp(partial.text, O_CLOEXEC);
  if (descriptor < 0) return false;
  bool published = file_write_and_close(descriptor, contents->characters, contents->length) &&
                   rename(partial.text, entry->text) == 0;
  if (!published) (void)unlink(partial.text);
  return published;
}

static bool write_entry(const Cache *cache, const Text *key, const char *kind, Text *contents,
                        Path *entry) {
  text_append_bytes(contents, key->characters, key->length);
  uint64_t checksum = hash_bytes(0, contents->characters, contents->length);
  text_append_bytes(contents, (const char *)&checksum, sizeof checksum);
  if (contents->failed || (int64_t)contents->length > cache->capacity) return false;
  evict(cache, cache->capacity - (int64_t)contents->length);
  return publish(cache, key, kind, contents, entry);
}

bool cache_add(const Cache *cache, const Text *key, const char *library, Path *entry) {
  Text contents = {0};
  bool added = file_read(library, &contents) && write_entry(cache, key, LIBRARY, &contents, entry);
  text_release(&contents);
  return added;
}

void cache_remember(const Cache *cache, const Text *key, uint8_t choice) {
  Text contents = {0};
  Path entry;
  text_append_bytes(&contents, (const char *)&choice, sizeof choice);
  write_entry(cache, key, CHOICE, &contents, &entry);
  text_release(&contents);
}
