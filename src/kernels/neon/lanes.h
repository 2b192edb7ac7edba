/* The vector layer on aarch64's NEON. kernels/vector.h has the contracts. */
#ifndef STATOR_KERNELS_NEON_LANES_H
#define STATOR_KERNELS_NEON_LANES_H

#include <arm_neon.h>

VECTOR_INLINE Mask mask_first(int count) { return (VectorInt){0, 1, 2, 3} < count; }

VECTOR_INLINE bool mask_any(Mask mask) { return vmaxvq_u32((uint32x4_t)mask) != 0; }

VECTOR_INLINE Mask mask_load(const uint8_t *source, int count) {
  uint32_t bytes = 0;
  memcpy(&bytes, source, lane_count(count));
  return (Mask)vtstq_u32(vdupq_n_u32(bytes), (uint32x4_t){1, 1U << 8, 1U << 16, 1U << 24});
}

VECTOR_INLINE void mask_store(uint8_t *target, Mask mask, int count) {
  uint32_t bytes = vaddvq_u32((uint32x4_t)mask & (uint32x4_t){1, 1U << 8, 1U << 16, 1U << 24});
  memcpy(target, &bytes, lane_count(count));
}

VECTOR_INLINE Vector vector_splat(float value) { return vdupq_n_f32(value); }

VECTOR_INLINE Vector vector_load_partial(const float *source, int count) {
  if (count == VECTOR_LANES) return vector_load(source);
  float32x2_t zero = vdup_n_f32(0);
  float32x2_t odd = count & 1 ? vld1_lane_f32(source + count - 1, zero, 0) : zero;
  return count & 2 ? vcombine_f32(vld1_f32(source), odd) : vcombine_f32(odd, zero);
}

VECTOR_INLINE Vector vector_load_masked(const float *source, Mask mask) {
  if (vminvq_u32((uint32x4_t)mask) != 0) return vector_load(source);
  Vector value = {0};
  VECTOR_UNROLL
  for (int lane = 0; lane < VECTOR_LANES; lane++) {
    if (mask[lane]) value[lane] = source[lane];
  }
  return value;
}

VECTOR_INLINE void vector_store_partial(float *target, Vector value, int count) {
  if (count == VECTOR_LANES) {
    vector_store(target, value);
    return;
  }
  if (count & 2) vst1_f32(target, vget_low_f32(value));
  if (count & 1) target[count - 1] = count & 2 ? value[2] : value[0];
}

VECTOR_INLINE Vector vector_gather(const float *base, VectorInt offsets) {
  return (Vector){base[offsets[0]], base[offsets[1]], base[offsets[2]], base[offsets[3]]};
}

/* NEON's tables are of bytes, so each lane asks for the four of its float. */
VECTOR_INLINE uint8x16_t byte_indices(VectorInt indices, uint32_t entries) {
  return (uint8x16_t)(((VectorBits)indices & (entries - 1)) * 0x04040404U + 0x03020100U);
}

VECTOR_INLINE Vector vector_lookup(const float *table, VectorInt indices) {
  uint8x16x2_t bytes = {{(uint8x16_t)vector_load(table), (uint8x16_t)vector_load(table + 4)}};
  return (Vector)vqtbl2q_u8(bytes, byte_indices(indices, VECTOR_TABLE_ENTRIES));
}

VECTOR_INLINE Vector vector_permute(Vector x, VectorInt indices) {
  return (Vector)vqtbl1q_u8((uint8x16_t)x, byte_indices(indices, VECTOR_LANES));
}

VECTOR_INLINE uint16x4_t halves_load(const uint16_t *source, int count) {
  uint16x4_t halves = vdup_n_u16(0);
  memcpy(&halves, source, lane_count(count) * sizeof *source);
  return halves;
}

VECTOR_INLINE Vector vector_load_float16(const uint16_t *source, int count) {
  return vcvt_f32_f16(vreinterpret_f16_u16(halves_load(source, count)));
}

VECTOR_INLINE Vector vector_load_bfloat16(const uint16_t *source, int count) {
  return (Vector)vshll_n_u16(halves_load(source, count), 16);
}

