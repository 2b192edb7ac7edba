/* Converts between the bracketed regions of a graph and the owners of `MinifyOptions`.
 *
 * In the flat form a region is one node, its closing bracket, which has the arguments of all its
 * brackets. A loop's carries and rows are plain nodes that give the values of its first pass, so
 * the body still computes once its owner is gone. */
#ifndef STATOR_MINIFY_REGIONS_H
#define STATOR_MINIFY_REGIONS_H

#include "ir/graph.h"

typedef struct Membership {
  int section;   /* 0 before the middle bracket, 1 after it */
  int parameter; /* which result of the opening bracket it stands for, or -1 */
} Membership;

typedef struct FlatGraph {
  Graph *graph;
  ARRAY(NodeId) owners; /* by node */
  ARRAY(Membership) memberships;
  bool has_regions;
} FlatGraph;

/* `graph` verifies, and must outlive the result, which is to be released whatever the status. */
Status regions_flatten(const Graph *graph, FlatGraph *flat, Error *error);
void regions_release(FlatGraph *flat);

/* Creates the bracketed form of a candidate made from `flat`, which must outlive it. Its inputs
 * come first. With `is_trusted` it has no symbols, a loop that does not end fails, an output
 * overwrites no input, and one may be a value of a body. */
Status regions_restore(const FlatGraph *flat, const Graph *candidate, bool is_trusted,
                       Graph **graph, Error *error);

#endif
