/* The order in which a run of any dtype but float32 is reduced: each of VECTOR_LANES partial
 * results takes every VECTOR_LANESth element, and they are then folded in halves. The block
 * primitives and emitted code both call these, as fold_push_SUM_INT64 and so on. */
#ifndef STATOR_KERNELS_SCALAR_FOLD_H
#define STATOR_KERNELS_SCALAR_FOLD_H

#include "kernels/block.h"
#include "kernels/scalar_ops.h"
#include "kernels/vector.h"

/* `push` joins `count` elements to as many totals, and so serves across rows too. */
#define SCALAR_FOLD(dtype, type, prefix, reduction, name)                                          \
  SCALAR_INLINE type fold_identity_##reduction##_##dtype(void) {                                   \
    return (type)prefix##_identity(BLOCK_REDUCE_##reduction, DTYPE_##dtype, sizeof(type));         \
  }                                                                                                \
  SCALAR_INLINE type fold_combine_##reduction##_##dtype(type a, type b) {                          \
    type total = (type)prefix##_##name(a, b);                                                      \
    return DTYPE_##dtype == DTYPE_BOOL ? total != 0 : total;                                       \
  }                                                                                                \
  SCALAR_INLINE void fold_push_##reduction##_##dtype(type totals[restrict], const type *x,         \
                                                     int64_t step, int count) {                    \
    for (int lane = 0; lane < count; lane++)                                                       \
      totals[lane] = fold_combine_##reduction##_##dtype(totals[lane], x[lane * step]);             \
  }                                                                                                \
  SCALAR_INLINE type fold_finish_##reduction##_##dtype(type partials[], type total) {              \
    VECTOR_UNROLL                                                                                  \
    for (int halvings = 1; halvings < VECTOR_LANES; halvings *= 2) {                               \
      int half = VECTOR_LANES / 2 / halvings;                                                      \
      VECTOR_UNROLL                                                                                \
      for (int lane = 0; lane < half; lane++)                                                      \
        partials[lane] =                                                                           \
            fold_combine_##reduction##_##dtype(partials[lane], partials[lane + half]);             \
    }                                                                                              \
    return fold_combine_##reduction##_##dtype(total, partials[0]);                                 \
  }                                                                                                \
  SCALAR_INLINE type fold_along_##reduction##_##dtype(type total, const type *row, int64_t step,   \
                                                      int64_t columns) {                           \
    for (int64_t i = 0; i < columns;) {                                                            \
      int64_t end = columns - i < BLOCK_SEGMENT ? columns : i + BLOCK_SEGMENT;                     \
      type partials[VECTOR_LANES];                                                                 \
      for (int lane = 0; lane < VECTOR_LANES; lane++)                                              \
        partials[lane] = fold_identity_##reduction##_##dtype();                                    \
      for (; i + VECTOR_LANES <= end; i += VECTOR_LANES)                                           \
        fold_push_##reduction##_##dtype(partials, row + i * step, step, VECTOR_LANES);             \
      int rest = (int)(end - i) & (VECTOR_LANES - 1);                                              \
      fold_push_##reduction##_##dtype(partials, row + i * step, step, rest);                       \
      total = fold_finish_##reduction##_##dtype(partials, total);                                  \
      i = end;                                                                                     \
    }                                                                                              \
    return total;                                                                                  \
  }

#define X(identifier, name) SCALAR_NUMBERS(SCALAR_FOLD, identifier, name)
STATOR_BLOCK_REDUCTIONS(X)
#undef X

#endif
