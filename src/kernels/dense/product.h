/* A batch of matrix products, which is what a matmul and a dense convolution both come to.
 *
 * The left operand is read an element at a time, mostly as it lies. The right one is packed a block
 * at a time, into panels whose columns fill vectors. Planning may transpose the whole product, so
 * that either operand can take either role. */
#ifndef STATOR_KERNELS_DENSE_PRODUCT_H
#define STATOR_KERNELS_DENSE_PRODUCT_H

#include "kernels/dense/image.h"

enum { MAX_BLOCK_PANELS = 64, BUFFER_ROWS = 48 };

typedef struct BatchDimension {
  int64_t size, strides[DENSE_SLOT_COUNT];
} BatchDimension;

typedef struct Product {
  DensePlan base;

  /* What a caller describes. */
  DenseSlot left, right;
  Format format; /* of both; twins count as one in the depth and the strides */
  int64_t rows, columns, depth;
  Placement placements[DENSE_SLOT_COUNT];
  int batch_rank;
  BatchDimension batch[DENSE_MAX_RANK];
  int64_t groups; /* consecutive products whose rows make one batch item of a DenseTile */
  bool unfolds;   /* the right operand is an image, and its placement has only an offset */
  Unfolding unfolding;

  /* How to get from a block back to a DenseTile. */
  bool is_transposed;
  int64_t tile_rows, tile_columns; /* of one product, before batch items were merged into one */

  /* How it is computed. */
  int64_t tail_columns; /* the last ones, which would fill a vector poorly */
  bool tail_is_paired;  /* they are one paired panel, or else dot products */
  int64_t vectors;      /* that the other columns fill */
  int64_t panels;       /* among which those are spread evenly */
  bool is_direct;       /* tiles go straight to the result, not through the buffer */
  bool right_has_rows; /* which tiles can read: they pack it as they go, unless it stays in place */
  bool right_is_packed; /* beforehand, as `packed_offset` lays it out */
  bool copies_left;     /* a strip at a time */
  bool reads_right_in_place, prefetches_left, prefetches_right, requests_addend;

  int64_t block_depth, block_panels;
  int64_t row_chunks, column_chunks; /* the tasks of one product */
  int64_t panels_offset, buffer_offset, dots_offset, left_offset;
} Product;

/* Appends a dimension to the batch, unless its size is 1. */
void product_add_batch(Product *product, const BatchDimension *dimension);

int64_t product_count(const Product *product);

/* Completes a product that has been described, and hands it over. */
Status product_plan(const Planning *planning, Product *product);

/* The same for float64, which has a simpler way of its own. */
Status wide_product_plan(const Planning *planning, const Product *described);

/* Hands a finished part of one product of the batch to the epilogue. */
void product_report(const Product *product, const Assignment *assignment, int64_t index, Span rows,
                    Span columns);

Span product_rows(const Product *product, int64_t first_chunk, int64_t last_chunk);

/* The placements of one product of the batch. */
void product_place_item(const Product *product, int64_t item, Placement *placements);

void product_run(const DensePlan *plan, const Assignment *assignment);

void product_pack(const DensePlan *plan, const DenseCall *call);

/* A shortcut for a batch of products, each a single direct panel. */
void product_run_small(const DensePlan *plan, const Assignment *assignment);

/* A shortcut for one small product of a single column of dots that are read in place. */
void product_run_vector(const DensePlan *plan, const Assignment *assignment);

#endif
