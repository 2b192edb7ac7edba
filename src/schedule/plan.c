/* Takes the nodes of a graph one by one and decides what becomes a step.
 *
 * Views, pointwise nodes, reductions, pads, concatenations and gathers stay lazy. Any other node
 * keeps its place: before it, every lazy computation that is still needed is stored, so that no
 * memory lives longer than it does in eager. Only work that holds next to none waits for its user.
 * Inputs are overwritten last, except by updates in place, which save what they overwrite. */
#include <stdlib.h>

#include "schedule/planner.h"

/* Bounds the size of a kernel, and every recursion over lazy values. */
enum { MAX_LAZY_DEPTH = 64 };

static Buffer *buffer_of(const Planner *planner, const Placement *place) {
  return &planner->plan->buffers.items[place->buffer];
}

/* ---- Preparation ---- */

static void append_operand(ValueId operand, void *context) {
  ValueId **next = (ValueId **)context;
  *(*next)++ = operand;
}

static bool list_operands(Planner *planner) {
  const Graph *graph = planner->graph;
  planner->first_operand = ARENA_NEW(&planner->arena, int32_t, graph->nodes.count + 1);
  if (!planner->first_operand) return false;
  int32_t count = 0;
  for (uint32_t id = 0; id < graph->nodes.count; id++) {
    count += node_operand_count(&graph->nodes.items[id]);
    planner->first_operand[id + 1] = count;
  }
  ValueId *next = planner->operands = ARENA_NEW(&planner->arena, ValueId, (size_t)count + 1);
  for (uint32_t id = 0; next && id < graph->nodes.count; id++) {
    node_visit_operands(&graph->nodes.items[id], append_operand, (void *)&next);
  }
  return next != NULL;
}

static bool overwrites_part(const Node *node) {
  return node->op == OP_UPDATE || node->op == OP_SCATTER;
}

static void note_output(Planner *planner, const Output *output) {
  ValueId value = output->value;
  planner->values[value].uses++;
  if (output->into_input == NO_INPUT) {
    planner->values[value].is_output = planner->values[value].is_for_host = true;
    return;
  }
  planner->values[value].written_input = output->into_input;
  while (planner->values[value].into_input == NO_INPUT &&
         overwrites_part(graph_producer(planner->graph, value))) {
    planner->values[value].into_input = output->into_input;
    value = graph_producer(planner->graph, value)->arguments[0].value;
  }
}

static void count_uses(Planner *planner) {
  const Graph *graph = planner->graph;
  for (uint32_t value = 0; value < graph->values.count; value++) {
    planner->values[value].into_input = planner->values[value].written_input = NO_INPUT;
    planner->values[value].last_user = NO_NODE;
    planner->values[value].held_bytes = CANNOT_WAIT;
    planner->values[value].wished_dimension = ANY_DIMENSION;
  }
  for (uint32_t i = 0; planner->options.is_frozen && i < graph->inputs.count; i++) {
    planner->values[graph->inputs.items[i]].is_frozen = planner->options.is_frozen[i];
  }
  for (NodeId id = 0; id < (NodeId)graph->nodes.count; id++) {
    Operands operands = planner_operands(planner, id);
    for (int i = 0; i < operands.count; i++) {
      ValueInfo *info = &planner->values[operands.items[i]];
      info->uses++;
      info->last_user = id;
      const Node *user = &graph->nodes.items[id];
      if (user->op == OP_HOST) info->is_for_host = true;
      if (op_info(user->op)->class == CLASS_VIEW)
        planner->values[user->first_result].is_frozen = info->is_frozen;
    }
  }
  for (uint32_t i = 0; i < graph->outputs.count; i++)
    note_output(planner, &graph->outputs.items[i]);
}

/* Input i gets buffer i. */
static void place_inputs(Planner *planner) {
  bool *is_written = ARENA_NEW(&planner->arena, bool, planner->graph->inputs.count + 1);
  if (!planner_check(planner, is_written != NULL)) return;
  for (uint32_t i = 0; i < planner->graph->outputs.count; i++) {
    int32_t input = planner->graph->outputs.items[i].into_input;
    if (input != NO_INPUT) is_written[input] = true;
  }
  for (uint32_t i = 0; i < planner->graph->inputs.count; i++) {
    ValueId input = planner->graph->inputs.items[i];
    Affine eager = affine_eager(graph_type(planner->graph, input));
    Placement place = values_new_buffer(planner, BUFFER_INPUT, input, &eager);
    values_bind(planner, input, &place);
    planner->occupants[i] = input;
    planner->values[input].held_bytes = is_written[i] ? CANNOT_WAIT : 0;
  }
}

