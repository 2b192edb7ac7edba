/* The reductions of blocks, against the scalar definitions of ir/element.h. */
#include "support/blocks.h"
#include "support/expect.h"

#include <inttypes.h>
#include <math.h>

static const Extent extents[] = {{1, 1},  {2, 3},  {5, 4},  {3, 8},   {2, 15},
                                 {4, 16}, {3, 17}, {2, 64}, {7, 109}, {2, BLOCK_SEGMENT + 70}};
static const Op combiners[] = {[BLOCK_REDUCE_SUM] = OP_ADD,
                               [BLOCK_REDUCE_PRODUCT] = OP_MULTIPLY,
                               [BLOCK_REDUCE_MAXIMUM] = OP_MAXIMUM,
                               [BLOCK_REDUCE_MINIMUM] = OP_MINIMUM};

typedef struct Case {
  BlockReduction reduction;
  DType dtype;
  bool along;
} Case;

static BlockReduce *function_of(Case test) {
  return (test.along ? block_reduce_along : block_reduce_across)(test.reduction, test.dtype);
}

/* Reals whose sums and products are exact in any order, with one NaN somewhere. */
static void make_order_irrelevant(Case test, const TestBlock *source) {
  Extent extent = source->extent;
  for (int64_t at = 0; at < extent.rows * extent.columns; at++) {
    double value = (double)(test_random() % 1000) - 700.5;
    if (test.reduction == BLOCK_REDUCE_PRODUCT) value = value < -660 ? -2 : value > 260 ? 0.5 : 1;
    if (test.reduction == BLOCK_REDUCE_PRODUCT && source->block.step == 0) value = -1;
    test_block_set(source, at / extent.columns, at % extent.columns, (Element){value});
  }
  test_block_set(source, 0, (int64_t)(test_random() % (uint64_t)extent.columns), (Element){NAN});
}

static Element define(Case test, const TestBlock *source, int64_t line) {
  Element total = {0};
  for (int64_t i = 0; i < (test.along ? source->extent.columns : source->extent.rows); i++) {
    Element next = test.along ? test_block_get(source, line, i) : test_block_get(source, i, line);
    if (i > 0)
      next = element_apply(combiners[test.reduction], test.dtype, (Element[]){total, next});
    total = element_convert(test.dtype, test.dtype, next);
  }
  return total;
}

/* Reduces in three parts, of which the first is empty, or all at once. */
static void check(Case test, Extent extent, int64_t step, bool in_parts) {
  TestBlock source = test_block_create(0, test.dtype, extent, extent.columns + 2, step);
  if (dtype_is_floating(test.dtype)) make_order_irrelevant(test, &source);
  Extent lines = {1, test.along ? extent.rows : extent.columns};
  TestBlock result = test_block_create(1, test.dtype, lines, 0, 1);
  TestBlock totals =
      test_block_create(2, block_total_dtype(test.reduction, test.dtype), lines, 0, 1);

  int64_t length = test.along ? extent.columns : extent.rows;
  const int64_t cuts[] = {0, 0, in_parts ? length / 2 : 0, length};
  for (int part = in_parts ? 0 : 2; part < 3; part++) {
    int64_t begin = cuts[part], count = cuts[part + 1] - begin;
    Block piece = source.block;
    piece.data = test_block_address(&source, test.along ? 0 : begin, test.along ? begin : 0);
    function_of(test)(part == 2 ? result.block.data : NULL, in_parts ? totals.block.data : NULL,
                      part == 0 || !in_parts, &piece, test.along ? extent.rows : count,
                      test.along ? count : extent.columns);
  }

  int wrong = 0;
  for (int64_t i = 0; i < lines.columns; i++) {
    wrong += test_distance(test.dtype, test_block_get(&result, 0, i), define(test, &source, i)) > 0;
  }
  EXPECT_THAT(
      wrong == 0 && test_block_kept_its_bounds(&result) && test_block_kept_its_bounds(&totals),
      "%s: reduction %d of %s, along %d, %" PRId64 " columns: %d wrong", test_instruction_set(),
      test.reduction, dtype_name(test.dtype), test.along, extent.columns, wrong);
}

static void check_every_layout(Case test) {
  bool is_number = block_pointwise(BLOCK_ADD, test.dtype) != NULL;
  if (!EXPECT((function_of(test) != NULL) == is_number) || !is_number) return;
  for (size_t i = 0; i < sizeof extents / sizeof *extents; i++) {
    for (int64_t step = 0; step < 2; step++) {
      check(test, extents[i], step, false);
      check(test, extents[i], step, true);
    }
  }
}

static void test_reductions(void) {
  for (BlockReduction reduction = 0; reduction < BLOCK_REDUCTION_COUNT; reduction++) {
    for (DType dtype = 0; dtype < DTYPE_COUNT; dtype++) {
      check_every_layout((Case){reduction, dtype, false});
      check_every_layout((Case){reduction, dtype, true});
    }
  }
}

/* Added up one by one in float32, these would be 4% off. */
static void test_long_sums_do_not_drift(void) {
  enum { COUNT = 1 << 22 };
  float tenth = 0.1F, along = 0, across = 0;
  Block source = {&tenth, 0, 0};
  block_reduce_along(BLOCK_REDUCE_SUM, DTYPE_FLOAT32)(&along, NULL, true, &source, 1, COUNT);
  block_reduce_across(BLOCK_REDUCE_SUM, DTYPE_FLOAT32)(&across, NULL, true, &source, COUNT, 1);
  EXPECT(fabsf(along / (tenth * COUNT) - 1) < 1e-6F);
  EXPECT(across == tenth * COUNT);
}

int main(void) {
  test_every_instruction_set(test_reductions);
  test_every_instruction_set(test_long_sums_do_not_drift);
  return expect_summary();
}
