#include "capture/model/tensor.h"

#include <string.h>

#include "capture/cpython/internals.h"
#include "capture/model/attribute.h"
#include "capture/model/containers.h"
#include "capture/model/pure.h"
#include "capture/model/symbolic/indexing.h"
#include "capture/model/symbolic/inputs.h"
#include "capture/model/symbolic/integers.h"
#include "capture/model/symbolic/metadata.h"
#include "capture/model/symbolic/numbers.h"
#include "capture/torch/classify.h"
#include "capture/torch/tensor.h"
#include "capture/trace/cache.h"

enum { MAX_NESTING = 8, MAX_SIDE_EXITS = 64 };

static bool is_getter(const Call *call) {
  return Py_IS_TYPE(call->callable.object, &PyGetSetDescr_Type);
}

static const char *name_of(const Call *call) {
  const char *name = classify_name(call->callable.object);
  return *name ? name : "an operator";
}

static PyObject *native_read_getter(PyObject *const *operands, Py_ssize_t count, intptr_t number) {
  (void)count, (void)number;
  return PyGetSetDescr_Type.tp_descr_get(operands[0], operands[1], NULL);
}

static Slot run_plainly(Machine *machine, const Call *call) {
  if (!is_getter(call)) return call_natively(machine, call);
  return slot_constant(
      native_run(native_read_getter, (Slot[]){call->callable, call->arguments[0]}, 2, 0));
}

Tape *tensor_tape(Machine *machine) {
  if (!machine->recording) return NULL;
  Recorder *recorder = machine->recorder;
  if (!recorder->tape) recorder->tape = tape_create();
  if (!recorder->tape) {
    PyErr_Clear();
    recorder_abandon(machine);
  }
  return recorder->tape;
}

Source tensor_source(const Machine *machine) {
  const Frame *frame = machine->top;
  while (frame->caller && frame->code->is_library) frame = frame->caller;
  if (!frame->code->object) frame = machine->top;
  const PyCodeObject *code = frame->code->object;
  if (!code) return (Source){0};
  Source source = {PyUnicode_AsUTF8(code->co_filename), PyUnicode_AsUTF8(code->co_name),
                   bytecode_line(frame->code, frame->position)};
  PyErr_Clear();
  return source;
}

static PyObject *native_is_described(PyObject *const *operands, Py_ssize_t count, intptr_t number) {
  (void)count, (void)number;
  const char *reason;
  TensorGuard *guard = tensor_guard_create(operands[0], &reason);
  if (guard) tensor_guard_destroy(guard);
  return PyErr_Occurred() ? NULL : PyBool_FromLong(guard != NULL);
}

/* So that a call on an ordinary tensor is not left to eager for this one's sake. */
static void guard_undescribed(Machine *machine, Slot tensor) {
  Slot answer = record_query(machine, native_is_described, &tensor, 1, 0);
  if (answer.object) guard_value(machine, answer);
  slot_drop(answer);
  PyErr_Clear();
}

Ref tensor_guard(Machine *machine, Slot tensor) {
  PyTypeObject *type = guard_type(machine, tensor);
  if (!bridge_is_plain_type(type))
    recorder_stop(machine, STOP_TENSOR, "%s is a subclass of Tensor", type->tp_name);
  Ref ref = record_identity(machine, tensor);
  if (!ref || ref_is_late(machine, ref) || fact_of(machine, ref)->tensor_guard) return ref;
  const char *reason = "memory has run out";
  TensorGuard *guard = tensor_guard_create(tensor.object, &reason);
  if (!guard) {
    PyErr_Clear();
    guard_undescribed(machine, (Slot){tensor.object, ref});
    recorder_stop(machine, STOP_TENSOR, "%s", reason);
    return 0;
  }
  guard_type(machine, (Slot){tensor.object, ref});
  inputs_relax(machine, (Slot){tensor.object, ref}, guard);
  if (!machine->recording) tensor_guard_destroy(guard);
  Ref step = record_step(
      machine, (Step){.kind = STEP_IS_TENSOR, .a = ref, .number = -1, .tensor = guard}, NULL);
  if (step) fact_of(machine, ref)->tensor_guard = step;
  return step ? ref : 0;
}

static void note_tensor(Machine *machine, Ref ref, TapeId id) {
  Refs *tensors = &machine->recorder->tensors;
  while (machine->recording && tensors->count <= (uint32_t)id)
    if (!ARRAY_PUSH(tensors, 0)) recorder_abandon(machine);
  if (!machine->recording) return;
  tensors->items[id] = ref;
  fact_of(machine, ref)->tensor = id;
}

