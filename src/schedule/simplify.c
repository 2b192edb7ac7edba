/* Rebuilds a graph node by node, offering each to the rules in simplify/, then sweeps the result.
 * Values lose their strides on the way, so that those which differ in nothing else are merged. */
#include "schedule/simplify.h"

#include "schedule/simplify/simplifier.h"

/* Elements that constant folding may visit in one graph: a few milliseconds. */
enum { FOLDING_BUDGET = 1 << 18 };

typedef struct Pass {
  Simplifier simplifier;
  const Graph *lowered;
  bool *is_output;  /* per lowered value */
  ValueId *values;  /* of each lowered value: one with its elements */
  ValueId *carried; /* of a host node's operands and results, and inputs: one with its type too */
} Pass;

static ValueId carry(Pass *pass, ValueId value, const Type *type) {
  Argument beneath = argument_value(pass->values[value]);
  return simplify_intern(&pass->simplifier, CANDIDATE(OP_RESHAPE, *type, beneath));
}

static void carry_operand(ValueId value, void *context) {
  Pass *pass = context;
  pass->carried[value] = carry(pass, value, graph_type(pass->lowered, value));
}

static void keep_node(Pass *pass, NodeId id) {
  const Node *node = &pass->lowered->nodes.items[id];
  node_visit_operands(node, carry_operand, pass);
  NodeId copy = graph_copy_node(pass->simplifier.graph, pass->lowered, id, pass->carried);
  if (copy == NO_NODE) return;
  simplify_note_facts(&pass->simplifier, copy);
  for (int i = 0; i < node->result_count; i++) {
    pass->values[node->first_result + i] = pass->carried[node->first_result + i];
  }
}

/* A primitive's list holds only values or only integers. */
static const Argument *map_arguments(Pass *pass, const Argument *arguments, size_t count) {
  Argument *mapped = arena_copy(&pass->simplifier.arena, arguments, count * sizeof *arguments);
  if (!simplifier_allocated(&pass->simplifier, mapped != NULL)) return NULL;
  for (Argument *argument = mapped; argument < mapped + count; argument++) {
    if (argument->kind == ARGUMENT_VALUE) argument->value = pass->values[argument->value];
    if (argument->kind == ARGUMENT_LIST && argument->count > 0 &&
        argument->items[0].kind == ARGUMENT_VALUE) {
      argument->items = map_arguments(pass, argument->items, argument->count);
    }
  }
  return mapped;
}

static void offer_node(Pass *pass, const Node *node) {
  Candidate candidate = {.op = node->op, .argument_count = node->argument_count};
  candidate.arguments = map_arguments(pass, node->arguments, (size_t)node->argument_count);
  if (pass->simplifier.graph->status != STATUS_OK) return;
  if (node->result_count == 0) {
    simplify_offer_test(&pass->simplifier, &candidate);
    return;
  }
  candidate.type = *graph_type(pass->lowered, node->first_result);
  candidate.type.strides = NULL;
  pass->values[node->first_result] = simplify_offer(&pass->simplifier, &candidate);
  if (pass->simplifier.graph->status != STATUS_OK) return;
  pass->simplifier.facts.items[pass->values[node->first_result]].is_output |=
      pass->is_output[node->first_result];
}

static bool mark_outputs(Pass *pass) {
  const Graph *lowered = pass->lowered;
  pass->is_output = ARENA_NEW(&pass->simplifier.arena, bool, lowered->values.count + 1);
  for (uint32_t i = 0; pass->is_output && i < lowered->outputs.count; i++) {
    for (ValueId value = lowered->outputs.items[i].value; !pass->is_output[value];) {
      pass->is_output[value] = true;
      const Node *node = graph_producer(lowered, value);
      if (node->op == OP_RESHAPE) value = node->arguments[0].value;
    }
  }
  return pass->is_output != NULL;
}

static Status rewrite_graph(Pass *pass, Error *error) {
  const Graph *lowered = pass->lowered;
  Graph *graph = pass->simplifier.graph;
  for (NodeId id = 0; (uint32_t)id < lowered->nodes.count && graph->status == STATUS_OK; id++) {
    const Node *node = &lowered->nodes.items[id];
    graph->source = node->source;
    graph->origin = node->origin;
    if (id == lowered->first_afresh) map_release(&pass->simplifier.nodes_by_hash);
    if (op_info(node->op)->class == CLASS_ATEN) {
      return error_set(error, STATUS_INVALID, "%s was not lowered", op_info(node->op)->name);
    }
    if (node->op == OP_INPUT || node->op == OP_HOST) {
      keep_node(pass, id);
    } else {
      offer_node(pass, node);
    }
  }
  for (uint32_t i = 0; i < lowered->outputs.count && graph->status == STATUS_OK; i++) {
    Output output = lowered->outputs.items[i];
    const Type *type = graph_type(lowered, output.value);
    if (!type->strides && output.into_input >= 0) {
      type = graph_type(lowered, lowered->inputs.items[output.into_input]);
    }
    graph->source = graph_producer(lowered, output.value)->source;
    graph->origin = graph_producer(lowered, output.value)->origin;
    graph_add_output(graph, carry(pass, output.value, type), output.into_input);
  }
  return graph_status(graph, error);
}

Status simplify_graph(const Graph *lowered, Graph **simplified, Error *error) {
  Pass pass = {.simplifier.folding_budget = FOLDING_BUDGET, .lowered = lowered};
  Simplifier *simplifier = &pass.simplifier;
  simplifier->graph = graph_create_derived(lowered);
  pass.values = graph_create_value_map(lowered);
  pass.carried = graph_create_value_map(lowered);
  *simplified = graph_create_derived(lowered);
  bool is_ready =
      simplifier->graph && pass.values && pass.carried && *simplified && mark_outputs(&pass);
  Status status = is_ready ? rewrite_graph(&pass, error) : error_no_memory(error);
  if (status == STATUS_OK) status = simplify_sweep(simplifier->graph, *simplified, error);
  graph_destroy(simplifier->graph);
  arena_release(&simplifier->arena);
  ARRAY_RELEASE(&simplifier->facts);
  map_release(&simplifier->nodes_by_hash);
  memory_free(pass.values);
  memory_free(pass.carried);
  if (status == STATUS_OK) return STATUS_OK;
  graph_destroy(*simplified);
  *simplified = NULL;
  return status;
}
