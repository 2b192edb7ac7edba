/* Matrix products below, at and above every tile and block size, in every layout. */
#include "support/dense_check.h"
#include "support/expect.h"

#include <math.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

static const Layout layouts[] = {LAYOUT_ROW_MAJOR, LAYOUT_TRANSPOSED, LAYOUT_SPREAD,
                                 LAYOUT_REVERSED};

/* Bits 0 to 2 of `transposed` stand for a, b and the result. */
static DenseProblem oriented(int64_t batch, int64_t m, int64_t n, int64_t k, int transposed) {
  DenseProblem problem = dense_matmul_problem(batch, m, n, k);
  dense_lay_out(&problem.tensors[DENSE_FIRST], layouts[transposed & 1], 0);
  dense_lay_out(&problem.tensors[DENSE_SECOND], layouts[transposed >> 1 & 1], 0);
  dense_lay_out(&problem.tensors[DENSE_RESULT], layouts[transposed >> 2 & 1], 0);
  return problem;
}

static void add_all_terms(DenseProblem *problem, Layout residual) {
  dense_add_term(problem, DENSE_SCALE, LAYOUT_ROW_MAJOR, 0x5);
  dense_add_term(problem, DENSE_SHIFT, LAYOUT_ROW_MAJOR, 0x3);
  dense_add_term(problem, DENSE_RESIDUAL, residual, 0);
  problem->clamps = true;
  problem->lowest = -1.5F;
  problem->highest = 2;
}

static void test_tile_edges(void) {
  static const int64_t widths[] = {1, 3, 4, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 47, 48, 49, 65};
  static const int64_t depths[] = {1, 3, 8, 15, 16, 17, 63, 64, 65, 130, 200};
  int turn = 0;
  for (int64_t m = 1; m <= 18; m++) {
    for (int i = 0; i < COUNT(widths); i++) {
      for (int transposed = 0; transposed < 8; transposed += 2, turn++) {
        int64_t k = depths[turn % COUNT(depths)];
        DenseProblem problem = oriented(1, m, widths[i], k, transposed + (turn % 5 == 0));
        if (turn % 3 == 0) add_all_terms(&problem, layouts[transposed >> 2]);
        dense_check(&problem);
      }
    }
  }
}

/* Widths of four vectors, plain or paired, with every height of the last tile. */
static void test_broad_tiles(void) {
  static const int64_t widths[] = {25, 32, 58, 64, 92, 112, 128};
  static const int64_t depths[] = {2, 31, 32, 66, 70, 129, 400};
  for (int turn = 0; turn < 6 * COUNT(widths) * 4; turn++) {
    int64_t m = 144 + turn % 6, n = widths[turn / 6 % COUNT(widths)];
    int form = turn / 6 / COUNT(widths);
    DenseProblem problem =
        oriented(1, m, n, depths[turn % COUNT(depths)], (int[]){0, 1, 2, 6}[form]);
    if (turn % 5 == 0) add_all_terms(&problem, layouts[form == 3]);
    problem.is_frozen[DENSE_SECOND] = turn % 11 == 0;
    dense_check(&problem);
  }
}

static void test_blocks(void) {
  static const int64_t shapes[][3] = {{24, 100, 384}, {53, 101, 300}, {35, 50, 2100},
                                      {1, 210, 2500}, {2, 3300, 40},  {20, 3300, 150},
                                      {197, 150, 70}, {130, 49, 900}};
  for (int i = 0; i < COUNT(shapes); i++) {
    for (int transposed = 0; transposed < 8; transposed++) {
      if (transposed % 2 && i > 1 && i < COUNT(shapes) - 1) continue;
      DenseProblem problem = oriented(1, shapes[i][0], shapes[i][1], shapes[i][2], transposed);
      add_all_terms(&problem, layouts[transposed >> 2]);
      dense_check(&problem);
    }
  }
}

static void test_a_large_transposed_left_operand(void) {
  static const int64_t shapes[][4] = {{1, 101, 70, 1310}, {2, 64, 65, 2100}};
  for (int turn = 0; turn < 2 * COUNT(shapes); turn++) {
    const int64_t *shape = shapes[turn / 2];
    DenseProblem problem = oriented(shape[0], shape[1], shape[2], shape[3], turn % 2 ? 5 : 1);
    add_all_terms(&problem, layouts[turn % 2]);
    dense_check(&problem);
  }
}

