/* Random graphs give the evaluator's results on both paths of an executable, with frozen inputs
 * and in parts too, and the same bits on any number of threads.
 * Usage: test_executable_random [first seed] [scale of the seed counts] */
#include <inttypes.h>
#include <stdlib.h>

#include "ir/format.h"
#include "support/compiled_run.h"
#include "support/expect.h"
#include "support/random_graph.h"

typedef struct Family {
  RandomGraphOptions options;
  int seed_count;
} Family;

static const Family FAMILIES[] = {
    {{12, 64, true, true, true, true}, 1200},
    {{40, 256, false, false, false, true}, 400},
    {{25, 2000, true, false, false, false}, 100},
    {{10, 60000, false, false, false, true}, 16},
};

static bool runs_like(Executable *executable, const GraphData *expected, uint64_t seed,
                      const double *tolerances, Text *report) {
  GraphData runs[2];
  bool matches = true;
  for (int i = 0; i < 2; i++) {
    Error error;
    runs[i] = graph_data_create(expected->graph, seed, false);
    if (compiled_run(executable, &runs[i], 1 + 2 * i, &(TestHost){0}, &error) == STATUS_OK)
      continue;
    text_append(report, "%s", error.message);
    matches = false;
  }
  matches = matches && graph_data_match(expected, &runs[0], tolerances, report) &&
            graph_data_match(&runs[0], &runs[1], NULL, report);
  graph_data_release(&runs[0]);
  graph_data_release(&runs[1]);
  return matches;
}

/* A copy with an empty loop after some of the nodes, so that it runs in many parts. */
static Graph *cut_at_random(const Graph *whole, uint64_t seed) {
  Graph *graph = graph_create_derived(whole);
  ValueId *map = graph_create_value_map(whole);
  if (!graph || !map) abort();
  Dice dice = {.seed = seed};
  Argument none[] = {argument_list(NULL, 0), argument_list(NULL, 0), argument_integer(1)};
  for (NodeId id = 0; id < (NodeId)whole->nodes.count; id++) {
    graph_copy_node(graph, whole, id, map);
    if (!dice_one_in(&dice, 6)) continue;
    graph_add_node(graph, OP_FOR, NULL, none, 3, NULL, 0);
    graph_add_node(graph, OP_END_FOR, NULL, none, 2, NULL, 0);
  }
  for (uint32_t i = 0; i < whole->outputs.count; i++) {
    graph_add_output(graph, map[whole->outputs.items[i].value], whole->outputs.items[i].into_input);
  }
  memory_free(map);
  return graph;
}

static bool test_seed(const RandomGraphOptions *options, uint64_t seed) {
  RandomGraph random = random_graph_create(seed, options);
  GraphData expected = graph_data_create(random.graph, seed, false);
  GraphData weights = graph_data_create(random.graph, seed, false);
  HostTensor *frozen = calloc(random.graph->inputs.count + 1, sizeof *frozen);
  if (!frozen) abort();
  for (uint32_t i = 0; i < random.graph->inputs.count; i++) {
    if ((i + seed) % 3 != 0) frozen[i].data = weights.inputs[i].data;
  }
  Error error;
  bool passes = EXPECT(graph_data_evaluate(&expected, &error) == STATUS_OK);
  enum { PLAIN, TUNED, FROZEN, CUT, PATH_COUNT };
  Graph *cut = cut_at_random(random.graph, seed);
  for (int path = 0; path < PATH_COUNT && passes; path++) {
    Executable *executable = NULL;
    CompileOptions compile = {.use_evaluator = path == PLAIN,
                              .frozen = path == FROZEN ? frozen : NULL};
    Status status =
        executable_create(path == CUT ? cut : random.graph, &compile, &executable, &error);
    passes = EXPECT_THAT(status == STATUS_OK, "seed %" PRIu64 ": %s", seed, error.message);
    Text report = {0};
    if (passes && !runs_like(executable, &expected, seed, random.tolerances, &report)) {
      text_append(&report, "\n");
      graph_print(executable_graph(executable), &report);
      executable_print(executable, &report);
      passes = EXPECT_THAT(false, "seed %" PRIu64 ": %s", seed, text_string(&report));
    }
    text_release(&report);
    executable_destroy(executable);
  }
  graph_destroy(cut);
  free(frozen);
  graph_data_release(&weights);
  graph_data_release(&expected);
  graph_destroy(random.graph);
  return passes;
}

int main(int argc, char **argv) {
  uint64_t first = argc > 1 ? strtoull(argv[1], NULL, 10) : 0;
  uint64_t scale = argc > 2 ? strtoull(argv[2], NULL, 10) : 1;
  for (size_t f = 0; f < COUNT_OF(FAMILIES); f++) {
    for (uint64_t seed = first; seed < first + scale * FAMILIES[f].seed_count; seed++) {
      if (!test_seed(&FAMILIES[f].options, seed)) return expect_summary();
    }
  }
  return expect_summary();
}
