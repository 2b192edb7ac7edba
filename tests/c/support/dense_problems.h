/* Builders of dense problems, for the tests and the benchmark of the dense kernels. */
#ifndef STATOR_TESTS_DENSE_PROBLEMS_H
#define STATOR_TESTS_DENSE_PROBLEMS_H

#include "kernels/dense.h"

typedef enum Layout {
  LAYOUT_ROW_MAJOR,
  LAYOUT_TRANSPOSED,    /* the last two dimensions change places */
  LAYOUT_CHANNELS_LAST, /* dimension 1 is innermost */
  LAYOUT_HEADS_INSIDE,  /* dimensions 1 and 2 change places */
  LAYOUT_SPREAD,        /* row-major, in every other element */
  LAYOUT_REVERSED,      /* row-major, backwards */
} Layout;

/* Gives a tensor that has sizes its strides. Bit i of `broadcast` makes stride i zero. */
void dense_lay_out(DenseTensor *tensor, Layout layout, unsigned broadcast);

/* The offsets of a tensor's lowest element and of the one past its highest. */
Span dense_extent(const DenseTensor *tensor);
int64_t dense_element_count(const DenseTensor *tensor);

/* All tensors start out row-major. */
DenseProblem dense_matmul_problem(int64_t batch, int64_t m, int64_t n, int64_t k);

/* A zero stride, dilation, number of groups or number of images means 1. */
typedef struct WindowCase {
  int spatial;
  int64_t images, inputs, outputs, groups;
  int64_t sizes[DENSE_MAX_SPATIAL], window[DENSE_MAX_SPATIAL], stride[DENSE_MAX_SPATIAL];
  int64_t padding[DENSE_MAX_SPATIAL], dilation[DENSE_MAX_SPATIAL];
  int64_t extra_padding; /* after the end of each dimension */
} WindowCase;

WindowCase dense_square_case(int64_t inputs, int64_t outputs, int64_t size, int64_t window,
                             int64_t stride);
DenseProblem dense_convolution_problem(WindowCase shape);
DenseProblem dense_pool_problem(WindowCase shape, bool takes_maximum);

typedef struct AttentionCase {
  int64_t batch, heads, groups, queries, keys, depth, features;
} AttentionCase;

DenseProblem dense_attention_problem(AttentionCase shape);
void dense_add_mask(DenseProblem *problem, DType dtype, Layout layout, unsigned broadcast);
/* Of both operands, and of the result if it is float64. */
void dense_set_dtype(DenseProblem *problem, DType dtype);
void dense_add_term(DenseProblem *problem, DenseSlot slot, Layout layout, unsigned broadcast);

#endif
