/* Builtins that consume an iterable: sums, extremes, sorting. */
#include <opcode.h>

#include "capture/interpreter/interpreter.h"
#include "capture/model/containers.h"
#include "capture/model/iterator.h"
#include "capture/model/operators.h"
#include "capture/model/pure.h"
#include "capture/model/registry.h"
#include "capture/model/symbolic/integers.h"
#include "capture/model/symbolic/metadata.h"
#include "capture/model/symbolic/numbers.h"

/* The detail is the truth value that ends the search. */
static Slot model_any_or_all(Machine *machine, const Call *call) {
  Slot iterator = iterator_create(machine, call->arguments[0]);
  int truth = !call->detail;
  while (iterator.object && truth == !call->detail && interpreter_breathe(machine) == 0) {
    Slot item = iterator_next(machine, iterator);
    if (!item.object) break;
    truth = truth_of_result(machine, item);
  }
  slot_drop(iterator);
  return PyErr_Occurred() ? NO_SLOT : slot_boolean(truth);
}

/* The operands are `sum` itself, the start, and the terms. */
static PyObject *native_sum(PyObject *const *operands, Py_ssize_t count, intptr_t number) {
  (void)number;
  PyObject *terms = PyTuple_New(count - 2);
  for (Py_ssize_t i = 2; terms && i < count; i++)
    PyTuple_SET_ITEM(terms, i - 2, Py_NewRef(operands[i]));
  return terms ? PyObject_CallFunction(operands[0], "NO", terms, operands[1]) : NULL;
}

static bool is_number(Slot value) {
  return PyLong_CheckExact(value.object) || PyFloat_CheckExact(value.object) ||
         PyBool_Check(value.object);
}

/* Leading numbers are left to `sum`, whose rounding differs between versions of Python. Gives their
 * total, and in `next` the first item that is something else. */
static Slot sum_numbers(Machine *machine, Slot sum, Slot start, Slot iterator, Slot *next) {
  Slots operands = {0};
  int status = slots_push(&operands, sum) | slots_push(&operands, start);
  while (status == 0 && (*next = iterator_next(machine, iterator)).object && is_number(start) &&
         is_number(*next)) {
    status = slots_give(&operands, *next) | interpreter_breathe(machine);
    *next = NO_SLOT;
  }
  Slot total = PyErr_Occurred() ? NO_SLOT
               : operands.count > 2
                   ? value_apply(machine, native_sum, operands.items, operands.count, 0)
                   : slot_copy(start);
  slots_release(&operands);
  return total;
}

static Slot model_sum(Machine *machine, const Call *call) {
  Slot start = call_argument(call, 1, NAME(start));
  if (start.object &&
      (guard_type(machine, start), PyUnicode_Check(start.object) || PyBytes_Check(start.object) ||
                                       PyByteArray_Check(start.object)))
    return call_natively(machine, call);
  start = start.object ? slot_copy(start) : slot_constant(PyLong_FromLong(0));
  Slot iterator = iterator_create(machine, call->arguments[0]), item = NO_SLOT;
  Slot total =
      iterator.object ? sum_numbers(machine, call->callable, start, iterator, &item) : NO_SLOT;
  while (total.object && item.object) {
    Slot before = total;
    total = operator_binary(machine, NB_ADD, before, item);
    slot_drop(before);
    slot_drop(item);
    item = total.object ? iterator_next(machine, iterator) : NO_SLOT;
  }
  if (PyErr_Occurred()) Py_CLEAR(total.object);
  slot_drop(item);
  slot_drop(iterator);
  slot_drop(start);
  return total;
}

static Slot key_of(Machine *machine, Slot function, Slot item) {
  return !function.object || is_none(machine, function) ? slot_copy(item)
                                                        : call_slots(machine, function, &item, 1);
}

