/* Native code gives the bits of the block executor, on random graphs and every instruction set.
 * Usage: test_native [first seed] [scale of the seed counts] */
#include <inttypes.h>
#include <stdlib.h>

#include "emit/build.h"
#include "support/compiled_run.h"
#include "support/expect.h"
#include "support/random_graph.h"

enum { PATIENCE_SECONDS = 300 };

typedef struct Family {
  RandomGraphOptions options;
  int seed_count;
} Family;

static const Family FAMILIES[] = {
    {{60, 300, true, true, true, true}, 3},
    {{60, 3000, true, false, false, true}, 3},
    {{20, 60000, false, false, false, true}, 3},
};

static bool runs_alike(Executable *const executables[2], const Graph *graph, uint64_t seed,
                       bool has_extremes, Text *report) {
  GraphData runs[2];
  Status statuses[2];
  for (int i = 0; i < 2; i++) {
    Error error;
    runs[i] = graph_data_create(graph, seed, has_extremes);
    statuses[i] = compiled_run(executables[i], &runs[i], 1 + i, &(TestHost){0}, &error);
  }
  bool matches = statuses[0] == statuses[1] && (has_extremes || statuses[0] == STATUS_OK);
  if (matches && statuses[0] == STATUS_OK)
    matches = graph_data_match(&runs[0], &runs[1], NULL, report);
  graph_data_release(&runs[0]);
  graph_data_release(&runs[1]);
  return matches;
}

static void expect_same_bits(const Graph *graph, uint64_t seed) {
  Executable *executables[2] = {NULL, NULL};
  Error error;
  Text report = {0};
  bool passes = true;
  for (int i = 0; i < 2 && passes; i++) {
    CompileOptions options = {.native = i ? NATIVE_AT_ONCE : NATIVE_NEVER};
    passes = EXPECT(executable_create(graph, &options, &executables[i], &error) == STATUS_OK);
  }
  if (passes && executable_print_source(executables[1], &report)) {
    build_wait(PATIENCE_SECONDS);
    const char *failure = executable_native_failure(executables[1]);
    passes = EXPECT_THAT(executable_is_native(executables[1]), "seed %" PRIu64 ": %s", seed,
                         failure ? failure : "not built");
  }
  for (int has_extremes = 0; has_extremes < 2 && passes; has_extremes++) {
    passes = runs_alike(executables, graph, seed, has_extremes, &report);
    if (!passes) executable_print(executables[1], &report);
    EXPECT_THAT(passes, "seed %" PRIu64 " on %s: %s", seed,
                instruction_set_name(instruction_set_current()), text_string(&report));
  }
  text_release(&report);
  executable_destroy(executables[0]);
  executable_destroy(executables[1]);
}

/* A build takes a second, so the seeds share the instruction sets between them. */
static void select_next_set(void) {
  InstructionSet set = instruction_set_current();
  do {
    set = (set + 1) % INSTRUCTION_SET_COUNT;
  } while (!instruction_set_select(set));
}

int main(int argc, char **argv) {
  uint64_t first = argc > 1 ? strtoull(argv[1], NULL, 10) : 0;
  uint64_t scale = argc > 2 ? strtoull(argv[2], NULL, 10) : 1;
  for (size_t f = 0; f < COUNT_OF(FAMILIES); f++) {
    for (uint64_t seed = first; seed < first + scale * FAMILIES[f].seed_count; seed++) {
      select_next_set();
      RandomGraph random = random_graph_create(seed, &FAMILIES[f].options);
      expect_same_bits(random.graph, seed);
      graph_destroy(random.graph);
    }
  }
  return expect_summary();
}
