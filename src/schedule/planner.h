/* The state that the files of the scheduler share while they build one plan.
 *
 * The planner walks the graph once. A value that can be fused stays lazy: nothing computes it until
 * a step needs it in memory, and then one kernel computes it with all the lazy values below it. */
#ifndef STATOR_SCHEDULE_PLANNER_H
#define STATOR_SCHEDULE_PLANNER_H

#include "schedule/plan.h"

typedef enum ValueState {
  VALUE_LAZY,
  VALUE_PENDING, /* the result of the dense step that is held back for an epilogue */
  VALUE_STORED,
  VALUE_DEAD, /* was lazy, and every user has computed it for itself */
} ValueState;

enum { NO_INPUT = -1, CANNOT_WAIT = 1 << 16 };

typedef struct ValueInfo {
  ValueState state;
  Placement place; /* once stored; what a pending value gets if no epilogue takes it */
  /* One per output, and one per operand of each node that is lazy, pending or not yet reached. */
  int32_t uses;
  NodeId last_user;
  int32_t depth;         /* of the lazy nodes below it */
  int32_t into_input;    /* the input that it, or an update of it, finally overwrites */
  int32_t written_input; /* the input that it overwrites as an output, or NO_INPUT */
  int wished_dimension;  /* that its users would like to have stride 1 */
  bool is_output;        /* as a new tensor */
  bool is_for_host;      /* a new output or a host node's operand, so it needs eager's strides */
  /* The memory that a lazy user keeps alive by waiting; at most CANNOT_WAIT. */
  int32_t held_bytes;
  bool is_frozen; /* a frozen input, or a view of one */
  bool must_run;  /* a gather whose indices nothing has checked yet */

  /* The fuser's notes, valid while the stamps are its own. */
  uint32_t kernel_stamp, nest_stamp, walk_stamp;
  int32_t inside_uses;
  int32_t last_visit;
  int32_t cost;
  int64_t elements_computed;
} ValueInfo;

typedef ARRAY(ValueId) ValueList;

typedef struct Planner {
  const Graph *graph;
  const Target *target;
  PlanOptions options;
  Plan *plan;
  Arena arena;
  ValueInfo *values;
  ValueId *operands;          /* of all nodes, in order */
  int32_t *first_operand;     /* per node, and one more */
  ValueId *occupants;         /* per input: the value that its memory holds */
  ValueList open;             /* lazy values since the last step that had to keep its place */
  ARRAY(NodeId) requirements; /* `require` nodes that wait for the open values */
  NodeId current;             /* in program order */
  bool is_flushing;           /* every open value that later nodes need is about to be stored */
  bool is_writing_back;       /* no step can fail any more */
  bool has_pending;
  Step pending;
  uint32_t stamp;
  bool failed; /* sticky: memory ran out */
} Planner;

typedef struct Operands {
  const ValueId *items;
  int count;
} Operands;

static inline Operands planner_operands(const Planner *planner, NodeId node) {
  const int32_t *first = &planner->first_operand[node];
  return (Operands){planner->operands + first[0], first[1] - first[0]};
}

static inline NodeId planner_node(const Planner *planner, ValueId value) {
  return planner->graph->values.items[value].producer;
}

static inline OpClass planner_class(const Planner *planner, ValueId value) {
  return op_info(graph_producer(planner->graph, value)->op)->class;
}

static inline Extents planner_shape(const Planner *planner, ValueId value) {
  return extents_of(graph_type(planner->graph, value));
}

static inline int64_t planner_count(const Planner *planner, ValueId value) {
  return type_element_count(graph_type(planner->graph, value));
}

/* Evaluates to `succeeded`, and remembers a failure. */
static inline bool planner_check(Planner *planner, bool succeeded) {
  if (!succeeded) planner->failed = true;
  return succeeded;
}

/* ---- plan.c ---- */

bool planner_can_be_lazy(const Planner *planner, const Node *node);
void planner_take(Planner *planner, NodeId id); /* after its operands */

/* ---- order.c ---- */

void order_walk(Planner *planner); /* takes every node */

/* ---- values.c: where values are ---- */

Placement values_new_buffer(Planner *planner, BufferKind kind, ValueId value, const Affine *layout);
Placement values_new_constant(Planner *planner, const void *bytes, size_t count);
/* A new buffer: the host's if the value is for the host, else one in the arena with `layout`. */
Placement values_new_home(Planner *planner, ValueId value, const Affine *layout);
Placement values_input_place(const Planner *planner, int32_t input);
/* Notes that a value is in memory now, so that it no longer needs its operands. */
void values_bind(Planner *planner, ValueId value, const Placement *place);
void values_drop_use(Planner *planner, ValueId value);
void values_drop_operands(Planner *planner, NodeId node);
/* Where a value can be read without any further step: it is stored, or a view of what is. */
bool values_find(const Planner *planner, ValueId value, Placement *place);
/* The same, adding whatever steps that takes. */
Placement values_demand(Planner *planner, ValueId value);
/* Stores a lazy or pending value, even a view. */
void values_store(Planner *planner, ValueId value);
/* Stores a value in row-major order, copying it if it is stored otherwise. */
void values_store_row_major(Planner *planner, ValueId value);
/* Writes a value to `to`, and drops one use of it. */
void values_copy(Planner *planner, ValueId value, const Placement *to);
/* A step with room for `place_count` placements, all absent. */
Step values_new_step(Planner *planner, StepKind kind, NodeId node, int place_count);
void values_add_step(Planner *planner, const Step *step);

/* ---- fuse.c ---- */

typedef struct FuseGoal {
  ValueId value;
  const Placement *to; /* NULL: a new home, in the layout that suits the kernel */
  bool keeps_value;    /* it stays lazy for other users, so what it is made from stays needed */
  int32_t overwritten; /* the input that `to` is, if that still holds its old value, or NO_INPUT */
} FuseGoal;

/* Adds the steps that write a value, and gives its placement; the caller binds it. False, with
 * that kernel not added, if overwriting the input would lose something that is still needed. */
bool fuse_write(Planner *planner, const FuseGoal *goal, Placement *written);

/* ---- dense_step.c ---- */

/* Plans a dense node's operands and fills `step`. False if no tuned kernel takes it. */
bool dense_step_create(Planner *planner, NodeId node, Step *step);
/* Adds the pending step, if there is one, without an epilogue. */
void dense_step_finish(Planner *planner);
/* Adds the pending step with `nest` as its epilogue, if it can be one. The nest's `load` reads the
 * dense result at the row-major `position`, and its last expression is its main store. */
bool dense_step_finish_with(Planner *planner, const Nest *nest, ExpressionId load,
                            const Affine *position);

/* ---- layout.c ---- */

void layout_gather_wishes(Planner *planner);
Affine layout_for_dense(const Planner *planner, const Step *step);
/* A dense layout for a value that a nest computes at `position`, in the order of `leader`. */
Affine layout_following(const Extents *shape, const Extents *loops, const Affine *position,
                        const Affine *leader);

/* ---- storage.c ---- */

/* Gives every buffer its lifetime and its address. False when memory runs out. */
bool storage_assign(Plan *plan, const Target *target);

/* ---- feed.c ---- */

/* Needs the buffers' lifetimes, and changes them. */
void feed_link(Plan *plan, const Target *target);

#endif
