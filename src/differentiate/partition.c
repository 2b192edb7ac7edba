/* Chooses which values of the forward pass are saved, and cuts the joint graph apart.
 *
 * The backward pass reads views, and a view's base is what eager would save. Such a base is
 * computed again instead if that takes a few pointwise steps from one other saved tensor and some
 * small ones, because the steps fuse into their reader and cost less than a trip through memory.
 *
 * A piece of a checkpoint computes again all that it needs of that checkpoint. It draws the same
 * random numbers, from states of the generator that the forward pass saves. What is cheap to have
 * from the values that it keeps anyway, it computes once more where the gradients read it.
 */
#include <stdlib.h>

#include "differentiate/joint.h"
#include "ir/compare.h"
#include "lower/lower.h"

enum { MOST_STEPS = 32, COSTLY_STEPS = 4, SMALL_RATIO = 16, IMPOSSIBLE = MOST_STEPS + 1 };

/* What is known of one value of the forward pass. */
typedef struct Plan {
  ValueId captured;   /* that it is the lowered form of, or NO_VALUE */
  bool has_storage;   /* in eager it is not a view */
  bool is_read;       /* it is the base of what the backward pass reads */
  bool is_shared;     /* and eager saves it */
  bool is_recomputed; /* if it is needed */
  ValueId source;     /* the large saved value that it comes from, or NO_VALUE */
  int steps;
  /* In a checkpoint: the visits in which the backward pass read it, and computed it once more. */
  uint32_t read_in, repeated_in;
  int repeated_steps;
  bool is_drawn_again; /* it is the first result of a node that is */
  ValueId generator;   /* then, in the forward graph: the state before that node */
  Port saved_generator;
  Port saved; /* its position is NO_POSITION until it has one */
} Plan;

typedef struct Partition {
  Joint *joint;
  Builder *b;
  Plan *plans;
  ValueId *forward_map, *map; /* by joint value */
  uint32_t *visits;           /* by joint node: 1 + the last piece that needed it */
  ARRAY(NodeId) needed;
  uint32_t visit;
  int32_t checkpoint; /* of the piece */
  const Node *node;   /* whose operands are being visited */
  Plan *plan;
  bool is_stale, out_of_memory;
} Partition;

#define PUSH(cut, array, ...) ((cut)->out_of_memory |= !ARRAY_PUSH(array, __VA_ARGS__))

static bool is_forward(const Partition *cut, ValueId value) {
  return (uint32_t)value < cut->joint->forward_values;
}

static bool is_checkpointed(const Partition *cut, const Node *node) {
  return cut->checkpoint && node->op != OP_INPUT && is_forward(cut, node->first_result) &&
         joint_checkpoint(cut->joint, node->origin) == cut->checkpoint;
}

static void describe_values(Partition *cut) {
  const Graph *captured = cut->b->captured;
  for (uint32_t v = 0; v < cut->joint->forward_values; v++)
    cut->plans[v] = (Plan){.captured = NO_VALUE,
                           .saved.position = NO_POSITION,
                           .saved_generator.position = NO_POSITION};
  for (ValueId v = 0; (uint32_t)v < captured->values.count; v++) {
    if (cut->b->lowered[v] == NO_VALUE) continue;
    const Node *node = graph_producer(captured, v);
    Plan *plan = &cut->plans[cut->b->lowered[v]];
    plan->captured = v;
    plan->has_storage = !lower_is_view(captured, node) ||
                        captured->values.items[v].alias_set !=
                            captured->values.items[node->arguments[0].value].alias_set;
  }
}

/* What the backward pass reads */

/* A region is needed whole. */
static void need(Partition *cut, NodeId node) {
  if (cut->visits[node] == cut->visit) return;
  NodeId partner = region_partner(cut->b->graph, node);
  for (NodeId id = node < partner ? node : partner; id <= node || id <= partner; id++) {
    if (cut->visits[id] != cut->visit) PUSH(cut, &cut->needed, id);
    cut->visits[id] = cut->visit;
  }
}

