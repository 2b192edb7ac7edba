/* Seeded random graphs of primitives, for testing one way of running a graph against another.
 *
 * Every graph verifies, and runs without failing on the inputs of `graph_data_create`. Rounding is
 * never amplified without limit: a value that two correct implementations may round differently
 * is not compared, sorted or made an integer, and each output comes with a bound on its error. */
#ifndef STATOR_TESTS_RANDOM_GRAPH_H
#define STATOR_TESTS_RANDOM_GRAPH_H

#include "ir/graph.h"

enum { RANDOM_GRAPH_MAX_OUTPUTS = 8 };

typedef struct RandomGraphOptions {
  int steps;            /* each adds a few nodes */
  int64_t max_elements; /* of a value, roughly; at least 8 */
  bool with_dense;
  bool with_hosts;       /* "test.copy.default", whose result has its operand's elements */
  bool with_all_dtypes;  /* else only float32, int64 and bool */
  bool with_overwriting; /* an output may overwrite an input */
} RandomGraphOptions;

typedef struct RandomGraph {
  Graph *graph; /* for the caller to destroy */
  /* How far each output's elements may be from the evaluator's; 0 if they must be equal. */
  double tolerances[RANDOM_GRAPH_MAX_OUTPUTS];
} RandomGraph;

RandomGraph random_graph_create(uint64_t seed, const RandomGraphOptions *options);

#endif
