/* Walks a captured graph and gives each ATen node to the rule that its row names. What a rule
 * builds is kept only if every result that is used has the recorded dtype and sizes; otherwise it
 * is rolled back and the node is left to the host. */
#include "lower/lower.h"

#include "lower/rules.h"

typedef struct Rule {
  ValueId (*build)(Builder *b);
  int variant;
} Rule;

#define RULE(unused, identifier, name, signature, rule, variant)                                   \
  [OP_ATEN_##identifier] = {lower_##rule, variant},
static const Rule rules[OP_COUNT] = {STATOR_ATEN_TABLE(RULE, )};
#undef RULE

ValueId rule_apply(Builder *b, Op op) {
  b->variant = rules[op].variant;
  return rules[op].build(b);
}

Decomposition rule_of(Op op) { return rules[op].build; }

int rule_variant(Op op) { return rules[op].variant; }

bool lower_is_view(const Graph *captured, const Node *node) {
  static const Op EXAMPLES[] = {OP_ATEN_ALIAS,      OP_ATEN_VIEW,     OP_ATEN_EXPAND,
                                OP_ATEN_PERMUTE,    OP_ATEN_T,        OP_ATEN_SLICE_TENSOR,
                                OP_ATEN_SELECT_INT, OP_ATEN_DIAGONAL, OP_ATEN_SPLIT_TENSOR,
                                OP_ATEN_UNBIND_INT, OP_ATEN_UNFOLD,   OP_ATEN_AS_STRIDED};
  bool is_view = op_info(node->op)->class == CLASS_VIEW;
  for (size_t i = 0; i < COUNT_OF(EXAMPLES); i++) {
    const Rule *example = &rules[EXAMPLES[i]];
    is_view |=
        rules[node->op].build == example->build && rules[node->op].variant == example->variant;
  }
  return is_view && node->result_count > 0 && node->arguments[0].kind == ARGUMENT_VALUE &&
         graph_type(captured, node->arguments[0].value)->dtype ==
             graph_type(captured, node->first_result)->dtype;
}

/* A graph from a file may leave out the strides, which the host needs. */
static Type with_strides(Builder *b, Type type) {
  Size *strides = type.strides ? NULL : build_allocate(b, MAX_RANK, sizeof *strides);
  if (!strides) return type;
  size_row_major(b->graph->sizes, type.sizes, type.rank, strides);
  type.strides = strides;
  return type;
}

/* The lowered form of a captured value, with all of its eager type, as the host must see it. */
static ValueId with_eager_type(Builder *b, ValueId captured, bool needs_strides) {
  ValueId value = b->lowered[captured];
  Type eager = *graph_type(b->captured, captured);
  if (needs_strides) eager = with_strides(b, eager);
  if (b->graph->status != STATUS_OK) return NO_VALUE;
  const Type *wanted = &eager;
  const Type *own = graph_type(b->graph, value);
  bool matches = own->is_number == wanted->is_number && (own->strides || own->rank == 0);
  for (int d = 0; matches && wanted->strides && d < own->rank; d++)
    matches = size_identical(own->strides[d], wanted->strides[d]);
  if (matches) return value;
  Argument operand = argument_value(value);
  return graph_add(b->graph, OP_RESHAPE, &operand, 1, *wanted);
}

static const Argument *translate_arguments(Builder *b, Arena *scratch, const Argument *arguments,
                                           uint32_t count, bool for_host) {
  Argument *copy = ARENA_NEW(scratch, Argument, count + 1);
  if (!copy) return NULL;
  for (uint32_t i = 0; i < count; i++) {
    copy[i] = arguments[i];
    if (copy[i].kind == ARGUMENT_VALUE)
      copy[i].value =
          for_host ? with_eager_type(b, copy[i].value, true) : b->lowered[copy[i].value];
    if (copy[i].kind != ARGUMENT_LIST) continue;
    copy[i].items = translate_arguments(b, scratch, copy[i].items, copy[i].count, for_host);
    if (!copy[i].items) return NULL;
  }
  return copy;
}

const Argument *rule_host_arguments(Builder *b, Arena *scratch) {
  return translate_arguments(b, scratch, b->node->arguments, b->node->argument_count, true);
}

/* Carries the node over with lowered operands, as `op`. False when memory runs out. */
static bool carry_over(Builder *b, Arena *scratch, Op op, const char *target) {
  const Node *node = b->node;
  if (op == OP_INPUT) {
    b->lowered[node->first_result] = graph_add_input(b->graph, *result_type(b, 0));
    return true;
  }
  const Argument *arguments =
      translate_arguments(b, scratch, node->arguments, node->argument_count, op == OP_HOST);
  Type *results = ARENA_NEW(scratch, Type, node->result_count + 1);
  if (!arguments || !results) return false;
  for (int i = 0; i < node->result_count; i++)
    results[i] = op == OP_HOST ? with_strides(b, *result_type(b, i)) : *result_type(b, i);
  NodeId added = graph_add_node(b->graph, op, target, arguments, node->argument_count, results,
                                node->result_count);
  if (b->graph->status != STATUS_OK) return true;
  for (int i = 0; i < node->result_count; i++)
    b->lowered[node->first_result + i] = b->graph->nodes.items[added].first_result + i;
  return true;
}

static void decline_if_opaque(ValueId captured, void *builder) {
  Builder *b = builder;
  if (dtype_category(graph_type(b->captured, captured)->dtype) == DTYPE_OPAQUE) decline(b);
}

/* Rounds what a rule gave for a result, and holds it to the recorded type. */
static ValueId fit_result(Builder *b, int index, ValueId value) {
  DType dtype = result_type(b, index)->dtype;
  Shape shape = result_shape(b, index);
  if (shape_is_empty(b, shape)) return zeros(b, dtype, shape);
  if (value == NO_VALUE || !shape_equal(b, shape_of(b, value), shape)) return decline(b);
  if (dtype_of(b, value) != dtype && dtype_of(b, value) != opmath(dtype)) return decline(b);
  return build_convert(b, value, dtype);
}

static bool has_only_empty_results(Builder *b) {
  for (int i = 0; i < b->node->result_count; i++)
    if (!shape_is_empty(b, result_shape(b, i))) return false;
  return b->node->result_count > 0;
}

/* Eager checks some indices although they select nothing, and a rule would drop those checks. */
static bool has_idle_indices(Builder *b) {
  ValueId (*rule)(Builder *) = rules[b->node->op].build;
  int position = rule == lower_embedding ? 1 : 2;
  bool takes_slices = rule == lower_embedding || rule == lower_index_select ||
                      rule == lower_index_add || rule == lower_index_copy ||
                      rule == lower_index_fill || rule == lower_index_reduce;
  return takes_slices && !shape_is_empty(b, shape_of(b, argument_tensor(b, position)));
}

static bool decompose(Builder *b) {
  const Node *node = b->node;
  uint32_t mark = b->graph->nodes.count;
  b->declined = false;
  node_visit_operands(node, decline_if_opaque, b);
  for (int i = 0; i < node->result_count; i++) decline_if_opaque(node->first_result + i, b);
  bool is_empty = has_only_empty_results(b);
  if (is_empty && has_idle_indices(b)) decline(b);
  if (!b->declined && !is_empty) result_give(b, 0, rule_apply(b, node->op));
  for (int i = 0; i < node->result_count; i++)
    if (result_is_used(b, i))
      result_give(b, i, fit_result(b, i, b->lowered[node->first_result + i]));
  if (b->declined) graph_truncate(b->graph, mark);
  return !b->declined;
}

static void mark_used(ValueId value, void *used) { ((bool *)used)[value] = true; }

Status lower_nodes(Builder *b, Arena *scratch, bool *used, void (*after_node)(Builder *b),
                   Error *error) {
  const Graph *captured = b->captured;
  b->lowered = ARENA_NEW(scratch, ValueId, captured->values.count + 1);
  b->used = used;
  if (!used || !b->lowered) return error_no_memory(error);
  for (uint32_t i = 0; i < captured->values.count; i++) b->lowered[i] = NO_VALUE;
  for (uint32_t i = 0; i < captured->nodes.count; i++)
    node_visit_operands(&captured->nodes.items[i], mark_used, used);
  for (uint32_t i = 0; i < captured->outputs.count; i++)
    used[captured->outputs.items[i].value] = true;

  for (uint32_t i = 0; i < captured->nodes.count && b->graph->status == STATUS_OK; i++) {
    const Node *node = b->node = &captured->nodes.items[i];
    b->graph->source = node->source;
    b->graph->origin = node->origin;
    if ((NodeId)i == captured->first_afresh) b->graph->first_afresh = (NodeId)b->graph->nodes.count;
    bool is_aten = rules[node->op].build != NULL;
    bool is_decomposed = is_aten && decompose(b);
    const char *target = is_aten ? op_info(node->op)->name : node->target;
    if (!is_decomposed && !carry_over(b, scratch, is_aten ? OP_HOST : node->op, target))
      return error_no_memory(error);
    if (after_node) after_node(b);
  }
  for (uint32_t i = 0; i < captured->outputs.count; i++) {
    Output output = captured->outputs.items[i];
    b->graph->source = graph_producer(captured, output.value)->source;
    b->graph->origin = graph_producer(captured, output.value)->origin;
    graph_add_output(b->graph, with_eager_type(b, output.value, false), output.into_input);
  }
  return graph_status(b->graph, error);
}

static Status lower_whole(const Graph *captured, bool stands_alone, Graph **lowered, Error *error) {
  Builder builder = {
      .graph = graph_create_derived(captured), .captured = captured, .stands_alone = stands_alone};
  *lowered = NULL;
  if (!builder.graph) return error_no_memory(error);
  Arena scratch = {0};
  bool *used = ARENA_NEW(&scratch, bool, captured->values.count + 1);
  Status status = lower_nodes(&builder, &scratch, used, NULL, error);
  arena_release(&scratch);
  if (status != STATUS_OK) {
    graph_destroy(builder.graph);
    return error_note(error, "lowering");
  }
  *lowered = builder.graph;
  return STATUS_OK;
}

Status lower_graph(const Graph *captured, Graph **lowered, Error *error) {
  return lower_whole(captured, false, lowered, error);
}

Status lower_graph_alone(const Graph *captured, Graph **lowered, Error *error) {
  return lower_whole(captured, true, lowered, error);
}
