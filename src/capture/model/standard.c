/* The C classes of the standard library that models are built from. */
#include "capture/cpython/internals.h"
#include "capture/model/attribute.h"
#include "capture/model/containers.h"
#include "capture/model/operators.h"
#include "capture/model/pure.h"
#include "capture/model/registry.h"

static Slot model_partial(Machine *machine, const Call *call) {
  Slot function = call->arguments[0];
  PyTypeObject *type = guard_type(machine, function);
  if (!type->tp_call || PyType_IsSubtype(type, (PyTypeObject *)call->callable.object))
    return call_unmodelled(machine, call);
  Slot partial = call_recorded(machine, call, STEP_BUILD, NO_SLOT);
  if (!partial.object) return NO_SLOT;
  field_note(machine, partial, layout.partial_function, function.ref);
  sequence_note(machine, field_adopt(machine, partial, layout.partial_arguments),
                call->arguments + 1, call->count - 1);
  Slot keywords = field_adopt(machine, partial, layout.partial_keywords);
  for (Py_ssize_t i = 0; i < call_keyword_count(call); i++)
    table_note(machine, keywords, slot_constant(PyTuple_GET_ITEM(call->names, i)),
               call->arguments[call->count + i]);
  return partial;
}

static int gather_keywords(Machine *machine, const Call *call, Slots *arguments, PyObject **names) {
  Slot stored = field_load(machine, call->arguments[0], layout.partial_keywords);
  Slot keywords = table_create(machine, &PyDict_Type);
  int status = keywords.object ? dict_merge(machine, keywords, stored, MERGE_STORE) : -1;
  for (Py_ssize_t i = 0; status == 0 && i < call_keyword_count(call); i++)
    status = table_store(machine, keywords, slot_constant(PyTuple_GET_ITEM(call->names, i)),
                         call->arguments[call->count + i]);
  if (status == 0) status = keywords_unpack(machine, keywords, arguments, names);
  slot_drop(keywords);
  return status;
}

static Slot model_partial_call(Machine *machine, const Call *call) {
  Slot partial = call->arguments[0];
  Slots arguments = {0};
  int status =
      sequence_gather(machine, field_load(machine, partial, layout.partial_arguments), &arguments);
  for (uint32_t i = 0; i < arguments.count; i++) {
    if (strcmp(Py_TYPE(arguments.items[i].object)->tp_name, "functools._PlaceholderType") != 0)
      continue;
    slots_release(&arguments);
    return call_unmodelled(machine, call);
  }
  for (Py_ssize_t i = 1; status == 0 && i < call->count; i++)
    status = slots_push(&arguments, call->arguments[i]);
  Call inner = {.count = arguments.count, .is_tail = call->is_tail};
  if (status == 0) status = gather_keywords(machine, call, &arguments, &inner.names);
  inner.arguments = arguments.items;
  Slot result =
      status < 0 ? NO_SLOT
                 : call_forward(machine, &inner,
                                field_load(machine, partial, layout.partial_function), NO_SLOT, 0);
  Py_XDECREF(inner.names);
  slots_release(&arguments);
  return result;
}

/* While a cache is probed this stands in for its function, so that a miss runs nothing. */
static PyObject *refusal;

static PyObject *refuse_miss(PyObject *self, PyObject *arguments, PyObject *keywords) {
  (void)self, (void)arguments, (void)keywords;
  PyErr_SetNone(PyExc_LookupError);
  return NULL;
}

static PyObject *native_probe(PyObject *const *operands, Py_ssize_t count, intptr_t has_names) {
  PyObject **field = field_at(operands[0], layout.cached_function), *function = *field;
  *field = refusal;
  PyObject *result = native_call(operands, count, has_names);
  *field = function;
  return result;
}

static bool keeps_results(PyObject *cache) {
  PyObject *information = PyObject_CallMethod(cache, "cache_info", NULL);
  PyObject *size = information ? PyObject_GetAttrString(information, "currsize") : NULL;
  bool keeps = size && PyObject_IsTrue(size) > 0;
  PyErr_Clear();
  Py_XDECREF(size);
  Py_XDECREF(information);
  return keeps;
}

