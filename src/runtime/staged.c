/* Steps through the stages of an outline. The host owns every tensor that passes between parts, so
 * a host node can take any of them. A pass of a loop whose body is one part allocates nothing. */
#include "runtime/staged.h"

#include <string.h>

#include "ir/compare.h"
#include "runtime/task.h"

/* ---- Creating ---- */

static uint32_t parameter_count(const Outline *outline, const Stage *stage) {
  return outline->parts.items[stage->part].graph->sizes->symbol_count;
}

static bool runs_part(const Stage *stage) {
  return stage->kind == STAGE_RUN || stage->kind == STAGE_MEASURE;
}

static Status blame_node(const Outline *outline, const Stage *stage, Error *error) {
  uint32_t count = outline->parts.items[stage->part].graph->nodes.count;
  error->origin = (uint32_t)error->origin < count ? stage->origins[error->origin] : NO_NODE;
  return error->status;
}

/* Parts are numbered in the order in which stages first run them. */
static Status compile_part(Staged *staged, const Stage *stage, const CompileOptions *options,
                           Error *error) {
  Outline *outline = &staged->outline;
  uint32_t count = parameter_count(outline, stage);
  size_t operands = (size_t)stage->inputs.count + (size_t)stage->outputs.count;
  if (operands > staged->most_operands) staged->most_operands = operands;
  if (count > staged->most_parameters) staged->most_parameters = count;
  if ((uint32_t)stage->part < staged->variants_count) return STATUS_OK;
  int64_t *recorded = ARENA_NEW(&outline->arena, int64_t, count + 1);
  if (!recorded) return error_no_memory(error);
  for (uint32_t i = 0; i < count; i++) recorded[i] = stage->parameters[i].hint;
  Status status = variants_create(&staged->variants[staged->variants_count++],
                                  &outline->parts.items[stage->part], recorded, options, error);
  return status == STATUS_OK ? STATUS_OK : blame_node(outline, stage, error);
}

Status staged_create(const Graph *captured, const CompileOptions *options, Staged *staged,
                     Error *error) {
  Outline *outline = &staged->outline;
  if (outline_create(captured, outline, error)) return error_note(error, "outline");
  const SizePool *pool = captured->sizes;
  staged->variants = ARENA_NEW(&outline->arena, Variants, outline->parts.count + 1);
  staged->recorded_symbols = ARENA_NEW(&outline->arena, int64_t, pool->symbol_count + 1);
  if (!staged->variants || !staged->recorded_symbols) return error_no_memory(error);
  for (uint32_t i = 0; i < pool->expressions.count; i++) {
    const SizeExpression *symbol = &pool->expressions.items[i];
    if (symbol->operation == SIZE_SYMBOL)
      staged->recorded_symbols[symbol->left.hint] = symbol->right.hint;
  }
  for (uint32_t i = 0; i < outline->stages.count; i++) {
    const Stage *stage = &outline->stages.items[i];
    if (runs_part(stage)) TRY(compile_part(staged, stage, options, error));
  }
  return STATUS_OK;
}

void staged_release(Staged *staged) {
  for (uint32_t i = 0; i < staged->variants_count; i++) variants_release(&staged->variants[i]);
  outline_release(&staged->outline);
}

/* ---- Sizes ---- */

typedef struct Stacked {
  HostTensor tensor;
  SlotId slot; /* that it came from */
} Stacked;

typedef ARRAY(Stacked) Stack;

typedef struct Run {
  Staged *staged;
  const Outline *outline;
  const Host *host;
  int threads;
  Error *error;
  Journal *journal;
  Stack *stack;
  HostTensor *slots, *operands;
  Variant **held;  /* per part */
  int64_t *passes; /* per stage */
  int64_t *symbols, *values, *parameters;
  bool condition;
  int64_t integer;
} Run;

static Status evaluate_sizes(const Run *run) {
  const SizePool *pool = run->outline->graph->sizes;
  const SizeAssumption *refuted = size_pool_evaluate(pool, run->symbols, run->values);
  if (!refuted) return STATUS_OK;
  Text text = {0};
  size_print(pool, refuted->left, &text);
  text_append(&text, " %s ", size_relation_spelling(refuted->relation));
  size_print(pool, refuted->right, &text);
  error_set(run->error, STATUS_SIDE_EXIT,
            "the graph assumes %s, but the two sides are %lld and %lld", text_string(&text),
            (long long)size_value(refuted->left, run->values),
            (long long)size_value(refuted->right, run->values));
  text_release(&text);
  return STATUS_SIDE_EXIT;
}

