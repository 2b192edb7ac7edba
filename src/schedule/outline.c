/* Walks a graph in order, and turns its brackets into stages around the parts between them.
 *
 * A loop's carries are copied once, into slots that the last part of its body overwrites, so an
 * update of a carry happens in place. So does one of the graph's own inputs: see versions.c. */
#include "schedule/outline.h"

#include "lower/lower.h"
#include "schedule/outline/cutter.h"

/* An open region. */
typedef struct Region {
  NodeId first;
  int32_t head; /* the stage to which a loop returns */
  int32_t jump; /* the stage whose target is not known yet */
} Region;

typedef struct Walk {
  Cutter cutter;
  NodeId *ends; /* per opening bracket */
  bool *is_cut; /* per node */
  Region *regions;
  int depth;
} Walk;

static bool is_control(const Node *node) { return op_info(node->op)->class == CLASS_CONTROL; }

bool outline_is_needed(const Graph *captured) {
  bool is_needed = captured->sizes->symbol_count > 0;
  for (uint32_t i = 0; i < captured->nodes.count; i++) {
    is_needed |= is_control(&captured->nodes.items[i]);
  }
  return is_needed;
}

/* ---- Preparation ---- */

typedef struct Use {
  NodeId *last_users;
  NodeId user;
} Use;

static void note_use(ValueId value, void *context) {
  const Use *use = context;
  if (use->last_users[value] < use->user) use->last_users[value] = use->user;
}

typedef struct Nesting {
  const Graph *graph;
  uint8_t *depths; /* per node */
  ValueId base;
  int depth;
} Nesting;

static void deepen(ValueId operand, void *context) {
  Nesting *nesting = context;
  int depth = nesting->depths[nesting->graph->values.items[operand].producer];
  depth += operand != nesting->base;
  if (depth > nesting->depth) nesting->depth = depth;
}

/* A part takes in a view's other operands, such as the model of `view_as`, by recursion. So a long
 * chain of those is broken now and then by a view that counts as work. */
static void find_views(Cutter *cutter) {
  enum { MAX_DEPTH = 32 };
  const Graph *graph = cutter->graph;
  uint8_t *depths = ARENA_NEW(&cutter->arena, uint8_t, graph->nodes.count);
  for (uint32_t id = 0; id < graph->nodes.count && cutter_check(cutter, depths != NULL); id++) {
    const Node *node = &graph->nodes.items[id];
    if (!lower_is_view(graph, node)) continue;
    Nesting nesting = {graph, depths, node->arguments[0].value, 0};
    node_visit_operands(node, deepen, &nesting);
    cutter->is_view[id] = nesting.depth <= MAX_DEPTH;
    if (cutter->is_view[id]) depths[id] = (uint8_t)nesting.depth;
  }
}

static void find_last_users(Cutter *cutter) {
  const Graph *graph = cutter->graph;
  for (uint32_t i = 0; i < graph->outputs.count; i++) {
    cutter->last_users[graph->outputs.items[i].value] = (NodeId)graph->nodes.count;
  }
  for (NodeId id = (NodeId)graph->nodes.count - 1; id >= 0; id--) {
    const Node *node = &graph->nodes.items[id];
    Use use = {cutter->last_users, id};
    for (int i = 0; cutter->is_view[id] && i < node->result_count; i++) {
      NodeId user = cutter->last_users[node->first_result + i];
      if (user > use.user) use.user = user;
    }
    node_visit_operands(node, note_use, &use);
  }
}

/* Nothing is cut where that would turn an update in place into a copy, as in a region. */
static void match_brackets(Walk *walk) {
  const Graph *graph = walk->cutter.graph;
  bool may_cut = versions_find_homes(&walk->cutter) && graph->sizes->symbol_count > 0;
  NodeId begin = 0;
  for (NodeId id = 0; id <= (NodeId)graph->nodes.count; id++) {
    if (id < (NodeId)graph->nodes.count && !is_control(&graph->nodes.items[id])) continue;
    if (may_cut && walk->depth == 0) sizes_mark_cuts(&walk->cutter, begin, id, walk->is_cut);
    begin = id + 1;
    Op op = id < (NodeId)graph->nodes.count ? graph->nodes.items[id].op : OP_COUNT;
    if (op == OP_IF || op == OP_WHILE || op == OP_FOR) walk->regions[walk->depth++].first = id;
    if (op == OP_END_IF || op == OP_END_WHILE || op == OP_END_FOR) {
      walk->ends[walk->regions[--walk->depth].first] = id;
    }
  }
}

