/* Each step takes an earlier term and returns a new one, or the same if it does not apply. */
#include "support/random_graph.h"

#include <math.h>

#include "ir/element.h"
#include "support/generator.h"

static const double MAX_BOUND = 16;   /* larger terms are clamped */
static const double MAX_ERROR = 0.02; /* rougher terms are dropped, as they would prove little */

static Argument use(Term x) { return argument_value(x.value); }

static Term apply(Generator *generator, Op op, Term x) {
  return generator_add(generator, op, x, ARGUMENTS(use(x)));
}

/* With the bounds of a term that holds elements of both. */
static Term either(Term x, Term other) {
  x.bound = fmax(x.bound, other.bound);
  x.error = fmax(x.error, other.error);
  return x;
}

/* With the bounds of a sum of `count` elements of x, taken in any order. */
static Term summed(Term x, int64_t count) {
  double own_rounding = (generator_round(x, true).error - x.error) * (double)count;
  x.bound *= (double)count;
  x.error = x.error * (double)count + own_rounding;
  return x;
}

static Term multiplied(Term x, Term other) {
  x.error = x.error * (other.bound + other.error) + other.error * x.bound;
  x.bound *= other.bound;
  return generator_round(x, false);
}

static Term at_least_one(Generator *generator, Term x) {
  x = generator_with_number(generator, OP_ADD, apply(generator, OP_ABSOLUTE, x), 1);
  x.bound += 1;
  return generator_round(x, false);
}

/* ---- Pointwise ---- */

static Term step_function(Generator *generator, Term x) {
  static const Op STEPPED[] = {OP_FLOOR, OP_CEIL, OP_TRUNCATE, OP_ROUND};
  static const Op GENTLE[] = {OP_TANH, OP_SIGMOID, OP_ERF,  OP_ERFC,
                              OP_SIN,  OP_COS,     OP_ATAN, OP_ASINH};
  static const Op STEEP[] = {OP_EXP, OP_EXP, OP_EXPM1, OP_SINH, OP_COSH};
  static const Op POSITIVE[] = {OP_SQRT, OP_LOG, OP_LOG1P};
  Dice *dice = generator->dice;
  if (x.dtype == DTYPE_BOOL) return apply(generator, OP_NOT, x);
  if (!dtype_is_floating(x.dtype) || dice_one_in(dice, 4)) {
    return apply(generator, dice_one_in(dice, 2) ? OP_NEGATE : OP_ABSOLUTE, x);
  }
  if (x.error == 0 && dice_one_in(dice, 5)) {
    x.bound += 1;
    return apply(generator, DICE_PICK(dice, STEPPED), x);
  }
  if (dice_one_in(dice, 4)) {
    x = at_least_one(generator, x);
    return generator_round(apply(generator, DICE_PICK(dice, POSITIVE), x), true);
  }
  bool is_steep = dice_one_in(dice, 3);
  if (is_steep) x = generator_clamp(generator, x, 2);
  x.bound = is_steep ? 8 : 4;
  x.error *= is_steep ? 8 : 1.2;
  return generator_round(
      apply(generator, is_steep ? DICE_PICK(dice, STEEP) : DICE_PICK(dice, GENTLE), x), true);
}

