/* How a rule reads the node that it lowers, by position in the operator's schema, and how it gives
 * results. An argument of the wrong kind declines; a position beyond the last reads as none, so
 * overloads that only add arguments share a rule. */
#ifndef STATOR_LOWER_ARGUMENTS_H
#define STATOR_LOWER_ARGUMENTS_H

#include "lower/build.h"

const Argument *argument_at(const Builder *b, int position);

static inline bool argument_given(const Builder *b, int position) {
  return argument_at(b, position)->kind != ARGUMENT_NONE;
}

/* Tensors and numbers */

/* A tensor as it is; a number as a 0-d bool, int64 or float64. */
ValueId argument_tensor(Builder *b, int position);
ValueId argument_tensor_as(Builder *b, int position, DType dtype);
/* Promoted to the result's dtype and ready for arithmetic: the usual operand. */
ValueId argument_operand(Builder *b, int position);
/* In the dtype in which `x` is computed on; NO_VALUE, without declining, for none. */
ValueId argument_parameter(Builder *b, int position, ValueId x);
/* A Scalar, for which eager raises if it does not fit the dtype. */
ValueId argument_scalar_as(Builder *b, int position, DType dtype);
/* The same, in the dtype in which the result is computed. */
ValueId argument_scalar(Builder *b, int position);
/* The items of a list of tensors; NO_VALUE stands for none. */
const ValueId *argument_tensors(Builder *b, int position, int *count);
/* A tensor's type as eager saw it, with its strides. */
const Type *argument_eager_type(Builder *b, int position);
/* As torch.result_type, of two arguments. */
DType argument_common_dtype(Builder *b, int first, int second);

/* Constants */

bool argument_is_constant_number(const Builder *b, int position);
bool argument_is_number(Builder *b, int position, double number);
bool argument_is_string(const Builder *b, int position, const char *string);
double argument_real(Builder *b, int position);
double argument_real_or(Builder *b, int position, double otherwise);
Size argument_length(Builder *b, int position);
int64_t argument_whole(Builder *b, int position);
bool argument_flag(Builder *b, int position); /* none is false */
Shape argument_shape(Builder *b, int position);
/* A list with one item per spatial dimension, where a single item stands for all. */
Shape argument_spatial(Builder *b, int position, int count);
/* Wraps a dimension; a 0-d tensor has dimension 0. */
int argument_wrap_axis(Builder *b, Size axis, int rank);
int argument_axis(Builder *b, int position, int rank);
/* One dimension or a list of them; anything else, and an empty list, is all. */
Axes argument_axes(Builder *b, int position, int rank);

/* Results, as they were recorded */

const Type *result_type(const Builder *b, int index);

static inline DType result_dtype(const Builder *b) { return result_type(b, 0)->dtype; }
static inline Shape result_shape(const Builder *b, int index) {
  return shape_from(result_type(b, index)->sizes, result_type(b, index)->rank);
}
static inline bool result_is_used(const Builder *b, int index) {
  return index >= 0 && index < b->node->result_count && b->used[b->node->first_result + index];
}
/* Drops or adds the dimensions of size 1 in which x differs from a result. */
static inline ValueId result_reshape(Builder *b, int index, ValueId x) {
  return build_reshape(b, x, result_shape(b, index));
}
/* Gives a result after the first. One that is used and never given makes a host node. */
static inline void result_give(Builder *b, int index, ValueId x) {
  if (result_is_used(b, index)) b->lowered[b->node->first_result + index] = x;
}
/* What was given as the first result, for a rule that gives them all alike. */
static inline ValueId result_first(const Builder *b) {
  return result_is_used(b, 0) ? b->lowered[b->node->first_result] : NO_VALUE;
}
static inline void result_give_reshaped(Builder *b, int index, ValueId x) {
  if (result_is_used(b, index)) result_give(b, index, result_reshape(b, index, x));
}
/* For an operator that eager accumulates in the result's own dtype: whether the roundings on the
 * way add up to more than a decomposition may differ by. */
static inline bool result_drifts_in_eager(const Builder *b) {
  return is_half(result_dtype(b)) && !b->stands_alone;
}
/* Rounds as storing a result would, between two steps of an operator that eager runs apart. */
static inline ValueId result_round(Builder *b, ValueId x) {
  return build_convert(b, x, result_dtype(b));
}

#endif
