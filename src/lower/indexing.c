/* Operators that read or write at indices held in tensors. `gather` and `scatter` reject an index
 * out of range, so a rule only has to wrap negative ones where eager does. */
#include "lower/rules.h"

static ValueId wrap_index(Builder *b, ValueId index, Size length) {
  index = build_convert(b, index, DTYPE_INT64);
  return choose(b, is_negative(b, index), add(b, index, size_like(b, index, length)), index);
}

static bool is_mask(const Builder *b, ValueId index) {
  return dtype_of(b, index) == DTYPE_BOOL || dtype_of(b, index) == DTYPE_UINT8;
}

/* Subscripts: x[a, :, c] */

typedef struct Subscript {
  Shape shape; /* of what is selected */
  ValueId indices[MAX_RANK];
} Subscript;

/* The index tensors broadcast into one block of dimensions. It stands where they stood if they are
 * neighbours, and first if not. */
static Subscript subscript(Builder *b, ValueId x, int position, bool clamps) {
  int count = 0;
  const ValueId *given = argument_tensors(b, position, &count);
  Shape block = SCALAR_SHAPE;
  Shape others = SCALAR_SHAPE;
  int block_axis = -1;
  for (int d = 0; d < rank_of(b, x); d++) {
    if (d >= count || given[d] == NO_VALUE) {
      others.sizes[others.rank++] = size_of(b, x, d);
      continue;
    }
    if (is_mask(b, given[d])) decline(b);
    block = shape_broadcast(b, block, shape_of(b, given[d]));
    block_axis = block_axis < 0 || block_axis == others.rank ? others.rank : 0;
  }
  if (block_axis < 0 || count > rank_of(b, x)) decline(b);
  Shape front = shape_join(b, shape_part(b, others, 0, block_axis), block);
  Subscript result = {.shape =
                          shape_join(b, front, shape_part(b, others, block_axis, others.rank))};
  int other = 0;
  for (int d = 0; d < rank_of(b, x); d++) {
    if (d >= count || given[d] == NO_VALUE) {
      result.indices[d] =
          build_iota(b, result.shape, other + (other < block_axis ? 0 : block.rank));
      other++;
      continue;
    }
    ValueId index = wrap_index(b, given[d], size_of(b, x, d));
    if (clamps)
      index = clamp(b, index, like(b, index, 0),
                    size_like(b, index, minus(b, size_of(b, x, d), fixed(1))));
    result.indices[d] = build_place(b, index, result.shape, front.rank - rank_of(b, index));
  }
  return result;
}

ValueId lower_index(Builder *b) {
  ValueId x = argument_tensor(b, 0);
  Subscript at = subscript(b, x, 1, false);
  return build_gather(b, x, at.indices, at.shape);
}

ValueId lower_masked_index(Builder *b) {
  ValueId x = argument_tensor(b, 0);
  if (shape_is_empty(b, shape_of(b, x))) return decline(b);
  Subscript at = subscript(b, x, 2, true);
  return choose(b, argument_tensor(b, 1), build_gather(b, x, at.indices, at.shape),
                argument_scalar_as(b, 3, result_dtype(b)));
}

ValueId lower_masked_accumulate(Builder *b) {
  if (result_drifts_in_eager(b)) return decline(b);
  ValueId x = argument_tensor(b, 0);
  Subscript at = subscript(b, x, 2, true);
  ValueId values = keep_where(b, argument_tensor(b, 1), argument_tensor(b, 3));
  return build_scatter(b, x, at.indices, build_broadcast(b, values, at.shape), "add");
}

/* x[mask] = values is a selection, as long as the values do not vary along the mask. */
static ValueId put_under_mask(Builder *b, ValueId x, ValueId mask, int axis, ValueId values) {
  int trailing = rank_of(b, x) - axis - rank_of(b, mask);
  Shape given = shape_of(b, values);
  Shape varying =
      shape_part(b, given, given.rank > trailing ? given.rank - trailing : 0, given.rank);
  values = build_reshape(b, values, varying);
  if (argument_flag(b, 3)) values = add(b, x, values);
  return choose(b, build_place(b, truth(b, mask), shape_of(b, x), axis), values, x);
}

