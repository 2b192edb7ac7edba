/* Finds attention that is written out as two products around a softmax. */
#ifndef STATOR_SCHEDULE_ATTENTION_H
#define STATOR_SCHEDULE_ATTENTION_H

#include "ir/graph.h"

/* Creates a graph derived from `simplified` that uses the `attention` primitive instead, and is to
 * be simplified again. Gives NULL if there is nothing to find. */
Status attention_recognize(const Graph *simplified, Graph **rewritten, Error *error);

#endif
