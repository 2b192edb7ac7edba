/* Sorts each row's positions by an unsigned key that is ordered as the elements are. Where few
 * positions are wanted, an element that cannot be among them costs one comparison. */
#include "kernels/ordered.h"

#include "kernels/scalar_ops.h"

#include <string.h>

enum {
  CHUNK = 256,    /* keys that are made at a time */
  SHORT_ROW = 48, /* up to here, insertion beats counting */
  DIGIT_VALUES = 256,
  DIGIT_BITS = 8,
  KEY_BITS = 64,
};

#define SIGN ((uint64_t)1 << 63U)

typedef struct Item {
  uint64_t key;
  int64_t position;
} Item;

/* ---- Keys ---- */

SCALAR_INLINE uint64_t integer_key(int64_t x) { return (uint64_t)x ^ SIGN; }

/* A negation leaves the low bits of a float32's key zero, so that they need no pass. */
SCALAR_INLINE uint64_t real_key(double x) {
  double magnitude = fabs(x);
  uint64_t bits;
  memcpy(&bits, &magnitude, sizeof bits);
  if (isnan(x)) return 0xfff8ULL << 48U;
  uint64_t negative = 0 - (uint64_t)(x < 0);
  return SIGN + ((bits ^ negative) - negative);
}

typedef void MakeKeys(uint64_t *keys, const void *source, int64_t step, int64_t count);

#define EACH_DTYPE(X) SCALAR_NUMBERS(X, ) X(FLOAT32, float, real, )
#define X(dtype, type, prefix, unused)                                                             \
  static void keys_##dtype(uint64_t *keys, const void *source, int64_t step, int64_t count) {      \
    for (int64_t i = 0; i < count; i++) keys[i] = prefix##_key(((const type *)source)[i * step]);  \
  }
EACH_DTYPE(X)
#undef X

static MakeKeys *const KEY_MAKERS[DTYPE_COUNT] = {
#define X(dtype, type, prefix, unused) [DTYPE_##dtype] = keys_##dtype,
    EACH_DTYPE(X)
#undef X
};

/* ---- Stable sorts ---- */

static void sort_by_insertion(Item *items, int64_t count) {
  for (int64_t i = 1; i < count; i++) {
    Item item = items[i];
    int64_t at = i;
    for (; at > 0 && item.key < items[at - 1].key; at--) items[at] = items[at - 1];
    items[at] = item;
  }
}

static void sort_by_digit(Item *to, const Item *from, int64_t count, unsigned shift) {
  int64_t starts[DIGIT_VALUES + 1] = {0};
  for (int64_t i = 0; i < count; i++) starts[(from[i].key >> shift) % DIGIT_VALUES + 1]++;
  for (int digit = 1; digit < DIGIT_VALUES; digit++) starts[digit] += starts[digit - 1];
  for (int64_t i = 0; i < count; i++) to[starts[(from[i].key >> shift) % DIGIT_VALUES]++] = from[i];
}

static void sort_items(Item *items, Item *spare, int64_t count) {
  if (count <= SHORT_ROW) {
    sort_by_insertion(items, count);
    return;
  }
  uint64_t differing = 0;
  for (int64_t i = 1; i < count; i++) differing |= items[i].key ^ items[0].key;
  Item *from = items, *to = spare;
  for (unsigned shift = 0; shift < KEY_BITS && differing >> shift; shift += DIGIT_BITS) {
    shift += (unsigned)__builtin_ctzll(differing >> shift);
    sort_by_digit(to, from, count, shift);
    to = from;
    from = from == items ? spare : items;
  }
  if (from != items) memcpy(items, from, (size_t)count * sizeof *items);
}

/* ---- Rows ---- */

/* How many candidates are gathered before all but the best are dropped. */
static int64_t capacity_of(const OrderedSort *sort) {
  int64_t capacity = sort->count < SHORT_ROW / 4 ? 2 * sort->count : 4 * sort->count;
  return 2 * capacity < sort->length ? capacity : sort->length;
}

static void sort_row(const OrderedSort *sort, const char *row, int64_t step, Item *items) {
  int64_t capacity = capacity_of(sort), count = 0;
  int64_t bytes = (int64_t)dtype_bytes(sort->dtype);
  uint64_t inversion = sort->is_descending ? UINT64_MAX : 0, limit = 0;
  bool has_limit = false;
  for (int64_t first = 0; first < sort->length; first += CHUNK) {
    uint64_t keys[CHUNK];
    int64_t length = sort->length - first < CHUNK ? sort->length - first : CHUNK;
    KEY_MAKERS[sort->dtype](keys, row + first * step * bytes, step, length);
    for (int64_t i = 0; i < length; i++) {
      uint64_t key = keys[i] ^ inversion;
      if (has_limit && key >= limit) continue;
      if (count == capacity) {
        sort_items(items, items + capacity, count);
        count = sort->count;
        limit = items[count - 1].key;
        has_limit = true;
      }
      items[count++] = (Item){key, first + i};
    }
  }
  sort_items(items, items + capacity, count);
}

bool ordered_sort_takes(DType dtype) { return KEY_MAKERS[dtype] != NULL; }

size_t ordered_sort_scratch_bytes(const OrderedSort *sort) {
  return 2 * (size_t)capacity_of(sort) * sizeof(Item);
}

void ordered_sort(const OrderedSort *sort, const Block *positions, const Block *source,
                  int64_t rows, void *scratch) {
  Item *items = scratch;
  int64_t row_bytes = source->row_stride * (int64_t)dtype_bytes(sort->dtype);
  for (int64_t row = 0; row < rows && sort->count > 0; row++) {
    sort_row(sort, (const char *)source->data + row * row_bytes, source->step, items);
    int64_t *target = (int64_t *)positions->data + row * positions->row_stride;
    for (int64_t i = 0; i < sort->count; i++) target[i * positions->step] = items[i].position;
  }
}
