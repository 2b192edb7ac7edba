/* Questions about sizes and strides, on plain integers. */
#include "capture/torch/geometry.h"

#include <string.h>

#include "ir/strided.h"

Geometry geometry_of_type(const Type *type) {
  Geometry geometry = {.dtype = type->dtype, .rank = type->rank};
  Strided eager = strided_eager(type, NULL);
  for (int d = 0; d < type->rank; d++) {
    geometry.sizes[d] = type->sizes[d].hint;
    geometry.strides[d] = eager.strides[d];
  }
  return geometry;
}

Type geometry_type(const Geometry *geometry, TypeBuffer *buffer) {
  for (int d = 0; d < geometry->rank; d++) {
    buffer->sizes[d] = geometry_size(geometry, d);
    buffer->strides[d] = geometry_stride(geometry, d);
  }
  return (Type){geometry->dtype, geometry->rank, buffer->sizes, buffer->strides, false};
}

Geometry geometry_at(const Geometry *geometry, const SizePool *pool, const int64_t *symbols) {
  Geometry fixed = {.dtype = geometry->dtype, .rank = geometry->rank};
  for (int d = 0; d < geometry->rank; d++) {
    fixed.sizes[d] = size_evaluate(pool, geometry_size(geometry, d), symbols);
    fixed.strides[d] = size_evaluate(pool, geometry_stride(geometry, d), symbols);
  }
  return fixed;
}

Argument geometry_list(const Size *numbers, int count, Argument *items) {
  for (int d = 0; d < count; d++) items[d] = argument_size(numbers[d]);
  return argument_list(items, (uint32_t)count);
}

int64_t geometry_count(const Geometry *geometry) {
  int64_t count = 1;
  for (int d = 0; d < geometry->rank; d++) count *= geometry->sizes[d];
  return count;
}

int64_t geometry_span(const Geometry *geometry) {
  int64_t span = 1;
  for (int d = 0; d < geometry->rank; d++) {
    if (geometry->sizes[d] == 0) return 0;
    span += (geometry->sizes[d] - 1) * geometry->strides[d];
  }
  return span;
}

size_t geometry_span_bytes(const Geometry *geometry) {
  return (size_t)geometry_span(geometry) * dtype_bytes(geometry->dtype);
}

bool geometry_same_sizes(const Geometry *a, const Geometry *b) {
  return a->rank == b->rank && memcmp(a->sizes, b->sizes, (size_t)a->rank * sizeof(int64_t)) == 0;
}

bool geometry_equal(const Geometry *a, const Geometry *b) {
  return a->dtype == b->dtype && geometry_same_sizes(a, b) &&
         memcmp(a->strides, b->strides, (size_t)a->rank * sizeof(int64_t)) == 0;
}

/* No element repeats if each stride steps over all that the smaller strides reach. */
bool geometry_may_repeat(const Geometry *geometry) {
  if (geometry_count(geometry) == 0) return false;
  for (int d = 0; d < geometry->rank; d++) {
    if (geometry->sizes[d] == 1) continue;
    int64_t reach = 0;
    for (int other = 0; other < geometry->rank; other++) {
      if (other == d || geometry->strides[other] > geometry->strides[d]) continue;
      reach += (geometry->sizes[other] - 1) * geometry->strides[other];
    }
    if (geometry->strides[d] <= reach) return true;
  }
  return false;
}

bool geometry_is_dense(const Geometry *geometry) {
  return geometry_span(geometry) == geometry_count(geometry) && !geometry_may_repeat(geometry);
}

/* Sets the bit of each element from dimension `d` on; returns whether `seen` had one of them. */
static bool mark_elements(const Geometry *geometry, int d, int64_t at, uint8_t *marks,
                          const uint8_t *seen) {
  if (d == geometry->rank) {
    uint8_t bit = (uint8_t)(1U << (at % 8));
    if (marks) marks[at / 8] |= bit;
    return seen && (seen[at / 8] & bit);
  }
  int64_t count = geometry->strides[d] == 0 ? 1 : geometry->sizes[d];
  for (int64_t i = 0; i < count; i++) {
    if (mark_elements(geometry, d + 1, at + i * geometry->strides[d], marks, seen)) return true;
  }
  return false;
}

bool geometry_may_share(const Geometry *a, const char *a_data, const Geometry *b,
                        const char *b_data) {
  if (!spans_meet(a_data, geometry_span_bytes(a), b_data, geometry_span_bytes(b))) return false;
  if (a->dtype != b->dtype) return true;
  int64_t distance = (b_data - a_data) / (int64_t)dtype_bytes(a->dtype);
  uint8_t *marks = memory_allocate((size_t)(geometry_span(a) + geometry_span(b)) / 8 + 1);
  if (!marks) return true;
  mark_elements(a, 0, distance < 0 ? -distance : 0, marks, NULL);
  bool shares = mark_elements(b, 0, distance < 0 ? 0 : distance, NULL, marks);
  memory_free(marks);
  return shares;
}
