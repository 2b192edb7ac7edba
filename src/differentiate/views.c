/* Derivatives of views, spelled as views and pads where possible, since those fuse. */
#include "differentiate/pullback.h"

View view_of_node(const Builder *b, const Node *node, Shape shape) {
  const Argument *starts = &node->arguments[node->argument_count - 2], *steps = starts + 1;
  View view = {.shape = shape};
  for (int d = 0; d < rank_of(b, node->arguments[0].value); d++) {
    view.starts[d] = starts->items[d].integer;
    for (int k = 0; k < shape.rank; k++)
      view.steps[d][k] = steps->items[d * shape.rank + k].integer;
  }
  return view;
}

/* Adds each element where the view read it. */
static ValueId scatter_back(Builder *b, const View *view, Shape shape, ValueId g) {
  ValueId indices[MAX_RANK] = {0};
  for (int d = 0; d < shape.rank; d++) {
    indices[d] = build_fill(b, DTYPE_INT64, view->shape, argument_size(view->starts[d]));
    for (int k = 0; k < view->shape.rank; k++) {
      if (is_zero(b, view->steps[d][k])) continue;
      ValueId place = build_iota(b, view->shape, k);
      indices[d] = multiply_add(b, place, size_like(b, place, view->steps[d][k]), indices[d]);
    }
  }
  return build_scatter(b, zeros(b, dtype_of(b, g), shape), indices, g, "add");
}

ValueId pull_reindex(Builder *b, const Node *node, ValueId g) {
  Shape shape = shape_of(b, node->arguments[0].value);
  View view = view_of_node(b, node, shape_of(b, g));
  /* The inverse reads the gradient as a box of the operand's rank, which begins at `corner`. */
  View inverse = {.shape = shape_filled(shape.rank, fixed(1))};
  Shape corner = shape_from(view.starts, shape.rank);
  Axes repeated = 0, moved = 0;
  bool is_box = true, may_overlap = false;
  for (int k = 0; k < view.shape.rank; k++) {
    Size length = view.shape.sizes[k];
    int movers = 0;
    for (int d = 0; d < shape.rank && !is_one(b, length); d++) {
      Size step = view.steps[d][k];
      if (is_zero(b, step)) continue;
      may_overlap |= (moved & axis_bit(d)) != 0;
      moved |= axis_bit(d);
      is_box &= movers++ == 0 && (is_one(b, step) || same(b, step, fixed(-1)));
      inverse.shape.sizes[d] = length;
      inverse.steps[k][d] = step;
      if (!below(b, step, fixed(0))) continue;
      inverse.starts[k] = minus(b, length, fixed(1));
      corner.sizes[d] = minus(b, corner.sizes[d], inverse.starts[k]);
    }
    if (movers > 0) continue;
    repeated |= is_one(b, length) ? 0 : axis_bit(k);
    view.shape.sizes[k] = fixed(1);
  }
  if (repeated) g = sum(b, g, repeated);
  if (may_overlap) return scatter_back(b, &view, shape, g);
  if (!is_box) return build_update(b, zeros(b, dtype_of(b, g), shape), g, &view);
  return build_pad(b, build_view(b, g, &inverse), corner, shape, argument_integer(0));
}

/* The results lie side by side along a dimension, which they lack if `are_slices`. */
static void join_results(Pullback *p, int position, bool are_slices) {
  Builder *b = p->b;
  int count = b->node->result_count;
  int axis = argument_axis(b, position, argument_eager_type(b, 0)->rank);
  ValueId *parts = build_values(b, count);
  for (int i = 0; parts && i < count; i++) {
    parts[i] =
        p->seeds[i] != NO_VALUE ? p->seeds[i] : zeros(b, result_dtype(b), result_shape(b, i));
    if (are_slices) parts[i] = build_unsqueeze(b, parts[i], axis);
  }
  if (parts) pullback_give(p, 0, build_concatenate(b, parts, count, axis));
}

void pull_split(Pullback *p) { join_results(p, 2, false); }

void pull_unbind(Pullback *p) { join_results(p, 1, true); }