Ref tensor_add_result(Machine *machine, TapeId id) {
  if (id == TAPE_NONE) recorder_abandon(machine);
  Ref ref = record_step(machine, (Step){.kind = STEP_TENSOR}, NULL);
  if (ref) note_tensor(machine, ref, id);
  return ref;
}

TapeId tensor_put_on_tape(Machine *machine, Ref ref, PyObject *object) {
  if (!ref || !tensor_tape(machine)) return TAPE_NONE;
  if (fact_of(machine, ref)->tensor != TAPE_NONE) return fact_of(machine, ref)->tensor;
  Recorder *recorder = machine->recorder;
  TapeId id = ref_is_late(machine, ref) ? TAPE_NONE : tape_add_input(recorder->tape, object);
  if (id == TAPE_NONE) {
    PyErr_Clear();
    recorder_stop(machine, STOP_QUIET, "a tensor overlaps another that was written");
    return TAPE_NONE;
  }
  Ref guard = fact_of(machine, ref)->tensor_guard;
  if (guard) recorder->steps.items[guard].number = recorder->inputs.count;
  if (!ARRAY_PUSH(&recorder->inputs, ref)) recorder_abandon(machine);
  note_tensor(machine, ref, id);
  return machine->recording ? id : TAPE_NONE;
}

typedef ARRAY(TapeOperand) Operands;

static void add_operand(Machine *machine, Operands *operands, Ref ref, PyObject *object,
                        int position) {
  TapeId id = tensor_put_on_tape(machine, ref, object);
  if (id != TAPE_NONE && !ARRAY_PUSH(operands, (TapeOperand){object, id, position}))
    recorder_abandon(machine);
}

/* Guards an argument. Its tensors are collected as operands, unless `operands` is NULL. */
static void admit(Machine *machine, const Call *call, Slot value, Operands *operands, int budget) {
  PyObject *object = value.object;
  if (!machine->recording || (is_constant(object) && value_pin(machine, value))) return;
  PyTypeObject *type = guard_type(machine, value);
  if (bridge_is_tensor(object)) {
    Ref ref = tensor_guard(machine, value);
    if (operands) add_operand(machine, operands, ref, object, -1);
  } else if (budget && (PyTuple_Check(object) || PyList_Check(object))) {
    for (Py_ssize_t i = 0; i < sequence_length(machine, value); i++)
      admit(machine, call, sequence_item(machine, value, i), operands, budget - 1);
  } else if (budget && type == &PySlice_Type) {
    Slot parts[3];
    slice_parts(machine, value, parts);
    for (size_t i = 0; i < COUNT_OF(parts); i++)
      admit(machine, call, parts[i], operands, budget - 1);
  } else {
    recorder_stop(machine, STOP_OPERATOR, "%s is given a %s", name_of(call), type->tp_name);
  }
}

/* The operands are the class and the items. */
static PyObject *native_named_tuple(PyObject *const *operands, Py_ssize_t count, intptr_t number) {
  (void)number;
  PyObject *tuple = PyStructSequence_New((PyTypeObject *)operands[0]);
  for (Py_ssize_t i = 1; tuple && i < count; i++)
    PyStructSequence_SetItem(tuple, i - 1, Py_NewRef(operands[i]));
  return tuple;
}

static Slot adopt_result(Machine *machine, PyObject *result);

static Slot adopt_results(Machine *machine, PyObject *results) {
  Slots items = {0};
  int status = slots_push(&items, slot_of_type(Py_TYPE(results)));
  for (Py_ssize_t i = 0; status == 0 && i < Py_SIZE(results); i++)
    status = slots_give(&items, adopt_result(machine, PySequence_Fast_GET_ITEM(results, i)));
  Slot adopted = NO_SLOT;
  if (status == 0 && (PyList_Check(results) || PyTuple_CheckExact(results))) {
    adopted = (PyList_Check(results) ? list_create : tuple_create)(machine, items.items + 1,
                                                                   Py_SIZE(results));
  } else if (status == 0) {
    adopted = record_build(machine, native_named_tuple, items.items, items.count, 0);
    sequence_note(machine, adopted, items.items + 1, Py_SIZE(results));
  }
  slots_release(&items);
  return adopted;
}

