/* Adds one operator to the graph after it has run. What it returned and wrote is compared with the
 * records of its operands, so aliasing is what eager did and not what a schema allows. */
#include "capture/torch/operation.h"

#include <string.h>

#include "capture/torch/arguments.h"
#include "capture/torch/bridge.h"
#include "capture/torch/gradient.h"
#include "capture/torch/sizes/rules.h"
#include "capture/torch/tensor.h"

/* The argument for the parameter of this name, or NULL. */
static PyObject *argument_named(const Operation *operation, const char *name) {
  int position = overload_find_parameter(operation->overload, name);
  return position == NO_PARAMETER ? NULL : operation->invocation->values[position];
}

/* Operands and results. */

static bool collect_operands(Operation *operation, const Parameter *parameter, PyObject *value) {
  if (is_sequence(value)) {
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(value); i++) {
      PyObject *item = PySequence_Fast_GET_ITEM(value, i);
      if (!collect_operands(operation, parameter, item)) return false;
    }
    return true;
  }
  if (!bridge_is_tensor(value)) return true;
  Operand operand = {tape_identify(operation->tape, value), parameter};
  if (operand.id == TAPE_NONE)
    return operation_refuse(operation, "it uses a tensor of unknown origin");
  tape_tensor(operation->tape, operand.id)->was_seen = true;
  return ARRAY_PUSH(&operation->work->operands, operand) || tape_out_of_memory(operation->tape);
}

static bool is_written(const Operation *operation, TapeId id) {
  for (uint32_t i = 0; operation->overload->writes && i < operation->work->operands.count; i++) {
    const Operand *operand = &operation->work->operands.items[i];
    if (operand->id == id && operand->parameter->is_written) return true;
  }
  return false;
}

Result *operation_add_result(Operation *operation, PyObject *tensor, TapeId parent) {
  Workspace *work = operation->work;
  if (!ARRAY_RESERVE(&work->results, work->results.count + 1)) {
    tape_out_of_memory(operation->tape);
    return NULL;
  }
  Result *result = &work->results.items[work->results.count++];
  result->parent = parent;
  if (!storage_sight(operation->tape, tensor, &result->sighting)) return NULL;
  const Tracked *before = parent == TAPE_NONE ? NULL : tape_tensor(operation->tape, parent);
  if (before && before->geometry.varying && before->data == result->sighting.data &&
      geometry_equal(&before->geometry, &result->sighting.geometry)) {
    result->sighting.geometry.varying = before->geometry.varying;
  }
  return result;
}

/* Where several inputs share a storage, result i is most likely a view of operand i. */
static TapeId find_parent(const Operation *operation, const Sighting *sighting, uint32_t index) {
  uint32_t count = operation->work->operands.count;
  for (uint32_t i = 0; i < count; i++) {
    TapeId id = operation->work->operands.items[(index + i) % count].id;
    if (tape_storage(operation->tape, id)->memory == sighting->memory) return id;
  }
  return TAPE_NONE;
}

static bool collect_results(Operation *operation, PyObject *value) {
  if (is_sequence(value)) {
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(value); i++) {
      if (!collect_results(operation, PySequence_Fast_GET_ITEM(value, i))) return false;
    }
    return true;
  }
  if (!bridge_is_tensor(value)) {
    operation->returns_data |= value != Py_None;
    return true;
  }
  TapeId known = tape_identify(operation->tape, value);
  if (known != TAPE_NONE && is_written(operation, known)) return true;
  uint32_t index = operation->work->results.count;
  Result *result = operation_add_result(operation, value, known);
  if (!result) return false;
  if (known == TAPE_NONE) result->parent = find_parent(operation, &result->sighting, index);
  if (result->parent != TAPE_NONE && !operation->overload->is_aten) {
    return operation_refuse(operation, "a custom operator returns an alias of its argument");
  }
  return true;
}

/* Nodes. */

static ValueId add_complex_number(Graph *graph, PyObject *number) {
  double parts[] = {PyComplex_RealAsDouble(number), PyComplex_ImagAsDouble(number)};
  Argument bytes = {.kind = ARGUMENT_BYTES, .count = sizeof parts, .bytes = parts};
  Type type = {.dtype = DTYPE_COMPLEX128, .is_number = true};
  return graph_add(graph, OP_CONSTANT, &bytes, 1, type);
}

