/* The heap and the arenas. Every request passes `admit`, which is where a test refuses one. */
#include "base/memory.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/sanitizers.h"

enum { ARENA_ALIGNMENT = 16, FIRST_CHUNK_BYTES = 1 << 10, LARGEST_CHUNK_BYTES = 1 << 16 };

static struct {
  atomic_bool is_on;
  atomic_llong failing, requests, blocks;
} watch;

static bool is_watched(void) { return atomic_load_explicit(&watch.is_on, memory_order_relaxed); }

static bool admit(size_t bytes) {
  if (bytes > PTRDIFF_MAX / 2) return false;
  return !is_watched() || atomic_fetch_add(&watch.requests, 1) != atomic_load(&watch.failing);
}

static void *count_block(void *block, int change) {
  if (block && is_watched()) atomic_fetch_add(&watch.blocks, change);
  return block;
}

void memory_watch_begin(int64_t failing) {
  atomic_store(&watch.failing, failing);
  atomic_store(&watch.requests, 0);
  atomic_store(&watch.blocks, 0);
  atomic_store(&watch.is_on, true);
}

MemoryReport memory_watch_end(void) {
  atomic_store(&watch.is_on, false);
  return (MemoryReport){atomic_load(&watch.requests), atomic_load(&watch.blocks)};
}

/* A request for no bytes still gets a block, so that NULL always means failure. */
static size_t at_least_one(size_t bytes) { return bytes ? bytes : 1; }

void *memory_allocate(size_t bytes) {
  return admit(bytes) ? count_block(calloc(at_least_one(bytes), 1), 1) : NULL;
}

void *memory_allocate_aligned(size_t bytes) {
  if (!admit(bytes)) return NULL;
  size_t taken = whole_lines(at_least_one(bytes));
  char *block = aligned_alloc(MEMORY_LINE_BYTES, taken);
  if (block) fence_raise(block + bytes, taken - bytes);
  return count_block(block, 1);
}

void *memory_resize(void *block, size_t bytes) {
  int new_blocks = block ? 0 : 1;
  return admit(bytes) ? count_block(realloc(block, at_least_one(bytes)), new_blocks) : NULL;
}

void memory_discard(void *first, size_t bytes) {
#ifdef MADV_DONTNEED
  size_t page = (size_t)sysconf(_SC_PAGESIZE), skipped = -(uintptr_t)first % page;
  if (bytes >= skipped + page)
    (void)madvise((char *)first + skipped, (bytes - skipped) / page * page, MADV_DONTNEED);
#else
  (void)first, (void)bytes;
#endif
}

void memory_free(void *block) { free(count_block(block, -1)); }

typedef struct ArenaChunk {
  struct ArenaChunk *next;
  size_t used, capacity;
  alignas(ARENA_ALIGNMENT) unsigned char bytes[];
} ArenaChunk;

/* Chunks double in size. A larger request gets its own, behind the one that is being filled. */
static ArenaChunk *add_chunk(Arena *arena, size_t needed) {
  ArenaChunk *current = arena->chunks;
  size_t usual = current ? 2 * current->capacity : FIRST_CHUNK_BYTES;
  if (usual > LARGEST_CHUNK_BYTES) usual = LARGEST_CHUNK_BYTES;
  size_t capacity = needed > usual ? needed : usual;
  ArenaChunk *chunk = memory_allocate(sizeof *chunk + capacity);
  if (!chunk) return NULL;
  chunk->capacity = capacity;
  fence_raise(chunk->bytes, capacity);
  ArenaChunk **link = current && needed > usual ? &current->next : &arena->chunks;
  chunk->next = *link;
  *link = chunk;
  return chunk;
}

void *arena_allocate(Arena *arena, size_t count, size_t item_bytes) {
  size_t bytes = 0;
  if (__builtin_mul_overflow(count, item_bytes, &bytes) || !admit(bytes)) return NULL;
  size_t taken = round_up(bytes, ARENA_ALIGNMENT) + FENCE_BYTES;
  ArenaChunk *chunk = arena->chunks;
  if (!chunk || chunk->capacity - chunk->used < taken) chunk = add_chunk(arena, taken);
  if (!chunk) return NULL;
  void *block = chunk->bytes + chunk->used;
  chunk->used += taken;
  fence_lower(block, bytes);
  return block;
}

void *arena_copy(Arena *arena, const void *source, size_t bytes) {
  void *copy = arena_allocate(arena, bytes, 1);
  if (copy && bytes) memcpy(copy, source, bytes);
  return copy;
}

char *arena_copy_string(Arena *arena, const char *text) {
  return arena_copy(arena, text, strlen(text) + 1);
}

void arena_release(Arena *arena) {
  while (arena->chunks) {
    ArenaChunk *chunk = arena->chunks;
    arena->chunks = chunk->next;
    memory_free(chunk);
  }
}
