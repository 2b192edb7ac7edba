/* What each kind of descriptor does when it is read or written. */
#include <Python.h>
#include <stddef.h>
#include <string.h>
#include <structmember.h>

#include "capture/cpython/internals.h"
#include "capture/model/attribute.h"
#include "capture/model/containers.h"
#include "capture/model/pure.h"
#include "capture/model/registry.h"
#include "capture/model/tensor.h"

/* A method-wrapper holds these two after its header. */
enum {
  WRAPPER_DESCRIPTOR = sizeof(PyObject),
  WRAPPER_SELF = sizeof(PyObject) + sizeof(PyObject *)
};

static PyObject *native_method(PyObject *const *operands, Py_ssize_t count, intptr_t number) {
  (void)count, (void)number;
  return PyMethod_New(operands[0], operands[1]);
}

Slot method_create(Machine *machine, Slot function, Slot self) {
  Slot method = record_build(machine, native_method, (Slot[]){function, self}, 2, 0);
  if (!method.object) return NO_SLOT;
  field_note(machine, method, offsetof(PyMethodObject, im_func), function.ref);
  field_note(machine, method, offsetof(PyMethodObject, im_self), self.ref);
  return method;
}

static PyObject *native_bind(PyObject *const *operands, Py_ssize_t count, intptr_t number) {
  (void)count, (void)number;
  return Py_TYPE(operands[0])
      ->tp_descr_get(operands[0], operands[1], (PyObject *)Py_TYPE(operands[1]));
}

static Slot bind_builtin(Machine *machine, Slot descriptor, Slot self) {
  guard_value(machine, descriptor);
  Slot method = record_build(machine, native_bind, (Slot[]){descriptor, self}, 2, 0);
  if (!method.object || !machine->recording) return method;
  field_note(machine, method,
             PyCFunction_Check(method.object) ? offsetof(PyCFunctionObject, m_self) : WRAPPER_SELF,
             self.ref);
  /* The guard above keeps the descriptor alive. */
  if (machine->recording) fact_of(machine, method.ref)->state = descriptor.object;
  return method;
}

static PyObject *find_descriptor(PyTypeObject *type, const PyMethodDef *definition) {
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(type->tp_mro); i++) {
    PyObject *dict = type_own_dict((PyTypeObject *)PyTuple_GET_ITEM(type->tp_mro, i));
    PyObject *found = PyDict_GetItemString(dict, definition->ml_name);
    if (found && Py_IS_TYPE(found, &PyMethodDescr_Type) &&
        ((PyMethodDescrObject *)found)->d_method == definition)
      return found;
  }
  return NULL;
}

Slot builtin_method_split(Machine *machine, Slot method, Slot *self) {
  bool is_wrapper = !PyCFunction_Check(method.object);
  *self =
      field_load(machine, method, is_wrapper ? WRAPPER_SELF : offsetof(PyCFunctionObject, m_self));
  if (!machine->recording) return NO_SLOT;
  if (slot_is_late(machine, method)) return slot_constant(fact_of(machine, method.ref)->state);
  if (is_wrapper) return field_load(machine, method, WRAPPER_DESCRIPTOR);
  const PyMethodDef *definition = ((PyCFunctionObject *)method.object)->m_ml;
  Step step = {
      .kind = STEP_HAS_WORD, .number = offsetof(PyCFunctionObject, m_ml), .word = definition};
  step.a = record_operand(machine, method);
  record_step(machine, step, NULL);
  return slot_constant(find_descriptor(guard_type(machine, *self), definition));
}

bool descriptor_is_data(Machine *machine, Slot descriptor) {
  PyTypeObject *kind = guard_type(machine, descriptor);
  if (!(kind->tp_flags & Py_TPFLAGS_HEAPTYPE)) return kind->tp_descr_set != NULL;
  return type_lookup(machine, kind, NAME(__set__)).object ||
         type_lookup(machine, kind, NAME(__delete__)).object;
}

