/* Index arithmetic. Loop nests and tensor shapes are both Extents; positions, coordinates and
 * addresses are all Affine functions over them, so one composition serves views, loads and stores.
 */
#ifndef STATOR_SCHEDULE_AFFINE_H
#define STATOR_SCHEDULE_AFFINE_H

#include "ir/graph.h"

enum { MAX_LOOPS = 16, NO_LOOP = -1 };

typedef uint32_t LoopSet; /* one bit per loop */

typedef struct Extents {
  int count;
  int64_t sizes[MAX_LOOPS];
} Extents;

/* offset + the sum of steps[k] * counter k. The step of a loop that has size 1, or none, is 0. */
typedef struct Affine {
  int64_t offset;
  int64_t steps[MAX_LOOPS];
} Affine;

/* Replacing `loop` by two, of which the inner has `inner_size`. */
typedef struct Split {
  int loop;
  int64_t inner_size;
} Split;

typedef struct Interval {
  int64_t lowest, highest; /* both included */
} Interval;

static inline LoopSet loop_bit(int loop) {
  return (LoopSet)1 << (unsigned)loop % (8 * sizeof(LoopSet));
}

Extents extents_of(const Type *type);
LoopSet extents_moving(const Extents *extents); /* those whose size is not 1 */
int64_t extents_volume(const Extents *extents, LoopSet loops);
int64_t extents_total(const Extents *extents);

Affine affine_row_major(const Extents *shape);
Affine affine_eager(const Type *type); /* row-major if the type has no strides */
/* Dense, with the dimensions in `order` from the outermost to the innermost. */
Affine affine_ordered(const Extents *shape, const int *order);
/* What the `starts` and `steps` of a reindex or an update select from `layout`, over `shape`. */
Affine affine_reindex(const Affine *layout, const Argument *starts, const Argument *steps,
                      const Extents *shape);

bool affine_same(const Affine *a, const Affine *b);
LoopSet affine_moving(const Affine *affine);
Interval affine_bounds(const Affine *affine, const Extents *loops);
/* Lists the loops that move `affine`, from the longest step to the shortest, and counts them. */
int affine_order(const Affine *affine, int *order);
/* Whether those loops take each value in [0, count) exactly once, with rising steps. */
bool affine_covers(const Affine *affine, const Extents *loops, int64_t count);

/* Given a row-major `position` in `shape` as a function of `loops`, and a `layout` over the
 * dimensions of `shape`, gives the layout as a function of the loops. False if that is not affine;
 * `split`, unless NULL, then names a split that helps, or NO_LOOP. */
bool affine_compose(const Extents *loops, const Affine *position, const Extents *shape,
                    const Affine *layout, Affine *result, Split *split);
/* The same elements of `layout` over `shape`, seen with the sizes `reshaped`. */
bool affine_reshape(const Extents *shape, const Affine *layout, const Extents *reshaped,
                    Affine *result);

#endif
