/* The methods of lists and tuples. `self` is the first argument throughout. */
#include "capture/model/attribute.h"
#include "capture/model/containers.h"
#include "capture/model/iterator.h"
#include "capture/model/operators.h"
#include "capture/model/pure.h"
#include "capture/model/registry.h"

/* Takes the items, and gives a list or a tuple of them, as `like` is. */
static Slot collect(Machine *machine, Slot like, Slots *items, int status) {
  Slot result = status < 0 ? NO_SLOT
                           : (PyList_Check(like.object) ? list_create : tuple_create)(
                                 machine, items->items, items->count);
  slots_release(items);
  return result;
}

static Slot replace_all(Machine *machine, Slot list, Slots *items, int status) {
  if (status == 0)
    status =
        list_replace(machine, list, 0, sequence_length(machine, list), items->items, items->count);
  slots_release(items);
  return slot_none_unless(status);
}

static bool is_index(Machine *machine, Slot value) {
  return type_lookup(machine, guard_type(machine, value), NAME(__index__)).object;
}

typedef struct Span {
  Py_ssize_t start, stop, step, length;
} Span;

static bool resolve_slice(Machine *machine, Slot sequence, Slot slice, Span *span) {
  if (!value_pin(machine, slice) ||
      PySlice_Unpack(slice.object, &span->start, &span->stop, &span->step) < 0) {
    PyErr_Clear();
    return false;
  }
  span->length = PySlice_AdjustIndices(sequence_length(machine, sequence), &span->start,
                                       &span->stop, span->step);
  return true;
}

static bool is_in_range(Machine *machine, Slot sequence, Py_ssize_t index, const char *complaint) {
  if (index == -1 && PyErr_Occurred()) return false;
  if (index >= -Py_SIZE(sequence.object) && index < Py_SIZE(sequence.object)) return true;
  sequence_length(machine, sequence);
  PyErr_Format(PyExc_IndexError, complaint, PyList_Check(sequence.object) ? "list" : "tuple");
  return false;
}

static Slot model_get(Machine *machine, const Call *call) {
  Slot self = call->arguments[0], key = call->arguments[1];
  if (is_index(machine, key)) {
    Py_ssize_t index = value_index(machine, key);
    return is_in_range(machine, self, index, "%s index out of range")
               ? slot_copy(sequence_item(machine, self, index))
               : NO_SLOT;
  }
  Span span;
  if (!PySlice_Check(key.object) || !resolve_slice(machine, self, key, &span))
    return call_unmodelled(machine, call);
  Slots items = {0};
  int status = 0;
  for (Py_ssize_t i = 0; status == 0 && i < span.length; i++)
    status = slots_push(&items, sequence_item(machine, self, span.start + i * span.step));
  return collect(machine, self, &items, status);
}

/* Also deletes, if there is no value. */
static Slot model_set(Machine *machine, const Call *call) {
  Slot self = call->arguments[0], key = call->arguments[1];
  if (is_index(machine, key)) {
    Py_ssize_t index = value_index(machine, key);
    if (!is_in_range(machine, self, index, "%s assignment index out of range")) return NO_SLOT;
    if (index < 0) index += Py_SIZE(self.object);
    return slot_none_unless(
        list_replace(machine, self, index, index + 1, call->arguments + 2, call->count - 2));
  }
  Span span;
  if (!PySlice_Check(key.object) || !resolve_slice(machine, self, key, &span) || span.step != 1 ||
      (call->count > 2 && !is_iterable(machine, call->arguments[2])))
    return call_unmodelled(machine, call);
  Slots items = {0};
  int status = call->count > 2 ? iterable_drain(machine, call->arguments[2], &items) : 0;
  if (span.start + span.length > Py_SIZE(self.object)) recorder_abandon(machine);
  if (status == 0)
    status =
        list_replace(machine, self, span.start, span.start + span.length, items.items, items.count);
  slots_release(&items);
  return slot_none_unless(status);
}

static Slot model_length(Machine *machine, const Call *call) {
  return sequence_measure(machine, call->arguments[0]);
}

static bool is_same_kind(Machine *machine, Slot self, Slot other) {
  guard_type(machine, other);
  return PyList_Check(self.object) ? PyList_Check(other.object) : PyTuple_Check(other.object);
}

static Slot model_concatenate(Machine *machine, const Call *call) {
  if (!is_same_kind(machine, call->arguments[0], call->arguments[1]))
    return call_natively(machine, call);
  Slots items = {0};
  int status = sequence_gather(machine, call->arguments[0], &items);
  if (status == 0) status = sequence_gather(machine, call->arguments[1], &items);
  return collect(machine, call->arguments[0], &items, status);
}