/* Needs the nodes that give a piece's gradients, and those that check its data. */
static void begin_piece(Partition *cut, uint32_t piece) {
  const Graph *graph = cut->b->graph;
  const PieceEnds *ends = &cut->joint->ends.items[piece];
  cut->visit++;
  cut->checkpoint = cut->joint->derivative->pieces.items[piece].checkpoint;
  cut->needed.count = 0;
  for (uint32_t i = 0; i < ends->gradients.count; i++)
    need(cut, graph->values.items[ends->gradients.items[i]].producer);
  for (uint32_t i = cut->joint->forward_nodes; i < graph->nodes.count; i++) {
    const Node *node = &graph->nodes.items[i];
    if (node->op == OP_REQUIRE &&
        cut->joint->derivative->piece_of_node[node->origin] == (int32_t)piece)
      need(cut, (NodeId)i);
  }
}

/* Eager spells out attention that is not on four dimensions, and saves scaled copies. */
static bool eager_saves_operands(const Partition *cut) {
  const Graph *captured = cut->b->captured;
  if (is_checkpointed(cut, cut->node)) return true;
  if (cut->node->op == OP_HOST) return false;
  if ((uint32_t)cut->node->origin >= captured->nodes.count) return true;
  const Node *origin = &captured->nodes.items[cut->node->origin];
  return origin->op != OP_ATEN_SCALED_DOT_PRODUCT_ATTENTION ||
         graph_type(captured, origin->arguments[0].value)->rank == 4;
}

static void note_read(ValueId value, void *context) {
  Partition *cut = context;
  const Graph *graph = cut->b->graph;
  const NodeId *overwriters = cut->joint->request->overwriters;
  if (!is_forward(cut, value)) {
    need(cut, graph->values.items[value].producer);
    return;
  }
  for (;; value = graph_producer(graph, value)->arguments[0].value) {
    Plan *plan = &cut->plans[value];
    const Node *node = graph_producer(graph, value);
    bool is_inside = is_checkpointed(cut, node);
    if (overwriters && plan->captured != NO_VALUE &&
        !(is_inside && is_checkpointed(cut, cut->node)))
      cut->is_stale |= overwriters[plan->captured] > cut->node->origin;
    if (is_inside) {
      need(cut, graph->values.items[value].producer);
      cut->plans[node->first_result].is_drawn_again = cut->joint->request->draws(node);
      return;
    }
    bool widens = node->op == OP_CONVERT && is_half(dtype_of(cut->b, node->arguments[0].value));
    if (!plan->has_storage && (op_info(node->op)->class == CLASS_VIEW || widens)) continue;
    plan->is_read = true;
    plan->is_shared |= eager_saves_operands(cut) && !graph_type(graph, value)->is_number;
    return;
  }
}

static void find_reads(Partition *cut) {
  for (uint32_t piece = 0; piece < cut->joint->ends.count; piece++) {
    begin_piece(cut, piece);
    for (uint32_t i = 0; i < cut->needed.count; i++) {
      cut->node = &cut->b->graph->nodes.items[cut->needed.items[i]];
      node_visit_operands(cut->node, note_read, cut);
    }
  }
}

/* What to save */

static void share_with_eager(Partition *cut) {
  const Graph *captured = cut->b->captured;
  for (uint32_t i = 0; i < captured->inputs.count; i++) {
    Plan *plan = &cut->plans[cut->b->lowered[captured->inputs.items[i]]];
    if (plan->is_shared) plan->saved = (Port){true, (int32_t)i};
  }
  for (uint32_t i = 0; i < captured->outputs.count; i++) {
    Output output = captured->outputs.items[i];
    ValueId value =
        output.into_input < 0 ? output.value : captured->inputs.items[output.into_input];
    Plan *plan = &cut->plans[cut->b->lowered[value]];
    if (output.into_input >= 0) {
      plan->saved.position = NO_POSITION;
    } else if (plan->is_shared) {
      plan->saved = (Port){false, (int32_t)i};
    }
  }
}

