/* Puts candidates to the oracle, each at most once, and keeps the best. */
#include "minify/search.h"

#include <inttypes.h>

#include "base/clock.h"

enum { MOST_DIGESTED_ELEMENTS = 1 << 16 };

bool search_is_over(Search *search) {
  search->is_out_of_time |= search->best && clock_now() >= search->deadline;
  return search->is_out_of_time || search->status != STATUS_OK;
}

bool search_accepts(Search *search, Status status) {
  if (status != STATUS_INVALID && search->status == STATUS_OK) search->status = status;
  return status == STATUS_OK;
}

/* Specimens. */

Specimen *specimen_create(Search *search) {
  if (search_is_over(search)) return NULL;
  Specimen *specimen = memory_allocate(sizeof *specimen);
  if (specimen)
    *specimen = (Specimen){.graph = graph_create_derived(search->given), .references = 1};
  if (search_allocated(search, specimen && specimen->graph)) return specimen;
  memory_free(specimen);
  return NULL;
}

void specimen_release(const Search *search, Specimen *specimen) {
  if (!specimen || --specimen->references > 0) return;
  for (uint32_t i = 0; i < specimen->inputs.count; i++) {
    search->oracle->release(specimen->inputs.items[i]);
  }
  ARRAY_RELEASE(&specimen->inputs);
  ARRAY_RELEASE(&specimen->lineages);
  graph_destroy(specimen->graph);
  memory_free(specimen);
}

bool specimen_add_datum(Search *search, Specimen *specimen, Datum datum, Lineage lineage) {
  if (ARRAY_PUSH(&specimen->lineages, lineage) && ARRAY_PUSH(&specimen->inputs, datum)) return true;
  search->oracle->release(datum);
  return search_allocated(search, false);
}

bool specimen_share_datum(Search *search, Specimen *specimen, const Specimen *from,
                          uint32_t input) {
  search->oracle->retain(from->inputs.items[input]);
  return specimen_add_datum(search, specimen, from->inputs.items[input],
                            from->lineages.items[input]);
}

Lineage search_lineage(Search *search, Datum datum, const Type *type, uint64_t history) {
  const Oracle *oracle = search->oracle;
  Lineage lineage = {history, FILLER_KEPT};
  if (search->status == STATUS_OK && type_element_count(type) <= MOST_DIGESTED_ELEMENTS) {
    search->status = oracle->digest(oracle->context, datum, &lineage.digest, search->error);
  }
  return lineage;
}

/* Keys. A node's origin says all about it but its operands and its integers. */

static uint64_t hash_arguments(uint64_t hash, const Argument *arguments, uint32_t count) {
  for (uint32_t i = 0; i < count; i++) {
    const Argument *argument = &arguments[i];
    switch (argument->kind) {
    case ARGUMENT_VALUE: hash = hash_combine(hash, (uint64_t)argument->value); break;
    case ARGUMENT_INTEGER: hash = hash_combine(hash, (uint64_t)argument->integer.hint); break;
    case ARGUMENT_LIST: hash = hash_arguments(hash, argument->items, argument->count); break;
    default: break;
    }
  }
  return hash;
}

static uint64_t key_of(const Specimen *specimen) {
  const Graph *graph = specimen->graph;
  uint64_t hash = 0;
  for (uint32_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = &graph->nodes.items[i];
    hash = hash_combine(hash, (uint64_t)(node->op == OP_INPUT ? NO_NODE : node->origin));
    hash = hash_arguments(hash, node->arguments, (uint32_t)node->argument_count);
  }
  for (uint32_t i = 0; i < graph->values.count; i++) {
    const Type *type = graph_type(graph, (ValueId)i);
    hash = hash_combine(hash, type->dtype);
    for (int d = 0; d < type->rank; d++) hash = hash_combine(hash, (uint64_t)type->sizes[d].hint);
  }
  for (uint32_t i = 0; i < specimen->lineages.count; i++) {
    hash = hash_combine(hash, specimen->lineages.items[i].digest);
  }
  return hash_bytes(hash, graph->outputs.items, graph->outputs.count * sizeof(Output));
}

