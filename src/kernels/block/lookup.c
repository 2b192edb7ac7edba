/* Finds a block primitive for the current instruction set. */
#include "kernels/block/internal.h"

#define CURRENT(name) INSTRUCTION_SET_CHOOSE(name, instruction_set_current())

BlockPointwise *block_pointwise(BlockOp op, DType dtype) {
  if (dtype == DTYPE_FLOAT32) return CURRENT(block_find_float32)(op, dtype);
  BlockPointwise *in_vectors = CURRENT(block_find_float64)(op, dtype);
  return in_vectors ? in_vectors : CURRENT(block_find_elementwise)(op, dtype);
}

BlockPointwise *block_convert(DType to, DType from) {
  return CURRENT(block_find_convert)(to, from);
}

DType block_total_dtype(BlockReduction reduction, DType dtype) {
  return reduction == BLOCK_REDUCE_SUM && dtype == DTYPE_FLOAT32 ? DTYPE_FLOAT64 : dtype;
}

static BlockReduce *find_reduce(BlockReduction reduction, DType dtype, bool along) {
  if (dtype == DTYPE_FLOAT32) return CURRENT(block_find_reduce_float32)(reduction, along);
  return CURRENT(block_find_reduce_elements)(reduction, dtype, along);
}

BlockReduce *block_reduce_along(BlockReduction reduction, DType dtype) {
  return find_reduce(reduction, dtype, true);
}

BlockReduce *block_reduce_across(BlockReduction reduction, DType dtype) {
  return find_reduce(reduction, dtype, false);
}
