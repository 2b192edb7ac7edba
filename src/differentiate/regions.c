/* The derivative of a region is a region. That of an `if` takes the same branch. That of a `for`
 * runs through the rows backwards, and carries the gradients of the carries and the sums of those
 * of all that the body reads from outside. Each computes its body again, so the forward pass saves
 * only the carries of each pass.
 *
 * A rule reads the values of the forward body, which are gone. They are replaced by their copies
 * once the backward body is complete. */
#include "differentiate/pullback.h"

typedef ARRAY(ValueId) Values;

typedef struct Reversal {
  Pullback *p;
  Builder *b;
  NodeId head, end; /* captured */
  Values closures;  /* the captured values from outside whose gradients the bodies give */
  ValueId *sums;    /* by captured value: its gradient in the body that is open */
  ValueId *copies;  /* by lowered value of the forward pass, or NO_VALUE */
  bool out_of_memory;
} Reversal;

#define PUSH(r, array, ...) ((r)->out_of_memory |= !ARRAY_PUSH(array, __VA_ARGS__))

static bool opens(Op op) { return op == OP_IF || op == OP_FOR; }
static bool closes(Op op) { return op == OP_END_IF || op == OP_END_FOR; }

NodeId region_partner(const Graph *graph, NodeId bracket) {
  Op op = graph->nodes.items[bracket].op;
  int step = opens(op) ? 1 : -1, depth = opens(op) - closes(op);
  while (depth != 0) {
    op = graph->nodes.items[bracket += step].op;
    depth += opens(op) - closes(op);
  }
  return bracket;
}

static Argument as_list(Builder *b, const ValueId *values, uint32_t count) {
  Argument *items = ARENA_NEW(&b->graph->arena, Argument, count + 1);
  if (!items) b->graph->status = error_no_memory(&b->graph->error);
  for (uint32_t i = 0; items && i < count; i++) items[i] = argument_value(values[i]);
  return argument_list(items, items ? count : 0);
}

/* `row` with a first dimension of this length. */
static Type stacked_type(Builder *b, const Type *row, Size length) {
  Size *sizes = ARENA_NEW(&b->graph->arena, Size, row->rank + 1);
  if (!sizes) {
    b->graph->status = error_no_memory(&b->graph->error);
    return (Type){0};
  }
  sizes[0] = length;
  for (int d = 0; d < row->rank; d++) sizes[d + 1] = row->sizes[d];
  return (Type){.dtype = row->dtype, .rank = row->rank + 1, .sizes = sizes};
}

static Type bare_type(const Builder *b, ValueId value) {
  const Type *type = build_type(b, value);
  return (Type){.dtype = type->dtype, .rank = type->rank, .sizes = type->sizes};
}

/* Gives its first result. */
static ValueId add_bracket(Builder *b, Op op, const Argument *arguments, int count,
                           const Type *results, uint32_t result_count) {
  ValueId first = (ValueId)b->graph->values.count;
  graph_add_node(b->graph, op, NULL, arguments, count, results, (int)result_count);
  return first;
}

void region_keep_carries(Builder *b) {
  Graph *graph = b->graph;
  NodeId id = (NodeId)graph->nodes.count - 1;
  Node end = graph->nodes.items[id], head = graph->nodes.items[region_partner(graph, id)];
  uint32_t carry_count = end.arguments[0].count, row_count = end.arguments[1].count;
  Argument *rows = ARENA_NEW(&graph->arena, Argument, row_count + carry_count + 1);
  Type *results = ARENA_NEW(&graph->arena, Type, end.result_count + carry_count + 1);
  if (!rows || !results) {
    graph->status = error_no_memory(&graph->error);
    return;
  }
  for (uint32_t i = 0; i < row_count; i++) rows[i] = end.arguments[1].items[i];
  for (int i = 0; i < end.result_count; i++) results[i] = *graph_type(graph, end.first_result + i);
  for (uint32_t i = 0; i < carry_count; i++) {
    ValueId carry = head.first_result + (ValueId)i;
    rows[row_count + i] = argument_value(carry);
    results[end.result_count + i] =
        stacked_type(b, graph_type(graph, carry), head.arguments[2].integer);
  }
  graph_truncate(graph, (uint32_t)id);
  Argument arguments[] = {end.arguments[0], argument_list(rows, row_count + carry_count)};
  add_bracket(b, OP_END_FOR, arguments, 2, results, end.result_count + carry_count);
}

/* Bodies */

