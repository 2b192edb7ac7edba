/* Plain strided buffers, as the evaluator and the tests see tensors. A buffer has no dtype or
 * sizes of its own: they come from the Type that it is used with, whose hints are the sizes. */
#ifndef STATOR_IR_STRIDED_H
#define STATOR_IR_STRIDED_H

#include "ir/graph.h"

typedef struct Strided {
  void *data;                /* the first element; borrowed */
  int64_t strides[MAX_RANK]; /* in elements, of any sign */
} Strided;

Strided strided_row_major(const Type *type, void *data);
/* With the type's eager strides, or row-major if it has none. */
Strided strided_eager(const Type *type, void *data);
/* The bytes from the first element to the end of the last, for strides that are not negative. */
size_t strided_span_bytes(const Type *type, const Strided *buffer);

void *strided_at(const Type *type, const Strided *buffer, const int64_t *index);
void strided_copy(const Type *type, const Strided *to, const Strided *from);

/* Walks over indices in row-major order:
 *   for (Cursor at = cursor_over(type); at.is_valid; cursor_advance(&at)) ... at.index ... */
typedef struct Cursor {
  int rank;
  bool is_valid;
  int64_t sizes[MAX_RANK], index[MAX_RANK];
} Cursor;

Cursor cursor_start(int rank, const int64_t *sizes);
Cursor cursor_over(const Type *type);
void cursor_advance(Cursor *cursor);

#endif