/* Beside the result of the node that is being visited. */
static bool is_small(const Partition *cut, ValueId operand) {
  const Graph *graph = cut->b->graph;
  return type_element_count(graph_type(graph, operand)) * SMALL_RATIO <=
         type_element_count(graph_type(graph, cut->node->first_result));
}

static void add_ingredient(ValueId operand, void *context) {
  Partition *cut = context;
  const Plan *ingredient = &cut->plans[operand];
  Plan *plan = cut->plan;
  if (is_small(cut, operand)) return;
  plan->steps += ingredient->steps;
  if (ingredient->source == NO_VALUE) return;
  if (plan->source != NO_VALUE && plan->source != ingredient->source) plan->steps = IMPOSSIBLE;
  plan->source = ingredient->source;
}

static void plan_value(Partition *cut, ValueId value) {
  const Node *node = cut->node = graph_producer(cut->b->graph, value);
  const OpInfo *info = op_info(node->op);
  Plan *plan = cut->plan = &cut->plans[value];
  plan->source = NO_VALUE;
  if (info->class == CLASS_POINTWISE || info->class == CLASS_VIEW) {
    if (info->class == CLASS_POINTWISE) plan->steps = info->flags & OP_COSTLY ? COSTLY_STEPS : 1;
    node_visit_operands(node, add_ingredient, cut);
  } else if (info->class != CLASS_SOURCE || node->op == OP_INPUT) {
    plan->steps = IMPOSSIBLE;
  }
  if (plan->steps > MOST_STEPS) plan->steps = IMPOSSIBLE;
  plan->is_recomputed = plan->saved.position == NO_POSITION && plan->steps != IMPOSSIBLE;
  if (!plan->is_recomputed && plan->is_read) {
    plan->source = value;
    plan->steps = 0;
  }
}

/* The graphs */

static ValueId with_type(Graph *graph, ValueId value, Type type) {
  Argument operand = argument_value(value);
  return value == NO_VALUE ? NO_VALUE : graph_add(graph, OP_RESHAPE, &operand, 1, type);
}

static Port save(Partition *cut, ValueId value) {
  Plan *plan = &cut->plans[value];
  if (plan->saved.position != NO_POSITION) return plan->saved;
  Graph *forward = cut->joint->derivative->forward;
  Size strides[MAX_RANK];
  const Type *eager =
      plan->captured == NO_VALUE ? NULL : graph_type(cut->b->captured, plan->captured);
  Type type = joint_hidden_type(cut->joint, value, eager, strides);
  plan->saved = (Port){false, (int32_t)forward->outputs.count};
  forward->origin = graph_producer(cut->b->graph, value)->origin;
  graph_add_output(forward, with_type(forward, cut->forward_map[value], type), -1);
  return plan->saved;
}

static void take_operand(ValueId value, void *context) {
  Partition *cut = context;
  if (!is_forward(cut, value) || cut->plans[value].is_recomputed ||
      is_checkpointed(cut, graph_producer(cut->b->graph, value))) {
    need(cut, cut->b->graph->values.items[value].producer);
    return;
  }
  const Graph *forward = cut->joint->derivative->forward;
  Piece *piece = &cut->joint->derivative->pieces.items[cut->visit - 1];
  if (cut->map[value] != NO_VALUE) return;
  Port saved = save(cut, value);
  if (forward->status != STATUS_OK) return;
  PUSH(cut, &piece->saved, saved);
  ValueId own = saved.is_input ? forward->inputs.items[saved.position]
                               : forward->outputs.items[saved.position].value;
  piece->graph->origin = graph_producer(cut->b->graph, value)->origin;
  ValueId input = graph_add_input(piece->graph, *graph_type(forward, own));
  cut->map[value] = with_type(piece->graph, input, *graph_type(cut->b->graph, value));
}

