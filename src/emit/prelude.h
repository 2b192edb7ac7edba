/* The one header that emitted code includes. It is never compiled into the library. */
#ifndef STATOR_EMIT_PRELUDE_H
#define STATOR_EMIT_PRELUDE_H

#include "emit/interface.h"
#include "kernels/scalar_fold.h"
#include "kernels/vector_fold.h"
#include "kernels/vector_ops.h"
#include "kernels/vector_steps.h"

#define START(type, index)                                                                         \
  ((type *)(call->tensors[starts[index].tensor].data + starts[index].offset))

/* Runs the statements for each vector of [begin, end), with its number of elements in `count`. */
#define EACH_WHOLE_VECTOR(index, begin, end, ...)                                                  \
  for (int64_t index = (begin); index + VECTOR_LANES <= (end); index += VECTOR_LANES) {            \
    const int count = VECTOR_LANES;                                                                \
    __VA_ARGS__                                                                                    \
  }
#define EACH_VECTOR(index, begin, end, ...)                                                        \
  EACH_WHOLE_VECTOR(index, begin, end, __VA_ARGS__)                                                \
  if (((end) - (begin)) & (VECTOR_LANES - 1)) {                                                    \
    const int count = (int)((end) - (begin)) & (VECTOR_LANES - 1);                                 \
    const int64_t index = (end)-count;                                                             \
    __VA_ARGS__                                                                                    \
  }

/* A value that is neither a Vector nor a Mask is an array, which the compiler may vectorise. */
#define LANES(type, name, ...)                                                                     \
  type name[VECTOR_LANES];                                                                         \
  for (int lane = 0; lane < VECTOR_LANES; lane++) (name)[lane] = (type)(__VA_ARGS__)

/* Floats from scattered places. Through an array, the vector would wait for their stores. */
#define COLLECT_LANES(...)                                                                         \
  __extension__({                                                                                  \
    Vector collected = {0};                                                                        \
    VECTOR_UNROLL                                                                                  \
    for (int lane = 0; lane < VECTOR_LANES; lane++) collected[lane] = (__VA_ARGS__);               \
    collected;                                                                                     \
  })

#define LOAD_LANES(type, name, source)                                                             \
  type name[VECTOR_LANES] = {0};                                                                   \
  memcpy(name, source, lane_count(count) * sizeof(type))

/* From lanes of bytes. It goes by doublings, which are what GCC does in registers. */
#define FLOATS_FROM_BYTES(type, lanes)                                                             \
  __extension__({                                                                                  \
    type __attribute__((vector_size(VECTOR_LANES))) bytes;                                         \
    typedef int16_t Shorts __attribute__((vector_size(VECTOR_LANES * 2)));                         \
    memcpy(&bytes, lanes, sizeof bytes);                                                           \
    __builtin_convertvector(                                                                       \
        __builtin_convertvector(__builtin_convertvector(bytes, Shorts), VectorInt), Vector);       \
  })

/* For elements of 4 or 8 bytes. Compilers do not vectorise a choice by the bits of a mask. */
#define SELECT_LANES(type, name, mask, a, b)                                                       \
  type name[VECTOR_LANES];                                                                         \
  select_lanes(name, mask, a, b, sizeof(type) / sizeof(float))

VECTOR_INLINE void select_lanes(void *result, Mask mask, const void *a, const void *b, int words) {
  Vector chosen = vector_select(mask, (Vector) ~(VectorInt){0}, vector_zero());
  VECTOR_UNROLL
  for (int first = 0; first < words * VECTOR_LANES; first += VECTOR_LANES) {
    VectorInt bits = (VectorInt)vector_permute(chosen, (vector_lane_numbers() + first) / words);
    VectorInt x = (VectorInt)vector_load((const float *)a + first);
    VectorInt y = (VectorInt)vector_load((const float *)b + first);
    vector_store((float *)result + first, (Vector)((bits & x) | (~bits & y)));
  }
}

VECTOR_INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

/* Where one of `parts` even shares of `count` tiles begins. One part needs no division. */
VECTOR_INLINE int64_t share(int64_t count, int64_t part, int64_t parts) {
  return parts == 1 ? count * part : count * part / parts;
}

VECTOR_INLINE uint8_t mask_lane(Mask mask, int lane) {
#if defined(STATOR_VECTOR_AVX512)
  return mask >> lane & 1;
#else
  return mask[lane] & 1;
#endif
}

/* Each lane is 0 or has every bit set, which is a NaN. */
VECTOR_INLINE Mask mask_from_lanes(const int32_t *lanes) {
  Vector bits = vector_load((const float *)lanes);
  return vector_unordered(bits, bits);
}

VECTOR_INLINE bool indices_fit(const int64_t *indices, int64_t size, int count) {
  uint64_t signs = 0; /* of the distances to both ends */
  VECTOR_UNROLL
  for (int lane = 0; lane < count; lane++)
    signs |= (uint64_t)indices[lane] | ((uint64_t)size - 1 - (uint64_t)indices[lane]);
  return signs <= INT64_MAX;
}

/* Numbers are written as bits, which no locale can misprint. */
VECTOR_INLINE float float_from_bits(uint32_t bits) {
  return (union {
           uint32_t bits;
           float value;
         }){bits}
      .value;
}

VECTOR_INLINE double double_from_bits(uint64_t bits) {
  return (union {
           uint64_t bits;
           double value;
         }){bits}
      .value;
}

#endif
