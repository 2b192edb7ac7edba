/* Rules for the sizes of views, factories and indexing. */
#include "ir/infer/rules.h"

static const Size ZERO = {0, 0}, ONE = {1, 0};

/* ---- Views ---- */

static Dimensions as_operand(Inference *in) { return operand_at(in, in->variant); }

/* Fills in a -1. */
static Dimensions resolve(Inference *in, Dimensions wanted, Size count) {
  for (int d = 0; d < wanted.rank; d++) {
    if (!infer_less(in, wanted.sizes[d], ZERO)) continue;
    wanted.sizes[d] = ONE;
    wanted.sizes[d] = quotient_of(in, count, dimensions_count(in, wanted));
  }
  infer_equal(in, dimensions_count(in, wanted), count);
  return wanted;
}

static Dimensions reshape(Inference *in) {
  return resolve(in, given_list(in, 1), dimensions_count(in, operand_at(in, 0)));
}

static Dimensions flatten(Inference *in) {
  Dimensions x = operand_at(in, 0);
  int first = axis_at(in, 1, x.rank), end = x.rank ? axis_at(in, 2, x.rank) + 1 : 0;
  Size count = dimensions_count(in, dimensions_part(in, x, first, end));
  return dimensions_splice(in, x, first, end, dimensions_of(count));
}

static Dimensions unflatten(Inference *in) {
  Dimensions x = operand_at(in, 0);
  int axis = axis_at(in, 1, x.rank);
  return dimensions_splice(in, x, axis, axis + 1, resolve(in, given_list(in, 2), x.sizes[axis]));
}

static Dimensions squeeze(Inference *in) {
  Dimensions x = operand_at(in, 0), kept = {0};
  const Argument *axes = given_at(in, 1);
  for (int d = 0; d < x.rank; d++) {
    bool is_named = axes->kind == ARGUMENT_NONE ||
                    (axes->kind == ARGUMENT_INTEGER && given_axis(in, axes, x.rank) == d);
    for (uint32_t i = 0; axes->kind == ARGUMENT_LIST && i < axes->count; i++) {
      is_named |= given_axis(in, &axes->items[i], x.rank) == d;
    }
    if (!is_named || !infer_equal(in, x.sizes[d], ONE)) kept.sizes[kept.rank++] = x.sizes[d];
  }
  return kept;
}

static Dimensions unsqueeze(Inference *in) {
  Dimensions x = operand_at(in, 0);
  int axis = axis_at(in, 1, x.rank + 1);
  return dimensions_splice(in, x, axis, axis, dimensions_of(ONE));
}

static Dimensions expand(Inference *in) {
  Dimensions x = operand_at(in, 0), wanted = given_list(in, 1);
  for (int d = 0, added = wanted.rank - x.rank; added >= 0 && d < x.rank; d++) {
    Size *size = &wanted.sizes[added + d];
    if (infer_less(in, *size, ZERO)) *size = x.sizes[d];
    if (!size_identical(x.sizes[d], ONE))
      infer_equal(in, x.sizes[d], x.sizes[d].hint == size->hint ? *size : ONE);
  }
  return wanted;
}

static Dimensions permute(Inference *in) {
  Dimensions x = operand_at(in, 0), order = given_list(in, 1);
  for (int d = 0; d < order.rank; d++) {
    order.sizes[d] = x.sizes[given_axis(in, &given_at(in, 1)->items[d], x.rank)];
  }
  return order;
}

static Dimensions transpose(Inference *in) {
  Dimensions x = operand_at(in, 0), result = x;
  if (x.rank < 2) return x;
  int a = in->variant ? axis_at(in, 1, x.rank) : 0, b = in->variant ? axis_at(in, 2, x.rank) : 1;
  result.sizes[a] = x.sizes[b];
  result.sizes[b] = x.sizes[a];
  return result;
}

/* As Python clamps the bound of a slice. One of unknown sign needs no decision. */
static Size clamp_bound(Inference *in, Size bound, Size length) {
  Size is_negative = facts_indicate(in->facts, (SizeAssumption){RELATION_LESS, bound, ZERO});
  if (size_identical(bound, size_constant(INT64_MIN))) return ZERO;
  Size wrapped = sum_of(in, bound, product_of(in, is_negative, length));
  return least_of(in, greatest_of(in, wrapped, ZERO), length);
}

