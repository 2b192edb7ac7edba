/* The instructions of `match`. Each gives a tuple of the parts that it found, or None. */
#include "capture/interpreter/interpreter.h"
#include "capture/model/attribute.h"
#include "capture/model/containers.h"

/* Set on the builtin classes whose pattern `int(x)` binds the subject itself. */
#define MATCHES_SELF (1UL << 22)

static Slot found_parts(Machine *machine, Slots *parts, int status) {
  Slot result =
      status > 0 ? tuple_create(machine, parts->items, parts->count) : slot_none_unless(status);
  slots_release(parts);
  return result;
}

/* These return 1 if found, 0 if not, and -1 on failure. */
static int add_part(Slots *parts, Slot owned) {
  int status = slots_push(parts, owned);
  slot_drop(owned);
  return status < 0 ? -1 : 1;
}

static int match_key(Machine *machine, Slot mapping, Slot key, Slots *parts) {
  Slot absent = slot_constant(ABSENT);
  Slot value = call_method(machine, mapping, NAME(get), (Slot[]){key, absent}, 2);
  if (!value.object) return -1;
  if (!guard_same(machine, value, absent)) return add_part(parts, value);
  slot_drop(value);
  return 0;
}

static Slot match_keys(Machine *machine, Slot mapping, Slot keys) {
  Slots parts = {0};
  int status = 1;
  guard_type(machine, keys);
  for (Py_ssize_t i = 0; status > 0 && i < sequence_length(machine, keys); i++)
    status = match_key(machine, mapping, sequence_item(machine, keys, i), &parts);
  return found_parts(machine, &parts, status);
}

static int match_attributes(Machine *machine, Slot subject, PyObject *names, Py_ssize_t count,
                            Slots *parts) {
  int status = 1;
  for (Py_ssize_t i = 0; status > 0 && i < count; i++) {
    PyObject *name = PyTuple_GET_ITEM(names, i);
    if (!PyUnicode_CheckExact(name)) {
      PyErr_Format(PyExc_TypeError, "__match_args__ elements must be strings (got %s)",
                   Py_TYPE(name)->tp_name);
      return -1;
    }
    Slot value = NO_SLOT;
    status = attribute_find(machine, subject, name, &value);
    if (status > 0) status = add_part(parts, value);
  }
  return status;
}

static int match_positional(Machine *machine, Slot subject, Slot class, int count, Slots *parts) {
  PyTypeObject *type = (PyTypeObject *)class.object;
  Slot names = NO_SLOT;
  int status = attribute_find(machine, class, NAME(__match_args__), &names);
  if (status < 0) return -1;
  Py_ssize_t allowed = (type->tp_flags & MATCHES_SELF) != 0;
  if (names.object)
    allowed = PyTuple_CheckExact(names.object) ? PyTuple_GET_SIZE(names.object) : -1;
  if (names.object) guard_value(machine, names);
  if (allowed < count) {
    PyErr_Format(PyExc_TypeError, "%s() accepts %zd positional sub-pattern%s (%d given)",
                 type->tp_name, allowed, allowed == 1 ? "" : "s", count);
    status = -1;
  } else {
    status = names.object ? match_attributes(machine, subject, names.object, count, parts)
                          : add_part(parts, slot_copy(subject));
  }
  slot_drop(names);
  return status;
}

static Slot match_class(Machine *machine, const Slot *operands, int positional_count) {
  Slot subject = operands[0], class = operands[1], names = operands[2];
  guard_type(machine, class);
  if (!PyType_Check(class.object)) {
    PyErr_SetString(PyExc_TypeError, "called match pattern must be a class");
    return NO_SLOT;
  }
  guard_value(machine, names);
  Slots parts = {0};
  int status = is_instance(machine, subject, class);
  if (status > 0 && positional_count)
    status = match_positional(machine, subject, class, positional_count, &parts);
  if (status > 0)
    status =
        match_attributes(machine, subject, names.object, PyTuple_GET_SIZE(names.object), &parts);
  return found_parts(machine, &parts, status);
}

Flow execute_match(Machine *machine, Frame *frame, const Instruction *instruction) {
  const Slot *top = frame_peek(frame, 0);
  switch (instruction->opcode) {
  case DO_MATCH_FLAG:
    return frame_replace(
        frame, 0,
        slot_boolean((guard_type(machine, top[-1])->tp_flags >> instruction->argument & 1) != 0));
  case DO_MATCH_KEYS: return frame_replace(frame, 0, match_keys(machine, top[-2], top[-1]));
  default: return frame_replace(frame, 3, match_class(machine, top - 3, instruction->argument));
  }
}
