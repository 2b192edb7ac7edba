/* Binds one step to its kernels, and runs it. The host's steps are run.c's. */
#include "runtime/task.h"

#include <string.h>

#include "base/balance.h"
#include "ir/evaluate.h"
#include "runtime/lines.h"
#include "runtime/save.h"
#include "runtime/target.h"

enum {
  PARALLEL_NANOSECONDS = 2500, /* less than this is not worth two barriers and cold caches */
  EVALUATOR_NANOSECONDS = 10,  /* per element */
  MULTIPLY_ADDS_PER_NANOSECOND = 32,
  STREAMED_ELEMENTS_PER_NANOSECOND = 8,
  ROUND_TILES = 16,
  SHARE_ROUNDS = 16, /* for each worker, so that shares can follow speeds */
};

/* ---- Binding ---- */

static double tensor_elements(const DenseTensor *tensor) {
  double elements = tensor->rank > 0;
  for (int d = 0; d < tensor->rank; d++) elements *= (double)tensor->sizes[d];
  return elements;
}

static double dense_nanoseconds(const DenseProblem *problem) {
  const DenseTensor *first = &problem->tensors[DENSE_FIRST];
  const DenseTensor *second = &problem->tensors[DENSE_SECOND];
  double depth = 1;
  if (problem->kind == DENSE_MATMUL) depth = (double)first->sizes[first->rank - 1];
  if (problem->kind == DENSE_CONVOLUTION)
    depth = tensor_elements(second) / (double)second->sizes[0];
  if (problem->kind == DENSE_ATTENTION) depth = 2 * (double)second->sizes[2];
  double results = tensor_elements(&problem->tensors[DENSE_RESULT]);
  return results * depth / MULTIPLY_ADDS_PER_NANOSECOND +
         (results + tensor_elements(first) + tensor_elements(second)) /
             STREAMED_ELEMENTS_PER_NANOSECOND;
}

/* A feeder gets no plan of its own. */
static Status prepare_dense(const Plan *plan, const DenseProblem *problem, int threads,
                            Arena *arena, Task *task, Error *error) {
  const Step *step = task->step;
  if (step->is_feeder) return STATUS_OK;
  task->nanoseconds += dense_nanoseconds(problem);
  if (!step->feeder_distance) return dense_prepare(problem, threads, arena, &task->dense, error);
  DenseProblem feeder;
  target_describe(plan->graph, step - step->feeder_distance, &feeder);
  task->nanoseconds += dense_nanoseconds(&feeder);
  return dense_prepare_fed(&feeder, problem, threads, arena, &task->dense, error);
}

static Status bind_dense(const Plan *plan, int threads, Arena *arena, Task *task, Error *error) {
  DenseProblem problem;
  target_describe(plan->graph, task->step, &problem);
  TRY(prepare_dense(plan, &problem, threads, arena, task, error));
  task->addresses = ARENA_NEW(arena, Address, DENSE_SLOT_COUNT);
  if (!task->addresses) return error_no_memory(error);
  for (int slot = 0; slot < DENSE_SLOT_COUNT; slot++) {
    const Placement *place = &task->step->places[slot];
    task->addresses[slot].tensor = -1;
    if (place->buffer == NO_BUFFER) continue;
    const Buffer *buffer = &plan->buffers.items[place->buffer];
    int64_t bytes = (int64_t)dtype_bytes(problem.tensors[slot].dtype);
    task->addresses[slot] = (Address){buffer->tensor, buffer->offset + place->at.offset * bytes};
  }
  task->is_parallel = task->dense && dense_worker_count(task->dense) > 1;
  return STATUS_OK;
}

