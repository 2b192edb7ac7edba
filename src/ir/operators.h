/* The operator table. Passes ask for a row's class or flags rather than listing operators. */
#ifndef STATOR_IR_OPERATORS_H
#define STATOR_IR_OPERATORS_H

#include <stdbool.h>

#include "ir/aten.h"
#include "ir/primitives.h"

#define STATOR_OPERATORS(X) STATOR_PRIMITIVES(X) STATOR_ATEN_OPERATORS(X)

typedef enum OpClass {
  CLASS_SOURCE,
  CLASS_EFFECT,
  CLASS_CONTROL, /* only before a graph is cut into parts: see schedule/outline.h */
  CLASS_POINTWISE,
  CLASS_VIEW,
  CLASS_MOVEMENT,
  CLASS_REDUCTION,
  CLASS_ORDERED,
  CLASS_DENSE,
  CLASS_ATEN, /* only before lowering */
} OpClass;

typedef enum OpFlag {
  OP_COMMUTES = 1 << 0,
  OP_COMPARES = 1 << 1, /* the result is bool */
  OP_FLOATING = 1 << 2, /* float32 and float64 only */
  OP_INTEGRAL = 1 << 3, /* integers and bool only */
  OP_COSTLY = 1 << 4,   /* worth storing rather than computing twice */
  OP_FAILS = 1 << 5,    /* can fail on its data, so it is never dead */
} OpFlag;

typedef enum Op {
#define X(identifier, name, signature, class, flags) OP_##identifier,
  STATOR_OPERATORS(X)
#undef X
      OP_COUNT
} Op;

typedef struct OpInfo {
  const char *name;
  const char *signature;
  OpClass class;
  unsigned flags;
} OpInfo;

const OpInfo *op_info(Op op);
bool op_find(const char *name, Op *op);

#endif