/* What an earlier pass of a loop defined says nothing about this one. */
static void forget_symbols(const Run *run, int32_t first) {
  for (uint32_t i = (uint32_t)first; i < run->outline->defined_symbols.count; i++) {
    run->symbols[run->outline->defined_symbols.items[i]] = SIZE_UNKNOWN;
  }
}

static Status define_symbol(const Run *run, const Stage *stage) {
  forget_symbols(run, stage->first_symbol);
  run->symbols[run->outline->defined_symbols.items[stage->first_symbol]] = run->integer;
  return evaluate_sizes(run);
}

static bool has_geometry(const Run *run, const Type *type, const int64_t *sizes,
                         const int64_t *strides) {
  bool is_empty = false;
  bool same_strides = true;
  for (int d = 0; d < type->rank; d++) {
    if (sizes[d] != size_value(type->sizes[d], run->values)) return false;
    is_empty |= sizes[d] == 0;
    same_strides &= sizes[d] == 1 || strides[d] == size_value(type->strides[d], run->values);
  }
  return is_empty || same_strides;
}

static Status measure_outputs(const Run *run, const Stage *stage) {
  const SizePool *pool = run->outline->graph->sizes;
  int64_t sizes[MAX_RANK];
  int64_t strides[MAX_RANK];
  forget_symbols(run, stage->first_symbol);
  for (int32_t i = 0; i < stage->outputs.count; i++) {
    const Type *type = &run->outline->slots.items[stage->outputs.items[i]].type;
    run->host->measure(run->host->context, run->slots[stage->outputs.items[i]], sizes, strides);
    for (int d = 0; d < type->rank; d++) {
      int32_t symbol = size_symbol_number(pool, type->sizes[d]);
      if (symbol != SIZE_NOT_A_SYMBOL && run->symbols[symbol] == SIZE_UNKNOWN)
        run->symbols[symbol] = sizes[d];
    }
    TRY(evaluate_sizes(run));
    if (!has_geometry(run, type, sizes, strides)) {
      return error_set(run->error, STATUS_SIDE_EXIT,
                       "a result has other sizes or strides than the graph gives it");
    }
  }
  return STATUS_OK;
}

/* ---- Parts ---- */

static void release_tensor(const Run *run, HostTensor *tensor) {
  if (tensor->data || tensor->handle) run->host->release(run->host->context, *tensor);
  *tensor = (HostTensor){0};
}

static void release_slot(const Run *run, SlotId slot) { release_tensor(run, &run->slots[slot]); }

static Status find_variant(const Run *run, const Stage *stage) {
  uint32_t count = parameter_count(run->outline, stage);
  if (count == 0 && run->held[stage->part]) return STATUS_OK;
  for (uint32_t i = 0; i < count; i++) {
    run->parameters[i] = size_value(stage->parameters[i], run->values);
    if (run->parameters[i] == SIZE_UNKNOWN && !size_is_constant(stage->parameters[i])) {
      return error_set(run->error, STATUS_BAD_DATA,
                       "a size overflows, divides by zero or is not known yet");
    }
  }
  Status status = variants_hold(&run->staged->variants[stage->part], run->parameters,
                                &run->held[stage->part], run->error);
  /* The graph was valid at its recorded sizes, so it is these sizes that are at fault. */
  if (status == STATUS_INVALID) status = run->error->status = STATUS_BAD_DATA;
  return status;
}

static Status fail_in_host(const Run *run, const char *action) {
  return error_set(run->error, STATUS_HOST_FAILED, "the host could not %s", action);
}

/* A row is a bare address until a host node may need it as a tensor. */
static Status view_rows(const Run *run, const Stage *stage, const Graph *graph) {
  for (int32_t i = 0; i < stage->inputs.count; i++) {
    const Slot *slot = &run->outline->slots.items[stage->inputs.items[i]];
    if (slot->sequence == NO_SLOT) continue;
    HostTensor whole = run->slots[slot->sequence];
    int64_t bytes = (char *)run->operands[i].data - (char *)whole.data;
    HostTensor view;
    if (!run->host->view(run->host->context, graph->inputs.items[i], whole,
                         bytes / (int64_t)dtype_bytes(slot->type.dtype), &view)) {
      return fail_in_host(run, "view a row");
    }
    run->operands[i] = view;
  }
  return STATUS_OK;
}

