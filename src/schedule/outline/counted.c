/* Some operators give a result whose length depends on data, but which the data tells cheaply. Each
 * becomes a count, a `define_size`, and operators that are given the length, so it needs no host.
 *
 * Sizes are still symbols here, and lowering's builder would make assumptions about them. So this
 * adds ATen nodes, which are lowered once the sizes are known. */
#include <string.h>

#include "schedule/outline/cutter.h"

typedef struct Rewrite {
  Graph *graph;
  const Graph *from;
  const Node *node;
  const ValueId *map;
  Type result;
  bool is_new; /* the length is a symbol that this node is the first to mention */
} Rewrite;

#define ADD(rewrite, op, type, ...)                                                                \
  argument_value(add_node(rewrite, op, (Argument[]){__VA_ARGS__},                                  \
                          COUNT_OF(((Argument[]){__VA_ARGS__})), type))

static const Type INTEGER = {.dtype = DTYPE_INT64};

/* Gives the result row-major strides unless it has some, as all values of a captured graph have. */
static ValueId add_node(const Rewrite *rewrite, Op op, const Argument *arguments, int count,
                        Type type) {
  Size strides[MAX_RANK];
  size_row_major(rewrite->graph->sizes, type.sizes, type.rank, strides);
  if (!type.strides) type.strides = strides;
  return graph_add(rewrite->graph, op, arguments, count, type);
}

static const Type *type_of(const Rewrite *rewrite, const Argument *original) {
  return graph_type(rewrite->from, original->value);
}

static Argument mapped(const Rewrite *rewrite, const Argument *original) {
  return argument_value(rewrite->map[original->value]);
}

static Type with_dtype(Type type, DType dtype) {
  return (Type){dtype, type.rank, .sizes = type.sizes};
}

static void set_length(const Rewrite *rewrite, Argument count, Size length) {
  if (rewrite->is_new) {
    graph_add_node(rewrite->graph, OP_DEFINE_SIZE, NULL, (Argument[]){count, argument_size(length)},
                   2, NULL, 0);
    return;
  }
  Argument holds =
      ADD(rewrite, OP_ATEN_EQ_SCALAR, (Type){.dtype = DTYPE_BOOL}, count, argument_size(length));
  graph_add_node(rewrite->graph, OP_CHECK, NULL, &holds, 1, NULL, 0);
}

static Argument find_nonzero(const Rewrite *rewrite, Argument mask, Type coordinates) {
  Size length = coordinates.sizes[0];
  set_length(rewrite, ADD(rewrite, OP_ATEN_COUNT_NONZERO, INTEGER, mask, argument_none()), length);
  return ADD(rewrite, OP_ATEN_NONZERO_STATIC, coordinates, mask, argument_size(length),
             argument_integer(0));
}

static ValueId rewrite_nonzero(const Rewrite *rewrite) {
  const Argument *x = &rewrite->node->arguments[0];
  if (type_of(rewrite, x)->rank == 0) return NO_VALUE;
  return find_nonzero(rewrite, mapped(rewrite, x), rewrite->result).value;
}

/* x[..., mask], where the mask has `rank` dimensions and `axis` others come before it. */
static ValueId select_under_mask(const Rewrite *rewrite, Argument x, Argument mask, int axis,
                                 int rank) {
  Size sizes[] = {rewrite->result.sizes[axis], size_constant(rank)};
  Argument coordinates = find_nonzero(rewrite, mask, (Type){DTYPE_INT64, 2, .sizes = sizes});
  Argument indices[MAX_RANK] = {0};
  for (int d = 0; d < rank; d++) {
    Type column = {DTYPE_INT64, 1, &sizes[0], &sizes[1], false};
    indices[axis + d] = ADD(rewrite, OP_ATEN_SELECT_INT, column, coordinates, argument_integer(1),
                            argument_integer(d));
  }
  return ADD(rewrite, OP_ATEN_INDEX_TENSOR, rewrite->result, x,
             argument_list(indices, (uint32_t)(axis + rank)))
      .value;
}

