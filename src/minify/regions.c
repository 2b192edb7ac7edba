#include "minify/regions.h"

#include <string.h>

enum { HEAD, MIDDLE, TAIL, BRACKET_COUNT }; /* the arguments of an owner */
enum { MOST_PASSES = 10000 };

static bool closes(Op op) { return op == OP_END_IF || op == OP_END_WHILE || op == OP_END_FOR; }

/* A copy with its values taken through `map`. */
static Argument mapped(Graph *graph, Argument argument, const ValueId *map) {
  if (argument.kind == ARGUMENT_VALUE) argument.value = map[argument.value];
  if (argument.kind != ARGUMENT_LIST) return argument;
  Argument *items = ARENA_NEW(&graph->arena, Argument, argument.count + 1);
  if (!items) {
    graph->status = error_no_memory(&graph->error);
    return argument_none();
  }
  for (uint32_t i = 0; i < argument.count; i++) items[i] = mapped(graph, argument.items[i], map);
  return argument_list(items, argument.count);
}

static Argument arguments_of(const Node *node) {
  return argument_list(node->arguments, (uint32_t)node->argument_count);
}

/* Adds `op` with the results of `like`, a node of `from`. */
static void add_like(Graph *graph, Op op, Argument arguments, const Graph *from, const Node *like,
                     ValueId *map) {
  Type *types = ARENA_NEW(&graph->arena, Type, (size_t)like->result_count + 1);
  if (!types) graph->status = error_no_memory(&graph->error);
  for (int i = 0; types && i < like->result_count; i++) {
    types[i] = *graph_type(from, like->first_result + i);
    map[like->first_result + i] = (ValueId)graph->values.count + i;
  }
  graph->source = like->source;
  graph_add_node(graph, op, NULL, arguments.items, (int)arguments.count, types, like->result_count);
}

/* Flattening. */

typedef struct Flattener {
  const Graph *from;
  FlatGraph *flat;
  ValueId *map;
  uint32_t next; /* node of `from` */
} Flattener;

/* Notes the node that was just added. */
static void enlist(FlatGraph *flat, int section, int parameter) {
  if (!ARRAY_PUSH(&flat->owners, NO_NODE) ||
      !ARRAY_PUSH(&flat->memberships, (Membership){section, parameter})) {
    flat->graph->status = error_no_memory(&flat->graph->error);
  }
}

static void add_parameters(Flattener *flattener, const Node *head) {
  Graph *graph = flattener->flat->graph;
  graph->source = head->source;
  for (int i = 0; i < head->result_count; i++) {
    int row = i - (int)head->arguments[0].count;
    Argument operand = row < 0 ? head->arguments[0].items[i] : head->arguments[1].items[row];
    Argument arguments[] = {mapped(graph, operand, flattener->map), argument_integer(0),
                            argument_integer(0)};
    flattener->map[head->first_result + i] =
        graph_add(graph, row < 0 ? OP_RESHAPE : OP_ATEN_SELECT_INT, arguments, row < 0 ? 1 : 3,
                  *graph_type(flattener->from, head->first_result + i));
    enlist(flattener->flat, 0, i);
  }
}

static void flatten_region(Flattener *flattener, const Node *head, int section);

/* Goes on to the end of the graph, or to a bracket of the open region, which it returns. */
static const Node *flatten_section(Flattener *flattener, int section) {
  const Graph *from = flattener->from;
  while (flattener->next < from->nodes.count) {
    NodeId id = (NodeId)flattener->next++;
    const Node *node = &from->nodes.items[id];
    if (closes(node->op) || node->op == OP_ELSE || node->op == OP_DO) return node;
    if (node->op == OP_IF || node->op == OP_WHILE || node->op == OP_FOR) {
      flatten_region(flattener, node, section);
    } else {
      graph_copy_node(flattener->flat->graph, from, id, flattener->map);
      enlist(flattener->flat, section, -1);
    }
  }
  return NULL;
}

