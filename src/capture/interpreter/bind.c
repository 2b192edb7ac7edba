/* Binds a call's arguments to a function's parameters. */
#include <stddef.h>

#include "capture/interpreter/interpreter.h"
#include "capture/model/containers.h"

typedef enum Binding { BINDING_FAILED = -1, BINDING_DONE, BINDING_MISFIT } Binding;

static int find_parameter(const Code *code, PyObject *name) {
  int first = code->object->co_posonlyargcount;
  int end = code->object->co_argcount + code->object->co_kwonlyargcount;
  for (int i = first; i < end; i++)
    if (bytecode_local_name(code, i) == name) return i;
  for (int i = first; i < end; i++)
    if (PyUnicode_Compare(bytecode_local_name(code, i), name) == 0) return i;
  return -1;
}

static Binding bind_positional(Machine *machine, const Call *call, Frame *frame) {
  const PyCodeObject *code = frame->code->object;
  Py_ssize_t named_count = call->count < code->co_argcount ? call->count : code->co_argcount;
  for (int i = 0; i < named_count; i++) *frame_local(frame, i) = slot_copy(call->arguments[i]);
  if (!(code->co_flags & CO_VARARGS))
    return named_count == call->count ? BINDING_DONE : BINDING_MISFIT;
  Slot rest = tuple_create(machine, call->arguments + named_count, call->count - named_count);
  *frame_local(frame, code->co_argcount + code->co_kwonlyargcount) = rest;
  return rest.object ? BINDING_DONE : BINDING_FAILED;
}

static Binding bind_keywords(Machine *machine, const Call *call, Frame *frame) {
  const PyCodeObject *code = frame->code->object;
  Slot rest = NO_SLOT;
  if (code->co_flags & CO_VARKEYWORDS) {
    rest = table_create(machine, &PyDict_Type);
    if (!rest.object) return BINDING_FAILED;
    int index = code->co_argcount + code->co_kwonlyargcount + ((code->co_flags & CO_VARARGS) != 0);
    *frame_local(frame, index) = rest;
  }
  for (Py_ssize_t i = 0; i < call_keyword_count(call); i++) {
    PyObject *name = PyTuple_GET_ITEM(call->names, i);
    Slot value = call->arguments[call->count + i];
    int index = find_parameter(frame->code, name);
    if (index < 0 ? !rest.object : frame_local(frame, index)->object != NULL) return BINDING_MISFIT;
    if (index >= 0) {
      *frame_local(frame, index) = slot_copy(value);
    } else if (table_store(machine, rest, slot_constant(name), value) < 0) {
      return BINDING_FAILED;
    }
  }
  return BINDING_DONE;
}

/* Borrowed; empty if the parameter has none. */
static Slot find_default(Machine *machine, Slot function, const Code *code, int index) {
  int from_end = code->object->co_argcount - index;
  Py_ssize_t offset = from_end > 0 ? offsetof(PyFunctionObject, func_defaults)
                                   : offsetof(PyFunctionObject, func_kwdefaults);
  Slot defaults = field_load(machine, function, offset);
  if (!defaults.object) return NO_SLOT;
  guard_type(machine, defaults);
  if (from_end <= 0)
    return dict_find(machine, defaults, slot_constant(bytecode_local_name(code, index)));
  Py_ssize_t position = sequence_length(machine, defaults) - from_end;
  return position < 0 ? NO_SLOT : sequence_item(machine, defaults, position);
}

static Binding bind_defaults(Machine *machine, const Call *call, Frame *frame) {
  const PyCodeObject *code = frame->code->object;
  for (int i = 0; i < code->co_argcount + code->co_kwonlyargcount; i++) {
    Slot *local = frame_local(frame, i);
    if (!local->object) *local = slot_copy(find_default(machine, call->callable, frame->code, i));
    if (!local->object) return PyErr_Occurred() ? BINDING_FAILED : BINDING_MISFIT;
  }
  return BINDING_DONE;
}

Frame *frame_bind(Machine *machine, const Call *call, Code *code) {
  Frame *frame = frame_create(code);
  if (!frame) return NULL;
  frame->slots[FRAME_FUNCTION] = slot_copy(call->callable);
  Binding binding = bind_positional(machine, call, frame);
  if (binding == BINDING_DONE) binding = bind_keywords(machine, call, frame);
  if (binding == BINDING_DONE) binding = bind_defaults(machine, call, frame);
  if (binding == BINDING_DONE) return frame;
  frame_destroy(frame);
  return NULL;
}
