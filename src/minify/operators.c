/* The strategies that remove operators and outputs.
 *
 * Most failures need one operator or a few neighbours, and survive whatever else is kept.
 * `shrink_by_search` counts on that, and finds k of n operators in about k log n queries.
 * `shrink_by_removal` counts on nothing: it is delta debugging, down to single operators. */
#include <stdlib.h>
#include <string.h>

#include "minify/search.h"

/* Operators by origin, which names them across gains. */
typedef struct Roster {
  Search *search;
  NodeId *origins;
  uint32_t count;
  const char *strategy;
} Roster;

static void list_operators(Roster *roster) {
  const Graph *graph = roster->search->best->graph;
  roster->count = 0;
  for (uint32_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = &graph->nodes.items[i];
    if (node->op != OP_INPUT) roster->origins[roster->count++] = node->origin;
  }
}

/* Empty if memory runs out. */
static Roster roster_create(Search *search) {
  Roster roster = {.search = search};
  roster.origins = memory_allocate(search->best->graph->nodes.count * sizeof(NodeId) + 1);
  if (search_allocated(search, roster.origins)) list_operators(&roster);
  return roster;
}

static bool try_selection(Search *search, const char *strategy, Selection selection) {
  int64_t removed = search->progress->operator_count - (int64_t)selection.kept_count;
  Move move = {strategy, removed, selection.bypasses};
  return search_submit(search, select_part(search, &selection), move);
}

static bool try_keeping(Search *search, const char *strategy, const NodeId *kept, uint32_t count) {
  return try_selection(search, strategy, (Selection){.kept = kept, .kept_count = count});
}

static bool fails_with_first(int64_t count, void *context) {
  const Roster *roster = context;
  return try_keeping(roster->search, roster->strategy, roster->origins, (uint32_t)count);
}

/* Searching. */

static void mark_live(ValueId value, void *is_live) { ((bool *)is_live)[value] = true; }

static void remove_dead_code(Roster *roster) {
  Search *search = roster->search;
  const Graph *graph = search->best->graph;
  bool *is_live = memory_allocate(graph->values.count + 1);
  if (!search_allocated(search, is_live)) return;
  for (uint32_t i = 0; i < graph->outputs.count; i++) is_live[graph->outputs.items[i].value] = true;
  uint32_t live_count = 0;
  for (uint32_t i = graph->nodes.count; i-- > 0;) {
    const Node *node = &graph->nodes.items[i];
    if (node->op == OP_INPUT) continue;
    if (!memchr(is_live + node->first_result, true, (size_t)node->result_count)) continue;
    node_visit_operands(node, mark_live, is_live);
    roster->origins[live_count++] = node->origin;
  }
  memory_free(is_live);
  /* A query on a graph this large must promise as much as one on a half. */
  if (live_count <= roster->count / 2)
    try_keeping(search, "remove dead code", roster->origins, live_count);
  list_operators(roster);
}

static uint64_t kind_of(const Graph *graph, const Node *node) {
  uint64_t hash = node->target ? hash_bytes(0, node->target, strlen(node->target)) : node->op;
  for (int i = 0; i < node->result_count; i++) {
    const Type *type = graph_type(graph, node->first_result + i);
    hash = hash_combine(hash_combine(hash, type->dtype), (uint64_t)type->rank);
  }
  return hash;
}

/* A model repeats its layers, and a fault in one operator mostly shows in its first use. */
static void remove_repeats(Roster *roster) {
  Search *search = roster->search;
  const Graph *graph = search->best->graph;
  Map seen = {0};
  uint32_t count = 0;
  for (uint32_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = &graph->nodes.items[i];
    if (node->op == OP_INPUT || map_find(&seen, kind_of(graph, node))) continue;
    search_allocated(search, map_put(&seen, kind_of(graph, node), 0));
    roster->origins[count++] = node->origin;
  }
  map_release(&seen);
  if (count <= roster->count / 4) try_keeping(search, "remove repeats", roster->origins, count);
  list_operators(roster);
}

