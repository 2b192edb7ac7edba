/* Proves conditions by intervals, over sizes in normal form. */
#include "shape/facts.h"

#include "base/arithmetic.h"
#include "shape/polynomial.h"

/* A hint beyond this means "to the end", and arithmetic on it could overflow. */
static const int64_t HUGE_SIZE = INT64_C(1) << 61;

static const Bounds ANYTHING = {INT64_MIN, INT64_MAX};

/* By value, since the pool grows. */
static SizeExpression expression_of(const SizePool *pool, Size size) {
  return pool->expressions.items[size.expression - 1];
}

static void check_memory(SizeFacts *facts, bool succeeded) {
  if (!succeeded) facts->pool->failed = facts->pool->out_of_memory = true;
}

Size facts_add_symbol(SizeFacts *facts, int64_t hint, Bounds range) {
  check_memory(facts, ARRAY_RESERVE(&facts->symbols, facts->symbols.count + 1));
  if (facts->pool->failed) return size_constant(hint);
  Size symbol = size_symbol(facts->pool, hint);
  facts->symbols.items[facts->symbols.count++] = (SymbolFacts){symbol, symbol, range};
  return symbol;
}

void facts_release(SizeFacts *facts) {
  ARRAY_RELEASE(&facts->symbols);
  ARRAY_RELEASE(&facts->known);
}

/* ---- Intervals ---- */

static bool is_infinite(int64_t bound) { return bound == INT64_MIN || bound == INT64_MAX; }

static int64_t negate_bound(int64_t bound) { return is_infinite(bound) ? ~bound : -bound; }

static int64_t add_bounds(int64_t a, int64_t b, int64_t unbounded) {
  int64_t sum = 0;
  return is_infinite(a) || is_infinite(b) || __builtin_add_overflow(a, b, &sum) ? unbounded : sum;
}

static int64_t multiply_bounds(int64_t a, int64_t b) {
  int64_t product = 0;
  if (a == 0 || b == 0) return 0;
  if (!is_infinite(a) && !is_infinite(b) && !__builtin_mul_overflow(a, b, &product)) return product;
  return (a < 0) == (b < 0) ? INT64_MAX : INT64_MIN;
}

/* By a divisor of at least 1. */
static int64_t divide_bounds(int64_t a, int64_t b) {
  return is_infinite(a) ? a : a / b - (a % b < 0);
}

static Bounds span_corners(int64_t (*apply)(int64_t, int64_t), Bounds a, Bounds b) {
  int64_t p = apply(a.least, b.least), q = apply(a.least, b.greatest);
  int64_t r = apply(a.greatest, b.least), s = apply(a.greatest, b.greatest);
  return (Bounds){smaller(smaller(p, q), smaller(r, s)), larger(larger(p, q), larger(r, s))};
}

Bounds facts_bounds(const SizeFacts *facts, Size size) {
  if (size_is_constant(size)) return (Bounds){size.hint, size.hint};
  SizeExpression expression = expression_of(facts->pool, size);
  if (expression.operation == SIZE_SYMBOL) return facts->symbols.items[expression.left.hint].range;
  Bounds a = facts_bounds(facts, expression.left), b = facts_bounds(facts, expression.right);
  if (expression.operation == SIZE_SUBTRACT) {
    b = (Bounds){negate_bound(b.greatest), negate_bound(b.least)};
  }
  /* Where the divisor is 0 the size has no value, and any bound holds. */
  Bounds divisor = {larger(b.least, 1), larger(b.greatest, 1)};
  switch (expression.operation) {
  case SIZE_MULTIPLY: return span_corners(multiply_bounds, a, b);
  case SIZE_MINIMUM: return span_corners(smaller, a, b);
  case SIZE_MAXIMUM: return span_corners(larger, a, b);
  case SIZE_FLOOR_DIVIDE: return b.least < 0 ? ANYTHING : span_corners(divide_bounds, a, divisor);
  case SIZE_MODULO:
    return b.least < 0 ? ANYTHING : (Bounds){0, add_bounds(divisor.greatest, -1, INT64_MAX)};
  default:
    return (Bounds){add_bounds(a.least, b.least, INT64_MIN),
                    add_bounds(a.greatest, b.greatest, INT64_MAX)};
  }
}

