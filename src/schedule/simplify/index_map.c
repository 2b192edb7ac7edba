/* The algebra of index maps. Nothing here overflows: the maps of a verified graph stay inside their
 * operands, so every start, and every step times its size, is bounded by the size of a tensor. */
#include "schedule/simplify/index_map.h"

#include <string.h>

Affine affine_index(const Type *type, int dimension) {
  Affine index = {0};
  index.steps[dimension] = type->sizes[dimension].hint > 1;
  return index;
}

Affine affine_position(const Type *type) {
  Extents shape = extents_of(type);
  return affine_row_major(&shape);
}

Affine affine_add(Affine a, int64_t factor, const Affine *b) {
  a.offset += factor * b->offset;
  for (int d = 0; d < MAX_RANK; d++) a.steps[d] += factor * b->steps[d];
  return a;
}

Affine affine_after(const Affine *outer, const IndexMap *inner) {
  Affine composed = {.offset = outer->offset};
  for (int d = 0; d < inner->count; d++) {
    if (outer->steps[d] != 0) composed = affine_add(composed, outer->steps[d], &inner->rows[d]);
  }
  return composed;
}

Interval affine_range_over(const Affine *affine, const Type *type) {
  Extents shape = extents_of(type);
  return affine_bounds(affine, &shape);
}

IndexMap index_map_identity(const Type *type) {
  IndexMap map = {.count = type->rank};
  for (int d = 0; d < type->rank; d++) map.rows[d] = affine_index(type, d);
  return map;
}

IndexMap index_map_read(const Argument *starts_and_steps, const Type *view) {
  IndexMap map = {.count = (int)starts_and_steps[0].count};
  for (int d = 0; d < map.count; d++) {
    map.rows[d].offset = starts_and_steps[0].items[d].integer.hint;
    for (int k = 0; k < view->rank; k++) {
      if (view->sizes[k].hint == 1) continue;
      map.rows[d].steps[k] = starts_and_steps[1].items[d * view->rank + k].integer.hint;
    }
  }
  return map;
}

void index_map_write(const IndexMap *map, const Type *view, Argument *items,
                     Argument *starts_and_steps) {
  Argument *steps = items + map->count;
  for (int d = 0; d < map->count; d++) {
    items[d] = argument_integer(map->rows[d].offset);
    for (int k = 0; k < view->rank; k++) {
      steps[d * view->rank + k] = argument_integer(map->rows[d].steps[k]);
    }
  }
  starts_and_steps[0] = argument_list(items, (uint32_t)map->count);
  starts_and_steps[1] = argument_list(steps, (uint32_t)(map->count * view->rank));
}

IndexMap index_map_after(const IndexMap *outer, const IndexMap *inner) {
  IndexMap map = {.count = outer->count};
  for (int d = 0; d < map.count; d++) map.rows[d] = affine_after(&outer->rows[d], inner);
  return map;
}

bool index_map_equal(const IndexMap *a, const IndexMap *b) {
  return a->count == b->count && memcmp(a->rows, b->rows, (size_t)a->count * sizeof(Affine)) == 0;
}

bool index_map_stays_inside(const IndexMap *map, const Type *view, const Type *whole) {
  for (int d = 0; d < map->count; d++) {
    Interval range = affine_range_over(&map->rows[d], view);
    if (range.lowest < 0 || range.highest >= whole->sizes[d].hint) return false;
  }
  return true;
}

bool index_map_keeps_order(const IndexMap *map, const Type *view, const Type *whole) {
  if (type_element_count(view) != type_element_count(whole)) return false;
  Affine in_whole = affine_position(whole);
  Affine reached = affine_after(&in_whole, map);
  Affine in_view = affine_position(view);
  return affine_same(&reached, &in_view);
}

/* It is if each dimension can be read back from a row in which it alone moves. */
bool index_map_is_one_to_one(const IndexMap *map, const Type *view) {
  for (int k = 0; k < view->rank; k++) {
    bool is_told = view->sizes[k].hint == 1;
    for (int d = 0; d < map->count && !is_told; d++) {
      Affine others = map->rows[d];
      others.steps[k] = 0;
      is_told = map->rows[d].steps[k] != 0 && !affine_moving(&others);
    }
    if (!is_told) return false;
  }
  return true;
}

bool index_map_through_positions(const Affine *position, const Type *view, const Type *middle,
                                 const IndexMap *beneath, IndexMap *map) {
  Extents loops = extents_of(view);
  Extents shape = extents_of(middle);
  IndexMap found = {.count = beneath->count};
  for (int d = 0; d < found.count; d++) {
    if (!affine_compose(&loops, position, &shape, &beneath->rows[d], &found.rows[d], NULL))
      return false;
  }
  *map = found;
  return true;
}
