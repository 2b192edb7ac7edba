/* The reductions of every number but float32, over the functions of scalar_fold.h. */
#include "kernels/block/internal.h"
#include "kernels/scalar_fold.h"

#include <string.h>

/* On bool, the first element that is not the identity settles a row's total. */
static uint8_t settle(uint8_t total, uint8_t identity, const void *row, int64_t bytes) {
  return bytes > 0 && memchr(row, !identity, (size_t)bytes) ? !identity : total;
}

#define DEFINE(dtype, type, prefix, reduction)                                                     \
  static void along_##reduction##_##dtype(void *result, void *totals, bool first,                  \
                                          const Block *source, int64_t rows, int64_t columns) {    \
    type identity = fold_identity_##reduction##_##dtype();                                         \
    for (int64_t row = 0; row < rows; row++) {                                                     \
      const type *line = (const type *)source->data + row * source->row_stride;                    \
      type total = first ? identity : ((const type *)totals)[row];                                 \
      if (source->step == 0) {                                                                     \
        total = fold_along_##reduction##_##dtype(total, line, 0, columns);                         \
      } else if (DTYPE_##dtype == DTYPE_BOOL) {                                                    \
        total = (type)settle((uint8_t)total, (uint8_t)identity, line, columns);                    \
      } else {                                                                                     \
        total = fold_along_##reduction##_##dtype(total, line, 1, columns);                         \
      }                                                                                            \
      ((type *)(result ? result : totals))[row] = total;                                           \
    }                                                                                              \
  }                                                                                                \
  static void across_##reduction##_##dtype(void *result, void *totals, bool first,                 \
                                           const Block *source, int64_t rows, int64_t columns) {   \
    __auto_type target = (type *)(result ? result : totals);                                       \
    for (int64_t i = 0; i < columns; i++)                                                          \
      target[i] = first ? fold_identity_##reduction##_##dtype() : ((const type *)totals)[i];       \
    for (int64_t row = 0, step = source->step; row < rows; row++) {                                \
      const type *line = (const type *)source->data + row * source->row_stride;                    \
      int64_t i = 0;                                                                               \
      for (; step && i + VECTOR_LANES <= columns; i += VECTOR_LANES)                               \
        fold_push_##reduction##_##dtype(target + i, line + i, 1, VECTOR_LANES);                    \
      for (; i < columns; i++) fold_push_##reduction##_##dtype(target + i, line + i * step, 1, 1); \
    }                                                                                              \
  }

#define X(identifier, name) SCALAR_NUMBERS(DEFINE, identifier)
STATOR_BLOCK_REDUCTIONS(X)
#undef X

#define ENTRY(dtype, type, prefix, reduction)                                                      \
  [BLOCK_REDUCE_##                                                                                 \
      reduction][DTYPE_##dtype] = {across_##reduction##_##dtype, along_##reduction##_##dtype},

BlockReduce *VECTOR_SYMBOL(block_find_reduce_elements)(BlockReduction reduction, DType dtype,
                                                       bool along) {
  static BlockReduce *const functions[BLOCK_REDUCTION_COUNT][DTYPE_COUNT][2] = {
#define X(identifier, name) SCALAR_NUMBERS(ENTRY, identifier)
      STATOR_BLOCK_REDUCTIONS(X)
#undef X
  };
  return functions[reduction][dtype][along];
}
