/* The compiler's pipeline, from a captured graph to tasks that are ready to run. */
#include "runtime/executable.h"

#include "base/arithmetic.h"
#include "ir/strided.h"
#include "ir/verify.h"
#include "lower/lower.h"
#include "runtime/staged.h"
#include "runtime/target.h"
#include "runtime/task.h"
#include "runtime/tune.h"
#include "runtime/workspace.h"
#include "schedule/attention.h"
#include "schedule/batch.h"
#include "schedule/simplify.h"

enum {
  REGION_NANOSECONDS = 15000, /* of parallel work, below which waking a team costs more */
  LONG_NANOSECONDS = 100000,  /* above which the host's other threads should get their turn */
};

static Status create_tasks(Executable *executable, Error *error) {
  const Plan *plan = &executable->plan;
  executable->tasks = ARENA_NEW(&executable->arena, Task, plan->steps.count + 1);
  if (!executable->tasks) return error_no_memory(error);
  int threads = team_usual_size();
  for (uint32_t i = 0; i < plan->steps.count; i++) {
    const Step *step = &plan->steps.items[i];
    if (task_create(plan, step, threads, &executable->arena, &executable->tasks[i], error)) {
      error->origin = plan->graph->nodes.items[step->node].origin;
      return error->status;
    }
  }
  task_link_streams(executable->tasks, plan->steps.count);
  return STATUS_OK;
}

static Stretch find_stretch(const Executable *executable, int32_t begin) {
  Stretch stretch = {begin, begin, .first_allocated = NO_BUFFER, .first_released = NO_BUFFER};
  double all = 0;
  double parallel = 0;
  for (; stretch.end < (int32_t)executable->plan.steps.count; stretch.end++) {
    const Task *task = &executable->tasks[stretch.end];
    if (task->step->kind == STEP_HOST) break;
    all += task->nanoseconds;
    if (task->is_parallel) parallel += task->nanoseconds;
  }
  stretch.is_parallel = parallel > REGION_NANOSECONDS;
  stretch.is_long = all > LONG_NANOSECONDS;
  return stretch;
}

/* The host is called only between stretches, so that is where its buffers come and go. */
static void link_host_buffers(Executable *executable, const uint32_t *stretch_of_step) {
  for (BufferId id = (BufferId)executable->plan.buffers.count - 1; id >= 0; id--) {
    const Buffer *buffer = &executable->plan.buffers.items[id];
    bool is_hosts = buffer->kind == BUFFER_ALLOCATED || buffer->kind == BUFFER_RETURNED;
    if (!is_hosts || buffer->first_step == NO_STEP) continue;
    if (buffer->kind == BUFFER_ALLOCATED) {
      Stretch *first = &executable->stretches.items[stretch_of_step[buffer->first_step]];
      executable->links[id].next_allocated = first->first_allocated;
      first->first_allocated = id;
    }
    if (!buffer->is_output) {
      Stretch *last = &executable->stretches.items[stretch_of_step[buffer->last_step]];
      executable->links[id].next_released = last->first_released;
      last->first_released = id;
    }
  }
}

static Status create_stretches(Executable *executable, Error *error) {
  int32_t count = (int32_t)executable->plan.steps.count;
  uint32_t *stretch_of_step = ARENA_NEW(&executable->arena, uint32_t, (size_t)count + 1);
  executable->links =
      ARENA_NEW(&executable->arena, BufferLinks, executable->plan.buffers.count + 1);
  if (!stretch_of_step || !executable->links) return error_no_memory(error);
  for (int32_t step = 0; step <= count;) {
    Stretch stretch = find_stretch(executable, step);
    for (; step <= stretch.end; step++) stretch_of_step[step] = executable->stretches.count;
    if (!ARRAY_PUSH(&executable->stretches, stretch)) return error_no_memory(error);
    executable->wants_threads = executable->wants_threads || stretch.is_parallel;
  }
  link_host_buffers(executable, stretch_of_step);
  return STATUS_OK;
}