ValueId lower_index_put(Builder *b) {
  ValueId x = argument_tensor(b, 0);
  ValueId values = argument_tensor_as(b, 2, dtype_of(b, x));
  int count = 0;
  const ValueId *given = argument_tensors(b, 1, &count);
  int tensors = 0;
  int last = 0;
  for (int d = 0; d < count; d++) {
    if (given[d] == NO_VALUE) continue;
    tensors++;
    last = d;
  }
  if (tensors == 1 && is_mask(b, given[last]))
    return put_under_mask(b, x, given[last], last, values);
  if (argument_flag(b, 3) && result_drifts_in_eager(b)) return decline(b);
  Subscript at = subscript(b, x, 1, false);
  return build_scatter(b, x, at.indices, build_broadcast(b, values, at.shape),
                       argument_flag(b, 3) ? "add" : "set");
}

/* Along one dimension */

ValueId lower_embedding(Builder *b) {
  return build_take(b, argument_tensor(b, 0), 0, argument_tensor(b, 1));
}

ValueId lower_index_select(Builder *b) {
  ValueId x = at_least_1d(b, argument_tensor(b, 0));
  int axis = argument_axis(b, 1, rank_of(b, x));
  return result_reshape(b, 0, build_take(b, x, axis, flatten(b, argument_tensor(b, 2))));
}

ValueId lower_gather(Builder *b) {
  ValueId x = at_least_1d(b, argument_tensor(b, 0));
  ValueId index = at_least_1d(b, argument_tensor(b, 2));
  return result_reshape(b, 0, build_gather_along(b, x, argument_axis(b, 1, rank_of(b, x)), index));
}

/* What is written along a dimension of x: `source` has the sizes of `index`. */
typedef struct Write {
  ValueId x, index, source;
  int axis;
} Write;

static ValueId combine(Builder *b, Write write, const char *how) {
  if (shape_is_empty(b, shape_of(b, write.index))) return write.x;
  return build_scatter_along(b, write.x, write.axis, write.index, write.source, how);
}

static ValueId finish(Builder *b, Write write, const char *how) {
  return result_reshape(b, 0, combine(b, write, how));
}

static ValueId combine_number(Builder *b, Write write, Argument number, const char *how) {
  write.source = build_fill(b, dtype_of(b, write.x), shape_of(b, write.index), number);
  return combine(b, write, how);
}

static Write write_target(Builder *b) {
  Write write = {.x = at_least_1d(b, argument_tensor(b, 0))};
  write.axis = argument_axis(b, 1, rank_of(b, write.x));
  write.index = at_least_1d(b, argument_tensor(b, 2));
  return write;
}

/* As Tensor.scatter takes it: an index per element, and a number or a source that may be larger. */
static Write element_write(Builder *b) {
  Write write = write_target(b);
  Shape shape = shape_of(b, write.index);
  if (shape_is_empty(b, shape)) return write;
  if (argument_eager_type(b, 3)->is_number) {
    write.source = build_broadcast(b, argument_scalar_as(b, 3, dtype_of(b, write.x)), shape);
  } else {
    View corner = view_whole(shape);
    write.source = build_view(b, at_least_1d(b, argument_tensor(b, 3)), &corner);
  }
  return write;
}

/* As Tensor.index_add takes it: an index per slice. */
static Write slice_write(Builder *b, ValueId source, bool wraps) {
  Write write = write_target(b);
  Shape shape = shape_with(b, shape_of(b, write.x), write.axis, count_of(b, write.index));
  if (wraps) write.index = wrap_index(b, write.index, size_of(b, write.x, write.axis));
  write.index = build_place(b, write.index, shape, write.axis);
  write.source = build_broadcast(b, source, shape);
  return write;
}

ValueId lower_scatter(Builder *b) {
  const char *how = argument_is_string(b, 4, "multiply") ? "multiply" : "add";
  return finish(b, element_write(b), argument_given(b, 4) ? how : "set");
}

