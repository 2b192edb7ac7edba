/* Operators that depend on the order of elements: scans, sorting, selection and search. */
#include "lower/rules.h"

/* Scans */

ValueId lower_cumulative(Builder *b) {
  ValueId x = at_least_1d(b, argument_operand(b, 0));
  const char *how = b->variant == OP_ADD ? "add" : "multiply";
  x = build_scan(b, x, argument_axis(b, 1, rank_of(b, x)), how);
  return result_reshape(b, 0, result_round(b, x));
}

/* The index is that of the latest element to equal the running extreme, or to be NaN. */
ValueId lower_running_extreme(Builder *b) {
  ValueId x = at_least_1d(b, argument_operand(b, 0));
  int axis = argument_axis(b, 1, rank_of(b, x));
  ValueId extreme = build_scan(b, x, axis, b->variant == OP_MAXIMUM ? "maximum" : "minimum");
  ValueId is_record = either(b, equal(b, x, extreme), is_nan(b, x));
  ValueId places = keep_where(b, is_record, build_iota(b, shape_of(b, x), axis));
  result_give_reshaped(b, 1, build_scan(b, places, axis, "maximum"));
  return result_reshape(b, 0, extreme);
}

/* By doubling, since no single shift keeps the exponentials of every prefix in range. */
ValueId lower_running_log_sum_exp(Builder *b) {
  ValueId x = at_least_1d(b, argument_operand(b, 0));
  int axis = argument_axis(b, 1, rank_of(b, x));
  Shape shape = shape_of(b, x);
  for (int64_t reach = 1; below(b, fixed(reach), shape.sizes[axis]); reach *= 2) {
    Shape before = shape_with(b, shape_filled(shape.rank, fixed(0)), axis, fixed(reach));
    x = rule_log_add_exp(b, x, build_pad(b, x, before, shape, argument_float(-INFINITY)));
  }
  return result_reshape(b, 0, x);
}

/* Sorting and selection */

/* Gives the elements of x at `places`, and the places. */
static ValueId pick(Builder *b, ValueId x, int axis, ValueId places) {
  result_give_reshaped(b, 1, places);
  return result_reshape(b, 0, build_gather_along(b, x, axis, places));
}

/* Among this many comparisons of float32 values, a tie comes in about one call of a hundred. */
enum { MOST_COMPARISONS_WITHOUT_TIES = 1 << 18 };

/* The places of the first `count` elements in order, for operators whose choice among ties is an
 * accident of eager's algorithm. If the places are used, a tie among the elements from `first_seen`
 * on is left to eager: by a host node where ties are to be expected, else when one occurs. */
static ValueId untied_order(Builder *b, ValueId x, int axis, bool descending, Size count,
                            Size first_seen) {
  if (!result_is_used(b, 1) || b->stands_alone)
    return build_sort_order(b, x, axis, descending, count);
  Size looked_at = least(b, plus(b, count, fixed(1)), size_of(b, x, axis));
  Size start = greatest(b, minus(b, first_seen, fixed(1)), fixed(0));
  Size pairs = minus(b, minus(b, looked_at, start), fixed(1));
  if (dtype_of(b, x) != DTYPE_FLOAT32 && dtype_of(b, x) != DTYPE_FLOAT64) return decline(b);
  if (below(b, fixed(MOST_COMPARISONS_WITHOUT_TIES), times(b, pairs, count_of(b, x))))
    return decline(b);
  ValueId order = build_sort_order(b, x, axis, descending, looked_at);
  ValueId sorted = build_gather_along(b, x, axis, order);
  ValueId earlier = build_narrow(b, sorted, axis, start, pairs);
  ValueId later = build_narrow(b, sorted, axis, plus(b, start, fixed(1)), pairs);
  build_require(b, descending ? less(b, later, earlier) : less(b, earlier, later),
                "a tie among selected elements");
  return build_narrow(b, order, axis, fixed(0), count);
}

/* Eager sorts this many by insertion, which is stable whether or not that was asked for. */
enum { LONGEST_INSERTION_SORT = 16 };

/* The variant is the position of the dimension, after `stable` if there is one. */
ValueId lower_sort(Builder *b) {
  ValueId x = at_least_1d(b, argument_tensor(b, 0));
  int axis = argument_axis(b, b->variant, rank_of(b, x));
  Size length = size_of(b, x, axis);
  bool descending = argument_flag(b, b->variant + 1);
  bool is_stable = b->variant == 2 && argument_flag(b, 1);
  if (is_stable || !below(b, fixed(LONGEST_INSERTION_SORT), length))
    return pick(b, x, axis, build_sort_order(b, x, axis, descending, length));
  return pick(b, x, axis, untied_order(b, x, axis, descending, length, fixed(0)));
}

