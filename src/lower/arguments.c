/* Reads the arguments of an ATen node, with PyTorch's promotion and its checks of scalars. */
#include "lower/arguments.h"

#include <string.h>

const Argument *argument_at(const Builder *b, int position) {
  static const Argument none = {.kind = ARGUMENT_NONE};
  if (position < 0 || position >= b->node->argument_count) return &none;
  return &b->node->arguments[position];
}

const Type *result_type(const Builder *b, int index) {
  if (index >= b->node->result_count) return build_type(b, NO_VALUE);
  return graph_type(b->captured, b->node->first_result + index);
}

/* Tensors and numbers */

bool argument_is_constant_number(const Builder *b, int position) {
  ArgumentKind kind = argument_at(b, position)->kind;
  return kind == ARGUMENT_BOOLEAN || kind == ARGUMENT_INTEGER || kind == ARGUMENT_FLOAT;
}

const Type *argument_eager_type(Builder *b, int position) {
  static const Type boolean = {.dtype = DTYPE_BOOL, .is_number = true};
  static const Type integer = {.dtype = DTYPE_INT64, .is_number = true};
  static const Type real = {.dtype = DTYPE_FLOAT64, .is_number = true};
  const Argument *argument = argument_at(b, position);
  switch (argument->kind) {
  case ARGUMENT_VALUE: return graph_type(b->captured, argument->value);
  case ARGUMENT_BOOLEAN: return &boolean;
  case ARGUMENT_INTEGER: return &integer;
  case ARGUMENT_FLOAT: return &real;
  default: return build_type(b, decline(b));
  }
}

ValueId argument_tensor_as(Builder *b, int position, DType dtype) {
  const Argument *argument = argument_at(b, position);
  if (argument->kind == ARGUMENT_VALUE) return build_convert(b, b->lowered[argument->value], dtype);
  if (!argument_is_constant_number(b, position)) return decline(b);
  return build_fill(b, dtype, SCALAR_SHAPE, *argument);
}

ValueId argument_tensor(Builder *b, int position) {
  return argument_tensor_as(b, position, argument_eager_type(b, position)->dtype);
}

ValueId argument_operand(Builder *b, int position) {
  return widen(b, argument_tensor_as(b, position, result_dtype(b)));
}

ValueId argument_parameter(Builder *b, int position, ValueId x) {
  if (!argument_given(b, position)) return NO_VALUE;
  return argument_tensor_as(b, position, opmath(dtype_of(b, x)));
}

/* Whether a number is one that eager converts to `dtype` without complaint. It may say no to a
 * few that eager accepts, which only sends that call to eager. */
static ValueId number_fits(Builder *b, ValueId number, DType dtype) {
  if (dtype_is_floating(dtype)) {
    ValueId size = absolute(b, build_convert(b, number, DTYPE_FLOAT64));
    ValueId limit = like(b, size, build_largest_finite(dtype));
    return invert(b, both(b, less(b, limit, size), less(b, size, like(b, size, INFINITY))));
  }
  ValueId low = number_like(b, number, build_lowest(dtype));
  ValueId high = number_like(b, number, build_highest(dtype));
  if (!is_floating(b, number)) return is_within(b, number, low, high);
  return both(b, at_most(b, low, number), less(b, number, high));
}

ValueId argument_scalar_as(Builder *b, int position, DType dtype) {
  DType own = argument_eager_type(b, position)->dtype;
  bool always_fits = own == dtype || own == DTYPE_BOOL || dtype == DTYPE_BOOL;
  if (argument_at(b, position)->kind == ARGUMENT_VALUE && !always_fits) {
    bool is_real = dtype_is_floating(own);
    ValueId number = argument_tensor_as(b, position, is_real ? DTYPE_FLOAT64 : DTYPE_INT64);
    build_require(b, number_fits(b, number, dtype), "a number does not fit its dtype");
  }
  return argument_tensor_as(b, position, dtype);
}

ValueId argument_scalar(Builder *b, int position) {
  return argument_scalar_as(b, position, opmath(result_dtype(b)));
}

const ValueId *argument_tensors(Builder *b, int position, int *count) {
  const Argument *list = argument_at(b, position);
  ValueId *values = list->kind == ARGUMENT_LIST ? build_values(b, list->count) : NULL;
  *count = values ? (int)list->count : 0;
  if (!values) decline(b);
  for (int i = 0; i < *count; i++) {
    const Argument *item = &list->items[i];
    if (item->kind == ARGUMENT_VALUE)
      values[i] = b->lowered[item->value];
    else
      values[i] = item->kind == ARGUMENT_NONE ? NO_VALUE : decline(b);
  }
  return values;
}

