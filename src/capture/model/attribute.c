/* The lookup rules of objects, classes, modules and `super`. A search that finds nothing, having
 * run none of the program's code, is empty with no exception, since most are never seen. */
#include "capture/model/attribute.h"

#include <stddef.h>

#include "capture/cpython/internals.h"
#include "capture/model/containers.h"
#include "capture/model/pure.h"
#include "capture/model/registry.h"

/* Among the notes on an object's fields, which have offsets as keys. */
enum { NOTE_INSTANCE_DICT = -1 };

static bool is_mutable_class(PyTypeObject *type) {
  return (type->tp_flags & Py_TPFLAGS_HEAPTYPE) && !(type->tp_flags & Py_TPFLAGS_IMMUTABLETYPE);
}

Slot type_lookup(Machine *machine, PyTypeObject *type, PyObject *name) {
  Slot found = slot_constant(_PyType_Lookup(type, name));
  if (!machine->recording || !is_mutable_class(type)) return found;
  PyObject *writes = machine->recorder->class_writes;
  PyObject *write = writes ? PyDict_GetItem(writes, name) : NULL;
  if (write && PyTuple_GET_ITEM(write, 0) == (PyObject *)type) {
    found.ref = (Ref)PyLong_AsLong(PyTuple_GET_ITEM(write, 1));
  } else if (write && PyType_IsSubtype(type, (PyTypeObject *)PyTuple_GET_ITEM(write, 0))) {
    recorder_stop(machine, STOP_QUIET, "%U is inherited from a class that was just written", name);
  } else {
    Step step = {.kind = found.object ? STEP_TYPE_ATTRIBUTE : STEP_NO_TYPE_ATTRIBUTE,
                 .object = name};
    step.a = record_operand(machine, slot_of_type(type));
    Ref ref = record_step(machine, step, found.object);
    if (found.object) found.ref = ref;
  }
  return found;
}

/* The C function behind a special method, or NULL if that is written in Python. */
static void *wrapped_slot(Machine *machine, Slot method) {
  if (guard_type(machine, method) != &PyWrapperDescr_Type) return NULL;
  guard_value(machine, method);
  return ((PyWrapperDescrObject *)method.object)->d_wrapped;
}

bool type_has_dynamic_attributes(Machine *machine, Slot value) {
  PyTypeObject *type = guard_type(machine, value);
  return type_lookup(machine, type, NAME(__getattr__)).object ||
         wrapped_slot(machine, type_lookup(machine, type, NAME(__getattribute__))) !=
             (void *)PyObject_GenericGetAttr;
}

static PyObject *native_part(PyObject *const *operands, Py_ssize_t count, intptr_t offset) {
  (void)count;
  return offset == NOTE_INSTANCE_DICT ? PyObject_GenericGetDict(operands[0], NULL)
                                      : Py_NewRef(*field_at(operands[0], offset));
}

/* The part is noted as a change to its owner, so that a replay fills it if it builds the owner. */
Slot field_adopt(Machine *machine, Slot owner, Py_ssize_t offset) {
  Slot part = record_store(machine, owner, native_part, &owner, 1, offset);
  field_note(machine, owner, offset, part.ref);
  slot_drop(part);
  return part;
}

Slot instance_dict(Machine *machine, Slot owner) {
  Slot dict = slot_constant(instance_own_dict(owner.object));
  if (!dict.object) return slot_constant(PyErr_NoMemory());
  if (!slot_is_late(machine, owner)) {
    dict.ref = record_step(machine,
                           (Step){.kind = STEP_INSTANCE_DICT, .a = record_identity(machine, owner)},
                           dict.object);
  } else if (!field_recall(machine, owner, NOTE_INSTANCE_DICT, &dict.ref)) {
    dict = field_adopt(machine, owner, NOTE_INSTANCE_DICT);
  }
  return dict;
}

