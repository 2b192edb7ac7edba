/* Shapes and views as plain values. An axis out of range or a rank beyond MAX_RANK declines. */
#include "lower/build.h"

static bool has_axis(Builder *b, const Shape *shape, int axis) {
  if (axis < 0 || axis >= shape->rank) decline(b);
  return !b->declined;
}

Shape shape_filled(int rank, Size size) {
  Shape shape = {.rank = rank < 0 ? 0 : rank};
  for (int d = 0; d < MAX_RANK; d++) shape.sizes[d] = d < rank ? size : fixed(1);
  return shape;
}

Shape shape_from(const Size *sizes, int rank) {
  Shape shape = shape_filled(rank, fixed(1));
  for (int d = 0; d < rank; d++) shape.sizes[d] = sizes[d];
  return shape;
}

Shape shape_part(Builder *b, Shape shape, int first, int end) {
  if (first >= 0 && first <= end && end <= shape.rank)
    return shape_from(shape.sizes + first, end - first);
  decline(b);
  return shape_filled(0, fixed(1));
}

Shape shape_join(Builder *b, Shape front, Shape back) {
  if (front.rank + back.rank > MAX_RANK) {
    decline(b);
    return front;
  }
  for (int d = 0; d < back.rank; d++) front.sizes[front.rank++] = back.sizes[d];
  return front;
}

Shape shape_with(Builder *b, Shape shape, int axis, Size size) {
  if (has_axis(b, &shape, axis)) shape.sizes[axis] = size;
  return shape;
}

Shape shape_splice(Builder *b, Shape shape, int axis, Shape replacement) {
  Shape front = shape_join(b, shape_part(b, shape, 0, axis), replacement);
  return shape_join(b, front, shape_part(b, shape, axis + 1, shape.rank));
}

Shape shape_broadcast(Builder *b, Shape x, Shape y) {
  Shape result = x.rank >= y.rank ? x : y;
  const Shape *shorter = x.rank >= y.rank ? &y : &x;
  for (int d = 0; d < shorter->rank; d++) {
    Size *size = &result.sizes[result.rank - shorter->rank + d];
    if (!size_identical(*size, shorter->sizes[d]) && is_one(b, *size)) *size = shorter->sizes[d];
  }
  return result;
}

Size shape_count(Builder *b, Shape shape) {
  return size_product(b->graph->sizes, shape.sizes, shape.rank);
}

Size shape_count_along(Builder *b, Shape shape, Axes axes) {
  Size count = fixed(1);
  for (int d = 0; d < shape.rank; d++)
    if (axes & axis_bit(d)) count = times(b, count, shape.sizes[d]);
  return count;
}

bool shape_equal(Builder *b, Shape x, Shape y) {
  if (x.rank != y.rank) return false;
  for (int d = 0; d < x.rank; d++)
    if (!same(b, x.sizes[d], y.sizes[d])) return false;
  return true;
}

bool shape_is_empty(Builder *b, Shape shape) {
  for (int d = 0; d < shape.rank; d++)
    if (is_zero(b, shape.sizes[d])) return true;
  return false;
}

View view_whole(Shape shape) {
  View view = {.shape = shape};
  for (int d = 0; d < shape.rank; d++) view.steps[d][d] = fixed(1);
  return view;
}

View view_slice(Builder *b, Shape shape, int axis, Size start, Size length, Size step) {
  View view = view_whole(shape_with(b, shape, axis, length));
  if (b->declined) return view;
  view.starts[axis] = start;
  view.steps[axis][axis] = step;
  return view;
}

/* The view of all dimensions but `dropped`, in order. */
static View view_without(Shape shape, Axes dropped) {
  View view = {0};
  for (int d = 0; d < shape.rank; d++) {
    if (dropped & axis_bit(d)) continue;
    view.steps[d][view.shape.rank] = fixed(1);
    view.shape.sizes[view.shape.rank++] = shape.sizes[d];
  }
  return view;
}

View view_select(Builder *b, Shape shape, int axis, Size index) {
  View view = view_without(shape, axis_bit(axis));
  if (has_axis(b, &shape, axis)) view.starts[axis] = index;
  return view;
}

View view_diagonal(Builder *b, Shape shape, Size offset, int row_axis, int column_axis) {
  View view = view_without(shape, axis_bit(row_axis) | axis_bit(column_axis));
  if (!has_axis(b, &shape, row_axis) || !has_axis(b, &shape, column_axis)) return view;
  view.starts[row_axis] = greatest(b, minus(b, fixed(0), offset), fixed(0));
  view.starts[column_axis] = greatest(b, offset, fixed(0));
  Size rows = minus(b, shape.sizes[row_axis], view.starts[row_axis]);
  Size columns = minus(b, shape.sizes[column_axis], view.starts[column_axis]);
  int last = view.shape.rank++;
  view.shape.sizes[last] = greatest(b, least(b, rows, columns), fixed(0));
  view.steps[row_axis][last] = view.steps[column_axis][last] = fixed(1);
  return view;
}
