/* The vector layer on AVX2 with FMA and F16C. kernels/vector.h has the contracts. */
#ifndef STATOR_KERNELS_AVX2_LANES_H
#define STATOR_KERNELS_AVX2_LANES_H

#include <immintrin.h>

VECTOR_INLINE Mask mask_first(int count) { return (VectorInt){0, 1, 2, 3, 4, 5, 6, 7} < count; }

VECTOR_INLINE bool mask_any(Mask mask) { return _mm256_movemask_ps((Vector)mask) != 0; }

VECTOR_INLINE Mask mask_load(const uint8_t *source, int count) {
  int64_t bytes = 0;
  memcpy(&bytes, source, lane_count(count));
  return (VectorInt)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(bytes)) > 0;
}

VECTOR_INLINE void mask_store(uint8_t *target, Mask mask, int count) {
  __m256i ones = (__m256i)((VectorBits)mask >> 31);
  __m128i words = _mm_packs_epi32(_mm256_castsi256_si128(ones), _mm256_extracti128_si256(ones, 1));
  int64_t bytes = _mm_cvtsi128_si64(_mm_packs_epi16(words, words));
  memcpy(target, &bytes, lane_count(count));
}

VECTOR_INLINE Vector vector_splat(float value) { return _mm256_set1_ps(value); }

VECTOR_INLINE Vector vector_load_partial(const float *source, int count) {
  if (__builtin_constant_p(count) && count == VECTOR_LANES) return vector_load(source);
  return _mm256_maskload_ps(source, (__m256i)mask_first(count));
}

VECTOR_INLINE Vector vector_load_masked(const float *source, Mask mask) {
  return _mm256_maskload_ps(source, (__m256i)mask);
}

/* A masked store is slow on AMD before Zen 4, hence the test at run time. */
VECTOR_INLINE void vector_store_partial(float *target, Vector value, int count) {
  if (count == VECTOR_LANES) {
    vector_store(target, value);
  } else {
    _mm256_maskstore_ps(target, (__m256i)mask_first(count), value);
  }
}

VECTOR_INLINE Vector vector_gather(const float *base, VectorInt offsets) {
  return _mm256_i32gather_ps(base, (__m256i)offsets, sizeof(float));
}

VECTOR_INLINE Vector vector_lookup(const float *table, VectorInt indices) {
  return _mm256_permutevar8x32_ps(vector_load(table), (__m256i)indices);
}

VECTOR_INLINE __m128i halves_load(const uint16_t *source, int count) {
  if (count == VECTOR_LANES) return _mm_loadu_si128((const __m128i *)source);
  __m128i halves = _mm_setzero_si128();
  memcpy(&halves, source, lane_count(count) * sizeof *source);
  return halves;
}

VECTOR_INLINE Vector vector_load_float16(const uint16_t *source, int count) {
  return _mm256_cvtph_ps(halves_load(source, count));
}

VECTOR_INLINE Vector vector_load_bfloat16(const uint16_t *source, int count) {
  return (Vector)((VectorBits)_mm256_cvtepu16_epi32(halves_load(source, count)) << 16);
}

VECTOR_INLINE void vector_store_float16(uint16_t *target, Vector value, int count) {
  __m128i halves = _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
  memcpy(target, &halves, lane_count(count) * sizeof *target);
}

VECTOR_INLINE void vector_store_low_halves(uint16_t *target, VectorBits value, int count) {
  __m256i low = (__m256i)(value & 0xffffU);
  __m128i halves = _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1));
  memcpy(target, &halves, lane_count(count) * sizeof *target);
}

VECTOR_INLINE VectorWide vector_widen(Vector x) {
  return (VectorWide){_mm256_cvtps_pd(_mm256_castps256_ps128(x)),
                      _mm256_cvtps_pd(_mm256_extractf128_ps(x, 1))};
}

VECTOR_INLINE Vector vector_narrow(VectorWide x) {
  return _mm256_set_m128(_mm256_cvtpd_ps(x.high), _mm256_cvtpd_ps(x.low));
}

VECTOR_INLINE VectorDouble vector_fma_double(VectorDouble a, VectorDouble b, VectorDouble c) {
  return _mm256_fmadd_pd(a, b, c);
}

