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

/* The positions that so many windows in a row cover. */
static inline int64_t axis_reach(const Axis *axis, int64_t windows) {
  return (windows - 1) * axis->stride + (axis->window - 1) * axis->dilation + 1;
}

static inline bool axis_holds(const Axis *axis, int64_t position) {
  return position >= 0 && position < axis->input_size;
}

Image image_describe(const DenseProblem *problem);

bool image_is_pointwise(const Image *image); /* so that unfolding would change nothing */

/* The geometry of a row of windows over the positions `inside`. */
WindowRow window_row(const Axis *across, Span outputs, Span inside);

/* Places the result and its terms as [channel, pixel], or refuses their layout. */
Status image_place_result(const Planning *planning, Placement *placements);

/* The stride from tap to tap of a convolution's weight, or a refusal. */
Status image_tap_stride(const Planning *planning, int64_t *stride);

/* The result and its terms as [pixel, channel], for kernels that keep channels in the lanes. */
typedef struct ImagePlacements {
  Placement placements[DENSE_SLOT_COUNT];
  int64_t image_strides[DENSE_SLOT_COUNT];
} ImagePlacements;

Status image_place(const Planning *planning, ImagePlacements *placed);
Destination image_destination(const DensePlan *plan, const DenseCall *call,
                              const ImagePlacements *placed, const DenseTile *tile);

/* The result's pixels, cut into boxes one plane deep. */
typedef struct Bands {
  int64_t sizes[AXIS_COUNT], counts[AXIS_COUNT], count;
  int64_t input_pixels; /* the most that one of them reads */
} Bands;

Bands image_bands(const Image *image, int64_t height, int64_t width);

/* One band, and the box of the input that it reads. */
typedef struct Patch {
  Span outputs[AXIS_COUNT], inputs[AXIS_COUNT];
  const float *pixels; /* where position 0 of every axis would lie */
  int64_t strides[AXIS_COUNT];
} Patch;

Patch image_patch(const Image *image, const Bands *bands, int64_t band, const float *pixels);

/* Makes the patch refer to a copy whose channels are contiguous and padded to whole vectors. */
void patch_copy(const MicroKernels *micro, const Image *image, Patch *patch, int64_t channels,
                float *copy);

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