static bool prepare(Planner *planner) {
  const Graph *graph = planner->graph;
  planner->values = ARENA_NEW(&planner->arena, ValueInfo, graph->values.count + 1);
  planner->occupants = ARENA_NEW(&planner->arena, ValueId, graph->inputs.count + 1);
  planner->plan->outputs = ARENA_NEW(&planner->plan->arena, BufferId, graph->outputs.count + 1);
  if (!planner->values || !planner->occupants || !planner->plan->outputs) return false;
  if (!list_operands(planner)) return false;
  count_uses(planner);
  place_inputs(planner);
  if (planner->target) layout_gather_wishes(planner);
  return !planner->failed;
}

/* ---- Lazy values ---- */

bool planner_can_be_lazy(const Planner *planner, const Node *node) {
  if (!planner->target) return false;
  switch (op_info(node->op)->class) {
  case CLASS_SOURCE:
  case CLASS_VIEW: return true;
  case CLASS_POINTWISE: return planner->target->fuses(planner->graph, node);
  case CLASS_MOVEMENT:
    if (node->op == OP_GATHER) return planner_count(planner, node->arguments[0].value) > 0;
    return !overwrites_part(node);
  case CLASS_REDUCTION:
    return planner_count(planner, node->arguments[0].value) > 0 &&
           planner->target->fuses(planner->graph, node);
  default: return false;
  }
}

/* A reduction or a cut could keep its user from being an epilogue, which only a large one repays.
 */
static bool can_wait(const Planner *planner, const Node *node) {
  OpClass class = op_info(node->op)->class;
  if (class != CLASS_MOVEMENT) return class != CLASS_REDUCTION;
  return node->op != OP_GATHER && planner_count(planner, node->first_result) >= CANNOT_WAIT;
}

static void keep_lazy(Planner *planner, NodeId id) {
  const Node *node = &planner->graph->nodes.items[id];
  ValueInfo *info = &planner->values[node->first_result];
  Operands operands = planner_operands(planner, id);
  info->held_bytes = can_wait(planner, node) ? 0 : CANNOT_WAIT;
  for (int i = 0; i < operands.count; i++) {
    info->held_bytes += planner->values[operands.items[i]].held_bytes;
    if (info->held_bytes > CANNOT_WAIT) info->held_bytes = CANNOT_WAIT;
    int32_t depth = planner->values[operands.items[i]].depth;
    if (depth >= info->depth) info->depth = depth + 1;
  }
  info->must_run = node->op == OP_GATHER;
  if (info->uses == 0 && !info->must_run) {
    info->state = VALUE_DEAD;
    values_drop_operands(planner, id);
  } else if (info->depth >= MAX_LAZY_DEPTH) {
    planner->is_flushing = true;
    values_store(planner, node->first_result);
  } else {
    planner_check(planner, ARRAY_PUSH(&planner->open, node->first_result));
  }
}

static void plan_requirements(Planner *planner);

/* The latest value goes first, so that its kernel can store the earlier ones on its way. */
static void store_open_values(Planner *planner) {
  while (planner->open.count > 0 && !planner->failed) {
    ValueId value = planner->open.items[--planner->open.count];
    OpClass class = planner_class(planner, value);
    bool is_free = class == CLASS_VIEW || class == CLASS_SOURCE;
    if (planner->values[value].held_bytes < CANNOT_WAIT) continue;
    if (!is_free || (class == CLASS_VIEW && planner->values[value].is_output)) {
      values_store(planner, value);
    }
  }
  plan_requirements(planner);
  dense_step_finish(planner);
}

/* ---- Steps that keep their place ---- */

static Placement new_row_major_home(Planner *planner, ValueId value) {
  Extents shape = planner_shape(planner, value);
  Affine layout = affine_row_major(&shape);
  return values_new_home(planner, value, &layout);
}

