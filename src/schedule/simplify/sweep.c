/* Drops dead nodes, and gives eager's strides to the values that outputs and host nodes name.
 *
 * In the rewritten graph each of those is a carrier: a `reshape` to the same sizes that has the
 * strides. The value beneath takes them over unless it has others already. */
#include "schedule/simplify/simplifier.h"

static void mark_live(ValueId value, void *is_live) { ((bool *)is_live)[value] = true; }

static bool is_needed(const Node *node, const bool *is_live) {
  if (node->op == OP_INPUT || (op_info(node->op)->flags & OP_FAILS)) return true;
  return is_live[node->first_result];
}

static void find_live_values(const Graph *graph, bool *is_live) {
  for (uint32_t i = 0; i < graph->outputs.count; i++) is_live[graph->outputs.items[i].value] = true;
  for (uint32_t i = graph->nodes.count; i-- > 0;) {
    const Node *node = &graph->nodes.items[i];
    if (is_needed(node, is_live)) node_visit_operands(node, mark_live, is_live);
  }
}

/* Returns whether the node is a carrier, and the value beneath now stands for it. */
static bool merge_carrier(const Graph *rewritten, const Node *node, Graph *swept, ValueId *map) {
  if (node->op != OP_RESHAPE) return false;
  const Type *wanted = graph_type(rewritten, node->first_result);
  ValueId beneath = map[node->arguments[0].value];
  Type *type = &swept->values.items[beneath].type;
  if (!wanted->strides || !types_have_same_sizes(wanted, type)) return false;
  if (!type->strides) {
    /* If this fails the carrier stays, which is as correct. */
    type->strides = arena_copy(&swept->arena, wanted->strides, (size_t)type->rank * sizeof(Size));
  }
  if (!types_are_same(wanted, type)) return false;
  map[node->first_result] = beneath;
  return true;
}

static void copy_live_nodes(const Graph *rewritten, const bool *is_live, Graph *swept,
                            ValueId *map) {
  for (uint32_t i = 0; i < rewritten->nodes.count && swept->status == STATUS_OK; i++) {
    const Node *node = &rewritten->nodes.items[i];
    if (!is_needed(node, is_live) || merge_carrier(rewritten, node, swept, map)) continue;
    graph_copy_node(swept, rewritten, (NodeId)i, map);
  }
  for (uint32_t i = 0; i < swept->values.count; i++) swept->values.items[i].alias_set = (ValueId)i;
  for (uint32_t i = 0; i < rewritten->outputs.count; i++) {
    Output output = rewritten->outputs.items[i];
    graph_add_output(swept, map[output.value], output.into_input);
  }
}

Status simplify_sweep(const Graph *rewritten, Graph *swept, Error *error) {
  bool *is_live = memory_allocate(rewritten->values.count * sizeof *is_live);
  ValueId *map = graph_create_value_map(rewritten);
  if (is_live && map) {
    find_live_values(rewritten, is_live);
    copy_live_nodes(rewritten, is_live, swept, map);
  }
  Status status = is_live && map ? graph_status(swept, error) : error_no_memory(error);
  memory_free(is_live);
  memory_free(map);
  return status;
}
