/* The vocabulary in which decompositions are written: primitives with broadcasting, and with half
 * types widened to float32 on the way into arithmetic.
 *
 * Declining is sticky. Once a builder is given something that it cannot express exactly, every
 * later one returns NO_VALUE and every query a harmless answer, so a rule needs no error paths. */
#ifndef STATOR_LOWER_BUILD_H
#define STATOR_LOWER_BUILD_H

#include <math.h>

#include "ir/element.h"
#include "ir/graph.h"

typedef struct Builder {
  Graph *graph;
  bool declined;
  bool stands_alone; /* see `lower_graph_alone` */
  /* The node being lowered. */
  const Graph *captured;
  const Node *node;
  int variant;      /* from its row of the table */
  ValueId *lowered; /* by captured value */
  const bool *used; /* by captured value */
} Builder;

static inline ValueId decline(Builder *b) {
  b->declined = true;
  return NO_VALUE;
}

/* Sizes */

static inline Size fixed(int64_t value) { return size_constant(value); }
static inline Size plus(Builder *b, Size x, Size y) { return size_add(b->graph->sizes, x, y); }
static inline Size minus(Builder *b, Size x, Size y) {
  return size_subtract(b->graph->sizes, x, y);
}
static inline Size times(Builder *b, Size x, Size y) {
  return size_multiply(b->graph->sizes, x, y);
}
static inline Size least(Builder *b, Size x, Size y) { return size_minimum(b->graph->sizes, x, y); }
static inline Size greatest(Builder *b, Size x, Size y) {
  return size_maximum(b->graph->sizes, x, y);
}
static inline bool same(Builder *b, Size x, Size y) { return size_equal(b->graph->sizes, x, y); }
static inline bool below(Builder *b, Size x, Size y) { return size_less(b->graph->sizes, x, y); }
static inline bool is_zero(Builder *b, Size x) { return same(b, x, fixed(0)); }
static inline bool is_one(Builder *b, Size x) { return same(b, x, fixed(1)); }
static inline int64_t pinned(Builder *b, Size x) { return size_pin(b->graph->sizes, x); }
static inline Size over(Builder *b, Size x, Size y) {
  if (!is_zero(b, y)) return size_floor_divide(b->graph->sizes, x, y);
  decline(b);
  return fixed(1);
}
static inline Size over_rounded_up(Builder *b, Size x, Size y) {
  return over(b, plus(b, x, minus(b, y, fixed(1))), y);
}
static inline bool divides(Builder *b, Size divisor, Size x) {
  return !is_zero(b, divisor) && is_zero(b, size_modulo(b->graph->sizes, x, divisor));
}

/* Shapes */

/* Also any short list of sizes: strides, a window, a padding. */
typedef struct Shape {
  int rank;
  Size sizes[MAX_RANK];
} Shape;

#define SHAPE(...) ((Shape){COUNT_OF(((Size[]){__VA_ARGS__})), {__VA_ARGS__}})
#define SCALAR_SHAPE ((Shape){0})

/* A set of dimensions, one bit each. */
typedef unsigned Axes;

static inline Axes axis_bit(int axis) { return axis < 0 ? 0 : 1U << axis; }
/* From `first` up to but without `end`. */
static inline Axes axes_between(int first, int end) {
  return first < 0 || end <= first ? 0 : (1U << end) - (1U << first);
}

Shape shape_from(const Size *sizes, int rank); /* the sizes beyond the rank are 1 */
Shape shape_filled(int rank, Size size);
Shape shape_part(Builder *b, Shape shape, int first, int end);
Shape shape_join(Builder *b, Shape front, Shape back);
Shape shape_with(Builder *b, Shape shape, int axis, Size size);
Shape shape_splice(Builder *b, Shape shape, int axis, Shape replacement);
Shape shape_broadcast(Builder *b, Shape x, Shape y);
Size shape_count(Builder *b, Shape shape);
Size shape_count_along(Builder *b, Shape shape, Axes axes);
bool shape_equal(Builder *b, Shape x, Shape y);
bool shape_is_empty(Builder *b, Shape shape);