static Term step_arithmetic(Generator *generator, Term x) {
  static const Op LOGICAL[] = {OP_AND, OP_OR, OP_XOR};
  static const Op INTEGRAL[] = {OP_ADD,   OP_SUBTRACT,   OP_MULTIPLY,   OP_QUOTIENT, OP_REMAINDER,
                                OP_POWER, OP_MAXIMUM,    OP_MINIMUM,    OP_AND,      OP_OR,
                                OP_XOR,   OP_SHIFT_LEFT, OP_SHIFT_RIGHT};
  static const Op FLOATING[] = {OP_ADD,    OP_ADD,     OP_SUBTRACT, OP_MULTIPLY,    OP_MULTIPLY,
                                OP_DIVIDE, OP_MAXIMUM, OP_MINIMUM,  OP_MULTIPLY_ADD};
  Dice *dice = generator->dice;
  Op op = dtype_is_floating(x.dtype) ? DICE_PICK(dice, FLOATING)
          : x.dtype == DTYPE_BOOL    ? DICE_PICK(dice, LOGICAL)
                                     : DICE_PICK(dice, INTEGRAL);
  Term y = generator_match(generator, x.dtype, x.shape);
  if (op == OP_DIVIDE) y = at_least_one(generator, y);
  bool swaps = op != OP_DIVIDE && dice_one_in(dice, 3);
  Argument arguments[3] = {use(swaps ? y : x), use(swaps ? x : y)};
  if (op == OP_MULTIPLY || op == OP_DIVIDE || op == OP_MULTIPLY_ADD) {
    x = multiplied(x, y);
    y = op == OP_MULTIPLY_ADD ? generator_match(generator, x.dtype, x.shape) : (Term){0};
    arguments[2] = use(y);
  }
  x.bound += y.bound;
  x.error += y.error;
  return generator_add(generator, op, generator_round(x, false), arguments,
                       op == OP_MULTIPLY_ADD ? 3 : 2);
}

static Term step_compare(Generator *generator, Term x) {
  static const Op COMPARISONS[] = {OP_EQUAL, OP_NOT_EQUAL, OP_LESS, OP_LESS_EQUAL};
  Term y = generator_match(generator, x.dtype, x.shape);
  if (x.error > 0 || y.error > 0) return x;
  x.dtype = DTYPE_BOOL;
  return generator_add(generator, DICE_PICK(generator->dice, COMPARISONS), x,
                       ARGUMENTS(use(x), use(y)));
}

static Term step_select(Generator *generator, Term x) {
  Term condition = generator_match(generator, DTYPE_BOOL, x.shape);
  Term y = generator_match(generator, x.dtype, x.shape);
  return generator_add(generator, OP_SELECT, either(x, y),
                       ARGUMENTS(use(condition), use(x), use(y)));
}

static Term step_convert(Generator *generator, Term x) {
  DType dtype = generator_dtype(generator);
  if (generator->options->with_all_dtypes && x.error == 0 && dice_one_in(generator->dice, 4)) {
    x = generator_convert(generator, x,
                          dice_one_in(generator->dice, 2) ? DTYPE_FLOAT16 : DTYPE_BFLOAT16);
  }
  return generator_can_convert(x, dtype) ? generator_convert(generator, x, dtype) : x;
}

/* ---- Views and movement ---- */

static Term step_reindex(Generator *generator, Term x) {
  Window window = generator_window(generator, x.shape, false);
  return generator_reindex(generator, x, &window);
}

static Term step_reshape(Generator *generator, Term x) {
  int64_t left = generator_count(x.shape);
  if (left == 0) return x;
  x.shape.rank = (int)dice_between(generator->dice, left > 1, GENERATOR_MAX_RANK - 1);
  for (int d = x.shape.rank - 1; d >= 0; d--) {
    int64_t size = d == 0 ? left : dice_between(generator->dice, 1, left);
    while (left % size != 0) size--;
    x.shape.sizes[d] = size;
    left /= size;
  }
  return apply(generator, OP_RESHAPE, x);
}

static bool has_room(const Generator *generator, Term x) {
  return x.shape.rank > 0 && generator_count(x.shape) <= generator->options->max_elements;
}

static Term step_pad(Generator *generator, Term x) {
  if (!has_room(generator, x)) return x;
  int64_t before[MAX_RANK] = {0};
  for (int d = 0; d < x.shape.rank; d++) {
    if (dice_one_in(generator->dice, 2)) continue;
    before[d] = dice_below(generator->dice, 3);
    x.shape.sizes[d] += before[d] + dice_below(generator->dice, 2);
  }
  Argument number = argument_integer(dice_below(generator->dice, 2));
  return generator_add(generator, OP_PAD, either(x, (Term){.bound = 1}),
                       ARGUMENTS(use(x), generator_list(generator, before, x.shape.rank), number));
}

