/* Records `cond` and the loops as regions of the graph. `stator._control` has flattened what they
 * take and give into lists of tensors.
 *
 * Each body is interpreted once, on stand-ins whose data is only an example: nothing may depend on
 * it, and nothing from before the region may change. The real results then come from running the
 * plain Python form. If a region cannot be recorded for a reason that is not the program's fault,
 * the recording is dropped, and later ones follow the plain form instead.
 *
 * Where gradients are needed, every floating carry and result of a region requires them. A loop
 * that meets its first such tensor in its body is recorded that way on the next call. */
#ifndef STATOR_CAPTURE_MODEL_SYMBOLIC_REGIONS_H
#define STATOR_CAPTURE_MODEL_SYMBOLIC_REGIONS_H

#include "capture/model/registry.h"

extern const Model region_models[];

int regions_initialize(PyObject *module);

/* How much there was of each when a body began. */
typedef struct Beginning {
  uint32_t step_count, storage_count, tensor_count, write_count, replacement_count;
} Beginning;

Beginning region_note_beginning(const Machine *machine);
/* "a tensor" or "an object" if the body has changed one that it did not make, else NULL. */
const char *region_find_change(const Machine *machine, Beginning beginning);

#endif