static Slot read_natively(Slot descriptor, Slot instance, PyTypeObject *type) {
  return slot_constant(Py_TYPE(descriptor.object)
                           ->tp_descr_get(descriptor.object, instance.object, (PyObject *)type));
}

/* The `ctx` of an `autograd.Function` only carries tensors from one segment to another. */
static Stop stop_for(Slot descriptor, Stop otherwise) {
  const char *owner = PyDescr_TYPE(descriptor.object)->tp_name;
  return strcmp(owner, "torch._C._FunctionBase") == 0 ? STOP_QUIET : otherwise;
}

static Slot refuse_read(Machine *machine, Slot descriptor, Slot instance, PyTypeObject *type) {
  PyTypeObject *kind = Py_TYPE(descriptor.object);
  if (kind == &PyGetSetDescr_Type || kind == &PyMemberDescr_Type) {
    recorder_stop(machine, stop_for(descriptor, STOP_OBJECT), "%U of a %s is read",
                  PyDescr_NAME(descriptor.object), type->tp_name);
  } else {
    recorder_stop(machine, STOP_OBJECT, "a %s of a %s is read", kind->tp_name, type->tp_name);
  }
  return read_natively(descriptor, instance, type);
}

/* For a getter of CPython's that reads only what no modelled store can change. */
static Slot query_getter(Machine *machine, Slot descriptor, Slot instance) {
  if (slot_is_late(machine, instance) && !is_constant(instance.object))
    return refuse_read(machine, descriptor, instance, Py_TYPE(instance.object));
  if (!PyType_Check(instance.object) && is_constant(instance.object))
    return value_apply(machine, native_bind, (Slot[]){descriptor, instance}, 2, 0);
  Slot value = record_query(machine, native_bind, (Slot[]){descriptor, instance}, 2, 0);
  if (!value.object)
    recorder_stop(machine, STOP_QUIET, "%U is missing", PyDescr_NAME(descriptor.object));
  return value;
}

static bool is_object_member(const PyMemberDef *member) {
  return member->type == T_OBJECT || member->type == T_OBJECT_EX;
}

static Slot read_member(Machine *machine, Slot descriptor, Slot instance) {
  const PyMemberDef *member = ((PyMemberDescrObject *)descriptor.object)->d_member;
  if (!is_object_member(member)) return query_getter(machine, descriptor, instance);
  /* The fields of a structure sequence are its items. */
  Py_ssize_t index = (member->offset - (Py_ssize_t)offsetof(PyTupleObject, ob_item)) /
                     (Py_ssize_t)sizeof(PyObject *);
  if (PyTuple_Check(instance.object) && index < Py_SIZE(instance.object))
    return slot_copy(sequence_item(machine, instance, index));
  Slot value = field_load(machine, instance, member->offset);
  return value.object ? slot_copy(value)
                      : read_natively(descriptor, instance, Py_TYPE(instance.object));
}

/* Getters and setters that are plain fields. */
static Py_ssize_t field_behind(PyObject *descriptor, const char *name, bool is_written) {
  static const struct {
    PyTypeObject *type;
    const char *name;
    Py_ssize_t offset;
    bool is_writable; /* with a string */
  } fields[] = {
      {&PyFunction_Type, "__code__", offsetof(PyFunctionObject, func_code), false},
      {&PyFunction_Type, "__defaults__", offsetof(PyFunctionObject, func_defaults), false},
      {&PyFunction_Type, "__kwdefaults__", offsetof(PyFunctionObject, func_kwdefaults), false},
      {&PyFunction_Type, "__name__", offsetof(PyFunctionObject, func_name), true},
      {&PyFunction_Type, "__qualname__", offsetof(PyFunctionObject, func_qualname), true},
      {&PyCell_Type, "cell_contents", offsetof(PyCellObject, ob_ref), false},
  };
  for (size_t i = 0; i < COUNT_OF(fields); i++)
    if (PyDescr_TYPE(descriptor) == fields[i].type && strcmp(name, fields[i].name) == 0)
      return is_written && !fields[i].is_writable ? 0 : fields[i].offset;
  return 0;
}

