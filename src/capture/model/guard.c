#include "capture/model/guard.h"

#include <stddef.h>
#include <structmember.h>

#include "capture/cpython/internals.h"
#include "capture/model/symbolic/integers.h"
#include "capture/model/symbolic/numbers.h"

PyTypeObject *guard_type(Machine *machine, Slot slot) {
  PyTypeObject *type = Py_TYPE(slot.object);
  if (!machine->recording || slot_is_constant(machine, slot) || slot_is_late(machine, slot))
    return type;
  const Fact *fact = fact_of(machine, slot.ref);
  if (fact->type_guard || (fact->flags & FACT_SIZE) ||
      (fact->same_as && fact_of(machine, fact->same_as)->type_guard))
    return type;
  Ref guard =
      record_weak(machine, (Step){.kind = STEP_HAS_TYPE, .a = slot.ref}, (PyObject *)type, NULL);
  if (guard) fact_of(machine, slot.ref)->type_guard = guard;
  return type;
}

void guard_value(Machine *machine, Slot slot) {
  if (!machine->recording || slot_is_constant(machine, slot)) return;
  if (slot_has_fact(machine, slot, FACT_SIZE | FACT_NUMBER)) {
    (slot_is_number(machine, slot) ? number_pin : integer_pin)(machine, slot);
    return;
  }
  if (slot_is_late(machine, slot)) {
    recorder_stop(machine, STOP_OBJECT, "the address of a new object is used as a number");
    return;
  }
  Fact *fact = fact_of(machine, slot.ref);
  Step step = {
      .kind = STEP_HAS_VALUE, .a = slot.ref, .number = (intptr_t)fact->path, .object = slot.object};
  if (is_collectable_class(slot.object)) {
    Ref expected = record_operand(machine, slot_constant(slot.object));
    record_step(machine, (Step){.kind = STEP_IS_SAME, .a = slot.ref, .b = expected}, NULL);
  } else if (fact->type_guard) {
    /* The value implies the type, so one guard does for both. */
    Step *weaker = &machine->recorder->steps.items[fact->type_guard];
    step_release(weaker);
    *weaker = step;
    Py_INCREF(step.object);
  } else {
    record_step(machine, step, NULL);
  }
  if (machine->recording) fact_of(machine, slot.ref)->flags |= FACT_PINNED;
}

bool guard_same(Machine *machine, Slot a, Slot b) {
  bool same = a.object == b.object;
  if (!machine->recording || (a.ref == b.ref && same)) return same;
  if (slot_is_constant(machine, a) && slot_is_constant(machine, b)) return same;
  if (slot_is_from_data(machine, a) || slot_is_from_data(machine, b)) {
    if (guard_type(machine, a) != guard_type(machine, b)) return same;
    guard_value(machine, a);
    guard_value(machine, b);
  }
  bool has_late = slot_is_late(machine, a) || slot_is_late(machine, b);
  if (has_late) {
    /* A new object is no other, but a number that data decides may be any of its type. */
    bool has_number = slot_has_fact(machine, a, FACT_SIZE | FACT_NUMBER) ||
                      slot_has_fact(machine, b, FACT_SIZE | FACT_NUMBER);
    if (has_number && guard_type(machine, a) == guard_type(machine, b)) {
      guard_value(machine, a);
      guard_value(machine, b);
    }
    return same;
  }
  if (same && !is_constant(a.object)) {
    record_identity(machine, a);
    record_identity(machine, b);
  } else if (same && (a.ref == 0 || b.ref == 0)) {
    guard_value(machine, a);
    guard_value(machine, b);
  } else if ((a.ref == 0 || b.ref == 0) && Py_TYPE(a.object) != Py_TYPE(b.object)) {
    /* The type is nearly always needed next, so this guard costs nothing more. */
    guard_type(machine, a);
    guard_type(machine, b);
  } else {
    Step step = {.kind = same ? STEP_IS_SAME : STEP_IS_OTHER, .a = record_operand(machine, a)};
    step.b = record_operand(machine, b);
    record_step(machine, step, NULL);
  }
  return same;
}

