/* Attention around the sizes of its panels and blocks, with every kind of mask. */
#include "support/dense_check.h"
#include "support/expect.h"

#include <math.h>

static const Layout layouts[] = {LAYOUT_ROW_MAJOR, LAYOUT_HEADS_INSIDE, LAYOUT_TRANSPOSED,
                                 LAYOUT_SPREAD, LAYOUT_REVERSED};

static void test_sizes(void) {
  static const int64_t queries[] = {1, 2, 4, 5, 15, 16, 17, 33, 48, 49, 100};
  static const int64_t keys[] = {0, 1, 3, 16, 17, 70, 257};
  static const int64_t widths[] = {16, 64, 7, 32, 20};
  int turn = 0;
  for (size_t i = 0; i < sizeof queries / sizeof *queries; i++) {
    for (size_t j = 0; j < sizeof keys / sizeof *keys; j++) {
      for (int mask = 0; mask < 3; mask++, turn++) {
        DenseProblem problem = dense_attention_problem((AttentionCase){
            1, 2, 1 + turn % 2, queries[i], keys[j], widths[(turn + 1) % 5], widths[turn % 5]});
        problem.causal = turn % 4 == 1;
        if (mask) dense_add_mask(&problem, mask == 1 ? DTYPE_BOOL : DTYPE_FLOAT32, layouts[0], 2);
        dense_check(&problem);
      }
    }
  }
}

static void test_half_keys_and_values(void) {
  static const int64_t keys[] = {0, 5, 64, 150, 300};
  for (int turn = 0; turn < 30; turn++) {
    DenseProblem problem = dense_attention_problem((AttentionCase){
        1, 4, 2, turn % 3 ? 1 + turn % 2 : 50, keys[turn % 5], 20, turn % 7 ? 64 : 9});
    problem.causal = turn % 4 == 3;
    for (int slot = DENSE_SECOND; slot <= DENSE_VALUES; slot++) {
      problem.tensors[slot].dtype = turn / 2 % 2 ? DTYPE_FLOAT16 : DTYPE_BFLOAT16;
      dense_lay_out(&problem.tensors[slot], layouts[turn % (turn < 20 ? 2 : 5)], 0);
    }
    dense_check(&problem);
  }
}

static void test_long_causal_heads(void) {
  DenseProblem problem = dense_attention_problem((AttentionCase){1, 1, 1, 600, 560, 8, 8});
  problem.causal = true;
  dense_check(&problem);
  dense_add_mask(&problem, DTYPE_BOOL, LAYOUT_ROW_MAJOR, 0);
  dense_check(&problem);
}

/* Rows 256 floats apart are copied, once a worker has a few panels of a head. */
static void test_crowded_keys_and_values(void) {
  for (int turn = 0; turn < 3; turn++) {
    DenseProblem problem = dense_attention_problem((AttentionCase){1, 8, 8, 150, 270, 32, 32});
    for (int slot = DENSE_SECOND; slot <= DENSE_VALUES; slot++) {
      dense_lay_out(&problem.tensors[slot], LAYOUT_HEADS_INSIDE, 0);
    }
    EXPECT(problem.tensors[DENSE_VALUES].strides[2] == 256);
    problem.causal = turn == 1;
    if (turn == 2) dense_add_mask(&problem, DTYPE_BOOL, LAYOUT_ROW_MAJOR, 2);
    dense_check(&problem);
  }
}

static void test_layouts_and_broadcast_masks(void) {
  for (unsigned turn = 0; turn < 80; turn++) {
    int64_t queries = turn % 3 ? 51 : 1;
    DenseProblem problem = dense_attention_problem((AttentionCase){2, 4, 2, queries, 19, 16, 16});
    for (unsigned slot = DENSE_FIRST; slot <= DENSE_VALUES; slot++) {
      dense_lay_out(&problem.tensors[slot], layouts[(turn + slot) % (turn % 4 ? 2 : 5)], 0);
    }
    dense_lay_out(&problem.tensors[DENSE_RESULT], layouts[turn % (turn % 7 ? 2 : 5)], 0);
    dense_add_mask(&problem, turn / 16 % 2 ? DTYPE_FLOAT32 : DTYPE_BOOL, layouts[turn % 5],
                   turn % 16);
    dense_check(&problem);
  }
}

/* The first query sees nothing, the second only the last key, and the third meets a NaN. */
static void plant_special_rows(const DenseProblem *problem, void *const *data) {
  int64_t keys = problem->tensors[DENSE_MASK].sizes[3];
  float *mask = data[DENSE_MASK];
  for (int64_t i = 0; i < 2 * keys - 1; i++) mask[i] = -INFINITY;
  mask[2 * keys + 5] = NAN;
}

static void test_rows_that_keep_nothing(void) {
  for (int64_t queries = 3; queries < 30; queries += 20) {
    DenseProblem problem = dense_attention_problem((AttentionCase){1, 1, 1, queries, 300, 16, 16});
    dense_add_mask(&problem, DTYPE_FLOAT32, LAYOUT_ROW_MAJOR, 0);
    dense_check_edited(&problem, plant_special_rows);
  }
}

static void test_a_very_long_context_is_planned(void) {
  Arena arena = {0};
  Error error;
  const DensePlan *plan = NULL;
  DenseProblem problem =
      dense_attention_problem((AttentionCase){4, 32, 32, 1 << 17, 1 << 17, 128, 128});
  EXPECT(dense_prepare(&problem, 2, &arena, &plan, &error) == STATUS_OK);
  arena_release(&arena);
}

int main(void) {
  test_a_very_long_context_is_planned();
  test_sizes();
  test_half_keys_and_values();
  test_long_causal_heads();
  test_crowded_keys_and_values();
  test_layouts_and_broadcast_masks();
  test_rows_that_keep_nothing();
  return expect_summary();
}
