/* The conversions between dtypes, as Tensor.to makes them: a float reaches a narrow integer through
 * int32 (uint8 through int64), and the 16-bit floats are left and reached through float32. */
#include "kernels/block/internal.h"
#include "kernels/scalar_ops.h"
#include "kernels/vector.h"

/* The dtypes that C has. A macro cannot expand itself, so pairs take two lists. */
#define TARGETS(X, ...) SCALAR_NUMBERS(X, __VA_ARGS__) X(FLOAT32, float, real, __VA_ARGS__)
#define SOURCES(X)                                                                                 \
  X(BOOL, uint8_t)                                                                                 \
  X(UINT8, uint8_t)                                                                                \
  X(INT8, int8_t)                                                                                  \
  X(INT16, int16_t) X(INT32, int32_t) X(INT64, int64_t) X(FLOAT32, float) X(FLOAT64, double)
#define HALVES(X, ...) X(FLOAT16, float16, __VA_ARGS__) X(BFLOAT16, bfloat16, __VA_ARGS__)

#define LOOP(name)                                                                                 \
  static void name##_loop(void *result, const void *a, __attribute__((unused)) const void *b,      \
                          __attribute__((unused)) const void *c, int64_t count)

#define IS_REAL(dtype) (DTYPE_##dtype == DTYPE_FLOAT32 || DTYPE_##dtype == DTYPE_FLOAT64)

#define DEFINE_PLAIN(to, to_type, prefix, from, from_type)                                         \
  LOOP(to##_from_##from) {                                                                         \
    const from_type *source = a;                                                                   \
    BLOCK_VECTORIZE                                                                                \
    for (int64_t i = 0; i < count; i++) {                                                          \
      if (DTYPE_##to == DTYPE_BOOL) {                                                              \
        ((to_type *)result)[i] = source[i] != 0;                                                   \
      } else if (IS_REAL(to) || !IS_REAL(from)) {                                                  \
        ((to_type *)result)[i] = (to_type)source[i];                                               \
      } else if (SCALAR_TRUNCATES_TO_INT64(DTYPE_##to)) {                                          \
        ((to_type *)result)[i] = (to_type)int64_from_real((double)source[i]);                      \
      } else {                                                                                     \
        ((to_type *)result)[i] = (to_type)int32_from_real((double)source[i]);                      \
      }                                                                                            \
    }                                                                                              \
  }                                                                                                \
  BLOCK_FROM_LOOP(to##_from_##from, sizeof(to_type), sizeof(from_type), 0, 0)

#define X(from, type) TARGETS(DEFINE_PLAIN, from, type)
SOURCES(X)
#undef X

/* ---- The 16-bit floats ---- */

#define DEFINE_HALF(half, name, unused)                                                            \
  LOOP(FLOAT32_from_##half) {                                                                      \
    const uint16_t *source = a;                                                                    \
    float *target = result;                                                                        \
    int64_t i = 0;                                                                                 \
    for (; i + VECTOR_LANES <= count; i += VECTOR_LANES) {                                         \
      vector_store(target + i, vector_load_##name(source + i, VECTOR_LANES));                      \
    }                                                                                              \
    int rest = (int)(count % VECTOR_LANES);                                                        \
    if (rest) vector_store_partial(target + i, vector_load_##name(source + i, rest), rest);        \
  }                                                                                                \
  LOOP(half##_from_FLOAT32) {                                                                      \
    const float *source = a;                                                                       \
    uint16_t *target = result;                                                                     \
    int64_t i = 0;                                                                                 \
    for (; i + VECTOR_LANES <= count; i += VECTOR_LANES) {                                         \
      vector_store_##name(target + i, vector_load(source + i), VECTOR_LANES);                      \
    }                                                                                              \
    int rest = (int)(count % VECTOR_LANES);                                                        \
    if (rest) vector_store_##name(target + i, vector_load_partial(source + i, rest), rest);        \
  }                                                                                                \
  BLOCK_FROM_LOOP(FLOAT32_from_##half, sizeof(float), sizeof(uint16_t), 0, 0)                      \
  BLOCK_FROM_LOOP(half##_from_FLOAT32, sizeof(uint16_t), sizeof(float), 0, 0)

HALVES(DEFINE_HALF, )

static __attribute__((noinline)) void through_float32(char *result, BlockLoop *narrow,
                                                      int64_t result_bytes, const char *source,
                                                      BlockLoop *widen, int64_t source_bytes,
                                                      int64_t count) {
  enum { CHUNK = 256 };
  float between[CHUNK];
  for (int64_t i = 0; i < count; i += CHUNK) {
    int64_t length = count - i < CHUNK ? count - i : CHUNK;
    widen(between, source + i * source_bytes, NULL, NULL, length);
    narrow(result + i * result_bytes, between, NULL, NULL, length);
  }
}

/* Every other pair that has a 16-bit float in it. */
#define STAGED_PAIRS(X)                                                                            \
  HALVES(STAGED_WITH_NUMBERS, X)                                                                   \
  HALVES(STAGED_WITH_HALF, X, FLOAT16) HALVES(STAGED_WITH_HALF, X, BFLOAT16)
#define STAGED_WITH_NUMBERS(half, name, X) SCALAR_NUMBERS(STAGED_BOTH_WAYS, half, X)
#define STAGED_BOTH_WAYS(dtype, type, prefix, half, X)                                             \
  X(dtype, type, half, uint16_t) X(half, uint16_t, dtype, type)
#define STAGED_WITH_HALF(half, name, X, other) X(half, uint16_t, other, uint16_t)

#define DEFINE_STAGED(to, to_type, from, from_type)                                                \
  LOOP(to##_from_##from) {                                                                         \
    through_float32(result, to##_from_FLOAT32_loop, sizeof(to_type), a,                            \
                    FLOAT32_from_##from##_loop, sizeof(from_type), count);                         \
  }                                                                                                \
  BLOCK_FROM_LOOP(to##_from_##from, sizeof(to_type), sizeof(from_type), 0, 0)

STAGED_PAIRS(DEFINE_STAGED)

#define ENTRY(to, from) [DTYPE_##to][DTYPE_##from] = to##_from_##from,
#define PLAIN_ENTRY(to, type, prefix, from) ENTRY(to, from)
#define PLAIN_ENTRIES(from, type) TARGETS(PLAIN_ENTRY, from)
#define HALF_ENTRIES(half, name, unused) ENTRY(half, FLOAT32) ENTRY(FLOAT32, half)
#define STAGED_ENTRY(to, to_type, from, from_type) ENTRY(to, from)
static BlockPointwise *const functions[DTYPE_COUNT][DTYPE_COUNT] = {
    SOURCES(PLAIN_ENTRIES) HALVES(HALF_ENTRIES, ) STAGED_PAIRS(STAGED_ENTRY)};

BlockPointwise *VECTOR_SYMBOL(block_find_convert)(DType to, DType from) {
  return functions[to][from];
}
