/* Puts a graph from outside through all that a file's graph meets, for a sanitizer to watch. */
#ifndef STATOR_TESTS_TRIAL_H
#define STATOR_TESTS_TRIAL_H

#include "model/ndarray.h"
#include "runtime/executable.h"
#include "support/dice.h"

/* Parses, verifies, prints and compiles. If the graph is small it then runs at its recorded sizes
 * and at a few others, with a cap on the passes of its loops. Gives the first failure that is not a
 * cap's; STATUS_INTERNAL, whenever it comes, means a fault of ours. */
Status trial_of_graph(const char *text, Error *error);

/* Whether each plan, at the recorded sizes, is little enough work. */
bool trial_is_small(const Executable *executable);

enum { TRIAL_SIZINGS = 4 };
/* The value of a symbol in one of those sizings, the first of which is the recorded one. */
int64_t trial_resize(int64_t recorded, uint32_t symbol, int sizing);

/* Gives the array random elements in a block of just their span, for `memory_free`. False if it is
 * too large. */
bool trial_fill(Ndarray *array, Dice *dice);

#endif
