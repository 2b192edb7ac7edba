#include "capture/model/pure.h"

#include <stddef.h>

#include "capture/cpython/internals.h"
#include "capture/model/attribute.h"
#include "capture/model/containers.h"
#include "capture/model/registry.h"

enum {
  MAX_NESTING = 32,
  /* After this many recordings, what needs the very value of a variable is left to eager. */
  MAX_PINNED_VARIANTS = 8,
};

bool value_is_variable(const Machine *machine, Slot value) {
  return slot_has_fact(machine, value, FACT_CHANGING) && !slot_is_constant(machine, value) &&
         is_scalar_type(Py_TYPE(value.object));
}

Slot value_make_variable(Machine *machine, Slot value) {
  if (machine->recording && value.object && value.ref)
    fact_of(machine, value.ref)->flags |= FACT_CHANGING;
  return value;
}

bool value_keeps_changing(const Machine *machine) {
  return machine->recording && !machine_is_nested(machine) &&
         machine->recorder->variant_count >= MAX_PINNED_VARIANTS;
}

static void pin_constant(Machine *machine, Slot value) {
  if (value_is_variable(machine, value) && !PyBool_Check(value.object) &&
      value_keeps_changing(machine))
    recorder_stop(machine, STOP_QUIET, "a value that keeps changing is needed as a constant");
  guard_value(machine, value);
}

static bool pin_within(Machine *machine, Slot value, int budget);

static bool pin_table(Machine *machine, Slot table, bool with_values, int budget) {
  Slots keys = {0};
  bool is_pinned = table_keys(machine, table, &keys) == 0;
  if (!is_pinned) PyErr_Clear();
  for (uint32_t i = 0; is_pinned && i < keys.count; i++) {
    is_pinned = pin_within(machine, keys.items[i], budget);
    if (is_pinned && with_values)
      is_pinned = pin_within(machine, dict_find(machine, table, keys.items[i]), budget);
  }
  slots_release(&keys);
  return is_pinned;
}

static bool pin_slice(Machine *machine, Slot slice, int budget) {
  Slot parts[3];
  slice_parts(machine, slice, parts);
  return pin_within(machine, parts[0], budget) && pin_within(machine, parts[1], budget) &&
         pin_within(machine, parts[2], budget);
}

static bool pin_within(Machine *machine, Slot value, int budget) {
  PyObject *object = value.object;
  if (!machine->recording || !object || budget-- == 0) return false;
  if ((!slot_is_late(machine, value) || slot_has_fact(machine, value, FACT_SIZE | FACT_NUMBER)) &&
      is_constant(object)) {
    pin_constant(machine, value);
    return machine->recording;
  }
  PyTypeObject *type = guard_type(machine, value);
  if (type->tp_flags & Py_TPFLAGS_HEAPTYPE) return false;
  if (PyTuple_Check(object) || PyList_Check(object)) {
    for (Py_ssize_t i = 0; i < sequence_length(machine, value); i++)
      if (!pin_within(machine, sequence_item(machine, value, i), budget)) return false;
    return machine->recording;
  }
  if (type == &PySlice_Type) return pin_slice(machine, value, budget);
  /* C code that indexes a defaultdict would run its factory unseen. */
  if (_PyType_Lookup(type, NAME(__missing__))) return false;
  if (PyDict_Check(object) || PyAnySet_Check(object))
    return pin_table(machine, value, PyDict_Check(object), budget);
  if (!is_dict_view(object)) return false;
  return pin_table(machine, view_dict(machine, value), !PyDictKeys_Check(object), budget);
}

bool value_pin(Machine *machine, Slot value) { return pin_within(machine, value, MAX_NESTING); }

static Slot adopt_sequence(Machine *machine, PyObject *sequence) {
  Slots items = {0};
  int status = 0;
  for (Py_ssize_t i = 0; status == 0 && i < Py_SIZE(sequence); i++)
    status =
        slots_give(&items, value_adopt(machine, Py_NewRef(PySequence_Fast_GET_ITEM(sequence, i))));
  Slot result = status < 0 ? NO_SLOT
                           : (PyList_Check(sequence) ? list_create : tuple_create)(
                                 machine, items.items, items.count);
  slots_release(&items);
  return result;
}

static Slot adopt_table(Machine *machine, PyObject *table) {
  PyObject *keys = PySequence_Tuple(table);
  Slot result = keys ? table_create(machine, Py_TYPE(table)) : NO_SLOT;
  for (Py_ssize_t i = 0; result.object && i < PyTuple_GET_SIZE(keys); i++) {
    PyObject *key = PyTuple_GET_ITEM(keys, i);
    Slot value = PyDict_Check(table) ? value_adopt(machine, PyObject_GetItem(table, key)) : NO_SLOT;
    if (PyErr_Occurred() || table_store(machine, result, slot_constant(key), value) < 0)
      Py_CLEAR(result.object);
    slot_drop(value);
  }
  Py_XDECREF(keys);
  return result;
}

/* A set's order depends on its history, which copying it item by item would lose. */
static Slot adopt_set(Machine *machine, const Call *call) {
  Slot set = call_recorded(machine, call, STEP_BUILD, NO_SLOT);
  if (set.object && PySet_CheckExact(set.object)) table_note_constants(machine, set);
  return set;
}