static Dimensions slice(Inference *in) {
  Dimensions x = operand_at(in, 0);
  Size *size = &x.sizes[axis_at(in, 1, x.rank)];
  Size start = clamp_bound(in, given_size_or(in, 2, 0), *size);
  Size end = clamp_bound(in, given_size_or(in, 3, INT64_MAX), *size);
  Size length = greatest_of(in, difference_of(in, end, start), ZERO);
  *size = quotient_rounded_up(in, length, given_size_or(in, 4, 1));
  return x;
}

static Dimensions narrow(Inference *in) {
  Dimensions x = operand_at(in, 0);
  x.sizes[axis_at(in, 1, x.rank)] = given_size(in, given_at(in, 3));
  return x;
}

/* An index that is out of range at other sizes is found when the model runs. */
static Dimensions select_row(Inference *in) {
  Dimensions x = operand_at(in, 0);
  int axis = axis_at(in, 1, x.rank);
  if (in->variant) infer_pin(in, x.sizes[axis]);
  const Argument *index = given_at(in, 2);
  if (index->kind == ARGUMENT_INTEGER && size_is_constant(index->integer)) {
    int64_t place = index->integer.hint;
    infer_less(in, size_constant(place < 0 ? ~place : place), x.sizes[axis]);
  }
  return dimensions_splice(in, x, axis, axis + 1, (Dimensions){0});
}

static Dimensions split(Inference *in) {
  Dimensions x = operand_at(in, 0);
  Size *size = &x.sizes[axis_at(in, 2, x.rank)];
  const Argument *lengths = given_at(in, 1);
  if (lengths->kind == ARGUMENT_LIST) {
    Size total = ZERO;
    for (uint32_t i = 0; in->index == 0 && i < lengths->count; i++) {
      total = sum_of(in, total, given_size(in, &lengths->items[i]));
    }
    if (in->index == 0) infer_equal(in, total, *size);
    *size = given_size(in, &lengths->items[in->index]);
    return x;
  }
  Size length = given_size(in, lengths);
  if (in->index + 1 < in->count) {
    *size = length;
    return x;
  }
  *size = difference_of(in, *size, product_of(in, length, size_constant(in->index)));
  if (in->index > 0) infer_less(in, ZERO, *size);
  infer_less(in, length, *size);
  return x;
}

/* Every piece but the last has the size over their number, rounded up. */
static Dimensions chunk(Inference *in) {
  Dimensions x = operand_at(in, 0);
  Size *size = &x.sizes[axis_at(in, 2, x.rank)];
  Size length = quotient_rounded_up(in, *size, given_size(in, given_at(in, 1)));
  Size rest = difference_of(in, *size, product_of(in, length, size_constant(in->index)));
  bool is_last = in->index + 1 == in->count;
  if (is_last && (!infer_less(in, ZERO, rest) || infer_less(in, length, rest))) infer_decline(in);
  *size = is_last ? rest : length;
  return x;
}

static Dimensions unfold(Inference *in) {
  Dimensions x = operand_at(in, 0);
  Size window = given_size(in, given_at(in, 2));
  if (x.rank == 0) return dimensions_of(window);
  Size *size = &x.sizes[axis_at(in, 1, x.rank)];
  infer_less(in, *size, window);
  Size steps = quotient_of(in, difference_of(in, *size, window), given_size(in, given_at(in, 3)));
  *size = sum_of(in, steps, ONE);
  return dimensions_join(in, x, dimensions_of(window));
}