static Status bind_kernel(const Plan *plan, Arena *arena, Task *task, Error *error) {
  const Kernel *kernel = &task->step->kernel;
  task->programs = ARENA_NEW(arena, BlockProgram, (size_t)kernel->nest_count);
  if (!task->programs) return error_no_memory(error);
  bool has_tiles = false;
  for (int n = 0; n < kernel->nest_count; n++) {
    TRY(block_program_create(plan, &kernel->nests[n], task->step->kind == STEP_DENSE, arena,
                             &task->programs[n], error));
    task->nanoseconds += nest_nanoseconds(&kernel->nests[n]);
    has_tiles = has_tiles || task->programs[n].tile_count > 1;
  }
  task->is_parallel = has_tiles && task->nanoseconds > PARALLEL_NANOSECONDS;
  return STATUS_OK;
}

typedef struct ElementCount {
  const Graph *graph;
  double elements;
} ElementCount;

static void count_elements(ValueId operand, void *context) {
  ElementCount *count = context;
  count->elements += (double)type_element_count(graph_type(count->graph, operand));
}

Status task_create(const Plan *plan, const Step *step, int threads, Arena *arena, Task *task,
                   Error *error) {
  *task = (Task){.step = step};
  if (step->kernel.nest_count > 0) TRY(bind_kernel(plan, arena, task, error));
  if (step->kind == STEP_DENSE) return bind_dense(plan, threads, arena, task, error);
  if (step->kind == STEP_EVALUATE || step->kind == STEP_COPY) {
    const Node *node = &plan->graph->nodes.items[step->node];
    if (step->kind == STEP_EVALUATE && plan->has_target && lines_take(plan->graph, node)) {
      task->is_by_lines = true;
      task->nanoseconds = lines_nanoseconds(plan->graph, node);
      task->is_parallel =
          task->nanoseconds > PARALLEL_NANOSECONDS && lines_are_independent(plan->graph, node);
      return STATUS_OK;
    }
    ElementCount count = {plan->graph, 0};
    node_visit_operands(node, count_elements, &count);
    if (node->result_count > 0) count_elements(node->first_result, &count);
    task->nanoseconds = count.elements * EVALUATOR_NANOSECONDS;
  }
  return STATUS_OK;
}

void task_link_streams(Task *tasks, uint32_t count) {
  const Task *next = NULL;
  for (uint32_t i = count; i > 0; i--) {
    Task *task = &tasks[i - 1];
    if (!task->dense) continue;
    task->next_streaming = next;
    int slot = dense_streamed_slot(task->dense);
    next = slot != DENSE_NO_SLOT && task->addresses[slot].tensor != TENSOR_ARENA ? task : NULL;
  }
}

/* ---- Tuned steps ---- */

static char *worker_scratch(const TaskMemory *memory, const Worker *worker) {
  const Executable *executable = memory->executable;
  return memory->workspace + executable->workers_offset +
         executable->worker_bytes * (size_t)worker->index;
}

/* NULL if the nest is the block executor's. */
static const NativeNest *find_native(const Task *task, const TaskMemory *memory, int nest) {
  NativeStep step = memory->native ? memory->native[task - memory->executable->tasks] : NULL;
  return step && step[nest].run ? &step[nest] : NULL;
}

static bool run_native(const NativeNest *nest, const TaskMemory *memory, NativeCall call) {
  _Static_assert(sizeof(NativeTensor) == sizeof(HostTensor), "native code reads the run's table");
  call.tensors = (const NativeTensor *)memory->tensors;
  call.find_copy = block_copy;
  return nest->run(&call, nest->starts);
}

/* The pieces of a kernel often share cache lines, so a worker takes them in turn, a few tiles at a
 * time. */
