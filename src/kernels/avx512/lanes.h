/* The vector layer on AVX-512 (F, BW, DQ and VL). kernels/vector.h has the contracts. */
#ifndef STATOR_KERNELS_AVX512_LANES_H
#define STATOR_KERNELS_AVX512_LANES_H

#include <immintrin.h>

VECTOR_INLINE Mask mask_first(int count) { return (Mask)((1U << count) - 1); }

VECTOR_INLINE bool mask_any(Mask mask) { return mask != 0; }

VECTOR_INLINE Mask mask_load(const uint8_t *source, int count) {
  __m128i bytes = _mm_maskz_loadu_epi8(mask_first(count), source);
  return _mm_test_epi8_mask(bytes, bytes);
}

VECTOR_INLINE void mask_store(uint8_t *target, Mask mask, int count) {
  _mm_mask_storeu_epi8(target, mask_first(count), _mm_maskz_set1_epi8(mask, 1));
}

VECTOR_INLINE Vector vector_splat(float value) { return _mm512_set1_ps(value); }

VECTOR_INLINE Vector vector_load_partial(const float *source, int count) {
  if (__builtin_constant_p(count) && count == VECTOR_LANES) return vector_load(source);
  return _mm512_maskz_loadu_ps(mask_first(count), source);
}

VECTOR_INLINE Vector vector_load_masked(const float *source, Mask mask) {
  return _mm512_maskz_loadu_ps(mask, source);
}

VECTOR_INLINE void vector_store_partial(float *target, Vector value, int count) {
  if (__builtin_constant_p(count) && count == VECTOR_LANES) {
    vector_store(target, value);
  } else {
    _mm512_mask_storeu_ps(target, mask_first(count), value);
  }
}

VECTOR_INLINE Vector vector_gather(const float *base, VectorInt offsets) {
  return _mm512_i32gather_ps((__m512i)offsets, base, sizeof(float));
}

VECTOR_INLINE Vector vector_lookup(const float *table, VectorInt indices) {
  return _mm512_permutexvar_ps((__m512i)indices, vector_load(table));
}

VECTOR_INLINE Vector vector_load_float16(const uint16_t *source, int count) {
  return _mm512_cvtph_ps(_mm256_maskz_loadu_epi16(mask_first(count), source));
}

VECTOR_INLINE Vector vector_load_bfloat16(const uint16_t *source, int count) {
  __m256i halves = _mm256_maskz_loadu_epi16(mask_first(count), source);
  return (Vector)((VectorBits)_mm512_cvtepu16_epi32(halves) << 16);
}

VECTOR_INLINE void vector_store_float16(uint16_t *target, Vector value, int count) {
  __m256i halves = _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
  _mm256_mask_storeu_epi16(target, mask_first(count), halves);
}

VECTOR_INLINE void vector_store_low_halves(uint16_t *target, VectorBits value, int count) {
  _mm256_mask_storeu_epi16(target, mask_first(count), _mm512_cvtepi32_epi16((__m512i)value));
}

VECTOR_INLINE VectorWide vector_widen(Vector x) {
  return (VectorWide){_mm512_cvtps_pd(_mm512_castps512_ps256(x)),
                      _mm512_cvtps_pd(_mm512_extractf32x8_ps(x, 1))};
}

VECTOR_INLINE Vector vector_narrow(VectorWide x) {
  return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(x.low)), _mm512_cvtpd_ps(x.high),
                            1);
}

VECTOR_INLINE VectorDouble vector_fma_double(VectorDouble a, VectorDouble b, VectorDouble c) {
  return _mm512_fmadd_pd(a, b, c);
}

VECTOR_INLINE Vector vector_fma(Vector a, Vector b, Vector c) { return _mm512_fmadd_ps(a, b, c); }

VECTOR_INLINE Vector vector_max(Vector a, Vector b) { return _mm512_max_ps(a, b); }

VECTOR_INLINE Vector vector_min(Vector a, Vector b) { return _mm512_min_ps(a, b); }

VECTOR_INLINE Vector vector_sqrt(Vector x) { return _mm512_sqrt_ps(x); }

VECTOR_INLINE Vector vector_floor(Vector x) { return _mm512_roundscale_ps(x, _MM_FROUND_FLOOR); }

VECTOR_INLINE Vector vector_ceil(Vector x) { return _mm512_roundscale_ps(x, _MM_FROUND_CEIL); }

