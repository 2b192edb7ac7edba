/* Structural comparisons: see compare.h. */
#include "ir/compare.h"

#include <string.h>

#include "ir/element.h"

static bool are_identical(const Size *a, const Size *b, int count) {
  for (int i = 0; i < count; i++) {
    if (!size_identical(a[i], b[i])) return false;
  }
  return true;
}

bool types_have_same_sizes(const Type *a, const Type *b) {
  return a->rank == b->rank && are_identical(a->sizes, b->sizes, a->rank);
}

bool types_are_same(const Type *a, const Type *b) {
  if (a->dtype != b->dtype || a->is_number != b->is_number || !types_have_same_sizes(a, b))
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

uint64_t arguments_hash(uint64_t hash, const Argument *arguments, size_t count) {
  for (const Argument *argument = arguments; argument < arguments + count; argument++) {
    hash = hash_combine(hash, bits_of(argument));
    if (argument->kind == ARGUMENT_INTEGER) hash += argument->integer.expression;
    if (argument->kind == ARGUMENT_BYTES) hash = hash_bytes(hash, argument->bytes, argument->count);
    if (argument->kind == ARGUMENT_LIST)
      hash = arguments_hash(hash, argument->items, argument->count);
    if (argument->kind == ARGUMENT_STRING) {
      hash = hash_bytes(hash, argument->string, strlen(argument->string));
    }
  }
  return hash;
}

bool arguments_are_same(const Argument *a, const Argument *b, size_t count) {
  bool same = true;
  for (size_t i = 0; same && i < count; i++) {
    if (a[i].kind != b[i].kind || bits_of(&a[i]) != bits_of(&b[i])) return false;
    switch (a[i].kind) {
    case ARGUMENT_INTEGER: same = size_identical(a[i].integer, b[i].integer); break;
    case ARGUMENT_STRING:
    case ARGUMENT_SYMBOL: same = strcmp(a[i].string, b[i].string) == 0; break;
    case ARGUMENT_BYTES: same = memcmp(a[i].bytes, b[i].bytes, a[i].count) == 0; break;
    case ARGUMENT_LIST: same = arguments_are_same(a[i].items, b[i].items, a[i].count); break;
    default: break;
    }
  }
  return same;
}

static bool are_same_nodes(const Node *a, const Node *b) {
  return a->op == b->op && a->argument_count == b->argument_count &&
         a->result_count == b->result_count && (!a->target || strcmp(a->target, b->target) == 0) &&
         arguments_are_same(a->arguments, b->arguments, (size_t)a->argument_count);
}

uint64_t graph_hash(const Graph *graph) {
  uint64_t hash = graph->outputs.count;
  for (uint32_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = &graph->nodes.items[i];
    hash = hash_combine(hash, node->op);
    hash = arguments_hash(hash, node->arguments, (size_t)node->argument_count);
  }
  for (uint32_t i = 0; i < graph->values.count; i++) {
    hash = hash_combine(hash, (uint64_t)type_element_count(graph_type(graph, (ValueId)i)));
  }
  return hash;
}

bool graphs_are_same(const Graph *a, const Graph *b) {
  bool same = a->nodes.count == b->nodes.count && a->outputs.count == b->outputs.count;
  for (uint32_t i = 0; same && i < a->nodes.count; i++) {
    same = are_same_nodes(&a->nodes.items[i], &b->nodes.items[i]);
  }
  for (uint32_t i = 0; same && i < a->values.count; i++) {
    same = types_are_same(graph_type(a, (ValueId)i), graph_type(b, (ValueId)i));
  }
  for (uint32_t i = 0; same && i < a->outputs.count; i++) {
    same = a->outputs.items[i].value == b->outputs.items[i].value &&
           a->outputs.items[i].into_input == b->outputs.items[i].into_input;
  }
  return same;
}
