/* Adds the node of an operator that has run: finds its results' sizes, and which of them are views.
 *
 * A writing operator comes here only if it has no functional form. It is a host node, whose results
 * are the other tensors that it returns, then those that it wrote. */
#include "capture/export/call.h"

#include "capture/torch/arguments.h"
#include "capture/torch/bridge.h"
#include "capture/torch/library.h"
#include "capture/torch/tensor.h"

typedef struct Outcome {
  PyObject *real; /* borrowed */
  Geometry geometry;
  Shadow *parent;
  PyObject *tensor; /* owned: what the model gets */
} Outcome;

typedef struct Recording {
  TracedCall *call;
  Tracer *tracer;
  ARRAY(Outcome) outcomes;
  uint32_t returned_count;
  bool returns_data; /* something other than tensors */
  Dimensions *sizes; /* one per outcome */
} Recording;

/* ---- Results ---- */

static const TracedOperand *find_written(const TracedCall *call, PyObject *real) {
  for (uint32_t i = 0; i < call->operands.count; i++) {
    const TracedOperand *operand = &call->operands.items[i];
    if (operand->is_written && operand->shadow->real == real) return operand;
  }
  return NULL;
}

static bool add_outcome(Recording *recording, PyObject *real, bool may_be_view) {
  const TracedCall *call = recording->call;
  Outcome outcome = {.real = real};
  const char *memory = NULL, *operand_memory = NULL;
  if (!shadow_inspect(recording->tracer, real, &outcome.geometry, &memory)) return false;
  for (uint32_t i = 0; may_be_view && !outcome.parent && i < call->operands.count; i++) {
    Shadow *operand = call->operands.items[i].shadow;
    Geometry geometry;
    if (!shadow_inspect(recording->tracer, operand->real, &geometry, &operand_memory)) return false;
    /* An example with no elements has no memory to tell by. */
    bool is_view = memory ? memory == operand_memory
                          : operand->real == real ||
                                (i == 0 && call_is_named(call, "slice select view reshape "
                                                               "unsqueeze transpose permute"));
    if (is_view) outcome.parent = operand;
  }
  return ARRAY_PUSH(&recording->outcomes, outcome) || PyErr_NoMemory();
}

static bool collect_returned(Recording *recording, PyObject *result) {
  if (is_sequence(result)) {
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(result); i++) {
      if (!collect_returned(recording, PySequence_Fast_GET_ITEM(result, i))) return false;
    }
    return true;
  }
  if (bridge_is_tensor(result)) {
    return find_written(recording->call, result) ||
           add_outcome(recording, result, !recording->call->is_borrowed);
  }
  recording->returns_data |= result != Py_None;
  return true;
}

static bool collect_outcomes(Recording *recording, PyObject *result) {
  TracedCall *call = recording->call;
  if (!ARRAY_RESERVE(&recording->outcomes, 1) || !recording->outcomes.items)
    return PyErr_NoMemory();
  if (!collect_returned(recording, result)) return false;
  recording->returned_count = recording->outcomes.count;
  for (uint32_t i = 0; i < call->operands.count; i++) {
    const TracedOperand *operand = &call->operands.items[i];
    if (!operand->is_written) continue;
    if (!add_outcome(recording, operand->shadow->real, false)) return false;
    recording->outcomes.items[recording->outcomes.count - 1].parent = operand->shadow;
  }
  recording->sizes = ARENA_NEW(&call->arena, Dimensions, recording->outcomes.count + 1);
  if (!recording->sizes) return PyErr_NoMemory();
  for (uint32_t i = 0; i < recording->outcomes.count; i++) {
    const Outcome *outcome = &recording->outcomes.items[i];
    Dimensions *sizes = &recording->sizes[i];
    const Type *before = i < recording->returned_count
                             ? NULL
                             : graph_type(recording->tracer->graph, outcome->parent->value);
    for (; sizes->rank < outcome->geometry.rank; sizes->rank++) {
      Size real = size_constant(outcome->geometry.sizes[sizes->rank]);
      if (before && (before->rank != outcome->geometry.rank ||
                     before->sizes[sizes->rank].hint != real.hint)) {
        return tracer_refuse(recording->tracer, "operator", "%s resizes a tensor.",
                             call->overload->name);
      }
      sizes->sizes[sizes->rank] = before ? before->sizes[sizes->rank] : real;
    }
  }
  return true;
}