static Term step_concatenate(Generator *generator, Term x) {
  if (!has_room(generator, x)) return x;
  int dimension = dice_below(generator->dice, x.shape.rank);
  int count = (int)dice_between(generator->dice, 1, 3);
  Argument parts[3] = {use(x)};
  Shape shape = x.shape;
  for (int i = 1; i < count; i++) {
    if (dice_one_in(generator->dice, 2)) shape.sizes[dimension] = dice_below(generator->dice, 4);
    Term part = generator_match(generator, x.dtype, shape);
    parts[i] = use(part);
    x = either(x, part);
    x.shape.sizes[dimension] += shape.sizes[dimension];
  }
  return generator_add(
      generator, OP_CONCATENATE, x,
      ARGUMENTS(argument_list(parts, (uint32_t)count), argument_integer(dimension)));
}

static Term step_update(Generator *generator, Term x) {
  Window window = generator_window(generator, x.shape, true);
  Term part = generator_match(generator, x.dtype, window.shape);
  Argument arguments[4] = {use(x), use(part)};
  generator_window_arguments(generator, &window, x.shape.rank, &arguments[2]);
  return generator_add(generator, OP_UPDATE, either(x, part), arguments, 4);
}

/* Indices below `size` for `dimension`: an iota, perhaps moved along, or any integers made to fit.
 */
static Term make_index(Generator *generator, Shape shape, int dimension, int64_t size) {
  Term index = {.dtype = DTYPE_INT64, .shape = shape};
  if (shape.sizes[dimension] <= size && !dice_one_in(generator->dice, 3)) {
    index = generator_add(generator, OP_IOTA, index, ARGUMENTS(argument_integer(dimension)));
    int slack = dice_below(generator->dice, size - shape.sizes[dimension] + 1);
    return slack ? generator_with_number(generator, OP_ADD, index, slack) : index;
  }
  index = generator_match(generator, DTYPE_INT64, shape);
  return apply(generator, OP_ABSOLUTE,
               generator_with_number(generator, OP_REMAINDER, index, (double)size));
}

static Term step_gather_or_scatter(Generator *generator, Term x) {
  static const char *const WAYS[] = {"set", "add", "maximum", "minimum"};
  if (x.shape.rank == 0 || generator_count(x.shape) == 0) return x;
  Shape walked = x.shape;
  int changed = dice_below(generator->dice, walked.rank);
  walked.sizes[changed] = dice_between(generator->dice, 1, walked.sizes[changed] + 1);
  Argument items[MAX_RANK];
  for (int d = 0; d < walked.rank; d++)
    items[d] = use(make_index(generator, walked, d, x.shape.sizes[d]));
  Argument indices = argument_list(items, (uint32_t)walked.rank);
  if (!dice_one_in(generator->dice, 3)) {
    x.shape = walked;
    return generator_add(generator, OP_GATHER, x, ARGUMENTS(use(x), indices));
  }
  Term source = generator_match(generator, x.dtype, walked);
  int way = dice_below(generator->dice, COUNT_OF(WAYS));
  Term like = summed(either(x, source), way == 1 ? generator_count(walked) + 1 : 1);
  return generator_add(generator, OP_SCATTER, like,
                       ARGUMENTS(use(x), indices, use(source), argument_string(WAYS[way])));
}

/* ---- Along dimensions ---- */

