/* Convolutions, and the operators that lay out their patches. */
#include "lower/rules.h"

typedef struct Convolution {
  Shape stride, padding, dilation;
  Size groups;
} Convolution;

static Shape spatial_part(Builder *b, Shape shape) { return shape_part(b, shape, 2, shape.rank); }

static ValueId convolve(Builder *b, ValueId x, ValueId weight, const Convolution *how,
                        Shape shape) {
  DType dtype = dtype_of(b, x);
  if (dtype != dtype_of(b, weight) || rank_of(b, x) != rank_of(b, weight)) return decline(b);
  if (shape_is_empty(b, shape_of(b, x))) return decline(b);
  Argument items[3][MAX_RANK];
  Argument arguments[] = {argument_value(widen(b, x)),         argument_value(widen(b, weight)),
                          build_list(how->stride, items[0]),   build_list(how->padding, items[1]),
                          build_list(how->dilation, items[2]), argument_size(how->groups)};
  return build_node(b, OP_CONVOLUTION, arguments, COUNT_OF(arguments), opmath(dtype), shape);
}

/* Spreads the taps of a kernel by its dilation, among zeros that fill whole strides. */
static ValueId spread_kernel(Builder *b, ValueId weight, const Convolution *how) {
  Shape shape = shape_of(b, weight);
  View taps = view_whole(shape);
  for (int d = 2; d < shape.rank; d++) {
    Size stride = how->stride.sizes[d - 2];
    taps.steps[d][d] = how->dilation.sizes[d - 2];
    Size span = plus(b, times(b, minus(b, shape.sizes[d], fixed(1)), taps.steps[d][d]), fixed(1));
    shape.sizes[d] = times(b, over_rounded_up(b, span, stride), stride);
  }
  return build_update(b, zeros(b, dtype_of(b, weight), shape), weight, &taps);
}

/* From [in, out / groups, taps * stride...] to [(out, phase...), in / groups, taps...], with the
 * taps reversed. */
static ValueId kernel_by_phase(Builder *b, ValueId weight, const Convolution *how) {
  int spatial = how->stride.rank;
  Size inputs = over(b, size_of(b, weight, 0), how->groups);
  Shape split = SHAPE(how->groups, inputs, size_of(b, weight, 1));
  Shape taps = shape_filled(spatial, fixed(1));
  int order[MAX_RANK] = {0, 2};
  order[2 + spatial] = 1;
  for (int d = 0; d < spatial; d++) {
    taps.sizes[d] = over(b, size_of(b, weight, 2 + d), how->stride.sizes[d]);
    split = shape_join(b, split, SHAPE(taps.sizes[d], how->stride.sizes[d]));
    order[2 + d] = 4 + 2 * d;
    order[3 + spatial + d] = 3 + 2 * d;
  }
  weight = build_permute(b, build_reshape(b, weight, split), order, split.rank);
  Size outputs = over(b, count_of(b, weight), times(b, inputs, shape_count(b, taps)));
  weight = build_reshape(b, weight, shape_join(b, SHAPE(outputs, inputs), taps));
  return build_flip(b, weight, axes_between(2, 2 + spatial));
}

/* From [n, (out, phase...), place...] to [n, out, (place, phase)...]. */
static ValueId interleave_phases(Builder *b, ValueId y, Shape stride) {
  Shape shape = shape_with(b, shape_of(b, y), 1, over(b, size_of(b, y, 1), shape_count(b, stride)));
  y = unflatten(b, y, 1, shape_join(b, SHAPE(shape.sizes[1]), stride));
  int order[MAX_RANK] = {0, 1};
  for (int d = 0; d < stride.rank; d++) {
    order[2 + 2 * d] = 2 + stride.rank + d;
    order[3 + 2 * d] = 2 + d;
    shape.sizes[2 + d] = times(b, shape.sizes[2 + d], stride.sizes[d]);
  }
  return build_reshape(b, build_permute(b, y, order, 2 + 2 * stride.rank), shape);
}

/* The outputs at one phase of the stride are a plain convolution with every stride-th tap, so all
 * phases are computed as channels and then interleaved: no zeros are put between the inputs. */
