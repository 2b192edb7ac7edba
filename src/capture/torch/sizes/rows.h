/* A row that a region selects by its counter. A symbolic offset would take a plan for each pass, so
 * the row is gathered instead, and is a storage of its own that writes through to its base. */
#ifndef STATOR_CAPTURE_TORCH_SIZES_ROWS_H
#define STATOR_CAPTURE_TORCH_SIZES_ROWS_H

#include "capture/torch/sizes/symbols.h"

/* Tracks the row, of which `view` is an example. Its `storage` is filled in. */
TapeId rows_add(Tape *tape, Row row, PyObject *view);
/* Carries a write to a row over to its base, and outdates the other rows of that. */
bool rows_note_write(Tape *tape, int32_t storage);

#endif
