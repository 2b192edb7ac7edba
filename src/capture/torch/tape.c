/* Takes inputs and calls onto a tape, and checks that each call did no more than was recorded. */
#include "capture/torch/recording.h"

#include <string.h>

#include "capture/torch/arguments.h"
#include "capture/torch/bridge.h"
#include "capture/torch/classify.h"
#include "capture/torch/failure/failure.h"
#include "capture/torch/gradient.h"
#include "capture/torch/library.h"
#include "capture/torch/sizes/rules.h"
#include "capture/torch/sizes/symbols.h"
#include "capture/torch/tensor.h"
#include "capture/torch/thrift.h"

Tape *tape_create(void) {
  Tape *tape = memory_allocate(sizeof *tape);
  if (tape) {
    tape->graph = graph_create();
    tape->input_objects = PyList_New(0);
    ambient_read(&tape->ambient, false);
    if (tape->graph && tape->input_objects) return tape;
  }
  tape_destroy(tape);
  PyErr_NoMemory();
  return NULL;
}

static void release_held(Tape *tape) {
  while (tape->held.count > 0) Py_DECREF(tape->held.items[--tape->held.count]);
}

void tape_destroy(Tape *tape) {
  if (!tape) return;
  release_held(tape);
  Py_XDECREF(tape->input_objects);
  Py_XDECREF(tape->witnesses);
  Py_XDECREF(tape->mode);
  Py_XDECREF(tape->gradients.region_operands);
  symbolic_destroy(tape->symbols);
  graph_destroy(tape->graph);
  ARRAY_RELEASE(&tape->tensors);
  ARRAY_RELEASE(&tape->storages);
  ARRAY_RELEASE(&tape->writes);
  ARRAY_RELEASE(&tape->replacements);
  ARRAY_RELEASE(&tape->inputs);
  ARRAY_RELEASE(&tape->written_inputs);
  ARRAY_RELEASE(&tape->held);
  ARRAY_RELEASE(&tape->gradients.carries);
  ARRAY_RELEASE(&tape->gradients.checkpoints);
  ARRAY_RELEASE(&tape->workspace.operands);
  ARRAY_RELEASE(&tape->workspace.results);
  ARRAY_RELEASE(&tape->workspace.types);
  ARRAY_RELEASE(&tape->workspace.items);
  map_release(&tape->sources);
  map_release(&tape->by_address);
  memory_free(tape);
}

uint32_t tape_mark(const Tape *tape) { return tape->graph->nodes.count; }

void tape_touch_state(Tape *tape) {
  if (!tape->ambient.is_wide) ambient_read(&tape->ambient, true);
}

bool tape_is_pristine_input(const Tape *tape, TapeId id) {
  const Storage *storage = tape_storage(tape, id);
  return storage->input >= 0 && storage->root == id && !storage->is_written;
}

static bool is_one(const Graph *graph, const Argument *number) {
  if (number->kind == ARGUMENT_VALUE) {
    const Node *node = graph_producer(graph, number->value);
    const Type *type = graph_type(graph, number->value);
    float value = 0;
    if (node->op == OP_CONSTANT && type->rank == 0 && type->dtype == DTYPE_FLOAT32)
      memcpy(&value, node->arguments[0].bytes, sizeof value);
    return value == 1;
  }
  return (number->kind == ARGUMENT_INTEGER && size_identical(number->integer, size_constant(1))) ||
         (number->kind == ARGUMENT_FLOAT && number->real == 1);
}

/* The value to which 1 was added to give the tensor's elements, or NO_VALUE. */
static ValueId predecessor(const Tape *tape, TapeId id) {
  const Node *node = graph_producer(tape->graph, tape_storage(tape, id)->contents);
  bool adds_one = (node->op == OP_ATEN_ADD_TENSOR || node->op == OP_ATEN_ADD_SCALAR) &&
                  node->arguments[0].kind == ARGUMENT_VALUE &&
                  is_one(tape->graph, &node->arguments[1]) &&
                  is_one(tape->graph, &node->arguments[2]);
  return adds_one && tape_storage(tape, id)->root == id ? node->arguments[0].value : NO_VALUE;
}

