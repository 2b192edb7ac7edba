/* Derivatives of products, convolution, attention, pooling and embedding, spelled so that they run
 * on the same tuned kernels as the forward pass. */
#include "differentiate/pullback.h"

static ValueId as_matrix(Builder *b, ValueId x) {
  Size columns = size_of(b, x, -1);
  return build_reshape(b, x, SHAPE(over(b, count_of(b, x), columns), columns));
}

/* One matrix serves every row of x, so its gradient is one product over all of them. It comes
 * first: an x that was computed again is then dead before its own gradient needs room. */
static void give_product(Pullback *p, bool is_transposed) {
  Builder *b = p->b;
  ValueId x = argument_tensor(b, 0), weight = argument_tensor(b, 1);
  if (rank_of(b, weight) != 2 || shape_is_empty(b, shape_of(b, x))) {
    pull_through(p);
    return;
  }
  ValueId g = as_matrix(b, p->seeds[0]);
  x = as_matrix(b, x);
  pullback_give(p, 1,
                is_transposed ? build_matmul(b, transposed(b, g), x)
                              : build_matmul(b, transposed(b, x), g));
  pullback_give(p, 2, p->seeds[0]);
  pullback_give_reshaped(p, 0, build_matmul(b, g, is_transposed ? weight : transposed(b, weight)));
}

void pull_linear(Pullback *p) { give_product(p, true); }

void pull_matmul(Pullback *p) { give_product(p, false); }

/* The weights are computed again, as two products. Heads that share keys are one taller matrix. */
void pull_attention(Builder *b, const Node *node, ValueId gradient, ValueId *gradients) {
  ValueId query = node->arguments[0].value, key = node->arguments[1].value;
  ValueId value = node->arguments[2].value;
  double factor = node->arguments[5].real;
  Shape scored = shape_with(b, shape_of(b, query), 3, size_of(b, key, 2));
  Size groups = size_of(b, key, 1);
  Size rows = times(b, over(b, scored.sizes[1], groups), scored.sizes[2]);
  Shape grouped = SHAPE(scored.sizes[0], groups, rows, scored.sizes[3]);
  ValueId queries = build_reshape(b, query, shape_with(b, grouped, 3, size_of(b, query, 3)));
  ValueId g = build_reshape(b, gradient, shape_with(b, grouped, 3, size_of(b, value, 3)));

  ValueId scores = build_reshape(b, build_matmul(b, queries, transposed(b, key)), scored);
  ValueId mask = node->arguments[3].kind == ARGUMENT_VALUE ? node->arguments[3].value : NO_VALUE;
  scores = rule_mask_scores(b, scale(b, scores, factor), mask, node->arguments[4].boolean);
  ValueId weights = build_reshape(b, rule_safe_softmax(b, scores, 3), grouped);

  ValueId by_weights = build_matmul(b, g, transposed(b, value));
  ValueId expected = sum(b, multiply(b, by_weights, weights), axis_bit(3));
  ValueId by_scores = multiply(b, weights, subtract(b, by_weights, expected));
  ValueId scaled = scale(b, by_scores, factor);
  gradients[0] = build_reshape(b, build_matmul(b, scaled, key), shape_of(b, query));
  gradients[1] = build_matmul(b, transposed(b, scaled), queries);
  gradients[2] = build_matmul(b, transposed(b, weights), g);
  gradients[3] = build_reshape(b, by_scores, scored);
}

/* [n, c, h, w] as [n * rows * columns, c], with each image at `corner` of a grid of zeros. */
static ValueId as_pixels(Builder *b, ValueId x, Shape grid, Shape corner) {
  x = build_permute(b, x, (const int[]){0, 2, 3, 1}, 4);
  x = build_pad(b, x, SHAPE(fixed(0), corner.sizes[0], corner.sizes[1], fixed(0)),
                shape_join(b, grid, SHAPE(size_of(b, x, 3))), argument_integer(0));
  return as_matrix(b, x);
}

/* The gradient of the weight of a plain convolution. Once the pixels of x and g lie in one grid,
 * whose rows and images share their padding, a tap is a constant offset between the two. So each
 * row of taps is one product, on views; or each tap, if that is wide enough, since those results
 * are a plain transposition away from the weight's layout. */
static ValueId correlate_pixels(Builder *b, ValueId x, ValueId g, Shape weight, Shape padding) {
  enum { WIDE_CHANNELS = 192 };
  Size channels = weight.sizes[1];
  Shape grid = SHAPE(size_of(b, x, 0), fixed(0), fixed(0));
  for (int d = 0; d < 2; d++) {
    Size padded = plus(b, size_of(b, x, 2 + d), padding.sizes[d]);
    grid.sizes[1 + d] = greatest(b, padded, size_of(b, g, 2 + d));
  }
  Size pixels = shape_count(b, grid);
  g = as_pixels(b, g, grid, SHAPE(fixed(0), fixed(0)));
  /* The last taps read beyond the last image, into one more. */
  x = flatten(b,
              as_pixels(b, x, shape_with(b, grid, 0, plus(b, grid.sizes[0], fixed(1))), padding));
  Size line = times(b, grid.sizes[2], channels);
  if (!below(b, channels, fixed(WIDE_CHANNELS))) {
    View each = {.shape = SHAPE(weight.sizes[2], weight.sizes[3], pixels, channels),
                 .steps = {{line, channels, channels, fixed(1)}}};
    return build_permute(b, build_matmul(b, transposed(b, g), build_view(b, x, &each)),
                         (const int[]){2, 3, 0, 1}, 4);
  }
  View taps = {.shape = SHAPE(weight.sizes[2], pixels, times(b, weight.sizes[3], channels)),
               .steps = {{line, channels, fixed(1)}}};
  ValueId sums = build_matmul(b, transposed(b, g), build_view(b, x, &taps));
  sums = unflatten(b, sums, 2, SHAPE(weight.sizes[3], channels));
  return build_permute(b, sums, (const int[]){1, 3, 0, 2}, 4);
}

