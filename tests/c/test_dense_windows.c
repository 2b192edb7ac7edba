/* Convolution and pooling, in one to three dimensions and in every layout. */
#include "support/dense_check.h"
#include "support/expect.h"

#include <math.h>

static const Layout layouts[] = {LAYOUT_ROW_MAJOR, LAYOUT_CHANNELS_LAST, LAYOUT_SPREAD,
                                 LAYOUT_REVERSED};

static int64_t pick(int64_t lowest, int64_t highest) {
  static uint64_t state = 7;
  state = state * 6364136223846793005U + 1442695040888963407U;
  return lowest + (int64_t)(state >> 33) % (highest - lowest + 1);
}

static void check_laid_out(DenseProblem problem, Layout input, Layout result, Layout weight) {
  dense_lay_out(&problem.tensors[DENSE_FIRST], input, 0);
  dense_lay_out(&problem.tensors[DENSE_SECOND], weight, 0);
  dense_lay_out(&problem.tensors[DENSE_RESULT], result, 0);
  problem.is_frozen[DENSE_SECOND] = pick(0, 2) == 0;
  if (problem.tensors[DENSE_RESULT].dtype == DTYPE_FLOAT32 && pick(0, 1)) {
    dense_add_term(&problem, DENSE_SCALE, LAYOUT_ROW_MAJOR, ~2U);
    dense_add_term(&problem, DENSE_SHIFT, LAYOUT_ROW_MAJOR, ~2U);
    dense_add_term(&problem, DENSE_RESIDUAL, pick(0, 2) ? result : input, 0);
    problem.clamps = true;
    problem.lowest = -2;
    problem.highest = 6;
  }
  dense_check(&problem);
}

static void check_usual_layouts(DenseProblem problem) {
  for (int choice = 0; choice < 4; choice++) {
    check_laid_out(problem, layouts[choice & 1], layouts[choice >> 1], layouts[choice == 3]);
  }
}

static Layout pick_layout(void) { return layouts[pick(0, 3) ? pick(0, 1) : pick(2, 3)]; }

static void check_any_layout(DenseProblem problem) {
  Layout input = pick_layout(), result = pick_layout();
  check_laid_out(problem, input, result, pick_layout());
}

static WindowCase pick_geometry(void) {
  WindowCase shape = {.spatial = (int)pick(1, 3)};
  shape.images = pick(1, 2);
  shape.extra_padding = pick(0, 1);
  for (int i = 0; i < shape.spatial; i++) {
    bool is_last = i == shape.spatial - 1;
    shape.window[i] = pick(1, is_last ? 7 : 3);
    shape.stride[i] = pick(0, 1) ? 1 : pick(2, 3);
    shape.dilation[i] = pick(0, 3) ? 1 : 2;
    shape.padding[i] = pick(0, shape.window[i]);
    int64_t least = (shape.window[i] - 1) * shape.dilation[i] + 1 - 2 * shape.padding[i];
    shape.sizes[i] = (least > 1 ? least : 1) + pick(0, is_last ? 40 / shape.spatial : 3);
  }
  return shape;
}

static void test_any_geometry(void) {
  for (int round = 0; round < 150; round++) {
    WindowCase shape = pick_geometry();
    shape.groups = pick(0, 2) ? 1 : pick(2, 3);
    shape.inputs = shape.groups * pick(1, shape.spatial == 3 ? 4 : 18);
    shape.outputs = shape.groups * pick(1, 10);
    check_any_layout(dense_convolution_problem(shape));

    shape = pick_geometry();
    shape.inputs = shape.outputs = shape.groups = pick(1, 36);
    check_any_layout(dense_convolution_problem(shape));
    check_any_layout(dense_pool_problem(shape, round % 2));
  }
}

static void test_float64_convolutions(void) {
  for (int round = 0; round < 40; round++) {
    WindowCase shape = round ? pick_geometry() : dense_square_case(1, 1, 8, 3, 1);
    shape.groups = round ? pick(1, 5) : 1;
    shape.inputs = shape.groups * (round ? pick(1, 3) : 48);
    shape.outputs = shape.groups * (round ? pick(1, 3) : 48);
    DenseProblem problem = dense_convolution_problem(shape);
    dense_set_dtype(&problem, DTYPE_FLOAT64);
    check_any_layout(problem);
  }
}