const Type *build_type(const Builder *b, ValueId x);

static inline DType dtype_of(const Builder *b, ValueId x) { return build_type(b, x)->dtype; }
static inline int rank_of(const Builder *b, ValueId x) { return build_type(b, x)->rank; }
static inline Shape shape_of(const Builder *b, ValueId x) {
  return shape_from(build_type(b, x)->sizes, rank_of(b, x));
}
/* A negative axis counts from the end; one that x lacks has size 1. */
static inline Size size_of(const Builder *b, ValueId x, int axis) {
  const Type *type = build_type(b, x);
  if (axis < 0) axis += type->rank;
  return axis >= 0 && axis < type->rank ? type->sizes[axis] : fixed(1);
}
static inline Size count_of(Builder *b, ValueId x) { return shape_count(b, shape_of(b, x)); }
static inline Axes all_axes(const Builder *b, ValueId x) { return axes_between(0, rank_of(b, x)); }
static inline bool is_floating(const Builder *b, ValueId x) {
  return dtype_is_floating(dtype_of(b, x));
}
/* The dtype in which eager computes on this one. */
static inline DType opmath(DType dtype) { return is_half(dtype) ? DTYPE_FLOAT32 : dtype; }

/* Nodes and constants */

/* The raw form. A result without elements becomes a `fill`, so no kernel ever makes one. */
ValueId build_node(Builder *b, Op op, const Argument *arguments, int count, DType dtype,
                   Shape shape);
/* A list argument, which borrows `items`, of MAX_RANK entries. */
Argument build_list(Shape list, Argument *items);
ValueId build_fill(Builder *b, DType dtype, Shape shape, Argument number);
ValueId build_iota(Builder *b, Shape shape, int axis);
void build_require(Builder *b, ValueId condition, const char *message);
/* Where the condition fails, eager's answer is an accident, and is left to eager if there is one.
 */
static inline void build_defer_unless(Builder *b, ValueId condition, const char *message) {
  if (!b->stands_alone) build_require(b, condition, message);
}
Argument build_lowest(DType dtype); /* an infinity, if the dtype has them */
Argument build_highest(DType dtype);
double build_largest_finite(DType dtype); /* of a floating dtype */

/* Constants with x's sizes, in the dtype in which x is computed on. */
static inline ValueId number_like(Builder *b, ValueId x, Argument number) {
  return build_fill(b, opmath(dtype_of(b, x)), shape_of(b, x), number);
}
static inline ValueId like(Builder *b, ValueId x, double number) {
  return number_like(b, x, argument_float(number));
}
static inline ValueId size_like(Builder *b, ValueId x, Size number) {
  return number_like(b, x, argument_size(number));
}
static inline ValueId zeros(Builder *b, DType dtype, Shape shape) {
  return build_fill(b, dtype, shape, argument_integer(0));
}
static inline ValueId count_up(Builder *b, Size count) { return build_iota(b, SHAPE(count), 0); }

/* Pointwise */

ValueId build_convert(Builder *b, ValueId x, DType dtype);
/* Operands broadcast, and have one dtype after widening. On bool, arithmetic is logic. */
ValueId build_pointwise(Builder *b, Op op, const ValueId *operands, int count);

static inline ValueId widen(Builder *b, ValueId x) {
  return build_convert(b, x, opmath(dtype_of(b, x)));
}
static inline ValueId convert_like(Builder *b, ValueId x, ValueId model) {
  return build_convert(b, x, opmath(dtype_of(b, model)));
}
static inline ValueId unary(Builder *b, Op op, ValueId x) { return build_pointwise(b, op, &x, 1); }
static inline ValueId binary(Builder *b, Op op, ValueId x, ValueId y) {
  return build_pointwise(b, op, (ValueId[]){x, y}, 2);
}
static inline ValueId choose(Builder *b, ValueId condition, ValueId yes, ValueId no) {
  return build_pointwise(b, OP_SELECT, (ValueId[]){condition, yes, no}, 3);
}

