/* PyTorch's own function runs in the call that records, which so takes no more memory than eager.
 * It is given a stand-in for the checkpointed function, whose first call is interpreted. The tape
 * notes which nodes that added, and the compiled backward pass computes them again.
 *
 * That runs no Python, so a function with effects, which eager has twice, is left to eager. */
#include "capture/model/checkpoint.h"

#include <string.h>

#include "capture/model/pure.h"
#include "capture/model/registry.h"
#include "capture/model/symbolic/inputs.h"
#include "capture/model/symbolic/regions.h"
#include "capture/model/tensor.h"
#include "capture/torch/gradient.h"

static const char OPTIONS[] =
    "use_reentrant preserve_rng_state context_fn determinism_check debug early_stop";

typedef struct Checkpoint {
  Machine *machine;
  const Call *call;
  bool recomputes, draws_anew;
  Ref result;
} Checkpoint;

bool checkpoint_is_open(const Machine *machine) {
  const Tape *tape = machine->recording ? machine->recorder->tape : NULL;
  return tape && tape->gradients.checkpoint_depth > 0;
}

static const char *keyword_name(const Call *call, Py_ssize_t index) {
  const char *name = PyUnicode_AsUTF8(PyTuple_GET_ITEM(call->names, index));
  if (!name) PyErr_Clear();
  return name ? name : "";
}

/* Borrowed; NULL if it was not given. */
static PyObject *find_option(const Call *call, const char *name) {
  for (Py_ssize_t i = 0; i < call_keyword_count(call); i++) {
    if (strcmp(keyword_name(call, i), name) == 0) return call->arguments[call->count + i].object;
  }
  return NULL;
}

static bool pin_options(Machine *machine, const Call *call) {
  for (Py_ssize_t i = 0; i < call_keyword_count(call); i++) {
    if (is_listed(OPTIONS, keyword_name(call, i)) &&
        !value_pin(machine, call->arguments[call->count + i]))
      return false;
  }
  return true;
}

/* `names` are those of the keywords that PyTorch passes on. */
static Slot call_function(Machine *machine, const Call *call, PyObject *names) {
  Call inner = {.callable = call->arguments[0], .count = call->count - 1, .names = names};
  Slots arguments = {0};
  int status = 0;
  for (Py_ssize_t i = 1; status == 0 && i < call->count; i++)
    status = slots_push(&arguments, call->arguments[i]);
  for (Py_ssize_t i = 0; status == 0 && i < call_keyword_count(&inner); i++)
    status = slots_push(&arguments, call_keyword(call, PyTuple_GET_ITEM(names, i)));
  inner.arguments = arguments.items;
  Slot result = status == 0 ? call_value(machine, &inner) : NO_SLOT;
  slots_release(&arguments);
  return result;
}

static Slot record_function(const Checkpoint *checkpoint, PyObject *names) {
  Machine *machine = checkpoint->machine;
  if (bridge_obstacle()) recorder_stop(machine, STOP_CALL, "a checkpoint is being debugged");
  if (!checkpoint->recomputes || !machine->recording)
    return call_function(machine, checkpoint->call, names);
  Tape *tape = machine->recorder->tape;
  Beginning beginning = region_note_beginning(machine);
  uint32_t mark = tape_mark(tape);
  tape->gradients.checkpoint_depth++;
  Slot result = call_function(machine, checkpoint->call, names);
  if (!machine->recording || !result.object) return result;
  const char *changed = region_find_change(machine, beginning);
  if (changed) {
    recorder_stop(machine, STOP_MUTATION, "a checkpointed function changes %s", changed);
  } else if (checkpoint->draws_anew && gradient_has_drawn(tape, mark)) {
    recorder_stop(machine, STOP_CALL,
                  "a checkpointed function draws other numbers the second time");
  } else if (!gradient_end_checkpoint(tape, mark)) {
    recorder_abandon(machine);
  }
  return result;
}

/* `self` is a capsule, whose context is the checkpoint until the first call, and the function. */
static PyObject *stand_in(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                          PyObject *names) {
  Checkpoint *checkpoint = PyCapsule_GetContext(PyTuple_GET_ITEM(self, 0));
  if (!checkpoint)
    return PyObject_Vectorcall(PyTuple_GET_ITEM(self, 1), arguments, (size_t)count, names);
  PyCapsule_SetContext(PyTuple_GET_ITEM(self, 0), NULL);
  Slot result = record_function(checkpoint, names);
  checkpoint->result = result.ref;
  return result.object;
}

static Slot record_checkpoint(Checkpoint *checkpoint) {
  static PyMethodDef definition = {"checkpointed", (PyCFunction)(void (*)(void))stand_in,
                                   METH_FASTCALL | METH_KEYWORDS, NULL};
  const Call *call = checkpoint->call;
  PyObject *capsule = PyCapsule_New(&definition, NULL, NULL);
  PyObject *self = capsule ? PyTuple_Pack(2, capsule, call->arguments[0].object) : NULL;
  Slots arguments = {0};
  int status =
      slots_give(&arguments, slot_constant(self ? PyCFunction_New(&definition, self) : NULL));
  for (Py_ssize_t i = 1; status == 0 && i < call_total(call); i++)
    status = slots_push(&arguments, call->arguments[i]);
  Slot result = NO_SLOT;
  if (status == 0) {
    Call real = *call;
    real.arguments = arguments.items;
    frames_reveal(checkpoint->machine);
    PyCapsule_SetContext(capsule, checkpoint);
    result = (Slot){call_natively(checkpoint->machine, &real).object, checkpoint->result};
    PyCapsule_SetContext(capsule, NULL);
  }
  if (!result.object) recorder_abandon(checkpoint->machine);
  slots_release(&arguments);
  Py_XDECREF(self);
  Py_XDECREF(capsule);
  return result;
}

/* This kind is an `autograd.Function`, whose two passes each call the function. */
static Slot call_reentrant(Machine *machine, const Call *call) {
  return call_custom_function(machine, call, "enter_checkpoint");
}

Slot checkpoint_call(Machine *machine, const Call *call) {
  PyObject *is_reentrant = find_option(call, "use_reentrant");
  if (call->count == 0 || !is_reentrant || !PyBool_Check(is_reentrant) ||
      !pin_options(machine, call))
    return call_residual(machine, call, STOP_CALL,
                         "a checkpoint has a context_fn, or no use_reentrant");
  if (is_reentrant == Py_True && !checkpoint_is_open(machine)) return call_reentrant(machine, call);
  /* The modes are read before PyTorch has pushed its hooks. */
  Tape *tape = tensor_tape(machine);
  if (tape) tape_touch_state(tape);
  PyObject *preserves = find_option(call, "preserve_rng_state");
  Checkpoint checkpoint = {machine, call, ambient_grad_enabled(),
                           preserves && preserves != Py_True};
  bool is_hooked = ambient_hooks_saved_tensors() && !checkpoint_is_open(machine);
  if (!tape || is_reentrant == Py_True ||
      (checkpoint.recomputes && (is_hooked || !inputs_run_natively(machine))))
    return call_residual(machine, call, STOP_CALL, "only PyTorch can run this checkpoint again");
  return record_checkpoint(&checkpoint);
}
