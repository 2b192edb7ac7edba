/* Shrinks random graphs against failures whose smallest form is known. */
#include <inttypes.h>
#include <math.h>

#include "ir/format.h"
#include "ir/verify.h"
#include "minify/buffers.h"
#include "support/compiled_run.h"
#include "support/expect.h"
#include "support/graph_data.h"
#include "support/random_graph.h"

enum { SEED_COUNT = 150, CHAIN_LENGTH = 1024, NEEDLE = 37 };

typedef struct Trial {
  bool (*holds)(const struct Trial *trial, const Graph *graph, const Strided *inputs);
  Op first, second;
  int malformed_count;
  Text last; /* the latest checkpoint's graph */
  bool has_regions;
} Trial;

static Status run(void *context, const Graph *graph, const Strided *inputs, const Strided *outputs,
                  Error *error) {
  if (!((const Trial *)context)->has_regions) {
    return evaluate_graph(graph, inputs, outputs, NULL, error);
  }
  Executable *executable;
  TRY(executable_create(graph, &(CompileOptions){.use_evaluator = true}, &executable, error));
  GraphData data = {graph, (Strided *)inputs, (Strided *)outputs};
  Status status = compiled_run(executable, &data, 1, &(TestHost){0}, error);
  executable_destroy(executable);
  return status;
}

static Status fails(void *context, const Graph *graph, const Strided *inputs, bool *answer,
                    Error *error) {
  Trial *trial = context;
  Status status = graph_verify(graph, error);
  if (status == STATUS_NO_MEMORY) return status;
  trial->malformed_count += status != STATUS_OK;
  *answer = trial->holds(trial, graph, inputs);
  return STATUS_OK;
}

static Status checkpoint(void *context, const Graph *graph, const Strided *inputs,
                         const MinifyProgress *progress, Error *error) {
  (void)progress;
  Trial *trial = context;
  EXPECT(trial->holds(trial, graph, inputs));
  text_release(&trial->last);
  graph_print(graph, &trial->last);
  return trial->last.failed ? error_no_memory(error) : STATUS_OK;
}

static Status shrink(Trial *trial, const Graph *graph, const Strided *inputs, double seconds,
                     MinifyProgress *progress) {
  BufferOracle oracle = {trial, run, fails, checkpoint};
  MinifyOptions options = {.seconds = seconds, .suspect = NO_NODE, .confirms = true};
  Error error;
  return minify_buffers(graph, inputs, &oracle, &options, progress, &error);
}

static bool contains(const Graph *graph, Op op) {
  for (uint32_t i = 0; i < graph->nodes.count; i++) {
    if (graph->nodes.items[i].op == op) return true;
  }
  return false;
}

static bool has_both(const Trial *trial, const Graph *graph, const Strided *inputs) {
  (void)inputs;
  return contains(graph, trial->first) && contains(graph, trial->second);
}

static Op operator_near(const Graph *graph, uint32_t place) {
  while (graph->nodes.items[place].op == OP_INPUT) place = (place + 1) % graph->nodes.count;
  return graph->nodes.items[place].op;
}

static void test_random_graphs(void) {
  RandomGraphOptions options = {.steps = 25,
                                .max_elements = 64,
                                .with_dense = true,
                                .with_all_dtypes = true,
                                .with_overwriting = true};
  for (uint64_t seed = 0; seed < SEED_COUNT; seed++) {
    Graph *graph = random_graph_create(seed, &options).graph;
    GraphData data = graph_data_create(graph, seed, false);
    uint32_t count = graph->nodes.count;
    Trial trial = {.holds = has_both,
                   .first = operator_near(graph, (uint32_t)(seed * 7 % count)),
                   .second = operator_near(graph, (uint32_t)(seed * 13 % count))};
    MinifyProgress progress;
    EXPECT(shrink(&trial, graph, data.inputs, INFINITY, &progress) == STATUS_OK);
    EXPECT_THAT(progress.operator_count == 1 + (trial.first != trial.second) &&
                    progress.is_minimal && trial.malformed_count == 0,
                "seed %" PRIu64 ": %d malformed, and left\n%s", seed, trial.malformed_count,
                text_string(&trial.last));
    text_release(&trial.last);
    graph_data_release(&data);
    graph_destroy(graph);
  }
}

