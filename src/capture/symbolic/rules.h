/* Carries symbolic sizes through the calls and operators that a tape records. Each function does
 * nothing for a tape without symbols. */
#ifndef STATOR_CAPTURE_SYMBOLIC_RULES_H
#define STATOR_CAPTURE_SYMBOLIC_RULES_H

#include "capture/torch/operation.h"

/* A call that is not bound to one operator runs C++ that may read sizes unseen. */
void rules_begin_call(Tape *tape, const TapeCall *call, bool is_bound);
/* Puts the call's symbolic integers among the arguments, and gives each result its Varying. */
void rules_infer(Operation *operation, const Invocation *invocation, Argument *arguments);
/* Pins what an operator made without a node, and so without a rule. */
void rules_end_operation(Operation *operation);

#endif
