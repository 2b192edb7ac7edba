/* Softmax and the normalisation layers. Statistics are taken in two passes, the mean and then the
 * squared deviations, and each division by one of them is a multiplication by its reciprocal. */
#include <float.h>

#include "lower/rules.h"

/* Softmax */

static ValueId softmax_below(Builder *b, ValueId x, ValueId peak, int axis) {
  ValueId weights = unary(b, OP_EXP, subtract(b, x, peak));
  return multiply(b, weights, reciprocal(b, sum(b, weights, axis_bit(axis))));
}

ValueId rule_softmax(Builder *b, ValueId x, int axis) {
  return softmax_below(b, x, largest(b, x, axis_bit(axis)), axis);
}

ValueId lower_softmax(Builder *b) {
  ValueId x = argument_operand(b, 0);
  return rule_softmax(b, x, argument_axis(b, 1, rank_of(b, x)));
}

ValueId rule_safe_softmax(Builder *b, ValueId x, int axis) {
  ValueId peak = largest(b, x, axis_bit(axis));
  return zero_where(b, equals(b, peak, -INFINITY), softmax_below(b, x, peak, axis));
}

ValueId lower_safe_softmax(Builder *b) {
  ValueId x = argument_operand(b, 0);
  return rule_safe_softmax(b, x, argument_axis(b, 1, rank_of(b, x)));
}

ValueId lower_log_softmax(Builder *b) {
  ValueId x = argument_operand(b, 0);
  Axes axes = axis_bit(argument_axis(b, 1, rank_of(b, x)));
  x = subtract(b, x, largest(b, x, axes));
  return subtract(b, x, unary(b, OP_LOG, sum(b, unary(b, OP_EXP, x), axes)));
}

/* Normalisation */

typedef struct Moments {
  ValueId mean, variance;
  ValueId gain; /* the reciprocal of the standard deviation */
  ValueId standardized;
} Moments;

static Moments moments(Builder *b, ValueId x, Axes axes, double epsilon) {
  if (shape_is_empty(b, shape_of(b, x))) decline(b);
  Moments result = {.mean = build_mean(b, x, axes)};
  ValueId deviation = subtract(b, x, result.mean);
  result.variance = build_mean(b, square(b, deviation), axes);
  result.gain = reciprocal_root(b, shift(b, result.variance, epsilon));
  result.standardized = multiply(b, deviation, result.gain);
  return result;
}

static ValueId affine(Builder *b, ValueId x, ValueId weight, ValueId bias) {
  if (weight == NO_VALUE) return bias == NO_VALUE ? x : add(b, x, bias);
  return bias == NO_VALUE ? multiply(b, x, weight) : multiply_add(b, x, weight, bias);
}

/* A parameter with one element per channel, shaped to broadcast against x; NO_VALUE for none. */
static ValueId per_channel(Builder *b, int position, ValueId x) {
  if (!argument_given(b, position)) return NO_VALUE;
  Shape shape = shape_with(b, shape_filled(rank_of(b, x), fixed(1)), 1, size_of(b, x, 1));
  return build_reshape(b, argument_parameter(b, position, x), shape);
}

static void give_statistics(Builder *b, Moments taken) {
  /* Which infinities survive eager's running mean depends on their order. */
  if (result_is_used(b, 1))
    build_defer_unless(b, invert(b, is_infinite(b, taken.mean)), "an infinite mean");
  result_give_reshaped(b, 1, taken.mean);
  result_give_reshaped(b, 2, taken.gain);
}

static Axes trailing_axes(Builder *b, ValueId x) {
  return axes_between(rank_of(b, x) - argument_shape(b, 1).rank, rank_of(b, x));
}

ValueId rule_layer_norm(Builder *b, ValueId x, Axes axes, ValueId weight, ValueId bias,
                        double epsilon) {
  return affine(b, moments(b, x, axes, epsilon).standardized, weight, bias);
}

ValueId lower_layer_norm(Builder *b) {
  ValueId x = argument_operand(b, 0);
  Moments taken = moments(b, x, trailing_axes(b, x), argument_real(b, 4));
  give_statistics(b, taken);
  return affine(b, taken.standardized, argument_parameter(b, 2, x), argument_parameter(b, 3, x));
}

