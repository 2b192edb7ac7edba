/* The queue of builds and its thread. One lock guards the queue and is never held for long. A build
 * belongs to its caller, unless it is released while the thread has it: then the thread frees it.
 */
#include "emit/build.h"

#include "base/memory.h"
#include "emit/compiler.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

extern char **environ;

enum { NANOSECONDS = 1000000000 };

/* How long exit gives the thread to kill the compiler and remove its files. */
static const double TIDYING_SECONDS = 0.25;

typedef enum Stage {
  STAGE_DORMANT,
  STAGE_QUEUED,
  STAGE_WRITING,
  STAGE_COMPILING,
  STAGE_LOADED,
  STAGE_FAILED
} Stage;

struct Build {
  BuildRequest request;
  Arena arena;
  char **environment;
  Build *next, **link; /* `link` points at a dormant build, so that it leaves its list at once */
  _Atomic Stage stage; /* publishes the library and the symbol, or the error */
  atomic_bool is_cancelled;
  bool is_released;
  Library library;
  const void *symbol;
  Error error;
};

static struct {
  pthread_mutex_t lock;
  pthread_cond_t changed;
  Build *first; /* the thread's own build stays first until it ends */
  Build *dormant;
  bool has_thread, is_exiting;
  BuildTotals totals;
} queue = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static void lock(void) { pthread_mutex_lock(&queue.lock); }

static void unlock(void) { pthread_mutex_unlock(&queue.lock); }

static void destroy(Build *build) {
  if (build->library.handle) dlclose(build->library.handle);
  arena_release(&build->arena);
  memory_free(build);
}

/* ---- The thread ---- */

static Status compile(Build *build, const Text *source, bool is_worthwhile) {
  if (source->failed) return error_no_memory(&build->error);
  if (!is_worthwhile) return error_set(&build->error, STATUS_UNSUPPORTED, "nothing would gain");
  Compilation compilation = {source, build->request.set, build->request.cache_root,
                             build->environment, &build->is_cancelled};
  TRY(compiler_load(&compilation, &build->library, &build->error));
  build->symbol = dlsym(build->library.handle, BUILD_SYMBOL);
  if (build->symbol) return STATUS_OK;
  return error_set(&build->error, STATUS_UNSUPPORTED, "the library lacks " BUILD_SYMBOL);
}

static void count_outcome(const Build *build) {
  if (build->stage == STAGE_LOADED) {
    ++*(build->library.was_cached ? &queue.totals.cached : &queue.totals.compiled);
    return;
  }
  queue.totals.failed++;
  memcpy(queue.totals.last_failure, build->error.message, sizeof queue.totals.last_failure);
}

/* Is entered and left with the lock held. */
static void carry_out(Build *build) {
  build->stage = STAGE_WRITING;
  unlock();
  Text source = {0};
  bool is_worthwhile = build->request.write(&build->request, &source);
  lock();
  build->stage = STAGE_COMPILING;
  pthread_cond_broadcast(&queue.changed);
  unlock();
  Status status = compile(build, &source, is_worthwhile);
  text_release(&source);
  lock();
  queue.first = build->next;
  build->stage = status == STATUS_OK ? STAGE_LOADED : STAGE_FAILED;
  if (is_worthwhile && !build->is_cancelled) count_outcome(build);
  pthread_cond_broadcast(&queue.changed);
  if (build->is_released) {
    unlock();
    destroy(build);
    lock();
  }
}

static void *work(void *unused) {
  lock();
  while (queue.first && !queue.is_exiting) carry_out(queue.first);
  queue.has_thread = false;
  pthread_cond_broadcast(&queue.changed);
  unlock();
  return unused;
}

/* With the lock held. The thread blocks every signal, so that each goes where the host expects. */
static void ensure_thread(void) {
  if (queue.has_thread || !queue.first || queue.is_exiting) return;
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread = {0};
  queue.has_thread = pthread_create(&thread, NULL, work, NULL) == 0;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (queue.has_thread) pthread_detach(thread);
  for (; !queue.has_thread && queue.first; queue.first = queue.first->next) {
    error_set(&queue.first->error, STATUS_UNSUPPORTED, "cannot start a thread");
    queue.first->stage = STAGE_FAILED;
  }
}

