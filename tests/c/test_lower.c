/* What lowering builds and when it gives up. The values are compared with PyTorch's in
 * tests/test_operators.py. */
#include <string.h>

#include "ir/verify.h"
#include "lower/lower.h"
#include "support/dice.h"
#include "support/expect.h"
#include "support/graph_files.h"

static int count_nodes(const Graph *graph, Op op) {
  int count = 0;
  for (uint32_t i = 0; i < graph->nodes.count; i++) count += graph->nodes.items[i].op == op;
  return count;
}

/* Lowers the graph and checks what holds of every result. */
static Graph *lower_and_verify(const char *name, const Graph *captured) {
  Error error;
  Graph *lowered = NULL;
  Status status = lower_graph(captured, &lowered, &error);
  if (!EXPECT_THAT(status == STATUS_OK, "%s: %s", name, error.message)) return NULL;
  status = graph_verify(lowered, &error);
  EXPECT_THAT(status == STATUS_OK, "%s: %s", name, error.message);
  EXPECT(lowered->inputs.count == captured->inputs.count);
  EXPECT(lowered->outputs.count == captured->outputs.count);
  return lowered;
}

typedef struct Case {
  const char *name, *text;
  struct {
    Op op;
    int count;
  } expected[3];
} Case;

#define LINEAR                                                                                     \
  "%x: float32[2, 3, 4]{12, 4, 1} = input()\n"                                                     \
  "%w: float32[5, 4]{4, 1} = input()\n"                                                            \
  "%y: float32[2, 3, 5]{15, 5, 1} = aten.linear.default(%x, %w, none)\n"

#define ATTENTION                                                                                  \
  "%q: float32[1, 2, 3, 4]{24, 12, 4, 1} = input()\n"                                              \
  "%y: float32[1, 2, 3, 4]{24, 12, 4, 1}, %s: float32[1, 2, 3]{6, 3, 1} = "                        \
  "aten._scaled_dot_product_flash_attention_for_cpu.default(%q, %q, %q, 0.0, true, none, none)\n"

static const Case cases[] = {
    {"linear reads its weight where it lies",
     LINEAR "output %y",
     {{OP_MATMUL, 1}, {OP_REINDEX, 2}, {OP_CONVERT, 0}}},
    {"softmax divides once per row",
     LINEAR "%z: float32[2, 3, 5]{15, 5, 1} = aten._softmax.default(%y, -1, false)\noutput %z",
     {{OP_EXP, 1}, {OP_DIVIDE, 1}, {OP_MULTIPLY, 1}}},
    {"a half-integer power is a root",
     LINEAR "%z: float32[2, 3, 5]{15, 5, 1} = aten.pow.Tensor_Scalar(%y, -1.5)\noutput %z",
     {{OP_POWER, 0}, {OP_SQRT, 1}, {OP_HOST, 0}}},
    {"a strided write is an update of its base",
     LINEAR "%p: float32[2, 3]{3, 1} = aten.as_strided.default(%y, [2, 3], [15, 5], 4)\n"
            "%z: float32[2, 3, 5]{15, 5, 1} = "
            "aten.as_strided_scatter.default(%y, %p, [2, 3], [15, 5], 1)\noutput %z",
     {{OP_UPDATE, 1}, {OP_FILL, 0}, {OP_SCATTER, 0}}},
    {"an unused result costs nothing", ATTENTION "output %y", {{OP_ATTENTION, 1}, {OP_HOST, 0}}},
    {"a used result that has no decomposition is rolled back",
     ATTENTION "output %s",
     {{OP_ATTENTION, 0}, {OP_HOST, 1}}},
    {"a result of other sizes than the rule's is the host's",
     LINEAR "%z: float32[7]{1} = aten.exp.default(%y)\noutput %z",
     {{OP_EXP, 0}, {OP_HOST, 1}}},
    {"an empty result is a fill",
     "%x: float32[1, 0]{1, 1} = input()\n"
     "%y: float32[1, 1, 0]{1, 1, 1} = aten.unfold_copy.default(%x, 1, 0, 7)\noutput %y",
     {{OP_FILL, 1}, {OP_REINDEX, 0}, {OP_HOST, 0}}},
};

static void test_case(const Case *test) {
  Graph *captured = graph_from_text(test->name, test->text);
  Graph *lowered = captured ? lower_and_verify(test->name, captured) : NULL;
  for (size_t i = 0; lowered && i < COUNT_OF(test->expected); i++) {
    Op op = test->expected[i].op;
    if (op == OP_INPUT) continue;
    int count = count_nodes(lowered, op);
    EXPECT_THAT(count == test->expected[i].count, "%s: %d of %s", test->name, count,
                op_info(op)->name);
  }
  graph_destroy(lowered);
  graph_destroy(captured);
}

