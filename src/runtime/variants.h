/* The executables of one part of an outline, one for each set of sizes that was met of late. */
#ifndef STATOR_RUNTIME_VARIANTS_H
#define STATOR_RUNTIME_VARIANTS_H

#include <pthread.h>
#include <stdatomic.h>

#include "runtime/executable.h"
#include "schedule/outline.h"

typedef struct Variant {
  Graph *graph;
  Executable *executable;
  bool calls_host, has_host_nodes;
  void *host_state; /* see Host.select */
  void (*_Atomic forget)(void *host_state);
  atomic_int references;
  int64_t parameters[];
} Variant;

typedef struct Variants {
  const Part *part;
  CompileOptions options;
  Variant *first; /* at the recorded sizes; it is never dropped */
  pthread_mutex_t mutex;
  ARRAY(Variant *) recent; /* the others, the latest first */
  atomic_long compile_count;
} Variants;

/* Compiles the part at its recorded sizes. To be released whether this succeeds or not. */
Status variants_create(Variants *variants, const Part *part, const int64_t *recorded,
                       const CompileOptions *options, Error *error);
void variants_release(Variants *variants);

/* Replaces `*held`, which is NULL or came from here, unless it has these parameters already. Many
 * threads may do so at once. */
Status variants_hold(Variants *variants, const int64_t *parameters, Variant **held, Error *error);
void variants_let_go(const Variants *variants, Variant *held); /* takes NULL */

#endif