/* Ends with one operator, or where neither half fails alone. */
static void halve(Roster *roster) {
  while (roster->count > 1) {
    uint32_t half = roster->count / 2;
    if (!try_keeping(roster->search, "truncate suffix", roster->origins, half) &&
        !try_keeping(roster->search, "replace prefix", roster->origins + half,
                     roster->count - half)) {
      return;
    }
    list_operators(roster);
  }
}

typedef struct Neighbour {
  NodeId origin;
  uint32_t distance;
} Neighbour;

typedef struct Relaxation {
  const Graph *graph;
  uint32_t *distances; /* by node */
  NodeId reader;
  bool has_changed;
} Relaxation;

static void relax(ValueId operand, void *context) {
  Relaxation *state = context;
  uint32_t *producer = &state->distances[state->graph->values.items[operand].producer];
  uint32_t *reader = &state->distances[state->reader];
  uint32_t *farther = *producer > *reader ? producer : reader;
  uint32_t nearer = *producer > *reader ? *reader : *producer;
  if (*farther <= nearer + 1) return;
  *farther = nearer + 1;
  state->has_changed = true;
}

static int compare_neighbours(const void *left, const void *right) {
  const Neighbour *a = left;
  const Neighbour *b = right;
  if (a->distance != b->distance) return a->distance < b->distance ? -1 : 1;
  return b->origin - a->origin;
}

static bool is_among(NodeId origin, const NodeId *origins, uint32_t count) {
  for (uint32_t i = 0; i < count; i++) {
    if (origins[i] == origin) return true;
  }
  return false;
}

/* Lists the best graph's operators by how many edges, either way, part them from the roster's
 * first `needed`. */
static void order_by_distance(Roster *roster, uint32_t needed) {
  const Graph *graph = roster->search->best->graph;
  uint32_t count = graph->nodes.count;
  Relaxation state = {graph, memory_allocate(count * sizeof(uint32_t)), 0, true};
  Neighbour *neighbours = memory_allocate(count * sizeof *neighbours);
  if (search_allocated(roster->search, state.distances && neighbours)) {
    for (uint32_t i = 0; i < count; i++) {
      const Node *node = &graph->nodes.items[i];
      bool is_needed = node->op != OP_INPUT && is_among(node->origin, roster->origins, needed);
      state.distances[i] = is_needed ? 0 : count;
    }
    while (state.has_changed) {
      state.has_changed = false;
      for (uint32_t step = 0; step < 2 * count; step++) {
        state.reader = (NodeId)(step < count ? count - 1 - step : step - count);
        node_visit_operands(&graph->nodes.items[state.reader], relax, &state);
      }
    }
    roster->count = 0;
    for (uint32_t i = 0; i < count; i++) {
      const Node *node = &graph->nodes.items[i];
      if (node->op != OP_INPUT)
        neighbours[roster->count++] = (Neighbour){node->origin, state.distances[i]};
    }
    qsort(neighbours, roster->count, sizeof *neighbours, compare_neighbours);
    for (uint32_t i = 0; i < roster->count; i++) roster->origins[i] = neighbours[i].origin;
  }
  memory_free(state.distances);
  memory_free(neighbours);
}

/* The last operator of the shortest failing prefix is needed. So is the last of the shortest
 * failing list of those nearest to what is needed, and so on. */
static void isolate(Roster *roster) {
  roster->strategy = "truncate suffix";
  uint32_t count =
      (uint32_t)search_least(roster->count / 2, roster->count, false, fails_with_first, roster);
  roster->strategy = "follow dependencies";
  for (uint32_t needed = 1; needed <= count && !search_is_over(roster->search); needed++) {
    roster->origins[needed - 1] = roster->origins[count - 1];
    order_by_distance(roster, needed);
    count = (uint32_t)search_least(needed - 1, roster->count, true, fails_with_first, roster);
    /* Where most operators are needed, removing them one by one asks less. */
    if (count == needed || count == roster->count) return;
  }
}

