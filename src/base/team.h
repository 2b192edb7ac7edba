/* Threads, through OpenMP, so that we share PyTorch's pool instead of fighting it for cores.
 * A plan enters one parallel region; its kernels are called by every worker of that region. */
#ifndef STATOR_BASE_TEAM_H
#define STATOR_BASE_TEAM_H

#include <stdint.h>

typedef struct Worker {
  int index; /* 0 is the calling thread */
  int count; /* may be below the number asked for */
  struct Team *team;
  struct Balance *balance; /* NULL for even shares */
} Worker;

/* Calls `work` once on each of at most `threads` workers. One thread enters no region. */
void team_run(int threads, void (*work)(const Worker *worker, void *context), void *context);

/* The size of team to plan for: OpenMP's setting, or the number of processors if that is 1. */
int team_usual_size(void);

int team_default_size(void); /* OpenMP's setting */

/* Returns once every worker has arrived; their earlier writes are then visible. */
void team_barrier(const Worker *worker);

typedef struct Span {
  int64_t begin, end;
} Span;

/* This worker's even share of [0, count). */
static inline Span team_share(const Worker *worker, int64_t count) {
  return (Span){count * worker->index / worker->count, count * (worker->index + 1) / worker->count};
}

#endif
