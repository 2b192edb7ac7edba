/* Makes the graph that is kept: inputs first, no dead node, and only the symbols that are used. */
#include "capture/export/tracer.h"

#include "capture/torch/bridge.h"
#include "capture/torch/library.h"
#include "capture/torch/program.h"
#include "ir/verify.h"

typedef struct Copy {
  Tracer *tracer;
  const Graph *from;
  Graph *to;
  Arena arena;
  bool *is_live, *is_used, *is_mentioned; /* by node, by value and by symbol */
  ValueId *values;
  Size *symbols;
  int64_t *trusted; /* by symbol */
} Copy;

/* ---- What is live ---- */

static void use_value(ValueId value, void *copy) { ((Copy *)copy)->is_used[value] = true; }

static void mention_symbol(int32_t symbol, void *copy) {
  ((Copy *)copy)->is_mentioned[symbol] = true;
}

static void mention_size(Size *size, void *context) {
  Copy *copy = context;
  *size = facts_normalize(&copy->tracer->facts, *size);
  size_visit_symbols(copy->from->sizes, *size, mention_symbol, copy);
}

static bool is_needed(const Copy *copy, const Node *node) {
  if (node->op == OP_DEFINE_SIZE) {
    int32_t symbol = size_symbol_number(copy->from->sizes, node->arguments[1].integer);
    return copy->is_mentioned[symbol];
  }
  bool is_needed = op_info(node->op)->flags & OP_FAILS || node->result_count == 0;
  for (int i = 0; i < node->result_count; i++) is_needed |= copy->is_used[node->first_result + i];
  return is_needed;
}

static void find_live_nodes(Copy *copy) {
  Tracer *tracer = copy->tracer;
  const Graph *graph = copy->from;
  for (uint32_t i = 0; i < tracer->kept.count; i++) {
    mention_size(&tracer->kept.items[i].left, copy);
    mention_size(&tracer->kept.items[i].right, copy);
  }
  for (uint32_t i = 0; i < graph->outputs.count; i++) {
    const Output *output = &graph->outputs.items[i];
    use_value(output->value, copy);
    if (output->into_input >= 0) use_value(graph->inputs.items[output->into_input], copy);
  }
  for (uint32_t i = 0; i < tracer->inputs.count; i++) {
    if (tracer->inputs.items[i].object == Py_None) use_value(tracer->inputs.items[i].value, copy);
  }
  for (uint32_t i = 0; i < tracer->symbols.count; i++) {
    const SymbolRecord *record = &tracer->symbols.items[i];
    copy->is_mentioned[i] |= record->origin <= ORIGIN_AUTO && record->value != NO_VALUE;
  }
  for (NodeId id = (NodeId)graph->nodes.count - 1; id >= 0; id--) {
    const Node *node = &graph->nodes.items[id];
    copy->is_live[id] = is_needed(copy, node);
    if (!copy->is_live[id]) continue;
    node_visit_operands(node, use_value, copy);
    node_visit_sizes(graph, node, mention_size, copy);
  }
}

/* ---- Sizes ---- */

static Size translate(const Copy *copy, Size size) {
  if (size_is_constant(size)) return size;
  SizeExpression term = copy->from->sizes->expressions.items[size.expression - 1];
  if (term.operation == SIZE_SYMBOL) return copy->symbols[term.left.hint];
  Size left = translate(copy, term.left);
  return size_apply(copy->to->sizes, term.operation, left, translate(copy, term.right));
}

static void translate_in_place(Size *size, void *copy) { *size = translate(copy, *size); }

static void assume(const Copy *copy, SizeAssumption condition) {
  Size left = translate(copy, condition.left), right = translate(copy, condition.right);
  switch (condition.relation) {
  case RELATION_LESS: size_less(copy->to->sizes, left, right); break;
  case RELATION_LESS_EQUAL: size_less(copy->to->sizes, right, left); break;
  default: size_equal(copy->to->sizes, left, right); break;
  }
}

