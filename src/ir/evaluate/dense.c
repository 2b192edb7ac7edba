/* Matmul, convolution, pooling and attention, each as its formula. A node's operands and result
 * are all floating, perhaps of different widths, or all of one other dtype. */
#include <math.h>

#include "base/arithmetic.h"
#include "ir/evaluate/evaluation.h"

enum { FIRST_SPATIAL = 2 }; /* after the batch and the channels */

static Element add_product(DType dtype, Element sum, Element a, Element b) {
  if (dtype_is_floating(dtype)) return (Element){.real = sum.real + a.real * b.real};
  uint64_t product = (uint64_t)a.integer * (uint64_t)b.integer;
  return (Element){.integer = (int64_t)((uint64_t)sum.integer + product)};
}

static void matmul(const Evaluation *evaluation) {
  Tensor a = evaluation_operand(evaluation, 0);
  Tensor b = evaluation_operand(evaluation, 1);
  Tensor result = evaluation->result;
  int last = result.type->rank - 1;
  for (Cursor at = cursor_over(result.type); at.is_valid; cursor_advance(&at)) {
    Cursor in_a = at;
    Cursor in_b = at;
    Element sum = {0};
    for (int64_t k = 0; k < tensor_size(a, last); k++) {
      in_a.index[last] = in_b.index[last - 1] = k;
      sum = add_product(result.type->dtype, sum, tensor_load(a, in_a.index),
                        tensor_load(b, in_b.index));
    }
    tensor_store(result, at.index, sum);
  }
}

/* Sets the spatial part of `index` to where a tap of the window at `at` falls, and returns whether
 * that is inside x. Both kinds of node have their stride, padding and dilation at positions 2 to 4.
 */
static bool place_tap(const Evaluation *evaluation, const Cursor *at, const Cursor *tap,
                      int64_t *index) {
  Tensor x = evaluation_operand(evaluation, 0);
  for (int d = FIRST_SPATIAL; d < at->rank; d++) {
    int64_t stride = evaluation_item(evaluation, 2, d - FIRST_SPATIAL);
    int64_t padding = evaluation_item(evaluation, 3, d - FIRST_SPATIAL);
    int64_t dilation = evaluation_item(evaluation, 4, d - FIRST_SPATIAL);
    index[d] = at->index[d] * stride - padding + tap->index[d] * dilation;
    if (index[d] < 0 || index[d] >= tensor_size(x, d)) return false;
  }
  return true;
}

static void convolution(const Evaluation *evaluation) {
  Tensor x = evaluation_operand(evaluation, 0);
  Tensor weight = evaluation_operand(evaluation, 1);
  Tensor result = evaluation->result;
  int64_t filters_per_group = tensor_size(weight, 0) / evaluation->arguments[5].integer.hint;
  for (Cursor at = cursor_over(result.type); at.is_valid; cursor_advance(&at)) {
    int64_t filter = at.index[1];
    int64_t first_channel = filter / filters_per_group * tensor_size(weight, 1);
    Element sum = {0};
    Cursor tap = cursor_over(weight.type);
    for (tap.index[0] = filter; tap.is_valid && tap.index[0] == filter; cursor_advance(&tap)) {
      int64_t index[MAX_RANK] = {at.index[0], first_channel + tap.index[1]};
      Element input =
          place_tap(evaluation, &at, &tap, index) ? tensor_load(x, index) : (Element){0};
      sum = add_product(result.type->dtype, sum, input, tensor_load(weight, tap.index));
    }
    tensor_store(result, at.index, sum);
  }
}

/* Finds the first tap of the window at `at` that is inside x, and how many are. A window may be
 * vastly larger than x, so the others are never visited. */
static void clip_window(const Evaluation *evaluation, const Cursor *at, int64_t *first,
                        int64_t *counts) {
  Tensor x = evaluation_operand(evaluation, 0);
  for (int d = FIRST_SPATIAL; d < at->rank; d++) {
    int64_t window = evaluation_item(evaluation, 1, d - FIRST_SPATIAL);
    int64_t stride = evaluation_item(evaluation, 2, d - FIRST_SPATIAL);
    int64_t dilation = evaluation_item(evaluation, 4, d - FIRST_SPATIAL);
    int64_t start = at->index[d] * stride - evaluation_item(evaluation, 3, d - FIRST_SPATIAL);
    int64_t room = tensor_size(x, d) - start;
    int64_t end = room > 0 ? smaller((room - 1) / dilation + 1, window) : 0;
    first[d] = start < 0 ? (-start - 1) / dilation + 1 : 0;
    counts[d] = larger(end - first[d], 0);
  }
}

