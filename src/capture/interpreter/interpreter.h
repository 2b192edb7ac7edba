/* The bytecode interpreter. It is one interpreter whether or not a recording is under way: when
 * none is, the models that it calls hand each operation straight to CPython. */
#ifndef STATOR_CAPTURE_INTERPRETER_INTERPRETER_H
#define STATOR_CAPTURE_INTERPRETER_INTERPRETER_H

#include "capture/model/call.h"

typedef enum Flow {
  FLOW_ON,
  FLOW_RETURN, /* the value is on top of the frame's stack, as after the next */
  FLOW_YIELD,
  FLOW_RAISE,
  FLOW_RERAISE, /* the frame is in the traceback already */
} Flow;

/* Executes the top frame's instruction. It changes the frame only once nothing more can stop the
 * recording, since a segment that ends here takes its snapshot from the frame as it is. */
Flow instruction_execute(Machine *machine);

/* Executes one instruction, and follows its return or its exception into the callers, down to the
 * frame at depth `base`. Any flow but FLOW_ON is that frame's, which is still on top. */
Flow interpreter_advance(Machine *machine, int base);

/* Runs a frame, for a model in C, until it returns, yields or raises; `is_throwing` starts it with
 * the pending exception. The frame is the caller's again afterwards. */
Flow interpreter_run(Machine *machine, Frame *frame, bool is_throwing);

/* Whether the instruction about to be recorded frees an object from before, visibly. */
bool instruction_ends_a_life(const Machine *machine);

/* Lets signal handlers and other threads run now and then. */
int interpreter_breathe(Machine *machine);

/* Runs the call that the root frame describes, through segments where it can. */
PyObject *driver_run(Machine *machine);

typedef struct CallCounts {
  long long compiled, recorded, eager;
} CallCounts;

extern CallCounts call_counts;

/* A frame for a Python function with the call's arguments in its locals. NULL without an exception
 * if they do not fit, which is left for CPython to put into words. */
Frame *frame_bind(Machine *machine, const Call *call, Code *code);

/* Takes a bound frame of a generator function, and gives the generator. */
Slot generator_start(Machine *machine, Frame *frame);
bool generator_is_followed(const Machine *machine, Slot generator);
/* Whether `generator_resume` can take this value now; CPython must do it if not. */
bool generator_accepts(const Machine *machine, Slot generator, Slot value);
/* Sends a value into a generator that is followed, or with an empty one throws the pending
 * exception. Gives what it yields or, setting `has_returned`, what it returns. */
Slot generator_resume(Machine *machine, Slot generator, Slot value, bool *has_returned);

/* Raises the StopIteration that carries what a generator returned. */
void generator_raise_result(Machine *machine, Slot result);

static inline Slot *frame_local(const Frame *frame, int index) {
  return &frame->slots[FRAME_LOCALS + index];
}
/* The top `count` slots of the stack. */
static inline Slot *frame_peek(const Frame *frame, int count) {
  return &frame->slots[frame->slot_count - count];
}
static inline void frame_give(Frame *frame, Slot owned) {
  frame->slots[frame->slot_count++] = owned;
}
static inline Slot frame_take(Frame *frame) {
  Slot slot = frame->slots[--frame->slot_count];
  frame->slots[frame->slot_count] = NO_SLOT;
  return slot;
}
static inline void frame_discard(Frame *frame, int count) {
  frame_truncate(frame, frame->slot_count - count);
}

/* Replaces the top `count` slots by a result, and moves on; or passes on its failure. */
static inline Flow frame_replace(Frame *frame, int count, Slot result) {
  if (!result.object) return FLOW_RAISE;
  frame_discard(frame, count);
  frame_give(frame, result);
  frame->position++;
  return FLOW_ON;
}
/* The same for an instruction without a result, which fails with a negative status. */
static inline Flow frame_consume(Frame *frame, int count, int status) {
  if (status < 0) return FLOW_RAISE;
  frame_discard(frame, count);
  frame->position++;
  return FLOW_ON;
}

/* The instructions of one topic each. */
Flow execute_variable(Machine *machine, Frame *frame, const Instruction *instruction);
Flow execute_call(Machine *machine, Frame *frame, const Instruction *instruction);
Flow execute_exception(Machine *machine, Frame *frame, const Instruction *instruction);
Flow execute_import(Machine *machine, Frame *frame, const Instruction *instruction);
Flow execute_match(Machine *machine, Frame *frame, const Instruction *instruction);

/* Makes a call on behalf of the instruction, whose result replaces the top `operand_count` slots.
 */
Flow call_from_stack(Machine *machine, Frame *frame, Call call, int operand_count);

/* Both are borrowed. */
Slot frame_globals(Machine *machine, const Frame *frame);
Slot frame_builtins(Machine *machine, const Frame *frame);

/* Notes that an exception object is about to be raised, which changes it for good. */
void exception_note_raised(Machine *machine, Slot exception);

/* Sends the pending exception to a handler in the top frame or a caller, down to depth `base`.
 * Returns false, with the exception still pending, if there is none. */
bool exception_unwind(Machine *machine, int base, bool is_reraised);

#endif