static bool convert_item(Operation *operation, const Parameter *parameter, PyObject *value,
                         Argument *argument) {
  if (bridge_is_tensor(value)) {
    *argument =
        argument_value(gradient_read(operation->tape, tape_identify(operation->tape, value)));
    return argument->value != NO_VALUE;
  }
  if (PyComplex_CheckExact(value)) {
    *argument = argument_value(add_complex_number(operation->tape->graph, value));
    return argument->value != NO_VALUE || tape_out_of_memory(operation->tape);
  }
  if (value == Py_True && strcmp(parameter->name, "pin_memory") == 0) {
    return operation_refuse(operation, "it pins memory");
  }
  return argument_from_constant(value, parameter->kind, argument) ||
         operation_refuse(operation,
                          "it has an argument that a graph cannot hold, such as a generator or "
                          "another device");
}

/* `work->items` has room for the items of a list. */
static bool convert_argument(Operation *operation, const Invocation *invocation, int position,
                             Argument *argument) {
  const Parameter *parameter = &invocation->overload->parameters[position];
  PyObject *value = invocation->values[position];
  TapeId number = invocation->numbers[position];
  if (number != TAPE_NONE) {
    *argument = argument_value(storage_read(operation->tape, number));
    return true;
  }
  if (!parameter->is_list || value == Py_None) {
    return convert_item(operation, parameter, value, argument);
  }
  bool repeats = !is_sequence(value);
  uint32_t count = (uint32_t)(repeats ? parameter->length : PySequence_Fast_GET_SIZE(value));
  Argument *items = operation->work->items.items + operation->work->items.count;
  operation->work->items.count += count;
  for (uint32_t i = 0; i < count; i++) {
    PyObject *item = repeats ? value : PySequence_Fast_GET_ITEM(value, i);
    if (!convert_item(operation, parameter, item, &items[i])) return false;
  }
  *argument = argument_list(items, count);
  return true;
}

static bool convert_arguments(Operation *operation, const Invocation *invocation,
                              Argument *arguments) {
  int count = invocation->overload->parameter_count;
  size_t item_count = 1;
  for (int i = 0; i < count; i++) {
    PyObject *value = invocation->values[i];
    item_count += is_sequence(value) ? (size_t)PySequence_Fast_GET_SIZE(value)
                                     : (size_t)invocation->overload->parameters[i].length;
  }
  operation->work->items.count = 0;
  if (!ARRAY_RESERVE(&operation->work->items, item_count)) {
    return tape_out_of_memory(operation->tape);
  }
  for (int i = 0; i < count; i++) {
    if (!convert_argument(operation, invocation, i, &arguments[i])) return false;
  }
  return true;
}

/* Lowering takes a Python float for a float32 where it promotes integers, as in `counts < 0.1`. */
static bool depends_on_default_dtype(const Operation *operation, const Invocation *invocation) {
  if (ambient_default_dtype(&operation->tape->ambient) == library.dtypes[DTYPE_FLOAT32] ||
      !is_listed("eq ne lt le gt ge isin searchsorted bucketize",
                 invocation->overload->base_name) ||
      operation->work->operands.count == 0) {
    return false;
  }
  const Tracked *tensor = tape_tensor(operation->tape, operation->work->operands.items[0].id);
  return !dtype_is_floating(tensor->geometry.dtype) &&
         (PyFloat_Check(invocation->values[0]) || PyFloat_Check(invocation->values[1]));
}

bool operation_add_node(Operation *operation, const Invocation *invocation, ValueId *first) {
  const Overload *as = invocation->overload;
  Workspace *work = operation->work;
  Graph *graph = operation->tape->graph;
  Argument arguments[MAX_PARAMETERS];
  if (!convert_arguments(operation, invocation, arguments)) return false;
  rules_infer(operation, invocation, arguments);
  if (!ARRAY_RESERVE(&work->types, work->results.count)) return tape_out_of_memory(operation->tape);
  for (uint32_t i = 0; i < work->results.count; i++) {
    Result *result = &work->results.items[i];
    work->types.items[i] = geometry_type(&result->sighting.geometry, &result->buffer);
  }
  Op op = as->writes || depends_on_default_dtype(operation, invocation) ? OP_HOST : as->op;
  NodeId node = graph_add_node(graph, op, op == OP_HOST ? as->name : NULL, arguments,
                               as->parameter_count, work->types.items, (int)work->results.count);
  if (node == NO_NODE) return tape_out_of_memory(operation->tape);
  operation->tape->last_operator = node;
  *first = graph->nodes.items[node].first_result;
  return true;
}

