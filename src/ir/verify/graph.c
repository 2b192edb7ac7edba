/* The rules that hold for every node and value, and those for inputs and outputs. */
#include <inttypes.h>

#include "ir/format.h"
#include "ir/verify.h"
#include "ir/verify/rules.h"

/* A dimension of size 0 does not excuse the others, whose product kernels still form. */
const char *verify_type(const Type *type) {
  int64_t count = 1;
  int64_t span = 0;
  for (int d = 0; d < type->rank; d++) {
    int64_t size = type->sizes[d].hint;
    int64_t stride = type->strides ? type->strides[d].hint : 0;
    RULE(size >= 0 && stride >= 0, "a size or stride is negative");
    if (size <= 1) continue;
    RULE(size <= VERIFY_MAX_ELEMENTS / count && stride <= (VERIFY_MAX_ELEMENTS - span) / (size - 1),
         "a tensor is too large: it spans at most 2^56 elements");
    count *= size;
    span += stride * (size - 1);
  }
  bool is_python_dtype = type->dtype == DTYPE_COMPLEX128 || type->dtype == DTYPE_BOOL ||
                         type->dtype == DTYPE_INT64 || type->dtype == DTYPE_FLOAT64;
  RULE(!type->is_number || (type->rank == 0 && is_python_dtype),
       "a number is a bool, int64, float64 or complex128 of rank 0");
  return NULL;
}

typedef struct Verifier {
  const Graph *graph;
  const Node *node;
  ValueId value_count; /* so far */
  uint32_t input_count;
  const char *broken; /* by an operand */
  Scopes *scopes;
} Verifier;

/* An input belongs to the whole graph, wherever its node stands. */
static bool is_gone(const Graph *graph, const Scopes *scopes, ValueId value) {
  return scopes->is_gone[value] && graph_producer(graph, value)->op != OP_INPUT;
}

static void check_operand(ValueId value, void *context) {
  Verifier *verifier = context;
  if (value < 0 || value >= verifier->value_count) {
    verifier->broken = "an operand is not defined before it is used";
  } else if (is_gone(verifier->graph, verifier->scopes, value)) {
    verifier->broken = "an operand belongs to a region that has ended";
  } else if (verifier->node->op == OP_HOST && !graph_type(verifier->graph, value)->strides) {
    verifier->broken = "an operand of a host node has no strides";
  }
}

static const char *check_result(const Verifier *verifier, NodeId id, ValueId value) {
  const Value *values = verifier->graph->values.items;
  ValueId alias_set = values[value].alias_set;
  Op op = verifier->node->op;
  RULE(values[value].producer == id, "a result names another producer");
  RULE(alias_set >= 0 && alias_set <= value && values[alias_set].alias_set == alias_set,
       "an alias set must be named by its first value");
  RULE(values[value].type.strides || (op != OP_INPUT && op != OP_HOST), "the result needs strides");
  return verify_type(&values[value].type);
}

static const char *check_node(Verifier *verifier, NodeId id) {
  const Graph *graph = verifier->graph;
  const Node *node = verifier->node = &graph->nodes.items[id];
  node_visit_operands(node, check_operand, verifier);
  RULES(verifier->broken);
  RULES(verify_signature(node));
  for (int i = 0; i < node->result_count; i++) {
    RULES(check_result(verifier, id, verifier->value_count++));
  }
  if (node->op == OP_INPUT) {
    uint32_t position = verifier->input_count++;
    RULE(position < graph->inputs.count && graph->inputs.items[position] == node->first_result,
         "the list of inputs does not have this one in its place");
  }
  OpClass class = op_info(node->op)->class;
  if (class == CLASS_CONTROL) return verify_control(graph, id, verifier->scopes);
  return class == CLASS_ATEN ? NULL : verify_primitive(graph, node);
}

typedef struct OperandList {
  const Graph *graph;
  Text *text;
} OperandList;

static void print_operand(ValueId value, void *context) {
  const OperandList *list = context;
  if (value < 0 || (uint32_t)value >= list->graph->values.count) return;
  text_append(list->text, "\n  %%%d: ", value);
  graph_print_type(list->graph, graph_type(list->graph, value), list->text);
}

static Status report_node(const Graph *graph, NodeId id, const char *rule, Error *error) {
  Text text = {0};
  graph_print_node(graph, id, &text);
  node_visit_operands(&graph->nodes.items[id], print_operand, &(OperandList){graph, &text});
  Status status =
      error_set(error, STATUS_INVALID, "node %d: %s\n  %s", id, rule, text_string(&text));
  error->origin = graph->nodes.items[id].origin;
  text_release(&text);
  return status;
}

static Status verify_nodes(const Graph *graph, Scopes *scopes, Error *error) {
  Verifier verifier = {.graph = graph, .scopes = scopes};
  for (NodeId id = 0; (uint32_t)id < graph->nodes.count; id++) {
    const Node *node = &graph->nodes.items[id];
    if (node->first_result != verifier.value_count ||
        (uint32_t)node->result_count > graph->values.count - (uint32_t)verifier.value_count) {
      return error_set(error, STATUS_INVALID, "node %d: its results are not the next values", id);
    }
    const char *broken = check_node(&verifier, id);
    if (broken) return report_node(graph, id, broken, error);
  }
  if ((uint32_t)verifier.value_count != graph->values.count ||
      verifier.input_count != graph->inputs.count) {
    return error_set(error, STATUS_INVALID, "a value or an input has no node");
  }
  if (scopes->depth == 0) return STATUS_OK;
  return report_node(graph, scopes->open[scopes->depth - 1].first, "its region has no end", error);
}

static const char *check_output(const Graph *graph, Output output, const Scopes *scopes,
                                bool *is_overwritten) {
  RULE(output.value >= 0 && (uint32_t)output.value < graph->values.count, "it names no value");
  RULE(!is_gone(graph, scopes, output.value), "its value belongs to a region");
  const Type *type = graph_type(graph, output.value);
  if (output.into_input == -1) {
    RULE(type->strides, "its value has no strides");
    return type_overlaps_itself(type) ? "its elements overlap" : NULL;
  }
  RULE((uint32_t)output.into_input < graph->inputs.count, "it names no input");
  RULE(!is_overwritten[output.into_input], "its input is overwritten twice");
  is_overwritten[output.into_input] = true;
  const Type *input = graph_type(graph, graph->inputs.items[output.into_input]);
  RULE(type->dtype == input->dtype && type->rank == input->rank, "its type is not its input's");
  for (int d = 0; d < type->rank; d++) {
    RULE(type->sizes[d].hint == input->sizes[d].hint, "its type is not its input's");
  }
  return type_overlaps_itself(input) ? "the elements of its input overlap" : NULL;
}

Status graph_verify(const Graph *graph, Error *error) {
  Scopes scopes = {memory_allocate(graph->nodes.count * sizeof *scopes.open),
                   .is_gone = memory_allocate(graph->values.count * sizeof *scopes.is_gone)};
  bool *is_overwritten = memory_allocate(graph->inputs.count * sizeof *is_overwritten);
  Status status = scopes.open && scopes.is_gone && is_overwritten
                      ? verify_nodes(graph, &scopes, error)
                      : error_no_memory(error);
  for (uint32_t i = 0; status == STATUS_OK && i < graph->outputs.count; i++) {
    const char *broken = check_output(graph, graph->outputs.items[i], &scopes, is_overwritten);
    if (broken) status = error_set(error, STATUS_INVALID, "output %" PRIu32 ": %s", i, broken);
  }
  memory_free(scopes.open);
  memory_free(scopes.is_gone);
  memory_free(is_overwritten);
  return status;
}
