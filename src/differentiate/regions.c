/* The derivative of a region is a region. That of an `if` takes the same branch. That of a `for`
 * runs through the rows backwards, and carries the gradients of the carries and the sums of those
 * of all that the body reads from outside. Each computes its body again, so the forward pass saves
 * only the carries of each pass.
 *
 * Those of a `while` would have no fixed size, so it saves only the number of its passes. The
 * backward pass makes that many again, which push their carries, and then goes back through them.
 * It never asks the condition, which other rounding might answer otherwise.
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

static bool opens(Op op) { return op == OP_IF || op == OP_FOR || op == OP_WHILE; }
static bool closes(Op op) { return op == OP_END_IF || op == OP_END_FOR || op == OP_END_WHILE; }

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

static void keep_carries(Builder *b) {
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

static ValueId no_passes(Builder *b) { return zeros(b, DTYPE_INT64, (Shape){0}); }

static ValueId add_passes(Builder *b, ValueId passes, int64_t more) {
  return add(b, passes, size_like(b, passes, fixed(more)));
}

/* The count is the last carry. */
static void count_passes(Builder *b) {
  Graph *graph = b->graph;
  NodeId id = (NodeId)graph->nodes.count - 1;
  Node bracket = graph->nodes.items[id];
  int count = bracket.result_count;
  Argument *carries = ARENA_NEW(&graph->arena, Argument, count + 1);
  Type *results = ARENA_NEW(&graph->arena, Type, count + 1);
  if (!carries || !results) {
    graph->status = error_no_memory(&graph->error);
    return;
  }
  for (int i = 0; i < count; i++) {
    carries[i] = bracket.arguments[0].items[i];
    results[i] = *graph_type(graph, bracket.first_result + i);
  }
  ValueId so_far = bracket.op == OP_WHILE
                       ? NO_VALUE
                       : graph->nodes.items[region_partner(graph, id)].first_result + count;
  graph_truncate(graph, (uint32_t)id);
  carries[count] = argument_value(so_far == NO_VALUE ? no_passes(b) : add_passes(b, so_far, 1));
  results[count] = (Type){.dtype = DTYPE_INT64};
  Argument list = argument_list(carries, (uint32_t)count + 1);
  ValueId first = add_bracket(b, bracket.op, &list, 1, results, (uint32_t)count + 1);
  for (int i = 0; i < count; i++)
    b->lowered[b->node->first_result + i] = graph->status == STATUS_OK ? first + i : NO_VALUE;
}

void region_prepare_reversal(Builder *b) {
  if (b->node->op == OP_END_FOR) keep_carries(b);
  if (b->node->op == OP_WHILE || b->node->op == OP_END_WHILE) count_passes(b);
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

/* In the nodes from `first` on. */
static void redirect_to_copies(const Reversal *r, NodeId first) {
  for (NodeId id = first; (uint32_t)id < r->b->graph->nodes.count && is_sound(r); id++) {
    const Node *node = &r->b->graph->nodes.items[id];
    read_copies(r, node->arguments, (uint32_t)node->argument_count);
  }
}

/* The region's `else` or `do`. */
static NodeId find_middle(const Reversal *r) {
  NodeId middle = r->head + 1;
  while (captured_node(r, middle)->op != OP_ELSE && captured_node(r, middle)->op != OP_DO)
    middle = region_partner(r->b->captured, middle) + 1;
  return middle;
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
  NodeId middle = find_middle(r);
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
                          op == OP_FOR ? captured_node(r, r->head)->arguments[2] : argument_none()};
  int count = op == OP_FOR ? 3 : op == OP_END_FOR ? 2 : 1;
  ValueId first =
      add_bracket(r->b, op, arguments, count, bracket->types.items, bracket->types.count);
  ARRAY_RELEASE(&bracket->carries);
  ARRAY_RELEASE(&bracket->sequences);
  ARRAY_RELEASE(&bracket->types);
  return first;
}

/* A backward loop first carries the gradients of the carries that have one, and then the sums for
 * the closures. The next four functions see to those. */
static Bracket begin_gradients(Reversal *r, const ValueId *seeds) {
  Builder *b = r->b;
  const Node *head = captured_node(r, r->head);
  Bracket bracket = {0};
  for (int i = 0; i < (int)head->arguments[0].count; i++) {
    ValueId carry = b->lowered[head->first_result + i];
    if (!carries(r, head->first_result + i)) continue;
    add_carry(r, &bracket,
              seeds[i] != NO_VALUE ? seeds[i] : zeros(b, dtype_of(b, carry), shape_of(b, carry)));
  }
  for (uint32_t i = 0; i < r->closures.count; i++) {
    ValueId closure = b->lowered[r->closures.items[i]];
    add_carry(r, &bracket, zeros(b, opmath(dtype_of(b, closure)), shape_of(b, closure)));
  }
  return bracket;
}