static bool prepare(Walk *walk) {
  Cutter *cutter = &walk->cutter;
  const Graph *graph = cutter->graph;
  Arena *arena = &cutter->arena;
  size_t nodes = graph->nodes.count + 1;
  size_t values = graph->values.count + 1;
  bool is_allocated = (cutter->is_view = ARENA_NEW(arena, bool, nodes)) &&
                      (cutter->last_users = ARENA_NEW(arena, NodeId, values)) &&
                      (cutter->slots = ARENA_NEW(arena, SlotId, values)) &&
                      (cutter->homes = ARENA_NEW(arena, SlotId, values)) &&

                      (cutter->part.values = ARENA_NEW(arena, ValueId, values)) &&
                      (walk->ends = ARENA_NEW(arena, NodeId, nodes)) &&
                      (walk->is_cut = ARENA_NEW(arena, bool, nodes)) &&
                      (walk->regions = ARENA_NEW(arena, Region, nodes));
  if (!cutter_check(cutter, is_allocated) || !sizes_begin(cutter)) return false;
  for (uint32_t value = 0; value < graph->values.count; value++) {
    cutter->slots[value] = cutter->homes[value] = NO_SLOT;
    cutter->part.values[value] = NO_VALUE;
  }
  cutter_add_slot(cutter, (Type){.dtype = DTYPE_BOOL}, NO_SLOT);
  cutter_add_slot(cutter, (Type){.dtype = DTYPE_INT64}, NO_SLOT);
  for (uint32_t i = 0; i < graph->inputs.count; i++) {
    ValueId input = graph->inputs.items[i];
    cutter->slots[input] = cutter_add_slot(cutter, *graph_type(graph, input), NO_SLOT);
  }
  find_views(cutter);
  find_last_users(cutter);
  match_brackets(walk);
  part_open(cutter);
  return cutter->status == STATUS_OK;
}

/* ---- Regions ---- */

static int32_t next_stage(const Walk *walk) { return (int32_t)walk->cutter.outline->stages.count; }

static void land_jump(const Walk *walk, int32_t jump) {
  if (walk->cutter.status != STATUS_OK) return;
  walk->cutter.outline->stages.items[jump].target = next_stage(walk);
}

static const Node *node_at(const Walk *walk, NodeId id) {
  return &walk->cutter.graph->nodes.items[id];
}

static SlotId add_slot_for(Cutter *cutter, ValueId value) {
  return cutter->slots[value] = cutter_add_slot(cutter, *graph_type(cutter->graph, value), NO_SLOT);
}

static int32_t test_condition(Walk *walk, NodeId id) {
  part_overwrite(&walk->cutter, node_at(walk, id)->arguments[0].value, SLOT_CONDITION);
  part_close(&walk->cutter, id + 1);
  return cutter_add_stage(&walk->cutter, (Stage){.kind = STAGE_JUMP_UNLESS});
}

static void end_branch(Walk *walk, NodeId id, const Region *region) {
  Cutter *cutter = &walk->cutter;
  const Node *end = node_at(walk, walk->ends[region->first]);
  sizes_mention(cutter, walk->ends[region->first]);
  for (int i = 0; i < end->result_count; i++) {
    ValueId result = end->first_result + i;
    if (cutter->slots[result] == NO_SLOT) add_slot_for(cutter, result);
    part_give(cutter, node_at(walk, id)->arguments[0].items[i].value, cutter->slots[result]);
  }
  part_close(cutter, id + 1);
}

static SlotId add_row_slot(Cutter *cutter, SlotId sequence) {
  if (cutter->status != STATUS_OK) return NO_SLOT;
  Type row = cutter->outline->slots.items[sequence].type;
  row = (Type){row.dtype, row.rank - 1, row.sizes + 1, row.strides + 1, false};
  return cutter_add_slot(cutter, row, sequence);
}

/* The stage that steps through a `for`: its inputs are the sequences that are read, then those that
 * are written, and its outputs are their rows. */
