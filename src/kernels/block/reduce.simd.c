/* The reductions of float32 blocks. A sum's totals are doubles, and the others' are floats. */
#include "kernels/block/internal.h"
#include "kernels/vector_fold.h"

/* A source's step is 0 or 1. */
VECTOR_INLINE Vector fetch(const float *row, int64_t step, int64_t column, int count) {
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
    fold = fold_push(reduction, fold, fetch(row, step, i, VECTOR_LANES), VECTOR_LANES);
  }
  int rest = (int)(columns % VECTOR_LANES);
  return rest ? fold_push(reduction, fold, fetch(row, step, i, rest), rest) : fold;
}

VECTOR_INLINE void reduce_along(BlockReduction reduction, float *result, void *totals, bool first,
                                Block source, int64_t rows, int64_t columns) {
  bool is_sum = reduction == BLOCK_REDUCE_SUM;
  for (int64_t row = 0; row < rows; row++) {
    const float *data = (const float *)source.data + row * source.row_stride;
    double total = fold_identity(reduction);
    if (!first) total = is_sum ? ((double *)totals)[row] : ((float *)totals)[row];
    for (int64_t i = 0; i < columns; i += BLOCK_SEGMENT) {
      int64_t length = columns - i < BLOCK_SEGMENT ? columns - i : BLOCK_SEGMENT;
      Fold fold = fold_segment(reduction, data + i * source.step, source.step, length);
      total = fold_finish(reduction, fold, total);
    }
    if (result) {
      result[row] = (float)total;
    } else if (is_sum) {
      ((double *)totals)[row] = total;
    } else {
      ((float *)totals)[row] = (float)total;
    }
  }
}

/* These two take the `count` columns that begin at `column`, down all the rows. */
VECTOR_INLINE void sum_strip(float *result, double *totals, bool first, Block source, int64_t rows,
                             int64_t column, int count) {
  VectorWide sum = first ? (VectorWide){{0}, {0}} : vector_load_wide(totals + column, count);
  for (int64_t row = 0; row < rows; row++) {
    const float *data = (const float *)source.data + row * source.row_stride;
    sum = fold_add_wide(sum, fetch(data, source.step, column, count));
  }
  if (result) {
    vector_store_partial(result + column, vector_narrow(sum), count);
  } else {
    vector_store_wide(totals + column, sum, count);
  }
}

VECTOR_INLINE void reduce_strip(BlockReduction reduction, float *result, void *totals, bool first,
                                Block source, int64_t rows, int64_t column, int count) {
  if (reduction == BLOCK_REDUCE_SUM) {
    sum_strip(result, totals, first, source, rows, column, count);
    return;
  }
  Vector total = vector_splat(fold_identity(reduction));
  if (!first) total = vector_load_partial((float *)totals + column, count);
  for (int64_t row = 0; row < rows; row++) {
    const float *data = (const float *)source.data + row * source.row_stride;
    total = fold_combine(reduction, total, fetch(data, source.step, column, count));
  }
  vector_store_partial((result ? result : (float *)totals) + column, total, count);
}

VECTOR_INLINE void reduce_across(BlockReduction reduction, float *result, void *totals, bool first,
                                 Block source, int64_t rows, int64_t columns) {
  int64_t i = 0;
  for (; i + VECTOR_LANES <= columns; i += VECTOR_LANES) {
    reduce_strip(reduction, result, totals, first, source, rows, i, VECTOR_LANES);
  }
  int rest = (int)(columns % VECTOR_LANES);
  if (rest) reduce_strip(reduction, result, totals, first, source, rows, i, rest);
}

#define DEFINE(direction, identifier)                                                              \
  static void direction##_##identifier(void *result, void *totals, bool first,                     \
                                       const Block *source, int64_t rows, int64_t columns) {       \
    reduce_##direction(BLOCK_REDUCE_##identifier, result, totals, first, *source, rows, columns);  \
  }
#define X(identifier, name) DEFINE(across, identifier) DEFINE(along, identifier)
STATOR_BLOCK_REDUCTIONS(X)
#undef X

BlockReduce *VECTOR_SYMBOL(block_find_reduce_float32)(BlockReduction reduction, bool along) {
  static BlockReduce *const functions[][2] = {
#define X(identifier, name) {across_##identifier, along_##identifier},
      STATOR_BLOCK_REDUCTIONS(X)
#undef X
  };
  return functions[reduction][along];
}