/* Borrowed. Most tensors have no `__dict__`, and looking must not give each of them one. */
static Slot find_own(Machine *machine, Slot owner, PyObject *name) {
  if (!type_has_instance_dict(Py_TYPE(owner.object))) return NO_SLOT;
  if (bridge_is_plain_type(Py_TYPE(owner.object)) && !instance_has_own(owner.object, NULL)) {
    if (!slot_is_late(machine, owner))
      record_step(machine,
                  (Step){.kind = STEP_NO_OWN_ATTRIBUTE,
                         .a = record_identity(machine, owner),
                         .object = name},
                  NULL);
    return NO_SLOT;
  }
  Slot dict = instance_dict(machine, owner);
  return dict.object ? dict_find(machine, dict, slot_constant(name)) : NO_SLOT;
}

/* Whether the class's attribute is read before the instance's own. */
static bool takes_precedence(Machine *machine, Slot descriptor) {
  return descriptor.object && descriptor_is_data(machine, descriptor) &&
         type_lookup(machine, Py_TYPE(descriptor.object), NAME(__get__)).object;
}

static Slot search_object(Machine *machine, Slot owner, PyObject *name) {
  PyTypeObject *type = Py_TYPE(owner.object);
  Slot descriptor = type_lookup(machine, type, name);
  if (!takes_precedence(machine, descriptor)) {
    Slot own = find_own(machine, owner, name);
    if (own.object || !descriptor.object || PyErr_Occurred()) return slot_copy(own);
  }
  return descriptor_bind(machine, descriptor, owner, type);
}

static Slot search_class(Machine *machine, Slot class, PyObject *name) {
  guard_value(machine, class);
  class.ref = 0;
  PyTypeObject *metaclass = Py_TYPE(class.object);
  Slot descriptor = type_lookup(machine, metaclass, name);
  if (!takes_precedence(machine, descriptor)) {
    Slot own = type_lookup(machine, (PyTypeObject *)class.object, name);
    if (own.object) return descriptor_bind(machine, own, NO_SLOT, (PyTypeObject *)class.object);
  }
  return descriptor.object ? descriptor_bind(machine, descriptor, class, metaclass) : NO_SLOT;
}

/* Whether a search came to nothing. If so, clears its AttributeError. */
static bool is_missing(Slot found) {
  if (found.object || (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_AttributeError)))
    return false;
  PyErr_Clear();
  return true;
}

static Slot search_module(Machine *machine, Slot module, PyObject *name) {
  Slot found = search_object(machine, module, name);
  if (!is_missing(found)) return found;
  Slot fallback = find_own(machine, module, NAME(__getattr__));
  return fallback.object ? call_slots(machine, fallback, &(Slot){name, 0}, 1) : NO_SLOT;
}

static Slot search_method(Machine *machine, Slot method, PyObject *name) {
  Slot descriptor = type_lookup(machine, &PyMethod_Type, name);
  if (descriptor.object) return descriptor_bind(machine, descriptor, method, &PyMethod_Type);
  Slot found = NO_SLOT;
  attribute_find(machine, field_load(machine, method, offsetof(PyMethodObject, im_func)), name,
                 &found);
  return found;
}

/* The operands are the class to search, the class after which to begin, and the name. */
static PyObject *native_inherited(PyObject *const *operands, Py_ssize_t count, intptr_t number) {
  (void)count, (void)number;
  PyObject *order = ((PyTypeObject *)operands[0])->tp_mro;
  bool has_begun = false;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(order); i++) {
    PyObject *base = PyTuple_GET_ITEM(order, i);
    PyObject *found =
        has_begun ? PyDict_GetItem(type_own_dict((PyTypeObject *)base), operands[2]) : NULL;
    if (found) return Py_NewRef(found);
    has_begun |= base == operands[1];
  }
  return Py_NewRef(ABSENT);
}

static Slot search_super(Machine *machine, Slot super, PyObject *name) {
  Slot self = field_load(machine, super, layout.super_self);
  if (!self.object || PyUnicode_Compare(name, NAME(__class__)) == 0)
    return search_object(machine, super, name);
  Slot operands[] = {field_load(machine, super, layout.super_self_class),
                     field_load(machine, super, layout.super_class), slot_constant(name)};
  guard_value(machine, operands[0]);
  guard_value(machine, operands[1]);
  operands[0].ref = operands[1].ref = 0;
  if (machine->recording && machine->recorder->class_writes &&
      PyDict_GetItem(machine->recorder->class_writes, name))
    recorder_stop(machine, STOP_QUIET, "%U is inherited from a class that was just written", name);
  Slot found = record_query(machine, native_inherited, operands, 3, 0);
  if (!found.object) return NO_SLOT;
  guard_type(machine, self);
  Slot result =
      guard_same(machine, found, slot_constant(ABSENT))
          ? search_object(machine, super, name)
          : descriptor_bind(machine, found, self.object == operands[0].object ? NO_SLOT : self,
                            (PyTypeObject *)operands[0].object);
  slot_drop(found);
  return result;
}

