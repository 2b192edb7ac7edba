#include "capture/torch/sizes/layout.h"

static const Size ONE = {1, 0};

Varying layout_of_geometry(Tape *tape, const Geometry *geometry) {
  Varying layout = {.rank = geometry->rank};
  for (int d = 0; d < layout.rank; d++) {
    layout.sizes[d] = symbolic_simplify(tape, geometry_size(geometry, d));
    layout.strides[d] = symbolic_simplify(tape, geometry_stride(geometry, d));
  }
  return layout;
}

Varying layout_of(Tape *tape, TapeId id) {
  Varying layout = layout_of_geometry(tape, &tape_tensor(tape, id)->geometry);
  layout.offset = symbolic_simplify(tape, storage_offset_in_root(tape, id));
  return layout;
}

const Varying *layout_store(Tape *tape, const Varying *layout) {
  bool varies = !size_is_constant(layout->offset);
  for (int d = 0; d < layout->rank; d++) {
    varies |= !size_is_constant(layout->sizes[d]) || !size_is_constant(layout->strides[d]);
  }
  const Varying *copy = varies ? arena_copy(&tape->graph->arena, layout, sizeof *layout) : NULL;
  if (varies && !copy) layout_pin(tape, layout);
  return copy;
}

Size layout_count(const Tape *tape, const Varying *layout) {
  Size count = ONE;
  for (int d = 0; d < layout->rank; d++) count = symbolic_multiply(tape, count, layout->sizes[d]);
  return count;
}

bool layout_depends_on_data(const Tape *tape, const Varying *layout) {
  for (int d = 0; d < layout->rank; d++) {
    if (symbolic_depend_on_data(tape, layout->sizes[d]) ||
        symbolic_depend_on_data(tape, layout->strides[d])) {
      return true;
    }
  }
  return false;
}

void layout_keep_sizes(Tape *tape, Varying *layout, bool spares_data) {
  for (int d = 0; d < layout->rank; d++) {
    Size *size = &layout->sizes[d];
    *size = size->hint <= 1 ? symbolic_pin(tape, *size) : symbolic_simplify(tape, *size);
    if (!spares_data || !symbolic_depend_on_data(tape, *size)) symbolic_less(tape, ONE, *size);
  }
}

/* The dimensions with more than one element, from the innermost out. Gives their count. */
static int order_dimensions(int rank, const Size *sizes, const int64_t *strides, int *order) {
  int count = 0;
  for (int d = rank - 1; d >= 0; d--) {
    if (sizes[d].hint <= 1) continue;
    int place = count++;
    for (; place > 0 && strides[order[place - 1]] > strides[d]; place--) {
      order[place] = order[place - 1];
    }
    order[place] = d;
  }
  return count;
}

void layout_keep_strides(Tape *tape, const Varying *layout) {
  int64_t hints[MAX_RANK];
  for (int d = 0; d < layout->rank; d++) hints[d] = layout->strides[d].hint;
  int order[MAX_RANK];
  int count = order_dimensions(layout->rank, layout->sizes, hints, order);
  Size before = size_constant(0), extent = ONE;
  for (int i = 0; i < count; i++) {
    Size stride = layout->strides[order[i]];
    if (stride.hint < extent.hint) symbolic_keep_order(tape, before, stride);
    symbolic_keep_order(tape, extent, stride);
    before = stride;
    if (stride.hint > 0) extent = symbolic_multiply(tape, stride, layout->sizes[order[i]]);
  }
}

void layout_keep_equal(Tape *tape, const Varying *a, const Varying *b) {
  symbolic_equal(tape, a->offset, b->offset);
  for (int d = 0; d < a->rank; d++) {
    symbolic_equal(tape, a->sizes[d], b->sizes[d]);
    symbolic_equal(tape, a->strides[d], b->strides[d]);
  }
}

void layout_pin(Tape *tape, const Varying *layout) {
  for (int d = 0; d < layout->rank; d++) symbolic_pin(tape, layout->sizes[d]);
  for (int d = 0; d < layout->rank; d++) symbolic_pin(tape, layout->strides[d]);
  symbolic_pin(tape, layout->offset);
}

/* A dimension of one element has the stride of the running product that it equals, if any. */
bool layout_fill_dense(Tape *tape, const Geometry *real, Varying *layout) {
  int order[MAX_RANK];
  int count = order_dimensions(layout->rank, layout->sizes, real->strides, order);
  for (int d = 0; d < layout->rank; d++) layout->strides[d] = size_constant(real->strides[d]);
  layout->offset = size_constant(0);
  Size product = ONE;
  for (int i = 0;; i++) {
    for (int d = 0; d < layout->rank; d++) {
      if (real->strides[d] == product.hint) layout->strides[d] = product;
    }
    if (i == count) return true;
    if (real->strides[order[i]] != product.hint) return false;
    product = symbolic_multiply(tape, product,
                                symbolic_apply(tape, SIZE_MAXIMUM, layout->sizes[order[i]], ONE));
  }
}
