#include "capture/model/symbolic/metadata.h"

#include <opcode.h>
#include <string.h>

#include "capture/model/attribute.h"
#include "capture/model/containers.h"
#include "capture/model/iterator.h"
#include "capture/model/operators.h"
#include "capture/model/pure.h"
#include "capture/model/symbolic/integers.h"
#include "capture/torch/classify.h"
#include "capture/torch/library.h"
#include "capture/torch/sizes/layout.h"

/* ---- torch.Size ---- */

/* The operands are the class and the items. */
static PyObject *native_sequence(PyObject *const *operands, Py_ssize_t count, intptr_t number) {
  (void)number;
  PyObject *items = PyTuple_New(count - 1);
  for (Py_ssize_t i = 1; items && i < count; i++) {
    PyTuple_SET_ITEM(items, i - 1, Py_NewRef(operands[i]));
  }
  return items ? PyObject_CallFunction(operands[0], "(N)", items) : NULL;
}

static PyObject *native_repr(PyObject *const *operands, Py_ssize_t count, intptr_t number) {
  PyObject *sequence = native_sequence(operands, count, number);
  if (sequence) Py_SETREF(sequence, PyObject_Repr(sequence));
  return sequence;
}

/* Gives the class, then the items. */
static int unpack(Machine *machine, PyObject *type, Slot sequence, Slots *operands) {
  if (slots_push(operands, slot_constant(type)) < 0) return -1;
  return sequence_gather(machine, sequence, operands);
}

static bool holds_only_integers(PyObject *sequence) {
  for (Py_ssize_t i = 0; i < Py_SIZE(sequence); i++) {
    if (!PyLong_CheckExact(PySequence_Fast_GET_ITEM(sequence, i))) return false;
  }
  return true;
}

/* Whether it is a plain sequence of ints that may not all be constants. */
static bool may_hold_sizes(Machine *machine, Slot sequence) {
  PyTypeObject *type = guard_type(machine, sequence);
  return (type == &PyTuple_Type || type == &PyList_Type || type == (void *)library.size_type) &&
         (slot_is_late(machine, sequence) || slot_has_fact(machine, sequence, FACT_CHANGING)) &&
         holds_only_integers(sequence.object);
}

/* Takes a tuple or a list of ints. */
static Slot size_from(Machine *machine, Slot sequence) {
  if (!sequence.object) return NO_SLOT;
  Slots operands = {0};
  Slot size = NO_SLOT;
  if (unpack(machine, library.size_type, sequence, &operands) == 0) {
    bool varies = false;
    for (uint32_t i = 1; i < operands.count; i++) {
      guard_type(machine, operands.items[i]);
      varies |= !slot_is_constant(machine, operands.items[i]);
    }
    size = varies ? record_build(machine, native_sequence, operands.items, operands.count, 0)
                  : slot_constant(native_run(native_sequence, operands.items, operands.count, 0));
    if (varies) sequence_note(machine, size, operands.items + 1, operands.count - 1);
  }
  slots_release(&operands);
  slot_drop(sequence);
  return size;
}

static Slot model_size(Machine *machine, const Call *call) {
  if (call->count == 0) return call_pure(machine, call);
  if (!is_iterable(machine, call->arguments[0])) return call_unmodelled(machine, call);
  Slot items = call_slots(machine, slot_of_type(&PyTuple_Type), call->arguments, 1);
  if (!items.object || holds_only_integers(items.object)) return size_from(machine, items);
  Slot size = call_pure(machine, &(Call){call->callable, &items, 1});
  slot_drop(items);
  return size;
}

typedef enum Method { METHOD_GET, METHOD_ADD, METHOD_REFLECTED_ADD, METHOD_REPEAT } Method;

/* These do what a tuple's methods do, and make a Size of a tuple that results. */
static Slot model_as_tuple(Machine *machine, const Call *call) {
  Slot self = call->arguments[0], other = call->arguments[1];
  bool adds = call->detail == METHOD_ADD || call->detail == METHOD_REFLECTED_ADD;
  bool varies = may_hold_sizes(machine, self) || (adds && may_hold_sizes(machine, other));
  if (!varies || (adds && !(PyTuple_Check(other.object) && holds_only_integers(other.object))))
    return call_pure(machine, call);
  const char *name = adds ? "__add__" : call->detail == METHOD_GET ? "__getitem__" : "__mul__";
  PyObject *method = names_find_unbound((PyObject *)&PyTuple_Type, name);
  if (!method) return NO_SLOT;
  bool swaps = call->detail == METHOD_REFLECTED_ADD;
  Slot operands[] = {swaps ? other : self, swaps ? self : other};
  Slot result = call_slots(machine, slot_constant(method), operands, 2);
  Py_DECREF(method);
  return result.object && PyTuple_Check(result.object) ? size_from(machine, result) : result;
}

Slot metadata_product(Machine *machine, Slot sequence) {
  if (!may_hold_sizes(machine, sequence)) return NO_SLOT;
  Slot product = slot_constant(PyLong_FromLong(1));
  for (Py_ssize_t i = 0; product.object && i < sequence_length(machine, sequence); i++) {
    Slot before = product;
    product = operator_binary(machine, NB_MULTIPLY, before, sequence_item(machine, sequence, i));
    slot_drop(before);
  }
  return product;
}

