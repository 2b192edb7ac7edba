/* Implements include/stator.h: DLPack's tensors in, and statuses out. */
#include "stator.h"

#include <string.h>

#include "model/instance.h"

enum {
  DEVICE_CPU = 1,
  CODE_INT = 0,
  CODE_UINT,
  CODE_FLOAT,
  CODE_BFLOAT = 4,
  CODE_COMPLEX,
  CODE_BOOL
};

static const uint8_t CODES[DTYPE_COUNT] = {
    [DTYPE_BOOL] = CODE_BOOL,         [DTYPE_UINT8] = CODE_UINT,
    [DTYPE_FLOAT16] = CODE_FLOAT,     [DTYPE_BFLOAT16] = CODE_BFLOAT,
    [DTYPE_FLOAT32] = CODE_FLOAT,     [DTYPE_FLOAT64] = CODE_FLOAT,
    [DTYPE_COMPLEX64] = CODE_COMPLEX, [DTYPE_COMPLEX128] = CODE_COMPLEX,
};

struct StatorModel {
  Instance *instance;
  Arena arena;
  StatorPort *inputs, *outputs;
  StatorSymbol *symbols;
};

const char *stator_version(void) { return STATOR_RELEASE; }

int stator_format_version(void) { return MODEL_FORMAT_VERSION; }

/* What is invalid is the file in a load, and an argument in any other call. */
static StatorStatus report(const Error *cause, StatorStatus if_invalid, StatorError *error) {
  _Static_assert(sizeof error->message == sizeof cause->message, "a message is copied whole");
  StatorStatus status = STATOR_INTERNAL_ERROR;
  switch (cause->status) {
  case STATUS_NO_MEMORY: status = STATOR_NO_MEMORY; break;
  case STATUS_SYSTEM: status = STATOR_SYSTEM_ERROR; break;
  case STATUS_UNSUPPORTED: status = STATOR_UNSUPPORTED; break;
  case STATUS_INVALID: status = if_invalid; break;
  case STATUS_BAD_DATA: status = STATOR_BAD_DATA; break;
  default: break;
  }
  if (error) {
    error->status = status;
    strncpy(error->message, cause->message, sizeof error->message);
  }
  return status;
}

/* ---- Tensors ---- */

static StatorDataType encode_dtype(DType dtype) {
  return stator_data_type(CODES[dtype], (uint8_t)(dtype_bytes(dtype) * 8));
}

static bool decode_dtype(StatorDataType given, DType *dtype) {
  for (*dtype = 0; *dtype < DTYPE_COUNT; ++*dtype) {
    StatorDataType known = encode_dtype(*dtype);
    if (given.code == known.code && given.bits == known.bits && given.lanes == 1) return true;
  }
  return false;
}

StatorTensor stator_tensor_wrap(void *data, StatorDataType dtype, int32_t ndim, int64_t *shape) {
  return (StatorTensor){data, {DEVICE_CPU, 0}, ndim, dtype, shape, NULL, 0};
}

void stator_tensor_release(StatorTensor *tensor) {
  if (!tensor) return;
  memory_free(tensor->data);
  memory_free(tensor->shape);
  *tensor = (StatorTensor){0};
}

static bool is_zeroed(const StatorTensor *tensor) {
  return !tensor->data && !tensor->shape && tensor->dtype.bits == 0;
}

/* NULL, or what is wrong with it. */
static const char *decode_tensor(const StatorTensor *tensor, bool needs_data, Ndarray *array) {
  *array = (Ndarray){.rank = tensor->ndim};
  if (tensor->device.device_type != DEVICE_CPU) return "is not in the CPU's memory";
  if (!decode_dtype(tensor->dtype, &array->dtype)) return "has a dtype that no model uses";
  if (tensor->ndim < 0 || tensor->ndim > MAX_RANK) return "has a rank that no model uses";
  if (tensor->ndim > 0 && !tensor->shape) return "has no shape";
  for (int d = 0; d < array->rank; d++) array->sizes[d] = tensor->shape[d];
  if (!ndarray_make_row_major(array)) return "has a size that is negative or too large";
  for (int d = 0; tensor->strides && d < array->rank; d++) array->strides[d] = tensor->strides[d];
  if (tensor->data) array->data = (char *)tensor->data + tensor->byte_offset;
  return needs_data && !tensor->data && ndarray_count(array) > 0 ? "has no data" : NULL;
}

