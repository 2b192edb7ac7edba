/* Builds graphs. A node is appended whole or not at all, and owns copies of its arguments and
 * types. The builder checks only what it needs to stay safe; `ir/verify.h` checks the rest. */
#include "ir/graph.h"

enum { MAX_NODES = 1 << 21 };

#define FAIL(graph, ...) ((graph)->status = error_set(&(graph)->error, __VA_ARGS__))

static Graph *create_graph(SizePool *sizes) {
  Graph *graph = memory_allocate(sizeof *graph);
  if (!graph) return NULL;
  graph->origin = NO_NODE;
  graph->owns_sizes = sizes == NULL;
  graph->sizes = sizes ? sizes : memory_allocate(sizeof *sizes);
  if (graph->sizes) return graph;
  memory_free(graph);
  return NULL;
}

Graph *graph_create(void) { return create_graph(NULL); }

Graph *graph_create_derived(const Graph *parent) { return create_graph(parent->sizes); }

void graph_destroy(Graph *graph) {
  if (!graph) return;
  if (graph->owns_sizes) {
    size_pool_release(graph->sizes);
    memory_free(graph->sizes);
  }
  ARRAY_RELEASE(&graph->nodes);
  ARRAY_RELEASE(&graph->values);
  ARRAY_RELEASE(&graph->inputs);
  ARRAY_RELEASE(&graph->outputs);
  arena_release(&graph->arena);
  memory_free(graph);
}

/* Passes on `succeeded`, and records a failure as a lack of memory. */
static bool allocated(Graph *graph, bool succeeded) {
  if (!succeeded && graph->status == STATUS_OK) graph->status = error_no_memory(&graph->error);
  return succeeded;
}

static bool is_sound(Graph *graph) {
  if (allocated(graph, !graph->sizes->out_of_memory) && graph->status == STATUS_OK &&
      graph->sizes->failed) {
    FAIL(graph, STATUS_UNSUPPORTED, "a size overflowed or was divided by zero");
  }
  return graph->status == STATUS_OK;
}

Status graph_status(Graph *graph, Error *error) {
  if (!is_sound(graph)) *error = graph->error;
  return graph->status;
}

static void *keep(Graph *graph, const void *source, size_t bytes) {
  void *copy = arena_copy(&graph->arena, source, bytes);
  allocated(graph, copy != NULL);
  return copy;
}

static const char *keep_string(Graph *graph, const char *string) {
  const char *copy = arena_copy_string(&graph->arena, string);
  allocated(graph, copy != NULL);
  return copy;
}

static void check_value(Graph *graph, ValueId value) {
  if (graph->status == STATUS_OK && (value < 0 || (uint32_t)value >= graph->values.count)) {
    FAIL(graph, STATUS_INTERNAL, "value %d is used before it is defined", value);
  }
}

/* `map` may be NULL. */
static const Argument *keep_arguments(Graph *graph, const Argument *arguments, size_t count,
                                      const ValueId *map) {
  Argument *copies = keep(graph, arguments, count * sizeof *arguments);
  for (size_t i = 0; copies && i < count; i++) {
    Argument *copy = &copies[i];
    switch (copy->kind) {
    case ARGUMENT_VALUE:
      if (map) copy->value = map[copy->value];
      check_value(graph, copy->value);
      break;
    case ARGUMENT_STRING:
    case ARGUMENT_SYMBOL: copy->string = keep_string(graph, copy->string); break;
    case ARGUMENT_BYTES: copy->bytes = keep(graph, copy->bytes, copy->count); break;
    case ARGUMENT_LIST: copy->items = keep_arguments(graph, copy->items, copy->count, map); break;
    default: break;
    }
  }
  return copies;
}

static void add_value(Graph *graph, Type type) {
  if (type.rank < 0 || type.rank > MAX_RANK) {
    FAIL(graph, STATUS_UNSUPPORTED, "a tensor has %d dimensions, and the most is %d", type.rank,
         MAX_RANK);
    return;
  }
  size_t bytes = (size_t)type.rank * sizeof(Size);
  type.sizes = keep(graph, type.sizes, bytes);
  if (type.strides || type.rank == 0) type.strides = keep(graph, type.strides, bytes);
  Value value = {type, (NodeId)graph->nodes.count, (ValueId)graph->values.count};
  allocated(graph, ARRAY_PUSH(&graph->values, value));
}

/* Appends a node whose results, from `first_result` on, were just added. */
static NodeId finish_node(Graph *graph, Node node, const ValueId *map) {
  NodeId id = (NodeId)graph->nodes.count;
  uint32_t value_count = graph->values.count;
  graph->values.count = (uint32_t)node.first_result; /* a node cannot read its own results */
  node.arguments = keep_arguments(graph, node.arguments, (size_t)node.argument_count, map);
  if (node.target) node.target = keep_string(graph, node.target);
  if (node.origin == NO_NODE) node.origin = id;
  if (id == MAX_NODES) FAIL(graph, STATUS_UNSUPPORTED, "a graph has at most %d nodes", MAX_NODES);
  if (!is_sound(graph) || !allocated(graph, ARRAY_RESERVE(&graph->nodes, id + 1))) return NO_NODE;
  if (node.op == OP_INPUT && !allocated(graph, ARRAY_PUSH(&graph->inputs, node.first_result))) {
    return NO_NODE;
  }
  graph->nodes.items[graph->nodes.count++] = node;
  graph->values.count = value_count;
  return id;
}

