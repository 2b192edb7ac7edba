/* Making instances, and asking what they are instances of. */
#include <stddef.h>

#include "capture/cpython/internals.h"
#include "capture/model/attribute.h"
#include "capture/model/containers.h"
#include "capture/model/iterator.h"
#include "capture/model/operators.h"
#include "capture/model/pure.h"
#include "capture/model/registry.h"

static Slot pin_class(Machine *machine, Slot class) {
  if (!PyType_Check(class.object)) return NO_SLOT;
  guard_value(machine, class);
  return slot_constant(class.object);
}

Slot construction_result(Machine *machine, Slot instance, Slot result) {
  if (!result.object) return NO_SLOT;
  bool is_right = is_none(machine, result);
  if (!is_right)
    PyErr_Format(PyExc_TypeError, "__init__() should return None, not '%.200s'",
                 Py_TYPE(result.object)->tp_name);
  slot_drop(result);
  return is_right ? slot_copy(instance) : NO_SLOT;
}

/* `call` is that of the class, whose place as the first argument the instance takes. */
static Slot initialize(Machine *machine, const Call *call, Slot instance) {
  Slot method = type_lookup(machine, Py_TYPE(instance.object), NAME(__init__));
  PyTypeObject *kind = guard_type(machine, method);
  Call inner = *call;
  inner.is_tail = call->is_tail && kind == &PyFunction_Type;
  bool takes_self = kind->tp_flags & Py_TPFLAGS_METHOD_DESCRIPTOR;
  Slot callable = takes_self ? slot_copy(method)
                             : descriptor_bind(machine, method, instance, Py_TYPE(instance.object));
  Slot result = callable.object
                    ? call_forward(machine, &inner, callable, takes_self ? instance : NO_SLOT, 1)
                    : NO_SLOT;
  slot_drop(callable);
  if (!machine->entering) return construction_result(machine, instance, result);
  machine->entering->slots[FRAME_INSTANCE] = slot_copy(instance);
  return result;
}

static Slot model_construct(Machine *machine, const Call *call) {
  Slot class = slot_constant(call->arguments[0].object);
  guard_value(machine, call->arguments[0]);
  PyTypeObject *type = (PyTypeObject *)class.object;
  Call whole = {class, call->arguments + 1, call->count - 1, call->names, false, 0};
  Slot allocator = type_lookup(machine, type, NAME(__new__));
  if (!allocator.object || !type->tp_new) return call_natively(machine, call);
  if (guard_type(machine, allocator) == &PyCFunction_Type && !registry_find(allocator.object) &&
      !is_exception_allocator(allocator.object)) {
    if (Py_IS_TYPE(type, &PyType_Type))
      return is_value_type(type) ? call_pure(machine, &whole) : call_unmodelled(machine, &whole);
    recorder_stop(machine, STOP_CALL, "call of %s", type->tp_name);
    return call_natively(machine, call);
  }
  Slot callable = descriptor_bind(machine, allocator, NO_SLOT, type);
  Slot instance = callable.object ? call_forward(machine, &whole, callable, class, 0) : NO_SLOT;
  slot_drop(callable);
  if (!instance.object || !guard_subtype(machine, guard_type(machine, instance), type))
    return instance;
  Slot result = initialize(machine, call, instance);
  slot_drop(instance);
  return result;
}

bool is_exception_allocator(PyObject *callable) {
  PyObject *self = PyCFunction_Check(callable) ? PyCFunction_GET_SELF(callable) : NULL;
  return self && PyExceptionClass_Check(self) &&
         ((PyTypeObject *)self)->tp_new == ((PyTypeObject *)PyExc_BaseException)->tp_new &&
         _PyType_Lookup((PyTypeObject *)self, NAME(__new__)) == callable;
}

/* A replay would skip the finalizer of an instance that does not outlive its segment. */
static bool may_allocate(Machine *machine, const Call *call) {
  Slot class = call->count ? pin_class(machine, call->arguments[0]) : NO_SLOT;
  if (!class.object) return false;
  type_lookup(machine, (PyTypeObject *)class.object, NAME(__init__));
  return !type_lookup(machine, (PyTypeObject *)class.object, NAME(__del__)).object;
}

