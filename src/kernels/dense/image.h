/* The geometry of windows that slide over an image, always in three dimensions: an image of fewer
 * has leading ones of size 1. */
#ifndef STATOR_KERNELS_DENSE_IMAGE_H
#define STATOR_KERNELS_DENSE_IMAGE_H

#include "kernels/dense/plan.h"

enum { AXIS_DEPTH, AXIS_HEIGHT, AXIS_WIDTH, AXIS_COUNT };

typedef struct Axis {
  int64_t input_size, input_stride, output_size;
  int64_t window, stride, padding, dilation;
} Axis;

typedef struct Image {
  Axis axes[AXIS_COUNT];
  int64_t channels, channel_stride; /* of the input, in one group */
  int64_t taps, pixels;             /* of a window, and of the result */
} Image;

/* Where a window's tap lies in the input, which may be outside it. */
static inline int64_t axis_position(const Axis *axis, int64_t output, int64_t tap) {
  return output * axis->stride - axis->padding + tap * axis->dilation;
}

static inline bool axis_holds(const Axis *axis, int64_t position) {
  return position >= 0 && position < axis->input_size;
}

Image image_describe(const DenseProblem *problem);

/* Places the result and its terms as [channel, pixel], or refuses their layout. */
Status image_place_result(const Planning *planning, Placement *placements);

/* The stride from tap to tap of a convolution's weight, or a refusal. */
Status image_tap_stride(const Planning *planning, int64_t *stride);

/* An image read as the matrix [channel and tap, pixel of the result]. */
typedef struct Unfolding {
  Image image;
  bool taps_first; /* a row's number is tap * channels + channel, not channel * taps + tap */
} Unfolding;

/* Packs some rows, for at most a panel of pixels, as MicroKernels.pack would. Unless taps come
 * first, the rows are those of whole channels. */
void image_unfold(const MicroKernels *micro, const Unfolding *unfolding, const float *input,
                  Span rows, Span pixels, float *target, int64_t target_stride);

#endif
