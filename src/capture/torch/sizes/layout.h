/* Strides and offsets as expressions.
 *
 * Eager chooses strides, and whether to copy, by which sizes are 0 or 1, by the order of the
 * strides, and by which dimensions lie back to back. Every tensor is assumed to keep all three, so
 * eager would choose at any admitted size as it did in the recording. */
#ifndef STATOR_CAPTURE_TORCH_SIZES_LAYOUT_H
#define STATOR_CAPTURE_TORCH_SIZES_LAYOUT_H

#include "capture/torch/sizes/symbols.h"

/* A tensor's geometry as expressions, whether it varies or not. */
Varying layout_of(Tape *tape, TapeId id);
Varying layout_of_geometry(Tape *tape, const Geometry *geometry); /* with no offset */
/* What a Geometry points to: a lasting copy, or NULL if nothing in it varies. */
const Varying *layout_store(Tape *tape, const Varying *layout);

Size layout_count(const Tape *tape, const Varying *layout);
bool layout_depends_on_data(const Tape *tape, const Varying *layout);

/* Makes the assumptions above. The first makes constants of the sizes that are 0 or 1; a size from
 * data is otherwise left free if `spares_data`. */
void layout_keep_sizes(Tape *tape, Varying *layout, bool spares_data);
void layout_keep_strides(Tape *tape, const Varying *layout);
void layout_keep_equal(Tape *tape, const Varying *a, const Varying *b);
void layout_pin(Tape *tape, const Varying *layout);

/* Gives the strides of a new tensor, from its sizes. False if the real one is not dense. */
bool layout_fill_dense(Tape *tape, const Geometry *real, Varying *layout);

/* views.c */

typedef struct ViewCall {
  const char *name;
  const Argument *arguments;
  int argument_count;
  Varying base;
  Size position; /* along the dimension that is being split, of the next result */
} ViewCall;

/* Gives the strides and offset of the operator's next result, from its sizes. False if there is no
 * rule, or if the operator makes a copy, which is then assumed too. */
bool layout_fill_view(Tape *tape, ViewCall *call, Varying *layout);

#endif