/* An `iota`, such as most indices of a scatter, is one short constant that is broadcast. */
static Placement place_operand(Planner *planner, ValueId value) {
  enum { LONGEST_CONSTANT = 1 << 14 };
  const Node *node = graph_producer(planner->graph, value);
  if (node->op != OP_IOTA || planner->values[value].state != VALUE_LAZY)
    return values_demand(planner, value);
  int64_t dimension = node->arguments[0].integer.hint;
  size_t count = (size_t)graph_type(planner->graph, value)->sizes[dimension].hint;
  int64_t *numbers = count <= LONGEST_CONSTANT ? ARENA_NEW(&planner->arena, int64_t, count) : NULL;
  if (!numbers) return values_demand(planner, value);
  for (size_t i = 0; i < count; i++) numbers[i] = (int64_t)i;
  Placement place = values_new_constant(planner, numbers, count * sizeof *numbers);
  place.at.steps[dimension] = count > 1;
  return place;
}

/* A step whose first placements are the node's operands, from `first` on. */
static Step step_with_operands(Planner *planner, StepKind kind, NodeId id, int first) {
  Operands operands = planner_operands(planner, id);
  int place_count = operands.count + planner->graph->nodes.items[id].result_count;
  Step step = values_new_step(planner, kind, id, place_count);
  for (int i = first; i < operands.count && !planner->failed; i++) {
    step.places[i] = place_operand(planner, operands.items[i]);
  }
  return step;
}

static void plan_evaluation(Planner *planner, NodeId id) {
  ValueId result = planner->graph->nodes.items[id].first_result;
  Step step = step_with_operands(planner, STEP_EVALUATE, id, 0);
  store_open_values(planner);
  Placement home = new_row_major_home(planner, result);
  if (planner->failed) return;
  step.places[step.place_count - 1] = home;
  values_add_step(planner, &step);
  values_bind(planner, result, &home);
}

static void plan_check(Planner *planner, NodeId id) {
  ValueId operand = planner_operands(planner, id).items[0];
  Step step = step_with_operands(planner, STEP_CHECK, id, 0);
  if (planner->failed) return;
  Extents shape = planner_shape(planner, operand);
  Affine at = step.places[0].at;
  at.offset = 0;
  step.value = operand;
  if (!affine_covers(&at, &shape, extents_total(&shape))) step.kind = STEP_EVALUATE;
  if (extents_total(&shape) > 0) values_add_step(planner, &step);
  values_drop_operands(planner, id);
}

/* A `require` waits until something else can fail or has an effect. By then another kernel has
 * often stored what its condition is made from. */
static void plan_requirements(Planner *planner) {
  for (uint32_t i = 0; i < planner->requirements.count && !planner->failed; i++) {
    plan_check(planner, planner->requirements.items[i]);
  }
  planner->requirements.count = 0;
}

static void plan_dense(Planner *planner, NodeId id) {
  Step step;
  if (!planner->target || !dense_step_create(planner, id, &step)) {
    plan_evaluation(planner, id);
    return;
  }
  store_open_values(planner);
  ValueInfo *info = &planner->values[planner->graph->nodes.items[id].first_result];
  info->state = VALUE_PENDING;
  info->place = step.places[PLACE_RESULT];
  planner->pending = step;
  planner->has_pending = true;
}

/* Whether a placement is a tensor of the host, or a view of one, as eager would have it. */
static bool suits_host(const Planner *planner, ValueId value, const Placement *place) {
  const Buffer *buffer = buffer_of(planner, place);
  Affine eager = affine_eager(graph_type(planner->graph, value));
  eager.offset = place->at.offset;
  if (buffer->kind == BUFFER_ARENA || buffer->kind == BUFFER_CONSTANT) return false;
  uint32_t first_bare = planner->graph->inputs.count - planner->options.bare_inputs;
  if (buffer->kind == BUFFER_INPUT && (uint32_t)place->buffer >= first_bare) return false;
  bool is_number = graph_type(planner->graph, value)->is_number ||
                   graph_type(planner->graph, buffer->value)->is_number;
  return affine_same(&eager, &place->at) && (buffer->value == value || !is_number);
}

