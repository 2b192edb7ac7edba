/* The builders of `lower/build.h`. Each gives a well-formed primitive or declines, and leaves out a
 * node that would change nothing. */
#include "lower/build.h"

#include <float.h>
#include <string.h>

#include "ir/verify/rules.h"

const Type *build_type(const Builder *b, ValueId x) {
  static const Type missing = {.dtype = DTYPE_FLOAT32};
  return x == NO_VALUE ? &missing : graph_type(b->graph, x);
}

static bool is_missing(const Argument *argument) {
  if (argument->kind == ARGUMENT_VALUE) return argument->value == NO_VALUE;
  if (argument->kind != ARGUMENT_LIST) return false;
  for (uint32_t i = 0; i < argument->count; i++)
    if (argument->items[i].kind == ARGUMENT_VALUE && argument->items[i].value == NO_VALUE)
      return true;
  return false;
}

ValueId build_node(Builder *b, Op op, const Argument *arguments, int count, DType dtype,
                   Shape shape) {
  for (int i = 0; i < count; i++)
    if (is_missing(&arguments[i])) decline(b);
  for (int d = 0; d < shape.rank; d++)
    if (below(b, shape.sizes[d], fixed(0))) decline(b);
  Type type = {.dtype = dtype, .rank = shape.rank, .sizes = shape.sizes};
  if (b->declined || verify_type(&type)) return decline(b);
  Argument zero = argument_integer(0);
  ValueId result = shape_is_empty(b, shape) ? graph_add(b->graph, OP_FILL, &zero, 1, type)
                                            : graph_add(b->graph, op, arguments, count, type);
  /* Eager has validated a recorded node, but not one that was read from a file. */
  if (result == NO_VALUE || verify_primitive(b->graph, graph_producer(b->graph, result)))
    return decline(b);
  return result;
}

Argument build_list(Shape list, Argument *items) {
  for (int d = 0; d < list.rank; d++) items[d] = argument_size(list.sizes[d]);
  return argument_list(items, list.rank);
}

/* A lack of memory fails the graph: declining alone would call the operator unsupported. */
void *build_allocate(Builder *b, size_t count, size_t item_bytes) {
  void *block = arena_allocate(&b->graph->arena, count, item_bytes);
  if (block) return block;
  if (b->graph->status == STATUS_OK) b->graph->status = error_no_memory(&b->graph->error);
  decline(b);
  return NULL;
}

ValueId *build_values(Builder *b, int64_t count) {
  if (count >= 0) return build_allocate(b, (size_t)count + 1, sizeof(ValueId));
  decline(b);
  return NULL;
}

/* Constants */

ValueId build_fill(Builder *b, DType dtype, Shape shape, Argument number) {
  return build_node(b, OP_FILL, &number, 1, dtype, shape);
}

ValueId build_iota(Builder *b, Shape shape, int axis) {
  Argument dimension = argument_integer(axis);
  return build_node(b, OP_IOTA, &dimension, 1, DTYPE_INT64, shape);
}

void build_require(Builder *b, ValueId condition, const char *message) {
  if (dtype_of(b, condition) != DTYPE_BOOL) decline(b);
  if (b->declined || shape_is_empty(b, shape_of(b, condition))) return;
  Argument arguments[] = {argument_value(condition), argument_string(message)};
  graph_add_node(b->graph, OP_REQUIRE, NULL, arguments, 2, NULL, 0);
}

static int64_t highest_integer(DType dtype) {
  if (dtype == DTYPE_BOOL) return 1;
  return dtype == DTYPE_UINT8 ? UINT8_MAX : INT64_MAX >> (64 - 8 * dtype_bytes(dtype));
}

Argument build_lowest(DType dtype) {
  if (dtype_is_floating(dtype)) return argument_float(-INFINITY);
  bool is_signed = dtype != DTYPE_BOOL && dtype != DTYPE_UINT8;
  return argument_integer(is_signed ? -highest_integer(dtype) - 1 : 0);
}

Argument build_highest(DType dtype) {
  if (dtype_is_floating(dtype)) return argument_float(INFINITY);
  return argument_integer(highest_integer(dtype));
}