Slot value_adopt(Machine *machine, PyObject *result) {
  if (!result || !machine->recording || is_constant(result)) return slot_constant(result);
  Slot adopted = slot_constant(result);
  if (PyList_CheckExact(result) || PyTuple_CheckExact(result)) {
    adopted = adopt_sequence(machine, result);
  } else if (PyDict_CheckExact(result) || PySet_CheckExact(result)) {
    adopted = adopt_table(machine, result);
  } else {
    recorder_stop(machine, STOP_OBJECT, "a %s is made by C code", Py_TYPE(result)->tp_name);
    return adopted;
  }
  Py_DECREF(result);
  return adopted;
}

bool value_pin_all(Machine *machine, const Slot *values, Py_ssize_t count) {
  for (Py_ssize_t i = 0; i < count; i++)
    if (!value_pin(machine, values[i])) return false;
  return machine->recording;
}

/* Whether to ask on each call. If so, guards enough that asking runs none of the program's code. */
static bool prepare_query(Machine *machine, const Slot *operands, Py_ssize_t count) {
  bool has_variable = false;
  for (Py_ssize_t i = 0; i < count; i++) {
    if (slot_is_late(machine, operands[i]) || !is_constant(operands[i].object)) return false;
    has_variable |= value_is_variable(machine, operands[i]);
  }
  for (Py_ssize_t i = 0; has_variable && i < count; i++) {
    if (!is_scalar_type(guard_type(machine, operands[i]))) guard_value(machine, operands[i]);
  }
  return has_variable;
}

/* An error is raised again only if the values are the same. */
static Slot settle_query(Machine *machine, Slot result, const Slot *operands, Py_ssize_t count) {
  if (result.object) return value_make_variable(machine, result);
  PyObject *error = exception_take();
  value_pin_all(machine, operands, count);
  exception_restore(error);
  return NO_SLOT;
}

Slot value_apply(Machine *machine, Native native, const Slot *operands, Py_ssize_t count,
                 intptr_t number) {
  if (machine->recording && prepare_query(machine, operands, count))
    return settle_query(machine, record_query(machine, native, operands, count, number), operands,
                        count);
  if (!value_pin_all(machine, operands, count))
    recorder_stop(machine, STOP_OBJECT, "C code computes on an object");
  return value_adopt(machine, native_run(native, operands, count, number));
}

Slot call_pure(Machine *machine, const Call *call) {
  Py_ssize_t total = call_total(call);
  if (machine->recording && prepare_query(machine, call->arguments, total))
    return settle_query(machine, call_recorded(machine, call, STEP_QUERY, NO_SLOT), call->arguments,
                        total);
  if (!value_pin_all(machine, call->arguments, total)) return call_unmodelled(machine, call);
  PyObject *result = call_natively(machine, call).object;
  if (!result || !PySet_CheckExact(result)) return value_adopt(machine, result);
  Py_DECREF(result);
  return adopt_set(machine, call);
}

Slot value_integer(Machine *machine, Slot value) {
  PyTypeObject *type = guard_type(machine, value);
  Slot method = PyLong_Check(value.object) ? NO_SLOT : type_lookup(machine, type, NAME(__index__));
  Slot number = method.object ? call_special(machine, method, &value, 1) : slot_copy(value);
  if (!number.object) return NO_SLOT;
  if (PyLong_Check(number.object) && !value_pin(machine, number))
    recorder_stop(machine, STOP_OBJECT, "a %s is used as an index", type->tp_name);
  PyObject *integer = method.object && !PyLong_Check(number.object)
                          ? PyErr_Format(PyExc_TypeError, "__index__ returned non-int (type %s)",
                                         Py_TYPE(number.object)->tp_name)
                          : PyNumber_Index(number.object);
  slot_drop(number);
  return slot_constant(integer);
}

static Py_ssize_t fit_integer(Machine *machine, Slot value, PyObject *overflow_type) {
  Slot integer = value_integer(machine, value);
  Py_ssize_t number = integer.object ? PyNumber_AsSsize_t(integer.object, overflow_type) : -1;
  slot_drop(integer);
  return number;
}

Py_ssize_t value_index(Machine *machine, Slot value) {
  return fit_integer(machine, value, PyExc_IndexError);
}

Py_ssize_t value_argument(Machine *machine, Slot value) {
  return fit_integer(machine, value, PyExc_OverflowError);
}

bool is_pure_callable(PyObject *callable) {
  PyObject *owner = PyCFunction_Check(callable) ? PyCFunction_GET_SELF(callable)
                                                : (PyObject *)PyDescr_TYPE(callable);
  if (owner && PyType_Check(owner)) return is_value_type((PyTypeObject *)owner);
  const char *module = owner && PyModule_Check(owner) ? PyModule_GetName(owner) : "";
  if (!module) PyErr_Clear();
  return module && is_listed("math cmath unicodedata _struct binascii", module);
}

bool is_numpy_function(PyObject *callable) {
  return is_listed("numpy.ufunc numpy._ArrayFunctionDispatcher", Py_TYPE(callable)->tp_name);
}

/* What NumPy computes from constants, such as `np.sqrt(width)`, is a constant if it is a number. */
Slot model_numpy(Machine *machine, const Call *call) {
  guard_same(machine, call->callable, slot_constant(call->callable.object));
  for (Py_ssize_t i = 0; i < call_total(call); i++)
    if (PyUnicode_Check(call->arguments[i].object) || !value_pin(machine, call->arguments[i]))
      return call_unmodelled(machine, call);
  frames_reveal(machine);
  Slot result = call_natively(machine, call);
  if (!result.object || !is_numpy_number(Py_TYPE(result.object)))
    recorder_stop(machine, STOP_CALL, "call of a NumPy function");
  return result;
}

Slot model_identity(Machine *machine, const Call *call) {
  return call_total(call) == 1 ? slot_copy(call->arguments[0]) : call_unmodelled(machine, call);
}
