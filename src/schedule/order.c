/* The order in which the planner takes the nodes: the program's, with two exceptions. A side exit
 * that needs only the inputs comes first, so that a failed guess costs little. And pointwise work
 * on a dense result comes straight after it, where it can be an epilogue. */
#include "schedule/planner.h"

enum { MAX_NODES_AHEAD = 48 };

/* Whether a node needs nothing but inputs and cheap nodes that `is_early` has marked. */
static bool can_be_early(const Planner *planner, NodeId id, const bool *is_early) {
  const Node *node = &planner->graph->nodes.items[id];
  if (node->op != OP_CHECK && !planner_can_be_lazy(planner, node)) return false;
  Operands operands = planner_operands(planner, id);
  for (int i = 0; i < operands.count; i++) {
    if (!is_early[planner_node(planner, operands.items[i])]) return false;
  }
  return !(op_info(node->op)->flags & OP_FAILS) || node->op == OP_CHECK;
}

/* Marks the checks that can be made before any other work, and the nodes that they need. */
static void mark_early_checks(const Planner *planner, bool *possible, bool *needed) {
  NodeId count = (NodeId)planner->graph->nodes.count;
  for (NodeId id = 0; id < count; id++) possible[id] = can_be_early(planner, id, possible);
  for (NodeId id = count - 1; id >= 0; id--) {
    if (possible[id] && planner->graph->nodes.items[id].op == OP_CHECK) needed[id] = true;
    Operands operands = planner_operands(planner, id);
    for (int i = 0; needed[id] && i < operands.count; i++) {
      needed[planner_node(planner, operands.items[i])] = true;
    }
  }
}

typedef struct Order {
  Planner *planner;
  bool *is_taken; /* per node */
  int budget;
} Order;

static bool is_ready(const Order *order, NodeId id) {
  return order->is_taken[id] || order->planner->graph->nodes.items[id].op == OP_INPUT;
}

/* Whether all that the node still waits for is elementwise, and cannot fail. */
static bool can_take_ahead(Order *order, NodeId id) {
  if (is_ready(order, id)) return true;
  const Planner *planner = order->planner;
  const Node *node = &planner->graph->nodes.items[id];
  OpClass class = op_info(node->op)->class;
  bool is_light = class == CLASS_POINTWISE || class == CLASS_VIEW || class == CLASS_SOURCE;
  if (order->budget-- <= 0 || !is_light || !planner_can_be_lazy(planner, node)) return false;
  Operands operands = planner_operands(planner, id);
  for (int i = 0; i < operands.count; i++) {
    if (!can_take_ahead(order, planner_node(planner, operands.items[i]))) return false;
  }
  return true;
}

static void take(Order *order, NodeId id) {
  if (is_ready(order, id)) return;
  Operands operands = planner_operands(order->planner, id);
  for (int i = 0; i < operands.count; i++)
    take(order, planner_node(order->planner, operands.items[i]));
  order->is_taken[id] = true;
  if (!order->planner->failed) planner_take(order->planner, id);
}

/* Follows the pending result for as long as it has one user. */
static void take_epilogue(Order *order) {
  Planner *planner = order->planner;
  ValueId value = planner->graph->nodes.items[planner->pending.node].first_result;
  order->budget = MAX_NODES_AHEAD;
  while (planner->values[value].uses == 1 && planner->values[value].last_user != NO_NODE) {
    NodeId id = planner->values[value].last_user;
    const Node *user = &planner->graph->nodes.items[id];
    if (user->op != OP_RESHAPE && op_info(user->op)->class != CLASS_POINTWISE) return;
    if (!can_take_ahead(order, id)) return;
    take(order, id);
    value = user->first_result;
  }
}

/* Whether a node gives the pending result, or a view of it, and only the caller wants that. */
static bool delivers_pending(const Planner *planner, NodeId id) {
  const Node *node = &planner->graph->nodes.items[id];
  if (!planner->has_pending || node->result_count != 1) return false;
  const ValueInfo *info = &planner->values[node->first_result];
  if (!info->is_output || info->uses != 1) return false;
  while (op_info(node->op)->class == CLASS_VIEW &&
         planner->values[node->first_result].state == VALUE_LAZY)
    node = graph_producer(planner->graph, node->arguments[0].value);
  return node == &planner->graph->nodes.items[planner->pending.node];
}

void order_walk(Planner *planner) {
  NodeId count = (NodeId)planner->graph->nodes.count;
  bool *flags = ARENA_NEW(&planner->arena, bool, 3 * (size_t)count + 1);
  if (!planner_check(planner, flags != NULL)) return;
  Order order = {planner, flags, 0};
  bool *is_early = flags + count;
  mark_early_checks(planner, is_early + count, is_early);
  for (NodeId id = 0; id < count; id++) {
    if (is_early[id]) take(&order, id);
  }
  for (; planner->current < count && !planner->failed; planner->current++) {
    bool is_dense = op_info(planner->graph->nodes.items[planner->current].op)->class == CLASS_DENSE;
    if (is_dense && planner->has_pending) take_epilogue(&order);
    take(&order, planner->current);
    /* No epilogue can follow, and waiting would keep the dense step's operands alive. */
    if (!planner->failed && delivers_pending(planner, planner->current))
      values_store(planner, planner->graph->nodes.items[planner->current].first_result);
  }
}
