/* The strategies that make the inputs smaller and their elements simpler.
 *
 * No rule says how an operator's sizes are tied, so the ties are guessed: equal extents belong
 * together, and so may an integer argument that equals one, or an extent that is a multiple of one.
 * A wrong guess gives a graph that does not run, which costs no query. */
#include "minify/search.h"

enum { EVERY = -1 };

typedef enum Reach {
  REACH_ARGUMENTS, /* sizes, and the integer arguments that equal one */
  REACH_SIZES,
  REACH_PRODUCTS,  /* as the first, and its products with other extents shrink in proportion */
  REACH_MULTIPLES, /* likewise all of its multiples */
  REACH_COUNT
} Reach;

typedef struct Change {
  Search *search;
  Specimen *base;
  int64_t extent; /* which shrinks, or EVERY; 0 for none */
  int64_t target; /* what it shrinks to */
  int32_t input;  /* the only one that changes, or EVERY */
  int dimension;  /* of that input, the only one that changes, or EVERY */
  Reach reach;
  bool from_end;
  bool zeroes_indices; /* which may point past a tensor that shrank */
  Filler filler;
} Change;

static bool has_extent(const Graph *graph, int64_t extent) {
  for (uint32_t value = 0; value < graph->values.count; value++) {
    const Type *type = graph_type(graph, (ValueId)value);
    for (int d = 0; d < type->rank; d++) {
      if (type->sizes[d].hint == extent) return true;
    }
  }
  return false;
}

static int64_t shrunk(const Change *change, int64_t extent) {
  if (change->extent == 0 || extent <= change->target) return extent;
  if (change->extent == EVERY || extent == change->extent) return change->target;
  if (change->reach < REACH_PRODUCTS || extent % change->extent != 0) return extent;
  int64_t factor = extent / change->extent;
  bool follows = change->reach == REACH_MULTIPLES || has_extent(change->base->graph, factor);
  return follows ? factor * change->target : extent;
}

/* The arguments are the candidate's own copies. */
static void shrink_arguments(const Change *change, const Argument *arguments, uint32_t count) {
  for (uint32_t i = 0; i < count; i++) {
    Argument *argument = (Argument *)&arguments[i];
    if (argument->kind == ARGUMENT_LIST) shrink_arguments(change, argument->items, argument->count);
    if (argument->kind != ARGUMENT_INTEGER) continue;
    int64_t smaller = shrunk(change, argument->integer.hint);
    if (smaller != argument->integer.hint &&
        has_extent(change->base->graph, argument->integer.hint)) {
      argument->integer = size_constant(smaller);
    }
  }
}

/* Returns whether any size changed. */
static bool shrink_type(const Change *change, Graph *graph, ValueId value) {
  const Type *type = graph_type(graph, value);
  int64_t sizes[MAX_RANK];
  bool has_changed = false;
  for (int d = 0; d < type->rank; d++) {
    sizes[d] = type->sizes[d].hint;
    if (change->dimension == EVERY || change->dimension == d) sizes[d] = shrunk(change, sizes[d]);
    has_changed |= sizes[d] != type->sizes[d].hint;
  }
  if (has_changed) minify_set_sizes(graph, value, type->rank, sizes);
  return has_changed;
}

static bool copy_graph(const Change *change, Graph *graph) {
  const Graph *from = change->base->graph;
  ValueId *map = graph_create_value_map(from);
  if (!search_allocated(change->search, map)) return false;
  for (uint32_t i = 0; i < from->nodes.count; i++) graph_copy_node(graph, from, (NodeId)i, map);
  memory_free(map);
  for (uint32_t i = 0; i < from->outputs.count; i++) {
    graph_add_output(graph, from->outputs.items[i].value, from->outputs.items[i].into_input);
  }
  if (!search_accepts(change->search, graph_status(graph, change->search->error))) return false;
  for (uint32_t i = 0; change->input == EVERY && i < graph->nodes.count; i++) {
    const Node *node = &graph->nodes.items[i];
    if (node->op == OP_INPUT) continue;
    if (change->reach != REACH_SIZES)
      shrink_arguments(change, node->arguments, (uint32_t)node->argument_count);
    for (int r = 0; r < node->result_count; r++) shrink_type(change, graph, node->first_result + r);
  }
  return true;
}

static Filler filler_for(const Change *change, const Type *type, Filler now) {
  DTypeCategory category = dtype_category(type->dtype);
  if (change->zeroes_indices && category == DTYPE_INTEGRAL) return FILLER_ZEROS;
  if (change->filler == FILLER_ROUNDED && category != DTYPE_FLOATING) return now;
  return change->filler > now ? change->filler : now;
}