bool tape_is_counter(const Tape *tape, TapeId id) {
  int32_t input = tape_storage(tape, id)->input;
  DType dtype = tape_tensor(tape, id)->geometry.dtype;
  return input >= 0 && predecessor(tape, id) == tape->graph->inputs.items[input] &&
         (dtype == DTYPE_FLOAT32 || dtype == DTYPE_FLOAT64 || dtype == DTYPE_INT64);
}

bool tape_is_new_counter(const Tape *tape, TapeId id) {
  ValueId first = predecessor(tape, id);
  return first != NO_VALUE && graph_producer(tape->graph, first)->op == OP_CONSTANT;
}

/* NULL if memory runs out, which a Source allows. */
static const char *intern(Tape *tape, const char *string) {
  if (!string) return NULL;
  uint64_t hash = hash_bytes(0, string, strlen(string));
  const uint64_t *known = map_find(&tape->sources, hash);
  if (known) return (const char *)(uintptr_t)*known; // NOLINT(performance-no-int-to-ptr)
  const char *copy = arena_copy_string(&tape->graph->arena, string);
  return copy && map_put(&tape->sources, hash, (uintptr_t)copy) ? copy : NULL;
}

void tape_set_source(Tape *tape, Source source) {
  const char *function = intern(tape, source.function);
  tape->graph->source =
      (Source){function ? intern(tape, source.file) : NULL, function, source.line};
}

static TapeId add_input(Tape *tape, const Sighting *sighting, PyObject *object) {
  TypeBuffer buffer;
  Type type = geometry_type(&sighting->geometry, &buffer);
  type.is_number = is_plain_number(object);
  tape->graph->source = (Source){0};
  TapeId id = storage_add_root(tape, sighting, graph_add_input(tape->graph, type));
  PyObject *kept =
      id == TAPE_NONE ? NULL : failure_keep_input(object, &sighting->geometry, sighting->data);
  bool is_added =
      kept && ARRAY_PUSH(&tape->inputs, id) && PyList_Append(tape->input_objects, kept) == 0;
  Py_XDECREF(kept);
  if (!is_added) {
    PyErr_NoMemory();
    return TAPE_NONE;
  }
  tape_storage(tape, id)->input = (int32_t)tape->inputs.count - 1;
  tape_tensor(tape, id)->requires_grad = !type.is_number && tensor_requires_grad(object);
  gradient_note_input(tape, id);
  if (kept != object) failure_witness(tape, id, object); /* else its first contents may be lost */
  return id;
}

TapeId tape_add_input(Tape *tape, PyObject *object) {
  Sighting sighting = {.geometry.dtype = PyFloat_CheckExact(object) ? DTYPE_FLOAT64 : DTYPE_INT64};
  if (PyBool_Check(object)) sighting.geometry.dtype = DTYPE_BOOL;
  if (is_plain_number(object)) return add_input(tape, &sighting, object);
  if (!bridge_is_tensor(object) || !storage_sight(tape, object, &sighting)) {
    PyErr_Format(PyExc_TypeError, "this %s cannot be an input of a graph",
                 Py_TYPE(object)->tp_name);
    return TAPE_NONE;
  }
  if (storage_overlaps_written_input(tape, &sighting)) return TAPE_NONE;
  sighting.object = NULL;
  sighting.geometry.varying = symbolic_of_input(tape, object);
  return add_input(tape, &sighting, object);
}

int tape_check_truth(Tape *tape, TapeId id, bool expected, Source source) {
  tape_set_source(tape, source);
  Argument arguments[] = {argument_value(storage_read(tape, id)), argument_integer(0)};
  Geometry geometry = tape_tensor(tape, id)->geometry;
  if (geometry.dtype != DTYPE_BOOL || !expected) {
    TypeBuffer buffer;
    geometry.dtype = DTYPE_BOOL;
    arguments[0].value = graph_add(tape->graph, expected ? OP_ATEN_NE_SCALAR : OP_ATEN_EQ_SCALAR,
                                   arguments, 2, geometry_type(&geometry, &buffer));
  }
  if (graph_add_node(tape->graph, OP_CHECK, NULL, arguments, 1, NULL, 0) != NO_NODE) return 0;
  PyErr_SetString(PyExc_RuntimeError, tape->reason ? tape->reason : tape->graph->error.message);
  return -1;
}

