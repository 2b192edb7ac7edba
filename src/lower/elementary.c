/* The elementary functions that have no vector form of their own. For float32 they are spelled in
 * those that have, which is 3 to 30 times as fast as a call of libm per element and stays within 6
 * ULP. The variant is the primitive, which float64 keeps for all but the angles. */
#include "lower/rules.h"

/* atan(r) = r + r^3 P(r^2) from 0 to 1, lowest power first, with the least relative error. */
static const double arctangent_terms[] = {-3.33331525e-01, 1.99937686e-01,  -1.42110243e-01,
                                          1.06658928e-01,  -7.55199343e-02, 4.32094261e-02,
                                          -1.63665209e-02, 2.92035984e-03};

/* The same for float64, by interpolation at Chebyshev's nodes. */
static const double wide_arctangent_terms[] = {
    -0.3333333333333333,    0.19999999999999554,  -0.14285714285648404,   0.11111111107234799,
    -0.09090908969557403,   0.07692305354678655,  -0.06666636435777692,   0.05882074956371294,
    -0.05261265735709454,   0.04752086773576656,  -0.04308119655330471,   0.03872640214042632,
    -0.033750132001619734,  0.027567942297344678, -0.020238706986393514,  0.012756172907694298,
    -0.006575683344151699,  0.002622977891906089, -0.0007518472526973822, 0.0001368724853148122,
    -1.1832505417555692e-05};

/* erfc(x) exp(x^2) (1 + 2x) = 1 + P((x - 2) / (x + 2)), up to where a float32 result is 0. */
static const double error_range = 10.1;
static const double error_terms[] = {
    2.76978403e-01,  -9.27638412e-02, -1.66031420e-01, 1.64053723e-01,  -5.42053841e-02,
    -8.05456284e-03, 8.63691047e-03,  1.30894373e-03,  -1.23656308e-03, -4.02299600e-04};

/* Beyond this, 1 no longer changes a float32's square, which is still far from overflow. */
static const double large = 1e9;

static ValueId with_sign_of(Builder *b, ValueId size, ValueId x) {
  return binary(b, OP_COPY_SIGN, size, x);
}

static ValueId polynomial(Builder *b, ValueId x, const double *terms, int count) {
  ValueId sum = like(b, x, terms[count - 1]);
  for (int i = count - 2; i >= 0; i--) sum = multiply_add(b, sum, x, like(b, x, terms[i]));
  return sum;
}

#define POLYNOMIAL(b, x, terms) polynomial(b, x, terms, (int)COUNT_OF(terms))

/* The angle of the point (x, y). Two zeros or two infinities have no ratio. */
static ValueId angle_of(Builder *b, ValueId y, ValueId x) {
  ValueId rise = absolute(b, y);
  ValueId run = absolute(b, x);
  ValueId ratio = divide(b, minimum(b, rise, run), maximum(b, rise, run));
  ratio = choose(b, equal(b, rise, run), convert_like(b, is_positive(b, rise), ratio), ratio);
  ValueId squared = square(b, ratio);
  ValueId series = result_dtype(b) == DTYPE_FLOAT64 ? POLYNOMIAL(b, squared, wide_arctangent_terms)
                                                    : POLYNOMIAL(b, squared, arctangent_terms);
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

/* The exponential would magnify the rounding of the square, so what that loses is put back. */
static ValueId complementary_error(Builder *b, ValueId x) {
  ValueId size = minimum(b, absolute(b, x), like(b, x, error_range));
  ValueId series = POLYNOMIAL(b, divide(b, shift(b, size, -2), shift(b, size, 2)), error_terms);
  ValueId scaled = divide(b, shift(b, series, 1), shift(b, scale(b, size, 2), 1));
  ValueId squared = square(b, size);
  ValueId lost = multiply_add(b, negate(b, size), size, squared);
  ValueId tail =
      multiply(b, multiply_add(b, scaled, lost, scaled), unary(b, OP_EXP, negate(b, squared)));
  return choose(b, is_negative(b, x), subtract(b, like(b, x, 2), tail), tail);
}

ValueId lower_elementary(Builder *b) {
  Op op = b->variant;
  bool is_angle = op == OP_ASIN || op == OP_ACOS || op == OP_ATAN || op == OP_ATAN2;
  if (result_dtype(b) == DTYPE_FLOAT64 && !is_angle) return lower_unary(b);
  ValueId x = argument_operand(b, 0);
  switch (op) {
  case OP_ERFC: return complementary_error(b, x);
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