static void release_rows(const Run *run, const Stage *stage) {
  for (int32_t i = 0; i < stage->inputs.count; i++) {
    bool is_row = run->outline->slots.items[stage->inputs.items[i]].sequence != NO_SLOT;
    if (is_row && run->operands[i].handle) run->host->release(run->host->context, run->operands[i]);
  }
}

static Status run_part(const Run *run, const Stage *stage) {
  TRY(find_variant(run, stage));
  Variant *variant = run->held[stage->part];
  const Graph *graph = executable_graph(variant->executable);
  const Host *host = run->host;
  if (variant->calls_host) {
    if (variant->forget != host->forget) variant->forget = host->forget;
    if (!host->select(host->context, graph, &variant->host_state))
      return fail_in_host(run, "take a graph");
  }
  HostTensor *outputs = run->operands + stage->inputs.count;
  for (int32_t i = 0; i < stage->inputs.count; i++)
    run->operands[i] = run->slots[stage->inputs.items[i]];
  Status status = variant->has_host_nodes ? view_rows(run, stage, graph) : STATUS_OK;
  if (status == STATUS_OK) {
    double *seconds =
        host->step_seconds ? host->step_seconds(host->context, variant->executable) : NULL;
    /* The last stage of all undoes its own writes. */
    const Outline *outline = run->outline;
    bool is_journaled = !outline->parts.items[stage->part].may_spoil_inputs &&
                        stage != &outline->stages.items[outline->stages.count - 1];
    RunNotes notes = {seconds, is_journaled ? run->journal : NULL};
    status = executable_run_fixed(variant->executable, run->operands, outputs, host, run->threads,
                                  notes, run->error);
  }
  if (variant->has_host_nodes) release_rows(run, stage);
  for (int32_t i = 0; status == STATUS_OK && i < stage->outputs.count; i++) {
    if (stage->outputs.items[i] == NO_SLOT) continue;
    release_slot(run, stage->outputs.items[i]);
    run->slots[stage->outputs.items[i]] = outputs[i];
  }
  return status;
}

/* ---- Stages ---- */

/* The verifier has compared these only at the recorded sizes. */
static Status check_length(const Run *run, const Stage *stage) {
  int64_t length = size_value(stage->length, run->values);
  bool agrees = length >= 0;
  for (int32_t i = 0; i < stage->inputs.count; i++) {
    const Type *type = &run->outline->slots.items[stage->inputs.items[i]].type;
    agrees &= size_value(type->sizes[0], run->values) == length;
  }
  if (agrees) return STATUS_OK;
  return error_set(run->error, STATUS_BAD_DATA, "a loop is not as long as its sequences");
}

static bool next_row(const Run *run, const Stage *stage, int64_t *passes) {
  if (*passes >= size_value(stage->length, run->values)) {
    *passes = 0;
    return false;
  }
  for (int32_t i = 0; i < stage->inputs.count; i++) {
    const Type *type = &run->outline->slots.items[stage->inputs.items[i]].type;
    char *first = run->slots[stage->inputs.items[i]].data;
    int64_t offset = *passes * size_value(type->strides[0], run->values);
    run->slots[stage->outputs.items[i]].data =
        first ? first + offset * (int64_t)dtype_bytes(type->dtype) : NULL;
  }
  ++*passes;
  return true;
}

static Status push(const Run *run, SlotList slots) {
  for (int32_t i = 0; i < slots.count; i++) {
    SlotId slot = slots.items[i];
    if (!ARRAY_PUSH(run->stack, (Stacked){run->slots[slot], slot}))
      return error_no_memory(run->error);
    run->slots[slot] = (HostTensor){0};
  }
  return STATUS_OK;
}

static Status pop(const Run *run, SlotList slots) {
  const Slot *all = run->outline->slots.items;
  Stack *stack = run->stack;
  for (int32_t i = slots.count - 1; i >= 0; i--) {
    SlotId slot = slots.items[i];
    if (stack->count == 0 ||
        !types_are_same(&all[stack->items[stack->count - 1].slot].type, &all[slot].type))
      return error_set(run->error, STATUS_BAD_DATA, "the stack does not hold what is popped");
    release_slot(run, slot);
    run->slots[slot] = stack->items[--stack->count].tensor;
  }
  return STATUS_OK;
}