/* The result again, with the model's tensors in the place of real ones. */
static PyObject *rebuild(const Recording *recording, PyObject *result, uint32_t *next) {
  if (bridge_is_tensor(result)) {
    const TracedOperand *written = find_written(recording->call, result);
    return Py_NewRef(written ? written->tensor : recording->outcomes.items[(*next)++].tensor);
  }
  if (!is_sequence(result)) return Py_NewRef(result);
  Py_ssize_t count = PySequence_Fast_GET_SIZE(result);
  PyObject *items = PyList_Check(result) ? PyList_New(count) : PyTuple_New(count);
  for (Py_ssize_t i = 0; items && i < count; i++) {
    items = list_fill(items, i, rebuild(recording, PySequence_Fast_GET_ITEM(result, i), next));
  }
  return items;
}

/* ---- Sizes ---- */

/* Only the host can tell such a size, and it measures it in each run. */
static Size measure(Tracer *tracer, Size real) {
  return symbols_add(tracer, (SymbolRecord){ORIGIN_DATA, NO_VALUE}, NULL, real.hint,
                     (Bounds){0, INT64_MAX});
}

static void measure_sizes(const Recording *recording) {
  for (uint32_t i = 0; i < recording->returned_count; i++) {
    Dimensions *sizes = &recording->sizes[i];
    int count = call_is_named(recording->call, "nonzero") ? 1 : sizes->rank;
    for (int d = 0; d < count; d++) sizes->sizes[d] = measure(recording->tracer, sizes->sizes[d]);
  }
}

/* Asks the operator's own meta kernel. False without an exception if that has no answer. */
static bool borrow_sizes(const Recording *recording) {
  const TracedCall *call = recording->call;
  PyObject *listed =
      PyObject_CallMethod((PyObject *)recording->tracer, "meta_sizes", "ON", call->overload->object,
                          call_pack(call->overload, call->values));
  Dimensions *found = ARENA_NEW(&recording->call->arena, Dimensions, recording->returned_count + 1);
  bool agrees = listed && found && PyList_Check(listed) &&
                PyList_GET_SIZE(listed) == recording->returned_count;
  for (uint32_t i = 0; agrees && i < recording->returned_count; i++) {
    agrees = number_read_sizes(PyList_GET_ITEM(listed, i), &found[i]) &&
             found[i].rank == recording->sizes[i].rank;
    for (int d = 0; agrees && d < found[i].rank; d++) {
      Size *size = &found[i].sizes[d], real = recording->sizes[i].sizes[d];
      if (size->hint < 0) *size = measure(recording->tracer, real);
      agrees = size->hint == real.hint;
    }
  }
  for (uint32_t i = 0; agrees && i < recording->returned_count; i++) recording->sizes[i] = found[i];
  Py_XDECREF(listed);
  return agrees;
}

static bool find_sizes(const Recording *recording) {
  TracedCall *call = recording->call;
  Tracer *tracer = recording->tracer;
  const Overload *overload = call->overload;
  if (recording->returned_count == 0) return true;
  InferredCall inferred = {overload->base_name, overload->is_pointwise, call->arguments,
                           overload->parameter_count};
  /* With a mask, `index` was rewritten. */
  bool may_measure =
      overload->has_dynamic_shape && !call->is_constant && !call_is_named(call, "index");
  if (!call->varies && !may_measure && overload->is_aten) return true;
  if (overload->is_aten && infer_sizes(tracer->graph, &tracer->facts, &inferred, recording->sizes,
                                       (int)recording->returned_count)) {
    return symbols_settle(tracer);
  }
  if (may_measure) {
    measure_sizes(recording);
    return true;
  }
  return borrow_sizes(recording) || (!PyErr_Occurred() && call_pin_sizes(call));
}