static const int64_t mixed_shapes[][4] = {
    {1, 1, 70, 96},   {1, 2, 33, 2100}, {3, 5, 24, 17},  {1, 24, 100, 130}, {2, 50, 7, 64},
    {1, 70, 200, 40}, {1, 500, 20, 6},  {1, 3, 900, 50}, {1, 9, 120, 1100}, {1, 4, 4, 2}};

static void test_other_dtypes(void) {
  static const DType dtypes[] = {DTYPE_FLOAT16, DTYPE_BFLOAT16, DTYPE_FLOAT64};
  for (int turn = 0; turn < COUNT(mixed_shapes) * COUNT(dtypes) * 5; turn++) {
    const int64_t *shape = mixed_shapes[turn / 15];
    DenseProblem problem = oriented(shape[0], shape[1], shape[2], shape[3], turn % 5 + (turn & 4));
    if (turn % 5 == 4) dense_lay_out(&problem.tensors[turn % 2], layouts[2 + turn / 2 % 2], 0);
    if (dtypes[turn % 3] != DTYPE_FLOAT64) add_all_terms(&problem, LAYOUT_ROW_MAJOR);
    dense_set_dtype(&problem, dtypes[turn % 3]);
    dense_check(&problem);
  }
}

static void test_frozen_operands(void) {
  for (int turn = 0; turn < COUNT(mixed_shapes) * 6; turn++) {
    const int64_t *shape = mixed_shapes[turn / 6];
    DenseProblem problem =
        oriented(shape[0], shape[1], shape[2], shape[3], turn % 6 ? turn % 8 : 2);
    int frozen = turn % 3 == 1 ? DENSE_FIRST : DENSE_SECOND;
    problem.is_frozen[frozen] = true;
    if (turn % 2) problem.tensors[frozen].strides[0] = 0;
    if (turn % 6 == 0) dense_set_dtype(&problem, DTYPE_BFLOAT16);
    add_all_terms(&problem, LAYOUT_ROW_MAJOR);
    dense_check(&problem);
  }
}

static void test_only_frozen_operands_are_packed(void) {
  Arena arena = {0};
  Error error;
  const DensePlan *plan = NULL;
  DenseProblem problem = oriented(1, 200, 96, 64, 2);
  if (EXPECT(!dense_prepare(&problem, 2, &arena, &plan, &error)))
    EXPECT(dense_packed_bytes(plan) == 0);
  problem.is_frozen[DENSE_SECOND] = true;
  if (EXPECT(!dense_prepare(&problem, 2, &arena, &plan, &error))) {
    EXPECT(dense_packed_bytes(plan) == sizeof(float) * 96 * 64);
    EXPECT(dense_packed_slot(plan) == DENSE_SECOND);
  }
  arena_release(&arena);
}

static void test_odd_strides(void) {
  for (int choice = 0; choice < 256; choice++) {
    DenseProblem problem = dense_matmul_problem(2, 19, choice % 3 ? 21 : 70, 18);
    dense_lay_out(&problem.tensors[DENSE_FIRST], layouts[choice & 3], 0);
    dense_lay_out(&problem.tensors[DENSE_SECOND], layouts[choice >> 2 & 3], 0);
    dense_lay_out(&problem.tensors[DENSE_RESULT], layouts[choice >> 4 & 3], 0);
    add_all_terms(&problem, layouts[choice >> 6]);
    dense_check(&problem);
  }
  DenseProblem deep = dense_matmul_problem(1, 5, 20, 2100);
  dense_lay_out(&deep.tensors[DENSE_RESULT], LAYOUT_SPREAD, 0);
  dense_check(&deep);
}

static void test_broadcast_operands(void) {
  for (unsigned first = 0; first < 8; first++) {
    for (unsigned second = 0; second < 8; second++) {
      DenseProblem problem = oriented(5, second % 4 == 1 && first % 2 ? 1 : 13, 20, 33, first & 4);
      dense_lay_out(&problem.tensors[DENSE_FIRST], LAYOUT_ROW_MAJOR, first);
      dense_lay_out(&problem.tensors[DENSE_SECOND], layouts[first & 1], second);
      dense_add_term(&problem, DENSE_SHIFT, LAYOUT_ROW_MAJOR, second ^ 2);
      dense_check(&problem);
    }
  }
}

