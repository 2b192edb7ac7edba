/* The maps between indices that views make, one affine function per dimension. Each is used with
 * the type whose indices it takes, which has constant sizes and at least one element. */
#ifndef STATOR_SCHEDULE_SIMPLIFY_INDEX_MAP_H
#define STATOR_SCHEDULE_SIMPLIFY_INDEX_MAP_H

#include "schedule/affine.h"

/* Takes an index of a view to one of the value beneath, whose rank is `count`. */
typedef struct IndexMap {
  int count;
  Affine rows[MAX_RANK];
} IndexMap;

Affine affine_index(const Type *type, int dimension);         /* the index along that dimension */
Affine affine_position(const Type *type);                     /* the position in row-major order */
Affine affine_add(Affine a, int64_t factor, const Affine *b); /* a + factor * b */
Affine affine_after(const Affine *outer, const IndexMap *inner);
Interval affine_range_over(const Affine *affine, const Type *type);

IndexMap index_map_identity(const Type *type);
/* From and to the lists of starts and of steps. Writing needs room for INDEX_MAP_MAX_ITEMS. */
enum { INDEX_MAP_MAX_ITEMS = MAX_RANK * (MAX_RANK + 1) };
IndexMap index_map_read(const Argument *starts_and_steps, const Type *view);
void index_map_write(const IndexMap *map, const Type *view, Argument *items,
                     Argument *starts_and_steps);

IndexMap index_map_after(const IndexMap *outer, const IndexMap *inner);
bool index_map_equal(const IndexMap *a, const IndexMap *b);
bool index_map_stays_inside(const IndexMap *map, const Type *view, const Type *whole);
/* Whether the view holds all of `whole` in row-major order, as a reshape does. */
bool index_map_keeps_order(const IndexMap *map, const Type *view, const Type *whole);
/* True only if it is one-to-one; false for some maps that are. */
bool index_map_is_one_to_one(const IndexMap *map, const Type *view);

/* `position` takes the indices of `view` to row-major positions in `middle`, and `beneath` takes
 * the indices of `middle` further. Finds one map that does both, if it can. */
bool index_map_through_positions(const Affine *position, const Type *view, const Type *middle,
                                 const IndexMap *beneath, IndexMap *map);

#endif
