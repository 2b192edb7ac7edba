/* Records an operator that writes tensors, or changes their sizes and strides, as pure nodes.
 *
 * A writing operator with no functional row is a host node, which the host runs on copies of the
 * tensors that it writes. Its results are the other tensors that it returns, then those copies. */
#include "capture/torch/operation.h"

#include "capture/torch/arguments.h"
#include "capture/torch/bridge.h"
#include "capture/torch/gradient.h"
#include "capture/torch/tensor.h"
#include "ir/element.h"

/* What is written. */

/* Eager reads and writes in an order of its own when operands overlap in part. */
static bool admit_overlap(Operation *operation, const Operand *written) {
  const Tracked *target = tape_tensor(operation->tape, written->id);
  for (uint32_t i = 0; i < operation->work->operands.count; i++) {
    const Operand *operand = &operation->work->operands.items[i];
    const Tracked *other = tape_tensor(operation->tape, operand->id);
    if (operand == written || other->storage != target->storage) continue;
    bool is_same =
        other->data == target->data && geometry_equal(&other->geometry, &target->geometry);
    bool is_elementwise =
        operation->overload->is_pointwise || operation_is_named(operation, "copy_");
    if (is_same && is_elementwise && !operand->parameter->is_written) continue;
    if (geometry_may_share(&target->geometry, target->data, &other->geometry, other->data)) {
      return operation_refuse(operation, "it writes memory that another of its arguments covers");
    }
  }
  return true;
}

static bool has_moved(const Operation *operation, const Result *written) {
  const Tracked *before = tape_tensor(operation->tape, written->parent);
  return before->data != written->sighting.data ||
         !geometry_equal(&before->geometry, &written->sighting.geometry);
}

/* A program can give a new tensor any geometry, but cannot change that of its caller's. */
static bool refuse_to_move_input(Operation *operation, const Result *moved) {
  Tape *tape = operation->tape;
  const Tracked *before = tape_tensor(tape, moved->parent);
  /* Another backend still gets an example of the input as it was. */
  PyObject *packed = tensor_pack_geometry(&before->geometry);
  int64_t offset =
      tape_storage(tape, moved->parent)->storage_offset - moved->sighting.storage_offset;
  PyObject *example = packed ? tensor_view(moved->sighting.object, packed, offset) : NULL;
  if (example)
    PyList_SetItem(tape->input_objects, tape_storage(tape, moved->parent)->input, example);
  Py_XDECREF(packed);
  return operation_refuse(operation, "it changes the sizes or strides of an input in place");
}

static bool is_input(const Tape *tape, TapeId id) {
  return tape_storage(tape, id)->input >= 0 && tape_storage(tape, id)->root == id;
}

/* A tensor that is resized while it has no memory is as good as a new one. */
static bool admit_resize(Operation *operation, const Result *written) {
  const Tape *tape = operation->tape;
  if (is_input(tape, written->parent)) return refuse_to_move_input(operation, written);
  const Tracked *before = tape_tensor(tape, written->parent);
  bool is_new = before->is_operand ? tape_storage(tape, written->parent)->root == written->parent
                                   : tape_storage(tape, written->parent)->input < 0;
  return (is_new && geometry_count(&before->geometry) == 0) ||
         operation_refuse(operation, "it resizes a tensor");
}

/* Appends each written tensor to the results. */
static bool collect_written(Operation *operation) {
  for (uint32_t i = 0; i < operation->work->operands.count; i++) {
    const Operand *operand = &operation->work->operands.items[i];
    if (!operand->parameter->is_written) continue;
    PyObject *tensor = tape_tensor(operation->tape, operand->id)->object;
    const Result *written = operation_add_result(operation, tensor, operand->id);
    if (!written || (has_moved(operation, written) && !admit_resize(operation, written)) ||
        !admit_overlap(operation, operand)) {
      return false;
    }
  }
  return true;
}

