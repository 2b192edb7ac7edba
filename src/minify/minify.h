/* Shrinks a failing graph and its inputs for as long as the failure stays.
 *
 * The minifier knows what depends on what, and each value's sizes. All else is asked of an Oracle,
 * so the nodes may be anyone's operators and the tensors anyone's objects. `minify/buffers.h` is
 * the oracle for plain memory. In every graph that the oracle sees, a node's `origin` is its place
 * in the given graph; that of an input which replaces a result is the place of the node replaced.
 */
#ifndef STATOR_MINIFY_MINIFY_H
#define STATOR_MINIFY_MINIFY_H

#include "ir/graph.h"

/* A tensor or a number of the oracle's, counted by reference. */
typedef void *Datum;

/* From the least simple. */
typedef enum Filler { FILLER_KEPT, FILLER_ROUNDED, FILLER_ZEROS, FILLER_ONES } Filler;

/* How to make a tensor from another of the same dtype and rank, and no smaller. */
typedef struct Derivation {
  const Type *type;
  bool from_end; /* take the last elements along each dimension rather than the first */
  Filler filler;
} Derivation;

typedef struct MinifyProgress {
  const char *strategy; /* that made the latest gain */
  int64_t granularity;  /* how many nodes, outputs or inputs it changed, or the size it reached */
  int operator_count, input_count;
  int64_t element_count; /* of the inputs */
  int query_count;
  /* At the end: time did not run out, so without any one operator the failure goes. */
  bool is_minimal;
} MinifyProgress;

/* Data are borrowed when given and owned when returned. STATUS_INVALID from `run`, `infer` or
 * `derive` rejects one candidate; any other failure ends the search with that status. */
typedef struct Oracle {
  void *context;
  /* Computes a graph's outputs the trusted way, and changes no input. */
  Status (*run)(void *context, const Graph *graph, const Datum *inputs, Datum *outputs,
                Error *error);
  /* Tells whether a changed graph still runs. Its results' sizes are guesses, which this may
   * correct through `minify_set_sizes`. */
  Status (*infer)(void *context, Graph *graph, const Datum *inputs, Error *error);
  Status (*derive)(void *context, Datum from, const Derivation *how, Datum *derived, Error *error);
  /* A hash of the elements. Only small tensors and numbers are asked about. */
  Status (*digest)(void *context, Datum datum, uint64_t *digest, Error *error);
  void (*retain)(Datum datum);
  void (*release)(Datum datum);
  /* The query, which is what costs. None is asked twice. */
  Status (*fails)(void *context, const Graph *graph, const Datum *inputs, bool *fails,
                  Error *error);
  /* Hears of the given graph, then of each smaller one that fails. The last is the result. */
  Status (*checkpoint)(void *context, const Graph *graph, const Datum *inputs,
                       const MinifyProgress *progress, Error *error);
} Oracle;

typedef struct MinifyOptions {
  double seconds; /* after which no query starts; INFINITY for no limit */
  NodeId suspect; /* a node to try alone before all else, or NO_NODE */
  bool confirms;  /* first ask about the given graph; STATUS_INVALID if it does not fail */
  /* For control flow, or NULL. A body's nodes lie in the graph before the branch or loop that owns
   * them, which has the body's results as operands. By node: its owner, or NO_NODE. Dropping an
   * owner leaves its body's nodes in line, and dropping one of those shrinks the body. */
  const NodeId *owners;
} MinifyOptions;

/* `graph` is one that `graph_verify` accepts. `progress` is filled in whatever the status. */
Status minify(const Graph *graph, const Datum *inputs, const Oracle *oracle,
              const MinifyOptions *options, MinifyProgress *progress, Error *error);

/* Gives a value other sizes, and dense strides in the order of those that it had. */
void minify_set_sizes(Graph *graph, ValueId value, int rank, const int64_t *sizes);

/* As `halving, granularity 64: 64 operators, 9 inputs of 4096 elements, 5 queries`. */
void minify_print_progress(const MinifyProgress *progress, Text *text);

#endif