bool guard_subtype(Machine *machine, PyTypeObject *type, PyTypeObject *base) {
  bool is_subtype = PyType_IsSubtype(type, base);
  /* Only a class written in Python can be given other bases, and never another layout. */
  if (type != base && is_collectable_class((PyObject *)type) &&
      is_collectable_class((PyObject *)base)) {
    Step step = {.kind = STEP_IS_SUBTYPE, .number = is_subtype};
    step.a = record_operand(machine, slot_of_type(type));
    step.b = record_operand(machine, slot_of_type(base));
    record_step(machine, step, NULL);
  }
  return is_subtype;
}

void field_note(Machine *machine, Slot owner, intptr_t key, Ref ref) {
  Ref identity = record_identity(machine, owner);
  if (!machine->recording) return;
  uint64_t place = hash_combine((uint64_t)identity, (uint64_t)key);
  if (!map_put(&machine->recorder->fields, place, (uint64_t)ref)) recorder_abandon(machine);
}

bool field_recall(Machine *machine, Slot owner, intptr_t key, Ref *ref) {
  Ref identity = record_identity(machine, owner);
  if (!machine->recording) return false;
  const uint64_t *noted =
      map_find(&machine->recorder->fields, hash_combine((uint64_t)identity, (uint64_t)key));
  if (noted) *ref = (Ref)*noted;
  return noted != NULL;
}

/* For the texts of guards. */
static const char *field_name(PyTypeObject *type, Py_ssize_t offset) {
  if (type == &PyCell_Type) return "cell_contents";
  if (type == &PyFunction_Type) {
    if (offset == offsetof(PyFunctionObject, func_code)) return "__code__";
    if (offset == offsetof(PyFunctionObject, func_defaults)) return "__defaults__";
    if (offset == offsetof(PyFunctionObject, func_kwdefaults)) return "__kwdefaults__";
  }
  /* The name of a slot dies with its class. */
  for (; type; type = type->tp_base) {
    if (type->tp_flags & Py_TPFLAGS_HEAPTYPE) continue;
    for (const PyMemberDef *member = type->tp_members; member && member->name; member++)
      if (member->offset == offset) return member->name;
  }
  return "<slot>";
}

Slot field_load(Machine *machine, Slot owner, Py_ssize_t offset) {
  Slot value = {*field_at(owner.object, offset), 0};
  if (!machine->recording) return value;
  if (slot_is_constant(machine, owner) && !PyType_Check(owner.object) &&
      (!value.object || is_constant(value.object)))
    return value;
  if (field_recall(machine, owner, offset, &value.ref)) return value;
  if (slot_is_late(machine, owner)) {
    if (value.object && value.object != Py_None)
      recorder_stop(machine, STOP_OBJECT, "a field of a new %s is read",
                    Py_TYPE(owner.object)->tp_name);
    return value;
  }
  Step step = {.kind = value.object ? STEP_FIELD : STEP_HAS_WORD, .number = offset};
  if (value.object) step.word = field_name(Py_TYPE(owner.object), offset);
  step.a = record_identity(machine, owner);
  Ref ref = record_step(machine, step, value.object);
  if (value.object) value.ref = ref;
  return value;
}

Slot cell_load(Machine *machine, Slot cell, PyObject *name) {
  Ref label = record_operand(machine, slot_constant(name));
  Slot content = field_load(machine, cell, offsetof(PyCellObject, ob_ref));
  if (!machine->recording || content.ref <= label) return content;
  Step *step = &machine->recorder->steps.items[content.ref];
  if (step->kind == STEP_FIELD && fact_of(machine, step->a)->object == cell.object) step->b = label;
  return content;
}

static PyObject *native_store_field(PyObject *const *operands, Py_ssize_t count, intptr_t offset) {
  (void)count;
  Py_XSETREF(*field_at(operands[0], offset), Py_XNewRef(operands[1]));
  Py_RETURN_NONE;
}

int field_store(Machine *machine, Slot owner, Py_ssize_t offset, Slot value) {
  Slot operands[] = {owner, value};
  Step step = {.native = native_store_field, .number = offset, .supersedes = true};
  record_change(machine, owner, step, operands, 2);
  field_note(machine, owner, offset, value.object ? value.ref : 0);
  return slot_status(slot_constant(native_run(native_store_field, operands, 2, offset)));
}
