/* Graphs as text, for tests. These state their own expectations and return NULL if one fails. */
#ifndef STATOR_TESTS_GRAPH_FILES_H
#define STATOR_TESTS_GRAPH_FILES_H

#include "ir/graph.h"

/* Parses and verifies. `name` labels a failure. */
Graph *graph_from_text(const char *name, const char *text);

/* Expects the graphs to print alike, apart from the nodes' origins, which this resets. */
void expect_same_graphs(const char *name, Graph *actual, Graph *expected);

/* Calls `test` on each file that `pattern` matches. A line `---` splits it into two texts. */
void for_each_graph_file(const char *pattern,
                         void (*test)(const char *path, const char *before, const char *after));

/* Refuses each allocation of `attempt` in turn. It must then succeed or report a lack of memory,
 * and leak nothing either way. */
void expect_survives_each_allocation(const char *name, Status (*attempt)(const void *context),
                                     const void *context);

#endif