static void test_several_leading_dimensions(void) {
  for (unsigned broadcast = 0; broadcast < 4; broadcast++) {
    DenseProblem problem = dense_attention_problem((AttentionCase){3, 4, 4, 11, 40, 40, 26});
    problem.kind = DENSE_MATMUL;
    problem.tensors[DENSE_SECOND] = problem.tensors[DENSE_VALUES];
    problem.tensors[DENSE_VALUES] = (DenseTensor){0};
    dense_lay_out(&problem.tensors[DENSE_SECOND], LAYOUT_HEADS_INSIDE, broadcast);
    dense_check(&problem);
  }
}

static void test_many_small_products(void) {
  for (int turn = 0; turn < 24; turn++) {
    DenseProblem problem = oriented(300, 1 + turn % 9, 1 + turn * 5 % 19, 1 + turn % 7, turn % 8);
    if (turn % 3) add_all_terms(&problem, LAYOUT_ROW_MAJOR);
    dense_check(&problem);
  }
}

static void test_every_variant(void) {
  DenseProblem problems[] = {oriented(1, 70, 90, 900, 2), oriented(1, 20, 700, 300, 0),
                             dense_convolution_problem(dense_square_case(70, 48, 12, 3, 1))};
  for (DenseProblem *problem = problems; problem < problems + COUNT(problems); problem++) {
    EXPECT(dense_variant_count(problem) > 1);
    for (; problem->variant < dense_variant_count(problem); problem->variant++)
      dense_check(problem);
  }
}

static void test_empty_dimensions(void) {
  for (int empty = 0; empty < 4; empty++) {
    for (int transposed = 0; transposed < 8; transposed++) {
      int64_t sizes[] = {2, 3, 20, 5};
      sizes[empty] = 0;
      DenseProblem problem = oriented(sizes[0], sizes[1], sizes[2], sizes[3], transposed);
      add_all_terms(&problem, LAYOUT_ROW_MAJOR);
      dense_check(&problem);
    }
  }
}

static void plant_special_values(const DenseProblem *problem, void *const *data) {
  (void)problem;
  ((float *)data[DENSE_FIRST])[3] = NAN;
  ((float *)data[DENSE_SECOND])[50] = INFINITY;
}

static void test_special_values_stay_in_their_row_and_column(void) {
  for (int transposed = 0; transposed < 8; transposed++) {
    DenseProblem problem = oriented(1, 19, 37, 41, transposed);
    problem.clamps = true;
    problem.highest = INFINITY;
    dense_check_edited(&problem, plant_special_values);
  }
}

static void test_tiny_products_take_one_worker(void) {
  Arena arena = {0};
  Error error;
  const DensePlan *plan = NULL;
  DenseProblem tiny = oriented(1, 1, 64, 64, 2), large = oriented(1, 256, 256, 256, 2);
  if (EXPECT(!dense_prepare(&tiny, 8, &arena, &plan, &error)))
    EXPECT(dense_worker_count(plan) == 1);
  if (EXPECT(!dense_prepare(&large, 8, &arena, &plan, &error)))
    EXPECT(dense_worker_count(plan) == 8);
  large.tensors[DENSE_FIRST].dtype = DTYPE_INT32;
  EXPECT(dense_prepare(&large, 8, &arena, &plan, &error) == STATUS_UNSUPPORTED);
  arena_release(&arena);
}

int main(void) {
  test_tile_edges();
  test_broad_tiles();
  test_blocks();
  test_a_large_transposed_left_operand();
  test_other_dtypes();
  test_frozen_operands();
  test_only_frozen_operands_are_packed();
  test_odd_strides();
  test_broadcast_operands();
  test_several_leading_dimensions();
  test_many_small_products();
  test_every_variant();
  test_empty_dimensions();
  test_special_values_stay_in_their_row_and_column();
  test_tiny_products_take_one_worker();
  return expect_summary();
}
