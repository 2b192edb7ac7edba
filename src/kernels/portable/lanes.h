/* The vector layer in the vector extensions of GCC and Clang, for any CPU. On x86-64 they become
 * SSE2. kernels/vector.h has the contracts. */
#ifndef STATOR_KERNELS_PORTABLE_LANES_H
#define STATOR_KERNELS_PORTABLE_LANES_H

typedef uint8_t LaneBytes __attribute__((vector_size(VECTOR_LANES)));
typedef uint16_t LaneHalves __attribute__((vector_size(VECTOR_LANES * 2)));

VECTOR_INLINE Mask mask_first(int count) { return (VectorInt){0, 1, 2, 3} < count; }

VECTOR_INLINE bool mask_any(Mask mask) {
  uint64_t halves[2];
  memcpy(halves, &mask, sizeof halves);
  return (halves[0] | halves[1]) != 0;
}

VECTOR_INLINE Mask mask_load(const uint8_t *source, int count) {
  LaneBytes bytes = {0};
  memcpy(&bytes, source, lane_count(count));
  return __builtin_convertvector(bytes, VectorInt) > 0;
}

VECTOR_INLINE void mask_store(uint8_t *target, Mask mask, int count) {
  LaneBytes bytes = __builtin_convertvector(mask & 1, LaneBytes);
  memcpy(target, &bytes, lane_count(count));
}

VECTOR_INLINE Vector vector_splat(float value) { return (Vector){value, value, value, value}; }

VECTOR_INLINE Vector vector_load_partial(const float *source, int count) {
  if (count == VECTOR_LANES) return vector_load(source);
  return (Vector){count > 0 ? source[0] : 0, count > 1 ? source[1] : 0, count > 2 ? source[2] : 0};
}

VECTOR_INLINE Vector vector_load_masked(const float *source, Mask mask) {
  return (Vector){mask[0] ? source[0] : 0, mask[1] ? source[1] : 0, mask[2] ? source[2] : 0,
                  mask[3] ? source[3] : 0};
}

VECTOR_INLINE void vector_store_partial(float *target, Vector value, int count) {
  if (count == VECTOR_LANES) {
    vector_store(target, value);
    return;
  }
  if (count > 0) target[0] = value[0];
  if (count > 1) target[1] = value[1];
  if (count > 2) target[2] = value[2];
}

VECTOR_INLINE Vector vector_gather(const float *base, VectorInt offsets) {
  return (Vector){base[offsets[0]], base[offsets[1]], base[offsets[2]], base[offsets[3]]};
}

VECTOR_INLINE Vector vector_lookup(const float *table, VectorInt indices) {
  return vector_gather(table, indices & (VECTOR_TABLE_ENTRIES - 1));
}

VECTOR_INLINE Mask vector_less(Vector a, Vector b) { return a < b; }

VECTOR_INLINE Mask vector_less_equal(Vector a, Vector b) { return a <= b; }

VECTOR_INLINE Mask vector_equal(Vector a, Vector b) { return a == b; }

VECTOR_INLINE Mask vector_unordered(Vector a, Vector b) {
  return ~(vector_equal(a, a) & vector_equal(b, b));
}

VECTOR_INLINE Vector vector_select(Mask mask, Vector a, Vector b) {
  return (Vector)((mask & (VectorInt)a) | (~mask & (VectorInt)b));
}

VECTOR_INLINE VectorBits halves_load(const uint16_t *source, int count) {
  LaneHalves halves = {0};
  memcpy(&halves, source, lane_count(count) * sizeof *source);
  return __builtin_convertvector(halves, VectorBits);
}

VECTOR_INLINE Vector vector_load_float16(const uint16_t *source, int count) {
  VectorBits halves = halves_load(source, count);
  VectorBits magnitude = halves & 0x7fffU;
  Vector subnormal = __builtin_convertvector((VectorInt)magnitude, Vector) * 0x1p-24F;
  VectorBits normal = (magnitude << 13) + ((127U - 15U) << 23);
  normal |= (VectorBits)(magnitude >= 0x7c00U) & 0x7f800000U;
  Vector value = vector_select(magnitude < 0x400U, subnormal, (Vector)normal);
  return (Vector)((VectorBits)value | (halves & 0x8000U) << 16);
}

VECTOR_INLINE Vector vector_load_bfloat16(const uint16_t *source, int count) {
  return (Vector)(halves_load(source, count) << 16);
}

VECTOR_INLINE void vector_store_low_halves(uint16_t *target, VectorBits value, int count) {
  LaneHalves halves = __builtin_convertvector(value, LaneHalves);
  memcpy(target, &halves, lane_count(count) * sizeof *target);
}

