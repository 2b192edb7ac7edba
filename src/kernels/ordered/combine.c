/* Scans and scatters, one function for each dtype and way of combining. */
#include "kernels/ordered.h"

#include "kernels/scalar_ops.h"

#include <stdlib.h>
#include <string.h>

/* Rows that lie side by side in memory are scanned this many at a time. */
enum { ROWS_TOGETHER = 256 };

typedef int64_t integer_total;
typedef double real_total;

#define EACH_DTYPE(X, ...) SCALAR_NUMBERS(X, __VA_ARGS__) X(FLOAT32, float, real, __VA_ARGS__)
#define NARROW(dtype, type, total)                                                                 \
  (DTYPE_##dtype == DTYPE_BOOL ? (type)((total) != 0) : (type)(total))

#define DEFINE(dtype, type, prefix, reduction, name)                                               \
  static void scan_##reduction##_##dtype(const Block *result, const Block *source, int64_t rows,   \
                                         int64_t columns) {                                        \
    const Block to = *result, from = *source;                                                      \
    prefix##_total identity =                                                                      \
        prefix##_identity(BLOCK_REDUCE_##reduction, DTYPE_##dtype, sizeof(type));                  \
    int64_t together = llabs(from.row_stride) < llabs(from.step) ? ROWS_TOGETHER : 1;              \
    for (int64_t top = 0; top < rows; top += together) {                                           \
      __auto_type y = (type *)to.data + top * to.row_stride;                                       \
      const type *x = (const type *)from.data + top * from.row_stride;                             \
      int64_t count = rows - top < together ? rows - top : together;                               \
      prefix##_total total = identity, totals[ROWS_TOGETHER];                                      \
      for (int64_t j = 0; count == 1 && j < columns; j++) {                                        \
        total = prefix##_##name(total, x[j * from.step]);                                          \
        y[j * to.step] = NARROW(dtype, type, total);                                               \
      }                                                                                            \
      for (int64_t j = 0; count > 1 && j < columns; j++, x += from.step, y += to.step) {           \
        for (int64_t i = 0; i < count; i++) {                                                      \
          totals[i] = prefix##_##name(j ? totals[i] : identity, x[i * from.row_stride]);           \
          y[i * to.row_stride] = NARROW(dtype, type, totals[i]);                                   \
        }                                                                                          \
      }                                                                                            \
    }                                                                                              \
  }                                                                                                \
  static void scatter_##reduction##_##dtype(void *target, const int64_t *offsets,                  \
                                            const Block *source, int64_t columns) {                \
    const type *x = source->data;                                                                  \
    for (int64_t j = 0, step = source->step; j < columns; j++) {                                   \
      __auto_type y = (type *)target + offsets[j];                                                 \
      *y = NARROW(dtype, type, prefix##_##name(*y, x[j * step]));                                  \
    }                                                                                              \
  }

#define X(identifier, name) EACH_DTYPE(DEFINE, identifier, name)
STATOR_BLOCK_REDUCTIONS(X)
#undef X

#define ENTRY(dtype, type, prefix, reduction)                                                      \
  [BLOCK_REDUCE_##                                                                                 \
      reduction][DTYPE_##dtype] = {scan_##reduction##_##dtype, scatter_##reduction##_##dtype},

static const struct {
  OrderedScan *scan;
  OrderedScatter *scatter;
} functions[BLOCK_REDUCTION_COUNT][DTYPE_COUNT] = {
#define X(identifier, name) EACH_DTYPE(ENTRY, identifier)
    STATOR_BLOCK_REDUCTIONS(X)
#undef X
};

OrderedScan *ordered_scan(BlockReduction reduction, DType dtype) {
  return functions[reduction][dtype].scan;
}

OrderedScatter *ordered_scatter(BlockReduction reduction, DType dtype) {
  return functions[reduction][dtype].scatter;
}

#define ELEMENT_SIZES(X) X(1) X(2) X(4) X(8) X(16)

#define X(bytes)                                                                                   \
  static void overwrite_##bytes(void *target, const int64_t *offsets, const Block *source,         \
                                int64_t columns) {                                                 \
    const char *x = source->data;                                                                  \
    for (int64_t j = 0, step = source->step; j < columns; j++)                                     \
      memcpy((char *)target + offsets[j] * (bytes), x + j * step * (bytes), bytes);                \
  }
ELEMENT_SIZES(X)
#undef X

OrderedScatter *ordered_overwrite(DType dtype) {
  static OrderedScatter *const by_size[] = {
#define X(bytes) [bytes] = overwrite_##bytes,
      ELEMENT_SIZES(X)
#undef X
  };
  return by_size[dtype_bytes(dtype)];
}
