/* Runs a model file. The kernels want each input aligned and with the strides that the graph gives
 * it, so any other is copied first. */
#include "model/instance.h"

#include "base/team.h"

/* Makes `staged`, which has the graph's strides, hold the elements of `given`. */
static bool stage(const Ndarray *given, bool must_copy, Ndarray *staged) {
  staged->data = given->data;
  if (!must_copy && ndarray_same_strides(staged, given) && ndarray_is_aligned(given)) return true;
  if (!ndarray_allocate(staged)) return false;
  ndarray_copy(staged, given);
  return true;
}

static void unstage(const Ndarray *given, const Ndarray *staged) {
  if (staged->data != given->data) memory_free(staged->data);
}

static Status stage_weights(Instance *instance, Error *error) {
  const Ports *ports = &instance_signature(instance)->weights;
  instance->weights = memory_allocate(((size_t)ports->count + 1) * sizeof(Ndarray));
  if (!instance->weights) return error_no_memory(error);
  for (uint32_t i = 0; i < ports->count; i++) {
    const Port *port = &ports->items[i];
    instance->has_state |= port->is_written;
    if (!ndarray_of_type(port->type, NULL, &instance->weights[i]) ||
        !stage(&instance->file.weights[i], port->is_written, &instance->weights[i])) {
      return error_no_memory(error);
    }
  }
  return STATUS_OK;
}

static Status compile(Instance *instance, const CompileOptions *options, Error *error) {
  TRY(model_compile(&instance->file.model, options, &instance->executable, error));
  Text names = {0};
  executable_list_host_operators(instance->executable, &names);
  Status status = names.failed ? error_no_memory(error) : STATUS_OK;
  if (names.length > 0) {
    status = error_set(error, STATUS_UNSUPPORTED, "it needs PyTorch to run %s", names.characters);
  }
  text_release(&names);
  return status == STATUS_OK ? stage_weights(instance, error) : status;
}

Status instance_create(const char *path, const CompileOptions *options, Instance **instance,
                       Error *error) {
  Instance *made = memory_allocate(sizeof *made);
  *instance = NULL;
  if (!made) return error_no_memory(error);
  made->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  Status status = model_file_open(path, &made->file, error);
  if (status == STATUS_OK && compile(made, options, error))
    status = error_prefix(error, "%s", path);
  if (status == STATUS_OK) {
    *instance = made;
  } else {
    instance_destroy(made);
  }
  return status;
}

void instance_destroy(Instance *instance) {
  if (!instance) return;
  for (uint32_t i = 0; instance->weights && i < instance_signature(instance)->weights.count; i++) {
    unstage(&instance->file.weights[i], &instance->weights[i]);
  }
  memory_free(instance->weights);
  executable_destroy(instance->executable);
  model_file_close(&instance->file);
  pthread_mutex_destroy(&instance->lock);
  memory_free(instance);
}

/* ---- The host: memory, and nothing else ---- */

typedef struct HostState {
  const Instance *instance;
  const Graph *graph; /* whose values it is asked about */
  Error refusal;      /* why a callback failed */
} HostState;

static bool host_select(void *context, const Graph *graph, void **state) {
  (void)state;
  ((HostState *)context)->graph = graph;
  return true;
}

static bool host_allocate(void *context, ValueId value, HostTensor *tensor) {
  const Type *type = graph_type(((HostState *)context)->graph, value);
  Ndarray array;
  if (!ndarray_of_type(type, NULL, &array) || !ndarray_allocate(&array)) return false;
  *tensor = (HostTensor){array.data, array.data};
  return true;
}

static bool host_view(void *context, ValueId value, HostTensor base, int64_t offset,
                      HostTensor *tensor) {
  size_t bytes = dtype_bytes(graph_type(((HostState *)context)->graph, value)->dtype);
  *tensor = (HostTensor){(char *)base.data + offset * (int64_t)bytes, NULL};
  return true;
}

/* Only at other sizes than the example's can an operator turn out to have no decomposition. */
static bool host_call(void *context, NodeId node, const HostTensor *operands, HostTensor *results) {
  (void)operands, (void)results;
  HostState *state = context;
  error_set(&state->refusal, STATUS_UNSUPPORTED, "at these sizes it needs PyTorch to run %s",
            state->graph->nodes.items[node].target);
  return false;
}

static void host_release(void *context, HostTensor tensor) {
  (void)context;
  memory_free(tensor.handle);
}

static double *host_step_seconds(void *context, const Executable *part) {
  const Instance *instance = ((HostState *)context)->instance;
  return instance && instance->step_seconds ? instance->step_seconds(instance->profile, part)
                                            : NULL;
}

static void host_do_nothing(void *context) { (void)context; }

static Host host_over(HostState *state) {
  return (Host){.context = state,
                .allocate = host_allocate,
                .view = host_view,
                .call = host_call,
                .release = host_release,
                .leave = host_do_nothing,
                .enter = host_do_nothing,
                .select = host_select,
                .step_seconds = host_step_seconds};
}

/* ---- Runs ---- */

typedef struct Call {
  Instance *instance;
  const Ndarray *given;
  Binding binding;
  Ndarray *staged;              /* one per input of the signature */
  HostTensor *inputs, *outputs; /* of the graph */
} Call;

