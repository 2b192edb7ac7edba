/* Copies of 4-byte elements, in vectors wherever the strides allow. */
#include "kernels/block/internal.h"
#include "kernels/vector.h"

/* With fewer rows or columns, a transposition in registers loses to scalar moves. */
enum { LEAST_TRANSPOSED = VECTOR_LANES / 4 + 1 };

VECTOR_INLINE float *row_of(Block block, int64_t row) {
  return (float *)block.data + row * block.row_stride;
}

/* Reads `count` elements that are `step` apart, for a step of 0, 1 or 2. */
VECTOR_INLINE Vector load_stepping(const float *source, int step, int count) {
  if (step == 0) return vector_splat(*source);
  if (step == 1) return vector_load_partial(source, count);
  int span = 2 * count - 1;
  if (span <= VECTOR_LANES) return vector_evens(vector_load_partial(source, span), vector_zero());
  return vector_evens(vector_load(source),
                      vector_load_partial(source + VECTOR_LANES, span - VECTOR_LANES));
}

VECTOR_INLINE void copy_rows(Block target, Block source, int step, int64_t rows, int64_t columns) {
  int64_t whole = columns & -VECTOR_LANES;
  int rest = (int)(columns - whole);
  for (int64_t row = 0; row < rows; row++) {
    float *to = row_of(target, row);
    const float *from = row_of(source, row);
    for (int64_t i = 0; i < whole; i += VECTOR_LANES) {
      vector_store(to + i, load_stepping(from + i * step, step, VECTOR_LANES));
    }
    if (rest)
      vector_store_partial(to + whole, load_stepping(from + whole * step, step, rest), rest);
  }
}

/* The target's rows, and the source's columns, are contiguous. */
VECTOR_INLINE void transpose_tile(float *target, int64_t row_stride, const float *source,
                                  int64_t step, int rows, int columns) {
  Vector tile[VECTOR_LANES];
  VECTOR_UNROLL
  for (int i = 0; i < VECTOR_LANES; i++) {
    tile[i] = i < columns ? vector_load_partial(source + i * step, rows) : vector_zero();
  }
  vector_transpose(tile);
  VECTOR_UNROLL
  for (int i = 0; i < VECTOR_LANES; i++) {
    if (i < rows) vector_store_partial(target + i * row_stride, tile[i], columns);
  }
}

static int lanes_of(int64_t count) { return count < VECTOR_LANES ? (int)count : VECTOR_LANES; }

static void transpose(Block target, Block source, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; row += VECTOR_LANES) {
    for (int64_t column = 0; column < columns; column += VECTOR_LANES) {
      float *to = row_of(target, row) + column;
      const float *from = row_of(source, row) + column * source.step;
      int height = lanes_of(rows - row), width = lanes_of(columns - column);
      if (height == VECTOR_LANES && width == VECTOR_LANES) {
        transpose_tile(to, target.row_stride, from, source.step, VECTOR_LANES, VECTOR_LANES);
      } else {
        transpose_tile(to, target.row_stride, from, source.step, height, width);
      }
    }
  }
}

/* False if no vector path fits these strides. */
static bool copy_in_vectors(Block target, Block source, int64_t rows, int64_t columns) {
  if (target.step != 1) return false;
  if (block_is_flat(&target, columns) && block_is_flat(&source, columns)) {
    columns *= rows;
    rows = 1;
  }
  if (source.step == 1) {
    copy_rows(target, source, 1, rows, columns);
  } else if (source.step == 0) {
    copy_rows(target, source, 0, rows, columns);
  } else if (source.step == 2) {
    copy_rows(target, source, 2, rows, columns);
  } else if (source.row_stride == 1 && rows >= LEAST_TRANSPOSED && columns >= LEAST_TRANSPOSED) {
    transpose(target, source, rows, columns);
  } else {
    return false;
  }
  return true;
}

static Block transposed(const Block *block) {
  return (Block){block->data, block->step, block->row_stride};
}

void VECTOR_SYMBOL(block_copy_words)(const Block *result, const Block *a, const Block *b,
                                     const Block *c, int64_t rows, int64_t columns) {
  if (columns > 1 && copy_in_vectors(*result, *a, rows, columns)) return;
  int64_t height = columns, width = rows;
  if (width > 1 && copy_in_vectors(transposed(result), transposed(a), height, width)) return;
  block_copy_words_singly(result, a, b, c, rows, columns);
}
