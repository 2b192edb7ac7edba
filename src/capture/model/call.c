#include "capture/model/call.h"

#include <stddef.h>
#include <string.h>

#include "capture/cpython/internals.h"
#include "capture/interpreter/interpreter.h"
#include "capture/model/attribute.h"
#include "capture/model/iterator.h"
#include "capture/model/pure.h"
#include "capture/model/registry.h"
#include "capture/model/tensor.h"

enum { STACK_ARGUMENTS = 16 };

Slot call_keyword(const Call *call, PyObject *name) {
  for (Py_ssize_t i = 0; i < call_keyword_count(call); i++)
    if (PyUnicode_Compare(PyTuple_GET_ITEM(call->names, i), name) == 0)
      return call->arguments[call->count + i];
  return NO_SLOT;
}

Slot call_argument(const Call *call, Py_ssize_t position, PyObject *name) {
  return position < call->count ? call->arguments[position] : call_keyword(call, name);
}

bool is_none(Machine *machine, Slot value) {
  return guard_type(machine, value) == Py_TYPE(Py_None);
}

bool call_raise_failure(Machine *machine) {
  if (!machine->failure || machine->failure_is_raised) return false;
  machine->failure_is_raised = true;
  exception_restore(Py_NewRef(machine->failure));
  return true;
}

Slot call_natively(Machine *machine, const Call *call) {
  if (call_raise_failure(machine)) return NO_SLOT;
  PyObject *small[STACK_ARGUMENTS];
  small[0] = NULL;
  Py_ssize_t total = call_total(call);
  PyObject **objects = total <= STACK_ARGUMENTS
                           ? small
                           : (PyObject **)PyMem_Malloc((size_t)total * sizeof(PyObject *));
  if (!objects) return slot_constant(PyErr_NoMemory());
  for (Py_ssize_t i = 0; i < total; i++) objects[i] = call->arguments[i].object;
  PyObject *result =
      PyObject_Vectorcall(call->callable.object, objects, (size_t)call->count, call->names);
  if (objects != small) PyMem_Free((void *)objects);
  return slot_constant(result);
}

/* Runs none of the program's code. */
static PyObject *name_of(PyObject *callable) {
  if (PyFunction_Check(callable)) return Py_NewRef(((PyFunctionObject *)callable)->func_qualname);
  if (PyType_Check(callable)) return PyUnicode_FromString(((PyTypeObject *)callable)->tp_name);
  if (PyCFunction_Check(callable))
    return PyUnicode_FromString(((PyCFunctionObject *)callable)->m_ml->ml_name);
  if (Py_IS_TYPE(callable, &PyMethodDescr_Type) || Py_IS_TYPE(callable, &PyWrapperDescr_Type))
    return PyUnicode_FromFormat("%s.%U", PyDescr_TYPE(callable)->tp_name, PyDescr_NAME(callable));
  return PyUnicode_FromFormat("a %s", Py_TYPE(callable)->tp_name);
}

Slot call_residual(Machine *machine, const Call *call, Stop stop, const char *reason) {
  if (machine->recording && reason) {
    recorder_stop(machine, stop, "%s", reason);
  } else if (machine->recording) {
    PyObject *name = name_of(call->callable.object);
    if (!name) return NO_SLOT;
    recorder_stop(machine, stop, "call of %U", name);
    Py_DECREF(name);
  }
  return call_natively(machine, call);
}

Slot call_recorded(Machine *machine, const Call *call, StepKind kind, Slot target) {
  Slots operands = {0};
  int status = slots_push(&operands, call->callable);
  for (Py_ssize_t i = 0; status == 0 && i < call_total(call); i++)
    status = slots_push(&operands, call->arguments[i]);
  bool has_names = call_keyword_count(call) > 0;
  if (status == 0 && has_names) status = slots_push(&operands, slot_constant(call->names));
  Slot result = NO_SLOT;
  if (status == 0 && kind == STEP_STORE) {
    result = record_store(machine, target, native_call, operands.items, operands.count, has_names);
  } else if (status == 0) {
    result = (kind == STEP_QUERY ? record_query : record_build)(
        machine, native_call, operands.items, operands.count, has_names);
  }
  slots_release(&operands);
  return result;
}

Slot call_slots(Machine *machine, Slot callable, const Slot *arguments, Py_ssize_t count) {
  return call_value(machine, &(Call){.callable = callable, .arguments = arguments, .count = count});
}

Slot call_method(Machine *machine, Slot owner, PyObject *name, const Slot *arguments,
                 Py_ssize_t count) {
  Slot method = attribute_load(machine, owner, name);
  Slot result = method.object ? call_slots(machine, method, arguments, count) : NO_SLOT;
  slot_drop(method);
  return result;
}