static Slot read_dict(Machine *machine, Slot instance) {
  if (!PyType_Check(instance.object)) return slot_copy(instance_dict(machine, instance));
  if (machine->recording && machine->recorder->class_writes)
    recorder_stop(machine, STOP_QUIET, "a class is listed after one was written");
  guard_value(machine, instance);
  Slot dict = slot_constant(type_own_dict((PyTypeObject *)instance.object));
  if (((PyTypeObject *)instance.object)->tp_flags & Py_TPFLAGS_HEAPTYPE)
    dict = field_load(machine, instance, offsetof(PyTypeObject, tp_dict));
  return proxy_create(machine, dict);
}

static Slot read_of_new_exception(Machine *machine, Slot descriptor, Slot instance,
                                  const char *name) {
  if (strcmp(name, "args") == 0)
    return slot_copy(field_load(machine, instance, offsetof(PyBaseExceptionObject, args)));
  Slot value = read_natively(descriptor, instance, Py_TYPE(instance.object));
  if (value.object && value.object != Py_None) value.ref = record_opaque(machine, 0);
  if (strcmp(name, "__context__") == 0)
    recorder_stop(machine, STOP_QUIET, "a context may be the exception that the caller handles");
  return value;
}

static Slot read_getter(Machine *machine, Slot descriptor, Slot instance) {
  PyTypeObject *owner = PyDescr_TYPE(descriptor.object);
  const char *name = ((PyGetSetDescrObject *)descriptor.object)->d_getset->name;
  if (owner == &PyBaseObject_Type) return slot_copy(slot_of_type(Py_TYPE(instance.object)));
  if (strcmp(name, "__dict__") == 0) return read_dict(machine, instance);
  TorchRole role = bridge_classify(descriptor.object);
  if (role != TORCH_UNKNOWN)
    return tensor_call(machine, &(Call){.callable = descriptor, .arguments = &instance, .count = 1},
                       role);
  Py_ssize_t offset = field_behind(descriptor.object, name, false);
  if (offset) {
    Slot value = field_load(machine, instance, offset);
    return value.object ? slot_copy(value)
                        : read_natively(descriptor, instance, Py_TYPE(instance.object));
  }
  if (PyExceptionInstance_Check(instance.object) && slot_is_late(machine, instance))
    return read_of_new_exception(machine, descriptor, instance, name);
  bool is_plain = is_constant(instance.object) || owner == &PyFunction_Type ||
                  owner == &PyCFunction_Type || owner == &PyModule_Type ||
                  owner == &PyProperty_Type ||
                  strcmp(owner->tp_name, "_contextvars.ContextVar") == 0;
  return is_plain ? query_getter(machine, descriptor, instance)
                  : refuse_read(machine, descriptor, instance, Py_TYPE(instance.object));
}

/* Since PyTorch 2.14 `autograd.Function.apply` is written in C. */
static Slot bind_function_apply(Machine *machine, PyTypeObject *type) {
  Slot apply = slot_constant(names_resolve("stator._custom_functions", "apply"));
  Slot method = apply.object ? method_create(machine, apply, slot_of_type(type)) : NO_SLOT;
  slot_drop(apply);
  return method;
}

