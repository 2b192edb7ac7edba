/* The strides and offset of each kind of view. The sizes come from `ir/infer.h`, and the caller
 * holds every answer to the real tensor. */
#include "capture/torch/library.h"
#include "capture/torch/sizes/layout.h"

static const Size ZERO = {0, 0}, ONE = {1, 0};

typedef struct View {
  Tape *tape;
  ViewCall *call;
  const Varying *base;
  Varying *layout;
} View;

static int wrap_axis(const Argument *axis, int rank) {
  int64_t hint = axis->integer.hint;
  return rank == 0 ? 0 : (int)(hint < 0 ? hint + rank : hint);
}

static int axis_at(const View *view, int position) {
  return wrap_axis(&view->call->arguments[position], view->base->rank);
}

static Size size_at(const View *view, int position, Size otherwise) {
  const Argument *argument = &view->call->arguments[position];
  return argument->kind == ARGUMENT_INTEGER ? argument->integer : otherwise;
}

static void skip(const View *view, int axis, Size count) {
  Size distance = symbolic_multiply(view->tape, count, view->base->strides[axis]);
  view->layout->offset = symbolic_apply(view->tape, SIZE_ADD, view->layout->offset, distance);
}

/* Counts a negative position from the end. The sign of one from data is left open. */
static Size from_start(const View *view, int axis, Size position) {
  Tape *tape = view->tape;
  SizeAssumption is_negative = {RELATION_LESS, position, ZERO};
  Size wraps = symbolic_depend_on_data(tape, position)
                   ? facts_indicate(&tape->symbols->facts, is_negative)
                   : size_constant(symbolic_less(tape, position, ZERO));
  return symbolic_apply(tape, SIZE_ADD, position,
                        symbolic_multiply(tape, wraps, view->base->sizes[axis]));
}

static void drop_axis(const View *view, int axis) {
  for (int d = axis; d < view->layout->rank; d++) {
    view->layout->strides[d] = view->base->strides[d + 1];
  }
}

static bool as_it_is(const View *view) { return view->layout->rank == view->base->rank; }

/* Each run of dimensions that lie back to back must hold whole dimensions of the result. */
static bool regroup(const View *view) {
  Tape *tape = view->tape;
  const Varying *base = view->base;
  Varying *layout = view->layout;
  for (int d = 0; d < layout->rank; d++) layout->strides[d] = ONE;
  int next = layout->rank - 1;
  for (int last = base->rank - 1, first = last; last >= 0; last = --first) {
    Size step = base->strides[last], run = base->sizes[last], filled = ONE, before = ONE;
    for (; first > 0; run = symbolic_multiply(tape, run, base->sizes[--first])) {
      if (base->sizes[first - 1].hint != 1 &&
          !symbolic_equal(tape, base->strides[first - 1], symbolic_multiply(tape, run, step))) {
        break;
      }
    }
    for (; next >= 0 && (filled.hint < run.hint || layout->sizes[next].hint == 1); next--) {
      layout->strides[next] = symbolic_multiply(tape, filled, step);
      if (layout->sizes[next].hint != 1) before = filled;
      filled = symbolic_multiply(tape, filled, layout->sizes[next]);
    }
    symbolic_keep_order(tape, filled, run);
    if (filled.hint == run.hint) continue;
    symbolic_keep_order(tape, before, run);
    return false;
  }
  return true;
}

/* Which dimensions of one element were dropped matters only to the strides of those that stay. */
static bool squeeze(const View *view) {
  int from = 0;
  for (int d = 0; d < view->layout->rank; d++, from++) {
    while (from < view->base->rank && view->base->sizes[from].hint != view->layout->sizes[d].hint) {
      from++;
    }
    if (from == view->base->rank) return false;
    view->layout->strides[d] = view->base->strides[from];
  }
  return true;
}

static bool unsqueeze(const View *view) {
  const Varying *base = view->base;
  int axis = wrap_axis(&view->call->arguments[1], base->rank + 1);
  for (int d = axis; d < base->rank; d++) view->layout->strides[d + 1] = base->strides[d];
  view->layout->strides[axis] =
      axis < base->rank ? symbolic_multiply(view->tape, base->sizes[axis], base->strides[axis])
                        : ONE;
  return true;
}

static bool expand(const View *view) {
  Varying *layout = view->layout;
  int added = layout->rank - view->base->rank;
  for (int d = layout->rank - 1; d >= 0; d--) {
    Size size = d >= added ? view->base->sizes[d - added] : ONE;
    if (size.hint != layout->sizes[d].hint || view->base->rank == 0) {
      layout->strides[d] = ZERO;
    } else if (d >= added) {
      layout->strides[d] = view->base->strides[d - added];
    } else {
      layout->strides[d] =
          symbolic_multiply(view->tape, layout->sizes[d + 1], layout->strides[d + 1]);
    }
  }
  return true;
}

