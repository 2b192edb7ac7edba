/* What the files of the evaluator share: one node, with its buffers. */
#ifndef STATOR_IR_EVALUATE_EVALUATION_H
#define STATOR_IR_EVALUATE_EVALUATION_H

#include <string.h>

#include "ir/element.h"
#include "ir/evaluate.h"

typedef struct Tensor {
  const Type *type;
  const Strided *buffer;
} Tensor;

typedef struct Evaluation {
  const Graph *graph;
  Op op;
  const Argument *arguments;
  int argument_count;
  const Strided *operands;
  Tensor result;
  Error *error;
} Evaluation;

/* The operand that `argument` names, which is at `position` among the node's operands. */
static inline Tensor evaluation_listed(const Evaluation *evaluation, const Argument *argument,
                                       size_t position) {
  return (Tensor){graph_type(evaluation->graph, argument->value), &evaluation->operands[position]};
}

/* The same, where no list comes before it. */
static inline Tensor evaluation_operand(const Evaluation *evaluation, int position) {
  return evaluation_listed(evaluation, &evaluation->arguments[position], (size_t)position);
}

/* An item of the list of integers at `position`. */
static inline int64_t evaluation_item(const Evaluation *evaluation, int position, int item) {
  return evaluation->arguments[position].items[item].integer.hint;
}

static inline Status evaluation_undefined(const Evaluation *evaluation) {
  return error_set(evaluation->error, STATUS_UNSUPPORTED, "the evaluator cannot run `%s`",
                   op_info(evaluation->op)->name);
}

static inline int64_t tensor_size(Tensor tensor, int dimension) {
  return tensor.type->sizes[dimension].hint;
}

static inline void *tensor_at(Tensor tensor, const int64_t *index) {
  return strided_at(tensor.type, tensor.buffer, index);
}

static inline Element tensor_load(Tensor tensor, const int64_t *index) {
  return element_load(tensor.type->dtype, tensor_at(tensor, index));
}

static inline void tensor_store(Tensor tensor, const int64_t *index, Element element) {
  element_store(tensor.type->dtype, tensor_at(tensor, index), element);
}

/* Keeps every bit, and serves opaque dtypes too. */
static inline void tensor_move(Tensor to, const int64_t *to_index, Tensor from,
                               const int64_t *from_index) {
  memcpy(tensor_at(to, to_index), tensor_at(from, from_index), dtype_bytes(to.type->dtype));
}

/* Folds elements with `add`, `multiply`, `maximum` or `minimum`, or keeps the last. */
typedef struct Accumulator {
  bool keeps_last;
  Op op;
  DType dtype;
  Element total;
} Accumulator;

Accumulator accumulator_start(const char *how, DType dtype); /* holds the identity */
void accumulator_add(Accumulator *accumulator, Element element);

/* One function per class of primitives. */
Status evaluate_movement(const Evaluation *evaluation);  /* sources and views too */
Status evaluate_reduction(const Evaluation *evaluation); /* ordered ones too */
Status evaluate_dense(const Evaluation *evaluation);

#endif
