/* Runs an executable: stretches of kernels, with the host's work between them.
 *
 * A run that fails puts back what it overwrote and gives back every tensor that it was given. */
#include <stdatomic.h>
#include <string.h>

#include "base/clock.h"
#include "ir/strided.h"
#include "runtime/fences.h"
#include "runtime/staged.h"
#include "runtime/task.h"
#include "runtime/workspace.h"

enum { NO_FAILURE = INT32_MAX };

typedef struct Run {
  TaskMemory memory;
  const Host *host;
  int threads;
  const Stretch *stretch;
  double *seconds; /* per step, or NULL */
  _Atomic int32_t failed_step;
  Error *error; /* written by whoever sets `failed_step` */
} Run;

static bool has_failed_before(Run *run, int32_t step) {
  return atomic_load_explicit(&run->failed_step, memory_order_relaxed) < step;
}

static void fail(Run *run, int32_t step, const Error *error) {
  int32_t none = NO_FAILURE;
  if (atomic_compare_exchange_strong(&run->failed_step, &none, step)) *run->error = *error;
}

static void charge(const Run *run, int32_t step, double *since) {
  double time = clock_now();
  run->seconds[step] += time - *since;
  *since = time;
}

/* A barrier stands wherever a parallel task meets another task. Every worker passes every barrier,
 * even after a failure, and sees a failure by the first barrier after it. */
static void run_tasks(const Worker *worker, void *context) {
  static const Worker ALONE = {.index = 0, .count = 1};
  Run *run = context;
  const Task *tasks = run->memory.executable->tasks;
  int32_t end = run->stretch->end;
  bool is_timed = run->seconds && worker->index == 0;
  double since = is_timed ? clock_now() : 0;
  bool is_fenced = FENCE_BYTES > 0 && worker->count == 1;
  Error error;
  if (is_fenced) fences_set_arena(&run->memory, false);
  for (int32_t step = run->stretch->begin; step < end; step++) {
    const Task *task = &tasks[step];
    if (is_fenced) fences_set_step(&run->memory, task->step, true);
    if ((task->is_parallel || worker->index == 0) && !has_failed_before(run, step) &&
        task_run(task, &run->memory, task->is_parallel ? worker : &ALONE, &error) != STATUS_OK) {
      fail(run, step, &error);
    }
    if (worker->count > 1 && step + 1 < end && (task->is_parallel || task[1].is_parallel)) {
      team_barrier(worker);
    }
    if (is_timed) charge(run, step, &since);
    if (is_fenced) fences_set_step(&run->memory, task->step, false);
  }
  if (is_fenced) fences_set_arena(&run->memory, true);
}

/* ---- The host's part ---- */

static bool fail_in_host(Run *run, int32_t step, NodeId node, const char *action) {
  Error error;
  error_set(&error, STATUS_HOST_FAILED, "the host could not %s", action);
  error.origin = run->memory.executable->graph->nodes.items[node].origin;
  fail(run, step, &error);
  return false;
}

static bool allocate_buffers(Run *run) {
  const Executable *executable = run->memory.executable;
  for (BufferId id = run->stretch->first_allocated; id != NO_BUFFER;
       id = executable->links[id].next_allocated) {
    const Buffer *buffer = &executable->plan.buffers.items[id];
    HostTensor tensor;
    if (!run->host->allocate(run->host->context, buffer->value, &tensor)) {
      NodeId producer = executable->graph->values.items[buffer->value].producer;
      return fail_in_host(run, run->stretch->begin, producer, "allocate a tensor");
    }
    run->memory.tensors[buffer->tensor] = tensor;
  }
  return true;
}

static void release_tensor(const Run *run, HostTensor *tensor) {
  if (tensor->data || tensor->handle) run->host->release(run->host->context, *tensor);
  *tensor = (HostTensor){0};
}

static void release_buffers(const Run *run) {
  const Executable *executable = run->memory.executable;
  for (BufferId id = run->stretch->first_released; id != NO_BUFFER;
       id = executable->links[id].next_released) {
    release_tensor(run, &run->memory.tensors[executable->plan.buffers.items[id].tensor]);
  }
}

typedef struct HostCall {
  const Run *run;
  const Step *step;
  HostTensor *operands, *views; /* the views are those operands that must be given back */
  int operand_count, view_count;
  bool failed;
} HostCall;

static void pass_operand(ValueId value, void *context) {
  HostCall *call = context;
  const Run *run = call->run;
  const Placement *place = &call->step->places[call->operand_count];
  const Buffer *buffer = &run->memory.executable->plan.buffers.items[place->buffer];
  HostTensor *operand = &call->operands[call->operand_count++];
  *operand = run->memory.tensors[buffer->tensor];
  if (buffer->value == value || call->failed) return;
  call->failed = !run->host->view(run->host->context, value, *operand, place->at.offset, operand);
  if (!call->failed) call->views[call->view_count++] = *operand;
}

static bool call_host(Run *run, int32_t index) {
  const Executable *executable = run->memory.executable;
  const Step *step = executable->tasks[index].step;
  HostTensor *list = (HostTensor *)(run->memory.workspace + executable->operands_offset);
  HostCall call = {run, step, .operands = list, .views = list + step->place_count};
  double since = run->seconds ? clock_now() : 0;
  node_visit_operands(&executable->graph->nodes.items[step->node], pass_operand, &call);
  bool succeeded = !call.failed &&
                   run->host->call(run->host->context, step->node, list, list + call.operand_count);
  for (int i = 0; i < call.view_count; i++) release_tensor(run, &call.views[i]);
  if (!succeeded) return fail_in_host(run, index, step->node, "run an operator");
  for (int i = call.operand_count; i < step->place_count; i++) {
    run->memory.tensors[executable->plan.buffers.items[step->places[i].buffer].tensor] = list[i];
  }
  if (run->seconds) charge(run, index, &since);
  return true;
}