static void flatten_region(Flattener *flattener, const Node *head, int section) {
  FlatGraph *flat = flattener->flat;
  uint32_t first = flat->owners.count;
  add_parameters(flattener, head);
  const Node *middle = flatten_section(flattener, 0);
  const Node *tail = closes(middle->op) ? middle : flatten_section(flattener, 1);
  Argument brackets[BRACKET_COUNT] = {arguments_of(head),
                                      middle == tail ? argument_none() : arguments_of(middle),
                                      arguments_of(tail)};
  Argument arguments = mapped(flat->graph, argument_list(brackets, BRACKET_COUNT), flattener->map);
  add_like(flat->graph, tail->op, arguments, flattener->from, tail, flattener->map);
  for (uint32_t i = first; i < flat->owners.count; i++) {
    if (flat->owners.items[i] == NO_NODE) flat->owners.items[i] = (NodeId)flat->owners.count;
  }
  enlist(flat, section, -1);
  flat->has_regions = true;
}

Status regions_flatten(const Graph *graph, FlatGraph *flat, Error *error) {
  *flat = (FlatGraph){.graph = graph_create_derived(graph)};
  ValueId *map = flat->graph ? graph_create_value_map(graph) : NULL;
  if (!map) return error_no_memory(error);
  flatten_section(&(Flattener){graph, flat, map, 0}, 0);
  for (uint32_t i = 0; i < graph->outputs.count; i++) {
    Output output = graph->outputs.items[i];
    graph_add_output(flat->graph, map[output.value], output.into_input);
  }
  memory_free(map);
  return graph_status(flat->graph, error);
}

void regions_release(FlatGraph *flat) {
  graph_destroy(flat->graph);
  ARRAY_RELEASE(&flat->owners);
  ARRAY_RELEASE(&flat->memberships);
}

/* Restoring. */

typedef enum Presence {
  PRESENCE_NONE,
  PRESENCE_KEPT,
  PRESENCE_OPENED, /* an owner whose body is also computed in line, for an output */
} Presence;

typedef struct Restorer {
  const FlatGraph *flat;
  const Graph *from;
  Graph *graph;
  Presence *presences; /* by origin */
  bool is_trusted;
} Restorer;

/* Where nodes go: a section of an owner's region, or with NO_NODE the graph itself. */
typedef struct Place {
  NodeId owner;
  int section;
  ValueId first_parameter;
} Place;

static bool belongs(const Restorer *restorer, NodeId origin, Place place) {
  for (;;) {
    NodeId owner = restorer->flat->owners.items[origin];
    if (owner == NO_NODE) return place.owner == NO_NODE;
    if (owner == place.owner)
      return restorer->flat->memberships.items[origin].section == place.section;
    Presence presence = restorer->presences[owner];
    if (presence == PRESENCE_KEPT || (presence == PRESENCE_OPENED && place.owner != NO_NODE)) {
      return false;
    }
    origin = owner;
  }
}

static void retype(Graph *graph, ValueId value, Type type) {
  size_t bytes = (size_t)type.rank * sizeof(Size);
  const Size *sizes = arena_copy(&graph->arena, type.sizes, bytes);
  const Size *strides = type.strides ? arena_copy(&graph->arena, type.strides, bytes) : NULL;
  if (!sizes || (type.strides && !strides)) {
    graph->status = error_no_memory(&graph->error);
  } else {
    graph->values.items[value].type = (Type){type.dtype, type.rank, sizes, strides, type.is_number};
  }
}

static void restore_region(const Restorer *restorer, const Node *owner, ValueId *outer_map);

static void restore_section(const Restorer *restorer, Place place, ValueId *map) {
  Graph *graph = restorer->graph;
  for (uint32_t i = 0; i < restorer->from->nodes.count && graph->status == STATUS_OK; i++) {
    const Node *node = &restorer->from->nodes.items[i];
    if (node->op == OP_INPUT || !belongs(restorer, node->origin, place)) continue;
    int parameter = restorer->flat->memberships.items[node->origin].parameter;
    if (closes(node->op)) {
      restore_region(restorer, node, map);
    } else if (parameter >= 0 && restorer->flat->owners.items[node->origin] == place.owner) {
      ValueId value = map[node->first_result] = place.first_parameter + parameter;
      retype(graph, value, *graph_type(restorer->from, node->first_result));
    } else if (node->op != OP_DEFINE_SIZE || !restorer->is_trusted) {
      graph_copy_node(graph, restorer->from, (NodeId)i, map);
    }
  }
}

