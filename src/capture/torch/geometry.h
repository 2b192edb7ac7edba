/* Where a real tensor's elements lie in memory. Strides are in elements and never negative. */
#ifndef STATOR_CAPTURE_TORCH_GEOMETRY_H
#define STATOR_CAPTURE_TORCH_GEOMETRY_H

#include "ir/graph.h"

/* A geometry as expressions in the symbols of a tape. The offset is from the tensor's root. */
typedef struct Varying {
  int rank;
  Size sizes[MAX_RANK], strides[MAX_RANK], offset;
} Varying;

typedef struct Geometry {
  DType dtype;
  int rank;
  int64_t sizes[MAX_RANK], strides[MAX_RANK];
  const Varying *varying; /* NULL if it is the same on every run */
} Geometry;

static inline Size geometry_size(const Geometry *geometry, int d) {
  return geometry->varying ? geometry->varying->sizes[d] : size_constant(geometry->sizes[d]);
}
static inline Size geometry_stride(const Geometry *geometry, int d) {
  return geometry->varying ? geometry->varying->strides[d] : size_constant(geometry->strides[d]);
}
/* The same geometry at other values of its symbols. */
Geometry geometry_at(const Geometry *geometry, const SizePool *pool, const int64_t *symbols);

/* Room for the sizes and strides that a Type points to. */
typedef struct TypeBuffer {
  Size sizes[MAX_RANK], strides[MAX_RANK];
} TypeBuffer;

Geometry geometry_of_type(const Type *type);
Type geometry_type(const Geometry *geometry, TypeBuffer *buffer);

/* Sizes or strides as a list argument, which borrows `items`. */
Argument geometry_list(const Size *numbers, int count, Argument *items);

int64_t geometry_count(const Geometry *geometry);
/* The elements from the first to the last, inclusive. */
int64_t geometry_span(const Geometry *geometry);
size_t geometry_span_bytes(const Geometry *geometry);

bool geometry_same_sizes(const Geometry *a, const Geometry *b);
bool geometry_equal(const Geometry *a, const Geometry *b);

/* Whether two indices may reach one element; true for some exotic strides where none do. */
bool geometry_may_repeat(const Geometry *geometry);
/* Whether the elements fill their span, each place once. */
bool geometry_is_dense(const Geometry *geometry);

static inline bool spans_meet(const char *a, size_t a_bytes, const char *b, size_t b_bytes) {
  return a_bytes > 0 && b_bytes > 0 && (uintptr_t)a < (uintptr_t)b + b_bytes &&
         (uintptr_t)b < (uintptr_t)a + a_bytes;
}

/* Whether two tensors have an element in common. Exact for one dtype, unless memory runs out. */
bool geometry_may_share(const Geometry *a, const char *a_data, const Geometry *b,
                        const char *b_data);

#endif
