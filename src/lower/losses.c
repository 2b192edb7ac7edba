/* The loss functions that PyTorch does not itself build from other operators. */
#include "lower/rules.h"

enum { REDUCTION_NONE, REDUCTION_MEAN, REDUCTION_SUM };

static ValueId reduce_loss(Builder *b, ValueId losses, int position) {
  int64_t reduction = argument_whole(b, position);
  if (reduction == REDUCTION_MEAN) losses = build_mean(b, losses, all_axes(b, losses));
  if (reduction == REDUCTION_SUM) losses = sum(b, losses, all_axes(b, losses));
  return result_reshape(b, 0, losses);
}

static ValueId weighted(Builder *b, ValueId losses, int position) {
  if (!argument_given(b, position)) return losses;
  return multiply(b, losses, argument_parameter(b, position, losses));
}

ValueId lower_regression_loss(Builder *b) {
  ValueId gap = subtract(b, argument_operand(b, 0), argument_operand(b, 1));
  if (b->variant == LOSS_SQUARED) return reduce_loss(b, square(b, gap), 2);
  double knee = argument_real(b, 3);
  gap = absolute(b, gap);
  ValueId curve = scale(b, square(b, gap), 0.5);
  ValueId line = shift(b, gap, -0.5 * knee);
  if (b->variant == LOSS_HUBER)
    line = scale(b, line, knee);
  else
    curve = divide(b, curve, like(b, gap, knee));
  return reduce_loss(b, choose(b, less(b, gap, like(b, gap, knee)), curve, line), 2);
}

static ValueId probabilities(Builder *b, int position) {
  ValueId x = argument_operand(b, position);
  build_require(b, is_within(b, x, like(b, x, 0), like(b, x, 1)),
                "a probability is not between 0 and 1");
  return x;
}

ValueId lower_binary_cross_entropy(Builder *b) {
  ValueId guess = probabilities(b, 0);
  ValueId target = build_reshape(b, probabilities(b, 1), shape_of(b, guess));
  ValueId limit = like(b, guess, -100); /* eager's floor under each logarithm */
  ValueId yes = maximum(b, unary(b, OP_LOG, guess), limit);
  ValueId no = maximum(b, unary(b, OP_LOG1P, negate(b, guess)), limit);
  ValueId losses = subtract(b, multiply(b, shift(b, target, -1), no), multiply(b, target, yes));
  return reduce_loss(b, weighted(b, losses, 2), 3);
}

ValueId lower_binary_cross_entropy_of_logits(Builder *b) {
  if (result_drifts_in_eager(b)) return decline(b);
  ValueId x = argument_operand(b, 0);
  ValueId target = argument_operand(b, 1);
  ValueId yes = rule_log_sigmoid(b, x);
  if (argument_given(b, 3)) {
    ValueId extra = shift(b, argument_parameter(b, 3, x), -1);
    yes = multiply(b, yes, shift(b, multiply(b, extra, target), 1));
  }
  ValueId losses = subtract(b, multiply(b, complement(b, target), x), yes);
  return reduce_loss(b, weighted(b, losses, 2), 4);
}

ValueId lower_soft_margin_loss(Builder *b) {
  if (result_drifts_in_eager(b)) return decline(b);
  ValueId margin = multiply(b, argument_operand(b, 0), argument_operand(b, 1));
  return reduce_loss(b, unary(b, OP_LOG1P, unary(b, OP_EXP, negate(b, margin))), 2);
}

/* Scores have their classes along dimension 1, and targets have size 1 there. */
static ValueId class_scores(Builder *b) {
  ValueId x = at_least_1d(b, argument_operand(b, 0));
  return rank_of(b, x) == 1 ? build_unsqueeze(b, x, 0) : x;
}

static ValueId class_targets(Builder *b, ValueId scores) {
  Shape shape = shape_with(b, shape_of(b, scores), 1, fixed(1));
  return build_reshape(b, argument_tensor_as(b, 1, DTYPE_INT64), shape);
}

static ValueId class_weights(Builder *b, int position, ValueId target, ValueId scores) {
  if (argument_given(b, position))
    return build_take(b, flatten(b, argument_parameter(b, position, scores)), 0, target);
  return build_fill(b, dtype_of(b, scores), shape_of(b, target), argument_integer(1));
}

ValueId lower_negative_log_likelihood(Builder *b) {
  ValueId scores = class_scores(b);
  ValueId target = class_targets(b, scores);
  ValueId is_ignored = equal(b, target, size_like(b, target, argument_length(b, 4)));
  target = zero_where(b, is_ignored, target);
  ValueId weights = zero_where(b, is_ignored, class_weights(b, 2, target, scores));
  ValueId losses = multiply(b, negate(b, build_gather_along(b, scores, 1, target)), weights);
  losses = zero_where(b, is_ignored, losses);
  int64_t reduction = argument_whole(b, 3);
  if (reduction == REDUCTION_NONE) return result_reshape(b, 0, losses);
  ValueId total_weight = sum(b, weights, all_axes(b, weights));
  result_give_reshaped(b, 1, total_weight);
  ValueId total = sum(b, losses, all_axes(b, losses));
  return result_reshape(b, 0, reduction == REDUCTION_MEAN ? divide(b, total, total_weight) : total);
}

ValueId lower_multi_margin_loss(Builder *b) {
  ValueId scores = class_scores(b);
  ValueId target = class_targets(b, scores);
  ValueId right = build_gather_along(b, scores, 1, target);
  ValueId excess = add(b, subtract(b, argument_scalar(b, 3), right), scores);
  ValueId is_wrong = unequal(b, build_iota(b, shape_of(b, scores), 1), target);
  ValueId losses =
      multiply(b, rule_power(b, excess, argument_real(b, 2)), class_weights(b, 4, target, scores));
  losses = keep_where(b, both(b, is_wrong, is_positive(b, excess)), losses);
  return reduce_loss(b, build_mean(b, losses, axis_bit(1)), 5);
}

/* Each row of the target lists classes up to its first negative entry. */
ValueId lower_multilabel_margin_loss(Builder *b) {
  ValueId x = class_scores(b);
  Shape shape = shape_of(b, x);
  if (shape_is_empty(b, shape) || result_drifts_in_eager(b)) return decline(b);
  ValueId target = build_reshape(b, argument_tensor(b, 1), shape);
  ValueId last = size_like(b, target, minus(b, shape.sizes[1], fixed(1)));
  build_require(b, is_within(b, target, like(b, target, -1), last), "a class is out of range");
  ValueId is_listed = invert(b, is_negative(b, build_scan(b, target, 1, "minimum")));
  target = keep_where(b, is_listed, target);
  ValueId is_target = build_scatter_along(b, like(b, x, 0), 1, target, is_listed, "maximum");
  result_give_reshaped(b, 1, is_target);

  ValueId wanted = build_unsqueeze(b, build_gather_along(b, x, 1, target), 2);
  ValueId excess = add(b, complement(b, wanted), build_unsqueeze(b, x, 1));
  ValueId is_pair =
      both(b, build_unsqueeze(b, is_listed, 2), build_unsqueeze(b, equals(b, is_target, 0), 1));
  excess = keep_where(b, both(b, is_pair, is_positive(b, excess)), excess);
  ValueId total = sum(b, excess, axes_between(1, 3));
  return reduce_loss(b, divide(b, total, size_like(b, total, shape.sizes[1])), 2);
}
