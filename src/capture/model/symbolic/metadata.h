/* Questions about a tensor's sizes, and the `torch.Size` that answers them. */
#ifndef STATOR_CAPTURE_MODEL_SYMBOLIC_METADATA_H
#define STATOR_CAPTURE_MODEL_SYMBOLIC_METADATA_H

#include "capture/model/registry.h"

extern const Model size_models[];

/* The symbolic geometry of a guarded tensor, or NULL if it is fixed. */
const struct Varying *metadata_varying(Machine *machine, Slot tensor);

/* Takes the real answer of a TORCH_METADATA call whose arguments are guarded, and gives it its
 * provenance. */
Slot metadata_adopt(Machine *machine, const Call *call, PyObject *answer);

/* The product of a sequence of ints that may vary. Nothing, and no exception, for anything else. */
Slot metadata_product(Machine *machine, Slot sequence);

#endif
