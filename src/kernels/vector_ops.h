/* Completes the float32 operations of block.h, so that each is a function vector_<name>. The block
 * primitives and emitted code both call these, and so agree to the bit. */
#ifndef STATOR_KERNELS_VECTOR_OPS_H
#define STATOR_KERNELS_VECTOR_OPS_H

#include "kernels/vector_math.h"

VECTOR_INLINE Vector vector_negate(Vector x) { return -x; }
VECTOR_INLINE Vector vector_subtract(Vector a, Vector b) { return a - b; }
VECTOR_INLINE Vector vector_multiply(Vector a, Vector b) { return a * b; }
VECTOR_INLINE Vector vector_divide(Vector a, Vector b) { return a / b; }
VECTOR_INLINE Mask vector_not_equal(Vector a, Vector b) { return mask_not(vector_equal(a, b)); }

VECTOR_INLINE Vector vector_multiply_add(Vector a, Vector b, Vector c) {
  return vector_fma(a, b, c);
}

VECTOR_INLINE Vector vector_from_mask(Mask mask) {
  return vector_select(mask, vector_splat(1), vector_zero());
}

VECTOR_INLINE Mask mask_splat(bool value) { return mask_first(value ? VECTOR_LANES : 0); }

/* ---- The rarer functions, from libm ---- */

VECTOR_INLINE Vector vector_map_pairs(Vector a, Vector b, float (*function)(float, float)) {
  volatile Vector lanes[] = {a, b}; /* as in `vector_map` */
  volatile float *first = (volatile float *)&lanes[0], *second = (volatile float *)&lanes[1];
  for (int lane = 0; lane < VECTOR_LANES; lane++) first[lane] = function(first[lane], second[lane]);
  return lanes[0];
}

/* Exact. A quotient below 2^23 is truncated at most one too high, by its rounding up to a whole
 * number, and with the right one the fused multiply-add has nothing to round. */
VECTOR_INLINE Vector vector_remainder(Vector a, Vector b) {
  Vector dividend = vector_absolute(a), divisor = vector_absolute(b);
  Vector quotient = vector_truncate(dividend / divisor);
  Vector rest = vector_fma(-quotient, divisor, dividend);
  rest = vector_select(vector_below(rest, 0), vector_fma(1 - quotient, divisor, dividend), rest);
  rest = vector_copy_sign(rest, a);
  Mask is_hard =
      mask_not(vector_below(quotient + 0 * divisor, 0x1p23F)); /* or an infinite divisor */
  return mask_any(is_hard) ? vector_select(is_hard, vector_map_pairs(a, b, fmodf), rest) : rest;
}

/* lgammaf itself writes a global. */
static inline float reentrant_lgammaf(float x) {
  int sign = 0;
  return lgammaf_r(x, &sign);
}

VECTOR_INLINE Vector vector_atan2(Vector a, Vector b) { return vector_map_pairs(a, b, atan2f); }
VECTOR_INLINE Vector vector_erfc(Vector x) { return vector_map(x, erfcf); }
VECTOR_INLINE Vector vector_tan(Vector x) { return vector_map(x, tanf); }
VECTOR_INLINE Vector vector_asin(Vector x) { return vector_map(x, asinf); }
VECTOR_INLINE Vector vector_acos(Vector x) { return vector_map(x, acosf); }
VECTOR_INLINE Vector vector_atan(Vector x) { return vector_map(x, atanf); }
VECTOR_INLINE Vector vector_sinh(Vector x) { return vector_map(x, sinhf); }
VECTOR_INLINE Vector vector_cosh(Vector x) { return vector_map(x, coshf); }
VECTOR_INLINE Vector vector_asinh(Vector x) { return vector_map(x, asinhf); }
VECTOR_INLINE Vector vector_acosh(Vector x) { return vector_map(x, acoshf); }
VECTOR_INLINE Vector vector_atanh(Vector x) { return vector_map(x, atanhf); }
VECTOR_INLINE Vector vector_lgamma(Vector x) { return vector_map(x, reentrant_lgammaf); }

#endif
