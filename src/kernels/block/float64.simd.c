/* The common elementary functions of float64, in vectors. Each is a Taylor series after the usual
 * reduction, and covers the ordinary arguments; libm takes any other lane. */
#include <float.h>

#include "kernels/block/internal.h"
#include "kernels/scalar_ops.h"
#include "kernels/vector_math.h"
#include "kernels/vector_symbol.h"

enum { LANES = VECTOR_LANES / 2, FRACTION_BITS = 52, EXPONENT_BIAS = 1023 };

typedef uint64_t Words __attribute__((vector_size(sizeof(VectorDouble))));

static const uint64_t SIGN_BIT = UINT64_C(1) << 63;

/* Added to a small double, this rounds it to a whole number, which the sum's low bits then hold. */
static const double WIDE_ROUNDER = 0x1.8p52;
static const double LN2_PARTS[] = {0x1.62e42fefa39efp-1, 0x1.abc9e3b39803fp-56};
static const double HALF_PI_PARTS[] = {0x1.921fb54442d18p0, 0x1.1a62633145c07p-54,
                                       -0x1.f1976b7ed8fbcp-110};

#define SERIES(x, terms) double_polynomial(x, terms, TERM_COUNT(terms))

/* The result in the lanes that are ordinary, which have all their bits set. */
typedef struct Answer {
  VectorDouble value;
  Words is_ordinary;
} Answer;

VECTOR_INLINE VectorDouble splat(double value) { return value - (VectorDouble){0}; }

VECTOR_INLINE VectorDouble choose(Words condition, VectorDouble yes, VectorDouble no) {
  return (VectorDouble)((condition & (Words)yes) | (~condition & (Words)no));
}

VECTOR_INLINE VectorDouble magnitude_of(VectorDouble x) {
  return (VectorDouble)((Words)x & ~SIGN_BIT);
}

VECTOR_INLINE VectorDouble less_multiple(VectorDouble x, VectorDouble n, const double *parts,
                                         int count) {
  VECTOR_UNROLL
  for (int i = 0; i < count; i++) x = vector_fma_double(n, splat(-parts[i]), x);
  return x;
}

/* exp(x) = power * (1 + excess), where the power of two is a normal double if |x| <= 708. */
typedef struct Exponential {
  VectorDouble power, excess;
} Exponential;

VECTOR_INLINE Exponential exponential(VectorDouble x) {
  static const double terms[] = {1.0 / 2,       1.0 / 6,        1.0 / 24,        1.0 / 120,
                                 1.0 / 720,     1.0 / 5040,     1.0 / 40320,     1.0 / 362880,
                                 1.0 / 3628800, 1.0 / 39916800, 1.0 / 479001600, 1.0 / 6227020800};
  VectorDouble biased = vector_fma_double(x, splat(M_LOG2E), splat(WIDE_ROUNDER + EXPONENT_BIAS));
  VectorDouble rest = less_multiple(x, biased - (WIDE_ROUNDER + EXPONENT_BIAS), LN2_PARTS, 2);
  return (Exponential){(VectorDouble)((Words)biased << FRACTION_BITS),
                       vector_fma_double(rest * rest, SERIES(rest, terms), rest)};
}

/* Masked scores are far below the range, and common. */
VECTOR_INLINE Answer answer_exp(VectorDouble x) {
  Exponential parts = exponential(x);
  Words vanishes = (Words)(x < -746);
  return (Answer){choose(vanishes, splat(0), parts.power * (1 + parts.excess)),
                  vanishes | (Words)(magnitude_of(x) <= 708)};
}

VECTOR_INLINE Answer answer_sigmoid(VectorDouble x) {
  Answer small = answer_exp(-magnitude_of(x));
  return (Answer){choose((Words)(x < 0), small.value, splat(1)) / (1 + small.value),
                  small.is_ordinary};
}

/* t / (t + 2), where t = expm1(2x). From 20 on, that is 1. */
VECTOR_INLINE Answer answer_tanh(VectorDouble x) {
  VectorDouble magnitude = magnitude_of(x);
  Exponential parts = exponential(2 * choose((Words)(magnitude > 20), splat(20), magnitude));
  VectorDouble t = vector_fma_double(parts.power, parts.excess, parts.power - 1);
  return (Answer){(VectorDouble)((Words)(t / (t + 2)) | ((Words)x & SIGN_BIT)),
                  (Words)(magnitude >= 0)};
}

