/* Each rule refuses a graph that breaks it. And of random graphs with one number changed, those
 * that still pass must run, which under a sanitizer shows that they stay inside their buffers. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "ir/format.h"
#include "ir/verify.h"
#include "schedule/simplify.h"
#include "support/expect.h"
#include "support/graph_data.h"
#include "support/graph_files.h"
#include "support/random_graph.h"

enum { DEFAULT_SEED_COUNT = 150, CHANGES_PER_GRAPH = 40, MAX_RUN_ELEMENTS = 4096 };

static const char PRELUDE[] = "%f: float32[2, 3]{3, 1} = input()\n"
                              "%i: int64[2, 3]{3, 1} = input()\n"
                              "%b: bool[2, 3]{3, 1} = input()\n"
                              "%h: float16[2, 3]{3, 1} = input()\n"
                              "%c: complex64[2, 3]{3, 1} = input()\n"
                              "%image: float32[2, 2, 4]{8, 4, 1} = input()\n"
                              "%heads: float32[1, 2, 3, 4]{0, 0, 4, 1} = input()\n"
                              "%bare: float32[2, 3] = exp(%f)\n";

static const char *const CASES[][2] = {
    {"%y: float32[2, 3] = add(%f)", "too few arguments"},
    {"%y: float32[2, 3] = exp(%f, %f)", "too many arguments"},
    {"%y: float32[2, 3] = add(%f, 1.0)", "not of the kind"},
    {"%y: float32[4, 3] = concatenate([%f, none], 0)", "not of the kind"},
    {"%y: float32[2, 3] = aten.copy.default(%f)", "too few arguments"},
    {"exp(%f)", "must have one result"},
    {"%y: bool[] = require(%b, \"\")", "must have no result"},
    {"%y: float32[2] = input()", "needs strides"},
    {"%y: float32[-1]{1} = input()", "negative"},
    {"%y: float32[4294967296, 0, 4294967296] = fill(0)", "too large"},
    {"%y: float32[3]{9223372036854775807} = input()", "too large"},
    {"%y: float32[] number = input()", "a number is"},
    {"%y: float32[2, 3] aliases %f = exp(%f)\n%z: float32[2, 3] aliases %y = exp(%f)", "alias set"},
    {"host \"f\"([%bare])", "has no strides"},
    {"%y: int8[3] = constant(<1, 2>)", "number of elements"},
    {"%y: bool[1] = constant(bytes\"02\")", "0 or 1"},
    {"%y: int64[3] = iota(1)", "no such dimension"},
    {"%y: int32[3] = iota(0)", "must be int64"},
    {"check(%b)", "one element"},
    {"require(%i, \"\")", "must be bool"},
    {"%y: float32[3, 2] = exp(%f)", "differ in sizes"},
    {"%y: float32[2, 3] = add(%f, %i)", "operands differ in dtype"},
    {"%y: float64[2, 3] = add(%f, %f)", "differ in dtype"},
    {"%y: float32[2, 3] = less(%f, %f)", "must be bool"},
    {"%y: float32[2, 3] = select(%f, %f, %f)", "condition must be bool"},
    {"%y: int64[2, 3] = exp(%i)", "must be floating"},
    {"%y: float32[2, 3] = and(%f, %f)", "must not be floating"},
    {"%y: float16[2, 3] = add(%h, %h)", "16-bit"},
    {"%y: float32[2, 3] = convert(%c)", "only the host"},
    {"%y: float32[3] = reindex(%f, [0], [1])", "one start"},
    {"%y: float32[3] = reindex(%f, [0, 0], [1])", "one step"},
    {"%y: float32[3] = reindex(%f, [0, 1], [0, 1])", "outside"},
    {"%y: float32[3] = reindex(%f, [0, 1], [0, -1])", "outside"},
    {"%y: float32[3] = reindex(%f, [0, 0], [0, -9223372036854775808])", "overflows"},
    {"%y: float32[5] = reshape(%f)", "number of elements"},
    {"%y: float32[2, 4] = pad(%f, [0, 2], 0)", "does not fit"},
    {"%y: float32[2, 4] = pad(%f, [0, -1], 0)", "does not fit"},
    {"%y: float32[3, 3] = concatenate([%f, %f], 0)", "do not add up"},
    {"%y: float32[4, 2] = concatenate([%f, %f], 0)", "differ in sizes"},
    {"%y: float32[2, 3] = update(%f, %f, [0, 1], [1, 0, 0, 1])", "outside"},
    {"%y: float32[2, 3] = update(%f, %f, [0, 0], [1, 0, 0, 0])", "written twice"},
    {"%y: float32[2, 3] = gather(%f, [%i])", "one index"},
    {"%y: float32[2, 3] = gather(%f, [%i, %b])", "must be int64"},
    {"%y: float32[2, 4] = gather(%f, [%i, %i])", "wrong sizes"},
    {"%y: float32[2, 3] = scatter(%f, [%i, %i], %f, \"divide\")", "`how`"},
    {"%y: float32[1, 1] = reduce_sum(%f, [1, 0])", "must rise"},
    {"%y: float32[1, 1] = reduce_sum(%f, [1])", "kept dimension"},
    {"%y: float32[2, 3] = reduce_sum(%f, [1])", "size 1"},
    {"%y: float32[2, 3] = scan(%f, -1, \"add\")", "no such dimension"},
    {"%y: int64[2, 4] = sort_order(%f, 1, false)", "only be shorter"},
    {"%y: float32[2, 3] = matmul(%f, %f)", "inner sizes"},
    {"%y: float32[2, 3] = matmul(%f, %i)", "differ in dtype"},
    {"%y: float32[2, 2, 1] = convolution(%image, %image, [0], [0], [1], 1)", "out of range"},
    {"%y: float32[2, 2, 1] = convolution(%image, %image, [1], [0], [1], 2)", "does not match"},
    {"%y: float32[2, 2, 1] = convolution(%image, %image, [1], [0], [1], 0)", "must divide"},
    {"%y: float32[2, 2, 1] = pool(%image, [], [1], [0], [1], \"add\")", "one item"},
    {"%y: float32[3, 2, 1] = pool(%image, [1], [1], [0], [1], \"add\")", "batch"},
    {"%y: float32[1, 2, 3, 5] = attention(%heads, %heads, %heads, none, true, 1.0)", "wrong sizes"},
    {"%y: float32[1, 2, 3, 4] = attention(%heads, %heads, %heads, %heads, true, 1.0)", "the mask"},
    {"output %bare", "no strides"},
    {"output %heads", "overlap"},
    {"output %f into 1", "not its input's"},
    {"output %f into 7", "no input"},
    {"output %f into 0\noutput %bare into 0", "twice"},
};

static void expect_refused(const Graph *graph, const char *name, const char *message) {
  Error error = {0};
  bool is_refused = graph_verify(graph, &error) == STATUS_INVALID && strstr(error.message, message);
  EXPECT_THAT(is_refused, "%s gives `%s`", name, error.message);
}

static void test_rules(void) {
  for (size_t i = 0; i < COUNT_OF(CASES); i++) {
    Text text = {0};
    text_append(&text, "%s%s", PRELUDE, CASES[i][0]);
    Graph *graph = NULL;
    Error error;
    if (EXPECT_THAT(graph_parse(text_string(&text), &graph, &error) == STATUS_OK, "%s",
                    error.message)) {
      expect_refused(graph, CASES[i][0], CASES[i][1]);
    }
    graph_destroy(graph);
    text_release(&text);
  }
}

/* Text cannot say these. */
static void test_bookkeeping(void) {
  Graph *graph = graph_from_text("prelude", PRELUDE);
  if (!graph) return;
  Node *last = &graph->nodes.items[graph->nodes.count - 1];
  graph->inputs.count--;
  expect_refused(graph, "a lost input", "list of inputs");
  graph->inputs.count++;
  last->result_count++;
  expect_refused(graph, "a lost value", "not the next values");
  last->result_count--;
  Argument itself = argument_value(last->first_result);
  last->arguments = &itself;
  expect_refused(graph, "a cycle", "not defined before");
  graph_destroy(graph);
}

