/* Whether a graph with symbols, at some of their values, is a graph that was recorded there. */
#ifndef STATOR_MODEL_AGREEMENT_H
#define STATOR_MODEL_AGREEMENT_H

#include "ir/graph.h"

/* Creates a derived graph in which each size is a constant, unless it depends on a symbol whose
 * value is SIZE_UNKNOWN. It is to be destroyed whether this succeeds or not. */
Status graph_fix_sizes(const Graph *general, const int64_t *symbols, Graph **fixed, Error *error);

/* `symbols` are those of `general`, with SIZE_UNKNOWN for the ones that data defines. Both graphs
 * are verified, and take the same inputs. They agree if, once simplified, they compute their
 * outputs by the same operators; two that compute the same in other ways do not. */
Status graphs_agree(const Graph *general, const int64_t *symbols, const Graph *special, bool *agree,
                    Error *error);

#endif