static DType promote(DType x, DType y) {
  if (x == y) return x;
  DTypeCategory category = dtype_category(x);
  if (category != dtype_category(y)) return category > dtype_category(y) ? x : y;
  if (dtype_bytes(x) != dtype_bytes(y)) return dtype_bytes(x) > dtype_bytes(y) ? x : y;
  return category == DTYPE_FLOATING ? DTYPE_FLOAT32 : DTYPE_INT16;
}

/* A weaker operand has a say only if it is of a higher category. */
static int promotion_strength(const Type *type) {
  if (type->is_number) return 0;
  return type->rank == 0 ? 1 : 2;
}

static DType promotion_dtype(const Type *type) {
  return type->is_number && type->dtype == DTYPE_FLOAT64 ? DTYPE_FLOAT32 : type->dtype;
}

DType argument_common_dtype(Builder *b, int first, int second) {
  const Type *x = argument_eager_type(b, first);
  const Type *y = argument_eager_type(b, second);
  int advantage = promotion_strength(x) - promotion_strength(y);
  if (advantage != 0 && dtype_category(x->dtype) == dtype_category(y->dtype))
    return promotion_dtype(advantage > 0 ? x : y);
  return promote(promotion_dtype(x), promotion_dtype(y));
}

/* Constants */

double argument_real(Builder *b, int position) {
  const Argument *argument = argument_at(b, position);
  if (argument->kind == ARGUMENT_FLOAT) return argument->real;
  return (double)argument_whole(b, position);
}

double argument_real_or(Builder *b, int position, double otherwise) {
  return argument_given(b, position) ? argument_real(b, position) : otherwise;
}

bool argument_is_number(Builder *b, int position, double number) {
  return argument_is_constant_number(b, position) && argument_real(b, position) == number;
}

bool argument_is_string(const Builder *b, int position, const char *string) {
  const Argument *argument = argument_at(b, position);
  return argument->kind == ARGUMENT_STRING && strcmp(argument->string, string) == 0;
}

static Size read_size(Builder *b, const Argument *argument) {
  if (argument->kind == ARGUMENT_INTEGER) return argument->integer;
  if (argument->kind == ARGUMENT_BOOLEAN) return fixed(argument->boolean);
  decline(b);
  return fixed(1);
}

Size argument_length(Builder *b, int position) { return read_size(b, argument_at(b, position)); }

int64_t argument_whole(Builder *b, int position) { return pinned(b, argument_length(b, position)); }

bool argument_flag(Builder *b, int position) {
  return argument_given(b, position) && argument_whole(b, position) != 0;
}

Shape argument_shape(Builder *b, int position) {
  const Argument *argument = argument_at(b, position);
  if (argument->kind != ARGUMENT_LIST || argument->count > MAX_RANK)
    return shape_filled(1, read_size(b, argument));
  Shape shape = shape_filled((int)argument->count, fixed(1));
  for (int d = 0; d < shape.rank; d++) shape.sizes[d] = read_size(b, &argument->items[d]);
  return shape;
}

Shape argument_spatial(Builder *b, int position, int count) {
  Shape list = argument_shape(b, position);
  if (list.rank == count) return list;
  if (list.rank != 1) decline(b);
  return shape_filled(count, list.sizes[0]);
}

int argument_wrap_axis(Builder *b, Size axis, int rank) {
  int64_t value = pinned(b, axis);
  if (rank == 0) rank = 1;
  if (value >= -rank && value < rank && value < MAX_RANK)
    return (int)(value < 0 ? value + rank : value);
  decline(b);
  return 0;
}

int argument_axis(Builder *b, int position, int rank) {
  return argument_wrap_axis(b, argument_length(b, position), rank);
}

Axes argument_axes(Builder *b, int position, int rank) {
  ArgumentKind kind = argument_at(b, position)->kind;
  if (kind == ARGUMENT_NONE || kind == ARGUMENT_DTYPE) return axes_between(0, rank);
  Shape list = argument_shape(b, position);
  Axes axes = list.rank == 0 ? axes_between(0, rank) : 0;
  for (int i = 0; i < list.rank; i++) axes |= axis_bit(argument_wrap_axis(b, list.sizes[i], rank));
  return axes;
}
