/* The methods of dicts, their subclasses in `collections`, their views and their proxies. */
#include "capture/cpython/internals.h"
#include "capture/model/attribute.h"
#include "capture/model/containers.h"
#include "capture/model/iterator.h"
#include "capture/model/operators.h"
#include "capture/model/pure.h"
#include "capture/model/registry.h"

static int merge_entry(Machine *machine, Slot dict, Slot key, Slot value, Merge merge) {
  int is_taken = merge == MERGE_KEYWORDS ? table_contains(machine, dict, key) : 0;
  if (is_taken > 0)
    PyErr_Format(PyExc_TypeError, "got multiple values for keyword argument '%S'", key.object);
  if (is_taken != 0) return -1;
  return (merge == MERGE_ASSIGN ? item_store : table_store)(machine, dict, key, value);
}

/* Whether CPython would read this mapping's entries directly. */
static bool is_read_directly(Machine *machine, Slot mapping, Merge merge) {
  PyTypeObject *type = guard_type(machine, mapping);
  if (type == &PyDict_Type || !PyDict_Check(mapping.object) || merge == MERGE_ASSIGN)
    return type == &PyDict_Type;
  type_lookup(machine, type, NAME(__iter__));
  return type->tp_iter == PyDict_Type.tp_iter;
}

int dict_merge(Machine *machine, Slot dict, Slot mapping, Merge merge) {
  bool is_direct = is_read_directly(machine, mapping, merge);
  Slots keys = {0};
  Slot listing = is_direct ? NO_SLOT : call_method(machine, mapping, NAME(keys), NULL, 0);
  int status = is_direct        ? table_keys(machine, mapping, &keys)
               : listing.object ? iterable_drain(machine, listing, &keys)
                                : -1;
  for (uint32_t i = 0; status == 0 && i < keys.count; i++) {
    Slot value = is_direct ? slot_copy(dict_find(machine, mapping, keys.items[i]))
                           : item_load(machine, mapping, keys.items[i]);
    status = value.object       ? merge_entry(machine, dict, keys.items[i], value, merge)
             : PyErr_Occurred() ? -1
                                : 0;
    slot_drop(value);
  }
  slot_drop(listing);
  slots_release(&keys);
  return status;
}

int keywords_unpack(Machine *machine, Slot dict, Slots *arguments, PyObject **names) {
  guard_type(machine, dict);
  Slots keys = {0};
  int status = table_keys(machine, dict, &keys);
  *names = status == 0 && keys.count ? PyTuple_New(keys.count) : NULL;
  for (uint32_t i = 0; *names && i < keys.count; i++) {
    Slot key = keys.items[i];
    PyTuple_SET_ITEM(*names, i, Py_NewRef(key.object));
    if (PyErr_Occurred()) continue;
    if (!PyUnicode_Check(key.object)) {
      PyErr_SetString(PyExc_TypeError, "keywords must be strings");
    } else {
      slots_push(arguments, dict_find(machine, dict, key));
    }
  }
  slots_release(&keys);
  return PyErr_Occurred() ? -1 : 0;
}

static int merge_pair(Machine *machine, Slot dict, Slot pair, Merge merge, Py_ssize_t position) {
  Slots parts = {0};
  int status = iterable_drain(machine, pair, &parts);
  if (status == 0 && parts.count != 2) {
    PyErr_Format(PyExc_ValueError,
                 "dictionary update sequence element #%zd has length %u; 2 is required", position,
                 parts.count);
    status = -1;
  }
  if (status == 0) status = merge_entry(machine, dict, parts.items[0], parts.items[1], merge);
  slots_release(&parts);
  return status;
}

static int merge_source(Machine *machine, Slot dict, Slot source, Merge merge) {
  Slot method = NO_SLOT;
  int is_mapping = guard_type(machine, source) == &PyDict_Type
                       ? 1
                       : attribute_find(machine, source, NAME(keys), &method);
  slot_drop(method);
  if (is_mapping != 0) return is_mapping < 0 ? -1 : dict_merge(machine, dict, source, merge);
  Slot iterator = iterator_create(machine, source);
  for (Py_ssize_t i = 0; iterator.object && !PyErr_Occurred(); i++) {
    Slot pair = iterator_next(machine, iterator);
    if (!pair.object) break;
    merge_pair(machine, dict, pair, merge, i);
    slot_drop(pair);
  }
  slot_drop(iterator);
  return PyErr_Occurred() ? -1 : 0;
}

