/* The dense kernels: matmul, convolution, attention and pooling, as ir/primitives.h defines them.
 *
 * `dense_prepare` turns a problem (sizes and strides, no addresses) into a plan at compile time.
 * `dense_run` is then called by every worker of a team. It allocates nothing and holds no barrier:
 * the operands must be complete before the call, and the result is complete once every worker has
 * returned. The values of a result do not depend on the number of workers. */
#ifndef STATOR_KERNELS_DENSE_H
#define STATOR_KERNELS_DENSE_H

#include "base/dtype.h"
#include "base/memory.h"
#include "base/status.h"
#include "base/team.h"

enum { DENSE_MAX_RANK = 8, DENSE_MAX_SPATIAL = 3 };

typedef enum DenseKind { DENSE_MATMUL, DENSE_CONVOLUTION, DENSE_ATTENTION, DENSE_POOL } DenseKind;

/* The tensors of a problem. The first four are the primitive's operands in their order.
 *
 * The three terms are optional, have the result's sizes (a stride of 0 broadcasts), and are applied
 * on the way out of the registers, at next to no cost:
 *   result = clamp(value * scale + shift + residual)
 * Attention takes neither terms nor a clamp. No tensor may overlap the result. */
typedef enum DenseSlot {
  DENSE_FIRST,  /* a, x or q */
  DENSE_SECOND, /* b, the weight or k */
  DENSE_VALUES, /* v */
  DENSE_MASK,
  DENSE_SCALE,
  DENSE_SHIFT,
  DENSE_RESIDUAL,
  DENSE_RESULT,
  DENSE_SLOT_COUNT
} DenseSlot;

typedef struct DenseTensor {
  int rank; /* 0: absent */
  DType dtype;
  int64_t sizes[DENSE_MAX_RANK];
  int64_t strides[DENSE_MAX_RANK]; /* in elements, of any sign */
} DenseTensor;

/* Start from a zeroed one, and fill in what the kind uses. */
typedef struct DenseProblem {
  DenseKind kind;
  DenseTensor tensors[DENSE_SLOT_COUNT];

  /* Operands whose elements never change, so that a plan may keep one in a form of its own. */
  bool is_frozen[DENSE_SLOT_COUNT];

  /* Below `dense_variant_count`. 0 is what the estimates choose, and the others are worth timing
   * against it. They add in different orders. */
  int variant;

  bool clamps;           /* NaN passes through */
  float lowest, highest; /* either may be infinite */

  /* Convolution and pooling, one entry per spatial dimension. */
  int64_t stride[DENSE_MAX_SPATIAL], padding[DENSE_MAX_SPATIAL], dilation[DENSE_MAX_SPATIAL];
  int64_t groups;                    /* convolution */
  int64_t window[DENSE_MAX_SPATIAL]; /* pooling */
  bool takes_maximum;                /* pooling: else the sum */

  bool causal; /* attention */
  float score_scale;
} DenseProblem;

/* A finished part of the result, seen as [batch, row, column], where batch and column may stand for
 * several dimensions in row-major order:
 *   matmul                [leading dimensions, m, n]
 *   convolution, pooling  [n, channel, spatial dimensions]
 *   attention             [b and h, m, e] */
typedef struct DenseTile {
  int64_t batch;
  Span rows, columns;
} DenseTile;

/* Called on the worker that stored the tile, while it is in that worker's cache. The tiles cover
 * the result exactly once, and the kernel never looks at one again, so it may be overwritten. */
typedef void (*DenseEpilogue)(void *context, const Worker *worker, const DenseTile *tile);

typedef struct DensePlan DensePlan;

typedef struct DenseCall {
  void *data[DENSE_SLOT_COUNT]; /* each tensor's element at index zero */
  void *scratch;                /* `dense_scratch_bytes` for the whole team, on a cache line */
  void *packed;                 /* `dense_packed_bytes`, on a cache line */
  DenseEpilogue epilogue;       /* or NULL */
  void *context;
  const struct DenseCall *feeder; /* for `dense_prepare_fed`; only its data are used */

  /* Optional: a plan that the team will run soon, and the data of its `dense_streamed_slot`
   * (packed, if that slot is). Each worker ends its run by prefetching what it will need first
   * there. */
  const DensePlan *next_plan;
  const void *next_data;
} DenseCall;

/* Plans for a team of `threads`; a team of any other size runs the plan correctly too. The plan
 * lives in the arena and does not refer to the problem.
 *
 * Tensors are float32, except that a mask may be bool, and that both operands of a matmul, or keys
 * and values, may be float16 or bfloat16. A matmul or a convolution without terms or a clamp may be
 * all float64.
 *
 * STATUS_UNSUPPORTED: other dtypes, or one of the few layouts that are refused: the spatial
 * dimensions of a result, a term or a convolution's weight cannot be walked with one stride.
 * Row-major and channels-last tensors are never refused. */
Status dense_prepare(const DenseProblem *problem, int threads, Arena *arena, const DensePlan **plan,
                     Error *error);

/* Whether the problem should compute its first operand, which is the feeder's result, by itself:
 * that is so for a large pointwise convolution into a depthwise one, both channels-last. The plan
 * of `dense_prepare_fed` then does the work of both, and never touches the tensor between them. */
bool dense_can_feed(const DenseProblem *feeder, const DenseProblem *problem);
Status dense_prepare_fed(const DenseProblem *feeder, const DenseProblem *problem, int threads,
                         Arena *arena, const DensePlan **plan, Error *error);

int dense_variant_count(const DenseProblem *problem);

size_t dense_scratch_bytes(const DensePlan *plan);

/* If not zero, the plan wants its own form of the frozen operand in `dense_packed_slot`. Then
 * `dense_pack` must fill DenseCall.packed once, from that operand alone, which no run reads. */
size_t dense_packed_bytes(const DensePlan *plan);
DenseSlot dense_packed_slot(const DensePlan *plan);
void dense_pack(const DensePlan *plan, const DenseCall *call);

enum { DENSE_NO_SLOT = -1 };

/* The large operand that the plan expects to come from memory, or DENSE_NO_SLOT. */
int dense_streamed_slot(const DensePlan *plan);

/* How many workers get work. The others touch no tensor, and need not call. */
int dense_worker_count(const DensePlan *plan);

void dense_run(const DensePlan *plan, const DenseCall *call, const Worker *worker);

enum { DENSE_ANY_DIMENSION = -1 };

/* The dimension of an operand or of the result that should have stride 1, judging by the problem's
 * kind, sizes and attributes alone. DENSE_ANY_DIMENSION: either a matrix's rows or its columns
 * (for an image, channels or pixels) will do, so follow the neighbours. The kernels transpose tiles
 * in cache, so a wish is worth granting when that is free, and never worth a copy. Terms are
 * fastest when they are broadcast or laid out like the result. */
int dense_preferred_dimension(const DenseProblem *problem, DenseSlot slot);

#endif
