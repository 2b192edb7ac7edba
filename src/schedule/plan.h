/* A plan: the steps that compute a simplified graph at its recorded sizes, and the memory that they
 * use. It is plain data, and holds no address; runtime/ runs it. */
#ifndef STATOR_SCHEDULE_PLAN_H
#define STATOR_SCHEDULE_PLAN_H

#include "base/text.h"
#include "schedule/kernel.h"

typedef enum BufferKind {
  BUFFER_ARENA,    /* lives from its first step to its last, at `offset` in the arena */
  BUFFER_CONSTANT, /* at `offset` in the plan's constants */
  BUFFER_INPUT,
  BUFFER_ALLOCATED, /* by the host, for an output or for a host node's operand */
  BUFFER_RETURNED,  /* by a host node */
} BufferKind;

/* A run has a table of tensors: the arena, the constants, the inputs, then the host's buffers. */
enum { TENSOR_ARENA, TENSOR_CONSTANTS, TENSOR_FIRST_INPUT };
enum { NO_STEP = -1 };

typedef struct Buffer {
  BufferKind kind;
  ValueId value; /* for which it was made; a buffer of the host has its eager strides */
  int64_t bytes; /* of an arena buffer */
  int32_t first_step, last_step; /* NO_STEP if unused; the step count means the end of the run */
  bool is_output;
  bool is_written_back; /* an input that is overwritten at the end, without a `save` */
  int32_t tensor;       /* it begins `offset` bytes into this entry of the table */
  int64_t offset;
} Buffer;

/* The placements of a dense step. The first four are the node's operands. On their way out of the
 * registers its results become clamp(value * scale + shift + residual). */
typedef enum DensePlace {
  PLACE_SCALE = 4,
  PLACE_SHIFT,
  PLACE_RESIDUAL,
  PLACE_RESULT,
  DENSE_PLACE_COUNT
} DensePlace;

typedef enum StepKind {
  STEP_FUSED, /* runs `kernel` */
  STEP_DENSE, /* runs `node`, then any `kernel` on each tile: one nest over [batch, row, column] */
  STEP_EVALUATE, /* runs `node` by itself, most on the evaluator: operands, then any result */
  STEP_COPY,     /* copies `value` plainly, from the first placement to the second */
  STEP_CHECK,    /* a `check` or `require` whose operand fills adjacent bytes */
  /* Before `node` overwrites part of an input in place, keeps that part, which a failure puts back.
   * The placements are the target, a scatter's indices, and the copy, with the sizes of `value`. */
  STEP_SAVE,
  STEP_HOST, /* the host runs `node`: operands, then results */
} StepKind;

typedef struct Step {
  StepKind kind;
  NodeId node;       /* for a fused step, the producer of its main result */
  ValueId value;     /* for a dense step, its first operand, less any padding that was folded in */
  Placement *places; /* over the dimensions of their values; NO_BUFFER if absent */
  int place_count;
  unsigned frozen_places; /* of a dense step: a bit for each operand that lies in a frozen input */
  Kernel kernel;
  const Argument *folded_padding; /* the `before` of a pad that a convolution took over, or NULL */
  float lowest, highest;          /* of a dense step's clamp; infinite if there is none */
  int variant;                    /* of a dense step's kernel; 0 unless tuning has chosen another */
  /* A dense feeder does nothing. The step so far after it computes its result on the way. */
  bool is_feeder;
  int32_t feeder_distance; /* or 0 */
} Step;

typedef struct Plan {
  const Graph *graph; /* borrowed */
  Arena arena;
  ARRAY(Step) steps;
  ARRAY(Buffer) buffers;
  ARRAY(char) constants;
  BufferId *outputs; /* one per output of the graph; NO_BUFFER where it overwrites an input */
  int32_t tensor_count;
  int64_t arena_bytes;
  bool has_target;
} Plan;

enum { ANY_DIMENSION = -1 };

/* What the scheduler must know of the tuned kernels. */
typedef struct Target {
  /* Whether a pointwise node or a reduction may be part of a fused kernel. */
  bool (*fuses)(const Graph *graph, const Node *node);
  bool (*accepts)(const Graph *graph, const Step *dense_step);
  /* The dimension of one of a dense step's places that should have stride 1, or ANY_DIMENSION.
   * The step need have no placements yet. */
  int (*preferred_dimension)(const Graph *graph, const Step *dense_step, int place);
  /* Whether a dense step should take over the one that makes its first operand. */
  bool (*feeds)(const Graph *graph, const Step *feeder, const Step *dense_step);
} Target;

typedef struct PlanOptions {
  const Target *target;  /* without one, each node becomes a step of the plain evaluator */
  bool may_spoil_inputs; /* a failed run need not put back what it overwrote */
  const bool *is_frozen; /* per input, or NULL */
  uint32_t bare_inputs;  /* so many of the last inputs are not the host's tensors */
} PlanOptions;

/* A plan with a larger arena is unfinished, and must not run. */
#define PLAN_MAX_BYTES (INT64_C(1) << 40)

/* The plan is to be released whether this succeeds or not. */
Status plan_create(const Graph *graph, PlanOptions options, Plan *plan, Error *error);
void plan_release(Plan *plan);

bool step_is_kernel(const Step *step); /* as opposed to a check, a save or the host's work */
void plan_print_step(const Plan *plan, const Step *step, Text *text); /* one line, no newline */
void plan_print(const Plan *plan, Text *text);

#endif
