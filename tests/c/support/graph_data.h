/* The inputs and outputs of one run of a graph. Each has its eager strides and a heap block of just
 * its own size, so that a sanitizer sees any access beyond it. */
#ifndef STATOR_TESTS_GRAPH_DATA_H
#define STATOR_TESTS_GRAPH_DATA_H

#include "ir/element.h"
#include "ir/evaluate.h"
#include "support/dice.h"

enum { GRAPH_DATA_BOUND = 2 }; /* on the magnitude of an ordinary random real */

typedef struct GraphData {
  const Graph *graph;
  Strided *inputs;
  Strided *outputs; /* one that overwrites an input is that input's buffer */
} GraphData;

/* The same seed gives the same inputs. With `has_extremes` they include zeros of both signs,
 * infinities, NaN and the ends of the integers' ranges, which no tolerance allows for. */
GraphData graph_data_create(const Graph *graph, uint64_t seed, bool has_extremes);
void graph_data_release(GraphData *data);

/* Runs the evaluator, with a host that knows "test.copy.default". */
Status graph_data_evaluate(const GraphData *data, Error *error);

/* Whether the outputs agree within `tolerances`, one per output; if not, `difference` says where.
 * With NULL they must be equal, the signs of zeros too. Any NaN equals any other. */
bool graph_data_match(const GraphData *expected, const GraphData *actual, const double *tolerances,
                      Text *difference);

Element graph_data_element(Dice *dice, DType dtype); /* an ordinary random one */

#endif