double build_largest_finite(DType dtype) {
  switch (dtype) {
  case DTYPE_FLOAT16: return 0x1.ffcp15;
  case DTYPE_BFLOAT16: return 0x1.fep127;
  case DTYPE_FLOAT32: return FLT_MAX;
  default: return DBL_MAX;
  }
}

/* Pointwise */

ValueId build_convert(Builder *b, ValueId x, DType dtype) {
  if (x != NO_VALUE && dtype_of(b, x) == dtype) return x;
  Argument operand = argument_value(x);
  return build_node(b, OP_CONVERT, &operand, 1, dtype, shape_of(b, x));
}

static Op as_logic(Op op) {
  switch (op) {
  case OP_ADD:
  case OP_MAXIMUM: return OP_OR;
  case OP_MULTIPLY:
  case OP_MINIMUM: return OP_AND;
  default: return op;
  }
}

ValueId build_pointwise(Builder *b, Op op, const ValueId *operands, int count) {
  int first_datum = op == OP_SELECT ? 1 : 0;
  DType dtype = dtype_of(b, operands[count - 1]);
  if (op != OP_SELECT || dtype != dtype_of(b, operands[1])) dtype = opmath(dtype);

  Shape shape = shape_of(b, operands[0]);
  for (int i = 1; i < count; i++) shape = shape_broadcast(b, shape, shape_of(b, operands[i]));

  Argument arguments[3];
  for (int i = 0; i < count; i++) {
    ValueId x = operands[i];
    if (i >= first_datum) {
      if (opmath(dtype_of(b, x)) != opmath(dtype)) return decline(b);
      x = build_convert(b, x, dtype);
    }
    arguments[i] = argument_value(build_broadcast(b, x, shape));
  }
  if (dtype == DTYPE_BOOL) op = as_logic(op);
  if (op_info(op)->flags & OP_COMPARES) dtype = DTYPE_BOOL;
  return build_node(b, op, arguments, count, dtype, shape);
}

/* Views */

static bool view_is_whole(Builder *b, const View *view, Shape shape) {
  if (!shape_equal(b, view->shape, shape)) return false;
  for (int d = 0; d < shape.rank; d++) {
    if (!size_identical(view->starts[d], fixed(0))) return false;
    for (int k = 0; k < shape.rank; k++)
      if (!size_identical(view->steps[d][k], fixed(d == k))) return false;
  }
  return true;
}

static bool view_is_inside(Builder *b, const View *view, Shape shape) {
  for (int d = 0; d < shape.rank; d++) {
    Size low = view->starts[d];
    Size high = low;
    for (int k = 0; k < view->shape.rank; k++) {
      if (size_identical(view->steps[d][k], fixed(0))) continue;
      Size reach = times(b, view->steps[d][k], minus(b, view->shape.sizes[k], fixed(1)));
      Size *end = below(b, view->steps[d][k], fixed(0)) ? &low : &high;
      *end = plus(b, *end, reach);
    }
    if (below(b, low, fixed(0)) || !below(b, high, shape.sizes[d])) return false;
  }
  return true;
}

/* Adds a `reindex` of x, or with a `part` an `update`. */
static ValueId add_view_node(Builder *b, ValueId x, ValueId part, const View *view) {
  Shape shape = shape_of(b, x);
  if (!shape_is_empty(b, view->shape) && !view_is_inside(b, view, shape)) return decline(b);
  Argument starts[MAX_RANK];
  Argument steps[MAX_RANK * MAX_RANK];
  uint32_t step_count = 0;
  for (int d = 0; d < shape.rank; d++) {
    starts[d] = argument_size(view->starts[d]);
    for (int k = 0; k < view->shape.rank; k++)
      steps[step_count++] = argument_size(view->steps[d][k]);
  }
  Argument arguments[4] = {argument_value(x), argument_value(part)};
  int count = part == NO_VALUE ? 1 : 2;
  arguments[count++] = argument_list(starts, shape.rank);
  arguments[count++] = argument_list(steps, step_count);
  if (part == NO_VALUE)
    return build_node(b, OP_REINDEX, arguments, count, dtype_of(b, x), view->shape);
  return build_node(b, OP_UPDATE, arguments, count, dtype_of(b, x), shape);
}

