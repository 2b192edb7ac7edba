/* What is known about each value before the graph runs, worked out once, as its node is added. */
#include <math.h>

#include "ir/strided.h"
#include "schedule/simplify/simplifier.h"

/* An affine fact is kept only for elements this small, so that two can be multiplied safely. */
static const double MAX_AFFINE_ELEMENT = INT32_MAX;

static bool is_static_type(const Type *type) {
  for (int d = 0; d < type->rank; d++) {
    if (!size_is_constant(type->sizes[d])) return false;
  }
  return dtype_category(type->dtype) != DTYPE_OPAQUE;
}

static bool are_static(const Simplifier *simplifier, const Argument *arguments, size_t count) {
  for (size_t i = 0; i < count; i++) {
    const Argument *argument = &arguments[i];
    if ((argument->kind == ARGUMENT_INTEGER && !size_is_constant(argument->integer)) ||
        (argument->kind == ARGUMENT_VALUE && !simplifier->facts.items[argument->value].is_static) ||
        (argument->kind == ARGUMENT_LIST &&
         !are_static(simplifier, argument->items, argument->count))) {
      return false;
    }
  }
  return true;
}

bool simplify_is_static(const Simplifier *simplifier, const Candidate *candidate) {
  return is_static_type(&candidate->type) &&
         are_static(simplifier, candidate->arguments, (size_t)candidate->argument_count);
}

bool simplify_is_uniform(const Simplifier *simplifier, ValueId value, Element *element) {
  const Argument *number = simplifier_match(simplifier, value, OP_FILL);
  if (number) *element = element_from_number(simplifier_type(simplifier, value).dtype, number);
  return number != NULL;
}

unsigned simplify_uniform_dimensions(const Simplifier *simplifier, ValueId value) {
  const Node *node = graph_producer(simplifier->graph, value);
  if (node->op == OP_FILL) return ~0U;
  if (node->op == OP_IOTA) return ~(1U << node->arguments[0].integer.hint);
  if (node->op != OP_REINDEX) return 0;
  const Argument *steps = &node->arguments[2];
  uint32_t rank = (uint32_t)simplifier_type(simplifier, value).rank;
  unsigned uniform = ~0U;
  for (uint32_t i = 0; i < steps->count; i++) {
    if (steps->items[i].integer.hint != 0) uniform &= ~(1U << i % rank);
  }
  return uniform;
}

static bool is_small(const Affine *affine, const Type *type) {
  double reach = fabs((double)affine->offset);
  for (int d = 0; d < type->rank; d++) {
    reach += fabs((double)affine->steps[d]) * (double)(type->sizes[d].hint - 1);
  }
  return reach <= MAX_AFFINE_ELEMENT;
}

/* Guesses the rule from the first element and its neighbours, then tests it on all. */
static bool find_rule_of_constant(const Type *type, const int64_t *elements, Affine *affine) {
  Affine position = affine_position(type);
  *affine = (Affine){.offset = elements[0]};
  for (int d = 0; d < type->rank; d++) {
    if (__builtin_sub_overflow(elements[position.steps[d]], elements[0], &affine->steps[d]))
      return false;
  }
  if (!is_small(affine, type)) return false;
  for (Cursor at = cursor_over(type); at.is_valid; cursor_advance(&at)) {
    int64_t expected = affine->offset;
    for (int d = 0; d < type->rank; d++) expected += affine->steps[d] * at.index[d];
    if (*elements++ != expected) return false;
  }
  return true;
}

static bool find_rule_of_pair(Op op, const Affine *a, const Affine *b, Affine *affine) {
  if (!a || !b) return false;
  if (op != OP_MULTIPLY) {
    *affine = affine_add(*a, op == OP_ADD ? 1 : -1, b);
    return true;
  }
  *affine = affine_add((Affine){0}, b->offset, a); /* a fill is always on the right */
  return !affine_moving(b);
}

static bool find_rule_of_view(const Simplifier *simplifier, const Node *node, const Type *type,
                              Affine *affine) {
  const Affine *beneath = simplifier->facts.items[node->arguments[0].value].affine;
  if (!beneath) return false;
  if (node->op == OP_REINDEX) {
    IndexMap map = index_map_read(&node->arguments[1], type);
    *affine = affine_after(beneath, &map);
    return true;
  }
  Extents shape = extents_of(graph_type(simplifier->graph, node->arguments[0].value));
  Extents reshaped = extents_of(type);
  return affine_reshape(&shape, beneath, &reshaped, affine);
}

static bool find_rule(const Simplifier *simplifier, const Node *node, const Type *type,
                      Affine *affine) {
  const Facts *facts = simplifier->facts.items;
  const Argument *arguments = node->arguments;
  switch (node->op) {
  case OP_FILL:
    *affine = (Affine){.offset = element_from_number(type->dtype, arguments).integer};
    return true;
  case OP_IOTA: *affine = affine_index(type, (int)arguments[0].integer.hint); return true;
  case OP_CONSTANT: return find_rule_of_constant(type, arguments[0].bytes, affine);
  case OP_REINDEX:
  case OP_RESHAPE: return find_rule_of_view(simplifier, node, type, affine);
  case OP_ADD:
  case OP_SUBTRACT:
  case OP_MULTIPLY:
    return find_rule_of_pair(node->op, facts[arguments[0].value].affine,
                             facts[arguments[1].value].affine, affine);
  default: return false;
  }
}

static int known_depth(const Simplifier *simplifier, const Node *node) {
  OpClass class = op_info(node->op)->class;
  if (class == CLASS_SOURCE) return 1;
  int beneath =
      class == CLASS_VIEW ? simplifier->facts.items[node->arguments[0].value].known_depth : 0;
  return beneath > 0 && beneath < SIMPLIFY_MAX_DEPTH ? beneath + 1 : 0;
}

static Facts find_facts(Simplifier *simplifier, const Node *node, const Type *type) {
  Facts facts = {.is_static = is_static_type(type)};
  if (node->op == OP_INPUT || node->op == OP_HOST) return facts;
  facts.is_static &= are_static(simplifier, node->arguments, (size_t)node->argument_count);
  if (!facts.is_static) return facts;
  facts.known_depth = known_depth(simplifier, node);
  Affine affine;
  if (type->dtype == DTYPE_INT64 && type_element_count(type) > 0 &&
      find_rule(simplifier, node, type, &affine) && is_small(&affine, type)) {
    facts.affine = arena_copy(&simplifier->arena, &affine, sizeof affine);
    simplifier_allocated(simplifier, facts.affine != NULL);
  }
  return facts;
}

void simplify_note_facts(Simplifier *simplifier, NodeId node) {
  const Node *added = &simplifier->graph->nodes.items[node];
  for (int i = 0; i < added->result_count; i++) {
    Facts facts =
        find_facts(simplifier, added, graph_type(simplifier->graph, added->first_result + i));
    if (!simplifier_allocated(simplifier, ARRAY_PUSH(&simplifier->facts, facts))) return;
  }
}