static bool suits_pixels(Builder *b, ValueId x, ValueId weight) {
  enum { LEAST_CHANNELS = 16 };
  if (rank_of(b, weight) != 4 || !argument_is_number(b, b->variant, 1)) return false;
  Shape ones = shape_filled(2, fixed(1));
  return shape_equal(b, argument_spatial(b, 3, 2), ones) &&
         shape_equal(b, argument_spatial(b, 5, 2), ones) &&
         !below(b, size_of(b, x, 1), fixed(LEAST_CHANNELS)) &&
         !below(b, size_of(b, x, 2), size_of(b, weight, 2)) &&
         !below(b, size_of(b, x, 3), size_of(b, weight, 3));
}

void pull_convolution(Pullback *p) {
  Builder *b = p->b;
  ValueId operands[] = {widen(b, argument_tensor(b, 0)), widen(b, argument_tensor(b, 1))};
  ValueId g = pullback_seed(p);
  if (rank_of(b, g) < rank_of(b, operands[1])) {
    g = build_unsqueeze(b, g, 0);
    operands[0] = build_unsqueeze(b, operands[0], 0);
  }
  bool is_transposed = b->variant > 6 && argument_flag(b, 6);
  for (int position = 0; position < 2; position++) {
    if (!pullback_wants(p, position)) continue;
    if (position == 1 && !is_transposed && suits_pixels(b, operands[0], operands[1])) {
      pullback_give(
          p, 1,
          correlate_pixels(b, operands[0], g, shape_of(b, operands[1]), argument_spatial(b, 4, 2)));
      continue;
    }
    Argument mask[] = {argument_boolean(position == 0), argument_boolean(position == 1),
                       argument_boolean(false)};
    Argument arguments[] = {argument_value(g),
                            argument_value(operands[0]),
                            argument_value(operands[1]),
                            argument_none(),
                            *argument_at(b, 3),
                            *argument_at(b, 4),
                            *argument_at(b, 5),
                            argument_boolean(is_transposed),
                            argument_none(),
                            *argument_at(b, b->variant),
                            argument_list(mask, 3)};
    Type type = *build_type(b, operands[position]);
    pullback_give_reshaped(p, position,
                           pullback_borrow(p, lower_convolution_gradients, 0, arguments,
                                           COUNT_OF(arguments), &type, 1));
  }
  pullback_give_reshaped(p, 2, sum(b, g, all_axes(b, g) & ~axis_bit(1)));
}

/* The decomposition of a backward operator, whose arguments are the gradient and the first `count`
 * of the node's own. */
static void give_pooled(Pullback *p, ValueId (*rule)(Builder *), int count) {
  enum { MOST_ARGUMENTS = 9 };
  Builder *b = p->b;
  ValueId x = widen(b, argument_tensor(b, 0));
  Argument arguments[MOST_ARGUMENTS] = {argument_value(pullback_seed(p)), argument_value(x)};
  for (int i = 1; i < count; i++) arguments[i + 1] = *argument_at(b, i);
  Type type = *build_type(b, x);
  pullback_give(p, 0, pullback_borrow(p, rule, b->variant, arguments, count + 1, &type, 1));
}

void pull_max_pool(Pullback *p) { give_pooled(p, lower_max_pool_pullback, 6); }

void pull_average_pool(Pullback *p) { give_pooled(p, lower_average_pool_gradient, 7); }

void pull_adaptive_average_pool(Pullback *p) {
  Builder *b = p->b;
  Shape shape = result_shape(b, 0);
  if (is_one(b, shape_count(b, shape_part(b, shape, shape.rank - b->variant, shape.rank)))) {
    pull_through(p);
  } else {
    give_pooled(p, lower_adaptive_average_pool_gradient, 1);
  }
}

void pull_embedding(Pullback *p) {
  Builder *b = p->b;
  Type type = *argument_eager_type(b, 0);
  type.dtype = opmath(type.dtype);
  if (type.rank != 2) {
    decline(b);
    return;
  }
  Argument arguments[] = {argument_value(pullback_seed(p)), argument_value(argument_tensor(b, 1)),
                          argument_size(type.sizes[0]), *argument_at(b, 2), *argument_at(b, 3)};
  pullback_give(
      p, 0,
      pullback_borrow(p, lower_embedding_gradient, 0, arguments, COUNT_OF(arguments), &type, 1));
}
