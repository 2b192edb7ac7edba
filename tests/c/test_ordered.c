/* Scans, sorts and scatters give the evaluator's bits, at sizes that take each path of theirs. */
#include "support/compiled_run.h"
#include "support/expect.h"
#include "support/graph_files.h"

static const char *const DTYPES[] = {"bool", "int8", "int64", "float32", "float64"};
static const char *const WAYS[] = {"add", "multiply", "maximum", "minimum"};

static void expect_like_evaluator(Text *text) {
  Graph *graph = graph_from_text("ordered", text_string(text));
  Executable *executable = NULL;
  Error error;
  bool is_ready = graph && EXPECT(executable_create(graph, NULL, &executable, &error) == STATUS_OK);
  for (int has_extremes = 0; is_ready && has_extremes < 2; has_extremes++) {
    GraphData expected = graph_data_create(graph, 1, has_extremes);
    GraphData actual = graph_data_create(graph, 1, has_extremes);
    EXPECT(graph_data_evaluate(&expected, &error) == STATUS_OK);
    EXPECT(compiled_run(executable, &actual, 3, &(TestHost){0}, &error) == STATUS_OK);
    bool matches = graph_data_match(&expected, &actual, NULL, text);
    EXPECT_THAT(matches, "%s", text_string(text));
    graph_data_release(&expected);
    graph_data_release(&actual);
  }
  executable_destroy(executable);
  graph_destroy(graph);
  text_release(text);
}

static void test_scans(const char *dtype, const char *how) {
  Text text = {0};
  text_append(&text, "%%x: %s[3, 20, 300]{6000, 300, 1} = input()\n", dtype);
  for (int d = 0; d < 3; d++) {
    text_append(&text, "%%%d: %s[3, 20, 300]{6000, 300, 1} = scan(%%x, %d, \"%s\")\noutput %%%d\n",
                d, dtype, d, how, d);
  }
  expect_like_evaluator(&text);
}

static void test_sorts(const char *dtype, const char *is_descending) {
  static const int counts[] = {1, 5, 20, 50, 400, 1500};
  Text text = {0};
  text_append(&text, "%%x: %s[1500, 5]{5, 1} = input()\n", dtype);
  for (size_t i = 0; i < COUNT_OF(counts); i++) {
    text_append(&text, "%%%zu: int64[%d, 5]{5, 1} = sort_order(%%x, 0, %s)\noutput %%%zu\n", i,
                counts[i], is_descending, i);
  }
  text_append(&text, "%%y: int64[1500, 2]{2, 1} = sort_order(%%x, 1, %s)\noutput %%y\n",
              is_descending);
  expect_like_evaluator(&text);
}

/* The places repeat, so that the order shows. */
static void test_scatters(const char *dtype, const char *how) {
  Text text = {0};
  text_append(&text,
              "%%x: %s[4, 7]{1, 4} = input()\n"
              "%%source: %s[4, 600]{600, 1} = input()\n"
              "%%rows: int64[4, 600] = iota(0)\n"
              "%%count: int64[4, 600] = iota(1)\n"
              "%%seven: int64[4, 600] = fill(7)\n"
              "%%columns: int64[4, 600] = remainder(%%count, %%seven)\n"
              "%%y: %s[4, 7]{7, 1} = scatter(%%x, [%%rows, %%columns], %%source, \"%s\")\n"
              "output %%y\n",
              dtype, dtype, dtype, how);
  text_append(&text,
              "%%table: %s[7, 600]{600, 1} = input()\n"
              "%%squares: int64[4, 600] = multiply(%%rows, %%rows)\n"
              "%%picks: int64[4, 600] = remainder(%%squares, %%seven)\n"
              "%%z: %s[7, 600]{600, 1} = scatter(%%table, [%%picks, %%count], %%source, \"%s\")\n"
              "output %%z\n",
              dtype, dtype, how);
  expect_like_evaluator(&text);
}

/* More lines than are looked at together, for the workers to divide by where they land. */
static void test_scatters_of_many_lines(const char *how) {
  Text text = {0};
  text_append(&text,
              "%%x: float32[37, 9]{9, 1} = input()\n"
              "%%source: float32[700, 9]{9, 1} = input()\n"
              "%%rows: int64[700, 9] = iota(0)\n"
              "%%columns: int64[700, 9] = iota(1)\n"
              "%%squares: int64[700, 9] = multiply(%%rows, %%rows)\n"
              "%%height: int64[700, 9] = fill(37)\n"
              "%%picks: int64[700, 9] = remainder(%%squares, %%height)\n"
              "%%y: float32[37, 9]{9, 1} = scatter(%%x, [%%picks, %%columns], %%source, \"%s\")\n"
              "%%two: int64[700, 9] = fill(2)\n"
              "%%odd: int64[700, 9] = remainder(%%columns, %%two)\n"
              "%%z: float32[37, 9]{1, 37} = scatter(%%x, [%%picks, %%odd], %%source, \"%s\")\n"
              "output %%y\noutput %%z\n",
              how, how);
  expect_like_evaluator(&text);
}

int main(void) {
  test_scatters_of_many_lines("add");
  test_scatters_of_many_lines("set");
  for (size_t d = 0; d < COUNT_OF(DTYPES); d++) {
    for (size_t w = 0; w < COUNT_OF(WAYS); w++) {
      test_scans(DTYPES[d], WAYS[w]);
      test_scatters(DTYPES[d], WAYS[w]);
    }
    test_scatters(DTYPES[d], "set");
    test_sorts(DTYPES[d], "false");
    test_sorts(DTYPES[d], "true");
  }
  return expect_summary();
}