Slot call_forward(Machine *machine, const Call *call, Slot callable, Slot first,
                  Py_ssize_t skipped) {
  Call next = {
      callable, call->arguments + skipped, call->count - skipped, call->names, call->is_tail, 0};
  Slot small[STACK_ARGUMENTS], *arguments = small;
  if (first.object) {
    size_t total = (size_t)call_total(&next);
    if (total >= STACK_ARGUMENTS) arguments = PyMem_Malloc((total + 1) * sizeof(Slot));
    if (!arguments) return slot_constant(PyErr_NoMemory());
    arguments[0] = first;
    if (total) memcpy(arguments + 1, next.arguments, total * sizeof(Slot));
    next.arguments = arguments;
    next.count++;
  }
  /* Both may be borrowed from a field that the call overwrites. */
  Py_INCREF(callable.object);
  Py_XINCREF(first.object);
  Slot result = NO_SLOT;
  if (!Py_EnterRecursiveCall("")) {
    result = call_value(machine, &next);
    Py_LeaveRecursiveCall();
  }
  slot_drop(callable);
  slot_drop(first);
  if (arguments != small) PyMem_Free(arguments);
  return result;
}

static Slot call_unbound(Machine *machine, const Call *call) {
  if (guard_type(machine, call->callable)->tp_flags & Py_TPFLAGS_METHOD_DESCRIPTOR)
    return call_forward(machine, call, call->callable, NO_SLOT, 0);
  Slot self = call->arguments[0];
  Slot bound = descriptor_bind(machine, call->callable, self, Py_TYPE(self.object));
  Slot result = bound.object ? call_forward(machine, call, bound, NO_SLOT, 1) : NO_SLOT;
  slot_drop(bound);
  return result;
}

Slot call_special(Machine *machine, Slot method, const Slot *operands, Py_ssize_t count) {
  return call_unbound(machine, &(Call){.callable = method, .arguments = operands, .count = count});
}

Slot call_inline(Machine *machine, const Call *call) {
  Code *code = bytecode_decode((PyCodeObject *)PyFunction_GET_CODE(call->callable.object));
  if (!code) return NO_SLOT;
  if (code->unsupported) {
    recorder_stop(machine, STOP_BYTECODE, "%U is or has %s", code->object->co_qualname,
                  code->unsupported);
    return call_natively(machine, call);
  }
  Frame *frame = frame_bind(machine, call, code);
  if (!frame || !(machine->recording || machine->seeks_control)) {
    if (frame) frame_destroy(frame);
    return PyErr_Occurred() ? NO_SLOT : call_natively(machine, call);
  }
  if (code->object->co_flags & CO_GENERATOR) return generator_start(machine, frame);
  if (call->is_tail) {
    machine->entering = frame;
    return slot_none();
  }
  Slot result = interpreter_run(machine, frame, false) == FLOW_RETURN ? frame_take(frame) : NO_SLOT;
  frame_destroy(frame);
  return result;
}

/* A method-wrapper or a builtin method, as its descriptor and its `self`. */
static Slot call_bound_builtin(Machine *machine, const Call *call) {
  Slot self;
  Slot descriptor = builtin_method_split(machine, call->callable, &self);
  return descriptor.object ? call_forward(machine, call, descriptor, self, 0)
                           : call_unmodelled(machine, call);
}

/* The slots that every iterator and every exception has for itself. */
static ModelFunction model_by_slot(PyObject *callable) {
  if (!Py_IS_TYPE(callable, &PyWrapperDescr_Type)) return NULL;
  if (((PyWrapperDescrObject *)callable)->d_wrapped == (void *)PyObject_SelfIter)
    return model_identity;
  if (((PyWrapperDescrObject *)callable)->d_wrapped == (void *)PyObject_GenericGetAttr)
    return model_generic_load;
  if (PyDescr_NAME(callable) == NAME(__next__)) return model_next;
  bool is_exception = PyExceptionClass_Check((PyObject *)PyDescr_TYPE(callable));
  return is_exception && PyDescr_NAME(callable) == NAME(__init__) ? model_exception_init : NULL;
}

