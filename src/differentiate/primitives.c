/* Differentiates the decomposition of one ATen node, primitive by primitive. The formulas are those
 * of PyTorch's operators of the same names. */
#include <string.h>

#include "differentiate/pullback.h"

static ValueId operand(const Node *node, int position) { return node->arguments[position].value; }

static bool flows(const Pullback *p, const Node *node, int position) {
  return node->arguments[position].kind == ARGUMENT_VALUE && p->flows[operand(node, position)];
}

static void pass(Pullback *p, ValueId value, ValueId gradient) {
  if (!p->flows[value]) return;
  gradient = build_convert(p->b, gradient, dtype_of(p->b, value));
  p->totals[value] = gradient_add(p->b, p->totals[value], gradient);
}

/* Builds the gradient only if it is wanted. */
#define PASS(position, gradient)                                                                   \
  (flows(p, node, position) ? pass(p, operand(node, position), gradient) : (void)0)

/* The share of a maximum's gradient that goes to `x`: half at a tie. */
static ValueId share_of_larger(Builder *b, ValueId g, ValueId x, ValueId y) {
  return zero_where(b, less(b, x, y), choose(b, equal(b, x, y), scale(b, g, 0.5), g));
}

static void pull_pointwise(Pullback *p, const Node *node, ValueId g) {
  Builder *b = p->b;
  ValueId x = operand(node, 0);
  ValueId y = node->argument_count > 1 ? operand(node, 1) : NO_VALUE;
  switch (node->op) {
  case OP_SELECT:
    PASS(1, keep_where(b, x, g));
    PASS(2, zero_where(b, x, g));
    break;
  case OP_ADD:
  case OP_SUBTRACT:
    PASS(0, g);
    PASS(1, node->op == OP_ADD ? g : negate(b, g));
    break;
  case OP_MULTIPLY:
  case OP_MULTIPLY_ADD:
    PASS(0, multiply(b, g, y));
    PASS(1, multiply(b, g, x));
    if (node->op == OP_MULTIPLY_ADD) PASS(2, g);
    break;
  case OP_DIVIDE:
    PASS(0, divide(b, g, y));
    PASS(1, multiply(b, negate(b, g), divide(b, divide(b, x, y), y)));
    break;
  case OP_MAXIMUM:
  case OP_MINIMUM: {
    bool is_maximum = node->op == OP_MAXIMUM;
    PASS(0, share_of_larger(b, g, is_maximum ? x : y, is_maximum ? y : x));
    PASS(1, share_of_larger(b, g, is_maximum ? y : x, is_maximum ? x : y));
    break;
  }
  default:
    PASS(0, gradient_of_function(b, node->op, g, x, node->first_result));
    if (y != NO_VALUE) decline(b);
  }
}

static Shape sizes_in(const Argument *list) {
  Shape shape = shape_filled((int)list->count, fixed(1));
  for (int d = 0; d < shape.rank; d++) shape.sizes[d] = list->items[d].integer;
  return shape;
}

static void pull_pad(Pullback *p, const Node *node, ValueId g) {
  View inside = view_whole(shape_of(p->b, operand(node, 0)));
  Shape before = sizes_in(&node->arguments[1]);
  for (int d = 0; d < before.rank; d++) inside.starts[d] = before.sizes[d];
  PASS(0, build_view(p->b, g, &inside));
}

static void pull_concatenate(Pullback *p, const Node *node, ValueId g) {
  int axis = (int)node->arguments[1].integer.hint;
  Size start = fixed(0);
  for (uint32_t i = 0; i < node->arguments[0].count; i++) {
    ValueId part = node->arguments[0].items[i].value;
    Size length = size_of(p->b, part, axis);
    if (p->flows[part]) pass(p, part, build_narrow(p->b, g, axis, start, length));
    start = plus(p->b, start, length);
  }
}

static void pull_update(Pullback *p, const Node *node, ValueId g) {
  Builder *b = p->b;
  View view = view_of_node(b, node, shape_of(b, operand(node, 1)));
  PASS(0, build_update(b, g, zeros(b, dtype_of(b, g), view.shape), &view));
  PASS(1, build_view(b, g, &view));
}