ValueId build_view(Builder *b, ValueId x, const View *view) {
  if (b->declined || x == NO_VALUE) return decline(b);
  if (view_is_whole(b, view, shape_of(b, x))) return x;
  return add_view_node(b, x, NO_VALUE, view);
}

ValueId build_update(Builder *b, ValueId x, ValueId part, const View *view) {
  part = build_broadcast(b, build_convert(b, part, dtype_of(b, x)), view->shape);
  if (b->declined) return NO_VALUE;
  if (shape_is_empty(b, view->shape)) return x;
  if (view_is_whole(b, view, shape_of(b, x))) return part;
  return add_view_node(b, x, part, view);
}

ValueId build_reshape(Builder *b, ValueId x, Shape shape) {
  if (!same(b, count_of(b, x), shape_count(b, shape))) return decline(b);
  if (shape_equal(b, shape_of(b, x), shape)) return x;
  Argument operand = argument_value(x);
  return build_node(b, OP_RESHAPE, &operand, 1, dtype_of(b, x), shape);
}

ValueId build_place(Builder *b, ValueId x, Shape shape, int axis) {
  if (b->declined || x == NO_VALUE) return decline(b);
  Shape own = shape_of(b, x);
  if (axis == 0 && shape_equal(b, own, shape)) return x;
  View view = {.shape = shape};
  for (int d = 0; d < own.rank; d++) {
    int k = axis + d;
    if (k >= 0 && k < shape.rank && same(b, own.sizes[d], shape.sizes[k]))
      view.steps[d][k] = fixed(1);
    else if (!is_one(b, own.sizes[d]))
      return decline(b);
  }
  const Node *producer = graph_producer(b->graph, x);
  if (producer->op == OP_FILL) return build_fill(b, dtype_of(b, x), shape, producer->arguments[0]);
  return add_view_node(b, x, NO_VALUE, &view);
}

ValueId build_broadcast(Builder *b, ValueId x, Shape shape) {
  return build_place(b, x, shape, shape.rank - rank_of(b, x));
}

ValueId build_permute(Builder *b, ValueId x, const int *order, int rank) {
  View view = {.shape.rank = rank};
  Axes seen = 0;
  for (int k = 0; k < rank; k++) {
    if (order[k] < 0 || order[k] >= rank) return decline(b);
    seen |= axis_bit(order[k]);
    view.shape.sizes[k] = size_of(b, x, order[k]);
    view.steps[order[k]][k] = fixed(1);
  }
  return seen == all_axes(b, x) ? build_view(b, x, &view) : decline(b);
}

ValueId build_transpose(Builder *b, ValueId x, int first, int second) {
  int rank = rank_of(b, x);
  if (first < 0) first += rank;
  if (second < 0) second += rank;
  int order[MAX_RANK];
  for (int d = 0; d < rank; d++) order[d] = d == second ? first : d;
  if (first >= 0 && first < rank) order[first] = second;
  return build_permute(b, x, order, rank);
}

ValueId build_move_axis(Builder *b, ValueId x, int from, int to) {
  int order[MAX_RANK];
  int next = 0;
  for (int k = 0; k < rank_of(b, x); k++) {
    if (next == from) next++;
    order[k] = k == to ? from : next++;
  }
  return build_permute(b, x, order, rank_of(b, x));
}

ValueId build_narrow(Builder *b, ValueId x, int axis, Size start, Size length) {
  View view = view_slice(b, shape_of(b, x), axis, start, length, fixed(1));
  return build_view(b, x, &view);
}

ValueId build_select(Builder *b, ValueId x, int axis, Size index) {
  View view = view_select(b, shape_of(b, x), axis, index);
  return build_view(b, x, &view);
}

