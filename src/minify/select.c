/* Builds the candidate that keeps some of the best specimen's operators. */
#include "minify/search.h"

typedef struct Usage {
  bool by_kept, by_dropped, as_output;
} Usage;

typedef struct Selector {
  Search *search;
  const Selection *selection;
  const Graph *from;
  Graph *graph;
  bool *is_kept;  /* by origin */
  Usage *usages;  /* by value of `from` */
  ValueId *map;   /* likewise */
  ValueId *cuts;  /* the results that become inputs, in order */
  Datum *results; /* their real values */
  uint32_t cut_count;
} Selector;

void minify_set_sizes(Graph *graph, ValueId value, int rank, const int64_t *sizes) {
  Type *type = &graph->values.items[value].type;
  Size *numbers = ARENA_NEW(&graph->arena, Size, 2 * (size_t)rank + 1);
  if (!numbers) {
    graph->status = error_no_memory(&graph->error);
    return;
  }
  const Size *before = type->rank == rank ? type->strides : NULL;
  for (int d = 0; d < rank; d++) {
    int64_t stride = 1;
    for (int other = 0; other < rank; other++) {
      bool has_order = before && before[other].hint != before[d].hint;
      bool is_inner = has_order ? before[other].hint < before[d].hint : other > d;
      if (is_inner && sizes[other] > 1) stride *= sizes[other];
    }
    numbers[d] = size_constant(sizes[d]);
    numbers[rank + d] = size_constant(stride);
  }
  type->rank = rank;
  type->sizes = numbers;
  type->strides = numbers + rank;
}

/* Gives a value the strides that an input or an output needs, if it lacks them. */
static void make_storable(Graph *graph, ValueId value) {
  if (value == NO_VALUE) return;
  const Type *type = graph_type(graph, value);
  if (type->strides && !type_overlaps_itself(type)) return;
  int64_t sizes[MAX_RANK];
  for (int d = 0; d < type->rank; d++) sizes[d] = type->sizes[d].hint;
  minify_set_sizes(graph, value, type->rank, sizes);
}

static bool keeps(const Selector *selector, const Node *node) {
  return node->op != OP_INPUT && selector->is_kept[node->origin];
}

static bool is_bypassed(const Selector *selector, ValueId value) {
  return selector->selection->bypasses && value == selector->selection->bypassed;
}

static ValueId resolve(const Selector *selector, ValueId value) {
  return is_bypassed(selector, value) ? selector->selection->substitute : value;
}

static void note_kept_reader(ValueId value, void *context) {
  Selector *selector = context;
  selector->usages[resolve(selector, value)].by_kept = true;
}

static void note_dropped_reader(ValueId value, void *context) {
  ((Selector *)context)->usages[value].by_dropped = true;
}

/* Whether a value can be an output: no value gets out of a body but through its owner. */
static bool is_visible(const Selector *selector, ValueId value) {
  const Node *node = graph_producer(selector->from, value);
  const NodeId *owners = selector->search->options->owners;
  if (node->op == OP_INPUT) return true;
  for (NodeId at = node->origin; owners && owners[at] != NO_NODE; at = owners[at]) {
    if (selector->is_kept[owners[at]]) return false;
  }
  return keeps(selector, node);
}

static bool has_use(const Selector *selector, const Node *node) {
  for (int i = 0; i < node->result_count; i++) {
    const Usage *usage = &selector->usages[node->first_result + i];
    if (usage->by_kept || usage->as_output) return true;
  }
  return false;
}

/* Decides which of the old outputs stay. */
static void note_outputs(Selector *selector, bool *stays) {
  const Graph *from = selector->from;
  const bool *dropped = selector->selection->dropped_outputs;
  for (int is_second_pass = 0; is_second_pass < 2; is_second_pass++) {
    for (uint32_t i = 0; i < from->outputs.count; i++) {
      Output output = from->outputs.items[i];
      ValueId value = resolve(selector, output.value);
      const Node *node = graph_producer(from, value);
      bool is_last_use = is_second_pass && node->op != OP_INPUT && !has_use(selector, node);
      if (!is_visible(selector, value) || (dropped && dropped[i] && !is_last_use)) continue;
      stays[i] = selector->usages[value].as_output = true;
      if (output.into_input >= 0 && !(dropped && dropped[i])) {
        selector->usages[from->inputs.items[output.into_input]].by_kept = true;
      }
    }
  }
}

static void add_nodes(Selector *selector) {
  const Graph *from = selector->from;
  for (NodeId id = 0; (uint32_t)id < from->nodes.count; id++) {
    const Node *node = &from->nodes.items[id];
    if (keeps(selector, node) || (node->op == OP_INPUT && has_use(selector, node))) {
      graph_copy_node(selector->graph, from, id, selector->map);
      continue;
    }
    selector->graph->origin = node->origin;
    for (ValueId value = node->first_result; value < node->first_result + node->result_count;
         value++) {
      if (is_bypassed(selector, value)) {
        selector->map[value] = selector->map[selector->selection->substitute];
      } else if (selector->usages[value].by_kept) {
        selector->map[value] = graph_add_input(selector->graph, *graph_type(from, value));
        make_storable(selector->graph, selector->map[value]);
        selector->cuts[selector->cut_count++] = value;
      }
    }
  }
}