static bool commit(Operation *operation, const Result *written, ValueId value) {
  Tape *tape = operation->tape;
  if (!gradient_admit_write(tape, written->parent)) return false;
  tape->has_written = true;
  if (has_moved(operation, written)) {
    return storage_replace(tape, written->parent,
                           storage_add_root(tape, &written->sighting, value));
  }
  return storage_write(tape, written->parent, value, operation->bumps_version);
}

/* The functional form. */

/* A factory's functional form takes as an argument the dtype that `out` implies. */
static void bind_functional(const Operation *operation, DType target, Invocation *pure) {
  const Overload *row = operation->overload->functional;
  *pure = *operation->invocation;
  pure->overload = row;
  for (int i = operation->overload->parameter_count - operation->overload->out_count;
       i < row->parameter_count; i++) {
    bool is_dtype = row->parameters[i].kind == PARAMETER_DTYPE;
    pure->values[i] = is_dtype ? library.dtypes[target] : Py_None;
    pure->numbers[i] = TAPE_NONE;
  }
}

/* Whether the functional form is known, without running it, to give the target's dtype. */
static bool keeps_dtype(const Operation *operation, DType target) {
  if (operation_is_named(operation, "copy_ fill_ zero_")) return true;
  if (operation->overload->out_count > 0 || !dtype_is_floating(target) ||
      operation_is_named(operation, "eq_ ne_ lt_ le_ gt_ ge_ logical_* cum*")) {
    return false;
  }
  for (uint32_t i = 0; i < operation->work->operands.count; i++) {
    const Operand *operand = &operation->work->operands.items[i];
    DType given = tape_tensor(operation->tape, operand->id)->geometry.dtype;
    if (given != target && dtype_category(given) >= DTYPE_FLOATING) return false;
  }
  return true;
}

/* A pointwise operator computes as its functional form does, and converts last. Any other may
 * compute in the dtype of its target, so the two must agree. */
static bool read_computed(const Operation *operation, PyObject *tensor, const Geometry *target,
                          Geometry *computed) {
  char *data;
  return bridge_is_tensor(tensor) && !tensor_inspect(tensor, computed, &data) &&
         geometry_same_sizes(computed, target) &&
         (computed->dtype == target->dtype || operation->overload->is_pointwise);
}

/* Runs the functional form to learn the type of each of its results. It draws nothing and writes
 * nothing, and the types do not depend on what has been overwritten. */
static bool find_computed(const Operation *operation, const Invocation *pure, Geometry *computed) {
  const Overload *row = pure->overload;
  uint32_t count = operation->work->results.count;
  PyObject *result = PyObject_Vectorcall(row->function, pure->values, (size_t)row->positional_count,
                                         row->keyword_names);
  bool is_several = result && is_sequence(result);
  bool fits = result && (is_several ? PySequence_Fast_GET_SIZE(result) : 1) == count;
  for (uint32_t i = 0; fits && i < count; i++) {
    fits = read_computed(operation, is_several ? PySequence_Fast_GET_ITEM(result, i) : result,
                         &operation->work->results.items[i].sighting.geometry, &computed[i]);
  }
  drop_result(result);
  return fits;
}

/* Adds the functional form with results of the `computed` types, and copies each to its target. */
static bool record_converted(Operation *operation, const Invocation *pure,
                             const Geometry *computed) {
  Tape *tape = operation->tape;
  Result *written = operation->work->results.items;
  uint32_t count = operation->work->results.count;
  Geometry targets[MAX_OUTS];
  for (uint32_t i = 0; i < count; i++) {
    targets[i] = written[i].sighting.geometry;
    written[i].sighting.geometry = computed[i];
  }
  ValueId first;
  if (!operation_add_node(operation, pure, &first)) return false;
  for (uint32_t i = 0; i < count; i++) {
    written[i].sighting.geometry = targets[i];
    ValueId value = first + (ValueId)i;
    if (!geometry_equal(&computed[i], &targets[i])) {
      value = operation_add_copy(tape, value, &targets[i]);
    }
    if (!commit(operation, &written[i], value)) return false;
  }
  return true;
}