ValueId operation_add_copy(Tape *tape, ValueId value, const Geometry *geometry) {
  TypeBuffer buffer;
  Type type = geometry_type(geometry, &buffer);
  Argument sizes[MAX_RANK];
  Argument strides[MAX_RANK];
  Argument layout[] = {geometry_list(type.sizes, geometry->rank, sizes),
                       geometry_list(type.strides, geometry->rank, strides),
                       {.kind = ARGUMENT_DTYPE, .dtype = geometry->dtype},
                       argument_none(),
                       argument_none(),
                       argument_none()};
  ValueId blank = graph_add(tape->graph, OP_ATEN_EMPTY_STRIDED, layout, COUNT_OF(layout), type);
  Argument arguments[] = {argument_value(blank), argument_value(value), argument_boolean(false)};
  return graph_add(tape->graph, OP_ATEN_COPY, arguments, COUNT_OF(arguments), type);
}

static bool is_new_object(const Operation *operation, const Result *result) {
  return result->parent == TAPE_NONE ||
         tape_tensor(operation->tape, result->parent)->object != result->sighting.object;
}

static bool track_fresh(Operation *operation, uint32_t index, ValueId value) {
  const Result *results = operation->work->results.items;
  const Sighting *sighting = &results[index].sighting;
  for (uint32_t i = 0; i < index; i++) {
    if (results[i].sighting.memory == sighting->memory) {
      return operation_refuse(operation, "its results share memory");
    }
  }
  if (geometry_may_repeat(&sighting->geometry)) {
    return operation_refuse(operation, "the elements of its result overlap");
  }
  return storage_add_root(operation->tape, sighting, value) != TAPE_NONE;
}

bool operation_track_results(Operation *operation, uint32_t count, ValueId first) {
  for (uint32_t i = 0; i < count; i++) {
    const Result *result = &operation->work->results.items[i];
    ValueId value = first == NO_VALUE ? NO_VALUE : first + (ValueId)i;
    if (result->parent == TAPE_NONE) {
      if (!track_fresh(operation, i, value)) return false;
    } else if (is_new_object(operation, result)) {
      TapeId id = storage_add_view(operation->tape, &result->sighting, result->parent, value);
      if (id == TAPE_NONE) return false;
      Tracked *view = tape_tensor(operation->tape, id);
      if (view->linkage == LINKAGE_VIEW && operation_is_named(operation, "detach")) {
        view->linkage = LINKAGE_DETACHED;
      }
    }
  }
  return true;
}

/* Operators that write nothing. */

/* Arbitrary strides can reach memory that a tensor does not cover, which no value holds. */
static bool admit_window(Operation *operation, const Sighting *window, TapeId owner) {
  Storage *storage = tape_storage(operation->tape, owner);
  const Tracked *whole = tape_tensor(operation->tape, owner);
  bool is_inside = geometry_is_dense(&whole->geometry) && window->data >= whole->data &&
                   window->data + geometry_span_bytes(&window->geometry) <=
                       whole->data + geometry_span_bytes(&whole->geometry);
  PyObject *offset = argument_named(operation, "storage_offset");
  storage->pins_offset |= offset && offset != Py_None;
  return (window->memory == storage->memory &&
          (is_inside || geometry_count(&window->geometry) == 0)) ||
         operation_refuse(operation, "its strides reach outside the tensor");
}

TapeId operation_track_window(Operation *operation, const Sighting *sighting, TapeId parent) {
  if (!admit_window(operation, sighting, tape_storage(operation->tape, parent)->root)) {
    return TAPE_NONE;
  }
  return storage_add_view(operation->tape, sighting, parent, NO_VALUE);
}