/* Queries. */

static bool is_whole(Search *search, Specimen *candidate) {
  return candidate && search->status == STATUS_OK &&
         search_accepts(search, graph_status(candidate->graph, search->error));
}

static void note_progress(Search *search, Move move) {
  const Graph *graph = search->best->graph;
  MinifyProgress *progress = search->progress;
  *progress = (MinifyProgress){.strategy = move.strategy,
                               .granularity = move.granularity,
                               .operator_count = (int)(graph->nodes.count - graph->inputs.count),
                               .input_count = (int)graph->inputs.count,
                               .query_count = progress->query_count};
  for (uint32_t i = 0; i < graph->inputs.count; i++) {
    progress->element_count += type_element_count(graph_type(graph, graph->inputs.items[i]));
  }
}

void search_adopt(Search *search, Specimen *candidate, Move move) {
  if (is_whole(search, candidate)) candidate->key = key_of(candidate);
  if (!is_whole(search, candidate) ||
      !search_allocated(search, map_put(&search->asked, candidate->key, 0))) {
    specimen_release(search, candidate);
    return;
  }
  if (!search->best) search->deadline = clock_now() + search->options->seconds;
  specimen_release(search, search->best);
  search->best = candidate;
  search->gain_count++;
  search->revision += move.changes_values;
  note_progress(search, move);
  const Oracle *oracle = search->oracle;
  search->status = oracle->checkpoint(oracle->context, candidate->graph, candidate->inputs.items,
                                      search->progress, search->error);
}

static bool is_fit(Search *search, Specimen *candidate, Move move) {
  const Oracle *oracle = search->oracle;
  if (!is_whole(search, candidate)) return false;
  if (candidate->graph->nodes.count == candidate->graph->inputs.count) return false;
  /* A loop that has lost a node of its body may never end. */
  if (!move.changes_values && !search->options->owners) return true;
  Status status =
      oracle->infer(oracle->context, candidate->graph, candidate->inputs.items, search->error);
  return search_accepts(search, status) && is_whole(search, candidate);
}

static bool ask(Search *search, const Specimen *candidate) {
  const Oracle *oracle = search->oracle;
  if (search_is_over(search) || map_find(&search->asked, candidate->key)) return false;
  if (!search_allocated(search, map_put(&search->asked, candidate->key, 0))) return false;
  bool fails = false;
  search->progress->query_count++;
  search->status = oracle->fails(oracle->context, candidate->graph, candidate->inputs.items, &fails,
                                 search->error);
  return fails && search->status == STATUS_OK;
}

bool search_submit(Search *search, Specimen *candidate, Move move) {
  bool is_best = false;
  if (is_fit(search, candidate, move)) {
    candidate->key = key_of(candidate);
    is_best = candidate->key == search->best->key;
    search->fit_count += !is_best;
    if (ask(search, candidate)) {
      search_adopt(search, candidate, move);
      return true;
    }
  }
  specimen_release(search, candidate);
  return is_best;
}

int64_t search_least(int64_t passing, int64_t failing, bool gallops,
                     bool (*fails)(int64_t number, void *context), void *context) {
  int64_t start = passing;
  for (int64_t step = 1; gallops && start + step < failing; step *= 2) {
    if (fails(start + step, context)) {
      failing = start + step;
    } else {
      passing = start + step;
    }
  }
  while (failing - passing > 1) {
    int64_t middle = passing + (failing - passing) / 2;
    if (fails(middle, context)) {
      failing = middle;
    } else {
      passing = middle;
    }
  }
  return failing;
}

void minify_print_progress(const MinifyProgress *progress, Text *text) {
  text_append(text,
              "%s, granularity %" PRId64 ": %d operators, %d inputs of %" PRId64
              " elements, %d queries",
              progress->strategy, progress->granularity, progress->operator_count,
              progress->input_count, progress->element_count, progress->query_count);
}
