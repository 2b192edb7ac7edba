/* Arithmetic, comparisons and logic, element by element. */
#include "lower/rules.h"

static bool is_result_floating(const Builder *b) { return dtype_is_floating(result_dtype(b)); }

ValueId lower_unary(Builder *b) { return unary(b, b->variant, argument_operand(b, 0)); }

ValueId lower_binary(Builder *b) {
  return binary(b, b->variant, argument_operand(b, 0), argument_operand(b, 1));
}

/* Sums and products */

/* x * the scalar at `position`, which is often absent or 1. */
static ValueId weighted(Builder *b, ValueId x, int position) {
  if (!argument_given(b, position) || argument_is_number(b, position, 1)) return x;
  return multiply(b, argument_scalar(b, position), x);
}

ValueId lower_add(Builder *b) {
  int first = (b->variant & SWAPPED) ? 1 : 0;
  Op op = b->variant & ~SWAPPED;
  ValueId x = argument_operand(b, first);
  ValueId y = argument_operand(b, 1 - first);
  if (!argument_given(b, 2) || argument_is_number(b, 2, 1)) return binary(b, op, x, y);
  ValueId alpha = widen(b, argument_scalar_as(b, 2, result_dtype(b)));
  return multiply_add(b, y, op == OP_SUBTRACT ? negate(b, alpha) : alpha, x);
}

static bool has_single_factor(Builder *b) {
  const Type *type = argument_eager_type(b, 1);
  return is_one(b, shape_count(b, shape_from(type->sizes, type->rank)));
}

/* Eager does not round a single multiplier or divisor to a half type. */
static ValueId factor(Builder *b) {
  if (!is_half(result_dtype(b)) || !has_single_factor(b)) return argument_operand(b, 1);
  return argument_tensor_as(b, 1, DTYPE_FLOAT32);
}

ValueId lower_multiply(Builder *b) { return multiply(b, argument_operand(b, 0), factor(b)); }

ValueId lower_add_product(Builder *b) {
  ValueId product =
      binary(b, b->variant, weighted(b, argument_operand(b, 1), 3), argument_operand(b, 2));
  return add(b, argument_operand(b, 0), product);
}

/* Measured from the nearer end, so that both ends are exact. */
ValueId lower_lerp(Builder *b) {
  ValueId start = argument_operand(b, 0);
  ValueId end = argument_operand(b, 1);
  ValueId weight = argument_parameter(b, 2, start);
  ValueId span = subtract(b, end, start);
  if (argument_is_constant_number(b, 2)) {
    if (fabs(argument_real(b, 2)) < 0.5) return multiply_add(b, weight, span, start);
    return multiply_add(b, shift(b, weight, -1), span, end);
  }
  ValueId is_near = less(b, absolute(b, weight), like(b, weight, 0.5));
  return multiply_add(b, choose(b, is_near, weight, shift(b, weight, -1)), span,
                      choose(b, is_near, start, end));
}

/* Division */

static void require_divisor(Builder *b, ValueId divisor) {
  if (is_floating(b, divisor) || argument_is_constant_number(b, 1)) return;
  build_require(b, truth(b, divisor), "integer division by zero");
}

/* Whether C's remainder has the wrong sign for Python's. */
static ValueId crosses_zero(Builder *b, ValueId remainder, ValueId divisor) {
  ValueId differs = binary(b, OP_XOR, is_negative(b, remainder), is_negative(b, divisor));
  return both(b, truth(b, remainder), differs);
}

ValueId rule_floor_divide(Builder *b, ValueId x, ValueId y) {
  ValueId remainder = binary(b, OP_REMAINDER, x, y);
  ValueId borrow = convert_like(b, crosses_zero(b, remainder, y), x);
  if (!is_floating(b, x)) return subtract(b, binary(b, OP_QUOTIENT, x, y), borrow);
  ValueId plain = divide(b, x, y);
  ValueId nearly = subtract(b, divide(b, subtract(b, x, remainder), y), borrow);
  ValueId whole = unary(b, OP_FLOOR, nearly);
  ValueId falls_short = less(b, like(b, whole, 0.5), subtract(b, nearly, whole));
  whole = choose(b, falls_short, shift(b, whole, 1), whole);
  whole = choose(b, equals(b, nearly, 0), binary(b, OP_COPY_SIGN, nearly, plain), whole);
  return choose(b, equals(b, y, 0), plain, whole);
}

ValueId lower_floor_divide(Builder *b) {
  ValueId divisor = factor(b);
  require_divisor(b, divisor);
  return rule_floor_divide(b, argument_operand(b, 0), divisor);
}

