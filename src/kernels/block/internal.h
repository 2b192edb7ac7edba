/* What the files of the block primitives share. */
#ifndef STATOR_KERNELS_BLOCK_INTERNAL_H
#define STATOR_KERNELS_BLOCK_INTERNAL_H

#include "kernels/block.h"
#include "kernels/instruction_set.h"

/* The lookups of each instruction set. They give NULL for what they lack. */
typedef BlockPointwise *FindPointwise(BlockOp op, DType dtype);
typedef BlockPointwise *FindConvert(DType to, DType from);
typedef BlockReduce *FindReduce(BlockReduction reduction, bool along);
typedef BlockReduce *FindElementReduce(BlockReduction reduction, DType dtype, bool along);
INSTRUCTION_SET_DECLARE(FindPointwise, block_find_float32);
INSTRUCTION_SET_DECLARE(FindPointwise, block_find_float64);
INSTRUCTION_SET_DECLARE(FindPointwise, block_find_elementwise);
INSTRUCTION_SET_DECLARE(FindConvert, block_find_convert);
INSTRUCTION_SET_DECLARE(FindReduce, block_find_reduce_float32);
INSTRUCTION_SET_DECLARE(FindElementReduce, block_find_reduce_elements);
INSTRUCTION_SET_DECLARE(BlockPointwise, block_copy_words);

/* A copy of 4-byte elements that takes them one at a time. */
BlockPointwise block_copy_words_singly;

/* A pointwise operation on contiguous elements. The result may be an operand. */
typedef void BlockLoop(void *result, const void *a, const void *b, const void *c, int64_t count);

typedef struct BlockLoopInfo {
  BlockLoop *loop;
  uint8_t result_bytes, operand_bytes[3]; /* per element; 0 for an absent operand */
} BlockLoopInfo;

/* Makes a BlockPointwise of a BlockLoop, by walking the rows and spreading the scalars. */
void block_run_loop(const Block *result, const Block *a, const Block *b, const Block *c,
                    int64_t rows, int64_t columns, BlockLoopInfo info);

/* Defines the BlockPointwise `name`, which runs `name`_loop. */
#define BLOCK_FROM_LOOP(name, result_bytes, a_bytes, b_bytes, c_bytes)                             \
  static void name(const Block *result, const Block *a, const Block *b, const Block *c,            \
                   int64_t rows, int64_t columns) {                                                \
    BlockLoopInfo info = {name##_loop, result_bytes, {a_bytes, b_bytes, c_bytes}};                 \
    block_run_loop(result, a, b, c, rows, columns, info);                                          \
  }

/* Before a loop whose iterations are independent. */
#define BLOCK_VECTORIZE _Pragma("omp simd")

#define BLOCK_INLINE static inline __attribute__((always_inline, unused))

/* Whether each row continues the one before, so that all can be taken as one. */
BLOCK_INLINE bool block_is_flat(const Block *block, int64_t columns) {
  return block->row_stride == block->step * columns;
}

BLOCK_INLINE char *block_row(const Block *block, int64_t row, int64_t bytes) {
  return (char *)block->data + row * block->row_stride * bytes;
}

#endif
