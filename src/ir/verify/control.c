/* The rules of the brackets around regions, of `define_size` and of the stack. Sizes are judged by
 * their hints, as they are for the other primitives. */
#include <string.h>

#include "ir/verify/rules.h"

#define MAX_DEPTH 100
#define SPELL(number) #number
#define SPELL_VALUE(macro) SPELL(macro)

/* Whether `row` is `whole` less its first `dropped` dimensions. */
static bool is_row_of(const Type *row, const Type *whole, int dropped) {
  if (row->dtype != whole->dtype || row->rank + dropped != whole->rank) return false;
  for (int d = 0; d < row->rank; d++) {
    if (row->sizes[d].hint != whole->sizes[d + dropped].hint) return false;
  }
  return true;
}

static bool has_types_of_results(const Graph *graph, const Argument *values, const Node *node) {
  bool agrees = values->count <= (uint32_t)node->result_count;
  for (uint32_t i = 0; agrees && i < values->count; i++) {
    agrees = is_row_of(graph_type(graph, values->items[i].value),
                       graph_type(graph, node->first_result + (ValueId)i), 0);
  }
  return agrees;
}

static const char *check_scalar(const Graph *graph, const Node *node, DType dtype) {
  const Type *type = graph_type(graph, node->arguments[0].value);
  RULE(node->result_count == 0, "it must have no result");
  RULE(type_element_count(type) == 1, "the operand must have one element");
  RULE(type->dtype == dtype, "a condition must be bool, and a size int64");
  return NULL;
}

/* The results of a loop's bracket are its carries, then those of a `for` over its sequences. */
static const char *check_loop(const Graph *graph, const Node *node, const Node *head) {
  const Argument *carries = &node->arguments[0];
  uint32_t sequence_count = head->op == OP_FOR ? node->arguments[1].count : 0;
  RULE(carries->count == head->arguments[0].count &&
           carries->count + sequence_count == (uint32_t)node->result_count,
       "there must be one result for each carry and each sequence");
  RULE(has_types_of_results(graph, carries, node) && has_types_of_results(graph, carries, head),
       "a carry changes its dtype or sizes");
  RULE(head->op != OP_FOR || head->arguments[2].integer.hint >= 0, "the length is negative");
  for (uint32_t i = 0; i < sequence_count; i++) {
    const Type *operand = graph_type(graph, node->arguments[1].items[i].value);
    const Type *result = graph_type(graph, node->first_result + (ValueId)(carries->count + i));
    const Type *whole = node == head ? operand : result;
    RULE(is_row_of(node == head ? result : operand, whole, 1) &&
             whole->sizes[0].hint == head->arguments[2].integer.hint,
         "a sequence is not as many of its rows as the loop is long");
  }
  return NULL;
}

static const char *check_branches(const Graph *graph, const Node *end, const Node *middle) {
  RULE(middle->arguments[0].count == (uint32_t)end->result_count &&
           end->arguments[0].count == (uint32_t)end->result_count,
       "the branches give different numbers of values");
  RULE(has_types_of_results(graph, middle->arguments, end) &&
           has_types_of_results(graph, end->arguments, end),
       "the branches differ in a dtype or in sizes");
  return NULL;
}

/* So that a run need only compare the types of what it pushed and what it pops. */
static const char *check_pop(const Graph *graph, const Node *node) {
  for (int i = 0; i < node->result_count; i++) {
    const Type *type = graph_type(graph, node->first_result + i);
    for (int d = 0; d < type->rank; d++)
      RULE(size_is_constant(type->sizes[d]), "the stack holds only tensors of fixed sizes");
  }
  return NULL;
}

static Op bracket_before(Op op) {
  switch (op) {
  case OP_ELSE: return OP_IF;
  case OP_END_IF: return OP_ELSE;
  case OP_DO: return OP_WHILE;
  case OP_END_WHILE: return OP_DO;
  default: return OP_FOR;
  }
}

static const char *continue_region(const Graph *graph, NodeId id, Scopes *scopes) {
  const Node *node = &graph->nodes.items[id];
  RULE(scopes->depth > 0, "no region is open");
  struct OpenRegion *region = &scopes->open[scopes->depth - 1];
  const Node *first = &graph->nodes.items[region->first];
  const Node *latest = &graph->nodes.items[region->latest];
  RULE(latest->op == bracket_before(node->op), "it does not follow the open region's bracket");
  region->latest = id;
  if (node->op == OP_DO) return check_scalar(graph, node, DTYPE_BOOL);
  memset(&scopes->is_gone[first->first_result], true,
         (size_t)(node->first_result - first->first_result));
  if (node->op == OP_ELSE) return node->result_count == 0 ? NULL : "it must have no result";
  scopes->depth--;
  return node->op == OP_END_IF ? check_branches(graph, node, latest)
                               : check_loop(graph, node, first);
}

const char *verify_control(const Graph *graph, NodeId id, Scopes *scopes) {
  const Node *node = &graph->nodes.items[id];
  if (node->op == OP_DEFINE_SIZE) {
    RULE(size_symbol_number(graph->sizes, node->arguments[1].integer) != SIZE_NOT_A_SYMBOL,
         "only a symbol can be defined");
    return check_scalar(graph, node, DTYPE_INT64);
  }
  if (node->op == OP_PUSH) return node->result_count == 0 ? NULL : "it must have no result";
  if (node->op == OP_POP) return check_pop(graph, node);
  if (node->op != OP_IF && node->op != OP_WHILE && node->op != OP_FOR) {
    return continue_region(graph, id, scopes);
  }
  RULE(scopes->depth < MAX_DEPTH, "regions nest at most " SPELL_VALUE(MAX_DEPTH) " deep");
  scopes->open[scopes->depth++] = (struct OpenRegion){id, id};
  return node->op == OP_IF ? check_scalar(graph, node, DTYPE_BOOL) : check_loop(graph, node, node);
}
