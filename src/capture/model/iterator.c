/* The real iterator is always advanced, so it may escape at any time; a cursor beside it says where
 * each item came from. A replay advances it again only if it outlives the segment. */
#include "capture/model/iterator.h"

#include "capture/cpython/internals.h"
#include "capture/interpreter/interpreter.h"
#include "capture/model/attribute.h"
#include "capture/model/containers.h"
#include "capture/model/operators.h"
#include "capture/model/pure.h"
#include "capture/model/registry.h"

typedef enum CursorKind {
  CURSOR_CONSTANT,
  CURSOR_SEQUENCE,
  CURSOR_KEYS,
  CURSOR_VALUES,
  CURSOR_ITEMS,
  CURSOR_ENUMERATE,
  CURSOR_ZIP,
  CURSOR_MAP,
  CURSOR_FILTER,
} CursorKind;

/* It borrows from the real iterator, which holds its source until it is spent. */
typedef struct Cursor {
  CursorKind kind;
  bool is_spent, is_strict;
  Slot source; /* a container, or a function */
  Py_ssize_t index, stride;
  Py_ssize_t part_count;
  Slot *parts; /* a table's keys, which the recorder keeps, or inner iterators */
} Cursor;

static Slot attach(Machine *machine, Slot iterator, Cursor cursor, const Slot *parts) {
  if (!iterator.object || !machine->recording) return iterator;
  Cursor *kept =
      recorder_allocate(machine, sizeof(Cursor) + (size_t)cursor.part_count * sizeof(Slot));
  if (!kept) {
    slot_drop(iterator);
    return NO_SLOT;
  }
  *kept = cursor;
  kept->parts = (Slot *)(kept + 1);
  for (Py_ssize_t i = 0; parts && i < cursor.part_count; i++) kept->parts[i] = parts[i];
  fact_of(machine, iterator.ref)->state = kept;
  return iterator;
}

static Slot model_iterate_constant(Machine *machine, const Call *call) {
  if (!value_pin(machine, call->arguments[0])) return call_unmodelled(machine, call);
  return attach(machine, call_recorded(machine, call, STEP_BUILD, NO_SLOT),
                (Cursor){.kind = CURSOR_CONSTANT}, NULL);
}

/* The detail is the direction, as in the next. */
static Slot model_iterate_sequence(Machine *machine, const Call *call) {
  Cursor cursor = {.kind = CURSOR_SEQUENCE, .source = call->arguments[0], .stride = call->detail};
  if (cursor.stride < 0) cursor.index = sequence_length(machine, cursor.source) - 1;
  return attach(machine, call_recorded(machine, call, STEP_BUILD, NO_SLOT), cursor, NULL);
}

static Slot build_over(Machine *machine, const Call *call, Cursor cursor, const Slots *parts) {
  for (uint32_t i = 0; i < parts->count; i++)
    if (recorder_keep(machine, parts->items[i].object) < 0) return NO_SLOT;
  cursor.part_count = parts->count;
  if (cursor.stride < 0) cursor.index = cursor.part_count - 1;
  return attach(machine, call_recorded(machine, call, STEP_BUILD, NO_SLOT), cursor, parts->items);
}

Slot iterator_over(Machine *machine, const Call *call, const Slots *items) {
  return build_over(machine, call, (Cursor){.kind = CURSOR_KEYS, .stride = 1}, items);
}

static Slot model_iterate_table(Machine *machine, const Call *call) {
  PyObject *object = call->arguments[0].object;
  Cursor cursor = {.kind = PyDictValues_Check(object)  ? CURSOR_VALUES
                           : PyDictItems_Check(object) ? CURSOR_ITEMS
                                                       : CURSOR_KEYS,
                   .source = is_dict_view(object) ? view_dict(machine, call->arguments[0])
                                                  : call->arguments[0],
                   .stride = call->detail};
  Slots keys = {0};
  Slot iterator = table_keys(machine, cursor.source, &keys) < 0
                      ? NO_SLOT
                      : build_over(machine, call, cursor, &keys);
  slots_release(&keys);
  return iterator;
}

/* What to give a C class in place of an iterator. It calls `__iter__` on its arguments, and the
 * program's own must not run a second time. */
