/* A series is matmul(reindex(x, starts + i * advance, steps), w) for i = 0, 1, ... in program
 * order. Both x and w exist before its first member, so the whole product is made there. */
#include "schedule/batch.h"

#include "base/map.h"
#include "ir/compare.h"
#include "lower/build.h"

enum {
  FEWEST_MEMBERS = 4,
  MOST_ROWS = 32,         /* a taller product has nothing to gain */
  MOST_RESULTS = 1 << 20, /* which all stay in memory until the series ends */
};

typedef struct Series {
  const Node *first;
  int64_t count, advance[MAX_RANK];
  ValueId whole; /* [member, row, column], in the new graph */
} Series;

typedef struct Member {
  uint32_t series; /* plus one; 0 for a node that is in none */
  int64_t index;
} Member;

typedef struct Batcher {
  const Graph *graph;
  ARRAY(Series) series;
  Member *members; /* per node */
  Map latest;      /* series, by the hash of x and w */
  bool has_long_series;
} Batcher;

/* The arguments of the `reindex` that gives a product its few rows, or NULL. */
static const Argument *slice_of(const Graph *graph, const Node *node) {
  if (node->op != OP_MATMUL) return NULL;
  const Type *rows = graph_type(graph, node->arguments[0].value);
  const Node *slice = graph_producer(graph, node->arguments[0].value);
  bool fits = slice->op == OP_REINDEX && rows->rank == 2 && rows->sizes[0].hint <= MOST_ROWS;
  return fits ? slice->arguments : NULL;
}

/* Takes the node into the series, if it is the next member. */
static bool extend(const Graph *graph, Series *series, const Node *node) {
  const Argument *first = slice_of(graph, series->first), *next = slice_of(graph, node);
  const Type *result = graph_type(graph, node->first_result);
  if (first[0].value != next[0].value || !arguments_are_same(&first[2], &next[2], 1) ||
      series->first->arguments[1].value != node->arguments[1].value ||
      !types_have_same_sizes(graph_type(graph, series->first->first_result), result) ||
      (series->count + 1) * type_element_count(result) > MOST_RESULTS) {
    return false;
  }
  for (uint32_t d = 0; d < first[1].count; d++) {
    int64_t distance = next[1].items[d].integer.hint - first[1].items[d].integer.hint;
    if (series->count == 1) series->advance[d] = distance;
    if (distance != series->count * series->advance[d]) return false;
  }
  series->count++;
  return true;
}

static bool find_series(Batcher *batcher) {
  const Graph *graph = batcher->graph;
  for (uint32_t id = 0; id < graph->nodes.count; id++) {
    const Node *node = &graph->nodes.items[id];
    const Argument *slice = slice_of(graph, node);
    if (!slice) continue;
    uint64_t key = hash_combine((uint64_t)slice[0].value, (uint64_t)node->arguments[1].value);
    const uint64_t *latest = map_find(&batcher->latest, key);
    uint32_t number = latest ? (uint32_t)*latest : 0;
    Series *series = latest ? &batcher->series.items[number] : NULL;
    if (!series || !extend(graph, series, node)) {
      number = batcher->series.count;
      if (!ARRAY_PUSH(&batcher->series, (Series){node, .count = 1})) return false;
      if (!map_put(&batcher->latest, key, number)) return false;
    }
    int64_t count = batcher->series.items[number].count;
    batcher->members[id] = (Member){number + 1, count - 1};
    batcher->has_long_series |= count >= FEWEST_MEMBERS;
  }
  return true;
}

static ValueId build_whole(Builder *b, const Graph *from, const Series *series,
                           const ValueId *map) {
  const Argument *slice = slice_of(from, series->first);
  ValueId weight = map[series->first->arguments[1].value];
  Size count = fixed(series->count), rows = graph_type(from, series->first->first_result)->sizes[0];
  View view = {.shape = SHAPE(count, rows, size_of(b, weight, 0))};
  for (size_t d = 0; d < slice[1].count; d++) {
    view.starts[d] = slice[1].items[d].integer;
    view.steps[d][0] = fixed(series->advance[d]);
    view.steps[d][1] = slice[2].items[2 * d].integer;
    view.steps[d][2] = slice[2].items[2 * d + 1].integer;
  }
  ValueId stacked = build_reshape(b, build_view(b, map[slice[0].value], &view),
                                  SHAPE(times(b, count, rows), size_of(b, weight, 0)));
  Argument operands[] = {argument_value(stacked), argument_value(weight)};
  ValueId product = build_node(b, OP_MATMUL, operands, COUNT_OF(operands),
                               graph_type(from, series->first->first_result)->dtype,
                               SHAPE(times(b, count, rows), size_of(b, weight, 1)));
  return build_reshape(b, product, SHAPE(count, rows, size_of(b, weight, 1)));
}

static void rewrite(const Batcher *batcher, ValueId *map, Graph *graph) {
  const Graph *from = batcher->graph;
  for (NodeId id = 0; id < (NodeId)from->nodes.count && graph->status == STATUS_OK; id++) {
    const Node *node = &from->nodes.items[id];
    Member member = batcher->members[id];
    Series *series = member.series ? &batcher->series.items[member.series - 1] : NULL;
    graph_copy_node(graph, from, id, map);
    if (graph->status != STATUS_OK || !series || series->count < FEWEST_MEMBERS) continue;
    graph->source = node->source;
    graph->origin = node->origin;
    Builder builder = {.graph = graph};
    if (member.index == 0) series->whole = build_whole(&builder, from, series, map);
    Argument part = argument_value(build_select(&builder, series->whole, 0, fixed(member.index)));
    map[node->first_result] =
        graph_add(graph, OP_RESHAPE, &part, 1, *graph_type(from, node->first_result));
  }
  for (uint32_t i = 0; i < from->outputs.count; i++) {
    graph_add_output(graph, map[from->outputs.items[i].value], from->outputs.items[i].into_input);
  }
}

Status batch_products(const Graph *simplified, Graph **rewritten, Error *error) {
  *rewritten = NULL;
  Batcher batcher = {simplified,
                     .members = memory_allocate((simplified->nodes.count + 1) * sizeof(Member))};
  Status status = batcher.members && find_series(&batcher) ? STATUS_OK : error_no_memory(error);
  if (status == STATUS_OK && batcher.has_long_series) {
    ValueId *map = graph_create_value_map(simplified);
    *rewritten = graph_create_derived(simplified);
    if (map && *rewritten) rewrite(&batcher, map, *rewritten);
    status = map && *rewritten ? graph_status(*rewritten, error) : error_no_memory(error);
    memory_free(map);
  }
  memory_free(batcher.members);
  ARRAY_RELEASE(&batcher.series);
  map_release(&batcher.latest);
  if (status == STATUS_OK) return STATUS_OK;
  graph_destroy(*rewritten);
  *rewritten = NULL;
  return status;
}