static Dimensions diagonal(Inference *in) {
  Dimensions x = operand_at(in, 0), rest = {0};
  int64_t offset = infer_pin(in, given_size(in, given_at(in, 1)));
  int a = axis_at(in, 2, x.rank), b = axis_at(in, 3, x.rank);
  for (int d = 0; d < x.rank; d++) {
    if (d != a && d != b) rest.sizes[rest.rank++] = x.sizes[d];
  }
  Size rows = sum_of(in, x.sizes[a], size_constant(offset < 0 ? offset : 0));
  Size columns = difference_of(in, x.sizes[b], size_constant(offset > 0 ? offset : 0));
  return dimensions_join(in, rest,
                         dimensions_of(greatest_of(in, least_of(in, rows, columns), ZERO)));
}

/* ---- New tensors ---- */

static Dimensions as_listed(Inference *in) {
  Dimensions sizes = given_list(in, in->variant);
  for (int d = 0; d < sizes.rank; d++) infer_less(in, sizes.sizes[d], ZERO);
  return sizes;
}

/* The sizes follow one bound or two. */
static Dimensions random_integers(Inference *in) {
  in->variant = given_at(in, 1)->kind == ARGUMENT_LIST ? 1 : 2;
  return as_listed(in);
}

static Dimensions scalar(Inference *in) {
  return real_rank(in) ? infer_decline(in) : (Dimensions){0};
}

static Dimensions arange(Inference *in) {
  int count = 1;
  while (count < 3 && given_at(in, count)->kind == ARGUMENT_INTEGER) count++;
  if (given_at(in, count)->kind == ARGUMENT_FLOAT) return infer_decline(in);
  Size start = count > 1 ? given_size(in, given_at(in, 0)) : ZERO;
  Size span = difference_of(in, given_size(in, given_at(in, count > 1)), start);
  Size step = count > 2 ? given_size(in, given_at(in, 2)) : ONE;
  if (infer_less(in, step, ZERO)) {
    span = difference_of(in, ZERO, span);
    step = difference_of(in, ZERO, step);
  }
  infer_less(in, span, ZERO);
  return dimensions_of(quotient_rounded_up(in, span, step));
}

static Dimensions as_long_as(Inference *in) {
  return dimensions_of(given_size(in, given_at(in, in->variant)));
}

static Dimensions eye(Inference *in) {
  bool is_square = given_at(in, 1)->kind != ARGUMENT_INTEGER;
  return (Dimensions){2,
                      {given_size(in, given_at(in, 0)), given_size(in, given_at(in, !is_square))}};
}

static Dimensions repeat(Inference *in) {
  Dimensions x = operand_at(in, 0), counts = given_list(in, 1);
  for (int d = 0, added = counts.rank - x.rank; added >= 0 && d < x.rank; d++) {
    counts.sizes[added + d] = product_of(in, counts.sizes[added + d], x.sizes[d]);
  }
  return counts;
}

static Dimensions join(Inference *in) {
  const Argument *list = given_at(in, 0);
  int axis = axis_at(in, 1, real_rank(in));
  Dimensions whole = {.rank = -1};
  for (uint32_t i = 0; list->kind == ARGUMENT_LIST && i < list->count; i++) {
    Dimensions part = given_tensor(in, &list->items[i]);
    if (in->variant) part = dimensions_splice(in, part, axis, axis, dimensions_of(ONE));
    if (part.rank != real_rank(in)) { /* an empty vector, which `cat` passes over */
      infer_pin(in, part.sizes[0]);
      continue;
    }
    for (int d = 0; d < whole.rank; d++) {
      if (d == axis) whole.sizes[d] = sum_of(in, whole.sizes[d], part.sizes[d]);
      if (d != axis) infer_equal(in, whole.sizes[d], part.sizes[d]);
    }
    if (whole.rank < 0) whole = part;
  }
  return whole.rank < 0 ? infer_decline(in) : whole;
}

static Dimensions pad(Inference *in) {
  Dimensions x = operand_at(in, 0), widths = given_list(in, 1);
  for (int i = 0; i < widths.rank && i / 2 < x.rank; i++) {
    Size *size = &x.sizes[x.rank - 1 - i / 2];
    *size = sum_of(in, *size, widths.sizes[i]);
  }
  return x;
}

/* ---- Indexing ---- */

/* The indices' dimensions take the place of those indexed if these are adjacent, else come first.
 */
