/* Interpolation and grid sampling. Source coordinates are computed as eager computes them, in the
 * same dtype and order, since their rounding decides which element is read. */
#include "lower/rules.h"

/* One dimension of an interpolation. */
typedef struct Axis {
  int index;
  Size input, output;
  double factor; /* as the user gave it, or 0 */
} Axis;

/* The factors of the dimensions after the first two are the last arguments, or a list there. */
static Axis axis_of(Builder *b, ValueId x, int index) {
  const Argument *last = argument_at(b, b->node->argument_count - 1);
  const Argument *factor = argument_at(b, b->node->argument_count - rank_of(b, x) + index);
  if (last->kind == ARGUMENT_LIST && (int)last->count == rank_of(b, x) - 2)
    factor = &last->items[index - 2];
  Axis axis = {index, size_of(b, x, index), result_shape(b, 0).sizes[index], 0};
  if (factor->kind == ARGUMENT_FLOAT) axis.factor = factor->real;
  if (factor->kind == ARGUMENT_INTEGER) axis.factor = (double)pinned(b, factor->integer);
  if (factor->kind == ARGUMENT_VALUE) decline(b);
  return axis;
}

/* How far the source moves for each step of the output. */
static ValueId source_step(Builder *b, ValueId places, Axis axis, bool aligns_corners) {
  Size trim = fixed(aligns_corners);
  if (aligns_corners && is_one(b, axis.output)) return like(b, places, 0);
  if (!aligns_corners && axis.factor > 0) return like(b, places, 1 / axis.factor);
  return divide(b, size_like(b, places, minus(b, axis.input, trim)),
                size_like(b, places, minus(b, axis.output, trim)));
}

static ValueId to_index(Builder *b, ValueId coordinate, Size length) {
  ValueId index = build_convert(b, coordinate, DTYPE_INT64);
  return clamp(b, index, like(b, index, 0), size_like(b, index, minus(b, length, fixed(1))));
}

/* Nearest */

static bool is_channels_last(Builder *b, const Type *type) {
  Size expected = type->sizes[1];
  if (!type->strides || !is_one(b, type->strides[1])) return false;
  for (int d = type->rank - 1; d >= 0; d--) {
    if (d == 1) continue;
    if (!is_one(b, type->sizes[d]) && !same(b, type->strides[d], expected)) return false;
    expected = times(b, expected, type->sizes[d]);
  }
  return true;
}

/* Eager has a second kernel, for channels-last tensors and small images. It keeps its weights in
 * float32, and for the nearest pixel ignores the factor when a size is kept or doubled. */
static bool takes_second_kernel(Builder *b) {
  const Type *type = argument_eager_type(b, 0);
  Shape shape = result_shape(b, 0);
  if (type->rank < 4) return false;
  if (below(b, fixed(3), type->sizes[1]) && is_channels_last(b, type)) return true;
  return type->rank == 4 && !below(b, fixed(128), plus(b, shape.sizes[2], shape.sizes[3]));
}

/* How often each element is repeated, if the arithmetic of `nearest_along` comes to that; or 0. */
static int64_t whole_repeats(Builder *b, Axis axis, bool is_exact) {
  if (!divides(b, axis.input, axis.output)) return 0;
  int64_t repeats = pinned(b, over(b, axis.output, axis.input));
  bool is_true_factor = axis.factor <= 0 || axis.factor == (double)repeats;
  if (is_true_factor) return (double)(1.0F / (float)repeats) >= 1.0 / (double)repeats ? repeats : 0;
  return repeats <= 2 && !is_exact && takes_second_kernel(b) ? repeats : 0;
}