/* ---- Nodes ---- */

static bool has_same_sizes(const Recording *recording, uint32_t index, ValueId value) {
  const Type *type = graph_type(recording->tracer->graph, value);
  const Dimensions *sizes = &recording->sizes[index];
  for (int d = 0; d < type->rank; d++) {
    if (!size_identical(facts_normalize(&recording->tracer->facts, type->sizes[d]),
                        sizes->sizes[d]))
      return false;
  }
  return true;
}

static bool give_tensor(const Recording *recording, uint32_t index, ValueId value) {
  Outcome *outcome = &recording->outcomes.items[index];
  Shadow *shadow = shadow_create(recording->tracer, outcome->real, value, outcome->parent);
  if (shadow) {
    shadow->is_constant = recording->call->is_constant;
    shadow->is_exact = recording->call->is_exact;
  }
  outcome->tensor = shadow_wrap(shadow);
  return outcome->tensor != NULL;
}

/* Each part of a split is a view of its own, which can be made again or written through. */
static bool add_parts(const Recording *recording, const Type *types) {
  Tracer *tracer = recording->tracer;
  const TracedCall *call = recording->call;
  bool is_unbound = call_is_named(call, "unbind");
  Argument base = call->arguments[0], axis = call->arguments[is_unbound ? 1 : 2];
  Size start = size_constant(0);
  for (uint32_t i = 0; i < recording->returned_count; i++) {
    ValueId value;
    if (is_unbound) {
      value = TRACER_ADD(tracer, OP_ATEN_SELECT_INT, types[i], base, axis, argument_integer(i));
    } else {
      Size length = types[i].sizes[(axis.integer.hint + types[i].rank) % types[i].rank];
      Size end = facts_apply(&tracer->facts, SIZE_ADD, start, length);
      value = TRACER_ADD(tracer, OP_ATEN_SLICE_TENSOR, types[i], base, axis, argument_size(start),
                         argument_size(end), argument_integer(1));
      start = end;
    }
    if (!give_tensor(recording, i, value)) return false;
  }
  return true;
}

/* An index from data stays a tensor, which wraps and is checked when the model runs. */
static bool add_selection_by_data(const Recording *recording, Type type) {
  Tracer *tracer = recording->tracer;
  const Argument *arguments = recording->call->arguments;
  int axis = (int)(arguments[1].integer.hint + type.rank + 1) % (type.rank + 1);
  Argument indices[MAX_RANK] = {0};
  indices[axis] = argument_value(symbols_compute(tracer, arguments[2].integer));
  return give_tensor(recording, 0,
                     TRACER_ADD(tracer, OP_ATEN_INDEX_TENSOR, type, arguments[0],
                                argument_list(indices, (uint32_t)axis + 1)));
}

/* In a graph, strides count in the operand's own dense layout, and the offset from its first
 * element. */
static bool admit_window(const Recording *recording) {
  TracedCall *call = recording->call;
  PyObject *base = call->operands.items[0].shadow->real;
  Geometry geometry;
  if (!shadow_inspect(recording->tracer, base, &geometry, NULL)) return false;
  Argument *offset = &call->arguments[call->overload->parameter_count - 1];
  bool has_offset = offset->kind == ARGUMENT_INTEGER;
  int64_t reach = has_offset ? offset->integer.hint : 0;
  if (call_is_named(call, "as_strided"))
    reach += geometry_span(&recording->outcomes.items[0].geometry);
  if (geometry_is_dense(&geometry) && (!has_offset || tensor_storage_offset(base) == 0) &&
      reach <= geometry_span(&geometry)) {
    return true;
  }
  return tracer_refuse(recording->tracer, "operator",
                       "%s reaches outside its operand, or into part of another tensor.",
                       call->overload->name);
}

