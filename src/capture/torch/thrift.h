/* The call that records is eager's own, beside the recording's data. These savings, which change
 * no result, pay for that where eager is wasteful. */
#ifndef STATOR_CAPTURE_TORCH_THRIFT_H
#define STATOR_CAPTURE_TORCH_THRIFT_H

#include "capture/torch/recording.h"

/* `tape_run_plainly` for a bound call. The result may be given the memory of a spent operand. */
PyObject *thrift_run(Tape *tape, const TapeCall *call, const Invocation *invocation);

/* Has autograd keep less for the result of a call that was just recorded. Never raises. */
void thrift_narrow_saved(const Tape *tape, PyObject *result);

#endif
