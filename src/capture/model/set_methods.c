/* The methods of sets. Their algebra is pure, and so needs members that are constants. */
#include "capture/model/containers.h"
#include "capture/model/iterator.h"
#include "capture/model/pure.h"
#include "capture/model/registry.h"

static PyObject *native_update(PyObject *const *operands, Py_ssize_t count, intptr_t number) {
  (void)count, (void)number;
  return PyObject_CallMethod((PyObject *)&PySet_Type, "update", "OO", operands[0], operands[1]);
}

static int add_member(Machine *machine, Slot set, Slot member) {
  return table_store(machine, set, member, NO_SLOT);
}

int set_update(Machine *machine, Slot set, Slot iterable) {
  guard_type(machine, iterable);
  /* CPython merges a table its own way, which decides the order of the result. */
  bool is_table = PyAnySet_CheckExact(iterable.object) || PyDict_CheckExact(iterable.object);
  if (is_table && !slot_is_late(machine, set))
    recorder_stop(machine, STOP_QUIET, "a table is merged into a set from before");
  if (!machine->recording)
    return slot_status(record_store(machine, set, native_update, (Slot[]){set, iterable}, 2, 0));
  if (!is_table) return iterable_feed(machine, iterable, set, add_member);
  Slots members = {0};
  int status = iterable_drain(machine, iterable, &members);
  if (status == 0)
    status = slot_status(record_store(machine, set, native_update, (Slot[]){set, iterable}, 2, 0));
  for (uint32_t i = 0; status == 0 && i < members.count; i++)
    table_note(machine, set, members.items[i], NO_SLOT);
  slots_release(&members);
  return status;
}

static Slot model_set(Machine *machine, const Call *call) {
  Slot set = table_create(machine, &PySet_Type);
  if (set.object && call->count && set_update(machine, set, call->arguments[0]) < 0)
    Py_CLEAR(set.object);
  return set;
}

/* The detail says to give the set, as `|=` does. */
static Slot model_update(Machine *machine, const Call *call) {
  if (call->detail &&
      (guard_type(machine, call->arguments[1]), !PyAnySet_Check(call->arguments[1].object)))
    return slot_copy(slot_constant(Py_NotImplemented));
  for (Py_ssize_t i = 1; i < call->count; i++)
    if (set_update(machine, call->arguments[0], call->arguments[i]) < 0) return NO_SLOT;
  return call->detail ? slot_copy(call->arguments[0]) : slot_none();
}

static Slot model_init(Machine *machine, const Call *call) {
  return table_truth(machine, call->arguments[0]) ? call_unmodelled(machine, call)
                                                  : model_update(machine, call);
}

static Slot model_add(Machine *machine, const Call *call) {
  return slot_none_unless(table_store(machine, call->arguments[0], call->arguments[1], NO_SLOT));
}

/* The detail says that it must be there. */
static Slot model_discard(Machine *machine, const Call *call) {
  if (PySet_Check(call->arguments[1].object)) return call_unmodelled(machine, call);
  int found = table_delete(machine, call->arguments[0], call->arguments[1]);
  return found == 0 && call->detail ? call_natively(machine, call) : slot_none_unless(found);
}

// clang-format off
const Model set_models[] = {
#define KEYS(name) "_collections_abc:dict_keys." name " "
#define BOTH(name) "set." name " " KEYS(name)
  {"set", model_set, 0, 1},
  {"set.__init__", model_init, 1, 2},
  {"set.update", model_update, 1, ANY_COUNT},
  {"set.__ior__", model_update, 2, 2, NULL, true},
  {"set.add", model_add, 2, 2},
  {"set.discard", model_discard, 2, 2},
  {"set.remove", model_discard, 2, 2, NULL, true},
  {BOTH("__and__") BOTH("__rand__") BOTH("__or__") BOTH("__ror__") BOTH("__sub__") BOTH("__rsub__")
   BOTH("__xor__") BOTH("__rxor__") BOTH("__eq__") BOTH("__ne__") BOTH("__lt__") BOTH("__le__")
   BOTH("__gt__") BOTH("__ge__") BOTH("isdisjoint")
   "set.copy set.union set.intersection set.difference set.symmetric_difference set.issubset "
   "set.issuperset", call_pure, 1, ANY_COUNT},
#undef BOTH
#undef KEYS
  {0},
};
// clang-format on