/* Adds the arguments from `first` on, as `update` does. */
static int fill(Machine *machine, Slot dict, const Call *call, Py_ssize_t first, Merge merge) {
  int status = first < call->count ? merge_source(machine, dict, call->arguments[first], merge) : 0;
  for (Py_ssize_t i = 0; status == 0 && i < call_keyword_count(call); i++)
    status = merge_entry(machine, dict, slot_constant(PyTuple_GET_ITEM(call->names, i)),
                         call->arguments[call->count + i], merge);
  return status;
}

static Slot model_dict(Machine *machine, const Call *call) {
  Slot dict = table_create(machine, &PyDict_Type);
  if (dict.object && fill(machine, dict, call, 0, MERGE_STORE) < 0) Py_CLEAR(dict.object);
  return dict;
}

/* `dict`'s own methods would write past an OrderedDict's order. */
static bool bypasses_order(const Call *call) {
  return PyODict_Check(call->arguments[0].object) &&
         PyDescr_TYPE(call->callable.object) == &PyDict_Type;
}

static Merge merge_of(const Call *call) {
  return PyDescr_TYPE(call->callable.object) == &PyODict_Type ? MERGE_ASSIGN : MERGE_STORE;
}

/* The detail says to give the dict, as `|=` does. */
static Slot model_update(Machine *machine, const Call *call) {
  if (bypasses_order(call)) return call_unmodelled(machine, call);
  if (fill(machine, call->arguments[0], call, 1, merge_of(call)) < 0) return NO_SLOT;
  return call->detail ? slot_copy(call->arguments[0]) : slot_none();
}

static Slot model_default_init(Machine *machine, const Call *call) {
  Slot self = call->arguments[0],
       factory = call->count > 1 ? call->arguments[1] : slot_constant(Py_None);
  if (!is_none(machine, factory) && !PyCallable_Check(factory.object))
    return call_natively(machine, call);
  if (field_store(machine, self, layout.default_factory, factory) < 0) return NO_SLOT;
  return slot_none_unless(fill(machine, self, call, 2, MERGE_STORE));
}

static Slot model_namespace_init(Machine *machine, const Call *call) {
  Slot dict = instance_dict(machine, call->arguments[0]);
  return slot_none_unless(dict.object ? fill(machine, dict, call, 1, MERGE_STORE) : -1);
}

static Slot raise_missing(Slot key) {
  PyObject *arguments = PyErr_Occurred() ? NULL : PyTuple_Pack(1, key.object);
  if (arguments) PyErr_SetObject(PyExc_KeyError, arguments);
  Py_XDECREF(arguments);
  return NO_SLOT;
}

static Slot model_default_missing(Machine *machine, const Call *call) {
  Slot factory = field_load(machine, call->arguments[0], layout.default_factory);
  if (!factory.object || is_none(machine, factory)) return raise_missing(call->arguments[1]);
  Slot value = call_slots(machine, factory, NULL, 0);
  if (value.object && item_store(machine, call->arguments[0], call->arguments[1], value) < 0)
    Py_CLEAR(value.object);
  return value;
}

static Slot model_get_item(Machine *machine, const Call *call) {
  Slot value = dict_find(machine, call->arguments[0], call->arguments[1]);
  if (value.object || PyErr_Occurred()) return slot_copy(value);
  Slot fallback = type_lookup(machine, Py_TYPE(call->arguments[0].object), NAME(__missing__));
  return fallback.object ? call_special(machine, fallback, call->arguments, 2)
                         : raise_missing(call->arguments[1]);
}

static Slot default_of(const Call *call) {
  return slot_copy(call->count > 2 ? call->arguments[2] : slot_constant(Py_None));
}

static Slot model_get(Machine *machine, const Call *call) {
  Slot value = dict_find(machine, call->arguments[0], call->arguments[1]);
  return value.object || PyErr_Occurred() ? slot_copy(value) : default_of(call);
}

static Slot model_set_item(Machine *machine, const Call *call) {
  if (bypasses_order(call)) return call_unmodelled(machine, call);
  return slot_none_unless(
      table_store(machine, call->arguments[0], call->arguments[1], call->arguments[2]));
}

static Slot model_set_default(Machine *machine, const Call *call) {
  if (PyODict_Check(call->arguments[0].object) && !PyODict_CheckExact(call->arguments[0].object))
    return call_unmodelled(machine, call);
  Slot value = slot_copy(dict_find(machine, call->arguments[0], call->arguments[1]));
  if (value.object || PyErr_Occurred()) return value;
  value = default_of(call);
  if (table_store(machine, call->arguments[0], call->arguments[1], value) < 0)
    Py_CLEAR(value.object);
  return value;
}