static bool has_sizes_of(const Type *mask, const Type *x, int axis) {
  bool fits = mask->dtype == DTYPE_BOOL && mask->rank > 0 && axis + mask->rank <= x->rank;
  for (int d = 0; fits && d < mask->rank; d++)
    fits = mask->sizes[d].hint == x->sizes[axis + d].hint;
  return fits;
}

static ValueId rewrite_masked_select(const Rewrite *rewrite) {
  const Argument *arguments = rewrite->node->arguments;
  if (arguments[1].kind != ARGUMENT_VALUE) return NO_VALUE;
  const Type *x = type_of(rewrite, &arguments[0]);
  const Type *mask = type_of(rewrite, &arguments[1]);
  if (mask->rank != x->rank || !has_sizes_of(mask, x, 0)) return NO_VALUE;
  for (int d = 0; d < x->rank; d++) {
    if (!size_identical(x->sizes[d], mask->sizes[d])) return NO_VALUE; /* one may yet broadcast */
  }
  return select_under_mask(rewrite, mapped(rewrite, &arguments[0]), mapped(rewrite, &arguments[1]),
                           0, x->rank);
}

/* The position of the only index, if it is a mask; else -1. */
static int find_lone_mask(const Rewrite *rewrite) {
  const Argument *arguments = rewrite->node->arguments;
  int axis = -1;
  for (uint32_t i = 0; arguments[1].kind == ARGUMENT_LIST && i < arguments[1].count; i++) {
    const Argument *index = &arguments[1].items[i];
    if (index->kind == ARGUMENT_NONE) continue;
    if (axis >= 0 || index->kind != ARGUMENT_VALUE) return -1;
    axis = (int)i;
    if (!has_sizes_of(type_of(rewrite, index), type_of(rewrite, &arguments[0]), axis)) return -1;
  }
  return axis < rewrite->result.rank ? axis : -1;
}

static ValueId rewrite_index(const Rewrite *rewrite) {
  const Argument *arguments = rewrite->node->arguments;
  int axis = find_lone_mask(rewrite);
  if (axis < 0) return NO_VALUE;
  const Argument *mask = &arguments[1].items[axis];
  return select_under_mask(rewrite, mapped(rewrite, &arguments[0]), mapped(rewrite, mask), axis,
                           type_of(rewrite, mask)->rank);
}

static ValueId rewrite_repeats(const Rewrite *rewrite) {
  if (!rewrite->is_new) return NO_VALUE;
  Argument counts = mapped(rewrite, &rewrite->node->arguments[0]);
  Size length = rewrite->result.sizes[0];
  set_length(rewrite, ADD(rewrite, OP_ATEN_SUM, INTEGER, counts, argument_none()), length);
  return ADD(rewrite, OP_ATEN_REPEAT_INTERLEAVE_TENSOR, rewrite->result, counts,
             argument_size(length))
      .value;
}

/* One more label, just below the least length, makes the maximum right even if there is no other.
 */
static ValueId rewrite_bincount(const Rewrite *rewrite) {
  const Argument *arguments = rewrite->node->arguments;
  SizePool *pool = rewrite->graph->sizes;
  Type given = *type_of(rewrite, &arguments[0]);
  if (given.rank != 1 || arguments[2].kind != ARGUMENT_INTEGER) return NO_VALUE;
  Argument labels =
      ADD(rewrite, OP_CONVERT, with_dtype(given, DTYPE_INT64), mapped(rewrite, &arguments[0]));
  Size longer = size_add(pool, given.sizes[0], size_constant(1));
  Argument padded = ADD(rewrite, OP_PAD, ((Type){DTYPE_INT64, 1, .sizes = &longer}), labels,
                        argument_list((Argument[]){argument_integer(0)}, 1),
                        argument_size(size_subtract(pool, arguments[2].integer, size_constant(1))));
  Argument top = ADD(rewrite, OP_ATEN_MAX, INTEGER, padded);
  set_length(
      rewrite,
      ADD(rewrite, OP_ATEN_ADD_SCALAR, INTEGER, top, argument_integer(1), argument_integer(1)),
      rewrite->result.sizes[0]);
  Type terms = with_dtype(given, rewrite->result.dtype);
  Argument weights = arguments[1].kind == ARGUMENT_VALUE
                         ? ADD(rewrite, OP_CONVERT, terms, mapped(rewrite, &arguments[1]))
                         : ADD(rewrite, OP_FILL, terms, argument_integer(1));
  Argument zeros = ADD(rewrite, OP_FILL, rewrite->result, argument_integer(0));
  return ADD(rewrite, OP_SCATTER, rewrite->result, zeros, argument_list(&labels, 1), weights,
             argument_string("add"))
      .value;
}