static Argument with_item(Graph *graph, Argument list, ValueId value) {
  Argument *items = ARENA_NEW(&graph->arena, Argument, list.count + 1);
  if (!items) {
    graph->status = error_no_memory(&graph->error);
    return list;
  }
  if (list.count) memcpy(items, list.items, list.count * sizeof *items);
  items[list.count] = argument_value(value);
  return argument_list(items, list.count + 1);
}

/* Adds a loop's bracket. It has a result like each carry, then one like a row of each sequence. */
static ValueId add_loop_bracket(Graph *graph, Op op, const Argument *arguments, int count) {
  ValueId first = (ValueId)graph->values.count;
  uint32_t carries = arguments[0].count;
  uint32_t total = carries + (op == OP_FOR ? arguments[1].count : 0);
  Type *types = ARENA_NEW(&graph->arena, Type, total + 1);
  if (!types) graph->status = error_no_memory(&graph->error);
  if (graph->status != STATUS_OK) return first;
  for (uint32_t i = 0; i < total; i++) {
    bool is_row = i >= carries;
    types[i] = *graph_type(graph, arguments[is_row].items[is_row ? i - carries : i].value);
    if (!is_row || types[i].rank == 0) continue;
    types[i] = (Type){types[i].dtype, types[i].rank - 1, types[i].sizes + 1, NULL, false};
  }
  graph_add_node(graph, op, NULL, arguments, count, types, (int)total);
  return first;
}

/* Fails the run once the passes that are left, a loop's extra carry, reach 0. Gives the next. */
static ValueId add_countdown(Graph *graph, ValueId left) {
  Type number = {.dtype = DTYPE_INT64};
  Argument one = argument_integer(1);
  Argument pair[] = {argument_value(left),
                     argument_value(graph_add(graph, OP_FILL, &one, 1, number))};
  ValueId next = graph_add(graph, OP_SUBTRACT, pair, 2, number);
  Argument demand[] = {
      argument_value(graph_add(graph, OP_NOT_EQUAL, pair, 2, (Type){.dtype = DTYPE_BOOL})),
      argument_string("the loop does not end")};
  graph_add_node(graph, OP_REQUIRE, NULL, demand, 2, NULL, 0);
  return next;
}

static void add_brackets(const Restorer *restorer, const Node *owner, ValueId *map) {
  Graph *graph = restorer->graph;
  bool counts = restorer->is_trusted && owner->op == OP_END_WHILE;
  Place place = {owner->origin, 0, NO_VALUE};
  Argument head = mapped(graph, owner->arguments[HEAD], map);
  if (graph->status != STATUS_OK) return;
  Argument carries = head.items[0];
  graph->source = owner->source;
  if (counts) {
    Argument most = argument_integer(MOST_PASSES);
    ValueId left = graph_add(graph, OP_FILL, &most, 1, (Type){.dtype = DTYPE_INT64});
    carries = with_item(graph, carries, left);
  }
  if (owner->op == OP_END_IF) {
    graph_add_node(graph, OP_IF, NULL, head.items, 1, NULL, 0);
  } else if (owner->op == OP_END_WHILE) {
    place.first_parameter = add_loop_bracket(graph, OP_WHILE, &carries, 1);
  } else {
    place.first_parameter = add_loop_bracket(graph, OP_FOR, head.items, (int)head.count);
  }
  restore_section(restorer, place, map);
  if (owner->op != OP_END_FOR) {
    Argument middle = mapped(graph, owner->arguments[MIDDLE], map);
    graph_add_node(graph, owner->op == OP_END_IF ? OP_ELSE : OP_DO, NULL, middle.items, 1, NULL, 0);
    place.section = 1;
    restore_section(restorer, place, map);
  }
  Argument tail = mapped(graph, owner->arguments[TAIL], map);
  if (!counts || graph->status != STATUS_OK) {
    add_like(graph, owner->op, tail, restorer->from, owner, map);
    return;
  }
  ValueId next = add_countdown(graph, place.first_parameter + (ValueId)carries.count - 1);
  carries = with_item(graph, tail.items[0], next);
  ValueId first = add_loop_bracket(graph, OP_END_WHILE, &carries, 1);
  for (int i = 0; graph->status == STATUS_OK && i < owner->result_count; i++) {
    map[owner->first_result + i] = first + i;
    retype(graph, first + i, *graph_type(restorer->from, owner->first_result + i));
  }
}

