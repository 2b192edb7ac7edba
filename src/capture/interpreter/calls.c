/* Instructions that call and make functions. */
#include <stddef.h>

#include "capture/cpython/internals.h"
#include "capture/interpreter/interpreter.h"
#include "capture/model/containers.h"
#include "capture/model/iterator.h"

/* `super()` finds its arguments in the frame. Returns false if they are not there. */
static bool find_super_arguments(Machine *machine, const Frame *frame, Slot arguments[2]) {
  const Code *code = frame->code;
  if (code->class_cell < 0 || code->object->co_argcount == 0) return false;
  Py_ssize_t content = offsetof(PyCellObject, ob_ref);
  arguments[0] = field_load(machine, *frame_local(frame, code->class_cell), content);
  arguments[1] = *frame_local(frame, 0);
  if (code->first_is_cell && arguments[1].object &&
      guard_type(machine, arguments[1]) == &PyCell_Type)
    arguments[1] = field_load(machine, arguments[1], content);
  return arguments[0].object && arguments[1].object;
}

Flow call_from_stack(Machine *machine, Frame *frame, Call call, int operand_count) {
  Slot super_arguments[2];
  if (call.callable.object == (PyObject *)&PySuper_Type && call.count == 0 && !call.names &&
      find_super_arguments(machine, frame, super_arguments)) {
    call.arguments = super_arguments;
    call.count = 2;
  }
  call.is_tail = true;
  if (!machine->recording) frames_show_locals(machine, true);
  Slot result = call_value(machine, &call);
  if (!machine->recording) frames_show_locals(machine, false);
  Frame *callee = machine->entering;
  if (!callee) return frame_replace(frame, operand_count, result);
  machine->entering = NULL;
  slot_drop(result);
  frame_discard(frame, operand_count);
  if (frame_push(machine, callee) == 0) return FLOW_ON;
  recorder_abandon(machine);
  return FLOW_RAISE;
}

/* `extra` slots lie above the `count` arguments. */
static Flow call_on_stack(Machine *machine, Frame *frame, int count, PyObject *names, int extra) {
  const Slot *slots = frame_peek(frame, 2 + count + extra);
  bool has_first = slots[0].object && slots[1].object;
  Call call = {.callable = slots[slots[0].object ? 0 : 1],
               .arguments = slots + 2 - has_first,
               .count = count + has_first - (names ? PyTuple_GET_SIZE(names) : 0),
               .names = names};
  return call_from_stack(machine, frame, call, 2 + count + extra);
}

static PyObject *take_names(Machine *machine, const Frame *frame) {
  Slot names = *frame_peek(frame, 1);
  if (names.object) guard_value(machine, names);
  return names.object;
}

static Flow call_target(Machine *machine, Frame *frame) {
  PyObject *names = take_names(machine, frame);
  int operand_count = frame->slot_count - FRAME_LOCALS;
  Call call = {.callable = frame->slots[FRAME_FUNCTION],
               .arguments = frame_local(frame, 0),
               .count = operand_count - 1 - (names ? PyTuple_GET_SIZE(names) : 0),
               .names = names};
  return call_from_stack(machine, frame, call, operand_count);
}

static Flow call_unpacked(Machine *machine, Frame *frame, bool has_keyword_slot) {
  int operand_count = 3 + has_keyword_slot;
  const Slot *slots = frame_peek(frame, operand_count);
  Call call = {.callable = slots[slots[0].object ? 0 : 1]};
  Slots arguments = {0};
  int status = -1;
  if (is_iterable(machine, slots[2])) {
    status = iterable_drain(machine, slots[2], &arguments);
  } else {
    PyErr_Format(PyExc_TypeError, "argument after * must be an iterable, not %.200s",
                 Py_TYPE(slots[2].object)->tp_name);
  }
  call.count = arguments.count;
  if (status == 0 && has_keyword_slot && slots[3].object)
    status = keywords_unpack(machine, slots[3], &arguments, &call.names);
  call.arguments = arguments.items;
  Flow flow = status < 0 ? FLOW_RAISE : call_from_stack(machine, frame, call, operand_count);
  Py_XDECREF(call.names);
  slots_release(&arguments);
  return flow;
}

static PyObject *native_make_function(PyObject *const *operands, Py_ssize_t count,
                                      intptr_t number) {
  (void)count, (void)number;
  return PyFunction_New(operands[0], operands[1]);
}

static Slot make_function(Machine *machine, const Frame *frame, Slot code) {
  static const Py_ssize_t from_code[] = {
      offsetof(PyFunctionObject, func_code), offsetof(PyFunctionObject, func_name),
      offsetof(PyFunctionObject, func_qualname), offsetof(PyFunctionObject, func_doc),
      offsetof(PyFunctionObject, func_module)};
  guard_value(machine, code);
  Slot operands[] = {code, frame_globals(machine, frame)};
  Slot function = record_build(machine, native_make_function, operands, 2, 0);
  if (!function.object) return NO_SLOT;
  for (size_t i = 0; i < COUNT_OF(from_code); i++) field_note(machine, function, from_code[i], 0);
  field_note(machine, function, offsetof(PyFunctionObject, func_globals), operands[1].ref);
  field_note(machine, function, offsetof(PyFunctionObject, func_builtins),
             frame_builtins(machine, frame).ref);
  return function;
}

static Py_ssize_t part_offset(FunctionPart part) {
  switch (part) {
  case PART_DEFAULTS: return offsetof(PyFunctionObject, func_defaults);
  case PART_KEYWORD_DEFAULTS: return offsetof(PyFunctionObject, func_kwdefaults);
  case PART_CLOSURE: return offsetof(PyFunctionObject, func_closure);
  case PART_ANNOTATIONS: return offsetof(PyFunctionObject, func_annotations);
  default: return layout.function_annotate;
  }
}

static Flow set_function_part(Machine *machine, Frame *frame, FunctionPart part) {
  const Slot *operands = frame_peek(frame, 2);
  guard_type(machine, operands[1]);
  if (field_store(machine, operands[1], part_offset(part), operands[0]) < 0) return FLOW_RAISE;
  return frame_replace(frame, 2, slot_copy(operands[1]));
}

Flow execute_call(Machine *machine, Frame *frame, const Instruction *instruction) {
  const int n = instruction->argument;
  switch (instruction->opcode) {
  case DO_CALL: return call_on_stack(machine, frame, n, instruction->object, 0);
  case DO_CALL_WITH_NAMES: return call_on_stack(machine, frame, n, take_names(machine, frame), 1);
  case DO_CALL_UNPACKED: return call_unpacked(machine, frame, n);
  case DO_CALL_TARGET: return call_target(machine, frame);
  case DO_MAKE_FUNCTION:
    return frame_replace(frame, 1, make_function(machine, frame, *frame_peek(frame, 1)));
  default: return set_function_part(machine, frame, (FunctionPart)n);
  }
}