VECTOR_INLINE Vector vector_fma(Vector a, Vector b, Vector c) { return _mm256_fmadd_ps(a, b, c); }

VECTOR_INLINE Vector vector_max(Vector a, Vector b) { return _mm256_max_ps(a, b); }

VECTOR_INLINE Vector vector_min(Vector a, Vector b) { return _mm256_min_ps(a, b); }

VECTOR_INLINE Vector vector_sqrt(Vector x) { return _mm256_sqrt_ps(x); }

VECTOR_INLINE Vector vector_floor(Vector x) { return _mm256_round_ps(x, _MM_FROUND_FLOOR); }

VECTOR_INLINE Vector vector_ceil(Vector x) { return _mm256_round_ps(x, _MM_FROUND_CEIL); }

VECTOR_INLINE Vector vector_truncate(Vector x) { return _mm256_round_ps(x, _MM_FROUND_TRUNC); }

VECTOR_INLINE Vector vector_round(Vector x) { return _mm256_round_ps(x, _MM_FROUND_NINT); }

VECTOR_INLINE Mask vector_less(Vector a, Vector b) { return a < b; }

VECTOR_INLINE Mask vector_less_equal(Vector a, Vector b) { return a <= b; }

VECTOR_INLINE Mask vector_equal(Vector a, Vector b) { return a == b; }

VECTOR_INLINE Mask vector_unordered(Vector a, Vector b) {
  return (Mask)_mm256_cmp_ps(a, b, _CMP_UNORD_Q);
}

VECTOR_INLINE Vector vector_select(Mask mask, Vector a, Vector b) {
  return _mm256_blendv_ps(b, a, (Vector)mask);
}

VECTOR_INLINE Vector vector_swap(Vector x, int distance) {
  switch (distance) {
  case 4: return _mm256_permute2f128_ps(x, x, 1);
  case 2: return _mm256_permute_ps(x, _MM_SHUFFLE(1, 0, 3, 2));
  default: return _mm256_permute_ps(x, _MM_SHUFFLE(2, 3, 0, 1));
  }
}

VECTOR_INLINE Vector vector_permute(Vector x, VectorInt indices) {
  return _mm256_permutevar8x32_ps(x, (__m256i)indices);
}

VECTOR_INLINE Vector vector_evens(Vector a, Vector b) {
  __m256d pairs = (__m256d)_mm256_shuffle_ps(a, b, _MM_SHUFFLE(2, 0, 2, 0));
  return (Vector)_mm256_permute4x64_pd(pairs, _MM_SHUFFLE(3, 1, 2, 0));
}

VECTOR_INLINE Vector vector_odds(Vector a, Vector b) {
  __m256d pairs = (__m256d)_mm256_shuffle_ps(a, b, _MM_SHUFFLE(3, 1, 3, 1));
  return (Vector)_mm256_permute4x64_pd(pairs, _MM_SHUFFLE(3, 1, 2, 0));
}

/* Transposes each 4 x 4 tile, then the 2 x 2 matrix of tiles. */
VECTOR_INLINE void vector_transpose(Vector rows[VECTOR_LANES]) {
  VECTOR_UNROLL
  for (int i = 0; i < 8; i += 4) {
    Vector low01 = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
    Vector high01 = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
    Vector low23 = _mm256_unpacklo_ps(rows[i + 2], rows[i + 3]);
    Vector high23 = _mm256_unpackhi_ps(rows[i + 2], rows[i + 3]);
    rows[i] = _mm256_shuffle_ps(low01, low23, _MM_SHUFFLE(1, 0, 1, 0));
    rows[i + 1] = _mm256_shuffle_ps(low01, low23, _MM_SHUFFLE(3, 2, 3, 2));
    rows[i + 2] = _mm256_shuffle_ps(high01, high23, _MM_SHUFFLE(1, 0, 1, 0));
    rows[i + 3] = _mm256_shuffle_ps(high01, high23, _MM_SHUFFLE(3, 2, 3, 2));
  }
  VECTOR_UNROLL
  for (int i = 0; i < 4; i++) {
    Vector lows = _mm256_permute2f128_ps(rows[i], rows[i + 4], 0x20);
    rows[i + 4] = _mm256_permute2f128_ps(rows[i], rows[i + 4], 0x31);
    rows[i] = lows;
  }
}

#endif