static Slot take_entry(Machine *machine, Slot dict, Slot key) {
  Slot value = slot_copy(dict_find(machine, dict, key));
  if (value.object && table_delete(machine, dict, key) < 0) Py_CLEAR(value.object);
  return value;
}

/* The detail says to give None, as `del` does. */
static Slot model_pop(Machine *machine, const Call *call) {
  if (bypasses_order(call)) return call_unmodelled(machine, call);
  Slot value = take_entry(machine, call->arguments[0], call->arguments[1]);
  if (value.object) return call->detail ? slot_none_unless(slot_status(value)) : value;
  return call->count > 2 && !PyErr_Occurred() ? default_of(call)
                                              : raise_missing(call->arguments[1]);
}

static Slot model_pop_item(Machine *machine, const Call *call) {
  Slot self = call->arguments[0], last = call_argument(call, 1, NAME(last));
  if (bypasses_order(call) || table_length(machine, self) == 0)
    return call_unmodelled(machine, call);
  int is_last = last.object ? operator_truth(machine, last) : 1;
  Slots keys = {0};
  Slot pair[] = {NO_SLOT, NO_SLOT};
  if (is_last >= 0 && table_keys(machine, self, &keys) == 0 && keys.count) {
    pair[0] = keys.items[is_last ? keys.count - 1 : 0];
    pair[1] = take_entry(machine, self, pair[0]);
  }
  Slot result = pair[1].object ? tuple_create(machine, pair, 2) : NO_SLOT;
  slot_drop(pair[1]);
  slots_release(&keys);
  return result;
}

static Slot model_move(Machine *machine, const Call *call) {
  int found = table_contains(machine, call->arguments[0], call->arguments[1]);
  if (found <= 0) return raise_missing(call->arguments[1]);
  if (!value_pin_all(machine, call->arguments + 1, call_total(call) - 1))
    return call_unmodelled(machine, call);
  return table_reorder(machine, call->arguments[0], call);
}

static Slot model_clear(Machine *machine, const Call *call) {
  if (bypasses_order(call)) return call_unmodelled(machine, call);
  Slots keys = {0};
  int status = table_keys(machine, call->arguments[0], &keys);
  for (uint32_t i = 0; status >= 0 && i < keys.count; i++)
    status = table_delete(machine, call->arguments[0], keys.items[i]);
  slots_release(&keys);
  return slot_none_unless(status);
}

/* With a second argument, this is `|`. */
static Slot model_copy(Machine *machine, const Call *call) {
  PyTypeObject *type = PyDescr_TYPE(call->callable.object);
  if (call->count > 1 && !PyType_IsSubtype(guard_type(machine, call->arguments[1]), &PyDict_Type))
    return slot_copy(slot_constant(Py_NotImplemented));
  if (type != &PyDict_Type && !Py_IS_TYPE(call->arguments[0].object, type))
    return call_unmodelled(machine, call);
  Slot copy = table_create(machine, type);
  for (Py_ssize_t i = 0; copy.object && i < call->count; i++)
    if (dict_merge(machine, copy, call->arguments[i], MERGE_STORE) < 0) Py_CLEAR(copy.object);
  return copy;
}

static Slot model_from_keys(Machine *machine, const Call *call) {
  Slots keys = {0};
  PyTypeObject *type = (PyTypeObject *)PyCFunction_GET_SELF(call->callable.object);
  if (type != &PyDict_Type && type != &PyODict_Type) return call_unmodelled(machine, call);
  Slot dict = iterable_drain(machine, call->arguments[0], &keys) < 0 ? NO_SLOT
                                                                     : table_create(machine, type);
  for (uint32_t i = 0; dict.object && i < keys.count; i++)
    if (table_store(machine, dict, keys.items[i],
                    call->count > 1 ? call->arguments[1] : slot_constant(Py_None)) < 0)
      Py_CLEAR(dict.object);
  slots_release(&keys);
  return dict;
}

static Slot model_view(Machine *machine, const Call *call) {
  if (bypasses_order(call)) return call_unmodelled(machine, call);
  Slot view = call_recorded(machine, call, STEP_BUILD, NO_SLOT);
  if (view.object) field_note(machine, view, layout.view_dict, call->arguments[0].ref);
  return view;
}

static Slot table_of(Machine *machine, Slot self) {
  return is_dict_view(self.object) ? view_dict(machine, self) : self;
}

static Slot model_length(Machine *machine, const Call *call) {
  return slot_constant(
      PyLong_FromSsize_t(table_length(machine, table_of(machine, call->arguments[0]))));
}

