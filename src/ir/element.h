/* One element of any dtype but an opaque one, widened so that no value is lost. */
#ifndef STATOR_IR_ELEMENT_H
#define STATOR_IR_ELEMENT_H

#include "ir/graph.h"

/* The dtype that it is used with says which member holds it. A bool is the integer 0 or 1. */
typedef union Element {
  double real;
  int64_t integer;
} Element;

static inline bool dtype_is_floating(DType dtype) {
  return dtype_category(dtype) == DTYPE_FLOATING;
}
static inline bool is_half(DType dtype) {
  return dtype == DTYPE_FLOAT16 || dtype == DTYPE_BFLOAT16;
}

/* `address` need not be aligned. Storing rounds a real to nearest, and wraps an integer. */
Element element_load(DType dtype, const void *address);
void element_store(DType dtype, void *address, Element element);

/* As Tensor.to does on x86: a real goes towards zero, through int64 for int64 and uint8 and through
 * int32 for the rest, and is the least value of that type if it is NaN or does not fit. */
Element element_convert(DType to, DType from, Element element);

/* Between elements and arguments of kind BOOLEAN, INTEGER (its hint) or FLOAT. */
Element element_from_number(DType dtype, const Argument *number);
Argument element_to_number(DType dtype, Element element);

/* A pointwise primitive, other than `convert` and `select`, on operands of `dtype`. The result is
 * not yet rounded or wrapped; that of a comparison is a bool. */
Element element_apply(Op op, DType dtype, const Element *operands);

#endif
