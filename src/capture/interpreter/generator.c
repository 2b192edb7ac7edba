/* Generators are CPython's own objects throughout. To run one that the recording made, we move its
 * slots into a frame of ours, and move them back at its next `yield`. So it may escape, or outlive
 * the recording, at any time. One that existed before the segment is resumed by CPython. */
#include "capture/cpython/internals.h"
#include "capture/interpreter/interpreter.h"

/* The provenance of a generator's slots while CPython holds them. */
typedef struct Parked {
  Code *code;
  Slot function; /* kept alive by the recorder */
  GeneratorState state;
  bool is_running;
  int position, slot_count;
  Ref refs[];
} Parked;

enum { STATE_BITS = 2, PARK_OPERANDS = 2 };

static PyObject *native_create(PyObject *const *operands, Py_ssize_t count, intptr_t number) {
  (void)count, (void)number;
  return generator_create((PyCodeObject *)operands[0], (PyFunctionObject *)operands[1]);
}

/* The operands are the generator, its offset and state in one integer, and its slots. */
static PyObject *native_park(PyObject *const *operands, Py_ssize_t count, intptr_t number) {
  (void)number;
  long place = PyLong_AsLong(operands[1]);
  generator_park(operands[0], (GeneratorState)(place & ((1 << STATE_BITS) - 1)),
                 (int)(place >> STATE_BITS), operands + PARK_OPERANDS, (int)count - PARK_OPERANDS);
  Py_RETURN_NONE;
}

static GeneratorState state_after(const Frame *frame, Flow flow) {
  if (flow != FLOW_YIELD) return GENERATOR_FINISHED;
  const Instruction *instruction = &frame->code->instructions[frame->position];
  if (instruction->opcode == DO_RETURN_GENERATOR) return GENERATOR_CREATED;
  return instruction[-1].opcode == DO_SEND ? GENERATOR_DELEGATING : GENERATOR_SUSPENDED;
}

static bool names_other_exception(const Frame *frame, PyObject *name) {
  const PyFunctionObject *function = (PyFunctionObject *)frame->slots[FRAME_FUNCTION].object;
  PyObject *class = PyDict_GetItem(function->func_globals, name);
  if (!class) class = PyDict_GetItem(function->func_builtins, name);
  return class && PyExceptionClass_Check(class) &&
         !PyErr_GivenExceptionMatches(PyExc_GeneratorExit, class);
}

/* Follows a GeneratorExit from this instruction, past `except` clauses that name something else. */
static bool runs_code_when_closed(const Frame *frame, const Instruction *instruction) {
  const Instruction *instructions = frame->code->instructions;
  for (int position = instruction->handler; position >= 0;) {
    instruction = &instructions[position++];
    switch (instruction->opcode) {
    case DO_LOAD_GLOBAL:
      if (!names_other_exception(frame, instruction->object)) return true;
      break;
    case DO_JUMP_IF_FALSE:
      if (instruction[-1].opcode != DO_MATCH_EXCEPTION) return true;
      position = instruction->argument;
      break;
    case DO_RERAISE: position = instruction->handler; break;
    case DO_ENTER_HANDLER:
    case DO_LEAVE_HANDLER:
    case DO_MATCH_EXCEPTION:
    case DO_BUILD_TUPLE:
    case DO_COPY: break;
    default: return true;
    }
  }
  return false;
}

/* Takes the frame, whose two leading slots it reuses for the operands of `native_park`. */
static int park(Machine *machine, Slot generator, Parked *parked, Frame *frame, Flow flow) {
  _Static_assert((int)FRAME_LOCALS == (int)PARK_OPERANDS, "the slots are passed where they lie");
  PyObject *pending = exception_take();
  const Instruction *instruction = &frame->code->instructions[frame->position];
  parked->state = state_after(frame, flow);
  bool cleans_up = flow == FLOW_YIELD && runs_code_when_closed(frame, instruction);
  if (parked->state == GENERATOR_FINISHED) frame_truncate(frame, FRAME_LOCALS);
  parked->position = frame->position;
  parked->slot_count = frame->slot_count;
  for (int i = FRAME_LOCALS; i < frame->slot_count; i++) parked->refs[i] = frame->slots[i].ref;
  slot_drop(frame->slots[0]);
  frame->slots[0] = slot_copy(generator);
  frame->slots[1] =
      slot_constant(PyLong_FromLong((long)instruction->offset << STATE_BITS | parked->state));
  Slot done = NO_SLOT;
  if (frame->slots[1].object)
    done = record_store(machine, generator, native_park, frame->slots, frame->slot_count, 0);
  if (done.object && machine->recording) {
    machine->recorder->steps.items[done.ref].supersedes = true;
    if (cleans_up) fact_of(machine, done.ref)->flags |= FACT_CLEANS_UP;
  }
  frame_destroy(frame);
  if (pending) exception_restore(pending);
  return slot_status(done);
}