static ValueId nearest_along(Builder *b, ValueId x, Axis axis, bool is_exact) {
  int64_t repeats = whole_repeats(b, axis, is_exact);
  if (repeats == 1) return x;
  if (repeats > 0) {
    Shape shape = shape_of(b, x);
    Shape spread = shape_splice(b, shape, axis.index, SHAPE(axis.input, fixed(repeats)));
    x = build_broadcast(b, build_unsqueeze(b, x, axis.index + 1), spread);
    return build_reshape(b, x, shape_with(b, shape, axis.index, axis.output));
  }
  bool is_double = dtype_of(b, x) == DTYPE_FLOAT64 && !takes_second_kernel(b);
  ValueId places =
      build_convert(b, count_up(b, axis.output), is_double ? DTYPE_FLOAT64 : DTYPE_FLOAT32);
  ValueId source =
      multiply(b, is_exact ? shift(b, places, 0.5) : places, source_step(b, places, axis, false));
  return build_take(b, x, axis.index,
                    to_index(b, build_convert(b, source, DTYPE_FLOAT32), axis.input));
}

/* The variant is whether coordinates are those of the centres of pixels. */
ValueId lower_resample_nearest(Builder *b) {
  ValueId x = argument_tensor(b, 0);
  for (int d = rank_of(b, x) - 1; d >= 2; d--)
    x = nearest_along(b, x, axis_of(b, x, d), b->variant);
  return x;
}

/* Linear and cubic */

/* The weight of a sample at `distance` under a filter that is `width` samples wide: 2 is linear,
 * and 4 is Keys' cubic, whose slope at 1 is `slope`. */
static ValueId filter_weight(Builder *b, ValueId distance, int width, double slope) {
  ValueId t = absolute(b, distance);
  if (width == 2) return rectify(b, complement(b, t));
  ValueId near =
      shift(b, multiply(b, shift(b, scale(b, t, slope + 2), -slope - 3), square(b, t)), 1);
  ValueId far = scale(b, multiply(b, shift(b, t, -1), square(b, shift(b, t, -2))), slope);
  return keep_where(b, less(b, t, like(b, t, 2)), choose(b, less(b, t, like(b, t, 1)), near, far));
}

static const double sharp_slope = -0.75;
static const double smooth_slope = -0.5;

static ValueId interpolate_along(Builder *b, ValueId x, Axis axis, int width) {
  bool aligns_corners = argument_flag(b, 2);
  if (width == 2 && same(b, axis.input, axis.output)) return x;
  if (width == 2 && result_drifts_in_eager(b) && !takes_second_kernel(b)) return decline(b);
  ValueId places = convert_like(b, count_up(b, axis.output), x);
  ValueId step = source_step(b, places, axis, aligns_corners);
  ValueId source = aligns_corners
                       ? multiply(b, places, step)
                       : multiply_add(b, shift(b, places, 0.5), step, like(b, places, -0.5));
  if (width == 2) source = rectify(b, source);
  ValueId base = unary(b, OP_FLOOR, source);
  ValueId fraction = subtract(b, source, base);
  ValueId total = NO_VALUE;
  for (int tap = 1 - width / 2; tap <= width / 2; tap++) {
    ValueId samples = build_take(b, x, axis.index, to_index(b, shift(b, base, tap), axis.input));
    ValueId weight = filter_weight(b, shift(b, fraction, -tap), width, sharp_slope);
    if (width > 2) weight = result_round(b, weight);
    weight = build_place(b, weight, shape_of(b, samples), axis.index);
    total =
        total == NO_VALUE ? multiply(b, samples, weight) : multiply_add(b, samples, weight, total);
  }
  return total;
}

