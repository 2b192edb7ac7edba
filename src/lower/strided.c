/* `as_strided` and `as_strided_scatter`, through which capture reads and writes views of a written
 * tensor. Their strides speak of eager's memory, which a plan need not have, so each is turned back
 * into index arithmetic on the operand's own dimensions. Only when that fails is eager's storage
 * built for real. */
#include "lower/rules.h"

typedef struct Layout {
  Shape shape, strides;
  Size offset;
} Layout;

static Layout eager_layout(Builder *b, const Type *type) {
  if (!type->strides) decline(b);
  Layout layout = {.shape = shape_from(type->sizes, type->rank)};
  layout.strides = shape_from(type->strides ? type->strides : type->sizes, type->rank);
  return layout;
}

static Layout requested_layout(Builder *b, int first) {
  Layout layout = {argument_shape(b, first), argument_shape(b, first + 1), fixed(0)};
  if (argument_given(b, first + 2)) layout.offset = argument_length(b, first + 2);
  if (layout.shape.rank != layout.strides.rank) decline(b);
  return layout;
}

/* The dimensions from the longest stride to the shortest. Those of size 1 stay where they are. */
static void memory_order(Builder *b, const Layout *layout, int *order) {
  for (int d = 0; d < layout->shape.rank; d++) order[d] = d;
  for (int i = 0; i < layout->shape.rank; i++) {
    if (is_one(b, layout->shape.sizes[order[i]])) continue;
    for (int j = i + 1; j < layout->shape.rank; j++) {
      if (is_one(b, layout->shape.sizes[order[j]])) continue;
      if (!below(b, layout->strides.sizes[order[i]], layout->strides.sizes[order[j]])) continue;
      int longer = order[j];
      order[j] = order[i];
      order[i] = longer;
    }
  }
}

/* One more than the distance from the first element to the last. */
static Size extent(Builder *b, const Layout *layout) {
  Size total = fixed(1);
  for (int d = 0; d < layout->shape.rank; d++) {
    Size last = minus(b, layout->shape.sizes[d], fixed(1));
    total = plus(b, total, times(b, last, layout->strides.sizes[d]));
  }
  return total;
}

/* True only if no two elements share an address: each stride clears all the shorter ones. */
static bool is_disjoint(Builder *b, const Layout *layout) {
  int order[MAX_RANK] = {0};
  memory_order(b, layout, order);
  Size reach = fixed(0);
  for (int i = layout->shape.rank - 1; i >= 0; i--) {
    Size size = layout->shape.sizes[order[i]];
    Size stride = layout->strides.sizes[order[i]];
    if (is_one(b, size)) continue;
    if (!below(b, reach, stride)) return false;
    reach = plus(b, reach, times(b, minus(b, size, fixed(1)), stride));
  }
  return true;
}

static bool is_dense(Builder *b, const Layout *layout) {
  return is_disjoint(b, layout) && same(b, extent(b, layout), shape_count(b, layout->shape));
}

static ValueId to_memory_order(Builder *b, ValueId x, const Layout *layout) {
  int order[MAX_RANK] = {0};
  memory_order(b, layout, order);
  return build_permute(b, x, order, layout->shape.rank);
}

/* The inverse, from any value with the same elements in that order. */
static ValueId from_memory_order(Builder *b, ValueId x, const Layout *layout) {
  int order[MAX_RANK] = {0};
  int inverse[MAX_RANK];
  memory_order(b, layout, order);
  Shape sorted = layout->shape;
  for (int i = 0; i < sorted.rank; i++) {
    sorted.sizes[i] = layout->shape.sizes[order[i]];
    inverse[order[i]] = i;
  }
  return build_permute(b, build_reshape(b, x, sorted), inverse, sorted.rank);
}

/* The layout in memory order, with neighbours that run into each other made one dimension. */
static Layout coalesced(Builder *b, const Layout *layout) {
  int order[MAX_RANK] = {0};
  memory_order(b, layout, order);
  Layout merged = {0};
  for (int i = 0; i < layout->shape.rank; i++) {
    Size size = layout->shape.sizes[order[i]];
    Size stride = layout->strides.sizes[order[i]];
    if (is_one(b, size)) continue;
    int last = merged.shape.rank - 1;
    if (last >= 0 && same(b, merged.strides.sizes[last], times(b, size, stride)))
      size = times(b, size, merged.shape.sizes[last]);
    else
      last = merged.shape.rank++;
    merged.shape.sizes[last] = size;
    merged.strides.sizes[last] = stride;
  }
  merged.strides.rank = merged.shape.rank;
  return merged;
}

