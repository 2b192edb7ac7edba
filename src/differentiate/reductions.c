/* Derivatives of reductions, normalisations and losses, each taken whole. */
#include "differentiate/pullback.h"

static Shape reduced_shape(Builder *b, ValueId x, Axes axes) {
  Shape shape = shape_of(b, x);
  for (int d = 0; d < shape.rank; d++) {
    if (axes & axis_bit(d)) shape.sizes[d] = fixed(1);
  }
  return shape;
}

/* The first operand, reduced along the dimensions that an argument lists. */
typedef struct Reduced {
  Axes axes;
  ValueId x, y, g; /* the last two broadcast against the first */
} Reduced;

static Reduced reduced_along(Pullback *p, int position) {
  Builder *b = p->b;
  ValueId x = argument_operand(b, 0);
  Axes axes = argument_axes(b, position, rank_of(b, x));
  Shape shape = reduced_shape(b, x, axes);
  return (Reduced){axes, x, build_reshape(b, pullback_result(p, 0), shape),
                   build_reshape(b, pullback_seed(p), shape)};
}

/* Equal extremes share the gradient. The extreme is found anew, since x may be computed anew. */
void pull_reduce(Pullback *p) {
  Builder *b = p->b;
  if (b->variant == OP_REDUCE_SUM || b->variant == OP_REDUCE_PRODUCT) {
    pull_through(p);
    return;
  }
  Reduced r = reduced_along(p, 1);
  ValueId is_extreme = equal(b, r.x, build_reduce(b, b->variant, r.x, r.axes));
  bool is_whole = b->node->argument_count == 1;
  if (is_whole) is_extreme = either(b, is_extreme, is_nan(b, r.x));
  ValueId weights = convert_like(b, is_extreme, r.x);
  ValueId share = divide(b, r.g, sum(b, weights, r.axes));
  pullback_give(p, 0, is_whole ? keep_where(b, is_extreme, share) : multiply(b, share, weights));
}

void pull_extreme_and_place(Pullback *p) {
  Builder *b = p->b;
  ValueId x = at_least_1d(b, argument_tensor(b, 0));
  int axis = argument_axis(b, 1, rank_of(b, x));
  Shape shape = reduced_shape(b, x, axis_bit(axis));
  ValueId place = build_reshape(b, pullback_result(p, 1), shape);
  ValueId is_source = equal(b, build_iota(b, shape_of(b, x), axis), place);
  pullback_give_reshaped(p, 0, keep_where(b, is_source, build_reshape(b, pullback_seed(p), shape)));
}

void pull_spread(Pullback *p) {
  Builder *b = p->b;
  Reduced r = reduced_along(p, 1);
  double freedom =
      (double)pinned(b, shape_count_along(b, shape_of(b, r.x), r.axes)) - argument_real_or(b, 2, 1);
  if (freedom <= 0) decline(b);
  if (b->variant & SPREAD_ROOT)
    r.g = zero_where(b, equals(b, r.y, 0), divide(b, r.g, scale(b, r.y, 2)));
  ValueId deviation = subtract(b, r.x, build_mean(b, r.x, r.axes));
  pullback_give(p, 0, multiply(b, scale(b, r.g, 2 / freedom), deviation));
}

void pull_norm(Pullback *p) {
  Builder *b = p->b;
  Reduced r = reduced_along(p, 2);
  double order = argument_real_or(b, 1, 2);
  if (order != 1 && order != 2) decline(b);
  ValueId slope =
      order == 1 ? gradient_sign(b, r.x) : zero_where(b, equals(b, r.y, 0), divide(b, r.x, r.y));
  pullback_give(p, 0, multiply(b, r.g, slope));
}

void pull_log_sum_exp(Pullback *p) {
  Builder *b = p->b;
  Reduced r = reduced_along(p, 1);
  pullback_give(p, 0, multiply(b, r.g, unary(b, OP_EXP, subtract(b, r.x, r.y))));
}

void pull_softmax(Pullback *p) {
  Builder *b = p->b;
  ValueId y = pullback_result(p, 0), g = pullback_seed(p);
  Axes axes = axis_bit(argument_axis(b, 1, rank_of(b, y)));
  pullback_give(p, 0, multiply(b, y, subtract(b, g, sum(b, multiply(b, g, y), axes))));
}

