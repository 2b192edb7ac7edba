/* The scheduler's view of the tuned kernels: see target.h. */
#include "runtime/target.h"

#include <math.h>
#include <string.h>

#include "runtime/block_program.h"

_Static_assert((int)PLACE_SCALE == DENSE_SCALE && (int)PLACE_SHIFT == DENSE_SHIFT &&
                   (int)PLACE_RESIDUAL == DENSE_RESIDUAL && (int)PLACE_RESULT == DENSE_RESULT &&
                   (int)ANY_DIMENSION == DENSE_ANY_DIMENSION,
               "a step's places are a problem's slots");

static bool fuses(const Graph *graph, const Node *node) {
  DType result = graph_type(graph, node->first_result)->dtype;
  if (op_info(node->op)->class == CLASS_REDUCTION) {
    return block_reduce_along(block_program_reduction(node->op), result) != NULL;
  }
  DType operand = graph_type(graph, node->arguments[node->argument_count - 1].value)->dtype;
  return block_program_pointwise(node->op, result, operand) != NULL;
}

static bool describe_tensor(const Type *type, const Placement *place, DenseTensor *tensor) {
  if (type->rank > DENSE_MAX_RANK) return false;
  Extents shape = extents_of(type);
  Affine at = place ? place->at : affine_row_major(&shape);
  tensor->rank = type->rank;
  tensor->dtype = type->dtype;
  int64_t reach = 1;
  for (int d = type->rank - 1; d >= 0; d--) {
    tensor->sizes[d] = shape.sizes[d];
    tensor->strides[d] = shape.sizes[d] == 1 ? reach : at.steps[d];
    reach = tensor->strides[d] * shape.sizes[d];
  }
  return true;
}

static void copy_list(const Argument *list, int64_t *to) {
  for (uint32_t i = 0; i < list->count; i++) to[i] = list->items[i].integer.hint;
}

static void describe_attributes(const Node *node, const Step *step, DenseProblem *problem) {
  const Argument *arguments = node->arguments;
  if (node->op == OP_MATMUL) {
    problem->kind = DENSE_MATMUL;
    return;
  }
  if (node->op == OP_ATTENTION) {
    problem->kind = DENSE_ATTENTION;
    problem->causal = arguments[4].boolean;
    problem->score_scale = (float)arguments[5].real;
    return;
  }
  copy_list(&arguments[2], problem->stride);
  copy_list(&arguments[3], problem->padding);
  copy_list(&arguments[4], problem->dilation);
  if (node->op == OP_POOL) {
    problem->kind = DENSE_POOL;
    copy_list(&arguments[1], problem->window);
    problem->takes_maximum = strcmp(arguments[5].string, "maximum") == 0;
    return;
  }
  problem->kind = DENSE_CONVOLUTION;
  problem->groups = arguments[5].integer.hint;
  for (uint32_t i = 0; step->folded_padding && i < arguments[3].count; i++) {
    problem->padding[i] += step->folded_padding->items[2 + i].integer.hint;
  }
}

bool target_describe(const Graph *graph, const Step *step, DenseProblem *problem) {
  const Node *node = &graph->nodes.items[step->node];
  const Type *result = graph_type(graph, node->first_result);
  bool is_image = node->op == OP_CONVOLUTION || node->op == OP_POOL;
  if (is_image && result->rank - 2 > DENSE_MAX_SPATIAL) return false;
  *problem = (DenseProblem){.clamps = step->lowest > -INFINITY || step->highest < INFINITY,
                            .lowest = step->lowest,
                            .highest = step->highest};
  for (int slot = 0; slot < DENSE_SLOT_COUNT; slot++) {
    const Placement *place = step->places ? &step->places[slot] : NULL;
    const Type *type = result;
    if (slot < DENSE_SCALE) {
      if (slot >= node->argument_count || node->arguments[slot].kind != ARGUMENT_VALUE) continue;
      type = graph_type(graph, slot == 0 ? step->value : node->arguments[slot].value);
    } else if (slot != DENSE_RESULT && (!place || place->buffer == NO_BUFFER)) {
      continue;
    }
    problem->is_frozen[slot] = step->frozen_places >> slot & 1;
    if (!describe_tensor(type, place, &problem->tensors[slot])) return false;
  }
  problem->variant = step->variant;
  describe_attributes(node, step, problem);
  return true;
}

/* A product would store such a result an element at a time. A copy after it is faster. */
static bool scatters_result(const DenseProblem *problem) {
  const DenseTensor *result = &problem->tensors[DENSE_RESULT];
  if (problem->kind != DENSE_MATMUL || result->dtype != DTYPE_FLOAT32) return false;
  for (int d = result->rank - 2; d < result->rank; d++) {
    if (result->sizes[d] == 1 || result->strides[d] == 1) return false;
  }
  return true;
}

/* Running out of memory counts as a refusal, which is always safe. */
static bool accepts(const Graph *graph, const Step *step) {
  DenseProblem problem;
  if (!target_describe(graph, step, &problem) || scatters_result(&problem)) return false;
  Arena arena = {0};
  const DensePlan *plan = NULL;
  Error error;
  Status status = dense_prepare(&problem, 1, &arena, &plan, &error);
  arena_release(&arena);
  return status == STATUS_OK;
}

static int preferred_dimension(const Graph *graph, const Step *step, int place) {
  DenseProblem problem;
  if (!target_describe(graph, step, &problem)) return ANY_DIMENSION;
  return dense_preferred_dimension(&problem, (DenseSlot)place);
}

static bool feeds(const Graph *graph, const Step *feeder, const Step *step) {
  DenseProblem first, second;
  return target_describe(graph, feeder, &first) && target_describe(graph, step, &second) &&
         dense_can_feed(&first, &second);
}

const Target TUNED_TARGET = {fuses, accepts, preferred_dimension, feeds};