/* Calls. */

PyObject *tape_run_plainly(const TapeCall *call) {
  if (Py_IS_TYPE(call->callable, &PyGetSetDescr_Type)) {
    return library_get(call->callable, call->arguments[0]);
  }
  return PyObject_Vectorcall(call->callable, call->arguments, (size_t)call->positional_count,
                             call->keyword_names);
}

/* Returns whether a number changes. */
static bool begin_call(Tape *tape, const TapeCall *call) {
  tape->call++;
  tape->current_call = call;
  tape->call_is_bound = false;
  tape->outcome = TAPE_RECORDED;
  tape->reason = NULL;
  tape->has_written = false;
  tape->grad_is_enabled = ambient_grad_enabled();
  tape->autocasts = ambient_autocasts();
  tape_set_source(tape, call->source);
  gradient_begin_call(tape);
  bool has_number = false;
  for (int i = 0; i < call->operand_count; i++) {
    const TapeOperand *operand = &call->operands[i];
    if (is_plain_number(operand->object)) {
      has_number = true;
    } else if (storage_bind(tape, operand->id, operand->object)) {
      tape_tensor(tape, operand->id)->is_operand = true;
    }
  }
  return has_number;
}

static bool needs_grad(Tape *tape) {
  return tape_spoil(tape, TAPE_RESIDUAL, "it makes a tensor that requires grad");
}

/* Autograd sets a result's flags only after the dispatch mode has seen it. */
static bool admit_tensor(Tape *tape, const TapeCall *call, PyObject *object) {
  TapeId id = tape_identify(tape, object);
  if (id == TAPE_NONE || !bridge_is_plain_type(Py_TYPE(object))) {
    return tape_spoil(tape, TAPE_RESIDUAL, "it returns a tensor of unknown origin");
  }
  Tracked *tensor = tape_tensor(tape, id);
  const Tracked *root = tape_root(tape, id);
  Geometry geometry;
  char *data;
  bool requires_grad = tensor_requires_grad(object);
  if (tensor_inspect(object, &geometry, &data) || data != tensor->data ||
      !geometry_equal(&geometry, &tensor->geometry)) {
    return tape_spoil(tape, TAPE_RESIDUAL, "it changes a tensor outside the dispatcher");
  }
  tensor->was_seen = true;
  if (!tensor->is_operand) failure_witness(tape, id, object);
  if (tensor->is_operand) return requires_grad == tensor->requires_grad || needs_grad(tape);
  /* Under no_grad, a view of an input that requires grad says so too, and is rebuilt as it was. */
  if (requires_grad && (!root->requires_grad || tensor->linkage != LINKAGE_VIEW ||
                        geometry.dtype != root->geometry.dtype)) {
    return needs_grad(tape);
  }
  tensor->requires_grad = requires_grad;
  if (call->callable == library.data) {
    tensor->linkage = LINKAGE_UNVERSIONED;
  } else if (tensor->linkage == LINKAGE_VIEW && root->requires_grad && !requires_grad) {
    tensor->linkage = LINKAGE_DETACHED;
  }
  return true;
}

static bool admit_result(Tape *tape, const TapeCall *call, PyObject *result) {
  if (bridge_is_tensor(result)) return admit_tensor(tape, call, result);
  if (is_sequence(result)) {
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(result); i++) {
      if (!admit_result(tape, call, PySequence_Fast_GET_ITEM(result, i))) return false;
    }
    return true;
  }
  bool is_constant = result == Py_NotImplemented || PyUnicode_CheckExact(result) ||
                     (result == Py_None && call->operand_count > 0);
  return is_constant || tape_spoil(tape, TAPE_RESIDUAL, "its result is not a tensor");
}

