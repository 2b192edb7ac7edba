/* Whether types, arguments and graphs have the same structure. Numbers are compared by their bits,
 * so 0.0 is not -0.0 and NaN is NaN, and sizes by their expressions, which assumes nothing. */
#ifndef STATOR_IR_COMPARE_H
#define STATOR_IR_COMPARE_H

#include "ir/graph.h"

bool types_have_same_sizes(const Type *a, const Type *b);
bool types_are_same(const Type *a, const Type *b);

uint64_t arguments_hash(uint64_t hash, const Argument *arguments, size_t count);
bool arguments_are_same(const Argument *a, const Argument *b, size_t count);

/* Sources, origins and alias sets do not count. The pools must number their expressions alike. */
uint64_t graph_hash(const Graph *graph);
bool graphs_are_same(const Graph *a, const Graph *b);

#endif