static Status check_overlap(const Call *call, Error *error) {
  const Ports *ports = &instance_signature(call->instance)->inputs;
  for (uint32_t i = 0; i < ports->count; i++) {
    for (uint32_t other = 0; ports->items[i].is_written && other < ports->count; other++) {
      if (other == i || !ndarray_spans_meet(&call->given[i], &call->given[other])) continue;
      return error_set(error, STATUS_INVALID, "input `%s` is overwritten, and overlaps input `%s`",
                       ports->items[i].name, ports->items[other].name);
    }
  }
  return STATUS_OK;
}

static Status stage_inputs(Call *call, Error *error) {
  const Signature *signature = instance_signature(call->instance);
  const Graph *graph = signature->graph;
  size_t tensor_count = (size_t)graph->inputs.count + graph->outputs.count + 1;
  call->staged = memory_allocate(((size_t)signature->inputs.count + 1) * sizeof(Ndarray));
  call->inputs = memory_allocate(tensor_count * sizeof(HostTensor));
  if (!call->staged || !call->inputs) return error_no_memory(error);
  call->outputs = call->inputs + graph->inputs.count;
  for (uint32_t i = 0; i < signature->weights.count; i++) {
    call->inputs[signature->weights.items[i].position].data = call->instance->weights[i].data;
  }
  for (uint32_t i = 0; i < signature->inputs.count; i++) {
    const Port *port = &signature->inputs.items[i];
    if (!ndarray_of_type(port->type, call->binding.values, &call->staged[i])) {
      return error_set(error, STATUS_INVALID, "input `%s` is too large", port->name);
    }
    if (!stage(&call->given[i], false, &call->staged[i])) return error_no_memory(error);
    call->inputs[port->position].data = call->staged[i].data;
  }
  return STATUS_OK;
}

static Status execute(Call *call, Error *error) {
  Instance *instance = call->instance;
  HostState state;
  state.instance = instance;
  state.graph = executable_graph(instance->executable);
  state.refusal.status = STATUS_OK;
  Host host = host_over(&state);
  int threads = instance->threads > 0 ? instance->threads : team_default_size();
  if (instance->has_state) pthread_mutex_lock(&instance->lock);
  Executable *executable = instance->executable;
  Status status = executable_is_staged(executable)
                      ? executable_run_sized(executable, call->binding.symbols, call->inputs,
                                             call->outputs, &host, threads, error)
                      : executable_time(executable, call->inputs, call->outputs, &host, threads,
                                        host_step_seconds(&state, executable), error);
  if (instance->has_state) pthread_mutex_unlock(&instance->lock);
  if (status == STATUS_HOST_FAILED) {
    if (state.refusal.status == STATUS_OK) return error_no_memory(error);
    *error = state.refusal;
    return error->status;
  }
  return status == STATUS_OK ? STATUS_OK : signature_explain(instance_signature(instance), error);
}

static void deliver(const Call *call, Ndarray *outputs) {
  const Signature *signature = instance_signature(call->instance);
  size_pool_evaluate(signature->graph->sizes, call->binding.symbols, call->binding.values);
  for (uint32_t i = 0; i < signature->outputs.count; i++) {
    const Port *port = &signature->outputs.items[i];
    ndarray_of_type(port->type, call->binding.values, &outputs[i]);
    outputs[i].data = call->outputs[port->position].data;
  }
  for (uint32_t i = 0; i < signature->inputs.count; i++) {
    if (signature->inputs.items[i].is_written && call->staged[i].data != call->given[i].data) {
      ndarray_copy(&call->given[i], &call->staged[i]);
    }
  }
}

static Status run(Call *call, Ndarray *outputs, Error *error) {
  TRY(signature_bind(instance_signature(call->instance), call->given, &call->binding, error));
  TRY(check_overlap(call, error));
  TRY(stage_inputs(call, error));
  TRY(execute(call, error));
  deliver(call, outputs);
  return STATUS_OK;
}

Status instance_run(Instance *instance, const Ndarray *inputs, Ndarray *outputs, Error *error) {
  Call call = {.instance = instance, .given = inputs};
  Status status = run(&call, outputs, error);
  for (uint32_t i = 0; call.staged && i < instance_signature(instance)->inputs.count; i++) {
    unstage(&inputs[i], &call.staged[i]);
  }
  memory_free(call.staged);
  memory_free(call.inputs);
  binding_release(&call.binding);
  return status;
}

Status instance_evaluate(const Graph *graph, const Strided *inputs, const Strided *outputs,
                         Error *error) {
  Executable *executable;
  TRY(executable_create(graph, &(CompileOptions){.use_evaluator = true, .stands_alone = true},
                        &executable, error));
  HostState state = {.graph = executable_graph(executable)};
  Host host = host_over(&state);
  uint32_t count = graph->inputs.count;
  HostTensor *tensors =
      memory_allocate(((size_t)count + graph->outputs.count + 1) * sizeof *tensors);
  for (uint32_t i = 0; tensors && i < count; i++) tensors[i].data = inputs[i].data;
  Status status = tensors ? executable_run(executable, tensors, tensors + count, &host, 1, error)
                          : error_no_memory(error);
  for (uint32_t i = 0; tensors && status == STATUS_OK && i < graph->outputs.count; i++) {
    const Type *type = graph_type(graph, graph->outputs.items[i].value);
    Strided result = strided_eager(type, tensors[count + i].data);
    strided_copy(type, &outputs[i], &result);
    memory_free(tensors[count + i].handle);
  }
  memory_free(tensors);
  executable_destroy(executable);
  return status;
}
