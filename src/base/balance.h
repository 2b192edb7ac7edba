/* Shares of work in proportion to each worker's recent speed.
 *
 * Cores are seldom equal: one has a busy sibling or another tenant, or is of a slower kind, and for
 * long stretches runs a matmul at 60% of the other's speed. Even shares would have all wait for
 * it. Shares stay contiguous and known in advance, which stealing would not allow, so operands are
 * packed once and the next step's are prefetched. No result may depend on where the shares meet. */
#ifndef STATOR_BASE_BALANCE_H
#define STATOR_BASE_BALANCE_H

#include <stdalign.h>

#include "base/memory.h"
#include "base/team.h"

/* A larger team gets even shares. */
enum { MAX_BALANCED_WORKERS = 64 };

/* With fewer, rounding would cost more than balancing gains. */
enum { BALANCED_TASKS_PER_WORKER = 4 };

/* One worker's part in one step. */
typedef struct Lap {
  alignas(MEMORY_LINE_BYTES) double portion; /* of the step's work; 0 if it was not timed */
  double seconds;
  double start; /* 0 unless it is under way */
} Lap;

typedef struct Balance {
  int workers;                            /* that the weights are for, or 0 */
  float bounds[MAX_BALANCED_WORKERS + 1]; /* from 0 to 1; a worker's share lies between two */
  Lap laps[MAX_BALANCED_WORKERS];
} Balance;

/* Keeps the shares if they are for a team of this size. */
void balance_prepare(Balance *balance, int workers);

/* The share of [0, tasks) that falls to one of the first `workers` of a team. It holds until the
 * next barrier. */
Span balance_share(const Worker *worker, int workers, int64_t tasks);

/* The same, for tasks of about equal cost that the worker begins now and does until the barrier. */
Span balance_take_share(const Worker *worker, int workers, int64_t tasks);

void balance_end_lap(Balance *balance, int worker);

/* Moves the shares towards equal times. `worker` calls it while the others wait, their laps ended.
 */
void balance_update(Balance *balance, int worker);

#endif