static Slot adopt_result(Machine *machine, PyObject *result) {
  if (!machine->recording || is_constant(result)) return slot_copy(slot_constant(result));
  if (!bridge_is_tensor(result)) return adopt_results(machine, result);
  const Recorder *recorder = machine->recorder;
  TapeId id = tape_identify(recorder->tape, result);
  Ref ref = (uint32_t)id < recorder->tensors.count ? recorder->tensors.items[id] : 0;
  return (Slot){Py_NewRef(result), ref ? ref : tensor_add_result(machine, id)};
}

/* Bad data must not leave a segment that ends here, which good calls would then use. But a program
 * that catches the error on every call must be compiled around it. */
static void note_raising_operator(Machine *machine) {
  const Site *site = site_find(machine->cache, machine->recorder->site);
  if (site && site->wasted_count > 1) recorder_stop(machine, STOP_QUIET, "an operator raises");
  recorder_abandon(machine);
}

static Slot run_on_tape(Machine *machine, const Call *call, const TapeCall *recorded) {
  PyObject *result = NULL;
  const char *reason = NULL;
  /* A warning of PyTorch's must point at the line that it would in eager. */
  frames_reveal(machine);
  switch (tape_call(machine->recorder->tape, recorded, &result, &reason)) {
  case TAPE_RECORDED: {
    Slot adopted = adopt_result(machine, result);
    Py_DECREF(result);
    return adopted;
  }
  case TAPE_RAISED: note_raising_operator(machine); break;
  case TAPE_SIZED: recorder_stop(machine, STOP_QUIET, "%s: %s", name_of(call), reason); break;
  case TAPE_NEEDS_GRAD: recorder_stop(machine, STOP_AUTOGRAD, "%s", reason); break;
  default: recorder_stop(machine, STOP_OPERATOR, "%s: %s", name_of(call), reason); break;
  }
  return slot_constant(result);
}

static bool is_int_or_float(PyObject *object) {
  return PyLong_CheckExact(object) || PyFloat_CheckExact(object);
}

static PyObject *native_float(PyObject *const *operands, Py_ssize_t count, intptr_t number) {
  (void)count, (void)number;
  return PyNumber_Float(operands[0]);
}

/* Arithmetic takes NumPy's float64 for the Python float that it is. So one that changes, as a rate
 * from a schedule may, is replaced by that in `objects`, the call's arguments. Gives the slot for
 * the position, which `kept` owns if it is new. */
static Slot as_python_float(Machine *machine, const TapeCall *call, PyObject **objects,
                            int position, Slot value, Slots *kept) {
  if (!PyFloat_Check(value.object) || PyFloat_CheckExact(value.object) ||
      !value_is_variable(machine, value))
    return value;
  guard_type(machine, value);
  Slot plain = value_make_variable(machine, record_query(machine, native_float, &value, 1, 0));
  if (slots_give(kept, plain) == 0) {
    objects[position] = plain.object;
    if (tape_takes_number(call, position)) return plain;
  }
  PyErr_Clear();
  objects[position] = value.object;
  return value;
}

static Slot call_operator(Machine *machine, const Call *call) {
  Slot indexed = indexing_call(machine, call);
  if (!indexed.object && !PyErr_Occurred()) indexed = indexing_select_row(machine, call);
  if (indexed.object || PyErr_Occurred()) return indexed;
  Py_ssize_t total = call_total(call);
  PyObject **objects = (PyObject **)PyMem_Malloc((size_t)(total + 1) * sizeof(PyObject *));
  if (!objects) return slot_constant(PyErr_NoMemory());
  for (Py_ssize_t i = 0; i < total; i++) objects[i] = call->arguments[i].object;
  TapeCall recorded = {call->callable.object, objects, call->count,
                       call_keyword_count(call) ? call->names : NULL,
                       .source = tensor_source(machine)};
  Operands operands = {0};
  TapeSizes sizes = {0};
  Slots floats = {0};
  for (int i = 0; i < total; i++) {
    Slot argument = as_python_float(machine, &recorded, objects, i, call->arguments[i], &floats);
    if (slot_is_number(machine, argument) && tape_takes_number(&recorded, i)) {
      TapeOperand operand = {argument.object, number_as_operand(machine, argument), i};
      if (!ARRAY_PUSH(&operands, operand)) recorder_abandon(machine);
    } else if (value_is_variable(machine, argument) && is_int_or_float(argument.object) &&
               tape_takes_number(&recorded, i)) {
      guard_type(machine, argument);
      add_operand(machine, &operands, argument.ref, argument.object, i);
    } else if (!integers_admit(machine, &recorded, i, argument, &sizes)) {
      admit(machine, call, argument, &operands, MAX_NESTING);
    }
  }
  recorded.operands = operands.items;
  recorded.operand_count = (int)operands.count;
  recorded.sizes = sizes.items;
  recorded.size_count = (int)sizes.count;
  recorded.refuses_pins = value_keeps_changing(machine);
  recorded.spends_first = total > 0 && objects[0] == machine->spent && Py_REFCNT(objects[0]) == 1;
  recorded.may_measure = !recorded.refuses_pins && inputs_run_natively(machine);
  Slot result =
      tensor_tape(machine) ? run_on_tape(machine, call, &recorded) : run_plainly(machine, call);
  ARRAY_RELEASE(&operands);
  ARRAY_RELEASE(&sizes);
  slots_release(&floats);
  PyMem_Free((void *)objects);
  return result;
}

