/* Copies nodes into the open part. What they read from outside it becomes its inputs. */
#include "ir/compare.h"
#include "schedule/outline/cutter.h"

static Slot *slot_at(const Cutter *cutter, SlotId slot) {
  return &cutter->outline->slots.items[slot];
}

static const Size *row_major_strides(Cutter *cutter, const Type *type) {
  Size *strides = ARENA_NEW(&cutter->outline->arena, Size, MAX_RANK);
  if (cutter_check(cutter, strides != NULL))
    size_row_major(cutter->graph->sizes, type->sizes, type->rank, strides);
  return strides;
}

SlotId cutter_add_slot(Cutter *cutter, Type type, SlotId sequence) {
  Outline *outline = cutter->outline;
  if (!type.strides) type.strides = row_major_strides(cutter, &type);
  bool is_owned =
      sequence == NO_SLOT && outline->slots.count >= SLOT_FIRST_INPUT + cutter->graph->inputs.count;
  int32_t stage = (int32_t)outline->stages.count;
  Slot slot = {type, is_owned, sequence, stage, stage, NO_SLOT};
  return cutter_check(cutter, ARRAY_PUSH(&outline->slots, slot)) ? (SlotId)outline->slots.count - 1
                                                                 : NO_SLOT;
}

int32_t cutter_add_stage(Cutter *cutter, Stage stage) {
  stage.first_released = NO_SLOT;
  cutter_check(cutter, ARRAY_PUSH(&cutter->outline->stages, stage));
  return (int32_t)cutter->outline->stages.count - 1;
}

static void *keep(Cutter *cutter, const void *items, size_t bytes) {
  void *copy = arena_copy(&cutter->outline->arena, items, bytes);
  cutter_check(cutter, copy != NULL);
  return copy;
}

static SlotList keep_slots(Cutter *cutter, const SlotId *slots, uint32_t count) {
  return (SlotList){keep(cutter, slots, count * sizeof *slots), (int32_t)count};
}

/* ---- Values ---- */

static bool is_sound(Cutter *cutter) {
  if (cutter->status == STATUS_OK) cutter->status = graph_status(cutter->part.graph, cutter->error);
  return cutter->status == STATUS_OK;
}

static ValueId read_slot(Cutter *cutter, SlotId slot) {
  OpenPart *part = &cutter->part;
  const uint64_t *known = map_find(&part->input_of_slot, (uint64_t)slot);
  if (known) return part->graph->inputs.items[*known];
  cutter_check(cutter, map_put(&part->input_of_slot, (uint64_t)slot, part->inputs.count) &&
                           ARRAY_PUSH(&part->inputs, slot));
  return graph_add_input(part->graph, slot_at(cutter, slot)->type);
}

static ValueId with_type(Cutter *cutter, ValueId own, const Type *type) {
  if (!is_sound(cutter) || types_are_same(graph_type(cutter->part.graph, own), type)) return own;
  return graph_add(cutter->part.graph, OP_RESHAPE, (Argument[]){argument_value(own)}, 1, *type);
}

static void note_mapped(Cutter *cutter, ValueId value) {
  cutter_check(cutter, ARRAY_PUSH(&cutter->part.mapped, value));
}

static void import_operand(ValueId value, void *cutter);

static void copy_node(Cutter *cutter, NodeId id) {
  const Node *node = &cutter->graph->nodes.items[id];
  node_visit_operands(node, import_operand, cutter);
  if (!is_sound(cutter)) return;
  graph_copy_node(cutter->part.graph, cutter->graph, id, cutter->part.values);
  for (int i = 0; i < node->result_count; i++) note_mapped(cutter, node->first_result + i);
}

