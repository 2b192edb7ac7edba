/* Chooses which sizes of an input are symbols: those that have been seen to change, those that the
 * user marked, or with `dynamic=True` all. A size of 0 or 1 never is, nor is a parameter's. */
#ifndef STATOR_CAPTURE_MODEL_SYMBOLIC_INPUTS_H
#define STATOR_CAPTURE_MODEL_SYMBOLIC_INPUTS_H

#include "capture/trace/recorder.h"

/* Whether the sizes and ints that a recording is given may become symbols. */
bool inputs_may_vary(Machine *machine);
/* Whether the backend is our own, which alone takes regions and sizes from data. */
bool inputs_run_natively(Machine *machine);

/* Relaxes the guard that was just made for an early tensor. */
void inputs_relax(Machine *machine, Slot tensor, TensorGuard *guard);

#endif
