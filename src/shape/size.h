/* Sizes, strides and offsets as integer expressions.
 *
 * A Size carries the value that it had in the recording (its hint), so every question about sizes
 * has an answer. An answer that rests on a hint is noted as an assumption, which must hold for any
 * other values of the symbols. Constants need no pool entry and assume nothing. */
#ifndef STATOR_SHAPE_SIZE_H
#define STATOR_SHAPE_SIZE_H

#include <stdbool.h>
#include <stdint.h>

#include "base/array.h"
#include "base/map.h"
#include "base/text.h"

typedef struct Size {
  int64_t hint;
  uint32_t expression; /* index in the pool plus one; 0 for a constant */
} Size;

#define STATOR_SIZE_OPERATIONS(X) /* identifier, spelling, commutes */                             \
  X(ADD, "+", true)                                                                                \
  X(SUBTRACT, "-", false)                                                                          \
  X(MULTIPLY, "*", true)                                                                           \
  X(FLOOR_DIVIDE, "//", false)                                                                     \
  X(MODULO, "mod", false)                                                                          \
  X(MINIMUM, "min", true)                                                                          \
  X(MAXIMUM, "max", true)

typedef enum SizeOperation {
#define X(identifier, spelling, commutes) SIZE_##identifier,
  STATOR_SIZE_OPERATIONS(X)
#undef X
      SIZE_SYMBOL
} SizeOperation;

typedef struct SizeExpression {
  SizeOperation operation;
  Size left, right; /* of a symbol: two constants, its number and its hint */
  uint64_t hash;    /* of the structure alone, so it is the same in any pool */
} SizeExpression;

#define STATOR_SIZE_RELATIONS(X) /* identifier, spelling */                                        \
  X(EQUAL, "==")                                                                                   \
  X(NOT_EQUAL, "!=")                                                                               \
  X(LESS_EQUAL, "<=")                                                                              \
  X(LESS, "<")

typedef enum SizeRelation {
#define X(identifier, spelling) RELATION_##identifier,
  STATOR_SIZE_RELATIONS(X)
#undef X
      RELATION_COUNT
} SizeRelation;

typedef struct SizeAssumption {
  SizeRelation relation;
  Size left, right;
} SizeAssumption;

/* Owns expressions and assumptions. A zeroed pool is empty. */
typedef struct SizePool {
  ARRAY(SizeExpression) expressions;
  ARRAY(SizeAssumption) assumptions;
  Map interned;
  uint32_t symbol_count;
  bool failed;        /* sticky: memory ran out, a value overflowed, or a divisor was zero */
  bool out_of_memory; /* which of those it was */
} SizePool;

static inline Size size_constant(int64_t value) { return (Size){value, 0}; }
static inline bool size_is_constant(Size size) { return size.expression == 0; }
static inline bool size_identical(Size a, Size b) {
  return a.hint == b.hint && a.expression == b.expression;
}

Size size_symbol(SizePool *pool, int64_t hint);
Size size_apply(SizePool *pool, SizeOperation operation, Size a, Size b);
Size size_add(SizePool *pool, Size a, Size b);
Size size_subtract(SizePool *pool, Size a, Size b);
Size size_multiply(SizePool *pool, Size a, Size b);
Size size_floor_divide(SizePool *pool, Size a, Size b);
Size size_modulo(SizePool *pool, Size a, Size b); /* has the sign of b, as in Python */
Size size_minimum(SizePool *pool, Size a, Size b);
Size size_maximum(SizePool *pool, Size a, Size b);
Size size_product(SizePool *pool, const Size *sizes, int count);
void size_row_major(SizePool *pool, const Size *sizes, int rank, Size *strides);

/* These answer from the hints, and assume the answer. */
bool size_equal(SizePool *pool, Size a, Size b);
bool size_less(SizePool *pool, Size a, Size b);
int64_t size_pin(SizePool *pool, Size size);

enum { SIZE_NOT_A_SYMBOL = -1 };
#define SIZE_UNKNOWN INT64_MIN

int32_t size_symbol_number(const SizePool *pool, Size size); /* or SIZE_NOT_A_SYMBOL */

/* Fills `values`, one per expression, from `symbols`, one per symbol. What depends on an unknown
 * symbol, overflows or divides by zero is SIZE_UNKNOWN. Gives the first assumption that is known to
 * be false, or NULL. */
const SizeAssumption *size_pool_evaluate(const SizePool *pool, const int64_t *symbols,
                                         int64_t *values);
/* One size alone, by the same rules. */
int64_t size_evaluate(const SizePool *pool, Size size, const int64_t *symbols);
static inline int64_t size_value(Size size, const int64_t *values) {
  return size_is_constant(size) ? size.hint : values[size.expression - 1];
}

SizeAssumption condition_negate(SizeAssumption condition);
bool condition_compare(SizeRelation relation, int64_t left, int64_t right);
static inline bool condition_holds_at_hints(SizeAssumption condition) {
  return condition_compare(condition.relation, condition.left.hint, condition.right.hint);
}

/* Calls `visit` with the number of each symbol in a size, perhaps more than once. */
void size_visit_symbols(const SizePool *pool, Size size,
                        void (*visit)(int32_t symbol, void *context), void *context);

const char *size_operation_spelling(SizeOperation operation);
const char *size_relation_spelling(SizeRelation relation);

/* As `7`, `s0` or `((s0 * 2) + 1)`: every operation is infix and has its own parentheses. */
void size_print(const SizePool *pool, Size size, Text *text);
void size_pool_release(SizePool *pool);

#endif