static Status decode_tensors(const Ports *ports, const char *role, const StatorTensor *tensors,
                             int count, bool needs_data, Ndarray *arrays, Error *error) {
  if (count < 0 || (uint32_t)count != ports->count || (count > 0 && !tensors)) {
    return error_set(error, STATUS_INVALID, "the model has %u %s%s, and %d %s given", ports->count,
                     role, ports->count == 1 ? "" : "s", tensors ? count : 0,
                     tensors && count == 1 ? "was" : "were");
  }
  for (int i = 0; i < count; i++) {
    if (strcmp(role, "output") == 0 && is_zeroed(&tensors[i])) continue;
    const char *fault = decode_tensor(&tensors[i], needs_data, &arrays[i]);
    if (fault) {
      return error_set(error, STATUS_INVALID, "%s `%s` %s", role, ports->items[i].name, fault);
    }
  }
  return STATUS_OK;
}

/* ---- Loading and inspecting ---- */

static const char *spell_size(StatorModel *model, Size size) {
  Text text = {0};
  signature_print_size(instance_signature(model->instance), size, &text);
  const char *kept = text.failed ? NULL : arena_copy_string(&model->arena, text_string(&text));
  text_release(&text);
  return kept;
}

static StatorPort *describe_ports(StatorModel *model, const Ports *ports) {
  StatorPort *described = ARENA_NEW(&model->arena, StatorPort, ports->count + 1);
  for (uint32_t i = 0; described && i < ports->count; i++) {
    const Port *port = &ports->items[i];
    StatorDimension *dimensions = ARENA_NEW(&model->arena, StatorDimension, port->type->rank + 1);
    if (!dimensions) return NULL;
    for (int d = 0; d < port->type->rank; d++) {
      Size size = port->type->sizes[d];
      dimensions[d] =
          (StatorDimension){size_is_constant(size) ? size.hint : -1, spell_size(model, size)};
      if (!dimensions[d].text) return NULL;
    }
    described[i] = (StatorPort){port->name, encode_dtype(port->type->dtype), port->type->rank,
                                dimensions, port->is_written};
  }
  return described;
}

static Status load(const char *path, StatorModel *model, Error *error) {
  TRY(instance_create(path, NULL, &model->instance, error));
  const Signature *signature = instance_signature(model->instance);
  int symbol_count = stator_model_symbol_count(model);
  model->inputs = describe_ports(model, &signature->inputs);
  model->outputs = describe_ports(model, &signature->outputs);
  model->symbols = ARENA_NEW(&model->arena, StatorSymbol, symbol_count + 1);
  if (!model->inputs || !model->outputs || !model->symbols) return error_no_memory(error);
  for (int i = 0; i < symbol_count; i++) {
    Bounds range = signature->ranges[i];
    model->symbols[i] = (StatorSymbol){signature->symbol_names[i], range.least, range.greatest};
  }
  return STATUS_OK;
}

static StatorStatus report_null(const char *what, StatorError *error) {
  Error cause;
  error_set(&cause, STATUS_INVALID, "%s is NULL", what);
  return report(&cause, STATOR_BAD_ARGUMENT, error);
}

StatorStatus stator_model_load(const char *path, StatorModel **model, StatorError *error) {
  if (model) *model = NULL;
  if (!path || !model) return report_null(path ? "`model`" : "`path`", error);
  Error cause;
  StatorModel *made = memory_allocate(sizeof *made);
  if ((made ? load(path, made, &cause) : error_no_memory(&cause)) == STATUS_OK) {
    *model = made;
    return STATOR_OK;
  }
  stator_model_destroy(made);
  return report(&cause, STATOR_BAD_MODEL, error);
}

