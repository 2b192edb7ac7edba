/* Copies of 4-byte elements, in vectors wherever the strides allow. */
#include "kernels/block/internal.h"
#include "kernels/vector_steps.h"

/* With fewer rows or columns, a transposition in registers loses to scalar moves. */
enum { LEAST_TRANSPOSED = VECTOR_LANES / 4 + 1 };

VECTOR_INLINE float *row_of(Block block, int64_t row) {
  return (float *)block.data + row * block.row_stride;
}

VECTOR_INLINE void copy_rows(Block target, int target_step, Block source, int source_step,
                             int64_t rows, int64_t columns) {
  int64_t whole = columns & -VECTOR_LANES;
  int rest = (int)(columns - whole);
  for (int64_t row = 0; row < rows; row++) {
    float *to = row_of(target, row);
    const float *from = row_of(source, row);
    for (int64_t i = 0; i < whole; i += VECTOR_LANES) {
      Vector value = vector_load_stepping(from + i * source_step, source_step, VECTOR_LANES);
      vector_store_stepping(to + i * target_step, target_step, value, VECTOR_LANES);
    }
    if (!rest) continue;
    Vector value = vector_load_stepping(from + whole * source_step, source_step, rest);
    vector_store_stepping(to + whole * target_step, target_step, value, rest);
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

#define READ_STEPS(X) X(0) X(1) BLOCK_SHORT_STEPS(X)

/* Each of these is false if its paths do not fit the strides. */
static bool read_in_vectors(Block target, Block source, int64_t rows, int64_t columns) {
  switch (source.step) {
#define X(step)                                                                                    \
  case step: copy_rows(target, 1, source, step, rows, columns); return true;
    READ_STEPS(X)
#undef X
  default:
    if (source.row_stride != 1 || rows < LEAST_TRANSPOSED || columns < LEAST_TRANSPOSED)
      return false;
    transpose(target, source, rows, columns);
    return true;
  }
}

static bool write_in_vectors(Block target, Block source, int64_t rows, int64_t columns) {
  switch (target.step) {
#define X(step)                                                                                    \
  case step: copy_rows(target, step, source, 1, rows, columns); return true;
    BLOCK_SHORT_STEPS(X)
#undef X
  default: return false;
  }
}

static bool copy_in_vectors(Block target, Block source, int64_t rows, int64_t columns) {
  if (block_is_flat(&target, columns) && block_is_flat(&source, columns)) {
    columns *= rows;
    rows = 1;
  }
  if (target.step == 1) return read_in_vectors(target, source, rows, columns);
  return source.step == 1 && write_in_vectors(target, source, rows, columns);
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
