/* Two throws of the dice never share an expression, whose order C leaves open: a seed must mean the
 * same graph under every compiler. */
#include "support/generator.h"

#include <math.h>

#include "ir/element.h"
#include "support/graph_data.h"

/* A few units in the last place of a float32, as the vector math may be off by. */
static const double ROUNDING = 1e-6;

int64_t generator_count(Shape shape) {
  int64_t count = 1;
  for (int d = 0; d < shape.rank; d++) count *= shape.sizes[d];
  return count;
}

static bool are_same_shapes(Shape a, Shape b) {
  bool same = a.rank == b.rank;
  for (int d = 0; same && d < a.rank; d++) same = a.sizes[d] == b.sizes[d];
  return same;
}

static void shuffle(Dice *dice, int *order, int count) {
  for (int i = 0; i < count; i++) {
    int other = dice_below(dice, i + 1);
    order[i] = other == i ? i : order[other];
    order[other] = i;
  }
}

Shape generator_shape(Generator *generator, int rank) {
  static const int64_t SIZES[] = {1, 2, 2, 3, 4, 4, 5, 6, 8, 12, 16, 17, 32, 48, 65, 130, 1100};
  Shape shape = {.rank = rank};
  int64_t room = generator->options->max_elements;
  for (int d = rank - 1; d >= 0; d--) {
    do {
      shape.sizes[d] = DICE_PICK(generator->dice, SIZES);
    } while (shape.sizes[d] > room);
    room /= shape.sizes[d];
  }
  return shape;
}

DType generator_dtype(Generator *generator) {
  static const DType USUAL[] = {DTYPE_FLOAT32, DTYPE_FLOAT32, DTYPE_FLOAT32, DTYPE_INT64,
                                DTYPE_BOOL};
  static const DType OTHERS[] = {DTYPE_UINT8, DTYPE_INT8, DTYPE_INT16, DTYPE_INT32, DTYPE_FLOAT64};
  bool is_other = generator->options->with_all_dtypes && dice_one_in(generator->dice, 3);
  return is_other ? DICE_PICK(generator->dice, OTHERS) : DICE_PICK(generator->dice, USUAL);
}

Argument generator_list(Generator *generator, const int64_t *integers, int count) {
  Argument *items = ARENA_NEW(&generator->graph->arena, Argument, (size_t)count);
  for (int i = 0; items && i < count; i++) items[i] = argument_integer(integers[i]);
  return argument_list(items, items ? (uint32_t)count : 0);
}

static Term add_strided(Generator *generator, Op op, Term like, const Size *strides,
                        const Argument *arguments, int count) {
  Size sizes[MAX_RANK];
  for (int d = 0; d < like.shape.rank; d++) sizes[d] = size_constant(like.shape.sizes[d]);
  Type type = {like.dtype, like.shape.rank, sizes, strides, false};
  const char *target = op == OP_HOST ? "test.copy.default" : NULL;
  like.value = (ValueId)generator->graph->values.count;
  graph_add_node(generator->graph, op, target, arguments, count, &type, 1);
  if (!dtype_is_floating(like.dtype)) like.error = 0;
  return like;
}

/* Usually row-major; else in another order, or with gaps. */
static void choose_strides(Dice *dice, Shape shape, Size *strides) {
  int order[MAX_RANK] = {0};
  shuffle(dice, order, shape.rank);
  bool is_row_major = !dice_one_in(dice, 3);
  int64_t stride = 1;
  for (int i = shape.rank - 1; i >= 0; i--) {
    int d = is_row_major ? i : order[i];
    if (!is_row_major && dice_one_in(dice, 6)) stride++;
    strides[d] = size_constant(stride);
    stride *= shape.sizes[d] ? shape.sizes[d] : 1;
  }
}

Term generator_add(Generator *generator, Op op, Term like, const Argument *arguments, int count) {
  Size strides[MAX_RANK];
  bool needs_strides = op == OP_INPUT || op == OP_HOST;
  if (needs_strides) choose_strides(generator->dice, like.shape, strides);
  return add_strided(generator, op, like, needs_strides ? strides : NULL, arguments, count);
}

Term generator_with_strides(Generator *generator, Term x) {
  Size strides[MAX_RANK];
  choose_strides(generator->dice, x.shape, strides);
  return add_strided(generator, OP_RESHAPE, x, strides, ARGUMENTS(argument_value(x.value)));
}

Term generator_input(Generator *generator, DType dtype, Shape shape) {
  Term like = {.dtype = dtype, .shape = shape, .bound = GRAPH_DATA_BOUND};
  return generator_add(generator, OP_INPUT, like, NULL, 0);
}

Term generator_fill(Generator *generator, Term like, double number) {
  like.bound = fabs(number);
  like.error = 0;
  return generator_add(generator, OP_FILL, like, ARGUMENTS(argument_float(number)));
}

Term generator_with_number(Generator *generator, Op op, Term x, double number) {
  Term other = generator_fill(generator, x, number);
  return generator_add(generator, op, x,
                       ARGUMENTS(argument_value(x.value), argument_value(other.value)));
}

Term generator_clamp(Generator *generator, Term x, double bound) {
  if (!dtype_is_floating(x.dtype) || x.bound <= bound) return x;
  x.bound = bound;
  return generator_with_number(generator, OP_MINIMUM,
                               generator_with_number(generator, OP_MAXIMUM, x, -bound), bound);
}

Term generator_round(Term x, bool always) {
  if (dtype_is_floating(x.dtype) && (always || x.error > 0)) x.error += ROUNDING * fmax(x.bound, 1);
  return x;
}

Term generator_pick(Generator *generator) {
  int count = generator->term_count;
  int reach = dice_one_in(generator->dice, 3) || count < 2 ? count : 2;
  return generator->terms[count - 1 - dice_below(generator->dice, reach)];
}

