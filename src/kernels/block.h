/* The block primitives, from which the block executor builds a fused kernel. Each does one
 * operation on rows x columns elements, which should be few enough to stay in L1. They mean what
 * the primitives of the same names in ir/primitives.h mean.
 *
 * The lookups return the function of the current instruction set, or NULL for a dtype that the
 * operation does not take; look up when compiling, not when running. No function needs alignment,
 * touches memory outside the elements named, or minds zero rows or columns. A bool is a byte that
 * is 0 or 1. A pointwise result depends on its operands alone, never on its place in a block. */
#ifndef STATOR_KERNELS_BLOCK_H
#define STATOR_KERNELS_BLOCK_H

#include "base/dtype.h"

#include <stdint.h>

/* Element (row, column) is data[row * row_stride + column * step], counted in elements. A block may
 * lie in scratch memory or right in a tensor. A zero broadcasts: {&value, 0, 0} is a scalar,
 * {bias, 0, 1} is the same row again and again, and {means, 1, 0} is one scalar per row. */
typedef struct Block {
  void *data;
  int64_t row_stride, step;
} Block;

/* ---- Pointwise ---- */

/* The identifiers are those of the primitives. The last column says which dtypes are taken: FLOATS
 * are float32 and float64, INTEGERS include bool, NUMBERS are both, ANY adds the 16-bit floats. */
// clang-format off
#define STATOR_BLOCK_OPS(X) /* identifier, name, operands, dtypes */ \
  X(SELECT, select, 3, ANY) /* the first operand is bool */ \
  X(NEGATE, negate, 1, NUMBERS) \
  X(ABSOLUTE, absolute, 1, NUMBERS) \
  X(ADD, add, 2, NUMBERS) \
  X(SUBTRACT, subtract, 2, NUMBERS) \
  X(MULTIPLY, multiply, 2, NUMBERS) \
  X(MULTIPLY_ADD, multiply_add, 3, FLOATS) \
  X(DIVIDE, divide, 2, FLOATS) \
  X(QUOTIENT, quotient, 2, INTEGERS) \
  X(REMAINDER, remainder, 2, NUMBERS) \
  X(POWER, power, 2, NUMBERS) \
  X(MAXIMUM, maximum, 2, NUMBERS) \
  X(MINIMUM, minimum, 2, NUMBERS) \
  X(EQUAL, equal, 2, NUMBERS) /* the result of these four is bool */ \
  X(NOT_EQUAL, not_equal, 2, NUMBERS) \
  X(LESS, less, 2, NUMBERS) \
  X(LESS_EQUAL, less_equal, 2, NUMBERS) \
  X(NOT, not, 1, INTEGERS) \
  X(AND, and, 2, INTEGERS) \
  X(OR, or, 2, INTEGERS) \
  X(XOR, xor, 2, INTEGERS) \
  X(SHIFT_LEFT, shift_left, 2, INTEGERS) \
  X(SHIFT_RIGHT, shift_right, 2, INTEGERS) \
  X(FLOOR, floor, 1, FLOATS) \
  X(CEIL, ceil, 1, FLOATS) \
  X(TRUNCATE, truncate, 1, FLOATS) \
  X(ROUND, round, 1, FLOATS) \
  X(COPY_SIGN, copy_sign, 2, FLOATS) \
  X(SQRT, sqrt, 1, FLOATS) \
  X(EXP, exp, 1, FLOATS) \
  X(EXPM1, expm1, 1, FLOATS) \
  X(LOG, log, 1, FLOATS) \
  X(LOG1P, log1p, 1, FLOATS) \
  X(TANH, tanh, 1, FLOATS) \
  X(SIGMOID, sigmoid, 1, FLOATS) \
  X(ERF, erf, 1, FLOATS) \
  X(ERFC, erfc, 1, FLOATS) \
  X(SIN, sin, 1, FLOATS) \
  X(COS, cos, 1, FLOATS) \
  X(TAN, tan, 1, FLOATS) \
  X(ASIN, asin, 1, FLOATS) \
  X(ACOS, acos, 1, FLOATS) \
  X(ATAN, atan, 1, FLOATS) \
  X(ATAN2, atan2, 2, FLOATS) \
  X(SINH, sinh, 1, FLOATS) \
  X(COSH, cosh, 1, FLOATS) \
  X(ASINH, asinh, 1, FLOATS) \
  X(ACOSH, acosh, 1, FLOATS) \
  X(ATANH, atanh, 1, FLOATS) \
  X(LGAMMA, lgamma, 1, FLOATS)