static Stage prepare_rows(Walk *walk, const Node *head, const Node *end) {
  Cutter *cutter = &walk->cutter;
  int carry_count = (int)head->arguments[0].count;
  int read_count = (int)head->arguments[1].count;
  int count = read_count + (int)end->arguments[1].count;
  SlotId *slots = ARENA_NEW(&cutter->outline->arena, SlotId, 2 * (size_t)count + 1);
  if (!cutter_check(cutter, slots != NULL)) return (Stage){0};
  for (int i = 0; i < read_count; i++) {
    ValueId sequence = head->arguments[1].items[i].value;
    slots[i] = cutter->slots[sequence];
    if (slots[i] == NO_SLOT || cutter->outline->slots.items[slots[i]].sequence != NO_SLOT) {
      Type type = *graph_type(cutter->graph, sequence);
      type.strides = NULL;
      slots[i] = cutter_add_slot(cutter, type, NO_SLOT);
      part_give(cutter, sequence, slots[i]);
    }
    slots[count + i] = add_row_slot(cutter, slots[i]);
    cutter->slots[head->first_result + carry_count + i] = slots[count + i];
  }
  for (int i = read_count; i < count; i++) {
    slots[i] = add_slot_for(cutter, end->first_result + carry_count + i - read_count);
    part_give_blank(cutter, slots[i]);
    slots[count + i] = add_row_slot(cutter, slots[i]);
  }
  return (Stage){
      STAGE_NEXT_ROW, {slots, count}, {slots + count, count}, .length = head->arguments[2].integer};
}

static void begin_loop(Walk *walk, NodeId id) {
  Cutter *cutter = &walk->cutter;
  const Node *head = node_at(walk, id);
  const Node *end = node_at(walk, walk->ends[id]);
  sizes_mention(cutter, walk->ends[id]);
  for (int i = 0; i < (int)head->arguments[0].count; i++) {
    SlotId carry = add_slot_for(cutter, end->first_result + i);
    cutter->slots[head->first_result + i] = carry;
    part_give(cutter, head->arguments[0].items[i].value, carry);
  }
  Stage rows = head->op == OP_FOR ? prepare_rows(walk, head, end) : (Stage){0};
  part_close(cutter, id + 1);
  Region *region = &walk->regions[walk->depth++];
  *region = (Region){id, .head = next_stage(walk)};
  if (head->op == OP_FOR) region->jump = cutter_add_stage(cutter, rows);
}

static void end_loop(Walk *walk, NodeId id, const Region *region) {
  Cutter *cutter = &walk->cutter;
  const Node *end = node_at(walk, id);
  for (int i = 0; i < (int)end->arguments[0].count; i++) {
    part_overwrite(cutter, end->arguments[0].items[i].value, cutter->slots[end->first_result + i]);
  }
  if (end->op == OP_END_FOR) {
    SlotList rows = cutter->outline->stages.items[region->head].outputs;
    const Argument *written = &end->arguments[1];
    for (uint32_t i = 0; i < written->count; i++) {
      part_overwrite(cutter, written->items[i].value, rows.items[rows.count - written->count + i]);
    }
  }
  part_close(cutter, id + 1);
  cutter_add_stage(cutter, (Stage){STAGE_JUMP, .target = region->head});
  land_jump(walk, region->jump);
}

static void define_size(Walk *walk, NodeId id) {
  Cutter *cutter = &walk->cutter;
  const Argument *arguments = node_at(walk, id)->arguments;
  Outline *outline = cutter->outline;
  part_overwrite(cutter, arguments[0].value, SLOT_INTEGER);
  part_close(cutter, id + 1);
  cutter_add_stage(cutter, (Stage){STAGE_DEFINE, .symbol_count = 1,
                                   .first_symbol = (int32_t)outline->defined_symbols.count});
  int32_t symbol = size_symbol_number(cutter->graph->sizes, arguments[1].integer);
  cutter_check(cutter, ARRAY_PUSH(&outline->defined_symbols, symbol));
}

/* All that passes through the stack is row-major. */
static void use_stack(Walk *walk, NodeId id) {
  Cutter *cutter = &walk->cutter;
  const Node *node = node_at(walk, id);
  bool is_push = node->op == OP_PUSH;
  int32_t count = is_push ? (int32_t)node->arguments[0].count : node->result_count;
  SlotList slots = {ARENA_NEW(&cutter->outline->arena, SlotId, (size_t)count + 1), count};
  for (int32_t i = 0; cutter_check(cutter, slots.items != NULL) && i < count; i++) {
    ValueId value = is_push ? node->arguments[0].items[i].value : node->first_result + i;
    const Type *type = graph_type(cutter->graph, value);
    slots.items[i] =
        cutter_add_slot(cutter, (Type){type->dtype, type->rank, .sizes = type->sizes}, NO_SLOT);
    if (is_push) {
      part_give(cutter, value, slots.items[i]);
    } else {
      cutter->slots[value] = slots.items[i];
    }
  }
  part_close(cutter, id + 1);
  cutter_add_stage(cutter, is_push ? (Stage){STAGE_PUSH, .inputs = slots}
                                   : (Stage){STAGE_POP, .outputs = slots});
}

