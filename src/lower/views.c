/* Views, their copying forms, and the operators that write a part where a view would read it. */
#include "lower/rules.h"

ValueId lower_convert(Builder *b) { return argument_tensor_as(b, 0, result_dtype(b)); }

ValueId lower_reshape(Builder *b) { return result_reshape(b, 0, argument_tensor(b, 0)); }

ValueId lower_expand(Builder *b) {
  return build_broadcast(b, argument_tensor(b, 0), result_shape(b, 0));
}

ValueId lower_copy(Builder *b) {
  return build_broadcast(b, argument_tensor_as(b, 1, result_dtype(b)), result_shape(b, 0));
}

ValueId lower_permute(Builder *b) {
  ValueId x = argument_tensor(b, 0);
  Shape axes = argument_shape(b, 1);
  int order[MAX_RANK] = {0};
  for (int k = 0; k < axes.rank; k++) order[k] = argument_wrap_axis(b, axes.sizes[k], axes.rank);
  return build_permute(b, x, order, axes.rank);
}

ValueId lower_transpose(Builder *b) {
  ValueId x = argument_tensor(b, 0);
  int rank = rank_of(b, x);
  if (rank < 2) return x;
  if (!argument_given(b, 1)) return transposed(b, x);
  return build_transpose(b, x, argument_axis(b, 1, rank), argument_axis(b, 2, rank));
}

ValueId lower_flip(Builder *b) {
  ValueId x = argument_tensor(b, 0);
  if (argument_shape(b, 1).rank == 0) return x;
  return build_flip(b, x, argument_axes(b, 1, rank_of(b, x)));
}

ValueId lower_rotate(Builder *b) {
  ValueId x = argument_tensor(b, 0);
  Shape plane = argument_shape(b, 2);
  int first = argument_wrap_axis(b, plane.sizes[0], rank_of(b, x));
  int second = argument_wrap_axis(b, plane.sizes[1], rank_of(b, x));
  int64_t turns = (argument_whole(b, 1) % 4 + 4) % 4;
  if (turns == 0) return x;
  if (turns == 2) return build_flip(b, x, axis_bit(first) | axis_bit(second));
  return build_transpose(b, build_flip(b, x, axis_bit(turns == 1 ? second : first)), first, second);
}

/* Parts. The arguments of each `_scatter` form are those of its view, one place later. */

static Size wrapped(Builder *b, Size index, Size length) {
  return below(b, index, fixed(0)) ? plus(b, index, length) : index;
}

static Size slice_bound(Builder *b, int position, Size otherwise, Size length) {
  if (!argument_given(b, position)) return otherwise;
  return least(b, greatest(b, wrapped(b, argument_length(b, position), length), fixed(0)), length);
}

/* `first` is the position of the dimension; `part` has the sizes of the slice, which for a part
 * that is written is yet to be shown. */
static View slice_view(Builder *b, ValueId x, int first, Shape part) {
  int axis = argument_axis(b, first, rank_of(b, x));
  Size length = size_of(b, x, axis);
  Size start = slice_bound(b, first + 1, fixed(0), length);
  if (b->variant == OP_UPDATE) {
    Size span = greatest(b, minus(b, slice_bound(b, first + 2, length, length), start), fixed(0));
    Size stride = least(b, argument_length(b, first + 3), plus(b, span, fixed(1)));
    if (!same(b, part.sizes[axis], over_rounded_up(b, span, stride))) decline(b);
  }
  bool has_step = argument_given(b, first + 3) && below(b, fixed(1), part.sizes[axis]);
  Size step = has_step ? argument_length(b, first + 3) : fixed(1);
  return view_slice(b, shape_of(b, x), axis, start, part.sizes[axis], step);
}

static View select_view(Builder *b, ValueId x, int first, Shape part) {
  (void)part;
  int axis = argument_axis(b, first, rank_of(b, x));
  Size index = wrapped(b, argument_length(b, first + 1), size_of(b, x, axis));
  return view_select(b, shape_of(b, x), axis, index);
}

static View diagonal_view(Builder *b, ValueId x, int first, Shape part) {
  (void)part;
  int rank = rank_of(b, x);
  return view_diagonal(b, shape_of(b, x), argument_length(b, first),
                       argument_axis(b, first + 1, rank), argument_axis(b, first + 2, rank));
}

/* The variant is OP_REINDEX to read the part, or OP_UPDATE to write it. */
static ValueId read_or_write(Builder *b, View (*locate)(Builder *, ValueId, int, Shape)) {
  ValueId x = argument_tensor(b, 0);
  if (b->variant == OP_REINDEX) {
    View view = locate(b, x, 1, result_shape(b, 0));
    return build_view(b, x, &view);
  }
  ValueId part = argument_tensor(b, 1);
  View view = locate(b, x, 2, shape_of(b, part));
  return shape_equal(b, view.shape, shape_of(b, part)) ? build_update(b, x, part, &view)
                                                       : decline(b);
}

