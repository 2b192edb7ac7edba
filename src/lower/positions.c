/* Operators that turn masks and counts into positions, or positions into masks. The number of
 * positions is always an argument, so no size here depends on data. */
#include "lower/rules.h"

/* The coordinates of the first `count` true elements, in row-major order, joined along `axis` of a
 * matrix. Where there are too few, they are `missing`. */
static ValueId coordinates_of(Builder *b, ValueId mask, Size count, int axis, Argument missing) {
  Shape shape = shape_of(b, mask);
  mask = flatten(b, mask);
  ValueId places =
      build_fill(b, DTYPE_INT64, SHAPE(plus(b, count, fixed(1))), argument_integer(-1));
  ValueId turn = shift(b, build_scan(b, build_convert(b, mask, DTYPE_INT64), 0, "add"), -1);
  ValueId spare = size_like(b, turn, count);
  turn = choose(b, mask, minimum(b, turn, spare), spare);
  places = build_scatter(b, places, &turn, count_up(b, count_of(b, mask)), "set");
  places = build_unsqueeze(b, build_narrow(b, places, 0, fixed(0), count), axis);

  ValueId is_missing = is_negative(b, places);
  ValueId coordinates[MAX_RANK];
  for (int d = shape.rank - 1; d >= 0; d--) {
    ValueId length = size_like(b, places, shape.sizes[d]);
    ValueId coordinate = d == 0 ? places : binary(b, OP_REMAINDER, places, length);
    coordinates[d] = choose(b, is_missing, number_like(b, places, missing), coordinate);
    places = binary(b, OP_QUOTIENT, places, length);
  }
  return build_concatenate(b, coordinates, shape.rank, axis);
}

ValueId lower_nonzero_static(Builder *b) {
  return coordinates_of(b, argument_tensor_as(b, 0, DTYPE_BOOL), result_shape(b, 0).sizes[0], 1,
                        argument_size(argument_length(b, 2)));
}

/* The variant is that of `lower_triangle`. */
ValueId lower_triangle_indices(Builder *b) {
  Shape plane = SHAPE(argument_length(b, 0), argument_length(b, 1));
  ValueId mask = rule_triangle(b, plane, argument_length(b, 2), b->variant > 0);
  Size count = result_shape(b, 0).sizes[1];
  return result_round(b, coordinates_of(b, mask, count, 0, argument_integer(0)));
}

/* The element that each place repeats is the number of runs that have ended by then. */
ValueId lower_repeat_positions(Builder *b) {
  ValueId counts = argument_tensor_as(b, 0, DTYPE_INT64);
  Size total = result_shape(b, 0).sizes[0];
  build_require(b, is_within(b, counts, like(b, counts, 0), size_like(b, counts, total)),
                "a number of repeats is out of range");
  ValueId all = sum(b, counts, axis_bit(0));
  build_require(b, equal(b, all, size_like(b, all, total)), "the repeats do not fill the result");
  ValueId ends = build_scan(b, counts, 0, "add");
  ValueId marks = zeros(b, DTYPE_INT64, SHAPE(plus(b, total, fixed(1))));
  marks = build_scatter(b, marks, &ends, like(b, ends, 1), "add");
  return result_round(b, build_scan(b, build_narrow(b, marks, 0, fixed(0), total), 0, "add"));
}

ValueId lower_one_hot(Builder *b) {
  ValueId x = argument_tensor(b, 0);
  int last = rank_of(b, x);
  if (below(b, argument_length(b, 1), fixed(1))) return decline(b);
  Size classes = result_shape(b, 0).sizes[last];
  build_require(b, is_within(b, x, like(b, x, 0), size_like(b, x, minus(b, classes, fixed(1)))),
                "a class is out of range");
  return result_round(b, equal(b, build_unsqueeze(b, x, last), count_up(b, classes)));
}