static Slot find_extreme(Machine *machine, Slot iterator, Slot function, int comparison) {
  Slot best[] = {NO_SLOT, NO_SLOT};
  while (!PyErr_Occurred()) {
    Slot next[] = {iterator_next(machine, iterator), NO_SLOT};
    if (!next[0].object) break;
    next[1] = key_of(machine, function, next[0]);
    bool is_better = next[1].object &&
                     (!best[0].object || operator_holds(machine, comparison, next[1], best[1]) > 0);
    for (int i = 0; i < 2; i++) {
      slot_drop(is_better ? best[i] : next[i]);
      if (is_better) best[i] = next[i];
    }
  }
  slot_drop(best[1]);
  if (PyErr_Occurred()) Py_CLEAR(best[0].object);
  return best[0];
}

/* The detail is the comparison that a better item passes. */
static Slot model_extreme(Machine *machine, const Call *call) {
  Slot fallback = call_keyword(call, NAME(default));
  if (call->count > 1 && fallback.object) return call_natively(machine, call);
  bool are_numbers = call->count > 1 && !call->names;
  for (Py_ssize_t i = 0; i < call->count; i++) are_numbers &= is_number(call->arguments[i]);
  Slot size =
      are_numbers && call->count == 2
          ? integer_extreme(machine, call->detail == Py_GT, call->arguments[0], call->arguments[1])
          : NO_SLOT;
  if (!size.object && are_numbers && call->count == 2)
    size = number_extreme(machine, call->detail == Py_GT, call->arguments[0], call->arguments[1]);
  if (size.object) return size;
  if (are_numbers) return call_pure(machine, call);
  Slot source = call->count > 1 ? tuple_create(machine, call->arguments, call->count)
                                : slot_copy(call->arguments[0]);
  Slot iterator = source.object ? iterator_create(machine, source) : NO_SLOT;
  Slot best = iterator.object
                  ? find_extreme(machine, iterator, call_keyword(call, NAME(key)), call->detail)
                  : NO_SLOT;
  slot_drop(iterator);
  slot_drop(source);
  if (best.object || PyErr_Occurred()) return best;
  return fallback.object ? slot_copy(fallback)
                         : slot_constant(PyObject_CallFunction(call->callable.object, "(())"));
}

/* Both give a list of the keys' positions, in rising order of the keys, and equal ones as they
 * were. */
static PyObject *order_natively(const Slots *keys) {
  PyObject *values = PyList_New(keys->count), *order = PyList_New(keys->count);
  for (uint32_t i = 0; values && order && i < keys->count; i++) {
    PyList_SET_ITEM(values, i, Py_NewRef(keys->items[i].object));
    PyList_SET_ITEM(order, i, PyLong_FromLong(i));
  }
  PyObject *options =
      PyErr_Occurred() ? NULL
                       : Py_BuildValue("{sN}", "key", PyObject_GetAttr(values, NAME(__getitem__)));
  PyObject *sort = options ? PyObject_GetAttrString(order, "sort") : NULL;
  if (!sort || slot_status(slot_constant(PyObject_VectorcallDict(sort, NULL, 0, options))) < 0)
    Py_CLEAR(order);
  Py_XDECREF(sort);
  Py_XDECREF(options);
  Py_XDECREF(values);
  return order;
}

