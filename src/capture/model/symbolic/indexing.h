/* Subscripts of tensors, spelled out as the operators that they stand for. PyTorch's own indexing
 * leaves out a slice that takes everything at the present size, and passes bounds as plain ints. */
#ifndef STATOR_CAPTURE_MODEL_SYMBOLIC_INDEXING_H
#define STATOR_CAPTURE_MODEL_SYMBOLIC_INDEXING_H

#include "capture/model/call.h"

/* Makes the call if it is a subscript in which something varies. Otherwise gives nothing, and no
 * exception. */
Slot indexing_call(Machine *machine, const Call *call);

/* The same for `select` in a region, at an index that data decides. */
Slot indexing_select_row(Machine *machine, const Call *call);

#endif
