/* The primitives that make or move elements without computing on them (but for `scatter`). */
#include <inttypes.h>

#include "ir/evaluate/evaluation.h"

static void fill(Tensor result, const Argument *number) {
  Element element = element_from_number(result.type->dtype, number);
  for (Cursor at = cursor_over(result.type); at.is_valid; cursor_advance(&at)) {
    tensor_store(result, at.index, element);
  }
}

static void iota(Tensor result, int64_t dimension) {
  for (Cursor at = cursor_over(result.type); at.is_valid; cursor_advance(&at)) {
    tensor_store(result, at.index, (Element){.integer = at.index[dimension]});
  }
}

static void constant(Tensor result, const void *bytes) {
  Strided elements = strided_row_major(result.type, (void *)bytes);
  strided_copy(result.type, result.buffer, &elements);
}

/* `starts_position` is that of the list of starts, which the list of steps follows. */
static void map_index(const Evaluation *evaluation, int starts_position, const Cursor *at,
                      int64_t *mapped) {
  int rank = (int)evaluation->arguments[starts_position].count;
  for (int d = 0; d < rank; d++) {
    mapped[d] = evaluation_item(evaluation, starts_position, d);
    for (int k = 0; k < at->rank; k++) {
      mapped[d] +=
          evaluation_item(evaluation, starts_position + 1, d * at->rank + k) * at->index[k];
    }
  }
}

static void reindex(const Evaluation *evaluation) {
  int64_t mapped[MAX_RANK] = {0};
  for (Cursor at = cursor_over(evaluation->result.type); at.is_valid; cursor_advance(&at)) {
    map_index(evaluation, 1, &at, mapped);
    tensor_move(evaluation->result, at.index, evaluation_operand(evaluation, 0), mapped);
  }
}

static void reshape(Tensor result, Tensor x) {
  Cursor from = cursor_over(x.type);
  for (Cursor at = cursor_over(result.type); at.is_valid; cursor_advance(&at)) {
    tensor_move(result, at.index, x, from.index);
    cursor_advance(&from);
  }
}

/* Copies `part` into `result`, with its first element at `corner`. */
static void place(Tensor result, Tensor part, const int64_t *corner) {
  if (type_element_count(part.type) == 0) return;
  Strided window = *result.buffer;
  window.data = tensor_at(result, corner);
  strided_copy(part.type, &window, part.buffer);
}

static void pad(const Evaluation *evaluation) {
  int64_t corner[MAX_RANK] = {0};
  for (int d = 0; d < evaluation->result.type->rank; d++) {
    corner[d] = evaluation_item(evaluation, 1, d);
  }
  fill(evaluation->result, &evaluation->arguments[2]);
  place(evaluation->result, evaluation_operand(evaluation, 0), corner);
}

static void concatenate(const Evaluation *evaluation) {
  const Argument *parts = &evaluation->arguments[0];
  int dimension = (int)evaluation->arguments[1].integer.hint;
  int64_t corner[MAX_RANK] = {0};
  for (size_t i = 0; i < parts->count; i++) {
    Tensor part = evaluation_listed(evaluation, &parts->items[i], i);
    place(evaluation->result, part, corner);
    corner[dimension] += tensor_size(part, dimension);
  }
}

static void start_from_first_operand(const Evaluation *evaluation) {
  Tensor result = evaluation->result;
  if (result.buffer->data == evaluation->operands[0].data) return;
  strided_copy(result.type, result.buffer, &evaluation->operands[0]);
}

static void update(const Evaluation *evaluation) {
  Tensor result = evaluation->result;
  Tensor part = evaluation_operand(evaluation, 1);
  int64_t mapped[MAX_RANK] = {0};
  start_from_first_operand(evaluation);
  for (Cursor at = cursor_over(part.type); at.is_valid; cursor_advance(&at)) {
    map_index(evaluation, 2, &at, mapped);
    tensor_move(result, mapped, part, at.index);
  }
}

/* The element of x that the indices of a `gather` or `scatter` name at `index`. */
static Status look_up(const Evaluation *evaluation, const int64_t *index, int64_t *found) {
  Tensor x = evaluation_operand(evaluation, 0);
  for (int d = 0; d < x.type->rank; d++) {
    Tensor indices =
        evaluation_listed(evaluation, &evaluation->arguments[1].items[d], 1 + (size_t)d);
    found[d] = tensor_load(indices, index).integer;
    if (found[d] < 0 || found[d] >= tensor_size(x, d)) {
      return error_set(evaluation->error, STATUS_BAD_DATA,
                       "index %" PRId64 " is outside dimension %d, whose size is %" PRId64,
                       found[d], d, tensor_size(x, d));
    }
  }
  return STATUS_OK;
}

static Status gather(const Evaluation *evaluation) {
  int64_t found[MAX_RANK] = {0};
  for (Cursor at = cursor_over(evaluation->result.type); at.is_valid; cursor_advance(&at)) {
    TRY(look_up(evaluation, at.index, found));
    tensor_move(evaluation->result, at.index, evaluation_operand(evaluation, 0), found);
  }
  return STATUS_OK;
}

/* Each step is rounded to the dtype, as in eager. */
static Status scatter(const Evaluation *evaluation) {
  Tensor result = evaluation->result;
  Tensor source =
      evaluation_listed(evaluation, &evaluation->arguments[2], 1 + (size_t)result.type->rank);
  Accumulator combiner = accumulator_start(evaluation->arguments[3].string, result.type->dtype);
  int64_t found[MAX_RANK] = {0};
  start_from_first_operand(evaluation);
  for (Cursor at = cursor_over(source.type); at.is_valid; cursor_advance(&at)) {
    TRY(look_up(evaluation, at.index, found));
    if (combiner.keeps_last) {
      tensor_move(result, found, source, at.index);
      continue;
    }
    combiner.total = tensor_load(result, found);
    accumulator_add(&combiner, tensor_load(source, at.index));
    tensor_store(result, found, combiner.total);
  }
  return STATUS_OK;
}

Status evaluate_movement(const Evaluation *evaluation) {
  Tensor result = evaluation->result;
  switch (evaluation->op) {
  case OP_CONSTANT: constant(result, evaluation->arguments[0].bytes); break;
  case OP_FILL: fill(result, &evaluation->arguments[0]); break;
  case OP_IOTA: iota(result, evaluation->arguments[0].integer.hint); break;
  case OP_REINDEX: reindex(evaluation); break;
  case OP_RESHAPE: reshape(result, evaluation_operand(evaluation, 0)); break;
  case OP_PAD: pad(evaluation); break;
  case OP_CONCATENATE: concatenate(evaluation); break;
  case OP_UPDATE: update(evaluation); break;
  case OP_GATHER: return gather(evaluation);
  case OP_SCATTER: return scatter(evaluation);
  default: return evaluation_undefined(evaluation);
  }
  return STATUS_OK;
}
