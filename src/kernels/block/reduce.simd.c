/* The reductions of float32 blocks. A sum's totals are doubles, and the others' are floats. */
#include "kernels/block/internal.h"
#include "kernels/vector_fold.h"

VECTOR_INLINE void reduce_along(BlockReduction reduction, float *result, void *totals, bool first,
                                Block source, int64_t rows, int64_t columns) {
  bool is_sum = reduction == BLOCK_REDUCE_SUM;
  for (int64_t row = 0; row < rows; row++) {
    const float *data = (const float *)source.data + row * source.row_stride;
    double total = fold_identity(reduction);
    if (!first) total = is_sum ? ((double *)totals)[row] : ((float *)totals)[row];
    total = fold_along(reduction, total, data, source.step, columns);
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
    sum = fold_add_wide(sum, fold_fetch(data, source.step, column, count));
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
    total = fold_combine(reduction, total, fold_fetch(data, source.step, column, count));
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
