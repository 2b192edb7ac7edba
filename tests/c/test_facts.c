/* Normal forms, bounds and verdicts on random sizes, against plain evaluation. */
#include <stdlib.h>

#include "shape/facts.h"
#include "support/dice.h"
#include "support/expect.h"

enum { SYMBOLS = 3, GREATEST = 5, TRIALS = 3000, DEPTH = 3, MOST_EXPRESSIONS = 1 << 14 };

/* One expression, as it was written and in normal form. */
typedef struct Pair {
  Size plain, normal;
} Pair;

static Pair roll(SizeFacts *facts, Dice *dice, int depth) {
  if (depth == 0 || dice_one_in(dice, 5)) {
    Size leaf = dice_one_in(dice, 3)
                    ? size_constant(dice_between(dice, -3, 4))
                    : facts->symbols.items[dice_between(dice, 0, SYMBOLS - 1)].symbol;
    return (Pair){leaf, leaf};
  }
  Pair a = roll(facts, dice, depth - 1), b = roll(facts, dice, depth - 1);
  SizeOperation operation = (SizeOperation)dice_between(dice, SIZE_ADD, SIZE_MAXIMUM);
  if (b.plain.hint == 0 && (operation == SIZE_FLOOR_DIVIDE || operation == SIZE_MODULO)) return a;
  return (Pair){size_apply(facts->pool, operation, a.plain, b.plain),
                facts_apply(facts, operation, a.normal, b.normal)};
}

static SizeAssumption roll_condition(SizeFacts *facts, Dice *dice, int depth) {
  SizeRelation relation = (SizeRelation)dice_between(dice, 0, RELATION_COUNT - 1);
  Size left = roll(facts, dice, depth).normal;
  return (SizeAssumption){relation, left, roll(facts, dice, depth).normal};
}

static Verdict evaluate(SizeAssumption condition, const int64_t *values) {
  int64_t left = size_value(condition.left, values), right = size_value(condition.right, values);
  if (left == SIZE_UNKNOWN || right == SIZE_UNKNOWN) return VERDICT_OPEN;
  return condition_compare(condition.relation, left, right) ? VERDICT_TRUE : VERDICT_FALSE;
}

static bool try_seed(uint64_t seed, int *decided) {
  static int64_t values[MOST_EXPRESSIONS];
  SizePool pool = {0};
  SizeFacts facts = {.pool = &pool};
  Dice dice = {.seed = seed};
  for (int i = 0; i < SYMBOLS; i++)
    facts_add_symbol(&facts, 2 + i, (Bounds){0, i ? INT64_MAX : GREATEST});
  SizeAssumption known = roll_condition(&facts, &dice, 1);
  if (!condition_holds_at_hints(known)) known = condition_negate(known);
  facts_learn(&facts, known);
  Pair size = roll(&facts, &dice, DEPTH);
  SizeAssumption asked = roll_condition(&facts, &dice, 2);
  Verdict verdict = facts_decide(&facts, asked);
  Size indicator = facts_indicate(&facts, asked);
  Bounds bounds = facts_bounds(&facts, size.normal);
  *decided += verdict != VERDICT_OPEN;
  bool is_sound = !pool.failed && pool.expressions.count < MOST_EXPRESSIONS;
  for (int point = 0; is_sound && point < 6 * 6 * 6; point++) {
    size_pool_evaluate(&pool, (int64_t[]){point % 6, point / 6 % 6, point / 36}, values);
    if (evaluate(known, values) != VERDICT_TRUE) continue;
    int64_t value = size_value(size.plain, values);
    Verdict truth = evaluate(asked, values);
    is_sound =
        (value == SIZE_UNKNOWN || (value == size_value(size.normal, values) &&
                                   bounds.least <= value && value <= bounds.greatest)) &&
        (truth == VERDICT_OPEN || ((verdict == VERDICT_OPEN || verdict == truth) &&
                                   size_value(indicator, values) == (truth == VERDICT_TRUE)));
  }
  facts_release(&facts);
  size_pool_release(&pool);
  return is_sound;
}

static void test_what_views_need(void) {
  SizePool pool = {0};
  SizeFacts facts = {.pool = &pool};
  Size batch = facts_add_symbol(&facts, 2, (Bounds){0, INT64_MAX});
  Size length = facts_add_symbol(&facts, 3, (Bounds){0, 512});
  Size longer = facts_apply(&facts, SIZE_ADD, length, batch);
  Size rows = facts_apply(&facts, SIZE_MULTIPLY, batch, longer);
  Size all = facts_apply(&facts, SIZE_MULTIPLY, longer,
                         facts_apply(&facts, SIZE_MULTIPLY, size_constant(6), batch));
  EXPECT(size_identical(facts_apply(&facts, SIZE_FLOOR_DIVIDE, all, rows), size_constant(6)));
  EXPECT(size_identical(facts_apply(&facts, SIZE_SUBTRACT, longer, batch), length));
  EXPECT(size_identical(facts_apply(&facts, SIZE_MINIMUM, length, size_constant(512)), length));
  EXPECT(pool.assumptions.count == 0);
  facts_release(&facts);
  size_pool_release(&pool);
}

int main(int argc, char **argv) {
  long trials = argc > 1 ? strtol(argv[1], NULL, 10) : TRIALS;
  int decided = 0;
  test_what_views_need();
  for (long seed = 0; seed < trials; seed++)
    EXPECT_THAT(try_seed((uint64_t)seed, &decided), "seed %ld", seed);
  EXPECT(decided > trials / 10);
  return expect_summary();
}