/* With x = 2^n (1 + f) and s = f / (2 + f), log(1 + f) = 2 atanh(s) = f - s (f - 2 s^2 P(s^2)). */
VECTOR_INLINE Answer answer_log(VectorDouble x) {
  static const double terms[] = {2.0 / 3,  2.0 / 5,  2.0 / 7,  2.0 / 9,  2.0 / 11,
                                 2.0 / 13, 2.0 / 15, 2.0 / 17, 2.0 / 19, 2.0 / 21};
  Words one = (Words)splat(1),
        exponent = ((Words)x + one - (Words)splat(M_SQRT1_2)) >> FRACTION_BITS;
  VectorDouble f = (VectorDouble)((Words)x + one - (exponent << FRACTION_BITS)) - 1;
  VectorDouble n =
      (VectorDouble)(exponent + (Words)splat(WIDE_ROUNDER)) - (WIDE_ROUNDER + EXPONENT_BIAS);
  VectorDouble s = f / (2 + f), square = s * s;
  VectorDouble shortfall = vector_fma_double(-square, SERIES(square, terms), f);
  VectorDouble low = f - vector_fma_double(s, shortfall, n * -LN2_PARTS[1]);
  return (Answer){vector_fma_double(n, splat(LN2_PARTS[0]), low),
                  (Words)(x >= DBL_MIN) & (Words)(x <= DBL_MAX)};
}

/* sin(x + quarters * pi / 2), for 0 or 1 quarters. */
VECTOR_INLINE Answer shifted_sine(VectorDouble x, uint64_t quarters) {
  static const double odd[] = {
      -1.0 / 6,        1.0 / 120,        -1.0 / 5040,          1.0 / 362880,
      -1.0 / 39916800, 1.0 / 6227020800, -1.0 / 1307674368000, 1.0 / 355687428096000};
  static const double even[] = {1,
                                -1.0 / 2,
                                1.0 / 24,
                                -1.0 / 720,
                                1.0 / 40320,
                                -1.0 / 3628800,
                                1.0 / 479001600,
                                -1.0 / 87178291200,
                                1.0 / 20922789888000};
  VectorDouble magnitude = magnitude_of(x);
  VectorDouble quadrant = vector_fma_double(magnitude, splat(M_2_PI), splat(WIDE_ROUNDER));
  VectorDouble r = less_multiple(magnitude, quadrant - WIDE_ROUNDER, HALF_PI_PARTS, 3),
               square = r * r;
  Words turns = (Words)quadrant + quarters;
  VectorDouble value = choose(-(turns & 1), SERIES(square, even),
                              vector_fma_double(r * square, SERIES(square, odd), r));
  Words sign = quarters ? turns << 62 : turns << 62 ^ (Words)x;
  return (Answer){(VectorDouble)((Words)value ^ (sign & SIGN_BIT)), (Words)(magnitude < 0x1p24)};
}

VECTOR_INLINE Answer answer_sin(VectorDouble x) { return shifted_sine(x, 0); }
VECTOR_INLINE Answer answer_cos(VectorDouble x) { return shifted_sine(x, 1); }

/* Stores the first `count` lanes. */
VECTOR_INLINE void store_answer(double *target, VectorDouble x, Answer answer, int count,
                                double (*by_libm)(double)) {
  if (mask_any(vector_equal((Vector)answer.is_ordinary, vector_zero()))) {
    for (int lane = 0; lane < count; lane++) {
      if (!answer.is_ordinary[lane]) answer.value[lane] = by_libm(x[lane]);
    }
  }
  memcpy(target, &answer.value, lane_count(count) * sizeof *target);
}

#define FUNCTIONS(X)                                                                               \
  X(EXP, exp) X(SIGMOID, sigmoid) X(TANH, tanh) X(LOG, log) X(SIN, sin) X(COS, cos)

#define DEFINE(identifier, name)                                                                   \
  VECTOR_INLINE void name##_lanes(double *target, const double *source, int count) {               \
    VectorDouble x = splat(1);                                                                     \
    memcpy(&x, source, lane_count(count) * sizeof *source);                                        \
    store_answer(target, x, answer_##name(x), count, real_##name);                                 \
  }                                                                                                \
  static void name##_float64_loop(void *result, const void *a, const void *b, const void *c,       \
                                  int64_t count) {                                                 \
    (void)b, (void)c;                                                                              \
    int64_t at = 0;                                                                                \
    for (; at + LANES <= count; at += LANES)                                                       \
      name##_lanes((double *)result + at, (const double *)a + at, LANES);                          \
    if (at < count)                                                                                \
      name##_lanes((double *)result + at, (const double *)a + at,                                  \
                   (int)(count - at) & (LANES - 1));                                               \
  }                                                                                                \
  BLOCK_FROM_LOOP(name##_float64, sizeof(double), sizeof(double), 0, 0)
FUNCTIONS(DEFINE)

/* The reductions rely on a fused multiply-add. */
#if defined(__FP_FAST_FMA) || defined(__FMA__) || defined(__ARM_FEATURE_FMA)
enum { HAS_FMA = true };
#else
enum { HAS_FMA = false };
#endif

BlockPointwise *VECTOR_SYMBOL(block_find_float64)(BlockOp op, DType dtype) {
#define ENTRY(identifier, name) [BLOCK_##identifier] = name##_float64,
  static BlockPointwise *const functions[BLOCK_OP_COUNT] = {FUNCTIONS(ENTRY)};
  return HAS_FMA && dtype == DTYPE_FLOAT64 ? functions[op] : NULL;
}
