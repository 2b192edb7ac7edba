/* The transforms of Winograd's F(4x4, 3x3), with a channel in each lane.
 *
 * The polynomials are evaluated at 0, +-NEAR, +-FAR and infinity. Points close to 1 on either side
 * keep the transforms well conditioned, and these two have powers that float32 holds exactly. The
 * divisions of the interpolation are all in the last transform, which runs least often. */
#include "kernels/dense/registers.h"

#define NEAR 0.625F
#define FAR 1.5F
#define NEAR_SQUARED (NEAR * NEAR)
#define FAR_SQUARED (FAR * FAR)

enum { SIDE = WINOGRAD_SIDE };

VECTOR_INLINE Vector scale_add(float factor, Vector a, Vector b) {
  return multiply_add(vector_splat(factor), a, b);
}

/* Each of these is one dimension's transform. It reads and writes every `step`th vector. */

VECTOR_INLINE void spread_taps(Vector *points, const Vector *taps, int64_t step) {
  Vector first = taps[0], middle = taps[step], last = taps[2 * step];
  Vector near = scale_add(NEAR_SQUARED, last, first), far = scale_add(FAR_SQUARED, last, first);
  points[0] = first;
  points[step] = scale_add(NEAR, middle, near);
  points[2 * step] = scale_add(-NEAR, middle, near);
  points[3 * step] = scale_add(FAR, middle, far);
  points[4 * step] = scale_add(-FAR, middle, far);
  points[5 * step] = last;
}

VECTOR_INLINE Vector outer_point(Vector low, Vector middle, Vector high) {
  return scale_add(NEAR_SQUARED * FAR_SQUARED, low,
                   scale_add(-(NEAR_SQUARED + FAR_SQUARED), middle, high));
}

VECTOR_INLINE void spread_pixels(Vector *points, const Vector *pixels, int64_t step) {
  Vector near_even = scale_add(-FAR_SQUARED, pixels[2], pixels[4]);
  Vector near_odd = scale_add(-FAR_SQUARED, pixels[1], pixels[3]);
  Vector far_even = scale_add(-NEAR_SQUARED, pixels[2], pixels[4]);
  Vector far_odd = scale_add(-NEAR_SQUARED, pixels[1], pixels[3]);
  points[0] = outer_point(pixels[0], pixels[2], pixels[4]);
  points[step] = scale_add(NEAR, near_odd, near_even);
  points[2 * step] = scale_add(-NEAR, near_odd, near_even);
  points[3 * step] = scale_add(FAR, far_odd, far_even);
  points[4 * step] = scale_add(-FAR, far_odd, far_even);
  points[5 * step] = outer_point(pixels[1], pixels[3], pixels[5]);
}

VECTOR_INLINE void interpolate(Vector *pixels, const Vector *points, int64_t step) {
  const float at_zero = 1 / (NEAR_SQUARED * FAR_SQUARED);
  const float at_near = 1 / (2 * NEAR_SQUARED * (NEAR_SQUARED - FAR_SQUARED));
  const float at_far = 1 / (2 * FAR_SQUARED * (FAR_SQUARED - NEAR_SQUARED));
  Vector near_even = (points[1] + points[2]) * at_near,
         near_odd = (points[1] - points[2]) * at_near;
  Vector far_even = (points[3] + points[4]) * at_far, far_odd = (points[3] - points[4]) * at_far;
  pixels[0] = scale_add(at_zero, points[0], near_even + far_even);
  pixels[step] = scale_add(FAR, far_odd, near_odd * NEAR);
  pixels[2 * step] = scale_add(FAR_SQUARED, far_even, near_even * NEAR_SQUARED);
  pixels[3 * step] =
      scale_add(FAR_SQUARED * FAR, far_odd, scale_add(NEAR_SQUARED * NEAR, near_odd, points[5]));
}

