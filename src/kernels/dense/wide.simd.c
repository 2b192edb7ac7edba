/* The micro-kernels of float64 products. */
#include "kernels/dense/registers.h"

enum { WIDE_LANES = VECTOR_LANES / 2, DOT_CHAINS = 4 };

void VECTOR_SYMBOL(dense_multiply_wide)(const WideTile *tile) {
  VectorDouble sums[TILE_ROWS * TILE_VECTORS];
  const double *left[TILE_ROWS];
  VECTOR_UNROLL
  for (int i = 0; i < TILE_ROWS * TILE_VECTORS; i++) sums[i] = (VectorDouble){0};
  VECTOR_UNROLL
  for (int row = 0; row < TILE_ROWS; row++) {
    left[row] = tile->left + (row < tile->rows ? row : 0) * tile->row_stride;
  }
  const UnalignedDouble *right = (const UnalignedDouble *)tile->panel;
  for (int64_t steps = tile->depth, at = 0; steps > 0; steps--) {
    VECTOR_UNROLL
    for (int row = 0; row < TILE_ROWS; row++) {
      VectorDouble factor = left[row][at] - (VectorDouble){0};
      VECTOR_UNROLL
      for (int vector = 0; vector < TILE_VECTORS; vector++) {
        VectorDouble *sum = &sums[row * TILE_VECTORS + vector];
        *sum = vector_fma_double(factor, right[vector], *sum);
      }
    }
    at += tile->column_stride;
    right += TILE_VECTORS;
  }
  UnalignedDouble *target = (UnalignedDouble *)tile->sums;
  VECTOR_UNROLL
  for (int i = 0; i < TILE_ROWS * TILE_VECTORS; i++) target[i] += sums[i];
}

double VECTOR_SYMBOL(dense_dot_wide)(const double *a, const double *b, int64_t depth) {
  enum { STEP = DOT_CHAINS * WIDE_LANES };
  VectorDouble sums[DOT_CHAINS] = {{0}};
  int64_t at = 0;
  for (; at + STEP <= depth; at += STEP) {
    VECTOR_UNROLL
    for (int i = 0; i < DOT_CHAINS; i++) {
      sums[i] = vector_fma_double(((const UnalignedDouble *)(a + at))[i],
                                  ((const UnalignedDouble *)(b + at))[i], sums[i]);
    }
  }
  VectorDouble lanes = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  double total = 0;
  for (int lane = 0; lane < WIDE_LANES; lane++) total += lanes[lane];
  for (; at < depth; at++) total += a[at] * b[at];
  return total;
}
