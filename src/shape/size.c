/* Builds size expressions, folding as it goes, so that equal structure means an equal index.
 *
 * In the normal form a constant operand is on the right and as far out as it can go, and the other
 * operands of a commuting operation are ordered by their hashes. Building a normal form again
 * changes nothing, which is why printed expressions read back as they were. After a failure a
 * builder returns some constant, and the caller looks at `failed` once, at its end. */
#include "shape/size.h"

#include <inttypes.h>

static const struct {
  const char *spelling;
  bool commutes;
} OPERATIONS[] = {
#define X(identifier, spelling, commutes) {spelling, commutes},
    STATOR_SIZE_OPERATIONS(X)
#undef X
};

static const char *const RELATIONS[] = {
#define X(identifier, spelling) spelling,
    STATOR_SIZE_RELATIONS(X)
#undef X
};

const char *size_operation_spelling(SizeOperation operation) {
  return OPERATIONS[operation].spelling;
}

const char *size_relation_spelling(SizeRelation relation) { return RELATIONS[relation]; }

static void run_out_of_memory(SizePool *pool) { pool->failed = pool->out_of_memory = true; }

static const SizeExpression *expression_of(const SizePool *pool, Size size) {
  return &pool->expressions.items[size.expression - 1];
}

static uint64_t hash_of(const SizePool *pool, Size size) {
  if (size_is_constant(size)) return hash_combine(0, (uint64_t)size.hint);
  return expression_of(pool, size)->hash;
}

static uint64_t hash_triple(const SizePool *pool, uint64_t head, Size left, Size right) {
  return hash_combine(hash_combine(head + 1, hash_of(pool, left)), hash_of(pool, right));
}

/* `interned` has expressions under even keys and assumptions under odd ones. Two that collide take
 * successive keys of their own kind. */
enum { KEY_STEP = 2 };

static Size intern(SizePool *pool, SizeOperation operation, Size left, Size right, int64_t hint) {
  uint64_t hash = hash_triple(pool, operation, left, right);
  uint64_t key = hash * KEY_STEP;
  for (const uint64_t *found; (found = map_find(&pool->interned, key)); key += KEY_STEP) {
    Size known = {hint, (uint32_t)*found};
    const SizeExpression *other = expression_of(pool, known);
    if (other->operation == operation && size_identical(other->left, left) &&
        size_identical(other->right, right)) {
      return known;
    }
  }
  if (!ARRAY_PUSH(&pool->expressions, (SizeExpression){operation, left, right, hash}) ||
      !map_put(&pool->interned, key, pool->expressions.count)) {
    run_out_of_memory(pool);
    return size_constant(hint);
  }
  return (Size){hint, pool->expressions.count};
}

static void assume(SizePool *pool, SizeRelation relation, Size left, Size right) {
  if (size_identical(left, right) || (size_is_constant(left) && size_is_constant(right))) return;
  uint64_t key = hash_triple(pool, relation, left, right) * KEY_STEP + 1;
  for (const uint64_t *found; (found = map_find(&pool->interned, key)); key += KEY_STEP) {
    const SizeAssumption *other = &pool->assumptions.items[*found];
    if (other->relation == relation && size_identical(other->left, left) &&
        size_identical(other->right, right)) {
      return;
    }
  }
  if (!ARRAY_PUSH(&pool->assumptions, (SizeAssumption){relation, left, right}) ||
      !map_put(&pool->interned, key, pool->assumptions.count - 1)) {
    run_out_of_memory(pool);
  }
}

/* False on overflow or a zero divisor. */
static bool compute(SizeOperation operation, int64_t a, int64_t b, int64_t *result) {
  switch (operation) {
  case SIZE_ADD: return !__builtin_add_overflow(a, b, result);
  case SIZE_SUBTRACT: return !__builtin_sub_overflow(a, b, result);
  case SIZE_MULTIPLY: return !__builtin_mul_overflow(a, b, result);
  case SIZE_MINIMUM: *result = a < b ? a : b; return true;
  case SIZE_MAXIMUM: *result = a > b ? a : b; return true;
  default: break;
  }
  if (b == 0 || (a == INT64_MIN && b == -1)) return false;
  bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
  *result = operation == SIZE_MODULO ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
  return true;
}

/* Whether `size` is `rest operation constant`. */
static bool split(const SizePool *pool, Size size, SizeOperation operation, Size *rest,
                  Size *constant) {
  if (size_is_constant(size)) return false;
  const SizeExpression *expression = expression_of(pool, size);
  if (expression->operation != operation || !size_is_constant(expression->right)) return false;
  *rest = expression->left;
  *constant = expression->right;
  return true;
}

static bool is_value(Size size, int64_t value) {
  return size_identical(size, size_constant(value));
}

/* All four commuting operations also associate: (x op c) op d is x op (c op d), and (x op c) op y
 * is (x op y) op c. Neither is used where the new inner operation would overflow. */