static const Node *captured_node(const Reversal *r, NodeId id) {
  return &r->b->captured->nodes.items[id];
}

static bool carries(const Reversal *r, ValueId captured) { return r->p->joint->carries[captured]; }

static bool is_sound(const Reversal *r) {
  return !r->out_of_memory && r->b->graph->status == STATUS_OK;
}

static void note_closure(ValueId value, void *context) {
  Reversal *r = context;
  NodeId producer = r->b->captured->values.items[value].producer;
  bool is_outside = producer < r->head || captured_node(r, producer)->op == OP_INPUT;
  if (!is_outside || !carries(r, value)) return;
  for (uint32_t i = 0; i < r->closures.count; i++) {
    if (r->closures.items[i] == value) return;
  }
  PUSH(r, &r->closures, value);
}

static void copy_node(Reversal *r, NodeId id) {
  Graph *graph = r->b->graph;
  Node node = graph->nodes.items[id];
  Type *results = ARENA_NEW(&r->p->joint->scratch, Type, node.result_count + 1);
  r->out_of_memory |= !results;
  for (int i = 0; results && i < node.result_count; i++) {
    results[i] = *graph_type(graph, node.first_result + i);
    r->copies[node.first_result + i] = (ValueId)graph->values.count + i;
  }
  graph->source = node.source;
  graph->origin = node.origin;
  if (results)
    graph_add_node(graph, node.op, node.target, node.arguments, node.argument_count, results,
                   node.result_count);
}

static void add_to_sum(Reversal *r, ValueId captured, ValueId gradient) {
  if (gradient != NO_VALUE && carries(r, captured))
    r->sums[captured] = gradient_add(r->b, r->sums[captured], gradient);
}

static ValueId sum_or_zeros(Reversal *r, ValueId captured) {
  const Type *type = graph_type(r->b->captured, captured);
  return r->sums[captured] != NO_VALUE
             ? r->sums[captured]
             : zeros(r->b, type->dtype, shape_from(type->sizes, type->rank));
}

/* Of the captured nodes between two brackets. */
static void open_body(Reversal *r, NodeId before, NodeId after) {
  const NodeId *first_nodes = r->p->joint->first_nodes;
  for (uint32_t v = 0; v < r->b->captured->values.count; v++) r->sums[v] = NO_VALUE;
  for (NodeId id = first_nodes[before + 1]; id < first_nodes[after] && is_sound(r); id++) {
    if (r->b->graph->nodes.items[id].op != OP_INPUT) copy_node(r, id);
  }
}

static void sweep_body(Reversal *r, NodeId before, NodeId after) {
  Builder *b = r->b;
  Pullback *p = r->p;
  for (NodeId id = after - 1; id > before && is_sound(r); id--) {
    const Node *node = b->node = captured_node(r, id);
    bool has_seed = false;
    for (int i = 0; i < node->result_count; i++)
      has_seed |= r->sums[node->first_result + i] != NO_VALUE;
    if (has_seed && node->op != OP_INPUT) {
      b->graph->source = node->source;
      b->graph->origin = id;
      p->seeds = &r->sums[node->first_result];
      r->out_of_memory |= !pullback_node(p);
      for (uint32_t i = 0; i < p->gifts.count && is_sound(r); i++)
        add_to_sum(r, p->gifts.items[i].operand, p->gifts.items[i].gradient);
    }
    id = region_partner(b->captured, id);
  }
  b->graph->origin = r->end;
}

static void read_copies(const Reversal *r, const Argument *arguments, uint32_t count) {
  for (Argument *argument = (Argument *)arguments; argument < arguments + count; argument++) {
    if (argument->kind == ARGUMENT_LIST) read_copies(r, argument->items, argument->count);
    if (argument->kind == ARGUMENT_VALUE &&
        (uint32_t)argument->value < r->p->joint->forward_values &&
        r->copies[argument->value] != NO_VALUE)
      argument->value = r->copies[argument->value];
  }
}

/* Branches */

/* `after` is the bracket that lists what the branch gives. */
static Argument reverse_branch(Reversal *r, NodeId before, NodeId after, const ValueId *seeds) {
  const Argument *given = &captured_node(r, after)->arguments[0];
  open_body(r, before, after);
  for (uint32_t i = 0; i < given->count; i++) add_to_sum(r, given->items[i].value, seeds[i]);
  sweep_body(r, before, after);
  ValueId *gradients = build_values(r->b, r->closures.count);
  r->out_of_memory |= !gradients;
  for (uint32_t i = 0; gradients && i < r->closures.count; i++)
    gradients[i] = sum_or_zeros(r, r->closures.items[i]);
  return as_list(r->b, gradients, gradients ? r->closures.count : 0);
}