static Slot call_builtin(Machine *machine, const Call *original) {
  PyObject *callable = original->callable.object;
  guard_value(machine, original->callable);
  Call call = *original;
  call.callable.ref = 0;
  if (!PyCFunction_Check(callable)) {
    bool has_self = call.count > 0 && PyType_IsSubtype(guard_type(machine, call.arguments[0]),
                                                       PyDescr_TYPE(callable));
    if (!has_self) return call_unmodelled(machine, &call);
  }
  if (!machine->recording) return call_natively(machine, &call);
  const Model *model = registry_find(callable);
  if (model) return registry_apply(machine, model, &call);
  TorchRole role = bridge_classify(callable);
  if (role != TORCH_UNKNOWN) return tensor_call(machine, &call, role);
  ModelFunction function = model_by_slot(callable);
  if (function) return function(machine, &call);
  if (is_exception_allocator(callable)) return model_allocate(machine, &call);
  return is_pure_callable(callable) ? call_pure(machine, &call) : call_unmodelled(machine, &call);
}

static Slot call_instance(Machine *machine, const Call *call) {
  PyObject *callable = call->callable.object;
  TorchRole role = bridge_classify(callable);
  const Model *model = PyType_Check(callable) ? registry_find(callable) : NULL;
  if (role != TORCH_UNKNOWN || model) {
    Call pinned = *call;
    pinned.callable.ref = 0;
    guard_same(machine, call->callable, pinned.callable);
    return model ? registry_apply(machine, model, &pinned) : tensor_call(machine, &pinned, role);
  }
  if (is_numpy_function(callable)) return model_numpy(machine, call);
  Slot method = type_lookup(machine, Py_TYPE(callable), NAME(__call__));
  if (!method.object) return call_natively(machine, call);
  PyTypeObject *kind = guard_type(machine, method);
  if (kind == &PyWrapperDescr_Type && !registry_find(method.object))
    return call_unmodelled(machine, call);
  if (kind->tp_flags & Py_TPFLAGS_METHOD_DESCRIPTOR)
    return call_forward(machine, call, method, call->callable, 0);
  Slot bound = descriptor_bind(machine, method, call->callable, Py_TYPE(callable));
  Slot result = bound.object ? call_forward(machine, call, bound, NO_SLOT, 0) : NO_SLOT;
  slot_drop(bound);
  return result;
}

static Slot seek_control(Machine *machine, const Call *call) {
  PyObject *callable = call->callable.object;
  if (PyFunction_Check(callable)) return library_seek_control(machine, call);
  if (PyMethod_Check(callable)) {
    return call_forward(machine, call, slot_constant(PyMethod_GET_FUNCTION(callable)),
                        slot_constant(PyMethod_GET_SELF(callable)), 0);
  }
  Slot method = type_lookup(machine, Py_TYPE(callable), NAME(__call__));
  return method.object && PyFunction_Check(method.object)
             ? call_forward(machine, call, method, call->callable, 0)
             : call_natively(machine, call);
}

PyObject *call_seeking_control(const Machine *machine, PyObject *callable) {
  Machine seeker = {.nested_depth = NOT_NESTED,
                    .is_eager = true,
                    .seeks_control = true,
                    .cache = machine->cache,
                    .session = machine->session};
  return call_slots(&seeker, slot_constant(callable), NULL, 0).object;
}

Slot call_value(Machine *machine, const Call *call) {
  Slot callable = call->callable;
  PyTypeObject *type = guard_type(machine, callable);
  if (!machine->recording) {
    if (machine->seeks_control) return seek_control(machine, call);
    Slot number = tensor_read_directly(machine, call);
    return number.object ? number : call_natively(machine, call);
  }
  if (type == &PyFunction_Type) {
    guard_value(machine, field_load(machine, callable, offsetof(PyFunctionObject, func_code)));
    return library_call(machine, call);
  }
  if (type == &PyMethod_Type) {
    Slot function = field_load(machine, callable, offsetof(PyMethodObject, im_func));
    return call_forward(machine, call, function,
                        field_load(machine, callable, offsetof(PyMethodObject, im_self)), 0);
  }
  if (type == &PyMethodDescr_Type || type == &PyWrapperDescr_Type)
    return call_builtin(machine, call);
  if (PyCFunction_Check(callable.object) && !slot_is_late(machine, callable) &&
      is_constant(callable.object))
    return call_builtin(machine, call);
  if (PyCFunction_Check(callable.object) || type == layout.method_wrapper_type)
    return call_bound_builtin(machine, call);
  return call_instance(machine, call);
}

Slot call_custom_function(Machine *machine, const Call *call, const char *entry) {
  PyObject *enter = names_resolve("stator._custom_functions", entry);
  PyObject *number = enter ? PyObject_GetAttrString(machine->session, "number") : NULL;
  Slot result = number ? call_forward(machine, call, slot_constant(enter), slot_constant(number), 0)
                       : NO_SLOT;
  Py_XDECREF(enter);
  Py_XDECREF(number);
  return result;
}