static bool move_constant_out(SizePool *pool, SizeOperation operation, Size a, Size b,
                              Size *result) {
  Size rest, constant;
  int64_t inner = 0;
  if (!split(pool, a, operation, &rest, &constant)) return false;
  Size joined = size_is_constant(b) ? constant : rest;
  Size outer = size_is_constant(b) ? rest : constant;
  if (!compute(operation, joined.hint, b.hint, &inner)) return false;
  *result = size_apply(pool, operation, size_apply(pool, operation, joined, b), outer);
  return true;
}

/* (x * c) // d is x * (c / d), and (x * c) mod d is 0, where d divides c. */
static bool divide_exactly(SizePool *pool, Size a, Size b, Size *quotient) {
  Size rest, factor;
  if (is_value(b, 1)) {
    *quotient = a;
    return true;
  }
  if (!size_is_constant(b) || b.hint <= 0 || !split(pool, a, SIZE_MULTIPLY, &rest, &factor) ||
      factor.hint % b.hint != 0) {
    return false;
  }
  *quotient = size_multiply(pool, rest, size_constant(factor.hint / b.hint));
  return true;
}

static bool fold(SizePool *pool, SizeOperation operation, Size a, Size b, Size *result) {
  if (OPERATIONS[operation].commutes && (move_constant_out(pool, operation, a, b, result) ||
                                         move_constant_out(pool, operation, b, a, result))) {
    return true;
  }
  switch (operation) {
  case SIZE_ADD: *result = a; return is_value(b, 0);
  case SIZE_SUBTRACT:
    if (size_is_constant(b) && b.hint != INT64_MIN) {
      *result = size_add(pool, a, size_constant(-b.hint));
      return true;
    }
    *result = size_constant(0);
    return size_identical(a, b);
  case SIZE_MULTIPLY: *result = is_value(b, 0) ? b : a; return is_value(b, 0) || is_value(b, 1);
  case SIZE_FLOOR_DIVIDE: return divide_exactly(pool, a, b, result);
  case SIZE_MODULO:
    if (!divide_exactly(pool, a, b, result)) return false;
    *result = size_constant(0);
    return true;
  default: *result = a; return size_identical(a, b);
  }
}

static bool goes_right(const SizePool *pool, Size a, Size b) {
  return size_is_constant(a) || (!size_is_constant(b) && hash_of(pool, a) > hash_of(pool, b));
}

Size size_apply(SizePool *pool, SizeOperation operation, Size a, Size b) {
  int64_t hint = 0;
  if (!compute(operation, a.hint, b.hint, &hint)) {
    pool->failed = true;
    return size_constant(0);
  }
  if (size_is_constant(a) && size_is_constant(b)) return size_constant(hint);
  bool swaps = OPERATIONS[operation].commutes && goes_right(pool, a, b);
  Size left = swaps ? b : a;
  Size right = swaps ? a : b;
  Size folded;
  if (fold(pool, operation, left, right, &folded)) return folded;
  return intern(pool, operation, left, right, hint);
}

Size size_symbol(SizePool *pool, int64_t hint) {
  return intern(pool, SIZE_SYMBOL, size_constant(pool->symbol_count++), size_constant(hint), hint);
}

Size size_add(SizePool *pool, Size a, Size b) { return size_apply(pool, SIZE_ADD, a, b); }
Size size_subtract(SizePool *pool, Size a, Size b) { return size_apply(pool, SIZE_SUBTRACT, a, b); }
Size size_multiply(SizePool *pool, Size a, Size b) { return size_apply(pool, SIZE_MULTIPLY, a, b); }
Size size_floor_divide(SizePool *pool, Size a, Size b) {
  return size_apply(pool, SIZE_FLOOR_DIVIDE, a, b);
}
Size size_modulo(SizePool *pool, Size a, Size b) { return size_apply(pool, SIZE_MODULO, a, b); }
Size size_minimum(SizePool *pool, Size a, Size b) { return size_apply(pool, SIZE_MINIMUM, a, b); }
Size size_maximum(SizePool *pool, Size a, Size b) { return size_apply(pool, SIZE_MAXIMUM, a, b); }

Size size_product(SizePool *pool, const Size *sizes, int count) {
  Size product = size_constant(1);
  for (int i = 0; i < count; i++) product = size_multiply(pool, product, sizes[i]);
  return product;
}

void size_row_major(SizePool *pool, const Size *sizes, int rank, Size *strides) {
  for (int d = rank - 1; d >= 0; d--) {
    strides[d] =
        d == rank - 1 ? size_constant(1) : size_multiply(pool, strides[d + 1], sizes[d + 1]);
  }
}

bool size_equal(SizePool *pool, Size a, Size b) {
  SizeRelation relation = a.hint == b.hint ? RELATION_EQUAL : RELATION_NOT_EQUAL;
  bool swaps = goes_right(pool, a, b);
  assume(pool, relation, swaps ? b : a, swaps ? a : b);
  return a.hint == b.hint;
}