static const struct Rule {
  const char *target;
  int argument_count;
  ValueId (*rewrite)(const Rewrite *rewrite); /* NO_VALUE, having added nothing, to decline */
} RULES[] = {
    {"aten.nonzero.default", 1, rewrite_nonzero},
    {"aten.masked_select.default", 2, rewrite_masked_select},
    {"aten.index.Tensor", 2, rewrite_index},
    {"aten.repeat_interleave.Tensor", 2, rewrite_repeats},
    {"aten.bincount.default", 3, rewrite_bincount},
};

static const struct Rule *find_rule(const Graph *graph, const Node *node) {
  if (node->result_count != 1 || node->argument_count == 0 ||
      node->arguments[0].kind != ARGUMENT_VALUE)
    return NULL;
  const Type *result = graph_type(graph, node->first_result);
  if (result->rank == 0 || dtype_category(result->dtype) == DTYPE_OPAQUE) return NULL;
  const char *target = node->op == OP_HOST ? node->target : op_info(node->op)->name;
  for (size_t i = 0; i < COUNT_OF(RULES); i++) {
    if (node->argument_count == RULES[i].argument_count && strcmp(target, RULES[i].target) == 0)
      return &RULES[i];
  }
  return NULL;
}

static void copy_or_rewrite(Cutter *cutter, NodeId id, ValueId *map, Graph *graph) {
  const Graph *from = cutter->graph;
  const Node *node = &from->nodes.items[id];
  const struct Rule *rule = find_rule(from, node);
  ValueId result = NO_VALUE;
  if (rule) {
    Rewrite rewrite = {graph,
                       from,
                       node,
                       map,
                       *graph_type(from, node->first_result),
                       sizes_list_measured(cutter, id) > 0};
    graph->source = node->source;
    graph->origin = node->origin;
    result = map[node->first_result] = rule->rewrite(&rewrite);
  }
  if (result == NO_VALUE) graph_copy_node(graph, from, id, map);
  sizes_mention(cutter, id);
}

Status counted_rewrite(const Graph *captured, Graph **rewritten, Error *error) {
  bool has_work = false;
  for (uint32_t i = 0; i < captured->nodes.count; i++)
    has_work |= find_rule(captured, &captured->nodes.items[i]) != NULL;
  if (!has_work) return STATUS_OK;
  Outline scratch = {0};
  Cutter cutter = {captured, &scratch, .error = error};
  ValueId *map = graph_create_value_map(captured);
  Graph *graph = *rewritten = graph_create_derived(captured);
  if (cutter_check(&cutter, map && graph) && sizes_begin(&cutter)) {
    for (NodeId id = 0; id < (NodeId)captured->nodes.count; id++)
      copy_or_rewrite(&cutter, id, map, graph);
    for (uint32_t i = 0; i < captured->outputs.count; i++) {
      graph_add_output(graph, map[captured->outputs.items[i].value],
                       captured->outputs.items[i].into_input);
    }
  }
  memory_free(map);
  outline_release(&scratch);
  arena_release(&cutter.arena);
  return cutter.status == STATUS_OK ? graph_status(graph, error) : cutter.status;
}