static Slot hand_over(Machine *machine, Slot iterator) {
  PyTypeObject *type = Py_TYPE(iterator.object);
  if (type->tp_iter == PyObject_SelfIter && !(type->tp_flags & Py_TPFLAGS_HEAPTYPE))
    return slot_copy(iterator);
  Slot class = slot_constant(names_resolve("stator._substitutes", "Opened"));
  Slot opened =
      class.object ? record_build(machine, native_call, (Slot[]){class, iterator}, 2, 0) : NO_SLOT;
  slot_drop(class);
  return opened;
}

/* Builds an iterator over others, which are made of the arguments from `first` to `end`. */
static Slot combine(Machine *machine, const Call *call, Cursor cursor, Py_ssize_t first,
                    Py_ssize_t end) {
  Slots arguments = {0}, parts = {0};
  int status = 0;
  for (Py_ssize_t i = 0; status == 0 && i < call_total(call); i++) {
    Slot argument = call->arguments[i];
    if (i >= end && !value_pin(machine, argument))
      recorder_stop(machine, STOP_OBJECT, "an iterator is given an object as an option");
    bool is_part = i >= first && i < end;
    if (is_part) status = slots_give(&parts, iterator_create(machine, argument));
    if (status == 0)
      status = slots_give(&arguments, is_part ? hand_over(machine, parts.items[i - first])
                                              : slot_copy(argument));
  }
  Call inner = *call;
  inner.arguments = arguments.items;
  cursor.part_count = end - first;
  Slot iterator = status < 0 ? NO_SLOT
                             : attach(machine, call_recorded(machine, &inner, STEP_BUILD, NO_SLOT),
                                      cursor, parts.items);
  slots_release(&parts);
  slots_release(&arguments);
  return iterator;
}

static Slot model_enumerate(Machine *machine, const Call *call) {
  Slot start = call_argument(call, 1, NAME(start));
  int overflow = 0;
  /* Beyond a machine word it counts in another field. */
  if (start.object && (!PyLong_Check(start.object) ||
                       PyLong_AsLongAndOverflow(start.object, &overflow) > INT32_MAX || overflow))
    return call_unmodelled(machine, call);
  return combine(machine, call, (Cursor){.kind = CURSOR_ENUMERATE}, 0, 1);
}

static Slot model_zip(Machine *machine, const Call *call) {
  Slot strict = call_keyword(call, NAME(strict));
  if (strict.object && !PyBool_Check(strict.object)) return call_unmodelled(machine, call);
  return combine(machine, call, (Cursor){.kind = CURSOR_ZIP, .is_strict = strict.object == Py_True},
                 0, call->count);
}

static Slot model_map_or_filter(Machine *machine, const Call *call) {
  return combine(machine, call,
                 (Cursor){.kind = (CursorKind)call->detail, .source = call->arguments[0]}, 1,
                 call->count);
}

