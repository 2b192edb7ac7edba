/* Elementary functions of float32 vectors. docs/vector-math.md has their error bounds.
 *
 * Each takes every float, and treats NaN, infinities, signed zeros and subnormals as C does. A
 * lane's result depends on that lane alone. Every rounding is spelled out (the build forbids
 * contraction), so any compiler gets the same bits from this source on one instruction set. */
#ifndef STATOR_KERNELS_VECTOR_MATH_H
#define STATOR_KERNELS_VECTOR_MATH_H

#include "kernels/coefficients.h"
#include "kernels/vector.h"

/* Added to a small float, this rounds it to a whole number, which the sum's low bits then hold. */
#define ROUNDER 0x1.8p23F

#define LOG2_E 0x1.715476p0F
/* The first part is short, so that its product with an exponent is exact. */
#define LN2_HIGH 0x1.62e4p-1F
#define LN2_LOW 0x1.7f7d1cp-20F

#define TERM_COUNT(terms) ((int)(sizeof(terms) / sizeof((terms)[0])))
#define POLYNOMIAL(x, terms) vector_polynomial(x, terms, TERM_COUNT(terms))

VECTOR_INLINE Vector vector_polynomial(Vector x, const float *terms, int count) {
  Vector sum = vector_splat(terms[count - 1]);
  VECTOR_UNROLL
  for (int i = count - 2; i >= 0; i--) sum = vector_fma(sum, x, vector_splat(terms[i]));
  return sum;
}

/* x * factor + addend, for a constant factor. */
VECTOR_INLINE Vector vector_fma_by(Vector x, float factor, Vector addend) {
  return vector_fma(x, vector_splat(factor), addend);
}

VECTOR_INLINE Mask vector_below(Vector x, float limit) {
  return vector_less(x, vector_splat(limit));
}

VECTOR_INLINE Mask vector_is(Vector x, float value) { return vector_equal(x, vector_splat(value)); }

/* ---- Exponentials ---- */

/* x = n * ln 2 + rest. `power` is 2^n while that is a normal float. */
typedef struct ExpParts {
  Vector n, rest, power;
} ExpParts;

VECTOR_INLINE ExpParts exp_split(Vector x) {
  Vector biased = vector_fma_by(x, LOG2_E, vector_splat(ROUNDER + 127));
  Vector n = biased - (ROUNDER + 127);
  Vector rest = vector_fma_by(n, -LN2_LOW, vector_fma_by(n, -LN2_HIGH, x));
  return (ExpParts){n, rest, (Vector)((VectorBits)biased << 23)};
}

VECTOR_INLINE Vector exp_up_to_89(Vector x) {
  ExpParts parts = exp_split(x);
  return vector_scale(mask_not(vector_below(x, -104)), POLYNOMIAL(parts.rest, exp_terms), parts.n);
}

VECTOR_INLINE Vector vector_exp(Vector x) { return exp_up_to_89(vector_min(vector_splat(89), x)); }

/* A cheaper exp for softmax, of x <= 0 or NaN. It gives 0 instead of a subnormal. */
VECTOR_INLINE Vector vector_exp_nonpositive(Vector x) {
  ExpParts parts = exp_split(x);
  Vector result = POLYNOMIAL(parts.rest, short_exp_terms) * parts.power;
  return vector_select(vector_below(x, -87.33F), vector_zero(), result);
}

VECTOR_INLINE Vector expm1_near_zero(Vector x) {
  return vector_fma(x * x, POLYNOMIAL(x, expm1_terms), x);
}

VECTOR_INLINE Vector vector_expm1(Vector x) {
  ExpParts parts = exp_split(vector_max(vector_splat(-20), vector_min(vector_splat(89), x)));
  Vector small = expm1_near_zero(parts.rest);
  /* Half of the result first, since 2^n itself may overflow. */
  Vector half_power = (Vector)((VectorBits)parts.power - (1U << 23));
  Vector large = vector_fma(half_power, small, half_power - 0.5F) * 2;
  return vector_copy_sign(vector_select(vector_is(parts.n, 0), small, large), x);
}

