/* Element types. Those of category DTYPE_OPAQUE only pass between host operators. */
#ifndef STATOR_BASE_DTYPE_H
#define STATOR_BASE_DTYPE_H

#include <stdbool.h>
#include <stddef.h>

/* In PyTorch's order of promotion. */
typedef enum DTypeCategory {
  DTYPE_LOGICAL,
  DTYPE_INTEGRAL,
  DTYPE_FLOATING,
  DTYPE_OPAQUE
} DTypeCategory;

#define STATOR_DTYPES(X) /* identifier, PyTorch's name, bytes, category */                         \
  X(BOOL, "bool", 1, LOGICAL)                                                                      \
  X(UINT8, "uint8", 1, INTEGRAL)                                                                   \
  X(INT8, "int8", 1, INTEGRAL)                                                                     \
  X(INT16, "int16", 2, INTEGRAL)                                                                   \
  X(INT32, "int32", 4, INTEGRAL)                                                                   \
  X(INT64, "int64", 8, INTEGRAL)                                                                   \
  X(FLOAT16, "float16", 2, FLOATING)                                                               \
  X(BFLOAT16, "bfloat16", 2, FLOATING)                                                             \
  X(FLOAT32, "float32", 4, FLOATING)                                                               \
  X(FLOAT64, "float64", 8, FLOATING)                                                               \
  X(COMPLEX64, "complex64", 8, OPAQUE)                                                             \
  X(COMPLEX128, "complex128", 16, OPAQUE)

typedef enum DType {
#define X(identifier, name, bytes, category) DTYPE_##identifier,
  STATOR_DTYPES(X)
#undef X
      DTYPE_COUNT
} DType;

const char *dtype_name(DType dtype);
size_t dtype_bytes(DType dtype);
DTypeCategory dtype_category(DType dtype);
bool dtype_find(const char *name, DType *dtype);

#endif
