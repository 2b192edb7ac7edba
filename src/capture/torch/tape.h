/* The tensor half of one trace segment. The interpreter hands each call into PyTorch to the tape,
 * which runs it for real and notes it in a graph, with views and writes made pure. The tape keeps
 * no intermediate tensor alive between calls. Finishing it gives a Program. */
#ifndef STATOR_CAPTURE_TORCH_TAPE_H
#define STATOR_CAPTURE_TORCH_TAPE_H

#include <Python.h>
#include <stdbool.h>
#include <stdint.h>

#include "ir/graph.h"

typedef struct Tape Tape;
typedef struct Program Program;

/* One tensor object (or one changing number) of the recorded run. Dense, from 0. */
typedef int32_t TapeId;
enum { TAPE_NONE = -1 };

/* Notes the ambient state (grad, inference and autocast modes, default dtype) as it is now. */
Tape *tape_create(void);
void tape_destroy(Tape *tape);

/* A place in the recording, in constant time. */
uint32_t tape_mark(const Tape *tape);

/* The line that is blamed from now on. Its strings are copied. */
void tape_set_source(Tape *tape, Source source);

/* Adds the program's next input: a tensor that has a TensorGuard and was not added before, or an
 * exact int, float or bool. Returns TAPE_NONE with an exception on failure, and without one if the
 * tensor overlaps an input that was written, in which case the segment must end first. */
TapeId tape_add_input(Tape *tape, PyObject *object);

typedef struct TapeOperand {
  PyObject *object; /* borrowed */
  TapeId id;
  int position; /* of a number, in `arguments`; unused for a tensor */
} TapeOperand;

/* An int among the arguments that stands for a symbolic size. */
typedef struct TapeSize {
  int position; /* in `arguments` */
  int item;     /* of the sequence there, or -1 */
  Size size;
} TapeSize;

/* A call in vectorcall form; for a method or a getset descriptor, `self` is the first argument. The
 * arguments hold only constants and tensors, perhaps inside tuples, lists and slices. */
typedef struct TapeCall {
  PyObject *callable; /* a TORCH_OPERATOR */
  PyObject *const *arguments;
  Py_ssize_t positional_count;
  PyObject *keyword_names;     /* or NULL */
  const TapeOperand *operands; /* every tensor in the arguments, and each changing number */
  int operand_count;
  Source source; /* its strings are borrowed for the call */
  const TapeSize *sizes;
  int size_count;
  bool refuses_pins; /* a call that needs a symbolic size as a constant is TAPE_SIZED */
  bool may_measure;  /* a size that data decides may become a symbol; else it is TAPE_SIZED */
  bool spends_first; /* Python has one reference to the first argument, and drops it afterwards */
} TapeCall;

/* Whether the number at `position` may be an input rather than a constant. Ignores `operands`. */
bool tape_takes_number(const TapeCall *call, int position);

/* Whether it will be recorded as one operator, whose integers may be symbolic. */
bool tape_binds_call(const TapeCall *call);

typedef enum TapeOutcome {
  TAPE_RECORDED,  /* ran, and is in the graph */
  TAPE_RAISED,    /* ran and raised */
  TAPE_RESIDUAL,  /* ran, but cannot be in a graph: a graph break */
  TAPE_SIZED,     /* ran, but its data decided a size or was read: the segment ends, silently */
  TAPE_NEEDS_GRAD /* ran, and only eager can give its gradients */
} TapeOutcome;

/* Runs the call exactly once. `result` is a new reference unless it raised. After any outcome but
 * TAPE_RECORDED there is a `reason`, and the tape can only be finished at an earlier mark. */
TapeOutcome tape_call(Tape *tape, const TapeCall *call, PyObject **result, const char **reason);

/* The id of a tensor in the result of the last TAPE_RECORDED call: an operand's id if it is that
 * very object. Every tensor in the result has one; all else in it is constant. */
TapeId tape_identify(const Tape *tape, PyObject *tensor);

/* Whether a tensor's elements are still those that an input had when the segment began. */
bool tape_is_pristine_input(const Tape *tape, TapeId id);

/* Whether a tensor is a counter: an input of one element, to which the segment has only added 1, as
 * an optimizer does to its `step`. `bridge_read_successor` of the input then gives its value. */
bool tape_is_counter(const Tape *tape, TapeId id);
/* The same for one that the segment made from a number, so that its value is constant. */
bool tape_is_new_counter(const Tape *tape, TapeId id);

/* Adds a side exit: the one-element tensor must have this truth value. */
int tape_check_truth(Tape *tape, TapeId id, bool expected, Source source);

/* Widens the ambient guard to all that a TORCH_SETTER can change. */
void tape_touch_state(Tape *tape);

/* Compiles what was recorded up to `mark` into a program that gives the `live` tensors, none of
 * which is an input, with eager's strides and aliasing. It takes all inputs ever added, in order.
 * `session` is the `stator._session.Session` that chooses the backend and hears of failures. */
Program *tape_finish(Tape *tape, uint32_t mark, const TapeId *live, int live_count,
                     PyObject *session);

/* A program that only guards the ambient state. */
Program *tape_finish_empty(Tape *tape);

/* A str if the program must not run, because it is over a limit or only eager can give its
 * gradients; else NULL. */
PyObject *program_refusal(const Program *program);
bool program_is_over_limit(const Program *program);

void program_destroy(Program *program);
int program_traverse(const Program *program, visitproc visit, void *arg);

/* Whether the ambient state is that of the recording. Never raises. */
bool program_check_ambient(const Program *program);
PyObject *program_describe_ambient(const Program *program); /* a str: what differs */

typedef enum ProgramOutcome {
  PROGRAM_DONE,
  PROGRAM_SIDE_EXIT, /* a check did not hold */
  PROGRAM_DECLINED,  /* bad data, a host operator raised, or a written input overlaps another */
  PROGRAM_FAILED,    /* with an exception that the caller must raise */
} ProgramOutcome;

/* `inputs` are borrowed and stay alive; those added after the mark may be NULL. `data` holds what
 * `tensor_guard_check` gave for each tensor. When done, `outputs` holds new references; otherwise
 * nothing has changed, the random generator included. `symbols` has a value for each of the tape's;
 * those that data defines are set. May release the GIL. */
ProgramOutcome program_run(Program *program, PyObject *const *inputs, void *const *data,
                           int64_t *symbols, PyObject **outputs);

/* A dict for reports: op_count, input_count, kernel_count, host_ops (a list of names),
 * backend_seconds, and with `verbose` the texts `graph` and `plan`. */
PyObject *program_describe(const Program *program, bool verbose);

#endif