/* Sights the window that `as_strided_copy` has read, or `as_strided_scatter` has written. */
static bool sight_window(Operation *operation, Sighting *window) {
  Tape *tape = operation->tape;
  PyObject *arguments[] = {operation->invocation->values[0], argument_named(operation, "size"),
                           argument_named(operation, "stride"),
                           argument_named(operation, "storage_offset")};
  PyObject *view = PyObject_Vectorcall(library.as_strided, arguments, COUNT_OF(arguments), NULL);
  bool is_sighted = view ? storage_sight(tape, view, window)
                         : operation_refuse(operation, "its strides reach outside the tensor");
  Py_XDECREF(view);
  window->object = NULL;
  return is_sighted;
}

static bool record_window_copy(Operation *operation) {
  Sighting window;
  if (!sight_window(operation, &window)) return false;
  TapeId id = operation_track_window(operation, &window, operation->work->operands.items[0].id);
  ValueId value = id == TAPE_NONE ? NO_VALUE : storage_read(operation->tape, id);
  if (value == NO_VALUE) return false;
  const Geometry *copy = &operation->work->results.items[0].sighting.geometry;
  return operation_track_results(operation, 1, operation_add_copy(operation->tape, value, copy));
}

/* In a graph the offset counts from the operand's first element; in PyTorch, from its storage's. */
static bool record_window_scatter(Operation *operation) {
  TapeId id = operation->work->operands.items[0].id;
  Sighting window;
  if (gradient_is_tracking(operation->tape))
    return operation_refuse(operation, "autograd does not treat it as the write that it is");
  if (!sight_window(operation, &window) || !admit_window(operation, &window, id)) return false;
  if (geometry_may_repeat(&window.geometry)) {
    return operation_refuse(operation, "a tensor whose elements overlap is written");
  }
  int64_t bytes = window.data - tape_tensor(operation->tape, id)->data;
  bool is_empty = geometry_count(&window.geometry) == 0;
  PyObject *offset =
      PyLong_FromLongLong(is_empty ? 0 : bytes / (int64_t)dtype_bytes(window.geometry.dtype));
  if (!offset) return tape_out_of_memory(operation->tape);
  Invocation relative = *operation->invocation;
  relative.values[operation->overload->parameter_count - 1] = offset;
  ValueId value;
  bool is_added = operation_add_node(operation, &relative, &value);
  Py_DECREF(offset);
  return is_added && operation_track_results(operation, 1, value);
}

/* A view without a row needs no node until it is read, unless it reinterprets its bytes. */
static bool needs_node(const Operation *operation) {
  for (uint32_t i = 0; i < operation->work->results.count; i++) {
    const Result *result = &operation->work->results.items[i];
    if (result->parent == TAPE_NONE) return true;
    if (!is_new_object(operation, result)) continue;
    DType stored = tape_root(operation->tape, result->parent)->geometry.dtype;
    if (operation->overload->op != OP_HOST || result->sighting.geometry.dtype != stored)
      return true;
  }
  return operation->work->results.count == 0;
}

static bool record_pure(Operation *operation) {
  uint32_t count = operation->work->results.count;
  const Result *results = operation->work->results.items;
  if (count == 0 && !operation->overload->is_aten) {
    return operation_refuse(operation, "a custom operator with no result is called for its effect");
  }
  if (operation_is_named(operation, "as_strided _reshape_alias")) {
    TapeId parent = operation->work->operands.items[0].id;
    return operation_track_window(operation, &results[0].sighting, parent) != TAPE_NONE;
  }
  if (operation_is_named(operation, "as_strided_copy")) return record_window_copy(operation);
  if (operation_is_named(operation, "as_strided_scatter")) return record_window_scatter(operation);
  ValueId first = NO_VALUE;
  if (needs_node(operation) && !operation_add_node(operation, operation->invocation, &first))
    return false;
  return operation_track_results(operation, count, first);
}

