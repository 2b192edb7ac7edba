/* Pooling. The variant of every rule is the number of spatial dimensions, which are the last. */
#include "lower/rules.h"

typedef struct Pooling {
  Shape input, places; /* the spatial sizes before and after */
  Shape window, stride, padding, dilation;
} Pooling;

static Shape spatial_part(Builder *b, Shape shape) {
  return shape_part(b, shape, shape.rank - b->variant, shape.rank);
}

static Pooling pooling_between(Builder *b, Shape input, Shape output) {
  Shape ones = shape_filled(b->variant, fixed(1));
  return (Pooling){spatial_part(b, input),
                   spatial_part(b, output),
                   ones,
                   ones,
                   shape_filled(b->variant, fixed(0)),
                   ones};
}

/* `first` is the position of the window; the stride and the padding follow. */
static Pooling pooling_from_arguments(Builder *b, Shape input, Shape output, int first) {
  Pooling how = pooling_between(b, input, output);
  bool has_stride = argument_shape(b, first + 1).rank > 0;
  how.window = argument_spatial(b, first, b->variant);
  how.stride = has_stride ? argument_spatial(b, first + 1, b->variant) : how.window;
  how.padding = argument_spatial(b, first + 2, b->variant);
  return how;
}

static ValueId pool(Builder *b, ValueId x, const Pooling *how, const char *combine) {
  Shape planes = SHAPE(size_of(b, x, -b->variant - 2), size_of(b, x, -b->variant - 1));
  Argument items[4][MAX_RANK];
  Argument arguments[] = {argument_value(build_reshape(b, x, shape_join(b, planes, how->input))),
                          build_list(how->window, items[0]),
                          build_list(how->stride, items[1]),
                          build_list(how->padding, items[2]),
                          build_list(how->dilation, items[3]),
                          argument_string(combine)};
  Shape shape = shape_join(b, planes, how->places);
  return result_reshape(
      b, 0, build_node(b, OP_POOL, arguments, COUNT_OF(arguments), dtype_of(b, x), shape));
}

/* The place in its plane of the first maximum of each window, or of the last NaN. `windows` has
 * the dimensions of the result and then those of the window; `places` broadcasts to it, and is
 * negative outside the input. */
static ValueId place_of_maximum(Builder *b, ValueId windows, ValueId places, ValueId peak) {
  int rank = rank_of(b, windows);
  Axes axes = axes_between(rank - b->variant, rank);
  ValueId is_peak = equal(b, windows, build_place(b, peak, shape_of(b, windows), 0));
  ValueId found = both(b, is_peak, invert(b, is_negative(b, places)));
  ValueId nowhere = number_like(b, places, build_highest(DTYPE_INT64));
  ValueId first = smallest(b, choose(b, found, places, nowhere), axes);
  ValueId last_nan = largest(b, choose(b, is_nan(b, windows), places, like(b, places, -1)), axes);
  return choose(b, is_negative(b, last_nan), first, last_nan);
}

static ValueId plane_places(Builder *b, const Pooling *how) {
  return build_reshape(b, count_up(b, shape_count(b, how->input)), how->input);
}

static ValueId sliding_windows(Builder *b, ValueId x, const Pooling *how, Argument outside) {
  Shape leading = shape_part(b, shape_of(b, x), 0, rank_of(b, x) - b->variant);
  Shape padded = how->input;
  for (int d = 0; d < padded.rank; d++) {
    Size last_start = times(b, minus(b, how->places.sizes[d], fixed(1)), how->stride.sizes[d]);
    Size last_tap = times(b, minus(b, how->window.sizes[d], fixed(1)), how->dilation.sizes[d]);
    padded.sizes[d] = plus(b, plus(b, last_start, last_tap), fixed(1));
  }
  padded = shape_join(b, leading, padded);
  x = build_pad(b, x, shape_join(b, shape_filled(leading.rank, fixed(0)), how->padding), padded,
                outside);
  View view = rule_windows(b, padded, how->places, how->window, how->stride, how->dilation);
  return build_view(b, x, &view);
}

