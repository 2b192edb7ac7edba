/* The entry points of kernels/dense.h, and what the planners share. */
#include "kernels/dense/plan.h"

#include <unistd.h>

/* About what it costs to bring another core's caches in and to wait for it. */
enum { CYCLES_PER_WORKER = 6000 };

static bool takes_dtype(const DenseProblem *problem, int slot) {
  DType dtype = problem->tensors[slot].dtype, first = problem->tensors[DENSE_FIRST].dtype;
  if (first == DTYPE_FLOAT64) {
    bool is_product = problem->kind == DENSE_MATMUL || problem->kind == DENSE_CONVOLUTION;
    bool is_term = slot >= DENSE_SCALE && slot < DENSE_RESULT;
    return dtype == first && is_product && !is_term && !problem->clamps;
  }
  if (problem->kind == DENSE_MATMUL && slot <= DENSE_SECOND &&
      format_is_half(dtype_format(first))) {
    return dtype == first;
  }
  if (problem->kind == DENSE_ATTENTION && (slot == DENSE_SECOND || slot == DENSE_VALUES) &&
      format_is_half(dtype_format(dtype)))
    return true;
  return dtype == DTYPE_FLOAT32 || (slot == DENSE_MASK && dtype == DTYPE_BOOL);
}

static Status check_dtypes(const DenseProblem *problem, Error *error) {
  for (int slot = 0; slot < DENSE_SLOT_COUNT; slot++) {
    if (problem->tensors[slot].rank == 0 || takes_dtype(problem, slot)) continue;
    return error_set(error, STATUS_UNSUPPORTED, "no dense kernel takes %s there",
                     dtype_name(problem->tensors[slot].dtype));
  }
  return STATUS_OK;
}

/* Kernels multiply these numbers with each other and with the input's strides, which is safe while
 * windows stay near the image. */
bool windows_stay_near(const DenseProblem *problem) {
  enum { NEAR = 1 << 13 };
  if (problem->kind != DENSE_CONVOLUTION && problem->kind != DENSE_POOL) return true;
  const DenseTensor *input = &problem->tensors[DENSE_FIRST];
  for (int i = 0; i < input->rank - 2; i++) {
    int64_t most = larger(problem->stride[i], larger(problem->padding[i], problem->dilation[i]));
    if (problem->kind == DENSE_POOL) most = larger(most, problem->window[i]);
    if (most > input->sizes[2 + i] + NEAR) return false;
  }
  return true;
}

static double count_from(const DenseTensor *tensor, int first) {
  double count = 1;
  for (int i = first; i < tensor->rank; i++) count *= (double)tensor->sizes[i];
  return count;
}

static double terms_per_result(const DenseProblem *problem) {
  const DenseTensor *first = &problem->tensors[DENSE_FIRST];
  const DenseTensor *second = &problem->tensors[DENSE_SECOND];
  if (problem->kind == DENSE_MATMUL) return count_from(first, first->rank - 1);
  if (problem->kind == DENSE_CONVOLUTION) return count_from(second, 1);
  if (problem->kind == DENSE_ATTENTION) {
    double features = (double)larger(problem->tensors[DENSE_RESULT].sizes[3], 1);
    return (double)second->sizes[2] * (1 + (double)second->sizes[3] / features);
  }
  double taps = 1;
  for (int i = 0; i < first->rank - 2; i++) taps *= (double)problem->window[i];
  return taps;
}

/* Planners multiply sizes freely. The bound leaves them room, and is many hours of work. */
static Status check_work(const DenseProblem *problem, Error *error) {
  if (count_from(&problem->tensors[DENSE_RESULT], 0) * terms_per_result(problem) <= 0x1p54)
    return STATUS_OK;
  return error_set(error, STATUS_UNSUPPORTED, "it is too large for a dense kernel");
}

static bool is_empty(const DenseTensor *tensor) {
  for (int i = 0; i < tensor->rank; i++) {
    if (tensor->sizes[i] == 0) return true;
  }
  return false;
}