ValueId lower_divide(Builder *b) {
  if (argument_is_string(b, 2, "floor")) return lower_floor_divide(b);
  ValueId x = argument_operand(b, 0);
  ValueId divisor = factor(b);
  if (!argument_given(b, 2)) return divide(b, x, divisor);
  require_divisor(b, divisor);
  if (!is_result_floating(b)) return binary(b, OP_QUOTIENT, x, divisor);
  ValueId quotient = divide(b, x, divisor);
  return unary(b, OP_TRUNCATE, has_single_factor(b) ? quotient : result_round(b, quotient));
}

ValueId lower_fmod(Builder *b) {
  ValueId divisor = argument_operand(b, 1);
  require_divisor(b, divisor);
  return binary(b, OP_REMAINDER, argument_operand(b, 0), divisor);
}

ValueId lower_remainder(Builder *b) {
  ValueId remainder = lower_fmod(b);
  ValueId divisor = argument_operand(b, 1);
  return choose(b, crosses_zero(b, remainder, divisor), add(b, remainder, divisor), remainder);
}

ValueId lower_reciprocal(Builder *b) { return reciprocal(b, argument_operand(b, 0)); }

ValueId lower_reciprocal_root(Builder *b) { return reciprocal_root(b, argument_operand(b, 0)); }

/* Powers */

static ValueId power_by_squaring(Builder *b, ValueId x, uint64_t exponent) {
  ValueId product = NO_VALUE;
  for (; exponent > 0; exponent >>= 1U) {
    if (exponent & 1U) product = product == NO_VALUE ? x : multiply(b, product, x);
    if (exponent > 1) x = square(b, x);
  }
  return product == NO_VALUE ? like(b, x, 1) : product;
}

/* Up to this exponent, products stay within a few roundings of `pow` and its range. */
enum { LARGEST_EXPANDED_EXPONENT = 4 };

ValueId rule_power(Builder *b, ValueId x, double exponent) {
  double size = fabs(exponent);
  if (!(size <= LARGEST_EXPANDED_EXPONENT) || 2 * size != floor(2 * size))
    return binary(b, OP_POWER, x, like(b, x, exponent));
  uint64_t whole = (uint64_t)size;
  if (size == 0.5 || size == (double)whole) {
    ValueId power = size == 0.5 ? unary(b, OP_SQRT, x) : power_by_squaring(b, x, whole);
    return exponent < 0 ? reciprocal(b, power) : power;
  }
  /* `pow` takes minus zero and minus infinity as positive. Both forms leave of these only minus
   * zero, whose root is itself. */
  ValueId base = exponent < 0 ? reciprocal(b, shift(b, x, 0))
                              : choose(b, equals(b, x, -INFINITY), like(b, x, INFINITY), x);
  ValueId power = multiply(b, power_by_squaring(b, base, whole), unary(b, OP_SQRT, base));
  return whole % 2 == 0 ? absolute(b, power) : power;
}

ValueId lower_power(Builder *b) {
  ValueId x = argument_operand(b, 0);
  if (argument_is_constant_number(b, 1)) {
    /* For float16 alone eager takes no square root, which differs at minus zero and infinity. */
    if (result_dtype(b) == DTYPE_FLOAT16 && fabs(argument_real(b, 1)) == 0.5)
      return binary(b, OP_POWER, x, like(b, x, argument_real(b, 1)));
    if (is_result_floating(b)) return rule_power(b, x, argument_real(b, 1));
    int64_t exponent = argument_whole(b, 1);
    return exponent < 0 ? decline(b) : power_by_squaring(b, x, exponent);
  }
  if (argument_eager_type(b, 1)->is_number && !is_result_floating(b))
    build_require(b, invert(b, is_negative(b, argument_tensor_as(b, 1, DTYPE_INT64))),
                  "an integer to a negative power");
  if (result_dtype(b) == DTYPE_BOOL) return decline(b);
  return binary(b, OP_POWER, x, argument_operand(b, 1));
}

ValueId lower_square(Builder *b) { return square(b, argument_operand(b, 0)); }

/* Comparisons and logic */

ValueId lower_compare(Builder *b) {
  DType dtype = argument_common_dtype(b, 0, 1);
  int first = (b->variant & SWAPPED) ? 1 : 0;
  return binary(b, b->variant & ~SWAPPED, argument_tensor_as(b, first, dtype),
                argument_tensor_as(b, 1 - first, dtype));
}

ValueId lower_is_nan(Builder *b) { return is_nan(b, argument_tensor(b, 0)); }

