/* Operators that join, pad, roll or mask whole tensors without reading indices. */
#include "lower/rules.h"

/* An empty part has already had its say in the dtype, and may be of any rank. */
ValueId lower_cat(Builder *b) {
  int count = 0;
  const ValueId *given = argument_tensors(b, 0, &count);
  ValueId *parts = build_values(b, count);
  if (!parts) return NO_VALUE;
  int kept = 0;
  for (int i = 0; i < count; i++)
    if (!shape_is_empty(b, shape_of(b, given[i]))) parts[kept++] = result_round(b, given[i]);
  return build_concatenate(b, parts, kept, argument_axis(b, 1, result_shape(b, 0).rank));
}

ValueId lower_stack(Builder *b) {
  int count = 0;
  const ValueId *given = argument_tensors(b, 0, &count);
  ValueId *parts = build_values(b, count);
  if (!parts) return NO_VALUE;
  int axis = argument_axis(b, 1, result_shape(b, 0).rank);
  for (int i = 0; i < count; i++) parts[i] = build_unsqueeze(b, result_round(b, given[i]), axis);
  return build_concatenate(b, parts, count, axis);
}

ValueId lower_block_diagonal(Builder *b) {
  int count = 0;
  const ValueId *blocks = argument_tensors(b, 0, &count);
  ValueId x = zeros(b, result_dtype(b), result_shape(b, 0));
  View place = view_whole(result_shape(b, 0));
  for (int i = 0; i < count; i++) {
    place.shape = SHAPE(size_of(b, blocks[i], -2), size_of(b, blocks[i], -1));
    x = build_update(b, x, blocks[i], &place);
    for (int d = 0; d < 2; d++) place.starts[d] = plus(b, place.starts[d], place.shape.sizes[d]);
  }
  return x;
}

static ValueId roll_along(Builder *b, ValueId x, int axis, Size distance) {
  Size length = size_of(b, x, axis);
  Size tail = minus(b, distance, times(b, over(b, distance, length), length));
  Size head = minus(b, length, tail);
  ValueId parts[] = {build_narrow(b, x, axis, head, tail),
                     build_narrow(b, x, axis, fixed(0), head)};
  return build_concatenate(b, parts, 2, axis);
}

ValueId lower_roll(Builder *b) {
  ValueId x = argument_tensor(b, 0);
  Shape distances = argument_shape(b, 1);
  Shape axes = argument_shape(b, 2);
  if (axes.rank == 0) x = roll_along(b, flatten(b, x), 0, distances.sizes[0]);
  for (int i = 0; i < axes.rank; i++)
    x = roll_along(b, x, argument_wrap_axis(b, axes.sizes[i], rank_of(b, x)), distances.sizes[i]);
  return result_reshape(b, 0, x);
}

ValueId rule_triangle(Builder *b, Shape plane, Size offset, bool is_upper) {
  ValueId diagonal = subtract(b, build_iota(b, plane, 1), build_iota(b, plane, 0));
  ValueId edge = size_like(b, diagonal, offset);
  return is_upper ? at_most(b, edge, diagonal) : at_most(b, diagonal, edge);
}

/* The variant is 1 to keep the upper triangle, or -1 for the lower. */
ValueId lower_triangle(Builder *b) {
  ValueId x = argument_tensor(b, 0);
  Shape plane = SHAPE(size_of(b, x, -2), size_of(b, x, -1));
  return keep_where(b, rule_triangle(b, plane, argument_length(b, 1), b->variant > 0), x);
}

/* Padding. PyTorch lists the amounts in pairs, from the last dimension backwards. */

static Size pad_amount(Builder *b, int axis, bool is_after) {
  const Argument *list = argument_at(b, 1);
  uint32_t index = 2 * (result_type(b, 0)->rank - 1 - axis) + is_after;
  if (list->kind != ARGUMENT_LIST) return argument_length(b, 1);
  if (index >= list->count) return fixed(0);
  if (list->items[index].kind != ARGUMENT_INTEGER) decline(b);
  return b->declined ? fixed(0) : list->items[index].integer;
}

static ValueId pad_with_number(Builder *b, int position) {
  Shape before = result_shape(b, 0);
  for (int d = 0; d < before.rank; d++) before.sizes[d] = pad_amount(b, d, false);
  bool has_number = argument_given(b, position);
  if (has_number && !argument_is_constant_number(b, position)) return decline(b);
  Argument number = has_number ? *argument_at(b, position) : argument_integer(0);
  return build_pad(b, argument_tensor(b, 0), before, result_shape(b, 0), number);
}

ValueId lower_constant_pad(Builder *b) { return pad_with_number(b, 2); }

/* What lies beyond one end of x. */
static ValueId border(Builder *b, ValueId x, int axis, int edge, Size width, bool is_after) {
  Size length = size_of(b, x, axis);
  Size start = is_after ? minus(b, length, fixed(1)) : fixed(0);
  Size step = fixed(0);
  if (edge == EDGE_REFLECT) {
    start = is_after ? minus(b, length, fixed(2)) : width;
    step = fixed(-1);
  } else if (edge == EDGE_CIRCULAR) {
    start = is_after ? fixed(0) : minus(b, length, width);
    step = fixed(1);
  }
  View view = view_slice(b, shape_of(b, x), axis, start, width, step);
  return build_view(b, x, &view);
}

/* A negative amount cuts: after the borders are made, but before for a circular one. */
static ValueId pad_from_edges(Builder *b, int edge) {
  ValueId x = argument_tensor(b, 0);
  Shape shape = result_shape(b, 0);
  for (int d = 0; d < shape.rank; d++) {
    Size before = greatest(b, pad_amount(b, d, false), fixed(0));
    Size after = greatest(b, pad_amount(b, d, true), fixed(0));
    Size cut = minus(b, before, pad_amount(b, d, false));
    if (edge == EDGE_CIRCULAR) {
      x = build_narrow(b, x, d, cut, minus(b, shape.sizes[d], plus(b, before, after)));
      cut = fixed(0);
    }
    ValueId parts[] = {border(b, x, d, edge, before, false), x, border(b, x, d, edge, after, true)};
    x = build_narrow(b, build_concatenate(b, parts, 3, d), d, cut, shape.sizes[d]);
  }
  return x;
}

ValueId lower_edge_pad(Builder *b) { return pad_from_edges(b, b->variant); }

ValueId lower_pad(Builder *b) {
  if (argument_is_string(b, 2, "constant")) return pad_with_number(b, 3);
  if (argument_is_string(b, 2, "reflect")) return pad_from_edges(b, EDGE_REFLECT);
  if (argument_is_string(b, 2, "replicate")) return pad_from_edges(b, EDGE_REPLICATE);
  return argument_is_string(b, 2, "circular") ? pad_from_edges(b, EDGE_CIRCULAR) : decline(b);
}