static void pull_indexed(Pullback *p, const Node *node, ValueId g) {
  Builder *b = p->b;
  ValueId indices[MAX_RANK] = {0};
  for (uint32_t d = 0; d < node->arguments[1].count; d++)
    indices[d] = node->arguments[1].items[d].value;
  if (node->op == OP_GATHER) {
    ValueId blank = zeros(b, dtype_of(b, g), shape_of(b, operand(node, 0)));
    PASS(0, build_scatter(b, blank, indices, g, "add"));
    return;
  }
  Shape shape = shape_of(b, operand(node, 2));
  bool sets = strcmp(node->arguments[3].string, "set") == 0;
  if (!sets && strcmp(node->arguments[3].string, "add") != 0) decline(b);
  PASS(0, sets ? build_scatter(b, g, indices, zeros(b, dtype_of(b, g), shape), "set") : g);
  PASS(2, build_gather(b, g, indices, shape));
}

static void pull_scan(Pullback *p, const Node *node, ValueId g) {
  Builder *b = p->b;
  int axis = (int)node->arguments[1].integer.hint;
  if (strcmp(node->arguments[2].string, "add") != 0) decline(b);
  PASS(0,
       build_flip(b, build_scan(b, build_flip(b, g, axis_bit(axis)), axis, "add"), axis_bit(axis)));
}

static void pull_primitive(Pullback *p, const Node *node, ValueId g) {
  Builder *b = p->b;
  switch (node->op) {
  case OP_REINDEX: PASS(0, pull_reindex(b, node, g)); break;
  case OP_RESHAPE: PASS(0, build_reshape(b, g, shape_of(b, operand(node, 0)))); break;
  case OP_PAD: pull_pad(p, node, g); break;
  case OP_CONCATENATE: pull_concatenate(p, node, g); break;
  case OP_UPDATE: pull_update(p, node, g); break;
  case OP_GATHER:
  case OP_SCATTER: pull_indexed(p, node, g); break;
  case OP_REDUCE_SUM: PASS(0, build_broadcast(b, g, shape_of(b, operand(node, 0)))); break;
  case OP_SCAN: pull_scan(p, node, g); break;
  case OP_MATMUL:
    g = build_convert(b, g, dtype_of(b, operand(node, 0)));
    PASS(0, build_matmul(b, g, transposed(b, operand(node, 1))));
    PASS(1, build_matmul(b, transposed(b, operand(node, 0)), g));
    break;
  case OP_ATTENTION: {
    ValueId gradients[4];
    pull_attention(b, node, g, gradients);
    for (int i = 0; i < 4; i++) PASS(i, gradients[i]);
    break;
  }
  default:
    if (op_info(node->op)->class == CLASS_POINTWISE) {
      pull_pointwise(p, node, g);
    } else {
      decline(b);
    }
  }
}

static void open_operand(ValueId captured, void *context) {
  Pullback *p = context;
  p->flows[p->b->lowered[captured]] = p->joint->carries[captured];
}

static void close_operand(ValueId captured, void *context) {
  Pullback *p = context;
  ValueId value = p->b->lowered[captured];
  if (p->totals[value] != NO_VALUE) pullback_give_to(p, captured, p->totals[value]);
  p->totals[value] = NO_VALUE;
  p->flows[value] = false;
}

void pull_through(Pullback *p) {
  Builder *b = p->b;
  const NodeId *range = &p->joint->first_nodes[b->node - b->captured->nodes.items];
  ValueId first = b->graph->nodes.items[range[0]].first_result, end = first;
  node_visit_operands(b->node, open_operand, p);
  for (; (uint32_t)end < p->joint->forward_values; end++) {
    if (b->graph->values.items[end].producer >= range[1]) break;
    p->flows[end] = value_carries_gradient(b->graph, end, p->flows);
  }
  for (int i = 0; i < b->node->result_count; i++) {
    if (p->seeds[i] != NO_VALUE) pass(p, b->lowered[b->node->first_result + i], p->seeds[i]);
  }
  for (ValueId value = end - 1; value >= first; value--) {
    Node node = *graph_producer(b->graph, value); /* building moves the nodes */
    if (p->totals[value] != NO_VALUE && !b->declined) pull_primitive(p, &node, p->totals[value]);
    p->totals[value] = NO_VALUE;
    p->flows[value] = false;
  }
  node_visit_operands(b->node, close_operand, p);
}
