/* Common subexpressions. Numbers are compared by their bits, so 0.0 is not -0.0 and NaN is NaN. */
#include <string.h>

#include "schedule/simplify/simplifier.h"

bool simplifier_allocated(Simplifier *simplifier, bool succeeded) {
  Graph *graph = simplifier->graph;
  if (!succeeded && graph->status == STATUS_OK) graph->status = error_no_memory(&graph->error);
  return succeeded;
}

static bool are_identical(const Size *a, const Size *b, int count) {
  for (int i = 0; i < count; i++) {
    if (!size_identical(a[i], b[i])) return false;
  }
  return true;
}

bool simplify_same_sizes(const Type *a, const Type *b) {
  return a->rank == b->rank && are_identical(a->sizes, b->sizes, a->rank);
}

bool simplify_same_types(const Type *a, const Type *b) {
  if (a->dtype != b->dtype || a->is_number != b->is_number || !simplify_same_sizes(a, b))
    return false;
  if (!a->strides || !b->strides) return a->rank == 0 || a->strides == b->strides;
  return are_identical(a->strides, b->strides, a->rank);
}

/* All that an argument holds apart from what it points to. */
static uint64_t bits_of(const Argument *argument) {
  switch (argument->kind) {
  case ARGUMENT_VALUE: return (uint64_t)argument->value;
  case ARGUMENT_BOOLEAN: return argument->boolean;
  case ARGUMENT_INTEGER: return (uint64_t)argument->integer.hint;
  case ARGUMENT_FLOAT: return (uint64_t)(Element){.real = argument->real}.integer;
  case ARGUMENT_DTYPE: return argument->dtype;
  case ARGUMENT_BYTES:
  case ARGUMENT_LIST: return argument->count;
  default: return 0;
  }
}

static uint64_t hash_arguments(uint64_t hash, const Argument *arguments, size_t count) {
  for (const Argument *argument = arguments; argument < arguments + count; argument++) {
    hash = hash_combine(hash, bits_of(argument));
    if (argument->kind == ARGUMENT_INTEGER) hash += argument->integer.expression;
    if (argument->kind == ARGUMENT_BYTES) hash = hash_bytes(hash, argument->bytes, argument->count);
    if (argument->kind == ARGUMENT_LIST)
      hash = hash_arguments(hash, argument->items, argument->count);
    if (argument->kind == ARGUMENT_STRING) {
      hash = hash_bytes(hash, argument->string, strlen(argument->string));
    }
  }
  return hash;
}

static bool are_same_arguments(const Argument *a, const Argument *b, size_t count) {
  bool same = true;
  for (size_t i = 0; same && i < count; i++) {
    if (a[i].kind != b[i].kind || bits_of(&a[i]) != bits_of(&b[i])) return false;
    switch (a[i].kind) {
    case ARGUMENT_INTEGER: same = size_identical(a[i].integer, b[i].integer); break;
    case ARGUMENT_STRING:
    case ARGUMENT_SYMBOL: same = strcmp(a[i].string, b[i].string) == 0; break;
    case ARGUMENT_BYTES: same = memcmp(a[i].bytes, b[i].bytes, a[i].count) == 0; break;
    case ARGUMENT_LIST: same = are_same_arguments(a[i].items, b[i].items, a[i].count); break;
    default: break;
    }
  }
  return same;
}

static uint64_t hash_candidate(const Candidate *candidate) {
  const Type *type = &candidate->type;
  uint64_t hash = hash_combine(candidate->op, type->dtype);
  for (int d = 0; d < type->rank; d++) {
    hash = hash_combine(hash, (uint64_t)type->sizes[d].hint);
    if (type->strides) hash = hash_combine(hash, (uint64_t)type->strides[d].hint);
  }
  return hash_arguments(hash, candidate->arguments, (size_t)candidate->argument_count);
}

static bool is_same_node(const Graph *graph, const Node *node, const Candidate *candidate) {
  return node->op == candidate->op &&
         are_same_arguments(node->arguments, candidate->arguments, (size_t)node->argument_count) &&
         (node->result_count == 0 ||
          simplify_same_types(graph_type(graph, node->first_result), &candidate->type));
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
