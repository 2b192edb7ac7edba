/* The sizes of an ATen operator's results, as expressions in those of its arguments. */
#ifndef STATOR_IR_INFER_H
#define STATOR_IR_INFER_H

#include "ir/graph.h"
#include "shape/facts.h"

typedef struct Dimensions {
  int rank;
  Size sizes[MAX_RANK];
} Dimensions;

typedef struct InferredCall {
  const char *name;          /* without namespace and overload: "slice" */
  bool is_pointwise;         /* its results have the sizes to which its operands broadcast */
  const Argument *arguments; /* all of its schema's, with values of the graph */
  int argument_count;
} InferredCall;

bool infer_has_rule(const InferredCall *call);

/* `results` arrive as the constants that a real run gave, so the arguments are known to be valid at
 * their hints. What else they must satisfy at other sizes, or that the rule relies on, is added to
 * the assumptions of the graph's pool, which is also that of `facts`. False, with the results
 * unchanged, if no rule covers these arguments or its answer is not the real one. */
bool infer_sizes(const Graph *graph, SizeFacts *facts, const InferredCall *call,
                 Dimensions *results, int result_count);

#endif
