/* Adds one operator to the graph after it has run. What it returned and wrote is compared with the
 * records of its operands, so aliasing is what eager did and not what a schema allows.
 *
 * A writing operator with no functional row is a host node, which the host runs on copies of the
 * tensors that it writes. Its results are the other tensors that it returns, then those copies. */
#include "capture/torch/recording.h"

#include <string.h>

#include "capture/torch/arguments.h"
#include "capture/torch/bridge.h"
#include "capture/torch/library.h"
#include "capture/torch/tensor.h"

typedef struct Operation {
  Tape *tape;
  Workspace *work;
  const Invocation *invocation;
  const Overload *overload;
  bool bumps_version;
  bool returns_data; /* the result holds something other than tensors */
} Operation;

static bool refuse(const Operation *operation, const char *reason) {
  return tape_spoil(operation->tape, TAPE_RESIDUAL, reason);
}

static bool is_named(const Operation *operation, const char *names) {
  return operation->overload->is_aten && is_listed(names, operation->overload->base_name);
}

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
  if (operand.id == TAPE_NONE) return refuse(operation, "it uses a tensor of unknown origin");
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

static Result *add_result(Operation *operation, PyObject *tensor, TapeId parent) {
  Workspace *work = operation->work;
  if (!ARRAY_RESERVE(&work->results, work->results.count + 1)) {
    tape_out_of_memory(operation->tape);
    return NULL;
  }
  Result *result = &work->results.items[work->results.count++];
  result->parent = parent;
  return storage_sight(operation->tape, tensor, &result->sighting) ? result : NULL;
}

