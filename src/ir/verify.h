/* Checks that a graph is well formed: its bookkeeping, the order of definitions and uses, each
 * node's signature, and the type rule of every primitive. No primitive of a graph that passes can
 * address an element outside its operands, except through indices that it checks as it runs. */
#ifndef STATOR_IR_VERIFY_H
#define STATOR_IR_VERIFY_H

#include "ir/graph.h"

/* STATUS_INVALID, with the first node at fault and the rule that it breaks. Linear in the graph. */
Status graph_verify(const Graph *graph, Error *error);

#endif