/* `state` may be NO_VALUE. */
static ValueId swap_generator(const Partition *cut, Graph *graph, NodeId before, ValueId state) {
  Size bytes = size_constant(cut->joint->request->generator_bytes), one = size_constant(1);
  Type type = {.dtype = DTYPE_UINT8, .rank = 1, .sizes = &bytes, .strides = &one};
  Argument operand = argument_value(state);
  graph->origin = cut->b->graph->nodes.items[before].origin;
  NodeId id = graph_add_node(graph, OP_HOST, SWAP_GENERATOR, &operand, state != NO_VALUE, &type, 1);
  return id == NO_NODE ? NO_VALUE : graph->nodes.items[id].first_result;
}

/* NULL unless the backward pass draws the node's numbers again. */
static Plan *plan_of_draw(const Partition *cut, NodeId id) {
  const Node *node = &cut->b->graph->nodes.items[id];
  bool has_plan = node->result_count > 0 && is_forward(cut, node->first_result);
  Plan *plan = has_plan ? &cut->plans[node->first_result] : NULL;
  return plan && plan->is_drawn_again ? plan : NULL;
}

static void copy_to_forward(Partition *cut, NodeId id) {
  Graph *forward = cut->joint->derivative->forward;
  Plan *draw = plan_of_draw(cut, id);
  if (draw) draw->generator = swap_generator(cut, forward, id, NO_VALUE);
  graph_copy_node(forward, cut->b->graph, id, cut->forward_map);
}

static void copy_to_piece(Partition *cut, Piece *piece, NodeId id) {
  Graph *forward = cut->joint->derivative->forward;
  Plan *draw = plan_of_draw(cut, id);
  ValueId present = NO_VALUE;
  if (draw) {
    if (draw->saved_generator.position == NO_POSITION) {
      draw->saved_generator.position = (int32_t)forward->outputs.count;
      graph_add_output(forward, draw->generator, -1);
    }
    PUSH(cut, &piece->saved, draw->saved_generator);
    ValueId former = graph_add_input(piece->graph, *graph_type(forward, draw->generator));
    present = swap_generator(cut, piece->graph, id, former);
  }
  graph_copy_node(piece->graph, cut->b->graph, id, cut->map);
  if (draw) swap_generator(cut, piece->graph, id, present);
}

static void mark_read(ValueId value, void *context) {
  Partition *cut = context;
  if (!is_forward(cut, value)) return;
  while (op_info(graph_producer(cut->b->graph, value)->op)->class == CLASS_VIEW)
    value = graph_producer(cut->b->graph, value)->arguments[0].value;
  cut->plans[value].read_in = cut->visit;
}

static void add_repeated_steps(ValueId operand, void *context) {
  Partition *cut = context;
  const Plan *ingredient = &cut->plans[operand];
  if (ingredient->repeated_in == cut->visit) {
    cut->plan->repeated_steps += ingredient->repeated_steps;
  } else if (ingredient->read_in != cut->visit && !is_small(cut, operand) &&
             is_checkpointed(cut, graph_producer(cut->b->graph, operand))) {
    cut->plan->repeated_steps += IMPOSSIBLE;
  }
}

/* Of the needed nodes, the first `count` are the forward pass's, and have been copied. */
static void repeat_cheap_nodes(Partition *cut, Graph *graph, uint32_t count) {
  const Graph *joint = cut->b->graph;
  graph->first_afresh = (NodeId)graph->nodes.count;
  for (uint32_t i = count; i < cut->needed.count; i++)
    node_visit_operands(&joint->nodes.items[cut->needed.items[i]], mark_read, cut);
  for (uint32_t i = 0; i < count; i++) {
    const Node *node = cut->node = &joint->nodes.items[cut->needed.items[i]];
    const OpInfo *info = op_info(node->op);
    bool is_cheap =
        info->class == CLASS_VIEW || (info->class == CLASS_POINTWISE && !(info->flags & OP_COSTLY));
    if (!is_cheap || !is_checkpointed(cut, node)) continue;
    Plan *plan = cut->plan = &cut->plans[node->first_result];
    plan->repeated_steps = info->class == CLASS_POINTWISE;
    node_visit_operands(node, add_repeated_steps, cut);
    if (plan->repeated_steps > MOST_STEPS) continue;
    plan->repeated_in = cut->visit;
    graph_copy_node(graph, joint, cut->needed.items[i], cut->map);
  }
}

