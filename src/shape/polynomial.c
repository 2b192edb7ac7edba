/* Expands sizes into terms, and builds them again. */
#include "shape/polynomial.h"

#include <string.h>

enum { MAX_FACTORS = 8, MAX_TERMS = 16 };

typedef struct Term {
  int64_t coefficient;
  int count;
  Size factors[MAX_FACTORS]; /* in the pool's order */
} Term;

/* The terms are in order, the constant last, and none is 0. */
typedef struct Polynomial {
  int count;
  Term terms[MAX_TERMS];
} Polynomial;

static int compare_factors(const Term *a, const Term *b) {
  if (a->count != b->count) return b->count - a->count;
  for (int i = 0; i < a->count; i++) {
    uint32_t x = a->factors[i].expression, y = b->factors[i].expression;
    if (x != y) return x < y ? -1 : 1;
  }
  return 0;
}

/* These return false if the result does not fit. */
static bool add_term(Polynomial *sum, const Term *term) {
  int at = 0;
  while (at < sum->count && compare_factors(&sum->terms[at], term) < 0) at++;
  Term *place = &sum->terms[at];
  if (at < sum->count && compare_factors(place, term) == 0) {
    if (__builtin_add_overflow(place->coefficient, term->coefficient, &place->coefficient)) {
      return false;
    }
    if (place->coefficient == 0)
      memmove(place, place + 1, (size_t)(--sum->count - at) * sizeof *term);
    return true;
  }
  if (term->coefficient == 0) return true;
  if (sum->count == MAX_TERMS) return false;
  memmove(place + 1, place, (size_t)(sum->count++ - at) * sizeof *term);
  *place = *term;
  return true;
}

static bool multiply_terms(const Term *a, const Term *b, Term *product) {
  *product = (Term){.count = a->count + b->count};
  if (product->count > MAX_FACTORS) return false;
  for (int i = 0, j = 0; i + j < product->count;) {
    bool takes_a =
        j == b->count || (i < a->count && a->factors[i].expression < b->factors[j].expression);
    product->factors[i + j] = takes_a ? a->factors[i] : b->factors[j];
    *(takes_a ? &i : &j) += 1;
  }
  return !__builtin_mul_overflow(a->coefficient, b->coefficient, &product->coefficient);
}

static bool divide_terms(const Term *a, const Term *b, Term *quotient) {
  if (a->coefficient == INT64_MIN || a->coefficient % b->coefficient != 0) return false;
  *quotient = (Term){.coefficient = a->coefficient / b->coefficient};
  int cancelled = 0;
  for (int i = 0; i < a->count; i++) {
    if (cancelled < b->count && size_identical(a->factors[i], b->factors[cancelled])) {
      cancelled++;
    } else {
      quotient->factors[quotient->count++] = a->factors[i];
    }
  }
  return cancelled == b->count;
}

/* Adds scale * size. */
static bool expand(const SizePool *pool, Size size, const Term *scale, Polynomial *sum) {
  Term term = {.coefficient = size.hint}, product;
  if (size_is_constant(size))
    return multiply_terms(scale, &term, &product) && add_term(sum, &product);
  const SizeExpression *expression = &pool->expressions.items[size.expression - 1];
  if (expression->operation == SIZE_ADD || expression->operation == SIZE_SUBTRACT) {
    term.coefficient = expression->operation == SIZE_ADD ? 1 : -1;
    return expand(pool, expression->left, scale, sum) && multiply_terms(scale, &term, &product) &&
           expand(pool, expression->right, &product, sum);
  }
  if (expression->operation != SIZE_MULTIPLY) {
    term = (Term){1, 1, {size}};
    return multiply_terms(scale, &term, &product) && add_term(sum, &product);
  }
  Polynomial right;
  right.count = 0;
  bool fits = expand(pool, expression->right, scale, &right);
  for (int i = 0; fits && i < right.count; i++)
    fits = expand(pool, expression->left, &right.terms[i], sum);
  return fits;
}

static bool expand_whole(const SizePool *pool, Size size, Polynomial *sum) {
  sum->count = 0;
  return expand(pool, size, &(Term){.coefficient = 1}, sum);
}

/* What is added comes before what is subtracted. */
static Size build(SizePool *pool, const Polynomial *sum) {
  Size total = size_constant(0);
  for (int sign = 1; sign >= -1; sign -= 2) {
    for (const Term *term = sum->terms; term < sum->terms + sum->count; term++) {
      if ((term->coefficient < 0) != (sign < 0)) continue;
      bool subtracts = sign < 0 && term->coefficient != INT64_MIN;
      Size product =
          size_multiply(pool, size_product(pool, term->factors, term->count),
                        size_constant(subtracts ? -term->coefficient : term->coefficient));
      total = size_apply(pool, subtracts ? SIZE_SUBTRACT : SIZE_ADD, total, product);
    }
  }
  return total;
}

Size polynomial_collect(SizePool *pool, Size size) {
  Polynomial sum;
  return !size_is_constant(size) && expand_whole(pool, size, &sum) ? build(pool, &sum) : size;
}

/* Long division. The order of the terms is graded, so each step leaves a lesser leading term. */
bool polynomial_divide(SizePool *pool, Size a, Size b, Size *quotient, int64_t *remainder) {
  Polynomial rest, divisor, result;
  result.count = 0;
  if (!expand_whole(pool, a, &rest) || !expand_whole(pool, b, &divisor) || divisor.count == 0) {
    return false;
  }
  *remainder = 0;
  if (size_is_constant(b) && b.hint > 0 && rest.count > 0 &&
      rest.terms[rest.count - 1].count == 0) {
    *remainder = (rest.terms[rest.count - 1].coefficient % b.hint + b.hint) % b.hint;
    if (!add_term(&rest, &(Term){.coefficient = -*remainder})) return false;
  }
  while (rest.count > 0) {
    Term step;
    if (!divide_terms(&rest.terms[0], &divisor.terms[0], &step) || !add_term(&result, &step)) {
      return false;
    }
    step.coefficient = -step.coefficient;
    if (!expand(pool, b, &step, &rest)) return false;
  }
  *quotient = build(pool, &result);
  return true;
}

bool polynomial_is_linear(SizePool *pool, Size size, Size *x, int64_t *slope, int64_t *offset) {
  Polynomial sum;
  if (!expand_whole(pool, size, &sum) || sum.count == 0 || sum.terms[0].count != 1) return false;
  if (sum.count > 2 || (sum.count == 2 && sum.terms[1].count > 0)) return false;
  *x = sum.terms[0].factors[0];
  *slope = sum.terms[0].coefficient;
  *offset = sum.count == 2 ? sum.terms[1].coefficient : 0;
  return true;
}
