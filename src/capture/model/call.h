/* Calls. A Python function is interpreted; a C callable is modelled, pure, or residual. A model
 * does what its original does, on the real objects, through operations that note what they relied
 * on. */
#ifndef STATOR_CAPTURE_MODEL_CALL_H
#define STATOR_CAPTURE_MODEL_CALL_H

#include "capture/cpython/names.h"
#include "capture/model/guard.h"

typedef struct Call {
  Slot callable;
  const Slot *arguments; /* the positional ones, then the keywords' values */
  Py_ssize_t count;      /* of the positional ones */
  PyObject *names;       /* of the keywords, or NULL */
  /* The result is the instruction's. A Python function is then not run but left in
   * `machine->entering`, so that a segment can end inside it. */
  bool is_tail;
  int detail; /* tells apart the callables that share a model */
} Call;

static inline Py_ssize_t call_keyword_count(const Call *call) {
  return call->names ? PyTuple_GET_SIZE(call->names) : 0;
}
static inline Py_ssize_t call_total(const Call *call) {
  return call->count + call_keyword_count(call);
}
/* Borrowed; empty if it was not given. */
Slot call_keyword(const Call *call, PyObject *name);
Slot call_argument(const Call *call, Py_ssize_t position, PyObject *name);

Slot call_value(Machine *machine, const Call *call);
Slot call_slots(Machine *machine, Slot callable, const Slot *arguments, Py_ssize_t count);
Slot call_method(Machine *machine, Slot owner, PyObject *name, const Slot *arguments,
                 Py_ssize_t count);
/* Calls another callable on `first`, if that is not empty, and the arguments after `skipped`. */
Slot call_forward(Machine *machine, const Call *call, Slot callable, Slot first,
                  Py_ssize_t skipped);

/* Hands the call to `entry` of `stator._custom_functions`, after the session's number. */
Slot call_custom_function(Machine *machine, const Call *call, const char *entry);
/* Calls what was found on the type of the first operand, as a method of that operand. */
Slot call_special(Machine *machine, Slot method, const Slot *operands, Py_ssize_t count);
/* Interprets a Python function whose code is guarded, whatever the library's rules say of it. */
Slot call_inline(Machine *machine, const Call *call);

/* Leaves the call to CPython, and notes nothing. */
Slot call_natively(Machine *machine, const Call *call);
/* The same as a graph break. A NULL reason names the callable. */
Slot call_residual(Machine *machine, const Call *call, Stop stop, const char *reason);
static inline Slot call_unmodelled(Machine *machine, const Call *call) {
  return call_residual(machine, call, STOP_CALL, NULL);
}
/* Makes the call, and has a replay make it again: as a query, to build an object, or to change
 * `target`. */
Slot call_recorded(Machine *machine, const Call *call, StepKind kind, Slot target);

/* Calls an object with no arguments and records nothing, but interprets the Python functions below
 * it, so that PyTorch's control flow runs in its plain form and not through TorchDynamo. */
PyObject *call_seeking_control(const Machine *machine, PyObject *callable);

/* Raises the machine's own failure, if it has one that the program has not met yet. */
bool call_raise_failure(Machine *machine);

bool is_none(Machine *machine, Slot value);

/* Takes what `__init__` returned, and gives the instance. */
Slot construction_result(Machine *machine, Slot instance, Slot result);

#endif
