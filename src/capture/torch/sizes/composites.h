/* Symbolic sizes in a call that the dispatch mode records. The tape has symbols. */
#ifndef STATOR_CAPTURE_TORCH_SIZES_COMPOSITES_H
#define STATOR_CAPTURE_TORCH_SIZES_COMPOSITES_H

#include "capture/torch/operation.h"

void composite_begin(Tape *tape);
/* Turns the ints among one of its operators' arguments back into sizes, or pins the whole call. */
void composite_recall(const Operation *operation, const Overload *overload, Argument *arguments);

#endif