static PyObject *order_by_comparing(Machine *machine, const Slots *keys) {
  PyObject *order = PyList_New(0);
  for (uint32_t i = 0; order && i < keys->count; i++) {
    Py_ssize_t low = 0, high = i;
    while (low < high && !PyErr_Occurred()) {
      Py_ssize_t middle = low + (high - low) / 2;
      if (operator_holds(machine, Py_LT, keys->items[i],
                         keys->items[PyLong_AsLong(PyList_GET_ITEM(order, middle))]) > 0) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    PyObject *position = PyErr_Occurred() ? NULL : PyLong_FromLong(i);
    if (!position || PyList_Insert(order, low, position) < 0) Py_CLEAR(order);
    Py_XDECREF(position);
  }
  return order;
}

static void reverse_slots(Slots *slots) {
  for (uint32_t i = 0; i < slots->count / 2; i++) {
    Slot first = slots->items[i];
    slots->items[i] = slots->items[slots->count - 1 - i];
    slots->items[slots->count - 1 - i] = first;
  }
}

static int sort_items(Machine *machine, Slots *items, const Call *call, Slots *sorted) {
  Slot reverse = call_keyword(call, NAME(reverse));
  int is_reversed = reverse.object ? operator_truth(machine, reverse) : 0,
      status = is_reversed < 0 ? -1 : 0;
  Slots keys = {0};
  for (uint32_t i = 0; status == 0 && i < items->count; i++)
    status = slots_give(&keys, key_of(machine, call_keyword(call, NAME(key)), items->items[i]));
  if (status == 0 && is_reversed) reverse_slots(items), reverse_slots(&keys);
  bool are_values = true;
  for (uint32_t i = 0; status == 0 && are_values && i < keys.count; i++)
    are_values = value_pin(machine, keys.items[i]);
  PyObject *order = status < 0                          ? NULL
                    : are_values || !machine->recording ? order_natively(&keys)
                                                        : order_by_comparing(machine, &keys);
  if (!order) status = -1;
  for (uint32_t i = 0; status == 0 && i < keys.count; i++)
    status = slots_push(sorted, items->items[PyLong_AsLong(PyList_GET_ITEM(order, i))]);
  if (is_reversed) reverse_slots(sorted);
  Py_XDECREF(order);
  slots_release(&keys);
  return status;
}

/* The detail says to sort a list in place. */
static Slot model_sort(Machine *machine, const Call *call) {
  Slot source = call->arguments[0], result = NO_SLOT;
  Slots items = {0}, sorted = {0};
  if ((call->detail ? sequence_gather : iterable_drain)(machine, source, &items) == 0 &&
      sort_items(machine, &items, call, &sorted) == 0) {
    result =
        call->detail
            ? slot_none_unless(list_replace(machine, source, 0, sequence_length(machine, source),
                                            sorted.items, sorted.count))
            : list_create(machine, sorted.items, sorted.count);
  }
  slots_release(&items);
  slots_release(&sorted);
  return result;
}

/* A pure function of an iterable, which is the argument that the detail numbers. */
static Slot model_consume(Machine *machine, const Call *call) {
  enum { MAX_ARGUMENTS = 3 };
  if (call->count <= call->detail || call_total(call) > MAX_ARGUMENTS)
    return call_pure(machine, call);
  Slot source = call->arguments[call->detail];
  if (value_pin(machine, source) || !is_iterable(machine, source)) return call_pure(machine, call);
  Slot arguments[MAX_ARGUMENTS];
  memcpy(arguments, call->arguments, (size_t)call_total(call) * sizeof(Slot));
  Slot items = arguments[call->detail] =
      call_slots(machine, slot_of_type(&PyTuple_Type), &source, 1);
  Slot result = items.object ? call_pure(machine, &(Call){.callable = call->callable,
                                                          .arguments = arguments,
                                                          .count = call->count,
                                                          .names = call->names})
                             : NO_SLOT;
  slot_drop(items);
  return result;
}

static Slot model_product(Machine *machine, const Call *call) {
  Slot product = call_total(call) == 1 ? metadata_product(machine, call->arguments[0]) : NO_SLOT;
  return product.object || PyErr_Occurred() ? product : model_consume(machine, call);
}

const Model fold_models[] = {
    {"any", model_any_or_all, 1, 1, NULL, true},
    {"all", model_any_or_all, 1, 1, NULL, false},
    {"sum", model_sum, 1, 2, "start"},
    {"min", model_extreme, 1, ANY_COUNT, "key default", Py_LT},
    {"max", model_extreme, 1, ANY_COUNT, "key default", Py_GT},
    {"sorted", model_sort, 1, 1, "key reverse"},
    {"list.sort", model_sort, 1, 1, "key reverse", true},
    {"math:prod", model_product, 1, 1, "start", 0},
    {"math:fsum frozenset", model_consume, 0, 1, "start", 0},
    {"str.join bytes.join", model_consume, 2, 2, NULL, 1},
    {0},
};
