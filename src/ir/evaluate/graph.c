/* Evaluates a whole graph. Each value gets a row-major buffer, which is freed after its last use.
 */
#include "ir/evaluate.h"

typedef struct Run {
  const Graph *graph;
  const Strided *next_input;
  const EvaluatorHost *host;
  Strided *buffers; /* per value */
  void **blocks;    /* per value: its memory, unless it is borrowed or freed */
  NodeId *last_uses;
  NodeId current;
  Strided *operands; /* of the current node */
  int operand_count;
} Run;

enum { USED_AS_OUTPUT = INT32_MAX };

static void note_use(ValueId value, void *context) {
  Run *run = context;
  run->last_uses[value] = run->current;
}

static void collect_operand(ValueId value, void *context) {
  Run *run = context;
  run->operands[run->operand_count++] = run->buffers[value];
}

static void free_if_done(ValueId value, void *context) {
  Run *run = context;
  if (run->last_uses[value] > run->current) return;
  memory_free(run->blocks[value]);
  run->blocks[value] = NULL;
}

static bool prepare(Run *run, Arena *arena) {
  const Graph *graph = run->graph;
  run->buffers = ARENA_NEW(arena, Strided, graph->values.count);
  run->blocks = ARENA_NEW(arena, void *, graph->values.count);
  run->last_uses = ARENA_NEW(arena, NodeId, graph->values.count);
  if (!run->buffers || !run->blocks || !run->last_uses) return false;
  int most_operands = 0;
  for (run->current = 0; (uint32_t)run->current < graph->nodes.count; run->current++) {
    const Node *node = &graph->nodes.items[run->current];
    node_visit_operands(node, note_use, run);
    if (node_operand_count(node) > most_operands) most_operands = node_operand_count(node);
  }
  for (uint32_t i = 0; i < graph->outputs.count; i++) {
    run->last_uses[graph->outputs.items[i].value] = USED_AS_OUTPUT;
  }
  run->operands = ARENA_NEW(arena, Strided, (size_t)most_operands);
  return run->operands != NULL;
}

static Status allocate_buffer(Run *run, ValueId value, Error *error) {
  const Type *type = graph_type(run->graph, value);
  run->blocks[value] = memory_allocate((size_t)type_element_count(type) * dtype_bytes(type->dtype));
  run->buffers[value] = strided_row_major(type, run->blocks[value]);
  return run->blocks[value] ? STATUS_OK : error_no_memory(error);
}

/* An input that is also an output is copied, since another output may overwrite it first. */
static Status take_input(Run *run, ValueId value, Error *error) {
  const Strided *input = run->next_input++;
  run->buffers[value] = *input;
  if (run->last_uses[value] != USED_AS_OUTPUT) return STATUS_OK;
  TRY(allocate_buffer(run, value, error));
  strided_copy(graph_type(run->graph, value), &run->buffers[value], input);
  return STATUS_OK;
}

static Status run_node(Run *run, const Node *node, Error *error) {
  if (node->op == OP_INPUT) return take_input(run, node->first_result, error);
  for (int i = 0; i < node->result_count; i++) {
    TRY(allocate_buffer(run, node->first_result + i, error));
  }
  run->operand_count = 0;
  node_visit_operands(node, collect_operand, run);
  const Strided *results = &run->buffers[node->first_result];
  if (node->op != OP_HOST || !run->host) {
    return evaluate_node(run->graph, run->current, run->operands, results, error);
  }
  if (run->host->call(run->host->context, run->graph, run->current, run->operands, results)) {
    return STATUS_OK;
  }
  Status status = error_set(error, STATUS_HOST_FAILED, "the host could not run %s", node->target);
  error->origin = node->origin;
  return status;
}

static Status run_graph(Run *run, const Strided *outputs, Error *error) {
  const Graph *graph = run->graph;
  for (run->current = 0; (uint32_t)run->current < graph->nodes.count; run->current++) {
    const Node *node = &graph->nodes.items[run->current];
    TRY(run_node(run, node, error));
    node_visit_operands(node, free_if_done, run);
    for (int i = 0; i < node->result_count; i++) free_if_done(node->first_result + i, run);
  }
  for (uint32_t i = 0; i < graph->outputs.count; i++) {
    ValueId value = graph->outputs.items[i].value;
    strided_copy(graph_type(graph, value), &outputs[i], &run->buffers[value]);
  }
  return STATUS_OK;
}

Status evaluate_graph(const Graph *graph, const Strided *inputs, const Strided *outputs,
                      const EvaluatorHost *host, Error *error) {
  Arena arena = {0};
  Run run = {.graph = graph, .next_input = inputs, .host = host};
  Status status = prepare(&run, &arena) ? run_graph(&run, outputs, error) : error_no_memory(error);
  for (uint32_t value = 0; run.blocks && value < graph->values.count; value++) {
    memory_free(run.blocks[value]);
  }
  arena_release(&arena);
  return status;
}