VECTOR_INLINE void vector_store_float16(uint16_t *target, Vector value, int count) {
  VectorBits bits = (VectorBits)value & 0x7fffffffU;
  Vector magnitude = (Vector)bits;
  /* Floats near a half are spaced as float16's subnormals are, so the addition rounds. */
  VectorBits subnormal = (VectorBits)(magnitude + 0.5F) - (VectorBits)vector_splat(0.5F);
  VectorBits normal = (bits - ((127U - 15U) << 23) + 0xfffU + ((bits >> 13) & 1U)) >> 13;
  VectorBits special = 0x7c00U | ((VectorBits)(bits > 0x7f800000U) & 0x200U);
  Vector finite = vector_select(magnitude < 0x1p-14F, (Vector)subnormal, (Vector)normal);
  VectorBits halves = (VectorBits)vector_select(magnitude < 0x1p16F, finite, (Vector)special);
  vector_store_low_halves(target, halves | (((VectorBits)value >> 16) & 0x8000U), count);
}

VECTOR_INLINE VectorWide vector_widen(Vector x) { return (VectorWide){{x[0], x[1]}, {x[2], x[3]}}; }

VECTOR_INLINE Vector vector_narrow(VectorWide x) {
  return (Vector){(float)x.low[0], (float)x.low[1], (float)x.high[0], (float)x.high[1]};
}

VECTOR_INLINE VectorDouble vector_fma_double(VectorDouble a, VectorDouble b, VectorDouble c) {
#if defined(__FP_FAST_FMA) || defined(__ARM_FEATURE_FMA)
  return (VectorDouble){__builtin_fma(a[0], b[0], c[0]), __builtin_fma(a[1], b[1], c[1])};
#else
  return a * b + c;
#endif
}

VECTOR_INLINE Vector vector_fma(Vector a, Vector b, Vector c) {
#if defined(__FP_FAST_FMAF) || defined(__ARM_FEATURE_FMA)
  return (Vector){__builtin_fmaf(a[0], b[0], c[0]), __builtin_fmaf(a[1], b[1], c[1]),
                  __builtin_fmaf(a[2], b[2], c[2]), __builtin_fmaf(a[3], b[3], c[3])};
#else
  typedef double Doubles __attribute__((vector_size(VECTOR_LANES * 8)));
  Doubles product = __builtin_convertvector(a, Doubles) * __builtin_convertvector(b, Doubles);
  return __builtin_convertvector(product + __builtin_convertvector(c, Doubles), Vector);
#endif
}

VECTOR_INLINE Vector vector_max(Vector a, Vector b) { return vector_select(a > b, a, b); }

VECTOR_INLINE Vector vector_min(Vector a, Vector b) { return vector_select(a < b, a, b); }

VECTOR_INLINE Vector vector_sqrt(Vector x) { return vector_map(x, sqrtf); }

VECTOR_INLINE Vector vector_floor(Vector x) { return vector_map(x, floorf); }

VECTOR_INLINE Vector vector_ceil(Vector x) { return vector_map(x, ceilf); }

VECTOR_INLINE Vector vector_truncate(Vector x) { return vector_map(x, truncf); }

VECTOR_INLINE Vector vector_round(Vector x) { return vector_map(x, rintf); }

VECTOR_INLINE Vector vector_swap(Vector x, int distance) {
  return distance == 2 ? (Vector){x[2], x[3], x[0], x[1]} : (Vector){x[1], x[0], x[3], x[2]};
}

VECTOR_INLINE Vector vector_permute(Vector x, VectorInt indices) {
  return (Vector){x[indices[0] & 3], x[indices[1] & 3], x[indices[2] & 3], x[indices[3] & 3]};
}

VECTOR_INLINE Vector vector_evens(Vector a, Vector b) { return (Vector){a[0], a[2], b[0], b[2]}; }

VECTOR_INLINE Vector vector_odds(Vector a, Vector b) { return (Vector){a[1], a[3], b[1], b[3]}; }

VECTOR_INLINE void vector_transpose(Vector rows[VECTOR_LANES]) {
  Vector evens01 = vector_evens(rows[0], rows[1]), odds01 = vector_odds(rows[0], rows[1]);
  Vector evens23 = vector_evens(rows[2], rows[3]), odds23 = vector_odds(rows[2], rows[3]);
  rows[0] = vector_evens(evens01, evens23);
  rows[1] = vector_evens(odds01, odds23);
  rows[2] = vector_odds(evens01, evens23);
  rows[3] = vector_odds(odds01, odds23);
}

#endif