static PyObject *native_advance(PyObject *const *operands, Py_ssize_t count, intptr_t number) {
  (void)count, (void)number;
  Py_XDECREF(PyIter_Next(operands[0]));
  return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static Slot expect_item(Machine *machine, const Cursor *cursor) {
  Py_ssize_t end = cursor->kind == CURSOR_SEQUENCE ? sequence_length(machine, cursor->source)
                                                   : cursor->part_count;
  if (cursor->index < 0 || cursor->index >= end) return NO_SLOT;
  if (cursor->kind == CURSOR_SEQUENCE) return sequence_item(machine, cursor->source, cursor->index);
  Slot key = cursor->parts[cursor->index];
  return cursor->kind == CURSOR_KEYS ? key : dict_find(machine, cursor->source, key);
}

static Slot next_of_container(Machine *machine, Slot iterator, Cursor *cursor) {
  if (cursor->is_spent) return NO_SLOT;
  Slot expected = cursor->kind == CURSOR_CONSTANT ? NO_SLOT : expect_item(machine, cursor);
  if (PyErr_Occurred()) return NO_SLOT;
  Slot item = {PyIter_Next(iterator.object), expected.ref};
  cursor->is_spent = !item.object;
  if (PyErr_Occurred()) recorder_stop(machine, STOP_QUIET, "a table changes while it is listed");
  record_change(machine, iterator, (Step){.native = native_advance}, &iterator, 1);
  if (!machine->recording || !item.object || cursor->kind == CURSOR_CONSTANT) return item;
  if (expected.object !=
      (cursor->kind == CURSOR_ITEMS ? PyTuple_GET_ITEM(item.object, 1) : item.object)) {
    recorder_stop(machine, STOP_QUIET, "a table changes while it is listed");
  } else if (cursor->kind == CURSOR_ITEMS) {
    Slot pair = tuple_create(machine, (Slot[]){cursor->parts[cursor->index], expected}, 2);
    slot_drop(item);
    item = pair;
  }
  cursor->index += cursor->stride;
  return item;
}

static Py_ssize_t *counter_of(PyObject *enumeration) {
  return (Py_ssize_t *)field_at(enumeration, layout.enumerate_index);
}

static PyObject *native_count(PyObject *const *operands, Py_ssize_t count, intptr_t number) {
  (void)count, (void)number;
  return PyLong_FromSsize_t((*counter_of(operands[0]))++);
}

static Slot next_enumerated(Machine *machine, Slot iterator, const Cursor *cursor) {
  Slot pair[] = {NO_SLOT, iterator_next(machine, cursor->parts[0])};
  if (pair[1].object)
    pair[0] = slot_constant(record_store(machine, iterator, native_count, &iterator, 1, 0).object);
  Slot result = pair[0].object ? tuple_create(machine, pair, 2) : NO_SLOT;
  slot_drop(pair[0]);
  slot_drop(pair[1]);
  return result;
}

static void check_lengths(Machine *machine, const Cursor *cursor, Py_ssize_t spent) {
  const char *format = "zip() argument %zd is shorter than argument%s%zd";
  for (Py_ssize_t i = 1; spent == 0 && i < cursor->part_count && !PyErr_Occurred(); i++) {
    format = "zip() argument %zd is longer than argument%s%zd";
    if (slot_status(iterator_next(machine, cursor->parts[i])) == 0) spent = i;
  }
  if (spent) PyErr_Format(PyExc_ValueError, format, spent + 1, spent == 1 ? " " : "s 1-", spent);
}

static Slot next_in_step(Machine *machine, const Cursor *cursor) {
  Slots items = {0};
  Slot result = NO_SLOT;
  while (items.count < cursor->part_count &&
         slots_give(&items, iterator_next(machine, cursor->parts[items.count])) == 0) {
  }
  if (items.count < cursor->part_count) {
    if (cursor->is_strict && !PyErr_Occurred()) check_lengths(machine, cursor, items.count);
  } else if (cursor->kind == CURSOR_MAP) {
    result = call_slots(machine, cursor->source, items.items, items.count);
  } else if (items.count) {
    result = tuple_create(machine, items.items, items.count);
  }
  slots_release(&items);
  return result;
}

static Slot next_filtered(Machine *machine, const Cursor *cursor) {
  for (;;) {
    Slot item = iterator_next(machine, cursor->parts[0]);
    if (!item.object) return NO_SLOT;
    Slot verdict = is_none(machine, cursor->source) ? slot_copy(item)
                                                    : call_slots(machine, cursor->source, &item, 1);
    int is_kept = truth_of_result(machine, verdict);
    if (is_kept > 0) return item;
    slot_drop(item);
    if (is_kept < 0 || interpreter_breathe(machine) < 0) return NO_SLOT;
  }
}

static Slot next_followed(Machine *machine, Slot iterator, Cursor *cursor) {
  switch (cursor->kind) {
  case CURSOR_ENUMERATE: return next_enumerated(machine, iterator, cursor);
  case CURSOR_ZIP:
  case CURSOR_MAP: return next_in_step(machine, cursor);
  case CURSOR_FILTER: return next_filtered(machine, cursor);
  default: return next_of_container(machine, iterator, cursor);
  }
}

static void stop_at_iterator(Machine *machine, Slot iterator) {
  recorder_stop(machine, STOP_QUIET, "a %s from before is advanced",
                Py_TYPE(iterator.object)->tp_name);
}

/* May leave a StopIteration pending. */
static Slot advance(Machine *machine, Slot iterator) {
  PyTypeObject *type = guard_type(machine, iterator);
  if (generator_is_followed(machine, iterator)) {
    bool has_returned;
    Slot item = generator_resume(machine, iterator, slot_constant(Py_None), &has_returned);
    if (!item.object || !has_returned) return item;
    if (!is_none(machine, item)) generator_raise_result(machine, item);
    slot_drop(item);
    return NO_SLOT;
  }
  Slot method = machine->recording ? type_lookup(machine, type, NAME(__next__)) : NO_SLOT;
  if (method.object && guard_type(machine, method) != &PyWrapperDescr_Type)
    return call_special(machine, method, &iterator, 1);
  Cursor *cursor = slot_is_late(machine, iterator) && type != &PyGen_Type
                       ? fact_of(machine, iterator.ref)->state
                       : NULL;
  if (cursor) return next_followed(machine, iterator, cursor);
  stop_at_iterator(machine, iterator);
  return slot_constant(type->tp_iternext(iterator.object));
}

Slot iterator_next(Machine *machine, Slot iterator) {
  Slot item = advance(machine, iterator);
  if (!item.object && PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_StopIteration))
    PyErr_Clear();
  return item;
}