static PyObject *native_find(PyObject *const *operands, Py_ssize_t count, intptr_t number) {
  (void)count, (void)number;
  Slot found = slot_constant(layout.thread_local_type->tp_getattro(operands[0], operands[1]));
  return is_missing(found) ? Py_NewRef(ABSENT) : found.object;
}

/* A write to a thread-local object ends the segment, so a read can be made at its start. */
static Slot search_thread_local(Machine *machine, Slot owner, PyObject *name) {
  Slot descriptor = type_lookup(machine, Py_TYPE(owner.object), name);
  if ((descriptor.object && guard_type(machine, descriptor)->tp_descr_get) ||
      PyUnicode_Compare(name, NAME(__dict__)) == 0)
    recorder_stop(machine, STOP_OBJECT, "%U of a thread-local object is computed", name);
  Slot found = record_query(machine, native_find, (Slot[]){owner, slot_constant(name)}, 2, 0);
  if (found.object && guard_same(machine, found, slot_constant(ABSENT))) Py_CLEAR(found.object);
  return found;
}

static Slot search_by_slot(Machine *machine, void *slot, Slot owner, PyObject *name) {
  if (slot == (void *)PyObject_GenericGetAttr) return search_object(machine, owner, name);
  if (slot == (void *)PyType_Type.tp_getattro) return search_class(machine, owner, name);
  if (slot == (void *)PyModule_Type.tp_getattro) return search_module(machine, owner, name);
  if (slot == (void *)PySuper_Type.tp_getattro) return search_super(machine, owner, name);
  if (slot == (void *)PyMethod_Type.tp_getattro) return search_method(machine, owner, name);
  if (slot == (void *)layout.thread_local_type->tp_getattro)
    return search_thread_local(machine, owner, name);
  if (!is_constant(owner.object) || !value_pin(machine, owner))
    recorder_stop(machine, STOP_OBJECT, "%U of a %s is read", name, Py_TYPE(owner.object)->tp_name);
  return value_adopt(machine, ((getattrofunc)slot)(owner.object, name));
}

static Slot search(Machine *machine, Slot owner, PyObject *name) {
  PyTypeObject *type = guard_type(machine, owner);
  if (!machine->recording) return slot_constant(PyObject_GetAttr(owner.object, name));
  bridge_look_up_operator(owner.object, name);
  Slot operands[] = {owner, slot_constant(name)};
  Slot getter = type_lookup(machine, type, NAME(__getattribute__));
  if (!getter.object) return NO_SLOT;
  void *slot = wrapped_slot(machine, getter);
  Slot found = slot ? search_by_slot(machine, slot, owner, name)
                    : call_special(machine, getter, operands, 2);
  if (found.object || (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_AttributeError)))
    return found;
  PyObject *error = exception_take();
  Slot fallback = type_lookup(machine, type, NAME(__getattr__));
  exception_restore(error);
  if (!fallback.object) return NO_SLOT;
  PyErr_Clear();
  return call_special(machine, fallback, operands, 2);
}

static Slot require(Slot found, Slot owner, PyObject *name) {
  if (found.object || PyErr_Occurred()) return found;
  PyObject *subject = owner.object, *message;
  if (PyType_Check(subject)) {
    message = PyUnicode_FromFormat("type object '%s' has no attribute '%U'",
                                   ((PyTypeObject *)subject)->tp_name, name);
  } else if (PyModule_Check(subject) && PyModule_GetName(subject)) {
    message =
        PyUnicode_FromFormat("module '%s' has no attribute '%U'", PyModule_GetName(subject), name);
  } else {
    PyErr_Clear();
    message =
        PyUnicode_FromFormat("'%s' object has no attribute '%U'", Py_TYPE(subject)->tp_name, name);
  }
  PyObject *error = message ? PyObject_CallOneArg(PyExc_AttributeError, message) : NULL;
  if (error && PyObject_SetAttrString(error, "name", name) == 0 &&
      PyObject_SetAttrString(error, "obj", subject) == 0)
    PyErr_SetObject(PyExc_AttributeError, error);
  Py_XDECREF(error);
  Py_XDECREF(message);
  return NO_SLOT;
}

