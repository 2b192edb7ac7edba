/* Mathematical functions that are short formulas over the primitive ones. */
#include "lower/rules.h"

/* The variant is the base. Programs take the floor of these, so a power of the base is exact. */
ValueId lower_logarithm(Builder *b) {
  ValueId x = build_convert(b, argument_operand(b, 0), DTYPE_FLOAT64);
  ValueId y = divide(b, unary(b, OP_LOG, x), like(b, x, log(b->variant)));
  if (result_dtype(b) != DTYPE_FLOAT64) return build_convert(b, y, DTYPE_FLOAT32);
  ValueId whole = unary(b, OP_ROUND, y);
  return choose(b, equal(b, binary(b, OP_POWER, like(b, x, b->variant), whole), x), whole, y);
}

static ValueId two_to_the(Builder *b, ValueId x) { return binary(b, OP_POWER, like(b, x, 2), x); }

ValueId lower_exp2(Builder *b) { return two_to_the(b, argument_operand(b, 0)); }

ValueId lower_ldexp(Builder *b) {
  ValueId power = two_to_the(b, argument_tensor_as(b, 1, DTYPE_FLOAT64));
  return result_round(b, multiply(b, argument_tensor_as(b, 0, DTYPE_FLOAT64), power));
}

/* In the base whose natural logarithm is `unit`. Equal infinities have no difference. */
static ValueId log_add_exp(Builder *b, ValueId x, ValueId y, double unit) {
  ValueId gap = zero_where(b, equal(b, x, y), absolute(b, subtract(b, x, y)));
  ValueId excess = unary(b, OP_LOG1P, unary(b, OP_EXP, scale(b, gap, -unit)));
  return multiply_add(b, excess, like(b, excess, 1 / unit), maximum(b, x, y));
}

ValueId rule_log_add_exp(Builder *b, ValueId x, ValueId y) { return log_add_exp(b, x, y, 1); }

/* The variant is the base, or 0 for e. */
ValueId lower_log_add_exp(Builder *b) {
  double unit = b->variant == 0 ? 1 : log(b->variant);
  return log_add_exp(b, argument_operand(b, 0), argument_operand(b, 1), unit);
}

ValueId lower_times_logarithm(Builder *b) {
  ValueId x = argument_operand(b, 0);
  ValueId y = argument_operand(b, 1);
  ValueId vanishes = both(b, equals(b, x, 0), equal(b, y, y));
  return zero_where(b, vanishes, multiply(b, x, unary(b, b->variant, y)));
}

ValueId lower_entropy(Builder *b) {
  ValueId x = argument_operand(b, 0);
  ValueId y = zero_where(b, equals(b, x, 0), negate(b, multiply(b, x, unary(b, OP_LOG, x))));
  return choose(b, is_negative(b, x), like(b, x, -INFINITY), y);
}

ValueId lower_logit(Builder *b) {
  ValueId x = argument_operand(b, 0);
  if (argument_real_or(b, 1, -1) >= 0) {
    if (argument_real(b, 1) > 0.5) return decline(b);
    ValueId low = like(b, x, argument_real(b, 1));
    x = clamp(b, x, low, complement(b, low));
  }
  return unary(b, OP_LOG, divide(b, x, complement(b, x)));
}

/* Scaled by the longer side, so that no square overflows. */
ValueId lower_hypot(Builder *b) {
  ValueId x = absolute(b, argument_operand(b, 0));
  ValueId y = absolute(b, argument_operand(b, 1));
  ValueId longer = maximum(b, x, y);
  ValueId ratio = zero_where(b, equals(b, longer, 0), divide(b, minimum(b, x, y), longer));
  ValueId length = multiply(b, longer, unary(b, OP_SQRT, shift(b, square(b, ratio), 1)));
  ValueId is_endless = either(b, equals(b, x, INFINITY), equals(b, y, INFINITY));
  return choose(b, is_endless, like(b, length, INFINITY), length);
}

/* The variant is the constant factor of the argument, in half turns, or 0 for none. */
ValueId lower_sinc(Builder *b) {
  ValueId x = argument_operand(b, 0);
  ValueId angle = b->variant == 0 ? x : scale(b, x, PI * b->variant);
  ValueId ratio = divide(b, unary(b, OP_SIN, angle), angle);
  if (b->variant == 0) ratio = zero_where(b, is_infinite(b, x), ratio);
  return choose(b, equals(b, x, 0), like(b, x, 1), ratio);
}

ValueId lower_angle(Builder *b) {
  ValueId x = argument_operand(b, 0);
  return choose(b, is_nan(b, x), x, keep_where(b, is_negative(b, x), like(b, x, PI)));
}

ValueId lower_to_radians(Builder *b) { return scale(b, argument_operand(b, 0), PI / 180); }

ValueId lower_to_degrees(Builder *b) { return scale(b, argument_operand(b, 0), 180 / PI); }

ValueId lower_multivariate_log_gamma(Builder *b) {
  ValueId x = argument_operand(b, 0);
  Size order = argument_length(b, 1);
  int last = rank_of(b, x);
  ValueId steps = scale(b, convert_like(b, count_up(b, order), x), -0.5);
  ValueId points = result_round(b, add(b, build_unsqueeze(b, x, last), steps));
  ValueId terms = result_round(b, unary(b, OP_LGAMMA, points));
  ValueId total = result_round(b, sum(b, terms, axis_bit(last)));
  double pairs = argument_real(b, 1) * (argument_real(b, 1) - 1) / 2;
  return result_reshape(b, 0, add(b, total, result_round(b, like(b, total, pairs * log(PI) / 2))));
}
