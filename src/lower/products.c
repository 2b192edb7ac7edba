/* Matrix products. Operands stay the views that they are, and nothing is reshaped around a
 * `matmul`, so that what follows can become its epilogue. */
#include "lower/rules.h"

/* As torch.matmul: a vector is a matrix for the while. */
static ValueId product(Builder *b, ValueId x, ValueId y) {
  bool is_row = rank_of(b, x) == 1;
  bool is_column = rank_of(b, y) == 1;
  ValueId z = build_matmul(b, is_row ? build_unsqueeze(b, x, 0) : x,
                           is_column ? build_unsqueeze(b, y, 1) : y);
  if (is_row) z = build_select(b, z, rank_of(b, z) - 2, fixed(0));
  return is_column ? build_select(b, z, rank_of(b, z) - 1, fixed(0)) : z;
}

ValueId lower_matmul(Builder *b) {
  return product(b, argument_tensor(b, 0), argument_tensor(b, 1));
}

ValueId rule_linear(Builder *b, ValueId x, ValueId weight, ValueId bias) {
  ValueId y = product(b, x, rank_of(b, weight) == 1 ? weight : transposed(b, weight));
  return bias == NO_VALUE ? y : add(b, y, bias);
}

ValueId lower_linear(Builder *b) {
  ValueId x = argument_tensor(b, 0);
  return rule_linear(b, x, argument_tensor(b, 1), argument_parameter(b, 2, x));
}

/* beta * input + alpha * y. A beta of 0 ignores the input, NaN included. */
static ValueId add_to_input(Builder *b, ValueId y) {
  if (!argument_is_number(b, 4, 1)) y = multiply(b, y, argument_scalar(b, 4));
  if (argument_is_number(b, 3, 0)) return y;
  ValueId input = argument_operand(b, 0);
  if (argument_is_number(b, 3, 1)) return add(b, y, input);
  ValueId beta = argument_scalar(b, 3);
  input = multiply(b, input, beta);
  return add(b, y,
             argument_is_constant_number(b, 3) ? input : keep_where(b, truth(b, beta), input));
}

/* BLAS does not read its matrices when alpha is 0, and eager's other paths do. */
static ValueId weighted_product(Builder *b) {
  if (argument_is_number(b, 4, 0)) return decline(b);
  if (!argument_is_constant_number(b, 4))
    build_defer_unless(b, truth(b, argument_tensor(b, 4)), "a product weighted by zero");
  return product(b, argument_tensor(b, 1), argument_tensor(b, 2));
}

ValueId lower_add_matmul(Builder *b) { return add_to_input(b, weighted_product(b)); }

ValueId lower_add_matmul_and_activate(Builder *b) {
  ValueId y = result_round(b, lower_add_matmul(b));
  return argument_flag(b, 5) ? rule_gelu(b, y) : rectify(b, y);
}

ValueId lower_add_summed_matmul(Builder *b) {
  if (result_drifts_in_eager(b)) return decline(b);
  return add_to_input(b, result_reshape(b, 0, sum(b, weighted_product(b), axis_bit(0))));
}

ValueId lower_add_outer_product(Builder *b) {
  if (result_drifts_in_eager(b)) return decline(b);
  ValueId column = build_unsqueeze(b, argument_operand(b, 1), 1);
  return add_to_input(b, multiply(b, column, argument_operand(b, 2)));
}

/* Element i of the result of `cross` takes elements i + 1 and i + 2 of each operand, in a ring. */
static ValueId turned(Builder *b, int position, int axis, int distance) {
  ValueId x = argument_operand(b, position);
  ValueId ring = build_concatenate(b, (ValueId[]){x, x}, 2, axis);
  return build_narrow(b, ring, axis, fixed(distance), fixed(3));
}

ValueId lower_cross(Builder *b) {
  int axis = argument_axis(b, 2, result_shape(b, 0).rank);
  ValueId forward = multiply(b, turned(b, 0, axis, 1), turned(b, 1, axis, 2));
  ValueId backward = multiply(b, turned(b, 0, axis, 2), turned(b, 1, axis, 1));
  return subtract(b, result_round(b, forward), result_round(b, backward));
}

static bool lists(Builder *b, int position, Shape axes) {
  return shape_equal(b, argument_shape(b, position), axes);
}

/* Only the contraction that `bilinear` asks for: x[n, i] * weight[o, i, j] * y[n, j]. */
ValueId lower_trilinear(Builder *b) {
  if (!lists(b, 3, SHAPE(fixed(1), fixed(3))) || !lists(b, 4, SHAPE(fixed(0))) ||
      !lists(b, 5, SHAPE(fixed(1), fixed(2))) || !lists(b, 6, SHAPE(fixed(2), fixed(3))))
    return decline(b);
  ValueId halfway = result_round(b, build_matmul(b, argument_tensor(b, 0), argument_tensor(b, 1)));
  ValueId total = sum(b, multiply(b, halfway, argument_tensor(b, 2)), axis_bit(2));
  return transposed(b, build_select(b, total, 2, fixed(0)));
}
