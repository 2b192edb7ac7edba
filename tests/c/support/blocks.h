/* Blocks for testing the block primitives. Each lies against an inaccessible page, so that an
 * access past its end is a crash, and the gaps between its elements are watched. */
#ifndef STATOR_TESTS_BLOCKS_H
#define STATOR_TESTS_BLOCKS_H

#include "ir/element.h"
#include "kernels/block.h"

enum { TEST_BLOCK_SLOTS = 4 };

typedef struct Extent {
  int64_t rows, columns;
} Extent;

typedef struct TestBlock {
  Block block;
  DType dtype;
  Extent extent;
} TestBlock;

/* Random elements, edge cases among them. It replaces the earlier block of that slot. */
TestBlock test_block_create(int slot, DType dtype, Extent extent, int64_t row_stride, int64_t step);

void *test_block_address(const TestBlock *block, int64_t row, int64_t column);
Element test_block_get(const TestBlock *block, int64_t row, int64_t column);
void test_block_set(const TestBlock *block, int64_t row, int64_t column, Element element);

/* Whether nothing was written before the block or between its elements. Wipes the elements. */
bool test_block_kept_its_bounds(const TestBlock *block);

uint64_t test_random(void);

/* The distance in units of the last place of the dtype; infinite if only one is NaN, infinite or
 * negative. Integers are 0 or infinitely far apart. `exact` need not be rounded to the dtype. */
double test_distance(DType dtype, Element actual, Element exact);

/* The bound of docs/vector-math.md for a float32 operation, in those units. */
double test_error_bound(BlockOp op);

/* The primitive that defines a block operation, with the operation's name and operand count. */
typedef struct BlockOpInfo {
  const char *name;
  Op op;
  int operands;
} BlockOpInfo;
BlockOpInfo test_block_op(BlockOp op);

/* Calls `test` once under each instruction set that this CPU has. */
void test_every_instruction_set(void (*test)(void));
const char *test_instruction_set(void);

#endif
