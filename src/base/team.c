/* Parallel regions and their barrier.
 *
 * The barrier is our own because libgomp's makes a system call on every crossing. A waiter spins
 * for the usual short wait, then offers its core to whoever else is runnable (which, on a crowded
 * machine, is the worker that it waits for), and at last sleeps. */
#include "base/team.h"

#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/balance.h"
#include "base/memory.h"
#include "base/sanitizers.h"

#ifdef _OPENMP
#include <omp.h>
#else /* the sources that `stator emit-c` writes may be built without it */
static int omp_get_thread_num(void) { return 0; }
static int omp_get_num_threads(void) { return 1; }
static int omp_get_max_threads(void) { return 1; }
static int omp_get_num_procs(void) { return 1; }
#endif

enum { SPINS_BEFORE_YIELDING = 512, YIELDS_BEFORE_SLEEPING = 1024 };

typedef struct Team {
  alignas(MEMORY_LINE_BYTES) atomic_int arrivals;
  alignas(MEMORY_LINE_BYTES) atomic_uint round; /* how many barriers all have crossed */
  atomic_int sleepers;
  pthread_mutex_t mutex;
  pthread_cond_t round_ended;
  void (*work)(const Worker *worker, void *context);
  void *context;
  Balance *balance;
  char start, end; /* keys for the thread sanitizer */
} Team;

/* A child inherits libgomp's record of its parent's pool but not the threads, and would wait for
 * them for ever. PyTorch may have made that pool, so every child stays on one thread. */
static bool is_forked_child;

static void note_fork(void) { is_forked_child = true; }

__attribute__((constructor)) static void watch_for_forks(void) {
  if (pthread_atfork(NULL, NULL, note_fork) != 0) note_fork();
}

static void take_part(void *argument) {
  Team *team = argument;
  order_acquire(&team->start);
  Worker worker = {omp_get_thread_num(), omp_get_num_threads(), team, team->balance};
  team->work(&worker, team->context);
  balance_end_lap(team->balance, worker.index);
  order_release(&team->end);
}

/* OpenMP's library is not instrumented, so the sanitizer is told the two things that it promises:
 * the region follows all before it, and precedes all after it. Only the passing of `team` is
 * hidden. */
UNSEEN_BY_THREAD_SANITIZER static void enter_region(Team *team, int threads) {
  (void)threads; /* without OpenMP */
  order_release(&team->start);
#if defined(_OPENMP) && defined(__clang__) && defined(__linux__)
  /* Clang's directive needs LLVM's library. GCC's entry is in that and in GCC's own, so the link
   * can choose the one that PyTorch has loaded. */
  void GOMP_parallel(void (*body)(void *), void *argument, unsigned threads, unsigned flags);
  GOMP_parallel(take_part, team, (unsigned)threads, 0);
#else
#pragma omp parallel num_threads(threads)
  take_part(team);
#endif
  order_acquire(&team->end);
}

void team_run(int threads, void (*work)(const Worker *worker, void *context), void *context) {
  if (threads <= 1 || is_forked_child) {
    work(&(Worker){.index = 0, .count = 1}, context);
    return;
  }
  /* Each calling thread has a pool of its own, whose workers mostly stay on their cores. */
  static _Thread_local Balance balance;
  balance_prepare(&balance, threads);
  Team team = {.mutex = PTHREAD_MUTEX_INITIALIZER,
               .round_ended = PTHREAD_COND_INITIALIZER,
               .work = work,
               .context = context,
               .balance = &balance};
  enter_region(&team, threads);
  balance_update(&balance, 0);
  pthread_cond_destroy(&team.round_ended);
  pthread_mutex_destroy(&team.mutex);
}

int team_usual_size(void) {
  int threads = omp_get_max_threads();
  return threads > 1 ? threads : omp_get_num_procs();
}

int team_default_size(void) { return omp_get_max_threads(); }

static void relax(void) {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

static void wait_for_end(Team *team, unsigned round) {
  for (int turn = 0; turn < SPINS_BEFORE_YIELDING + YIELDS_BEFORE_SLEEPING; turn++) {
    if (atomic_load_explicit(&team->round, memory_order_acquire) != round) return;
    if (turn < SPINS_BEFORE_YIELDING) {
      relax();
    } else {
      sched_yield();
    }
  }
  /* Either this sees the new round or `end_round` sees this sleeper: both are sequentially
   * consistent. */
  pthread_mutex_lock(&team->mutex);
  atomic_fetch_add(&team->sleepers, 1);
  while (atomic_load(&team->round) == round) pthread_cond_wait(&team->round_ended, &team->mutex);
  atomic_fetch_sub(&team->sleepers, 1);
  pthread_mutex_unlock(&team->mutex);
}

static void end_round(Team *team) {
  atomic_store_explicit(&team->arrivals, 0, memory_order_relaxed);
  atomic_fetch_add(&team->round, 1);
  if (atomic_load(&team->sleepers) == 0) return;
  pthread_mutex_lock(&team->mutex);
  pthread_cond_broadcast(&team->round_ended);
  pthread_mutex_unlock(&team->mutex);
}

void team_barrier(const Worker *worker) {
  if (worker->count == 1) return;
  Team *team = worker->team;
  unsigned round = atomic_load_explicit(&team->round, memory_order_relaxed);
  balance_end_lap(worker->balance, worker->index);
  if (atomic_fetch_add_explicit(&team->arrivals, 1, memory_order_acq_rel) == worker->count - 1) {
    balance_update(worker->balance, worker->index);
    end_round(team);
  } else {
    wait_for_end(team, round);
  }
}