/* PyTorch has just filled this tensor from Python's numbers. */
static bool record_constant(Operation *operation, PyObject *tensor) {
  Sighting sighting;
  if (!storage_sight(operation->tape, tensor, &sighting)) return false;
  const Geometry *geometry = &sighting.geometry;
  bool is_row_major = geometry_is_dense(geometry);
  for (int d = 1; d < geometry->rank; d++) {
    is_row_major &= geometry->strides[d - 1] >= geometry->strides[d];
  }
  if (!is_row_major || geometry_span_bytes(geometry) > INT32_MAX)
    return operation_refuse(operation, "it wraps foreign memory");
  ValueId value = storage_add_constant(operation->tape, geometry, sighting.data);
  return storage_add_root(operation->tape, &sighting, value) != TAPE_NONE;
}

/* Dependence on data. */

static bool has_mask(const Operation *operation) {
  for (uint32_t i = 1; i < operation->work->operands.count; i++) {
    TapeId id = operation->work->operands.items[i].id;
    DType dtype = tape_tensor(operation->tape, id)->geometry.dtype;
    if (dtype == DTYPE_BOOL || dtype == DTYPE_UINT8) return true;
  }
  return false;
}

static bool is_sized_by_data(const Operation *operation) {
  if (operation_is_named(operation, "index")) return has_mask(operation);
  if (!operation->overload->has_dynamic_shape)
    return operation_is_named(operation, "_pack_padded_sequence");
  PyObject *size = argument_named(operation, "output_size");
  if (!size) size = argument_named(operation, "num_classes");
  return !size || size == Py_None || PyLong_AsLong(size) < 0;
}

/* Whether what the operator returned is the same on every run. */
static bool returns_constant(const Operation *operation) {
  if (operation_is_named(operation, "is_same_size _fused_sdp_choice _has_compatible_*"))
    return true;
  if (!operation_is_named(operation, "_local_scalar_dense")) return false;
  const Storage *storage = tape_storage(operation->tape, operation->work->operands.items[0].id);
  return graph_producer(operation->tape->graph, storage->contents)->op == OP_CONSTANT;
}

/* Training updates the running statistics, which only this twin's schema admits. */
static bool declare_hidden_writes(Operation *operation) {
  if (!invocation_is_training(operation->invocation) || operation->overload->writes) return true;
  PyObject *statistics = argument_named(operation, "running_mean");
  if (!statistics || statistics == Py_None) return true;
  bool has_twin = operation_is_named(operation, "native_batch_norm");
  operation->overload = has_twin ? overload_named("aten._native_batch_norm_legit.default") : NULL;
  operation->bumps_version = false;
  return operation->overload ||
         operation_refuse(operation, "it writes tensors that its schema does not name");
}

static bool record(Operation *operation, PyObject *result) {
  PyObject *const *values = operation->invocation->values;
  if (operation->overload->is_residual)
    return operation_refuse(operation, "it has an effect of its own");
  if (operation_is_named(operation, "lift_fresh") &&
      tape_identify(operation->tape, result) == TAPE_NONE) {
    return record_constant(operation, result);
  }
  if (!declare_hidden_writes(operation)) return false;
  const Overload *overload = operation->overload;
  if (overload->writes && operation_is_named(operation, "as_strided_copy as_strided_scatter")) {
    return operation_refuse(operation, "it counts from the start of a storage");
  }
  for (int i = 0; i < overload->parameter_count; i++) {
    const Parameter *parameter = &overload->parameters[i];
    if (parameter->kind != PARAMETER_TENSOR) continue;
    if (!collect_operands(operation, parameter, values[i])) return false;
  }
  if (is_sized_by_data(operation) && !rules_admit_measured(operation)) {
    return tape_spoil(operation->tape, TAPE_SIZED, "the size of its result depends on data");
  }
  if (!collect_results(operation, result)) return false;
  if (operation->returns_data) {
    return returns_constant(operation) ||
           tape_spoil(operation->tape, TAPE_SIZED, "it reads the data of a tensor");
  }
  if (overload->changes_view) return mutation_record_view_change(operation);
  return overload->writes ? mutation_record_write(operation) : record_pure(operation);
}

void operation_record(Tape *tape, const Invocation *invocation, PyObject *result) {
  Operation operation = {tape, &tape->workspace, invocation, invocation->overload, true, false};
  tape->workspace.operands.count = 0;
  tape->workspace.results.count = 0;
  record(&operation, result);
  rules_end_operation(&operation);
}