VECTOR_INLINE float *store_points(float *target, int64_t stride, const Vector *points) {
  VECTOR_UNROLL
  for (int i = 0; i < SIDE; i++, target += stride) {
    OPAQUE(target);
    vector_store(target, points[i]);
  }
  return target;
}

void VECTOR_SYMBOL(dense_winograd_weights)(float *points, int64_t point_stride, const float *taps,
                                           int64_t channels, int64_t width) {
  for (int64_t channel = 0; channel < channels; channel++) {
    for (int64_t lane = 0; lane < width; lane += VECTOR_LANES) {
      Vector square[WINOGRAD_TAPS], tall[SIDE * 3], row[SIDE];
      VECTOR_UNROLL
      for (int tap = 0; tap < WINOGRAD_TAPS; tap++) {
        square[tap] = vector_load(taps + (channel * WINOGRAD_TAPS + tap) * width + lane);
      }
      VECTOR_UNROLL
      for (int x = 0; x < 3; x++) spread_taps(tall + x, square + x, 3);
      float *target = points + channel * width + lane;
      VECTOR_UNROLL
      for (int64_t y = 0; y < SIDE; y++) {
        spread_taps(row, tall + 3 * y, 1);
        target = store_points(target, point_stride, row);
      }
    }
  }
}

VECTOR_INLINE void transform_input(const WinogradTile *tile, int64_t channel, bool at_edge) {
  Vector half[SIDE * SIDE], line[SIDE];
  VECTOR_UNROLL
  for (int x = 0; x < SIDE; x++) {
    const float *source = tile->pixels + (x * tile->pixel_stride + channel);
    VECTOR_UNROLL
    for (int y = 0; y < SIDE; y++, source += tile->line_stride) {
      OPAQUE(source);
      bool exists = !at_edge || (is_inside(tile->ys, y) && is_inside(tile->xs, x));
      line[y] = exists ? vector_load(source) : vector_zero();
    }
    spread_pixels(half + x, line, SIDE);
  }
  float *target = tile->points + channel;
  VECTOR_UNROLL
  for (int64_t y = 0; y < SIDE; y++) {
    spread_pixels(line, half + SIDE * y, 1);
    target = store_points(target, tile->point_stride, line);
  }
}

void VECTOR_SYMBOL(dense_winograd_input)(const WinogradTile *tile) {
  bool is_whole =
      tile->ys.begin <= 0 && tile->xs.begin <= 0 && tile->ys.end >= SIDE && tile->xs.end >= SIDE;
  for (int64_t channel = 0; channel < tile->channels; channel += VECTOR_LANES) {
    if (is_whole) {
      transform_input(tile, channel, false);
    } else {
      transform_input(tile, channel, true);
    }
  }
}

bool VECTOR_SYMBOL(dense_winograd_output)(const WinogradTile *tile) {
  Vector zero_if_finite = vector_zero();
  for (int64_t channel = 0; channel < tile->channels; channel += VECTOR_LANES) {
    Vector half[WINOGRAD_STEP * SIDE], line[SIDE];
    const float *source = tile->points + channel;
    VECTOR_UNROLL
    for (int y = 0; y < SIDE; y++) {
      VECTOR_UNROLL
      for (int x = 0; x < SIDE; x++, source += tile->point_stride) {
        OPAQUE(source);
        line[x] = vector_load(source);
      }
      interpolate(half + y, line, SIDE);
    }
    VECTOR_UNROLL
    for (int64_t x = 0; x < WINOGRAD_STEP; x++) {
      interpolate(line, half + SIDE * x, 1);
      VECTOR_UNROLL
      for (int y = 0; y < WINOGRAD_STEP; y++) {
        if (y >= tile->ys.end || x >= tile->xs.end) continue;
        vector_store(tile->pixels + y * tile->line_stride + x * tile->pixel_stride + channel,
                     line[y]);
        zero_if_finite = scale_add(0, line[y], zero_if_finite);
      }
    }
  }
  return !mask_any(vector_unordered(zero_if_finite, zero_if_finite));
}
