/* Evaluates one node: the tests and the pointwise primitives here, the rest by class. */
#include "ir/evaluate/evaluation.h"

enum { MAX_POINTWISE_OPERANDS = 3 };

static Status evaluate_test(const Evaluation *evaluation) {
  Tensor condition = evaluation_operand(evaluation, 0);
  for (Cursor at = cursor_over(condition.type); at.is_valid; cursor_advance(&at)) {
    if (tensor_load(condition, at.index).integer) continue;
    if (evaluation->op == OP_CHECK) {
      return error_set(evaluation->error, STATUS_SIDE_EXIT, "a branch went the other way");
    }
    return error_set(evaluation->error, STATUS_BAD_DATA, "%s", evaluation->arguments[1].string);
  }
  return STATUS_OK;
}

static void evaluate_element(const Evaluation *evaluation, const int64_t *index) {
  Tensor result = evaluation->result;
  DType dtype = evaluation_operand(evaluation, 0).type->dtype;
  Element operands[MAX_POINTWISE_OPERANDS] = {0};
  for (int i = 0; i < evaluation->argument_count; i++) {
    operands[i] = tensor_load(evaluation_operand(evaluation, i), index);
  }
  if (evaluation->op == OP_SELECT) {
    tensor_move(result, index, evaluation_operand(evaluation, operands[0].integer ? 1 : 2), index);
  } else if (evaluation->op == OP_CONVERT) {
    tensor_store(result, index, element_convert(result.type->dtype, dtype, operands[0]));
  } else {
    tensor_store(result, index, element_apply(evaluation->op, dtype, operands));
  }
}

static Status evaluate_pointwise(const Evaluation *evaluation) {
  for (Cursor at = cursor_over(evaluation->result.type); at.is_valid; cursor_advance(&at)) {
    evaluate_element(evaluation, at.index);
  }
  return STATUS_OK;
}

static Status evaluate_by_class(const Evaluation *evaluation) {
  if (evaluation->op == OP_CHECK || evaluation->op == OP_REQUIRE) return evaluate_test(evaluation);
  if (!evaluation->result.type) return evaluation_undefined(evaluation);
  switch (op_info(evaluation->op)->class) {
  case CLASS_POINTWISE: return evaluate_pointwise(evaluation);
  case CLASS_SOURCE:
  case CLASS_VIEW:
  case CLASS_MOVEMENT: return evaluate_movement(evaluation);
  case CLASS_REDUCTION:
  case CLASS_ORDERED: return evaluate_reduction(evaluation);
  case CLASS_DENSE: return evaluate_dense(evaluation);
  default: return evaluation_undefined(evaluation);
  }
}

Status evaluate_node(const Graph *graph, NodeId node, const Strided *operands,
                     const Strided *result, Error *error) {
  const Node *evaluated = &graph->nodes.items[node];
  const Type *type = evaluated->result_count ? graph_type(graph, evaluated->first_result) : NULL;
  Evaluation evaluation = {.graph = graph,
                           .op = evaluated->op,
                           .arguments = evaluated->arguments,
                           .argument_count = evaluated->argument_count,
                           .operands = operands,
                           .result = {type, result},
                           .error = error};
  Status status = evaluate_by_class(&evaluation);
  if (status != STATUS_OK) error->origin = evaluated->origin;
  return status;
}