typedef struct Doubting {
  int64_t *trusted; /* by symbol */
  int64_t least;
} Doubting;

static void doubt_symbol(int32_t symbol, void *context) {
  const Doubting *doubting = context;
  if (doubting->trusted[symbol] < doubting->least) doubting->trusted[symbol] = doubting->least;
}

static void find_trusted_sizes(const Copy *copy) {
  SizeFacts *facts = &copy->tracer->facts;
  for (uint32_t i = 0; i < copy->tracer->doubts.count; i++) {
    Doubt doubt = copy->tracer->doubts.items[i];
    if (facts_decide(facts, doubt.condition) == VERDICT_TRUE) continue;
    Doubting doubting = {copy->trusted, doubt.least};
    size_visit_symbols(facts->pool, facts_normalize(facts, doubt.condition.left), doubt_symbol,
                       &doubting);
    size_visit_symbols(facts->pool, facts_normalize(facts, doubt.condition.right), doubt_symbol,
                       &doubting);
  }
}

/* Gives each as (name, least, greatest, the least at which no decision is in doubt).
 * The signature holds an input's sizes to their ranges, but not a number that is passed in. */
static PyObject *copy_symbols(Copy *copy) {
  Tracer *tracer = copy->tracer;
  PyObject *symbols = PyList_New(0);
  for (uint32_t i = 0; symbols && i < tracer->symbols.count; i++) {
    if (!copy->is_mentioned[i]) continue;
    SymbolFacts facts = tracer->facts.symbols.items[i];
    const SymbolRecord *record = &tracer->symbols.items[i];
    copy->symbols[i] = size_symbol(copy->to->sizes, facts.symbol.hint);
    if (record->origin <= ORIGIN_AUTO && record->value != NO_VALUE) {
      Size least = size_constant(facts.range.least), most = size_constant(facts.range.greatest);
      if (least.hint > INT64_MIN)
        assume(copy, (SizeAssumption){RELATION_LESS_EQUAL, least, facts.symbol});
      if (most.hint < INT64_MAX)
        assume(copy, (SizeAssumption){RELATION_LESS_EQUAL, facts.symbol, most});
    }
    PyObject *symbol =
        Py_BuildValue("sLLL", tracer->symbol_names.items[i], (long long)facts.range.least,
                      (long long)facts.range.greatest, (long long)copy->trusted[i]);
    if (!symbol || PyList_Append(symbols, symbol) < 0) Py_CLEAR(symbols);
    Py_XDECREF(symbol);
  }
  SizeFacts ranges = tracer->facts;
  ranges.known.count = 0;
  for (uint32_t i = 0; symbols && i < tracer->kept.count; i++) {
    if (facts_decide(&ranges, tracer->kept.items[i]) != VERDICT_TRUE)
      assume(copy, tracer->kept.items[i]);
  }
  return symbols;
}

/* ---- Nodes ---- */

static void copy_nodes(Copy *copy, bool takes_inputs) {
  for (NodeId id = 0; (uint32_t)id < copy->from->nodes.count; id++) {
    if (!copy->is_live[id] || (copy->from->nodes.items[id].op == OP_INPUT) != takes_inputs)
      continue;
    NodeId added = graph_copy_node(copy->to, copy->from, id, copy->values);
    if (added == NO_NODE) return;
    Node *node = &copy->to->nodes.items[added];
    node->origin = added;
    if (takes_inputs) node->source = (Source){0};
    node_visit_sizes(copy->to, node, translate_in_place, copy);
  }
}

