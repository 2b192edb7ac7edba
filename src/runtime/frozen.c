/* Freezing: see frozen.h. */
#include "runtime/frozen.h"

#include <string.h>

#include "ir/strided.h"
#include "runtime/target.h"
#include "runtime/task.h"
#include "schedule/hoist.h"

static void *allocate_block(Frozen *frozen, size_t bytes) {
  if (!ARRAY_RESERVE(&frozen->blocks, frozen->blocks.count + 1)) return NULL;
  return frozen->blocks.items[frozen->blocks.count++] = memory_allocate_aligned(bytes);
}

void frozen_release(Frozen *frozen) {
  for (uint32_t i = 0; i < frozen->blocks.count; i++) memory_free(frozen->blocks.items[i]);
  ARRAY_RELEASE(&frozen->blocks);
}

/* ---- Hoisted values ---- */

static bool list_inputs(Executable *executable, const HostTensor *given) {
  const Graph *graph = executable->graph;
  Frozen *frozen = &executable->frozen;
  size_t room = graph->values.count + 1;
  frozen->inputs = ARENA_NEW(&executable->arena, HostTensor, room);
  frozen->is_frozen = ARENA_NEW(&executable->arena, bool, 2 * room);
  if (!frozen->inputs || !frozen->is_frozen) return false;
  frozen->is_kept = frozen->is_frozen + room;
  for (uint32_t i = 0; i < graph->inputs.count; i++) {
    frozen->inputs[i] = given[i];
    frozen->is_frozen[i] = given[i].data != NULL;
  }
  for (uint32_t i = 0; i < graph->outputs.count; i++) {
    int32_t written = graph->outputs.items[i].into_input;
    if (written >= 0) frozen->is_frozen[written] = false;
  }
  return true;
}

static void stay(void *context) { (void)context; }

/* Takes `once`. Its outputs all overwrite inputs, so it asks nothing of a host. */
static Status run_once(Frozen *frozen, Graph *once, const CompileOptions *options, Error *error) {
  uint32_t count = once->outputs.count;
  uint32_t first = once->inputs.count - count;
  bool has_memory = true;
  for (uint32_t i = first; i < once->inputs.count; i++) {
    const Type *type = graph_type(once, once->inputs.items[i]);
    Strided layout = strided_eager(type, NULL);
    frozen->inputs[i].data = allocate_block(frozen, strided_span_bytes(type, &layout));
    frozen->is_frozen[i] = true;
    has_memory &= frozen->inputs[i].data != NULL;
  }
  Executable *executable = NULL;
  CompileOptions plain = {.use_evaluator = options->use_evaluator, .may_spoil_inputs = true};
  TRY(executable_create_simplified(once, &plain, &executable, error));
  HostTensor *outputs = memory_allocate(count * sizeof *outputs);
  Status status = has_memory && outputs
                      ? executable_run(executable, frozen->inputs, outputs,
                                       &(Host){.leave = stay, .enter = stay}, 1, error)
                      : error_no_memory(error);
  memory_free(outputs);
  executable_destroy(executable);
  return status;
}

Status frozen_hoist(Executable *executable, const CompileOptions *options, Error *error) {
  Frozen *frozen = &executable->frozen;
  if (!list_inputs(executable, options->frozen)) return error_no_memory(error);
  Hoisted hoisted;
  Status status =
      hoist_frozen(executable->graph, frozen->is_frozen, frozen->is_kept, &hoisted, error);
  uint32_t count = status == STATUS_OK ? hoisted.once->outputs.count : 0;
  if (count > 0) {
    status = run_once(frozen, hoisted.once, options, error);
  } else {
    graph_destroy(hoisted.once);
  }
  bool is_done = count > 0 && status == STATUS_OK;
  graph_destroy(is_done ? executable->graph : hoisted.rest);
  if (is_done) {
    executable->graph = hoisted.rest;
    frozen->hoisted_count = count;
  }
  /* A bad index stays in the graph, for each run to report. */
  return status == STATUS_BAD_DATA ? STATUS_OK : status;
}

/* ---- Packed weights ---- */

/* Tasks with the same key would pack the same bytes, as the steps of an unrolled loop do. */
typedef struct PackKey {
  DenseProblem problem;
  int64_t tensor, offset;
} PackKey;

static void find_key(const Executable *executable, const Task *task, PackKey *key) {
  const Address *address = &task->addresses[dense_packed_slot(task->dense)];
  memset(key, 0, sizeof *key);
  target_describe(executable->graph, task->step, &key->problem);
  key->tensor = address->tensor;
  key->offset = address->offset;
}

static bool pack_task(Executable *executable, uint32_t index, Map *tasks_by_key) {
  Frozen *frozen = &executable->frozen;
  Task *task = &executable->tasks[index];
  PackKey keys[2];
  find_key(executable, task, &keys[0]);
  uint64_t hash = hash_bytes(0, &keys[0], sizeof keys[0]);
  const uint64_t *earlier = map_find(tasks_by_key, hash);
  if (earlier) find_key(executable, &executable->tasks[*earlier], &keys[1]);
  if (earlier && memcmp((const char *)&keys[0], (const char *)&keys[1], sizeof keys[0]) == 0) {
    task->packed = executable->tasks[*earlier].packed;
    return true;
  }
  task->packed = allocate_block(frozen, dense_packed_bytes(task->dense));
  if (!task->packed) return false;
  int64_t input = keys[0].tensor - TENSOR_FIRST_INPUT;
  DenseCall call = {.packed = task->packed};
  call.data[dense_packed_slot(task->dense)] = (char *)frozen->inputs[input].data + keys[0].offset;
  dense_pack(task->dense, &call);
  frozen->is_kept[input] = true;
  return map_put(tasks_by_key, hash, index);
}

Status frozen_pack(Executable *executable, Error *error) {
  Map tasks_by_key = {0};
  bool succeeded = true;
  for (uint32_t i = 0; succeeded && i < executable->plan.steps.count; i++) {
    const DensePlan *dense = executable->tasks[i].dense;
    if (dense && dense_packed_bytes(dense) > 0) succeeded = pack_task(executable, i, &tasks_by_key);
  }
  map_release(&tasks_by_key);
  return succeeded ? STATUS_OK : error_no_memory(error);
}

bool executable_keeps_input(const Executable *executable, uint32_t input) {
  return executable->frozen.is_kept && executable->frozen.is_kept[input];
}