static ValueId sliding_maximum(Builder *b, ValueId x, const Pooling *how) {
  ValueId peak = convert_like(b, pool(b, widen(b, x), how, "maximum"), x);
  if (!result_is_used(b, 1)) return peak;
  ValueId windows = sliding_windows(b, x, how, build_lowest(dtype_of(b, x)));
  ValueId places = sliding_windows(b, plane_places(b, how), how, argument_integer(-1));
  ValueId place = place_of_maximum(b, windows, places, peak);
  build_require(b, less(b, place, size_like(b, place, shape_count(b, how->input))),
                "a window lies wholly in the padding");
  result_give_reshaped(b, 1, place);
  return peak;
}

ValueId lower_max_pool(Builder *b) {
  ValueId x = argument_operand(b, 0);
  Pooling how = pooling_from_arguments(b, shape_of(b, x), result_shape(b, 0), 1);
  how.dilation = argument_spatial(b, 4, b->variant);
  return sliding_maximum(b, x, &how);
}

/* Shapes a vector along spatial dimension `d` to broadcast against a result. */
static ValueId along(Builder *b, ValueId vector, int d) {
  Shape ones = shape_filled(b->variant - 1 - d, fixed(1));
  return build_reshape(b, vector, shape_join(b, shape_of(b, vector), ones));
}

/* How many elements each window counts: none that overhangs the padding. */
static ValueId window_counts(Builder *b, const Pooling *how, bool counts_padding) {
  ValueId product = build_fill(b, DTYPE_INT64, SCALAR_SHAPE, argument_integer(1));
  for (int d = 0; d < b->variant; d++) {
    Size padding = how->padding.sizes[d];
    Size low = counts_padding ? fixed(0) : padding;
    Size high = minus(b, plus(b, how->input.sizes[d], times(b, fixed(2), padding)), low);
    Size last_start = times(b, minus(b, how->places.sizes[d], fixed(1)), how->stride.sizes[d]);
    if (is_zero(b, low) && !below(b, high, plus(b, last_start, how->window.sizes[d]))) {
      product = multiply(b, product, size_like(b, product, how->window.sizes[d]));
      continue;
    }
    ValueId start = count_up(b, how->places.sizes[d]);
    start = multiply(b, start, size_like(b, start, how->stride.sizes[d]));
    ValueId end = add(b, start, size_like(b, start, how->window.sizes[d]));
    ValueId count = subtract(b, minimum(b, end, size_like(b, end, high)),
                             maximum(b, start, size_like(b, start, low)));
    product = multiply(b, product, along(b, count, d));
  }
  return product;
}

static ValueId average(Builder *b, ValueId total, ValueId count) {
  Op op = is_floating(b, total) ? OP_DIVIDE : OP_QUOTIENT;
  return binary(b, op, total, convert_like(b, count, total));
}

/* `first` is the position of count_include_pad, which a fixed divisor follows. */
static ValueId divisors(Builder *b, const Pooling *how, int first) {
  if (argument_given(b, first + 1)) return argument_tensor(b, first + 1);
  return window_counts(b, how, argument_flag(b, first));
}

ValueId lower_average_pool(Builder *b) {
  ValueId x = argument_operand(b, 0);
  Pooling how = pooling_from_arguments(b, shape_of(b, x), result_shape(b, 0), 1);
  return average(b, pool(b, x, &how, "add"), divisors(b, &how, 5));
}

/* Adaptive pooling */

/* If every size divides, the windows are those of an ordinary pooling. */
static bool find_even_windows(Builder *b, Pooling *how) {
  for (int d = 0; d < how->input.rank; d++) {
    if (!divides(b, how->places.sizes[d], how->input.sizes[d])) return false;
    how->window.sizes[d] = over(b, how->input.sizes[d], how->places.sizes[d]);
  }
  how->stride = how->window;
  return true;
}

/* The windows along one dimension, from floor(i * input / places) to ceil((i + 1) * ...). */
typedef struct Spans {
  ValueId lengths;   /* [places] */
  ValueId positions; /* [places, longest]: a short window repeats its last position */
  ValueId is_inside; /* [places, longest] */
} Spans;