static bool add_node(const Recording *recording, const Type *types) {
  Tracer *tracer = recording->tracer;
  const TracedCall *call = recording->call;
  const Overload *overload = call->overload;
  if (call_is_named(call, "as_strided*") && !admit_window(recording)) return false;
  for (uint32_t i = 0; i < recording->returned_count; i++) {
    const Shadow *parent = recording->outcomes.items[i].parent;
    if (!parent || (overload->is_aten && recording->outcomes.count == 1 &&
                    parent == call->operands.items[0].shadow)) {
      continue;
    }
    return tracer_refuse(tracer, "operator", "%s returns an alias of its argument.",
                         overload->name);
  }
  Op op = overload->writes ? OP_HOST : overload->op;
  ValueId first = (ValueId)tracer->graph->values.count;
  graph_add_node(tracer->graph, op, op == OP_HOST ? overload->name : NULL, call->arguments,
                 overload->parameter_count, types, (int)recording->outcomes.count);
  bool is_added = tracer_is_sound(tracer);
  for (uint32_t i = 0; is_added && i < recording->outcomes.count; i++) {
    is_added = i < recording->returned_count
                   ? give_tensor(recording, i, first + (ValueId)i)
                   : shadow_write(recording->outcomes.items[i].parent, first + (ValueId)i, false);
  }
  return is_added;
}

static bool add_nodes(const Recording *recording) {
  Tracer *tracer = recording->tracer;
  TracedCall *call = recording->call;
  uint32_t count = recording->outcomes.count;
  Outcome *first = recording->outcomes.items;
  if (count == 1 && !call->overload->writes && first->parent &&
      first->parent->real == first->real &&
      has_same_sizes(recording, 0, first->parent->value)) { /* as `contiguous` and `to` often do */
    uint32_t i = 0;
    while (call->operands.items[i].shadow != first->parent) i++;
    first->tensor = Py_NewRef(call->operands.items[i].tensor);
    return true;
  }
  Type *types = ARENA_NEW(&call->arena, Type, count + 1);
  TypeBuffer *buffers = ARENA_NEW(&call->arena, TypeBuffer, count + 1);
  if (!types || !buffers) return PyErr_NoMemory();
  for (uint32_t i = 0; i < count; i++) {
    types[i] = shadow_make_type(tracer, &first[i].geometry, &recording->sizes[i], &buffers[i]);
  }
  if (call_is_named(call, "unbind split split_with_sizes unsafe_split unsafe_split_with_sizes")) {
    return add_parts(recording, types);
  }
  if (call->overload->op == OP_ATEN_SELECT_INT &&
      symbols_origin(tracer, call->arguments[2].integer) >= ORIGIN_COMPUTED) {
    return add_selection_by_data(recording, types[0]);
  }
  return add_node(recording, types);
}

static PyObject *record(Recording *recording, PyObject *real_result) {
  TracedCall *call = recording->call;
  if (!collect_outcomes(recording, real_result)) return NULL;
  if (recording->returns_data) {
    if (call->is_constant && recording->outcomes.count == 0) return Py_NewRef(real_result);
    if (call_is_named(call, "_fused_sdp_choice _has_compatible_*")) return Py_NewRef(real_result);
    if (!call_is_named(call, "_local_scalar_dense")) {
      return tracer_refuse(recording->tracer, "branch", "%s gives Python the data of a tensor.",
                           call->overload->name);
    }
    return number_from_element(recording->tracer, call->arguments[0].value, real_result);
  }
  uint32_t next = 0;
  return find_sizes(recording) && add_nodes(recording) ? rebuild(recording, real_result, &next)
                                                       : NULL;
}

PyObject *call_record(TracedCall *call, PyObject *real_result) {
  Recording recording = {.call = call, .tracer = call->tracer};
  PyObject *result = record(&recording, real_result);
  for (uint32_t i = 0; i < recording.outcomes.count; i++)
    Py_XDECREF(recording.outcomes.items[i].tensor);
  ARRAY_RELEASE(&recording.outcomes);
  return result;
}