static ValueId convolve_transposed(Builder *b, ValueId x, ValueId weight, const Convolution *how,
                                   Shape shape) {
  if (result_drifts_in_eager(b)) return decline(b);
  ValueId spread = spread_kernel(b, weight, how);
  bool has_zero_taps = !same(b, count_of(b, spread), count_of(b, weight));
  if (has_zero_taps && is_floating(b, x))
    build_defer_unless(b, less(b, absolute(b, x), like(b, x, INFINITY)),
                       "a value that is not finite would meet a tap that does not exist");
  weight = kernel_by_phase(b, spread, how);
  Shape ones = shape_filled(how->stride.rank, fixed(1));
  Convolution full = {ones, ones, ones, how->groups};
  Shape phases = shape_with(b, shape_of(b, x), 1, size_of(b, weight, 0));
  Shape before = shape_filled(shape.rank, fixed(0));
  for (int d = 2; d < shape.rank; d++) {
    /* Places that the padding would cut off again are not computed. */
    Size stride = how->stride.sizes[d - 2], reach = minus(b, size_of(b, weight, d), fixed(1));
    Size skipped = least(b, over(b, how->padding.sizes[d - 2], stride), reach);
    full.padding.sizes[d - 2] = minus(b, reach, skipped);
    before.sizes[d] = minus(b, times(b, skipped, stride), how->padding.sizes[d - 2]);
    phases.sizes[d] = least(b, plus(b, phases.sizes[d], full.padding.sizes[d - 2]),
                            over_rounded_up(b, minus(b, shape.sizes[d], before.sizes[d]), stride));
  }
  ValueId y = interleave_phases(b, convolve(b, x, weight, &full, phases), how->stride);
  return build_pad(b, y, before, shape, argument_integer(0));
}

/* The variant is the position of the number of groups; `transposed` is two before it, if at all. */
ValueId lower_convolution(Builder *b) {
  ValueId x = argument_tensor(b, 0);
  ValueId weight = argument_tensor(b, 1);
  int spatial = rank_of(b, weight) - 2;
  if (spatial < 1 || spatial > 3) return decline(b);
  Shape shape = result_shape(b, 0);
  if (rank_of(b, x) == spatial + 1) {
    x = build_unsqueeze(b, x, 0);
    shape = shape_join(b, SHAPE(fixed(1)), shape);
  }
  if (spatial_part(b, shape).rank != spatial) return decline(b);
  Convolution how = {argument_spatial(b, 3, spatial), argument_spatial(b, 4, spatial),
                     argument_spatial(b, 5, spatial), argument_length(b, b->variant)};
  bool is_transposed = b->variant > 6 && argument_flag(b, 6);
  ValueId y = is_transposed ? convolve_transposed(b, x, weight, &how, shape)
                            : convolve(b, x, weight, &how, shape);
  if (argument_given(b, 2)) y = add(b, y, build_place(b, argument_parameter(b, 2, y), shape, 1));
  return result_reshape(b, 0, y);
}

/* The gradient of the weight of a convolution from x to y is itself one, of x by y, over the batch
 * instead of the channels, and with stride and dilation exchanged. */
static ValueId correlate(Builder *b, ValueId x, ValueId y, const Convolution *how, Shape weight) {
  Size inputs = weight.sizes[1];
  Shape batched = shape_with(b, shape_of(b, x), 0, inputs);
  batched = shape_with(b, batched, 1, times(b, how->groups, size_of(b, x, 0)));
  x = build_transpose(b, unflatten(b, x, 1, SHAPE(how->groups, inputs)), 0, 2);
  Convolution exchanged = {how->dilation, how->padding, how->stride, how->groups};
  Shape shape = shape_with(b, shape_with(b, weight, 1, weight.sizes[0]), 0, inputs);
  y = convolve(b, build_reshape(b, x, batched), build_transpose(b, y, 0, 1), &exchanged, shape);
  return build_transpose(b, y, 0, 1);
}