/* When it shrinks, the filter is stretched over all the inputs that an output covers. */
static ValueId antialias_along(Builder *b, ValueId x, Axis axis, int width) {
  if (same(b, axis.input, axis.output)) return x;
  bool aligns_corners = argument_flag(b, 2);
  if (result_drifts_in_eager(b) || (aligns_corners && is_one(b, axis.output))) return decline(b);
  double step = (double)(pinned(b, axis.input) - aligns_corners) /
                (double)(pinned(b, axis.output) - aligns_corners);
  if (axis.factor > 0 && !aligns_corners) step = 1 / axis.factor;
  double stretch = fmax(step, 1);
  double reach = stretch * width / 2;
  if (!(reach <= INT32_MAX)) return decline(b); /* a factor from a file may be anything */
  ValueId places = build_unsqueeze(b, convert_like(b, count_up(b, axis.output), x), 1);
  ValueId centre = scale(b, shift(b, places, 0.5), step);
  ValueId first = rectify(b, unary(b, OP_FLOOR, shift(b, centre, 0.5 - reach)));
  ValueId end = minimum(b, unary(b, OP_FLOOR, shift(b, centre, 0.5 + reach)),
                        size_like(b, centre, axis.input));
  ValueId taps = convert_like(b, count_up(b, fixed(2 * (int64_t)ceil(reach) + 1)), x);
  ValueId source = add(b, first, taps);
  ValueId is_inside = less(b, source, end);
  ValueId distance = scale(b, shift(b, subtract(b, source, centre), 0.5), 1 / stretch);
  ValueId weight = keep_where(b, is_inside, filter_weight(b, distance, width, smooth_slope));
  weight = divide(b, weight, sum(b, weight, axis_bit(1)));

  ValueId samples = build_take(b, x, axis.index, to_index(b, source, axis.input));
  Shape shape = shape_of(b, samples);
  samples = keep_where(b, build_place(b, is_inside, shape, axis.index), samples);
  samples = multiply(b, samples, build_place(b, weight, shape, axis.index));
  return build_select(b, sum(b, samples, axis_bit(axis.index + 1)), axis.index + 1, fixed(0));
}

/* The variant is the width of the filter. Eager filters integers in fixed point. */
static ValueId filter_each_axis(Builder *b, ValueId (*filter)(Builder *, ValueId, Axis, int)) {
  ValueId x = argument_operand(b, 0);
  if (!is_floating(b, x)) return decline(b);
  for (int d = rank_of(b, x) - 1; d >= 2; d--) x = filter(b, x, axis_of(b, x, d), b->variant);
  return x;
}

ValueId lower_resample(Builder *b) { return filter_each_axis(b, interpolate_along); }

ValueId lower_resample_antialiased(Builder *b) { return filter_each_axis(b, antialias_along); }

/* Grids */

enum { GRID_LINEAR, GRID_NEAREST, GRID_CUBIC };
enum { OUTSIDE_ZEROS, OUTSIDE_BORDER, OUTSIDE_REFLECTED };

/* Brings a coordinate inside the input, unless what lies outside is zeros. */
static ValueId confine(Builder *b, ValueId coordinate, Size length) {
  if (argument_whole(b, 3) == OUTSIDE_ZEROS) return coordinate;
  ValueId last = size_like(b, coordinate, minus(b, length, fixed(1)));
  if (argument_whole(b, 3) == OUTSIDE_REFLECTED && !is_one(b, length)) {
    double margin = argument_flag(b, 4) ? 0 : 0.5;
    ValueId period = scale(b, shift(b, last, 2 * margin), 2);
    ValueId phase = binary(b, OP_REMAINDER, absolute(b, shift(b, coordinate, margin)), period);
    coordinate = shift(b, minimum(b, phase, subtract(b, period, phase)), -margin);
  }
  return clamp(b, coordinate, like(b, coordinate, 0), last);
}

enum { MOST_TAPS = 4 };

/* The samples that each point of a grid takes along one dimension: [n, 1, point...]. */
typedef struct Taps {
  ValueId index[MOST_TAPS], is_inside[MOST_TAPS], weight[MOST_TAPS];
} Taps;

