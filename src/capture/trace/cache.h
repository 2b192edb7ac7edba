/* All that one compiled function has learnt. Segments are filed by site: the positions of the
 * frames that they start from. Paths through a program therefore meet again at every segment's end,
 * and a loop with a break in it reuses the same segments on each pass. The GIL guards it all. */
#ifndef STATOR_CAPTURE_TRACE_CACHE_H
#define STATOR_CAPTURE_TRACE_CACHE_H

#include "base/map.h"
#include "capture/trace/machine.h"

typedef struct Site {
  ARRAY(Segment *) segments; /* the one that last matched comes first */
  int recording_count;       /* of segments made, removed ones too */
  int wasted_count;          /* recordings in a row that could not be kept */
  bool is_closed;            /* to further recordings */
} Site;

/* A zeroed Cache is empty. */
typedef struct Cache {
  Map site_indices;
  ARRAY(Site) sites;
  Map changing;       /* the paths of numbers and strings that have been seen to change */
  Map changing_sizes; /* by the path of a tensor: see `tensor_guard_compare` */
  Map failed_regions; /* by location: how badly recording one has gone */
  Map avoided;        /* locations whose instruction makes something that a replay cannot rebuild */
  /* Guessing which way a branch on data goes has failed too often: such branches end segments. */
  bool ends_at_branches;
  const char *last_obstacle; /* so that it is reported once, not on every call */
} Cache;

/* The key of the site at which the machine stands. */
uint64_t cache_key(const Machine *machine);

/* Both are borrowed until Python code runs, which may reset the cache or add to it. */
Site *site_find(const Cache *cache, uint64_t key);
Site *site_open(Cache *cache, uint64_t key); /* adds it if absent; NULL without memory */

/* Both do nothing if the site is NULL or lacks the segment. Removing gives the caller its
 * reference. */
void site_promote(Site *site, Segment *segment);
bool site_remove(Site *site, const Segment *segment);

/* Remembers which sizes made a guard fail. False if it failed for another reason too. */
bool cache_note_changed_sizes(Cache *cache, const TensorGuard *guard, PyObject *tensor);

void cache_clear(Cache *cache);
int cache_traverse(const Cache *cache, visitproc visit, void *arg);

#endif
