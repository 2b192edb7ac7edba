/* The block primitives that move elements of any dtype, and those that make indices. */
#include "kernels/block/internal.h"

#include <string.h>

BLOCK_INLINE void copy_line(char *target, int64_t target_step, const char *source,
                            int64_t source_step, int64_t count, int64_t bytes) {
  if (target_step == 1 && source_step == 1) {
    memcpy(target, source, (size_t)(count * bytes));
  } else if (target_step == 1 && source_step == 0 && bytes == 1) {
    memset(target, *source, (size_t)count);
  } else {
    for (int64_t i = 0; i < count; i++) {
      memcpy(target + i * target_step * bytes, source + i * source_step * bytes, (size_t)bytes);
    }
  }
}

BLOCK_INLINE void copy(Block target, Block source, int64_t rows, int64_t columns, int64_t bytes) {
  enum { SHORT_ROW = 4 };
  if (rows == 0 || columns == 0) return;
  if (columns <= SHORT_ROW && rows > columns) {
    for (int64_t i = 0; i < columns; i++) {
      copy_line((char *)target.data + i * target.step * bytes, target.row_stride,
                (char *)source.data + i * source.step * bytes, source.row_stride, rows, bytes);
    }
    return;
  }
  if (rows > 1 && rows <= SHORT_ROW && (target.row_stride == 1 || source.row_stride == 1)) {
    /* The rows share their cache lines. */
    for (int64_t i = 0; i < columns; i++) {
#pragma GCC unroll 4
      for (int64_t row = 0; row < SHORT_ROW; row++) {
        if (row >= rows) break;
        memcpy(block_row(&target, row, bytes) + i * target.step * bytes,
               block_row(&source, row, bytes) + i * source.step * bytes, (size_t)bytes);
      }
    }
    return;
  }
  for (int64_t row = 0; row < rows; row++) {
    copy_line(block_row(&target, row, bytes), target.step, block_row(&source, row, bytes),
              source.step, columns, bytes);
  }
}

BLOCK_INLINE void gather(Block target, Block source, Block offsets, int64_t rows, int64_t columns,
                         int64_t bytes) {
  for (int64_t row = 0; row < rows && columns > 0; row++) {
    char *to = block_row(&target, row, bytes);
    const char *from = block_row(&source, row, bytes);
    const int64_t *moves = (const int64_t *)offsets.data + row * offsets.row_stride;
    if (offsets.step == 0) {
      copy_line(to, target.step, from + *moves * bytes, source.step, columns, bytes);
      continue;
    }
    for (int64_t i = 0; i < columns; i++) {
      memcpy(to + i * target.step * bytes, from + (i * source.step + moves[i]) * bytes,
             (size_t)bytes);
    }
  }
}

#define ELEMENT_SIZES(X) X(1) X(2) X(4) X(8) X(16)

#define X(bytes)                                                                                   \
  static void copy_##bytes(                                                                        \
      const Block *result, const Block *a, __attribute__((unused)) const Block *b,                 \
      __attribute__((unused)) const Block *c, int64_t rows, int64_t columns) {                     \
    copy(*result, *a, rows, columns, bytes);                                                       \
  }                                                                                                \
  static void gather_##bytes(const Block *result, const Block *a, const Block *b,                  \
                             __attribute__((unused)) const Block *c, int64_t rows,                 \
                             int64_t columns) {                                                    \
    gather(*result, *a, *b, rows, columns, bytes);                                                 \
  }
ELEMENT_SIZES(X)
#undef X

static const struct {
  BlockPointwise *copy, *gather;
} by_size[] = {
#define X(bytes) [bytes] = {copy_##bytes, gather_##bytes},
    ELEMENT_SIZES(X)
#undef X
};

void block_copy_words_singly(const Block *result, const Block *a, const Block *b, const Block *c,
                             int64_t rows, int64_t columns) {
  copy_4(result, a, b, c, rows, columns);
}

BlockPointwise *block_copy(DType dtype) {
  if (dtype_bytes(dtype) != sizeof(float)) return by_size[dtype_bytes(dtype)].copy;
  return INSTRUCTION_SET_CHOOSE(block_copy_words, instruction_set_current());
}

BlockPointwise *block_gather(DType dtype) { return by_size[dtype_bytes(dtype)].gather; }

void block_iota(const Block *result, int64_t start, int64_t per_row, int64_t per_column,
                int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; row++) {
    int64_t *target = (int64_t *)result->data + row * result->row_stride;
    int64_t first = start + row * per_row;
    BLOCK_VECTORIZE
    for (int64_t i = 0; i < columns; i++) target[i] = first + i * per_column;
  }
}

bool block_index(const Block *result, const Block *offsets, const Block *indices, int64_t size,
                 int64_t stride, int64_t rows, int64_t columns) {
  int64_t offset_step = offsets->step, index_step = indices->step;
  for (int64_t row = 0; row < rows; row++) {
    int64_t *target = (int64_t *)result->data + row * result->row_stride;
    const int64_t *offset = (const int64_t *)offsets->data + row * offsets->row_stride;
    const int64_t *index = (const int64_t *)indices->data + row * indices->row_stride;
    for (int64_t i = 0; i < columns; i++) {
      if ((uint64_t)index[i * index_step] >= (uint64_t)size) return false;
      target[i] = offset[i * offset_step] + index[i * index_step] * stride;
    }
  }
  return true;
}
