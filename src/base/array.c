/* Growth of arrays, by doubling. */
#include "base/array.h"

#include <string.h>

enum { FIRST_CAPACITY = 8 };

bool array_grow(void *items_address, uint32_t *capacity, size_t needed, size_t item_bytes) {
  if (needed > INT32_MAX) return false; /* indices are often signed */
  size_t grown = *capacity ? 2 * (size_t)*capacity : FIRST_CAPACITY;
  if (grown < needed || grown > INT32_MAX) grown = needed;
  size_t bytes = 0;
  if (__builtin_mul_overflow(grown, item_bytes, &bytes)) return false;
  void *items = NULL;
  memcpy((void *)&items, items_address, sizeof items);
  items = memory_resize(items, bytes);
  if (!items) return false;
  memcpy(items_address, (const void *)&items, sizeof items);
  *capacity = (uint32_t)grown;
  return true;
}