bool size_less(SizePool *pool, Size a, Size b) {
  if (a.hint < b.hint) {
    assume(pool, RELATION_LESS, a, b);
  } else {
    assume(pool, RELATION_LESS_EQUAL, b, a);
  }
  return a.hint < b.hint;
}

int64_t size_pin(SizePool *pool, Size size) {
  assume(pool, RELATION_EQUAL, size, size_constant(size.hint));
  return size.hint;
}

int32_t size_symbol_number(const SizePool *pool, Size size) {
  bool is_symbol = !size_is_constant(size) && expression_of(pool, size)->operation == SIZE_SYMBOL;
  return is_symbol ? (int32_t)expression_of(pool, size)->left.hint : SIZE_NOT_A_SYMBOL;
}

SizeAssumption condition_negate(SizeAssumption condition) {
  Size a = condition.left, b = condition.right;
  switch (condition.relation) {
  case RELATION_EQUAL: return (SizeAssumption){RELATION_NOT_EQUAL, a, b};
  case RELATION_NOT_EQUAL: return (SizeAssumption){RELATION_EQUAL, a, b};
  case RELATION_LESS: return (SizeAssumption){RELATION_LESS_EQUAL, b, a};
  default: return (SizeAssumption){RELATION_LESS, b, a};
  }
}

bool condition_compare(SizeRelation relation, int64_t left, int64_t right) {
  switch (relation) {
  case RELATION_EQUAL: return left == right;
  case RELATION_NOT_EQUAL: return left != right;
  case RELATION_LESS: return left < right;
  default: return left <= right;
  }
}

void size_visit_symbols(const SizePool *pool, Size size,
                        void (*visit)(int32_t symbol, void *context), void *context) {
  if (size_is_constant(size)) return;
  SizeExpression expression = *expression_of(pool, size); /* `visit` may grow the pool */
  if (expression.operation == SIZE_SYMBOL) {
    visit((int32_t)expression.left.hint, context);
    return;
  }
  size_visit_symbols(pool, expression.left, visit, context);
  size_visit_symbols(pool, expression.right, visit, context);
}

static bool is_refuted(const SizeAssumption *assumption, const int64_t *values) {
  int64_t left = size_value(assumption->left, values);
  int64_t right = size_value(assumption->right, values);
  return left != SIZE_UNKNOWN && right != SIZE_UNKNOWN &&
         !condition_compare(assumption->relation, left, right);
}

const SizeAssumption *size_pool_evaluate(const SizePool *pool, const int64_t *symbols,
                                         int64_t *values) {
  for (uint32_t i = 0; i < pool->expressions.count; i++) {
    const SizeExpression *expression = &pool->expressions.items[i];
    int64_t left = size_value(expression->left, values);
    int64_t right = size_value(expression->right, values);
    if (expression->operation == SIZE_SYMBOL) {
      values[i] = symbols[left];
    } else if (left == SIZE_UNKNOWN || right == SIZE_UNKNOWN ||
               !compute(expression->operation, left, right, &values[i])) {
      values[i] = SIZE_UNKNOWN;
    }
  }
  for (uint32_t i = 0; i < pool->assumptions.count; i++) {
    if (is_refuted(&pool->assumptions.items[i], values)) return &pool->assumptions.items[i];
  }
  return NULL;
}

int64_t size_evaluate(const SizePool *pool, Size size, const int64_t *symbols) {
  if (size_is_constant(size)) return size.hint;
  const SizeExpression *expression = expression_of(pool, size);
  if (expression->operation == SIZE_SYMBOL) return symbols[expression->left.hint];
  int64_t left = size_evaluate(pool, expression->left, symbols);
  int64_t right = size_evaluate(pool, expression->right, symbols);
  int64_t value = 0;
  bool is_known = left != SIZE_UNKNOWN && right != SIZE_UNKNOWN &&
                  compute(expression->operation, left, right, &value);
  return is_known ? value : SIZE_UNKNOWN;
}

void size_print(const SizePool *pool, Size size, Text *text) {
  if (size_is_constant(size)) {
    text_append(text, "%" PRId64, size.hint);
    return;
  }
  const SizeExpression *expression = expression_of(pool, size);
  if (expression->operation == SIZE_SYMBOL) {
    text_append(text, "s%" PRId64, expression->left.hint);
    return;
  }
  text_append(text, "(");
  size_print(pool, expression->left, text);
  text_append(text, " %s ", size_operation_spelling(expression->operation));
  size_print(pool, expression->right, text);
  text_append(text, ")");
}

void size_pool_release(SizePool *pool) {
  ARRAY_RELEASE(&pool->expressions);
  ARRAY_RELEASE(&pool->assumptions);
  map_release(&pool->interned);
  *pool = (SizePool){0};
}
