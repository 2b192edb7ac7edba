/* Rules for the sizes of pointwise operators, reductions, products and windows. */
#include <math.h>

#include "ir/infer/rules.h"

static const Size ONE = {1, 0};

/* For a size at whose 0 eager raises. */
static Size positive(Inference *in, Size size) {
  if (size.hint > 0) infer_less(in, size_constant(0), size);
  return size;
}

static Dimensions pointwise(Inference *in) {
  Dimensions common = {0};
  for (int i = 0; i < in->call->argument_count; i++) {
    if (given_at(in, i)->kind != ARGUMENT_VALUE) continue;
    common = dimensions_broadcast(in, common, operand_at(in, i));
  }
  return common;
}

static Dimensions as_first_operand(Inference *in) { return operand_at(in, 0); }

static Dimensions with_axis_halved(Inference *in) {
  Dimensions x = operand_at(in, 0);
  Size *size = &x.sizes[axis_at(in, 1, x.rank)];
  Size half = quotient_of(in, *size, size_constant(2));
  infer_equal(in, sum_of(in, half, half), *size);
  *size = half;
  return x;
}

/* ---- Reductions ---- */

/* The variant is the position of the dimensions. The real rank tells whether they are kept. */
static Dimensions reduce_with(Inference *in, bool has_identity) {
  Dimensions x = operand_at(in, 0), result = {0};
  const Argument *axes = given_at(in, in->variant);
  if (axes->kind == ARGUMENT_VALUE) return pointwise(in); /* max(a, b) */
  for (int d = 0; d < x.rank; d++) {
    bool is_reduced = axes->kind == ARGUMENT_INTEGER ? given_axis(in, axes, x.rank) == d
                                                     : axes->kind != ARGUMENT_LIST || !axes->count;
    for (uint32_t i = 0; axes->kind == ARGUMENT_LIST && i < axes->count; i++) {
      is_reduced |= given_axis(in, &axes->items[i], x.rank) == d;
    }
    if (is_reduced && !has_identity) positive(in, x.sizes[d]);
    if (!is_reduced || real_rank(in) == x.rank)
      result.sizes[result.rank++] = is_reduced ? ONE : x.sizes[d];
  }
  return result;
}

static Dimensions reduce(Inference *in) { return reduce_with(in, true); }
static Dimensions choose_element(Inference *in) { return reduce_with(in, false); }

static Dimensions top(Inference *in) {
  Dimensions x = operand_at(in, 0);
  Size *size = &x.sizes[axis_at(in, 2, x.rank)];
  Size count = given_size(in, given_at(in, 1));
  if (x.rank > 0) infer_less(in, *size, count);
  *size = count;
  return x;
}

static Dimensions search_sorted(Inference *in) {
  return given_at(in, 1)->kind == ARGUMENT_VALUE ? operand_at(in, 1) : (Dimensions){0};
}

/* The statistics keep the normalised dimensions, with size 1. */
static Dimensions layer_norm(Inference *in) {
  Dimensions x = operand_at(in, 0), normalised = given_list(in, 1);
  for (int d = 0, first = x.rank - normalised.rank; first >= 0 && d < normalised.rank; d++) {
    infer_equal(in, x.sizes[first + d], normalised.sizes[d]);
    if (in->index > 0) x.sizes[first + d] = ONE;
  }
  return x;
}

static Dimensions group_norm(Inference *in) {
  if (in->index == 0) return operand_at(in, 0);
  return (Dimensions){2, {given_size(in, given_at(in, 3)), given_size(in, given_at(in, 6))}};
}

static Dimensions batch_norm(Inference *in) {
  Dimensions x = operand_at(in, 0);
  for (int i = 1; i <= 4; i++) {
    if (given_at(in, i)->kind != ARGUMENT_VALUE) continue;
    infer_equal(in, x.sizes[1], dimensions_count(in, operand_at(in, i)));
  }
  const Dimensions *real = &in->real[in->index];
  bool is_left_empty = real->rank == 1 && real->sizes[0].hint == 0;
  return in->index == 0 ? x : is_left_empty ? *real : dimensions_of(x.sizes[1]);
}

/* One row for each bag. Only gradients read the other results, whose sizes depend on the mode. */
static Dimensions embedding_bag(Inference *in) {
  Size bags = difference_of(in, operand_at(in, 2).sizes[0], size_constant(flag_at(in, 7)));
  if (in->index == 0) return (Dimensions){2, {bags, operand_at(in, 0).sizes[1]}};
  Dimensions result = in->real[in->index];
  Size rows = in->index == 1 ? operand_at(in, 1).sizes[0] : bags;
  if (result.rank > 0 && result.sizes[0].hint == rows.hint) result.sizes[0] = rows;
  return result;
}

