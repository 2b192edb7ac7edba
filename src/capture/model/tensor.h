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

/* Between two segments, numbers are read straight from a tensor's memory. Empty, with no exception,
 * if the call is no such read. */
Slot tensor_read_directly(Machine *machine, const Call *call);
/* The truth of any object, while nothing is recorded. */
int tensor_truth_directly(Machine *machine, Slot value);

#endif
