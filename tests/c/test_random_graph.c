/* The generator keeps its promises, which the fuzzing tests rest on. */
#include <inttypes.h>

#include "ir/verify.h"
#include "support/expect.h"
#include "support/graph_data.h"
#include "support/random_graph.h"

enum { SEED_COUNT = 1500 };

int main(void) {
  RandomGraphOptions options = {20, 64, true, true, true, true};
  bool was_seen[OP_COUNT] = {false};
  for (uint64_t seed = 0; seed < SEED_COUNT; seed++) {
    Graph *graph = random_graph_create(seed, &options).graph;
    Error error;
    Status status = graph_status(graph, &error);
    if (status == STATUS_OK) status = graph_verify(graph, &error);
    if (status == STATUS_OK) {
      GraphData data = graph_data_create(graph, seed, false);
      status = graph_data_evaluate(&data, &error);
      graph_data_release(&data);
    }
    EXPECT_THAT(status == STATUS_OK, "seed %" PRIu64 ": %s", seed, error.message);
    for (uint32_t i = 0; i < graph->nodes.count; i++) was_seen[graph->nodes.items[i].op] = true;
    graph_destroy(graph);
  }
  for (Op op = 0; op < OP_COUNT; op++) {
    const OpInfo *info = op_info(op);
    /* Control flow has graphs of its own, in test_staged.c. */
    if (info->class == CLASS_ATEN || info->class == CLASS_CONTROL || (info->flags & OP_FLOATING))
      continue;
    EXPECT_THAT(was_seen[op], "no graph has `%s`", info->name);
  }
  return expect_summary();
}