/* Whether a lookup under this argument can be made before the segment runs, with no code run. */
static bool is_plain_key(Machine *machine, Slot *argument) {
  if (is_constant(argument->object) && value_pin(machine, *argument)) {
    argument->ref = 0;
    return true;
  }
  PyTypeObject *type = guard_type(machine, *argument);
  bool is_by_identity = type->tp_hash == PyBaseObject_Type.tp_hash || bridge_is_plain_type(type);
  return !slot_is_late(machine, *argument) &&
         (is_by_identity || type == &PyTuple_Type || type == &PyMethod_Type);
}

/* The call is left to CPython, and recorded as the hit that every later one will be. */
static Slot model_cached_call(Machine *machine, const Call *call) {
  Slots operands = {0};
  bool has_names = call_keyword_count(call) > 0, is_plain = true;
  for (Py_ssize_t i = 0; is_plain && i < call_total(call); i++) {
    Slot argument = call->arguments[i];
    is_plain = is_plain_key(machine, &argument) && slots_push(&operands, argument) == 0;
  }
  if (is_plain && has_names) is_plain = slots_push(&operands, slot_constant(call->names)) == 0;
  if (!is_plain) recorder_stop(machine, STOP_CALL, "a cached function is called on a new object");
  frames_reveal(machine);
  Slot result = PyErr_Occurred() ? NO_SLOT : call_natively(machine, call);
  if (result.object && keeps_results(call->arguments[0].object)) {
    Step step = {.kind = STEP_QUERY, .native = native_probe, .number = has_names};
    result.ref = record_listed(machine, step, operands.items, operands.count, result.object);
  } else {
    recorder_stop(machine, STOP_CALL, "a cached function keeps no result");
  }
  slots_release(&operands);
  return result;
}

static Slot model_dereference(Machine *machine, const Call *call) {
  return call_recorded(machine, call, STEP_QUERY, NO_SLOT);
}

static Slot model_static_call(Machine *machine, const Call *call) {
  return call_forward(machine, call,
                      field_load(machine, call->arguments[0], layout.static_function), NO_SLOT, 1);
}

/* The getters of `operator` keep their arguments to themselves, but tell them when pickled. */
enum { NOTE_ARGUMENTS = -3 };

static PyObject *native_arguments(PyObject *const *operands, Py_ssize_t count, intptr_t number) {
  (void)count, (void)number;
  PyObject *reduced = PyObject_CallMethodNoArgs(operands[0], NAME(__reduce__));
  bool is_plain = reduced && PyTuple_GET_ITEM(reduced, 0) == (PyObject *)Py_TYPE(operands[0]);
  PyObject *arguments =
      reduced ? Py_NewRef(is_plain ? PyTuple_GET_ITEM(reduced, 1) : Py_None) : NULL;
  Py_XDECREF(reduced);
  return arguments;
}

static Slot model_getter(Machine *machine, const Call *call) {
  Slot arguments = tuple_create(machine, call->arguments, call->count);
  Slot getter = arguments.object ? call_recorded(machine, call, STEP_BUILD, NO_SLOT) : NO_SLOT;
  if (getter.object) field_note(machine, getter, NOTE_ARGUMENTS, arguments.ref);
  slot_drop(arguments);
  return getter;
}

static Slot model_getter_call(Machine *machine, const Call *call) {
  Slot getter = call->arguments[0], operands[] = {NO_SLOT, call->arguments[1]};
  if (field_recall(machine, getter, NOTE_ARGUMENTS, &operands[0].ref)) {
    operands[0].object = native_arguments(&getter.object, 1, 0);
  } else {
    operands[0] = record_query(machine, native_arguments, &getter, 1, 0);
  }
  if (!operands[0].object) return NO_SLOT;
  Call applied = {.arguments = operands, .count = 2};
  Slot result = is_none(machine, operands[0])
                    ? call_unmodelled(machine, call)
                    : library_substitute(machine, &applied, _PyType_Name(Py_TYPE(getter.object)));
  slot_drop(operands[0]);
  return result;
}

/* A plain reference to an object from before changes nothing that a program can see. */
static Slot model_reference(Machine *machine, const Call *call) {
  bool is_referable = PyType_SUPPORTS_WEAKREFS(guard_type(machine, call->arguments[0]));
  if (!is_referable || slot_is_late(machine, call->arguments[0]))
    return call_unmodelled(machine, call);
  return call_recorded(machine, call, STEP_QUERY, NO_SLOT);
}

/* A context variable's value is noted on the variable, and the value before a `set` on its token.
 */
