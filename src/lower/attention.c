/* Scaled dot-product attention, and the fused fast paths of nn.MultiheadAttention and
 * nn.TransformerEncoderLayer. */
#include "lower/rules.h"

typedef struct Attention {
  ValueId query, key, value; /* [..., heads, length, width] */
  ValueId mask;              /* or NO_VALUE */
  bool is_causal;
  double scale;
} Attention;

/* Broadcasts x to `batch` and its own last three sizes, and makes the batch one dimension. */
static ValueId with_one_batch(Builder *b, ValueId x, Shape batch, Shape last) {
  x = build_broadcast(b, x, shape_join(b, batch, last));
  return build_reshape(b, x, shape_join(b, SHAPE(shape_count(b, batch)), last));
}

static Shape batch_of(Builder *b, ValueId x) {
  return shape_part(b, shape_of(b, x), 0, rank_of(b, x) > 3 ? rank_of(b, x) - 3 : 0);
}

ValueId rule_mask_scores(Builder *b, ValueId scores, ValueId mask, bool is_causal) {
  Shape shape = shape_of(b, scores);
  ValueId hidden = like(b, scores, -INFINITY);
  if (mask != NO_VALUE)
    scores = is_floating(b, mask) ? add(b, scores, mask) : choose(b, mask, scores, hidden);
  if (!is_causal) return scores;
  return choose(b, at_most(b, build_iota(b, shape, 3), build_iota(b, shape, 2)), scores, hidden);
}

/* The attention primitive as two products, for float64, which has no streaming kernel. The heads
 * that share their keys are one taller matrix. */
static ValueId attend_in_steps(Builder *b, Attention given, Shape shape) {
  Shape scored = shape_with(b, shape, 3, size_of(b, given.key, 2));
  Size groups = size_of(b, given.key, 1);
  Size rows = times(b, over(b, size_of(b, given.query, 1), groups), size_of(b, given.query, 2));
  Shape grouped = SHAPE(size_of(b, given.query, 0), groups, rows, size_of(b, given.query, 3));
  ValueId scores =
      build_matmul(b, build_reshape(b, given.query, grouped), transposed(b, given.key));
  grouped = shape_of(b, scores);
  scores = scale(b, build_reshape(b, scores, scored), given.scale);
  scores = rule_mask_scores(b, scores, given.mask, given.is_causal);
  ValueId weights = build_reshape(b, rule_safe_softmax(b, scores, 3), grouped);
  return build_reshape(b, build_matmul(b, weights, given.value), shape);
}

/* The result is [batch, heads, length, width], with the batch flattened. */
static ValueId attend(Builder *b, Attention given) {
  DType dtype = dtype_of(b, given.query);
  if (dtype != dtype_of(b, given.key) || dtype != dtype_of(b, given.value)) return decline(b);
  Shape batch = shape_broadcast(b, batch_of(b, given.query), batch_of(b, given.key));
  batch = shape_broadcast(b, batch, batch_of(b, given.value));
  Size groups = greatest(b, size_of(b, given.key, -3), size_of(b, given.value, -3));
  Size heads = greatest(b, size_of(b, given.query, -3), groups);
  Size rows = size_of(b, given.query, -2);
  Size columns = size_of(b, given.key, -2);
  Size depth = size_of(b, given.query, -1);
  Size width = size_of(b, given.value, -1);
  Shape shape = SHAPE(shape_count(b, batch), heads, rows, width);
  if (is_zero(b, columns)) return zeros(b, dtype, shape);
  if (is_zero(b, depth) || !divides(b, groups, heads)) return decline(b);

  given.query = with_one_batch(b, widen(b, given.query), batch, SHAPE(heads, rows, depth));
  given.key = with_one_batch(b, given.key, batch, SHAPE(groups, columns, depth));
  given.value = with_one_batch(b, given.value, batch, SHAPE(groups, columns, width));
  if (given.mask != NO_VALUE) {
    if (dtype_of(b, given.mask) != DTYPE_BOOL)
      given.mask = convert_like(b, given.mask, given.query);
    given.mask = with_one_batch(b, given.mask, batch, SHAPE(heads, rows, columns));
  }
  if (dtype == DTYPE_FLOAT64) return attend_in_steps(b, given, shape);
  Argument arguments[] = {argument_value(given.query),
                          argument_value(given.key),
                          argument_value(given.value),
                          given.mask == NO_VALUE ? argument_none() : argument_value(given.mask),
                          argument_boolean(given.is_causal),
                          argument_float(given.scale)};
  return build_node(b, OP_ATTENTION, arguments, COUNT_OF(arguments), opmath(dtype), shape);
}

static double usual_scale(Builder *b, ValueId query) {
  return 1 / sqrt((double)pinned(b, size_of(b, query, -1)));
}

/* `dropout` is the position of the dropout rate, which is_causal follows. */
static ValueId scaled_dot_product(Builder *b, int mask, int dropout) {
  if (!argument_is_number(b, dropout, 0)) return decline(b);
  Attention given = {argument_tensor(b, 0), argument_tensor(b, 1), argument_tensor(b, 2),
                     .is_causal = argument_flag(b, dropout + 1)};
  given.mask = argument_given(b, mask) ? argument_tensor(b, mask) : NO_VALUE;
  given.scale = argument_given(b, 6) ? argument_real(b, 6) : usual_scale(b, given.query);
  return result_reshape(b, 0, attend(b, given));
}

ValueId lower_attention(Builder *b) { return scaled_dot_product(b, 3, 4); }