/* The variant is the sign sought, or 0 for either. */
ValueId lower_is_infinite(Builder *b) {
  ValueId x = argument_tensor(b, 0);
  if (!is_floating(b, x)) return zeros(b, DTYPE_BOOL, shape_of(b, x));
  return b->variant == 0 ? is_infinite(b, x) : equals(b, x, b->variant * (double)INFINITY);
}

ValueId lower_sign_bit(Builder *b) {
  ValueId x = argument_tensor(b, 0);
  return is_negative(b, is_floating(b, x) ? binary(b, OP_COPY_SIGN, like(b, x, 1), x) : x);
}

ValueId lower_where(Builder *b) {
  return choose(b, argument_tensor_as(b, 0, DTYPE_BOOL), argument_tensor_as(b, 1, result_dtype(b)),
                argument_tensor_as(b, 2, result_dtype(b)));
}

ValueId lower_masked_fill(Builder *b) {
  return choose(b, argument_tensor(b, 1), argument_scalar_as(b, 2, result_dtype(b)),
                argument_tensor(b, 0));
}

/* Bounds and signs */

static ValueId bounded(Builder *b, Op op, ValueId x, int position) {
  if (!argument_given(b, position)) return x;
  if (argument_is_constant_number(b, position) && !is_result_floating(b)) {
    double bound = argument_real(b, position);
    if (bound < (double)build_lowest(result_dtype(b)).integer.hint ||
        bound > (double)build_highest(result_dtype(b)).integer.hint)
      return decline(b);
  }
  if (!argument_eager_type(b, position)->is_number)
    return binary(b, op, argument_operand(b, position), x);
  return binary(b, op, argument_scalar_as(b, position, result_dtype(b)), x);
}

ValueId lower_clamp(Builder *b) {
  return bounded(b, OP_MINIMUM, bounded(b, OP_MAXIMUM, argument_operand(b, 0), 1), 2);
}

ValueId lower_clamp_side(Builder *b) { return bounded(b, b->variant, argument_operand(b, 0), 1); }

ValueId lower_extreme_ignoring_nan(Builder *b) {
  ValueId x = argument_operand(b, 0);
  ValueId y = argument_operand(b, 1);
  return binary(b, b->variant, choose(b, is_nan(b, x), y, x), choose(b, is_nan(b, y), x, y));
}

ValueId lower_sign(Builder *b) {
  ValueId x = argument_operand(b, 0);
  if (dtype_of(b, x) == DTYPE_BOOL) return x;
  return subtract(b, convert_like(b, is_positive(b, x), x), convert_like(b, is_negative(b, x), x));
}

ValueId lower_heaviside(Builder *b) {
  ValueId x = argument_operand(b, 0);
  return choose(b, equals(b, x, 0), argument_operand(b, 1), convert_like(b, is_positive(b, x), x));
}

ValueId lower_nan_to_num(Builder *b) {
  ValueId x = argument_operand(b, 0);
  if (!is_floating(b, x)) return x;
  double limit = build_largest_finite(result_dtype(b));
  ValueId y = choose(b, is_nan(b, x), like(b, x, argument_real_or(b, 1, 0)), x);
  y = choose(b, equals(b, x, INFINITY), like(b, x, argument_real_or(b, 2, limit)), y);
  return choose(b, equals(b, x, -INFINITY), like(b, x, argument_real_or(b, 3, -limit)), y);
}

/* Rounding */

ValueId lower_round(Builder *b) {
  ValueId x = argument_operand(b, 0);
  return is_floating(b, x) ? unary(b, b->variant, x) : x;
}

ValueId lower_round_decimals(Builder *b) {
  ValueId x = argument_operand(b, 0);
  double decimals = argument_real(b, 1);
  if (decimals == 0) return is_floating(b, x) ? unary(b, OP_ROUND, x) : x;
  ValueId unit = like(b, x, pow(10, fabs(decimals)));
  if (decimals < 0) return multiply(b, unary(b, OP_ROUND, divide(b, x, unit)), unit);
  return divide(b, unary(b, OP_ROUND, multiply(b, x, unit)), unit);
}

ValueId lower_fraction(Builder *b) {
  ValueId x = argument_operand(b, 0);
  return subtract(b, x, unary(b, OP_TRUNCATE, x));
}

ValueId lower_assert(Builder *b) {
  const Argument *message = argument_at(b, 1);
  build_require(b, argument_tensor_as(b, 0, DTYPE_BOOL),
                message->kind == ARGUMENT_STRING ? message->string : "an assertion failed");
  return NO_VALUE;
}