/* ---- Proofs ---- */

static Size subtract(SizeFacts *facts, Size a, Size b) {
  return polynomial_collect(facts->pool, size_subtract(facts->pool, a, b));
}

static bool is_huge(Size size) { return size.hint > HUGE_SIZE || size.hint < -HUGE_SIZE; }

static bool follows_from_known(SizeFacts *facts, Size difference, int64_t margin) {
  for (uint32_t i = 0; i < facts->known.count; i++) {
    SizeAssumption known = facts->known.items[i];
    if (known.relation == RELATION_NOT_EQUAL) continue;
    Size slack = subtract(facts, known.right, known.left);
    int64_t needed = margin - (known.relation == RELATION_LESS);
    if (facts_bounds(facts, subtract(facts, difference, slack)).least >= needed) return true;
    if (known.relation != RELATION_EQUAL) continue;
    Size sum = polynomial_collect(facts->pool, size_add(facts->pool, difference, slack));
    if (facts_bounds(facts, sum).least >= needed) return true;
  }
  return false;
}

/* Whether a + margin <= b everywhere. The margin is 0 or 1, and every size fits an int64. */
static bool is_at_most(SizeFacts *facts, Size a, Size b, int64_t margin) {
  int64_t most = facts_bounds(facts, a).greatest, least = facts_bounds(facts, b).least;
  if (margin ? most < least : most <= least) return true;
  if (is_huge(a) || is_huge(b)) return false;
  Size difference = subtract(facts, b, a);
  if (facts_bounds(facts, difference).least >= margin) return true;
  if (!size_is_constant(a)) {
    SizeExpression x = expression_of(facts->pool, a);
    if (x.operation == SIZE_MINIMUM &&
        (is_at_most(facts, x.left, b, margin) || is_at_most(facts, x.right, b, margin))) {
      return true;
    }
    if (x.operation == SIZE_FLOOR_DIVIDE && facts_bounds(facts, x.left).least >= 0 &&
        facts_bounds(facts, x.right).least >= 0 && is_at_most(facts, x.left, b, margin)) {
      return true;
    }
  }
  if (!size_is_constant(b)) {
    SizeExpression y = expression_of(facts->pool, b);
    if (y.operation == SIZE_MAXIMUM &&
        (is_at_most(facts, a, y.left, margin) || is_at_most(facts, a, y.right, margin))) {
      return true;
    }
  }
  return !size_is_constant(difference) && follows_from_known(facts, difference, margin);
}

static bool is_known_to_differ(SizeFacts *facts, Size a, Size b) {
  for (uint32_t i = 0; i < facts->known.count; i++) {
    SizeAssumption known = facts->known.items[i];
    if (known.relation != RELATION_NOT_EQUAL) continue;
    if (size_identical(known.left, a) && size_identical(known.right, b)) return true;
    if (size_identical(known.left, b) && size_identical(known.right, a)) return true;
  }
  return is_at_most(facts, a, b, 1) || is_at_most(facts, b, a, 1);
}

static bool is_proved(SizeFacts *facts, SizeAssumption condition) {
  Size a = condition.left, b = condition.right;
  switch (condition.relation) {
  case RELATION_EQUAL:
    return size_identical(a, b) || (is_at_most(facts, a, b, 0) && is_at_most(facts, b, a, 0));
  case RELATION_NOT_EQUAL: return is_known_to_differ(facts, a, b);
  default: return is_at_most(facts, a, b, condition.relation == RELATION_LESS);
  }
}

Verdict facts_decide(SizeFacts *facts, SizeAssumption condition) {
  condition.left = facts_normalize(facts, condition.left);
  condition.right = facts_normalize(facts, condition.right);
  if (is_proved(facts, condition)) return VERDICT_TRUE;
  return is_proved(facts, condition_negate(condition)) ? VERDICT_FALSE : VERDICT_OPEN;
}

/* ---- Normal forms ---- */