ValueId lower_flash_attention(Builder *b) { return scaled_dot_product(b, 5, 3); }

/* The fast paths */

typedef struct Heads {
  ValueId inputs[3]; /* query, key and value: [batch, length, width] */
  Size count;
  int weights;   /* the position of the packed weight; its bias and the output's pair follow */
  int mask;      /* the position of the mask, which is nonzero where nothing may be attended to */
  int mask_kind; /* the position of its kind */
} Heads;

enum { MASK_OF_KEYS = 1 };

static ValueId linear_at(Builder *b, ValueId x, int position) {
  return result_round(
      b, rule_linear(b, x, argument_tensor(b, position), argument_tensor(b, position + 1)));
}

static Attention project_heads(Builder *b, const Heads *heads) {
  Size width = size_of(b, heads->inputs[0], -1);
  bool is_packed = heads->inputs[0] == heads->inputs[1] && heads->inputs[0] == heads->inputs[2];
  ValueId packed = is_packed ? linear_at(b, heads->inputs[0], heads->weights) : NO_VALUE;
  ValueId parts[3];
  for (int i = 0; i < 3; i++) {
    Size start = times(b, fixed(i), width);
    if (is_packed) {
      parts[i] = build_narrow(b, packed, 2, start, width);
    } else {
      ValueId weight = build_narrow(b, argument_tensor(b, heads->weights), 0, start, width);
      ValueId bias = build_narrow(b, argument_tensor(b, heads->weights + 1), 0, start, width);
      parts[i] = result_round(b, rule_linear(b, heads->inputs[i], weight, bias));
    }
    parts[i] = unflatten(b, parts[i], 2, SHAPE(heads->count, over(b, width, heads->count)));
    parts[i] = build_transpose(b, parts[i], 1, 2);
  }
  Attention given = {parts[0], parts[1], parts[2], NO_VALUE, false, usual_scale(b, parts[0])};
  if (!argument_given(b, heads->mask)) return given;
  given.mask = invert(b, argument_tensor_as(b, heads->mask, DTYPE_BOOL));
  if (rank_of(b, given.mask) == 2 && argument_is_number(b, heads->mask_kind, MASK_OF_KEYS))
    given.mask = build_unsqueeze(b, build_unsqueeze(b, given.mask, 1), 1);
  return given;
}

static ValueId attention_weights(Builder *b, Attention given) {
  ValueId scores = scale(b, build_matmul(b, given.query, transposed(b, given.key)), given.scale);
  if (given.mask != NO_VALUE) scores = choose(b, given.mask, scores, like(b, scores, -INFINITY));
  return result_round(b, rule_softmax(b, scores, 3));
}

/* Here a row with nothing to attend to is NaN. */
static ValueId attend_or_nan(Builder *b, Attention given) {
  ValueId mixed = attend(b, given);
  if (given.mask == NO_VALUE) return mixed;
  ValueId is_open = largest(b, given.mask, axis_bit(rank_of(b, given.mask) - 1));
  return choose(b, is_open, mixed, like(b, mixed, NAN));
}

static ValueId join_heads(Builder *b, const Heads *heads, ValueId mixed) {
  mixed = build_transpose(b, result_round(b, mixed), 1, 2);
  return linear_at(b, build_reshape(b, mixed, shape_of(b, heads->inputs[0])), heads->weights + 2);
}

ValueId lower_multi_head_attention(Builder *b) {
  Heads heads = {{argument_tensor(b, 0), argument_tensor(b, 1), argument_tensor(b, 2)},
                 argument_length(b, 4),
                 .weights = 5,
                 .mask = 9,
                 .mask_kind = 12};
  Attention given = project_heads(b, &heads);
  if (!result_is_used(b, 1)) return join_heads(b, &heads, attend_or_nan(b, given));
  ValueId weights = attention_weights(b, given);
  result_give_reshaped(b, 1, argument_flag(b, 11) ? build_mean(b, weights, axis_bit(1)) : weights);
  return join_heads(b, &heads, build_matmul(b, weights, given.value));
}

static ValueId encoder_norm(Builder *b, ValueId x, int position) {
  return result_round(b, rule_layer_norm(b, x, axis_bit(2), argument_tensor(b, position),
                                         argument_tensor(b, position + 1), argument_real(b, 9)));
}

static ValueId encoder_attention(Builder *b, ValueId x) {
  Heads heads = {{x, x, x}, argument_length(b, 2), .weights = 3, .mask = 18, .mask_kind = 19};
  return join_heads(b, &heads, attend_or_nan(b, project_heads(b, &heads)));
}

static ValueId encoder_feed_forward(Builder *b, ValueId x) {
  x = linear_at(b, x, 14);
  return linear_at(b, result_round(b, argument_flag(b, 7) ? rule_gelu(b, x) : rectify(b, x)), 16);
}

/* `norm` is the position of the weight of the block's layer norm. */
static ValueId encoder_block(Builder *b, ValueId x, ValueId (*body)(Builder *, ValueId), int norm) {
  bool norms_first = argument_flag(b, 8);
  x = result_round(b, add(b, body(b, norms_first ? encoder_norm(b, x, norm) : x), x));
  return norms_first ? x : encoder_norm(b, x, norm);
}

ValueId lower_encoder_layer(Builder *b) {
  ValueId x = encoder_block(b, argument_tensor(b, 0), encoder_attention, 10);
  return encoder_block(b, x, encoder_feed_forward, 12);
}