static void walk_bracket(Walk *walk, NodeId id) {
  Region *region = &walk->regions[walk->depth > 0 ? walk->depth - 1 : 0];
  int32_t jump = region->jump;
  switch (node_at(walk, id)->op) {
  case OP_IF: walk->regions[walk->depth++] = (Region){id, .jump = test_condition(walk, id)}; break;
  case OP_ELSE:
    end_branch(walk, id, region);
    region->jump = cutter_add_stage(&walk->cutter, (Stage){.kind = STAGE_JUMP});
    land_jump(walk, jump);
    break;
  case OP_END_IF:
    end_branch(walk, id, region);
    land_jump(walk, jump);
    walk->depth--;
    break;
  case OP_WHILE:
  case OP_FOR: begin_loop(walk, id); break;
  case OP_DO: region->jump = test_condition(walk, id); break;
  case OP_DEFINE_SIZE: define_size(walk, id); break;
  case OP_PUSH:
  case OP_POP: use_stack(walk, id); break;
  default: end_loop(walk, id, &walk->regions[--walk->depth]); break;
  }
}

/* ---- Other nodes ---- */

/* Only the host can run a node without knowing the sizes of its results. */
static void measure_results(Walk *walk, NodeId id, int32_t symbol_count) {
  Cutter *cutter = &walk->cutter;
  const Node *node = node_at(walk, id);
  part_close(cutter, id);
  part_add_node(cutter, id);
  Graph *part = cutter->part.graph;
  if (cutter->status != STATUS_OK || part->status != STATUS_OK) return;
  Node *copy = &part->nodes.items[part->nodes.count - 1];
  if (copy->op != OP_HOST) copy->target = op_info(copy->op)->name;
  copy->op = OP_HOST;
  for (ValueId result = node->first_result; result < node->first_result + node->result_count;
       result++) {
    part_give(cutter, result, add_slot_for(cutter, result));
  }
  part_close(cutter, id + 1);
  if (cutter->status != STATUS_OK) return;
  Stage *stage = &cutter->outline->stages.items[next_stage(walk) - 1];
  stage->kind = STAGE_MEASURE;
  stage->first_symbol = (int32_t)cutter->outline->defined_symbols.count - symbol_count;
  stage->symbol_count = symbol_count;
}

/* A tensor that was made with the symbol's old value would be read with its new one. */
static void refuse_redefinition(Cutter *cutter, const Node *node) {
  if (node->op != OP_DEFINE_SIZE || !sizes_are_known(cutter, node->arguments[1].integer)) return;
  cutter->status = error_set(cutter->error, STATUS_INVALID, "s%d is defined after it is used",
                             size_symbol_number(cutter->graph->sizes, node->arguments[1].integer));
}

static void walk_node(Walk *walk, NodeId id) {
  Cutter *cutter = &walk->cutter;
  refuse_redefinition(cutter, node_at(walk, id));
  if (cutter->status != STATUS_OK) return;
  if (walk->is_cut[id]) part_close(cutter, id);
  int32_t measured = cutter->is_view[id] ? 0 : sizes_list_measured(cutter, id);
  if (measured == 0) sizes_mention(cutter, id);
  if (measured > 0) {
    measure_results(walk, id, measured);
    sizes_mention(cutter, id);
  } else if (is_control(node_at(walk, id))) {
    walk_bracket(walk, id);
  } else {
    part_add_node(cutter, id);
  }
}

/* In the order in which the other parts give their values, so that this one can be like them. */
static void give_computed_outputs(Cutter *cutter) {
  const Graph *graph = cutter->graph;
  bool *is_new = ARENA_NEW(&cutter->arena, bool, graph->values.count + 1);
  if (!cutter_check(cutter, is_new != NULL)) return;
  for (uint32_t i = 0; i < graph->outputs.count; i++) {
    is_new[graph->outputs.items[i].value] |= graph->outputs.items[i].into_input < 0;
  }
  for (uint32_t i = 0; i < cutter->part.mapped.count; i++) {
    ValueId value = cutter->part.mapped.items[i];
    if (is_new[value] && cutter->slots[value] == NO_SLOT)
      part_give(cutter, value, add_slot_for(cutter, value));
  }
}

