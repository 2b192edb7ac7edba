/* The primitives that run along dimensions: reductions, scans and sorting. */
#include <math.h>
#include <stdlib.h>

#include "ir/evaluate/evaluation.h"

static Element extreme(DType dtype, bool is_greatest) {
  if (dtype_is_floating(dtype)) return (Element){.real = is_greatest ? INFINITY : -INFINITY};
  int64_t greatest = INT64_MAX >> (64 - 8 * dtype_bytes(dtype));
  if (dtype == DTYPE_BOOL) return (Element){.integer = is_greatest};
  if (dtype == DTYPE_UINT8) return (Element){.integer = is_greatest ? UINT8_MAX : 0};
  return (Element){.integer = is_greatest ? greatest : -greatest - 1};
}

Accumulator accumulator_start(const char *how, DType dtype) {
  Accumulator accumulator = {.op = OP_ADD, .dtype = dtype};
  accumulator.keeps_last = !op_find(how, &accumulator.op); /* only "set" names no primitive */
  if (accumulator.op == OP_MAXIMUM || accumulator.op == OP_MINIMUM) {
    accumulator.total = extreme(dtype, accumulator.op == OP_MINIMUM);
  } else {
    Element identity = {.integer = accumulator.op == OP_MULTIPLY};
    accumulator.total = element_convert(dtype, DTYPE_INT64, identity);
  }
  return accumulator;
}

void accumulator_add(Accumulator *accumulator, Element element) {
  Element operands[3] = {accumulator->total, element};
  accumulator->total = accumulator->keeps_last
                           ? element
                           : element_apply(accumulator->op, accumulator->dtype, operands);
}

static void reduce(const Evaluation *evaluation, const char *how) {
  Tensor x = evaluation_operand(evaluation, 0);
  Tensor result = evaluation->result;
  int64_t folded_sizes[MAX_RANK] = {0};
  for (int d = 0; d < x.type->rank; d++) {
    folded_sizes[d] = tensor_size(result, d) == 1 ? tensor_size(x, d) : 1;
  }
  Cursor first_folded = cursor_start(x.type->rank, folded_sizes);
  Accumulator empty = accumulator_start(how, x.type->dtype);
  for (Cursor at = cursor_over(result.type); at.is_valid; cursor_advance(&at)) {
    Accumulator accumulator = empty;
    for (Cursor folded = first_folded; folded.is_valid; cursor_advance(&folded)) {
      int64_t index[MAX_RANK] = {0};
      for (int d = 0; d < at.rank; d++) index[d] = at.index[d] + folded.index[d];
      accumulator_add(&accumulator, tensor_load(x, index));
    }
    tensor_store(result, at.index, accumulator.total);
  }
}

/* Over the first element of each line along `dimension`. */
static Cursor cursor_over_lines(const Type *type, int dimension) {
  Cursor cursor = cursor_over(type);
  cursor.sizes[dimension] = 1;
  return cursor;
}

static void scan(const Evaluation *evaluation) {
  Tensor x = evaluation_operand(evaluation, 0);
  int dimension = (int)evaluation->arguments[1].integer.hint;
  Accumulator empty = accumulator_start(evaluation->arguments[2].string, x.type->dtype);
  for (Cursor line = cursor_over_lines(x.type, dimension); line.is_valid; cursor_advance(&line)) {
    Accumulator accumulator = empty;
    for (Cursor at = line; at.index[dimension] < tensor_size(x, dimension); at.index[dimension]++) {
      accumulator_add(&accumulator, tensor_load(x, at.index));
      tensor_store(evaluation->result, at.index, accumulator.total);
    }
  }
}

typedef struct SortItem {
  int64_t key, position;
} SortItem;

/* An integer that is ordered as the element is, with NaN greatest and the two zeros equal. */
static int64_t sort_key(DType dtype, Element element) {
  if (!dtype_is_floating(dtype)) return element.integer;
  if (isnan(element.real)) return INT64_MAX;
  int64_t magnitude = (Element){.real = fabs(element.real)}.integer;
  return element.real < 0 ? -magnitude : magnitude;
}

static int compare_items(const void *first, const void *second) {
  const SortItem *a = first;
  const SortItem *b = second;
  if (a->key != b->key) return a->key < b->key ? -1 : 1;
  return (a->position > b->position) - (a->position < b->position);
}

static Status sort_order(const Evaluation *evaluation) {
  Tensor x = evaluation_operand(evaluation, 0);
  Tensor result = evaluation->result;
  int dimension = (int)evaluation->arguments[1].integer.hint;
  bool is_descending = evaluation->arguments[2].boolean;
  int64_t length = tensor_size(x, dimension);
  SortItem *items = memory_allocate((size_t)length * sizeof *items);
  if (!items) return error_no_memory(evaluation->error);
  for (Cursor line = cursor_over_lines(x.type, dimension); line.is_valid; cursor_advance(&line)) {
    Cursor at = line;
    for (int64_t i = 0; i < length; i++) {
      at.index[dimension] = i;
      int64_t key = sort_key(x.type->dtype, tensor_load(x, at.index));
      items[i] = (SortItem){is_descending ? ~key : key, i};
    }
    qsort(items, (size_t)length, sizeof *items, compare_items);
    for (int64_t i = 0; i < tensor_size(result, dimension); i++) {
      at.index[dimension] = i;
      tensor_store(result, at.index, (Element){.integer = items[i].position});
    }
  }
  memory_free(items);
  return STATUS_OK;
}

Status evaluate_reduction(const Evaluation *evaluation) {
  switch (evaluation->op) {
  case OP_REDUCE_SUM: reduce(evaluation, "add"); break;
  case OP_REDUCE_PRODUCT: reduce(evaluation, "multiply"); break;
  case OP_REDUCE_MAXIMUM: reduce(evaluation, "maximum"); break;
  case OP_REDUCE_MINIMUM: reduce(evaluation, "minimum"); break;
  case OP_SCAN: scan(evaluation); break;
  case OP_SORT_ORDER: return sort_order(evaluation);
  default: return evaluation_undefined(evaluation);
  }
  return STATUS_OK;
}