Slot iterator_send(Machine *machine, Slot iterator, Slot value, bool *has_returned) {
  /* A generator that has not begun accepts only None. */
  guard_type(machine, value);
  if (generator_is_followed(machine, iterator) && generator_accepts(machine, iterator, value))
    return generator_resume(machine, iterator, value, has_returned);
  if (slot_is_late(machine, iterator) && !PyGen_Check(iterator.object) &&
      fact_of(machine, iterator.ref)->state && is_none(machine, value)) {
    Slot item = iterator_next(machine, iterator);
    *has_returned = !item.object && !PyErr_Occurred();
    return *has_returned ? slot_none() : item;
  }
  stop_at_iterator(machine, iterator);
  PyObject *result = NULL;
  *has_returned = PyIter_Send(iterator.object, value.object, &result) == PYGEN_RETURN;
  return slot_constant(result);
}

Slot model_next(Machine *machine, const Call *call) {
  /* A subclass reaches the `__next__` that it overrides through `super`. */
  bool is_overridden = Py_IS_TYPE(call->callable.object, &PyWrapperDescr_Type) &&
                       ((PyWrapperDescrObject *)call->callable.object)->d_wrapped !=
                           (void *)Py_TYPE(call->arguments[0].object)->tp_iternext;
  if (call->names || is_overridden || !PyIter_Check(call->arguments[0].object))
    return call_unmodelled(machine, call);
  if (call->count > 1) {
    Slot item = iterator_next(machine, call->arguments[0]);
    return item.object || PyErr_Occurred() ? item : slot_copy(call->arguments[1]);
  }
  Slot item = advance(machine, call->arguments[0]);
  if (!item.object && !PyErr_Occurred()) PyErr_SetNone(PyExc_StopIteration);
  return item;
}

bool is_iterable(Machine *machine, Slot value) {
  PyTypeObject *type = guard_type(machine, value);
  return type_lookup(machine, type, NAME(__iter__)).object || PySequence_Check(value.object);
}

Slot iterator_create(Machine *machine, Slot iterable) {
  PyTypeObject *type = guard_type(machine, iterable);
  Slot method = machine->recording ? type_lookup(machine, type, NAME(__iter__)) : NO_SLOT;
  if (!method.object || is_none(machine, method)) {
    if (PySequence_Check(iterable.object))
      recorder_stop(machine, STOP_OBJECT, "a %s is iterated by index", type->tp_name);
    return slot_constant(PyObject_GetIter(iterable.object));
  }
  Slot iterator = call_special(machine, method, &iterable, 1);
  if (!iterator.object || (guard_type(machine, iterator), PyIter_Check(iterator.object)))
    return iterator;
  PyErr_Format(PyExc_TypeError, "iter() returned non-iterator of type '%.100s'",
               Py_TYPE(iterator.object)->tp_name);
  slot_drop(iterator);
  return NO_SLOT;
}