Slot attribute_load(Machine *machine, Slot owner, PyObject *name) {
  return require(search(machine, owner, name), owner, name);
}

int attribute_find(Machine *machine, Slot owner, PyObject *name, Slot *value) {
  *value = search(machine, owner, name);
  return value->object ? 1 : is_missing(*value) ? 0 : -1;
}

Slot attribute_getter(Machine *machine, Slot owner, PyObject *name) {
  PyObject *found = machine->recording ? _PyType_Lookup(Py_TYPE(owner.object), name) : NULL;
  if (!found || !Py_IS_TYPE(found, &PyProperty_Type) || type_has_dynamic_attributes(machine, owner))
    return NO_SLOT;
  Slot property = type_lookup(machine, Py_TYPE(owner.object), name);
  guard_type(machine, property);
  return field_load(machine, property, layout.property_getter);
}

static int store_in_object(Machine *machine, Slot owner, PyObject *name, Slot value) {
  PyTypeObject *type = Py_TYPE(owner.object);
  Slot descriptor = type_lookup(machine, type, name);
  if (descriptor.object && descriptor_is_data(machine, descriptor))
    return descriptor_store(machine, descriptor, owner, value);
  if (type_has_instance_dict(type)) {
    Slot dict = instance_dict(machine, owner);
    if (!dict.object) return -1;
    /* That another tensor lacks the attribute is guarded without a register for its dict. */
    Ref tensor = bridge_is_plain_type(type) ? record_identity(machine, owner) : 0;
    if (tensor) fact_of(machine, tensor)->flags |= FACT_UNIQUE;
    if (value.object) return table_store(machine, dict, slot_constant(name), value);
    int deleted = table_delete(machine, dict, slot_constant(name));
    if (deleted != 0) return deleted < 0 ? -1 : 0;
  }
  return PyObject_GenericSetAttr(owner.object, name, value.object);
}

static PyObject *native_store_in_class(PyObject *const *operands, Py_ssize_t count,
                                       intptr_t number) {
  (void)count, (void)number;
  return PyType_Type.tp_setattro(operands[0], operands[1], operands[2]) < 0 ? NULL
                                                                            : Py_NewRef(Py_None);
}

static void note_class_write(Machine *machine, PyObject *class, PyObject *name, Slot value) {
  Recorder *recorder = machine->recorder;
  if (!recorder->class_writes) recorder->class_writes = PyDict_New();
  PyObject *write = recorder->class_writes ? Py_BuildValue("Oi", class, value.ref) : NULL;
  if (!write || PyDict_SetItem(recorder->class_writes, name, write) < 0) {
    PyErr_Clear();
    recorder_abandon(machine);
  }
  Py_XDECREF(write);
}

static int store_in_class(Machine *machine, Slot class, PyObject *name, Slot value) {
  guard_value(machine, class);
  PyObject *writes = machine->recording ? machine->recorder->class_writes : NULL;
  PyObject *earlier = writes ? PyDict_GetItem(writes, name) : NULL;
  bool is_special = PyUnicode_GET_LENGTH(name) > 1 && PyUnicode_READ_CHAR(name, 0) == '_' &&
                    PyUnicode_READ_CHAR(name, 1) == '_';
  if (is_special || !value.object || type_lookup(machine, Py_TYPE(class.object), name).object ||
      (earlier && PyTuple_GET_ITEM(earlier, 0) != class.object))
    recorder_stop(machine, STOP_MUTATION, "%U of the class %s is changed", name,
                  ((PyTypeObject *)class.object)->tp_name);
  int status = slot_status(record_store(machine, class, native_store_in_class,
                                        (Slot[]){class, slot_constant(name), value}, 3, 0));
  if (status == 0 && machine->recording) note_class_write(machine, class.object, name, value);
  return status;
}

