/* Takes the work that depends only on frozen inputs out of a simplified graph. */
#ifndef STATOR_SCHEDULE_HOIST_H
#define STATOR_SCHEDULE_HOIST_H

#include "ir/graph.h"

/* Both graphs have the original's inputs, then one more for each value that was hoisted. */
typedef struct Hoisted {
  Graph *once; /* overwrites those further inputs */
  Graph *rest; /* reads them, and has the original's outputs */
} Hoisted;

/* `is_frozen` has an entry per input, and `is_read` is set for those that `once` reads. The graphs
 * are the caller's even if this fails. */
Status hoist_frozen(const Graph *simplified, const bool *is_frozen, bool *is_read, Hoisted *hoisted,
                    Error *error);

#endif