void pull_log_softmax(Pullback *p) {
  Builder *b = p->b;
  ValueId y = pullback_result(p, 0), g = pullback_seed(p);
  Axes axes = axis_bit(argument_axis(b, 1, rank_of(b, y)));
  pullback_give(p, 0, subtract(b, g, multiply(b, unary(b, OP_EXP, y), sum(b, g, axes))));
}

/* Normalisation */

/* x, in any shape, was normalised over `axes`; the parameters vary along all but `shared`. */
typedef struct Normalized {
  ValueId x;
  Axes axes, shared;
  int weight; /* its position; the bias follows if x was centred */
  bool is_centred;
  ValueId deviation, gain;
} Normalized;

/* Taking the statistics again costs little where a row is in the cache already. */
static void measure(Builder *b, Normalized *n, double epsilon) {
  n->deviation = n->is_centred ? subtract(b, n->x, build_mean(b, n->x, n->axes)) : n->x;
  n->gain = reciprocal_root(b, shift(b, build_mean(b, square(b, n->deviation), n->axes), epsilon));
}

static ValueId parameter_at(Builder *b, const Normalized *n, int position, Axes shared) {
  return build_reshape(b, argument_parameter(b, position, n->x), reduced_shape(b, n->x, shared));
}

static void give_normalized(Pullback *p, const Normalized *n) {
  Builder *b = p->b;
  ValueId g = build_reshape(b, pullback_seed(p), shape_of(b, n->x));
  ValueId standardized = multiply(b, n->deviation, n->gain);
  ValueId gain = n->gain, inner = g;
  if (argument_given(b, n->weight)) {
    /* A weight that is constant over the normalised elements lets all gradients share two sums. */
    ValueId *weighted = (n->axes & ~n->shared) == 0 ? &gain : &inner;
    *weighted = multiply(b, *weighted, parameter_at(b, n, n->weight, n->shared));
  }
  ValueId along = build_mean(b, multiply(b, inner, standardized), n->axes);
  ValueId explained = multiply(b, standardized, along);
  if (n->is_centred) explained = add(b, explained, build_mean(b, inner, n->axes));
  pullback_give_reshaped(p, 0, multiply(b, subtract(b, inner, explained), gain));
  pullback_give_reshaped(p, n->weight, sum(b, multiply(b, g, standardized), n->shared));
  if (n->is_centred) pullback_give_reshaped(p, n->weight + 1, sum(b, g, n->shared));
}

static void give_by_rows(Pullback *p, bool is_centred, double epsilon) {
  Builder *b = p->b;
  ValueId x = argument_operand(b, 0);
  int first = rank_of(b, x) - argument_shape(b, 1).rank;
  Normalized n = {.x = x,
                  .axes = axes_between(first, rank_of(b, x)),
                  .shared = axes_between(0, first),
                  .weight = 2,
                  .is_centred = is_centred};
  measure(b, &n, epsilon);
  give_normalized(p, &n);
}

void pull_layer_norm(Pullback *p) { give_by_rows(p, true, argument_real(p->b, 4)); }

void pull_rms_norm(Pullback *p) {
  double usual_epsilon = result_dtype(p->b) == DTYPE_FLOAT64 ? 0x1p-52 : 0x1p-23;
  give_by_rows(p, false, argument_real_or(p->b, 3, usual_epsilon));
}

static void give_by_groups(Pullback *p, Size groups, int weight, double epsilon) {
  Builder *b = p->b;
  ValueId x = argument_operand(b, 0);
  x = unflatten(b, x, 1, SHAPE(groups, over(b, size_of(b, x, 1), groups)));
  Normalized n = {.x = x,
                  .axes = axes_between(2, rank_of(b, x)),
                  .shared = all_axes(b, x) & ~axes_between(1, 3),
                  .weight = weight,
                  .is_centred = true};
  measure(b, &n, epsilon);
  give_normalized(p, &n);
}

void pull_group_norm(Pullback *p) {
  give_by_groups(p, argument_length(p->b, 1), 2, argument_real(p->b, 4));
}

void pull_native_group_norm(Pullback *p) {
  give_by_groups(p, argument_length(p->b, 6), 1, argument_real(p->b, 7));
}