/* Of operands in normal form. */
static Size combine(SizeFacts *facts, SizeOperation operation, Size a, Size b) {
  Size quotient;
  int64_t remainder = 0;
  if (size_is_constant(a) && size_is_constant(b)) return size_apply(facts->pool, operation, a, b);
  switch (operation) {
  case SIZE_MINIMUM:
  case SIZE_MAXIMUM:
    if (is_at_most(facts, a, b, 0)) return operation == SIZE_MINIMUM ? a : b;
    if (is_at_most(facts, b, a, 0)) return operation == SIZE_MINIMUM ? b : a;
    return size_apply(facts->pool, operation, a, b);
  case SIZE_FLOOR_DIVIDE:
  case SIZE_MODULO:
    if (b.hint == 0 || !polynomial_divide(facts->pool, a, b, &quotient, &remainder)) {
      return size_apply(facts->pool, operation, a, b);
    }
    return operation == SIZE_MODULO ? size_constant(remainder) : quotient;
  default: return polynomial_collect(facts->pool, size_apply(facts->pool, operation, a, b));
  }
}

Size facts_normalize(SizeFacts *facts, Size size) {
  if (size_is_constant(size) || !facts->has_replaced) return size;
  SizeExpression expression = expression_of(facts->pool, size);
  if (expression.operation != SIZE_SYMBOL) {
    return facts_apply(facts, expression.operation, expression.left, expression.right);
  }
  Size replacement = facts->symbols.items[expression.left.hint].stands_for;
  return size_identical(replacement, size) ? size : facts_normalize(facts, replacement);
}

Size facts_apply(SizeFacts *facts, SizeOperation operation, Size a, Size b) {
  a = facts_normalize(facts, a);
  return combine(facts, operation, a, facts_normalize(facts, b));
}

Size facts_indicate(SizeFacts *facts, SizeAssumption condition) {
  Verdict verdict = facts_decide(facts, condition);
  if (verdict != VERDICT_OPEN) return size_constant(verdict == VERDICT_TRUE);
  Size zero = size_constant(0), one = size_constant(1);
  if (condition.relation == RELATION_EQUAL || condition.relation == RELATION_LESS_EQUAL) {
    return facts_apply(facts, SIZE_SUBTRACT, one,
                       facts_indicate(facts, condition_negate(condition)));
  }
  Size excess = facts_apply(facts, SIZE_SUBTRACT, condition.right, condition.left);
  Size floor =
      condition.relation == RELATION_LESS ? zero : facts_apply(facts, SIZE_SUBTRACT, zero, excess);
  if (condition.relation != RELATION_LESS) floor = facts_apply(facts, SIZE_MAXIMUM, floor, zero);
  return facts_apply(facts, SIZE_MINIMUM, facts_apply(facts, SIZE_MAXIMUM, excess, floor), one);
}

/* ---- Learning ---- */

/* Takes `margin <= size` for true. */
static void narrow(SizeFacts *facts, Size size, int64_t margin) {
  Size x;
  int64_t slope = 0, offset = 0;
  if (!polynomial_is_linear(facts->pool, size, &x, &slope, &offset)) return;
  int32_t symbol = size_symbol_number(facts->pool, x);
  if (symbol == SIZE_NOT_A_SYMBOL) return;
  Bounds *range = &facts->symbols.items[symbol].range;
  int64_t bound = divide_bounds(offset - margin, slope > 0 ? slope : -slope);
  if (slope > 0) range->least = larger(range->least, -bound);
  if (slope < 0) range->greatest = smaller(range->greatest, bound);
}

void facts_learn(SizeFacts *facts, SizeAssumption condition) {
  Size a = condition.left = facts_normalize(facts, condition.left);
  Size b = condition.right = facts_normalize(facts, condition.right);
  if (is_huge(a) || is_huge(b)) return;
  if (condition.relation == RELATION_NOT_EQUAL) {
    if (is_at_most(facts, a, b, 0)) narrow(facts, subtract(facts, b, a), 1);
    if (is_at_most(facts, b, a, 0)) narrow(facts, subtract(facts, a, b), 1);
  } else {
    narrow(facts, subtract(facts, b, a), condition.relation == RELATION_LESS);
    if (condition.relation == RELATION_EQUAL) narrow(facts, subtract(facts, a, b), 0);
  }
  if (!is_proved(facts, condition)) check_memory(facts, ARRAY_PUSH(&facts->known, condition));
}

void facts_replace(SizeFacts *facts, int32_t symbol, Size size) {
  facts->symbols.items[symbol].stands_for = size;
  facts->has_replaced = true;
}
