/* Instructions on locals, globals and cells. */
#include <stddef.h>

#include "capture/interpreter/interpreter.h"
#include "capture/model/containers.h"

enum { CELL_CONTENT = offsetof(PyCellObject, ob_ref) };

static Slot function_dict(Machine *machine, const Frame *frame, Py_ssize_t offset) {
  Slot function = frame->slots[FRAME_FUNCTION];
  guard_type(machine, function);
  Slot dict = field_load(machine, function, offset);
  guard_type(machine, dict);
  return dict;
}

Slot frame_globals(Machine *machine, const Frame *frame) {
  return function_dict(machine, frame, offsetof(PyFunctionObject, func_globals));
}

Slot frame_builtins(Machine *machine, const Frame *frame) {
  return function_dict(machine, frame, offsetof(PyFunctionObject, func_builtins));
}

static Flow raise_undefined(PyObject *type, const char *format, PyObject *name) {
  PyObject *message = PyUnicode_FromFormat(format, name);
  PyObject *error = message ? PyObject_CallOneArg(type, message) : NULL;
  if (error && PyObject_SetAttrString(error, "name", name) == 0) PyErr_SetObject(type, error);
  Py_XDECREF(error);
  Py_XDECREF(message);
  return FLOW_RAISE;
}

static Flow raise_unknown_name(PyObject *name) {
  return raise_undefined(PyExc_NameError, "name '%U' is not defined", name);
}

static Flow raise_unbound(const Code *code, int index) {
  PyObject *name = bytecode_local_name(code, index);
  if (index < code->local_count - code->object->co_nfreevars)
    return raise_undefined(
        PyExc_UnboundLocalError,
        "cannot access local variable '%U' where it is not associated with a value", name);
  return raise_undefined(PyExc_NameError,
                         "cannot access free variable '%U' where it is not associated with a value "
                         "in enclosing scope",
                         name);
}

static Slot load_name(Machine *machine, Slot namespace, PyObject *name) {
  if (PyDict_CheckExact(namespace.object))
    return slot_copy(dict_find(machine, namespace, slot_constant(name)));
  recorder_stop(machine, STOP_OBJECT, "the globals are a %s", Py_TYPE(namespace.object)->tp_name);
  PyObject *value = PyObject_GetItem(namespace.object, name);
  if (!value && PyErr_ExceptionMatches(PyExc_KeyError)) PyErr_Clear();
  return slot_constant(value);
}

static Flow load_global(Machine *machine, Frame *frame, const Instruction *instruction) {
  PyObject *name = instruction->object;
  Slot value = NO_SLOT;
  if (instruction->opcode == DO_LOAD_GLOBAL)
    value = load_name(machine, frame_globals(machine, frame), name);
  if (!value.object && !PyErr_Occurred())
    value = load_name(machine, frame_builtins(machine, frame), name);
  if (!value.object && !PyErr_Occurred()) return raise_unknown_name(name);
  return frame_replace(frame, 0, value);
}

static Flow delete_global(Machine *machine, Frame *frame, PyObject *name) {
  int deleted = table_delete(machine, frame_globals(machine, frame), slot_constant(name));
  return deleted == 0 ? raise_unknown_name(name) : frame_consume(frame, 0, deleted);
}

static Flow set_local(Frame *frame, int index, Slot owned) {
  Slot old = *frame_local(frame, index);
  *frame_local(frame, index) = owned;
  slot_drop(old);
  return frame_consume(frame, 0, 0);
}

static PyObject *native_make_cell(PyObject *const *operands, Py_ssize_t count, intptr_t number) {
  (void)operands, (void)count, (void)number;
  return PyCell_New(NULL);
}

static Flow make_cell(Machine *machine, Frame *frame, int index) {
  Slot cell = record_build(machine, native_make_cell, NULL, 0, 0);
  Slot content = *frame_local(frame, index);
  if (cell.object && content.object && field_store(machine, cell, CELL_CONTENT, content) < 0)
    Py_CLEAR(cell.object);
  return cell.object ? set_local(frame, index, cell) : FLOW_RAISE;
}

static Flow copy_free_cells(Machine *machine, Frame *frame, int count) {
  Slot function = frame->slots[FRAME_FUNCTION];
  guard_type(machine, function);
  Slot closure = field_load(machine, function, offsetof(PyFunctionObject, func_closure));
  for (int i = 0; i < count; i++)
    *frame_local(frame, frame->code->local_count - count + i) =
        slot_copy(sequence_item(machine, closure, i));
  return frame_consume(frame, 0, 0);
}

static Flow use_cell(Machine *machine, Frame *frame, const Instruction *instruction) {
  Slot cell = *frame_local(frame, instruction->argument);
  if (instruction->opcode == DO_STORE_CELL)
    return frame_consume(frame, 1, field_store(machine, cell, CELL_CONTENT, *frame_peek(frame, 1)));
  Slot content = cell_load(machine, cell, bytecode_local_name(frame->code, instruction->argument));
  if (!content.object) return raise_unbound(frame->code, instruction->argument);
  if (instruction->opcode == DO_LOAD_CELL) return frame_replace(frame, 0, slot_copy(content));
  return frame_consume(frame, 0, field_store(machine, cell, CELL_CONTENT, NO_SLOT));
}

Flow execute_variable(Machine *machine, Frame *frame, const Instruction *instruction) {
  const int index = instruction->argument;
  switch (instruction->opcode) {
  case DO_LOAD_LOCAL:
    if (!frame_local(frame, index)->object) return raise_unbound(frame->code, index);
    return frame_replace(frame, 0, slot_copy(*frame_local(frame, index)));
  case DO_TAKE_LOCAL:
    frame_give(frame, slot_copy(*frame_local(frame, index)));
    return set_local(frame, index, NO_SLOT);
  case DO_STORE_LOCAL: return set_local(frame, index, frame_take(frame));
  case DO_DELETE_LOCAL:
    if (!frame_local(frame, index)->object) return raise_unbound(frame->code, index);
    return set_local(frame, index, NO_SLOT);
  case DO_LOAD_GLOBAL:
  case DO_LOAD_BUILTIN: return load_global(machine, frame, instruction);
  case DO_STORE_GLOBAL:
    return frame_consume(frame, 1,
                         table_store(machine, frame_globals(machine, frame),
                                     slot_constant(instruction->object), *frame_peek(frame, 1)));
  case DO_DELETE_GLOBAL: return delete_global(machine, frame, instruction->object);
  case DO_MAKE_CELL: return make_cell(machine, frame, index);
  case DO_COPY_FREE_CELLS: return copy_free_cells(machine, frame, index);
  default: return use_cell(machine, frame, instruction);
  }
}
