/* Derivatives of the pointwise operators that have kinks, or a better formula than their parts. */
#include "differentiate/pullback.h"

static ValueId input(Pullback *p) { return argument_operand(p->b, 0); }

static void give_slope(Pullback *p, ValueId slope) {
  pullback_refuse_from(p, 1);
  pullback_give(p, 0, multiply(p->b, pullback_seed(p), slope));
}

static ValueId gaussian_slope(Builder *b, ValueId x) {
  const double two_over_root_pi = 1.12837916709551257390;
  return scale(b, unary(b, OP_EXP, negate(b, square(b, x))), two_over_root_pi);
}

ValueId gradient_of_function(Builder *b, Op op, ValueId g, ValueId x, ValueId y) {
  switch (op) {
  case OP_CONVERT: return g;
  case OP_NEGATE: return negate(b, g);
  case OP_ABSOLUTE: return multiply(b, g, gradient_sign(b, x));
  case OP_SQRT: return divide(b, g, scale(b, y, 2));
  case OP_EXP: return multiply(b, g, y);
  case OP_EXPM1: return multiply(b, g, shift(b, y, 1));
  case OP_LOG: return divide(b, g, x);
  case OP_LOG1P: return divide(b, g, shift(b, x, 1));
  case OP_TANH: return multiply(b, g, complement(b, square(b, y)));
  case OP_SIGMOID: return multiply(b, multiply(b, g, complement(b, y)), y);
  case OP_ERF: return multiply(b, g, gaussian_slope(b, x));
  case OP_ERFC: return negate(b, multiply(b, g, gaussian_slope(b, x)));
  case OP_SIN: return multiply(b, g, unary(b, OP_COS, x));
  case OP_COS: return multiply(b, g, negate(b, unary(b, OP_SIN, x)));
  case OP_TAN: return multiply(b, g, shift(b, square(b, y), 1));
  case OP_ASIN: return multiply(b, g, reciprocal_root(b, complement(b, square(b, x))));
  case OP_ACOS: return negate(b, multiply(b, g, reciprocal_root(b, complement(b, square(b, x)))));
  case OP_ATAN: return divide(b, g, shift(b, square(b, x), 1));
  case OP_SINH: return multiply(b, g, unary(b, OP_COSH, x));
  case OP_COSH: return multiply(b, g, unary(b, OP_SINH, x));
  case OP_ASINH: return multiply(b, g, reciprocal_root(b, shift(b, square(b, x), 1)));
  case OP_ACOSH: return multiply(b, g, reciprocal_root(b, shift(b, square(b, x), -1)));
  case OP_ATANH: return divide(b, g, complement(b, square(b, x)));
  default: return decline(b);
  }
}

/* Some are decomposed into approximations, whose own derivatives are less exact. */
void pull_unary(Pullback *p) {
  pullback_give(
      p, 0,
      gradient_of_function(p->b, p->b->variant, pullback_seed(p), input(p), pullback_result(p, 0)));
}

void pull_binary(Pullback *p) {
  if (p->b->variant != OP_MAXIMUM && p->b->variant != OP_MINIMUM) decline(p->b);
  pull_through(p);
}

void pull_power(Pullback *p) {
  Builder *b = p->b;
  if (!argument_is_constant_number(b, 1)) decline(b);
  double exponent = argument_real(b, 1);
  if (exponent != 0) give_slope(p, scale(b, rule_power(b, input(p), exponent - 1), exponent));
}

void pull_reciprocal(Pullback *p) {
  give_slope(p, negate(p->b, square(p->b, pullback_result(p, 0))));
}

void pull_reciprocal_root(Pullback *p) {
  ValueId y = pullback_result(p, 0);
  give_slope(p, scale(p->b, multiply(p->b, square(p->b, y), y), -0.5));
}

/* Bounds */

void pull_relu(Pullback *p) {
  Builder *b = p->b;
  ValueId y = pullback_result(p, 0);
  pullback_give(p, 0, zero_where(b, at_most(b, y, like(b, y, 0)), pullback_seed(p)));
}

static void give_strictly_within(Pullback *p, ValueId g, ValueId low, ValueId high) {
  Builder *b = p->b;
  ValueId x = input(p);
  pullback_give(p, 0, zero_where(b, either(b, at_most(b, x, low), at_most(b, high, x)), g));
}

/* Either position may hold none. */
static void give_within(Pullback *p, int low, int high) {
  Builder *b = p->b;
  ValueId x = input(p), g = pullback_seed(p);
  pullback_refuse_from(p, 1);
  if (argument_given(b, low)) g = keep_where(b, at_most(b, argument_operand(b, low), x), g);
  if (argument_given(b, high)) g = keep_where(b, at_most(b, x, argument_operand(b, high)), g);
  pullback_give(p, 0, g);
}