ValueId lower_rms_norm(Builder *b) {
  ValueId x = argument_operand(b, 0);
  double usual_epsilon = dtype_of(b, x) == DTYPE_FLOAT64 ? DBL_EPSILON : FLT_EPSILON;
  ValueId power = build_mean(b, square(b, x), trailing_axes(b, x));
  ValueId gain = reciprocal_root(b, shift(b, power, argument_real_or(b, 3, usual_epsilon)));
  result_give_reshaped(b, 1, gain);
  return affine(b, multiply(b, x, gain), argument_parameter(b, 2, x), NO_VALUE);
}

/* `first` is the position of the weight, which the bias follows. */
static ValueId group_norm(Builder *b, Size groups, int first, double epsilon) {
  ValueId x = argument_operand(b, 0);
  ValueId grouped = unflatten(b, x, 1, SHAPE(groups, over(b, size_of(b, x, 1), groups)));
  Moments taken = moments(b, grouped, axes_between(2, rank_of(b, grouped)), epsilon);
  give_statistics(b, taken);
  return affine(b, result_reshape(b, 0, taken.standardized), per_channel(b, first, x),
                per_channel(b, first + 1, x));
}

ValueId lower_group_norm(Builder *b) {
  return group_norm(b, argument_length(b, 1), 2, argument_real(b, 4));
}

ValueId lower_native_group_norm(Builder *b) {
  return group_norm(b, argument_length(b, 6), 1, argument_real(b, 7));
}

Gradients rule_gradients_wanted(Builder *b, int position) {
  Shape mask = argument_shape(b, position);
  int results[3];
  int count = 0;
  for (int i = 0; i < 3; i++) results[i] = is_zero(b, mask.sizes[i]) ? -1 : count++;
  /* Some of eager's kernels return more than was asked for. */
  if (count != b->node->result_count) decline(b);
  return (Gradients){results[0], results[1], results[2]};
}

/* x has been normalised over `axes`, and `weight` varies along all but `shared`. */
typedef struct Normalized {
  ValueId gradient, x, mean, gain, weight;
  Axes axes, shared;
} Normalized;

static ValueId normalization_gradients(Builder *b, Normalized given, int mask) {
  Gradients gradients = rule_gradients_wanted(b, mask);
  if (shape_is_empty(b, shape_of(b, given.x))) return decline(b);
  Shape statistics = shape_of(b, given.x);
  for (int d = 0; d < statistics.rank; d++)
    if (given.axes & axis_bit(d)) statistics.sizes[d] = fixed(1);
  ValueId gain = build_reshape(b, given.gain, statistics);
  ValueId standardized =
      multiply(b, subtract(b, given.x, build_reshape(b, given.mean, statistics)), gain);
  ValueId inner = affine(b, given.gradient, given.weight, NO_VALUE);
  ValueId along = build_mean(b, multiply(b, inner, standardized), given.axes);
  ValueId explained = multiply_add(b, standardized, along, build_mean(b, inner, given.axes));
  result_give_reshaped(b, gradients.input, multiply(b, subtract(b, inner, explained), gain));
  result_give_reshaped(b, gradients.weight,
                       sum(b, multiply(b, given.gradient, standardized), given.shared));
  result_give_reshaped(b, gradients.bias, sum(b, given.gradient, given.shared));
  return result_first(b);
}

ValueId lower_layer_norm_gradients(Builder *b) {
  ValueId x = widen(b, argument_tensor(b, 1));
  int first = rank_of(b, x) - argument_shape(b, 2).rank;
  Normalized given = {argument_parameter(b, 0, x), x,
                      argument_parameter(b, 3, x), argument_parameter(b, 4, x),
                      argument_parameter(b, 5, x), axes_between(first, rank_of(b, x)),
                      axes_between(0, first)};
  return normalization_gradients(b, given, 7);
}