/* The body has a map of its own, since its values may also have been computed in line. */
static void restore_region(const Restorer *restorer, const Node *owner, ValueId *outer_map) {
  Graph *graph = restorer->graph;
  ValueId *map = arena_copy(&graph->arena, outer_map, restorer->from->values.count * sizeof *map);
  if (!map) {
    graph->status = error_no_memory(&graph->error);
    return;
  }
  add_brackets(restorer, owner, map);
  memcpy(outer_map + owner->first_result, map + owner->first_result,
         (size_t)owner->result_count * sizeof *map);
}

static void note_presences(const Restorer *restorer) {
  const Graph *from = restorer->from;
  const NodeId *owners = restorer->flat->owners.items;
  for (uint32_t i = 0; i < from->nodes.count; i++) {
    const Node *node = &from->nodes.items[i];
    if (closes(node->op)) restorer->presences[node->origin] = PRESENCE_KEPT;
  }
  for (uint32_t i = 0; i < from->outputs.count; i++) {
    const Node *node = graph_producer(from, from->outputs.items[i].value);
    for (NodeId at = owners[node->origin]; node->op != OP_INPUT && at != NO_NODE; at = owners[at]) {
      if (restorer->presences[at] == PRESENCE_KEPT) restorer->presences[at] = PRESENCE_OPENED;
    }
  }
}

static void pin(Size *size, void *context) {
  (void)context;
  *size = size_constant(size->hint);
}

static void restore(const Restorer *restorer, ValueId *map) {
  const Graph *from = restorer->from;
  Graph *graph = restorer->graph;
  note_presences(restorer);
  for (uint32_t i = 0; i < from->inputs.count; i++) {
    graph_copy_node(graph, from, from->values.items[from->inputs.items[i]].producer, map);
  }
  restore_section(restorer, (Place){NO_NODE, 0, NO_VALUE}, map);
  for (uint32_t i = 0; i < from->outputs.count; i++) {
    Output output = from->outputs.items[i];
    graph_add_output(graph, map[output.value], restorer->is_trusted ? -1 : output.into_input);
  }
  for (uint32_t i = 0; i < graph->nodes.count; i++) {
    graph->nodes.items[i].origin = (NodeId)i;
    if (restorer->is_trusted) node_visit_sizes(graph, &graph->nodes.items[i], pin, NULL);
  }
}

Status regions_restore(const FlatGraph *flat, const Graph *candidate, bool is_trusted,
                       Graph **graph, Error *error) {
  Restorer restorer = {flat, candidate,
                       is_trusted ? graph_create() : graph_create_derived(candidate),
                       memory_allocate((flat->owners.count + 1) * sizeof(Presence)), is_trusted};
  ValueId *map = graph_create_value_map(candidate);
  bool is_ready = restorer.graph && restorer.presences && map;
  if (is_ready) restore(&restorer, map);
  Status status = is_ready ? graph_status(restorer.graph, error) : error_no_memory(error);
  memory_free(map);
  memory_free(restorer.presences);
  if (status != STATUS_OK) graph_destroy(restorer.graph);
  *graph = status == STATUS_OK ? restorer.graph : NULL;
  return status;
}