ValueId lower_top(Builder *b) {
  ValueId x = at_least_1d(b, argument_tensor(b, 0));
  int axis = argument_axis(b, 2, rank_of(b, x));
  Size count = result_shape(b, 0).sizes[axis];
  if (!argument_flag(b, 4) && !is_one(b, count) && !b->stands_alone) return decline(b);
  return pick(b, x, axis, untied_order(b, x, axis, argument_flag(b, 3), count, fixed(0)));
}

ValueId lower_kth_value(Builder *b) {
  ValueId x = at_least_1d(b, argument_tensor(b, 0));
  int axis = argument_axis(b, 2, rank_of(b, x));
  Size last = minus(b, argument_length(b, 1), fixed(1));
  ValueId order = untied_order(b, x, axis, false, argument_length(b, 1), last);
  return pick(b, x, axis, build_narrow(b, order, axis, last, fixed(1)));
}

/* The lower median. The variant is whether to skip NaN; if not, the first NaN is the answer. */
ValueId lower_median(Builder *b) {
  ValueId x = argument_tensor(b, 0);
  if (shape_is_empty(b, shape_of(b, x))) return decline(b);
  x = argument_given(b, 1) ? at_least_1d(b, x) : flatten(b, x);
  int axis = argument_given(b, 1) ? argument_axis(b, 1, rank_of(b, x)) : 0;
  Size length = size_of(b, x, axis);
  ValueId numbers = sum(b, build_convert(b, equal(b, x, x), DTYPE_INT64), axis_bit(axis));
  ValueId middle = binary(b, OP_QUOTIENT, shift(b, numbers, -1), like(b, numbers, 2));
  if (!b->variant)
    middle = choose(b, less(b, numbers, size_like(b, numbers, length)), numbers, middle);
  else if (result_is_used(b, 1))
    build_defer_unless(b, is_positive(b, numbers), "the place of the median of NaN alone");
  ValueId order = build_sort_order(b, x, axis, false, length);
  return pick(b, x, axis, build_gather_along(b, order, axis, middle));
}

/* Search */

/* The bisection that eager does, step for step, so that NaN and disorder give its answers too. */
static ValueId bisect(Builder *b, ValueId sequence, ValueId sought, bool rightmost) {
  int axis = rank_of(b, sequence) - 1;
  Size length = size_of(b, sequence, axis);
  ValueId low = zeros(b, DTYPE_INT64, shape_of(b, sought));
  ValueId high = size_like(b, low, length);
  for (int64_t reach = 1; !below(b, length, fixed(reach)); reach *= 2) {
    ValueId is_open = less(b, low, high);
    ValueId middle = binary(b, OP_SHIFT_RIGHT, add(b, low, high), like(b, low, 1));
    ValueId probe = keep_where(b, is_open, middle);
    ValueId found = axis == 0 ? build_take(b, sequence, 0, probe)
                              : build_gather_along(b, sequence, axis, probe);
    ValueId is_past = binary(b, rightmost ? OP_LESS : OP_LESS_EQUAL, sought, found);
    low = choose(b, both(b, is_open, invert(b, is_past)), shift(b, middle, 1), low);
    high = choose(b, is_past, middle, high);
  }
  return result_round(b, low);
}

/* The variant is the position of the sorted sequence. */
ValueId lower_search_sorted(Builder *b) {
  DType dtype = argument_common_dtype(b, 0, 1);
  ValueId sequence = argument_tensor_as(b, b->variant, dtype);
  if (argument_given(b, 5))
    sequence = build_gather_along(b, sequence, rank_of(b, sequence) - 1, argument_tensor(b, 5));
  bool rightmost = argument_flag(b, 3) || argument_is_string(b, 4, "right");
  return bisect(b, sequence, argument_tensor_as(b, 1 - b->variant, dtype), rightmost);
}

/* Beyond this many candidates, eager's sorting beats comparing every pair. */
enum { MOST_COMPARED_CANDIDATES = 256 };

ValueId lower_is_in(Builder *b) {
  DType dtype = argument_common_dtype(b, 0, 1);
  ValueId x = argument_tensor_as(b, 0, dtype);
  ValueId candidates = flatten(b, argument_tensor_as(b, 1, dtype));
  if (argument_flag(b, 2) || below(b, fixed(MOST_COMPARED_CANDIDATES), count_of(b, candidates)))
    return decline(b);
  int last = rank_of(b, x);
  ValueId found = largest(b, equal(b, build_unsqueeze(b, x, last), candidates), axis_bit(last));
  return result_reshape(b, 0, argument_flag(b, 3) ? invert(b, found) : found);
}
