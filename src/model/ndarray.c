/* Measures, compares and copies arrays. */
#include "model/ndarray.h"

#include <inttypes.h>
#include <string.h>

#include "ir/element.h"
#include "ir/strided.h"

static const int64_t MAX_ELEMENTS = INT64_C(1) << 56;

static int64_t value_of(Size size, const int64_t *values) {
  return values ? size_value(size, values) : size.hint;
}

bool ndarray_of_type(const Type *type, const int64_t *values, Ndarray *array) {
  *array = (Ndarray){.dtype = type->dtype, .rank = type->rank};
  for (int d = 0; d < type->rank; d++) array->sizes[d] = value_of(type->sizes[d], values);
  if (!ndarray_make_row_major(array)) return false;
  for (int d = 0; type->strides && d < type->rank; d++) {
    int64_t stride = array->strides[d] = value_of(type->strides[d], values);
    if (stride < 0 || (array->sizes[d] > 1 && stride > MAX_ELEMENTS / MAX_RANK / array->sizes[d])) {
      return false;
    }
  }
  return true;
}

bool ndarray_make_row_major(Ndarray *array) {
  int64_t stride = 1;
  for (int d = array->rank - 1; d >= 0; d--) {
    int64_t size = array->sizes[d];
    if (size < 0 || size > MAX_ELEMENTS / stride) return false;
    array->strides[d] = stride;
    if (size > 0) stride *= size;
  }
  return true;
}

int64_t ndarray_count(const Ndarray *array) {
  int64_t count = 1;
  for (int d = 0; d < array->rank; d++) count *= array->sizes[d];
  return count;
}

typedef struct Reach {
  int64_t begin, end; /* in bytes from the first element */
} Reach;

static Reach reach_of(const Ndarray *array) {
  if (ndarray_count(array) == 0) return (Reach){0, 0};
  int64_t bytes = (int64_t)dtype_bytes(array->dtype);
  Reach reach = {0, bytes};
  for (int d = 0; d < array->rank; d++) {
    int64_t distance = (array->sizes[d] - 1) * array->strides[d] * bytes;
    *(distance < 0 ? &reach.begin : &reach.end) += distance;
  }
  return reach;
}

size_t ndarray_span_bytes(const Ndarray *array) { return (size_t)reach_of(array).end; }

bool ndarray_spans_meet(const Ndarray *a, const Ndarray *b) {
  Reach first = reach_of(a), second = reach_of(b);
  int64_t distance = (int64_t)((uintptr_t)b->data - (uintptr_t)a->data);
  return first.end > 0 && second.end > 0 && first.begin < distance + second.end &&
         distance + second.begin < first.end;
}

bool ndarray_same_sizes(const Ndarray *a, const Ndarray *b) {
  return a->rank == b->rank && memcmp(a->sizes, b->sizes, (size_t)a->rank * sizeof *a->sizes) == 0;
}

bool ndarray_same_strides(const Ndarray *a, const Ndarray *b) {
  for (int d = 0; d < a->rank; d++) {
    if (a->sizes[d] > 1 && a->strides[d] != b->strides[d]) return ndarray_count(a) == 0;
  }
  return true;
}

bool ndarray_is_row_major(const Ndarray *array) {
  Ndarray plain = *array;
  return ndarray_make_row_major(&plain) && ndarray_same_strides(&plain, array);
}

bool ndarray_is_aligned(const Ndarray *array) {
  return (uintptr_t)array->data % dtype_bytes(array->dtype) == 0;
}

bool ndarray_allocate(Ndarray *array) {
  size_t bytes = ndarray_span_bytes(array);
  array->data = memory_allocate_aligned(bytes ? bytes : 1);
  return array->data != NULL;
}

static char *element_at(const Ndarray *array, const Cursor *at) {
  int64_t offset = 0;
  for (int d = 0; d < at->rank; d++) offset += at->index[d] * array->strides[d];
  return array->data + offset * (int64_t)dtype_bytes(array->dtype);
}

static void copy_element(DType to_dtype, char *to, DType from_dtype, const char *from) {
  if (to_dtype == from_dtype) {
    memcpy(to, from, dtype_bytes(to_dtype));
  } else {
    Element element = element_convert(to_dtype, from_dtype, element_load(from_dtype, from));
    element_store(to_dtype, to, element);
  }
}

void ndarray_copy(const Ndarray *to, const Ndarray *from) {
  if (ndarray_count(to) == 0) return;
  /* The last dimensions, as far as they are adjacent in both arrays, move as one run of bytes. */
  int outer = to->rank;
  int64_t run = 1;
  for (; to->dtype == from->dtype && outer > 0; run *= to->sizes[--outer]) {
    int d = outer - 1;
    if (to->sizes[d] > 1 && (to->strides[d] != run || from->strides[d] != run)) break;
  }
  for (Cursor at = cursor_start(outer, to->sizes); at.is_valid; cursor_advance(&at)) {
    if (run > 1) {
      memmove(element_at(to, &at), element_at(from, &at), (size_t)run * dtype_bytes(to->dtype));
    } else {
      copy_element(to->dtype, element_at(to, &at), from->dtype, element_at(from, &at));
    }
  }
}

void ndarray_print_type(const Ndarray *array, Text *text) {
  text_append(text, "%s[", dtype_name(array->dtype));
  for (int d = 0; d < array->rank; d++) {
    text_append(text, "%s%" PRId64, d ? ", " : "", array->sizes[d]);
  }
  text_append(text, "]");
}