static Status attempt_lowering(const void *captured) {
  Error error;
  Graph *lowered = NULL;
  Status status = lower_graph(captured, &lowered, &error);
  graph_destroy(lowered);
  return status;
}

static void test_allocation_failures(void) {
  Graph *captured = graph_from_text("attention", ATTENTION "output %s");
  if (captured) expect_survives_each_allocation("lowering", attempt_lowering, captured);
  graph_destroy(captured);
}

/* Nodes that PyTorch never validated, as a graph read from a file may hold */

enum { MOST_ARGUMENTS = 24, LONGEST_LIST = 4, NODES_PER_OPERATOR = 150 };

/* Most types of one node agree, or no rule would get past its first step. */
typedef struct Maker {
  Graph *graph;
  Dice dice;
  Type usual;
} Maker;

static Type random_type(Maker *maker) {
  static const DType dtypes[] = {DTYPE_FLOAT32,  DTYPE_FLOAT32, DTYPE_INT64,
                                 DTYPE_BFLOAT16, DTYPE_UINT8,   DTYPE_BOOL};
  Type type = {.dtype = DICE_PICK(&maker->dice, dtypes), .rank = dice_below(&maker->dice, 6)};
  Size *sizes = ARENA_NEW(&maker->graph->arena, Size, 2 * MAX_RANK);
  if (!sizes) return (Type){0};
  int64_t stride = 1;
  for (int d = type.rank - 1; d >= 0; d--) {
    int64_t size = dice_one_in(&maker->dice, 12) ? 0 : dice_between(&maker->dice, 1, 3);
    sizes[d] = size_constant(size);
    sizes[MAX_RANK + d] = size_constant(stride);
    stride *= size ? size : 1;
  }
  type.sizes = sizes;
  type.strides = sizes + MAX_RANK;
  return type;
}

static Type some_type(Maker *maker) {
  return dice_one_in(&maker->dice, 3) ? random_type(maker) : maker->usual;
}

static Argument random_argument(Maker *maker, const char *item) {
  static const char *const words[] = {"floor", "mean", "reflect", "constant", "amax"};
  Dice *dice = &maker->dice;
  if (dice_one_in(dice, item[strcspn(item, " ") - 1] == '?' ? 2 : 40)) return argument_none();
  switch (dice_one_in(dice, 40) ? "Tifs"[dice_below(dice, 4)] : item[0]) {
  case 'T': return argument_value(graph_add_input(maker->graph, some_type(maker)));
  case 'i': return argument_integer(dice_between(dice, -1, 3));
  case 'b': return argument_boolean(dice_one_in(dice, 2));
  case 'f':
  case 'n': return argument_float((double)dice_between(dice, -2, 4) / 2);
  case 's': return argument_string(DICE_PICK(dice, words));
  case '[': {
    Argument *items = ARENA_NEW(&maker->graph->arena, Argument, LONGEST_LIST);
    int count = items ? dice_below(dice, LONGEST_LIST + 1) : 0;
    for (int i = 0; i < count; i++) items[i] = random_argument(maker, item + 1);
    return argument_list(items, count);
  }
  default: return argument_none();
  }
}

/* Returns whether the node was decomposed. */
static bool test_random_node(Op op, uint64_t seed) {
  Maker maker = {.graph = graph_create(), .dice = {.seed = hash_combine(op, seed)}};
  if (!EXPECT(maker.graph)) return false;
  maker.usual = random_type(&maker);
  Argument arguments[MOST_ARGUMENTS];
  int count = 0;
  for (const char *item = op_info(op)->signature; *item; item += strspn(item, " ")) {
    arguments[count++] = random_argument(&maker, item);
    item += strcspn(item, " ");
  }
  Type results[] = {some_type(&maker), some_type(&maker)};
  int result_count = dice_one_in(&maker.dice, 4) ? 2 : 1;
  graph_add_node(maker.graph, op, NULL, arguments, count, results, result_count);
  for (int i = 1; i <= result_count; i++)
    graph_add_output(maker.graph, (ValueId)maker.graph->values.count - i, -1);
  Graph *lowered = lower_and_verify(op_info(op)->name, maker.graph);
  bool is_native = lowered && count_nodes(lowered, OP_HOST) == 0;
  graph_destroy(lowered);
  graph_destroy(maker.graph);
  return is_native;
}

static void test_random_nodes(void) {
  int native = 0;
  int total = 0;
  for (Op op = 0; op < OP_COUNT; op++) {
    if (op_info(op)->class != CLASS_ATEN) continue;
    for (int seed = 0; seed < NODES_PER_OPERATOR; seed++, total++)
      native += test_random_node(op, seed);
  }
  EXPECT_THAT(native > total / 5, "only %d of %d nodes were decomposed", native, total);
}

int main(void) {
  for (size_t i = 0; i < COUNT_OF(cases); i++) test_case(&cases[i]);
  test_allocation_failures();
  test_random_nodes();
  return expect_summary();
}
