/* A depthwise convolution that computes its own input gives what the two give one after the other.
 */
#include "kernels/instruction_set.h"
#include "support/dense_check.h"
#include "support/dice.h"
#include "support/expect.h"

#include <math.h>
#include <string.h>

static Dice dice = {.seed = 11};

static DenseProblem channels_last(WindowCase shape, bool has_terms) {
  DenseProblem problem = dense_convolution_problem(shape);
  dense_lay_out(&problem.tensors[DENSE_FIRST], LAYOUT_CHANNELS_LAST, 0);
  dense_lay_out(&problem.tensors[DENSE_RESULT], LAYOUT_CHANNELS_LAST, 0);
  if (!has_terms) return problem;
  dense_add_term(&problem, DENSE_SCALE, LAYOUT_ROW_MAJOR, ~2U);
  dense_add_term(&problem, DENSE_SHIFT, LAYOUT_ROW_MAJOR, ~2U);
  problem.clamps = true;
  problem.lowest = -1;
  problem.highest = 3;
  return problem;
}

static bool fill_randomly(const DenseProblem *problem, Arena *arena, DenseCall *call) {
  for (int slot = 0; slot < DENSE_SLOT_COUNT; slot++) {
    int64_t count = dense_extent(&problem->tensors[slot]).end;
    float *values = call->data[slot] = ARENA_NEW(arena, float, (size_t)count + 1);
    if (!values) return false;
    for (int64_t i = 0; i < count; i++) values[i] = (float)dice_between(&dice, -999, 999) / 1000;
  }
  return true;
}

static void run(const DensePlan *plan, DenseCall *call, int workers) {
  call->scratch = memory_allocate_aligned(dense_scratch_bytes(plan));
  if (!EXPECT(call->scratch)) return;
  memset(call->scratch, 0xff, dense_scratch_bytes(plan));
  dense_run_workers(plan, call, workers, NULL);
  memory_free(call->scratch);
}

static void compare(const DenseProblem *feeder, const DenseProblem *problem, int workers,
                    Arena *arena) {
  Error error;
  const DensePlan *first = NULL, *second = NULL, *both = NULL;
  DenseCall feeding = {0}, call = {.feeder = &feeding};
  int64_t count = dense_element_count(&problem->tensors[DENSE_RESULT]), wrong = 0;
  float *actual = ARENA_NEW(arena, float, (size_t)count);
  bool is_ready = actual && fill_randomly(feeder, arena, &feeding) &&
                  fill_randomly(problem, arena, &call) &&
                  !dense_prepare(feeder, 1, arena, &first, &error) &&
                  !dense_prepare(problem, 1, arena, &second, &error) &&
                  !dense_prepare_fed(feeder, problem, workers, arena, &both, &error);
  EXPECT(is_ready);
  if (!is_ready) return;
  call.data[DENSE_FIRST] = feeding.data[DENSE_RESULT];
  run(first, &feeding, 1);
  run(second, &call, 1);

  const float *expected = call.data[DENSE_RESULT];
  call.data[DENSE_FIRST] = feeding.data[DENSE_RESULT] = NULL;
  call.data[DENSE_RESULT] = actual;
  run(both, &call, workers);
  for (int64_t i = 0; i < count; i++) wrong += !(fabsf(actual[i] - expected[i]) < 1e-4F);
  EXPECT_THAT(wrong == 0, "%lld of %lld elements differ", (long long)wrong, (long long)count);
}

static void test_any_geometry(void) {
  for (int round = 0; round < 24; round++) {
    int64_t channels = dice_between(&dice, 90, 210);
    WindowCase shape = {2, 1 + round % 2, dice_between(&dice, 1, 30), channels, .window = {1, 1}};
    for (int i = 0; i < 2; i++) shape.sizes[i] = dice_between(&dice, 39, 48);
    DenseProblem feeder = channels_last(shape, round % 3);
    shape.inputs = shape.groups = channels;
    shape.extra_padding = round % 2;
    for (int i = 0; i < 2; i++) {
      shape.window[i] = dice_between(&dice, 1, 5);
      shape.stride[i] = dice_between(&dice, 1, 3);
      shape.dilation[i] = 1 + dice_one_in(&dice, 4);
      shape.padding[i] = dice_between(&dice, 0, shape.window[i]);
    }
    DenseProblem problem = channels_last(shape, round % 4);
    if (round % 5 == 0) dense_add_term(&problem, DENSE_RESIDUAL, LAYOUT_CHANNELS_LAST, 0);
    Arena arena = {0};
    instruction_set_select((InstructionSet)(round / 2 % INSTRUCTION_SET_COUNT));
    compare(&feeder, &problem, 1 + round % 7, &arena);
    arena_release(&arena);
  }
}

static void test_other_pairs_are_refused(void) {
  WindowCase shape = dense_square_case(96, 96, 56, 3, 1);
  DenseProblem dense = channels_last(shape, true);
  shape.groups = 96;
  DenseProblem depthwise = channels_last(shape, true), planar = dense_convolution_problem(shape);
  DenseProblem pointwise = channels_last(dense_square_case(16, 96, 56, 1, 1), true);
  EXPECT(dense_can_feed(&pointwise, &depthwise));
  EXPECT(!dense_can_feed(&pointwise, &planar));
  EXPECT(!dense_can_feed(&pointwise, &dense));
  EXPECT(!dense_can_feed(&dense, &depthwise));
  dense_add_term(&pointwise, DENSE_RESIDUAL, LAYOUT_CHANNELS_LAST, 0);
  EXPECT(!dense_can_feed(&pointwise, &depthwise));
}

int main(void) {
  test_any_geometry();
  test_other_pairs_are_refused();
  return expect_summary();
}