static Planning begin_planning(const DenseProblem *problem, int threads, Arena *arena,
                               const DensePlan **plan, Error *error) {
  Planning planning = {.problem = problem, .arena = arena, .error = error, .plan = plan};
  planning.base = (DensePlan){
      .micro = INSTRUCTION_SET_CHOOSE(dense_micro_kernels, instruction_set_current()),
      .workers = threads > 1 ? threads : 1,
      .streamed_slot = DENSE_NO_SLOT,
      .clamps = problem->clamps,
      .lowest = problem->lowest,
      .highest = problem->highest,
  };
  for (int slot = 0; slot < DENSE_SLOT_COUNT; slot++) {
    planning.base.has_slot[slot] = problem->tensors[slot].rank > 0;
  }
  return planning;
}

Status dense_prepare_fed(const DenseProblem *feeder, const DenseProblem *problem, int threads,
                         Arena *arena, const DensePlan **plan, Error *error) {
  if (!dense_can_feed(feeder, problem))
    return error_set(error, STATUS_UNSUPPORTED, "these dense problems do not run as one");
  Planning feeding = begin_planning(feeder, threads, arena, plan, error);
  Planning planning = begin_planning(problem, threads, arena, plan, error);
  return fed_plan(&feeding, &planning);
}

Status dense_prepare(const DenseProblem *problem, int threads, Arena *arena, const DensePlan **plan,
                     Error *error) {
  TRY(check_dtypes(problem, error));
  if (!windows_stay_near(problem))
    return error_set(error, STATUS_UNSUPPORTED, "the windows reach far beyond the image");
  TRY(check_work(problem, error));
  Planning planning = begin_planning(problem, threads, arena, plan, error);
  if (is_empty(&problem->tensors[DENSE_RESULT])) {
    return plan_finish(&planning, &planning.base, sizeof planning.base);
  }
  switch (problem->kind) {
  case DENSE_MATMUL: return matmul_plan(&planning);
  case DENSE_CONVOLUTION: return convolution_plan(&planning);
  case DENSE_ATTENTION: return attention_plan(&planning);
  case DENSE_POOL: return pool_plan(&planning);
  }
  return error_set(error, STATUS_INVALID, "unknown kind of dense problem");
}

int dense_variant_count(const DenseProblem *problem) {
  bool is_product = problem->kind == DENSE_MATMUL ||
                    (problem->kind == DENSE_CONVOLUTION && !convolution_is_channelwise(problem));
  return is_product && problem->tensors[DENSE_RESULT].dtype == DTYPE_FLOAT32 ? VARIANT_COUNT : 1;
}

size_t dense_scratch_bytes(const DensePlan *plan) {
  return (size_t)(plan->scratch_floats * plan->workers) * sizeof(float);
}

size_t dense_packed_bytes(const DensePlan *plan) {
  return (size_t)plan->packed_floats * sizeof(float);
}

DenseSlot dense_packed_slot(const DensePlan *plan) { return plan->packed_slot; }

void dense_pack(const DensePlan *plan, const DenseCall *call) {
  if (plan->packed_floats) plan->pack(plan, call);
}

int dense_streamed_slot(const DensePlan *plan) { return plan->streamed_slot; }

int dense_worker_count(const DensePlan *plan) { return plan->workers; }

void dense_run(const DensePlan *plan, const DenseCall *call, const Worker *worker) {
  int workers = worker->count < plan->workers ? worker->count : plan->workers;
  if (worker->index >= workers || plan->tasks == 0) return;
  Assignment assignment = {
      .call = call,
      .worker = worker,
      .scratch = (float *)call->scratch + worker->index * plan->scratch_floats,
      .tasks = balance_take_share(worker, workers, plan->tasks),
  };
  plan->run(plan, &assignment);
}