/* ---- Exit and fork ---- */

static void cancel_at_exit(void) {
  lock();
  queue.is_exiting = true;
  if (queue.first) queue.first->is_cancelled = true;
  unlock();
  build_wait(TIDYING_SECONDS);
}

/* A child has no thread. It starts the builds again when it next starts or waits for one. */
static void recover_in_child(void) {
  queue.changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
  queue.has_thread = false;
  if (queue.first && queue.first->is_released) queue.first = queue.first->next;
  if (queue.first) queue.first->stage = STAGE_QUEUED;
  unlock();
}

static void register_handlers(void) {
  pthread_atfork(lock, unlock, recover_in_child);
  atexit(cancel_at_exit);
}

/* ---- The interface ---- */

static bool copy_surroundings(Build *build) {
  size_t count = 0;
  while (environ && environ[count]) count++;
  build->environment = ARENA_NEW(&build->arena, char *, count + 1);
  if (!build->environment) return false;
  for (size_t i = 0; i < count; i++) {
    build->environment[i] = arena_copy_string(&build->arena, environ[i]);
    if (!build->environment[i]) return false;
  }
  if (!build->request.cache_root) return true;
  build->request.cache_root = arena_copy_string(&build->arena, build->request.cache_root);
  return build->request.cache_root != NULL;
}

/* The link that points at `build`, or with NULL the one at the queue's end. */
static Build **link_to(const Build *build) {
  Build **link = &queue.first;
  while (*link != build) link = &(*link)->next;
  return link;
}

Build *build_create(const BuildRequest *request) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  Build *build = memory_allocate(sizeof *build);
  if (!build) return NULL;
  build->request = *request;
  pthread_once(&once, register_handlers);
  lock();
  build->next = queue.dormant;
  build->link = &queue.dormant;
  if (build->next) build->next->link = &build->next;
  queue.dormant = build;
  unlock();
  return build;
}

static void leave_dormant_list(Build *build) {
  *build->link = build->next;
  if (build->next) build->next->link = build->link;
  build->next = NULL;
}

static void enqueue(Build *build) {
  if (build->stage != STAGE_DORMANT) return;
  leave_dormant_list(build);
  if (copy_surroundings(build)) {
    *link_to(NULL) = build;
    build->stage = STAGE_QUEUED;
  } else {
    error_no_memory(&build->error);
    build->stage = STAGE_FAILED;
  }
}

void build_start(Build *build) {
  lock();
  enqueue(build);
  ensure_thread();
  unlock();
}

void build_start_all(void) {
  lock();
  while (queue.dormant) enqueue(queue.dormant);
  ensure_thread();
  unlock();
}

const void *build_result(const Build *build) {
  return build->stage == STAGE_LOADED ? build->symbol : NULL;
}

const char *build_failure(const Build *build) {
  return build->stage == STAGE_FAILED ? build->error.message : NULL;
}

void build_release(Build *build) {
  if (!build) return;
  lock();
  build->is_cancelled = true;
  while (build->stage == STAGE_WRITING) pthread_cond_wait(&queue.changed, &queue.lock);
  if (build->stage == STAGE_DORMANT) leave_dormant_list(build);
  if (build->stage == STAGE_QUEUED) *link_to(build) = build->next;
  bool thread_has_it = build->stage == STAGE_COMPILING;
  build->is_released = true;
  unlock();
  if (!thread_has_it) destroy(build);
}

bool build_wait(double seconds) {
  struct timespec deadline;
  clock_gettime(CLOCK_REALTIME, &deadline);
  int64_t nanoseconds = deadline.tv_nsec + (int64_t)(seconds * NANOSECONDS);
  deadline.tv_sec += nanoseconds / NANOSECONDS;
  deadline.tv_nsec = nanoseconds % NANOSECONDS;
  lock();
  ensure_thread();
  for (int late = 0; queue.has_thread && !late;) {
    late = pthread_cond_timedwait(&queue.changed, &queue.lock, &deadline);
  }
  bool is_idle = !queue.has_thread;
  unlock();
  return is_idle;
}

BuildTotals build_totals(void) {
  lock();
  BuildTotals totals = queue.totals;
  unlock();
  return totals;
}