/* Whether the losses are reduced shows in the real rank. */
static Dimensions loss_by_element(Inference *in) {
  Dimensions common = pointwise(in);
  return real_rank(in) > 0 ? common : (Dimensions){0};
}

static Dimensions loss_by_class(Inference *in) {
  Dimensions scores = operand_at(in, 0), targets = operand_at(in, 1);
  if (scores.rank < 2 || targets.rank != scores.rank - 1) return infer_decline(in);
  for (int d = 0; d < targets.rank; d++)
    infer_equal(in, scores.sizes[d + (d > 0)], targets.sizes[d]);
  if (given_at(in, 2)->kind == ARGUMENT_VALUE)
    infer_equal(in, scores.sizes[1], operand_at(in, 2).sizes[0]);
  return real_rank(in) > 0 ? targets : (Dimensions){0};
}

/* ---- Products ---- */

static Dimensions distances(Inference *in) {
  Dimensions a = operand_at(in, 0), b = operand_at(in, 1);
  infer_equal(in, dimensions_from_end(in, a, 1), dimensions_from_end(in, b, 1));
  Dimensions batch = dimensions_broadcast(in, dimensions_part(in, a, 0, a.rank - 2),
                                          dimensions_part(in, b, 0, b.rank - 2));
  return dimensions_join(
      in, batch, (Dimensions){2, {dimensions_from_end(in, a, 2), dimensions_from_end(in, b, 2)}});
}

/* The results are the sequence, then each state. A packed sequence has its states later. */
static Dimensions recurrent(Inference *in) {
  const Argument *states = given_at(in, 1);
  if (given_at(in, 2)->kind != ARGUMENT_LIST || given_at(in, 3)->kind != ARGUMENT_BOOLEAN) {
    return infer_decline(in);
  }
  int state = in->index > 0 ? in->index - 1 : 0;
  Dimensions x = operand_at(in, 0);
  Dimensions hidden =
      given_tensor(in, states->kind == ARGUMENT_LIST ? &states->items[state] : states);
  infer_equal(in, x.sizes[flag_at(in, 8) ? 0 : 1], hidden.sizes[1]);
  x.sizes[2] = product_of(in, hidden.sizes[2], size_constant(1 + flag_at(in, 7)));
  return in->index == 0 ? x : hidden;
}

/* The variant is the position of the first factor. */
static Dimensions matmul(Inference *in) {
  Dimensions a = operand_at(in, in->variant), b = operand_at(in, in->variant + 1);
  int a_inner = a.rank > 1 ? 2 : 1, b_inner = b.rank > 1 ? 2 : 1;
  infer_equal(in, dimensions_from_end(in, a, 1), dimensions_from_end(in, b, b_inner));
  Dimensions result = dimensions_broadcast(in, dimensions_part(in, a, 0, a.rank - a_inner),
                                           dimensions_part(in, b, 0, b.rank - b_inner));
  if (a.rank > 1) result = dimensions_join(in, result, dimensions_of(a.sizes[a.rank - 2]));
  if (b.rank > 1) result = dimensions_join(in, result, dimensions_of(b.sizes[b.rank - 1]));
  return in->variant ? dimensions_broadcast(in, result, operand_at(in, 0)) : result;
}

static Dimensions linear(Inference *in) {
  Dimensions x = operand_at(in, 0), weight = operand_at(in, 1);
  infer_equal(in, dimensions_from_end(in, x, 1), dimensions_from_end(in, weight, 1));
  return dimensions_splice(in, x, x.rank - 1, x.rank,
                           dimensions_part(in, weight, 0, weight.rank - 1));
}

/* The variant is the position of the mask. Grouped heads do not broadcast, so the heads of the keys
 * are compared only where they are the queries' in the example. */
static Dimensions attention(Inference *in) {
  Dimensions q = operand_at(in, 0), k = operand_at(in, 1), v = operand_at(in, 2);
  Size keys = dimensions_from_end(in, k, 2);
  infer_equal(in, keys, dimensions_from_end(in, v, 2));
  Dimensions rows = dimensions_part(in, q, 0, q.rank - 1);
  for (int d = 0; k.rank == q.rank && d < q.rank - 2; d++) {
    if (k.sizes[d].hint == q.sizes[d].hint) infer_equal(in, k.sizes[d], q.sizes[d]);
  }
  if (given_at(in, in->variant)->kind == ARGUMENT_VALUE) {
    dimensions_broadcast(in, dimensions_join(in, rows, dimensions_of(keys)),
                         operand_at(in, in->variant));
  }
  return in->index > 0 ? rows
                       : dimensions_join(in, rows, dimensions_of(dimensions_from_end(in, v, 1)));
}