void shrink_by_search(Search *search) {
  Roster roster = roster_create(search);
  NodeId suspect = search->options->suspect;
  if (is_among(suspect, roster.origins, roster.count)) {
    try_keeping(search, "try the suspect", &suspect, 1);
    list_operators(&roster);
  }
  if (roster.count > 1) remove_dead_code(&roster);
  if (roster.count > 1) remove_repeats(&roster);
  halve(&roster);
  if (roster.count > 2) isolate(&roster);
  memory_free(roster.origins);
}

/* Removing. */

typedef struct Substitution {
  const Graph *graph;
  const Type *type;
  ValueId found;
} Substitution;

static void find_substitute(ValueId operand, void *context) {
  Substitution *substitution = context;
  const Type *type = graph_type(substitution->graph, operand);
  const Type *wanted = substitution->type;
  bool fits = type->dtype == wanted->dtype && type->rank == wanted->rank && !type->is_number;
  for (int d = 0; fits && d < type->rank; d++) fits = type->sizes[d].hint == wanted->sizes[d].hint;
  if (fits && graph_producer(substitution->graph, operand)->op != OP_INPUT) {
    substitution->found = operand;
  }
}

/* For a failure that needs two operators connected, whatever lies between them. */
static bool try_bypassing(Search *search, NodeId origin, Selection selection) {
  const Graph *graph = search->best->graph;
  const Node *node = graph->nodes.items;
  while (node->op == OP_INPUT || node->origin != origin) node++;
  if (node->result_count != 1) return false;
  Substitution substitution = {graph, graph_type(graph, node->first_result), NO_VALUE};
  node_visit_operands(node, find_substitute, &substitution);
  if (substitution.found == NO_VALUE) return false;
  selection.bypasses = true;
  selection.bypassed = node->first_result;
  selection.substitute = substitution.found;
  return try_selection(search, "bypass", selection);
}

/* Leaves the roster as the best graph's, in order. */
static bool try_removing(Roster *roster, uint32_t begin, uint32_t end) {
  Search *search = roster->search;
  NodeId first = roster->origins[begin];
  memmove(roster->origins + begin, roster->origins + end, (roster->count - end) * sizeof(NodeId));
  Selection selection = {.kept = roster->origins, .kept_count = roster->count - (end - begin)};
  bool is_removed = try_selection(search, "delta debugging", selection);
  selection.hides = true;
  if (!is_removed && end - begin == 1) {
    is_removed = try_selection(search, "delta debugging", selection) ||
                 try_bypassing(search, first, selection);
  }
  list_operators(roster);
  return is_removed;
}

static bool remove_ranges(Roster *roster, uint32_t granularity) {
  bool has_gained = false;
  for (uint32_t end = roster->count; end > 0 && !search_is_over(roster->search);) {
    uint32_t begin = end > granularity ? end - granularity : 0;
    has_gained |= try_removing(roster, begin, end);
    end = begin;
  }
  return has_gained;
}

void shrink_by_removal(Search *search) {
  Roster roster = roster_create(search);
  for (uint32_t granularity = roster.count / 2; granularity > 1; granularity /= 2) {
    remove_ranges(&roster, granularity);
  }
  while (remove_ranges(&roster, 1)) continue;
  memory_free(roster.origins);
}

/* With no output dropped, this still removes the unused inputs. */
static bool try_dropping(const Roster *roster, uint32_t begin, uint32_t end) {
  Search *search = roster->search;
  bool *dropped = memory_allocate(search->best->graph->outputs.count + 1);
  if (!search_allocated(search, dropped)) return false;
  memset(dropped + begin, true, end - begin);
  Selection selection = {
      .kept = roster->origins, .kept_count = roster->count, .dropped_outputs = dropped};
  bool fails = search_submit(search, select_part(search, &selection),
                             (Move){"remove outputs", end - begin, false});
  memory_free(dropped);
  return fails;
}

void shrink_outputs(Search *search) {
  Roster roster = roster_create(search);
  if (!try_dropping(&roster, 0, search->best->graph->outputs.count)) {
    try_dropping(&roster, 0, 0);
    for (uint32_t i = search->best->graph->outputs.count; i-- > 0;) try_dropping(&roster, i, i + 1);
  }
  memory_free(roster.origins);
}
