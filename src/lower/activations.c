/* The activation functions of torch.nn.functional. */
#include "lower/rules.h"

ValueId lower_relu(Builder *b) { return rectify(b, argument_operand(b, 0)); }

static ValueId clamp_to_six(Builder *b, ValueId x) {
  return clamp(b, x, like(b, x, 0), like(b, x, 6));
}

ValueId lower_relu6(Builder *b) { return clamp_to_six(b, argument_operand(b, 0)); }

ValueId rule_gelu(Builder *b, ValueId x) {
  ValueId half = like(b, x, 0.5);
  return multiply(b, x, multiply_add(b, unary(b, OP_ERF, scale(b, x, sqrt(0.5))), half, half));
}

/* The approximation x / 2 * (1 + tanh(u)) is x * sigmoid(2 u), which is shorter. */
ValueId lower_gelu(Builder *b) {
  ValueId x = argument_operand(b, 0);
  if (!argument_is_string(b, 1, "tanh")) return rule_gelu(b, x);
  const double slope = 2 * 0.79788456080286535588; /* of 2 u: twice the root of 2 / pi */
  ValueId gain = multiply_add(b, square(b, x), like(b, x, slope * 0.044715), like(b, x, slope));
  return multiply(b, x, unary(b, OP_SIGMOID, multiply(b, x, gain)));
}

ValueId lower_silu(Builder *b) {
  ValueId x = argument_operand(b, 0);
  return multiply(b, x, unary(b, OP_SIGMOID, x));
}

static ValueId softplus(Builder *b, ValueId x) { return unary(b, OP_LOG1P, unary(b, OP_EXP, x)); }

ValueId lower_softplus(Builder *b) {
  ValueId x = argument_operand(b, 0);
  double beta = argument_real(b, 1);
  ValueId steep = beta == 1 ? x : scale(b, x, beta);
  ValueId soft = softplus(b, steep);
  if (beta != 1) soft = divide(b, soft, like(b, x, beta));
  return choose(b, less(b, like(b, x, argument_real(b, 2)), steep), x, soft);
}

ValueId lower_mish(Builder *b) {
  ValueId x = argument_operand(b, 0);
  return multiply(b, x, unary(b, OP_TANH, softplus(b, x)));
}

ValueId rule_log_sigmoid(Builder *b, ValueId x) {
  return subtract(b, minimum(b, x, like(b, x, 0)), softplus(b, negate(b, absolute(b, x))));
}

ValueId lower_log_sigmoid(Builder *b) { return rule_log_sigmoid(b, argument_operand(b, 0)); }

static ValueId elu(Builder *b, double alpha, double gain, double input_gain) {
  ValueId x = argument_operand(b, 0);
  ValueId tail = scale(b, unary(b, OP_EXPM1, scale(b, x, input_gain)), alpha * gain);
  return choose(b, is_negative(b, x), tail, scale(b, x, gain));
}

ValueId lower_elu(Builder *b) {
  return elu(b, argument_real(b, 1), argument_real(b, 2), argument_real(b, 3));
}

ValueId lower_celu(Builder *b) { return elu(b, argument_real(b, 1), 1, 1 / argument_real(b, 1)); }

/* Also PReLU, whose slope is a tensor. */
ValueId lower_leaky_relu(Builder *b) {
  ValueId x = argument_operand(b, 0);
  return choose(b, is_positive(b, x), x, multiply(b, x, argument_parameter(b, 1, x)));
}

ValueId lower_hardsigmoid(Builder *b) {
  ValueId x = argument_operand(b, 0);
  return divide(b, clamp_to_six(b, shift(b, x, 3)), like(b, x, 6));
}

ValueId lower_hardswish(Builder *b) {
  ValueId x = argument_operand(b, 0);
  return divide(b, multiply(b, x, clamp_to_six(b, shift(b, x, 3))), like(b, x, 6));
}

ValueId lower_threshold(Builder *b) {
  ValueId x = argument_operand(b, 0);
  return choose(b, at_most(b, x, argument_scalar(b, 1)), argument_scalar(b, 2), x);
}

ValueId lower_hardshrink(Builder *b) {
  ValueId x = argument_operand(b, 0);
  return zero_where(b, at_most(b, absolute(b, x), argument_operand(b, 1)), x);
}

ValueId lower_softshrink(Builder *b) {
  ValueId x = argument_operand(b, 0);
  ValueId gap = argument_scalar(b, 1);
  ValueId shrunk = subtract(b, x, binary(b, OP_COPY_SIGN, gap, x));
  return choose(b, less(b, gap, absolute(b, x)), shrunk, scale(b, x, 0));
}

ValueId lower_glu(Builder *b) {
  ValueId x = argument_operand(b, 0);
  int axis = argument_axis(b, 1, rank_of(b, x));
  Size half = over(b, size_of(b, x, axis), fixed(2));
  ValueId gate = unary(b, OP_SIGMOID, build_narrow(b, x, axis, half, half));
  return multiply(b, build_narrow(b, x, axis, fixed(0), half), gate);
}

ValueId lower_dropout(Builder *b) {
  bool draws = argument_flag(b, 2) && !argument_is_number(b, 1, 0);
  return draws ? decline(b) : argument_tensor(b, 0);
}
