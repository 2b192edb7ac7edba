/* Graphs with symbols or regions give what the evaluator gives for the same work written out in a
 * straight line at fixed sizes. */
#include <stdlib.h>
#include <string.h>

#include "ir/format.h"
#include "support/compiled_run.h"
#include "support/expect.h"
#include "support/graph_files.h"

enum { MAX_SYMBOLS = 4, MAX_OUTPUTS = 8 };

static const double TOLERANCES[MAX_OUTPUTS] = {1e-4, 1e-4, 1e-4, 1e-4, 1e-4, 1e-4, 1e-4, 1e-4};

typedef struct Compiled {
  Graph *graph;
  Executable *executable;
} Compiled;

static Compiled compile(const char *name, const char *text, bool use_evaluator) {
  Compiled compiled = {graph_from_text(name, text), NULL};
  Error error;
  if (!compiled.graph) exit(expect_summary());
  Status status =
      executable_create(compiled.graph, &(CompileOptions){.use_evaluator = use_evaluator},
                        &compiled.executable, &error);
  if (!EXPECT_THAT(status == STATUS_OK, "%s: %s", name, error.message)) exit(expect_summary());
  return compiled;
}

static void release(Compiled compiled) {
  executable_destroy(compiled.executable);
  graph_destroy(compiled.graph);
}

/* The plain graph has the staged one's inputs and outputs, at the sizes of this run. */
static Status run_beside(const char *name, Executable *executable, const Graph *plain,
                         TestHost *host) {
  Executable *reference = NULL;
  Error error;
  GraphData expected = graph_data_create(plain, 5, false);
  GraphData actual = graph_data_create(plain, 5, false);
  Status status = compiled_run(executable, &actual, 2, host, &error);
  Text difference = {0};
  if (status == STATUS_OK &&
      EXPECT(executable_create(plain, &(CompileOptions){.use_evaluator = true}, &reference,
                               &error) == STATUS_OK) &&
      EXPECT(compiled_run(reference, &expected, 1, &(TestHost){0}, &error) == STATUS_OK)) {
    bool matches = graph_data_match(&expected, &actual, TOLERANCES, &difference);
    EXPECT_THAT(matches, "%s: %s", name, text_string(&difference));
  }
  for (uint32_t i = 0; status != STATUS_OK && i < plain->inputs.count; i++) {
    size_t bytes = strided_span_bytes(graph_type(plain, plain->inputs.items[i]), &actual.inputs[i]);
    EXPECT_THAT(memcmp(actual.inputs[i].data, expected.inputs[i].data, bytes) == 0,
                "%s: a failed run changed an input", name);
  }
  text_release(&difference);
  executable_destroy(reference);
  graph_data_release(&expected);
  graph_data_release(&actual);
  return status;
}

static Status run_beside_text(const char *name, Executable *executable, const char *text,
                              TestHost *host) {
  Graph *plain = graph_from_text(name, text);
  Status status = plain ? run_beside(name, executable, plain, host) : STATUS_INVALID;
  graph_destroy(plain);
  return status;
}

/* ---- Files: a staged graph, then a plain one ---- */

static Status compile_and_run(const void *context) {
  const GraphData *data = context;
  Executable *executable = NULL;
  Error error;
  Status status = executable_create(data[0].graph, NULL, &executable, &error);
  if (status == STATUS_OK) status = compiled_run(executable, &data[1], 1, &(TestHost){0}, &error);
  executable_destroy(executable);
  return status;
}

static void test_file(const char *path, const char *staged, const char *text) {
  Graph *plain = graph_from_text(path, text);
  for (int use_evaluator = 0; plain && use_evaluator < 2; use_evaluator++) {
    Compiled compiled = compile(path, staged, use_evaluator);
    TestHost host = {0};
    EXPECT(executable_is_staged(compiled.executable));
    EXPECT_THAT(run_beside(path, compiled.executable, plain, &host) == STATUS_OK, "%s", path);
    for (int refused = 1; refused <= host.requests; refused++) {
      EXPECT(run_beside(path, compiled.executable, plain,
                        &(TestHost){.refused_request = refused}) == STATUS_HOST_FAILED);
    }
    GraphData data[] = {{.graph = compiled.graph}, graph_data_create(plain, 1, false)};
    Graph *graph = compiled.graph;
    executable_destroy(compiled.executable);
    if (!use_evaluator) expect_survives_each_allocation(path, compile_and_run, data);
    graph_data_release(&data[1]);
    graph_destroy(graph);
  }
  graph_destroy(plain);
}

/* ---- Sizes ---- */

