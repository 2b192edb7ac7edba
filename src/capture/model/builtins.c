/* Conversions, and the other builtins that ask one object a question. */

#include "capture/interpreter/interpreter.h"
#include "capture/model/attribute.h"
#include "capture/model/operators.h"
#include "capture/model/pure.h"
#include "capture/model/registry.h"
#include "capture/model/symbolic/numbers.h"

/* The special method that the detail of a conversion stands for. */
typedef enum Hook {
  HOOK_LENGTH,
  HOOK_ABSOLUTE,
  HOOK_ROUND,
  HOOK_INT,
  HOOK_FLOAT,
  HOOK_INDEX,
  HOOK_STR,
  HOOK_REPR,
  HOOK_FORMAT,
  HOOK_HASH
} Hook;

static PyObject *hook_name(Hook hook) {
  PyObject *const names[] = {NAME(__len__),    NAME(__abs__),   NAME(__round__), NAME(__int__),
                             NAME(__float__),  NAME(__index__), NAME(__str__),   NAME(__repr__),
                             NAME(__format__), NAME(__hash__)};
  return names[hook];
}

/* What the builtin would give on as it is; it checks or converts anything else. */
static PyTypeObject *hook_result_type(Hook hook) {
  PyTypeObject *const types[] = {&PyLong_Type,
                                 NULL,
                                 NULL,
                                 &PyLong_Type,
                                 &PyFloat_Type,
                                 &PyLong_Type,
                                 &PyUnicode_Type,
                                 &PyUnicode_Type,
                                 &PyUnicode_Type,
                                 &PyLong_Type};
  return types[hook];
}

static Slot check_result(Machine *machine, const Call *call, Slot result) {
  Hook hook = (Hook)call->detail;
  PyTypeObject *wanted = hook_result_type(hook);
  if (!result.object || !wanted) return result;
  if (hook == HOOK_LENGTH) return checked_length(machine, result);
  PyTypeObject *type = guard_type(machine, result);
  /* -1 and what is too wide for a hash are hashed in turn. */
  bool is_reduced = hook == HOOK_HASH && type == wanted &&
                    !slot_has_fact(machine, result, FACT_ADDRESS) && value_pin(machine, result) &&
                    PyLong_AsLongAndOverflow(result.object, &(int){0}) == -1;
  if (is_reduced) {
    Slot reduced = slot_constant(PyLong_FromSsize_t(PyObject_Hash(result.object)));
    slot_drop(result);
    return reduced;
  }
  if (type == wanted || (wanted == &PyUnicode_Type && PyUnicode_Check(result.object)))
    return result;
  Slot converted = NO_SLOT;
  if (PyType_IsSubtype(type, wanted)) {
    converted = call_slots(machine, slot_of_type(wanted), &result, 1);
  } else {
    PyErr_Format(PyExc_TypeError, "%U returned non-%s (type %s)", hook_name(hook), wanted->tp_name,
                 type->tp_name);
  }
  slot_drop(result);
  return converted;
}

static Slot model_convert(Machine *machine, const Call *call) {
  Hook hook = (Hook)call->detail;
  if ((hook == HOOK_INT || hook == HOOK_INDEX || hook == HOOK_FLOAT) && call_total(call) == 1 &&
      call->count == 1 && guard_type(machine, call->arguments[0]) == hook_result_type(hook))
    return slot_copy(call->arguments[0]);
  Slot real = hook == HOOK_FLOAT && call->count == 1 ? number_as_float(machine, call->arguments[0])
                                                     : NO_SLOT;
  if (real.object) return real;
  if (call->count == 0 || is_scalar_type(guard_type(machine, call->arguments[0])))
    return call_pure(machine, call);
  if (hook == HOOK_INDEX && PyLong_Check(call->arguments[0].object))
    return call_pure(machine, call);
  Slot operands[] = {call->arguments[0], call->count > 1 ? call->arguments[1] : NO_SLOT};
  Slot method = type_lookup(machine, Py_TYPE(operands[0].object), hook_name(hook));
  bool takes_two = hook == HOOK_FORMAT || hook == HOOK_ROUND;
  if (!method.object || is_none(machine, method) || call->names || call->count > 1 + takes_two)
    return call_pure(machine, call);
  if (operands[1].object && is_none(machine, operands[1]) && hook == HOOK_ROUND)
    operands[1] = NO_SLOT;
  if (hook == HOOK_FORMAT && !operands[1].object) operands[1] = slot_constant(NAME(nothing));
  return check_result(machine, call,
                      call_special(machine, method, operands, operands[1].object ? 2 : 1));
}

