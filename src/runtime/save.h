/* Runs a `save` step, which keeps the part of an input that is about to be overwritten in place. */
#ifndef STATOR_RUNTIME_SAVE_H
#define STATOR_RUNTIME_SAVE_H

#include "ir/strided.h"
#include "runtime/journal.h"
#include "schedule/plan.h"

/* `places` are the step's. With `restores`, it puts back what it kept. Otherwise it also tells the
 * journal, unless that is NULL. */
void save_move(const Graph *graph, const Step *step, const Strided *places, bool restores,
               Journal *journal);

#endif
