/* Identities of the pointwise primitives that hold for every operand, NaN, infinities and zeros of
 * either sign included. So x * 1 is x, and x + -0.0 is x, but -0.0 + 0.0 is 0.0, and x * 0.0 may be
 * NaN. Operations that commute already have a fill on their right. */
#include <math.h>

#include "schedule/simplify/simplifier.h"

typedef enum Outcome { GIVES_OPERAND, GIVES_NUMBER } Outcome;

/* `x op number`. In an integer dtype -0.0 is 0, and -1 has all bits set. */
static const struct {
  Op op;
  double number;
  Outcome outcome;
  bool on_reals, on_integers;
} IDENTITIES[] = {
    {OP_ADD, -0.0, GIVES_OPERAND, true, true},
    {OP_SUBTRACT, 0, GIVES_OPERAND, true, true},
    {OP_MULTIPLY, 1, GIVES_OPERAND, true, true},
    {OP_MULTIPLY, 0, GIVES_NUMBER, false, true},
    {OP_DIVIDE, 1, GIVES_OPERAND, true, false},
    {OP_QUOTIENT, 1, GIVES_OPERAND, false, true},
    {OP_POWER, 1, GIVES_OPERAND, true, true},
    {OP_MAXIMUM, -INFINITY, GIVES_OPERAND, true, false},
    {OP_MINIMUM, INFINITY, GIVES_OPERAND, true, false},
    {OP_AND, -1, GIVES_OPERAND, false, true},
    {OP_AND, 0, GIVES_NUMBER, false, true},
    {OP_OR, 0, GIVES_OPERAND, false, true},
    {OP_OR, -1, GIVES_NUMBER, false, true},
    {OP_XOR, 0, GIVES_OPERAND, false, true},
    {OP_SHIFT_LEFT, 0, GIVES_OPERAND, false, true},
    {OP_SHIFT_RIGHT, 0, GIVES_OPERAND, false, true},
};

static bool is_number(const Simplifier *simplifier, ValueId value, double number) {
  Element element;
  if (!simplify_is_uniform(simplifier, value, &element)) return false;
  DType dtype = simplifier_type(simplifier, value).dtype;
  return element.integer ==
         element_convert(dtype, DTYPE_FLOAT64, (Element){.real = number}).integer;
}

static ValueId apply_identity(const Simplifier *simplifier, Op op, ValueId x, ValueId y) {
  bool is_real = dtype_is_floating(simplifier_type(simplifier, x).dtype);
  for (size_t i = 0; i < COUNT_OF(IDENTITIES); i++) {
    if (IDENTITIES[i].op == op && (is_real ? IDENTITIES[i].on_reals : IDENTITIES[i].on_integers) &&
        is_number(simplifier, y, IDENTITIES[i].number)) {
      return IDENTITIES[i].outcome == GIVES_OPERAND ? x : y;
    }
  }
  bool is_idempotent = op == OP_MAXIMUM || op == OP_MINIMUM || op == OP_AND || op == OP_OR;
  return is_idempotent && x == y ? x : NO_VALUE;
}

/* x / 2^k is x * 2^-k, both being rounded once from the same real, if 2^-k is in the dtype. */
static ValueId multiply_by_reciprocal(Simplifier *simplifier, const Candidate *candidate) {
  Element divisor;
  int exponent = 0;
  if (!simplify_is_uniform(simplifier, candidate->arguments[1].value, &divisor) ||
      fabs(frexp(divisor.real, &exponent)) != 0.5) {
    return NO_VALUE;
  }
  Element reciprocal = {.real = 1 / divisor.real};
  bool is_normal = candidate->type.dtype == DTYPE_FLOAT32 ? isnormal((float)reciprocal.real)
                                                          : isnormal(reciprocal.real);
  if (!is_normal) return NO_VALUE;
  Argument factor = argument_value(simplify_fill(simplifier, candidate->type, reciprocal));
  return simplify_offer(simplifier,
                        CANDIDATE(OP_MULTIPLY, candidate->type, candidate->arguments[0], factor));
}