/* A chain of views can be as long as the graph, so it is walked without recursion. */
static ValueId import(Cutter *cutter, ValueId value) {
  const Graph *graph = cutter->graph;
  OpenPart *part = &cutter->part;
  ARRAY(NodeId) chain = {0};
  ValueId base = value;
  while (part->values[base] == NO_VALUE && cutter->is_view[graph->values.items[base].producer]) {
    cutter_check(cutter, ARRAY_PUSH(&chain, graph->values.items[base].producer));
    base = graph_producer(graph, base)->arguments[0].value;
  }
  if (part->values[base] == NO_VALUE && is_sound(cutter)) {
    part->graph->source = graph_producer(graph, base)->source;
    part->graph->origin = graph_producer(graph, base)->origin;
    ValueId input = read_slot(cutter, cutter->slots[base]);
    part->values[base] = with_type(cutter, input, graph_type(graph, base));
    note_mapped(cutter, base);
  }
  while (chain.count > 0) copy_node(cutter, chain.items[--chain.count]);
  ARRAY_RELEASE(&chain);
  return part->values[value];
}

static void import_operand(ValueId value, void *cutter) { import(cutter, value); }

void part_add_node(Cutter *cutter, NodeId node) {
  if (cutter_is_work(cutter, node)) copy_node(cutter, node);
}

static void add_output(Cutter *cutter, ValueId own, int32_t into_input, SlotId slot) {
  graph_add_output(cutter->part.graph, own, into_input);
  cutter_check(cutter, ARRAY_PUSH(&cutter->part.outputs, slot));
}

void part_give(Cutter *cutter, ValueId value, SlotId slot) {
  if (!is_sound(cutter)) return;
  add_output(cutter, with_type(cutter, import(cutter, value), &slot_at(cutter, slot)->type), -1,
             slot);
}

void part_give_blank(Cutter *cutter, SlotId slot) {
  if (!is_sound(cutter)) return;
  ValueId blank = graph_add(cutter->part.graph, OP_FILL, (Argument[]){argument_integer(0)}, 1,
                            slot_at(cutter, slot)->type);
  add_output(cutter, blank, -1, slot);
}

void part_overwrite(Cutter *cutter, ValueId value, SlotId slot) {
  if (!is_sound(cutter) || cutter->slots[value] == slot) return;
  OpenPart *part = &cutter->part;
  ValueId own = with_type(cutter, import(cutter, value), &slot_at(cutter, slot)->type);
  if (is_sound(cutter)) read_slot(cutter, slot);
  if (!is_sound(cutter)) return;
  add_output(cutter, own, (int32_t)*map_find(&part->input_of_slot, (uint64_t)slot), NO_SLOT);
  if (slot >= SLOT_FIRST_INPUT && slot < SLOT_FIRST_INPUT + (SlotId)cutter->graph->inputs.count) {
    part->may_spoil_inputs = false;
  }
}

/* ---- Opening and closing ---- */

void part_open(Cutter *cutter) {
  OpenPart *part = &cutter->part;
  while (part->mapped.count > 0) part->values[part->mapped.items[--part->mapped.count]] = NO_VALUE;
  part_release(part);
  part->graph = graph_create();
  part->may_spoil_inputs = true;
  cutter_check(cutter, part->graph != NULL);
}

void part_release(OpenPart *part) {
  graph_destroy(part->graph);
  part->graph = NULL;
  ARRAY_RELEASE(&part->mapped);
  ARRAY_RELEASE(&part->inputs);
  ARRAY_RELEASE(&part->outputs);
  ARRAY_RELEASE(&part->parameters);
  map_release(&part->input_of_slot);
  map_release(&part->symbol_of_expression);
}

static void make_parameter(Size *size, void *context) {
  Cutter *cutter = context;
  OpenPart *part = &cutter->part;
  if (size_is_constant(*size)) return;
  const uint64_t *known = map_find(&part->symbol_of_expression, size->expression);
  if (known) {
    size->expression = (uint32_t)*known;
    return;
  }
  Size symbol = size_symbol(part->graph->sizes, size->hint);
  Size parameter = sizes_are_known(cutter, *size) ? *size : size_constant(SIZE_UNKNOWN);
  cutter_check(cutter, map_put(&part->symbol_of_expression, size->expression, symbol.expression) &&
                           ARRAY_PUSH(&part->parameters, parameter));
  *size = symbol;
}