/* Takes the first result of the backward loop's head, and gives the first sum. */
static ValueId seed_carries(Reversal *r, ValueId next) {
  const Node *head = captured_node(r, r->head), *end = captured_node(r, r->end);
  for (int i = 0; i < (int)head->arguments[0].count; i++) {
    if (carries(r, head->first_result + i)) add_to_sum(r, end->arguments[0].items[i].value, next++);
  }
  return next;
}

static Bracket continue_gradients(Reversal *r, ValueId first_sum) {
  const Node *head = captured_node(r, r->head);
  Bracket bracket = {0};
  for (int i = 0; i < (int)head->arguments[0].count; i++) {
    ValueId carry = head->first_result + i;
    if (carries(r, carry)) add_carry(r, &bracket, sum_or_zeros(r, carry));
  }
  for (uint32_t i = 0; i < r->closures.count; i++) {
    add_carry(r, &bracket,
              add(r->b, first_sum + (ValueId)i, sum_or_zeros(r, r->closures.items[i])));
  }
  return bracket;
}

/* Takes the first result of the backward loop, and gives the one after the sums. */
static ValueId give_gradients(Reversal *r, ValueId next) {
  const Node *head = captured_node(r, r->head);
  const Argument *firsts = &head->arguments[0];
  r->p->gifts.count = 0;
  for (uint32_t i = 0; i < firsts->count; i++) {
    if (!carries(r, head->first_result + (ValueId)i)) continue;
    if (carries(r, firsts->items[i].value)) pullback_give_to(r->p, firsts->items[i].value, next);
    next++;
  }
  for (uint32_t i = 0; i < r->closures.count; i++)
    pullback_give_to(r->p, r->closures.items[i], next++);
  return next;
}

/* The values from `next` on stand for the results of the forward loop's head. */
static ValueId replace_head(Reversal *r, ValueId next) {
  const Node *head = captured_node(r, r->head);
  for (int i = 0; i < head->result_count; i++)
    r->copies[r->b->lowered[head->first_result + i]] = next++;
  return next;
}

/* The first result that `region_prepare_reversal` added. */
static ValueId first_kept(const Reversal *r) {
  const Node *end = captured_node(r, r->end);
  return r->b->lowered[end->first_result] + end->result_count;
}

/* Loops over rows */

static ValueId reversed(Builder *b, ValueId rows) { return build_flip(b, rows, axis_bit(0)); }

/* After the sums come the results of the forward loop's head, and the rows of the seeds that there
 * are. */
static ValueId open_for(Reversal *r, const ValueId *seeds) {
  Builder *b = r->b;
  const Node *head = captured_node(r, r->head), *end = captured_node(r, r->end);
  int carry_count = (int)head->arguments[0].count;
  Bracket bracket = begin_gradients(r, seeds);
  for (int i = 0; i < head->result_count; i++) {
    ValueId rows = i < carry_count ? first_kept(r) + i
                                   : b->lowered[head->arguments[1].items[i - carry_count].value];
    add_sequence(r, &bracket, reversed(b, rows),
                 *build_type(b, b->lowered[head->first_result + i]));
  }
  for (int i = carry_count; i < end->result_count; i++) {
    ValueId row = b->lowered[end->arguments[1].items[i - carry_count].value];
    if (seeds[i] != NO_VALUE) add_sequence(r, &bracket, reversed(b, seeds[i]), bare_type(b, row));
  }
  return emit_bracket(r, OP_FOR, &bracket);
}

static void seed_rows(Reversal *r, const ValueId *seeds, ValueId next) {
  const Node *end = captured_node(r, r->end);
  int carry_count = (int)end->arguments[0].count;
  for (int i = carry_count; i < end->result_count; i++) {
    if (seeds[i] != NO_VALUE) add_to_sum(r, end->arguments[1].items[i - carry_count].value, next++);
  }
}

static ValueId close_for(Reversal *r, ValueId first_sum) {
  Builder *b = r->b;
  const Node *head = captured_node(r, r->head);
  ValueId first_row = head->first_result + (ValueId)head->arguments[0].count;
  Bracket bracket = continue_gradients(r, first_sum);
  for (ValueId v = first_row; v < head->first_result + head->result_count; v++) {
    if (!carries(r, v)) continue;
    Type rows = stacked_type(b, graph_type(b->captured, v), head->arguments[2].integer);
    add_sequence(r, &bracket, sum_or_zeros(r, v), rows);
  }
  return emit_bracket(r, OP_END_FOR, &bracket);
}

static void reverse_for(Reversal *r, const ValueId *seeds) {
  const Argument *sequences = &captured_node(r, r->head)->arguments[1];
  ValueId next = open_for(r, seeds);
  open_body(r, r->head, r->end);
  if (!is_sound(r)) return;
  ValueId first_sum = seed_carries(r, next);
  seed_rows(r, seeds, replace_head(r, first_sum + (ValueId)r->closures.count));
  sweep_body(r, r->head, r->end);
  if (is_sound(r)) next = close_for(r, first_sum);
  if (!is_sound(r)) return;
  next = give_gradients(r, next);
  for (uint32_t i = 0; i < sequences->count; i++) {
    if (carries(r, sequences->items[i].value))
      pullback_give_to(r->p, sequences->items[i].value, reversed(r->b, next++));
  }
}

