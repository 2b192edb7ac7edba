/* Chains of views. In the normal form a chain that keeps all elements in their order is one
 * `reshape`, and any other is one `reindex` if it is affine. */
#include "schedule/simplify/simplifier.h"

/* The value beneath `x` if that is a `reindex`, else x itself, with the map that leads there. */
static ValueId open_view(const Simplifier *simplifier, ValueId x, IndexMap *map) {
  const Argument *reindex = simplifier_match(simplifier, x, OP_REINDEX);
  const Type *type = graph_type(simplifier->graph, x);
  *map = reindex ? index_map_read(&reindex[1], type) : index_map_identity(type);
  return reindex ? reindex[0].value : x;
}

/* A view under construction: `type`'s elements are those of `x` at `map`. */
typedef struct View {
  ValueId x;
  IndexMap map;
  Type type;
} View;

/* Makes the view read the elements of `middle` at these row-major positions, if that is affine. */
static bool read_positions(const Simplifier *simplifier, View *view, const Affine *position,
                           ValueId middle) {
  IndexMap beneath;
  ValueId base = open_view(simplifier, middle, &beneath);
  if (!index_map_through_positions(position, &view->type, graph_type(simplifier->graph, middle),
                                   &beneath, &view->map)) {
    return false;
  }
  view->x = base;
  return true;
}

/* Makes the view read `part`, whose first element is at `corner`, if it reads nothing else. */
static bool read_part(const Simplifier *simplifier, View *view, ValueId part,
                      const int64_t *corner) {
  IndexMap moved = view->map;
  for (int d = 0; d < moved.count; d++) moved.rows[d].offset -= corner[d];
  if (!index_map_stays_inside(&moved, &view->type, graph_type(simplifier->graph, part)))
    return false;
  view->x = part;
  view->map = moved;
  return true;
}

static bool read_concatenated(const Simplifier *simplifier, View *view, const Argument *arguments) {
  int dimension = (int)arguments[1].integer.hint;
  int64_t corner[MAX_RANK] = {0};
  for (uint32_t i = 0; i < arguments[0].count && i < SIMPLIFY_MAX_DEPTH; i++) {
    ValueId part = arguments[0].items[i].value;
    if (read_part(simplifier, view, part, corner)) return true;
    corner[dimension] += simplifier_type(simplifier, part).sizes[dimension].hint;
  }
  return false;
}

/* Whether an update writes a box with the part's own dimensions. */
static bool find_corner(const IndexMap *written, const Type *part, int64_t *corner) {
  IndexMap box = index_map_identity(part);
  if (box.count != written->count) return false;
  for (int d = 0; d < box.count; d++) corner[d] = box.rows[d].offset = written->rows[d].offset;
  return index_map_equal(&box, written);
}

/* A view that lies within what was written reads that. */
static bool read_written(const Simplifier *simplifier, View *view, const Argument *update) {
  Type part = simplifier_type(simplifier, update[1].value);
  IndexMap written = index_map_read(&update[2], &part);
  int64_t corner[MAX_RANK];
  if (!types_have_same_sizes(&part, &view->type) || !index_map_equal(&written, &view->map)) {
    return find_corner(&written, &part, corner) &&
           read_part(simplifier, view, update[1].value, corner);
  }
  view->x = update[1].value;
  view->map = index_map_identity(&part);
  return true;
}

static bool misses_written(const Simplifier *simplifier, const View *view, const Argument *update) {
  Type part = simplifier_type(simplifier, update[1].value);
  IndexMap written = index_map_read(&update[2], &part);
  for (int d = 0; d < written.count; d++) {
    Interval a = affine_range_over(&written.rows[d], &part);
    Interval b = affine_range_over(&view->map.rows[d], &view->type);
    if (a.highest < b.lowest || b.highest < a.lowest) return true;
  }
  return false;
}

/* Looks past the updates that the view misses. It never settles on a state between two of them, or
 * on an input: keeping that alive would turn a write in place into a copy. */
static bool read_updated(const Simplifier *simplifier, View *view) {
  ValueId x = view->x;
  for (int depth = 0; depth < SIMPLIFY_MAX_DEPTH; depth++) {
    const Argument *update = simplifier_match(simplifier, x, OP_UPDATE);
    if (!update) {
      Op op = graph_producer(simplifier->graph, x)->op;
      if (op == OP_INPUT || op == OP_SCATTER) return false;
      view->x = x;
      return true;
    }
    if (read_written(simplifier, view, update)) return true;
    if (!misses_written(simplifier, view, update)) return false;
    x = update[0].value;
  }
  return false;
}