static Slot model_repeat(Machine *machine, const Call *call) {
  enum { MAX_ITEMS = 1 << 20 };
  Slot self = call->arguments[0];
  if (guard_type(machine, call->arguments[1]) != &PyLong_Type &&
      !PyBool_Check(call->arguments[1].object))
    return call_unmodelled(machine, call);
  Py_ssize_t times = value_index(machine, call->arguments[1]),
             length = sequence_length(machine, self);
  if (PyErr_Occurred() || (length && times > MAX_ITEMS / length)) {
    PyErr_Clear();
    return call_unmodelled(machine, call);
  }
  Slots items = {0};
  int status = 0;
  for (Py_ssize_t i = 0; status == 0 && length && i < times; i++)
    status = sequence_gather(machine, self, &items);
  return collect(machine, self, &items, status);
}

static Slot model_copy(Machine *machine, const Call *call) {
  Slots items = {0};
  return collect(machine, call->arguments[0], &items,
                 sequence_gather(machine, call->arguments[0], &items));
}

static PyObject *compare_lengths(Py_ssize_t left, Py_ssize_t right, int comparison) {
  Py_RETURN_RICHCOMPARE(left, right, comparison);
}

static Slot model_compare(Machine *machine, const Call *call) {
  Slot left = call->arguments[0], right = call->arguments[1];
  int comparison = call->detail;
  if (!is_same_kind(machine, left, right)) return slot_copy(slot_constant(Py_NotImplemented));
  bool is_equality = comparison == Py_EQ || comparison == Py_NE;
  Py_ssize_t left_length = sequence_length(machine, left),
             right_length = sequence_length(machine, right);
  if (is_equality && PyList_Check(left.object) && left_length != right_length)
    return slot_boolean(comparison == Py_NE);
  for (Py_ssize_t i = 0; i < Py_SIZE(left.object) && i < Py_SIZE(right.object); i++) {
    Slot pair[] = {slot_copy(sequence_item(machine, left, i)),
                   slot_copy(sequence_item(machine, right, i))};
    int equal = items_equal(machine, pair[0], pair[1]);
    Slot result = equal != 0    ? NO_SLOT
                  : is_equality ? slot_boolean(comparison == Py_NE)
                                : operator_compare(machine, comparison, pair[0], pair[1]);
    slot_drop(pair[0]);
    slot_drop(pair[1]);
    if (equal <= 0) return result;
  }
  return slot_constant(compare_lengths(left_length, right_length, comparison));
}

/* The position of the next item from `start` on that equals the value: -1 if none, -2 on failure.
 */
static Py_ssize_t find_item(Machine *machine, Slot sequence, Slot value, Py_ssize_t start) {
  for (Py_ssize_t i = start; i < sequence_length(machine, sequence); i++) {
    Slot item = slot_copy(sequence_item(machine, sequence, i));
    int equal = items_equal(machine, item, value);
    slot_drop(item);
    if (equal != 0) return equal > 0 ? i : -2;
  }
  return -1;
}

static Slot model_contains(Machine *machine, const Call *call) {
  Py_ssize_t position = find_item(machine, call->arguments[0], call->arguments[1], 0);
  return position < -1 ? NO_SLOT : slot_boolean(position >= 0);
}

static Slot model_count(Machine *machine, const Call *call) {
  Py_ssize_t count = 0, position = -1;
  while ((position = find_item(machine, call->arguments[0], call->arguments[1], position + 1)) >= 0)
    count++;
  return position < -1 ? NO_SLOT : slot_constant(PyLong_FromSsize_t(count));
}

/* The detail says to remove it. */
static Slot model_index(Machine *machine, const Call *call) {
  if (call->count > 2) return call_pure(machine, call);
  Slot self = call->arguments[0];
  Py_ssize_t position = find_item(machine, self, call->arguments[1], 0);
  if (position == -1 && !call->detail && PyList_Check(self.object)) {
    /* Its message quotes the item. */
    recorder_stop(machine, STOP_QUIET, "an item is not found");
    PyErr_Format(PyExc_ValueError, "%R is not in list", call->arguments[1].object);
  } else if (position == -1) {
    PyErr_SetString(PyExc_ValueError, call->detail ? "list.remove(x): x not in list"
                                                   : "tuple.index(x): x not in tuple");
  }
  if (position < 0) return NO_SLOT;
  if (!call->detail) return slot_constant(PyLong_FromSsize_t(position));
  return slot_none_unless(position < Py_SIZE(self.object)
                              ? list_replace(machine, self, position, position + 1, NULL, 0)
                              : 0);
}

static Slot model_append(Machine *machine, const Call *call) {
  return slot_none_unless(list_append(machine, call->arguments[0], call->arguments[1]));
}

/* The detail says to give the list, as `+=` does. */
static Slot model_extend(Machine *machine, const Call *call) {
  if (list_extend(machine, call->arguments[0], call->arguments[1]) < 0) return NO_SLOT;
  return call->detail ? slot_copy(call->arguments[0]) : slot_none();
}