static void lay_out_workspace(Executable *executable) {
  _Static_assert(sizeof(Strided) >= 2 * sizeof(HostTensor), "a host call uses the same memory");
  const Plan *plan = &executable->plan;
  size_t place_count = 0;
  size_t dense_bytes = 0;
  for (uint32_t i = 0; i < plan->steps.count; i++) {
    const Task *task = &executable->tasks[i];
    place_count = larger(place_count, (size_t)task->step->place_count);
    if (task->dense) dense_bytes = larger(dense_bytes, dense_scratch_bytes(task->dense));
    for (int n = 0; n < task->step->kernel.nest_count; n++) {
      executable->worker_bytes = larger(executable->worker_bytes, task->programs[n].scratch_bytes);
    }
  }
  executable->operands_offset = whole_lines(sizeof(HostTensor) * (size_t)plan->tensor_count);
  executable->dense_offset =
      executable->operands_offset + whole_lines(sizeof(Strided) * place_count);
  executable->arena_offset = executable->dense_offset + whole_lines(dense_bytes);
  executable->workers_offset = executable->arena_offset + (size_t)plan->arena_bytes;
}

static Status link_native(const CompileOptions *options, Executable *executable, Error *error) {
  Text source = {0};
  bool has_code = executable_print_source(executable, &source);
  Status status = source.failed ? error_no_memory(error) : STATUS_OK;
  if (has_code && !source.failed)
    executable->native.linked = options->find_linked(source.characters);
  text_release(&source);
  return status;
}

static Status enable_native(const CompileOptions *options, Executable *executable, Error *error) {
  if (options->find_linked) return link_native(options, executable, error);
  if (options->native == NATIVE_NEVER) return STATUS_OK;
  const char *root = options->cache_root;
  if (root) root = arena_copy_string(&executable->arena, root);
  if (options->cache_root && !root) return error_no_memory(error);
  double nanoseconds = 0;
  for (uint32_t i = 0; i < executable->plan.steps.count; i++)
    nanoseconds += executable->tasks[i].nanoseconds;
  if (!native_enable(&executable->native, &executable->plan, root, nanoseconds))
    return error_no_memory(error);
  if (options->native == NATIVE_AT_ONCE) native_start(&executable->native);
  return STATUS_OK;
}

static Status check_memory(const Plan *plan, Error *error) {
  bool fits = plan->arena_bytes <= PLAN_MAX_BYTES;
  for (uint32_t i = 0; i < plan->buffers.count; i++) {
    if (plan->buffers.items[i].kind != BUFFER_ALLOCATED) continue;
    const Type *type = graph_type(plan->graph, plan->buffers.items[i].value);
    Strided layout = strided_eager(type, NULL);
    fits &= strided_span_bytes(type, &layout) <= (size_t)PLAN_MAX_BYTES;
  }
  if (fits) return STATUS_OK;
  return error_set(error, STATUS_UNSUPPORTED,
                   "it needs more than 1 TiB for one result or for the values on the way");
}

static Status bind_graph(const CompileOptions *options, Executable *executable, Error *error) {
  /* The kernels trust the graph, so a fault in a pass must not reach them. */
  if (graph_verify(executable->graph, error)) {
    if (error->status == STATUS_INVALID) error->status = STATUS_INTERNAL;
    return error_note(error, "verify the simplified graph");
  }
  PlanOptions planning = {options->use_evaluator ? NULL : &TUNED_TARGET, options->may_spoil_inputs,
                          executable->frozen.is_frozen, executable->frozen.hoisted_count};
  if (plan_create(executable->graph, planning, &executable->plan, error) ||
      check_memory(&executable->plan, error)) {
    return error_note(error, "schedule");
  }
  if (options->tunes) tune_plan(&executable->plan, options->cache_root);
  if (create_tasks(executable, error) || create_stretches(executable, error) ||
      frozen_pack(executable, error)) {
    return error_note(error, "bind kernels");
  }
  lay_out_workspace(executable);
  return enable_native(options, executable, error);
}