/* Where several inputs share a storage, result i is most likely a view of operand i. */
static TapeId find_parent(const Operation *operation, const Sighting *sighting, uint32_t index) {
  uint32_t count = operation->work->operands.count;
  for (uint32_t i = 0; sighting->memory && i < count; i++) {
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
  Result *result = add_result(operation, value, known);
  if (!result) return false;
  if (known == TAPE_NONE) result->parent = find_parent(operation, &result->sighting, index);
  if (result->parent != TAPE_NONE && !operation->overload->is_aten) {
    return refuse(operation, "a custom operator returns an alias of its argument");
  }
  return true;
}

/* Nodes. */

static bool convert_item(Operation *operation, const Parameter *parameter, PyObject *value,
                         Argument *argument) {
  if (bridge_is_tensor(value)) {
    *argument =
        argument_value(storage_read(operation->tape, tape_identify(operation->tape, value)));
    return argument->value != NO_VALUE;
  }
  if (value == Py_True && strcmp(parameter->name, "pin_memory") == 0) {
    return refuse(operation, "it pins memory");
  }
  return argument_from_constant(value, parameter->kind, argument) ||
         refuse(operation, "it has an argument that a graph cannot hold, such as a generator, a "
                           "complex number or another device");
}

/* `work->items` has room for the items of a list. */
static bool convert_argument(Operation *operation, int position, Argument *argument) {
  const Parameter *parameter = &operation->overload->parameters[position];
  PyObject *value = operation->invocation->values[position];
  TapeId number = operation->invocation->numbers[position];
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

static bool convert_arguments(Operation *operation, int count, Argument *arguments) {
  size_t item_count = 1;
  for (int i = 0; i < count; i++) {
    PyObject *value = operation->invocation->values[i];
    item_count += is_sequence(value) ? (size_t)PySequence_Fast_GET_SIZE(value)
                                     : (size_t)operation->overload->parameters[i].length;
  }
  operation->work->items.count = 0;
  if (!ARRAY_RESERVE(&operation->work->items, item_count)) {
    return tape_out_of_memory(operation->tape);
  }
  for (int i = 0; i < count; i++) {
    if (!convert_argument(operation, i, &arguments[i])) return false;
  }
  return true;
}

/* Adds the operation as `as`, which has the same leading parameters, with one value for each of
 * `work->results`. Sets `first` to the first of them. */
static bool add_node(Operation *operation, const Overload *as, ValueId *first) {
  Workspace *work = operation->work;
  Graph *graph = operation->tape->graph;
  Argument arguments[MAX_PARAMETERS];
  if (!convert_arguments(operation, as->parameter_count, arguments)) return false;
  if (!ARRAY_RESERVE(&work->types, work->results.count)) return tape_out_of_memory(operation->tape);
  for (uint32_t i = 0; i < work->results.count; i++) {
    Result *result = &work->results.items[i];
    work->types.items[i] = geometry_type(&result->sighting.geometry, &result->buffer);
  }
  Op op = as->writes ? OP_HOST : as->op;
  NodeId node = graph_add_node(graph, op, op == OP_HOST ? as->name : NULL, arguments,
                               as->parameter_count, work->types.items, (int)work->results.count);
  if (node == NO_NODE) return tape_out_of_memory(operation->tape);
  *first = graph->nodes.items[node].first_result;
  return true;
}

ValueId operation_add(Tape *tape, const char *name, const Argument *arguments, int argument_count,
                      Type result) {
  Op op;
  if (op_find(name, &op)) return graph_add(tape->graph, op, arguments, argument_count, result);
  NodeId node = graph_add_node(tape->graph, OP_HOST, name, arguments, argument_count, &result, 1);
  return node == NO_NODE ? NO_VALUE : tape->graph->nodes.items[node].first_result;
}

static bool is_new_object(const Operation *operation, const Result *result) {
  return result->parent == TAPE_NONE ||
         tape_tensor(operation->tape, result->parent)->object != result->sighting.object;
}

static bool track_fresh(Operation *operation, uint32_t index, ValueId value) {
  const Result *results = operation->work->results.items;
  const Sighting *sighting = &results[index].sighting;
  for (uint32_t i = 0; sighting->memory && i < index; i++) {
    if (results[i].sighting.memory == sighting->memory) {
      return refuse(operation, "its results share memory");
    }
  }
  if (geometry_may_repeat(&sighting->geometry)) {
    return refuse(operation, "the elements of its result overlap");
  }
  return storage_add_root(operation->tape, sighting, value) != TAPE_NONE;
}

/* Tracks the first `count` results. `first` is NO_VALUE if no node was added. */
static bool track_results(Operation *operation, uint32_t count, ValueId first) {
  for (uint32_t i = 0; i < count; i++) {
    const Result *result = &operation->work->results.items[i];
    ValueId value = first == NO_VALUE ? NO_VALUE : first + (ValueId)i;
    if (result->parent == TAPE_NONE) {
      if (!track_fresh(operation, i, value)) return false;
    } else if (is_new_object(operation, result)) {
      TapeId id = storage_add_view(operation->tape, &result->sighting, result->parent, value);
      if (id == TAPE_NONE) return false;
      Tracked *view = tape_tensor(operation->tape, id);
      if (view->linkage == LINKAGE_VIEW && is_named(operation, "detach")) {
        view->linkage = LINKAGE_DETACHED;
      }
    }
  }
  return true;
}

/* Operators that write nothing. */

/* Arbitrary strides can reach memory that the root does not cover, which no value holds. */
static bool track_window(Operation *operation, const Sighting *sighting, TapeId parent) {
  Storage *storage = tape_storage(operation->tape, parent);
  const Tracked *root = tape_root(operation->tape, parent);
  bool is_inside = sighting->memory == storage->memory && geometry_is_dense(&root->geometry) &&
                   sighting->data >= root->data &&
                   sighting->data + geometry_span_bytes(&sighting->geometry) <=
                       root->data + geometry_span_bytes(&root->geometry);
  if (!is_inside) return refuse(operation, "its strides reach outside the tensor");
  PyObject *offset = argument_named(operation, "storage_offset");
  storage->pins_offset |= offset && offset != Py_None;
  return storage_add_view(operation->tape, sighting, parent, NO_VALUE) != TAPE_NONE;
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
    return refuse(operation, "a custom operator with no result is called for its effect");
  }
  if (is_named(operation, "as_strided _reshape_alias") && results[0].sighting.memory) {
    return track_window(operation, &results[0].sighting, operation->work->operands.items[0].id);
  }
  ValueId first = NO_VALUE;
  if (needs_node(operation) && !add_node(operation, operation->overload, &first)) return false;
  return track_results(operation, count, first);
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
    return refuse(operation, "it wraps foreign memory");
  ValueId value = storage_add_constant(operation->tape, geometry, sighting.data);
  return storage_add_root(operation->tape, &sighting, value) != TAPE_NONE;
}

/* Operators that write. */

/* Eager reads and writes in an order of its own when operands overlap in part. */
static bool admit_overlap(Operation *operation, const Operand *written) {
  const Tracked *target = tape_tensor(operation->tape, written->id);
  for (uint32_t i = 0; i < operation->work->operands.count; i++) {
    const Operand *operand = &operation->work->operands.items[i];
    const Tracked *other = tape_tensor(operation->tape, operand->id);
    if (operand == written || other->storage != target->storage) continue;
    bool is_same =
        other->data == target->data && geometry_equal(&other->geometry, &target->geometry);
    bool is_elementwise = operation->overload->is_pointwise || is_named(operation, "copy_");
    if (is_same && is_elementwise && !operand->parameter->is_written) continue;
    if (geometry_may_share(&target->geometry, target->data, &other->geometry, other->data)) {
      return refuse(operation, "it writes memory that another of its arguments covers");
    }
  }
  return true;
}

static bool has_moved(const Operation *operation, const Result *written) {
  const Tracked *before = tape_tensor(operation->tape, written->parent);
  return before->data != written->sighting.data ||
         !geometry_equal(&before->geometry, &written->sighting.geometry);
}

/* Appends each written tensor to the results. Only a composite's own empty tensor may be resized.
 */
static bool collect_written(Operation *operation) {
  for (uint32_t i = 0; i < operation->work->operands.count; i++) {
    const Operand *operand = &operation->work->operands.items[i];
    if (!operand->parameter->is_written) continue;
    const Tracked *before = tape_tensor(operation->tape, operand->id);
    const Result *written = add_result(operation, before->object, operand->id);
    if (!written || !admit_overlap(operation, operand)) return false;
    if (has_moved(operation, written) &&
        (before->is_operand || geometry_count(&before->geometry))) {
      return refuse(operation, "it resizes a tensor");
    }
  }
  return true;
}

static bool commit(Operation *operation, const Result *written, ValueId value) {
  Tape *tape = operation->tape;
  tape->has_written = true;
  if (has_moved(operation, written)) {
    return storage_add_root(tape, &written->sighting, value) != TAPE_NONE;
  }
  if (geometry_count(&written->sighting.geometry) == 0) return true;
  return storage_write(tape, written->parent, value, operation->bumps_version);
}

/* Whether an operand of another dtype leaves the result with the dtype of `target`. */
static bool yields_to(const Operand *operand, const Geometry *given, const Geometry *target) {
  DTypeCategory category = dtype_category(given->dtype);
  return category < dtype_category(target->dtype) ||
         (category == dtype_category(target->dtype) && given->rank == 0 && target->rank > 0) ||
         is_listed("index indices", operand->parameter->name);
}

/* The dtype that the functional form gives, where that is plain without running it. */
static bool find_functional_dtype(const Operation *operation, const Geometry *target,
                                  DType *dtype) {
  const Overload *overload = operation->overload;
  bool is_in_place = overload->parameters[0].is_written;
  bool is_floating = dtype_category(target->dtype) == DTYPE_FLOATING;
  *dtype = target->dtype;
  if (is_named(operation, "copy_ fill_")) return true;
  if (is_listed("eq ne lt le gt ge logical_*", overload->functional->base_name)) {
    return target->dtype == DTYPE_BOOL;
  }
  if (!is_floating && (is_in_place ? is_named(operation, "cum*") : !overload->is_pointwise)) {
    return false;
  }
  PyObject *asked = argument_named(operation, "dtype");
  if (asked && asked != Py_None && asked != library.dtypes[target->dtype]) return false;
  bool is_anchored = is_in_place;
  for (uint32_t i = 0; i < operation->work->operands.count; i++) {
    const Operand *operand = &operation->work->operands.items[i];
    const Geometry *given = &tape_tensor(operation->tape, operand->id)->geometry;
    if (operand->parameter->is_written) continue;
    if (given->dtype == target->dtype) {
      is_anchored |= given->rank > 0 || target->rank == 0;
    } else if (!yields_to(operand, given, target)) {
      if (!is_in_place || !is_floating || dtype_category(given->dtype) != DTYPE_FLOATING)
        return false;
      bool is_double = *dtype == DTYPE_FLOAT64 || given->dtype == DTYPE_FLOAT64;
      *dtype = is_double ? DTYPE_FLOAT64 : DTYPE_FLOAT32;
    }
  }
  return is_anchored;
}

static bool record_functionally(Operation *operation, DType dtype) {
  Result *written = &operation->work->results.items[0];
  Geometry *geometry = &written->sighting.geometry;
  DType stored = geometry->dtype;
  ValueId value;
  geometry->dtype = dtype;
  if (!add_node(operation, operation->overload->functional, &value)) return false;
  geometry->dtype = stored;
  if (dtype != stored) {
    Argument arguments[] = {argument_value(storage_read(operation->tape, written->parent)),
                            argument_value(value), argument_boolean(false)};
    value = graph_add(operation->tape->graph, OP_ATEN_COPY, arguments, COUNT_OF(arguments),
                      geometry_type(geometry, &written->buffer));
  }
  return commit(operation, written, value);
}

static bool record_write(Operation *operation) {
  Workspace *work = operation->work;
  uint32_t returned_count = work->results.count;
  if (!collect_written(operation)) return false;
  DType dtype;
  if (operation->overload->functional && returned_count == 0 && work->results.count == 1 &&
      find_functional_dtype(operation, &work->results.items[0].sighting.geometry, &dtype)) {
    return record_functionally(operation, dtype);
  }
  ValueId first;
  if (!add_node(operation, operation->overload, &first)) return false;
  for (uint32_t i = returned_count; i < work->results.count; i++) {
    if (!commit(operation, &work->results.items[i], first + (ValueId)i)) return false;
  }
  return track_results(operation, returned_count, first);
}

/* A composite may reshape a tensor of its own in place, which makes it another tensor to us. */
static bool record_view_change(Operation *operation) {
  TapeId id = operation->work->operands.items[0].id;
  const Tracked *before = tape_tensor(operation->tape, id);
  Result after = {.parent = id};
  if (!storage_sight(operation->tape, before->object, &after.sighting)) return false;
  if (is_named(operation, "resize*") && !has_moved(operation, &after)) return true;
  if (before->is_operand || is_named(operation, "set_")) {
    return refuse(operation, "it changes the sizes, strides or storage of a tensor in place");
  }
  if (geometry_count(&before->geometry) == 0) return record_write(operation);
  return track_window(operation, &after.sighting, id);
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
  if (is_named(operation, "index")) return has_mask(operation);
  if (!operation->overload->has_dynamic_shape) return is_named(operation, "_pack_padded_sequence");
  PyObject *size = argument_named(operation, "output_size");
  if (!size) size = argument_named(operation, "num_classes");
  return !size || size == Py_None || PyLong_AsLong(size) < 0;
}

/* Whether what the operator returned is the same on every run. */
static bool returns_constant(const Operation *operation) {
  if (is_named(operation, "is_same_size _fused_sdp_choice _has_compatible_*")) return true;
  if (!is_named(operation, "_local_scalar_dense")) return false;
  const Storage *storage = tape_storage(operation->tape, operation->work->operands.items[0].id);
  return graph_producer(operation->tape->graph, storage->contents)->op == OP_CONSTANT;
}

/* Training updates the running statistics, which only this twin's schema admits. */
static bool declare_hidden_writes(Operation *operation) {
  if (!invocation_is_training(operation->invocation) || operation->overload->writes) return true;
  PyObject *statistics = argument_named(operation, "running_mean");
  if (!statistics || statistics == Py_None) return true;
  bool has_twin = is_named(operation, "native_batch_norm");
  operation->overload = has_twin ? overload_named("aten._native_batch_norm_legit.default") : NULL;
  operation->bumps_version = false;
  return operation->overload ||
         refuse(operation, "it writes tensors that its schema does not name");
}

static bool record(Operation *operation, PyObject *result) {
  PyObject *const *values = operation->invocation->values;
  if (operation->overload->is_residual) return refuse(operation, "it has an effect of its own");
  if (is_named(operation, "lift_fresh") && tape_identify(operation->tape, result) == TAPE_NONE) {
    return record_constant(operation, result);
  }
  if (!declare_hidden_writes(operation)) return false;
  const Overload *overload = operation->overload;
  for (int i = 0; i < overload->parameter_count; i++) {
    const Parameter *parameter = &overload->parameters[i];
    if (parameter->kind != PARAMETER_TENSOR) continue;
    if (!collect_operands(operation, parameter, values[i])) return false;
  }
  if (is_sized_by_data(operation)) {
    return tape_spoil(operation->tape, TAPE_SIZED, "the size of its result depends on data");
  }
  if (!collect_results(operation, result)) return false;
  if (operation->returns_data) {
    return returns_constant(operation) ||
           tape_spoil(operation->tape, TAPE_SIZED, "it reads the data of a tensor");
  }
  if (overload->changes_view) return record_view_change(operation);
  return overload->writes ? record_write(operation) : record_pure(operation);
}

void operation_record(Tape *tape, const Invocation *invocation, PyObject *result) {
  Operation operation = {tape, &tape->workspace, invocation, invocation->overload, true, false};
  tape->workspace.operands.count = 0;
  tape->workspace.results.count = 0;
  record(&operation, result);
}
