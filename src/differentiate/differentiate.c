/* Lowers the forward pass into the joint graph, and orders the passes. */
#include "differentiate/pullback.h"

typedef struct Flow {
  const bool *carries;
  bool found;
} Flow;

static void note_flow(ValueId operand, void *context) {
  Flow *flow = context;
  flow->found |= flow->carries[operand];
}

bool value_carries_gradient(const Graph *graph, ValueId value, const bool *carries) {
  const Node *node = graph_producer(graph, value);
  if (dtype_category(graph_type(graph, value)->dtype) < DTYPE_FLOATING) return false;
  if (node->op == OP_ATEN_DETACH || node->op == OP_ATEN_DETACH_COPY) return false;
  if (op_info(node->op)->class == CLASS_CONTROL) {
    int32_t row =
        node->op == OP_FOR ? value - node->first_result - (int32_t)node->arguments[0].count : -1;
    return row < 0 || carries[node->arguments[1].items[row].value];
  }
  Flow flow = {carries, false};
  node_visit_operands(node, note_flow, &flow);
  return flow.found;
}

/* A decomposition may give an operand, or one value twice. Later ones look through a `fill`. */
static void separate_results(Builder *b) {
  Joint *joint = (Joint *)b;
  NodeId id = (NodeId)(b->node - b->captured->nodes.items);
  b->declined = false;
  if (b->graph->status == STATUS_OK) region_prepare_reversal(b);
  for (int i = 0; i < b->node->result_count && b->graph->status == STATUS_OK; i++) {
    ValueId *lowered = &b->lowered[b->node->first_result];
    if (lowered[i] == NO_VALUE) continue;
    bool is_shared = b->graph->values.items[lowered[i]].producer < joint->first_nodes[id] ||
                     (graph_producer(b->graph, lowered[i])->op == OP_FILL &&
                      joint->carries[b->node->first_result + i]);
    for (int earlier = 0; earlier < i; earlier++) is_shared |= lowered[earlier] == lowered[i];
    Argument operand = argument_value(lowered[i]);
    if (is_shared) {
      lowered[i] =
          build_node(b, OP_RESHAPE, &operand, 1, dtype_of(b, lowered[i]), shape_of(b, lowered[i]));
    }
  }
  joint->first_nodes[id + 1] = (NodeId)b->graph->nodes.count;
}

static Status follow_flow(Joint *joint, bool *used, Error *error) {
  const Graph *captured = joint->builder.captured;
  for (uint32_t i = 0; i < captured->inputs.count; i++)
    joint->carries[captured->inputs.items[i]] = joint->request->inputs[i];
  for (uint32_t i = 0; i < captured->nodes.count; i++) {
    const Node *node = &captured->nodes.items[i];
    if (node->op == OP_DEFINE_SIZE)
      return error_set(error, STATUS_UNSUPPORTED, "its data decides a size");
    if (node->op == OP_INPUT || node->result_count == 0) continue;
    for (ValueId v = node->first_result; v < node->first_result + node->result_count; v++)
      joint->carries[v] = value_carries_gradient(captured, v, joint->carries);
    unsigned needed = joint->carries[node->first_result] ? pullback_needed_results(node->op) : 0;
    for (int r = 0; needed && r < node->result_count; r++, needed >>= 1U)
      used[node->first_result + r] |= needed & 1U;
  }
  return STATUS_OK;
}

static Status build_joint(Joint *joint, Error *error) {
  Builder *b = &joint->builder;
  const Graph *captured = b->captured;
  bool *used = ARENA_NEW(&joint->scratch, bool, captured->values.count + 1);
  joint->carries = ARENA_NEW(&joint->scratch, bool, captured->values.count + 1);
  joint->first_nodes = ARENA_NEW(&joint->scratch, NodeId, captured->nodes.count + 1);
  if (!b->graph || !used || !joint->carries || !joint->first_nodes) return error_no_memory(error);
  TRY(follow_flow(joint, used, error));
  TRY(lower_nodes(b, &joint->scratch, used, separate_results, error));
  joint->forward_nodes = b->graph->nodes.count;
  joint->forward_values = b->graph->values.count;
  TRY(joint_find_images(joint, error));
  TRY(joint_sweep(joint, error));
  return joint_partition(joint, error);
}

Status differentiate(const Graph *captured, const DerivativeRequest *request,
                     Derivative *derivative, Error *error) {
  *derivative = (Derivative){0};
  Joint joint = {.builder = {.graph = graph_create_derived(captured), .captured = captured},
                 .request = request,
                 .derivative = derivative};
  Status status = build_joint(&joint, error);
  for (uint32_t i = 0; i < joint.ends.count; i++) {
    ARRAY_RELEASE(&joint.ends.items[i].seeds);
    ARRAY_RELEASE(&joint.ends.items[i].gradients);
  }
  ARRAY_RELEASE(&joint.ends);
  arena_release(&joint.scratch);
  graph_destroy(joint.builder.graph);
  return status == STATUS_OK ? status : error_note(error, "differentiate");
}

void derivative_release(Derivative *derivative) {
  for (uint32_t i = 0; i < derivative->pieces.count; i++) {
    Piece *piece = &derivative->pieces.items[i];
    graph_destroy(piece->graph);
    ARRAY_RELEASE(&piece->entries);
    ARRAY_RELEASE(&piece->exits);
    ARRAY_RELEASE(&piece->saved);
    ARRAY_RELEASE(&piece->gradients);
  }
  ARRAY_RELEASE(&derivative->pieces);
  graph_destroy(derivative->forward);
  memory_free(derivative->piece_of_node);
  memory_free(derivative->first_inputs);
  *derivative = (Derivative){0};
}