static int compare_nodes(const void *first, const void *second) {
  return *(const NodeId *)first - *(const NodeId *)second;
}

static bool is_hidden(const Partition *cut, Crossing crossing) {
  return crossing.position == NO_POSITION && !cut->joint->request->views[crossing.value];
}

static Port give_gradient(Partition *cut, Piece *piece, const PieceEnds *ends, uint32_t entry) {
  Graph *graph = piece->graph;
  ValueId gradient = ends->gradients.items[entry];
  Size strides[MAX_RANK];
  Type type = joint_gradient_type(cut->joint, piece->entries.items[entry], strides);
  bool may_share = is_hidden(cut, piece->entries.items[entry]);
  for (uint32_t i = 0; may_share && i < ends->seeds.count; i++) {
    if (ends->seeds.items[i] == gradient &&
        types_are_same(graph_type(cut->b->graph, gradient), &type))
      return (Port){true, (int32_t)i};
  }
  for (uint32_t i = 0; may_share && i < entry; i++) {
    Port earlier = piece->gradients.items[i];
    if (ends->gradients.items[i] == gradient && !earlier.is_input &&
        is_hidden(cut, piece->entries.items[i]) &&
        types_are_same(graph_type(graph, graph->outputs.items[earlier.position].value), &type))
      return earlier;
  }
  Port port = {false, (int32_t)graph->outputs.count};
  graph->origin = graph_producer(cut->b->graph, gradient)->origin;
  graph_add_output(graph, with_type(graph, cut->map[gradient], type), -1);
  return port;
}

static Status build_piece(Partition *cut, uint32_t index, Error *error) {
  const Graph *joint = cut->b->graph;
  const PieceEnds *ends = &cut->joint->ends.items[index];
  Piece *piece = &cut->joint->derivative->pieces.items[index];
  Graph *graph = piece->graph = graph_create_derived(cut->b->captured);
  if (!graph) return error_no_memory(error);
  for (uint32_t v = 0; v < joint->values.count; v++) cut->map[v] = NO_VALUE;
  for (uint32_t i = 0; i < ends->seeds.count; i++)
    graph_copy_node(graph, joint, joint->values.items[ends->seeds.items[i]].producer, cut->map);
  begin_piece(cut, index);
  for (uint32_t i = 0; i < cut->needed.count; i++)
    node_visit_operands(&joint->nodes.items[cut->needed.items[i]], take_operand, cut);
  if (cut->out_of_memory) return error_no_memory(error);
  TRY(graph_status(cut->joint->derivative->forward, error));
  if (cut->needed.count) qsort(cut->needed.items, cut->needed.count, sizeof(NodeId), compare_nodes);
  bool repeats = cut->checkpoint != 0;
  for (uint32_t i = 0; i < cut->needed.count; i++) {
    NodeId node = cut->needed.items[i];
    if (repeats && (uint32_t)node >= cut->joint->forward_nodes) {
      repeat_cheap_nodes(cut, graph, i);
      repeats = false;
    }
    if (joint->nodes.items[node].op != OP_INPUT) copy_to_piece(cut, piece, node);
  }
  if (cut->out_of_memory) return error_no_memory(error);
  for (uint32_t i = 0; i < ends->gradients.count && graph->status == STATUS_OK; i++) {
    if (!ARRAY_PUSH(&piece->gradients, give_gradient(cut, piece, ends, i)))
      return error_no_memory(error);
  }
  return graph_status(graph, error);
}

