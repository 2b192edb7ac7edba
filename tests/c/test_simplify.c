/* Each file in tests/c/simplify holds a graph and what it must become. Random graphs must keep
 * every bit of their results. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ir/format.h"
#include "ir/verify.h"
#include "schedule/simplify.h"
#include "support/expect.h"
#include "support/graph_data.h"
#include "support/graph_files.h"
#include "support/random_graph.h"

enum { DEFAULT_SEED_COUNT = 3000, SEEDS_WITHOUT_MEMORY = 6 };

static void expect_same_results(const char *name, const Graph *graph, const Graph *simplified,
                                uint64_t seed) {
  GraphData expected = graph_data_create(graph, seed, true);
  GraphData actual = graph_data_create(simplified, seed, true);
  Error error;
  Text difference = {0};
  Status status = graph_data_evaluate(&expected, &error);
  EXPECT_THAT(graph_data_evaluate(&actual, &error) == status, "%s ends differently", name);
  bool matches = status != STATUS_OK || graph_data_match(&expected, &actual, NULL, &difference);
  EXPECT_THAT(matches, "%s: %s", name, text_string(&difference));
  text_release(&difference);
  graph_data_release(&expected);
  graph_data_release(&actual);
}

typedef struct StrideList {
  const Graph *graph;
  Text text;
  bool *is_listed;
} StrideList;

static void list_strides(ValueId value, void *context) {
  StrideList *list = context;
  graph_print_type(list->graph, graph_type(list->graph, value), &list->text);
  list->is_listed[value] = true;
}

/* The types of all the values that the host sees, in order. */
static Text visible_types(const Graph *graph, bool *others_have_strides) {
  StrideList list = {graph, {0}, memory_allocate(graph->values.count * sizeof(bool))};
  for (uint32_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = &graph->nodes.items[i];
    if (node->op != OP_INPUT && node->op != OP_HOST) continue;
    node_visit_operands(node, list_strides, &list);
    for (int k = 0; k < node->result_count; k++) list_strides(node->first_result + k, &list);
  }
  for (uint32_t i = 0; i < graph->outputs.count; i++)
    list_strides(graph->outputs.items[i].value, &list);
  *others_have_strides = false;
  for (ValueId value = 0; (uint32_t)value < graph->values.count; value++) {
    const Type *type = graph_type(graph, value);
    *others_have_strides |= !list.is_listed[value] && type->rank > 0 && type->strides;
  }
  memory_free(list.is_listed);
  return list.text;
}

static void expect_same_strides(const char *name, const Graph *graph, const Graph *simplified) {
  bool others_have_strides = false;
  Text expected = visible_types(graph, &others_have_strides);
  Text actual = visible_types(simplified, &others_have_strides);
  EXPECT_THAT(strcmp(text_string(&expected), text_string(&actual)) == 0, "%s loses strides", name);
  EXPECT_THAT(!others_have_strides, "%s keeps strides that nobody sees", name);
  text_release(&expected);
  text_release(&actual);
}

/* Returns the simplified graph, if it is valid. */
static Graph *simplify_and_compare(const char *name, const Graph *graph, uint64_t seed) {
  Graph *simplified = NULL;
  Error error;
  Status status = simplify_graph(graph, &simplified, &error);
  if (status == STATUS_OK) status = graph_verify(simplified, &error);
  if (!EXPECT_THAT(status == STATUS_OK, "%s: %s", name, error.message)) {
    graph_destroy(simplified);
    return NULL;
  }
  expect_same_strides(name, graph, simplified);
  expect_same_results(name, graph, simplified, seed);
  return simplified;
}

static Status attempt_simplify(const void *graph) {
  Graph *simplified = NULL;
  Error error;
  Status status = simplify_graph(graph, &simplified, &error);
  if (status == STATUS_OK) status = graph_verify(simplified, &error);
  graph_destroy(simplified);
  return status;
}

static void test_file(const char *path, const char *before, const char *after) {
  Graph *graph = graph_from_text(path, before);
  Graph *expected = graph_from_text(path, after);
  Graph *simplified = graph && expected ? simplify_and_compare(path, graph, 0) : NULL;
  if (simplified) {
    expect_same_graphs(path, simplified, expected);
    expect_survives_each_allocation(path, attempt_simplify, graph);
  }
  graph_destroy(simplified);
  graph_destroy(expected);
  graph_destroy(graph);
}

static void test_random_graphs(uint64_t seed_count) {
  int64_t nodes_before = 0;
  int64_t nodes_after = 0;
  for (uint64_t seed = 0; seed < seed_count; seed++) {
    RandomGraphOptions options = {30,   seed % 2 ? 24 : 128, seed % 4 == 0, true,
                                  true, seed % 3 == 0};
    Graph *graph = random_graph_create(seed, &options).graph;
    char name[32];
    snprintf(name, sizeof name, "seed %" PRIu64, seed);
    Graph *simplified = simplify_and_compare(name, graph, seed);
    if (seed < SEEDS_WITHOUT_MEMORY) expect_survives_each_allocation(name, attempt_simplify, graph);
    nodes_before += graph->nodes.count;
    nodes_after += simplified ? simplified->nodes.count : graph->nodes.count;
    graph_destroy(simplified);
    graph_destroy(graph);
  }
  EXPECT(3 * nodes_after < 2 * nodes_before);
}

/* An argument gives the number of random graphs. */
int main(int argument_count, char **arguments) {
  for_each_graph_file("tests/c/simplify/*.graph", test_file);
  test_random_graphs(argument_count > 1 ? strtoull(arguments[1], NULL, 10) : DEFAULT_SEED_COUNT);
  return expect_summary();
}
