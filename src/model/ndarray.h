/* A tensor with fixed sizes in memory that someone else owns, as files and callers hold them. */
#ifndef STATOR_MODEL_NDARRAY_H
#define STATOR_MODEL_NDARRAY_H

#include "base/text.h"
#include "ir/graph.h"

typedef struct Ndarray {
  DType dtype;
  int rank;
  int64_t sizes[MAX_RANK];
  int64_t strides[MAX_RANK]; /* in elements, of any sign */
  char *data;                /* the first element, which need not be aligned */
} Ndarray;

/* With no data. `values` are those of `size_pool_evaluate`, or NULL for the recorded ones. False if
 * a size is unknown or negative, or the tensor is too large. */
bool ndarray_of_type(const Type *type, const int64_t *values, Ndarray *array);

/* Sets the strides. False if a size is negative or the tensor is too large. */
bool ndarray_make_row_major(Ndarray *array);

int64_t ndarray_count(const Ndarray *array);
/* From the first element to the end of the last, for strides that are not negative. */
size_t ndarray_span_bytes(const Ndarray *array);
bool ndarray_same_sizes(const Ndarray *a, const Ndarray *b);
/* Whether each element lies equally far from the first in two arrays of the same sizes. */
bool ndarray_same_strides(const Ndarray *a, const Ndarray *b);
bool ndarray_is_row_major(const Ndarray *array);
bool ndarray_is_aligned(const Ndarray *array);
/* Whether the stretches of memory that two arrays span have a byte in common. */
bool ndarray_spans_meet(const Ndarray *a, const Ndarray *b);

/* Gives it data for `memory_free`, not zeroed. False when memory runs out. */
bool ndarray_allocate(Ndarray *array);
/* Between arrays of the same sizes. Differing dtypes, neither complex, convert as Tensor.to does.
 */
void ndarray_copy(const Ndarray *to, const Ndarray *from);

void ndarray_print_type(const Ndarray *array, Text *text); /* float32[2, 3] */

#endif
