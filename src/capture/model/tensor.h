/* Calls into PyTorch: operators go on the tape, and questions are answered under guards. */
#ifndef STATOR_CAPTURE_MODEL_TENSOR_H
#define STATOR_CAPTURE_MODEL_TENSOR_H

#include "capture/model/call.h"

/* The callable is pinned, and may be a getset descriptor to be read. */
Slot tensor_call(Machine *machine, const Call *call, TorchRole role);

/* The recording's tape, made when first needed. NULL once recording has stopped. */
Tape *tensor_tape(Machine *machine);
/* The innermost line of the user's own, since one inside PyTorch would tell them little. */
Source tensor_source(const Machine *machine);
/* Guards all that compiled code assumes of a tensor, and gives its register; or stops. */
Ref tensor_guard(Machine *machine, Slot tensor);
/* The id of a guarded tensor or a variable, which is made an input of the tape if it is not on it.
 */
TapeId tensor_put_on_tape(Machine *machine, Ref ref, PyObject *object);
/* A register for what the tape has just made. TAPE_NONE abandons the recording. */
Ref tensor_add_result(Machine *machine, TapeId id);
/* Adds a side exit for the other truth value of a tensor's one element, if guessing still pays. */
bool tensor_guess(Machine *machine, TapeId id, bool truth);

/* Between two segments, numbers are read straight from a tensor's memory. Empty, with no exception,
 * if the call is no such read. */
Slot tensor_read_directly(Machine *machine, const Call *call);
/* The truth of any object, while nothing is recorded. */
int tensor_truth_directly(Machine *machine, Slot value);

#endif