/* Layers that each do some steady work, add a row to a cache of `length` rows, and sum it. */
static Text write_decoder(const char *header, const char *length, int layers) {
  Text text = {0};
  text_append(&text, "%s%%x0: float32[1, 8]{8, 1} = input()\n", header);
  for (int i = 0; i < layers; i++) {
    text_append(&text, "%%past%d: float32[%s, 8]{8, 1} = input()\n", i, length);
    text_append(&text, "%%w%d: float32[8, 8]{8, 1} = input()\n", i);
    text_append(&text, "%%t%d: float32[8, 8]{1, 8} = aten.t.default(%%w%d)\n", i, i);
    text_append(&text, "%%h%d.0: float32[1, 8]{8, 1} = aten.mm.default(%%x%d, %%t%d)\n", i, i, i);
    for (int k = 0; k < 10; k++) {
      text_append(&text, "%%h%d.%d: float32[1, 8]{8, 1} = tanh(%%h%d.%d)\n", i, k + 1, i, k);
    }
    text_append(&text,
                "%%all%d: float32[(%s + 1), 8]{8, 1} = concatenate([%%past%d, %%h%d.10], 0)\n", i,
                length, i, i);
    text_append(&text, "%%x%d: float32[1, 8]{8, 1} = reduce_maximum(%%all%d, [0])\n", i + 1, i);
  }
  text_append(&text, "output %%x%d\n", layers);
  for (int i = 0; i < layers; i++) text_append(&text, "output %%all%d\n", i);
  return text;
}

static Status run_decoder(Executable *executable, int64_t length, int layers) {
  Text number = {0};
  text_append(&number, "%d", (int)length);
  Text plain = write_decoder("", text_string(&number), layers);
  Status status =
      run_beside_text("decoder", executable, text_string(&plain), &(TestHost){.symbols = &length});
  text_release(&plain);
  text_release(&number);
  return status;
}

static void test_growing_cache(int layers) {
  enum { LONGEST = 200 };
  Text text = write_decoder("symbol s0 = 3\nassume s0 <= 200\n", "s0", layers);
  Compiled compiled = compile("decoder", text_string(&text), false);
  EXPECT(executable_part_count(compiled.executable) == (layers == 1 ? 1 : 2));
  long plans = executable_plan_count(compiled.executable);
  for (int length = 0; length <= LONGEST; length++) {
    EXPECT(run_decoder(compiled.executable, length, layers) == STATUS_OK);
  }
  /* One plan for each new length, however many layers there are, and none for a recent one. */
  EXPECT(run_decoder(compiled.executable, LONGEST - 5, layers) == STATUS_OK);
  EXPECT(executable_plan_count(compiled.executable) == plans + LONGEST);
  EXPECT(run_decoder(compiled.executable, LONGEST + 1, layers) == STATUS_SIDE_EXIT);
  release(compiled);
  text_release(&text);
}

static Text write_encoder(const char *header, const char *length) {
  enum { LAYERS = 5, DEPTH = 12 };
  Text text = {0};
  text_append(&text, "%s%%x0: float32[%s, 4]{4, 1} = input()\n", header, length);
  for (int i = 0; i < LAYERS; i++) {
    text_append(&text, "%%w%d: float32[4, 4]{4, 1} = input()\n", i);
    text_append(&text, "%%h%d.0: float32[%s, 4]{4, 1} = matmul(%%x%d, %%w%d)\n", i, length, i, i);
    for (int k = 0; k < DEPTH; k++) {
      text_append(&text, "%%h%d.%d: float32[%s, 4]{4, 1} = sin(%%h%d.%d)\n", i, k + 1, length, i,
                  k);
    }
    text_append(&text, "%%x%d: float32[%s, 4]{4, 1} = add(%%x%d, %%h%d.%d)\n", i + 1, length, i, i,
                DEPTH);
  }
  text_append(&text, "output %%x%d\n", LAYERS);
  return text;
}

static void test_layers_share_a_plan(void) {
  Text text = write_encoder("symbol s0 = 3\n", "s0");
  Text plain = write_encoder("", "7");
  Compiled compiled = compile("encoder", text_string(&text), false);
  TestHost host = {.symbols = (int64_t[]){7}};
  EXPECT(run_beside_text("encoder", compiled.executable, text_string(&plain), &host) == STATUS_OK);
  EXPECT(executable_plan_count(compiled.executable) == 2 && host.allocations == 5);
  release(compiled);
  text_release(&text);
  text_release(&plain);
}