ValueId lower_group_norm_gradients(Builder *b) {
  Size groups = argument_length(b, 8);
  Shape channels = SHAPE(groups, over(b, argument_length(b, 6), groups));
  Shape shape = SHAPE(argument_length(b, 5), groups, channels.sizes[1], argument_length(b, 7));
  ValueId x = build_reshape(b, widen(b, argument_tensor(b, 1)), shape);
  Normalized given = {build_reshape(b, argument_parameter(b, 0, x), shape),
                      x,
                      argument_parameter(b, 2, x),
                      argument_parameter(b, 3, x),
                      argument_parameter(b, 4, x),
                      axes_between(2, 4),
                      axis_bit(0) | axis_bit(3)};
  if (given.weight != NO_VALUE)
    given.weight = build_unsqueeze(b, build_reshape(b, given.weight, channels), 2);
  return normalization_gradients(b, given, 9);
}

ValueId lower_weight_norm(Builder *b) {
  ValueId x = argument_operand(b, 0);
  Axes others = all_axes(b, x) & ~axis_bit(argument_axis(b, 2, rank_of(b, x)));
  ValueId norm = rule_norm(b, x, 2, others);
  result_give_reshaped(b, 1, norm);
  return multiply(b, x,
                  divide(b, build_reshape(b, argument_operand(b, 1), shape_of(b, norm)), norm));
}

/* Batch norm. Every form begins with the input, the weight and the bias. */

/* One multiply_add per element, by a factor and an offset that are computed once per channel. */
static ValueId normalize_by_running_statistics(Builder *b, double epsilon) {
  ValueId x = argument_operand(b, 0);
  ValueId factor = reciprocal_root(b, shift(b, per_channel(b, 4, x), epsilon));
  factor = affine(b, factor, per_channel(b, 1, x), NO_VALUE);
  ValueId offset = affine(b, negate(b, per_channel(b, 3, x)), factor, per_channel(b, 2, x));
  return multiply_add(b, x, factor, offset);
}

/* Unless some parameter is wider, eager rounds the batch's statistics to a half type, at points
 * that depend on the strides. */
static bool rounds_statistics(Builder *b) {
  for (int position = 0; position < b->node->argument_count; position++) {
    bool is_tensor = argument_at(b, position)->kind == ARGUMENT_VALUE;
    if (is_tensor && !is_half(argument_eager_type(b, position)->dtype)) return false;
  }
  return true;
}

static Moments normalize_by_batch(Builder *b, double epsilon) {
  ValueId x = argument_operand(b, 0);
  Moments taken = moments(b, x, all_axes(b, x) & ~axis_bit(1), epsilon);
  give_statistics(b, taken);
  if (rounds_statistics(b)) decline(b);
  taken.standardized = affine(b, taken.standardized, per_channel(b, 1, x), per_channel(b, 2, x));
  return taken;
}

ValueId lower_batch_norm_inference(Builder *b) {
  return normalize_by_running_statistics(b, argument_real(b, 6));
}

ValueId lower_batch_norm_without_statistics(Builder *b) {
  if (!argument_flag(b, 3)) return decline(b);
  return normalize_by_batch(b, argument_real(b, 5)).standardized;
}

/* In training this form writes to its statistics, so it is pure only without them. */
ValueId lower_batch_norm(Builder *b) {
  if (!argument_flag(b, 5)) return normalize_by_running_statistics(b, argument_real(b, 7));
  if (argument_given(b, 3) || argument_given(b, 4)) return decline(b);
  return normalize_by_batch(b, argument_real(b, 7)).standardized;
}

/* Gives the statistic at `position`, moved towards `latest`, as the result of that number. */
static void update_statistic(Builder *b, int position, ValueId latest) {
  double momentum = argument_real(b, 6);
  ValueId kept = scale(b, argument_parameter(b, position, latest), 1 - momentum);
  result_give(b, position, add(b, scale(b, flatten(b, latest), momentum), kept));
}

ValueId lower_batch_norm_functional(Builder *b) {
  if (!argument_flag(b, 5)) {
    result_give(b, 3, argument_tensor(b, 3));
    result_give(b, 4, argument_tensor(b, 4));
    return normalize_by_running_statistics(b, argument_real(b, 7));
  }
  Moments taken = normalize_by_batch(b, argument_real(b, 7));
  Size samples = over(b, count_of(b, taken.standardized), count_of(b, taken.mean));
  ValueId count = size_like(b, taken.variance, samples);
  update_statistic(b, 3, taken.mean);
  update_statistic(b, 4, divide(b, multiply(b, taken.variance, count), shift(b, count, -1)));
  return taken.standardized;
}