/* For the descriptors of C classes, which apply only to their own instances. */
static Slot read_builtin(Machine *machine, Slot descriptor, Slot instance, PyTypeObject *type) {
  PyTypeObject *kind = Py_TYPE(descriptor.object);
  guard_value(machine, descriptor);
  descriptor.ref = 0;
  if (kind == &PyClassMethodDescr_Type) {
    if (stop_for(descriptor, STOP_OBJECT) == STOP_QUIET &&
        PyUnicode_CompareWithASCIIString(PyDescr_NAME(descriptor.object), "apply") == 0)
      return bind_function_apply(machine, type);
    /* It holds its class, which no segment may keep alive. */
    if (type->tp_flags & Py_TPFLAGS_HEAPTYPE)
      return refuse_read(machine, descriptor, instance, type);
    return read_natively(descriptor, instance, type);
  }
  if (!instance.object || !PyObject_TypeCheck(instance.object, PyDescr_TYPE(descriptor.object)))
    return read_natively(descriptor, instance, type);
  if (kind == &PyMemberDescr_Type) return read_member(machine, descriptor, instance);
  if (kind == &PyGetSetDescr_Type) return read_getter(machine, descriptor, instance);
  return bind_builtin(machine, descriptor, instance);
}

static Slot read_tuple_field(Machine *machine, Slot descriptor, Slot instance, PyTypeObject *type) {
  const void *word = *field_at(descriptor.object, layout.tuple_getter_index);
  Py_ssize_t index = (Py_ssize_t)word;
  if (!PyTuple_Check(instance.object) || index >= Py_SIZE(instance.object))
    return refuse_read(machine, descriptor, instance, type);
  Step step = {.kind = STEP_HAS_WORD,
               .a = record_operand(machine, descriptor),
               .number = layout.tuple_getter_index,
               .word = word};
  record_step(machine, step, NULL);
  return slot_copy(sequence_item(machine, instance, index));
}

static bool is_builtin_descriptor(PyTypeObject *kind) {
  return kind == &PyMethodDescr_Type || kind == &PyWrapperDescr_Type ||
         kind == &PyMemberDescr_Type || kind == &PyGetSetDescr_Type ||
         kind == &PyClassMethodDescr_Type;
}

static Slot read_wrapped(Machine *machine, Slot descriptor, Slot instance, PyTypeObject *type) {
  descrgetfunc get = Py_TYPE(descriptor.object)->tp_descr_get;
  if (get == PyStaticMethod_Type.tp_descr_get)
    return slot_copy(field_load(machine, descriptor, layout.static_function));
  if (get == PyClassMethod_Type.tp_descr_get) {
    Slot function = field_load(machine, descriptor, layout.class_function);
    PyTypeObject *kind = guard_type(machine, function);
    bool is_plain = !kind->tp_descr_get || kind == &PyFunction_Type || kind == layout.cached_type;
    return is_plain ? method_create(machine, function, slot_of_type(type))
                    : refuse_read(machine, descriptor, instance, type);
  }
  if (!instance.object) return slot_copy(descriptor);
  Slot getter = field_load(machine, descriptor, layout.property_getter);
  return getter.object ? call_slots(machine, getter, &instance, 1)
                       : read_natively(descriptor, instance, type);
}

Slot descriptor_bind(Machine *machine, Slot descriptor, Slot instance, PyTypeObject *type) {
  PyTypeObject *kind = guard_type(machine, descriptor);
  Slot get =
      kind->tp_flags & Py_TPFLAGS_HEAPTYPE ? type_lookup(machine, kind, NAME(__get__)) : NO_SLOT;
  if (!kind->tp_descr_get) return slot_copy(descriptor);
  if (!machine->recording) return read_natively(descriptor, instance, type);
  if (kind == &PyFunction_Type || kind == layout.cached_type)
    return instance.object ? method_create(machine, descriptor, instance) : slot_copy(descriptor);
  if (kind == &PyMethod_Type) return slot_copy(descriptor);
  if (is_builtin_descriptor(kind)) return read_builtin(machine, descriptor, instance, type);
  if (kind == layout.tuple_getter_type)
    return instance.object ? read_tuple_field(machine, descriptor, instance, type)
                           : slot_copy(descriptor);
  if (kind->tp_descr_get == PyStaticMethod_Type.tp_descr_get ||
      kind->tp_descr_get == PyClassMethod_Type.tp_descr_get ||
      kind->tp_descr_get == PyProperty_Type.tp_descr_get)
    return read_wrapped(machine, descriptor, instance, type);
  if (!get.object) get = type_lookup(machine, kind, NAME(__get__));
  if (guard_type(machine, get) == &PyWrapperDescr_Type && !registry_find(get.object))
    return refuse_read(machine, descriptor, instance, type);
  return call_slots(
      machine, get,
      (Slot[]){descriptor, instance.object ? instance : slot_constant(Py_None), slot_of_type(type)},
      3);
}

