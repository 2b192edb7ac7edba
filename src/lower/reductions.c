/* Reductions. Their dimensions are the second argument unless a rule says otherwise, and whether
 * those are kept shows in the recorded result. */
#include "lower/rules.h"

static Axes reduced_axes(Builder *b, int position) {
  return argument_axes(b, position, argument_eager_type(b, 0)->rank);
}

ValueId lower_reduce(Builder *b) {
  ValueId x = argument_operand(b, 0);
  return result_reshape(b, 0, build_reduce(b, b->variant, x, reduced_axes(b, 1)));
}

ValueId lower_nansum(Builder *b) {
  enum { THREADED_ELEMENTS = 32768 };
  ValueId x = argument_tensor(b, 0);
  x = result_round(b, zero_where(b, is_nan(b, x), x));
  ValueId total = sum(b, x, reduced_axes(b, 1));
  /* Eager drops a NaN that opposite infinities make within one thread's part of a long sum. */
  if (is_floating(b, total) && !below(b, count_of(b, x), fixed(THREADED_ELEMENTS)))
    build_defer_unless(b, equal(b, total, total), "opposite infinities in a nansum");
  return result_reshape(b, 0, total);
}

ValueId lower_mean(Builder *b) {
  ValueId x = argument_tensor_as(b, 0, opmath(result_dtype(b)));
  return result_reshape(b, 0, build_mean(b, x, reduced_axes(b, 1)));
}

ValueId lower_both_extremes(Builder *b) {
  ValueId x = argument_tensor(b, 0);
  result_give_reshaped(b, 1, largest(b, x, reduced_axes(b, 1)));
  return result_reshape(b, 0, smallest(b, x, reduced_axes(b, 1)));
}

/* Here alone, an empty list means no dimension. */
ValueId lower_any_or_all(Builder *b) {
  const Argument *axes = argument_at(b, 1);
  ValueId x = argument_tensor_as(b, 0, DTYPE_BOOL);
  if (axes->kind != ARGUMENT_LIST || axes->count > 0)
    x = build_reduce(b, b->variant, x, reduced_axes(b, 1));
  return result_round(b, result_reshape(b, 0, x));
}

ValueId lower_count_nonzero(Builder *b) {
  ValueId ones = result_round(b, argument_tensor_as(b, 0, DTYPE_BOOL));
  return result_reshape(b, 0, sum(b, ones, reduced_axes(b, 1)));
}

ValueId lower_trace(Builder *b) {
  ValueId x = argument_operand(b, 0);
  View diagonal = view_diagonal(b, shape_of(b, x), fixed(0), 0, 1);
  return result_reshape(b, 0, sum(b, build_view(b, x, &diagonal), axis_bit(0)));
}

/* The first place along `axis` that holds `extreme`, which is NaN if any element is. */
static ValueId first_place(Builder *b, ValueId x, ValueId extreme, int axis) {
  ValueId found = equal(b, x, extreme);
  if (is_floating(b, x)) found = either(b, found, is_nan(b, x));
  ValueId places = build_iota(b, shape_of(b, x), axis);
  return smallest(b, choose(b, found, places, size_like(b, places, size_of(b, x, axis))),
                  axis_bit(axis));
}

ValueId lower_extreme_place(Builder *b) {
  ValueId x = widen(b, argument_tensor(b, 0));
  x = argument_given(b, 1) ? at_least_1d(b, x) : flatten(b, x);
  int axis = argument_given(b, 1) ? argument_axis(b, 1, rank_of(b, x)) : 0;
  ValueId extreme = build_reduce(b, b->variant, x, axis_bit(axis));
  return result_reshape(b, 0, first_place(b, x, extreme, axis));
}

ValueId lower_extreme_and_place(Builder *b) {
  ValueId x = at_least_1d(b, argument_operand(b, 0));
  int axis = argument_axis(b, 1, rank_of(b, x));
  ValueId extreme = build_reduce(b, b->variant, x, axis_bit(axis));
  if (result_is_used(b, 1)) result_give_reshaped(b, 1, first_place(b, x, extreme, axis));
  return result_reshape(b, 0, extreme);
}

/* Two passes in float64, as exact as eager's running form: squares of float32 values neither
 * overflow nor vanish there. The flag `unbiased` reads as a correction of 1 or 0. */
ValueId lower_spread(Builder *b) {
  ValueId x = argument_tensor_as(b, 0, DTYPE_FLOAT64);
  Axes axes = reduced_axes(b, 1);
  ValueId mean = build_mean(b, x, axes);
  ValueId squares = sum(b, square(b, subtract(b, x, mean)), axes);
  ValueId count = size_like(b, squares, shape_count_along(b, shape_of(b, x), axes));
  ValueId spread = divide(b, squares, rectify(b, shift(b, count, -argument_real_or(b, 2, 1))));
  if (b->variant & SPREAD_ROOT) spread = unary(b, OP_SQRT, spread);
  if (b->variant & SPREAD_WITH_MEAN) {
    /* Which infinities survive eager's running mean depends on their order. */
    if (result_is_used(b, 1))
      build_defer_unless(b, invert(b, is_infinite(b, mean)), "an infinite mean");
    result_give_reshaped(b, 1, result_round(b, mean));
  }
  return result_reshape(b, 0, result_round(b, spread));
}

