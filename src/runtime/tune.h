/* Chooses among the variants of each dense step by timing them on made-up operands. */
#ifndef STATOR_RUNTIME_TUNE_H
#define STATOR_RUNTIME_TUNE_H

#include "schedule/plan.h"

/* Sets each dense step's `variant`. A choice is kept under `cache_root`, unless that is NULL, and
 * is then made only once for a problem and a machine. One that cannot be timed keeps variant 0. */
void tune_plan(Plan *plan, const char *cache_root);

#endif