Slot generator_start(Machine *machine, Frame *frame) {
  Code *code = frame->code;
  size_t slot_count = FRAME_LOCALS + (size_t)code->local_count + (size_t)code->stack_size;
  Parked *parked = recorder_allocate(machine, sizeof(Parked) + slot_count * sizeof(Ref));
  Slot operands[] = {slot_constant((PyObject *)code->object), frame->slots[FRAME_FUNCTION]};
  Slot generator = NO_SLOT;
  /* Its opening instructions only make cells. */
  if (parked && recorder_keep(machine, operands[1].object) == 0 &&
      interpreter_run(machine, frame, false) == FLOW_YIELD) {
    record_operand(machine, operands[0]);
    record_operand(machine, operands[1]);
    /* Should it be dropped while it has handlers to run, the step before it says what to avoid. */
    record_opaque(machine, 0);
    generator = record_build(machine, native_create, operands, 2, 0);
  }
  if (!generator.object) {
    frame_destroy(frame);
    return NO_SLOT;
  }
  parked->code = code;
  parked->function = operands[1];
  if (machine->recording) fact_of(machine, generator.ref)->state = parked;
  if (park(machine, generator, parked, frame, FLOW_YIELD) < 0) Py_CLEAR(generator.object);
  return generator;
}

bool generator_is_followed(const Machine *machine, Slot generator) {
  if (!PyGen_CheckExact(generator.object) || !slot_is_late(machine, generator)) return false;
  const Parked *parked = fact_of(machine, generator.ref)->state;
  return parked && !parked->is_running;
}

bool generator_accepts(const Machine *machine, Slot generator, Slot value) {
  const Parked *parked = fact_of(machine, generator.ref)->state;
  if (!value.object) return parked->state != GENERATOR_DELEGATING;
  return parked->state != GENERATOR_CREATED || value.object == Py_None;
}

static void replace_stop_iteration(void) {
  PyObject *cause = exception_take();
  PyErr_SetString(PyExc_RuntimeError, "generator raised StopIteration");
  PyObject *error = exception_take();
  PyException_SetContext(error, Py_NewRef(cause));
  PyException_SetCause(error, cause);
  exception_restore(error);
}

Slot generator_resume(Machine *machine, Slot generator, Slot value, bool *has_returned) {
  Parked *parked = fact_of(machine, generator.ref)->state;
  *has_returned = value.object != NULL;
  if (parked->state == GENERATOR_FINISHED) return value.object ? slot_none() : NO_SLOT;
  Frame *frame = frame_create(parked->code);
  if (!frame) return NO_SLOT;
  frame->slots[FRAME_FUNCTION] = slot_copy(parked->function);
  generator_enter(generator.object, &frame_local(frame, 0)->object, SLOT_STRIDE);
  frame->slot_count = parked->slot_count;
  for (int i = FRAME_LOCALS; i < frame->slot_count; i++) frame->slots[i].ref = parked->refs[i];
  frame->position = parked->position + (value.object != NULL);
  if (value.object) frame_give(frame, slot_copy(value));
  parked->is_running = true;
  Flow flow = interpreter_run(machine, frame, !value.object);
  parked->is_running = false;
  generator_leave(generator.object);
  *has_returned = flow == FLOW_RETURN;
  Slot result = flow == FLOW_RAISE ? NO_SLOT : frame_take(frame);
  if (flow == FLOW_RAISE && PyErr_ExceptionMatches(PyExc_StopIteration)) replace_stop_iteration();
  if (park(machine, generator, parked, frame, flow) < 0) Py_CLEAR(result.object);
  return result;
}

void generator_raise_result(Machine *machine, Slot result) {
  Slot error =
      call_slots(machine, slot_constant(PyExc_StopIteration), &result, !is_none(machine, result));
  if (!error.object) return;
  exception_note_raised(machine, error);
  PyErr_SetObject(PyExc_StopIteration, error.object);
  slot_drop(error);
}