static void test_size_from_data(void) {
  static const char TEXT[] = "symbol s0 = 2\nassume s0 <= 5\n"
                             "%n: int64[]{} = input()\n"
                             "define_size(%n, s0)\n"
                             "%i: int64[s0]{1} = iota(0)\n"
                             "%sum: int64[1]{1} = reduce_sum(%i, [0])\noutput %sum\n";
  Compiled compiled = compile("defined", TEXT, false);
  for (int64_t count = -1; count <= 6; count++) {
    int64_t symbols[MAX_SYMBOLS] = {0};
    int64_t sum = -1;
    Error error;
    GraphData data = {compiled.graph, &(Strided){.data = &count}, &(Strided){.data = &sum}};
    Status status =
        compiled_run(compiled.executable, &data, 1, &(TestHost){.symbols = symbols}, &error);
    EXPECT(status == (count < 0 ? STATUS_BAD_DATA : count > 5 ? STATUS_SIDE_EXIT : STATUS_OK));
    if (status == STATUS_OK) EXPECT(symbols[0] == count && sum == count * (count - 1) / 2);
  }
  release(compiled);
}

/* ---- Loops ---- */

static void expect_popped(const char *nodes, Status expected) {
  Text text = {0};
  text_append(&text, "%%x: int64[]{} = input()\n%%y: int64[]{} = add(%%x, %%x)\n%soutput %%a\n",
              nodes);
  Compiled compiled = compile("stack", text_string(&text), false);
  int64_t given = 5, popped = -1;
  Error error;
  GraphData data = {compiled.graph, &(Strided){.data = &given}, &(Strided){.data = &popped}};
  EXPECT(compiled_run(compiled.executable, &data, 1, &(TestHost){0}, &error) == expected);
  EXPECT(expected != STATUS_OK || popped == 2 * given);
  release(compiled);
  text_release(&text);
}

static void test_stack(void) {
  expect_popped("push([%x, %y])\npush([%x])\n%a: int64[]{}, %b: int64[]{} = pop()\n", STATUS_OK);
  expect_popped("%a: int64[]{} = pop()\n", STATUS_BAD_DATA);
  expect_popped("%z: int64[0] = fill(0)\npush([%z])\n%a: int64[]{} = pop()\n", STATUS_BAD_DATA);
}

static void test_loop_costs(void) {
  static const char TEXT[] = "%limit: int64[]{} = input()\n"
                             "%zero: int64[]{} = fill(0)\n"
                             "%i: int64[]{} = while([%zero])\n"
                             "%more: bool[]{} = not_equal(%i, %limit)\n"
                             "do(%more)\n"
                             "%one: int64[]{} = fill(1)\n"
                             "%next: int64[]{} = add(%i, %one)\n"
                             "%last: int64[]{} = end_while([%next])\noutput %last\n";
  Compiled compiled = compile("counting", TEXT, false);
  for (int64_t limit = -1; limit < 1000; limit = 3 * limit + 3) {
    int64_t last = -1;
    Error error;
    TestHost host = {.refused_poll = 5000};
    GraphData data = {compiled.graph, &(Strided){.data = &limit}, &(Strided){.data = &last}};
    Status status = compiled_run(compiled.executable, &data, 1, &host, &error);
    EXPECT(status == (limit < 0 ? STATUS_HOST_FAILED : STATUS_OK));
    EXPECT(last == limit && host.allocations == 1);
  }
  release(compiled);
}

static void expect_invalid(const char *body, const char *message) {
  Text text = {0};
  text_append(&text, "%%p: bool[]{} = input()\n%%x: float32[2]{1} = input()\n%s", body);
  Graph *graph = NULL;
  Executable *executable = NULL;
  Error error;
  if (EXPECT(graph_parse(text_string(&text), &graph, &error) == STATUS_OK) &&
      EXPECT(executable_create(graph, NULL, &executable, &error) == STATUS_INVALID)) {
    EXPECT_THAT(strstr(error.message, message), "%s", error.message);
  }
  graph_destroy(graph);
  text_release(&text);
}

int main(void) {
  for_each_graph_file("tests/c/staged/*.graph", test_file);
  test_growing_cache(1);
  test_growing_cache(6);
  test_layers_share_a_plan();
  test_size_from_data();
  test_stack();
  test_loop_costs();
  expect_invalid("if(%p)\n", "has no end");
  expect_invalid("else([])\n", "no region is open");
  expect_invalid("if(%x)\n", "one element");
  expect_invalid("if(%p)\ndo(%p)\n", "does not follow");
  expect_invalid("if(%p)\nelse([%x])\n%y: bool[]{} = end_if([%p])\n", "branches differ");
  expect_invalid("if(%p)\n%a: float32[2] = exp(%x)\nelse([%a])\n%y: float32[2] = end_if([%a])\n",
                 "region that has ended");
  expect_invalid("%c: float32[2] = while([%x])\ndo(%p)\n%y: bool[]{} = end_while([%p])\n",
                 "carry changes");
  expect_invalid("%r: float32[] = for([], [%x], 3)\nend_for([], [])\n", "as many of its rows");
  return expect_summary();
}
