/* The arithmetic of the pointwise primitives.
 *
 * Reals are computed in double. Rounding that to float32 gives exactly the float32 result for the
 * operations that IEEE 754 defines, except the fused multiply-add, and very nearly the best one for
 * the rest. Integers are computed modulo 2^64, and storing them wraps them to their own width. */
#include <limits.h>
#include <math.h>

#include "ir/element.h"

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }

static double log_gamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign); /* lgamma writes to a global */
}

static double (*const REAL_FUNCTIONS[OP_COUNT])(double) = {
    [OP_ABSOLUTE] = fabs,   [OP_FLOOR] = floor,      [OP_CEIL] = ceil,   [OP_TRUNCATE] = trunc,
    [OP_ROUND] = nearbyint, [OP_SQRT] = sqrt,        [OP_EXP] = exp,     [OP_EXPM1] = expm1,
    [OP_LOG] = log,         [OP_LOG1P] = log1p,      [OP_TANH] = tanh,   [OP_SIGMOID] = sigmoid,
    [OP_ERF] = erf,         [OP_ERFC] = erfc,        [OP_SIN] = sin,     [OP_COS] = cos,
    [OP_TAN] = tan,         [OP_ASIN] = asin,        [OP_ACOS] = acos,   [OP_ATAN] = atan,
    [OP_SINH] = sinh,       [OP_COSH] = cosh,        [OP_ASINH] = asinh, [OP_ACOSH] = acosh,
    [OP_ATANH] = atanh,     [OP_LGAMMA] = log_gamma,
};

static double apply_to_reals(Op op, DType dtype, const Element *operands) {
  double a = operands[0].real;
  if (op == OP_NEGATE) return -a;
  if (REAL_FUNCTIONS[op]) return REAL_FUNCTIONS[op](a);
  double b = operands[1].real;
  switch (op) {
  case OP_ADD: return a + b;
  case OP_SUBTRACT: return a - b;
  case OP_MULTIPLY: return a * b;
  case OP_DIVIDE: return a / b;
  case OP_REMAINDER: return fmod(a, b);
  case OP_POWER: return pow(a, b);
  case OP_MAXIMUM: return a > b || isnan(a) ? a : b;
  case OP_MINIMUM: return a < b || isnan(a) ? a : b;
  case OP_COPY_SIGN: return copysign(a, b);
  case OP_ATAN2: return atan2(a, b);
  case OP_MULTIPLY_ADD:
    if (dtype == DTYPE_FLOAT64) return fma(a, b, operands[2].real);
    return fmaf((float)a, (float)b, (float)operands[2].real);
  default: return NAN;
  }
}

static int64_t wrapping_negate(int64_t a) { return (int64_t)(0 - (uint64_t)a); }

/* A negative power is a fraction, which goes towards zero. */
static int64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0) {
    if (base != 1 && base != -1) return 0;
    return exponent % 2 ? base : 1;
  }
  uint64_t power = 1;
  for (uint64_t square = (uint64_t)base; exponent > 0; exponent /= 2, square *= square) {
    if (exponent % 2) power *= square;
  }
  return (int64_t)power;
}

static int64_t shift(Op op, DType dtype, int64_t a, int64_t count) {
  bool shifts_all_out = count < 0 || count >= (int64_t)dtype_bytes(dtype) * CHAR_BIT;
  if (op == OP_SHIFT_LEFT) return shifts_all_out ? 0 : (int64_t)((uint64_t)a << count);
  return a >> (shifts_all_out ? 63 : count);
}

static int64_t divide(Op op, int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (op == OP_REMAINDER) return b == -1 ? 0 : a % b;
  return b == -1 ? wrapping_negate(a) : a / b;
}

static int64_t apply_to_integers(Op op, DType dtype, const Element *operands) {
  int64_t a = operands[0].integer;
  switch (op) {
  case OP_NEGATE: return wrapping_negate(a);
  case OP_ABSOLUTE: return a < 0 ? wrapping_negate(a) : a;
  case OP_NOT: return dtype == DTYPE_BOOL ? !a : ~a;
  default: break;
  }
  int64_t b = operands[1].integer;
  switch (op) {
  case OP_ADD: return (int64_t)((uint64_t)a + (uint64_t)b);
  case OP_SUBTRACT: return (int64_t)((uint64_t)a - (uint64_t)b);
  case OP_MULTIPLY: return (int64_t)((uint64_t)a * (uint64_t)b);
  case OP_QUOTIENT:
  case OP_REMAINDER: return divide(op, a, b);
  case OP_POWER: return integer_power(a, b);
  case OP_MAXIMUM: return a > b ? a : b;
  case OP_MINIMUM: return a < b ? a : b;
  case OP_AND: return a & b;
  case OP_OR: return a | b;
  case OP_XOR: return a ^ b;
  case OP_SHIFT_LEFT:
  case OP_SHIFT_RIGHT: return shift(op, dtype, a, b);
  default: return 0;
  }
}

static bool compare(Op op, DType dtype, Element a, Element b) {
  bool is_less = dtype_is_floating(dtype) ? a.real < b.real : a.integer < b.integer;
  bool is_equal = dtype_is_floating(dtype) ? a.real == b.real : a.integer == b.integer;
  switch (op) {
  case OP_EQUAL: return is_equal;
  case OP_NOT_EQUAL: return !is_equal;
  case OP_LESS: return is_less;
  default: return is_less || is_equal;
  }
}

Element element_apply(Op op, DType dtype, const Element *operands) {
  if (op_info(op)->flags & OP_COMPARES) {
    return (Element){.integer = compare(op, dtype, operands[0], operands[1])};
  }
  if (dtype_is_floating(dtype)) return (Element){.real = apply_to_reals(op, dtype, operands)};
  return (Element){.integer = apply_to_integers(op, dtype, operands)};
}