static int store_by_slot(Machine *machine, void *slot, Slot owner, PyObject *name, Slot value) {
  if (slot == (void *)PyObject_GenericSetAttr) return store_in_object(machine, owner, name, value);
  if (slot == (void *)PyType_Type.tp_setattro) return store_in_class(machine, owner, name, value);
  recorder_stop(machine, STOP_MUTATION, "%U of a %s is changed", name,
                Py_TYPE(owner.object)->tp_name);
  return ((setattrofunc)slot)(owner.object, name, value.object);
}

int attribute_store(Machine *machine, Slot owner, PyObject *name, Slot value) {
  PyTypeObject *type = guard_type(machine, owner);
  Slot setter =
      machine->recording
          ? type_lookup(machine, type, value.object ? NAME(__setattr__) : NAME(__delattr__))
          : NO_SLOT;
  if (!setter.object) return PyObject_SetAttr(owner.object, name, value.object);
  void *slot = wrapped_slot(machine, setter);
  if (slot) return store_by_slot(machine, slot, owner, name, value);
  return slot_status(call_special(machine, setter, (Slot[]){owner, slot_constant(name), value},
                                  value.object ? 3 : 2));
}

/* In all that follow, the second argument is a name. */
static PyObject *pin_name(Machine *machine, const Call *call) {
  Slot name = call->arguments[1];
  return PyUnicode_CheckExact(name.object) && value_pin(machine, name) ? name.object : NULL;
}

Slot model_generic_load(Machine *machine, const Call *call) {
  PyObject *name = call->count == 2 && !call->names ? pin_name(machine, call) : NULL;
  if (!name) return call_unmodelled(machine, call);
  void *slot = ((PyWrapperDescrObject *)call->callable.object)->d_wrapped;
  return require(search_by_slot(machine, slot, call->arguments[0], name), call->arguments[0], name);
}

static Slot model_slot_store(Machine *machine, const Call *call) {
  PyObject *name = pin_name(machine, call);
  void *slot = ((PyWrapperDescrObject *)call->callable.object)->d_wrapped;
  if (!name || (PyType_Check(call->arguments[0].object) && slot == (void *)PyObject_GenericSetAttr))
    return call_unmodelled(machine, call);
  return slot_none_unless(store_by_slot(machine, slot, call->arguments[0], name,
                                        call->count > 2 ? call->arguments[2] : NO_SLOT));
}

static Slot model_getattr(Machine *machine, const Call *call) {
  PyObject *name = pin_name(machine, call);
  if (!name) return call_unmodelled(machine, call);
  if (call->count == 2) return attribute_load(machine, call->arguments[0], name);
  Slot value;
  return attribute_find(machine, call->arguments[0], name, &value) == 0
             ? slot_copy(call->arguments[2])
             : value;
}

static Slot model_hasattr(Machine *machine, const Call *call) {
  PyObject *name = pin_name(machine, call);
  if (!name) return call_unmodelled(machine, call);
  Slot value;
  int found = attribute_find(machine, call->arguments[0], name, &value);
  slot_drop(value);
  return slot_boolean(found);
}

static Slot model_setattr(Machine *machine, const Call *call) {
  PyObject *name = pin_name(machine, call);
  if (!name) return call_unmodelled(machine, call);
  return slot_none_unless(attribute_store(machine, call->arguments[0], name,
                                          call->count > 2 ? call->arguments[2] : NO_SLOT));
}

static Slot model_vars(Machine *machine, const Call *call) {
  Slot dict;
  return attribute_find(machine, call->arguments[0], NAME(__dict__), &dict) == 0
             ? call_unmodelled(machine, call)
             : dict;
}

const Model attribute_models[] = {
    {"getattr", model_getattr, 2, 3},
    {"hasattr", model_hasattr, 2, 2},
    {"setattr", model_setattr, 3, 3},
    {"delattr", model_setattr, 2, 2},
    {"vars", model_vars, 1, 1},
    {"type.__getattribute__ types:ModuleType.__getattribute__", model_generic_load, 2, 2},
    {"object.__setattr__ type.__setattr__ types:ModuleType.__setattr__ BaseException.__setattr__",
     model_slot_store, 3, 3},
    {"object.__delattr__ types:ModuleType.__delattr__", model_slot_store, 2, 2},
    {0},
};