static Spans adaptive_spans(Builder *b, Size input, Size places) {
  ValueId scaled = count_up(b, places);
  ValueId divisor = size_like(b, scaled, places);
  scaled = multiply(b, scaled, size_like(b, scaled, input));
  ValueId first = binary(b, OP_QUOTIENT, scaled, divisor);
  ValueId last = binary(b, OP_QUOTIENT,
                        add(b, scaled, size_like(b, scaled, minus(b, input, fixed(1)))), divisor);
  Size longest = plus(b, over_rounded_up(b, input, places), fixed(1));
  ValueId positions = add(b, build_unsqueeze(b, first, 1), count_up(b, longest));
  ValueId limit = build_unsqueeze(b, last, 1);
  return (Spans){shift(b, subtract(b, last, first), 1), minimum(b, positions, limit),
                 at_most(b, positions, limit)};
}

ValueId lower_adaptive_average_pool(Builder *b) {
  ValueId x = argument_operand(b, 0);
  Pooling how = pooling_between(b, shape_of(b, x), result_shape(b, 0));
  int first = rank_of(b, x) - b->variant;
  if (!is_floating(b, x)) return decline(b);
  if (is_one(b, shape_count(b, how.places)))
    return build_mean(b, x, axes_between(first, rank_of(b, x)));
  if (b->variant == 3 && result_drifts_in_eager(b)) return decline(b);
  if (find_even_windows(b, &how))
    return average(b, pool(b, x, &how, "add"), window_counts(b, &how, true));
  for (int d = 0; d < b->variant; d++) {
    Spans spans = adaptive_spans(b, how.input.sizes[d], how.places.sizes[d]);
    ValueId windows = build_take(b, x, first + d, spans.positions);
    windows = keep_where(b, along(b, spans.is_inside, d), windows);
    ValueId total =
        build_select(b, sum(b, windows, axis_bit(first + d + 1)), first + d + 1, fixed(0));
    x = average(b, total, along(b, spans.lengths, d));
  }
  return x;
}

static ValueId adaptive_windows(Builder *b, ValueId x, const Pooling *how) {
  int first = rank_of(b, x) - b->variant;
  for (int d = 0; d < b->variant; d++) {
    Spans spans = adaptive_spans(b, how->input.sizes[d], how->places.sizes[d]);
    x = build_take(b, x, first + d, spans.positions);
    x = build_move_axis(b, x, first + d + 1, rank_of(b, x) - 1);
  }
  return x;
}

ValueId lower_adaptive_max_pool(Builder *b) {
  ValueId x = argument_operand(b, 0);
  Pooling how = pooling_between(b, shape_of(b, x), result_shape(b, 0));
  if (find_even_windows(b, &how)) return sliding_maximum(b, x, &how);
  ValueId windows = adaptive_windows(b, x, &how);
  Axes axes = axes_between(rank_of(b, x), rank_of(b, windows));
  ValueId peak = result_reshape(b, 0, largest(b, windows, axes));
  if (!result_is_used(b, 1)) return peak;
  ValueId places = adaptive_windows(b, plane_places(b, &how), &how);
  result_give_reshaped(b, 1, place_of_maximum(b, windows, places, peak));
  return peak;
}

/* From the pooled tensor back to the input */

/* A result of zeros, with each of `values` put at its place in its own plane. The leading
 * dimensions of `values` are the result's, and `places` broadcasts to it. */
static ValueId spread_in_planes(Builder *b, ValueId values, ValueId places, const char *combine) {
  Shape shape = result_shape(b, 0);
  Size planes = shape_count(b, shape_part(b, shape, 0, shape.rank - b->variant));
  Shape given = SHAPE(planes, over(b, count_of(b, values), planes));
  ValueId blank =
      zeros(b, dtype_of(b, values), SHAPE(planes, shape_count(b, spatial_part(b, shape))));
  places = build_reshape(b, build_broadcast(b, places, shape_of(b, values)), given);
  values = build_reshape(b, values, given);
  return result_reshape(b, 0, build_scatter_along(b, blank, 1, places, values, combine));
}

ValueId lower_max_unpool(Builder *b) {
  return spread_in_planes(b, argument_tensor(b, 0), argument_tensor(b, 1), "set");
}

ValueId lower_max_pool_gradient(Builder *b) {
  return spread_in_planes(b, argument_operand(b, 0), argument_tensor(b, 7), "add");
}