/* Whether anything overrides PyTorch's functions depends on types alone. */
static void guard_overrides(Machine *machine, Slot value, bool may_be_list) {
  PyTypeObject *type = guard_type(machine, value);
  if (may_be_list && (PyTuple_Check(value.object) || PyList_Check(value.object))) {
    for (Py_ssize_t i = 0; i < sequence_length(machine, value); i++)
      guard_overrides(machine, sequence_item(machine, value, i), false);
  } else if (!bridge_is_plain_type(type) &&
             type_lookup(machine, type, NAME(__torch_function__)).object) {
    recorder_stop(machine, STOP_TENSOR, "%s overrides PyTorch's functions", type->tp_name);
  }
}

static void admit_all(Machine *machine, const Call *call) {
  bool is_about_types =
      strncmp(name_of(call), "_has_torch_function", strlen("_has_torch_function")) == 0;
  for (Py_ssize_t i = 0; i < call_total(call); i++) {
    if (is_about_types) {
      guard_overrides(machine, call->arguments[i], true);
    } else {
      admit(machine, call, call->arguments[i], NULL, MAX_NESTING);
    }
  }
}

static Slot call_query(Machine *machine, const Call *call) {
  admit_all(machine, call);
  /* A tensor that the segment made has no gradient yet, nor a history unless it requires grad. */
  bool is_of_new_tensor = is_getter(call) && slot_is_late(machine, call->arguments[0]) &&
                          !tensor_requires_grad(call->arguments[0].object);
  if (is_of_new_tensor && strncmp(name_of(call), "grad", strlen("grad")) == 0)
    return run_plainly(machine, call);
  Slot answer = is_getter(call) ? record_query(machine, native_read_getter,
                                               (Slot[]){call->callable, call->arguments[0]}, 2, 0)
                                : call_recorded(machine, call, STEP_QUERY, NO_SLOT);
  if (!answer.object) recorder_abandon(machine);
  return answer;
}

static Slot call_on_state(Machine *machine, const Call *call, TorchRole role) {
  admit_all(machine, call);
  Tape *tape = tensor_tape(machine);
  if (tape && role != TORCH_METADATA) tape_touch_state(tape);
  Slot result = role == TORCH_SETTER ? call_recorded(machine, call, STEP_STORE, call->callable)
                                     : run_plainly(machine, call);
  return metadata_adopt(machine, call, result.object);
}

static PyObject *native_read(PyObject *const *operands, Py_ssize_t count, intptr_t role) {
  (void)count;
  PyObject *value = bridge_read(operands[0], role != TORCH_TOLIST);
  if (!value || role == TORCH_ITEM || role == TORCH_TOLIST) return value;
  PyObject *converted = NULL;
  switch (role) {
  case TORCH_TRUTH: converted = slot_boolean(PyObject_IsTrue(value)).object; break;
  case TORCH_FLOAT: converted = PyNumber_Float(value); break;
  case TORCH_INT: converted = PyNumber_Long(value); break;
  default: converted = PyLong_Check(value) ? PyNumber_Long(value) : PyNumber_Index(value); break;
  }
  Py_DECREF(value);
  return converted;
}

static PyObject *native_read_successor(PyObject *const *operands, Py_ssize_t count, intptr_t role) {
  (void)count;
  PyObject *value = bridge_read_successor(operands[0]);
  if (value && role == TORCH_FLOAT) Py_SETREF(value, PyNumber_Float(value));
  return value;
}

/* Empty, with no exception, where PyTorch must be left to answer. */
static Slot read_memory(Slot tensor, TorchRole role) {
  PyObject *value =
      bridge_is_plain_type(Py_TYPE(tensor.object)) ? native_read(&tensor.object, 1, role) : NULL;
  if (!value) PyErr_Clear();
  return slot_constant(value);
}