static Slot model_count(Machine *machine, const Call *call) {
  Slot product = metadata_product(machine, call->arguments[0]);
  return product.object || PyErr_Occurred() ? product : call_pure(machine, call);
}

/* A message that shows sizes is made anew on each call, and pins none of them. */
static Slot model_repr(Machine *machine, const Call *call) {
  Slot self = call->arguments[0];
  if (!may_hold_sizes(machine, self)) return call_pure(machine, call);
  Slots operands = {0};
  Slot text = unpack(machine, (PyObject *)Py_TYPE(self.object), self, &operands) < 0
                  ? NO_SLOT
                  : value_apply(machine, native_repr, operands.items, operands.count, 0);
  slots_release(&operands);
  return text;
}

/* A loop is unrolled, so its bounds are pinned. Here is the line to blame for that. */
static Slot model_range(Machine *machine, const Call *call) {
  for (Py_ssize_t i = 0; i < call->count; i++) {
    if (slot_is_size(machine, call->arguments[i])) value_pin(machine, call->arguments[i]);
  }
  return call_pure(machine, call);
}

const Model size_models[] = {
    {"range", model_range, 1, 3},
    {"torch:Size", model_size, 0, 1},
    {"torch:Size.__getitem__", model_as_tuple, 2, 2, NULL, METHOD_GET},
    {"torch:Size.__add__", model_as_tuple, 2, 2, NULL, METHOD_ADD},
    {"torch:Size.__radd__", model_as_tuple, 2, 2, NULL, METHOD_REFLECTED_ADD},
    {"torch:Size.__mul__ torch:Size.__rmul__", model_as_tuple, 2, 2, NULL, METHOD_REPEAT},
    {"torch:Size.numel", model_count, 1, 1},
    {"torch:Size.__repr__ tuple.__repr__ list.__repr__", model_repr, 1, 1},
    {0},
};

/* ---- Tensors ---- */

const Varying *metadata_varying(Machine *machine, Slot tensor) {
  const Tape *tape = machine->recording ? machine->recorder->tape : NULL;
  if (!tape || !tape->symbols || !bridge_is_tensor(tensor.object)) return NULL;
  if (!slot_is_late(machine, tensor)) return symbolic_of_input(tape, tensor.object);
  TapeId id = fact_of(machine, tensor.ref)->tensor;
  return id == TAPE_NONE ? NULL : tape_tensor(tape, id)->geometry.varying;
}

/* All of a tensor's sizes or strides, or the one that the call's second argument names. */
static Slot answer_from(Machine *machine, const Call *call, const Size *sizes, int rank,
                        PyObject *answer) {
  if (PyLong_Check(answer)) {
    Py_ssize_t d = call_total(call) > 1 ? PyLong_AsSsize_t(call->arguments[1].object) : 0;
    return integer_create(machine, sizes[d < 0 ? d + rank : d]);
  }
  Slots items = {0};
  int status = 0;
  for (int d = 0; status == 0 && d < rank; d++) {
    status = slots_give(&items, integer_create(machine, sizes[d]));
  }
  Slot tuple = status < 0 ? NO_SLOT : tuple_create(machine, items.items, items.count);
  slots_release(&items);
  return PyTuple_CheckExact(answer) ? tuple : size_from(machine, tuple);
}

static Slot answer_of(Machine *machine, const Call *call, Varying layout, PyObject *answer) {
  const char *name = classify_name(call->callable.object);
  Tape *tape = integer_tape(machine);
  bool is_plain = call_total(call) == 1 || PyLong_CheckExact(call->arguments[1].object);
  if (is_plain && is_listed("shape size __len__", name))
    return answer_from(machine, call, layout.sizes, layout.rank, answer);
  if (strcmp(name, "stride") == 0 || strcmp(name, "is_contiguous") == 0) {
    layout_keep_sizes(tape, &layout, false);
    layout_keep_strides(tape, &layout);
    if (is_plain && !PyBool_Check(answer))
      return answer_from(machine, call, layout.strides, layout.rank, answer);
  }
  if (is_listed("numel nelement nbytes", name)) {
    Size count = layout_count(tape, &layout);
    Size factor = size_constant(PyLong_AsLongLong(answer) / Py_MAX(count.hint, 1));
    return integer_create(machine, symbolic_multiply(tape, count, factor));
  }
  if (is_listed("size stride", name)) layout_pin(tape, &layout);
  return value_adopt(machine, Py_NewRef(answer));
}

Slot metadata_adopt(Machine *machine, const Call *call, PyObject *answer) {
  const Varying *varying = call->count > 0 ? metadata_varying(machine, call->arguments[0]) : NULL;
  bool compares = strcmp(classify_name(call->callable.object), "is_same_size") == 0;
  for (Py_ssize_t i = 0; i < call_total(call); i++) {
    const Varying *other = metadata_varying(machine, call->arguments[i]);
    if (other && (compares || call->count == 0)) layout_pin(integer_tape(machine), other);
  }
  if (!varying || !answer) return value_adopt(machine, answer);
  Slot result = answer_of(machine, call, *varying, answer);
  Py_DECREF(answer);
  return result;
}