/* A slot that already holds an output as the caller wants it is handed over, once. */
static void give_outputs(Cutter *cutter) {
  const Graph *graph = cutter->graph;
  Outline *outline = cutter->outline;
  give_computed_outputs(cutter);
  bool *is_given = ARENA_NEW(&cutter->arena, bool, outline->slots.count);
  outline->outputs = ARENA_NEW(&outline->arena, SlotId, graph->outputs.count + 1);
  for (uint32_t i = 0;
       cutter_check(cutter, is_given && outline->outputs) && i < graph->outputs.count; i++) {
    Output output = graph->outputs.items[i];
    const Type *type = graph_type(graph, output.value);
    SlotId slot = cutter->slots[output.value];
    if (output.into_input >= 0) {
      part_overwrite(cutter, output.value, SLOT_FIRST_INPUT + output.into_input);
      slot = NO_SLOT;
    } else if (slot != NO_SLOT && outline->slots.items[slot].is_owned && !is_given[slot]) {
      is_given[slot] = true;
    } else {
      slot = cutter_add_slot(cutter, *type, NO_SLOT);
      part_give(cutter, output.value, slot);
    }
    outline->outputs[i] = slot;
  }
  part_close(cutter, (NodeId)graph->nodes.count + 1);
}

/* ---- Lifetimes ---- */

static void touch_slots(Outline *outline, SlotList list, int32_t born_before, int32_t stage) {
  for (int32_t i = 0; i < list.count; i++) {
    if (list.items[i] == NO_SLOT) continue;
    Slot *slot = &outline->slots.items[list.items[i]];
    if (slot->first_stage < born_before && slot->last_stage < stage) slot->last_stage = stage;
  }
}

/* What a loop reads from before it stays until the loop ends. The end of a run releases the rest.
 */
static void link_releases(Outline *outline) {
  int32_t count = (int32_t)outline->stages.count;
  Stage *stages = outline->stages.items;
  for (int32_t i = 0; i < count; i++) {
    touch_slots(outline, stages[i].inputs, count, i);
    touch_slots(outline, stages[i].outputs, count, i);
    for (int32_t inside = stages[i].target; stages[i].kind == STAGE_JUMP && inside < i; inside++) {
      touch_slots(outline, stages[inside].inputs, stages[i].target, i);
    }
  }
  touch_slots(outline, (SlotList){outline->outputs, (int32_t)outline->graph->outputs.count}, count,
              count);
  for (SlotId id = 0; id < (SlotId)outline->slots.count; id++) {
    Slot *slot = &outline->slots.items[id];
    if (!slot->is_owned || slot->last_stage + 1 >= count) continue;
    slot->next_released = stages[slot->last_stage + 1].first_released;
    stages[slot->last_stage + 1].first_released = id;
  }
}

Status outline_create(const Graph *captured, Outline *outline, Error *error) {
  *outline = (Outline){.graph = captured};
  TRY(counted_rewrite(captured, &outline->rewritten, error));
  if (outline->rewritten) captured = outline->rewritten;
  Walk walk = {.cutter = {captured, outline, .error = error}};
  Cutter *cutter = &walk.cutter;
  prepare(&walk);
  for (NodeId id = 0; id < (NodeId)captured->nodes.count && cutter->status == STATUS_OK; id++) {
    walk_node(&walk, id);
  }
  if (cutter->status == STATUS_OK) give_outputs(cutter);
  if (cutter_check(cutter, !captured->sizes->failed)) link_releases(outline);
  part_release(&cutter->part);
  map_release(&cutter->parts_by_hash);
  arena_release(&cutter->arena);
  return cutter->status;
}

void outline_release(Outline *outline) {
  for (uint32_t i = 0; i < outline->parts.count; i++) graph_destroy(outline->parts.items[i].graph);
  graph_destroy(outline->rewritten);
  ARRAY_RELEASE(&outline->parts);
  ARRAY_RELEASE(&outline->stages);
  ARRAY_RELEASE(&outline->slots);
  ARRAY_RELEASE(&outline->defined_symbols);
  arena_release(&outline->arena);
}
