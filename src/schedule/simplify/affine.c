/* The algebra of index maps. Nothing here overflows: the maps of a verified graph stay inside their
 * operands, so every start, and every step times its size, is bounded by the size of a tensor. */
#include "schedule/simplify/affine.h"

#include <string.h>

Affine affine_index(const Type *type, int dimension) {
  Affine index = {0};
  index.steps[dimension] = type->sizes[dimension].hint > 1;
  return index;
}

Affine affine_position(const Type *type) {
  Affine position = {0};
  int64_t stride = 1;
  for (int d = type->rank - 1; d >= 0; d--) {
    position.steps[d] = type->sizes[d].hint > 1 ? stride : 0;
    stride *= type->sizes[d].hint;
  }
  return position;
}

Affine affine_add(Affine a, int64_t factor, const Affine *b) {
  a.start += factor * b->start;
  for (int d = 0; d < MAX_RANK; d++) a.steps[d] += factor * b->steps[d];
  return a;
}

Affine affine_after(const Affine *outer, const IndexMap *inner) {
  Affine composed = {.start = outer->start};
  for (int d = 0; d < inner->count; d++) {
    if (outer->steps[d] != 0) composed = affine_add(composed, outer->steps[d], &inner->rows[d]);
  }
  return composed;
}

bool affine_equal(const Affine *a, const Affine *b) { return memcmp(a, b, sizeof *a) == 0; }

bool affine_is_uniform(const Affine *affine) {
  return affine_equal(affine, &(Affine){.start = affine->start});
}

Range affine_range(const Affine *affine, const Type *type) {
  Range range = {affine->start, affine->start};
  for (int d = 0; d < type->rank; d++) {
    int64_t reach = affine->steps[d] * (type->sizes[d].hint - 1);
    *(reach < 0 ? &range.least : &range.greatest) += reach;
  }
  return range;
}

IndexMap index_map_identity(const Type *type) {
  IndexMap map = {.count = type->rank};
  for (int d = 0; d < type->rank; d++) map.rows[d] = affine_index(type, d);
  return map;
}

IndexMap index_map_read(const Argument *starts_and_steps, const Type *view) {
  IndexMap map = {.count = (int)starts_and_steps[0].count};
  for (int d = 0; d < map.count; d++) {
    map.rows[d].start = starts_and_steps[0].items[d].integer.hint;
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
    items[d] = argument_integer(map->rows[d].start);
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
    Range range = affine_range(&map->rows[d], view);
    if (range.least < 0 || range.greatest >= whole->sizes[d].hint) return false;
  }
  return true;
}

bool index_map_keeps_order(const IndexMap *map, const Type *view, const Type *whole) {
  if (type_element_count(view) != type_element_count(whole)) return false;
  Affine in_whole = affine_position(whole);
  Affine reached = affine_after(&in_whole, map);
  Affine in_view = affine_position(view);
  return affine_equal(&reached, &in_view);
}

/* It is if each dimension can be read back from a row in which it alone moves. */
bool index_map_is_one_to_one(const IndexMap *map, const Type *view) {
  for (int k = 0; k < view->rank; k++) {
    bool is_told = view->sizes[k].hint == 1;
    for (int d = 0; d < map->count && !is_told; d++) {
      Affine others = map->rows[d];
      others.steps[k] = 0;
      is_told = map->rows[d].steps[k] != 0 && affine_is_uniform(&others);
    }
    if (!is_told) return false;
  }
  return true;
}

bool index_map_moves_along(const IndexMap *map, int dimension) {
  for (int d = 0; d < map->count; d++) {
    if (map->rows[d].steps[dimension] != 0) return true;
  }
  return false;
}

/* Whether a step along `outer` is `inner_size` steps along `inner`. */
static bool continues(const IndexMap *map, int outer, int inner, int64_t inner_size) {
  for (int d = 0; d < map->count; d++) {
    if (map->rows[d].steps[outer] != map->rows[d].steps[inner] * inner_size) return false;
  }
  return true;
}

/* Takes the last digit, in base `radix`, off the start and each step. A negative step has negative
 * digits. */
static Affine take_digit(Affine *rest, int64_t radix) {
  Affine digit = {.start = rest->start % radix};
  rest->start /= radix;
  for (int k = 0; k < MAX_RANK; k++) {
    if (rest->steps[k] == 0) continue;
    digit.steps[k] = rest->steps[k] % radix;
    rest->steps[k] /= radix;
  }
  return digit;
}

/* A position is a number whose digits are the indices of `middle`; a run of dimensions that
 * `beneath` walks evenly is one digit. If no digit leaves its range then nothing ever carries, and
 * each digit is affine. */
bool index_map_through_positions(const Affine *position, const Type *view, const Type *middle,
                                 const IndexMap *beneath, IndexMap *map) {
  IndexMap digits = {.count = middle->rank};
  Affine rest = *position;
  for (int d = middle->rank - 1; d >= 0;) {
    int innermost = d;
    int64_t radix = middle->sizes[d--].hint;
    while (radix > 1 && d >= 0 &&
           (middle->sizes[d].hint == 1 || continues(beneath, d, innermost, radix))) {
      radix *= middle->sizes[d--].hint;
    }
    digits.rows[innermost] = take_digit(&rest, radix);
    Range range = affine_range(&digits.rows[innermost], view);
    if (range.least < 0 || range.greatest >= radix) return false;
  }
  *map = index_map_after(beneath, &digits);
  return true;
}