static void pool(const Evaluation *evaluation) {
  Tensor x = evaluation_operand(evaluation, 0);
  Accumulator empty = accumulator_start(evaluation->arguments[5].string, x.type->dtype);
  for (Cursor at = cursor_over(evaluation->result.type); at.is_valid; cursor_advance(&at)) {
    int64_t first[MAX_RANK] = {0}, counts[MAX_RANK] = {1, 1};
    clip_window(evaluation, &at, first, counts);
    Accumulator accumulator = empty;
    for (Cursor step = cursor_start(at.rank, counts); step.is_valid; cursor_advance(&step)) {
      Cursor tap = step;
      for (int d = FIRST_SPATIAL; d < at.rank; d++) tap.index[d] += first[d];
      int64_t index[MAX_RANK] = {at.index[0], at.index[1]};
      if (place_tap(evaluation, &at, &tap, index))
        accumulator_add(&accumulator, tensor_load(x, index));
    }
    tensor_store(evaluation->result, at.index, accumulator.total);
  }
}

/* One query of one head, and the head of the keys and values that it reads. */
typedef struct Query {
  int64_t batch, head, row, group;
} Query;

static double score(const Evaluation *evaluation, Query query, int64_t column) {
  Tensor q = evaluation_operand(evaluation, 0);
  Tensor k = evaluation_operand(evaluation, 1);
  double product = 0;
  for (int64_t d = 0; d < tensor_size(q, 3); d++) {
    product += tensor_load(q, (int64_t[]){query.batch, query.head, query.row, d}).real *
               tensor_load(k, (int64_t[]){query.batch, query.group, column, d}).real;
  }
  product *= evaluation->arguments[5].real;
  if (evaluation->arguments[3].kind == ARGUMENT_NONE) return product;
  Tensor mask = evaluation_operand(evaluation, 3);
  Element masking = tensor_load(mask, (int64_t[]){query.batch, query.head, query.row, column});
  if (mask.type->dtype != DTYPE_BOOL) return product + masking.real;
  return masking.integer ? product : product - INFINITY;
}

/* Writes the softmax of the query's scores, and returns how many of them count. */
static int64_t weigh_columns(const Evaluation *evaluation, Query query, double *weights) {
  int64_t count = tensor_size(evaluation_operand(evaluation, 1), 2);
  if (evaluation->arguments[4].boolean && count > query.row) count = query.row + 1;
  double greatest = -INFINITY;
  for (int64_t column = 0; column < count; column++) {
    weights[column] = score(evaluation, query, column);
    if (weights[column] > greatest || isnan(weights[column])) greatest = weights[column];
  }
  if (greatest == -INFINITY) return 0;
  double total = 0;
  for (int64_t column = 0; column < count; column++) {
    weights[column] = exp(weights[column] - greatest);
    total += weights[column];
  }
  for (int64_t column = 0; column < count; column++) weights[column] /= total;
  return count;
}

static Status attention(const Evaluation *evaluation) {
  Tensor v = evaluation_operand(evaluation, 2);
  Tensor result = evaluation->result;
  double *weights = memory_allocate((size_t)tensor_size(v, 2) * sizeof *weights);
  if (!weights) return error_no_memory(evaluation->error);
  int64_t count = 0;
  for (Cursor at = cursor_over(result.type); at.is_valid; cursor_advance(&at)) {
    int64_t heads_per_group = tensor_size(result, 1) / tensor_size(v, 1);
    Query query = {at.index[0], at.index[1], at.index[2], at.index[1] / heads_per_group};
    if (at.index[3] == 0) count = weigh_columns(evaluation, query, weights);
    double sum = 0;
    for (int64_t column = 0; column < count; column++) {
      int64_t index[] = {query.batch, query.group, column, at.index[3]};
      sum += weights[column] * tensor_load(v, index).real;
    }
    tensor_store(result, at.index, (Element){.real = sum});
  }
  memory_free(weights);
  return STATUS_OK;
}

Status evaluate_dense(const Evaluation *evaluation) {
  switch (evaluation->op) {
  case OP_MATMUL: matmul(evaluation); break;
  case OP_CONVOLUTION: convolution(evaluation); break;
  case OP_POOL: pool(evaluation); break;
  case OP_ATTENTION: return attention(evaluation);
  default: return evaluation_undefined(evaluation);
  }
  return STATUS_OK;
}
