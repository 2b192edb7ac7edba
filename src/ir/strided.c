/* Addressing of strided buffers, one element at a time. */
#include "ir/strided.h"

#include <string.h>

Strided strided_row_major(const Type *type, void *data) {
  Strided buffer = {.data = data};
  int64_t stride = 1;
  for (int d = type->rank - 1; d >= 0; d--) {
    buffer.strides[d] = stride;
    stride *= type->sizes[d].hint;
  }
  return buffer;
}

Strided strided_eager(const Type *type, void *data) {
  Strided buffer = strided_row_major(type, data);
  for (int d = 0; type->strides && d < type->rank; d++) buffer.strides[d] = type->strides[d].hint;
  return buffer;
}

size_t strided_span_bytes(const Type *type, const Strided *buffer) {
  if (type_element_count(type) == 0) return 0;
  int64_t last = 0;
  for (int d = 0; d < type->rank; d++) last += (type->sizes[d].hint - 1) * buffer->strides[d];
  return (size_t)(last + 1) * dtype_bytes(type->dtype);
}

void *strided_at(const Type *type, const Strided *buffer, const int64_t *index) {
  int64_t offset = 0;
  for (int d = 0; d < type->rank; d++) offset += index[d] * buffer->strides[d];
  return (char *)buffer->data + offset * (int64_t)dtype_bytes(type->dtype);
}

void strided_copy(const Type *type, const Strided *to, const Strided *from) {
  size_t bytes = dtype_bytes(type->dtype);
  for (Cursor at = cursor_over(type); at.is_valid; cursor_advance(&at)) {
    memmove(strided_at(type, to, at.index), strided_at(type, from, at.index), bytes);
  }
}

Cursor cursor_start(int rank, const int64_t *sizes) {
  Cursor cursor = {.rank = rank, .is_valid = true};
  for (int d = 0; d < rank; d++) {
    cursor.sizes[d] = sizes[d];
    if (sizes[d] == 0) cursor.is_valid = false;
  }
  return cursor;
}

Cursor cursor_over(const Type *type) {
  int64_t sizes[MAX_RANK] = {0};
  for (int d = 0; d < type->rank; d++) sizes[d] = type->sizes[d].hint;
  return cursor_start(type->rank, sizes);
}

void cursor_advance(Cursor *cursor) {
  for (int d = cursor->rank - 1; d >= 0; d--) {
    if (++cursor->index[d] < cursor->sizes[d]) return;
    cursor->index[d] = 0;
  }
  cursor->is_valid = false;
}