/* Loops on a condition */

typedef struct Test {
  const Reversal *r;
  NodeId end;
  bool is_read;
} Test;

static void note_test_value(ValueId value, void *context) {
  Test *test = context;
  NodeId producer = test->r->b->captured->values.items[value].producer;
  test->is_read |= producer > test->r->head && producer < test->end &&
                   captured_node(test->r, producer)->op != OP_INPUT;
}

/* The test is left out unless the body reads what it computed. Else a limit would be saved, and
 * changing it in place would be an error. */
static void open_pass(Reversal *r) {
  NodeId middle = find_middle(r);
  Test test = {r, .end = middle};
  for (NodeId id = middle + 1; id <= r->end; id++)
    node_visit_operands(captured_node(r, id), note_test_value, &test);
  if (test.is_read) open_body(r, r->head, middle);
  open_body(r, middle, r->end);
}

static void go_on_if_less(Builder *b, ValueId x, ValueId y) {
  Argument condition = argument_value(less(b, x, y));
  add_bracket(b, OP_DO, &condition, 1, NULL, 0);
}

/* A copy of one of the forward loop's brackets. */
static ValueId repeat_bracket(Reversal *r, NodeId id, ValueId passes) {
  const Node *node = captured_node(r, id);
  Bracket bracket = {0};
  for (int i = 0; i < node->result_count && is_sound(r); i++) {
    PUSH(r, &bracket.carries, r->b->lowered[node->arguments[0].items[i].value]);
    PUSH(r, &bracket.types, *build_type(r->b, r->b->lowered[node->first_result + i]));
  }
  if (is_sound(r)) add_carry(r, &bracket, passes);
  return emit_bracket(r, node->op, &bracket);
}

/* Gives the number of passes, so that whatever pops depends on this loop. */
static ValueId push_carries(Reversal *r) {
  Builder *b = r->b;
  NodeId first = (NodeId)b->graph->nodes.count;
  int count = captured_node(r, r->head)->result_count;
  ValueId *own = build_values(b, count);
  r->out_of_memory |= !own;
  ValueId next = repeat_bracket(r, r->head, no_passes(b));
  if (!own || !is_sound(r)) return NO_VALUE;
  ValueId passes = replace_head(r, next);
  go_on_if_less(b, passes, first_kept(r));
  for (int i = 0; i < count; i++) own[i] = next + i;
  Argument pushed = as_list(b, own, (uint32_t)count);
  add_bracket(b, OP_PUSH, &pushed, 1, NULL, 0);
  open_pass(r);
  next = repeat_bracket(r, r->end, add_passes(b, passes, 1));
  redirect_to_copies(r, first);
  return next + count;
}

static void pop_carries(Reversal *r) {
  const Node *head = captured_node(r, r->head);
  Type *types = ARENA_NEW(&r->p->joint->scratch, Type, head->result_count);
  r->out_of_memory |= !types;
  if (!types) return;
  for (int i = 0; i < head->result_count; i++)
    types[i] = *build_type(r->b, r->b->lowered[head->first_result + i]);
  replace_head(r, add_bracket(r->b, OP_POP, NULL, 0, types, (uint32_t)head->result_count));
}

static bool gives_gradients(const Reversal *r) {
  const Argument *firsts = &captured_node(r, r->head)->arguments[0];
  bool gives = r->closures.count > 0;
  for (uint32_t i = 0; i < firsts->count; i++) gives |= carries(r, firsts->items[i].value);
  return gives;
}

/* After the sums comes the number of passes that are left. */
static void reverse_while(Reversal *r, const ValueId *seeds) {
  Builder *b = r->b;
  if (!gives_gradients(r)) return;
  ValueId passes = push_carries(r);
  if (!is_sound(r)) return;
  Bracket bracket = begin_gradients(r, seeds);
  ValueId place = (ValueId)bracket.carries.count;
  add_carry(r, &bracket, passes);
  ValueId next = emit_bracket(r, OP_WHILE, &bracket), left = next + place;
  if (!is_sound(r)) return;
  go_on_if_less(b, no_passes(b), left);
  pop_carries(r);
  open_pass(r);
  if (!is_sound(r)) return;
  ValueId first_sum = seed_carries(r, next);
  sweep_body(r, r->head, r->end);
  if (!is_sound(r)) return;
  bracket = continue_gradients(r, first_sum);
  add_carry(r, &bracket, add_passes(b, left, -1));
  next = emit_bracket(r, OP_END_WHILE, &bracket);
  if (is_sound(r)) give_gradients(r, next);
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
  Op op = b->node->op;
  if (is_sound(&r))
    (op == OP_END_IF ? reverse_if : op == OP_END_FOR ? reverse_for : reverse_while)(&r, p->seeds);
  redirect_to_copies(&r, first);
  ARRAY_RELEASE(&r.closures);
  memory_free(r.sums);
  memory_free(r.copies);
  return !r.out_of_memory && (!b->declined || b->graph->status != STATUS_OK);
}
