/* Rewrites a lowered graph into a smaller one that gives the same results. */
#ifndef STATOR_SCHEDULE_SIMPLIFY_H
#define STATOR_SCHEDULE_SIMPLIFY_H

#include "ir/graph.h"

/* Creates a graph derived from `lowered`, with the same inputs and outputs, in linear time.
 *
 * In it exactly these values have strides, and they are eager's: inputs, outputs, and the operands
 * and results of host nodes. Where one value is wanted with two sets of strides, a `reshape` to the
 * same sizes carries the second. One value may be several outputs, or an input and an output.
 * Alias sets are not kept. Nodes that can fail stay in their order, unless they are known not to.
 */
Status simplify_graph(const Graph *lowered, Graph **simplified, Error *error);

#endif