static void mark_relevant(ValueId operand, void *relevant) { ((bool *)relevant)[operand] = true; }

/* Running statistics are overwritten on every call, and no gradient depends on them. */
static void keep_first_inputs(Partition *cut, bool *relevant) {
  const Graph *captured = cut->b->captured;
  Derivative *derivative = cut->joint->derivative;
  for (NodeId id = (NodeId)captured->nodes.count - 1; id >= 0; id--) {
    Node node = captured->nodes.items[id];
    bool matters =
        derivative->piece_of_node[id] != NO_POSITION || op_info(node.op)->class == CLASS_CONTROL;
    for (int i = 0; i < node.result_count; i++) matters |= relevant[node.first_result + i];
    if (node.op == OP_ATEN__NATIVE_BATCH_NORM_LEGIT_FUNCTIONAL && node.arguments[5].boolean)
      node.argument_count = 3;
    if (matters) node_visit_operands(&node, mark_relevant, relevant);
  }
  for (uint32_t i = 0; i < captured->inputs.count; i++) {
    bool matters = relevant[captured->inputs.items[i]];
    derivative->first_inputs[i] = matters ? INPUT_UNCHANGED : INPUT_IRRELEVANT;
  }
  for (uint32_t i = 0; i < captured->outputs.count; i++) {
    int32_t input = captured->outputs.items[i].into_input;
    if (input < 0 || derivative->first_inputs[input] == INPUT_IRRELEVANT) continue;
    derivative->first_inputs[input] =
        save(cut, cut->b->lowered[captured->inputs.items[input]]).position;
  }
}

static Status run_partition(Partition *cut, Error *error) {
  Joint *joint = cut->joint;
  Derivative *derivative = joint->derivative;
  const Graph *graph = cut->b->graph;
  bool *relevant = ARENA_NEW(&joint->scratch, bool, cut->b->captured->values.count + 1);
  cut->plans = ARENA_NEW(&joint->scratch, Plan, joint->forward_values + 1);
  cut->visits = ARENA_NEW(&joint->scratch, uint32_t, graph->nodes.count + 1);
  derivative->forward = graph_create_derived(cut->b->captured);
  derivative->first_inputs = memory_allocate((graph->inputs.count + 1) * sizeof(int32_t));
  if (!relevant || !cut->plans || !cut->visits || !cut->map || !cut->forward_map ||
      !derivative->forward || !derivative->first_inputs)
    return error_no_memory(error);
  describe_values(cut);
  find_reads(cut);
  if (cut->out_of_memory) return error_no_memory(error);
  if (cut->is_stale)
    return error_set(error, STATUS_UNSUPPORTED, "it overwrites a tensor that a gradient needs");
  share_with_eager(cut);
  for (ValueId v = 0; is_forward(cut, v); v++) plan_value(cut, v);

  for (uint32_t i = 0; i < joint->forward_nodes; i++) copy_to_forward(cut, (NodeId)i);
  for (uint32_t i = 0; i < graph->outputs.count; i++) {
    Output output = graph->outputs.items[i];
    graph_add_output(derivative->forward, cut->forward_map[output.value], output.into_input);
  }
  cut->visit = 0;
  for (uint32_t i = 0; i < graph->nodes.count; i++) cut->visits[i] = 0;
  for (uint32_t i = 0; i < derivative->pieces.count; i++) TRY(build_piece(cut, i, error));
  keep_first_inputs(cut, relevant);
  return graph_status(derivative->forward, error);
}

Status joint_partition(Joint *joint, Error *error) {
  Partition cut = {.joint = joint,
                   .b = &joint->builder,
                   .forward_map = graph_create_value_map(joint->builder.graph),
                   .map = graph_create_value_map(joint->builder.graph)};
  Status status = run_partition(&cut, error);
  memory_free(cut.forward_map);
  memory_free(cut.map);
  ARRAY_RELEASE(&cut.needed);
  return status;
}
