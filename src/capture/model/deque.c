/* A deque that the segment made has a twin that holds registers, to which each method is applied
 * too. One from before is left to CPython: it is usually a log, whose length keeps changing. */
#include "capture/model/iterator.h"
#include "capture/model/pure.h"
#include "capture/model/registry.h"

/* Borrowed; NULL if the deque is not followed. */
static PyObject *twin_of(Machine *machine, Slot deque) {
  return slot_is_late(machine, deque) ? fact_of(machine, deque.ref)->entries : NULL;
}

/* The detail is the position of the argument that becomes an item, or 0. */
static Slot model_method(Machine *machine, const Call *call) {
  Slot arguments[3];
  for (Py_ssize_t i = 1; i < call->count; i++)
    if (i != call->detail && !value_pin(machine, call->arguments[i]))
      return call_unmodelled(machine, call);
  PyObject *twin = twin_of(machine, call->arguments[0]);
  if (!twin) return call_unmodelled(machine, call);
  Slot result = call_recorded(machine, call, STEP_STORE, call->arguments[0]);
  if (!result.object || !machine->recording) return result;
  memcpy(arguments, call->arguments, (size_t)call->count * sizeof(Slot));
  PyObject *item = PyLong_FromLong(call->arguments[call->detail].ref);
  arguments[call->detail].object = item;
  arguments[0].object = twin;
  Call mirrored = {.callable = call->callable, .arguments = arguments, .count = call->count};
  PyObject *answer = item ? call_natively(machine, &mirrored).object : NULL;
  if (!answer) Py_CLEAR(result.object);
  result.ref = answer && answer != Py_None ? (Ref)PyLong_AsLong(answer) : 0;
  Py_XDECREF(answer);
  Py_XDECREF(item);
  return result;
}

static Slot model_length(Machine *machine, const Call *call) {
  return twin_of(machine, call->arguments[0]) ? call_natively(machine, call)
                                              : call_unmodelled(machine, call);
}

static int append(Machine *machine, Slot deque, Slot item) {
  return slot_status(call_method(machine, deque, NAME(append), &item, 1));
}

static Slot model_extend(Machine *machine, const Call *call) {
  if (!twin_of(machine, call->arguments[0])) return call_unmodelled(machine, call);
  return slot_none_unless(iterable_feed(machine, call->arguments[1], call->arguments[0], append));
}

static Slot model_deque(Machine *machine, const Call *call) {
  Slot limit = call_argument(call, 1, NAME(maxlen));
  if (limit.object && !value_pin(machine, limit)) return call_unmodelled(machine, call);
  Slot arguments[] = {slot_constant(NAME(nothing)), limit.object ? limit : slot_constant(Py_None)};
  Call empty = {.callable = call->callable, .arguments = arguments, .count = 2};
  Slot deque = call_recorded(machine, &empty, STEP_BUILD, NO_SLOT);
  if (deque.object && machine->recording)
    fact_of(machine, deque.ref)->entries = call_natively(machine, &empty).object;
  if (deque.object && call->count && !PyErr_Occurred())
    slot_drop(call_method(machine, deque, NAME(extend), call->arguments, 1));
  if (PyErr_Occurred()) Py_CLEAR(deque.object);
  return deque;
}

static Slot model_iterate(Machine *machine, const Call *call) {
  Slot deque = call->arguments[0];
  PyObject *twin = twin_of(machine, deque);
  if (!twin || !Py_IS_TYPE(deque.object, Py_TYPE(twin))) return call_unmodelled(machine, call);
  Slots items = {0};
  for (Py_ssize_t i = 0; i < PySequence_Size(twin) && !PyErr_Occurred(); i++) {
    PyObject *ref = PySequence_GetItem(twin, i);
    if (ref)
      slots_give(&items, (Slot){PySequence_GetItem(deque.object, i), (Ref)PyLong_AsLong(ref)});
    Py_XDECREF(ref);
  }
  Slot iterator = PyErr_Occurred() ? NO_SLOT : iterator_over(machine, call, &items);
  slots_release(&items);
  return iterator;
}

// clang-format off
const Model deque_models[] = {
#define OWN(name) "collections:deque." name " "
  {"collections:deque", model_deque, 0, 2, "maxlen"},
  {OWN("append") OWN("appendleft"), model_method, 2, 2, NULL, 1},
  {OWN("__setitem__") OWN("insert"), model_method, 3, 3, NULL, 2},
  {OWN("pop") OWN("popleft") OWN("clear") OWN("reverse") OWN("rotate") OWN("__getitem__")
   OWN("__delitem__"), model_method, 1, 2},
  {OWN("__len__"), model_length, 1, 1},
  {OWN("extend"), model_extend, 2, 2},
  {OWN("__iter__"), model_iterate, 1, 1},
#undef OWN
  {0},
};
// clang-format on
