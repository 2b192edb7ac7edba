/* The block primitives that copy, gather and make indices. */
#include "support/blocks.h"
#include "support/expect.h"

#include <inttypes.h>
#include <string.h>

static const Extent extents[] = {{0, 3},  {3, 0}, {1, 1}, {1, 9},  {40, 1},  {33, 3},
                                 {3, 37}, {4, 4}, {8, 8}, {5, 15}, {16, 16}, {17, 35}};
static const DType dtypes[] = {DTYPE_BOOL, DTYPE_INT16, DTYPE_INT32, DTYPE_FLOAT32, DTYPE_INT64};

/* A result has one of the layouts before LAYOUT_SCALAR. */
typedef enum Layout {
  LAYOUT_PACKED,
  LAYOUT_APART,
  LAYOUT_TRANSPOSED,
  LAYOUT_EVERY_OTHER,
  LAYOUT_EVERY_THIRD,
  LAYOUT_INTERLEAVED,
  LAYOUT_EVERY_FOURTH,
  LAYOUT_REVERSED,
  LAYOUT_SCALAR,
  LAYOUT_ONE_ROW,
  LAYOUT_ONE_COLUMN,
  LAYOUT_COUNT
} Layout;

static TestBlock create(int slot, DType dtype, Extent extent, Layout layout) {
  int64_t rows = extent.rows, columns = extent.columns;
  const int64_t strides[LAYOUT_COUNT][2] = {[LAYOUT_PACKED] = {columns, 1},
                                            [LAYOUT_APART] = {columns + 5, 1},
                                            [LAYOUT_TRANSPOSED] = {1, rows + 1},
                                            [LAYOUT_EVERY_OTHER] = {2 * columns, 2},
                                            [LAYOUT_EVERY_THIRD] = {3 * columns, 3},
                                            [LAYOUT_INTERLEAVED] = {1, rows},
                                            [LAYOUT_EVERY_FOURTH] = {4 * columns, 4},
                                            [LAYOUT_REVERSED] = {-columns, -1},
                                            [LAYOUT_ONE_ROW] = {0, 1},
                                            [LAYOUT_ONE_COLUMN] = {1, 0}};
  return test_block_create(slot, dtype, extent, strides[layout][0], strides[layout][1]);
}

/* Without offsets, that of a copy. */
static void check_moved(const TestBlock *result, const TestBlock *source,
                        const TestBlock *offsets) {
  int64_t bytes = (int64_t)dtype_bytes(result->dtype), wrong = 0;
  for (int64_t row = 0; row < result->extent.rows; row++) {
    for (int64_t column = 0; column < result->extent.columns; column++) {
      const char *from = test_block_address(source, row, column);
      if (offsets) from += test_block_get(offsets, row, column).integer * bytes;
      wrong += memcmp(test_block_address(result, row, column), from, (size_t)bytes) != 0;
    }
  }
  EXPECT_THAT(wrong == 0 && test_block_kept_its_bounds(result),
              "%s: %s, %" PRId64 " x %" PRId64 ", step %" PRId64 " to %" PRId64,
              test_instruction_set(), dtype_name(result->dtype), result->extent.rows,
              result->extent.columns, source->block.step, result->block.step);
}

static void check_copies(DType dtype, Extent extent) {
  for (Layout to = 0; to < LAYOUT_SCALAR; to++) {
    for (Layout from = 0; from < LAYOUT_COUNT; from++) {
      TestBlock result = create(0, dtype, extent, to), source = create(1, dtype, extent, from);
      block_copy(dtype)(&result.block, &source.block, NULL, NULL, extent.rows, extent.columns);
      check_moved(&result, &source, NULL);
    }
  }
}

/* Gathers from the rows of a table, with one index per row or one per element. */
static void check_gather(DType dtype, Extent extent, Layout index_layout) {
  enum { TABLE_ROWS = 7 };
  TestBlock table = create(0, dtype, (Extent){TABLE_ROWS, extent.columns}, LAYOUT_APART);
  TestBlock indices = create(1, DTYPE_INT64, extent, index_layout);
  TestBlock offsets = create(2, DTYPE_INT64, extent, index_layout);
  for (int64_t at = 0; at < extent.rows * extent.columns; at++) {
    Element index = {.integer = (int64_t)(test_random() % TABLE_ROWS)};
    test_block_set(&indices, at / extent.columns, at % extent.columns, index);
  }
  int64_t zero = 0, width = indices.block.step || !extent.columns ? extent.columns : 1;
  EXPECT(block_index(&offsets.block, &(Block){&zero, 0, 0}, &indices.block, TABLE_ROWS,
                     table.block.row_stride, extent.rows, width));
  table.block.row_stride = 0;
  TestBlock result = create(3, dtype, extent, LAYOUT_APART);
  block_gather(dtype)(&result.block, &table.block, &offsets.block, NULL, extent.rows,
                      extent.columns);
  check_moved(&result, &table, &offsets);
}

static void test_moves(void) {
  for (size_t i = 0; i < sizeof dtypes / sizeof *dtypes; i++) {
    for (size_t j = 0; j < sizeof extents / sizeof *extents; j++) {
      check_copies(dtypes[i], extents[j]);
      check_gather(dtypes[i], extents[j], LAYOUT_PACKED);
      check_gather(dtypes[i], extents[j], LAYOUT_ONE_COLUMN);
    }
  }
}

static void test_opaque_elements_are_copied(void) {
  int64_t source[] = {1, 2, 3, 4}, result[4] = {0};
  block_copy(DTYPE_COMPLEX128)(&(Block){result, 0, 1}, &(Block){source + 2, 0, -1}, NULL, NULL, 1,
                               2);
  EXPECT(memcmp(result, (int64_t[]){3, 4, 1, 2}, sizeof result) == 0);
}

static void test_indices(void) {
  int64_t indices[6], offsets[] = {100, 200, 300};
  Block block = {indices, 3, 1}, per_column = {offsets, 0, 1};
  block_iota(&block, 2, 3, -1, 2, 3);
  EXPECT(memcmp(indices, (int64_t[]){2, 1, 0, 5, 4, 3}, sizeof indices) == 0);
  EXPECT(block_index(&block, &per_column, &block, 6, 10, 2, 3));
  EXPECT(memcmp(indices, (int64_t[]){120, 210, 300, 150, 240, 330}, sizeof indices) == 0);

  block_iota(&block, 0, 3, 1, 2, 3);
  EXPECT(!block_index(&block, &per_column, &block, 5, 1, 2, 3));
  block_iota(&block, 4, -3, -1, 2, 3);
  EXPECT(!block_index(&block, &per_column, &block, 5, 1, 2, 3));
}

int main(void) {
  test_every_instruction_set(test_moves);
  test_opaque_elements_are_copied();
  test_indices();
  return expect_summary();
}
