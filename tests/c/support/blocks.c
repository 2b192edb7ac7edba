#include "support/blocks.h"

#include "kernels/instruction_set.h"
#include "support/expect.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { SLOT_BYTES = 1 << 20, GUARD_BYTES = 1 << 16, MARGIN_BYTES = 64, UNTOUCHED = 0xa5 };

uint64_t test_random(void) {
  static uint64_t state = 1;
  state = state * 6364136223846793005U + 1442695040888963407U;
  return (state ^ state >> 32) * 0x9e3779b97f4a7c15U ^ state >> 40;
}

static char *slot_end(int slot) {
  static char *ends[TEST_BLOCK_SLOTS];
  if (!ends[slot]) {
    char *pages = mmap(NULL, SLOT_BYTES + GUARD_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(pages != MAP_FAILED && mprotect(pages + SLOT_BYTES, GUARD_BYTES, PROT_NONE) == 0);
    ends[slot] = pages + SLOT_BYTES;
  }
  return ends[slot];
}

static Element random_element(DType dtype) {
  static const double reals[] = {0,    1,    2,     0.5,   2.5,   INFINITY, NAN,    1e-40,
                                 1e-7, 6e-5, 255.5, 65519, 65520, 0x1p31,   0x1p63, FLT_MAX};
  static const int64_t integers[] = {0, 1, -1, 63, 64, INT8_MIN, INT32_MIN, INT64_MIN, INT64_MAX};
  uint64_t kind = test_random() % 4, bits = test_random();
  if (!dtype_is_floating(dtype)) {
    int64_t value = kind == 0 ? (int64_t)bits : (int64_t)(bits % 21) - 10;
    if (kind == 1) value = integers[bits % (sizeof integers / sizeof *integers)];
    return (Element){.integer = dtype == DTYPE_BOOL ? value & 1 : value};
  }
  double value = (double)(bits >> 11) * 0x1p-53 * (kind == 0 ? 100 : 2);
  if (kind == 1) value = reals[(bits >> 1) % (sizeof reals / sizeof *reals)];
  return (Element){.real = bits & 1 ? -value : value};
}

/* The offsets, in bytes from the block's data, of its first byte and of the one after its last. */
static void find_span(const TestBlock *block, int64_t *begin, int64_t *end) {
  *begin = *end = 0;
  if (block->extent.rows == 0 || block->extent.columns == 0) return;
  int64_t bytes = (int64_t)dtype_bytes(block->dtype);
  int64_t down = (block->extent.rows - 1) * block->block.row_stride * bytes;
  int64_t along = (block->extent.columns - 1) * block->block.step * bytes;
  *(down < 0 ? begin : end) += down;
  *(along < 0 ? begin : end) += along;
  *end += bytes;
}

TestBlock test_block_create(int slot, DType dtype, Extent extent, int64_t row_stride,
                            int64_t step) {
  TestBlock block = {{NULL, row_stride, step}, dtype, extent};
  int64_t begin = 0, end = 0;
  find_span(&block, &begin, &end);
  char *data = slot_end(slot) - end;
  block.block.data = data;
  memset(data + begin - MARGIN_BYTES, UNTOUCHED, (size_t)(end - begin + MARGIN_BYTES));
  for (int64_t row = 0; row < extent.rows; row++) {
    for (int64_t column = 0; column < extent.columns; column++) {
      test_block_set(&block, row, column, random_element(dtype));
    }
  }
  return block;
}

void *test_block_address(const TestBlock *block, int64_t row, int64_t column) {
  int64_t offset = row * block->block.row_stride + column * block->block.step;
  return (char *)block->block.data + offset * (int64_t)dtype_bytes(block->dtype);
}

Element test_block_get(const TestBlock *block, int64_t row, int64_t column) {
  return element_load(block->dtype, test_block_address(block, row, column));
}

void test_block_set(const TestBlock *block, int64_t row, int64_t column, Element element) {
  element_store(block->dtype, test_block_address(block, row, column), element);
}

bool test_block_kept_its_bounds(const TestBlock *block) {
  for (int64_t row = 0; row < block->extent.rows; row++) {
    for (int64_t column = 0; column < block->extent.columns; column++) {
      memset(test_block_address(block, row, column), UNTOUCHED, dtype_bytes(block->dtype));
    }
  }
  int64_t begin = 0, end = 0;
  find_span(block, &begin, &end);
  for (int64_t i = begin - MARGIN_BYTES; i < end; i++) {
    if (((const uint8_t *)block->block.data)[i] != UNTOUCHED) return false;
  }
  return true;
}

double test_distance(DType dtype, Element actual, Element exact) {
  Element rounded = element_convert(dtype, dtype, exact);
  if (!dtype_is_floating(dtype)) return actual.integer == rounded.integer ? 0 : INFINITY;
  if (isnan(actual.real) || isnan(exact.real)) {
    return isnan(actual.real) && isnan(exact.real) ? 0 : INFINITY;
  }
  if (!signbit(actual.real) != !signbit(exact.real)) return INFINITY;
  if (actual.real == rounded.real) return 0;
  if (dtype == DTYPE_FLOAT64 && isfinite(exact.real))
    return fabs(actual.real - exact.real) /
           (nextafter(fabs(exact.real), INFINITY) - fabs(exact.real));
  if (dtype != DTYPE_FLOAT32 || isinf(rounded.real)) return INFINITY;
  int exponent = fabs(exact.real) < FLT_MIN ? FLT_MIN_EXP - 1 : ilogb(exact.real);
  return ldexp(fabs(actual.real - exact.real), FLT_MANT_DIG - 1 - exponent);
}

double test_error_bound(BlockOp op) {
  switch (op) {
  case BLOCK_POWER:
  case BLOCK_EXP:
  case BLOCK_LOG:
  case BLOCK_LOG1P: return 1;
  case BLOCK_EXPM1:
  case BLOCK_SIN:
  case BLOCK_COS: return 2;
  case BLOCK_ERF:
  case BLOCK_TANH:
  case BLOCK_SIGMOID: return 2.6;
  default: return op_info(test_block_op(op).op)->flags & OP_COSTLY ? 8 : 0; /* libm's, or exact */
  }
}

BlockOpInfo test_block_op(BlockOp op) {
  static const BlockOpInfo infos[] = {
#define X(identifier, name, operands, dtypes) {#name, OP_##identifier, operands},
      STATOR_BLOCK_OPS(X)
#undef X
  };
  return infos[op];
}

void test_every_instruction_set(void (*test)(void)) {
  for (InstructionSet set = 0; set < INSTRUCTION_SET_COUNT; set++) {
    if (instruction_set_select(set)) test();
  }
}

const char *test_instruction_set(void) { return instruction_set_name(instruction_set_current()); }
