/* Runs a loop over contiguous elements on a block, for the dtypes that are not tuned by hand. */
#include "kernels/block/internal.h"

#include <string.h>

enum { MAX_OPERANDS = 3, SPREAD_ELEMENTS = 128 };

/* Repeats one element to fill `count`, doubling what is there each time. */
static void spread(char *target, const char *element, size_t bytes, int64_t count) {
  size_t total = bytes * (size_t)count;
  memcpy(target, element, bytes);
  for (size_t done = bytes; done < total; done *= 2) {
    memcpy(target + done, target, done < total - done ? done : total - done);
  }
}

void block_run_loop(const Block *result, const Block *a, const Block *b, const Block *c,
                    int64_t rows, int64_t columns, BlockLoopInfo info) {
  if (rows == 0 || columns == 0) return;
  const Block *operands[MAX_OPERANDS] = {a, b, c};
  int count = info.operand_bytes[2] ? 3 : info.operand_bytes[1] ? 2 : 1;
  bool is_flat = block_is_flat(result, columns), has_scalar = false;
  for (int i = 0; i < count; i++) {
    is_flat &= block_is_flat(operands[i], columns);
    has_scalar |= operands[i]->step == 0;
  }
  if (is_flat) {
    columns *= rows;
    rows = 1;
  }

  _Alignas(64) char scalars[MAX_OPERANDS][SPREAD_ELEMENTS * sizeof(int64_t)];
  int64_t chunk = has_scalar && columns > SPREAD_ELEMENTS ? SPREAD_ELEMENTS : columns;
  for (int64_t row = 0; row < rows; row++) {
    const char *sources[MAX_OPERANDS] = {NULL};
    for (int i = 0; i < count; i++) {
      sources[i] = block_row(operands[i], row, info.operand_bytes[i]);
      if (operands[i]->step) continue;
      bool is_new = row == 0 || operands[i]->row_stride != 0;
      if (is_new) spread(scalars[i], sources[i], info.operand_bytes[i], chunk);
      sources[i] = scalars[i];
    }
    char *target = block_row(result, row, info.result_bytes);
    for (int64_t left = columns; left > 0; left -= chunk) {
      int64_t length = left < chunk ? left : chunk;
      info.loop(target, sources[0], sources[1], sources[2], length);
      target += length * info.result_bytes;
      for (int i = 0; i < count; i++)
        sources[i] += length * operands[i]->step * info.operand_bytes[i];
    }
  }
}
