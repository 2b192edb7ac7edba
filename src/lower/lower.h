/* Decomposes ATen operators into primitives. */
#ifndef STATOR_LOWER_LOWER_H
#define STATOR_LOWER_LOWER_H

#include "ir/graph.h"

/* Creates a graph, derived from `captured`, with the same inputs and outputs and no ATen node. An
 * operator whose arguments have no decomposition becomes a host node, so coverage never limits
 * correctness. */
Status lower_graph(const Graph *captured, Graph **lowered, Error *error);

/* The same for a graph with no eager to fall back on. Where eager's answer is an accident of its
 * algorithm, such as its choice among ties, any right answer will do. */
Status lower_graph_alone(const Graph *captured, Graph **lowered, Error *error);

/* Whether a node of a captured graph only rearranges its first operand, which costs nothing. */
bool lower_is_view(const Graph *captured, const Node *node);

#endif
