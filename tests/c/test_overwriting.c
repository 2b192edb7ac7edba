/* Random programs update several square matrices from each other, as inputs or as the carries of a
 * loop. However much of that happens in place, they give what the evaluator gives for the program
 * in a straight line. Usage: test_overwriting [seeds] [seeds with native code] */
#include <inttypes.h>
#include <stdlib.h>

#include "emit/build.h"
#include "ir/format.h"
#include "support/compiled_run.h"
#include "support/expect.h"
#include "support/graph_files.h"

enum { STATES = 4, STEPS = 9, PASSES = 3, BUILD_SECONDS = 120 };

static const double TOLERANCES[2 * STATES] = {1e-3, 1e-3, 1e-3, 1e-3, 1e-3, 1e-3, 1e-3, 1e-3};

/* Values are named by number. */
typedef struct Writer {
  Text text;
  int side, next;
  int states[STATES];
} Writer;

/* Begins the line of a new matrix. */
static int define(Writer *writer) {
  text_append(&writer->text, "%%%d: float32[%d, %d]{%d, 1} = ", writer->next, writer->side,
              writer->side, writer->side);
  return writer->next++;
}

static int write_reduction(Writer *writer, int x, int dimension) {
  int side = writer->side;
  text_append(&writer->text, "%%r%d: float32[%d, %d] = reduce_maximum(%%%d, [%d])\n", writer->next,
              dimension ? side : 1, dimension ? 1 : side, x, dimension);
  int result = define(writer);
  text_append(&writer->text, "reindex(%%r%d, [0, 0], [%d, 0, 0, %d])\n", result, dimension,
              !dimension);
  return result;
}

static int write_update(Writer *writer, int x, int y, int row) {
  text_append(&writer->text, "%%r%d: float32[%d] = reindex(%%%d, [0, 0], [%d, %d])\n", writer->next,
              writer->side, y, row, !row);
  int result = define(writer);
  text_append(&writer->text, "update(%%%d, %%r%d, [%d, 0], [0, 1])\n", x, result, row);
  return result;
}

static int write_product(Writer *writer, int x, int y) {
  int product = define(writer);
  text_append(&writer->text, "matmul(%%%d, %%%d)\n", x, y);
  int gain = define(writer);
  text_append(&writer->text, "fill(%.6f)\n", 0.25 / writer->side);
  int result = define(writer);
  text_append(&writer->text, "multiply(%%%d, %%%d)\n", product, gain);
  return result;
}

static int write_step(Writer *writer, Dice *dice, int x, int y) {
  static const char *const BINARY[] = {"maximum", "minimum", "subtract"};
  int kind = dice_below(dice, 14);
  if (kind == 0) return write_reduction(writer, x, dice_below(dice, 2));
  if (kind == 1) return write_update(writer, x, y, dice_below(dice, 2));
  if (kind == 2) return write_product(writer, x, y);
  int result = define(writer);
  if (kind == 3) {
    text_append(&writer->text, "reindex(%%%d, [0, 0], [0, 1, 1, 0])\n", x);
  } else if (kind < 8) {
    text_append(&writer->text, "%s(%%%d)\n", kind == 4 ? "negate" : "sin", x);
  } else {
    text_append(&writer->text, "%s(%%%d, %%%d)\n", BINARY[kind % 3], x, y);
  }
  return result;
}

static void write_pass(Writer *writer, uint64_t seed) {
  Dice dice = {.seed = seed};
  int values[STATES + STEPS];
  int count = 0;
  for (; count < STATES; count++) values[count] = writer->states[count];
  for (; count < STATES + STEPS; count++) {
    int x = values[dice_below(&dice, count)];
    int y = values[dice_below(&dice, count)];
    values[count] = write_step(writer, &dice, x, y);
  }
  for (int i = 0; i < STATES; i++) {
    writer->states[i] = values[dice_one_in(&dice, 4) ? dice_below(&dice, count)
                                                     : count - 1 - dice_below(&dice, STEPS)];
  }
}

/* Passes the states through a bracket of a loop. */
static void write_bracket(Writer *writer, const char *name, const char *rest) {
  for (int i = 0; i < STATES; i++) {
    text_append(&writer->text, "%s%%%d: float32[%d, %d]{%d, 1}", i ? ", " : "", writer->next + i,
                writer->side, writer->side, writer->side);
  }
  text_append(&writer->text, " = %s([", name);
  for (int i = 0; i < STATES; i++) {
    text_append(&writer->text, "%s%%%d", i ? ", " : "", writer->states[i]);
    writer->states[i] = writer->next++;
  }
  text_append(&writer->text, "], []%s)\n", rest);
}

static Graph *write_program(uint64_t seed, int passes, bool has_loop) {
  Writer writer = {.side = seed % 16 == 0 ? 70 : 5};
  for (int i = 0; i < STATES; i++) {
    writer.states[i] = define(&writer);
    text_append(&writer.text, "input()\n");
  }
  _Static_assert(PASSES == 3, "the length of the loop is written out");
  if (has_loop) write_bracket(&writer, "for", ", 3");
  for (int pass = 0; pass < (has_loop ? 1 : passes); pass++) write_pass(&writer, seed);
  if (has_loop) write_bracket(&writer, "end_for", "");
  for (int i = 0; i < STATES; i++) {
    if ((seed + (uint64_t)i) % 7 == 0) text_append(&writer.text, "output %%%d\n", writer.states[i]);
    text_append(&writer.text, "output %%%d into %d\n", writer.states[i], i);
  }
  Graph *graph = graph_from_text("a program", text_string(&writer.text));
  text_release(&writer.text);
  if (!graph) exit(expect_summary());
  return graph;
}

static bool test_program(uint64_t seed, bool has_loop, NativeMode native) {
  Graph *plain = write_program(seed, has_loop ? PASSES : 1, false);
  Graph *graph = write_program(seed, 1, has_loop);
  GraphData expected = graph_data_create(plain, seed, false);
  GraphData actual = graph_data_create(plain, seed, false);
  Executable *executable = NULL;
  Error error;
  Text report = {0};
  bool passes = EXPECT(graph_data_evaluate(&expected, &error) == STATUS_OK) &&
                EXPECT(executable_create(graph, &(CompileOptions){.native = native}, &executable,
                                         &error) == STATUS_OK) &&
                EXPECT(build_wait(BUILD_SECONDS)) &&
                EXPECT(compiled_run(executable, &actual, 2, &(TestHost){0}, &error) == STATUS_OK);
  if (passes && !graph_data_match(&expected, &actual, TOLERANCES, &report)) {
    graph_print(graph, &report);
    executable_print(executable, &report);
    passes = EXPECT_THAT(false, "seed %" PRIu64 ": %s", seed, text_string(&report));
  }
  text_release(&report);
  executable_destroy(executable);
  graph_data_release(&expected);
  graph_data_release(&actual);
  graph_destroy(graph);
  graph_destroy(plain);
  return passes;
}

int main(int argc, char **argv) {
  uint64_t seeds = argc > 1 ? strtoull(argv[1], NULL, 10) : 600;
  uint64_t native_seeds = argc > 2 ? strtoull(argv[2], NULL, 10) : 4;
  for (uint64_t seed = 0; seed < seeds; seed++) {
    NativeMode native = seed < native_seeds ? NATIVE_AT_ONCE : NATIVE_NEVER;
    if (!test_program(seed, false, native) || !test_program(seed, true, NATIVE_NEVER)) break;
  }
  return expect_summary();
}