/* Gives each window's share to all of its `places` that are not negative. */
static ValueId spread_over_windows(Builder *b, ValueId shares, ValueId places) {
  Shape shape = shape_join(b, shape_of(b, shares), spatial_part(b, shape_of(b, places)));
  ValueId values = zero_where(b, is_negative(b, places), build_place(b, shares, shape, 0));
  return spread_in_planes(b, values, rectify(b, places), "add");
}

ValueId lower_average_pool_gradient(Builder *b) {
  ValueId gradient = argument_operand(b, 0);
  Pooling how = pooling_from_arguments(b, result_shape(b, 0), shape_of(b, gradient), 2);
  ValueId places = sliding_windows(b, plane_places(b, &how), &how, argument_integer(-1));
  return spread_over_windows(b, average(b, gradient, divisors(b, &how, 6)), places);
}

ValueId lower_adaptive_average_pool_gradient(Builder *b) {
  ValueId shares = argument_operand(b, 0);
  Pooling how = pooling_between(b, result_shape(b, 0), shape_of(b, shares));
  ValueId places = adaptive_windows(b, plane_places(b, &how), &how);
  for (int d = 0; d < b->variant; d++) {
    Spans spans = adaptive_spans(b, how.input.sizes[d], how.places.sizes[d]);
    shares = average(b, shares, along(b, spans.lengths, d));
    Shape shape = shape_with(b, shape_filled(rank_of(b, places), fixed(1)), d, how.places.sizes[d]);
    shape = shape_with(b, shape, b->variant + d, size_of(b, spans.is_inside, 1));
    places = choose(b, build_reshape(b, spans.is_inside, shape), places, like(b, places, -1));
  }
  return spread_over_windows(b, shares, places);
}

/* ---- The gradient of a maximum over small windows, without indices or a scatter ---- */

/* A place in a window is told by one float, whose digits in this base are its coordinates. They
 * run from a stride before the window to a stride after it. */
enum { MOST_UNROLLED_TAPS = 27, PLACE_BASE = 128, LONGEST_STRIDE = 32 };

static double digit_weight(int d) { return pow(PLACE_BASE, d); }

/* Steps through the box [0, limits), with the last coordinate fastest. */
static bool next_place(int64_t *place, const int64_t *limits, int rank) {
  for (int d = rank - 1; d >= 0; d--) {
    if (++place[d] < limits[d]) return true;
    place[d] = 0;
  }
  return false;
}

/* The place in each window of its first maximum, or of its last NaN. */
static ValueId winning_places(Builder *b, ValueId x, const Pooling *how) {
  ValueId windows = sliding_windows(b, x, how, build_lowest(dtype_of(b, x)));
  int rank = rank_of(b, x);
  Shape shape = shape_part(b, shape_of(b, windows), 0, rank);
  ValueId best = build_fill(b, dtype_of(b, x), shape, build_lowest(dtype_of(b, x)));
  ValueId winner = zeros(b, dtype_of(b, x), SCALAR_SHAPE);
  int64_t tap[MAX_RANK] = {0}, taps[MAX_RANK] = {0};
  for (int d = 0; d < b->variant; d++) {
    taps[d] = how->window.sizes[d].hint;
    ValueId start = count_up(b, how->places.sizes[d]);
    start = multiply(b, start, size_like(b, start, how->stride.sizes[d]));
    ValueId first = rectify(b, subtract(b, size_like(b, start, how->padding.sizes[d]), start));
    winner = add(b, winner, along(b, scale(b, convert_like(b, first, x), digit_weight(d)), d));
  }
  do {
    ValueId value = windows;
    double place = 0;
    for (int d = 0; d < b->variant; d++) {
      value = build_select(b, value, rank, fixed(tap[d]));
      place += (double)tap[d] * digit_weight(d);
    }
    ValueId wins = either(b, less(b, best, value), is_nan(b, value));
    winner = choose(b, wins, like(b, value, place), winner);
    best = choose(b, wins, value, best);
  } while (next_place(tap, taps, b->variant));
  return winner;
}

/* The input is cut into cells of one stride. Each cell meets the same few windows around it, and an
 * element takes the gradient of each of those that it wins. */