/* Often the result is broadcast back and used with the operand, as in softmax and the norms. */
static Term step_reduce(Generator *generator, Term x) {
  static const Op REDUCTIONS[] = {OP_REDUCE_SUM, OP_REDUCE_SUM, OP_REDUCE_MAXIMUM,
                                  OP_REDUCE_MINIMUM, OP_REDUCE_PRODUCT};
  Op op = DICE_PICK(generator->dice, REDUCTIONS);
  int64_t dimensions[MAX_RANK] = {0};
  int count = 0;
  int64_t folded = 1;
  if (x.dtype == DTYPE_BOOL && op != OP_REDUCE_MINIMUM) op = OP_REDUCE_MAXIMUM;
  if (op == OP_REDUCE_PRODUCT) x = generator_clamp(generator, x, 1);
  Term total = x;
  for (int d = 0; d < x.shape.rank; d++) {
    if (x.shape.sizes[d] == 0 || dice_one_in(generator->dice, 2)) continue;
    dimensions[count++] = d;
    folded *= x.shape.sizes[d];
    total.shape.sizes[d] = 1;
  }
  if (op == OP_REDUCE_SUM || op == OP_REDUCE_PRODUCT) total = summed(total, folded);
  total = generator_add(generator, op, total,
                        ARGUMENTS(use(x), generator_list(generator, dimensions, count)));
  if (x.dtype == DTYPE_BOOL || dice_one_in(generator->dice, 2)) return total;
  total = generator_broadcast(generator, total, x.shape);
  Term difference = generator_add(generator, OP_SUBTRACT, x, ARGUMENTS(use(x), use(total)));
  difference.bound += total.bound;
  difference.error += total.error;
  return generator_round(difference, false);
}

static Term step_order(Generator *generator, Term x) {
  if (x.shape.rank == 0 || x.dtype == DTYPE_BOOL) return x;
  int dimension = dice_below(generator->dice, x.shape.rank);
  Argument along = argument_integer(dimension);
  bool flag = dice_one_in(generator->dice, 2);
  if (x.error > 0 || dice_one_in(generator->dice, 2)) {
    return generator_add(generator, OP_SCAN, summed(x, x.shape.sizes[dimension]),
                         ARGUMENTS(use(x), along, argument_string(flag ? "add" : "maximum")));
  }
  x.dtype = DTYPE_INT64;
  x.shape.sizes[dimension] -= dice_below(generator->dice, x.shape.sizes[dimension] / 2 + 1);
  return generator_add(generator, OP_SORT_ORDER, x,
                       ARGUMENTS(use(x), along, argument_boolean(flag)));
}

/* ---- Dense ---- */

/* x itself if a dense primitive can take it, else a new input. */
static Term dense_operand(Generator *generator, Term x, int least_rank, int greatest_rank) {
  bool fits =
      x.shape.rank >= least_rank && x.shape.rank <= greatest_rank && generator_count(x.shape) > 0;
  if (fits) return generator_clamp(generator, generator_convert(generator, x, DTYPE_FLOAT32), 2);
  int rank = (int)dice_between(generator->dice, least_rank, greatest_rank);
  return generator_input(generator, DTYPE_FLOAT32, generator_shape(generator, rank));
}

/* A size for a new dimension that takes the place of `replaced`. */
static int64_t new_size(Generator *generator, Term x, int replaced) {
  int64_t room =
      generator->options->max_elements * x.shape.sizes[replaced] / generator_count(x.shape);
  return dice_between(generator->dice, 1, room < 40 ? room + 1 : 40);
}

static Term step_matmul(Generator *generator, Term x) {
  x = dense_operand(generator, x, 2, 4);
  int last = x.shape.rank - 1;
  Shape shape = x.shape;
  shape.sizes[last - 1] = x.shape.sizes[last];
  shape.sizes[last] = new_size(generator, x, last);
  Term b = generator_match(generator, x.dtype, shape);
  Term like = summed(multiplied(x, b), x.shape.sizes[last]);
  like.shape.sizes[last] = shape.sizes[last];
  return generator_add(generator, OP_MATMUL, like, ARGUMENTS(use(x), use(b)));
}

/* Chooses windows over x that each hold one of its elements. Writes the arguments from the window
 * to the dilation, and gives `window` and `result` their spatial sizes. */