static bool permute(const View *view) {
  for (int d = 0; d < view->layout->rank; d++) {
    int from = wrap_axis(&view->call->arguments[1].items[d], view->base->rank);
    view->layout->strides[d] = view->base->strides[from];
  }
  return true;
}

static bool transpose(const View *view) {
  if (view->base->rank < 2) return true;
  bool has_axes = view->call->argument_count == 3;
  int a = has_axes ? axis_at(view, 1) : 0, b = has_axes ? axis_at(view, 2) : 1;
  view->layout->strides[a] = view->base->strides[b];
  view->layout->strides[b] = view->base->strides[a];
  return true;
}

static bool slice(const View *view) {
  Tape *tape = view->tape;
  int axis = axis_at(view, 1);
  Size start = from_start(view, axis, size_at(view, 2, ZERO));
  start = symbolic_apply(tape, SIZE_MAXIMUM, start, ZERO);
  if (symbolic_depend_on_data(tape, view->layout->sizes[axis])) {
    start = symbolic_apply(tape, SIZE_MINIMUM, start, view->base->sizes[axis]);
  }
  skip(view, axis, start);
  view->layout->strides[axis] =
      symbolic_multiply(tape, view->base->strides[axis], size_at(view, 4, ONE));
  return true;
}

/* Skips to a range that must lie inside the dimension. */
static bool take_range(const View *view, Size length) {
  Tape *tape = view->tape;
  int axis = axis_at(view, 1);
  Size start = from_start(view, axis, size_at(view, 2, ZERO));
  symbolic_less(tape, start, ZERO);
  symbolic_less(tape, view->base->sizes[axis], symbolic_apply(tape, SIZE_ADD, start, length));
  skip(view, axis, start);
  return true;
}

static bool narrow(const View *view) { return take_range(view, size_at(view, 3, ONE)); }

static bool select_row(const View *view) {
  drop_axis(view, axis_at(view, 1));
  return take_range(view, ONE);
}

static bool take_next(const View *view, int axis, Size length) {
  skip(view, axis, view->call->position);
  view->call->position = symbolic_apply(view->tape, SIZE_ADD, view->call->position, length);
  return true;
}

static bool unbind(const View *view) {
  drop_axis(view, axis_at(view, 1));
  return take_next(view, axis_at(view, 1), ONE);
}

static bool split(const View *view) {
  int axis = axis_at(view, 2);
  return take_next(view, axis, view->layout->sizes[axis]);
}

static bool unfold(const View *view) {
  if (view->base->rank == 0) return false;
  Size *strides = view->layout->strides;
  int axis = axis_at(view, 1);
  strides[view->base->rank] = strides[axis];
  strides[axis] = symbolic_multiply(view->tape, strides[axis], size_at(view, 3, ONE));
  return true;
}

static bool diagonal(const View *view) {
  const Size *strides = view->base->strides;
  int a = axis_at(view, 2), b = axis_at(view, 3), next = 0;
  for (int d = 0; d < view->base->rank; d++) {
    if (d != a && d != b) view->layout->strides[next++] = strides[d];
  }
  view->layout->strides[next] = symbolic_apply(view->tape, SIZE_ADD, strides[a], strides[b]);
  int64_t offset = symbolic_pin(view->tape, size_at(view, 1, ZERO)).hint;
  skip(view, offset < 0 ? a : b, size_constant(offset < 0 ? -offset : offset));
  return true;
}

static const struct {
  const char *names;
  bool (*fill)(const View *view);
} RULES[] = {
    {"view reshape _unsafe_view view_as reshape_as flatten unflatten", regroup},
    {"t transpose", transpose},
    {"slice", slice},
    {"select", select_row},
    {"unsqueeze", unsqueeze},
    {"expand expand_as", expand},
    {"permute", permute},
    {"alias detach", as_it_is},
    {"squeeze", squeeze},
    {"narrow", narrow},
    {"unbind", unbind},
    {"split split_with_sizes unsafe_split unsafe_split_with_sizes chunk", split},
    {"unfold", unfold},
    {"diagonal", diagonal},
};

bool layout_fill_view(Tape *tape, ViewCall *call, Varying *layout) {
  for (size_t i = 0; i < COUNT_OF(RULES); i++) {
    if (!is_listed(RULES[i].names, call->name)) continue;
    for (int d = 0; d < call->base.rank; d++) layout->strides[d] = call->base.strides[d];
    layout->offset = call->base.offset;
    return RULES[i].fill(&(View){tape, call, &call->base, layout});
  }
  return false;
}
