/* A value is fixed if all that it is made from is frozen or constant. The last fixed values before
 * the ones that vary are hoisted, unless that would keep far more memory than their sources take.
 */
#include "schedule/hoist.h"

#include "schedule/affine.h"

enum { ALWAYS_KEPT_BYTES = 1 << 20, MAX_GROWTH = 4 };

typedef struct Facts {
  bool is_fixed, is_hoisted;
  bool is_needed[2];   /* by each of the two graphs */
  double source_bytes; /* of the stored elements from which it is made */
} Facts;

enum { ONCE, REST };

typedef struct Visit {
  Facts *facts;
  Facts *user;
  int graph;
} Visit;

static double bytes_of(const Type *type) {
  return (double)type_element_count(type) * (double)dtype_bytes(type->dtype);
}

static void inherit(ValueId operand, void *context) {
  const Visit *visit = context;
  visit->user->is_fixed &= visit->facts[operand].is_fixed;
  visit->user->source_bytes += visit->facts[operand].source_bytes;
}

static void find_fixed(const Graph *graph, const bool *is_frozen, Facts *facts) {
  for (uint32_t id = 0; id < graph->nodes.count; id++) {
    const Node *node = &graph->nodes.items[id];
    if (op_info(node->op)->class == CLASS_EFFECT) continue;
    Facts *own = &facts[node->first_result];
    double bytes = bytes_of(graph_type(graph, node->first_result));
    own->is_fixed = node->op != OP_INPUT || *is_frozen++;
    node_visit_operands(node, inherit, &(Visit){facts, own, REST});
    bool is_stored = node->op == OP_INPUT || node->op == OP_CONSTANT;
    if (is_stored || own->source_bytes > bytes) own->source_bytes = bytes;
  }
}

static void need(ValueId operand, void *context) {
  const Visit *visit = context;
  visit->facts[operand].is_needed[visit->graph] = true;
}

static bool is_worth_hoisting(const Graph *graph, const Node *node, const Facts *facts) {
  OpClass class = op_info(node->op)->class;
  double bytes = bytes_of(graph_type(graph, node->first_result));
  return facts->is_fixed && class != CLASS_SOURCE && class != CLASS_VIEW && bytes > 0 &&
         (bytes <= ALWAYS_KEPT_BYTES || bytes <= MAX_GROWTH * facts->source_bytes);
}

static bool is_wanted(const Node *node, const Facts *facts, int graph) {
  if (op_info(node->op)->class == CLASS_EFFECT) return graph == REST;
  const Facts *own = &facts[node->first_result];
  return own->is_needed[graph] && !(graph == REST && own->is_hoisted);
}

static void choose(const Graph *graph, Facts *facts) {
  for (uint32_t i = 0; i < graph->outputs.count; i++) {
    facts[graph->outputs.items[i].value].is_needed[REST] = true;
  }
  for (uint32_t id = graph->nodes.count; id-- > 0;) {
    const Node *node = &graph->nodes.items[id];
    if (op_info(node->op)->class != CLASS_EFFECT) {
      Facts *own = &facts[node->first_result];
      if ((op_info(node->op)->flags & OP_FAILS) && !own->is_needed[ONCE])
        own->is_needed[REST] = true;
      own->is_hoisted = own->is_needed[REST] && is_worth_hoisting(graph, node, own);
      own->is_needed[ONCE] |= own->is_hoisted;
    }
    for (int which = ONCE; which <= REST; which++) {
      if (is_wanted(node, facts, which))
        node_visit_operands(node, need, &(Visit){facts, NULL, which});
    }
  }
}

static ValueId add_input_for(Graph *graph, Type type) {
  Extents shape = extents_of(&type);
  Affine layout = affine_row_major(&shape);
  Size strides[MAX_RANK];
  for (int d = 0; d < type.rank; d++) strides[d] = size_constant(layout.steps[d]);
  if (!type.strides) type.strides = strides;
  return graph_add_input(graph, type);
}

static void build(const Graph *from, const Facts *facts, int which, ValueId *map, Graph *graph) {
  for (uint32_t i = 0; i < from->inputs.count; i++) {
    graph_copy_node(graph, from, from->values.items[from->inputs.items[i]].producer, map);
  }
  for (NodeId id = 0; id < (NodeId)from->nodes.count && graph->status == STATUS_OK; id++) {
    const Node *node = &from->nodes.items[id];
    if (node->op != OP_INPUT && is_wanted(node, facts, which))
      graph_copy_node(graph, from, id, map);
    if (node->result_count == 0 || !facts[node->first_result].is_hoisted) continue;
    graph->source = node->source;
    graph->origin = node->origin;
    ValueId input = add_input_for(graph, *graph_type(from, node->first_result));
    if (which == REST) {
      map[node->first_result] = input;
    } else {
      graph_add_output(graph, map[node->first_result], (int32_t)graph->inputs.count - 1);
    }
  }
  for (uint32_t i = 0; which == REST && i < from->outputs.count; i++) {
    graph_add_output(graph, map[from->outputs.items[i].value], from->outputs.items[i].into_input);
  }
}

Status hoist_frozen(const Graph *simplified, const bool *is_frozen, bool *is_read, Hoisted *hoisted,
                    Error *error) {
  *hoisted = (Hoisted){graph_create_derived(simplified), graph_create_derived(simplified)};
  Facts *facts = memory_allocate((simplified->values.count + 1) * sizeof *facts);
  ValueId *map = graph_create_value_map(simplified);
  bool is_ready = hoisted->once && hoisted->rest && facts && map;
  if (is_ready) {
    find_fixed(simplified, is_frozen, facts);
    choose(simplified, facts);
    build(simplified, facts, ONCE, map, hoisted->once);
    for (uint32_t value = 0; value < simplified->values.count; value++) map[value] = NO_VALUE;
    build(simplified, facts, REST, map, hoisted->rest);
    for (uint32_t i = 0; i < simplified->inputs.count; i++) {
      is_read[i] = facts[simplified->inputs.items[i]].is_needed[ONCE];
    }
  }
  memory_free(facts);
  memory_free(map);
  if (!is_ready) return error_no_memory(error);
  TRY(graph_status(hoisted->once, error));
  return graph_status(hoisted->rest, error);
}