static bool run_pieces(const Task *task, const TaskMemory *memory, const Worker *worker) {
  int count = task->step->kernel.nest_count;
  char *scratch = worker_scratch(memory, worker);
  int64_t most = 0;
  for (int n = 0; n < count; n++) {
    if (task->programs[n].tile_count > most) most = task->programs[n].tile_count;
  }
  int64_t rounds = count == 1 || most <= ROUND_TILES ? 1 : most / ROUND_TILES / worker->count + 1;
  if (worker->count > 1 && rounds < SHARE_ROUNDS &&
      most >= (int64_t)2 * SHARE_ROUNDS * worker->count)
    rounds = SHARE_ROUNDS;
  int64_t parts = rounds * worker->count;
  Span share = balance_take_share(worker, worker->count, parts);
  for (int64_t part = share.begin; part < share.end; part++) {
    for (int n = 0; n < count; n++) {
      const NativeNest *native = find_native(task, memory, n);
      if (native) {
        if (!run_native(native, memory, (NativeCall){.part = part, .parts = parts})) return false;
        continue;
      }
      const BlockProgram *program = &task->programs[n];
      Span tiles = {0, program->tile_count};
      if (parts > 1) tiles = (Span){tiles.end * part / parts, tiles.end * (part + 1) / parts};
      if (!block_run_tiles(program, memory->tensors, scratch, tiles)) return false;
    }
  }
  return true;
}

static Status run_fused(const Task *task, const TaskMemory *memory, const Worker *worker,
                        Error *error) {
  if (run_pieces(task, memory, worker)) return STATUS_OK;
  error_set(error, STATUS_BAD_DATA, "an index is out of range");
  error->origin = memory->executable->graph->nodes.items[task->step->node].origin;
  return STATUS_BAD_DATA;
}

typedef struct EpilogueCall {
  const BlockProgram *program;
  const TaskMemory *memory;
  const NativeNest *native;
} EpilogueCall;

static void run_epilogue(void *context, const Worker *worker, const DenseTile *tile) {
  const EpilogueCall *call = context;
  if (call->native) {
    run_native(call->native, call->memory,
               (NativeCall){.batch = tile->batch,
                            .begins = {tile->rows.begin, tile->columns.begin},
                            .ends = {tile->rows.end, tile->columns.end}});
    return;
  }
  block_run_epilogue(call->program, call->memory->tensors, worker_scratch(call->memory, worker),
                     tile->batch, tile->rows, tile->columns);
}

/* NULL for a tensor that the host has yet to give. */
static const void *streamed_data(const Task *task, const TaskMemory *memory) {
  int slot = dense_streamed_slot(task->dense);
  if (slot == DENSE_NO_SLOT) return NULL; /* tuning chose another plan */
  if (task->packed && slot == (int)dense_packed_slot(task->dense)) return task->packed;
  const char *data = memory->tensors[task->addresses[slot].tensor].data;
  return data ? data + task->addresses[slot].offset : NULL;
}

static void find_data(const Task *task, const TaskMemory *memory, DenseCall *call) {
  for (int slot = 0; slot < DENSE_SLOT_COUNT; slot++) {
    const Address *at = &task->addresses[slot];
    call->data[slot] =
        at->tensor < 0 ? NULL : (char *)memory->tensors[at->tensor].data + at->offset;
  }
}

static void run_dense(const Task *task, const TaskMemory *memory, const Worker *worker) {
  if (!task->dense) return;
  EpilogueCall epilogue = {task->programs, memory, find_native(task, memory, 0)};
  DenseCall call, feeder;
  find_data(task, memory, &call);
  if (task->step->feeder_distance) find_data(task - task->step->feeder_distance, memory, &feeder);
  call.feeder = &feeder;
  call.scratch = memory->workspace + memory->executable->dense_offset;
  call.epilogue = task->programs ? run_epilogue : NULL;
  call.packed = task->packed;
  call.context = &epilogue;
  call.next_data = task->next_streaming ? streamed_data(task->next_streaming, memory) : NULL;
  call.next_plan = call.next_data ? task->next_streaming->dense : NULL;
  dense_run(task->dense, &call, worker);
}

/* ---- Plain steps ---- */

static char *address_of(const TaskMemory *memory, const Placement *place, DType dtype) {
  const Buffer *buffer = &memory->executable->plan.buffers.items[place->buffer];
  char *data = memory->tensors[buffer->tensor].data; /* an empty tensor may have none */
  return data ? data + buffer->offset + place->at.offset * (int64_t)dtype_bytes(dtype) : NULL;
}