/* Gives a new tensor of the host with the value's elements, and drops one use of the value. */
static Placement copy_for_host(Planner *planner, ValueId value) {
  Placement home = new_row_major_home(planner, value);
  values_copy(planner, value, &home);
  return home;
}

static Placement place_for_host(Planner *planner, ValueId value) {
  Placement place;
  if (!values_find(planner, value, &place)) {
    values_store(planner, value);
    place = planner->values[value].place;
  }
  if (planner->failed || suits_host(planner, value, &place)) return place;
  planner->values[value].uses++;
  return copy_for_host(planner, value);
}

static void plan_host(Planner *planner, NodeId id) {
  const Node *node = &planner->graph->nodes.items[id];
  Operands operands = planner_operands(planner, id);
  Step step = values_new_step(planner, STEP_HOST, id, operands.count + node->result_count);
  for (int i = 0; i < operands.count && !planner->failed; i++) {
    step.places[i] = place_for_host(planner, operands.items[i]);
  }
  store_open_values(planner);
  for (int i = 0; i < node->result_count && !planner->failed; i++) {
    ValueInfo *info = &planner->values[node->first_result + i];
    Affine eager = affine_eager(graph_type(planner->graph, node->first_result + i));
    info->state = VALUE_STORED;
    info->place = values_new_buffer(planner, BUFFER_RETURNED, node->first_result + i, &eager);
    step.places[operands.count + i] = info->place;
  }
  values_add_step(planner, &step);
  values_drop_operands(planner, id);
}

/* ---- Updates and scatters ---- */

/* Whether the memory of `base` may become that of `result`. */
static bool can_take_over(const Planner *planner, ValueId base, ValueId result) {
  const ValueInfo *info = &planner->values[base];
  if (info->state != VALUE_STORED || info->uses != 1 || planner->failed) return false;
  const Buffer *buffer = buffer_of(planner, &info->place);
  if (buffer->kind == BUFFER_ARENA) return true;
  int32_t input = planner->values[result].into_input;
  return input != NO_INPUT && info->place.buffer == input && planner->occupants[input] == base;
}

/* Gives the result of the node a placement that holds its first operand, and drops that use. */
static Placement take_base(Planner *planner, NodeId id) {
  Operands operands = planner_operands(planner, id);
  ValueId base = operands.items[0];
  ValueId result = planner->graph->nodes.items[id].first_result;
  /* The other operands may be computed from the base. Once they are stored, it can be free. */
  bool stays = graph_producer(planner->graph, base)->op == OP_INPUT &&
               planner->values[result].into_input == NO_INPUT;
  for (int i = 1; i < operands.count && planner->values[base].uses > 1 && !stays; i++) {
    if (planner_class(planner, operands.items[i]) != CLASS_SOURCE) {
      values_demand(planner, operands.items[i]);
    }
  }
  if (planner->values[base].state == VALUE_PENDING) dense_step_finish(planner);
  if (can_take_over(planner, base, result)) {
    dense_step_finish(planner); /* it may read the base through a view that was copied since */
    values_drop_use(planner, base);
    return planner->values[base].place;
  }
  Placement home = new_row_major_home(planner, result);
  values_copy(planner, base, &home);
  return home;
}

/* If `places[0]` lies in an input, saves what is about to be overwritten there. */
static void save_overwritten(Planner *planner, NodeId id, const Placement *places, int count) {
  if (planner->failed || buffer_of(planner, &places[0])->kind != BUFFER_INPUT) return;
  planner->occupants[places[0].buffer] = planner->graph->nodes.items[id].first_result;
  if (planner->options.may_spoil_inputs) return;
  Operands operands = planner_operands(planner, id);
  Step step = values_new_step(planner, STEP_SAVE, id, count + 1);
  if (planner->failed) return;
  step.value = operands.items[operands.count - 1];
  Extents shape = planner_shape(planner, step.value);
  Affine layout = affine_row_major(&shape);
  for (int i = 0; i < count; i++) step.places[i] = places[i];
  step.places[count] = values_new_buffer(planner, BUFFER_ARENA, step.value, &layout);
  values_add_step(planner, &step);
}

/* Binds the result of a node that has dropped the uses of its operands itself. */
static void finish_overwrite(Planner *planner, NodeId id, const Placement *home) {
  ValueInfo *info = &planner->values[planner->graph->nodes.items[id].first_result];
  info->state = VALUE_STORED;
  info->place = *home;
}

