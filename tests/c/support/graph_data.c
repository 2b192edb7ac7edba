#include "support/graph_data.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { UNWRITTEN_BYTE = 0x7f };

Element graph_data_element(Dice *dice, DType dtype) {
  if (dtype == DTYPE_BOOL) return (Element){.integer = !dice_one_in(dice, 3)};
  if (!dtype_is_floating(dtype)) return (Element){.integer = dice_between(dice, -9, 9)};
  int64_t grain = dice_one_in(dice, 4) ? 2 : 1000003; /* coarse ones make ties */
  int64_t steps = dice_between(dice, -GRAPH_DATA_BOUND * grain, GRAPH_DATA_BOUND * grain);
  return (Element){.real = (double)steps / (double)grain};
}

static Element extreme_element(Dice *dice, DType dtype) {
  static const double REALS[] = {0.0, -0.0, -0.0, INFINITY, -INFINITY, NAN, 1e-42, -3e38, 16777217};
  static const int64_t INTEGERS[] = {0, -1, INT64_MIN, INT64_MAX, INT32_MIN, INT32_MAX, -128, 255};
  if (dtype_is_floating(dtype)) return (Element){.real = DICE_PICK(dice, REALS)};
  return (Element){.integer = DICE_PICK(dice, INTEGERS)};
}

/* Not through base/memory.h, so that a test which refuses allocations there can use this freely. */
static void *allocate(size_t bytes) {
  void *block = malloc(bytes ? bytes : 1);
  if (!block) abort();
  return memset(block, UNWRITTEN_BYTE, bytes);
}

static Strided allocate_buffer(const Type *type) {
  Strided buffer = strided_eager(type, NULL);
  buffer.data = allocate(strided_span_bytes(type, &buffer));
  return buffer;
}

GraphData graph_data_create(const Graph *graph, uint64_t seed, bool has_extremes) {
  GraphData data = {graph, allocate(graph->inputs.count * sizeof(Strided)),
                    allocate(graph->outputs.count * sizeof(Strided))};
  Dice dice = {.seed = ~seed};
  for (uint32_t i = 0; i < graph->inputs.count; i++) {
    const Type *type = graph_type(graph, graph->inputs.items[i]);
    data.inputs[i] = allocate_buffer(type);
    for (Cursor at = cursor_over(type); at.is_valid; cursor_advance(&at)) {
      Element element = has_extremes && dice_one_in(&dice, 8)
                            ? extreme_element(&dice, type->dtype)
                            : graph_data_element(&dice, type->dtype);
      element_store(type->dtype, strided_at(type, &data.inputs[i], at.index), element);
    }
  }
  for (uint32_t i = 0; i < graph->outputs.count; i++) {
    Output output = graph->outputs.items[i];
    data.outputs[i] = output.into_input >= 0 ? data.inputs[output.into_input]
                                             : allocate_buffer(graph_type(graph, output.value));
  }
  return data;
}

void graph_data_release(GraphData *data) {
  for (uint32_t i = 0; i < data->graph->inputs.count; i++) free(data->inputs[i].data);
  for (uint32_t i = 0; i < data->graph->outputs.count; i++) {
    if (data->graph->outputs.items[i].into_input < 0) free(data->outputs[i].data);
  }
  free(data->inputs);
  free(data->outputs);
}

static bool call_host(void *context, const Graph *graph, NodeId node, const Strided *operands,
                      const Strided *results) {
  (void)context;
  const Node *called = &graph->nodes.items[node];
  if (strcmp(called->target, "test.copy.default") != 0) return false;
  strided_copy(graph_type(graph, called->first_result), &results[0], &operands[0]);
  return true;
}

Status graph_data_evaluate(const GraphData *data, Error *error) {
  EvaluatorHost host = {.call = call_host};
  return evaluate_graph(data->graph, data->inputs, data->outputs, &host, error);
}

static bool elements_match(DType dtype, Element a, Element b, const double *tolerance) {
  if (!dtype_is_floating(dtype)) return a.integer == b.integer;
  if (isnan(a.real) || isnan(b.real)) return isnan(a.real) && isnan(b.real);
  if (!tolerance) return a.integer == b.integer;
  return a.real == b.real || fabs(a.real - b.real) <= *tolerance;
}

static void print_element(DType dtype, Element element, Text *text) {
  if (dtype_is_floating(dtype)) {
    text_append(text, "%.9g", element.real);
  } else {
    text_append(text, "%" PRId64, element.integer);
  }
}

bool graph_data_match(const GraphData *expected, const GraphData *actual, const double *tolerances,
                      Text *difference) {
  const Graph *graph = expected->graph;
  for (uint32_t i = 0; i < graph->outputs.count; i++) {
    const Type *type = graph_type(graph, graph->outputs.items[i].value);
    for (Cursor at = cursor_over(type); at.is_valid; cursor_advance(&at)) {
      Element wanted = element_load(type->dtype, strided_at(type, &expected->outputs[i], at.index));
      Element found = element_load(type->dtype, strided_at(type, &actual->outputs[i], at.index));
      if (elements_match(type->dtype, wanted, found, tolerances ? &tolerances[i] : NULL)) continue;
      text_append(difference, "output %" PRIu32, i);
      for (int d = 0; d < at.rank; d++) text_append(difference, "[%" PRId64 "]", at.index[d]);
      text_append(difference, " is ");
      print_element(type->dtype, found, difference);
      text_append(difference, ", not ");
      print_element(type->dtype, wanted, difference);
      return false;
    }
  }
  return true;
}
