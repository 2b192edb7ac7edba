/* The pointwise block primitives of every dtype but float32: plain loops over scalar_ops.h, which
 * the compiler vectorises. The dtypes column of STATOR_BLOCK_OPS says which loops there are. */
#include "kernels/block/internal.h"
#include "kernels/scalar_ops.h"
#include "kernels/vector_symbol.h"

/* Only `select` takes any dtype, and it is written apart, by size. */
#define SCALAR_ANY(X, ...)

#define APPLY_1(function) function(x[i])
#define APPLY_2(function) function(x[i], y[i])
#define APPLY_3(function) function(x[i], y[i], z[i])

/* A bool result is true unless it is 0, or the complement of 1. */
#define DEFINE(dtype, type, prefix, op, name, operands)                                            \
  static void name##_##dtype##_loop(void *result, const void *a, const void *b, const void *c,     \
                                    int64_t count) {                                               \
    __attribute__((unused)) const type *x = a, *y = b, *z = c;                                     \
    BLOCK_VECTORIZE                                                                                \
    for (int64_t i = 0; i < count; i++) {                                                          \
      type value = (type)APPLY_##operands(prefix##_##name);                                        \
      if (BLOCK_COMPARES(op) || DTYPE_##dtype == DTYPE_BOOL) {                                     \
        ((uint8_t *)result)[i] = value != (type)((op) == BLOCK_NOT ? ~1 : 0);                      \
      } else {                                                                                     \
        ((type *)result)[i] = value;                                                               \
      }                                                                                            \
    }                                                                                              \
  }                                                                                                \
  BLOCK_FROM_LOOP(name##_##dtype, BLOCK_COMPARES(op) ? 1 : sizeof(type), sizeof(type),             \
                  (operands) > 1 ? sizeof(type) : 0, (operands) > 2 ? sizeof(type) : 0)

#define X(identifier, name, operands, dtypes)                                                      \
  SCALAR_##dtypes(DEFINE, BLOCK_##identifier, name, operands)
STATOR_BLOCK_OPS(X)
#undef X

#define DEFINE_SELECT(bits)                                                                        \
  static void select_##bits##_loop(void *result, const void *a, const void *b, const void *c,      \
                                   int64_t count) {                                                \
    const uint8_t *condition = a;                                                                  \
    const uint##bits##_t *x = b, *y = c;                                                           \
    BLOCK_VECTORIZE                                                                                \
    for (int64_t i = 0; i < count; i++) {                                                          \
      uint##bits##_t if_true = x[i], if_false = y[i];                                              \
      ((uint##bits##_t *)result)[i] = condition[i] ? if_true : if_false;                           \
    }                                                                                              \
  }                                                                                                \
  BLOCK_FROM_LOOP(select_##bits, (bits) / 8, 1, (bits) / 8, (bits) / 8)

DEFINE_SELECT(8)
DEFINE_SELECT(16)
DEFINE_SELECT(32)
DEFINE_SELECT(64)

#define ENTRY(dtype, type, prefix, op, name) [op][DTYPE_##dtype] = name##_##dtype,
static BlockPointwise *const functions[BLOCK_OP_COUNT][DTYPE_COUNT] = {
#define X(identifier, name, operands, dtypes) SCALAR_##dtypes(ENTRY, BLOCK_##identifier, name)
    STATOR_BLOCK_OPS(X)
#undef X
};

BlockPointwise *VECTOR_SYMBOL(block_find_elementwise)(BlockOp op, DType dtype) {
  static BlockPointwise *const selects[] = {
      [1] = select_8, [2] = select_16, [4] = select_32, [8] = select_64};
  if (dtype_category(dtype) == DTYPE_OPAQUE) return NULL;
  return op == BLOCK_SELECT ? selects[dtype_bytes(dtype)] : functions[op][dtype];
}