/* Each is the model's tensor, or None for the caller's next. */
static PyObject *copy_inputs_and_outputs(Copy *copy) {
  const Tracer *tracer = copy->tracer;
  PyObject *inputs = PyList_New(0);
  for (uint32_t i = 0; inputs && i < tracer->inputs.count; i++) {
    const TracedInput *input = &tracer->inputs.items[i];
    if (copy->is_used[input->value] && PyList_Append(inputs, input->object) < 0) Py_CLEAR(inputs);
  }
  for (uint32_t i = 0; i < copy->from->outputs.count; i++) {
    Output output = copy->from->outputs.items[i];
    /* The inputs come first, so each one's value is also its position. */
    int32_t into =
        output.into_input < 0 ? -1 : copy->values[copy->from->inputs.items[output.into_input]];
    graph_add_output(copy->to, copy->values[output.value], into);
  }
  return inputs;
}

static PyObject *list_written_inputs(const Graph *graph) {
  uint32_t first = graph->outputs.count;
  while (first > 0 && graph->outputs.items[first - 1].into_input >= 0) first--;
  PyObject *positions = PyList_New(graph->outputs.count - first);
  for (uint32_t i = first; positions && i < graph->outputs.count; i++) {
    positions =
        list_fill(positions, i - first, PyLong_FromLong(graph->outputs.items[i].into_input));
  }
  return positions;
}

static PyObject *make_result(Copy *copy) {
  const Graph *graph = copy->from;
  Arena *arena = &copy->arena;
  bool is_allocated =
      copy->to && copy->values &&
      (copy->is_live = ARENA_NEW(arena, bool, graph->nodes.count + 1)) &&
      (copy->is_used = ARENA_NEW(arena, bool, graph->values.count + 1)) &&
      (copy->is_mentioned = ARENA_NEW(arena, bool, graph->sizes->symbol_count + 1)) &&
      (copy->trusted = ARENA_NEW(arena, int64_t, graph->sizes->symbol_count + 1)) &&
      (copy->symbols = ARENA_NEW(arena, Size, graph->sizes->symbol_count + 1));
  if (!is_allocated) return PyErr_NoMemory();
  find_live_nodes(copy);
  find_trusted_sizes(copy);
  PyObject *symbols = copy_symbols(copy);
  copy_nodes(copy, true);
  copy_nodes(copy, false);
  PyObject *inputs = symbols ? copy_inputs_and_outputs(copy) : NULL;
  Error error;
  if (inputs && (graph_status(copy->to, &error) || graph_verify(copy->to, &error))) {
    tracer_refuse(copy->tracer, "internal", "Export made a malformed graph: %s", error.message);
    Py_CLEAR(inputs);
  }
  return Py_BuildValue("NNNN", inputs ? report_graph(copy->to) : NULL, inputs, symbols,
                       inputs ? list_written_inputs(copy->to) : NULL);
}

static bool add_outputs(Tracer *tracer, PyObject *outputs) {
  if (!PyList_Check(outputs)) return PyErr_Format(PyExc_TypeError, "expected a list of tensors");
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(outputs); i++) {
    PyObject *tensor = PyList_GET_ITEM(outputs, i);
    if (!bridge_is_tensor(tensor)) return PyErr_Format(PyExc_TypeError, "expected only tensors");
    Shadow *shadow = shadow_of(tracer, tensor);
    ValueId value = shadow ? shadow_read(shadow) : NO_VALUE;
    if (value == NO_VALUE) return false;
    graph_add_output(tracer->graph, value, -1);
  }
  for (uint32_t i = 0; i < tracer->inputs.count; i++) {
    const Shadow *input = tracer->inputs.items[i].shadow;
    if (input->version > 0) graph_add_output(tracer->graph, input->value, (int32_t)i);
  }
  return tracer_is_sound(tracer);
}

PyObject *tracer_finish(Tracer *tracer, PyObject *outputs) {
  if (!tracer_is_sound(tracer) || !add_outputs(tracer, outputs)) return NULL;
  Copy copy = {tracer, tracer->graph, graph_create(),
               .values = graph_create_value_map(tracer->graph)};
  PyObject *result = make_result(&copy);
  graph_destroy(copy.to);
  memory_free(copy.values);
  arena_release(&copy.arena);
  return result;
}