ValueId lower_convolution_gradients(Builder *b) {
  ValueId gradient = argument_tensor(b, 0);
  ValueId x = argument_tensor(b, 1);
  ValueId weight = argument_tensor(b, 2);
  int spatial = rank_of(b, weight) - 2;
  if (spatial < 1 || spatial > 3 || rank_of(b, x) != spatial + 2) return decline(b);
  Convolution how = {argument_spatial(b, 4, spatial), argument_spatial(b, 5, spatial),
                     argument_spatial(b, 6, spatial), argument_length(b, 9)};
  bool is_transposed = argument_flag(b, 7);
  Gradients gradients = rule_gradients_wanted(b, 10);
  if (gradients.input >= 0)
    result_give(b, gradients.input,
                is_transposed ? convolve(b, gradient, weight, &how, shape_of(b, x))
                              : convolve_transposed(b, gradient, weight, &how, shape_of(b, x)));
  result_give(b, gradients.weight,
              correlate(b, is_transposed ? gradient : x, is_transposed ? x : gradient, &how,
                        shape_of(b, weight)));
  result_give_reshaped(b, gradients.bias, sum(b, gradient, all_axes(b, gradient) & ~axis_bit(1)));
  return result_first(b);
}

/* Patches */

View rule_windows(Builder *b, Shape shape, Shape places, Shape window, Shape stride,
                  Shape dilation) {
  int first = shape.rank - window.rank;
  View view = view_whole(shape);
  view.shape = shape_join(b, shape_join(b, shape_part(b, shape, 0, first), places), window);
  for (int d = 0; d < window.rank && !b->declined; d++) {
    view.steps[first + d][first + d] = stride.sizes[d];
    view.steps[first + d][shape.rank + d] = dilation.sizes[d];
  }
  return view;
}

typedef struct Patches {
  Shape padded, before; /* of the image */
  View view;            /* [..., channel, row, column, window row, window column] */
} Patches;

/* `first` is the position of the window's size; dilation, padding and stride follow. */
static Patches patches_of(Builder *b, Shape image, int first) {
  Shape window = argument_spatial(b, first, 2);
  Shape dilation = argument_spatial(b, first + 1, 2);
  Shape padding = argument_spatial(b, first + 2, 2);
  Shape stride = argument_spatial(b, first + 3, 2);
  Patches patches = {.padded = image};
  patches.before = shape_join(b, shape_filled(image.rank - 2, fixed(0)), padding);
  Shape places = window;
  for (int d = 0; d < 2 && image.rank >= 2; d++) {
    Size *length = &patches.padded.sizes[image.rank - 2 + d];
    *length = plus(b, *length, times(b, fixed(2), padding.sizes[d]));
    Size span = plus(b, times(b, minus(b, window.sizes[d], fixed(1)), dilation.sizes[d]), fixed(1));
    places.sizes[d] = plus(b, over(b, minus(b, *length, span), stride.sizes[d]), fixed(1));
  }
  patches.view = rule_windows(b, patches.padded, places, window, stride, dilation);
  return patches;
}

/* Exchanges the last two dimensions with the two before them. */
static ValueId swap_pairs(Builder *b, ValueId x) {
  return build_transpose(b, build_transpose(b, x, -4, -2), -3, -1);
}

ValueId lower_image_to_columns(Builder *b) {
  ValueId x = argument_tensor(b, 0);
  Patches patches = patches_of(b, shape_of(b, x), 1);
  x = build_pad(b, x, patches.before, patches.padded, argument_integer(0));
  return result_reshape(b, 0, swap_pairs(b, build_view(b, x, &patches.view)));
}

ValueId lower_columns_to_image(Builder *b) {
  Patches patches = patches_of(b, result_shape(b, 0), 2);
  Size count = shape_count(b, patches.padded);
  ValueId places = build_reshape(b, count_up(b, count), patches.padded);
  places = swap_pairs(b, build_view(b, places, &patches.view));
  ValueId columns = build_reshape(b, argument_tensor(b, 0), shape_of(b, places));
  ValueId image =
      build_scatter(b, zeros(b, result_dtype(b), SHAPE(count)), &places, columns, "add");
  for (int d = 0; d < patches.before.rank; d++)
    patches.before.sizes[d] = minus(b, fixed(0), patches.before.sizes[d]);
  return build_pad(b, build_reshape(b, image, patches.padded), patches.before, result_shape(b, 0),
                   argument_integer(0));
}
