/* The pointwise block primitives of float32, over the functions of vector_ops.h. */
#include "kernels/block/internal.h"
#include "kernels/vector_ops.h"

/* Bit i is set if operand i has step 1, and clear if it is one scalar for the row. */
typedef unsigned Steps;

/* The start of one row of the result and of each operand. */
typedef struct Row {
  void *result;
  const void *operands[3];
} Row;

VECTOR_INLINE Vector fetch(Row row, Steps steps, int operand, int64_t column, int count) {
  const float *source = row.operands[operand];
  return steps >> operand & 1 ? vector_load_partial(source + column, count) : vector_splat(*source);
}

VECTOR_INLINE Mask fetch_condition(Row row, Steps steps, int64_t column, int count) {
  const uint8_t *source = row.operands[0];
  return steps & 1 ? mask_load(source + column, count) : mask_splat(*source);
}

VECTOR_INLINE void put_vector(Row row, int64_t column, Vector value, int count) {
  vector_store_partial((float *)row.result + column, value, count);
}

VECTOR_INLINE void put_mask(Row row, int64_t column, Mask value, int count) {
  mask_store((uint8_t *)row.result + column, value, count);
}

/* Computes `count` elements of a row, at most a vector's worth. */
typedef void Step(Row row, Steps steps, int64_t column, int count);

/* One call of a primitive. The blocks are copies, which no store can be thought to change. */
typedef struct Call {
  Block result, operands[3];
  int64_t rows, columns;
} Call;

VECTOR_INLINE void run_rows(BlockOp op, Step *step, const Call *call, Steps steps) {
  int64_t whole = call->columns & -VECTOR_LANES;
  int rest = (int)(call->columns - whole);
  for (int64_t i = 0; i < call->rows; i++) {
    Row row = {block_row(&call->result, i, BLOCK_COMPARES(op) ? 1 : sizeof(float)),
               {block_row(&call->operands[0], i, op == BLOCK_SELECT ? 1 : sizeof(float)),
                block_row(&call->operands[1], i, sizeof(float)),
                block_row(&call->operands[2], i, sizeof(float))}};
    for (int64_t column = 0; column < whole; column += VECTOR_LANES) {
      step(row, steps, column, VECTOR_LANES);
    }
    if (rest) step(row, steps, whole, rest);
  }
}

/* Operations of about one instruction get a loop for each likely combination of steps. The rest
 * test the steps as they go, which they have the time for. */
VECTOR_INLINE bool has_own_loop(BlockOp op, Steps steps) {
  switch (op) {
  case BLOCK_ADD:
  case BLOCK_SUBTRACT:
  case BLOCK_MULTIPLY:
  case BLOCK_MAXIMUM:
  case BLOCK_MINIMUM: return steps == 1 || steps == 2 || steps == 3;
  case BLOCK_MULTIPLY_ADD:
  case BLOCK_SELECT: return steps & 1;
  default: return false;
  }
}

VECTOR_INLINE void run(BlockOp op, Step *step, Call call) {
  Steps steps = 0;
  bool is_flat = block_is_flat(&call.result, call.columns);
  VECTOR_UNROLL
  for (int i = 0; i < 3; i++) {
    steps |= (Steps)call.operands[i].step << i;
    is_flat &= block_is_flat(&call.operands[i], call.columns);
  }
  if (is_flat) {
    call.columns *= call.rows;
    call.rows = 1;
  }
  if (has_own_loop(op, 1) && steps == 1) {
    run_rows(op, step, &call, 1);
  } else if (has_own_loop(op, 2) && steps == 2) {
    run_rows(op, step, &call, 2);
  } else if (has_own_loop(op, 3) && steps == 3) {
    run_rows(op, step, &call, 3);
  } else if (has_own_loop(op, 5) && steps == 5) {
    run_rows(op, step, &call, 5);
  } else if (has_own_loop(op, 7) && steps == 7) {
    run_rows(op, step, &call, 7);
  } else {
    run_rows(op, step, &call, steps);
  }
}

#define FETCH(operand) fetch(row, steps, operand, column, count)
#define ARGUMENTS_1 FETCH(0)
#define ARGUMENTS_2 FETCH(0), FETCH(1)
#define ARGUMENTS_3 FETCH(0), FETCH(1), FETCH(2)
#define ARGUMENTS_SELECT fetch_condition(row, steps, column, count), FETCH(1), FETCH(2)

/* An absent operand is a scalar that is never read. */
#define DEFINE(op, name, operands, arguments)                                                      \
  VECTOR_INLINE void name##_step(Row row, Steps steps, int64_t column, int count) {                \
    __auto_type value = vector_##name(arguments);                                                  \
    _Generic(value, Mask : put_mask, default : put_vector)(row, column, value, count);             \
  }                                                                                                \
  static void name##_float32(const Block *result, const Block *a, const Block *b, const Block *c,  \
                             int64_t rows, int64_t columns) {                                      \
    Block absent = {a->data, 0, 0};                                                                \
    Call call = {                                                                                  \
        *result, {*a, (operands) > 1 ? *b : absent, (operands) > 2 ? *c : absent}, rows, columns}; \
    run(op, name##_step, call);                                                                    \
  }

#define DEFINE_FLOATS(op, name, operands) DEFINE(op, name, operands, ARGUMENTS_##operands)
#define DEFINE_NUMBERS DEFINE_FLOATS
#define DEFINE_ANY(op, name, operands) DEFINE(op, name, operands, ARGUMENTS_SELECT)
#define DEFINE_INTEGERS(op, name, operands)
#define X(identifier, name, operands, dtypes) DEFINE_##dtypes(BLOCK_##identifier, name, operands)
STATOR_BLOCK_OPS(X)
#undef X

#define ENTRY_FLOATS(name) name##_float32
#define ENTRY_NUMBERS ENTRY_FLOATS
#define ENTRY_ANY ENTRY_FLOATS
#define ENTRY_INTEGERS(name) NULL
static BlockPointwise *const functions[BLOCK_OP_COUNT] = {
#define X(identifier, name, operands, dtypes) ENTRY_##dtypes(name),
    STATOR_BLOCK_OPS(X)
#undef X
};

BlockPointwise *VECTOR_SYMBOL(block_find_float32)(BlockOp op, DType dtype) {
  return dtype == DTYPE_FLOAT32 ? functions[op] : NULL;
}