static void plan_update(Planner *planner, NodeId id) {
  const Argument *arguments = planner->graph->nodes.items[id].arguments;
  ValueId part = arguments[1].value;
  Extents shape = planner_shape(planner, part);
  Placement home = take_base(planner, id);
  Placement to = {home.buffer, affine_reindex(&home.at, &arguments[2], &arguments[3], &shape)};
  save_overwritten(planner, id, &to, 1);
  values_copy(planner, part, &to);
  finish_overwrite(planner, id, &home);
}

static void plan_scatter(Planner *planner, NodeId id) {
  Operands operands = planner_operands(planner, id);
  store_open_values(planner);
  Step step = step_with_operands(planner, STEP_EVALUATE, id, 1);
  Placement home = take_base(planner, id);
  if (planner->failed) return;
  step.places[0] = step.places[operands.count] = home;
  save_overwritten(planner, id, step.places, operands.count - 1);
  values_add_step(planner, &step);
  for (int i = 1; i < operands.count; i++) values_drop_use(planner, operands.items[i]);
  finish_overwrite(planner, id, &home);
}

/* ---- One node ---- */

void planner_take(Planner *planner, NodeId id) {
  const Node *node = &planner->graph->nodes.items[id];
  ValueId result = node->first_result;
  if (node->op == OP_INPUT) return;
  OpClass class = op_info(node->op)->class;
  planner->is_flushing = node->op == OP_HOST || node->op == OP_SCATTER || class == CLASS_DENSE ||
                         class == CLASS_ORDERED;
  if (node->op == OP_CHECK || node->op == OP_GATHER || overwrites_part(node))
    plan_requirements(planner);
  if (node->op == OP_HOST) {
    plan_host(planner, id);
  } else if (node->op == OP_REQUIRE) {
    planner_check(planner, ARRAY_PUSH(&planner->requirements, id));
  } else if (class == CLASS_EFFECT) {
    plan_check(planner, id);
  } else if (planner_count(planner, result) == 0 && node->op != OP_SCATTER) {
    Placement home = new_row_major_home(planner, result);
    values_bind(planner, result, &home);
  } else if (node->op == OP_CONSTANT) {
    Extents shape = planner_shape(planner, result);
    Placement place =
        values_new_constant(planner, node->arguments[0].bytes, node->arguments[0].count);
    place.at = affine_row_major(&shape);
    planner->values[result].held_bytes = 0;
    values_bind(planner, result, &place);
  } else if (planner_can_be_lazy(planner, node)) {
    keep_lazy(planner, id);
  } else if (node->op == OP_UPDATE) {
    plan_update(planner, id);
  } else if (node->op == OP_SCATTER) {
    plan_scatter(planner, id);
  } else if (class == CLASS_DENSE) {
    plan_dense(planner, id);
  } else {
    plan_evaluation(planner, id);
  }
}

/* ---- Outputs ---- */

static BufferId deliver(Planner *planner, ValueId value) {
  Placement place = planner->values[value].place;
  if (planner->failed) return NO_BUFFER;
  const Buffer *buffer = buffer_of(planner, &place);
  bool is_own = buffer->value == value && buffer->kind != BUFFER_INPUT && !buffer->is_output;
  if (is_own && suits_host(planner, value, &place)) {
    values_drop_use(planner, value);
  } else {
    place = copy_for_host(planner, value);
  }
  if (planner->failed) return NO_BUFFER;
  buffer_of(planner, &place)->is_output = true;
  return place.buffer;
}

static void plan_new_outputs(Planner *planner) {
  const Graph *graph = planner->graph;
  planner->is_flushing = true;
  for (ValueId value = (ValueId)graph->values.count - 1; value >= 0; value--) {
    if (planner->values[value].is_output) values_store(planner, value);
  }
  for (ValueId value = (ValueId)graph->values.count - 1; value >= 0; value--) {
    if (planner->values[value].must_run) values_store(planner, value);
  }
  plan_requirements(planner);
  for (uint32_t i = 0; i < graph->outputs.count; i++) {
    const Output *output = &graph->outputs.items[i];
    bool is_new = output->into_input == NO_INPUT;
    planner->plan->outputs[i] = is_new ? deliver(planner, output->value) : NO_BUFFER;
  }
}

