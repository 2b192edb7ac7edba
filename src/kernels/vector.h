/* The thin vector layer, over which kernels are written once. Only *.simd.c files and emitted code
 * include it. Each instruction set's lanes.h defines what is declared first below; the rest is
 * built on that.
 *
 * Vector is VECTOR_LANES floats, with C's arithmetic operators (a scalar operand is broadcast) and
 * subscripts; VectorInt and VectorBits are as many int32_t and uint32_t, and a cast between any two
 * keeps the bits. Mask is one opaque truth value per lane. VECTOR_REGISTERS is 16 or 32.
 *
 * No address needs alignment. A partial access takes 0 <= count <= VECTOR_LANES and touches only
 * that many elements; a partial load zeroes the other lanes. */
#ifndef STATOR_KERNELS_VECTOR_H
#define STATOR_KERNELS_VECTOR_H

#include "kernels/vector_symbol.h"

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define VECTOR_INLINE static inline __attribute__((always_inline, unused))

/* Before a loop of a constant count, so that the arrays it indexes can live in registers. */
#if defined(__clang__)
#define VECTOR_UNROLL _Pragma("clang loop unroll(full)")
#else
#define VECTOR_UNROLL _Pragma("GCC unroll 32")
#endif

#if defined(STATOR_VECTOR_AVX512)
#define VECTOR_LANES 16
#define VECTOR_REGISTERS 32
#elif defined(STATOR_VECTOR_AVX2)
#define VECTOR_LANES 8
#define VECTOR_REGISTERS 16
#else
#define VECTOR_LANES 4
#if defined(__aarch64__)
#define VECTOR_REGISTERS 32
#else
#define VECTOR_REGISTERS 16
#endif
#endif

#define VECTOR_TABLE_ENTRIES (VECTOR_LANES > 8 ? VECTOR_LANES : 8)

typedef float Vector __attribute__((vector_size(VECTOR_LANES * 4)));
typedef int32_t VectorInt __attribute__((vector_size(VECTOR_LANES * 4)));
typedef uint32_t VectorBits __attribute__((vector_size(VECTOR_LANES * 4)));
typedef double VectorDouble __attribute__((vector_size(VECTOR_LANES * 4)));
#if defined(STATOR_VECTOR_AVX512)
typedef uint16_t Mask;
#else
typedef VectorInt Mask;
#endif

/* VECTOR_LANES doubles. */
typedef struct VectorWide {
  VectorDouble low, high;
} VectorWide;

VECTOR_INLINE VectorWide vector_widen(Vector x);
VECTOR_INLINE Vector vector_narrow(VectorWide x);
/* a * b + c, fused if the CPU can. */
VECTOR_INLINE VectorDouble vector_fma_double(VectorDouble a, VectorDouble b, VectorDouble c);

VECTOR_INLINE Vector vector_splat(float value);
VECTOR_INLINE Vector vector_load_partial(const float *source, int count);
VECTOR_INLINE Vector vector_load_masked(const float *source, Mask mask); /* the others are zero */
VECTOR_INLINE void vector_store_partial(float *target, Vector value, int count);
VECTOR_INLINE Vector vector_gather(const float *base, VectorInt offsets);
/* From a table of VECTOR_TABLE_ENTRIES floats; the higher bits of an index are ignored. */
VECTOR_INLINE Vector vector_lookup(const float *table, VectorInt indices);
VECTOR_INLINE Vector vector_load_float16(const uint16_t *source, int count);
VECTOR_INLINE Vector vector_load_bfloat16(const uint16_t *source, int count);
VECTOR_INLINE void vector_store_float16(uint16_t *target, Vector value, int count);
VECTOR_INLINE void vector_store_low_halves(uint16_t *target, VectorBits value, int count);

/* a * b + c with an exact product. A CPU without FMA rounds the sum to float64 first. */
VECTOR_INLINE Vector vector_fma(Vector a, Vector b, Vector c);
VECTOR_INLINE Vector vector_max(Vector a, Vector b); /* a > b ? a : b, so b if either is NaN */
VECTOR_INLINE Vector vector_min(Vector a, Vector b); /* a < b ? a : b */
VECTOR_INLINE Vector vector_sqrt(Vector x);
VECTOR_INLINE Vector vector_floor(Vector x);
VECTOR_INLINE Vector vector_ceil(Vector x);
VECTOR_INLINE Vector vector_truncate(Vector x);
VECTOR_INLINE Vector vector_round(Vector x); /* ties to even */

VECTOR_INLINE Mask vector_less(Vector a, Vector b);
VECTOR_INLINE Mask vector_less_equal(Vector a, Vector b);
VECTOR_INLINE Mask vector_equal(Vector a, Vector b);
VECTOR_INLINE Mask vector_unordered(Vector a, Vector b);           /* either is NaN */
VECTOR_INLINE Vector vector_select(Mask mask, Vector a, Vector b); /* mask ? a : b */

/* Masks combine with &, | and ^. In memory they are bools: bytes that are 0 or 1. */
VECTOR_INLINE Mask mask_first(int count);
VECTOR_INLINE bool mask_any(Mask mask);
VECTOR_INLINE Mask mask_load(const uint8_t *source, int count);
VECTOR_INLINE void mask_store(uint8_t *target, Mask mask, int count);