int dense_preferred_dimension(const DenseProblem *problem, DenseSlot slot) {
  const DenseTensor *weight = &problem->tensors[DENSE_SECOND];
  bool is_image = slot == DENSE_FIRST || slot == DENSE_RESULT;
  switch (problem->kind) {
  case DENSE_MATMUL: break;
  case DENSE_ATTENTION: return slot == DENSE_MASK ? DENSE_ANY_DIMENSION : 3;
  case DENSE_POOL: return is_image && !pool_has_few_channels(problem) ? 1 : DENSE_ANY_DIMENSION;
  case DENSE_CONVOLUTION:
    if (is_image && convolution_is_channelwise(problem)) return 1;
    if (slot == DENSE_FIRST && convolution_suits_winograd(problem)) return 1;
    /* Windows that overlap have each pixel transposed several times. With many channels that costs
     * less than layouts that differ where a network's branches meet. */
    if (weight->sizes[1] >= (int64_t)2 * MAX_LANES) break;
    for (int i = 2; i < weight->rank && slot == DENSE_FIRST; i++) {
      if (weight->sizes[i] > problem->stride[i - 2]) return weight->rank - 1;
    }
    break;
  }
  return DENSE_ANY_DIMENSION;
}

Status plan_finish(const Planning *planning, const DensePlan *plan, size_t bytes) {
  DensePlan *copy = arena_copy(planning->arena, plan, bytes);
  if (!copy) return error_no_memory(planning->error);
  copy->workers = (int)larger(smaller(copy->workers, copy->tasks), 1);
  *planning->plan = copy;
  return STATUS_OK;
}

void plan_limit_workers(DensePlan *plan, double cycles) {
  double worthwhile = cycles / CYCLES_PER_WORKER;
  if (worthwhile < plan->workers) plan->workers = worthwhile < 1 ? 1 : (int)worthwhile;
}

int64_t plan_reserve(DensePlan *plan, int64_t floats) {
  int64_t offset = plan->scratch_floats;
  plan->scratch_floats += round_up(floats, LINE_FLOATS);
  return offset;
}

int64_t plan_cache_floats(void) {
  enum { SMALLEST = 256 << 10, USUAL = 512 << 10, LARGEST = 2 << 20 };
  /* Asking may trap to a hypervisor. */
  static _Atomic int64_t known;
  if (known) return known;
  int64_t bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
  bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
  bytes = bytes > 0 ? smaller(larger(bytes, SMALLEST), LARGEST) : USUAL;
  known = bytes / (int64_t)sizeof(float);
  return known;
}

Destination plan_destination(const DensePlan *plan, const DenseCall *call,
                             const Placement *placements) {
  Placement result = placements[DENSE_RESULT];
  Destination destination = {.data = (float *)call->data[DENSE_RESULT] + result.offset,
                             .row_stride = result.row_stride,
                             .column_stride = result.column_stride,
                             .clamps = plan->clamps,
                             .lowest = plan->lowest,
                             .highest = plan->highest};
  for (int term = 0; term < TERM_COUNT; term++) {
    DenseSlot slot = (DenseSlot)(DENSE_SCALE + term);
    if (plan->has_slot[slot]) destination.terms[term] = call_matrix(call, slot, placements[slot]);
  }
  return destination;
}

bool plan_is_direct(const DensePlan *plan, const Placement *placements) {
  for (int slot = DENSE_SCALE; slot < DENSE_RESULT; slot++) {
    int64_t stride = placements[slot].column_stride;
    if (plan->has_slot[slot] && stride != 0 && stride != 1) return false;
  }
  return placements[DENSE_RESULT].column_stride == 1;
}

bool tensor_flat_stride(const DenseTensor *tensor, int first, int64_t *stride) {
  int64_t walked = 1;
  *stride = 1;
  for (int i = tensor->rank - 1; i >= first; i--) {
    if (tensor->sizes[i] <= 1) continue;
    if (walked == 1) *stride = tensor->strides[i];
    if (tensor->strides[i] != *stride * walked) return false;
    walked *= tensor->sizes[i];
  }
  return true;
}