static Slot model_insert(Machine *machine, const Call *call) {
  Py_ssize_t index = value_argument(machine, call->arguments[1]),
             length = sequence_length(machine, call->arguments[0]);
  if (index == -1 && PyErr_Occurred()) return NO_SLOT;
  index = index < 0 ? Py_MAX(index + length, 0) : Py_MIN(index, length);
  return slot_none_unless(
      list_replace(machine, call->arguments[0], index, index, call->arguments + 2, 1));
}

static Slot model_pop(Machine *machine, const Call *call) {
  Slot self = call->arguments[0];
  Py_ssize_t index = call->count > 1 ? value_argument(machine, call->arguments[1]) : -1;
  if (!is_in_range(machine, self, index,
                   Py_SIZE(self.object) ? "pop index out of range" : "pop from empty %s"))
    return NO_SLOT;
  if (index < 0) index += sequence_length(machine, self);
  Slot item = slot_copy(sequence_item(machine, self, index));
  if (list_replace(machine, self, index, index + 1, NULL, 0) < 0) Py_CLEAR(item.object);
  return item;
}

/* Also clears, if there is nothing to fill it with. */
static Slot model_list_init(Machine *machine, const Call *call) {
  Slots nothing = {0};
  Slot self = call->arguments[0];
  if (sequence_length(machine, self) && slot_status(replace_all(machine, self, &nothing, 0)) < 0)
    return NO_SLOT;
  return slot_none_unless(call->count > 1 ? list_extend(machine, self, call->arguments[1]) : 0);
}

static Slot model_reverse(Machine *machine, const Call *call) {
  Slots items = {0};
  int status = 0;
  for (Py_ssize_t i = sequence_length(machine, call->arguments[0]) - 1; status == 0 && i >= 0; i--)
    status = slots_push(&items, sequence_item(machine, call->arguments[0], i));
  return replace_all(machine, call->arguments[0], &items, status);
}

/* The detail says whether it is a list. */
static Slot model_from_iterable(Machine *machine, const Call *call) {
  if (!call->detail && call->count && guard_type(machine, call->arguments[0]) == &PyTuple_Type)
    return slot_copy(call->arguments[0]);
  Slots items = {0};
  int status = call->count ? iterable_drain(machine, call->arguments[0], &items) : 0;
  Slot result =
      status < 0 ? NO_SLOT
                 : (call->detail ? list_create : tuple_create)(machine, items.items, items.count);
  slots_release(&items);
  return result;
}

static Slot model_slice(Machine *machine, const Call *call) {
  if (call->count > 1) return slice_create(machine, call->arguments, (int)call->count);
  return slice_create(machine, (Slot[]){slot_constant(Py_None), call->arguments[0]}, 2);
}

// clang-format off
const Model sequence_models[] = {
#define BOTH(name) "list." name " tuple." name
  {BOTH("__getitem__"), model_get, 2, 2},
  {BOTH("__len__"), model_length, 1, 1},
  {BOTH("__add__"), model_concatenate, 2, 2},
  {BOTH("__mul__") " " BOTH("__rmul__"), model_repeat, 2, 2},
  {BOTH("__contains__"), model_contains, 2, 2},
  {BOTH("count"), model_count, 2, 2},
  {BOTH("index"), model_index, 2, 4},
  {BOTH("__lt__"), model_compare, 2, 2, NULL, Py_LT},
  {BOTH("__le__"), model_compare, 2, 2, NULL, Py_LE},
  {BOTH("__eq__"), model_compare, 2, 2, NULL, Py_EQ},
  {BOTH("__ne__"), model_compare, 2, 2, NULL, Py_NE},
  {BOTH("__gt__"), model_compare, 2, 2, NULL, Py_GT},
  {BOTH("__ge__"), model_compare, 2, 2, NULL, Py_GE},
#undef BOTH
  {"list.__setitem__", model_set, 3, 3},
  {"list.__delitem__", model_set, 2, 2},
  {"list.append", model_append, 2, 2},
  {"list.extend", model_extend, 2, 2},
  {"list.__iadd__", model_extend, 2, 2, NULL, true},
  {"list.insert", model_insert, 3, 3},
  {"list.pop", model_pop, 1, 2},
  {"list.remove", model_index, 2, 2, NULL, true},
  {"list.copy", model_copy, 1, 1},
  {"list.reverse", model_reverse, 1, 1},
  {"list.clear", model_list_init, 1, 1},
  {"list.__init__", model_list_init, 1, 2},
  {"list", model_from_iterable, 0, 1, NULL, true},
  {"tuple", model_from_iterable, 0, 1},
  {"slice", model_slice, 1, 3},
  {0},
};
// clang-format on
