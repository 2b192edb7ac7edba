/* Loads and stores of elements that lie a short, constant step apart: see block_step_is_short.
 * They let a kernel take its vectors across an outer dimension when the inner one is tiny. */
#ifndef STATOR_KERNELS_VECTOR_STEPS_H
#define STATOR_KERNELS_VECTOR_STEPS_H

#include "kernels/vector.h"

VECTOR_INLINE VectorInt vector_lane_numbers(void) {
  VectorInt numbers = {0};
  VECTOR_UNROLL
  for (int lane = 0; lane < VECTOR_LANES; lane++) numbers[lane] = lane;
  return numbers;
}

/* How much of the `part`th vector in memory lies between the first element and the last. */
VECTOR_INLINE int lanes_spanned(int step, int count, int part) {
  int rest = (count - 1) * step + 1 - part * VECTOR_LANES;
  return rest < 0 ? 0 : rest < VECTOR_LANES ? rest : VECTOR_LANES;
}

/* May read between the elements. The lanes from `count` on are undefined. */
VECTOR_INLINE Vector vector_load_stepping(const float *source, int step, int count) {
  VectorInt lanes = vector_lane_numbers();
  if (step == 0) return vector_splat(*source);
  if (step == 1) return vector_load_partial(source, count);
  if (step == -1)
    return vector_permute(vector_load_partial(source - (count - 1), count), count - 1 - lanes);
  Vector result = vector_zero();
  VECTOR_UNROLL
  for (int part = 0; part < step; part++) {
    int first = part * VECTOR_LANES;
    Vector read = vector_load_partial(source + first, lanes_spanned(step, count, part));
    result = vector_select(mask_first((first + step - 1) / step), result,
                           vector_permute(read, lanes * step));
  }
  return result;
}

/* Writes nothing between the elements, which may be another thread's. */
VECTOR_INLINE void vector_store_stepping(float *target, int step, Vector value, int count) {
  VectorInt lanes = vector_lane_numbers();
  if (step == -1) value = vector_permute(value, count - 1 - lanes);
  if (step == 1 || step == -1) {
    vector_store_partial(step == 1 ? target : target - (count - 1), value, count);
    return;
  }
#if defined(STATOR_VECTOR_AVX512)
  VECTOR_UNROLL
  for (int part = 0; part < step; part++) {
    int first = part * VECTOR_LANES;
    Mask wanted = 0;
    VECTOR_UNROLL
    for (int lane = 0; lane < VECTOR_LANES; lane++) wanted |= ((first + lane) % step == 0) << lane;
    _mm512_mask_storeu_ps(target + first, wanted & mask_first(lanes_spanned(step, count, part)),
                          vector_permute(value, (lanes + first) / step));
  }
#else
  VECTOR_UNROLL
  for (int64_t lane = 0; lane < VECTOR_LANES; lane++) {
    if (lane < count) target[lane * step] = value[lane];
  }
#endif
}

#endif