static void reverse_if(Reversal *r, const ValueId *seeds) {
  Builder *b = r->b;
  Type *types = ARENA_NEW(&r->p->joint->scratch, Type, r->closures.count + 1);
  r->out_of_memory |= !types;
  if (!types || r->closures.count == 0) return;
  NodeId middle = r->head + 1;
  while (captured_node(r, middle)->op != OP_ELSE) middle = region_partner(b->captured, middle) + 1;
  Argument argument = argument_value(b->lowered[captured_node(r, r->head)->arguments[0].value]);
  add_bracket(b, OP_IF, &argument, 1, NULL, 0);
  argument = reverse_branch(r, r->head, middle, seeds);
  add_bracket(b, OP_ELSE, &argument, 1, NULL, 0);
  argument = reverse_branch(r, middle, r->end, seeds);
  for (uint32_t i = 0; i < r->closures.count; i++)
    types[i] = bare_type(b, b->lowered[r->closures.items[i]]);
  ValueId first = add_bracket(b, OP_END_IF, &argument, 1, types, r->closures.count);
  r->p->gifts.count = 0;
  for (uint32_t i = 0; i < r->closures.count && is_sound(r); i++)
    pullback_give_to(r->p, r->closures.items[i], first + (ValueId)i);
}

/* Loops */

/* The operands of a bracket of the backward loop, and the types of its results. */
typedef struct Bracket {
  Values carries, sequences;
  ARRAY(Type) types;
} Bracket;

static void add_carry(Reversal *r, Bracket *bracket, ValueId value) {
  PUSH(r, &bracket->carries, value);
  PUSH(r, &bracket->types, bare_type(r->b, value));
}

static void add_sequence(Reversal *r, Bracket *bracket, ValueId operand, Type result) {
  PUSH(r, &bracket->sequences, operand);
  PUSH(r, &bracket->types, result);
}

static ValueId emit_bracket(Reversal *r, Op op, Bracket *bracket) {
  Argument arguments[] = {as_list(r->b, bracket->carries.items, bracket->carries.count),
                          as_list(r->b, bracket->sequences.items, bracket->sequences.count),
                          captured_node(r, r->head)->arguments[2]};
  ValueId first = add_bracket(r->b, op, arguments, op == OP_FOR ? 3 : 2, bracket->types.items,
                              bracket->types.count);
  ARRAY_RELEASE(&bracket->carries);
  ARRAY_RELEASE(&bracket->sequences);
  ARRAY_RELEASE(&bracket->types);
  return first;
}

static ValueId reversed(Builder *b, ValueId rows) { return build_flip(b, rows, axis_bit(0)); }

/* Its results are the gradients of the carries that have one and the sums for the closures; then
 * the results of the forward loop's head, and the rows of the seeds that there are. */
static ValueId open_loop(Reversal *r, const ValueId *seeds) {
  Builder *b = r->b;
  const Node *head = captured_node(r, r->head), *end = captured_node(r, r->end);
  int carry_count = (int)head->arguments[0].count;
  Bracket bracket = {0};
  for (int i = 0; i < carry_count; i++) {
    ValueId carry = b->lowered[head->first_result + i];
    if (!carries(r, head->first_result + i)) continue;
    add_carry(r, &bracket,
              seeds[i] != NO_VALUE ? seeds[i] : zeros(b, dtype_of(b, carry), shape_of(b, carry)));
  }
  for (uint32_t i = 0; i < r->closures.count; i++) {
    ValueId closure = b->lowered[r->closures.items[i]];
    add_carry(r, &bracket, zeros(b, opmath(dtype_of(b, closure)), shape_of(b, closure)));
  }
  ValueId kept = b->lowered[end->first_result] + end->result_count;
  for (int i = 0; i < head->result_count; i++) {
    ValueId rows =
        i < carry_count ? kept + i : b->lowered[head->arguments[1].items[i - carry_count].value];
    add_sequence(r, &bracket, reversed(b, rows),
                 *build_type(b, b->lowered[head->first_result + i]));
  }
  for (int i = carry_count; i < end->result_count; i++) {
    ValueId row = b->lowered[end->arguments[1].items[i - carry_count].value];
    if (seeds[i] != NO_VALUE) add_sequence(r, &bracket, reversed(b, seeds[i]), bare_type(b, row));
  }
  return emit_bracket(r, OP_FOR, &bracket);
}