ValueId lower_scatter_add(Builder *b) { return finish(b, element_write(b), "add"); }

ValueId lower_index_copy(Builder *b) {
  return finish(b, slice_write(b, argument_tensor(b, 3), false), "set");
}

ValueId lower_index_fill(Builder *b) {
  return finish(b, slice_write(b, argument_scalar_as(b, 3, result_dtype(b)), true), "set");
}

ValueId lower_index_add(Builder *b) {
  ValueId source = argument_tensor(b, 3);
  if (!argument_is_number(b, 4, 1)) source = multiply(b, source, argument_scalar(b, 4));
  return finish(b, slice_write(b, source, false), "add");
}

static ValueId reduce_into(Builder *b, Write write) {
  const char *how = "add";
  Argument identity = argument_integer(0);
  if (argument_is_string(b, 4, "prod")) {
    how = "multiply";
    identity = argument_integer(1);
  } else if (argument_is_string(b, 4, "amax") || argument_is_string(b, 4, "max")) {
    how = "maximum";
    identity = build_lowest(result_dtype(b));
  } else if (argument_is_string(b, 4, "amin") || argument_is_string(b, 4, "min")) {
    how = "minimum";
    identity = build_highest(result_dtype(b));
  } else if (argument_is_string(b, 4, "multiply")) {
    return decline(b);
  }
  bool includes_self = argument_flag(b, 5);
  if (!includes_self) write.x = combine_number(b, write, identity, "set");
  if (!argument_is_string(b, 4, "mean")) return finish(b, write, how);

  ValueId total = combine(b, write, how);
  write.x = like(b, total, includes_self);
  ValueId counts = combine_number(b, write, argument_integer(1), "add");
  counts = choose(b, equals(b, counts, 0), like(b, counts, 1), counts);
  if (dtype_of(b, total) == DTYPE_BOOL) return decline(b);
  return result_reshape(
      b, 0, is_floating(b, total) ? divide(b, total, counts) : rule_floor_divide(b, total, counts));
}

ValueId lower_scatter_reduce(Builder *b) { return reduce_into(b, element_write(b)); }

ValueId lower_index_reduce(Builder *b) {
  return reduce_into(b, slice_write(b, argument_tensor(b, 3), false));
}

/* In the flattened tensor */

ValueId lower_take(Builder *b) {
  ValueId x = flatten(b, argument_tensor(b, 0));
  return build_take(b, x, 0, wrap_index(b, argument_tensor(b, 1), count_of(b, x)));
}

ValueId lower_put(Builder *b) {
  if (argument_flag(b, 3) && result_drifts_in_eager(b)) return decline(b);
  Write write = {.x = flatten(b, argument_tensor(b, 0))};
  write.index = wrap_index(b, flatten(b, argument_tensor(b, 1)), count_of(b, write.x));
  write.source = flatten(b, argument_tensor(b, 2));
  return finish(b, write, argument_flag(b, 3) ? "add" : "set");
}

ValueId lower_masked_scatter(Builder *b) {
  Shape shape = result_shape(b, 0);
  ValueId mask = flatten(b, build_broadcast(b, argument_tensor(b, 1), shape));
  ValueId source = flatten(b, argument_tensor(b, 2));
  if (shape_is_empty(b, shape_of(b, source))) return decline(b);
  ValueId taken = build_scan(b, build_convert(b, mask, DTYPE_INT64), 0, "add");
  ValueId values = build_take(b, source, 0, keep_where(b, mask, shift(b, taken, -1)));
  return choose(b, build_reshape(b, mask, shape), build_reshape(b, values, shape),
                argument_tensor(b, 0));
}

/* Embeddings */

