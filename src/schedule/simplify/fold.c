/* Constant folding, by the evaluator. One node may visit only so many elements, which bounds the
 * size of a constant, and all of them draw on one budget, which bounds the time. A node that fails
 * on its constants stays, to fail when the graph runs. */
#include <string.h>

#include "ir/evaluate.h"
#include "schedule/simplify/simplifier.h"

/* A node below the first is folded whatever is left of the budget: that is still linear. */
enum { TRIVIAL_WORK = 64, MAX_NODE_WORK = 1 << 16 };

ValueId simplify_fill(Simplifier *simplifier, Type type, Element element) {
  return simplify_intern(simplifier,
                         CANDIDATE(OP_FILL, type, element_to_number(type.dtype, element)));
}

ValueId simplify_constant(Simplifier *simplifier, Type type, const void *bytes) {
  size_t width = dtype_bytes(type.dtype);
  size_t count = (size_t)type_element_count(&type) * width;
  Element first = element_load(type.dtype, bytes);
  char stored[sizeof first];
  element_store(type.dtype, stored, first);
  bool is_uniform = memcmp(bytes, (const char *)bytes + width, count - width) == 0;
  if (is_uniform && memcmp(bytes, stored, width) == 0)
    return simplify_fill(simplifier, type, first);
  Argument elements = {.kind = ARGUMENT_BYTES, .count = (uint32_t)count, .bytes = bytes};
  return simplify_intern(simplifier, CANDIDATE(OP_CONSTANT, type, elements));
}

typedef struct Estimate {
  const Simplifier *simplifier;
  int64_t work; /* more than MAX_NODE_WORK if an operand is not known */
} Estimate;

static void estimate_operand(ValueId value, void *context) {
  Estimate *estimate = context;
  const Graph *graph = estimate->simplifier->graph;
  int depth = estimate->simplifier->facts.items[value].known_depth;
  if (estimate->work > MAX_NODE_WORK) return;
  estimate->work += depth > 0 ? type_element_count(graph_type(graph, value)) : MAX_NODE_WORK + 1;
  if (depth > 1) estimate_operand(graph_producer(graph, value)->arguments[0].value, estimate);
}

/* A view costs nothing as it is, so it is folded only to make a constant no larger. The work of a
 * dense primitive is not linear in its elements, and their operands are hardly ever all known. */
static bool is_worth_folding(const Simplifier *simplifier, const Candidate *candidate) {
  OpClass class = op_info(candidate->op)->class;
  if (class != CLASS_VIEW) return class != CLASS_SOURCE && class != CLASS_DENSE;
  ValueId x = candidate->arguments[0].value;
  return simplifier_match(simplifier, x, OP_CONSTANT) &&
         type_element_count(&candidate->type) <=
             type_element_count(graph_type(simplifier->graph, x));
}

static bool can_afford(Simplifier *simplifier, const Candidate *candidate) {
  Estimate estimate = {simplifier, type_element_count(&candidate->type)};
  Node node = candidate_node(candidate);
  node_visit_operands(&node, estimate_operand, &estimate);
  if (estimate.work <= TRIVIAL_WORK) return true;
  if (estimate.work > MAX_NODE_WORK || estimate.work > simplifier->folding_budget) return false;
  simplifier->folding_budget -= estimate.work;
  return true;
}

typedef struct Folding {
  const Graph *graph;
  Arena *arena;
  Strided *next_operand;
  Status status;
} Folding;

static Status compute(const Graph *graph, ValueId value, Arena *arena, Strided *result);

static void compute_operand(ValueId value, void *context) {
  Folding *folding = context;
  if (folding->status != STATUS_OK) return;
  folding->status = compute(folding->graph, value, folding->arena, folding->next_operand++);
}

static Status compute(const Graph *graph, ValueId value, Arena *arena, Strided *result) {
  const Node *node = graph_producer(graph, value);
  const Type *type = graph_type(graph, value);
  if (node->op == OP_CONSTANT) {
    *result = strided_row_major(type, (void *)node->arguments[0].bytes);
    return STATUS_OK;
  }
  Strided *operands = ARENA_NEW(arena, Strided, (size_t)node_operand_count(node));
  void *data = arena_allocate(arena, (size_t)type_element_count(type), dtype_bytes(type->dtype));
  if (!operands || !data) return STATUS_NO_MEMORY;
  *result = strided_row_major(type, data);
  Folding folding = {graph, arena, operands, STATUS_OK};
  node_visit_operands(node, compute_operand, &folding);
  TRY(folding.status);
  Error ignored;
  return evaluate_node(graph, graph->values.items[value].producer, operands, result, &ignored);
}

/* The evaluator needs a node, so one is added for the moment. */
static ValueId fold(Simplifier *simplifier, const Candidate *candidate) {
  Graph *graph = simplifier->graph;
  uint32_t node_count = graph->nodes.count;
  ValueId value = graph_add(graph, candidate->op, candidate->arguments, candidate->argument_count,
                            candidate->type);
  if (value == NO_VALUE) return NO_VALUE;
  Arena arena = {0};
  Strided result;
  Status status = compute(graph, value, &arena, &result);
  graph_truncate(graph, node_count);
  simplifier_allocated(simplifier, status != STATUS_NO_MEMORY);
  value =
      status == STATUS_OK ? simplify_constant(simplifier, candidate->type, result.data) : NO_VALUE;
  arena_release(&arena);
  return value;
}

ValueId simplify_fold_or_intern(Simplifier *simplifier, const Candidate *candidate) {
  if (simplifier->graph->status != STATUS_OK) return NO_VALUE;
  bool folds = type_element_count(&candidate->type) > 0 &&
               is_worth_folding(simplifier, candidate) && can_afford(simplifier, candidate);
  ValueId folded = folds ? fold(simplifier, candidate) : NO_VALUE;
  return folded != NO_VALUE ? folded : simplify_intern(simplifier, candidate);
}
