/* The order in which a run of float32 vectors is reduced to one number. Four partial results take
 * the vectors in turn, which hides the operation's latency and quarters the length of each sum.
 * The block primitives and emitted code both fold through these functions. */
#ifndef STATOR_KERNELS_VECTOR_FOLD_H
#define STATOR_KERNELS_VECTOR_FOLD_H

#include "kernels/block.h"
#include "kernels/vector.h"

enum { FOLD_WAYS = 4 };

typedef struct Fold {
  Vector next, second, third, last;
} Fold;

VECTOR_INLINE float fold_identity(BlockReduction reduction) {
  switch (reduction) {
  case BLOCK_REDUCE_SUM: return 0;
  case BLOCK_REDUCE_PRODUCT: return 1;
  case BLOCK_REDUCE_MAXIMUM: return -INFINITY;
  default: return INFINITY;
  }
}

VECTOR_INLINE Vector fold_combine(BlockReduction reduction, Vector a, Vector b) {
  switch (reduction) {
  case BLOCK_REDUCE_SUM: return a + b;
  case BLOCK_REDUCE_PRODUCT: return a * b;
  case BLOCK_REDUCE_MAXIMUM: return vector_maximum(a, b);
  default: return vector_minimum(a, b);
  }
}

VECTOR_INLINE Fold fold_start(BlockReduction reduction) {
  Vector identity = vector_splat(fold_identity(reduction));
  return (Fold){identity, identity, identity, identity};
}

/* Takes the first `count` lanes. Where a loop pushes FOLD_WAYS times, no register moves. */
VECTOR_INLINE Fold fold_push(BlockReduction reduction, Fold fold, Vector x, int count) {
  if (count < VECTOR_LANES) {
    x = vector_select(mask_first(count), x, vector_splat(fold_identity(reduction)));
  }
  return (Fold){fold.second, fold.third, fold.last, fold_combine(reduction, fold.next, x)};
}

/* Joins the fold to a running total. Only a sum's total is finer than a float. */
VECTOR_INLINE double fold_finish(BlockReduction reduction, Fold fold, double total) {
  Vector x = fold_combine(reduction, fold_combine(reduction, fold.next, fold.third),
                          fold_combine(reduction, fold.second, fold.last));
  VECTOR_UNROLL
  for (int halvings = 1; halvings < VECTOR_LANES; halvings *= 2) {
    x = fold_combine(reduction, x, vector_swap(x, VECTOR_LANES / 2 / halvings));
  }
  if (reduction == BLOCK_REDUCE_SUM) return total + x[0];
  return fold_combine(reduction, vector_splat((float)total), x)[0];
}

/* A source's step is 0 or 1. */
VECTOR_INLINE Vector fold_fetch(const float *row, int64_t step, int64_t column, int count) {
  return step ? vector_load_partial(row + column, count) : vector_splat(*row);
}

VECTOR_INLINE Fold fold_segment(BlockReduction reduction, const float *row, int64_t step,
                                int64_t columns) {
  enum { ROUND = FOLD_WAYS * VECTOR_LANES };
  Fold fold = fold_start(reduction);
  int64_t i = 0;
  for (; step && i + ROUND <= columns; i += ROUND) {
    VECTOR_UNROLL
    for (int64_t way = 0; way < FOLD_WAYS; way++) {
      fold = fold_push(reduction, fold, vector_load(row + i + way * VECTOR_LANES), VECTOR_LANES);
    }
  }
  for (; i + VECTOR_LANES <= columns; i += VECTOR_LANES) {
    fold = fold_push(reduction, fold, fold_fetch(row, step, i, VECTOR_LANES), VECTOR_LANES);
  }
  int rest = (int)(columns % VECTOR_LANES);
  return rest ? fold_push(reduction, fold, fold_fetch(row, step, i, rest), rest) : fold;
}

/* Joins a row in memory to a running total. */
VECTOR_INLINE double fold_along(BlockReduction reduction, double total, const float *row,
                                int64_t step, int64_t columns) {
  for (int64_t i = 0; i < columns; i += BLOCK_SEGMENT) {
    int64_t length = columns - i < BLOCK_SEGMENT ? columns - i : BLOCK_SEGMENT;
    total = fold_finish(reduction, fold_segment(reduction, row + i * step, step, length), total);
  }
  return total;
}

/* Adds to one float64 sum per lane, which is how a sum goes across rows. */
VECTOR_INLINE VectorWide fold_add_wide(VectorWide sum, Vector x) {
  VectorWide wide = vector_widen(x);
  return (VectorWide){sum.low + wide.low, sum.high + wide.high};
}

/* Joins the first `count` lanes to their columns' totals in memory: doubles for a sum, else floats.
 */
VECTOR_INLINE void fold_across(BlockReduction reduction, void *totals, Vector x, int count) {
  if (reduction == BLOCK_REDUCE_SUM) {
    vector_store_wide(totals, fold_add_wide(vector_load_wide(totals, count), x), count);
  } else {
    vector_store_partial(totals, fold_combine(reduction, vector_load_partial(totals, count), x),
                         count);
  }
}

#endif