static bool add_input(const Change *change, Specimen *candidate, uint32_t input) {
  Search *search = change->search;
  const Oracle *oracle = search->oracle;
  ValueId value = candidate->graph->inputs.items[input];
  const Type *type = graph_type(candidate->graph, value);
  Lineage before = change->base->lineages.items[input];
  Derivation how = {type, change->from_end, filler_for(change, type, before.filler)};
  bool is_chosen = !type->is_number && (change->input == EVERY || change->input == (int32_t)input);
  bool is_smaller = is_chosen && shrink_type(change, candidate->graph, value);
  if (!is_smaller && (!is_chosen || how.filler == before.filler)) {
    return specimen_share_datum(search, candidate, change->base, input);
  }
  Datum datum;
  if (!search_accepts(search, oracle->derive(oracle->context, change->base->inputs.items[input],
                                             &how, &datum, search->error))) {
    return false;
  }
  uint64_t history = how.filler >= FILLER_ZEROS ? 0 : hash_combine(before.digest, how.from_end);
  Lineage lineage = search_lineage(search, datum, type, hash_combine(history, how.filler));
  lineage.filler = how.filler;
  return specimen_add_datum(search, candidate, datum, lineage);
}

static bool try_change(const Change *change, const char *strategy, int64_t granularity) {
  Search *search = change->search;
  Specimen *candidate = specimen_create(search);
  bool is_built = candidate && copy_graph(change, candidate->graph);
  for (uint32_t i = 0; is_built && i < change->base->inputs.count; i++) {
    is_built = add_input(change, candidate, i);
  }
  if (is_built) return search_submit(search, candidate, (Move){strategy, granularity, true});
  specimen_release(search, candidate);
  return false;
}

/* Sizes. */

/* Asks about the first guess at the ties that runs. */
static bool fails_at_extent(int64_t target, void *context) {
  Change *change = context;
  Search *search = change->search;
  change->target = target;
  for (int guess = 0; guess < 2 * REACH_COUNT; guess++) {
    change->reach = (Reach)(guess % REACH_COUNT);
    change->zeroes_indices = guess >= REACH_COUNT;
    int fit_count = search->fit_count;
    int gain_count = search->gain_count;
    if (try_change(change, "shrink sizes", target) && search->gain_count > gain_count) return true;
    if (search->fit_count > fit_count || change->input != EVERY) break;
  }
  return false;
}

/* Every trial starts from the same specimen, where the extent is still distinct from the others. */
static int64_t shrink_extent(Change change, int64_t failing) {
  change.base = change.search->best;
  change.base->references++;
  int64_t least = search_least(0, failing, true, fails_at_extent, &change);
  specimen_release(change.search, change.base);
  return least;
}

/* An element that matters is last once the end is cut off, and alone once the start is too. */
static void shrink_from_both_ends(Change change) {
  change.extent = shrink_extent(change, change.extent);
  change.from_end = true;
  shrink_extent(change, change.extent);
}

/* The greatest extent of any value that is less than `limit`, or 0. */
static int64_t extent_below(const Graph *graph, int64_t limit) {
  int64_t greatest = 0;
  for (uint32_t value = 0; value < graph->values.count; value++) {
    const Type *type = graph_type(graph, (ValueId)value);
    for (int d = 0; d < type->rank; d++) {
      int64_t extent = type->sizes[d].hint;
      if (extent < limit && extent > greatest) greatest = extent;
    }
  }
  return greatest;
}

void shrink_sizes(Search *search) {
  Change change = {.search = search, .extent = EVERY, .input = EVERY, .dimension = EVERY};
  int64_t greatest = extent_below(search->best->graph, INT64_MAX);
  shrink_extent(change, greatest < 3 ? greatest : 3);
  change.extent = INT64_MAX;
  while ((change.extent = extent_below(search->best->graph, change.extent)) > 1) {
    shrink_from_both_ends(change);
  }
  /* Two extents may be equal by chance. */
  for (change.input = 0; (uint32_t)change.input < search->best->inputs.count; change.input++) {
    ValueId value = search->best->graph->inputs.items[change.input];
    int rank = graph_type(search->best->graph, value)->rank;
    for (change.dimension = 0; change.dimension < rank; change.dimension++) {
      change.extent = graph_type(search->best->graph, value)->sizes[change.dimension].hint;
      if (change.extent > 1) shrink_from_both_ends(change);
    }
  }
}

/* Values. */

static bool fill_inputs(Search *search, int32_t input, Filler least_simple) {
  Change change = {.search = search, .input = input, .dimension = EVERY};
  int64_t count = input == EVERY ? search->best->inputs.count : 1;
  for (change.filler = FILLER_ONES; change.filler >= least_simple; change.filler--) {
    change.base = search->best;
    if (try_change(&change, "simplify values", count)) return true;
  }
  return false;
}

void shrink_values(Search *search) {
  if (fill_inputs(search, EVERY, FILLER_ZEROS)) return;
  for (uint32_t i = 0; i < search->best->inputs.count; i++) {
    fill_inputs(search, (int32_t)i, FILLER_ROUNDED);
  }
}