static bool may_guess_branch(const Machine *machine) {
  return machine_is_nested(machine) ||
         (!machine->cache->ends_at_branches && machine->recorder->side_exit_count < MAX_SIDE_EXITS);
}

bool tensor_guess(Machine *machine, TapeId id, bool truth) {
  if (region_is_open(machine))
    region_refuse(machine, "body", PyUnicode_FromString("It branches on data; use torch.cond."));
  if (!machine->recording || !may_guess_branch(machine)) return false;
  machine->recorder->side_exit_count++;
  if (tape_check_truth(machine->recorder->tape, id, truth, tensor_source(machine)) == 0)
    return true;
  PyErr_Clear();
  recorder_abandon(machine);
  return false;
}

static Slot call_read(Machine *machine, const Call *call, TorchRole role) {
  if (call_total(call) != 1 || !bridge_is_tensor(call->arguments[0].object))
    return call_unmodelled(machine, call);
  Slot tensor = call->arguments[0];
  tensor.ref = tensor_guard(machine, tensor);
  TapeId id = tensor_put_on_tape(machine, tensor.ref, tensor.object);
  Slot value = id == TAPE_NONE ? NO_SLOT : read_memory(tensor, role);
  if (!value.object) return call_residual(machine, call, STOP_QUIET, "a tensor's data is read");
  Recorder *recorder = machine->recorder;
  if (role == TORCH_ITEM && tape_is_new_counter(recorder->tape, id)) return value;
  bool counts = (role == TORCH_ITEM || role == TORCH_FLOAT) && tape_is_counter(recorder->tape, id);
  if (counts || tape_is_pristine_input(recorder->tape, id)) {
    Native native = counts ? native_read_successor : native_read;
    value.ref = record_listed(machine, (Step){.kind = STEP_QUERY, .native = native, .number = role},
                              &tensor, 1, value.object);
    return value_make_variable(machine, value);
  }
  if (role != TORCH_TRUTH) value.ref = number_read(machine, id, value.object);
  /* A bool has two values, so reading one is a branch too. */
  if (value.ref ||
      (PyBool_Check(value.object) && tensor_guess(machine, id, value.object == Py_True)))
    return value;
  recorder_stop(machine, STOP_QUIET, "a tensor's data is read");
  machine->last_read = value.object;
  return value;
}

Slot tensor_call(Machine *machine, const Call *call, TorchRole role) {
  switch (role) {
  case TORCH_OPERATOR: return call_operator(machine, call);
  case TORCH_QUERY: return call_query(machine, call);
  case TORCH_METADATA:
  case TORCH_STATE:
  case TORCH_SETTER: return call_on_state(machine, call, role);
  default: return call_read(machine, call, role);
  }
}

static Slot read_between_segments(Machine *machine, Slot tensor, TorchRole role) {
  if (machine->is_eager || !bridge_is_plain_type(Py_TYPE(tensor.object)) || bridge_obstacle())
    return NO_SLOT;
  Slot value = read_memory(tensor, role);
  machine->last_read = value.object;
  return value;
}

Slot tensor_read_directly(Machine *machine, const Call *call) {
  PyObject *callable = call->callable.object;
  if (call_total(call) == 1) {
    TorchRole role = callable == (PyObject *)&PyLong_Type    ? TORCH_INT
                     : callable == (PyObject *)&PyFloat_Type ? TORCH_FLOAT
                                                             : TORCH_TRUTH;
    return role != TORCH_TRUTH || callable == (PyObject *)&PyBool_Type
               ? read_between_segments(machine, call->arguments[0], role)
               : NO_SLOT;
  }
  PyObject *self =
      call_total(call) == 0 && PyCFunction_Check(callable) ? PyCFunction_GET_SELF(callable) : NULL;
  if (!self) return NO_SLOT;
  bool is_item = strcmp(name_of(call), "item") == 0;
  return is_item || strcmp(name_of(call), "tolist") == 0
             ? read_between_segments(machine, slot_constant(self),
                                     is_item ? TORCH_ITEM : TORCH_TOLIST)
             : NO_SLOT;
}

int tensor_truth_directly(Machine *machine, Slot value) {
  Slot truth = read_between_segments(machine, value, TORCH_TRUTH);
  slot_drop(truth);
  return truth.object ? truth.object == Py_True : PyObject_IsTrue(value.object);
}
