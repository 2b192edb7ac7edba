/* A convolution as a product: the weight [output channel, channel and tap] times the unfolded image
 * [channel and tap, pixel], for each image and group. */
#include "kernels/dense/product.h"

/* With fewer channels, vectors are better filled with pixels. */
enum { LEAST_CHANNELWISE = 4 };

bool convolution_is_channelwise(const DenseProblem *problem) {
  const DenseTensor *weight = &problem->tensors[DENSE_SECOND];
  return weight->dtype != DTYPE_FLOAT64 && weight->sizes[1] == 1 &&
         weight->sizes[0] == problem->groups && problem->groups >= LEAST_CHANNELWISE;
}

/* The image is unfolded in the order in which the weight lies. */
static Status place_weight(const Planning *planning, Product *product) {
  const int64_t *strides = planning->problem->tensors[DENSE_SECOND].strides;
  const Image *image = &product->unfolding.image;
  int64_t tap_stride = 0;
  TRY(image_tap_stride(planning, &tap_stride));
  bool channels_first = image->channels <= 1 || strides[1] == tap_stride * image->taps;
  if (!channels_first && image->taps > 1 && tap_stride != strides[1] * image->channels) {
    return error_set(planning->error, STATUS_UNSUPPORTED,
                     "the channels and taps of a weight are not evenly spaced");
  }
  product->unfolding.taps_first = !channels_first;
  product->placements[DENSE_SECOND] =
      (Placement){0, strides[0], channels_first ? tap_stride : strides[1]};
  return STATUS_OK;
}

static void describe_batch(const DenseProblem *problem, Product *product) {
  BatchDimension images = {.size = problem->tensors[DENSE_RESULT].sizes[0]};
  BatchDimension groups = {.size = problem->groups};
  for (int slot = 0; slot < DENSE_SLOT_COUNT; slot++) {
    const int64_t *strides = problem->tensors[slot].strides;
    int64_t channels = slot == DENSE_FIRST ? product->unfolding.image.channels : product->rows;
    images.strides[slot] = slot == DENSE_SECOND ? 0 : strides[0];
    groups.strides[slot] = channels * strides[slot == DENSE_SECOND ? 0 : 1];
  }
  product_add_batch(product, &images);
  product_add_batch(product, &groups);
}

Status convolution_plan(const Planning *planning) {
  const DenseProblem *problem = planning->problem;
  if (convolution_is_channelwise(problem)) return channelwise_plan(planning);
  if (convolution_is_correlation(problem)) return correlation_plan(planning);
  if (!(problem->variant & VARIANT_OTHER_ROLES)) {
    if (convolution_suits_winograd(problem)) return winograd_plan(planning);
    if (convolution_is_shallow(problem) && shallow_takes_result(planning))
      return shallow_plan(planning);
  }
  Image image = image_describe(problem);
  Product product = {.base = planning->base,
                     .left = DENSE_SECOND,
                     .right = DENSE_FIRST,
                     .rows = problem->tensors[DENSE_RESULT].sizes[1] / problem->groups,
                     .columns = image.pixels,
                     .depth = image.channels * image.taps,
                     .groups = problem->groups,
                     .unfolding = {.image = image}};
  TRY(image_place_result(planning, product.placements));
  TRY(place_weight(planning, &product));
  Placement *input = &product.placements[DENSE_FIRST];
  input->row_stride = image.channel_stride;
  product.unfolds = !image_is_pointwise(&image) ||
                    !tensor_flat_stride(&problem->tensors[DENSE_FIRST], 2, &input->column_stride);
  describe_batch(problem, &product);
  return product_plan(planning, &product);
}