/* Writes a distance in memory as steps along the dimensions of `base`, like digits. */
static bool to_digits(Builder *b, const Layout *base, const int *order, Size distance,
                      Size *digits) {
  for (int i = 0; i < base->shape.rank; i++) {
    int d = order[i];
    Size stride = base->strides.sizes[d];
    bool moves = !is_one(b, base->shape.sizes[d]) && below(b, fixed(0), stride);
    digits[d] = moves ? over(b, distance, stride) : fixed(0);
    distance = minus(b, distance, times(b, digits[d], stride));
  }
  return is_zero(b, distance);
}

/* Finds `wanted` as a view of `base`, if no index ever carries into the next dimension. */
static bool find_view(Builder *b, const Layout *base, const Layout *wanted, View *view) {
  int order[MAX_RANK] = {0};
  memory_order(b, base, order);
  *view = (View){.shape = wanted->shape};
  if (below(b, wanted->offset, fixed(0))) return false;
  if (!to_digits(b, base, order, wanted->offset, view->starts)) return false;
  Shape last = shape_from(view->starts, base->shape.rank);
  for (int k = 0; k < wanted->shape.rank; k++) {
    Size moves = minus(b, wanted->shape.sizes[k], fixed(1));
    if (is_zero(b, moves)) continue;
    Size digits[MAX_RANK];
    if (!to_digits(b, base, order, wanted->strides.sizes[k], digits)) return false;
    for (int d = 0; d < last.rank; d++) {
      view->steps[d][k] = digits[d];
      last.sizes[d] = plus(b, last.sizes[d], times(b, digits[d], moves));
    }
  }
  for (int d = 0; d < last.rank; d++)
    if (!below(b, last.sizes[d], base->shape.sizes[d])) return false;
  return true;
}

static bool covers_exactly(Builder *b, const Layout *base, const Layout *wanted) {
  return same(b, shape_count(b, base->shape), shape_count(b, wanted->shape)) &&
         is_zero(b, wanted->offset) && is_dense(b, base) && is_dense(b, wanted);
}

/* Eager's storage as one dimension */

static View storage_view(const Layout *layout) {
  View view = {.shape = layout->shape, .starts = {layout->offset}};
  for (int k = 0; k < layout->shape.rank; k++) view.steps[0][k] = layout->strides.sizes[k];
  return view;
}

static ValueId storage_write(Builder *b, ValueId storage, ValueId x, const Layout *layout) {
  View view = storage_view(layout);
  if (is_disjoint(b, layout)) return build_update(b, storage, x, &view);
  ValueId addresses = build_view(b, count_up(b, count_of(b, storage)), &view);
  return build_scatter(b, storage, &addresses, x, "set");
}

static ValueId storage_read(Builder *b, ValueId storage, const Layout *layout) {
  View view = storage_view(layout);
  return build_view(b, storage, &view);
}

static ValueId storage_of(Builder *b, ValueId x, const Layout *layout) {
  return storage_write(b, zeros(b, dtype_of(b, x), SHAPE(extent(b, layout))), x, layout);
}

ValueId lower_as_strided(Builder *b) {
  ValueId x = argument_tensor(b, 0);
  Layout base = eager_layout(b, argument_eager_type(b, 0));
  Layout wanted = requested_layout(b, 1);
  if (b->declined) return NO_VALUE;
  if (covers_exactly(b, &base, &wanted))
    return from_memory_order(b, to_memory_order(b, x, &base), &wanted);
  View view;
  if (find_view(b, &base, &wanted, &view)) return build_view(b, x, &view);
  Layout merged = coalesced(b, &base);
  if (find_view(b, &merged, &wanted, &view))
    return build_view(b, build_reshape(b, to_memory_order(b, x, &base), merged.shape), &view);
  return storage_read(b, storage_of(b, x, &base), &wanted);
}

ValueId lower_as_strided_scatter(Builder *b) {
  ValueId x = argument_tensor(b, 0);
  Layout base = eager_layout(b, argument_eager_type(b, 0));
  Layout wanted = requested_layout(b, 2);
  ValueId part = build_broadcast(b, argument_tensor_as(b, 1, dtype_of(b, x)), wanted.shape);
  if (b->declined) return NO_VALUE;
  if (shape_is_empty(b, wanted.shape)) return x;
  if (covers_exactly(b, &base, &wanted))
    return from_memory_order(b, to_memory_order(b, part, &wanted), &base);
  if (is_disjoint(b, &base) && is_disjoint(b, &wanted)) {
    View view;
    if (find_view(b, &base, &wanted, &view)) return build_update(b, x, part, &view);
    Layout merged = coalesced(b, &base);
    if (find_view(b, &merged, &wanted, &view)) {
      x = build_reshape(b, to_memory_order(b, x, &base), merged.shape);
      return from_memory_order(b, build_update(b, x, part, &view), &base);
    }
  }
  return storage_read(b, storage_write(b, storage_of(b, x, &base), part, &wanted), &base);
}