static void note_exception(Machine *machine, Slot exception, const Call *call) {
  /* Some classes copy an argument to a field, which is taken for a constant if it is None. */
  for (Py_ssize_t i = 1; i < call_total(call); i++) guard_type(machine, call->arguments[i]);
  sequence_note(machine, field_adopt(machine, exception, offsetof(PyBaseExceptionObject, args)),
                call->arguments + 1, call->count - 1);
}

/* For each `__new__` that gives an empty object, whatever its arguments. */
Slot model_allocate(Machine *machine, const Call *call) {
  if (!may_allocate(machine, call))
    return call_residual(machine, call, STOP_OBJECT, "an object with a finalizer is made");
  Slot instance = call_recorded(machine, call, STEP_BUILD, NO_SLOT);
  if (instance.object && PyList_Check(instance.object)) sequence_note(machine, instance, NULL, 0);
  if (instance.object && PyExceptionInstance_Check(instance.object))
    note_exception(machine, instance, call);
  return instance;
}

Slot model_exception_init(Machine *machine, const Call *call) {
  Slot exception = call->arguments[0];
  if (!slot_is_late(machine, exception)) return call_unmodelled(machine, call);
  if (slot_status(call_recorded(machine, call, STEP_STORE, exception)) < 0) return NO_SLOT;
  note_exception(machine, exception, call);
  if (PyErr_GivenExceptionMatches(exception.object, PyExc_StopIteration) && call->count > 1)
    field_note(machine, exception, offsetof(PyStopIterationObject, value), call->arguments[1].ref);
  return slot_none();
}

static Slot model_tuple_new(Machine *machine, const Call *call) {
  if (!may_allocate(machine, call)) return call_unmodelled(machine, call);
  Slots items = {0};
  int status = call->count > 1 ? iterable_drain(machine, call->arguments[1], &items) : 0;
  Slot arguments[] = {call->arguments[0],
                      status < 0 ? NO_SLOT : tuple_create(machine, items.items, items.count)};
  Slot result = arguments[1];
  if (result.object && arguments[0].object != (PyObject *)&PyTuple_Type) {
    result = call_recorded(machine,
                           &(Call){.callable = call->callable, .arguments = arguments, .count = 2},
                           STEP_BUILD, NO_SLOT);
    sequence_note(machine, result, items.items, items.count);
    slot_drop(arguments[1]);
  }
  slots_release(&items);
  return result;
}

/* It only checks its arguments, by their number and the class's methods. */
static Slot model_object_init(Machine *machine, const Call *call) {
  type_lookup(machine, Py_TYPE(call->arguments[0].object), NAME(__new__));
  type_lookup(machine, Py_TYPE(call->arguments[0].object), NAME(__init__));
  return call_natively(machine, call);
}

static Slot model_type(Machine *machine, const Call *call) {
  return slot_copy(slot_of_type(guard_type(machine, call->arguments[0])));
}

static Slot model_super(Machine *machine, const Call *call) {
  Slot class = pin_class(machine, call->arguments[0]), self = call->arguments[1];
  if (!class.object) return call_unmodelled(machine, call);
  PyTypeObject *base = (PyTypeObject *)class.object, *type = guard_type(machine, self);
  bool is_on_class =
      pin_class(machine, self).object && guard_subtype(machine, (PyTypeObject *)self.object, base);
  if (!is_on_class && !guard_subtype(machine, type, base)) return call_unmodelled(machine, call);
  Slot super = call_recorded(machine, call, STEP_BUILD, NO_SLOT);
  if (!super.object) return NO_SLOT;
  field_note(machine, super, layout.super_class, 0);
  field_note(machine, super, layout.super_self_class, 0);
  field_note(machine, super, layout.super_self, self.ref);
  return super;
}

/* An object may claim another class through `__class__`. */
static Slot claimed_class(Machine *machine, Slot subject) {
  Slot claimed;
  if (attribute_find(machine, subject, NAME(__class__), &claimed) <= 0) return NO_SLOT;
  guard_type(machine, claimed);
  if (!pin_class(machine, claimed).object || claimed.object == (PyObject *)Py_TYPE(subject.object))
    Py_CLEAR(claimed.object);
  return slot_constant(claimed.object);
}