static void find_strided(const TaskMemory *memory, const Placement *place, DType dtype,
                         Strided *strided) {
  strided->data = address_of(memory, place, dtype);
  memcpy(strided->strides, place->at.steps, sizeof strided->strides);
}

typedef struct OperandList {
  const TaskMemory *memory;
  const Placement *place;
  Strided *next;
} OperandList;

static void list_operand(ValueId operand, void *context) {
  OperandList *list = context;
  DType dtype = graph_type(list->memory->executable->graph, operand)->dtype;
  find_strided(list->memory, list->place++, dtype, list->next++);
}

static Status run_evaluator(const Step *step, const TaskMemory *memory, Error *error) {
  const Graph *graph = memory->executable->graph;
  const Node *node = &graph->nodes.items[step->node];
  Strided *operands = (Strided *)(memory->workspace + memory->executable->operands_offset);
  OperandList list = {memory, step->places, operands};
  node_visit_operands(node, list_operand, &list);
  const Strided *result = node->result_count > 0 ? list.next : NULL;
  if (result) list_operand(node->first_result, &list);
  return evaluate_node(graph, step->node, operands, result, error);
}

static Status run_lines(const Step *step, const TaskMemory *memory, const Worker *worker,
                        Error *error) {
  const Graph *graph = memory->executable->graph;
  const Node *node = &graph->nodes.items[step->node];
  Strided places[LINES_MAX_PLACES];
  OperandList list = {memory, step->places, places};
  node_visit_operands(node, list_operand, &list);
  list_operand(node->first_result, &list);
  return lines_run(graph, node, places, worker, error);
}

/* Leaves it to the evaluator to describe a failure. */
static Status run_check(const Step *step, const TaskMemory *memory, Error *error) {
  size_t count = (size_t)type_element_count(graph_type(memory->executable->graph, step->value));
  bool holds = !memchr(address_of(memory, step->places, DTYPE_BOOL), 0, count);
  return holds ? STATUS_OK : run_evaluator(step, memory, error);
}

static void run_copy(const Step *step, const TaskMemory *memory) {
  const Type *type = graph_type(memory->executable->graph, step->value);
  Strided from, to;
  find_strided(memory, &step->places[0], type->dtype, &from);
  find_strided(memory, &step->places[1], type->dtype, &to);
  strided_copy(type, &to, &from);
}

static void move_saved(const Step *step, const TaskMemory *memory, bool restores) {
  const Graph *graph = memory->executable->graph;
  const Type *part = graph_type(graph, step->value);
  int last = step->place_count - 1;
  Strided *places = (Strided *)(memory->workspace + memory->executable->operands_offset);
  for (int i = 0; i <= last; i++) {
    find_strided(memory, &step->places[i], i == 0 || i == last ? part->dtype : DTYPE_INT64,
                 &places[i]);
  }
  save_move(graph, step, places, restores, restores ? NULL : memory->journal);
}

void task_restore(const Task *task, const TaskMemory *memory) {
  move_saved(task->step, memory, true);
}

Status task_run(const Task *task, const TaskMemory *memory, const Worker *worker, Error *error) {
  switch (task->step->kind) {
  case STEP_FUSED: return run_fused(task, memory, worker, error);
  case STEP_EVALUATE:
    return task->is_by_lines ? run_lines(task->step, memory, worker, error)
                             : run_evaluator(task->step, memory, error);
  case STEP_CHECK: return run_check(task->step, memory, error);
  case STEP_DENSE: run_dense(task, memory, worker); break;
  case STEP_COPY: run_copy(task->step, memory); break;
  case STEP_SAVE:
    move_saved(task->step, memory, false);
    if (memory->journal && memory->journal->failed) return error_no_memory(error);
    break;
  case STEP_HOST: break;
  }
  return STATUS_OK;
}