static Slot model_contains(Machine *machine, const Call *call) {
  /* A set is looked for in another as if it were frozen. */
  if (PySet_Check(call->arguments[1].object)) return call_unmodelled(machine, call);
  return slot_boolean(
      table_contains(machine, table_of(machine, call->arguments[0]), call->arguments[1]));
}

static Slot model_equal(Machine *machine, const Call *call) {
  if (!PyType_IsSubtype(guard_type(machine, call->arguments[1]), &PyDict_Type))
    return slot_copy(slot_constant(Py_NotImplemented));
  if (table_length(machine, call->arguments[0]) != table_length(machine, call->arguments[1]))
    return slot_boolean(call->detail == Py_NE);
  return call_pure(machine, call);
}

static Slot model_proxy(Machine *machine, const Call *call) {
  return proxy_create(machine, call->arguments[0]);
}

static bool shows_written_class(const Machine *machine, Slot proxy) {
  PyObject *writes = machine->recording ? machine->recorder->class_writes : NULL, *write;
  for (Py_ssize_t position = 0; writes && PyDict_Next(writes, &position, NULL, &write);)
    if (type_own_dict((PyTypeObject *)PyTuple_GET_ITEM(write, 0)) ==
        *field_at(proxy.object, layout.proxy_mapping))
      return true;
  return false;
}

/* A proxy hands each of its methods to its mapping. */
static Slot model_proxy_method(Machine *machine, const Call *call) {
  if (shows_written_class(machine, call->arguments[0]))
    return call_residual(machine, call, STOP_QUIET, "a class is listed after it was written");
  Slot method =
      attribute_load(machine, field_load(machine, call->arguments[0], layout.proxy_mapping),
                     PyDescr_NAME(call->callable.object));
  Slot result = method.object ? call_forward(machine, call, method, NO_SLOT, 1) : NO_SLOT;
  slot_drop(method);
  return result;
}

// clang-format off
const Model dict_models[] = {
#define BOTH(name) "dict." name " collections:OrderedDict." name
#define PROXY(name) "types:MappingProxyType." name " "
  {"dict", model_dict, 0, 1, "*"},
  {BOTH("__init__") " " BOTH("update"), model_update, 1, 2, "*"},
  {BOTH("__ior__"), model_update, 2, 2, NULL, true},
  {"dict.__getitem__", model_get_item, 2, 2},
  {"dict.get", model_get, 2, 3},
  {BOTH("__setitem__"), model_set_item, 3, 3},
  {BOTH("setdefault"), model_set_default, 2, 3},
  {BOTH("pop"), model_pop, 2, 3},
  {BOTH("__delitem__"), model_pop, 2, 2, NULL, true},
  {"dict.popitem", model_pop_item, 1, 1},
  {"collections:OrderedDict.popitem", model_pop_item, 1, 2, "last"},
  {"collections:OrderedDict.move_to_end", model_move, 2, 3, "last"},
  {BOTH("clear") " set.clear", model_clear, 1, 1},
  {BOTH("copy"), model_copy, 1, 1},
  {BOTH("__or__"), model_copy, 2, 2},
  {BOTH("fromkeys"), model_from_keys, 1, 2},
  {BOTH("keys") " " BOTH("values") " " BOTH("items"), model_view, 1, 1},
  {BOTH("__eq__"), model_equal, 2, 2, NULL, Py_EQ},
  {BOTH("__ne__"), model_equal, 2, 2, NULL, Py_NE},
  {"dict.__len__ set.__len__ frozenset.__len__ _collections_abc:dict_keys.__len__ "
   "_collections_abc:dict_values.__len__ _collections_abc:dict_items.__len__", model_length, 1, 1},
  {"dict.__contains__ set.__contains__ frozenset.__contains__ _collections_abc:dict_keys.__contains__", model_contains, 2, 2},
  {"collections:defaultdict.__init__", model_default_init, 1, 3, "*"},
  {"collections:defaultdict.__missing__", model_default_missing, 2, 2},
  {"types:SimpleNamespace.__init__", model_namespace_init, 1, 1, "*"},
  {"types:MappingProxyType", model_proxy, 1, 1},
  {PROXY("__getitem__") PROXY("__contains__") PROXY("__len__") PROXY("__iter__") PROXY("get")
   PROXY("keys") PROXY("values") PROXY("items") PROXY("copy"), model_proxy_method, 1, 3},
#undef PROXY
#undef BOTH
  {0},
};
// clang-format on