/* Lane i gets lane i ^ distance, for a constant power of two below VECTOR_LANES. */
VECTOR_INLINE Vector vector_swap(Vector x, int distance);
/* Lane i gets lane indices[i]; the higher bits of an index are ignored. */
VECTOR_INLINE Vector vector_permute(Vector x, VectorInt indices);
/* The even-numbered, or odd-numbered, lanes of a followed by those of b. */
VECTOR_INLINE Vector vector_evens(Vector a, Vector b);
VECTOR_INLINE Vector vector_odds(Vector a, Vector b);
VECTOR_INLINE void vector_transpose(Vector rows[VECTOR_LANES]);

VECTOR_INLINE Vector vector_zero(void) { return (Vector){0}; }

/* Unlike memcpy, these let the compiler know that only floats are touched. */
typedef Vector UnalignedVector __attribute__((aligned(4)));

VECTOR_INLINE Vector vector_load(const float *source) { return *(const UnalignedVector *)source; }

VECTOR_INLINE void vector_store(float *target, Vector value) { *(UnalignedVector *)target = value; }

/* Tells the compiler the range of a count, so that it copies that much in line. */
VECTOR_INLINE size_t lane_count(int count) {
  if (count < 0 || count > VECTOR_LANES) __builtin_unreachable();
  return (size_t)count;
}

/* Calls a scalar function on each lane. The lanes wait in memory: were a wide register in use
 * between the calls, each would pay for the change to libm's narrow instructions. */
VECTOR_INLINE Vector vector_map(Vector x, float (*function)(float)) {
  volatile Vector lanes = x;
  volatile float *each = (volatile float *)&lanes;
  for (int lane = 0; lane < VECTOR_LANES; lane++) each[lane] = function(each[lane]);
  return lanes;
}

#if defined(STATOR_VECTOR_AVX512)
#include "kernels/avx512/lanes.h"
#elif defined(STATOR_VECTOR_AVX2)
#include "kernels/avx2/lanes.h"
#elif defined(STATOR_VECTOR_NEON)
#include "kernels/neon/lanes.h"
#else
#include "kernels/portable/lanes.h"
#endif

typedef VectorDouble UnalignedDouble __attribute__((aligned(8)));

VECTOR_INLINE VectorWide vector_load_wide(const double *source, int count) {
  const UnalignedDouble *halves = (const UnalignedDouble *)source;
  if (count == VECTOR_LANES) return (VectorWide){halves[0], halves[1]};
  VectorWide value = {{0}, {0}};
  memcpy(&value, source, lane_count(count) * sizeof *source);
  return value;
}

VECTOR_INLINE void vector_store_wide(double *target, VectorWide value, int count) {
  if (count == VECTOR_LANES) {
    ((UnalignedDouble *)target)[0] = value.low;
    ((UnalignedDouble *)target)[1] = value.high;
  } else {
    memcpy(target, &value, lane_count(count) * sizeof *target);
  }
}

VECTOR_INLINE Mask mask_not(Mask mask) { return (Mask)~mask; }

VECTOR_INLINE Vector vector_absolute(Vector x) { return (Vector)((VectorBits)x & 0x7fffffffU); }

VECTOR_INLINE Vector vector_copy_sign(Vector magnitude, Vector sign) {
  return (Vector)((VectorBits)vector_absolute(magnitude) | ((VectorBits)sign & 0x80000000U));
}

/* x * 2^n where `keep`, else 0, for x near 1 and whole n within 250 of zero. The lanes that are not
 * kept may hold anything; they cannot underflow, which some CPUs take a hundred cycles over. */
VECTOR_INLINE Vector vector_scale(Mask keep, Vector x, Vector n) {
#if defined(STATOR_VECTOR_AVX512)
  return _mm512_maskz_scalef_ps(keep, x, n);
#else
  VectorBits whole = (VectorBits)(n + 0x1.8p23F) & (VectorBits)keep;
  VectorBits half = whole >> 1;
  Vector kept = (Vector)((VectorInt)x & keep);
  return kept * (Vector)((half + 127U) << 23) * (Vector)((whole - half + 127U) << 23);
#endif
}

/* As torch.maximum and torch.minimum: NaN if either is. */
VECTOR_INLINE Vector vector_maximum(Vector a, Vector b) {
  return vector_select(vector_unordered(a, a), a, vector_max(a, b));
}

VECTOR_INLINE Vector vector_minimum(Vector a, Vector b) {
  return vector_select(vector_unordered(a, a), a, vector_min(a, b));
}

/* Rounds to nearest, ties to even. */
VECTOR_INLINE void vector_store_bfloat16(uint16_t *target, Vector value, int count) {
  VectorBits bits = (VectorBits)value;
  Vector rounded = (Vector)(bits + 0x7fffU + ((bits >> 16) & 1U));
  rounded =
      vector_select(vector_unordered(value, value), vector_splat(__builtin_nanf("")), rounded);
  vector_store_low_halves(target, (VectorBits)rounded >> 16, count);
}

/* Horizontal reductions, which combine the two halves of a vector until one lane is left. */
VECTOR_INLINE float vector_fold(Vector x, Vector (*combine)(Vector, Vector)) {
  if (VECTOR_LANES > 8) x = combine(x, vector_swap(x, 8));
  if (VECTOR_LANES > 4) x = combine(x, vector_swap(x, 4));
  x = combine(x, vector_swap(x, 2));
  return combine(x, vector_swap(x, 1))[0];
}

VECTOR_INLINE Vector vector_add(Vector a, Vector b) { return a + b; }

VECTOR_INLINE float vector_reduce_sum(Vector x) { return vector_fold(x, vector_add); }

/* May overlook a NaN; folding with vector_maximum does not. */
VECTOR_INLINE float vector_reduce_max(Vector x) { return vector_fold(x, vector_max); }

#endif