void stator_model_destroy(StatorModel *model) {
  if (!model) return;
  instance_destroy(model->instance);
  arena_release(&model->arena);
  memory_free(model);
}

void stator_model_set_threads(StatorModel *model, int threads) {
  if (model)
    model->instance->threads = threads < INSTANCE_MAX_THREADS ? threads : INSTANCE_MAX_THREADS;
}

int stator_model_input_count(const StatorModel *model) {
  return model ? (int)instance_signature(model->instance)->inputs.count : 0;
}

int stator_model_output_count(const StatorModel *model) {
  return model ? (int)instance_signature(model->instance)->outputs.count : 0;
}

int stator_model_symbol_count(const StatorModel *model) {
  return model ? (int)instance_signature(model->instance)->graph->sizes->symbol_count : 0;
}

const StatorPort *stator_model_input(const StatorModel *model, int index) {
  return index >= 0 && index < stator_model_input_count(model) ? &model->inputs[index] : NULL;
}

const StatorPort *stator_model_output(const StatorModel *model, int index) {
  return index >= 0 && index < stator_model_output_count(model) ? &model->outputs[index] : NULL;
}

const StatorSymbol *stator_model_symbol(const StatorModel *model, int index) {
  return index >= 0 && index < stator_model_symbol_count(model) ? &model->symbols[index] : NULL;
}

/* ---- Running ---- */

typedef struct Request {
  const Signature *signature;
  Binding binding;
  Ndarray *inputs, *targets, *results; /* one block; a target is where an output must go */
  int64_t **shapes;                    /* for each output that is new; otherwise NULL */
} Request;

static Status request_begin(const StatorModel *model, const StatorTensor *inputs, int input_count,
                            bool needs_data, Request *request, Error *error) {
  const Signature *signature = instance_signature(model->instance);
  size_t output_count = signature->outputs.count;
  *request = (Request){.signature = signature};
  request->inputs =
      memory_allocate((signature->inputs.count + 2 * output_count + 1) * sizeof(Ndarray));
  request->shapes = (int64_t **)memory_allocate((output_count + 1) * sizeof(int64_t *));
  if (!request->inputs || !request->shapes) return error_no_memory(error);
  request->targets = request->inputs + signature->inputs.count;
  request->results = request->targets + output_count;
  TRY(decode_tensors(&signature->inputs, "input", inputs, input_count, needs_data, request->inputs,
                     error));
  return signature_bind(signature, request->inputs, &request->binding, error);
}

static void request_release(Request *request) {
  for (uint32_t i = 0; request->results && i < request->signature->outputs.count; i++) {
    if (request->shapes[i]) memory_free(request->targets[i].data);
    memory_free(request->shapes[i]);
    memory_free(request->results[i].data);
  }
  memory_free((void *)request->shapes);
  memory_free(request->inputs);
  binding_release(&request->binding);
}

/* The sizes that depend on data are -1. */
static Ndarray foresee_output(const Request *request, int index) {
  const Type *type = request->signature->outputs.items[index].type;
  const int64_t *values = request->binding.values;
  Ndarray array = {.dtype = type->dtype, .rank = type->rank};
  for (int d = 0; d < type->rank; d++) {
    int64_t size = values ? size_value(type->sizes[d], values) : SIZE_UNKNOWN;
    array.sizes[d] = size < 0 ? -1 : size;
  }
  return array;
}