bool generator_can_convert(Term x, DType dtype) { return x.error == 0 || dtype_is_floating(dtype); }

Term generator_convert(Generator *generator, Term x, DType dtype) {
  if (x.dtype == dtype) return x;
  if (dtype_is_floating(dtype) && !dtype_is_floating(x.dtype)) {
    if (x.dtype != DTYPE_BOOL) x = generator_with_number(generator, OP_REMAINDER, x, 5);
    x.bound = 4;
  }
  x.dtype = dtype;
  return generator_round(
      generator_add(generator, OP_CONVERT, x, ARGUMENTS(argument_value(x.value))), false);
}

static Term make_constant(Generator *generator, Term like) {
  size_t width = dtype_bytes(like.dtype);
  size_t bytes = (size_t)generator_count(like.shape) * width;
  char *elements = arena_allocate(&generator->graph->arena, bytes, 1);
  for (size_t offset = 0; elements && offset < bytes; offset += width) {
    element_store(like.dtype, elements + offset, graph_data_element(generator->dice, like.dtype));
  }
  Argument argument = {.kind = ARGUMENT_BYTES, .count = (uint32_t)bytes, .bytes = elements};
  return generator_add(generator, OP_CONSTANT, like, &argument, 1);
}

Term generator_match(Generator *generator, DType dtype, Shape shape) {
  static const double NUMBERS[] = {0, -0.0, 1, 1, -1, 2, 0.5, 3};
  Dice *dice = generator->dice;
  for (int attempt = 0; attempt < 2; attempt++) {
    Term x = generator_pick(generator);
    if (are_same_shapes(x.shape, shape) && generator_can_convert(x, dtype)) {
      return generator_convert(generator, x, dtype);
    }
  }
  Term like = {.dtype = dtype, .shape = shape, .bound = GRAPH_DATA_BOUND};
  if (dice_one_in(dice, 4)) return generator_fill(generator, like, DICE_PICK(dice, NUMBERS));
  bool is_broadcast = dice_one_in(dice, 2);
  for (int d = 0; is_broadcast && d < shape.rank; d++) {
    if (dice_one_in(dice, 2)) like.shape.sizes[d] = 1;
  }
  Term x = dice_one_in(dice, 4) ? make_constant(generator, like)
                                : generator_input(generator, dtype, like.shape);
  return is_broadcast ? generator_broadcast(generator, x, shape) : x;
}

/* Gives the window a dimension that moves by `step` along `dimension` of the whole. */
static void add_dimension(Window *window, int dimension, int64_t size, int64_t step) {
  window->steps[dimension][window->shape.rank] = step;
  window->shape.sizes[window->shape.rank++] = size;
}

/* Keeps, selects, slices, flips or unfolds one dimension. */
static void cut_dimension(Dice *dice, Window *window, int d, int64_t size, bool may_unfold) {
  switch (size > 1 ? dice_below(dice, 10) : -1) {
  case 0: window->starts[d] = dice_below(dice, size); break;
  case 1:
  case 2: {
    int64_t step = dice_between(dice, 1, 2);
    window->starts[d] = dice_below(dice, size);
    int64_t most = (size - window->starts[d] + step - 1) / step;
    add_dimension(window, d, dice_one_in(dice, 16) ? 0 : dice_between(dice, 1, most), step);
    break;
  }
  case 3:
    window->starts[d] = size - 1;
    add_dimension(window, d, size, -1);
    break;
  case 4:
    add_dimension(window, d, size - 1, 1);
    if (may_unfold) add_dimension(window, d, 2, 1);
    break;
  default: add_dimension(window, d, size, 1); break;
  }
}

Window generator_window(Generator *generator, Shape whole, bool is_one_to_one) {
  Dice *dice = generator->dice;
  Window window = {0};
  int order[MAX_RANK] = {0};
  shuffle(dice, order, whole.rank);
  bool permutes = dice_one_in(dice, 2);
  bool may_grow = !is_one_to_one && whole.rank < GENERATOR_MAX_RANK &&
                  2 * generator_count(whole) <= generator->options->max_elements;
  for (int i = 0; i < whole.rank; i++) {
    int d = permutes ? order[i] : i;
    if (may_grow && window.shape.rank <= i && dice_one_in(dice, 6)) {
      add_dimension(&window, d, dice_between(dice, 1, 3), 0);
    }
    cut_dimension(dice, &window, d, whole.sizes[d], may_grow && window.shape.rank <= i);
  }
  return window;
}

void generator_window_arguments(Generator *generator, const Window *window, int whole_rank,
                                Argument *starts_and_steps) {
  int64_t steps[MAX_RANK * MAX_RANK] = {0};
  int rank = window->shape.rank;
  for (int i = 0; i < whole_rank * rank; i++) steps[i] = window->steps[i / rank][i % rank];
  starts_and_steps[0] = generator_list(generator, window->starts, whole_rank);
  starts_and_steps[1] = generator_list(generator, steps, whole_rank * rank);
}

Term generator_reindex(Generator *generator, Term x, const Window *window) {
  Argument arguments[3] = {argument_value(x.value)};
  generator_window_arguments(generator, window, x.shape.rank, &arguments[1]);
  x.shape = window->shape;
  return generator_add(generator, OP_REINDEX, x, arguments, 3);
}

Term generator_broadcast(Generator *generator, Term x, Shape shape) {
  Window window = {0};
  for (int d = 0; d < shape.rank; d++) {
    add_dimension(&window, d, shape.sizes[d], x.shape.sizes[d] == shape.sizes[d]);
  }
  return generator_reindex(generator, x, &window);
}
