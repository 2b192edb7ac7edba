/* The text form of a graph, specified in docs/graph.md. Parsing what was printed gives the same
 * graph, bit for bit. */
#ifndef STATOR_IR_FORMAT_H
#define STATOR_IR_FORMAT_H

#include "base/text.h"
#include "ir/graph.h"

void graph_print(const Graph *graph, Text *text);
/* Parts of that, with no newline: `float32[2, 3]{3, 1}` and `%2: float32[2] = add(%0, %1)`. */
void graph_print_type(const Graph *graph, const Type *type, Text *text);
void graph_print_node(const Graph *graph, NodeId node, Text *text);

/* Creates a graph. Malformed text is STATUS_INVALID, with its line and column. This checks syntax
 * and names only, so text from outside needs `graph_verify` as well. */
Status graph_parse(const char *text, Graph **graph, Error *error);

#endif