ValueId build_flip(Builder *b, ValueId x, Axes axes) {
  View view = view_whole(shape_of(b, x));
  for (int d = 0; d < view.shape.rank; d++) {
    if (!(axes & axis_bit(d))) continue;
    view.starts[d] = minus(b, view.shape.sizes[d], fixed(1));
    view.steps[d][d] = fixed(-1);
  }
  return build_view(b, x, &view);
}

ValueId build_unsqueeze(Builder *b, ValueId x, int axis) {
  Shape shape = shape_of(b, x);
  Shape front = shape_join(b, shape_part(b, shape, 0, axis), SHAPE(fixed(1)));
  return build_reshape(b, x, shape_join(b, front, shape_part(b, shape, axis, shape.rank)));
}

/* Movement */

ValueId build_pad(Builder *b, ValueId x, Shape before, Shape shape, Argument number) {
  if (rank_of(b, x) != shape.rank || before.rank != shape.rank) return decline(b);
  View kept = view_whole(shape_of(b, x));
  for (int d = 0; d < shape.rank; d++) {
    kept.starts[d] = greatest(b, minus(b, fixed(0), before.sizes[d]), fixed(0));
    before.sizes[d] = greatest(b, before.sizes[d], fixed(0));
    Size remaining = minus(b, kept.shape.sizes[d], kept.starts[d]);
    kept.shape.sizes[d] = least(b, remaining, minus(b, shape.sizes[d], before.sizes[d]));
    if (!below(b, fixed(0), kept.shape.sizes[d]))
      return build_fill(b, dtype_of(b, x), shape, number);
  }
  x = build_view(b, x, &kept);
  if (shape_equal(b, kept.shape, shape)) return x;
  Argument items[MAX_RANK];
  Argument arguments[] = {argument_value(x), build_list(before, items), number};
  return build_node(b, OP_PAD, arguments, 3, dtype_of(b, x), shape);
}

ValueId build_concatenate(Builder *b, const ValueId *parts, int count, int axis) {
  Argument *items = build_allocate(b, (size_t)count + 1, sizeof *items);
  if (!items || count < 1 || b->declined) return decline(b);
  DType dtype = dtype_of(b, parts[0]);
  Shape others = shape_with(b, shape_of(b, parts[0]), axis, fixed(1));
  Size total = fixed(0);
  uint32_t kept = 0;
  for (int i = 0; i < count; i++) {
    Shape own = shape_with(b, shape_of(b, parts[i]), axis, fixed(1));
    if (dtype_of(b, parts[i]) != dtype || !shape_equal(b, own, others)) return decline(b);
    if (is_zero(b, size_of(b, parts[i], axis))) continue;
    total = plus(b, total, size_of(b, parts[i], axis));
    items[kept++] = argument_value(parts[i]);
  }
  if (kept == 1) return items[0].value;
  Argument arguments[] = {argument_list(items, kept), argument_integer(axis)};
  return build_node(b, OP_CONCATENATE, arguments, 2, dtype, shape_with(b, others, axis, total));
}

static Argument index_list(Builder *b, const ValueId *indices, int count, Shape shape,
                           Argument *items) {
  for (int d = 0; d < count; d++) {
    if (dtype_category(dtype_of(b, indices[d])) != DTYPE_INTEGRAL) decline(b);
    ValueId index = build_convert(b, indices[d], DTYPE_INT64);
    items[d] = argument_value(build_broadcast(b, index, shape));
  }
  return argument_list(items, count);
}

ValueId build_gather(Builder *b, ValueId x, const ValueId *indices, Shape shape) {
  Argument items[MAX_RANK];
  Argument arguments[] = {argument_value(x), index_list(b, indices, rank_of(b, x), shape, items)};
  return build_node(b, OP_GATHER, arguments, 2, dtype_of(b, x), shape);
}

ValueId build_scatter(Builder *b, ValueId x, const ValueId *indices, ValueId source,
                      const char *how) {
  Shape shape = shape_of(b, source);
  if (shape_is_empty(b, shape)) return x;
  if (strcmp(how, "set") != 0) x = widen(b, x);
  Argument items[MAX_RANK];
  Argument arguments[] = {argument_value(x), index_list(b, indices, rank_of(b, x), shape, items),
                          argument_value(build_convert(b, source, dtype_of(b, x))),
                          argument_string(how)};
  return build_node(b, OP_SCATTER, arguments, 4, dtype_of(b, x), shape_of(b, x));
}