/* The offset of the field that this store would plainly write, or 0. */
static Py_ssize_t field_to_write(Machine *machine, Slot descriptor, Slot instance, Slot value) {
  guard_value(machine, descriptor);
  if (!PyObject_TypeCheck(instance.object, PyDescr_TYPE(descriptor.object))) return 0;
  if (Py_IS_TYPE(descriptor.object, &PyGetSetDescr_Type)) {
    bool is_string = value.object && guard_type(machine, value) == &PyUnicode_Type;
    return is_string
               ? field_behind(descriptor.object,
                              ((PyGetSetDescrObject *)descriptor.object)->d_getset->name, true)
               : 0;
  }
  const PyMemberDef *member = ((PyMemberDescrObject *)descriptor.object)->d_member;
  bool is_plain = is_object_member(member) && !(member->flags & READONLY);
  return is_plain && (value.object || field_load(machine, instance, member->offset).object)
             ? member->offset
             : 0;
}

static PyObject *native_set(PyObject *const *operands, Py_ssize_t count, intptr_t number) {
  (void)count, (void)number;
  return slot_none_unless(PyGetSetDescr_Type.tp_descr_set(operands[0], operands[1], operands[2]))
      .object;
}

/* What `functools.wraps` copies to a new function, and no model reads back. */
static bool is_annotation(Machine *machine, Slot descriptor, Slot instance) {
  return PyFunction_Check(instance.object) && slot_is_late(machine, instance) &&
         is_listed("__annotations__ __annotate__ __type_params__",
                   PyUnicode_DATA(PyDescr_NAME(descriptor.object)));
}

int descriptor_store(Machine *machine, Slot descriptor, Slot instance, Slot value) {
  PyTypeObject *kind = guard_type(machine, descriptor);
  Slot operands[] = {descriptor, instance, value};
  Py_ssize_t count = value.object ? 3 : 2;
  if (kind == &PyMemberDescr_Type || kind == &PyGetSetDescr_Type) {
    Py_ssize_t offset = field_to_write(machine, descriptor, instance, value);
    if (offset) return field_store(machine, instance, offset, value);
    if (is_annotation(machine, descriptor, instance))
      return slot_status(record_store(machine, instance, native_set, operands, 3, 0));
    if (PyExceptionInstance_Check(instance.object) && slot_is_late(machine, instance) &&
        PyUnicode_READ_CHAR(PyDescr_NAME(descriptor.object), 0) == '_') {
      record_opaque(machine, instance.ref);
    } else {
      recorder_stop(machine, stop_for(descriptor, STOP_MUTATION), "%U of a %s is changed",
                    PyDescr_NAME(descriptor.object), Py_TYPE(instance.object)->tp_name);
    }
  } else if (kind->tp_descr_set == PyProperty_Type.tp_descr_set) {
    Slot setter = field_load(machine, descriptor,
                             value.object ? layout.property_setter : layout.property_deleter);
    if (setter.object) return slot_status(call_slots(machine, setter, operands + 1, count - 1));
  } else {
    Slot set = type_lookup(machine, kind, value.object ? NAME(__set__) : NAME(__delete__));
    if (set.object) return slot_status(call_special(machine, set, operands, count));
  }
  return kind->tp_descr_set(descriptor.object, instance.object, value.object);
}
