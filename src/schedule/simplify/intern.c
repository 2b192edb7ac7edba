/* Common subexpressions. */
#include "schedule/simplify/simplifier.h"

bool simplifier_allocated(Simplifier *simplifier, bool succeeded) {
  Graph *graph = simplifier->graph;
  if (!succeeded && graph->status == STATUS_OK) graph->status = error_no_memory(&graph->error);
  return succeeded;
}

static uint64_t hash_candidate(const Candidate *candidate) {
  const Type *type = &candidate->type;
  uint64_t hash = hash_combine(candidate->op, type->dtype);
  for (int d = 0; d < type->rank; d++) {
    hash = hash_combine(hash, (uint64_t)type->sizes[d].hint);
    if (type->strides) hash = hash_combine(hash, (uint64_t)type->strides[d].hint);
  }
  return arguments_hash(hash, candidate->arguments, (size_t)candidate->argument_count);
}

static bool is_same_node(const Graph *graph, const Node *node, const Candidate *candidate) {
  return node->op == candidate->op &&
         arguments_are_same(node->arguments, candidate->arguments, (size_t)node->argument_count) &&
         (node->result_count == 0 ||
          types_are_same(graph_type(graph, node->first_result), &candidate->type));
}

/* Nodes whose hashes collide take successive keys. */
static NodeId find_or_add(Simplifier *simplifier, const Candidate *candidate) {
  Graph *graph = simplifier->graph;
  uint64_t key = hash_candidate(candidate);
  for (const uint64_t *found; (found = map_find(&simplifier->nodes_by_hash, key)); key++) {
    if (is_same_node(graph, &graph->nodes.items[*found], candidate)) return (NodeId)*found;
  }
  int result_count = op_info(candidate->op)->class == CLASS_EFFECT ? 0 : 1;
  NodeId node = graph_add_node(graph, candidate->op, NULL, candidate->arguments,
                               candidate->argument_count, &candidate->type, result_count);
  if (node == NO_NODE) return NO_NODE;
  simplifier_allocated(simplifier, map_put(&simplifier->nodes_by_hash, key, (uint64_t)node));
  simplify_note_facts(simplifier, node);
  return node;
}

ValueId simplify_intern(Simplifier *simplifier, const Candidate *candidate) {
  Graph *graph = simplifier->graph;
  NodeId node = graph->status == STATUS_OK ? find_or_add(simplifier, candidate) : NO_NODE;
  if (graph->status != STATUS_OK || graph->nodes.items[node].result_count == 0) return NO_VALUE;
  return graph->nodes.items[node].first_result;
}