static void choose_windows(Generator *generator, Shape *result, Shape *window,
                           Argument *arguments) {
  enum { WINDOW, STRIDE, PADDING, DILATION, LIST_COUNT };
  int64_t lists[LIST_COUNT][MAX_RANK] = {0};
  int count = result->rank - 2;
  for (int i = 0; i < count; i++) {
    int64_t size = result->sizes[2 + i];
    lists[WINDOW][i] = window->sizes[2 + i] = dice_between(generator->dice, 1, size < 3 ? size : 3);
    lists[STRIDE][i] = dice_between(generator->dice, 1, 2);
    lists[PADDING][i] = dice_below(generator->dice, lists[WINDOW][i] / 2 + 1);
    lists[DILATION][i] = size > 5 && dice_one_in(generator->dice, 4) ? 2 : 1;
    int64_t reach = (lists[WINDOW][i] - 1) * lists[DILATION][i] + 1;
    result->sizes[2 + i] = (size + 2 * lists[PADDING][i] - reach) / lists[STRIDE][i] + 1;
  }
  for (int i = 0; i < LIST_COUNT; i++) arguments[i] = generator_list(generator, lists[i], count);
}

static Term step_convolution_or_pool(Generator *generator, Term x) {
  x = dense_operand(generator, x, 3, 4);
  Argument arguments[6] = {use(x)};
  Shape window = {x.shape.rank, {1, 1}};
  choose_windows(generator, &x.shape, &window, &arguments[1]);
  if (dice_one_in(generator->dice, 3)) {
    arguments[5] = argument_string(dice_one_in(generator->dice, 2) ? "add" : "maximum");
    return generator_add(generator, OP_POOL, summed(x, generator_count(window)), arguments, 6);
  }
  int64_t groups =
      dice_one_in(generator->dice, 2) ? 1 : dice_between(generator->dice, 1, 2 * x.shape.sizes[1]);
  while (x.shape.sizes[1] % groups != 0) groups--;
  window.sizes[1] = x.shape.sizes[1] / groups;
  int64_t taps = generator_count(window);
  window.sizes[0] = x.shape.sizes[1] = groups * (1 + new_size(generator, x, 1) / (2 * groups));
  Term weight = generator_match(generator, x.dtype, window);
  arguments[1] = use(weight);
  arguments[5] = argument_integer(groups);
  return generator_add(generator, OP_CONVOLUTION, summed(multiplied(x, weight), taps), arguments,
                       6);
}

static Term step_attention(Generator *generator, Term x) {
  Term q = dense_operand(generator, x, 4, 4);
  Shape keys = q.shape;
  Shape scores = q.shape;
  if (keys.sizes[1] % 2 == 0 && dice_one_in(generator->dice, 2)) keys.sizes[1] /= 2;
  keys.sizes[2] = scores.sizes[3] = new_size(generator, q, 2);
  Term k = generator_match(generator, q.dtype, keys);
  Term v = generator_match(generator, q.dtype, keys);
  DType mask_dtype = dice_one_in(generator->dice, 2) ? DTYPE_BOOL : q.dtype;
  bool has_mask = dice_one_in(generator->dice, 2);
  Term mask = has_mask ? generator_match(generator, mask_dtype, scores) : (Term){0};
  Term like = v;
  like.shape = q.shape;
  like.error += 2 * v.bound * (generator_round(multiplied(q, k), true).error + mask.error);
  Argument is_causal = argument_boolean(dice_one_in(generator->dice, 2));
  return generator_add(generator, OP_ATTENTION, generator_round(like, true),
                       ARGUMENTS(use(q), use(k), use(v), has_mask ? use(mask) : argument_none(),
                                 is_causal, argument_float(1.0 / (double)keys.sizes[3])));
}

/* ---- The rest ---- */

static Term step_host(Generator *generator, Term x) {
  if (!generator->options->with_hosts) return x;
  return apply(generator, OP_HOST, generator_with_strides(generator, x));
}

