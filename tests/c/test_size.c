/* Folded expressions must be right for any values of their symbols, not just for the hints. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "ir/format.h"
#include "shape/size.h"
#include "support/dice.h"
#include "support/expect.h"

enum { SEED_COUNT = 3000, SYMBOL_COUNT = 3, STEP_COUNT = 9 };

/* Exact, since the numbers stay far below 2^53. NaN after a division by zero. */
static double compute(SizeOperation operation, double a, double b) {
  if (isnan(a + b) || fabs(a) > 1e7 || fabs(b) > 1e7) return NAN;
  switch (operation) {
  case SIZE_ADD: return a + b;
  case SIZE_SUBTRACT: return a - b;
  case SIZE_MULTIPLY: return a * b;
  case SIZE_FLOOR_DIVIDE: return b == 0 ? NAN : floor(a / b);
  case SIZE_MODULO: return b == 0 ? NAN : a - b * floor(a / b);
  case SIZE_MINIMUM: return fmin(a, b);
  default: return fmax(a, b);
  }
}

static double evaluate(const SizePool *pool, Size size, const double *symbols) {
  if (size_is_constant(size)) return (double)size.hint;
  const SizeExpression *expression = &pool->expressions.items[size.expression - 1];
  if (expression->operation == SIZE_SYMBOL) return symbols[expression->left.hint];
  return compute(expression->operation, evaluate(pool, expression->left, symbols),
                 evaluate(pool, expression->right, symbols));
}

static void expect_round_trip(const Graph *graph, uint64_t seed) {
  Text first = {0};
  Text second = {0};
  Graph *parsed = NULL;
  Error error;
  graph_print(graph, &first);
  if (graph_parse(text_string(&first), &parsed, &error) == STATUS_OK) graph_print(parsed, &second);
  EXPECT_THAT(strcmp(text_string(&first), text_string(&second)) == 0, "seed %" PRIu64 ":\n%s%s",
              seed, text_string(&first), text_string(&second));
  graph_destroy(parsed);
  text_release(&first);
  text_release(&second);
}

static void test_random_expressions(uint64_t seed) {
  Dice dice = {.seed = seed};
  Graph *graph = graph_create();
  SizePool *pool = graph->sizes;
  Size sizes[SYMBOL_COUNT + STEP_COUNT];
  double hints[SYMBOL_COUNT + STEP_COUNT];
  double others[SYMBOL_COUNT + STEP_COUNT]; /* under other values of the symbols */
  int count = 0;
  for (; count < SYMBOL_COUNT; count++) {
    sizes[count] = size_symbol(pool, dice_between(&dice, -3, 9));
    hints[count] = (double)sizes[count].hint;
    others[count] = (double)dice_between(&dice, -9, 9);
  }
  while (count < (int)COUNT_OF(sizes)) {
    SizeOperation operation = dice_below(&dice, SIZE_SYMBOL);
    int a = dice_below(&dice, count);
    int b = dice_below(&dice, count);
    if (dice_one_in(&dice, 3)) {
      sizes[count] = size_constant(dice_between(&dice, -2, 4));
      hints[count] = others[count] = (double)sizes[count].hint;
      count++;
      continue;
    }
    hints[count] = compute(operation, hints[a], hints[b]);
    others[count] = compute(operation, others[a], others[b]);
    if (isnan(hints[count])) continue;
    Size size = sizes[count] = size_apply(pool, operation, sizes[a], sizes[b]);
    double other = evaluate(pool, size, others);
    EXPECT_THAT((double)size.hint == hints[count] &&
                    (isnan(other + others[count]) || other == others[count]),
                "seed %" PRIu64, seed);
    size_less(pool, size, sizes[a]);
    size_equal(pool, sizes[b], size);
    count++;
  }
  EXPECT(!pool->failed);
  expect_round_trip(graph, seed);
  graph_destroy(graph);
}

static void test_folding(void) {
  SizePool pool = {0};
  Size x = size_symbol(&pool, 12);
  Size y = size_symbol(&pool, 12);
  Size four = size_constant(4);
  EXPECT(!size_identical(x, y));
  EXPECT(size_identical(size_add(&pool, x, y), size_add(&pool, y, x)));
  EXPECT(size_identical(size_subtract(&pool, size_add(&pool, four, x), four), x));
  EXPECT(size_identical(size_floor_divide(&pool, size_multiply(&pool, four, x), four), x));
  EXPECT(size_identical(size_modulo(&pool, size_multiply(&pool, x, four), size_constant(2)),
                        size_constant(0)));
  EXPECT(size_identical(size_product(&pool, (Size[]){x, four, y}, 3),
                        size_product(&pool, (Size[]){four, y, x}, 3)));
  EXPECT(size_identical(size_minimum(&pool, x, x), size_maximum(&pool, x, x)));
  EXPECT(pool.assumptions.count == 0);
  size_pool_release(&pool);
}

static void test_assumptions(void) {
  SizePool pool = {0};
  Size x = size_symbol(&pool, 12);
  EXPECT(size_equal(&pool, x, x) && size_less(&pool, size_constant(1), size_constant(2)));
  EXPECT(pool.assumptions.count == 0);
  EXPECT(size_equal(&pool, size_constant(12), x) && size_pin(&pool, x) == 12);
  EXPECT(pool.assumptions.count == 1 && pool.assumptions.items[0].relation == RELATION_EQUAL);
  EXPECT(!size_less(&pool, x, size_constant(5)));
  SizeAssumption last = pool.assumptions.items[1];
  EXPECT(last.relation == RELATION_LESS_EQUAL && last.left.hint == 5 &&
         size_identical(last.right, x));
  size_pool_release(&pool);
}

static void test_failures(void) {
  static const struct {
    SizeOperation operation;
    int64_t a, b;
  } CASES[] = {{SIZE_ADD, INT64_MAX, 1},           {SIZE_SUBTRACT, 0, INT64_MIN},
               {SIZE_MULTIPLY, INT64_MAX / 2, 3},  {SIZE_FLOOR_DIVIDE, 1, 0},
               {SIZE_FLOOR_DIVIDE, INT64_MIN, -1}, {SIZE_MODULO, 1, 0}};
  for (size_t i = 0; i < COUNT_OF(CASES); i++) {
    Graph *graph = graph_create();
    Error error;
    size_apply(graph->sizes, CASES[i].operation, size_symbol(graph->sizes, CASES[i].a),
               size_constant(CASES[i].b));
    EXPECT_THAT(graph_status(graph, &error) == STATUS_UNSUPPORTED, "case %zu", i);
    graph_destroy(graph);
  }
}

int main(void) {
  for (uint64_t seed = 0; seed < SEED_COUNT; seed++) test_random_expressions(seed);
  test_folding();
  test_assumptions();
  test_failures();
  return expect_summary();
}