/* Moves the view one node nearer the inputs, if it can. */
static bool look_through(const Simplifier *simplifier, View *view) {
  const Node *node = graph_producer(simplifier->graph, view->x);
  const Argument *arguments = node->arguments;
  switch (node->op) {
  case OP_REINDEX: {
    IndexMap beneath;
    view->x = open_view(simplifier, view->x, &beneath);
    view->map = index_map_after(&beneath, &view->map);
    return true;
  }
  case OP_RESHAPE: {
    Affine in_reshaped = affine_position(graph_type(simplifier->graph, view->x));
    Affine position = affine_after(&in_reshaped, &view->map);
    return read_positions(simplifier, view, &position, arguments[0].value);
  }
  case OP_PAD: {
    int64_t corner[MAX_RANK] = {0};
    for (int d = 0; d < view->map.count; d++) corner[d] = arguments[1].items[d].integer.hint;
    return read_part(simplifier, view, arguments[0].value, corner);
  }
  case OP_CONCATENATE: return read_concatenated(simplifier, view, arguments);
  case OP_UPDATE: return read_updated(simplifier, view);
  default: return false;
  }
}

/* A fill or an iota in place of a view that has the elements of one. */
static ValueId make_source(Simplifier *simplifier, const View *view) {
  Element element;
  if (simplify_is_uniform(simplifier, view->x, &element)) {
    return simplify_fill(simplifier, view->type, element);
  }
  const Affine *beneath = simplifier->facts.items[view->x].affine;
  if (!beneath) return NO_VALUE;
  Affine affine = affine_after(beneath, &view->map);
  if (!affine_moving(&affine)) {
    return simplify_fill(simplifier, view->type, (Element){.integer = affine.offset});
  }
  for (int d = 0; d < view->type.rank; d++) {
    Affine index = affine_index(&view->type, d);
    if (!affine_same(&affine, &index)) continue;
    return simplify_intern(simplifier, CANDIDATE(OP_IOTA, view->type, argument_integer(d)));
  }
  return NO_VALUE;
}

static ValueId skip_reshape(const Simplifier *simplifier, ValueId x) {
  const Argument *reshape = simplifier_match(simplifier, x, OP_RESHAPE);
  return reshape ? reshape[0].value : x;
}

static ValueId add_reshape(Simplifier *simplifier, ValueId x, Type type) {
  return simplify_fold_or_intern(simplifier, CANDIDATE(OP_RESHAPE, type, argument_value(x)));
}

ValueId simplify_reindex(Simplifier *simplifier, ValueId x, IndexMap map, Type type) {
  if (simplifier->graph->status != STATUS_OK) return NO_VALUE;
  View view = {x, map, type};
  for (int depth = 0; depth < SIMPLIFY_MAX_DEPTH && look_through(simplifier, &view);) depth++;
  Type whole = simplifier_type(simplifier, view.x);
  bool keeps_order = index_map_keeps_order(&view.map, &type, &whole);
  if (keeps_order && types_have_same_sizes(&type, &whole)) return view.x;
  ValueId source = make_source(simplifier, &view);
  if (source != NO_VALUE) return source;
  if (keeps_order) return add_reshape(simplifier, skip_reshape(simplifier, view.x), type);
  Argument items[INDEX_MAP_MAX_ITEMS];
  Argument arguments[3] = {argument_value(view.x)};
  index_map_write(&view.map, &type, items, &arguments[1]);
  return simplify_fold_or_intern(simplifier, &(Candidate){OP_REINDEX, arguments, 3, type});
}

ValueId simplify_reshape(Simplifier *simplifier, ValueId x, Type type) {
  Element element;
  if (types_have_same_sizes(&type, graph_type(simplifier->graph, x))) return x;
  if (simplify_is_uniform(simplifier, x, &element)) return simplify_fill(simplifier, type, element);
  x = skip_reshape(simplifier, x);
  View view = {.type = type};
  Affine position = affine_position(&type);
  if (!read_positions(simplifier, &view, &position, x)) return add_reshape(simplifier, x, type);
  return simplify_reindex(simplifier, view.x, view.map, type);
}
