/* Runs an executable on a GraphData, under a host that keeps count of what it lends. */
#ifndef STATOR_TESTS_COMPILED_RUN_H
#define STATOR_TESTS_COMPILED_RUN_H

#include "runtime/executable.h"
#include "support/graph_data.h"

/* It knows "test.copy.default", and "test.positives.default" of a float32 vector; any other host
 * node fails. */
typedef struct TestHost {
  const Graph *graph;
  int refused_request; /* counted from 1 over allocations, views and calls; 0 for none */
  int requests, allocations, views, leaves;
  int64_t *symbols; /* for `compiled_run`; NULL for the recorded sizes */
  int64_t measured; /* how many positives there last were */
  int polls, refused_poll;
  int live_tensors;
  bool has_left;
} TestHost;

/* The callbacks for a run of `executable`. They keep `state`, which starts out zeroed. */
Host test_host_open(TestHost *state, const Executable *executable);

/* Copies the new outputs to `data`, and gives them back to the host. */
Status compiled_run(Executable *executable, const GraphData *data, int threads, TestHost *state,
                    Error *error);

#endif