/* tanh x = t / (t + 2), where t = expm1(2x). */
VECTOR_INLINE Vector vector_tanh(Vector x) {
  Vector magnitude = vector_min(vector_splat(10), vector_absolute(x));
  ExpParts parts = exp_split(magnitude + magnitude);
  Vector t = vector_fma(parts.power, expm1_near_zero(parts.rest), parts.power - 1);
  return vector_copy_sign(t / (t + 2), x);
}

VECTOR_INLINE Vector vector_sigmoid(Vector x) {
  Vector decay = exp_up_to_89(-vector_absolute(x));
  return vector_select(vector_below(x, 0), decay, vector_splat(1)) / (decay + 1);
}

/* A piecewise polynomial, whose coefficients are looked up in registers. */
VECTOR_INLINE Vector vector_erf(Vector x) {
  Vector magnitude = vector_min(vector_splat(ERF_RANGE), vector_absolute(x));
  Vector piece = vector_fma_by(magnitude, 1 / ERF_PIECE_WIDTH, vector_splat(ROUNDER));
  Vector offset = vector_fma_by(piece - ROUNDER, -ERF_PIECE_WIDTH, magnitude);
  Vector sum = vector_lookup(erf_terms[TERM_COUNT(erf_terms) - 1], (VectorInt)piece);
  VECTOR_UNROLL
  for (int i = TERM_COUNT(erf_terms) - 2; i >= 0; i--) {
    sum = vector_fma(sum, offset, vector_lookup(erf_terms[i], (VectorInt)piece));
  }
  return vector_copy_sign(sum, x);
}

/* ---- Logarithms ---- */

/* x = 2^exponent * (1 + fraction), with 1 + fraction between the square roots of a half and of 2.
 * The fraction is always finite. The exponent of 0 is -inf, of inf is inf, and of the rest NaN. */
typedef struct LogParts {
  Vector exponent, fraction;
} LogParts;

VECTOR_INLINE LogParts log_split(Vector x) {
  const uint32_t root_of_half = 0x3f3504f3;
  Mask tiny = vector_below(x, 0x1p-126F);
  VectorBits shifted = (VectorBits)vector_select(tiny, x * 0x1p23F, x) - root_of_half;
  Vector exponent = __builtin_convertvector((VectorInt)shifted >> 23, Vector);
  exponent = vector_select(tiny, exponent - 23, exponent);
  exponent = vector_select(vector_below(x, INFINITY), exponent, x);
  exponent = vector_select(vector_is(x, 0), vector_splat(-INFINITY), exponent);
  exponent = vector_select(vector_below(x, 0), vector_splat(NAN), exponent);
  return (LogParts){exponent, (Vector)((shifted & 0x7fffffU) + root_of_half) - 1};
}

/* log x + correction, for a correction below x's relative precision. */
VECTOR_INLINE Vector log_corrected(Vector x, Vector correction) {
  LogParts parts = log_split(x);
  Vector f = parts.fraction;
  Vector low = vector_fma_by(parts.exponent, LN2_LOW, correction);
  low = vector_fma(f * f, POLYNOMIAL(f, log_terms), low);
  return vector_fma_by(parts.exponent, LN2_HIGH, f + low);
}

VECTOR_INLINE Vector vector_log(Vector x) { return log_corrected(x, vector_zero()); }

VECTOR_INLINE Vector vector_log1p(Vector x) {
  Vector sum = x + 1;
  Vector lost = (x - (sum - 1)) / sum;
  lost = vector_select(vector_unordered(lost, lost), vector_zero(), lost);
  return vector_copy_sign(log_corrected(sum, lost), x);
}

VECTOR_INLINE VectorDouble double_polynomial(VectorDouble x, const double *terms, int count) {
  const VectorDouble zero = {0};
  VectorDouble sum = zero + terms[count - 1];
  VECTOR_UNROLL
  for (int i = count - 2; i >= 0; i--) sum = vector_fma_double(sum, x, zero + terms[i]);
  return sum;
}