ValueId lower_slice(Builder *b) { return read_or_write(b, slice_view); }

ValueId lower_select(Builder *b) { return read_or_write(b, select_view); }

ValueId lower_diagonal(Builder *b) { return read_or_write(b, diagonal_view); }

ValueId lower_diagonal_embed(Builder *b) {
  ValueId blank = zeros(b, result_dtype(b), result_shape(b, 0));
  View view = diagonal_view(b, blank, 1, SCALAR_SHAPE);
  return build_update(b, blank, argument_tensor(b, 0), &view);
}

ValueId lower_split(Builder *b) {
  ValueId x = argument_tensor(b, 0);
  int axis = argument_axis(b, 2, rank_of(b, x));
  Size first_length = result_shape(b, 0).sizes[axis];
  Size start = first_length;
  for (int i = 1; i < b->node->result_count; i++) {
    Size length = result_shape(b, i).sizes[axis];
    if (result_is_used(b, i)) result_give(b, i, build_narrow(b, x, axis, start, length));
    start = plus(b, start, length);
  }
  return build_narrow(b, x, axis, fixed(0), first_length);
}

ValueId lower_unbind(Builder *b) {
  if (b->node->result_count == 0) return NO_VALUE;
  ValueId x = argument_tensor(b, 0);
  int axis = argument_axis(b, 1, rank_of(b, x));
  for (int i = 1; i < b->node->result_count; i++)
    if (result_is_used(b, i)) result_give(b, i, build_select(b, x, axis, fixed(i)));
  return build_select(b, x, axis, fixed(0));
}

ValueId lower_unfold(Builder *b) {
  ValueId x = argument_tensor(b, 0);
  int rank = rank_of(b, x);
  if (rank == 0) return flatten(b, x);
  if (rank == MAX_RANK) return decline(b);
  int axis = argument_axis(b, 1, rank);
  View view = view_whole(shape_of(b, x));
  view.shape = result_shape(b, 0);
  view.steps[axis][axis] = argument_length(b, 3);
  view.steps[axis][rank] = fixed(1);
  return build_view(b, x, &view);
}

ValueId lower_repeat(Builder *b) {
  ValueId x = argument_tensor(b, 0);
  Shape counts = argument_shape(b, 1);
  Shape ones = shape_filled(counts.rank - rank_of(b, x), fixed(1));
  x = build_reshape(b, x, shape_join(b, ones, shape_of(b, x)));
  for (int d = 0; d < counts.rank; d++) {
    if (is_one(b, counts.sizes[d])) continue;
    Shape shape = shape_of(b, x);
    Shape spread = shape_splice(b, shape, d, SHAPE(counts.sizes[d], shape.sizes[d]));
    x = build_broadcast(b, build_unsqueeze(b, x, d), spread);
    x = build_reshape(b, x, shape_with(b, shape, d, times(b, counts.sizes[d], shape.sizes[d])));
  }
  return x;
}

/* Shuffles. Each splits the last three dimensions, and gives the pieces in another order. */

static ValueId shuffle(Builder *b, ValueId x, Shape pieces, const int *order) {
  Size batch = over(b, count_of(b, x), shape_count(b, pieces));
  x = build_reshape(b, x, shape_join(b, SHAPE(batch), pieces));
  return result_reshape(b, 0, build_permute(b, x, order, pieces.rank + 1));
}

ValueId lower_pixel_shuffle(Builder *b) {
  ValueId x = argument_tensor(b, 0);
  Size factor = argument_length(b, 1);
  Shape pieces = SHAPE(factor, factor, size_of(b, x, -2), size_of(b, x, -1));
  return shuffle(b, x, pieces, (int[]){0, 3, 1, 4, 2});
}

ValueId lower_pixel_unshuffle(Builder *b) {
  ValueId x = argument_tensor(b, 0);
  Size factor = argument_length(b, 1);
  Size rows = over(b, size_of(b, x, -2), factor);
  Size columns = over(b, size_of(b, x, -1), factor);
  return shuffle(b, x, SHAPE(rows, factor, columns, factor), (int[]){0, 2, 4, 1, 3});
}

ValueId lower_channel_shuffle(Builder *b) {
  ValueId x = argument_tensor(b, 0);
  Size groups = argument_length(b, 1);
  x = unflatten(b, x, 1, SHAPE(groups, over(b, size_of(b, x, 1), groups)));
  return result_reshape(b, 0, build_transpose(b, x, 1, 2));
}
