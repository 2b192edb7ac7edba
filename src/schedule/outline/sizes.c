/* Which sizes are known at each node, and which nodes depend on sizes that vary. */
#include "schedule/outline/cutter.h"

enum {
  MIN_STEADY_RUN = 8,    /* fewer nodes than this between varying ones do not pay for two cuts */
  MIN_STEADY_NODES = 48, /* a smaller graph is planned in about the time that cuts would cost */
  STEADY_PER_VARYING = 2,
};

static const SizeExpression *expression_of(const Cutter *cutter, Size size) {
  return &cutter->graph->sizes->expressions.items[size.expression - 1];
}

static bool is_marked(const Cutter *cutter, Size size) {
  return size_is_constant(size) ||
         (size.expression <= cutter->expression_count && cutter->is_known[size.expression - 1]);
}

static void mention(Size *size, void *context) {
  Cutter *cutter = context;
  if (is_marked(cutter, *size)) return;
  cutter->is_known[size->expression - 1] = true;
  SizeExpression expression = *expression_of(cutter, *size);
  mention(&expression.left, cutter);
  mention(&expression.right, cutter);
}

void sizes_mention(Cutter *cutter, NodeId node) {
  node_visit_sizes(cutter->graph, &cutter->graph->nodes.items[node], mention, cutter);
}

bool sizes_begin(Cutter *cutter) {
  const Graph *graph = cutter->graph;
  cutter->expression_count = graph->sizes->expressions.count;
  cutter->is_known = ARENA_NEW(&cutter->arena, bool, cutter->expression_count + 1);
  if (!cutter_check(cutter, cutter->is_known != NULL)) return false;
  for (uint32_t i = 0; i < graph->inputs.count; i++) {
    sizes_mention(cutter, graph->values.items[graph->inputs.items[i]].producer);
  }
  return true;
}

bool sizes_are_known(const Cutter *cutter, Size size) {
  if (is_marked(cutter, size)) return true;
  const SizeExpression *expression = expression_of(cutter, size);
  return expression->operation != SIZE_SYMBOL && sizes_are_known(cutter, expression->left) &&
         sizes_are_known(cutter, expression->right);
}

int32_t sizes_list_measured(Cutter *cutter, NodeId id) {
  const Graph *graph = cutter->graph;
  Node node = graph->nodes.items[id];
  if (node.op != OP_HOST && op_info(node.op)->class != CLASS_ATEN) return 0;
  node_visit_sizes(graph, &(Node){.arguments = node.arguments, node.argument_count}, mention,
                   cutter);
  int32_t count = 0;
  for (int i = 0; i < node.result_count; i++) {
    const Type *type = graph_type(graph, node.first_result + i);
    for (int d = 0; d < type->rank; d++) {
      int32_t symbol = size_symbol_number(graph->sizes, type->sizes[d]);
      if (symbol == SIZE_NOT_A_SYMBOL || is_marked(cutter, type->sizes[d])) continue;
      count += cutter_check(cutter, ARRAY_PUSH(&cutter->outline->defined_symbols, symbol));
    }
  }
  return count;
}

/* ---- Cuts ---- */

typedef struct Search {
  const Cutter *cutter;
  bool varies;
} Search;

static void look_at_size(Size *size, void *search) {
  if (!size_is_constant(*size)) ((Search *)search)->varies = true;
}

/* A view goes wherever its reader goes, and brings its sizes along. */
static void look_at_operand(ValueId value, void *context) {
  enum { MAX_VIEWS = 16 };
  Search *search = context;
  const Graph *graph = search->cutter->graph;
  for (int depth = 0; depth < MAX_VIEWS && !search->varies; depth++) {
    Node node = *graph_producer(graph, value);
    bool is_view = search->cutter->is_view[graph->values.items[value].producer];
    if (!is_view) node = (Node){.first_result = value, .result_count = 1};
    node_visit_sizes(graph, &node, look_at_size, search);
    if (!is_view) return;
    value = node.arguments[0].value;
  }
}

static bool varies(const Cutter *cutter, NodeId id) {
  const Node *node = &cutter->graph->nodes.items[id];
  Search search = {cutter, false};
  node_visit_sizes(cutter->graph, node, look_at_size, &search);
  node_visit_operands(node, look_at_operand, &search);
  return search.varies;
}

void sizes_mark_cuts(Cutter *cutter, NodeId begin, NodeId end, bool *is_cut) {
  int32_t work = 0;
  int32_t steady = 0;
  int32_t run = 0;
  NodeId run_begin = begin;
  for (NodeId id = begin; id <= end; id++) {
    if (id < end && !cutter_is_work(cutter, id)) continue;
    work += id < end;
    if (id < end && !varies(cutter, id)) {
      if (run++ == 0) run_begin = id;
      continue;
    }
    if (run >= MIN_STEADY_RUN) {
      steady += run;
      is_cut[run_begin] = true;
      is_cut[id] = id < end;
    }
    run = 0;
  }
  if (steady >= MIN_STEADY_NODES && steady >= STEADY_PER_VARYING * (work - steady)) return;
  for (NodeId id = begin; id < end; id++) is_cut[id] = false;
  if (steady < work) layers_mark_cuts(cutter, begin, end, is_cut);
}
