/* The one header that emitted code includes. It is never compiled into the library. */
#ifndef STATOR_EMIT_PRELUDE_H
#define STATOR_EMIT_PRELUDE_H

#include "emit/interface.h"
#include "kernels/scalar_ops.h"
#include "kernels/vector_fold.h"
#include "kernels/vector_ops.h"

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

VECTOR_INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

/* Where one of `parts` even shares of `count` tiles begins. Small kernels are spared the division.
 */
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
