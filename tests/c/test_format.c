/* The text format: what is printed reads back exactly, and bad text gets a message with its place.
 */
#include <inttypes.h>
#include <string.h>

#include "ir/element.h"
#include "ir/format.h"
#include "ir/format/real.h"
#include "support/dice.h"
#include "support/expect.h"
#include "support/graph_files.h"
#include "support/random_graph.h"

enum { SEED_COUNT = 200, REAL_COUNT = 20000 };

static const char EVERYTHING[] =
    "symbol s0 = 3\n"
    "symbol s1 = -1\n"
    "assume s0 != 1\n"
    "assume 2 <= (s0 max s1)\n"
    "%0: float32[s0, 2]{2, 1} = input()\n"
    "%1: float64[] number = input()\n"
    "at \"a \\\"b\\\"\\\\c\\x0a\xc3\xa9.py\":12 in \"forward\"\n"
    "%2: float32[((s0 * 2) + -1)]{1} aliases %0 = aten.as_strided.default(%0, [((s0 * 2) + -1)], "
    "[1], (s0 mod 2))\n"
    "%3: complex64[0]{1}, %4: int8[] = host \"library.name.overload\"([%0, none, [true]], [], "
    "float16, 'cuda:0', \"\") from 7\n"
    "at \"other.py\":1\n"
    "host \"library.numbers.default\"(-0.0, 1e+300, 0.1, -inf, nan, -nan(0x1), "
    "-9223372036854775808, bytes\"00ff\")\n"
    "at unknown\n"
    "%5: float32[5] = constant(<0.1, -0.0, 3.4028235e+38, 1.4013e-45, nan>)\n"
    "%6: bool[2] = constant(<true, false>)\n"
    "%7: uint8[0] = constant(<>)\n"
    "%8: float16[1] = constant(bytes\"017c\")\n"
    "output %2\n"
    "output %0 into 0\n";

static Status reprint(const void *text) {
  Graph *graph = NULL;
  Error error;
  Status status = graph_parse(text, &graph, &error);
  EXPECT_THAT(status != STATUS_INVALID, "%s", error.message);
  TRY(status);
  Text printed = {0};
  graph_print(graph, &printed);
  if (printed.failed) status = STATUS_NO_MEMORY;
  EXPECT_THAT(printed.failed || strcmp(text_string(&printed), text) == 0, "it became\n%s",
              text_string(&printed));
  text_release(&printed);
  graph_destroy(graph);
  return status;
}

static void test_fields(void) {
  Graph *graph = graph_from_text("everything", EVERYTHING);
  if (!graph) return;
  const Node *nodes = graph->nodes.items;
  EXPECT(graph->inputs.count == 2 && graph_type(graph, 1)->is_number);
  EXPECT(graph->values.items[2].alias_set == 0 && graph_type(graph, 2)->sizes[0].hint == 5);
  EXPECT(strcmp(nodes[2].source.file, "a \"b\"\\c\n\xc3\xa9.py") == 0 &&
         nodes[3].source.line == 12);
  EXPECT(nodes[3].origin == 7 && nodes[4].origin == 4 && !nodes[4].source.function &&
         !nodes[5].source.file);
  EXPECT(nodes[3].arguments[3].kind == ARGUMENT_SYMBOL &&
         nodes[3].arguments[2].dtype == DTYPE_FLOAT16);
  EXPECT(((const float *)nodes[5].arguments[0].bytes)[0] == 0.1F);
  EXPECT(graph->outputs.items[0].into_input == -1 && graph->outputs.items[1].into_input == 0);
  graph_destroy(graph);
}

static void test_random_graphs(void) {
  RandomGraphOptions options = {20, 32, true, true, true, true};
  for (uint64_t seed = 0; seed < SEED_COUNT; seed++) {
    Graph *graph = random_graph_create(seed, &options).graph;
    Text text = {0};
    graph_print(graph, &text);
    EXPECT_THAT(reprint(text_string(&text)) == STATUS_OK, "seed %" PRIu64, seed);
    text_release(&text);
    graph_destroy(graph);
  }
}

