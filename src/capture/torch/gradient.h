/* What recording must do for autograd. A function that returns false has spoiled the tape. */
#ifndef STATOR_CAPTURE_TORCH_GRADIENT_H
#define STATOR_CAPTURE_TORCH_GRADIENT_H

#include "capture/torch/recording.h"

static inline bool gradient_is_tracking(const Tape *tape) {
  return tape->grad_is_enabled && tape->gradients.has_source;
}

void gradient_note_input(Tape *tape, TapeId id);
void gradient_begin_call(Tape *tape);
/* `storage_read` for an operator's operand. */
ValueId gradient_read(Tape *tape, TapeId id);
/* The same outside any call, for a tensor that enters or leaves a region which needs gradients. */
ValueId gradient_read_crossing(Tape *tape, TapeId id, PyObject *object);
bool gradient_admit_write(Tape *tape, TapeId id); /* before `storage_write` */
/* Notes which tensors the call has left with a history. */
bool gradient_admit_call(Tape *tape, const TapeCall *call);

/* Leaves a checkpoint that began at the mark. False without memory. */
bool gradient_end_checkpoint(Tape *tape, uint32_t mark);
bool gradient_has_drawn(const Tape *tape, uint32_t mark); /* random numbers, since then */
bool gradient_node_draws(const Node *node);

/* Whether autograd passes the tensor's gradient on to its root, which is another tensor. */
static inline bool gradient_is_view(const Tape *tape, TapeId id) {
  const Tracked *tensor = tape_tensor(tape, id), *root = tape_root(tape, id);
  return tensor != root && root->requires_grad && tensor->requires_grad &&
         tensor->linkage == LINKAGE_VIEW && tensor->grad_was_enabled;
}

#endif
