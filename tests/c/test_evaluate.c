/* Each file in tests/c/evaluate holds a graph without inputs, and then its outputs as constants. */
#include <math.h>
#include <string.h>

#include "support/expect.h"
#include "support/graph_data.h"
#include "support/graph_files.h"

static Status attempt_evaluate(const void *data) {
  Error error;
  return graph_data_evaluate(data, &error);
}

/* The expected graph is only constants, which stand for the outputs in order. */
static void test_file(const char *path, const char *before, const char *after) {
  Graph *graph = graph_from_text(path, before);
  Graph *constants = graph_from_text(path, after);
  if (graph && constants &&
      EXPECT_THAT(constants->nodes.count == graph->outputs.count, "%s", path)) {
    GraphData actual = graph_data_create(graph, 0, false);
    GraphData expected = graph_data_create(graph, 0, false);
    for (uint32_t i = 0; i < graph->outputs.count; i++) {
      Error error;
      EXPECT(evaluate_node(constants, (NodeId)i, NULL, &expected.outputs[i], &error) == STATUS_OK);
    }
    expect_survives_each_allocation(path, attempt_evaluate, &actual);
    Text difference = {0};
    bool matches = graph_data_match(&expected, &actual, NULL, &difference);
    EXPECT_THAT(matches, "%s: %s", path, text_string(&difference));
    text_release(&difference);
    graph_data_release(&actual);
    graph_data_release(&expected);
  }
  graph_destroy(graph);
  graph_destroy(constants);
}

/* Every float16 survives a round trip, and a tie between two goes to the even one. */
static void test_halves(void) {
  for (uint16_t bits = 0; bits < 0x7c00; bits++) {
    uint16_t next = bits + 1;
    double low = element_load(DTYPE_FLOAT16, &bits).real;
    double high = next == 0x7c00 ? 65536 : element_load(DTYPE_FLOAT16, &next).real;
    uint16_t same = 0;
    uint16_t tie = 0;
    element_store(DTYPE_FLOAT16, &same, (Element){.real = -low});
    element_store(DTYPE_FLOAT16, &tie, (Element){.real = (low + high) / 2});
    EXPECT_THAT(low < high && same == (bits | 0x8000) && tie == (bits % 2 ? next : bits), "%04x",
                bits);
  }
}

static void test_every_function_is_defined(void) {
  for (Op op = 0; op < OP_COUNT; op++) {
    const OpInfo *info = op_info(op);
    if (info->class != CLASS_POINTWISE || (info->flags & (OP_INTEGRAL | OP_COMPARES))) continue;
    if (op == OP_CONVERT || op == OP_SELECT) continue;
    Element operands[] = {{.real = 1}, {.real = 2}, {.real = 3}};
    EXPECT_THAT(!isnan(element_apply(op, DTYPE_FLOAT64, operands).real), "%s", info->name);
  }
}

static void test_failure(const char *failing_node, Status expected, const char *message) {
  Text text = {0};
  text_append(
      &text,
      "%%x: int64[2]{1} = input()\n%%sevens: int64[2]{1} = fill(7)\n%%no: bool[] = fill(false)\n"
      "%s from 40\noutput %%sevens into 0",
      failing_node);
  Graph *graph = graph_from_text(failing_node, text_string(&text));
  text_release(&text);
  if (!graph) return;
  int64_t x[] = {1, 2};
  Strided buffer = strided_row_major(graph_type(graph, 0), x);
  Error error = {0};
  EXPECT_THAT(evaluate_graph(graph, &buffer, &buffer, NULL, &error) == expected &&
                  error.origin == 40 && strstr(error.message, message),
              "%s gives `%s`", failing_node, error.message);
  EXPECT(x[0] == 1 && x[1] == 2);
  graph_destroy(graph);
}

static void test_swapped_inputs(void) {
  Graph *graph = graph_from_text("swap", "%a: int8[] = input()\n%b: int8[] = input()\n"
                                         "output %b into 0\noutput %a into 1");
  int8_t a = 1;
  int8_t b = 2;
  Strided buffers[] = {{.data = &a}, {.data = &b}};
  Error error;
  EXPECT(graph && evaluate_graph(graph, buffers, buffers, NULL, &error) == STATUS_OK && a == 2 &&
         b == 1);
  graph_destroy(graph);
}

int main(void) {
  for_each_graph_file("tests/c/evaluate/*.graph", test_file);
  test_halves();
  test_every_function_is_defined();
  test_failure("check(%no)", STATUS_SIDE_EXIT, "branch");
  test_failure("require(%no, \"my reason\")", STATUS_BAD_DATA, "my reason");
  test_failure("%y: int64[2] = gather(%x, [%x])", STATUS_BAD_DATA, "index 2 is outside");
  test_failure("%y: int64[2] = scatter(%x, [%sevens], %x, \"set\")", STATUS_BAD_DATA, "index 7");
  test_failure("host \"f\"()", STATUS_UNSUPPORTED, "host");
  test_swapped_inputs();
  return expect_summary();
}
