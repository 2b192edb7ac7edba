/* The reductions of every number but float32, one element at a time and in order. */
#include "kernels/block/internal.h"
#include "kernels/scalar_ops.h"

#include <string.h>

static int64_t integer_identity(BlockReduction reduction, DType dtype) {
  int64_t greatest = INT64_MAX >> (64 - 8 * dtype_bytes(dtype)), least = -greatest - 1;
  if (dtype == DTYPE_BOOL || dtype == DTYPE_UINT8) {
    greatest = dtype == DTYPE_BOOL ? 1 : UINT8_MAX;
    least = 0;
  }
  const int64_t identities[] = {[BLOCK_REDUCE_SUM] = 0,
                                [BLOCK_REDUCE_PRODUCT] = 1,
                                [BLOCK_REDUCE_MAXIMUM] = least,
                                [BLOCK_REDUCE_MINIMUM] = greatest};
  return identities[reduction];
}

static double real_identity(BlockReduction reduction, __attribute__((unused)) DType dtype) {
  static const double identities[] = {[BLOCK_REDUCE_SUM] = 0,
                                      [BLOCK_REDUCE_PRODUCT] = 1,
                                      [BLOCK_REDUCE_MAXIMUM] = -INFINITY,
                                      [BLOCK_REDUCE_MINIMUM] = INFINITY};
  return identities[reduction];
}

/* Each function makes `count` totals, `apart` elements from one another in the source, of `length`
 * elements each that are `step` apart. On bool, the first element that is not the identity settles
 * the total. */
#define DEFINE(dtype, type, prefix, identifier, name)                                              \
  static __attribute__((noinline, nonnull(1))) void name##_##dtype(                                \
      void *target, const void *totals, const type *source, int64_t count, int64_t apart,          \
      int64_t length, int64_t step) {                                                              \
    type identity = (type)prefix##_identity(BLOCK_REDUCE_##identifier, DTYPE_##dtype);             \
    for (int64_t i = 0; i < count; i++) {                                                          \
      const type *line = source + i * apart;                                                       \
      type total = totals ? ((const type *)totals)[i] : identity;                                  \
      if (DTYPE_##dtype != DTYPE_BOOL) {                                                           \
        for (int64_t j = 0; j < length; j++) total = (type)prefix##_##name(total, line[j * step]); \
      } else if (total == identity && has_byte(line, length, step, identity == 0)) {               \
        total = identity == 0;                                                                     \
      }                                                                                            \
      ((type *)target)[i] = total;                                                                 \
    }                                                                                              \
  }                                                                                                \
  static void name##_##dtype##_along(void *result, void *totals, bool first, const Block *source,  \
                                     int64_t rows, int64_t columns) {                              \
    name##_##dtype(result ? result : totals, first ? NULL : totals, source->data, rows,            \
                   source->row_stride, columns, source->step);                                     \
  }                                                                                                \
  static void name##_##dtype##_across(void *result, void *totals, bool first, const Block *source, \
                                      int64_t rows, int64_t columns) {                             \
    name##_##dtype(result ? result : totals, first ? NULL : totals, source->data, columns,         \
                   source->step, rows, source->row_stride);                                        \
  }

static bool has_byte(const void *line, int64_t length, int64_t step, uint8_t wanted) {
  if (step == 1) return length > 0 && memchr(line, wanted, (size_t)length) != NULL;
  for (int64_t i = 0; i < length; i++) {
    if (((const uint8_t *)line)[i * step] == wanted) return true;
  }
  return false;
}

#define X(identifier, name) SCALAR_NUMBERS(DEFINE, identifier, name)
STATOR_BLOCK_REDUCTIONS(X)
#undef X

#define ENTRY(dtype, type, prefix, identifier, name)                                               \
  [BLOCK_REDUCE_##identifier][DTYPE_##dtype] = {name##_##dtype##_across, name##_##dtype##_along},

BlockReduce *block_find_reduce(BlockReduction reduction, DType dtype, bool along) {
  static BlockReduce *const functions[BLOCK_REDUCTION_COUNT][DTYPE_COUNT][2] = {
#define X(identifier, name) SCALAR_NUMBERS(ENTRY, identifier, name)
      STATOR_BLOCK_REDUCTIONS(X)
#undef X
  };
  return functions[reduction][dtype][along];
}
