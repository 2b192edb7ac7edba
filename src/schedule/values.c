/* Keeps track of where each value is, and of who still needs it. A view is never given a placement
 * of its own unless it had to be copied: it is derived from its base on each request, so the use
 * count of a stored value tells whether anything can still read its memory. */
#include <string.h>

#include "schedule/planner.h"

static const Placement ABSENT = {.buffer = NO_BUFFER};

static Placement add_buffer(Planner *planner, Buffer buffer, const Affine *layout) {
  buffer.first_step = buffer.last_step = NO_STEP;
  if (!planner_check(planner, ARRAY_PUSH(&planner->plan->buffers, buffer))) return ABSENT;
  return (Placement){(BufferId)planner->plan->buffers.count - 1, *layout};
}

Placement values_new_buffer(Planner *planner, BufferKind kind, ValueId value,
                            const Affine *layout) {
  const Type *type = graph_type(planner->graph, value);
  int64_t bytes = type_element_count(type) * (int64_t)dtype_bytes(type->dtype);
  return add_buffer(planner, (Buffer){.kind = kind, .value = value, .bytes = bytes}, layout);
}

Placement values_new_constant(Planner *planner, const void *bytes, size_t count) {
  enum { WIDEST_ELEMENT = 16 };
  Plan *plan = planner->plan;
  size_t offset = plan->constants.count;
  size_t end = offset + (count + WIDEST_ELEMENT - 1) / WIDEST_ELEMENT * WIDEST_ELEMENT;
  if (!planner_check(planner, ARRAY_RESERVE(&plan->constants, end))) return ABSENT;
  if (count > 0) memcpy(plan->constants.items + offset, bytes, count);
  plan->constants.count = (uint32_t)end;
  Buffer buffer = {.kind = BUFFER_CONSTANT, .value = NO_VALUE, .offset = (int64_t)offset};
  return add_buffer(planner, buffer, &(Affine){0});
}

Placement values_new_home(Planner *planner, ValueId value, const Affine *layout) {
  if (!planner->values[value].is_for_host) {
    return values_new_buffer(planner, BUFFER_ARENA, value, layout);
  }
  Affine eager = affine_eager(graph_type(planner->graph, value));
  return values_new_buffer(planner, BUFFER_ALLOCATED, value, &eager);
}

Placement values_input_place(const Planner *planner, int32_t input) {
  const Graph *graph = planner->graph;
  return (Placement){input, affine_eager(graph_type(graph, graph->inputs.items[input]))};
}

void values_drop_use(Planner *planner, ValueId value) {
  ValueInfo *info = &planner->values[value];
  info->uses--;
  if (info->uses > 0 || info->state != VALUE_LAZY || info->must_run) return;
  info->state = VALUE_DEAD;
  values_drop_operands(planner, planner_node(planner, value));
}

void values_drop_operands(Planner *planner, NodeId node) {
  Operands operands = planner_operands(planner, node);
  for (int i = 0; i < operands.count; i++) values_drop_use(planner, operands.items[i]);
}

void values_bind(Planner *planner, ValueId value, const Placement *place) {
  ValueInfo *info = &planner->values[value];
  bool held_operands = info->state == VALUE_LAZY || info->state == VALUE_PENDING;
  info->state = VALUE_STORED;
  info->place = *place;
  info->depth = 0;
  const Type *type = graph_type(planner->graph, value);
  int64_t bytes = type_element_count(type) * (int64_t)dtype_bytes(type->dtype);
  info->held_bytes = bytes < CANNOT_WAIT ? (int32_t)bytes : CANNOT_WAIT;
  info->must_run = false;
  if (held_operands) values_drop_operands(planner, planner_node(planner, value));
}

static bool is_lazy_view(const Planner *planner, ValueId value) {
  return planner->values[value].state == VALUE_LAZY && planner_class(planner, value) == CLASS_VIEW;
}

/* Turns the placement of a view's operand into the view's, if strides can express it. */
static bool apply_view(const Planner *planner, ValueId view, Placement *place) {
  const Node *node = graph_producer(planner->graph, view);
  Extents shape = planner_shape(planner, view);
  if (node->op == OP_REINDEX) {
    place->at = affine_reindex(&place->at, &node->arguments[1], &node->arguments[2], &shape);
    return true;
  }
  Extents from = planner_shape(planner, node->arguments[0].value);
  return affine_reshape(&from, &place->at, &shape, &place->at);
}

bool values_find(const Planner *planner, ValueId value, Placement *place) {
  if (planner->values[value].state == VALUE_STORED) {
    *place = planner->values[value].place;
    return true;
  }
  if (!is_lazy_view(planner, value)) return false;
  ValueId operand = graph_producer(planner->graph, value)->arguments[0].value;
  return values_find(planner, operand, place) && apply_view(planner, value, place);
}

