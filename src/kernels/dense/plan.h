/* What the plans of all dense kernels have in common. Each kind's plan begins with a DensePlan, and
 * is cut into tasks that any worker can do alone, in any order. */
#ifndef STATOR_KERNELS_DENSE_PLAN_H
#define STATOR_KERNELS_DENSE_PLAN_H

#include "base/balance.h"
#include "kernels/dense.h"
#include "kernels/dense/blocks.h"

/* One worker's part in one call. */
typedef struct Assignment {
  const DenseCall *call;
  const Worker *worker;
  float *scratch; /* its own */
  Span tasks;
} Assignment;

struct DensePlan {
  void (*run)(const DensePlan *plan, const Assignment *assignment);
  void (*pack)(const DensePlan *plan, const DenseCall *call); /* with packed_floats */
  const MicroKernels *micro;
  int workers; /* on entry to a planner, the most that it may use */
  int64_t tasks;
  int64_t scratch_floats; /* of each worker */
  int64_t packed_floats;
  DenseSlot packed_slot;
  int streamed_slot; /* or DENSE_NO_SLOT; only a product has one */
  bool has_slot[DENSE_SLOT_COUNT];
  bool clamps;
  float lowest, highest;
};

/* The bits of DenseProblem.variant. For a convolution that has a method of its own, the other
 * roles are those of a plain product. */
enum {
  VARIANT_OTHER_ROLES = 1,
  VARIANT_SMALLER_BLOCKS = 2,
  VARIANT_LARGER_BLOCKS = 4,
  VARIANT_COUNT = 6
};

static inline int64_t variant_block(const DenseProblem *problem, int64_t usual) {
  if (problem->variant & VARIANT_SMALLER_BLOCKS) return usual / 2;
  return problem->variant & VARIANT_LARGER_BLOCKS ? 2 * usual : usual;
}

/* A planner starts from a copy of `base`, and ends with `plan_finish`. */
typedef struct Planning {
  const DenseProblem *problem;
  DensePlan base;
  Arena *arena;
  Error *error;
  const DensePlan **plan;
} Planning;

Status matmul_plan(const Planning *planning);
Status convolution_plan(const Planning *planning);
Status channelwise_plan(const Planning *planning); /* depthwise convolution and pooling */
Status winograd_plan(const Planning *planning);
Status pool_plan(const Planning *planning);
Status correlation_plan(const Planning *planning);
Status shallow_plan(const Planning *planning);
Status fed_plan(const Planning *feeding, const Planning *planning);
Status attention_plan(const Planning *planning);

bool windows_stay_near(const DenseProblem *problem); /* or no kernel may take it */
bool convolution_is_channelwise(const DenseProblem *problem);
bool pool_has_few_channels(const DenseProblem *problem);
bool convolution_is_correlation(const DenseProblem *problem);
bool convolution_suits_winograd(const DenseProblem *problem);
bool convolution_is_shallow(const DenseProblem *problem); /* whatever its result's layout */
bool shallow_takes_result(const Planning *planning);

/* Hands over a copy, in the arena, of a kind's plan of that many bytes. */
Status plan_finish(const Planning *planning, const DensePlan *plan, size_t bytes);

/* Lowers the number of workers until each has enough of the estimated cycles to be worth waking. */
void plan_limit_workers(DensePlan *plan, double cycles);

/* The offset, on a cache line, of a new part of each worker's scratch. */
int64_t plan_reserve(DensePlan *plan, int64_t floats);

/* How many floats one core's second-level cache holds. */
int64_t plan_cache_floats(void);

/* Where a matrix lies within a tensor. */
typedef struct Placement {
  int64_t offset, row_stride, column_stride;
} Placement;

static inline Placement placement_transposed(Placement placement) {
  return (Placement){placement.offset, placement.column_stride, placement.row_stride};
}

static inline Matrix call_matrix(const DenseCall *call, DenseSlot slot, Placement placement) {
  return (Matrix){(const float *)call->data[slot] + placement.offset, placement.row_stride,
                  placement.column_stride};
}

static inline Format dtype_format(DType dtype) {
  if (dtype == DTYPE_BFLOAT16) return FORMAT_BFLOAT16;
  return dtype == DTYPE_FLOAT16 ? FORMAT_FLOAT16 : FORMAT_FLOAT32;
}

static inline Operand placed_operand(const void *data, Placement placement, Format format) {
  return (Operand){(const char *)data + placement.offset * format_bytes(format),
                   placement.row_stride, placement.column_stride, format};
}

/* The result with its terms and clamp, given each slot's placement. */
Destination plan_destination(const DensePlan *plan, const DenseCall *call,
                             const Placement *placements);

/* Whether a destination with these placements will be direct. */
bool plan_is_direct(const DensePlan *plan, const Placement *placements);

/* The one stride that walks the dimensions from `first` on in row-major order, if there is one. */
bool tensor_flat_stride(const DenseTensor *tensor, int first, int64_t *stride);

static inline void assignment_report(const Assignment *assignment, DenseTile tile) {
  const DenseCall *call = assignment->call;
  if (call->epilogue) call->epilogue(call->context, assignment->worker, &tile);
}

#endif