static ValueId simplify_multiply_add(Simplifier *simplifier, const Candidate *candidate) {
  const Argument *arguments = candidate->arguments;
  for (int i = 0; i < 2; i++) {
    if (!is_number(simplifier, arguments[i].value, 1)) continue;
    return simplify_offer(simplifier,
                          CANDIDATE(OP_ADD, candidate->type, arguments[1 - i], arguments[2]));
  }
  if (!is_number(simplifier, arguments[2].value, -0.0)) return NO_VALUE;
  return simplify_offer(simplifier,
                        CANDIDATE(OP_MULTIPLY, candidate->type, arguments[0], arguments[1]));
}

static ValueId simplify_select(Simplifier *simplifier, const Candidate *candidate) {
  const Argument *arguments = candidate->arguments;
  Element condition;
  if (simplify_is_uniform(simplifier, arguments[0].value, &condition)) {
    return arguments[condition.integer ? 1 : 2].value;
  }
  if (arguments[1].value == arguments[2].value) return arguments[1].value;
  const Argument *negated = simplifier_match(simplifier, arguments[0].value, OP_NOT);
  if (!negated) return NO_VALUE;
  return simplify_offer(
      simplifier, CANDIDATE(OP_SELECT, candidate->type, negated[0], arguments[2], arguments[1]));
}

/* Whether every value survives, and converts onwards as it would have before. That excludes
 * integers made floating, which no longer wrap. */
static bool widens(DType from, DType to) {
  if (from == DTYPE_BOOL) return true;
  return dtype_category(from) == dtype_category(to) && dtype_bytes(from) < dtype_bytes(to);
}

static ValueId simplify_convert(Simplifier *simplifier, const Candidate *candidate) {
  ValueId x = candidate->arguments[0].value;
  DType dtype = simplifier_type(simplifier, x).dtype;
  if (dtype == candidate->type.dtype) return x;
  const Argument *earlier = simplifier_match(simplifier, x, OP_CONVERT);
  if (!earlier || !widens(simplifier_type(simplifier, earlier[0].value).dtype, dtype))
    return NO_VALUE;
  return simplify_offer(simplifier, CANDIDATE(OP_CONVERT, candidate->type, earlier[0]));
}

/* Decides a comparison of indices from the range of their difference. This removes the wrapping and
 * the bounds test of an index that is an iota, however long. */
static ValueId decide_comparison(Simplifier *simplifier, const Candidate *candidate) {
  const Affine *a = simplifier->facts.items[candidate->arguments[0].value].affine;
  const Affine *b = simplifier->facts.items[candidate->arguments[1].value].affine;
  if (!a || !b) return NO_VALUE;
  Affine difference = affine_add(*a, -1, b);
  Interval range = affine_range_over(&difference, &candidate->type);
  int64_t nearest_zero = range.lowest > 0 ? range.lowest : range.highest < 0 ? range.highest : 0;
  const int64_t cases[] = {range.lowest, nearest_zero, range.highest};
  int64_t true_count = 0;
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    Element operands[] = {{.integer = cases[i]}, {.integer = 0}};
    true_count += element_apply(candidate->op, DTYPE_INT64, operands).integer;
  }
  if (true_count != 0 && true_count != COUNT_OF(cases)) return NO_VALUE;
  return simplify_fill(simplifier, candidate->type, (Element){.integer = true_count != 0});
}

ValueId simplify_algebra(Simplifier *simplifier, const Candidate *candidate) {
  Op op = candidate->op;
  ValueId x = candidate->arguments[0].value;
  const Argument *repeated = simplifier_match(simplifier, x, op);
  if (op_info(op)->flags & OP_COMPARES) return decide_comparison(simplifier, candidate);
  switch (op) {
  case OP_CONVERT: return simplify_convert(simplifier, candidate);
  case OP_SELECT: return simplify_select(simplifier, candidate);
  case OP_MULTIPLY_ADD: return simplify_multiply_add(simplifier, candidate);
  case OP_NEGATE:
  case OP_NOT: return repeated ? repeated[0].value : NO_VALUE;
  case OP_ABSOLUTE: return repeated ? x : NO_VALUE;
  default: break;
  }
  if (candidate->argument_count != 2) return NO_VALUE;
  ValueId same = apply_identity(simplifier, op, x, candidate->arguments[1].value);
  return same == NO_VALUE && op == OP_DIVIDE ? multiply_by_reciprocal(simplifier, candidate) : same;
}