VECTOR_INLINE Vector vector_truncate(Vector x) { return _mm512_roundscale_ps(x, _MM_FROUND_TRUNC); }

VECTOR_INLINE Vector vector_round(Vector x) { return _mm512_roundscale_ps(x, _MM_FROUND_NINT); }

VECTOR_INLINE Mask vector_less(Vector a, Vector b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }

VECTOR_INLINE Mask vector_less_equal(Vector a, Vector b) {
  return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ);
}

VECTOR_INLINE Mask vector_equal(Vector a, Vector b) { return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ); }

VECTOR_INLINE Mask vector_unordered(Vector a, Vector b) {
  return _mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q);
}

VECTOR_INLINE Vector vector_select(Mask mask, Vector a, Vector b) {
  return _mm512_mask_blend_ps(mask, b, a);
}

VECTOR_INLINE Vector vector_swap(Vector x, int distance) {
  switch (distance) {
  case 8: return _mm512_shuffle_f32x4(x, x, _MM_SHUFFLE(1, 0, 3, 2));
  case 4: return _mm512_shuffle_f32x4(x, x, _MM_SHUFFLE(2, 3, 0, 1));
  case 2: return _mm512_permute_ps(x, _MM_SHUFFLE(1, 0, 3, 2));
  default: return _mm512_permute_ps(x, _MM_SHUFFLE(2, 3, 0, 1));
  }
}

VECTOR_INLINE Vector vector_permute(Vector x, VectorInt indices) {
  return _mm512_permutexvar_ps((__m512i)indices, x);
}

VECTOR_INLINE Vector vector_evens(Vector a, Vector b) {
  VectorInt lanes = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
  return _mm512_permutex2var_ps(a, (__m512i)lanes, b);
}

VECTOR_INLINE Vector vector_odds(Vector a, Vector b) {
  VectorInt lanes = {1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31};
  return _mm512_permutex2var_ps(a, (__m512i)lanes, b);
}

/* Transposes each 4 x 4 tile, then the 4 x 4 matrix of tiles. */
VECTOR_INLINE void vector_transpose(Vector rows[VECTOR_LANES]) {
  VECTOR_UNROLL
  for (int i = 0; i < 16; i += 4) {
    Vector low01 = _mm512_unpacklo_ps(rows[i], rows[i + 1]);
    Vector high01 = _mm512_unpackhi_ps(rows[i], rows[i + 1]);
    Vector low23 = _mm512_unpacklo_ps(rows[i + 2], rows[i + 3]);
    Vector high23 = _mm512_unpackhi_ps(rows[i + 2], rows[i + 3]);
    rows[i] = _mm512_shuffle_ps(low01, low23, _MM_SHUFFLE(1, 0, 1, 0));
    rows[i + 1] = _mm512_shuffle_ps(low01, low23, _MM_SHUFFLE(3, 2, 3, 2));
    rows[i + 2] = _mm512_shuffle_ps(high01, high23, _MM_SHUFFLE(1, 0, 1, 0));
    rows[i + 3] = _mm512_shuffle_ps(high01, high23, _MM_SHUFFLE(3, 2, 3, 2));
  }
  VECTOR_UNROLL
  for (int i = 0; i < 4; i++) {
    Vector even01 = _mm512_shuffle_f32x4(rows[i], rows[i + 4], _MM_SHUFFLE(2, 0, 2, 0));
    Vector odd01 = _mm512_shuffle_f32x4(rows[i], rows[i + 4], _MM_SHUFFLE(3, 1, 3, 1));
    Vector even23 = _mm512_shuffle_f32x4(rows[i + 8], rows[i + 12], _MM_SHUFFLE(2, 0, 2, 0));
    Vector odd23 = _mm512_shuffle_f32x4(rows[i + 8], rows[i + 12], _MM_SHUFFLE(3, 1, 3, 1));
    rows[i] = _mm512_shuffle_f32x4(even01, even23, _MM_SHUFFLE(2, 0, 2, 0));
    rows[i + 4] = _mm512_shuffle_f32x4(odd01, odd23, _MM_SHUFFLE(2, 0, 2, 0));
    rows[i + 8] = _mm512_shuffle_f32x4(even01, even23, _MM_SHUFFLE(3, 1, 3, 1));
    rows[i + 12] = _mm512_shuffle_f32x4(odd01, odd23, _MM_SHUFFLE(3, 1, 3, 1));
  }
}

#endif
