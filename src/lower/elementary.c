/* The elementary functions that have no vector form of their own. For float32 they are spelled in
 * those that have, which is 3 to 30 times as fast as a call of libm per element and stays within 6
 * ULP. The variant is the primitive, which float64 keeps. */
#include "lower/rules.h"

/* atan(r) = r + r^3 P(r^2) from 0 to 1, lowest power first, with the least relative error. */
static const double arctangent_terms[] = {-3.33331525e-01, 1.99937686e-01,  -1.42110243e-01,
                                          1.06658928e-01,  -7.55199343e-02, 4.32094261e-02,
                                          -1.63665209e-02, 2.92035984e-03};

/* Beyond this, 1 no longer changes a float32's square, which is still far from overflow. */
static const double large = 1e9;

static ValueId with_sign_of(Builder *b, ValueId size, ValueId x) {
  return binary(b, OP_COPY_SIGN, size, x);
}

/* The angle of the point (x, y). Two zeros or two infinities have no ratio. */
static ValueId angle_of(Builder *b, ValueId y, ValueId x) {
  ValueId rise = absolute(b, y);
  ValueId run = absolute(b, x);
  ValueId ratio = divide(b, minimum(b, rise, run), maximum(b, rise, run));
  ratio = choose(b, equal(b, rise, run), convert_like(b, is_positive(b, rise), ratio), ratio);
  ValueId squared = square(b, ratio);
  ValueId series = like(b, ratio, arctangent_terms[COUNT_OF(arctangent_terms) - 1]);
  for (int i = (int)COUNT_OF(arctangent_terms) - 2; i >= 0; i--)
    series = multiply_add(b, series, squared, like(b, ratio, arctangent_terms[i]));
  ValueId angle = multiply_add(b, multiply(b, series, squared), ratio, ratio);
  angle = choose(b, less(b, run, rise), subtract(b, like(b, angle, PI / 2), angle), angle);
  ValueId is_behind = is_negative(b, with_sign_of(b, like(b, x, 1), x));
  return with_sign_of(b, choose(b, is_behind, subtract(b, like(b, angle, PI), angle), angle), y);
}

/* The other side of a right triangle whose longest side is 1. */
static ValueId other_side(Builder *b, ValueId x) {
  return unary(b, OP_SQRT, multiply(b, complement(b, x), shift(b, x, 1)));
}

/* From the exponential of half of x, which overflows only where the result does. */
static ValueId hyperbolic(Builder *b, ValueId x, bool is_sine) {
  ValueId excess = unary(b, OP_EXPM1, scale(b, absolute(b, x), 0.5));
  ValueId growth = shift(b, excess, 1);
  ValueId decay = reciprocal(b, growth);
  ValueId half_growth = scale(b, growth, 0.5);
  ValueId half_decay = scale(b, decay, 0.5);
  if (!is_sine) return multiply_add(b, half_growth, growth, multiply(b, half_decay, decay));
  ValueId difference = multiply(b, excess, shift(b, decay, 1));
  return with_sign_of(b, multiply(b, difference, add(b, half_growth, half_decay)), x);
}

/* log(1 + excess), which for a large x is log(2 x). */
static ValueId hyperbolic_area(Builder *b, ValueId x, ValueId excess) {
  ValueId is_large = less(b, like(b, x, large), x);
  return add(b, unary(b, OP_LOG1P, choose(b, is_large, x, excess)),
             keep_where(b, is_large, like(b, x, log(2))));
}

static ValueId inverse_hyperbolic_sine(Builder *b, ValueId x) {
  ValueId size = absolute(b, x);
  ValueId squared = square(b, size);
  ValueId rest = divide(b, squared, shift(b, unary(b, OP_SQRT, shift(b, squared, 1)), 1));
  return with_sign_of(b, hyperbolic_area(b, size, add(b, size, rest)), x);
}

static ValueId inverse_hyperbolic_cosine(Builder *b, ValueId x) {
  ValueId above = shift(b, x, -1);
  ValueId excess =
      multiply_add(b, unary(b, OP_SQRT, above), unary(b, OP_SQRT, shift(b, x, 1)), above);
  return hyperbolic_area(b, x, excess);
}

static ValueId inverse_hyperbolic_tangent(Builder *b, ValueId x) {
  ValueId size = absolute(b, x);
  ValueId excess = divide(b, scale(b, size, 2), complement(b, size));
  return with_sign_of(b, scale(b, unary(b, OP_LOG1P, excess), 0.5), x);
}

ValueId lower_elementary(Builder *b) {
  if (result_dtype(b) == DTYPE_FLOAT64)
    return b->variant == OP_ATAN2 ? lower_binary(b) : lower_unary(b);
  ValueId x = argument_operand(b, 0);
  switch (b->variant) {
  case OP_TAN: return divide(b, unary(b, OP_SIN, x), unary(b, OP_COS, x));
  case OP_ASIN: return angle_of(b, x, other_side(b, x));
  case OP_ACOS: return angle_of(b, other_side(b, x), x);
  case OP_ATAN: return angle_of(b, x, like(b, x, 1));
  case OP_ATAN2: return angle_of(b, x, argument_operand(b, 1));
  case OP_SINH: return hyperbolic(b, x, true);
  case OP_COSH: return hyperbolic(b, x, false);
  case OP_ASINH: return inverse_hyperbolic_sine(b, x);
  case OP_ACOSH: return inverse_hyperbolic_cosine(b, x);
  default: return inverse_hyperbolic_tangent(b, x);
  }
}