static void test_dense_convolutions(void) {
  static const int64_t cases[][5] = {
      /* inputs, outputs, size, window, stride */
      {3, 16, 38, 7, 2},  {3, 20, 48, 16, 16}, {24, 50, 7, 1, 1},  {40, 24, 14, 1, 1},
      {20, 18, 14, 1, 2}, {260, 20, 7, 3, 1},  {33, 17, 13, 3, 2}, {18, 20, 16, 2, 2},
      {8, 12, 60, 1, 1},  {4, 9, 60, 3, 1},    {0, 4, 5, 3, 1},    {16, 16, 1, 3, 1},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    const int64_t *row = cases[i];
    WindowCase shape = dense_square_case(row[0], row[1], row[2], row[3], row[4]);
    shape.images = 1 + (int64_t)i % 2;
    check_usual_layouts(dense_convolution_problem(shape));
  }
}

static void test_shallow_convolutions(void) {
  for (int round = 0; round < 40; round++) {
    WindowCase shape = pick_geometry();
    if (shape.spatial == 3) continue;
    shape.sizes[shape.spatial - 1] += round % 8 ? 20 : 700;
    shape.sizes[0] += round % 5 ? 0 : 30;
    shape.inputs = pick(1, 4);
    shape.outputs = pick(16, round % 8 ? 70 : 20);
    Layout input = pick_layout();
    check_laid_out(dense_convolution_problem(shape), input, LAYOUT_CHANNELS_LAST, LAYOUT_ROW_MAJOR);
  }
}

static void test_windows_larger_than_the_result(void) {
  static const WindowCase cases[] = {
      {2, 37, 3, 50, .sizes = {14, 14}, .window = {14, 14}, .padding = {1, 1}},
      {2, 3, 2, 20, .sizes = {30, 30}, .window = {15, 15}, .padding = {3, 3}, .dilation = {2, 2}},
      {2, 5, 9, 210, .sizes = {7, 7}, .window = {7, 7}},
      {2, 2, 6, 9, 3, .sizes = {12, 13}, .window = {8, 9}, .stride = {2, 3}, .padding = {1, 0}},
      {1, 4, 2, 5, .sizes = {500}, .window = {490}},
      {3, 2, 2, 3, .sizes = {6, 6, 6}, .window = {6, 5, 6}, .padding = {1, 0, 1}},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    DenseProblem problem = dense_convolution_problem(cases[i]);
    check_usual_layouts(problem);
    check_any_layout(problem);
  }
}

static void test_pooling_of_few_channels(void) {
  for (int round = 0; round < 40; round++) {
    WindowCase shape = pick_geometry();
    shape.sizes[shape.spatial - 1] += 32;
    shape.inputs = pick(1, 4);
    check_laid_out(dense_pool_problem(shape, round % 2), LAYOUT_ROW_MAJOR, pick_layout(),
                   LAYOUT_ROW_MAJOR);
  }
}

static void test_winograd_convolutions(void) {
  static const WindowCase cases[] = {
      {2, 2, 48, 64, .sizes = {7, 7}, .window = {3, 3}, .padding = {1, 1}},
      {2, 1, 70, 53, .sizes = {15, 13}, .window = {3, 3}},
      {2, 1, 48, 49, .sizes = {33, 30}, .window = {3, 3}, .padding = {1, 0}},
      {2, 1, 49, 48, .sizes = {3, 230}, .window = {3, 3}, .padding = {1, 1}},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    DenseProblem problem = dense_convolution_problem(cases[i]);
    check_laid_out(problem, layouts[i % 2], layouts[i / 2], LAYOUT_ROW_MAJOR);
    check_laid_out(problem, layouts[1 - i % 2], layouts[3 - i], layouts[i ? 0 : 3]);
  }
  for (int64_t channels = 16; channels < 40; channels += 5) {
    WindowCase few = {2, 1, channels, channels - 8, .sizes = {14, 14}, .window = {3, 3}};
    check_usual_layouts(dense_convolution_problem(few));
  }
  WindowCase many = {2, 15, 50, 48, .sizes = {7, 6}, .window = {3, 3}, .padding = {1, 1}};
  check_usual_layouts(dense_convolution_problem(many));
}