static ValueId gather_from_windows(Builder *b, ValueId gradient, ValueId winner,
                                   const Pooling *how) {
  int leading = rank_of(b, gradient) - b->variant;
  Shape cells = shape_of(b, gradient), narrow = shape_part(b, cells, 0, leading), whole = cells;
  int64_t nearest[MAX_RANK] = {0}, counts[MAX_RANK] = {0}, turn[MAX_RANK] = {0};
  ValueId within = zeros(b, dtype_of(b, winner), SCALAR_SHAPE);
  for (int d = 0; d < b->variant; d++) {
    int64_t stride = how->stride.sizes[d].hint, padding = how->padding.sizes[d].hint;
    nearest[d] = -((padding + stride - 1) / stride);
    counts[d] = (how->window.sizes[d].hint - 1 - padding) / stride - nearest[d] + 1;
    Size count = over_rounded_up(b, how->input.sizes[d], fixed(stride));
    cells.sizes[leading + d] = count;
    whole.sizes[leading + d] = times(b, count, fixed(stride));
    narrow = shape_join(b, narrow, SHAPE(count, fixed(1)));
    Shape phases = shape_with(b, shape_filled(2 * b->variant, fixed(1)), 2 * d + 1, fixed(stride));
    ValueId phase = convert_like(b, build_iota(b, phases, 2 * d + 1), winner);
    within = add(b, within, scale(b, phase, digit_weight(d)));
  }
  ValueId total = zeros(b, dtype_of(b, gradient), SCALAR_SHAPE);
  do {
    Shape before = shape_filled(cells.rank, fixed(0));
    double corner = 0;
    for (int d = 0; d < b->variant; d++) {
      int64_t distance = nearest[d] + turn[d];
      before.sizes[leading + d] = fixed(distance);
      corner += (double)(distance * how->stride.sizes[d].hint + how->padding.sizes[d].hint) *
                digit_weight(d);
    }
    ValueId shares =
        build_reshape(b, build_pad(b, gradient, before, cells, argument_integer(0)), narrow);
    ValueId winners =
        build_reshape(b, build_pad(b, winner, before, cells, argument_integer(0)), narrow);
    ValueId wins = equal(b, winners, shift(b, within, corner));
    total = add(b, total, keep_where(b, wins, build_broadcast(b, shares, shape_of(b, wins))));
  } while (next_place(turn, counts, b->variant));
  return build_pad(b, build_reshape(b, total, whole), shape_filled(whole.rank, fixed(0)),
                   result_shape(b, 0), argument_integer(0));
}

static bool has_small_windows(Builder *b, const Pooling *how, int rank) {
  int64_t taps = 1;
  for (int d = 0; d < b->variant; d++) {
    Size window = how->window.sizes[d], stride = how->stride.sizes[d];
    if (!size_is_constant(window) || !size_is_constant(stride) ||
        !size_is_constant(how->padding.sizes[d]) || !is_one(b, how->dilation.sizes[d]) ||
        stride.hint > LONGEST_STRIDE || window.hint > MOST_UNROLLED_TAPS)
      return false;
    taps *= window.hint;
  }
  return taps <= MOST_UNROLLED_TAPS && rank + b->variant <= MAX_RANK;
}

ValueId lower_max_pool_pullback(Builder *b) {
  ValueId gradient = argument_operand(b, 0), x = argument_operand(b, 1);
  Pooling how = pooling_from_arguments(b, result_shape(b, 0), shape_of(b, gradient), 2);
  how.dilation = argument_spatial(b, 5, b->variant);
  if (has_small_windows(b, &how, rank_of(b, x)))
    return gather_from_windows(b, gradient, winning_places(b, x, &how), &how);
  ValueId windows = sliding_windows(b, x, &how, build_lowest(dtype_of(b, x)));
  ValueId places = sliding_windows(b, plane_places(b, &how), &how, argument_integer(-1));
  Axes taps = axes_between(rank_of(b, x), rank_of(b, windows));
  ValueId peak = build_reshape(b, largest(b, windows, taps), shape_of(b, gradient));
  ValueId place = place_of_maximum(b, windows, places, peak);
  build_require(b, less(b, place, size_like(b, place, shape_count(b, how.input))),
                "a window lies wholly in the padding");
  return spread_in_planes(b, gradient, build_reshape(b, place, shape_of(b, gradient)), "add");
}
