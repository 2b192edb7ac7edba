/* Carries symbolic sizes through the calls and operators that a tape records. Each function does
 * nothing for a tape without symbols. */
#ifndef STATOR_CAPTURE_TORCH_SIZES_RULES_H
#define STATOR_CAPTURE_TORCH_SIZES_RULES_H

#include "capture/torch/operation.h"

void rules_begin_call(Tape *tape);
/* Puts the call's symbolic integers among the arguments, and gives each result its Varying. */
void rules_infer(Operation *operation, const Invocation *invocation, Argument *arguments);
/* Pins what an operator made without a node, and so without a rule. */
void rules_end_operation(Operation *operation);

/* These two spoil the tape instead if the call refuses pins. */
void rules_pin_tensor(Tape *tape, TapeId id);
void rules_pin_integers(Tape *tape, const TapeCall *call);
/* Whether an integer for this parameter can be symbolic. */
bool rules_may_vary(const Operation *operation, const Overload *overload, int position);

/* measured.c */

/* Whether an operator whose data decides its sizes can be recorded. Gives the tape symbols if so.
 */
bool rules_admit_measured(Operation *operation);
void rules_measure(Operation *operation);

#endif