NodeId graph_add_node(Graph *graph, Op op, const char *target, const Argument *arguments,
                      int argument_count, const Type *results, int result_count) {
  if (!is_sound(graph)) return NO_NODE;
  Node node = {.op = op,
               .target = target,
               .arguments = arguments,
               .argument_count = argument_count,
               .first_result = (ValueId)graph->values.count,
               .result_count = result_count,
               .source = graph->source,
               .origin = graph->origin};
  for (int i = 0; i < result_count; i++) add_value(graph, results[i]);
  return finish_node(graph, node, NULL);
}

ValueId graph_add(Graph *graph, Op op, const Argument *arguments, int argument_count, Type result) {
  NodeId node = graph_add_node(graph, op, NULL, arguments, argument_count, &result, 1);
  return node == NO_NODE ? NO_VALUE : graph->nodes.items[node].first_result;
}

ValueId graph_add_input(Graph *graph, Type type) {
  return graph_add(graph, OP_INPUT, NULL, 0, type);
}

void graph_add_output(Graph *graph, ValueId value, int32_t into_input) {
  check_value(graph, value);
  if (is_sound(graph)) allocated(graph, ARRAY_PUSH(&graph->outputs, (Output){value, into_input}));
}

NodeId graph_copy_node(Graph *graph, const Graph *from, NodeId node, ValueId *map) {
  if (!is_sound(graph)) return NO_NODE;
  const Node *original = &from->nodes.items[node];
  Node copy = *original;
  copy.first_result = (ValueId)graph->values.count;
  for (int i = 0; i < copy.result_count; i++) {
    add_value(graph, *graph_type(from, original->first_result + i));
  }
  NodeId id = finish_node(graph, copy, map);
  for (int i = 0; id != NO_NODE && i < copy.result_count; i++) {
    map[original->first_result + i] = copy.first_result + i;
    ValueId alias = map[from->values.items[original->first_result + i].alias_set];
    if (alias == NO_VALUE) continue;
    graph->values.items[copy.first_result + i].alias_set = graph->values.items[alias].alias_set;
  }
  return id;
}

ValueId *graph_create_value_map(const Graph *from) {
  ValueId *map = memory_allocate(from->values.count * sizeof *map);
  for (uint32_t value = 0; map && value < from->values.count; value++) map[value] = NO_VALUE;
  return map;
}

void graph_truncate(Graph *graph, uint32_t node_count) {
  if (node_count >= graph->nodes.count) return;
  ValueId first_dropped = graph->nodes.items[node_count].first_result;
  graph->nodes.count = node_count;
  graph->values.count = (uint32_t)first_dropped;
  while (graph->inputs.count > 0 && graph->inputs.items[graph->inputs.count - 1] >= first_dropped) {
    graph->inputs.count--;
  }
}

static void visit_values(const Argument *arguments, size_t count,
                         void (*visit)(ValueId operand, void *context), void *context) {
  for (size_t i = 0; i < count; i++) {
    const Argument *argument = &arguments[i];
    if (argument->kind == ARGUMENT_VALUE) {
      visit(argument->value, context);
    } else if (argument->kind == ARGUMENT_LIST) {
      visit_values(argument->items, argument->count, visit, context);
    }
  }
}

void node_visit_operands(const Node *node, void (*visit)(ValueId operand, void *context),
                         void *context) {
  visit_values(node->arguments, (size_t)node->argument_count, visit, context);
}

static void count_operand(ValueId operand, void *count) {
  (void)operand;
  ++*(int *)count;
}

int node_operand_count(const Node *node) {
  int count = 0;
  node_visit_operands(node, count_operand, &count);
  return count;
}

static void visit_integers(const Argument *arguments, size_t count,
                           void (*visit)(Size *size, void *context), void *context) {
  for (size_t i = 0; i < count; i++) {
    const Argument *argument = &arguments[i];
    if (argument->kind == ARGUMENT_INTEGER) {
      visit((Size *)&argument->integer, context);
    } else if (argument->kind == ARGUMENT_LIST) {
      visit_integers(argument->items, argument->count, visit, context);
    }
  }
}

void node_visit_sizes(const Graph *graph, const Node *node,
                      void (*visit)(Size *size, void *context), void *context) {
  visit_integers(node->arguments, (size_t)node->argument_count, visit, context);
  for (int i = 0; i < node->result_count; i++) {
    const Type *type = graph_type(graph, node->first_result + i);
    for (int d = 0; d < type->rank; d++) visit((Size *)&type->sizes[d], context);
    for (int d = 0; type->strides && d < type->rank; d++) visit((Size *)&type->strides[d], context);
  }
}

int64_t type_element_count(const Type *type) {
  int64_t count = 1;
  for (int d = 0; d < type->rank; d++) count *= type->sizes[d].hint;
  return count;
}

bool type_overlaps_itself(const Type *type) {
  int64_t span = 1;
  if (type_element_count(type) == 0) return false;
  for (int d = 0; d < type->rank; d++) {
    if (type->sizes[d].hint > 1 && type->strides[d].hint == 0) return true;
    span += (type->sizes[d].hint - 1) * type->strides[d].hint;
  }
  return span < type_element_count(type);
}
