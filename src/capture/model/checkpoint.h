/* `torch.utils.checkpoint.checkpoint` inside a compiled call. */
#ifndef STATOR_CAPTURE_MODEL_CHECKPOINT_H
#define STATOR_CAPTURE_MODEL_CHECKPOINT_H

#include "capture/model/call.h"

/* The callable is guarded. */
Slot checkpoint_call(Machine *machine, const Call *call);

/* Whether what is recorded now will run again in CPython, in this call's backward pass. It must
 * then take the path that CPython takes. */
bool checkpoint_is_open(const Machine *machine);

#endif