static Status run_stages(const Run *run) {
  const Outline *outline = run->outline;
  for (int32_t index = 0; index < (int32_t)outline->stages.count;) {
    int64_t *passes = &run->passes[index];
    const Stage *stage = &outline->stages.items[index++];
    for (SlotId slot = stage->first_released; slot != NO_SLOT;
         slot = outline->slots.items[slot].next_released) {
      release_slot(run, slot);
    }
    bool jumps = false;
    switch (stage->kind) {
    case STAGE_RUN:
    case STAGE_MEASURE:
      if (run_part(run, stage)) return blame_node(outline, stage, run->error);
      if (stage->kind == STAGE_MEASURE) TRY(measure_outputs(run, stage));
      break;
    case STAGE_DEFINE: TRY(define_symbol(run, stage)); break;
    case STAGE_JUMP:
      if (run->host->poll && !run->host->poll(run->host->context))
        return fail_in_host(run, "go on");
      jumps = true;
      break;
    case STAGE_JUMP_UNLESS: jumps = !run->condition; break;
    case STAGE_NEXT_ROW:
      if (*passes == 0) TRY(check_length(run, stage));
      jumps = !next_row(run, stage, passes);
      break;
    case STAGE_PUSH: TRY(push(run, stage->inputs)); break;
    case STAGE_POP: TRY(pop(run, stage->outputs)); break;
    }
    if (jumps) index = stage->target;
  }
  return STATUS_OK;
}

/* All of a run's lists lie in one block, which begins with the slots. */
static bool open_run(Run *run) {
  const Staged *staged = run->staged;
  const Outline *outline = run->outline;
  const SizePool *pool = outline->graph->sizes;
  size_t tensors = outline->slots.count + staged->most_operands;
  size_t integers = outline->stages.count + pool->symbol_count + pool->expressions.count +
                    staged->most_parameters;
  run->slots = memory_allocate(tensors * sizeof(HostTensor) + integers * sizeof(int64_t) +
                               outline->parts.count * sizeof(Variant *));
  if (!run->slots) return false;
  run->operands = run->slots + outline->slots.count;
  run->passes = (int64_t *)(run->slots + tensors);
  run->symbols = run->passes + outline->stages.count;
  run->values = run->symbols + pool->symbol_count;
  run->parameters = run->values + pool->expressions.count;
  run->held = (Variant **)(run->passes + integers);
  run->slots[SLOT_CONDITION].data = &run->condition;
  run->slots[SLOT_INTEGER].data = &run->integer;
  return true;
}

static void close_run(const Run *run) {
  for (SlotId slot = 0; slot < (SlotId)run->outline->slots.count; slot++) {
    if (run->outline->slots.items[slot].is_owned) release_slot(run, slot);
  }
  for (uint32_t i = 0; i < run->stack->count; i++)
    release_tensor(run, &run->stack->items[i].tensor);
  ARRAY_RELEASE(run->stack);
  for (uint32_t part = 0; part < run->outline->parts.count; part++) {
    variants_let_go(&run->staged->variants[part], run->held[part]);
  }
  memory_free(run->slots);
}

Status staged_run(Staged *staged, int64_t *symbols, const HostTensor *inputs, HostTensor *outputs,
                  const Host *host, int threads, Error *error) {
  const Graph *graph = staged->outline.graph;
  size_t symbol_bytes = graph->sizes->symbol_count * sizeof *symbols;
  if (!host->select)
    return error_set(error, STATUS_UNSUPPORTED,
                     "this host runs only graphs of fixed sizes, without regions");
  Journal journal = {0};
  Stack stack = {0};
  Run run = {staged, &staged->outline, host, threads, error, .journal = &journal, .stack = &stack};
  if (!open_run(&run)) return error_no_memory(error);
  for (uint32_t i = 0; i < graph->inputs.count; i++) run.slots[SLOT_FIRST_INPUT + i] = inputs[i];
  memcpy(run.symbols, symbols ? symbols : staged->recorded_symbols, symbol_bytes);
  forget_symbols(&run, 0);
  Status status = evaluate_sizes(&run);
  if (status == STATUS_OK) status = run_stages(&run);
  for (uint32_t i = 0; status == STATUS_OK && i < graph->outputs.count; i++) {
    SlotId slot = staged->outline.outputs[i];
    outputs[i] = slot == NO_SLOT ? (HostTensor){0} : run.slots[slot];
    if (slot != NO_SLOT) run.slots[slot] = (HostTensor){0};
  }
  if (status == STATUS_OK && symbols) memcpy(symbols, run.symbols, symbol_bytes);
  if (status != STATUS_OK) journal_restore(&journal);
  journal_release(&journal);
  close_run(&run);
  return status;
}