/* Negations of a vector, but for an `exp` and a `sin` at two places. */
static Graph *create_chain(int length, int exp_at, int sin_at) {
  Graph *graph = graph_create();
  Size size = size_constant(100);
  Size stride = size_constant(1);
  Type type = {DTYPE_FLOAT32, 1, &size, &stride, false};
  ValueId value = graph_add_input(graph, type);
  for (int i = 0; i < length; i++) {
    Argument operand = argument_value(value);
    Op op = i == exp_at ? OP_EXP : OP_NEGATE;
    value = graph_add(graph, i == sin_at ? OP_SIN : op, &operand, 1, type);
  }
  graph_add_output(graph, value, -1);
  return graph;
}

static bool has_long_sine(const Trial *trial, const Graph *graph, const Strided *inputs) {
  return has_both(trial, graph, inputs) && type_element_count(graph_type(graph, 0)) >= NEEDLE;
}

static bool has_needle(const Trial *trial, const Graph *graph, const Strided *inputs) {
  for (int64_t i = 0; i < type_element_count(graph_type(graph, 0)); i++) {
    if (fabsf(((const float *)inputs[0].data)[i]) > 5) return has_both(trial, graph, inputs);
  }
  return false;
}

static bool exp_reaches_sine(const Trial *trial, const Graph *graph, const Strided *inputs) {
  (void)trial, (void)inputs;
  bool is_reached = false;
  for (uint32_t i = 0; i < graph->nodes.count; i++) {
    Op op = graph->nodes.items[i].op;
    if (op == OP_SIN) return is_reached;
    is_reached = op == OP_EXP || (is_reached && op != OP_INPUT);
  }
  return false;
}

static MinifyProgress shrink_chain(Trial trial, int length, int exp_at, int sin_at, double seconds,
                                   Status expected) {
  float elements[100] = {[NEEDLE] = 7.25F};
  Graph *graph = create_chain(length, exp_at, sin_at);
  Strided input = strided_row_major(graph_type(graph, 0), elements);
  MinifyProgress progress;
  EXPECT(shrink(&trial, graph, &input, seconds, &progress) == expected);
  text_release(&trial.last);
  graph_destroy(graph);
  return progress;
}

static void test_chains(void) {
  Trial one = {.holds = has_both, .first = OP_SIN, .second = OP_SIN};
  Trial two = {.holds = has_both, .first = OP_EXP, .second = OP_SIN};
  MinifyProgress end = shrink_chain(one, CHAIN_LENGTH, -1, 700, INFINITY, STATUS_OK);
  EXPECT(end.operator_count == 1 && end.element_count == 1 && end.query_count <= 24);
  end = shrink_chain(two, CHAIN_LENGTH, 511, 512, INFINITY, STATUS_OK);
  EXPECT(end.operator_count == 2 && end.input_count == 1 && end.query_count <= 24);
  end = shrink_chain(two, CHAIN_LENGTH, 3, 900, INFINITY, STATUS_OK);
  EXPECT(end.operator_count == 2 && end.query_count <= 48);

  end = shrink_chain(one, CHAIN_LENGTH, -1, 700, 0, STATUS_OK);
  EXPECT(end.operator_count == CHAIN_LENGTH && !end.is_minimal);
  shrink_chain(two, 8, -1, 2, INFINITY, STATUS_INVALID);

  one.holds = has_long_sine;
  EXPECT(shrink_chain(one, 8, -1, 5, INFINITY, STATUS_OK).element_count == NEEDLE);
  one.holds = has_needle;
  EXPECT(shrink_chain(one, 8, -1, 5, INFINITY, STATUS_OK).element_count == 1);
  one.holds = exp_reaches_sine;
  EXPECT(shrink_chain(one, 16, 2, 11, INFINITY, STATUS_OK).operator_count == 2);
}