/* ---- Windows ---- */

/* One item stands for all, and none for `otherwise`. */
static Size spatial(Inference *in, int position, int d, Size otherwise) {
  Dimensions list = given_list(in, position);
  return list.rank == 0 ? otherwise : list.sizes[list.rank == 1 ? 0 : d];
}

typedef struct Window {
  Size length, stride, padding, dilation;
} Window;

static Size reach_of(Inference *in, Window window) {
  return sum_of(in, product_of(in, window.dilation, difference_of(in, window.length, ONE)), ONE);
}

/* Rounding up adds no window that begins in the padding after the end. */
static Size count_windows(Inference *in, Size size, Window window, bool rounds_up) {
  Size before_end = sum_of(in, positive(in, size), window.padding);
  Size room = difference_of(in, sum_of(in, before_end, window.padding), reach_of(in, window));
  if (!rounds_up) {
    positive(in, sum_of(in, room, ONE));
    return sum_of(in, quotient_of(in, room, window.stride), ONE);
  }
  positive(in, sum_of(in, room, window.stride));
  return least_of(in, sum_of(in, quotient_rounded_up(in, room, window.stride), ONE),
                  quotient_rounded_up(in, before_end, window.stride));
}

/* The variant tells whether the operator has the arguments of a transposed one. */
static Dimensions convolution(Inference *in) {
  Dimensions x = operand_at(in, 0), weight = operand_at(in, 1);
  int count = weight.rank - 2, first = x.rank - count;
  if (count < 1 || first < 1) return infer_decline(in);
  bool is_transposed = in->variant && flag_at(in, 6);
  Size groups = given_size(in, given_at(in, in->variant ? 8 : 6));
  Size channels[] = {weight.sizes[0], product_of(in, weight.sizes[1], groups)};
  infer_equal(in, x.sizes[first - 1], channels[!is_transposed]);
  x.sizes[first - 1] = channels[is_transposed];
  for (int d = 0; d < count; d++) {
    Window window = {weight.sizes[2 + d], spatial(in, 3, d, ONE), spatial(in, 4, d, ONE),
                     spatial(in, 5, d, ONE)};
    Size *size = &x.sizes[first + d];
    if (is_transposed) {
      Size spread = product_of(in, difference_of(in, *size, ONE), window.stride);
      Size whole = sum_of(in, sum_of(in, spread, reach_of(in, window)), spatial(in, 7, d, ONE));
      *size = difference_of(in, whole, sum_of(in, window.padding, window.padding));
    } else {
      *size = count_windows(in, *size, window, false);
    }
  }
  return x;
}

/* The variant is the number of spatial dimensions, here and below. */
static Dimensions pool(Inference *in) {
  Dimensions x = operand_at(in, 0);
  bool dilates = given_at(in, 4)->kind == ARGUMENT_LIST;
  for (int d = 0; d < in->variant && in->variant <= x.rank; d++) {
    Size length = spatial(in, 1, d, ONE);
    Window window = {length, spatial(in, 2, d, length), spatial(in, 3, d, size_constant(0)),
                     dilates ? spatial(in, 4, d, ONE) : ONE};
    Size *size = &x.sizes[x.rank - in->variant + d];
    *size = count_windows(in, *size, window, flag_at(in, dilates ? 5 : 4));
  }
  return x;
}

static Dimensions image_to_columns(Inference *in) {
  Dimensions x = operand_at(in, 0);
  Size rows = dimensions_from_end(in, x, 3), columns = ONE;
  for (int d = 0; d < 2; d++) {
    Window window = {spatial(in, 1, d, ONE), spatial(in, 4, d, ONE), spatial(in, 3, d, ONE),
                     spatial(in, 2, d, ONE)};
    rows = product_of(in, rows, window.length);
    columns = product_of(in, columns,
                         count_windows(in, dimensions_from_end(in, x, 2 - d), window, false));
  }
  return dimensions_splice(in, x, x.rank - 3, x.rank, (Dimensions){2, {rows, columns}});
}

static Dimensions grid_sample(Inference *in) {
  Dimensions x = operand_at(in, 0), grid = operand_at(in, 1);
  infer_equal(in, x.sizes[0], grid.sizes[0]);
  return dimensions_splice(in, x, 2, x.rank, dimensions_part(in, grid, 1, grid.rank - 1));
}

