/* Operators whose data decides the length of a result. That length is a new symbol, which the run
 * defines by measuring the result. */
#include "capture/torch/classify.h"
#include "capture/torch/sizes/layout.h"
#include "capture/torch/sizes/rules.h"

/* Callables that do nothing with that length but hand the result on. */
static const char passing_callables[] = "nonzero argwhere where masked_select bincount unique* "
                                        "_unique* repeat_interleave __getitem__";
static const char measured_operators[] =
    "nonzero masked_select bincount repeat_interleave _unique _unique2 unique_consecutive";

/* The position of the mask in a list of indices that has no other tensor, or -1. */
static int find_lone_mask(const Operation *operation) {
  PyObject *indices = operation->invocation->values[1];
  for (int i = 0; operation->work->operands.count == 2 && i < Py_SIZE(indices); i++) {
    if (PySequence_Fast_GET_ITEM(indices, i) != Py_None) return i;
  }
  return -1;
}

bool rules_admit_measured(Operation *operation) {
  Tape *tape = operation->tape;
  const TapeCall *call = tape->current_call;
  int dimension = overload_find_parameter(operation->overload, "dim");
  bool is_known =
      operation_is_named(operation, "index")
          ? find_lone_mask(operation) >= 0
          : operation_is_named(operation, measured_operators) &&
                (dimension == NO_PARAMETER || operation->invocation->values[dimension] == Py_None);
  operation->is_measured =
      is_known && call && call->may_measure && !operation->overload->writes &&
      symbolic_may_stage(tape) &&
      (tape->call_is_bound || is_listed(passing_callables, classify_name(call->callable))) &&
      symbolic_open(tape);
  return operation->is_measured;
}

static Varying select_by_mask(const Operation *operation, Size length) {
  Tape *tape = operation->tape;
  Varying whole = layout_of(tape, operation->work->operands.items[0].id);
  Varying mask = layout_of(tape, operation->work->operands.items[1].id);
  int place = find_lone_mask(operation);
  for (int d = 0; d < mask.rank; d++) symbolic_equal(tape, mask.sizes[d], whole.sizes[place + d]);
  Varying selected = whole;
  selected.rank += 1 - mask.rank;
  selected.sizes[place] = length;
  for (int d = place + 1; d < selected.rank; d++)
    selected.sizes[d] = whole.sizes[d + mask.rank - 1];
  return selected;
}

/* `unique` gives values, an inverse and counts; the last two are empty unless they were asked for.
 */
static Varying sizes_of_result(const Operation *operation, uint32_t index, Size length) {
  Tape *tape = operation->tape;
  if (operation_is_named(operation, "index")) return select_by_mask(operation, length);
  const Geometry *real = &operation->work->results.items[index].sighting.geometry;
  if (index > 0 && geometry_count(real) == 0) return layout_of_geometry(tape, real);
  if (index == 1) return layout_of(tape, operation->work->operands.items[0].id);
  Varying layout = layout_of_geometry(tape, real);
  layout.sizes[0] = length;
  return layout;
}

void rules_measure(Operation *operation) {
  Tape *tape = operation->tape;
  Workspace *work = operation->work;
  int axis = operation_is_named(operation, "index") ? find_lone_mask(operation) : 0;
  int64_t hint = work->results.items[0].sighting.geometry.sizes[axis];
  Size length = symbolic_add(tape, hint, (Bounds){0, INT64_MAX}, true);
  for (uint32_t i = 0; i < work->results.count; i++) {
    Geometry *real = &work->results.items[i].sighting.geometry;
    Varying layout = sizes_of_result(operation, i, length);
    /* An empty result or a single row says nothing of the strides at other lengths. */
    if (!layout_fill_dense(tape, real, &layout) || hint <= 1 || geometry_count(real) == 0) {
      for (int d = 0; d < layout.rank; d++) {
        symbolic_pin(tape, layout.sizes[d]);
        layout.strides[d] = size_constant(real->strides[d]);
      }
    }
    real->varying = layout_store(tape, &layout);
  }
}