/* Takes out of the part all that ties it to its place in the graph, and gives the origins. */
static const NodeId *detach(Cutter *cutter) {
  Graph *graph = cutter->part.graph;
  NodeId *origins = ARENA_NEW(&cutter->outline->arena, NodeId, graph->nodes.count + 1);
  for (uint32_t i = 0; i < graph->nodes.count && cutter_check(cutter, origins != NULL); i++) {
    Node *node = &graph->nodes.items[i];
    node_visit_sizes(graph, node, make_parameter, cutter);
    origins[i] = node->origin;
    node->origin = (NodeId)i;
  }
  return origins;
}

static int32_t find_or_add_part(Cutter *cutter) {
  Outline *outline = cutter->outline;
  Part part = {cutter->part.graph, cutter->part.may_spoil_inputs};
  uint64_t key = graph_hash(part.graph);
  for (const uint64_t *found; (found = map_find(&cutter->parts_by_hash, key)); key++) {
    const Part *other = &outline->parts.items[*found];
    if (other->may_spoil_inputs == part.may_spoil_inputs &&
        graphs_are_same(other->graph, part.graph)) {
      return (int32_t)*found;
    }
  }
  if (cutter_check(cutter, map_put(&cutter->parts_by_hash, key, outline->parts.count)) &&
      cutter_check(cutter, ARRAY_PUSH(&outline->parts, part))) {
    cutter->part.graph = NULL;
  }
  return (int32_t)outline->parts.count - 1;
}

static void give_what_is_read_later(Cutter *cutter, NodeId next) {
  const OpenPart *part = &cutter->part;
  for (uint32_t i = 0; i < part->mapped.count; i++) {
    ValueId value = part->mapped.items[i];
    if (cutter->slots[value] != NO_SLOT || cutter->last_users[value] < next) continue;
    if (cutter->is_view[cutter->graph->values.items[value].producer]) continue;
    SlotId slot = cutter->homes[value];
    if (slot == NO_SLOT) {
      slot = cutter_add_slot(cutter, *graph_type(cutter->graph, value), NO_SLOT);
      part_give(cutter, value, slot);
    } else {
      part_overwrite(cutter, value, slot);
    }
    cutter->slots[value] = slot;
  }
}

void part_close(Cutter *cutter, NodeId next) {
  const OpenPart *part = &cutter->part;
  if (is_sound(cutter)) give_what_is_read_later(cutter, next);
  if (!is_sound(cutter) || part->graph->nodes.count == 0) return;
  Stage stage = {STAGE_RUN, .origins = detach(cutter)};
  stage.inputs = keep_slots(cutter, part->inputs.items, part->inputs.count);
  stage.outputs = keep_slots(cutter, part->outputs.items, part->outputs.count);
  stage.parameters = keep(cutter, part->parameters.items, part->parameters.count * sizeof(Size));
  if (!is_sound(cutter)) return;
  stage.part = find_or_add_part(cutter);
  cutter_add_stage(cutter, stage);
  part_open(cutter);
}

/* ---- Specialising ---- */

typedef struct Substitution {
  const SizePool *pool;
  const int64_t *parameters;
} Substitution;

static void substitute(Size *size, void *context) {
  const Substitution *substitution = context;
  if (size_is_constant(*size)) return;
  int64_t value = substitution->parameters[size_symbol_number(substitution->pool, *size)];
  if (value != SIZE_UNKNOWN) *size = size_constant(value);
}

Status outline_specialize(const Part *part, const int64_t *parameters, Graph **graph,
                          Error *error) {
  const Graph *from = part->graph;
  Graph *copy = *graph = graph_create_derived(from);
  ValueId *map = graph_create_value_map(from);
  if (!copy || !map) {
    memory_free(map);
    return error_no_memory(error);
  }
  Substitution substitution = {from->sizes, parameters};
  for (NodeId id = 0; id < (NodeId)from->nodes.count; id++) {
    if (graph_copy_node(copy, from, id, map) == NO_NODE) break;
    node_visit_sizes(copy, &copy->nodes.items[id], substitute, &substitution);
  }
  memory_free(map);
  for (uint32_t i = 0; i < from->outputs.count; i++) {
    graph_add_output(copy, from->outputs.items[i].value, from->outputs.items[i].into_input);
  }
  return graph_status(copy, error);
}