static bool record_as(Operation *operation, const Invocation *invocation, uint32_t returned_count) {
  const Workspace *work = operation->work;
  ValueId first;
  if (!operation_add_node(operation, invocation, &first)) return false;
  for (uint32_t i = returned_count; i < work->results.count; i++) {
    if (!commit(operation, &work->results.items[i], first + (ValueId)i)) return false;
  }
  return operation_track_results(operation, returned_count, first);
}

/* Unlike its functional form, this one rounds its factor to a half type. */
static bool rounds_factor(const Operation *operation, DType target) {
  return is_half(target) && strcmp(operation->overload->name, "aten.mul_.Scalar") == 0;
}

static bool record_with_rounded_factor(Operation *operation, Invocation *pure, DType target) {
  Element exact = {.real = PyFloat_AsDouble(pure->values[1])};
  if (PyErr_Occurred()) return false;
  PyObject *factor = PyFloat_FromDouble(element_convert(target, DTYPE_FLOAT64, exact).real);
  pure->values[1] = factor;
  bool is_recorded = factor && record_as(operation, pure, 0);
  Py_XDECREF(factor);
  return is_recorded;
}

static bool record_in_host(Operation *operation, uint32_t returned_count) {
  Invocation writer = *operation->invocation;
  writer.overload = operation->overload;
  return record_as(operation, &writer, returned_count);
}

bool mutation_record_write(Operation *operation) {
  const Overload *overload = operation->overload;
  const Workspace *work = operation->work;
  uint32_t returned_count = work->results.count;
  if (!collect_written(operation)) return false;
  if (overload->functional && work->results.count > returned_count) {
    Invocation pure;
    DType target = work->results.items[returned_count].sighting.geometry.dtype;
    bind_functional(operation, target, &pure);
    if (rounds_factor(operation, target)) {
      return pure.numbers[1] == TAPE_NONE ? record_with_rounded_factor(operation, &pure, target)
                                          : record_in_host(operation, returned_count);
    }
    if (returned_count > 0 || keeps_dtype(operation, target)) {
      return record_as(operation, &pure, returned_count);
    }
    Geometry computed[MAX_OUTS];
    if (work->results.count <= MAX_OUTS && find_computed(operation, &pure, computed)) {
      return record_converted(operation, &pure, computed);
    }
  }
  return record_in_host(operation, returned_count);
}

/* Sizes and strides. */

static TapeId add_changed_view(Operation *operation, const Result *after) {
  Tape *tape = operation->tape;
  if (!operation->overload->functional) {
    return operation_track_window(operation, &after->sighting, after->parent);
  }
  Invocation pure;
  bind_functional(operation, after->sighting.geometry.dtype, &pure);
  ValueId value;
  if (!operation_add_node(operation, &pure, &value)) return TAPE_NONE;
  return storage_add_view(tape, &after->sighting, after->parent, value);
}

bool mutation_record_view_change(Operation *operation) {
  Tape *tape = operation->tape;
  TapeId id = operation->work->operands.items[0].id;
  const Result *after = operation_add_result(operation, tape_tensor(tape, id)->object, id);
  if (!after) return false;
  bool resizes = operation_is_named(operation, "resize*");
  if (resizes && !has_moved(operation, after)) return true;
  if (is_input(tape, id) && has_moved(operation, after)) {
    return refuse_to_move_input(operation, after);
  }
  if (operation_is_named(operation, "set_") || (resizes && tape_tensor(tape, id)->is_operand)) {
    return operation_refuse(operation, "it changes the storage of a tensor in place");
  }
  if (resizes && geometry_count(&tape_tensor(tape, id)->geometry) == 0) {
    operation->work->results.count = 0;
    return mutation_record_write(operation);
  }
  tape->has_written = true;
  if (!storage_touch(tape, id)) return false;
  return !has_moved(operation, after) ||
         storage_replace(tape, id, add_changed_view(operation, after));
}
