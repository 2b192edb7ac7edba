/* The flow of control between frames. */
#include "capture/interpreter/interpreter.h"

enum { TICKS_PER_BREATH = 1024, MAX_NESTED_STEPS = 1000000 };

int interpreter_breathe(Machine *machine) {
  if (++machine->ticks % TICKS_PER_BREATH) return 0;
  /* A loop below a model cannot be cut, so the model's whole instruction is left to eager. */
  if (machine->recording && machine->recorder->steps.count > MAX_NESTED_STEPS)
    recorder_stop(machine, STOP_QUIET, "a very long loop");
  PyEval_RestoreThread(PyEval_SaveThread());
  if (PyErr_CheckSignals() == 0) return 0;
  recorder_abandon(machine);
  return -1;
}

static Flow return_to_caller(Machine *machine) {
  Frame *frame = frame_pop(machine);
  Slot result = frame_take(frame);
  Slot instance = frame->slots[FRAME_INSTANCE];
  if (instance.object) result = construction_result(machine, instance, result);
  frame_destroy(frame);
  return frame_replace(machine->top, 0, result);
}

static Flow follow(Machine *machine, int base, Flow flow) {
  if (flow == FLOW_RETURN && machine->depth > base) flow = return_to_caller(machine);
  if (flow != FLOW_RAISE && flow != FLOW_RERAISE) return flow;
  return exception_unwind(machine, base, flow == FLOW_RERAISE) ? FLOW_ON : FLOW_RAISE;
}

Flow interpreter_advance(Machine *machine, int base) {
  if (!machine->recording) frames_reveal(machine);
  return follow(machine, base,
                call_raise_failure(machine) ? FLOW_RAISE : instruction_execute(machine));
}

Flow interpreter_run(Machine *machine, Frame *frame, bool is_throwing) {
  if (Py_EnterRecursiveCall("")) {
    recorder_abandon(machine);
    return FLOW_RAISE;
  }
  int outer_nested_depth = machine->nested_depth;
  if (!machine_is_nested(machine)) machine->nested_depth = machine->depth;
  frame->caller = machine->top;
  machine->top = frame;
  int base = ++machine->depth;
  Flow flow = is_throwing ? follow(machine, base, FLOW_RAISE) : FLOW_ON;
  while (flow == FLOW_ON) flow = interpreter_advance(machine, base);
  frame_pop(machine);
  machine->nested_depth = outer_nested_depth;
  Py_LeaveRecursiveCall();
  return flow;
}
