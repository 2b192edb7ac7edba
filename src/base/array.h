/* Growable arrays on the heap. A zeroed array is empty; growing moves the items. */
#ifndef STATOR_BASE_ARRAY_H
#define STATOR_BASE_ARRAY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/memory.h"

#define ARRAY(type)                                                                                \
  struct {                                                                                         \
    type *items;                                                                                   \
    uint32_t count, capacity;                                                                      \
  }

/* `items_address` points at an array's `items`. */
bool array_grow(void *items_address, uint32_t *capacity, size_t needed, size_t item_bytes);

/* Both evaluate to false, with the array unchanged, when memory runs out. */
#define ARRAY_RESERVE(array, needed)                                                               \
  ((size_t)(needed) <= (array)->capacity ||                                                        \
   array_grow((void *)&(array)->items, &(array)->capacity, needed,                                 \
              sizeof(__typeof__(*(array)->items))))
#define ARRAY_PUSH(array, ...)                                                                     \
  (ARRAY_RESERVE(array, (size_t)(array)->count + 1) &&                                             \
   ((array)->items[(array)->count] = (__VA_ARGS__), ++(array)->count))

#define ARRAY_RELEASE(array)                                                                       \
  (memory_free((void *)(array)->items), (array)->items = NULL,                                     \
   (array)->count = (array)->capacity = 0)

#define COUNT_OF(fixed_array) (sizeof(fixed_array) / sizeof((fixed_array)[0]))

#endif