static void test_random_reals(void) {
  static const DType DTYPES[] = {DTYPE_FLOAT16, DTYPE_BFLOAT16, DTYPE_FLOAT32, DTYPE_FLOAT64};
  Dice dice = {0};
  for (int i = 0; i < REAL_COUNT; i++) {
    DType dtype = DICE_PICK(&dice, DTYPES);
    uint64_t bits = dice_bits(&dice);
    Element element = element_convert(dtype, dtype, element_load(dtype, &bits));
    Element read = {0};
    Text text = {0};
    real_print(element.real, dtype, &text);
    const char *end = real_parse(text_string(&text), &read.real);
    EXPECT_THAT(end && !*end &&
                    element_convert(dtype, DTYPE_FLOAT64, read).integer == element.integer,
                "%a is printed as %s", element.real, text_string(&text));
    text_release(&text);
  }
}

static void expect_refused(const char *text, const char *message) {
  Graph *graph = NULL;
  Error error = {0};
  Status status = graph_parse(text, &graph, &error);
  EXPECT_THAT(status == STATUS_INVALID && !graph && strstr(error.message, message),
              "%.60s gives `%s`", text, error.message);
  graph_destroy(graph);
}

static void test_errors(void) {
  static const char *const CASES[][2] = {
      {"# comment\n\n  %x: float32[2] = tahn()", "line 3, column 20: there is no operator `tahn`"},
      {"%x: float33[2] = input()", "line 1, column 5: there is no dtype `float33`"},
      {"%x: float32[2] = tanh(%x)", "%x is not defined before this use"},
      {"%x: bool[] = input()\n%x: bool[] = input()", "line 2, column 2: %x is defined twice"},
      {"%x: bool[2]{1, 1} = input()", "1 sizes have 2 strides"},
      {"%x: bool[1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1] = input()", "at most 12 dimensions"},
      {"%x: bool[2 3] = input()", "expected `,` or `]`"},
      {"%x: bool[2,] = input()", "expected an integer"},
      {"%x: bool[] = input() input()", "expected the end of the line"},
      {"%x: bool[s0] = input()", "the symbol s0 is not declared"},
      {"%x: bool[(1 // 0)] = input()", "divides by zero"},
      {"%x: bool[(1 ^ 0)] = input()", "expected an operation"},
      {"%x: bool[] = fill(9223372036854775808)", "this integer is not between"},
      {"%x: bool[] = fill(1e999)", "expected an integer"},
      {"%x: bool[] = fill(1.)", "expected an integer"},
      {"%x: bool[] = fill(maybe)", "expected an argument, not `maybe`"},
      {"%x: int8[1] = constant(<128>)", "element 0 is not a value of int8"},
      {"%x: float32[2] = constant(<1.0, 2>)", "element 1 is not a value of float32"},
      {"check(<true>)", "elements need one result"},
      {"host \"f\"(bytes\"abc\")", "pairs of lower-case hexadecimal digits"},
      {"host \"f\n\"()", "does not end on its line"},
      {"host \"\\x00\"()", "bad escape"},
      {"host()", "expected `\"`"},
      {"symbol s1 = 2", "must be named s0"},
      {"symbol s0 = 2\nassume s0 < 2", "break this assumption"},
      {"output %x", "not defined"},
  };
  for (size_t i = 0; i < COUNT_OF(CASES); i++) expect_refused(CASES[i][0], CASES[i][1]);
  Text deep = {0};
  text_append(&deep, "check(");
  for (int i = 0; i < 100000; i++) text_append(&deep, "[");
  expect_refused(text_string(&deep), "nest at most 500 deep");
  text_release(&deep);
}

/* Every prefix, and the text without any one character, is either read or refused. */
static void test_damaged_text(void) {
  for (size_t place = 0; place < 2 * strlen(EVERYTHING); place++) {
    Text text = {0};
    text_append_bytes(&text, EVERYTHING, place / 2);
    if (place % 2) text_append(&text, "%s", &EVERYTHING[place / 2 + 1]);
    Graph *graph = NULL;
    Error error;
    Status status = graph_parse(text_string(&text), &graph, &error);
    EXPECT(status == STATUS_OK ||
           (status == STATUS_INVALID && strncmp(error.message, "line ", 5) == 0));
    graph_destroy(graph);
    text_release(&text);
  }
}

int main(void) {
  expect_survives_each_allocation("parsing and printing", reprint, EVERYTHING);
  test_fields();
  test_random_graphs();
  test_random_reals();
  test_errors();
  test_damaged_text();
  return expect_summary();
}
