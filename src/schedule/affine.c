/* Index arithmetic: see affine.h. No shape that is composed with has a size of 0. */
#include "schedule/affine.h"

#include <stdlib.h>
#include <string.h>

Extents extents_of(const Type *type) {
  Extents shape = {.count = type->rank};
  for (int d = 0; d < type->rank; d++) shape.sizes[d] = type->sizes[d].hint;
  return shape;
}

LoopSet extents_moving(const Extents *extents) {
  LoopSet loops = 0;
  for (int k = 0; k < extents->count; k++) {
    if (extents->sizes[k] != 1) loops |= loop_bit(k);
  }
  return loops;
}

int64_t extents_volume(const Extents *extents, LoopSet loops) {
  int64_t volume = 1;
  for (int k = 0; k < extents->count; k++) {
    if (loops & loop_bit(k)) volume *= extents->sizes[k];
  }
  return volume;
}

int64_t extents_total(const Extents *extents) { return extents_volume(extents, ~(LoopSet)0); }

Affine affine_ordered(const Extents *shape, const int *order) {
  Affine layout = {0};
  int64_t stride = 1;
  for (int k = shape->count - 1; k >= 0; k--) {
    int d = order ? order[k] : k;
    if (shape->sizes[d] <= 1) continue;
    layout.steps[d] = stride;
    stride *= shape->sizes[d];
  }
  return layout;
}

Affine affine_row_major(const Extents *shape) { return affine_ordered(shape, NULL); }

Affine affine_eager(const Type *type) {
  Extents shape = extents_of(type);
  if (!type->strides) return affine_row_major(&shape);
  Affine layout = {0};
  for (int d = 0; d < type->rank; d++) {
    if (shape.sizes[d] > 1) layout.steps[d] = type->strides[d].hint;
  }
  return layout;
}

Affine affine_reindex(const Affine *layout, const Argument *starts, const Argument *steps,
                      const Extents *shape) {
  Affine result = {.offset = layout->offset};
  for (uint32_t d = 0; d < starts->count; d++) {
    result.offset += starts->items[d].integer.hint * layout->steps[d];
    const Argument *row = steps->items + (size_t)d * shape->count;
    for (int k = 0; k < shape->count; k++) {
      if (shape->sizes[k] > 1) result.steps[k] += row[k].integer.hint * layout->steps[d];
    }
  }
  return result;
}

bool affine_same(const Affine *a, const Affine *b) { return memcmp(a, b, sizeof *a) == 0; }

LoopSet affine_moving(const Affine *affine) {
  LoopSet loops = 0;
  for (int k = 0; k < MAX_LOOPS; k++) {
    if (affine->steps[k] != 0) loops |= loop_bit(k);
  }
  return loops;
}

Interval affine_bounds(const Affine *affine, const Extents *loops) {
  Interval range = {affine->offset, affine->offset};
  for (int k = 0; k < loops->count; k++) {
    int64_t reach = affine->steps[k] * (loops->sizes[k] - 1);
    *(reach < 0 ? &range.lowest : &range.highest) += reach;
  }
  return range;
}

int affine_order(const Affine *affine, int *order) {
  int count = 0;
  for (int k = 0; k < MAX_LOOPS; k++) {
    if (affine->steps[k] == 0) continue;
    int place = count++;
    for (; place > 0 && llabs(affine->steps[order[place - 1]]) < llabs(affine->steps[k]); place--) {
      order[place] = order[place - 1];
    }
    order[place] = k;
  }
  return count;
}

bool affine_covers(const Affine *affine, const Extents *loops, int64_t count) {
  int order[MAX_LOOPS];
  int64_t covered = 1;
  for (int k = affine_order(affine, order) - 1; k >= 0; k--) {
    if (affine->steps[order[k]] != covered) return false;
    covered *= loops->sizes[order[k]];
  }
  return affine->offset == 0 && covered == count;
}

/* Joins the neighbouring dimensions that `layout` walks with one stride, innermost first. */
static void merge_dimensions(const Extents *shape, const Affine *layout, Extents *runs,
                             int64_t *strides) {
  runs->count = 0;
  for (int d = shape->count - 1; d >= 0; d--) {
    if (shape->sizes[d] == 1) continue;
    int last = runs->count - 1;
    if (last >= 0 && layout->steps[d] == strides[last] * runs->sizes[last]) {
      runs->sizes[last] *= shape->sizes[d];
    } else {
      runs->sizes[runs->count] = shape->sizes[d];
      strides[runs->count++] = layout->steps[d];
    }
  }
}

/* A loop that wraps around a dimension a whole number of times can be split at the wrap. */
static Split find_split(const Extents *loops, const Affine *coordinate, int64_t size) {
  for (int k = 0; k < loops->count; k++) {
    int64_t step = llabs(coordinate->steps[k]);
    if (step == 0 || size % step != 0) continue;
    int64_t turn = size / step;
    if (turn > 1 && turn < loops->sizes[k] && loops->sizes[k] % turn == 0) return (Split){k, turn};
  }
  return (Split){.loop = NO_LOOP};
}

/* Each coordinate is guessed from the first step of each loop. If no guess ever leaves its
 * dimension, nothing carries into the next one, so the guesses are exact. */
bool affine_compose(const Extents *loops, const Affine *position, const Extents *shape,
                    const Affine *layout, Affine *result, Split *split) {
  Extents runs;
  int64_t strides[MAX_LOOPS];
  merge_dimensions(shape, layout, &runs, strides);
  Affine composed = {.offset = layout->offset};
  int64_t weight = 1;
  for (int d = 0; d < runs.count; d++) {
    int64_t size = runs.sizes[d];
    Affine coordinate = {.offset = position->offset / weight % size};
    composed.offset += coordinate.offset * strides[d];
    for (int k = 0; k < loops->count; k++) {
      if (position->steps[k] == 0) continue;
      int64_t next = (position->offset + position->steps[k]) / weight % size;
      coordinate.steps[k] = next - coordinate.offset;
      composed.steps[k] += coordinate.steps[k] * strides[d];
    }
    Interval range = affine_bounds(&coordinate, loops);
    if (range.lowest < 0 || range.highest >= size) {
      if (split) *split = find_split(loops, &coordinate, size);
      return false;
    }
    weight *= size;
  }
  *result = composed;
  return true;
}

bool affine_reshape(const Extents *shape, const Affine *layout, const Extents *reshaped,
                    Affine *result) {
  Affine position = affine_row_major(reshaped);
  return affine_compose(reshaped, &position, shape, layout, result, NULL);
}