VECTOR_INLINE void vector_store_float16(uint16_t *target, Vector value, int count) {
  float16x4_t halves = vcvt_f16_f32(value);
  memcpy(target, &halves, lane_count(count) * sizeof *target);
}

VECTOR_INLINE void vector_store_low_halves(uint16_t *target, VectorBits value, int count) {
  uint16x4_t halves = vmovn_u32(value);
  memcpy(target, &halves, lane_count(count) * sizeof *target);
}

VECTOR_INLINE VectorWide vector_widen(Vector x) {
  return (VectorWide){vcvt_f64_f32(vget_low_f32(x)), vcvt_high_f64_f32(x)};
}

VECTOR_INLINE Vector vector_narrow(VectorWide x) {
  return vcvt_high_f32_f64(vcvt_f32_f64(x.low), x.high);
}

VECTOR_INLINE VectorDouble vector_fma_double(VectorDouble a, VectorDouble b, VectorDouble c) {
  return vfmaq_f64(c, a, b);
}

VECTOR_INLINE Vector vector_fma(Vector a, Vector b, Vector c) { return vfmaq_f32(c, a, b); }

VECTOR_INLINE Mask vector_less(Vector a, Vector b) { return (Mask)vcltq_f32(a, b); }

VECTOR_INLINE Mask vector_less_equal(Vector a, Vector b) { return (Mask)vcleq_f32(a, b); }

VECTOR_INLINE Mask vector_equal(Vector a, Vector b) { return (Mask)vceqq_f32(a, b); }

VECTOR_INLINE Mask vector_unordered(Vector a, Vector b) {
  return (Mask)vmvnq_u32(vceqq_f32(a, a) & vceqq_f32(b, b));
}

VECTOR_INLINE Vector vector_select(Mask mask, Vector a, Vector b) {
  return vbslq_f32((uint32x4_t)mask, a, b);
}

/* NEON's own maximum and minimum treat NaN and the two zeros otherwise. */
VECTOR_INLINE Vector vector_max(Vector a, Vector b) {
  return vector_select(vector_less(b, a), a, b);
}

VECTOR_INLINE Vector vector_min(Vector a, Vector b) {
  return vector_select(vector_less(a, b), a, b);
}

VECTOR_INLINE Vector vector_sqrt(Vector x) { return vsqrtq_f32(x); }

VECTOR_INLINE Vector vector_floor(Vector x) { return vrndmq_f32(x); }

VECTOR_INLINE Vector vector_ceil(Vector x) { return vrndpq_f32(x); }

VECTOR_INLINE Vector vector_truncate(Vector x) { return vrndq_f32(x); }

VECTOR_INLINE Vector vector_round(Vector x) { return vrndnq_f32(x); }

VECTOR_INLINE Vector vector_swap(Vector x, int distance) {
  return distance == 2 ? vextq_f32(x, x, 2) : vrev64q_f32(x);
}

VECTOR_INLINE Vector vector_evens(Vector a, Vector b) { return vuzp1q_f32(a, b); }

VECTOR_INLINE Vector vector_odds(Vector a, Vector b) { return vuzp2q_f32(a, b); }

/* Transposes each 2 x 2 tile, then the 2 x 2 matrix of tiles. */
VECTOR_INLINE void vector_transpose(Vector rows[VECTOR_LANES]) {
  float64x2_t evens01 = (float64x2_t)vtrn1q_f32(rows[0], rows[1]);
  float64x2_t odds01 = (float64x2_t)vtrn2q_f32(rows[0], rows[1]);
  float64x2_t evens23 = (float64x2_t)vtrn1q_f32(rows[2], rows[3]);
  float64x2_t odds23 = (float64x2_t)vtrn2q_f32(rows[2], rows[3]);
  rows[0] = (Vector)vtrn1q_f64(evens01, evens23);
  rows[1] = (Vector)vtrn1q_f64(odds01, odds23);
  rows[2] = (Vector)vtrn2q_f64(evens01, evens23);
  rows[3] = (Vector)vtrn2q_f64(odds01, odds23);
}

#endif