/* Takes `graph`, and makes its simplified form the executable's. */
static Status simplify(Graph *graph, Executable *executable, Error *error) {
  graph_destroy(executable->graph);
  Status status = simplify_graph(graph, &executable->graph, error);
  graph_destroy(graph);
  return status == STATUS_OK ? STATUS_OK : error_note(error, "simplify");
}

static Status compile(const Graph *captured, const CompileOptions *options, Executable *executable,
                      Error *error) {
  if (graph_verify(captured, error)) return error_note(error, "verify");
  Graph *lowered = NULL;
  if ((options->stands_alone ? lower_graph_alone : lower_graph)(captured, &lowered, error))
    return error_note(error, "lower");
  TRY(simplify(lowered, executable, error));
  if (!options->use_evaluator) {
    Graph *rewritten = NULL;
    if (attention_recognize(executable->graph, &rewritten, error))
      return error_note(error, "recognize attention");
    if (rewritten) TRY(simplify(rewritten, executable, error));
    if (batch_products(executable->graph, &rewritten, error))
      return error_note(error, "batch products");
    if (rewritten) TRY(simplify(rewritten, executable, error));
  }
  if (options->frozen && frozen_hoist(executable, options, error))
    return error_note(error, "freeze");
  return bind_graph(options, executable, error);
}

static Status compile_stages(const Graph *captured, const CompileOptions *options,
                             Executable *executable, Error *error) {
  if (graph_verify(captured, error)) return error_note(error, "verify");
  CompileOptions kept = *options;
  kept.frozen = NULL;
  if (kept.cache_root) kept.cache_root = arena_copy_string(&executable->arena, kept.cache_root);
  executable->staged = ARENA_NEW(&executable->arena, Staged, 1);
  if (!executable->staged || (options->cache_root && !kept.cache_root))
    return error_no_memory(error);
  return staged_create(captured, &kept, executable->staged, error);
}

static Executable *create_empty(void) {
  Executable *executable = memory_allocate(sizeof *executable);
  if (executable) workspace_add_user();
  return executable;
}

static Status keep_if(Status status, Executable **executable) {
  if (status == STATUS_OK) return STATUS_OK;
  executable_destroy(*executable);
  *executable = NULL;
  return status;
}

Status executable_create_fixed(const Graph *captured, const CompileOptions *options,
                               Executable **executable, Error *error) {
  *executable = create_empty();
  if (!*executable) return error_no_memory(error);
  return keep_if(compile(captured, options, *executable, error), executable);
}

Status executable_create_simplified(Graph *graph, const CompileOptions *options,
                                    Executable **executable, Error *error) {
  *executable = create_empty();
  if (!*executable) {
    graph_destroy(graph);
    return error_no_memory(error);
  }
  (*executable)->graph = graph;
  return keep_if(bind_graph(options, *executable, error), executable);
}

Status executable_create(const Graph *captured, const CompileOptions *options,
                         Executable **executable, Error *error) {
  static const CompileOptions USUAL = {0};
  if (!options) options = &USUAL;
  if (!outline_is_needed(captured))
    return executable_create_fixed(captured, options, executable, error);
  *executable = create_empty();
  if (!*executable) return error_no_memory(error);
  return keep_if(compile_stages(captured, options, *executable, error), executable);
}

void executable_destroy(Executable *executable) {
  if (!executable) return;
  if (executable->staged) staged_release(executable->staged);
  native_release(&executable->native);
  frozen_release(&executable->frozen);
  ARRAY_RELEASE(&executable->stretches);
  arena_release(&executable->arena);
  plan_release(&executable->plan);
  graph_destroy(executable->graph);
  memory_free(executable);
  workspace_remove_user();
}