/* ---- The run ---- */

static bool run_stretch(Run *run) {
  const Stretch *stretch = run->stretch;
  const Host *host = run->host;
  if (!allocate_buffers(run)) return false;
  if (stretch->is_long) host->leave(host->context);
  team_run(stretch->is_parallel ? run->threads : 1, run_tasks, run);
  if (stretch->is_long) host->enter(host->context);
  if (has_failed_before(run, NO_FAILURE)) return false;
  bool has_host_step = stretch->end < (int32_t)run->memory.executable->plan.steps.count;
  if (has_host_step && !call_host(run, stretch->end)) return false;
  release_buffers(run);
  return true;
}

static void undo(Run *run) {
  const Executable *executable = run->memory.executable;
  for (int32_t step = run->failed_step - 1; step >= 0; step--) {
    const Task *task = &executable->tasks[step];
    if (task->step->kind == STEP_SAVE) task_restore(task, &run->memory);
  }
  int32_t first = TENSOR_FIRST_INPUT + (int32_t)executable->graph->inputs.count;
  for (int32_t i = first; i < executable->plan.tensor_count; i++) {
    release_tensor(run, &run->memory.tensors[i]);
  }
}

static void fill_table(const TaskMemory *memory, const HostTensor *inputs) {
  const Executable *executable = memory->executable;
  HostTensor *tensors = memory->tensors;
  int32_t input_count = (int32_t)executable->graph->inputs.count;
  tensors[TENSOR_ARENA].data = memory->workspace + executable->arena_offset;
  tensors[TENSOR_CONSTANTS].data = executable->plan.constants.items;
  int32_t given = input_count - (int32_t)executable->frozen.hoisted_count;
  for (int32_t i = 0; i < given; i++) tensors[TENSOR_FIRST_INPUT + i] = inputs[i];
  for (int32_t i = given; i < input_count; i++)
    tensors[TENSOR_FIRST_INPUT + i] = executable->frozen.inputs[i];
  for (int32_t i = TENSOR_FIRST_INPUT + input_count; i < executable->plan.tensor_count; i++) {
    tensors[i] = (HostTensor){0};
  }
}

static bool keep_what_is_written_back(const Executable *executable, const HostTensor *inputs,
                                      Journal *journal) {
  const Graph *graph = executable->graph;
  for (uint32_t i = 0; i < graph->outputs.count; i++) {
    int32_t input = graph->outputs.items[i].into_input;
    if (input < 0 || !executable->plan.buffers.items[input].is_written_back) continue;
    const Type *type = graph_type(graph, graph->inputs.items[input]);
    Strided layout = strided_eager(type, NULL);
    journal_keep(journal, inputs[input].data, strided_span_bytes(type, &layout));
  }
  return !journal->failed;
}

Status executable_run_fixed(Executable *executable, const HostTensor *inputs, HostTensor *outputs,
                            const Host *host, int threads, RunNotes notes, Error *error) {
  if (notes.journal && !keep_what_is_written_back(executable, inputs, notes.journal))
    return error_no_memory(error);
  if (threads < 1 || !executable->wants_threads) threads = 1;
  char *workspace =
      workspace_acquire(executable->workers_offset + executable->worker_bytes * (size_t)threads);
  if (!workspace) return error_no_memory(error);
  Run run = {.memory = {executable, (HostTensor *)workspace, workspace,
                        native_enter(&executable->native), notes.journal},
             .host = host,
             .threads = threads,
             .stretch = executable->stretches.items,
             .failed_step = NO_FAILURE,
             .seconds = notes.step_seconds,
             .error = error};
  fill_table(&run.memory, inputs);
  const Stretch *end = run.stretch + executable->stretches.count;
  while (run.stretch < end && run_stretch(&run)) run.stretch++;

  Status status = run.stretch == end ? STATUS_OK : error->status;
  if (status != STATUS_OK) undo(&run);
  for (uint32_t i = 0; status == STATUS_OK && i < executable->graph->outputs.count; i++) {
    BufferId id = executable->plan.outputs[i];
    outputs[i] = id == NO_BUFFER ? (HostTensor){0}
                                 : run.memory.tensors[executable->plan.buffers.items[id].tensor];
  }
  workspace_release(workspace);
  return status;
}

void executable_make_room(const Executable *executable, size_t bytes) {
  if (!executable->staged) workspace_shed(executable->workers_offset, bytes);
}

Status executable_time(Executable *executable, const HostTensor *inputs, HostTensor *outputs,
                       const Host *host, int threads, double *step_seconds, Error *error) {
  if (executable->staged)
    return staged_run(executable->staged, NULL, inputs, outputs, host, threads, error);
  RunNotes notes = {0};
  notes.step_seconds = step_seconds;
  return executable_run_fixed(executable, inputs, outputs, host, threads, notes, error);
}

Status executable_run(Executable *executable, const HostTensor *inputs, HostTensor *outputs,
                      const Host *host, int threads, Error *error) {
  return executable_time(executable, inputs, outputs, host, threads, NULL, error);
}

Status executable_run_sized(Executable *executable, int64_t *symbols, const HostTensor *inputs,
                            HostTensor *outputs, const Host *host, int threads, Error *error) {
  if (!executable->staged) return executable_run(executable, inputs, outputs, host, threads, error);
  return staged_run(executable->staged, symbols, inputs, outputs, host, threads, error);
}