static const char NESTED[] =
    "%x: float32[5, 3]{3, 1} = input()\n"
    "%start: float32[3]{1} = input()\n"
    "%zero: int64[] = fill(0)\n"
    "%i: int64[], %y: float32[3] = while([%zero, %start])\n"
    "  %more: bool[] = aten.lt.Scalar(%i, 4)\n"
    "do(%more)\n"
    "  %sum: float32[3], %row: float32[3] = for([%y], [%x], 5)\n"
    "    %product: float32[3] = multiply(%sum, %row)\n"
    "    %is_first: bool[] = aten.eq.Scalar(%i, 0)\n"
    "    if(%is_first)\n"
    "      %e: float32[3] = exp(%product)\n"
    "    else([%e])\n"
    "      %c: float32[3] = cos(%product)\n"
    "      %s: float32[3] = sin(%c)\n"
    "    %chosen: float32[3] = end_if([%s])\n"
    "  %last: float32[3], %all: float32[5, 3] = end_for([%chosen], [%row])\n"
    "  %next: int64[] = aten.add.Scalar(%i, 1, 1)\n"
    "%count: int64[], %end: float32[3]{1} = end_while([%next, %last])\n"
    "%result: float32[3]{1} = tanh(%end)\n"
    "output %result\n";

/* Whether the first operator lies in a region that the second opens. */
static bool is_inside(const Trial *trial, const Graph *graph, const Strided *inputs) {
  (void)inputs;
  Op end = trial->second == OP_IF ? OP_END_IF : OP_END_WHILE;
  bool is_open = false;
  for (uint32_t i = 0; i < graph->nodes.count; i++) {
    Op op = graph->nodes.items[i].op;
    if (is_open && op == trial->first) return true;
    is_open =
        op == trial->second || (is_open && op != (trial->second == OP_FOR ? OP_END_FOR : end));
  }
  return false;
}

static void expect_left_of_nested(Trial trial, int most_operators) {
  Graph *graph;
  Error error;
  if (!EXPECT(graph_parse(NESTED, &graph, &error) == STATUS_OK)) return;
  GraphData data = graph_data_create(graph, 1, false);
  MinifyProgress progress;
  trial.has_regions = true;
  EXPECT(shrink(&trial, graph, data.inputs, INFINITY, &progress) == STATUS_OK);
  EXPECT_THAT(progress.operator_count <= most_operators && trial.malformed_count == 0, "left\n%s",
              text_string(&trial.last));
  text_release(&trial.last);
  graph_data_release(&data);
  graph_destroy(graph);
}

static void test_regions(void) {
  expect_left_of_nested((Trial){.holds = has_both, .first = OP_SIN, .second = OP_SIN}, 1);
  expect_left_of_nested((Trial){.holds = has_both, .first = OP_TANH, .second = OP_COS}, 2);
  expect_left_of_nested((Trial){.holds = is_inside, .first = OP_SIN, .second = OP_IF}, 2);
  expect_left_of_nested((Trial){.holds = is_inside, .first = OP_EXP, .second = OP_FOR}, 2);
  /* What counts the passes may have to stay: a carry, its test and its increment. */
  expect_left_of_nested((Trial){.holds = is_inside, .first = OP_COS, .second = OP_WHILE}, 5);
}

static void test_without_memory(void) {
  float elements[100] = {0};
  Graph *graph = create_chain(6, 1, 4);
  Strided input = strided_row_major(graph_type(graph, 0), elements);
  for (int64_t failing = 0;; failing++) {
    Trial trial = {.holds = has_both, .first = OP_EXP, .second = OP_SIN};
    MinifyProgress progress;
    memory_watch_begin(failing);
    Status status = shrink(&trial, graph, &input, INFINITY, &progress);
    text_release(&trial.last);
    MemoryReport report = memory_watch_end();
    bool is_refused = report.requests > failing;
    EXPECT_THAT(report.leaked_blocks == 0 && status == (is_refused ? STATUS_NO_MEMORY : STATUS_OK),
                "request %" PRId64 " gives status %d", failing, status);
    if (!is_refused) break;
  }
  graph_destroy(graph);
}

int main(void) {
  test_random_graphs();
  test_chains();
  test_regions();
  test_without_memory();
  return expect_summary();
}
