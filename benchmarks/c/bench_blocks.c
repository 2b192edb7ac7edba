/* Times the float32 block primitives on blocks that lie in L1, in nanoseconds per 1,024 elements.
 * STATOR_INSTRUCTION_SET chooses the set. */
#include "kernels/instruction_set.h"
#include "support/blocks.h"

#include <math.h>
#include <omp.h>
#include <stdio.h>

enum { ELEMENTS = 1024, CALLS = 50, ROUNDS = 30 };

static const int64_t widths[] = {1024, 64, 24, 8};
static _Alignas(64) float target[ELEMENTS + 80], first[ELEMENTS + 80], second[ELEMENTS + 80];
static _Alignas(64) uint8_t conditions[ELEMENTS];

/* Either a pointwise function or a reduction. */
typedef struct Subject {
  const char *name;
  BlockPointwise *pointwise;
  BlockReduce *reduce;
  bool selects, transposes;
} Subject;

/* The last operands are one scalar per row, which keeps the rows from being taken as one. */
static double nanoseconds(Subject subject, int64_t columns) {
  int64_t rows = ELEMENTS / columns;
  Block result = {target, columns, 1}, scalars = {second, 1, 0};
  Block a = {subject.selects ? (void *)conditions : first, columns, 1};
  if (subject.transposes) a = (Block){first, 1, rows};
  double best = INFINITY;
  for (int round = 0; round < ROUNDS; round++) {
    double start = omp_get_wtime();
    for (int call = 0; call < CALLS; call++) {
      if (subject.pointwise) subject.pointwise(&result, &a, &scalars, &scalars, rows, columns);
      if (subject.reduce) subject.reduce(target, NULL, true, &a, rows, columns);
    }
    best = fmin(best, omp_get_wtime() - start);
  }
  return best * 1e9 / CALLS * ELEMENTS / (double)(rows * columns);
}

static void report(Subject subject) {
  if (!subject.pointwise && !subject.reduce) return;
  printf("%-16s", subject.name);
  for (size_t i = 0; i < sizeof widths / sizeof *widths; i++) {
    printf("%8.0f", nanoseconds(subject, widths[i]));
  }
  printf("\n");
}

int main(void) {
  for (int i = 0; i < ELEMENTS; i++) first[i] = second[i] = (float)(i + 1) / ELEMENTS;
  printf("%-8s columns", instruction_set_name(instruction_set_current()));
  for (size_t i = 0; i < sizeof widths / sizeof *widths; i++) printf("%8d", (int)widths[i]);
  printf("\n");
  for (BlockOp op = 0; op < BLOCK_OP_COUNT; op++) {
    report((Subject){.name = test_block_op(op).name,
                     .pointwise = block_pointwise(op, DTYPE_FLOAT32),
                     .selects = op == BLOCK_SELECT});
  }
  report((Subject){.name = "copy", .pointwise = block_copy(DTYPE_FLOAT32)});
  report(
      (Subject){.name = "transpose", .pointwise = block_copy(DTYPE_FLOAT32), .transposes = true});
#define X(identifier, combiner)                                                                    \
  report((Subject){.name = #combiner " along",                                                     \
                   .reduce = block_reduce_along(BLOCK_REDUCE_##identifier, DTYPE_FLOAT32)});       \
  report((Subject){.name = #combiner " across",                                                    \
                   .reduce = block_reduce_across(BLOCK_REDUCE_##identifier, DTYPE_FLOAT32)});
  STATOR_BLOCK_REDUCTIONS(X)
#undef X
  return 0;
}