/* Takes the results of the backward loop's head in their order, and gives the first sum. */
static ValueId seed_pass(Reversal *r, const ValueId *seeds, ValueId next) {
  const Node *head = captured_node(r, r->head), *end = captured_node(r, r->end);
  int carry_count = (int)head->arguments[0].count;
  for (int i = 0; i < carry_count; i++) {
    if (carries(r, head->first_result + i)) add_to_sum(r, end->arguments[0].items[i].value, next++);
  }
  ValueId first_sum = next;
  next += (ValueId)r->closures.count;
  for (int i = 0; i < head->result_count; i++)
    r->copies[r->b->lowered[head->first_result + i]] = next++;
  for (int i = carry_count; i < end->result_count; i++) {
    if (seeds[i] != NO_VALUE) add_to_sum(r, end->arguments[1].items[i - carry_count].value, next++);
  }
  return first_sum;
}

static ValueId close_loop(Reversal *r, ValueId first_sum) {
  Builder *b = r->b;
  const Node *head = captured_node(r, r->head);
  ValueId first_row = head->first_result + (ValueId)head->arguments[0].count;
  Bracket bracket = {0};
  for (ValueId v = head->first_result; v < first_row; v++) {
    if (carries(r, v)) add_carry(r, &bracket, sum_or_zeros(r, v));
  }
  for (uint32_t i = 0; i < r->closures.count; i++)
    add_carry(r, &bracket, add(b, first_sum + (ValueId)i, sum_or_zeros(r, r->closures.items[i])));
  for (ValueId v = first_row; v < head->first_result + head->result_count; v++) {
    if (!carries(r, v)) continue;
    Type rows = stacked_type(b, graph_type(b->captured, v), head->arguments[2].integer);
    add_sequence(r, &bracket, sum_or_zeros(r, v), rows);
  }
  return emit_bracket(r, OP_END_FOR, &bracket);
}

static void reverse_loop(Reversal *r, const ValueId *seeds) {
  const Node *head = captured_node(r, r->head);
  const Argument *firsts = &head->arguments[0], *sequences = &head->arguments[1];
  ValueId next = open_loop(r, seeds);
  open_body(r, r->head, r->end);
  if (!is_sound(r)) return;
  ValueId first_sum = seed_pass(r, seeds, next);
  sweep_body(r, r->head, r->end);
  if (is_sound(r)) next = close_loop(r, first_sum);
  if (!is_sound(r)) return;
  r->p->gifts.count = 0;
  for (uint32_t i = 0; i < firsts->count; i++) {
    if (!carries(r, head->first_result + (ValueId)i)) continue;
    if (carries(r, firsts->items[i].value)) pullback_give_to(r->p, firsts->items[i].value, next);
    next++;
  }
  for (uint32_t i = 0; i < r->closures.count; i++)
    pullback_give_to(r->p, r->closures.items[i], next++);
  for (uint32_t i = 0; i < sequences->count; i++) {
    if (carries(r, sequences->items[i].value))
      pullback_give_to(r->p, sequences->items[i].value, reversed(r->b, next++));
  }
}

bool pull_region(Pullback *p) {
  Builder *b = p->b;
  NodeId end = (NodeId)(b->node - b->captured->nodes.items), first = (NodeId)b->graph->nodes.count;
  Reversal r = {p,
                b,
                region_partner(b->captured, end),
                end,
                .sums = graph_create_value_map(b->captured),
                .copies = graph_create_value_map(b->graph)};
  r.out_of_memory = !r.sums || !r.copies;
  for (NodeId id = r.head + 1; id <= end; id++)
    node_visit_operands(captured_node(&r, id), note_closure, &r);
  if (is_sound(&r)) (b->node->op == OP_END_IF ? reverse_if : reverse_loop)(&r, p->seeds);
  for (NodeId id = first; (uint32_t)id < b->graph->nodes.count && is_sound(&r); id++) {
    const Node *node = &b->graph->nodes.items[id];
    read_copies(&r, node->arguments, (uint32_t)node->argument_count);
  }
  ARRAY_RELEASE(&r.closures);
  memory_free(r.sums);
  memory_free(r.copies);
  return !r.out_of_memory && (!b->declined || b->graph->status != STATUS_OK);
}