// clang-format on

typedef enum BlockOp {
#define X(identifier, name, operands, dtypes) BLOCK_##identifier,
  STATOR_BLOCK_OPS(X)
#undef X
      BLOCK_OP_COUNT
} BlockOp;

/* The elementary functions that have vector math for float32. The others call libm. */
#define STATOR_VECTOR_FUNCTIONS(X)                                                                 \
  X(POWER) X(EXP) X(EXPM1) X(LOG) X(LOG1P) X(TANH) X(SIGMOID) X(ERF) X(SIN) X(COS)

#define BLOCK_COMPARES(op)                                                                         \
  ((op) == BLOCK_EQUAL || (op) == BLOCK_NOT_EQUAL || (op) == BLOCK_LESS || (op) == BLOCK_LESS_EQUAL)

/* The result's step is 1; an operand's is 0 or 1, in any combination. Operands that the operation
 * lacks are ignored and may be NULL. The result may be exactly an operand of its own dtype. */
typedef void BlockPointwise(const Block *result, const Block *a, const Block *b, const Block *c,
                            int64_t rows, int64_t columns);

/* `dtype` is that of the last operand. */
BlockPointwise *block_pointwise(BlockOp op, DType dtype);
BlockPointwise *block_convert(DType to, DType from);

/* ---- Movement ---- */

/* Copies `a` with any strides on both sides, negative ones too: this is the strided load and store,
 * the broadcast, the fill (from a scalar) and the transposition, which goes through registers when
 * one side has step 1 and the other row stride 1. The two must not overlap. Takes every dtype. */
BlockPointwise *block_copy(DType dtype);

/* The steps, besides 0 and 1, at which 4-byte elements move nearly as fast as adjacent ones. */
#define BLOCK_SHORT_STEPS(X) X(-1) X(2) X(3) X(4)
static inline bool block_step_is_short(int64_t step) {
  return step == -1 || (step >= 2 && step <= 4);
}

/* int64: result(row, column) = start + row * per_row + column * per_column, with step 1. */
void block_iota(const Block *result, int64_t start, int64_t per_row, int64_t per_column,
                int64_t rows, int64_t columns);

/* int64: result = offsets + indices * stride, with any steps in the operands. False, with
 * the result undefined, if an index lies outside [0, size). */
bool block_index(const Block *result, const Block *offsets, const Block *indices, int64_t size,
                 int64_t stride, int64_t rows, int64_t columns);

/* result(row, column) = a's element (row, column), moved by b(row, column) elements. `a` has any
 * strides, and `b` is int64 with step 0 or 1. An embedding has steps 1 and 0, and copies rows. */
BlockPointwise *block_gather(DType dtype);

/* ---- Reductions ---- */

#define STATOR_BLOCK_REDUCTIONS(X) /* identifier, name of the operation that combines */           \
  X(SUM, add) X(PRODUCT, multiply) X(MAXIMUM, maximum) X(MINIMUM, minimum)

typedef enum BlockReduction {
#define X(identifier, name) BLOCK_REDUCE_##identifier,
  STATOR_BLOCK_REDUCTIONS(X)
#undef X
      BLOCK_REDUCTION_COUNT
} BlockReduction;

/* Folds `source` (step 0 or 1) into running totals, so that a reduction may span many blocks.
 * `totals` is a contiguous array of block_total_dtype; if `first`, it is not read and the identity
 * stands in. If `result` is not NULL, the totals go there instead, contiguous and in the source's
 * dtype. A reduction of one block thus needs no `totals`. */
typedef void BlockReduce(void *result, void *totals, bool first, const Block *source, int64_t rows,
                         int64_t columns);

/* float64 for a float32 sum, which therefore does not drift; otherwise the dtype itself. */
DType block_total_dtype(BlockReduction reduction, DType dtype);

/* One total per row. A row is folded in vectors, BLOCK_SEGMENT columns at a time, in the order of
 * kernels/vector_fold.h or kernels/scalar_fold.h; each segment then joins the total. */
enum { BLOCK_SEGMENT = 1024 };
BlockReduce *block_reduce_along(BlockReduction reduction, DType dtype);

/* One total per column. Each row joins it in turn, however the rows are split into blocks. */
BlockReduce *block_reduce_across(BlockReduction reduction, DType dtype);

#endif
