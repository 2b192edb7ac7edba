/* Runs a scan, a sort or a scatter on the kernels of kernels/ordered.h, instead of the evaluator.
 */
#ifndef STATOR_RUNTIME_LINES_H
#define STATOR_RUNTIME_LINES_H

#include "base/team.h"
#include "ir/strided.h"

/* The most operands and results of such a node: those of a scatter. */
enum { LINES_MAX_PLACES = MAX_RANK + 3 };

bool lines_take(const Graph *graph, const Node *node);
/* Whether there are several lines, which workers may share. */
bool lines_are_independent(const Graph *graph, const Node *node);
double lines_nanoseconds(const Graph *graph, const Node *node); /* a guess, for one core */

/* Runs this worker's share. `places` are the operands, then the result; that of a scatter holds the
 * first operand already. */
Status lines_run(const Graph *graph, const Node *node, const Strided *places, const Worker *worker,
                 Error *error);

#endif
