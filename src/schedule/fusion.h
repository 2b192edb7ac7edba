/* One attempt at a fused kernel, shared by inline.c, which builds its nests, and fuse.c, which
 * decides what they store. An attempt that makes a request is dropped: the planner first stores
 * what was asked for, then tries again. */
#ifndef STATOR_SCHEDULE_FUSION_H
#define STATOR_SCHEDULE_FUSION_H

#include "schedule/planner.h"

/* Storing a value and loading it again costs about this many additions per element. */
enum { MEMORY_COST = 4, NO_VISIT = -1 };

typedef enum RequestKind { REQUEST_STORED, REQUEST_ROW_MAJOR, REQUEST_PLACED } RequestKind;

typedef struct Request {
  RequestKind kind;
  ValueId value;
} Request;

/* One way in which the latest nest reads a value. */
typedef struct Visit {
  Affine position; /* row-major, in the value */
  ExpressionId expression;
  int32_t previous; /* visit of the same value, or NO_VISIT */
} Visit;

/* A nest that computes part of the root, and has no stores yet. */
typedef struct Piece {
  Nest nest;
  Affine position; /* row-major, in the root */
  ExpressionId root;
} Piece;

enum { MAX_COMPANIONS = 8 };

/* Values with the sizes of the root, to be computed at the same positions. */
typedef struct Companions {
  ValueId values[MAX_COMPANIONS];
  int count;
} Companions;

typedef struct Fusion {
  Planner *planner;
  ValueId root;
  uint32_t stamp, nest_stamp;
  const Companions *companions;
  bool refuses_companions; /* they do not fit the loops of the root as those are */
  bool root_comes_early;   /* before its companions */
  Arena arena;
  ARRAY(Piece) pieces;
  ARRAY(Visit) visits;
  ARRAY(Request) requests;
  ValueList members; /* every value that a piece computes or loads */
  ValueList gathers; /* those whose every index a piece checks */
} Fusion;

static inline void fusion_request(Fusion *fusion, RequestKind kind, ValueId value) {
  planner_check(fusion->planner, ARRAY_PUSH(&fusion->requests, (Request){kind, value}));
}

/* Whether a lazy value takes work, as opposed to only moving or naming elements. */
static inline bool fusion_is_computed(const Planner *planner, ValueId value) {
  OpClass class = planner_class(planner, value);
  return planner->values[value].state == VALUE_LAZY &&
         (class == CLASS_POINTWISE || class == CLASS_REDUCTION ||
          graph_producer(planner->graph, value)->op == OP_GATHER);
}

void companions_find(Planner *planner, ValueId root, Companions *companions);

/* Fills `pieces`, `members` and `gathers`, or else `requests`. */
void inline_root(Fusion *fusion);

#endif