/* x == x holds for every integer and for every finite real. */
static Term step_require(Generator *generator, Term x) {
  Term holds = x;
  holds.dtype = DTYPE_BOOL;
  holds = generator_add(generator, OP_EQUAL, holds, ARGUMENTS(use(x), use(x)));
  bool is_check = generator_count(x.shape) == 1;
  graph_add_node(generator->graph, is_check ? OP_CHECK : OP_REQUIRE, NULL,
                 (Argument[]){use(holds), argument_string("not a number")}, is_check ? 1 : 2, NULL,
                 0);
  return x;
}

static Term step_repeat(Generator *generator, Term x) {
  Node node = *graph_producer(generator->graph, x.value);
  return generator_add(generator, node.op, x, node.arguments, node.argument_count);
}

static Term step_input(Generator *generator, Term x) {
  (void)x;
  int rank = dice_one_in(generator->dice, 12) ? 0 : (int)dice_between(generator->dice, 1, 4);
  Shape shape = generator_shape(generator, rank);
  return generator_input(generator, generator_dtype(generator), shape);
}

typedef Term (*Step)(Generator *generator, Term x);

static Step choose_step(Generator *generator) {
  static const struct {
    Step step;
    int weight;
    bool is_dense;
  } STEPS[] = {
      {step_function, 10, false},
      {step_arithmetic, 20, false},
      {step_compare, 3, false},
      {step_select, 3, false},
      {step_convert, 4, false},
      {step_reindex, 12, false},
      {step_reshape, 8, false},
      {step_pad, 2, false},
      {step_concatenate, 3, false},
      {step_update, 3, false},
      {step_gather_or_scatter, 4, false},
      {step_reduce, 7, false},
      {step_order, 2, false},
      {step_host, 2, false},
      {step_require, 1, false},
      {step_repeat, 2, false},
      {step_input, 2, false},
      {step_matmul, 4, true},
      {step_convolution_or_pool, 3, true},
      {step_attention, 2, true},
  };
  enum { MAX_WEIGHT = 20 };
  for (;;) {
    int row = dice_below(generator->dice, COUNT_OF(STEPS));
    if (STEPS[row].is_dense && !generator->options->with_dense) continue;
    if (dice_below(generator->dice, MAX_WEIGHT) < STEPS[row].weight) return STEPS[row].step;
  }
}

static void add_output(Generator *generator, RandomGraph *random, Term x, int32_t into_input) {
  random->tolerances[generator->graph->outputs.count] = x.error;
  graph_add_output(generator->graph, generator_with_strides(generator, x).value, into_input);
}

static void add_outputs(Generator *generator, RandomGraph *random) {
  add_output(generator, random, generator->terms[generator->term_count - 1], -1);
  for (int left = dice_below(generator->dice, RANDOM_GRAPH_MAX_OUTPUTS - 1); left > 0; left--) {
    add_output(generator, random,
               generator->terms[dice_below(generator->dice, generator->term_count)], -1);
  }
  if (!generator->options->with_overwriting) return;
  Term first_input = generator->terms[0];
  Step step = dice_one_in(generator->dice, 2) ? step_update : step_arithmetic;
  add_output(generator, random, step(generator, first_input), 0);
}

RandomGraph random_graph_create(uint64_t seed, const RandomGraphOptions *options) {
  RandomGraph random = {.graph = graph_create()};
  Dice dice = {.seed = seed};
  Generator generator = {.graph = random.graph, .options = options, .dice = &dice};
  generator.terms[generator.term_count++] = step_input(&generator, (Term){0});
  for (int i = 0; i < options->steps; i++) {
    Step step = choose_step(&generator);
    Term x = generator_pick(&generator);
    Term result = step(&generator, x);
    if (result.value == x.value || result.error > MAX_ERROR) continue;
    if (generator.term_count == GENERATOR_MAX_TERMS) generator.term_count--;
    generator.terms[generator.term_count++] = generator_clamp(&generator, result, MAX_BOUND);
  }
  add_outputs(&generator, &random);
  return random;
}
