/* The one place where memory is obtained, and the arenas that group it by lifetime.
 * Every function returns NULL (or false) when memory runs out. */
#ifndef STATOR_BASE_MEMORY_H
#define STATOR_BASE_MEMORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MEMORY_LINE_BYTES = 64 };

void *memory_allocate(size_t bytes);            /* zeroed */
void *memory_allocate_aligned(size_t bytes);    /* on a cache line, not zeroed */
void *memory_resize(void *block, size_t bytes); /* keeps no cache-line alignment */
void memory_free(void *block);
/* Gives the system back the whole pages in this part of a block, whose contents are then lost. */
void memory_discard(void *first, size_t bytes);

/* A zeroed Arena is empty and ready. */
typedef struct Arena {
  struct ArenaChunk *chunks;
} Arena;

void *arena_allocate(Arena *arena, size_t count, size_t item_bytes); /* zeroed, 16-byte aligned */
void *arena_copy(Arena *arena, const void *source, size_t bytes);
char *arena_copy_string(Arena *arena, const char *text);
void arena_release(Arena *arena);

#define ARENA_NEW(arena, type, count) ((type *)arena_allocate(arena, count, sizeof(type)))

/* For tests. Between these two calls requests are counted from 0, those to an arena too, and the
 * one numbered `failing` is refused (none if it is negative). */
typedef struct MemoryReport {
  int64_t requests;
  int64_t leaked_blocks;
} MemoryReport;

void memory_watch_begin(int64_t failing);
MemoryReport memory_watch_end(void);

#endif
