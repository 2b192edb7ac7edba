/* Tells the scheduler what the tuned kernels take, and puts a dense step in their terms. */
#ifndef STATOR_RUNTIME_TARGET_H
#define STATOR_RUNTIME_TARGET_H

#include "kernels/dense.h"
#include "schedule/plan.h"

extern const Target TUNED_TARGET;

/* False if a tensor has more dimensions than a problem can hold. */
bool target_describe(const Graph *graph, const Step *dense_step, DenseProblem *problem);

#endif