static Size scale_size(Inference *in, Size size, const Argument *factor) {
  enum { DENOMINATOR = 64 }; /* a power of two, so that eager's product is exact too */
  double numerator = factor->kind == ARGUMENT_FLOAT ? factor->real * DENOMINATOR : NAN;
  if (!(numerator < INT32_MAX) || numerator != floor(numerator)) return infer_decline(in).sizes[0];
  return quotient_of(in, product_of(in, size, size_constant((int64_t)numerator)),
                     size_constant(DENOMINATOR));
}

/* Takes the new sizes, or else, as the last argument, their factors. */
static Dimensions resample(Inference *in) {
  Dimensions x = operand_at(in, 0);
  const Argument *factors = given_at(in, in->call->argument_count - 1);
  for (int d = 0; d < in->variant && in->variant <= x.rank; d++) {
    Size *size = &x.sizes[x.rank - in->variant + d];
    positive(in, *size);
    if (given_at(in, 1)->kind == ARGUMENT_LIST) {
      *size = spatial(in, 1, d, ONE);
    } else if (factors->kind == ARGUMENT_LIST && (uint32_t)d < factors->count) {
      *size = positive(in, scale_size(in, *size, &factors->items[d]));
    } else {
      return infer_decline(in);
    }
  }
  return x;
}

/* ---- The table, whose first row also serves all that PyTorch tags as pointwise ---- */

const SizeRule ARITHMETIC_SIZE_RULES[] = {
    {"where masked_fill floor_divide rsub __lshift__ __rshift__ __and__ __or__ __xor__ isinf "
     "heaviside _prelu_kernel",
     pointwise, 0},
    {"hardtanh relu6 gelu silu mish softplus elu celu leaky_relu hardsigmoid hardswish threshold "
     "hardshrink softshrink dropout native_dropout bernoulli softmax _softmax _safe_softmax "
     "log_softmax _log_softmax cumsum cumprod cummax cummin logcumsumexp sort renorm group_norm "
     "bucketize isin log_sigmoid_forward",
     as_first_operand, 0},
    {"glu", with_axis_halved, 0},
    {"sum nansum prod mean any all _is_any_true _is_all_true count_nonzero var std var_mean "
     "std_mean logsumexp",
     reduce, 1},
    {"max min amax amin aminmax argmax argmin median nanmedian mode", choose_element, 1},
    {"linalg_vector_norm norm", reduce, 2},
    {"kthvalue", choose_element, 2},
    {"mse_loss smooth_l1_loss huber_loss binary_cross_entropy binary_cross_entropy_with_logits "
     "soft_margin_loss",
     loss_by_element, 0},
    {"nll_loss_forward nll_loss2d_forward", loss_by_class, 0},
    {"topk", top, 0},
    {"searchsorted", search_sorted, 0},
    {"layer_norm native_layer_norm rms_norm _fused_rms_norm", layer_norm, 0},
    {"native_group_norm", group_norm, 0},
    {"batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training "
     "_native_batch_norm_legit_functional _batch_norm_no_update",
     batch_norm, 0},
    {"matmul mm bmm mv dot vdot", matmul, 0},
    {"addmm addmv baddbmm _addmm_activation", matmul, 1},
    {"_embedding_bag _embedding_bag_forward_only", embedding_bag, 0},
    {"_cdist_forward _euclidean_dist", distances, 0},
    {"lstm gru rnn_tanh rnn_relu", recurrent, 0},
    {"im2col", image_to_columns, 0},
    {"grid_sampler_2d grid_sampler_3d", grid_sample, 0},
    {"linear", linear, 0},
    {"scaled_dot_product_attention", attention, 3},
    {"_scaled_dot_product_flash_attention_for_cpu", attention, 5},
    {"conv1d conv2d conv3d", convolution, 0},
    {"convolution _convolution", convolution, 1},
    {"max_pool1d avg_pool1d", pool, 1},
    {"max_pool2d max_pool2d_with_indices avg_pool2d", pool, 2},
    {"max_pool3d max_pool3d_with_indices avg_pool3d", pool, 3},
    {"adaptive_avg_pool1d upsample_nearest1d upsample_linear1d _upsample_nearest_exact1d", resample,
     1},
    {"adaptive_avg_pool2d _adaptive_avg_pool2d adaptive_max_pool2d upsample_nearest2d "
     "upsample_bilinear2d upsample_bicubic2d _upsample_nearest_exact2d _upsample_bilinear2d_aa "
     "_upsample_bicubic2d_aa",
     resample, 2},
    {"adaptive_avg_pool3d _adaptive_avg_pool3d adaptive_max_pool3d upsample_nearest3d "
     "upsample_trilinear3d _upsample_nearest_exact3d",
     resample, 3},
    {0},
};
