/* Compares graphs by a hash of all that leads to their outputs, in which neither the order of nodes
 * nor strides count. */
#include "model/agreement.h"

#include <string.h>

#include "ir/compare.h"
#include "ir/verify.h"
#include "lower/lower.h"
#include "schedule/outline.h"
#include "schedule/simplify.h"

static uint64_t hash_size(uint64_t hash, Size size) {
  return hash_combine(hash, size_is_constant(size) ? (uint64_t)size.hint : (uint64_t)SIZE_UNKNOWN);
}

static uint64_t hash_arguments(uint64_t hash, const Argument *arguments, size_t count,
                               const uint64_t *values) {
  for (const Argument *argument = arguments; argument < arguments + count; argument++) {
    switch (argument->kind) {
    case ARGUMENT_VALUE: hash = hash_combine(hash, values[argument->value]); break;
    case ARGUMENT_INTEGER: hash = hash_size(hash, argument->integer); break;
    case ARGUMENT_LIST:
      hash = hash_arguments(hash, argument->items, argument->count, values);
      break;
    default: hash = arguments_hash(hash, argument, 1); break;
    }
  }
  return hash_combine(hash, count);
}

/* Inputs, host nodes and brackets also count by their order, which `chains` follow. */
static void hash_node(const Graph *graph, const Node *node, uint64_t *chains, uint64_t *values) {
  uint64_t hash = hash_arguments(node->op, node->arguments, (size_t)node->argument_count, values);
  if (node->target) hash = hash_bytes(hash, node->target, strlen(node->target));
  if (node->op == OP_INPUT || node->op == OP_HOST || op_info(node->op)->class == CLASS_CONTROL) {
    uint64_t *chain = &chains[node->op == OP_INPUT];
    hash = *chain = hash_combine(*chain, hash);
  }
  for (ValueId value = node->first_result; value < node->first_result + node->result_count;
       value++) {
    const Type *type = graph_type(graph, value);
    hash = hash_combine(hash, type->dtype);
    for (int d = 0; d < type->rank; d++) hash = hash_size(hash, type->sizes[d]);
    bool only_carries_strides =
        node->op == OP_RESHAPE &&
        types_have_same_sizes(type, graph_type(graph, node->arguments[0].value));
    values[value] = only_carries_strides ? values[node->arguments[0].value] : hash;
  }
}

static Status hash_outputs(const Graph *graph, uint64_t *hash, Error *error) {
  uint64_t *values = memory_allocate(((size_t)graph->values.count + 1) * sizeof *values);
  uint64_t chains[2] = {0};
  if (!values) return error_no_memory(error);
  for (uint32_t i = 0; i < graph->nodes.count; i++)
    hash_node(graph, &graph->nodes.items[i], chains, values);
  *hash = chains[0];
  for (uint32_t i = 0; i < graph->outputs.count; i++) {
    const Output *output = &graph->outputs.items[i];
    *hash = hash_combine(hash_combine(*hash, values[output->value]), (uint64_t)output->into_input);
  }
  memory_free(values);
  return STATUS_OK;
}

/* Only a graph that is one plan can be simplified as a whole. */
static Status hash_simplified(const Graph *graph, bool is_one_plan, uint64_t *hash, Error *error) {
  if (!is_one_plan) return hash_outputs(graph, hash, error);
  Graph *lowered = NULL, *simplified = NULL;
  Status status = lower_graph_alone(graph, &lowered, error);
  if (status == STATUS_OK) status = simplify_graph(lowered, &simplified, error);
  if (status == STATUS_OK) status = hash_outputs(simplified, hash, error);
  graph_destroy(simplified);
  graph_destroy(lowered);
  return status;
}

static void substitute(Size *size, void *values) {
  int64_t value = size_value(*size, values);
  if (value != SIZE_UNKNOWN) *size = size_constant(value);
}

Status graph_fix_sizes(const Graph *general, const int64_t *symbols, Graph **fixed, Error *error) {
  Graph *copy = *fixed = graph_create_derived(general);
  ValueId *map = graph_create_value_map(general);
  int64_t *values =
      memory_allocate(((size_t)general->sizes->expressions.count + 1) * sizeof *values);
  Status status = copy && map && values ? STATUS_OK : error_no_memory(error);
  if (copy && map && values) {
    size_pool_evaluate(general->sizes, symbols, values);
    for (NodeId id = 0; (uint32_t)id < general->nodes.count; id++) {
      if (graph_copy_node(copy, general, id, map) == NO_NODE) break;
      if (copy->nodes.items[id].op == OP_DEFINE_SIZE) continue;
      node_visit_sizes(copy, &copy->nodes.items[id], substitute, values);
    }
    for (uint32_t i = 0; i < general->outputs.count; i++) {
      graph_add_output(copy, general->outputs.items[i].value, general->outputs.items[i].into_input);
    }
    status = graph_status(copy, error);
  }
  memory_free(map);
  memory_free(values);
  return status;
}

Status graphs_agree(const Graph *general, const int64_t *symbols, const Graph *special, bool *agree,
                    Error *error) {
  bool is_one_plan = !outline_is_needed(special);
  for (uint32_t i = 0; i < general->nodes.count; i++) {
    is_one_plan &= op_info(general->nodes.items[i].op)->class != CLASS_CONTROL;
  }
  uint64_t hashes[2] = {0, 1};
  Graph *fixed = NULL;
  Status status = graph_fix_sizes(general, symbols, &fixed, error);
  if (status == STATUS_OK) status = graph_verify(fixed, error);
  if (status == STATUS_OK) status = hash_simplified(fixed, is_one_plan, &hashes[0], error);
  if (status == STATUS_OK) status = hash_simplified(special, is_one_plan, &hashes[1], error);
  graph_destroy(fixed);
  *agree = status == STATUS_OK && hashes[0] == hashes[1];
  return status == STATUS_NO_MEMORY ? status : STATUS_OK;
}
