/* Raising, unwinding and handling. A raised exception carries a traceback and a context, which no
 * replay rebuilds, so it is opaque: a segment may raise and catch one, but not end while one is
 * held. A replay therefore never has to touch the thread's handled exception. */
#include "capture/cpython/internals.h"
#include "capture/interpreter/interpreter.h"
#include "capture/model/containers.h"

/* These do not follow from the guards, so a replay could not be trusted to meet them again. */
static bool is_accident(PyObject *exception) {
  return PyErr_GivenExceptionMatches(exception, PyExc_MemoryError) ||
         PyErr_GivenExceptionMatches(exception, PyExc_RecursionError) ||
         PyErr_GivenExceptionMatches(exception, PyExc_KeyboardInterrupt);
}

static bool enter_handler(Frame *frame, Slot exception) {
  const Instruction *instruction = &frame->code->instructions[frame->position];
  if (instruction->handler < 0) return false;
  frame_truncate(frame, FRAME_LOCALS + frame->code->local_count + instruction->handler_depth);
  if (instruction->handler_takes_position) {
    PyObject *position = PyLong_FromLong(instruction->offset);
    if (!position) {
      PyErr_Clear();
      return false;
    }
    frame_give(frame, slot_constant(position));
  }
  frame_give(frame, exception);
  frame->position = instruction->handler;
  return true;
}

bool exception_unwind(Machine *machine, int base, bool is_reraised) {
  if (!PyErr_Occurred())
    PyErr_SetString(PyExc_SystemError, "an instruction failed without an exception");
  Slot exception = {exception_take(), is_reraised ? machine->thrown : 0};
  if (is_accident(exception.object)) recorder_abandon(machine);
  if (machine->recording && machine->recorder->raised.object == exception.object)
    exception.ref = machine->recorder->raised.ref;
  if (!exception.ref) exception.ref = record_opaque(machine, 0);
  for (;; is_reraised = false) {
    if (!is_reraised) frames_trace(machine, exception.object);
    if (enter_handler(machine->top, exception)) return true;
    if (machine->depth == base) break;
    frame_destroy(frame_pop(machine));
  }
  exception_restore(exception.object);
  return false;
}

static Slot make_exception(Machine *machine, Slot value, const char *complaint) {
  guard_type(machine, value);
  Slot exception =
      PyExceptionClass_Check(value.object) ? call_slots(machine, value, NULL, 0) : slot_copy(value);
  if (!exception.object || PyExceptionInstance_Check(exception.object)) return exception;
  slot_drop(exception);
  PyErr_SetString(PyExc_TypeError, complaint);
  return NO_SLOT;
}

void exception_note_raised(Machine *machine, Slot exception) {
  if (!machine->recording) return;
  if (slot_is_late(machine, exception)) {
    record_opaque(machine, exception.ref);
    if (recorder_keep(machine, exception.object) == 0) machine->recorder->raised = exception;
    PyErr_Clear();
  } else {
    recorder_stop(machine, STOP_QUIET, "an exception from before is raised");
  }
}

static Flow raise_new(Machine *machine, const Slot *operands, bool has_cause) {
  Slot exception =
      make_exception(machine, operands[0], "exceptions must derive from BaseException");
  if (!exception.object) return FLOW_RAISE;
  exception_note_raised(machine, exception);
  Slot cause = NO_SLOT;
  if (has_cause && !is_none(machine, operands[1]))
    cause = make_exception(machine, operands[1], "exception causes must derive from BaseException");
  if (!PyErr_Occurred()) {
    if (has_cause) PyException_SetCause(exception.object, cause.object);
    PyErr_SetObject((PyObject *)Py_TYPE(exception.object), exception.object);
  }
  slot_drop(exception);
  return FLOW_RAISE;
}

static Flow raise_handled(Machine *machine) {
  if (machine->recording && machine->recorder->handler_count == 0)
    recorder_stop(machine, STOP_QUIET, "an exception from before is raised again");
  PyObject *exception = PyErr_GetHandledException();
  if (!exception) {
    PyErr_SetString(PyExc_RuntimeError, "No active exception to reraise");
    return FLOW_RAISE;
  }
  machine->thrown = 0;
  exception_restore(exception);
  return FLOW_RERAISE;
}

static int matches(Machine *machine, PyTypeObject *type, Slot pattern, bool may_be_tuple) {
  guard_type(machine, pattern);
  if (PyExceptionClass_Check(pattern.object)) {
    guard_value(machine, pattern);
    return guard_subtype(machine, type, (PyTypeObject *)pattern.object);
  }
  if (!may_be_tuple || !PyTuple_Check(pattern.object)) {
    PyErr_SetString(PyExc_TypeError,
                    "catching classes that do not inherit from BaseException is not allowed");
    return -1;
  }
  int found = 0;
  for (Py_ssize_t i = 0; found >= 0 && i < sequence_length(machine, pattern); i++) {
    int match = matches(machine, type, sequence_item(machine, pattern, i), false);
    found = match < 0 ? match : found | match;
  }
  return found;
}

static Flow exit_with_exception(Machine *machine, Frame *frame, int depth) {
  Slot exception = *frame_peek(frame, 1);
  PyObject *traceback = PyException_GetTraceback(exception.object);
  Slot arguments[] = {slot_of_type(Py_TYPE(exception.object)), exception,
                      traceback ? (Slot){traceback, exception.ref} : slot_constant(Py_None)};
  Call call = {.callable = *frame_peek(frame, depth), .arguments = arguments, .count = 3};
  Flow flow = call_from_stack(machine, frame, call, 0);
  Py_XDECREF(traceback);
  return flow;
}

static Flow switch_handled(Machine *machine, Frame *frame, bool is_entering) {
  _PyErr_StackItem *state = PyThreadState_Get()->exc_info;
  Slot top = frame_take(frame);
  PyObject *previous = state->exc_value;
  if (machine->recording) machine->recorder->handler_count += is_entering ? 1 : -1;
  if (is_entering) {
    state->exc_value = Py_NewRef(top.object);
    frame_give(frame, (Slot){previous ? previous : Py_NewRef(Py_None), top.ref});
    frame_give(frame, top);
  } else {
    state->exc_value = top.object == Py_None ? NULL : Py_NewRef(top.object);
    slot_drop(top);
    Py_XDECREF(previous);
  }
  return frame_consume(frame, 0, 0);
}

Flow execute_exception(Machine *machine, Frame *frame, const Instruction *instruction) {
  const int n = instruction->argument;
  if (instruction->opcode == DO_RAISE)
    return n ? raise_new(machine, frame_peek(frame, n), n == 2) : raise_handled(machine);
  Slot top = *frame_peek(frame, 1);
  if (instruction->opcode == DO_MATCH_EXCEPTION) {
    PyTypeObject *type = guard_type(machine, *frame_peek(frame, 2));
    return frame_replace(frame, 1, slot_boolean(matches(machine, type, top, true)));
  }
  if (!slot_is_late(machine, top))
    recorder_stop(machine, STOP_QUIET, "an exception from before is handled");
  switch (instruction->opcode) {
  case DO_RERAISE:
    machine->thrown = top.ref;
    exception_restore(frame_take(frame).object);
    return FLOW_RERAISE;
  case DO_EXIT_WITH_EXCEPTION: return exit_with_exception(machine, frame, n);
  default: return switch_handled(machine, frame, instruction->opcode == DO_ENTER_HANDLER);
  }
}