ValueId lower_log_sum_exp(Builder *b) {
  ValueId x = argument_operand(b, 0);
  Axes axes = reduced_axes(b, 1);
  ValueId peak = largest(b, x, axes);
  peak = zero_where(b, is_infinite(b, peak), peak);
  ValueId total = sum(b, unary(b, OP_EXP, subtract(b, x, peak)), axes);
  return result_reshape(b, 0, add(b, unary(b, OP_LOG, total), peak));
}

/* Norms and distances */

static ValueId sum_of_powers(Builder *b, ValueId x, double order, Axes axes) {
  return sum(b, order == 2 ? square(b, x) : rule_power(b, absolute(b, x), order), axes);
}

ValueId rule_norm(Builder *b, ValueId x, double order, Axes axes) {
  if (order == 0) return sum(b, convert_like(b, truth(b, x), x), axes);
  if (is_one(b, shape_count_along(b, shape_of(b, x), axes))) return absolute(b, x);
  if (order == INFINITY) return rectify(b, largest(b, absolute(b, x), axes));
  if (order == -INFINITY) return smallest(b, absolute(b, x), axes);
  return rule_power(b, sum_of_powers(b, x, order, axes), 1 / order);
}

ValueId lower_norm(Builder *b) {
  ValueId x = argument_operand(b, 0);
  return result_reshape(b, 0, rule_norm(b, x, argument_real_or(b, 1, 2), reduced_axes(b, 2)));
}

ValueId lower_sum_of_powers(Builder *b) {
  ValueId x = argument_operand(b, 0);
  if (!isfinite(argument_real(b, 1)) || argument_real(b, 1) == 0) return decline(b);
  return result_reshape(b, 0, sum_of_powers(b, x, argument_real(b, 1), reduced_axes(b, 2)));
}

ValueId lower_renorm(Builder *b) {
  ValueId x = argument_operand(b, 0);
  Axes others = all_axes(b, x) & ~axis_bit(argument_axis(b, 2, rank_of(b, x)));
  ValueId norm = rule_norm(b, x, argument_real(b, 1), others);
  ValueId limit = like(b, norm, argument_real(b, 3));
  ValueId factor = divide(b, limit, shift(b, norm, 1e-7));
  return multiply(b, x, choose(b, less(b, limit, norm), factor, like(b, norm, 1)));
}

ValueId lower_distance(Builder *b) {
  ValueId gap = result_round(b, subtract(b, argument_operand(b, 0), argument_operand(b, 1)));
  return result_reshape(b, 0, rule_norm(b, gap, argument_real(b, 2), all_axes(b, gap)));
}

static ValueId row_distances(Builder *b, ValueId x, ValueId y, double order) {
  ValueId gap = subtract(b, x, y);
  if (order == 0) {
    /* Unlike a norm's count of what is not zero, this one passes NaN on. */
    gap = minimum(b, unary(b, OP_CEIL, absolute(b, gap)), like(b, gap, 1));
    order = 1;
  }
  return result_reshape(b, 0, rule_norm(b, gap, order, axis_bit(rank_of(b, gap) - 1)));
}

ValueId lower_cross_distances(Builder *b) {
  ValueId x = argument_operand(b, 0);
  ValueId y = argument_operand(b, 1);
  return row_distances(b, build_unsqueeze(b, x, rank_of(b, x) - 1),
                       build_unsqueeze(b, y, rank_of(b, y) - 2), argument_real(b, 2));
}

/* |x - y|^2 = |x|^2 + |y|^2 - 2 x . y, which eager also prefers for its speed. */
ValueId lower_euclidean_distances(Builder *b) {
  ValueId x = argument_operand(b, 0);
  ValueId y = transposed(b, argument_operand(b, 1));
  ValueId lengths = add(b, sum(b, square(b, x), axis_bit(rank_of(b, x) - 1)),
                        sum(b, square(b, y), axis_bit(rank_of(b, y) - 2)));
  ValueId products = build_matmul(b, x, y);
  return unary(b, OP_SQRT, rectify(b, multiply_add(b, products, like(b, products, -2), lengths)));
}

/* Counted from the end, pair k lies in the row that has r pairs after it, where r (r + 1) / 2 is
 * the last triangular number up to k. */
ValueId lower_pair_distances(Builder *b) {
  ValueId x = argument_operand(b, 0);
  ValueId k = build_flip(b, count_up(b, shape_count(b, result_shape(b, 0))), axis_bit(0));
  k = build_convert(b, k, DTYPE_FLOAT64);
  ValueId root = unary(b, OP_SQRT, shift(b, scale(b, k, 2), 0.25));
  ValueId r = unary(b, OP_FLOOR, shift(b, root, -0.5));
  ValueId last = size_like(b, k, minus(b, size_of(b, x, 0), fixed(1)));
  ValueId row = subtract(b, last, shift(b, r, 1));
  ValueId column = subtract(b, last, subtract(b, k, scale(b, multiply(b, r, shift(b, r, 1)), 0.5)));
  return row_distances(b, build_take(b, x, 0, build_convert(b, row, DTYPE_INT64)),
                       build_take(b, x, 0, build_convert(b, column, DTYPE_INT64)),
                       argument_real(b, 1));
}