/* Computes an output straight into its input, unless the old contents are still needed. */
static bool write_back_directly(Planner *planner, const Output *output) {
  if (planner->occupants[output->into_input] == output->value) return true;
  if (planner_count(planner, output->value) == 0) return true;
  if (!planner->target) return false;
  Placement to = values_input_place(planner, output->into_input);
  FuseGoal goal = {.value = output->value, .to = &to, .overwritten = output->into_input};
  if (!fuse_write(planner, &goal, &to)) return false;
  if (planner->values[output->value].state == VALUE_LAZY) values_bind(planner, output->value, &to);
  values_drop_use(planner, output->value);
  return true;
}

/* Puts a value where no write-back can reach it. */
static Placement set_aside(Planner *planner, ValueId value) {
  Extents shape = planner_shape(planner, value);
  Affine layout = affine_row_major(&shape);
  values_store(planner, value);
  Placement place = planner->values[value].place;
  if (planner->failed || buffer_of(planner, &place)->kind != BUFFER_INPUT) return place;
  place = values_new_buffer(planner, BUFFER_ARENA, value, &layout);
  planner->values[value].uses++;
  values_copy(planner, value, &place);
  return place;
}

static int compare_latest_first(const void *a, const void *b) {
  const Output *first = a;
  const Output *second = b;
  return first->value != second->value ? second->value - first->value
                                       : first->into_input - second->into_input;
}

/* No step from here on can fail. The latest value goes first, so that its kernel can write earlier
 * ones on its way. One that has to wait for others gets a second try before it is set aside. */
static void plan_write_backs(Planner *planner) {
  const Graph *graph = planner->graph;
  Output *waiting = ARENA_NEW(&planner->arena, Output, graph->outputs.count + 1);
  if (!planner_check(planner, waiting != NULL)) return;
  size_t count = 0;
  for (uint32_t i = 0; i < graph->outputs.count; i++) {
    Output output = graph->outputs.items[i];
    if (output.into_input == NO_INPUT || planner->occupants[output.into_input] == output.value)
      continue;
    planner->plan->buffers.items[output.into_input].is_written_back = true;
    waiting[count++] = output;
  }
  qsort(waiting, count, sizeof *waiting, compare_latest_first);
  dense_step_finish(planner);
  planner->is_writing_back = true;
  for (int round = 0; round < 2; round++) {
    size_t left = 0;
    for (size_t i = 0; i < count && !planner->failed; i++) {
      if (write_back_directly(planner, &waiting[i])) continue;
      if (round == 1)
        planner->values[waiting[i].value].place = set_aside(planner, waiting[i].value);
      waiting[left++] = waiting[i];
    }
    count = left;
  }
  for (size_t i = 0; i < count && !planner->failed; i++) {
    Placement to = values_input_place(planner, waiting[i].into_input);
    values_copy(planner, waiting[i].value, &to);
  }
}

Status plan_create(const Graph *graph, PlanOptions options, Plan *plan, Error *error) {
  *plan = (Plan){.graph = graph, .has_target = options.target != NULL};
  Planner planner = {.graph = graph, .target = options.target, .options = options, .plan = plan};
  if (planner_check(&planner, prepare(&planner))) order_walk(&planner);
  if (!planner.failed) plan_new_outputs(&planner);
  if (!planner.failed) plan_write_backs(&planner);
  bool succeeded = !planner.failed && storage_assign(plan, options.target);
  ARRAY_RELEASE(&planner.open);
  ARRAY_RELEASE(&planner.requirements);
  arena_release(&planner.arena);
  return succeeded ? STATUS_OK : error_no_memory(error);
}

void plan_release(Plan *plan) {
  ARRAY_RELEASE(&plan->steps);
  ARRAY_RELEASE(&plan->buffers);
  ARRAY_RELEASE(&plan->constants);
  arena_release(&plan->arena);
}

bool step_is_kernel(const Step *step) {
  if (step->is_feeder) return false;
  return step->kind != STEP_CHECK && step->kind != STEP_SAVE && step->kind != STEP_HOST;
}