static bool is_cheap(const Graph *graph) {
  for (uint32_t i = 0; i < graph->values.count; i++) {
    const Type *type = &graph->values.items[i].type;
    Strided buffer = strided_eager(type, NULL);
    if (type_element_count(type) > MAX_RUN_ELEMENTS || strided_span_bytes(type, &buffer) > 1 << 20)
      return false;
  }
  return true;
}

static void run_and_simplify(const Graph *graph, uint64_t seed) {
  GraphData data = graph_data_create(graph, seed, true);
  Error error;
  Status status = graph_data_evaluate(&data, &error);
  EXPECT(status == STATUS_OK || status == STATUS_BAD_DATA || status == STATUS_SIDE_EXIT);
  graph_data_release(&data);
  Graph *simplified = NULL;
  status = simplify_graph(graph, &simplified, &error);
  if (status == STATUS_OK) status = graph_verify(simplified, &error);
  EXPECT_THAT(status == STATUS_OK, "seed %" PRIu64 ": %s", seed, error.message);
  graph_destroy(simplified);
}

/* Returns whether the changed graph passed. */
static bool try_change(const char *text, Dice *dice) {
  static const char *const NUMBERS[] = {
      "0", "1", "2", "3", "-1", "5", "9223372036854775807", "-9223372036854775808"};
  size_t place = 0;
  do {
    place = (size_t)dice_between(dice, 1, (int64_t)strlen(text) - 1);
  } while (!strchr("0123456789", text[place]) || !strchr("[{ %", text[place - 1]));
  Text changed = {0};
  text_append_bytes(&changed, text, place);
  text_append(&changed, "%s%s", DICE_PICK(dice, NUMBERS),
              text + place + strspn(text + place, "0123456789"));
  Graph *graph = NULL;
  Error error;
  bool passes = graph_parse(text_string(&changed), &graph, &error) == STATUS_OK &&
                graph_verify(graph, &error) == STATUS_OK;
  if (passes && is_cheap(graph)) run_and_simplify(graph, dice->seed);
  graph_destroy(graph);
  text_release(&changed);
  return passes;
}

static void test_changed_graphs(uint64_t seed_count) {
  RandomGraphOptions options = {6, 24, true, true, true, true};
  uint64_t passed_count = 0;
  for (uint64_t seed = 0; seed < seed_count; seed++) {
    Graph *graph = random_graph_create(seed, &options).graph;
    Text text = {0};
    graph_print(graph, &text);
    Dice dice = {.seed = seed};
    for (int i = 0; i < CHANGES_PER_GRAPH; i++)
      passed_count += try_change(text_string(&text), &dice);
    text_release(&text);
    graph_destroy(graph);
  }
  EXPECT(passed_count > seed_count && passed_count < seed_count * CHANGES_PER_GRAPH);
}

/* An argument gives the number of random graphs. */
int main(int argument_count, char **arguments) {
  test_rules();
  test_bookkeeping();
  test_changed_graphs(argument_count > 1 ? strtoull(arguments[1], NULL, 10) : DEFAULT_SEED_COUNT);
  return expect_summary();
}
