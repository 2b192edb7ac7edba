/* What the files of the simplifier share.
 *
 * Each node is offered as a Candidate whose operands are already simplified. A rule answers with an
 * existing value, offers other candidates in its place, or declines with NO_VALUE. Every rule keeps
 * each bit of the result, but for which NaN it is. Rewriting ends because a rule offers only
 * candidates with fewer elements, fewer operands or operands nearer the inputs, and it is linear
 * because none looks back further than SIMPLIFY_MAX_DEPTH nodes.
 *
 * Rules see only static nodes: those with no symbolic size in or above them and no opaque dtype.
 * Failure is sticky, in the graph's status, and every function then returns NO_VALUE. */
#ifndef STATOR_SCHEDULE_SIMPLIFY_SIMPLIFIER_H
#define STATOR_SCHEDULE_SIMPLIFY_SIMPLIFIER_H

#include "ir/compare.h"
#include "ir/element.h"
#include "schedule/simplify/index_map.h"

enum { SIMPLIFY_MAX_DEPTH = 16 };

typedef struct Candidate {
  Op op;
  const Argument *arguments;
  int argument_count;
  Type type; /* of the result; unused for `check` and `require` */
} Candidate;

#define CANDIDATE(op, type, ...)                                                                   \
  (&(Candidate){op, (Argument[]){__VA_ARGS__}, COUNT_OF(((Argument[]){__VA_ARGS__})), type})

typedef struct Facts {
  bool is_static;
  bool is_output; /* or a view of it is, so it will be stored whatever else becomes of it */
  /* How many nodes compute it from nothing: 1 for a fill, iota or constant, one more for each view
   * of that, and 0 if it is not known. */
  int known_depth;
  const Affine *affine; /* its elements, if they are small int64s with such a rule; or NULL */
} Facts;

typedef struct Simplifier {
  Graph *graph; /* being built; it gathers dead nodes, which `simplify_sweep` drops */
  Arena arena;
  ARRAY(Facts) facts; /* per value */
  Map nodes_by_hash;
  int64_t folding_budget;
  int depth;
} Simplifier;

/* Passes on `succeeded`, and records a failure as a lack of memory. */
bool simplifier_allocated(Simplifier *simplifier, bool succeeded);

static inline Type simplifier_type(const Simplifier *simplifier, ValueId value) {
  return *graph_type(simplifier->graph, value);
}

/* The arguments of the node that gives `value`, if its operator is `op`; else NULL. */
static inline const Argument *simplifier_match(const Simplifier *simplifier, ValueId value, Op op) {
  const Node *node = graph_producer(simplifier->graph, value);
  return node->op == op ? node->arguments : NULL;
}

static inline Node candidate_node(const Candidate *candidate) {
  return (Node){.op = candidate->op,
                .arguments = candidate->arguments,
                .argument_count = candidate->argument_count};
}

/* rewrite.c: tries the rules, then folding, then adds the node. */
ValueId simplify_offer(Simplifier *simplifier, const Candidate *candidate);
void simplify_offer_test(Simplifier *simplifier, const Candidate *candidate);

/* intern.c: adds the node as it is, unless there is an identical one. */
ValueId simplify_intern(Simplifier *simplifier, const Candidate *candidate);

/* facts.c */
void simplify_note_facts(Simplifier *simplifier, NodeId node);
bool simplify_is_static(const Simplifier *simplifier, const Candidate *candidate);
/* The element of a fill. */
bool simplify_is_uniform(const Simplifier *simplifier, ValueId value, Element *element);
/* A bit for each dimension along which the value is known not to change. */
unsigned simplify_uniform_dimensions(const Simplifier *simplifier, ValueId value);

/* fold.c */
ValueId simplify_fill(Simplifier *simplifier, Type type, Element element);
ValueId simplify_constant(Simplifier *simplifier, Type type, const void *bytes);
ValueId simplify_fold_or_intern(Simplifier *simplifier, const Candidate *candidate);

/* views.c: these two never decline. */
ValueId simplify_reindex(Simplifier *simplifier, ValueId x, IndexMap map, Type type);
ValueId simplify_reshape(Simplifier *simplifier, ValueId x, Type type);

/* movement.c and algebra.c */
ValueId simplify_movement(Simplifier *simplifier, const Candidate *candidate);
ValueId simplify_algebra(Simplifier *simplifier, const Candidate *candidate);

/* sweep.c: copies what is needed of `rewritten` into `swept`. */
Status simplify_sweep(const Graph *rewritten, Graph *swept, Error *error);

#endif
