/* Records `cond` and the loops as regions of the graph. `stator._control` has flattened what they
 * take and give into lists of tensors.
 *
 * Each body is interpreted once, on stand-ins whose data is only an example: nothing may depend on
 * it, and nothing from before the region may change. The real results then come from running the
 * plain Python form. If a region cannot be recorded for a reason that is not the program's fault,
 * the recording is dropped, and later ones follow the plain form instead.
 *
 * Where gradients are needed, every floating carry and result of a region requires them. A region
 * that meets its first such tensor in its body is recorded that way on the next call. */
#ifndef STATOR_CAPTURE_SYMBOLIC_REGIONS_H
#define STATOR_CAPTURE_SYMBOLIC_REGIONS_H

#include "capture/model/registry.h"

extern const Model region_models[];

int regions_initialize(PyObject *module);

static inline bool region_is_open(const Machine *machine) {
  return machine->recording && machine->recorder->region_depth > 0;
}

/* Ends the call with an error of this kind, "body" or "branches". Takes the reason, a str. */
void region_refuse(Machine *machine, const char *kind, PyObject *reason);

/* How much there was of each when a body began. */
typedef struct Beginning {
  uint32_t step_count, storage_count, tensor_count, write_count, replacement_count;
} Beginning;

Beginning region_note_beginning(const Machine *machine);
/* "a tensor" or "an object" if the body has changed one that it did not make, else NULL. */
const char *region_find_change(const Machine *machine, Beginning beginning);

/* rows.c */

/* `select` at an index that data decides. Nothing, and no exception, for any other call. */
Slot region_select(Machine *machine, const Call *call);
/* Carries a write to such a row over to its base, and outdates the other rows of that. */
bool region_note_write(Tape *tape, int32_t storage);
/* The one element of a tensor, with no dimensions and no history. */
ValueId region_as_scalar(Tape *tape, TapeId tensor, DType dtype);
ValueId region_convert(Tape *tape, ValueId scalar, DType dtype);

#endif