static Taps grid_taps(Builder *b, ValueId position, Size length, int width) {
  ValueId last = size_like(b, position, minus(b, length, fixed(1)));
  ValueId half = scale(b, argument_flag(b, 4) ? last : shift(b, last, 1), 0.5);
  ValueId source = multiply(b, shift(b, position, 1), half);
  if (!argument_flag(b, 4)) source = shift(b, source, -0.5);
  if (width < MOST_TAPS) source = confine(b, source, length);
  ValueId base = unary(b, width == 1 ? OP_ROUND : OP_FLOOR, source);
  Taps taps = {0};
  for (int i = 0; i < width; i++) {
    ValueId coordinate = shift(b, base, width == MOST_TAPS ? i - 1 : i);
    ValueId distance = subtract(b, source, coordinate);
    taps.weight[i] = width == 1 ? like(b, base, 1) : filter_weight(b, distance, width, sharp_slope);
    if (width == MOST_TAPS) coordinate = confine(b, coordinate, length);
    taps.is_inside[i] = is_within(b, coordinate, like(b, base, 0), last);
    taps.index[i] = to_index(b, coordinate, length);
  }
  return taps;
}

ValueId lower_grid_sample(Builder *b) {
  static const int widths[] = {[GRID_LINEAR] = 2, [GRID_NEAREST] = 1, [GRID_CUBIC] = MOST_TAPS};
  ValueId x = argument_tensor(b, 0);
  ValueId grid = argument_operand(b, 1);
  Shape shape = result_shape(b, 0);
  int spatial = shape.rank - 2;
  int64_t mode = argument_whole(b, 2);
  if (result_drifts_in_eager(b) || spatial < 1 || spatial > 3 || mode < 0 || mode > GRID_CUBIC)
    return decline(b);
  build_require(b, less(b, absolute(b, grid), like(b, grid, INFINITY)), "a grid is not finite");
  int width = widths[mode];
  int corners = 1;
  Taps taps[3];
  for (int d = 0; d < spatial; d++) {
    ValueId position = build_select(b, grid, spatial + 1, fixed(spatial - 1 - d));
    taps[d] = grid_taps(b, build_unsqueeze(b, position, 1), size_of(b, x, 2 + d), width);
    corners *= width;
  }
  ValueId indices[MAX_RANK] = {build_iota(b, shape, 0), build_iota(b, shape, 1)};
  ValueId total = zeros(b, result_dtype(b), shape);
  for (int corner = 0; corner < corners; corner++) {
    ValueId weight = NO_VALUE;
    ValueId is_inside = NO_VALUE;
    for (int d = 0, rest = corner; d < spatial; d++, rest /= width) {
      int i = rest % width;
      indices[2 + d] = taps[d].index[i];
      weight = d == 0 ? taps[d].weight[i] : multiply(b, weight, taps[d].weight[i]);
      is_inside = d == 0 ? taps[d].is_inside[i] : both(b, is_inside, taps[d].is_inside[i]);
    }
    ValueId samples = keep_where(b, is_inside, build_gather(b, x, indices, shape));
    total = multiply_add(b, samples, weight, total);
  }
  return total;
}

ValueId lower_affine_grid(Builder *b) {
  ValueId matrix = argument_operand(b, 0);
  Shape shape = result_shape(b, 0);
  int spatial = shape.rank - 2;
  if (result_drifts_in_eager(b)) return decline(b);
  Shape per_image = shape_with(b, shape_filled(shape.rank, fixed(1)), 0, shape.sizes[0]);
  per_image = shape_with(b, per_image, spatial + 1, fixed(spatial));
  ValueId total = build_reshape(b, build_select(b, matrix, 2, fixed(spatial)), per_image);
  for (int d = 0; d < spatial; d++) {
    Size length = shape.sizes[spatial - d];
    ValueId places = convert_like(b, count_up(b, length), matrix);
    ValueId last = size_like(b, places, minus(b, length, fixed(1)));
    ValueId span = argument_flag(b, 2) && !is_one(b, length) ? last : shift(b, last, 1);
    ValueId position = divide(b, subtract(b, scale(b, places, 2), last), span);
    ValueId column = build_reshape(b, build_select(b, matrix, 2, fixed(d)), per_image);
    total = multiply_add(b, build_place(b, position, shape, spatial - d), column, total);
  }
  return total;
}
