/* Orders the strategies. Operators go first, because each query after that is cheap. Every gain
 * leaves fewer operators, outputs or elements, or a simpler filler, so the rounds end; the last one
 * gains nothing, which is what makes the result 1-minimal. */
#include "minify/search.h"

static Specimen *copy_given(Search *search, const Datum *inputs) {
  const Graph *given = search->given;
  Specimen *specimen = specimen_create(search);
  ValueId *map = graph_create_value_map(given);
  if (specimen && search_allocated(search, map)) {
    Graph *graph = specimen->graph;
    for (NodeId node = 0; (uint32_t)node < given->nodes.count; node++) {
      if (graph_copy_node(graph, given, node, map) != NO_NODE)
        graph->nodes.items[node].origin = node;
    }
    for (uint32_t i = 0; i < given->outputs.count; i++) {
      graph_add_output(graph, given->outputs.items[i].value, given->outputs.items[i].into_input);
    }
    for (uint32_t i = 0; i < given->inputs.count; i++) {
      Lineage lineage =
          search_lineage(search, inputs[i], graph_type(given, given->inputs.items[i]), i);
      search->oracle->retain(inputs[i]);
      specimen_add_datum(search, specimen, inputs[i], lineage);
    }
  }
  memory_free(map);
  return specimen;
}

static Status confirm(Search *search, const Specimen *specimen) {
  const Oracle *oracle = search->oracle;
  bool fails = false;
  TRY(graph_status(specimen->graph, search->error));
  search->progress->query_count++;
  TRY(oracle->fails(oracle->context, specimen->graph, specimen->inputs.items, &fails,
                    search->error));
  if (fails) return STATUS_OK;
  return error_set(search->error, STATUS_INVALID, "the graph does not fail to begin with");
}

static void shrink(Search *search) {
  shrink_by_search(search);
  int gains_before;
  do {
    shrink_by_removal(search);
    gains_before = search->gain_count;
    shrink_outputs(search);
    shrink_sizes(search);
    shrink_values(search);
  } while (search->gain_count > gains_before);
}

Status minify(const Graph *graph, const Datum *inputs, const Oracle *oracle,
              const MinifyOptions *options, MinifyProgress *progress, Error *error) {
  *progress = (MinifyProgress){.strategy = "start"};
  Search search = {
      .given = graph, .oracle = oracle, .options = options, .error = error, .progress = progress};
  Specimen *first = copy_given(&search, inputs);
  if (first && search.status == STATUS_OK && options->confirms)
    search.status = confirm(&search, first);
  search_adopt(&search, first, (Move){"start", graph->nodes.count - graph->inputs.count, false});
  if (search.best) shrink(&search);
  progress->is_minimal = search.status == STATUS_OK && !search.is_out_of_time;
  specimen_release(&search, search.best);
  map_release(&search.asked);
  return search.status;
}
