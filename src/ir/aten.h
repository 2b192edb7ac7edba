/* The ATen operators that `lower` can decompose, one row each. A name is `operator.overload`. A
 * signature is in the notation of `ir/primitives.h` and follows PyTorch's schema in order, keyword
 * arguments included. Every row is pure: capture rewrites in-place and `out=` forms. */
#ifndef STATOR_IR_ATEN_H
#define STATOR_IR_ATEN_H

// clang-format off
#define STATOR_ATEN_OPERATORS(X) /* identifier, name, signature, class, flags */ \
  /* In a graph the offset of these two counts from the operand's first element, and they address \
   * only the operand's own elements, laid out with its eager strides. */ \
  X(ATEN_AS_STRIDED, "aten.as_strided.default", "T [i] [i] i", ATEN, 0) \
  X(ATEN_AS_STRIDED_SCATTER, "aten.as_strided_scatter.default", "T T [i] [i] i", ATEN, 0) \
  X(ATEN_COPY, "aten.copy.default", "T T b", ATEN, 0)
// clang-format on

#endif