static Slot model_object_str(Machine *machine, const Call *call) {
  if (call->count > 1 &&
      !(value_pin(machine, call->arguments[1]) && PyUnicode_CheckExact(call->arguments[1].object) &&
        PyUnicode_GET_LENGTH(call->arguments[1].object) == 0))
    return call_unmodelled(machine, call);
  Slot method =
      type_lookup(machine, Py_TYPE(call->arguments[0].object), hook_name((Hook)call->detail));
  return check_result(machine, call, call_special(machine, method, call->arguments, 1));
}

/* A field such as `{0.name}` would read a class's attribute unseen. */
static Slot model_format(Machine *machine, const Call *call) {
  for (Py_ssize_t i = 1; i < call_total(call); i++) {
    PyObject *argument = call->arguments[i].object;
    if (PyType_Check(argument) && !is_constant_item(argument))
      return call_unmodelled(machine, call);
  }
  return call_pure(machine, call);
}

static Slot model_callable(Machine *machine, const Call *call) {
  type_lookup(machine, guard_type(machine, call->arguments[0]), NAME(__call__));
  return slot_boolean(PyCallable_Check(call->arguments[0].object));
}

static PyObject *native_address(PyObject *const *operands, Py_ssize_t count, intptr_t number) {
  (void)count, (void)number;
  return PyLong_FromVoidPtr(operands[0]);
}

/* An address serves as a key without being guarded: only whether two are equal can matter. */
static Slot model_id(Machine *machine, const Call *call) {
  Slot subject = call->arguments[0], address;
  unsigned flags = FACT_ADDRESS;
  if (slot_is_late(machine, subject)) {
    address = record_build(machine, native_address, &subject, 1, 0);
  } else {
    bool is_value = is_scalar_type(guard_type(machine, subject));
    Ref identity = is_value ? record_operand(machine, subject) : record_identity(machine, subject);
    if (!is_value && machine->recording) fact_of(machine, identity)->flags |= FACT_UNIQUE;
    address.object = PyLong_FromVoidPtr(subject.object);
    address.ref = address.object ? record_step(machine, (Step){.kind = STEP_ADDRESS, .a = identity},
                                               address.object)
                                 : 0;
    flags |= FACT_CHANGING;
  }
  if (address.object && machine->recording) fact_of(machine, address.ref)->flags |= flags;
  return address;
}

static Slot model_globals(Machine *machine, const Call *call) {
  return machine->top->code->object ? slot_copy(frame_globals(machine, machine->top))
                                    : call_unmodelled(machine, call);
}

/* For what is only asked: a replay asks again. */
static Slot model_query(Machine *machine, const Call *call) {
  if (!value_pin_all(machine, call->arguments, call_total(call)))
    return call_unmodelled(machine, call);
  Slot answer = call_recorded(machine, call, STEP_QUERY, NO_SLOT);
  if (!answer.object) recorder_stop(machine, STOP_QUIET, "a query fails");
  return answer;
}

// clang-format off
const Model builtin_models[] = {
  {"len", model_convert, 1, 1, NULL, HOOK_LENGTH},
  {"abs operator:abs", model_convert, 1, 1, NULL, HOOK_ABSOLUTE},
  {"round", model_convert, 1, 2, "ndigits", HOOK_ROUND},
  {"int", model_convert, 0, 2, "base", HOOK_INT},
  {"float", model_convert, 0, 1, NULL, HOOK_FLOAT},
  {"operator:index", model_convert, 1, 1, NULL, HOOK_INDEX},
  {"str", model_convert, 0, 3, "*", HOOK_STR},
  {"repr", model_convert, 1, 1, NULL, HOOK_REPR},
  {"format", model_convert, 1, 2, NULL, HOOK_FORMAT},
  {"hash", model_convert, 1, 1, NULL, HOOK_HASH},
  {"object.__str__", model_object_str, 1, 1, NULL, HOOK_REPR},
  {"object.__format__", model_object_str, 2, 2, NULL, HOOK_STR},
  {"ascii bin chr divmod hex oct ord dict.__repr__ set.__repr__ type.__repr__ "
   "type.__or__ type.__ror__ sys:intern os:fspath", call_pure, 1, 2},
  {"str.format", model_format, 1, ANY_COUNT, "*"},
  {"callable", model_callable, 1, 1},
  {"id", model_id, 1, 1},
  {"globals", model_globals, 0, 0},
  {"sys:getrecursionlimit sys:getfilesystemencoding os:getpid os:cpu_count threading:get_ident", model_query, 0, 0},
  {0},
};
// clang-format on
