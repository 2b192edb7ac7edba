/* One operator that has run and is being added to the graph: what operation.c, which records pure
 * operators, shares with mutation.c, which records those that change a tensor.
 *
 * A function that returns false has spoiled the tape. */
#ifndef STATOR_CAPTURE_TORCH_OPERATION_H
#define STATOR_CAPTURE_TORCH_OPERATION_H

#include "capture/torch/library.h"
#include "capture/torch/recording.h"
#include "ir/element.h"

typedef struct Operation {
  Tape *tape;
  Workspace *work;
  const Invocation *invocation;
  const Overload *overload;
  bool bumps_version;
  bool returns_data; /* the result holds something other than tensors */
  bool is_measured;  /* its data decides the length of a result */
} Operation;

static inline bool operation_refuse(const Operation *operation, const char *reason) {
  return tape_spoil(operation->tape, TAPE_RESIDUAL, reason);
}

static inline bool operation_is_named(const Operation *operation, const char *names) {
  return operation->overload->is_aten && is_listed(names, operation->overload->base_name);
}

/* operation.c */

/* Appends to `work->results`. */
Result *operation_add_result(Operation *operation, PyObject *tensor, TapeId parent);
/* Adds a node for the invocation, with one value for each of `work->results`. Sets `first` to the
 * first of them. */
bool operation_add_node(Operation *operation, const Invocation *invocation, ValueId *first);
/* A copy of the value, converted and laid out as `geometry` says. */
ValueId operation_add_copy(Tape *tape, ValueId value, const Geometry *geometry);
/* Tracks the first `count` results. `first` is NO_VALUE if no node was added. */
bool operation_track_results(Operation *operation, uint32_t count, ValueId first);
/* Tracks a view with arbitrary strides, which must stay inside the root of `parent`. */
TapeId operation_track_window(Operation *operation, const Sighting *sighting, TapeId parent);

/* mutation.c */

bool mutation_record_write(Operation *operation);
bool mutation_record_view_change(Operation *operation);

#endif
