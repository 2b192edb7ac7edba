/* Every pointwise block primitive and conversion, against the scalar definitions of ir/element.h.
 */
#include "support/blocks.h"
#include "support/expect.h"

#include <inttypes.h>

enum { MAX_OPERANDS = 3, MAX_ELEMENTS = 512 };

/* Below, at and above each vector width, and beyond the length to which scalars are spread. */
static const Extent extents[] = {{0, 5}, {2, 0},  {1, 1},  {3, 3},  {2, 4},  {2, 7},  {1, 8},
                                 {3, 9}, {1, 15}, {2, 16}, {2, 17}, {1, 67}, {2, 131}};

typedef struct Case {
  BlockPointwise *function;
  BlockOpInfo info;
  DType result, operands[MAX_OPERANDS];
  double bound;
} Case;

typedef enum Rows { ROWS_PACKED, ROWS_APART, ROWS_REPEATED, ROWS_IN_PLACE, ROWS_COUNT } Rows;

static Element define(const Case *test, const Element *operands) {
  if (test->info.op == OP_SELECT) return operands[operands[0].integer ? 1 : 2];
  if (test->info.op == OP_CONVERT) {
    return element_convert(test->result, test->operands[0], operands[0]);
  }
  return element_apply(test->info.op, test->operands[0], operands);
}

static void check(const Case *test, Extent extent, unsigned steps, Rows rows) {
  int64_t gap = rows == ROWS_APART ? 3 : 0;
  TestBlock result = test_block_create(MAX_OPERANDS, test->result, extent, extent.columns + gap, 1);
  TestBlock operands[MAX_OPERANDS];
  const Block *blocks[MAX_OPERANDS] = {NULL};
  for (int i = 0; i < test->info.operands; i++) {
    int64_t step = steps >> i & 1, row_stride = (step ? extent.columns : 1) + gap;
    if (rows == ROWS_REPEATED && (step == 0 || i == 1)) row_stride = 0;
    operands[i] = test_block_create(i, test->operands[i], extent, row_stride, step);
    blocks[i] = &operands[i].block;
    if (rows == ROWS_IN_PLACE && step && test->operands[i] == test->result) result = operands[i];
  }

  Element expected[MAX_ELEMENTS];
  int64_t count = extent.rows * extent.columns;
  for (int64_t at = 0; at < count; at++) {
    Element elements[MAX_OPERANDS] = {{0}};
    for (int i = 0; i < test->info.operands; i++) {
      elements[i] = test_block_get(&operands[i], at / extent.columns, at % extent.columns);
    }
    expected[at] = define(test, elements);
  }

  test->function(&result.block, blocks[0], blocks[1], blocks[2], extent.rows, extent.columns);
  int64_t wrong = 0;
  for (int64_t at = 0; at < count; at++) {
    Element actual = test_block_get(&result, at / extent.columns, at % extent.columns);
    wrong += test_distance(test->result, actual, expected[at]) > test->bound;
  }
  EXPECT_THAT(wrong == 0 && test_block_kept_its_bounds(&result),
              "%s: %s of %s to %s, %" PRId64 " x %" PRId64 ", steps %u, rows %d: %" PRId64 " wrong",
              test_instruction_set(), test->info.name, dtype_name(test->operands[0]),
              dtype_name(test->result), extent.rows, extent.columns, steps, rows, wrong);
}

static void check_every_layout(const Case *test) {
  for (size_t i = 0; i < sizeof extents / sizeof *extents; i++) {
    for (unsigned steps = 0; steps < 1U << test->info.operands; steps++) {
      for (Rows rows = 0; rows < ROWS_COUNT; rows++) check(test, extents[i], steps, rows);
    }
  }
}

static bool takes(Op op, DType dtype) {
  if (dtype_category(dtype) == DTYPE_OPAQUE) return false;
  if (dtype == DTYPE_FLOAT16 || dtype == DTYPE_BFLOAT16) return op == OP_SELECT;
  return !(op_info(op)->flags & (dtype_is_floating(dtype) ? OP_INTEGRAL : OP_FLOATING));
}

static void test_operations(void) {
  for (BlockOp op = 0; op < BLOCK_OP_COUNT; op++) {
    for (DType dtype = 0; dtype < DTYPE_COUNT; dtype++) {
      Case test = {block_pointwise(op, dtype), test_block_op(op), dtype, {dtype, dtype, dtype}, 0};
      EXPECT_THAT((test.function != NULL) == takes(test.info.op, dtype), "%s of %s", test.info.name,
                  dtype_name(dtype));
      if (op == BLOCK_SELECT) test.operands[0] = DTYPE_BOOL;
      if (op_info(test.info.op)->flags & OP_COMPARES) test.result = DTYPE_BOOL;
      if (dtype == DTYPE_FLOAT32) test.bound = test_error_bound(op);
      if (dtype == DTYPE_FLOAT64 && op_info(test.info.op)->flags & OP_COSTLY) test.bound = 4;
      if (test.function) check_every_layout(&test);
    }
  }
}

static void test_conversions(void) {
  for (DType to = 0; to < DTYPE_COUNT; to++) {
    for (DType from = 0; from < DTYPE_COUNT; from++) {
      Case test = {block_convert(to, from), {"convert", OP_CONVERT, 1}, to, {from}, 0};
      EXPECT((test.function != NULL) == (takes(OP_SELECT, to) && takes(OP_SELECT, from)));
      if (test.function) check_every_layout(&test);
    }
  }
}

/* Each 16-bit float widens exactly, and the float32 halfway to the next one narrows to even. */
static void check_every_half(DType dtype) {
  enum { COUNT = 1 << 16 };
  static uint16_t halves[COUNT];
  static float floats[COUNT];
  Block narrow = {halves, 0, 1}, wide = {floats, 0, 1};
  for (int i = 0; i < COUNT; i++) halves[i] = (uint16_t)i;
  block_convert(DTYPE_FLOAT32, dtype)(&wide, &narrow, NULL, NULL, 1, COUNT);
  int wrong = 0;
  for (int i = 0; i < COUNT; i++) {
    wrong += test_distance(dtype, (Element){floats[i]}, element_load(dtype, &halves[i])) > 0;
    if (i + 1 < COUNT) floats[i] = floats[i] / 2 + floats[i + 1] / 2;
  }
  block_convert(dtype, DTYPE_FLOAT32)(&narrow, &wide, NULL, NULL, 1, COUNT);
  for (int i = 0; i < COUNT; i++) {
    wrong += test_distance(dtype, element_load(dtype, &halves[i]), (Element){floats[i]}) > 0;
  }
  EXPECT_THAT(wrong == 0, "%s: %d of %s", test_instruction_set(), wrong, dtype_name(dtype));
}

static void test_halves(void) {
  check_every_half(DTYPE_FLOAT16);
  check_every_half(DTYPE_BFLOAT16);
}

static void test_every_primitive_has_a_block(void) {
  int pointwise = 0;
  for (Op op = 0; op < OP_COUNT; op++) pointwise += op_info(op)->class == CLASS_POINTWISE;
  EXPECT(pointwise == BLOCK_OP_COUNT + 1); /* and convert */
}

int main(void) {
  test_every_primitive_has_a_block();
  test_every_instruction_set(test_operations);
  test_every_instruction_set(test_conversions);
  test_every_instruction_set(test_halves);
  return expect_summary();
}