/* Whether only a kernel can give the value, and nothing but `value` needs that kernel's result. */
static bool is_private_computation(const Planner *planner, ValueId value) {
  for (; planner->values[value].uses == 1;
       value = graph_producer(planner->graph, value)->arguments[0].value) {
    if (!is_lazy_view(planner, value)) return planner->values[value].state == VALUE_LAZY;
    ValueId operand = graph_producer(planner->graph, value)->arguments[0].value;
    if (planner_count(planner, operand) < planner_count(planner, value)) return false;
  }
  return false;
}

/* Whether a reshape joins dimensions, and so depends on their order in memory. */
static bool joins_dimensions(const Planner *planner, ValueId reshape, ValueId operand) {
  Extents from = planner_shape(planner, operand);
  Extents to = planner_shape(planner, reshape);
  int reversed[MAX_LOOPS];
  for (int d = 0; d < from.count; d++) reversed[d] = from.count - 1 - d;
  Affine layout = affine_ordered(&from, reversed);
  return !affine_reshape(&from, &layout, &to, &layout);
}

Placement values_demand(Planner *planner, ValueId value) {
  if (!is_lazy_view(planner, value)) {
    values_store(planner, value);
    return planner->values[value].place;
  }
  const Node *node = graph_producer(planner->graph, value);
  ValueId operand = node->arguments[0].value;
  if (node->op == OP_RESHAPE && is_private_computation(planner, operand) &&
      joins_dimensions(planner, value, operand)) {
    values_store_row_major(planner, operand);
  }
  Placement place = values_demand(planner, operand);
  if (planner->failed || apply_view(planner, value, &place)) return place;
  values_store_row_major(planner, operand);
  place = planner->values[operand].place;
  apply_view(planner, value, &place);
  return place;
}

static void write_and_bind(Planner *planner, ValueId value, const Placement *to) {
  Placement written;
  FuseGoal goal = {.value = value, .to = to, .overwritten = NO_INPUT};
  if (fuse_write(planner, &goal, &written)) values_bind(planner, value, &written);
}

void values_store(Planner *planner, ValueId value) {
  ValueState state = planner->values[value].state;
  if (state == VALUE_PENDING) dense_step_finish(planner);
  if (state == VALUE_LAZY) write_and_bind(planner, value, NULL);
}

void values_store_row_major(Planner *planner, ValueId value) {
  const ValueInfo *info = &planner->values[value];
  if (info->state == VALUE_DEAD) return;
  if (info->state == VALUE_PENDING) dense_step_finish(planner);
  Extents shape = planner_shape(planner, value);
  Affine layout = affine_row_major(&shape);
  if (info->state == VALUE_STORED && affine_same(&info->place.at, &layout)) return;
  Affine eager = affine_eager(graph_type(planner->graph, value));
  bool suits_host = info->is_for_host && affine_same(&eager, &layout);
  Placement to =
      values_new_buffer(planner, suits_host ? BUFFER_ALLOCATED : BUFFER_ARENA, value, &layout);
  write_and_bind(planner, value, &to);
}

static void add_plain_copy(Planner *planner, ValueId value, const Placement *to) {
  Step step = values_new_step(planner, STEP_COPY, planner_node(planner, value), 2);
  if (planner->failed) return;
  step.value = value;
  step.places[0] = planner->values[value].place;
  step.places[1] = *to;
  values_add_step(planner, &step);
}

void values_copy(Planner *planner, ValueId value, const Placement *to) {
  const ValueInfo *info = &planner->values[value];
  if (planner_count(planner, value) > 0 && !planner->target) {
    add_plain_copy(planner, value, to);
  } else if (planner_count(planner, value) > 0) {
    OpClass class = planner_class(planner, value);
    bool is_free = class == CLASS_VIEW || class == CLASS_SOURCE;
    if (info->state == VALUE_PENDING || (info->uses > 1 && !is_free)) values_store(planner, value);
    FuseGoal goal = {value, to, .keeps_value = info->uses > 1, .overwritten = NO_INPUT};
    Placement written;
    fuse_write(planner, &goal, &written);
  }
  values_drop_use(planner, value);
}

Step values_new_step(Planner *planner, StepKind kind, NodeId node, int place_count) {
  Step step = {.kind = kind, .node = node, .value = NO_VALUE};
  if (place_count == 0) return step;
  step.places = ARENA_NEW(&planner->plan->arena, Placement, (size_t)place_count);
  if (!planner_check(planner, step.places != NULL)) return step;
  step.place_count = place_count;
  for (int i = 0; i < place_count; i++) step.places[i].buffer = NO_BUFFER;
  return step;
}

void values_add_step(Planner *planner, const Step *step) {
  planner_check(planner, ARRAY_PUSH(&planner->plan->steps, *step));
}