static void indices_along(Builder *b, ValueId x, int axis, ValueId index, ValueId *indices) {
  if (rank_of(b, x) != rank_of(b, index)) decline(b);
  for (int d = 0; d < rank_of(b, x); d++)
    indices[d] = d == axis ? index : build_iota(b, shape_of(b, index), d);
}

ValueId build_gather_along(Builder *b, ValueId x, int axis, ValueId index) {
  ValueId indices[MAX_RANK] = {0};
  indices_along(b, x, axis, index, indices);
  return build_gather(b, x, indices, shape_of(b, index));
}

ValueId build_scatter_along(Builder *b, ValueId x, int axis, ValueId index, ValueId source,
                            const char *how) {
  ValueId indices[MAX_RANK] = {0};
  indices_along(b, x, axis, index, indices);
  return build_scatter(b, x, indices, source, how);
}

ValueId build_take(Builder *b, ValueId x, int axis, ValueId index) {
  Shape shape = shape_splice(b, shape_of(b, x), axis, shape_of(b, index));
  ValueId indices[MAX_RANK] = {0};
  for (int d = 0; d < rank_of(b, x); d++) {
    if (d == axis)
      indices[d] = build_place(b, index, shape, axis);
    else
      indices[d] = build_iota(b, shape, d < axis ? d : d + rank_of(b, index) - 1);
  }
  return build_gather(b, x, indices, shape);
}

/* Whole-tensor primitives */

static Argument reduction_identity(Op op, DType dtype) {
  if (op == OP_REDUCE_MAXIMUM) return build_lowest(dtype);
  if (op == OP_REDUCE_MINIMUM) return build_highest(dtype);
  return argument_integer(op == OP_REDUCE_PRODUCT);
}

static ValueId reduce_at_once(Builder *b, Op op, ValueId x, Axes axes) {
  DType dtype = dtype_of(b, x);
  Shape shape = shape_of(b, x);
  Argument items[MAX_RANK];
  uint32_t count = 0;
  for (int d = 0; d < shape.rank; d++) {
    if (!(axes & axis_bit(d)) || size_identical(shape.sizes[d], fixed(1))) continue;
    items[count++] = argument_integer(d);
    shape.sizes[d] = fixed(1);
  }
  if (count == 0) return x;
  if (shape_is_empty(b, shape_of(b, x)))
    return build_fill(b, dtype, shape, reduction_identity(op, dtype));
  Argument arguments[] = {argument_value(x), argument_list(items, count)};
  return build_node(b, op, arguments, 2, dtype, shape);
}

/* Threads share out a reduction's results, never its terms. So a large one whose results are few,
 * or lie side by side, is first made on parts of one axis. The sizes alone decide, so that the
 * order does not depend on the machine. Gives the number of parts, or 1. */
static int64_t count_parts(Shape shape, Axes axes, int *axis) {
  enum { LARGE = 1 << 17, MOST_PARTS = 32, FEW_RESULTS = 8, NARROW = 1024, LEAST_TERMS = 128 };
  int64_t results = 1, terms = 1;
  bool keeps_innermost = false;
  *axis = -1;
  for (int d = 0; d < shape.rank; d++) {
    int64_t size = shape.sizes[d].hint;
    if (!size_is_constant(shape.sizes[d])) return 1;
    *(axes & axis_bit(d) ? &terms : &results) *= size;
    if (size > 1) keeps_innermost = !(axes & axis_bit(d));
    if (axes & axis_bit(d) && size >= FEW_RESULTS && *axis < 0) *axis = d;
  }
  if (*axis < 0 || shape.rank == MAX_RANK || results * terms < LARGE) return 1;
  if (results >= (keeps_innermost ? FEW_RESULTS * NARROW : FEW_RESULTS)) return 1;
  int64_t parts = terms / LEAST_TERMS < MOST_PARTS ? terms / LEAST_TERMS : MOST_PARTS;
  while (parts > 1 && shape.sizes[*axis].hint % parts != 0) parts--;
  return parts > 4 ? parts : 1; /* the scheduler would write fewer out in one kernel again */
}