ValueId lower_embedding_gradient(Builder *b) {
  Shape shape = result_shape(b, 0);
  ValueId indices = flatten(b, argument_tensor_as(b, 1, DTYPE_INT64));
  Shape given = SHAPE(count_of(b, indices), shape.sizes[1]);
  ValueId rows = build_reshape(b, argument_operand(b, 0), given);
  if (argument_flag(b, 4)) {
    ValueId blank = zeros(b, dtype_of(b, rows), SHAPE(shape.sizes[0]));
    ValueId uses = build_scatter(b, blank, &indices, like(b, indices, 1), "add");
    rows = divide(b, rows, build_unsqueeze(b, build_take(b, uses, 0, indices), 1));
  }
  Write write = {zeros(b, dtype_of(b, rows), shape), build_place(b, indices, given, 0), rows, 0};
  ValueId is_padding = equal(b, write.index, size_like(b, write.index, argument_length(b, 3)));
  write.source = zero_where(b, is_padding, rows);
  return combine(b, write, "add");
}

enum { BAG_SUM, BAG_MEAN, BAG_MAXIMUM };

/* The bag of each of `count` indices: how many bags after the first have begun by then. */
static ValueId bag_numbers(Builder *b, ValueId offsets, Size bags, Size count) {
  Size given = count_of(b, offsets);
  Size gaps = minus(b, given, fixed(1));
  ValueId in_order = at_most(b, build_narrow(b, offsets, 0, fixed(0), gaps),
                             build_narrow(b, offsets, 0, fixed(1), gaps));
  build_require(b, in_order, "offsets must not fall");
  build_require(b, equals(b, build_select(b, offsets, 0, fixed(0)), 0), "offsets must begin at 0");
  if (!same(b, given, bags)) {
    ValueId end = build_select(b, offsets, 0, gaps);
    build_require(b, equal(b, end, size_like(b, end, count)), "offsets must cover the indices");
  }
  ValueId starts = build_narrow(b, offsets, 0, fixed(1), minus(b, bags, fixed(1)));
  ValueId marks = zeros(b, DTYPE_INT64, SHAPE(plus(b, count, fixed(1))));
  marks = build_scatter(b, marks, &starts, like(b, starts, 1), "add");
  return build_scan(b, build_narrow(b, marks, 0, fixed(0), count), 0, "add");
}

ValueId lower_embedding_bag(Builder *b) {
  ValueId indices = argument_tensor_as(b, 1, DTYPE_INT64);
  Shape shape = result_shape(b, 0);
  int64_t mode = argument_whole(b, 4);
  ValueId rows = widen(b, build_take(b, argument_tensor(b, 0), 0, indices));
  if (rank_of(b, rows) != 2 || shape_is_empty(b, shape)) return decline(b);
  if (argument_given(b, 6)) rows = multiply(b, rows, build_unsqueeze(b, argument_tensor(b, 6), 1));
  ValueId bags =
      bag_numbers(b, argument_tensor_as(b, 2, DTYPE_INT64), shape.sizes[0], count_of(b, indices));
  bool has_padding = !same(b, argument_length(b, 8), fixed(-1));
  ValueId is_counted = has_padding
                           ? unequal(b, indices, size_like(b, indices, argument_length(b, 8)))
                           : build_fill(b, DTYPE_BOOL, shape_of(b, indices), argument_integer(1));
  Argument identity = mode == BAG_MAXIMUM ? argument_float(-INFINITY) : argument_integer(0);

  Write write = {.x = build_fill(b, dtype_of(b, rows), shape, identity)};
  write.index = build_place(b, bags, shape_of(b, rows), 0);
  write.source = has_padding ? choose(b, build_unsqueeze(b, is_counted, 1), rows,
                                      number_like(b, rows, identity))
                             : rows;
  if (mode == BAG_MAXIMUM) /* Eager's answer for NaN depends on where in the bag it is. */
    build_defer_unless(b, equal(b, write.source, write.source), "NaN in the maximum of a bag");
  ValueId total = combine(b, write, mode == BAG_MAXIMUM ? "maximum" : "add");
  if (mode == BAG_SUM) return total;
  ValueId counts = build_scatter(b, zeros(b, dtype_of(b, rows), SHAPE(shape.sizes[0])), &bags,
                                 is_counted, "add");
  counts = build_unsqueeze(b, counts, 1);
  return keep_where(b, is_positive(b, counts), mode == BAG_MEAN ? divide(b, total, counts) : total);
}