static Dimensions index_by_tensors(Inference *in) {
  Dimensions x = operand_at(in, 0), common = {0}, rest = {0};
  const Argument *list = given_at(in, 1);
  int place = -1;
  for (int d = 0; list->kind == ARGUMENT_LIST && d < x.rank; d++) {
    if ((uint32_t)d >= list->count || list->items[d].kind != ARGUMENT_VALUE) {
      rest.sizes[rest.rank++] = x.sizes[d];
      continue;
    }
    DType dtype = graph_type(in->graph, list->items[d].value)->dtype;
    if (dtype == DTYPE_BOOL || dtype == DTYPE_UINT8) return infer_decline(in);
    common = dimensions_broadcast(in, common, given_tensor(in, &list->items[d]));
    place = place < 0 || place == rest.rank ? rest.rank : 0;
  }
  return dimensions_splice(in, rest, place, place, common);
}

static Dimensions embedding(Inference *in) {
  Dimensions table = operand_at(in, 0);
  return dimensions_join(in, operand_at(in, 1), dimensions_part(in, table, 1, table.rank));
}

static Dimensions index_select(Inference *in) {
  Dimensions x = operand_at(in, 0);
  x.sizes[axis_at(in, 1, x.rank)] = dimensions_count(in, operand_at(in, 2));
  return x;
}

static Dimensions one_hot(Inference *in) {
  return dimensions_join(in, operand_at(in, 0), dimensions_of(given_size(in, given_at(in, 1))));
}

static Dimensions nonzero_static(Inference *in) {
  return (Dimensions){2, {given_size(in, given_at(in, 1)), size_constant(operand_at(in, 0).rank)}};
}

static Dimensions repeat_positions(Inference *in) {
  return in->call->argument_count == 2 ? as_long_as(in) : infer_decline(in);
}

/* ---- The table ---- */

const SizeRule MOVEMENT_SIZE_RULES[] = {
    {"alias detach clone contiguous lift_fresh _to to type_as copy fill zero flip roll triu tril "
     "empty_like zeros_like ones_like full_like rand_like randn_like randint_like slice_scatter "
     "select_scatter diagonal_scatter as_strided_scatter index_put _index_put_impl "
     "_unsafe_index_put index_add index_copy index_fill index_reduce scatter scatter_add "
     "scatter_reduce put masked_scatter channel_shuffle",
     as_operand, 0},
    {"view_as reshape_as expand_as take", as_operand, 1},
    {"gather", as_operand, 2},
    {"view reshape _unsafe_view _reshape_alias", reshape, 0},
    {"flatten", flatten, 0},
    {"unflatten", unflatten, 0},
    {"squeeze", squeeze, 0},
    {"unsqueeze", unsqueeze, 0},
    {"expand", expand, 0},
    {"permute", permute, 0},
    {"t", transpose, 0},
    {"transpose", transpose, 1},
    {"slice", slice, 0},
    {"narrow", narrow, 0},
    {"select", select_row, 0},
    {"unbind", select_row, 1},
    {"split split_with_sizes unsafe_split unsafe_split_with_sizes", split, 0},
    {"chunk", chunk, 0},
    {"unfold", unfold, 0},
    {"diagonal", diagonal, 0},
    {"empty empty_strided empty_permuted zeros ones full rand randn", as_listed, 0},
    {"new_empty new_empty_strided new_zeros new_ones new_full as_strided", as_listed, 1},
    {"randint", random_integers, 0},
    {"scalar_tensor", scalar, 0},
    {"arange", arange, 0},
    {"randperm", as_long_as, 0},
    {"linspace logspace", as_long_as, 2},
    {"eye", eye, 0},
    {"repeat", repeat, 0},
    {"cat", join, 0},
    {"stack", join, 1},
    {"pad constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d "
     "replication_pad2d replication_pad3d",
     pad, 0},
    {"index _unsafe_index", index_by_tensors, 0},
    {"embedding", embedding, 0},
    {"index_select", index_select, 0},
    {"one_hot", one_hot, 0},
    {"nonzero_static", nonzero_static, 0},
    {"repeat_interleave", repeat_positions, 1},
    {0},
};