static int derives_from(Machine *machine, Slot subject, PyTypeObject *class) {
  if (guard_subtype(machine, guard_type(machine, subject), class)) return 1;
  Slot claimed = claimed_class(machine, subject);
  int answer = claimed.object     ? guard_subtype(machine, (PyTypeObject *)claimed.object, class)
               : PyErr_Occurred() ? -1
                                  : 0;
  slot_drop(claimed);
  return answer;
}

static Slot model_instance_check(Machine *machine, const Call *call) {
  return slot_boolean(derives_from(machine, call->arguments[1],
                                   (PyTypeObject *)pin_class(machine, call->arguments[0]).object));
}

static Slot model_subclass_check(Machine *machine, const Call *call) {
  Slot class = pin_class(machine, call->arguments[0]),
       derived = pin_class(machine, call->arguments[1]);
  if (!derived.object) return call_unmodelled(machine, call);
  return slot_boolean(
      guard_subtype(machine, (PyTypeObject *)derived.object, (PyTypeObject *)class.object));
}

/* A class may be registered with an abstract one at any time, so each call asks again. */
static int ask_abstract_class(Machine *machine, Slot class, Slot derived) {
  frames_reveal(machine);
  Slot answer = record_query(machine, native_call,
                             (Slot[]){slot_constant(layout.abstract_check), class, derived}, 3, 0);
  if (!answer.object) {
    recorder_abandon(machine);
    return -1;
  }
  guard_value(machine, answer);
  slot_drop(answer);
  return answer.object == Py_True;
}

static Slot model_abstract_check(Machine *machine, const Call *call) {
  Slot class = pin_class(machine, call->arguments[0]), subject = call->arguments[1];
  bool is_about_instance = call->detail;
  if (!class.object || (!is_about_instance && !pin_class(machine, subject).object))
    return call_unmodelled(machine, call);
  if (!is_about_instance)
    return slot_boolean(ask_abstract_class(machine, class, slot_constant(subject.object)));
  Slot check = type_lookup(machine, Py_TYPE(class.object), NAME(__subclasscheck__));
  if (!PyFunction_Check(check.object) ||
      PyUnicode_CompareWithASCIIString(((PyFunctionObject *)check.object)->func_qualname,
                                       "ABCMeta.__subclasscheck__"))
    return call_unmodelled(machine, call);
  int answer = ask_abstract_class(machine, class, slot_of_type(guard_type(machine, subject)));
  Slot claimed = answer == 0 ? claimed_class(machine, subject) : NO_SLOT;
  if (claimed.object) answer = ask_abstract_class(machine, class, claimed);
  slot_drop(claimed);
  return PyErr_Occurred() ? NO_SLOT : slot_boolean(answer);
}

static int check_against(Machine *machine, Slot subject, Slot class, PyObject *hook);

static int check_against_each(Machine *machine, Slot subject, Slot classes, PyObject *hook) {
  if (!classes.object || Py_EnterRecursiveCall(" in a check of classes")) {
    slot_drop(classes);
    return -1;
  }
  int answer = 0;
  for (Py_ssize_t i = 0; answer == 0 && i < sequence_length(machine, classes); i++)
    answer = check_against(machine, subject, sequence_item(machine, classes, i), hook);
  Py_LeaveRecursiveCall();
  slot_drop(classes);
  return answer;
}

static int check_against(Machine *machine, Slot subject, Slot class, PyObject *hook) {
  PyTypeObject *kind = guard_type(machine, class);
  if (hook == NAME(__instancecheck__) &&
      pin_class(machine, class).object == (PyObject *)guard_type(machine, subject))
    return 1;
  if (PyTuple_Check(class.object))
    return check_against_each(machine, subject, slot_copy(class), hook);
  if (kind == layout.union_type)
    return check_against_each(machine, subject, attribute_load(machine, class, NAME(__args__)),
                              hook);
  Slot method = type_lookup(machine, kind, hook);
  if (!method.object || !machine->recording)
    return (hook == NAME(__instancecheck__) ? PyObject_IsInstance
                                            : PyObject_IsSubclass)(subject.object, class.object);
  return truth_of_result(machine, call_special(machine, method, (Slot[]){class, subject}, 2));
}

int is_instance(Machine *machine, Slot subject, Slot class) {
  return check_against(machine, subject, class, NAME(__instancecheck__));
}