/* log2(2^exponent * (1 + fraction)) */
VECTOR_INLINE VectorDouble double_log2(VectorDouble exponent, VectorDouble fraction) {
  VectorDouble s = fraction / (fraction + 2);
  return vector_fma_double(s, double_polynomial(s * s, log2_terms, TERM_COUNT(log2_terms)),
                           exponent);
}

VECTOR_INLINE VectorDouble double_exp2_near_zero(VectorDouble x) {
  return double_polynomial(x, exp2_terms, TERM_COUNT(exp2_terms));
}

/* 2^(y * log2 x) for x >= 0. It works in float64, so that powers such as 10^3 come out exact. */
VECTOR_INLINE Vector power_of_magnitude(Vector x, Vector y) {
  LogParts parts = log_split(x);
  VectorWide exponent = vector_widen(parts.exponent), fraction = vector_widen(parts.fraction);
  VectorWide logarithm = vector_widen(y);
  logarithm.low *= double_log2(exponent.low, fraction.low);
  logarithm.high *= double_log2(exponent.high, fraction.high);

  Vector n = (vector_narrow(logarithm) + ROUNDER) - ROUNDER;
  VectorWide whole = vector_widen(n);
  Vector mantissa = vector_narrow((VectorWide){double_exp2_near_zero(logarithm.low - whole.low),
                                               double_exp2_near_zero(logarithm.high - whole.high)});
  Vector result = vector_scale(mask_not(vector_below(n, -151)), mantissa, n);
  return vector_select(vector_less(vector_splat(129), n), vector_splat(INFINITY), result);
}

VECTOR_INLINE Vector vector_power(Vector x, Vector y) {
  Vector magnitude = vector_absolute(x);
  Vector result = power_of_magnitude(magnitude, y);
  result = vector_select(vector_is(y, 0) | vector_is(magnitude, 1), vector_splat(1), result);

  Mask whole = vector_equal(vector_truncate(y), y);
  Mask odd = whole & mask_not(vector_equal(vector_truncate(y * 0.5F), y * 0.5F));
  Mask negative = vector_below(x, 0) & vector_below(magnitude, INFINITY);
  result = vector_select(odd, vector_copy_sign(result, x), result);
  return vector_select(negative & mask_not(whole), vector_splat(NAN), result);
}

/* ---- Sine and cosine ---- */

/* Out of line, so that the rare call does not cost the loop around it its registers. */
static __attribute__((noinline, cold, unused)) Vector sine_by_libm(Vector x, uint32_t quarters) {
  return vector_map(x, quarters ? cosf : sinf);
}

/* sin(x + quarters * pi / 2), for 0 or 1 quarters. Three floats of pi / 2 reduce an argument up to
 * 2^19 closely enough; libm has the hundreds of bits that a greater one needs. */
VECTOR_INLINE Vector sine_shifted(Vector x, uint32_t quarters) {
  Vector magnitude = vector_absolute(x);
  Vector quadrant = vector_fma_by(magnitude, 0x1.45f306p-1F, vector_splat(ROUNDER));
  Vector n = quadrant - ROUNDER;
  Vector r = vector_fma_by(n, -0x1.921fb6p0F, magnitude);
  r = vector_fma_by(n, 0x1.777a5cp-25F, r);
  r = vector_fma_by(n, 0x1.ee59dap-50F, r);

  Vector square = r * r;
  Vector sine = vector_fma(r * square, POLYNOMIAL(square, sin_terms), r);
  VectorBits turns = (VectorBits)quadrant + quarters;
  Mask even = vector_is((Vector)(turns << 30 & 0x40000000U), 0);
  Vector result = vector_select(even, sine, POLYNOMIAL(square, cos_terms));
  VectorBits sign = quarters ? turns << 30 : turns << 30 ^ (VectorBits)x;
  result = (Vector)((VectorBits)result ^ (sign & 0x80000000U));

  Mask huge = vector_less(vector_splat(0x1p19F), magnitude);
  return mask_any(huge) ? vector_select(huge, sine_by_libm(x, quarters), result) : result;
}

VECTOR_INLINE Vector vector_sin(Vector x) { return sine_shifted(x, 0); }

VECTOR_INLINE Vector vector_cos(Vector x) { return sine_shifted(x, 1); }

#endif