int iterable_take(Machine *machine, Slot iterable, Py_ssize_t limit, Slots *items) {
  PyTypeObject *type = guard_type(machine, iterable);
  if (type == &PyTuple_Type || type == &PyList_Type) {
    for (Py_ssize_t i = 0; i < limit && i < sequence_length(machine, iterable); i++)
      if (slots_push(items, sequence_item(machine, iterable, i)) < 0) return -1;
    return 0;
  }
  Slot iterator = iterator_create(machine, iterable);
  for (Py_ssize_t i = 0; iterator.object && i < limit; i++)
    if (slots_give(items, iterator_next(machine, iterator)) < 0 || interpreter_breathe(machine) < 0)
      break;
  slot_drop(iterator);
  return PyErr_Occurred() ? -1 : 0;
}

int iterable_feed(Machine *machine, Slot iterable, Slot container, Adder add) {
  PyTypeObject *type = guard_type(machine, iterable);
  if (type == &PyTuple_Type || type == &PyList_Type || iterable.object == container.object) {
    Slots items = {0};
    int status = iterable_drain(machine, iterable, &items);
    for (uint32_t i = 0; status == 0 && i < items.count; i++)
      status = add(machine, container, items.items[i]);
    slots_release(&items);
    return status;
  }
  Slot iterator = iterator_create(machine, iterable);
  while (iterator.object && !PyErr_Occurred()) {
    Slot item = iterator_next(machine, iterator);
    if (!item.object) break;
    if (add(machine, container, item) == 0) interpreter_breathe(machine);
    slot_drop(item);
  }
  slot_drop(iterator);
  return PyErr_Occurred() ? -1 : 0;
}

static Slot model_iter(Machine *machine, const Call *call) {
  return iterator_create(machine, call->arguments[0]);
}

static Slot model_reversed(Machine *machine, const Call *call) {
  Slot sequence = call->arguments[0];
  PyTypeObject *type = guard_type(machine, sequence);
  Slot method = type_lookup(machine, type, NAME(__reversed__));
  if (method.object && !is_none(machine, method))
    return call_special(machine, method, &sequence, 1);
  if (type == &PyTuple_Type) return model_iterate_sequence(machine, call);
  return is_constant(sequence.object) ? model_iterate_constant(machine, call)
                                      : library_substitute(machine, call, "reversed_by_index");
}

// clang-format off
const Model iterator_models[] = {
  {"iter", model_iter, 1, 1},
  {"next", model_next, 1, 2},
  {"reversed", model_reversed, 1, 1, NULL, -1},
  {"enumerate", model_enumerate, 1, 2, "start"},
  {"zip", model_zip, 0, ANY_COUNT, "strict"},
  {"map", model_map_or_filter, 2, ANY_COUNT, NULL, CURSOR_MAP},
  {"filter", model_map_or_filter, 2, 2, NULL, CURSOR_FILTER},
  {"range.__iter__ range.__reversed__ str.__iter__ bytes.__iter__", model_iterate_constant, 1, 1},
  {"list.__iter__ tuple.__iter__", model_iterate_sequence, 1, 1, NULL, 1},
  {"list.__reversed__", model_iterate_sequence, 1, 1, NULL, -1},
  {"dict.__iter__ set.__iter__ frozenset.__iter__ collections:OrderedDict.__iter__ "
   "_collections_abc:dict_keys.__iter__ _collections_abc:dict_values.__iter__ _collections_abc:dict_items.__iter__ "
   "stator._substitutes:OrderedKeys.__iter__ stator._substitutes:OrderedValues.__iter__ "
   "stator._substitutes:OrderedItems.__iter__", model_iterate_table, 1, 1, NULL, 1},
  {"dict.__reversed__ collections:OrderedDict.__reversed__ _collections_abc:dict_keys.__reversed__ "
   "_collections_abc:dict_values.__reversed__ _collections_abc:dict_items.__reversed__ "
   "stator._substitutes:OrderedKeys.__reversed__ stator._substitutes:OrderedValues.__reversed__ "
   "stator._substitutes:OrderedItems.__reversed__", model_iterate_table, 1, 1, NULL, -1},
  {0},
};
// clang-format on
