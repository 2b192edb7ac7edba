#include "base/balance.h"

#include <math.h>

#include "base/clock.h"

/* A shorter lap says more about caches than about cores. */
static const double SHORTEST_LAP_SECONDS = 15e-6;

/* The shares follow a change of speed in about this time. */
static const double RESPONSE_SECONDS = 2e-3;

/* One lap claims at most this factor, since its worker may have been interrupted. */
static const double LARGEST_CORRECTION = 1.4;

/* Of an even share, so that every worker goes on being timed. */
static const double SMALLEST_SHARE = 0.4;

void balance_prepare(Balance *balance, int workers) {
  if (balance->workers == workers) return;
  balance->workers = workers > MAX_BALANCED_WORKERS ? 0 : workers;
  for (int i = 0; i < balance->workers; i++) {
    balance->bounds[i + 1] = (float)(i + 1) / (float)workers;
  }
}

static bool follows_speed(const Balance *balance, int workers, int64_t tasks) {
  return balance && workers == balance->workers &&
         tasks >= (int64_t)BALANCED_TASKS_PER_WORKER * workers;
}

static int64_t boundary(const Balance *balance, int index, int64_t tasks) {
  if (index == balance->workers) return tasks;
  return (int64_t)((double)balance->bounds[index] * (double)tasks + 0.5);
}

Span balance_share(const Worker *worker, int workers, int64_t tasks) {
  int index = worker->index;
  if (workers == 1) return (Span){0, tasks};
  if (!follows_speed(worker->balance, workers, tasks))
    return (Span){tasks * index / workers, tasks * (index + 1) / workers};
  return (Span){boundary(worker->balance, index, tasks),
                boundary(worker->balance, index + 1, tasks)};
}

Span balance_take_share(const Worker *worker, int workers, int64_t tasks) {
  Span share = balance_share(worker, workers, tasks);
  if (follows_speed(worker->balance, workers, tasks)) {
    double portion = (double)(share.end - share.begin) / (double)tasks;
    worker->balance->laps[worker->index] = (Lap){.portion = portion, .start = clock_now()};
  }
  return share;
}

void balance_end_lap(Balance *balance, int worker) {
  if (worker >= balance->workers) return;
  Lap *lap = &balance->laps[worker];
  lap->seconds = lap->start > 0 ? clock_now() - lap->start : 0;
  lap->start = 0;
}

void balance_update(Balance *balance, int worker) {
  if (worker >= balance->workers || balance->laps[worker].seconds < SHORTEST_LAP_SECONDS) return;
  double weights[MAX_BALANCED_WORKERS], all_speeds = 0, shortest = INFINITY, total = 0;
  for (int i = 0; i < balance->workers; i++) {
    const Lap *lap = &balance->laps[i];
    if (lap->seconds <= 0 || lap->portion <= 0) return;
    weights[i] = lap->portion / lap->seconds;
    all_speeds += weights[i];
    shortest = fmin(shortest, lap->seconds);
  }
  double trust = fmin(shortest / RESPONSE_SECONDS, 0.5);
  for (int i = 0; i < balance->workers; i++) {
    double old = balance->bounds[i + 1] - balance->bounds[i];
    double due = weights[i] / all_speeds;
    due = fmin(fmax(due, old / LARGEST_CORRECTION), old * LARGEST_CORRECTION);
    weights[i] = fmax(old + trust * (due - old), SMALLEST_SHARE / balance->workers);
    total += weights[i];
  }
  double sum = 0;
  for (int i = 0; i < balance->workers; i++) {
    sum += weights[i];
    balance->bounds[i + 1] = (float)(sum / total);
  }
}
