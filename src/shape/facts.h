/* What is known of the symbols of a pool, and what follows for its sizes. Nothing here looks at a
 * hint to answer, and nothing adds an assumption to the pool.
 *
 * A size that these functions give is in normal form: a sum of products with like terms collected,
 * whose factors are symbols, quotients, remainders, minima and maxima. Two such sizes that are
 * equal as polynomials are identical. */
#ifndef STATOR_SHAPE_FACTS_H
#define STATOR_SHAPE_FACTS_H

#include "shape/size.h"

/* Both ends are included. INT64_MIN and INT64_MAX stand for no bound. */
typedef struct Bounds {
  int64_t least, greatest;
} Bounds;

typedef struct SymbolFacts {
  Size symbol;
  Size stands_for; /* itself, until it is found to equal another size */
  Bounds range;
} SymbolFacts;

/* A zeroed one, given a pool with no symbols, is ready. Failure is the pool's. */
typedef struct SizeFacts {
  SizePool *pool;
  ARRAY(SymbolFacts) symbols; /* by number */
  ARRAY(SizeAssumption) known;
  bool has_replaced;
} SizeFacts;

typedef enum Verdict { VERDICT_FALSE, VERDICT_TRUE, VERDICT_OPEN } Verdict;

Size facts_add_symbol(SizeFacts *facts, int64_t hint, Bounds range);
void facts_release(SizeFacts *facts);

Size facts_apply(SizeFacts *facts, SizeOperation operation, Size a, Size b);
Size facts_normalize(SizeFacts *facts, Size size);
Bounds facts_bounds(const SizeFacts *facts, Size size);
Verdict facts_decide(SizeFacts *facts, SizeAssumption condition);

/* Takes a condition for true from now on. */
void facts_learn(SizeFacts *facts, SizeAssumption condition);
/* From now on a normal form has `size`, which does not mention the symbol, in its place. */
void facts_replace(SizeFacts *facts, int32_t symbol, Size size);

/* 1 where the condition holds, and 0 elsewhere. */
Size facts_indicate(SizeFacts *facts, SizeAssumption condition);

#endif