void pull_batch_norm(Pullback *p) {
  Builder *b = p->b;
  if (!argument_flag(b, 5)) {
    pull_through(p);
    return;
  }
  ValueId x = argument_operand(b, 0);
  Axes axes = all_axes(b, x) & ~axis_bit(1);
  Normalized n = {.x = x, .axes = axes, .shared = axes, .weight = 1, .is_centred = true};
  if (result_is_used(b, 1) && result_is_used(b, 2)) {
    Shape shape = reduced_shape(b, x, axes);
    n.deviation = subtract(b, x, build_reshape(b, pullback_result(p, 1), shape));
    n.gain = build_reshape(b, pullback_result(p, 2), shape);
  } else {
    measure(b, &n, argument_real(b, 7));
  }
  give_normalized(p, &n);
}

/* Losses */

enum { REDUCTION_NONE, REDUCTION_MEAN };

/* The gradient of each of the losses, which have the sizes of `model`. */
static ValueId seed_of_losses(Pullback *p, int reduction, ValueId model) {
  Builder *b = p->b;
  ValueId g = pullback_seed(p);
  if (argument_whole(b, reduction) != REDUCTION_MEAN) return g;
  return divide(b, g, size_like(b, g, count_of(b, model)));
}

void pull_regression_loss(Pullback *p) {
  Builder *b = p->b;
  ValueId gap = subtract(b, argument_operand(b, 0), argument_operand(b, 1));
  ValueId slope = scale(b, gap, 2);
  if (b->variant != LOSS_SQUARED) {
    double knee = argument_real(b, 3);
    if (knee <= 0) decline(b);
    slope = clamp(b, gap, like(b, gap, -knee), like(b, gap, knee));
    if (b->variant == LOSS_SMOOTH) slope = divide(b, slope, like(b, gap, knee));
  }
  ValueId gradient = multiply(b, slope, seed_of_losses(p, 2, gap));
  pullback_give(p, 0, gradient);
  pullback_give(p, 1, negate(b, gradient));
}

void pull_binary_cross_entropy_of_logits(Pullback *p) {
  Builder *b = p->b;
  ValueId x = argument_operand(b, 0), target = argument_operand(b, 1);
  ValueId guess = unary(b, OP_SIGMOID, x);
  pullback_refuse_from(p, 1);
  if (argument_given(b, 3)) {
    ValueId weighted = multiply(b, target, argument_parameter(b, 3, x));
    guess = multiply(b, guess, add(b, weighted, complement(b, target)));
    target = weighted;
  }
  ValueId gradient = multiply(b, subtract(b, guess, target), seed_of_losses(p, 4, x));
  if (argument_given(b, 2)) gradient = multiply(b, gradient, argument_parameter(b, 2, x));
  pullback_give(p, 0, gradient);
}

/* A comparison with each class, unlike a scatter, fuses with the gradient of `log_softmax`. */
void pull_negative_log_likelihood(Pullback *p) {
  Builder *b = p->b;
  ValueId g = pullback_seed(p);
  Shape scores = shape_of(b, argument_tensor(b, 0));
  if (scores.rank == 1) scores = SHAPE(fixed(1), scores.sizes[0]);
  Shape samples = shape_with(b, scores, 1, fixed(1));
  ValueId target = build_reshape(b, argument_tensor_as(b, 1, DTYPE_INT64), samples);
  ValueId is_ignored = equal(b, target, size_like(b, target, argument_length(b, 4)));
  ValueId weights = build_fill(b, dtype_of(b, g), samples, argument_integer(1));
  pullback_refuse_from(p, 1);
  if (argument_given(b, 2)) {
    ValueId classes = flatten(b, argument_parameter(b, 2, g));
    weights = build_take(b, classes, 0, zero_where(b, is_ignored, target));
  }
  int64_t reduction = argument_whole(b, 3);
  if (reduction == REDUCTION_NONE) g = build_reshape(b, g, samples);
  if (reduction == REDUCTION_MEAN)
    g = divide(b, g, sum(b, zero_where(b, is_ignored, weights), all_axes(b, weights)));
  g = zero_where(b, is_ignored, negate(b, multiply(b, g, weights)));
  pullback_give_reshaped(p, 0, keep_where(b, equal(b, build_iota(b, scores, 1), target), g));
}
