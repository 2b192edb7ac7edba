/* Sorts each row's positions by an unsigned key that is ordered as the elements are. Where few
 * positions are wanted, an element that cannot be among them costs one comparison. */
#include "kernels/ordered.h"

#include "kernels/scalar_ops.h"

#include <string.h>

enum {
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

typedef struct Row {
  const void *data;
  int64_t step, length;
  bool is_descending;
} Row;

/* Makes the items of `count` elements, from `first` on. */
typedef void MakeItems(Item *items, const Row *row, int64_t first, int64_t count);
/* The first position from `first` on that may come before the element at `bound`, or the length. */
typedef int64_t FindCandidate(const Row *row, int64_t first, int64_t bound);

#define EACH_DTYPE(X) SCALAR_NUMBERS(X, ) X(FLOAT32, float, real, )
#define X(dtype, type, prefix, unused)                                                             \
  static void items_##dtype(Item *items, const Row *row, int64_t first, int64_t count) {           \
    const type *x = row->data;                                                                     \
    uint64_t inversion = row->is_descending ? UINT64_MAX : 0;                                      \
    for (int64_t at = first, step = row->step; at < first + count; at++)                           \
      *items++ = (Item){prefix##_key(x[at * step]) ^ inversion, at};                               \
  }                                                                                                \
  static int64_t candidate_##dtype(const Row *row, int64_t first, int64_t bound) {                 \
    const type *x = row->data, limit = x[bound * row->step];                                       \
    if (row->is_descending) {                                                                      \
      while (first < row->length && x[first * row->step] <= limit) first++;                        \
    } else {                                                                                       \
      while (first < row->length && x[first * row->step] >= limit) first++;                        \
    }                                                                                              \
    return first;                                                                                  \
  }
EACH_DTYPE(X)
#undef X

static const struct {
  MakeItems *make_items;
  FindCandidate *find_candidate;
} READERS[DTYPE_COUNT] = {
#define X(dtype, type, prefix, unused) [DTYPE_##dtype] = {items_##dtype, candidate_##dtype},
    EACH_DTYPE(X)
#undef X
};

/* ---- Stable sorts ---- */

/* Puts an item among the `count` sorted ones, after its equals. */
static void insert(Item *items, int64_t count, Item item) {
  for (; count > 0 && item.key < items[count - 1].key; count--) items[count] = items[count - 1];
  items[count] = item;
}

static void sort_by_digit(Item *to, const Item *from, int64_t count, unsigned shift) {
  int64_t starts[DIGIT_VALUES + 1] = {0};
  for (int64_t i = 0; i < count; i++) starts[(from[i].key >> shift) % DIGIT_VALUES + 1]++;
  for (int digit = 1; digit < DIGIT_VALUES; digit++) starts[digit] += starts[digit - 1];
  for (int64_t i = 0; i < count; i++) to[starts[(from[i].key >> shift) % DIGIT_VALUES]++] = from[i];
}

static void sort_items(Item *items, Item *spare, int64_t count) {
  if (count <= SHORT_ROW) {
    for (int64_t i = 1; i < count; i++) insert(items, i, items[i]);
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

/* How many candidates are kept at most. A few stay sorted; more are sorted when they fill this. */
static int64_t capacity_of(const OrderedSort *sort) {
  int64_t capacity = sort->count <= SHORT_ROW ? sort->count : 4 * sort->count;
  return 2 * capacity <= sort->length ? capacity : sort->length;
}

static void sort_row(const OrderedSort *sort, const Row *row, Item *items) {
  MakeItems *make_items = READERS[sort->dtype].make_items;
  FindCandidate *find_candidate = READERS[sort->dtype].find_candidate;
  int64_t capacity = capacity_of(sort), count = sort->count;
  const Item *last = &items[sort->count - 1];
  make_items(items, row, 0, capacity);
  sort_items(items, items + capacity, capacity);
  for (int64_t at = capacity; (at = find_candidate(row, at, last->position)) < row->length; at++) {
    Item item;
    make_items(&item, row, at, 1);
    if (item.key >= last->key) continue;
    if (capacity == sort->count) {
      insert(items, count - 1, item);
      continue;
    }
    items[count++] = item;
    if (count < capacity) continue;
    sort_items(items, items + capacity, count);
    count = sort->count;
  }
  if (count > sort->count) sort_items(items, items + capacity, count);
}

bool ordered_sort_takes(DType dtype) { return READERS[dtype].make_items != NULL; }

size_t ordered_sort_scratch_bytes(const OrderedSort *sort) {
  return 2 * (size_t)capacity_of(sort) * sizeof(Item);
}

void ordered_sort(const OrderedSort *sort, const Block *positions, const Block *source,
                  int64_t rows, void *scratch) {
  Item *items = scratch;
  int64_t row_bytes = source->row_stride * (int64_t)dtype_bytes(sort->dtype);
  for (int64_t row = 0; row < rows && sort->count > 0; row++) {
    const char *data = (const char *)source->data + row * row_bytes;
    sort_row(sort, &(Row){data, source->step, sort->length, sort->is_descending}, items);
    int64_t *target = (int64_t *)positions->data + row * positions->row_stride;
    for (int64_t i = 0; i < sort->count; i++) target[i * positions->step] = items[i].position;
  }
}