void pull_clamp(Pullback *p) {
  Builder *b = p->b;
  if (b->node->op != OP_ATEN_HARDTANH) {
    give_within(p, 1, 2);
  } else {
    give_strictly_within(p, pullback_seed(p), argument_scalar(b, 1), argument_scalar(b, 2));
  }
}

void pull_clamp_side(Pullback *p) {
  bool is_low = p->b->variant == OP_MAXIMUM;
  give_within(p, is_low ? 1 : 2, is_low ? 2 : 1);
}

void pull_relu6(Pullback *p) {
  ValueId g = pullback_seed(p);
  give_strictly_within(p, g, like(p->b, g, 0), like(p->b, g, 6));
}

void pull_hardsigmoid(Pullback *p) {
  Builder *b = p->b;
  ValueId x = input(p);
  ValueId is_sloped = less(b, absolute(b, x), like(b, x, 3));
  pullback_give(p, 0, keep_where(b, is_sloped, scale(b, pullback_seed(p), 1.0 / 6)));
}

void pull_hardswish(Pullback *p) {
  Builder *b = p->b;
  ValueId x = input(p), g = pullback_seed(p);
  ValueId curved = multiply(b, g, shift(b, divide(b, x, like(b, x, 3)), 0.5));
  g = choose(b, less(b, x, like(b, x, 3)), curved, g);
  pullback_give(p, 0, zero_where(b, at_most(b, x, like(b, x, -3)), g));
}

/* Smooth activations */

/* Of x * sigmoid(u), where `inner` is x times the slope of u. */
static ValueId gated_slope(Builder *b, ValueId u, ValueId inner) {
  ValueId gate = unary(b, OP_SIGMOID, u);
  return multiply(b, gate, multiply_add(b, inner, complement(b, gate), like(b, u, 1)));
}

void pull_silu(Pullback *p) { give_slope(p, gated_slope(p->b, input(p), input(p))); }

void pull_gelu(Pullback *p) {
  Builder *b = p->b;
  ValueId x = input(p), squared = square(b, x);
  if (argument_is_string(b, 1, "tanh")) {
    const double slope = 2 * 0.79788456080286535588, cubic = slope * 0.044715;
    ValueId u = multiply(b, x, multiply_add(b, squared, like(b, x, cubic), like(b, x, slope)));
    ValueId rate = multiply_add(b, squared, like(b, x, 3 * cubic), like(b, x, slope));
    give_slope(p, gated_slope(b, u, multiply(b, x, rate)));
    return;
  }
  const double peak_density = 0.39894228040143267794;
  ValueId half = like(b, x, 0.5);
  ValueId below_x = multiply_add(b, unary(b, OP_ERF, scale(b, x, sqrt(0.5))), half, half);
  ValueId density = scale(b, unary(b, OP_EXP, scale(b, squared, -0.5)), peak_density);
  give_slope(p, multiply_add(b, x, density, below_x));
}

void pull_softplus(Pullback *p) {
  Builder *b = p->b;
  ValueId steep = scale(b, input(p), argument_real(b, 1));
  ValueId is_linear = less(b, like(b, steep, argument_real(b, 2)), steep);
  give_slope(p, choose(b, is_linear, like(b, steep, 1), unary(b, OP_SIGMOID, steep)));
}

void pull_mish(Pullback *p) {
  Builder *b = p->b;
  ValueId x = input(p);
  ValueId gate = unary(b, OP_TANH, unary(b, OP_LOG1P, unary(b, OP_EXP, x)));
  ValueId inner = multiply(b, x, unary(b, OP_SIGMOID, x));
  give_slope(p, multiply_add(b, inner, complement(b, square(b, gate)), gate));
}

void pull_log_sigmoid(Pullback *p) {
  give_slope(p, unary(p->b, OP_SIGMOID, negate(p->b, input(p))));
}

static void give_elu(Pullback *p, double alpha, double gain, double input_gain) {
  Builder *b = p->b;
  ValueId x = input(p);
  ValueId tail = scale(b, unary(b, OP_EXP, scale(b, x, input_gain)), alpha * gain * input_gain);
  give_slope(p, choose(b, at_most(b, x, like(b, x, 0)), tail, like(b, x, gain)));
}

void pull_elu(Pullback *p) {
  give_elu(p, argument_real(p->b, 1), argument_real(p->b, 2), argument_real(p->b, 3));
}

void pull_celu(Pullback *p) { give_elu(p, argument_real(p->b, 1), 1, 1 / argument_real(p->b, 1)); }