/* Whether the call needs only the sizes, dtype or device of this operand. */
static bool reads_metadata_of(const TapeCall *call, PyObject *operand) {
  const char *name = classify_name(call->callable);
  return is_listed("*_as to type", name) ||
         (is_listed("new new_*", name) && operand == call->arguments[0]);
}

/* A tensor that no operator saw was read some other way: `tensor_split` reads its indices straight
 * from memory, and so does `torch.tensor` a list of tensors. */
static void admit_operands(Tape *tape, const TapeCall *call) {
  for (int i = 0; i < call->operand_count; i++) {
    const TapeOperand *operand = &call->operands[i];
    const Tracked *tensor = tape_tensor(tape, operand->id);
    bool has_data = tensor->data && geometry_count(&tensor->geometry) > 0;
    if (has_data && !tensor->was_seen && !reads_metadata_of(call, operand->object)) {
      tape_spoil(tape, TAPE_SIZED, "it reads the data of a tensor");
    }
  }
}

/* Under any dispatch mode, `matrix_rank` forgets to write its `out`, and autocast does not reach
 * the products that the others' kernels make. */
static bool is_broken_by_modes(const Tape *tape, const TapeCall *call) {
  const char *name = classify_name(call->callable);
  if (tape->autocasts && is_listed("bilinear linalg_pinv affine_grid_generator", name)) return true;
  return call->keyword_names && call->operand_count > 1 && strcmp(name, "linalg_matrix_rank") == 0;
}

/* Programs say `requires_grad_` and `detach_` of tensors that are that way already. A view that was
 * made without gradients only claims to require them. */
static bool switches_nothing(const Tape *tape, TapeId id, PyObject *object) {
  const Tracked *tensor = tape_tensor(tape, id);
  return tensor_requires_grad(object) == tensor->requires_grad &&
         (!tensor->requires_grad || tensor == tape_root(tape, id) || gradient_is_view(tape, id));
}

static PyObject *run_autograd_switch(Tape *tape, const TapeCall *call) {
  PyObject *result = tape_run_plainly(call);
  if (call->operand_count != 1 ||
      (result && !switches_nothing(tape, call->operands[0].id, call->operands[0].object))) {
    PyObject *held = exception_take();
    tape_spoil(tape, TAPE_RESIDUAL, "it changes whether a tensor needs gradients");
    exception_restore(held);
  }
  return result;
}

static PyObject *run_and_record(Tape *tape, const TapeCall *call, bool has_number) {
  if (classify_switches_autograd(classify_name(call->callable))) {
    return run_autograd_switch(tape, call);
  }
  Invocation invocation;
  bool is_bound = !tape->autocasts && binder_bind_call(call, &invocation);
  tape->call_is_bound = is_bound;
  rules_begin_call(tape);
  if (is_bound) {
    PyObject *result = thrift_run(tape, call, &invocation);
    if (result) operation_record(tape, &invocation, result);
    Py_XDECREF(invocation.gathered);
    return result;
  }
  if (has_number || binder_is_required(call->callable) || is_broken_by_modes(tape, call)) {
    tape_spoil(tape, TAPE_RESIDUAL, "the operator cannot be recorded with these arguments");
    return tape_run_plainly(call);
  }
  return mode_run(tape, call);
}

TapeOutcome tape_call(Tape *tape, const TapeCall *call, PyObject **result, const char **reason) {
  *result = run_and_record(tape, call, begin_call(tape, call));
  if (!*result) {
    tape->outcome = TAPE_RAISED;
    tape->reason = "it raised an exception";
  } else if (tape->outcome == TAPE_RECORDED && gradient_admit_call(tape, call) &&
             admit_result(tape, call, *result) && *result != Py_NotImplemented) {
    admit_operands(tape, call);
    thrift_narrow_saved(tape, *result);
  }
  release_held(tape);
  *reason = tape->reason;
  return tape->outcome;
}
