/* The operations of block.h on one element of any dtype but float32: integer_<name> on int64_t,
 * whose result is wrapped by narrowing it to the dtype, and real_<name> on double. */
#ifndef STATOR_KERNELS_SCALAR_OPS_H
#define STATOR_KERNELS_SCALAR_OPS_H

#include "kernels/block.h"

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#define SCALAR_INLINE static inline __attribute__((always_inline, unused))

/* The dtypes that C can compute in, with the prefix of their operations. */
#define SCALAR_INTEGERS(X, ...) /* identifier, type, prefix, then the arguments */                 \
  X(BOOL, uint8_t, integer, __VA_ARGS__)                                                           \
  X(UINT8, uint8_t, integer, __VA_ARGS__)                                                          \
  X(INT8, int8_t, integer, __VA_ARGS__)                                                            \
  X(INT16, int16_t, integer, __VA_ARGS__)                                                          \
  X(INT32, int32_t, integer, __VA_ARGS__)                                                          \
  X(INT64, int64_t, integer, __VA_ARGS__)
#define SCALAR_FLOATS(X, ...) X(FLOAT64, double, real, __VA_ARGS__)
#define SCALAR_NUMBERS(X, ...) SCALAR_INTEGERS(X, __VA_ARGS__) SCALAR_FLOATS(X, __VA_ARGS__)

SCALAR_INLINE int64_t integer_negate(int64_t a) { return (int64_t)(0 - (uint64_t)a); }
SCALAR_INLINE int64_t integer_absolute(int64_t a) { return a < 0 ? integer_negate(a) : a; }
SCALAR_INLINE int64_t integer_add(int64_t a, int64_t b) { return (int64_t)((uint64_t)a + b); }
SCALAR_INLINE int64_t integer_subtract(int64_t a, int64_t b) { return (int64_t)((uint64_t)a - b); }
SCALAR_INLINE int64_t integer_multiply(int64_t a, int64_t b) { return (int64_t)((uint64_t)a * b); }
SCALAR_INLINE int64_t integer_maximum(int64_t a, int64_t b) { return a > b ? a : b; }
SCALAR_INLINE int64_t integer_minimum(int64_t a, int64_t b) { return a < b ? a : b; }
SCALAR_INLINE bool integer_equal(int64_t a, int64_t b) { return a == b; }
SCALAR_INLINE bool integer_not_equal(int64_t a, int64_t b) { return a != b; }
SCALAR_INLINE bool integer_less(int64_t a, int64_t b) { return a < b; }
SCALAR_INLINE bool integer_less_equal(int64_t a, int64_t b) { return a <= b; }
SCALAR_INLINE int64_t integer_not(int64_t a) { return ~a; }
SCALAR_INLINE int64_t integer_and(int64_t a, int64_t b) { return a & b; }
SCALAR_INLINE int64_t integer_or(int64_t a, int64_t b) { return a | b; }
SCALAR_INLINE int64_t integer_xor(int64_t a, int64_t b) { return a ^ b; }

SCALAR_INLINE int64_t integer_quotient(int64_t a, int64_t b) {
  if (b == -1) return integer_negate(a);
  return b == 0 ? 0 : a / b;
}

SCALAR_INLINE int64_t integer_remainder(int64_t a, int64_t b) {
  return b == 0 || b == -1 ? 0 : a % b;
}

SCALAR_INLINE int64_t integer_shift_left(int64_t a, int64_t count) {
  return (uint64_t)count < 64 ? (int64_t)((uint64_t)a << count) : 0;
}

SCALAR_INLINE int64_t integer_shift_right(int64_t a, int64_t count) {
  return a >> ((uint64_t)count < 64 ? count : 63);
}

SCALAR_INLINE int64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  int64_t product = 1;
  for (uint64_t bits = (uint64_t)exponent; bits; bits >>= 1) {
    if (bits & 1) product = integer_multiply(product, base);
    base = integer_multiply(base, base);
  }
  return product;
}

/* Whether a real reaches this integral dtype through int64 rather than int32. */
#define SCALAR_TRUNCATES_TO_INT64(dtype) ((dtype) == DTYPE_INT64 || (dtype) == DTYPE_UINT8)

/* Out of range, and for NaN, these give the least value, as x86 does. */
SCALAR_INLINE int32_t int32_from_real(double x) {
  return (int32_t)(fabs(x) < 0x1p31 ? x : -0x1p31);
}
SCALAR_INLINE int64_t int64_from_real(double x) {
  return (int64_t)(fabs(x) < 0x1p63 ? x : -0x1p63);
}

SCALAR_INLINE double real_negate(double a) { return -a; }
SCALAR_INLINE double real_add(double a, double b) { return a + b; }
SCALAR_INLINE double real_subtract(double a, double b) { return a - b; }
SCALAR_INLINE double real_multiply(double a, double b) { return a * b; }
SCALAR_INLINE double real_divide(double a, double b) { return a / b; }
SCALAR_INLINE double real_maximum(double a, double b) { return isnan(a) || a > b ? a : b; }
SCALAR_INLINE double real_minimum(double a, double b) { return isnan(a) || a < b ? a : b; }
SCALAR_INLINE bool real_equal(double a, double b) { return a == b; }
SCALAR_INLINE bool real_not_equal(double a, double b) { return a != b; }
SCALAR_INLINE bool real_less(double a, double b) { return a < b; }
SCALAR_INLINE bool real_less_equal(double a, double b) { return a <= b; }
SCALAR_INLINE double real_sigmoid(double a) { return 1 / (1 + exp(-a)); }

/* lgamma itself writes a global. */
SCALAR_INLINE double real_lgamma(double a) {
  int sign = 0;
  return lgamma_r(a, &sign);
}

/* What a reduction starts from, for elements of this dtype and size. */
SCALAR_INLINE int64_t integer_identity(BlockReduction reduction, DType dtype, int bytes) {
  bool is_unsigned = dtype == DTYPE_BOOL || dtype == DTYPE_UINT8;
  int64_t greatest = INT64_MAX >> (64 - 8 * bytes - is_unsigned);
  if (reduction == BLOCK_REDUCE_MINIMUM) return dtype == DTYPE_BOOL ? 1 : greatest;
  if (reduction == BLOCK_REDUCE_MAXIMUM) return is_unsigned ? 0 : -greatest - 1;
  return reduction == BLOCK_REDUCE_PRODUCT;
}

SCALAR_INLINE double real_identity(BlockReduction reduction, __attribute__((unused)) DType dtype,
                                   __attribute__((unused)) int bytes) {
  if (reduction == BLOCK_REDUCE_MINIMUM) return INFINITY;
  return reduction == BLOCK_REDUCE_MAXIMUM ? -INFINITY : reduction == BLOCK_REDUCE_PRODUCT;
}

#define real_absolute fabs
#define real_multiply_add fma
#define real_remainder fmod
#define real_power pow
#define real_floor floor
#define real_ceil ceil
#define real_truncate trunc
#define real_round rint
#define real_copy_sign copysign
#define real_sqrt sqrt
#define real_exp exp
#define real_expm1 expm1
#define real_log log
#define real_log1p log1p
#define real_tanh tanh
#define real_erf erf
#define real_erfc erfc
#define real_sin sin
#define real_cos cos
#define real_tan tan
#define real_asin asin
#define real_acos acos
#define real_atan atan
#define real_atan2 atan2
#define real_sinh sinh
#define real_cosh cosh
#define real_asinh asinh
#define real_acosh acosh
#define real_atanh atanh

#endif