ValueId build_reduce(Builder *b, Op op, ValueId x, Axes axes) {
  x = widen(b, x);
  if (dtype_of(b, x) == DTYPE_BOOL && op == OP_REDUCE_SUM) op = OP_REDUCE_MAXIMUM;
  if (dtype_of(b, x) == DTYPE_BOOL && op == OP_REDUCE_PRODUCT) op = OP_REDUCE_MINIMUM;
  Shape shape = shape_of(b, x);
  int axis = 0;
  int64_t parts = op == OP_REDUCE_PRODUCT ? 1 : count_parts(shape, axes, &axis);
  if (parts == 1) return reduce_at_once(b, op, x, axes);
  Axes before = axis_bit(axis) - 1;
  Shape sizes = SHAPE(fixed(parts), fixed(shape.sizes[axis].hint / parts));
  x = build_reshape(b, x, shape_splice(b, shape, axis, sizes));
  x = reduce_at_once(b, op, x, (axes & before) | (axes & ~before) << 1U);
  for (int d = 0; d < shape.rank; d++) {
    if (axes & axis_bit(d)) shape.sizes[d] = fixed(1);
  }
  return build_reshape(b, reduce_at_once(b, op, x, axis_bit(axis)), shape);
}

ValueId build_mean(Builder *b, ValueId x, Axes axes) {
  ValueId total = sum(b, x, axes);
  return divide(b, total, size_like(b, total, shape_count_along(b, shape_of(b, x), axes)));
}

ValueId build_scan(Builder *b, ValueId x, int axis, const char *how) {
  x = widen(b, x);
  if (is_one(b, size_of(b, x, axis))) return x;
  Argument arguments[] = {argument_value(x), argument_integer(axis), argument_string(how)};
  return build_node(b, OP_SCAN, arguments, 3, dtype_of(b, x), shape_of(b, x));
}

ValueId build_sort_order(Builder *b, ValueId x, int axis, bool descending, Size count) {
  Argument arguments[] = {argument_value(widen(b, x)), argument_integer(axis),
                          argument_boolean(descending)};
  Shape shape = shape_with(b, shape_of(b, x), axis, count);
  return build_node(b, OP_SORT_ORDER, arguments, 3, DTYPE_INT64, shape);
}

ValueId build_matmul(Builder *b, ValueId x, ValueId y) {
  Size rows = size_of(b, x, -2);
  Size inner = size_of(b, x, -1);
  Size columns = size_of(b, y, -1);
  DType dtype = dtype_of(b, x);
  if (dtype != dtype_of(b, y) || !same(b, inner, size_of(b, y, -2))) return decline(b);
  Shape batch = shape_broadcast(b, shape_part(b, shape_of(b, x), 0, rank_of(b, x) - 2),
                                shape_part(b, shape_of(b, y), 0, rank_of(b, y) - 2));
  Shape shape = shape_join(b, batch, SHAPE(rows, columns));
  if (is_zero(b, inner)) return zeros(b, opmath(dtype), shape);
  if (!dtype_is_floating(dtype) && shape.rank < MAX_RANK) {
    /* No dense kernel takes integers, and as a reduction the product is still fused and shared. */
    ValueId terms =
        multiply(b, build_unsqueeze(b, x, rank_of(b, x)), build_unsqueeze(b, y, rank_of(b, y) - 2));
    return build_reshape(b, sum(b, terms, axis_bit(shape.rank - 1)), shape);
  }
  Argument arguments[] = {
      argument_value(build_broadcast(b, x, shape_join(b, batch, SHAPE(rows, inner)))),
      argument_value(build_broadcast(b, y, shape_join(b, batch, SHAPE(inner, columns))))};
  return build_node(b, OP_MATMUL, arguments, 2, opmath(dtype), shape);
}