enum { NOTE_VALUE = -2, AS_AT_THE_START = -1 };

static PyObject *native_context_value(PyObject *const *operands, Py_ssize_t count,
                                      intptr_t number) {
  (void)number;
  PyObject *value = NULL;
  if (PyContextVar_Get(operands[0], count > 1 ? operands[1] : NULL, &value) < 0) return NULL;
  return value ? value : Py_NewRef(ABSENT);
}

static Ref recall_value(Machine *machine, Slot owner) {
  Ref ref;
  return field_recall(machine, owner, NOTE_VALUE, &ref) ? ref : AS_AT_THE_START;
}

static Slot model_context_get(Machine *machine, const Call *call) {
  Slot operands[] = {call->arguments[0], slot_constant(ABSENT)};
  Ref noted = recall_value(machine, operands[0]);
  if (noted != AS_AT_THE_START) return (Slot){call_natively(machine, call).object, noted};
  Slot value = record_query(machine, native_context_value, operands, call->count, 0);
  if (!value.object || !guard_same(machine, value, operands[1])) return value;
  slot_drop(value);
  return call->count > 1 ? slot_copy(call->arguments[1]) : call_natively(machine, call);
}

static Slot model_context_set(Machine *machine, const Call *call) {
  Slot variable = call->arguments[0];
  Ref before = recall_value(machine, variable);
  Slot token = call_recorded(machine, call, STEP_STORE, variable);
  if (!token.object) return NO_SLOT;
  field_note(machine, token, NOTE_VALUE, before);
  field_note(machine, variable, NOTE_VALUE, call->arguments[1].ref);
  return token;
}

static Slot model_context_reset(Machine *machine, const Call *call) {
  Slot variable = call->arguments[0], token = call->arguments[1];
  if (!slot_is_late(machine, token))
    return call_residual(machine, call, STOP_QUIET,
                         "a context variable is reset to an earlier value");
  if (slot_status(call_recorded(machine, call, STEP_STORE, variable)) < 0) return NO_SLOT;
  field_note(machine, variable, NOTE_VALUE, recall_value(machine, token));
  return slot_none();
}

/* For the callables that `stator._substitutes` has a function for, under the same name. */
static Slot model_substitute(Machine *machine, const Call *call) {
  PyObject *callable = call->callable.object;
  const char *name = PyType_Check(callable) ? _PyType_Name((PyTypeObject *)callable)
                                            : ((PyCFunctionObject *)callable)->m_ml->ml_name;
  return library_substitute(machine, call, name);
}

int standard_initialize(void) {
  static PyMethodDef definition = {"refusal", (PyCFunction)(void (*)(void))refuse_miss,
                                   METH_VARARGS | METH_KEYWORDS, NULL};
  refusal = PyCFunction_New(&definition, NULL);
  return refusal ? 0 : -1;
}

// clang-format off
const Model standard_models[] = {
  {"functools:partial", model_partial, 1, ANY_COUNT, "*"},
  {"functools:partial.__call__", model_partial_call, 1, ANY_COUNT, "*"},
  {"functools:_lru_cache_wrapper.__call__", model_cached_call, 1, ANY_COUNT, "*"},
  {"weakref:ref.__call__", model_dereference, 1, 1},
  {"staticmethod.__call__", model_static_call, 1, ANY_COUNT, "*"},
  {"weakref:ref", model_reference, 1, 1},
  {"operator:itemgetter operator:attrgetter operator:methodcaller", model_getter, 1, ANY_COUNT},
  {"operator:itemgetter.__call__ operator:attrgetter.__call__ operator:methodcaller.__call__", model_getter_call, 2, 2},
  {"contextvars:ContextVar.get", model_context_get, 1, 2},
  {"contextvars:ContextVar.set", model_context_set, 2, 2},
  {"contextvars:ContextVar.reset", model_context_reset, 2, 2},
  {"collections:_count_elements "
   "functools:reduce itertools:accumulate itertools:chain itertools:chain.from_iterable "
   "itertools:combinations itertools:compress itertools:count itertools:cycle itertools:dropwhile "
   "itertools:filterfalse itertools:islice itertools:pairwise itertools:permutations "
   "itertools:product itertools:repeat itertools:starmap itertools:takewhile "
   "itertools:zip_longest", model_substitute, 0, ANY_COUNT, "*"},
  {0},
};
// clang-format on
