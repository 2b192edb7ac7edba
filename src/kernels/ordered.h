/* The primitives whose elements depend on one another in order: scans, sorting and scatters. Each
 * takes blocks of any strides, treats every row as a line of its own, and gives exactly what the
 * primitive of ir/primitives.h does. A lookup gives NULL for a dtype that is not taken. */
#ifndef STATOR_KERNELS_ORDERED_H
#define STATOR_KERNELS_ORDERED_H

#include "kernels/block.h"

/* Inclusive. The running total of a float32 is a float64. */
typedef void OrderedScan(const Block *result, const Block *source, int64_t rows, int64_t columns);
OrderedScan *ordered_scan(BlockReduction reduction, DType dtype);

/* Combines the elements of one row into target[offsets[column]], in turn. */
typedef void OrderedScatter(void *target, const int64_t *offsets, const Block *source,
                            int64_t columns);
OrderedScatter *ordered_scatter(BlockReduction reduction, DType dtype);
OrderedScatter *ordered_overwrite(DType dtype);

typedef struct OrderedSort {
  DType dtype;
  bool is_descending;
  int64_t length, count; /* of a row, and of the first positions that are wanted from it */
} OrderedSort;

bool ordered_sort_takes(DType dtype);
size_t ordered_sort_scratch_bytes(const OrderedSort *sort);
/* `positions` is int64. The sort is stable, NaN is greatest, and the two zeros are equal. */
void ordered_sort(const OrderedSort *sort, const Block *positions, const Block *source,
                  int64_t rows, void *scratch);

#endif