StatorStatus stator_model_output_shape(const StatorModel *model, const StatorTensor *inputs,
                                       int input_count, int index, int64_t *shape,
                                       StatorError *error) {
  const StatorPort *port = stator_model_output(model, index);
  if (!model || (!shape && port && port->ndim > 0)) {
    return report_null(model ? "`shape`" : "`model`", error);
  }
  Error cause;
  Request request;
  Status status = request_begin(model, inputs, input_count, false, &request, &cause);
  if (!port) status = error_set(&cause, STATUS_INVALID, "the model has no output %d", index);
  if (port && status == STATUS_OK) {
    Ndarray array = foresee_output(&request, index);
    for (int d = 0; d < port->ndim; d++) shape[d] = array.sizes[d];
  }
  request_release(&request);
  return status == STATUS_OK ? STATOR_OK : report(&cause, STATOR_BAD_ARGUMENT, error);
}

static Status check_target(const Request *request, int index, const Ndarray *wanted, Error *error) {
  const Ndarray *target = &request->targets[index];
  bool fits = target->dtype == wanted->dtype && target->rank == wanted->rank;
  for (int d = 0; fits && d < wanted->rank; d++) {
    fits = wanted->sizes[d] < 0 || wanted->sizes[d] == target->sizes[d];
  }
  if (fits) return STATUS_OK;
  Text text = {0};
  ndarray_print_type(wanted, &text);
  text_append(&text, ", found ");
  ndarray_print_type(target, &text);
  error_set(error, STATUS_INVALID, "output `%s`: expected %s",
            request->signature->outputs.items[index].name, text_string(&text));
  text_release(&text);
  return STATUS_INVALID;
}

/* A result that is row-major already becomes the target. */
static bool make_target(Ndarray *result, Ndarray *target) {
  *target = *result;
  ndarray_make_row_major(target);
  if (!ndarray_same_strides(target, result)) return ndarray_allocate(target);
  result->data = NULL;
  return true;
}

static void hand_over(Request *request, int index, StatorTensor *output) {
  const Ndarray *target = &request->targets[index];
  int64_t *shape = request->shapes[index];
  if (request->results[index].data) ndarray_copy(target, &request->results[index]);
  if (!shape) return;
  memcpy(shape, target->sizes, sizeof target->sizes);
  memcpy(shape + MAX_RANK, target->strides, sizeof target->strides);
  *output = stator_tensor_wrap(target->data, encode_dtype(target->dtype), target->rank, shape);
  output->strides = shape + MAX_RANK;
  request->shapes[index] = NULL;
}

static Status run(Instance *instance, Request *request, StatorTensor *outputs, int count,
                  Error *error) {
  TRY(decode_tensors(&request->signature->outputs, "output", outputs, count, true, request->targets,
                     error));
  for (int i = 0; i < count; i++) {
    if (is_zeroed(&outputs[i])) {
      request->shapes[i] = memory_allocate(sizeof(int64_t[2 * MAX_RANK]));
      if (!request->shapes[i]) return error_no_memory(error);
    } else {
      Ndarray wanted = foresee_output(request, i);
      TRY(check_target(request, i, &wanted, error));
    }
  }
  TRY(instance_run(instance, request->inputs, request->results, error));
  for (int i = 0; i < count; i++) {
    if (!request->shapes[i]) {
      TRY(check_target(request, i, &request->results[i], error));
    } else if (!make_target(&request->results[i], &request->targets[i])) {
      return error_no_memory(error);
    }
  }
  for (int i = 0; i < count; i++) hand_over(request, i, &outputs[i]);
  return STATUS_OK;
}

StatorStatus stator_model_run(StatorModel *model, const StatorTensor *inputs, int input_count,
                              StatorTensor *outputs, int output_count, StatorError *error) {
  if (!model) return report_null("`model`", error);
  Error cause;
  Request request;
  Status status = request_begin(model, inputs, input_count, true, &request, &cause);
  if (status == STATUS_OK) status = run(model->instance, &request, outputs, output_count, &cause);
  request_release(&request);
  return status == STATUS_OK ? STATOR_OK : report(&cause, STATOR_BAD_ARGUMENT, error);
}