static void test_channelwise_windows(void) {
  static const int64_t cases[][4] = {
      /* channels, size, window, stride */
      {32, 26, 3, 1}, {40, 37, 3, 2}, {16, 21, 5, 1}, {20, 39, 5, 2},
      {17, 23, 7, 1}, {300, 7, 3, 1}, {24, 36, 2, 2}, {70, 1, 3, 1},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    const int64_t *row = cases[i];
    WindowCase shape = dense_square_case(row[0], row[0], row[1], row[2], row[3]);
    shape.groups = row[0];
    check_usual_layouts(dense_convolution_problem(shape));
    check_usual_layouts(dense_pool_problem(shape, true));
  }
  WindowCase line = {2, 1, 20, 20, 20, .sizes = {2, 1100}, .window = {2, 3}, .padding = {1, 1}};
  check_usual_layouts(dense_convolution_problem(line));
}

static void plant_special_values(const DenseProblem *problem, void *const *data) {
  (void)problem;
  float *input = data[DENSE_FIRST];
  input[40] = NAN;
  input[500] = INFINITY;
  input[900] = -INFINITY;
}

static void test_special_values_stay_in_their_windows(void) {
  WindowCase shape = dense_square_case(16, 16, 12, 3, 1);
  WindowCase joined = {2, 3, 48, 48, .sizes = {7, 7}, .window = {3, 3}, .padding = {1, 1}};
  DenseProblem problems[] = {dense_convolution_problem(joined), dense_pool_problem(shape, true),
                             dense_pool_problem(shape, false), dense_convolution_problem(shape),
                             dense_convolution_problem(dense_square_case(70, 50, 14, 3, 1))};
  for (size_t i = 0; i < sizeof problems / sizeof *problems; i++)
    dense_check_edited(&problems[i], plant_special_values);
}

static void test_uneven_pixels_are_refused(void) {
  Arena arena = {0};
  Error error;
  const DensePlan *plan = NULL;
  for (int slot = DENSE_SECOND; slot <= DENSE_RESULT; slot += DENSE_RESULT - DENSE_SECOND) {
    DenseProblem problem = dense_convolution_problem(dense_square_case(4, 4, 8, 3, 1));
    dense_lay_out(&problem.tensors[slot], LAYOUT_TRANSPOSED, 0);
    EXPECT(dense_prepare(&problem, 1, &arena, &plan, &error) == STATUS_UNSUPPORTED);
  }
  arena_release(&arena);
}

static void test_preferred_layouts(void) {
  WindowCase shape = dense_square_case(16, 16, 8, 3, 2);
  DenseProblem problem = dense_convolution_problem(shape);
  EXPECT(dense_preferred_dimension(&problem, DENSE_FIRST) == 3);
  EXPECT(dense_preferred_dimension(&problem, DENSE_RESULT) == DENSE_ANY_DIMENSION);
  problem = dense_convolution_problem(dense_square_case(64, 64, 8, 3, 2));
  EXPECT(dense_preferred_dimension(&problem, DENSE_FIRST) == DENSE_ANY_DIMENSION);
  problem = dense_convolution_problem(dense_square_case(64, 64, 16, 3, 1));
  EXPECT(dense_preferred_dimension(&problem, DENSE_FIRST) == 1);
  shape.groups = 16;
  problem = dense_convolution_problem(shape);
  EXPECT(dense_preferred_dimension(&problem, DENSE_FIRST) == 1);
  EXPECT(dense_preferred_dimension(&problem, DENSE_RESULT) == 1);
}

int main(void) {
  test_any_geometry();
  test_float64_convolutions();
  test_dense_convolutions();
  test_shallow_convolutions();
  test_windows_larger_than_the_result();
  test_pooling_of_few_channels();
  test_winograd_convolutions();
  test_channelwise_windows();
  test_special_values_stay_in_their_windows();
  test_uneven_pixels_are_refused();
  test_preferred_layouts();
  return expect_summary();
}