static void add_output(Graph *graph, ValueId value, int32_t into_input) {
  make_storable(graph, value);
  graph_add_output(graph, value, into_input);
}

static int32_t position_of_input(const Graph *graph, ValueId value) {
  for (uint32_t i = 0; i < graph->inputs.count; i++) {
    if (graph->inputs.items[i] == value) return (int32_t)i;
  }
  return -1;
}

static void add_outputs(Selector *selector, const bool *stays) {
  const Graph *from = selector->from;
  const Selection *selection = selector->selection;
  for (uint32_t i = 0; i < from->outputs.count; i++) {
    Output output = from->outputs.items[i];
    if (!stays[i]) continue;
    bool writes =
        output.into_input >= 0 && !(selection->dropped_outputs && selection->dropped_outputs[i]);
    ValueId written = writes ? selector->map[from->inputs.items[output.into_input]] : NO_VALUE;
    add_output(selector->graph, selector->map[output.value],
               writes ? position_of_input(selector->graph, written) : -1);
  }
  for (ValueId value = 0; (uint32_t)value < from->values.count; value++) {
    Usage usage = selector->usages[value];
    if (!usage.by_dropped || usage.as_output || (usage.by_kept && selection->hides)) continue;
    if (keeps(selector, graph_producer(from, value)) && is_visible(selector, value)) {
      add_output(selector->graph, selector->map[value], -1);
    }
  }
}

/* Runs the best specimen as far as the last cut. Values are computed again rather than stored,
 * since all of a model's activations may not fit in memory. */
static bool compute_cuts(Selector *selector) {
  if (selector->cut_count == 0) return true;
  Search *search = selector->search;
  const Graph *from = selector->from;
  Graph *probe = graph_create_derived(from);
  ValueId *map = graph_create_value_map(from);
  bool is_computed = search_allocated(search, probe && map);
  if (is_computed) {
    NodeId last = from->values.items[selector->cuts[selector->cut_count - 1]].producer;
    for (NodeId node = 0; node <= last; node++) graph_copy_node(probe, from, node, map);
    for (uint32_t i = 0; i < selector->cut_count; i++)
      add_output(probe, map[selector->cuts[i]], -1);
    const Oracle *oracle = search->oracle;
    is_computed =
        search_accepts(search, graph_status(probe, search->error)) &&
        search_accepts(search, oracle->run(oracle->context, probe, search->best->inputs.items,
                                           selector->results, search->error));
  }
  memory_free(map);
  graph_destroy(probe);
  return is_computed;
}

static void add_data(Selector *selector, Specimen *specimen) {
  Search *search = selector->search;
  const Graph *from = selector->from;
  uint32_t input = 0;
  uint32_t cut = 0;
  for (ValueId value = 0; (uint32_t)value < from->values.count; value++) {
    const Node *node = graph_producer(from, value);
    if (node->op == OP_INPUT) {
      if (has_use(selector, node)) specimen_share_datum(search, specimen, search->best, input);
      input++;
    } else if (cut < selector->cut_count && selector->cuts[cut] == value) {
      Datum datum = selector->results[cut++];
      uint64_t history = hash_combine(hash_combine(search->revision + 1, (uint64_t)node->origin),
                                      (uint64_t)(value - node->first_result));
      specimen_add_datum(search, specimen, datum,
                         search_lineage(search, datum, graph_type(from, value), history));
    }
  }
}

static bool fill(Selector *selector, Specimen *specimen, Arena *scratch) {
  const Graph *from = selector->from;
  size_t value_count = from->values.count + 1;
  selector->is_kept = ARENA_NEW(scratch, bool, selector->search->given->nodes.count + 1);
  selector->usages = ARENA_NEW(scratch, Usage, value_count);
  selector->cuts = ARENA_NEW(scratch, ValueId, value_count);
  selector->results = ARENA_NEW(scratch, Datum, value_count);
  bool *stays = ARENA_NEW(scratch, bool, from->outputs.count + 1);
  if (!search_allocated(selector->search, selector->map && selector->is_kept && selector->usages &&
                                              selector->cuts && selector->results && stays)) {
    return false;
  }
  for (uint32_t i = 0; i < selector->selection->kept_count; i++) {
    selector->is_kept[selector->selection->kept[i]] = true;
  }
  for (uint32_t i = 0; i < from->nodes.count; i++) {
    const Node *node = &from->nodes.items[i];
    node_visit_operands(node, keeps(selector, node) ? note_kept_reader : note_dropped_reader,
                        selector);
  }
  note_outputs(selector, stays);
  add_nodes(selector);
  add_outputs(selector, stays);
  if (!compute_cuts(selector)) return false;
  add_data(selector, specimen);
  return true;
}

Specimen *select_part(Search *search, const Selection *selection) {
  Specimen *specimen = selection->kept_count > 0 ? specimen_create(search) : NULL;
  if (!specimen) return NULL;
  Selector selector = {.search = search,
                       .selection = selection,
                       .from = search->best->graph,
                       .graph = specimen->graph,
                       .map = graph_create_value_map(search->best->graph)};
  Arena scratch = {0};
  if (!fill(&selector, specimen, &scratch)) {
    specimen_release(search, specimen);
    specimen = NULL;
  }
  arena_release(&scratch);
  memory_free(selector.map);
  return specimen;
}