#define STATOR_BINARY_BUILDERS(X)                                                                  \
  X(add, ADD)                                                                                      \
  X(subtract, SUBTRACT)                                                                            \
  X(multiply, MULTIPLY)                                                                            \
  X(divide, DIVIDE)                                                                                \
  X(maximum, MAXIMUM)                                                                              \
  X(minimum, MINIMUM)                                                                              \
  X(equal, EQUAL)                                                                                  \
  X(unequal, NOT_EQUAL)                                                                            \
  X(less, LESS)                                                                                    \
  X(at_most, LESS_EQUAL)                                                                           \
  X(both, AND)                                                                                     \
  X(either, OR)
#define X(name, identifier)                                                                        \
  static inline ValueId name(Builder *b, ValueId x, ValueId y) {                                   \
    return binary(b, OP_##identifier, x, y);                                                       \
  }
STATOR_BINARY_BUILDERS(X)
#undef X

static inline ValueId multiply_add(Builder *b, ValueId x, ValueId y, ValueId z) {
  if (!is_floating(b, x)) return add(b, multiply(b, x, y), z);
  return build_pointwise(b, OP_MULTIPLY_ADD, (ValueId[]){x, y, z}, 3);
}
static inline ValueId negate(Builder *b, ValueId x) { return unary(b, OP_NEGATE, x); }
static inline ValueId invert(Builder *b, ValueId x) { return unary(b, OP_NOT, x); }
static inline ValueId absolute(Builder *b, ValueId x) { return unary(b, OP_ABSOLUTE, x); }
static inline ValueId square(Builder *b, ValueId x) { return multiply(b, x, x); }
static inline ValueId scale(Builder *b, ValueId x, double factor) {
  return multiply(b, x, like(b, x, factor));
}
static inline ValueId shift(Builder *b, ValueId x, double amount) {
  return add(b, x, like(b, x, amount));
}
static inline ValueId complement(Builder *b, ValueId x) { return subtract(b, like(b, x, 1), x); }
static inline ValueId reciprocal(Builder *b, ValueId x) { return divide(b, like(b, x, 1), x); }
static inline ValueId reciprocal_root(Builder *b, ValueId x) {
  return reciprocal(b, unary(b, OP_SQRT, x));
}
/* A tie gives the second operand, so these keep the sign of a zero, as eager does. */
static inline ValueId rectify(Builder *b, ValueId x) { return maximum(b, like(b, x, 0), x); }
static inline ValueId clamp(Builder *b, ValueId x, ValueId low, ValueId high) {
  return minimum(b, high, maximum(b, low, x));
}
static inline ValueId equals(Builder *b, ValueId x, double number) {
  return equal(b, x, like(b, x, number));
}
static inline ValueId is_negative(Builder *b, ValueId x) { return less(b, x, like(b, x, 0)); }
static inline ValueId is_positive(Builder *b, ValueId x) { return less(b, like(b, x, 0), x); }
static inline ValueId is_nan(Builder *b, ValueId x) { return unequal(b, x, x); }
static inline ValueId is_infinite(Builder *b, ValueId x) {
  return equals(b, absolute(b, x), INFINITY);
}
static inline ValueId is_within(Builder *b, ValueId x, ValueId low, ValueId high) {
  return both(b, at_most(b, low, x), at_most(b, x, high));
}
static inline ValueId truth(Builder *b, ValueId x) { return build_convert(b, x, DTYPE_BOOL); }
static inline ValueId keep_where(Builder *b, ValueId condition, ValueId x) {
  return choose(b, condition, x, zeros(b, dtype_of(b, x), shape_of(b, x)));
}
static inline ValueId zero_where(Builder *b, ValueId condition, ValueId x) {
  return choose(b, condition, zeros(b, dtype_of(b, x), shape_of(b, x)), x);
}

/* Views */

/* The arguments of `reindex` and `update`: steps[d][k] is how far dimension d of the operand
 * moves for one step along dimension k of `shape`. */
typedef struct View {
  Shape shape;
  Size starts[MAX_RANK];
  Size steps[MAX_RANK][MAX_RANK];
} View;

View view_whole(Shape shape);
View view_slice(Builder *b, Shape shape, int axis, Size start, Size length, Size step);
View view_select(Builder *b, Shape shape, int axis, Size index);
View view_diagonal(Builder *b, Shape shape, Size offset, int row_axis, int column_axis);

ValueId build_view(Builder *b, ValueId x, const View *view);
ValueId build_update(Builder *b, ValueId x, ValueId part, const View *view);
ValueId build_reshape(Builder *b, ValueId x, Shape shape);
/* Broadcasts x to `shape`, with its first dimension at `axis`. */
ValueId build_place(Builder *b, ValueId x, Shape shape, int axis);
ValueId build_broadcast(Builder *b, ValueId x, Shape shape);
ValueId build_permute(Builder *b, ValueId x, const int *order, int rank);
ValueId build_transpose(Builder *b, ValueId x, int first, int second); /* negative: from the end */
ValueId build_move_axis(Builder *b, ValueId x, int from, int to);
ValueId build_narrow(Builder *b, ValueId x, int axis, Size start, Size length);
ValueId build_select(Builder *b, ValueId x, int axis, Size index);
ValueId build_flip(Builder *b, ValueId x, Axes axes);
ValueId build_unsqueeze(Builder *b, ValueId x, int axis);

static inline ValueId flatten(Builder *b, ValueId x) {
  return build_reshape(b, x, SHAPE(count_of(b, x)));
}
static inline ValueId at_least_1d(Builder *b, ValueId x) {
  return rank_of(b, x) == 0 ? flatten(b, x) : x;
}
/* Reshapes one dimension into several. */
static inline ValueId unflatten(Builder *b, ValueId x, int axis, Shape sizes) {
  return build_reshape(b, x, shape_splice(b, shape_of(b, x), axis, sizes));
}
static inline ValueId transposed(Builder *b, ValueId x) { return build_transpose(b, x, -2, -1); }

/* Movement */

/* x begins at `before` in `shape`; whatever then lies outside is cut off. */
ValueId build_pad(Builder *b, ValueId x, Shape before, Shape shape, Argument number);
ValueId build_concatenate(Builder *b, const ValueId *parts, int count, int axis);
/* One index per dimension of x; they broadcast to `shape`, or to the sizes of `source`. */
ValueId build_gather(Builder *b, ValueId x, const ValueId *indices, Shape shape);
ValueId build_scatter(Builder *b, ValueId x, const ValueId *indices, ValueId source,
                      const char *how);
/* As torch.gather and Tensor.scatter; `index` has the sizes of `source`. */
ValueId build_gather_along(Builder *b, ValueId x, int axis, ValueId index);
ValueId build_scatter_along(Builder *b, ValueId x, int axis, ValueId index, ValueId source,
                            const char *how);
/* The dimensions of `index` take the place of `axis`. */
ValueId build_take(Builder *b, ValueId x, int axis, ValueId index);
/* Scratch that lasts as long as the graph. Both decline and give NULL without memory. */
void *build_allocate(Builder *b, size_t count, size_t item_bytes);
ValueId *build_values(Builder *b, int64_t count);

/* Reductions, which keep their dimensions with size 1, and other whole-tensor primitives */

ValueId build_reduce(Builder *b, Op op, ValueId x, Axes axes);
ValueId build_mean(Builder *b, ValueId x, Axes axes);
ValueId build_scan(Builder *b, ValueId x, int axis, const char *how);
ValueId build_sort_order(Builder *b, ValueId x, int axis, bool descending, Size count);
/* Leading dimensions broadcast. The result of half operands is float32. */
ValueId build_matmul(Builder *b, ValueId x, ValueId y);

static inline ValueId sum(Builder *b, ValueId x, Axes axes) {
  return build_reduce(b, OP_REDUCE_SUM, x, axes);
}
static inline ValueId largest(Builder *b, ValueId x, Axes axes) {
  return build_reduce(b, OP_REDUCE_MAXIMUM, x, axes);
}
static inline ValueId smallest(Builder *b, ValueId x, Axes axes) {
  return build_reduce(b, OP_REDUCE_MINIMUM, x, axes);
}

#endif