static Slot model_is_instance(Machine *machine, const Call *call) {
  return slot_boolean(
      check_against(machine, call->arguments[0], call->arguments[1],
                    call->detail ? NAME(__instancecheck__) : NAME(__subclasscheck__)));
}

static bool inherits_from_object(Machine *machine, PyTypeObject *type, PyObject *name) {
  Slot found = type_lookup(machine, type, name);
  if (found.object != _PyType_Lookup(&PyBaseObject_Type, name)) return false;
  if (found.object) guard_value(machine, found);
  return true;
}

/* Copying a plain instance, as `transformers` does to a configuration in the middle of a call. */
static Slot model_reduce(Machine *machine, const Call *call) {
  PyTypeObject *type = Py_TYPE(call->arguments[0].object), *base = type;
  while (base->tp_flags & Py_TPFLAGS_HEAPTYPE && !(base->tp_flags & Py_TPFLAGS_IMMUTABLETYPE))
    base = base->tp_base;
  PyObject *const hooks[] = {NAME(__reduce__), NAME(__getnewargs__), NAME(__getnewargs_ex__)};
  bool is_plain = base == &PyBaseObject_Type && type_has_instance_dict(type) &&
                  type->tp_basicsize <= (Py_ssize_t)(sizeof(PyObject) + sizeof(void *)) &&
                  PyLong_CheckExact(call->arguments[1].object) &&
                  value_argument(machine, call->arguments[1]) >= 2;
  if (PyErr_Occurred()) return NO_SLOT;
  for (size_t i = 0; i < COUNT_OF(hooks); i++)
    is_plain = is_plain && inherits_from_object(machine, type, hooks[i]);
  if (!is_plain) return call_unmodelled(machine, call);
  return library_substitute(machine, call,
                            inherits_from_object(machine, type, NAME(__getstate__))
                                ? "reduce_to_dict"
                                : "reduce_to_state");
}

static Slot model_method(Machine *machine, const Call *call) {
  if (!guard_type(machine, call->arguments[0])->tp_call || is_none(machine, call->arguments[1]))
    return call_unmodelled(machine, call);
  return method_create(machine, call->arguments[0], call->arguments[1]);
}

static Slot model_descriptor_get(Machine *machine, const Call *call) {
  Slot instance = is_none(machine, call->arguments[1]) ? NO_SLOT : call->arguments[1];
  Slot class = call->count > 2 ? pin_class(machine, call->arguments[2]) : NO_SLOT;
  bool is_own = Py_TYPE(call->arguments[0].object) == PyDescr_TYPE(call->callable.object);
  if (!is_own || (!instance.object && !class.object)) return call_unmodelled(machine, call);
  return descriptor_bind(machine, call->arguments[0], instance,
                         class.object ? (PyTypeObject *)class.object : Py_TYPE(instance.object));
}

// clang-format off
const Model class_models[] = {
  {"type.__call__", model_construct, 1, ANY_COUNT, "*"},
  {"object.__new__ list.__new__ dict.__new__ set.__new__ collections:OrderedDict.__new__ "
   "collections:defaultdict.__new__ types:SimpleNamespace.__new__", model_allocate, 1, ANY_COUNT, "*"},
  {"tuple.__new__", model_tuple_new, 1, 2},
  {"object.__init__", model_object_init, 1, ANY_COUNT, "*"},
  {"object.__reduce_ex__", model_reduce, 2, 2},
  {"type", model_type, 1, 1},
  {"super", model_super, 2, 2},
  {"types:MethodType", model_method, 2, 2},
  {"types:FunctionType.__get__ property.__get__ classmethod.__get__ staticmethod.__get__ "
   "types:MemberDescriptorType.__get__ types:GetSetDescriptorType.__get__", model_descriptor_get, 2, 3},
  {"isinstance", model_is_instance, 2, 2, NULL, true},
  {"issubclass", model_is_instance, 2, 2, NULL, false},
  {"type.__instancecheck__", model_instance_check, 2, 2},
  {"type.__subclasscheck__", model_subclass_check, 2, 2},
  {"_abc:_abc_instancecheck", model_abstract_check, 2, 2, NULL, true},
  {"_abc:_abc_subclasscheck", model_abstract_check, 2, 2, NULL, false},
  {0},
};
// clang-format on
