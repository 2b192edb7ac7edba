/* Finds the rule that differentiates an ATen node, and asks the host where there is none. */
#include "differentiate/pullback.h"

#include <string.h>

enum {
  /* Beside the bits of the results that a rule needs: other tensors only lend sizes or a dtype. */
  FIRST_ONLY = 1 << 8,
};

typedef struct Row {
  ValueId (*decomposition)(Builder *b);
  void (*pull)(Pullback *p);
  unsigned flags;
} Row;

/* An operator's derivative goes by its decomposition. THROUGH says that the derivative of that is
 * PyTorch's, at kinks and ties too, and as stable. */
#define THROUGH(name)                                                                              \
  { lower_##name, pull_through, 0 }
#define OWN(name)                                                                                  \
  { lower_##name, pull_##name, 0 }
// clang-format off
static const Row rows[] = {
  {lower_convert, pull_through, FIRST_ONLY}, {lower_reshape, pull_through, FIRST_ONLY},
  {lower_expand, pull_through, FIRST_ONLY},
  THROUGH(copy), THROUGH(permute), THROUGH(transpose), THROUGH(flip), THROUGH(rotate),
  THROUGH(slice), THROUGH(select), THROUGH(diagonal), THROUGH(diagonal_embed), OWN(split),
  OWN(unbind), THROUGH(unfold), THROUGH(repeat), THROUGH(pixel_shuffle), THROUGH(pixel_unshuffle),
  THROUGH(channel_shuffle), THROUGH(as_strided), THROUGH(as_strided_scatter),
  THROUGH(cat), THROUGH(stack), THROUGH(block_diagonal), THROUGH(roll), THROUGH(triangle),
  THROUGH(pad), THROUGH(constant_pad), THROUGH(edge_pad),
  {lower_constant, pull_nothing, 0}, {lower_full, pull_nothing, 0}, {lower_sign, pull_nothing, 0},
  {lower_round, pull_nothing, 0}, {lower_round_decimals, pull_nothing, 0},

  THROUGH(add), THROUGH(multiply), THROUGH(divide), THROUGH(square), THROUGH(add_product),
  THROUGH(lerp), OWN(unary), {lower_elementary, pull_unary, 0}, OWN(binary), THROUGH(where), THROUGH(masked_fill),
  THROUGH(logarithm), THROUGH(to_radians), THROUGH(to_degrees), OWN(power), OWN(reciprocal),
  OWN(reciprocal_root), OWN(clamp), OWN(clamp_side),

  OWN(relu), OWN(relu6), OWN(gelu), OWN(silu), OWN(softplus), OWN(mish), OWN(elu), OWN(celu),
  OWN(hardsigmoid), OWN(hardswish), OWN(log_sigmoid), THROUGH(leaky_relu), THROUGH(threshold),
  THROUGH(glu), THROUGH(dropout),

  THROUGH(index), THROUGH(index_put), THROUGH(index_select), THROUGH(index_add),
  THROUGH(index_copy), THROUGH(gather), THROUGH(scatter), THROUGH(scatter_add), THROUGH(take),
  OWN(embedding),

  OWN(reduce), THROUGH(mean), THROUGH(trace), OWN(spread), OWN(norm), OWN(log_sum_exp),
  {lower_extreme_and_place, pull_extreme_and_place, 1U << 1U}, THROUGH(cumulative), THROUGH(sort),
  THROUGH(top),

  OWN(softmax), {lower_safe_softmax, pull_softmax, 0}, OWN(log_softmax), OWN(layer_norm),
  OWN(rms_norm), OWN(group_norm), OWN(native_group_norm), THROUGH(weight_norm),
  THROUGH(batch_norm_inference), OWN(batch_norm),
  {lower_batch_norm_functional, pull_batch_norm, 3U << 1U},

  OWN(matmul), OWN(linear), THROUGH(add_matmul), THROUGH(add_summed_matmul),
  THROUGH(add_outer_product), THROUGH(cross), THROUGH(attention), THROUGH(flash_attention),
  THROUGH(recurrent), THROUGH(lstm_layer), OWN(convolution), THROUGH(image_to_columns),
  THROUGH(columns_to_image), OWN(max_pool), OWN(average_pool), OWN(adaptive_average_pool),
  THROUGH(resample_nearest), THROUGH(resample),

  OWN(regression_loss), OWN(binary_cross_entropy_of_logits), OWN(negative_log_likelihood),
};
// clang-format on

static const Row *find_row(Op op) {
  for (size_t i = 0; i < COUNT_OF(rows); i++) {
    if (rows[i].decomposition == rule_of(op)) return &rows[i];
  }
  return NULL;
}

unsigned pullback_needed_results(Op op) {
  const Row *row = find_row(op);
  return row ? row->flags & (FIRST_ONLY - 1U) : 0;
}

/* The vocabulary of rules */

ValueId gradient_add(Builder *b, ValueId total, ValueId term) {
  return total == NO_VALUE ? term : build_convert(b, add(b, total, term), dtype_of(b, term));
}

ValueId gradient_sign(Builder *b, ValueId x) {
  return subtract(b, convert_like(b, is_positive(b, x), x), convert_like(b, is_negative(b, x), x));
}

ValueId pullback_seed(Pullback *p) {
  for (int i = 1; i < p->b->node->result_count; i++) {
    if (p->seeds[i] != NO_VALUE) return decline(p->b);
  }
  return widen(p->b, p->seeds[0]);
}

ValueId pullback_result(Pullback *p, int index) {
  return widen(p->b, p->b->lowered[p->b->node->first_result + index]);
}

bool pullback_wants(const Pullback *p, int position) {
  const Argument *argument = argument_at(p->b, position);
  return argument->kind == ARGUMENT_VALUE && p->joint->carries[argument->value];
}

void pullback_refuse_from(Pullback *p, int first) {
  for (int position = first; position < p->b->node->argument_count; position++) {
    if (pullback_wants(p, position)) decline(p->b);
  }
}

void pullback_give_to(Pullback *p, ValueId operand, ValueId gradient) {
  Builder *b = p->b;
  const Type *type = graph_type(b->captured, operand);
  Shape shape = shape_from(type->sizes, type->rank);
  int extra = rank_of(b, gradient) - shape.rank;
  Axes spread = axes_between(0, extra);
  for (int d = 0; extra >= 0 && d < shape.rank; d++) {
    if (!same(b, shape.sizes[d], size_of(b, gradient, extra + d))) spread |= axis_bit(extra + d);
  }
  if (spread) gradient = sum(b, gradient, spread);
  gradient = build_convert(b, build_reshape(b, gradient, shape), type->dtype);
  if (!b->declined && !ARRAY_PUSH(&p->gifts, (Gift){operand, gradient})) decline(b);
}

void pullback_give(Pullback *p, int position, ValueId gradient) {
  if (pullback_wants(p, position))
    pullback_give_to(p, argument_at(p->b, position)->value, gradient);
}

void pullback_give_reshaped(Pullback *p, int position, ValueId gradient) {
  if (!pullback_wants(p, position)) return;
  const Type *type = argument_eager_type(p->b, position);
  pullback_give(p, position, build_reshape(p->b, gradient, shape_from(type->sizes, type->rank)));
}

ValueId pullback_borrow(Pullback *p, ValueId (*rule)(Builder *), int variant,
                        const Argument *arguments, int count, const Type *results,
                        int result_count) {
  enum { MOST_ARGUMENTS = 16, MOST_VALUES = MOST_ARGUMENTS + 2 };
  Graph *stage = p->b->declined ? NULL : graph_create_derived(p->b->captured);
  if (!stage) return decline(p->b);
  Argument own[MOST_ARGUMENTS];
  ValueId lowered[MOST_VALUES];
  bool used[MOST_VALUES] = {0};
  for (int i = 0; i < count; i++) {
    own[i] = arguments[i];
    if (own[i].kind != ARGUMENT_VALUE) continue;
    lowered[stage->values.count] = own[i].value;
    own[i].value = graph_add_input(stage, *build_type(p->b, own[i].value));
  }
  NodeId node = graph_add_node(stage, OP_HOST, "", own, count, results, result_count);
  ValueId result = NO_VALUE;
  if (node != NO_NODE) {
    ValueId last = (ValueId)stage->values.count - 1;
    Builder b = {.graph = p->b->graph,
                 .captured = stage,
                 .node = &stage->nodes.items[node],
                 .variant = variant,
                 .lowered = lowered,
                 .used = used};
    used[last] = true;
    lowered[last] = NO_VALUE;
    result_give(&b, 0, rule(&b));
    result = b.declined ? NO_VALUE : lowered[last];
  }
  graph_destroy(stage);
  return result == NO_VALUE ? decline(p->b) : result;
}

/* One node */

/* Eager gives zeros to an operand that a result does not depend on after all. */
static void give_zeros(ValueId operand, void *context) {
  Pullback *p = context;
  const Type *type = graph_type(p->b->captured, operand);
  if (!p->joint->carries[operand]) return;
  for (uint32_t i = 0; i < p->gifts.count; i++) {
    if (p->gifts.items[i].operand == operand) return;
  }
  pullback_give_to(p, operand, zeros(p->b, type->dtype, shape_from(type->sizes, type->rank)));
}

void pull_nothing(Pullback *p) { (void)p; }

static bool has_only_empty_seeds(Pullback *p) {
  for (int i = 0; i < p->b->node->result_count; i++) {
    if (p->seeds[i] != NO_VALUE && !shape_is_empty(p->b, shape_of(p->b, p->seeds[i]))) return false;
  }
  return true;
}

static bool pull_by_rule(Pullback *p) {
  Builder *b = p->b;
  const Row *row = find_row(b->node->op);
  if (!row) return false;
  uint32_t mark = b->graph->nodes.count;
  b->variant = rule_variant(b->node->op);
  if (!has_only_empty_seeds(p)) row->pull(p);
  Node edges = *b->node;
  if (row->flags & FIRST_ONLY) edges.argument_count = 1;
  node_visit_operands(&edges, give_zeros, p);
  if (!b->declined) return true;
  graph_truncate(b->graph, mark);
  p->gifts.count = 0;
  b->declined = false;
  return false;
}

typedef struct HostGradient {
  Pullback *p;
  Argument *wanted;
  Type *results;
  uint32_t operand_count;
  bool has_memory;
} HostGradient;

static void add_host_operand(ValueId operand, void *context) {
  HostGradient *host = context;
  Pullback *p = host->p;
  bool carries = p->joint->carries[operand];
  host->wanted[host->operand_count++] = argument_boolean(carries);
  if (!carries) return;
  const Type *type = graph_type(p->b->captured, operand);
  Size *strides = ARENA_NEW(&p->joint->scratch, Size, MAX_RANK);
  host->has_memory &= strides && ARRAY_PUSH(&p->gifts, (Gift){operand, NO_VALUE});
  if (host->has_memory)
    host->results[p->gifts.count - 1] = type_laid_out_like(p->b, type, type->strides, strides);
}

static Argument host_seed(Pullback *p, int index) {
  if (p->seeds[index] == NO_VALUE) return argument_none();
  Size strides[MAX_RANK];
  const Type *type = result_type(p->b, index);
  Argument seed = argument_value(p->seeds[index]);
  return argument_value(graph_add(p->b->graph, OP_RESHAPE, &seed, 1,
                                  type_laid_out_like(p->b, type, type->strides, strides)));
}

static bool pull_by_host(Pullback *p) {
  Builder *b = p->b;
  const Node *node = b->node;
  Arena *scratch = &p->joint->scratch;
  const char *name = node->op == OP_HOST ? node->target : op_info(node->op)->name;
  size_t operand_count = (size_t)node_operand_count(node), name_bytes = strlen(name) + 1;
  size_t count = (size_t)node->argument_count;
  char *target = ARENA_NEW(scratch, char, sizeof GRADIENT_PREFIX + name_bytes);
  const Argument *own = rule_host_arguments(b, scratch);
  Argument *arguments = ARENA_NEW(scratch, Argument, count + 2);
  Argument *seeds = ARENA_NEW(scratch, Argument, node->result_count);
  HostGradient host = {p, ARENA_NEW(scratch, Argument, operand_count),
                       ARENA_NEW(scratch, Type, operand_count), 0, true};
  if (!target || !own || !arguments || !seeds || !host.wanted || !host.results) return false;
  memcpy(target, GRADIENT_PREFIX, sizeof GRADIENT_PREFIX);
  memcpy(target + strlen(GRADIENT_PREFIX), name, name_bytes);
  memcpy(arguments, own, count * sizeof *arguments);
  for (int i = 0; i < node->result_count; i++) seeds[i] = host_seed(p, i);
  node_visit_operands(node, add_host_operand, &host);
  if (!host.has_memory) return false;
  arguments[count] = argument_list(seeds, (uint32_t)node->result_count);
  arguments[count + 1] = argument_list(host.wanted, host.operand_count);
  NodeId added = graph_add_node(b->graph, OP_HOST, target, arguments, (int)count + 2, host.results,
                                (int)p->gifts.count);
  for (uint32_t i = 0; added != NO_NODE && i < p->gifts.count; i++)
    p->gifts.items[i].gradient = b->graph->nodes.items[added].first_result + (ValueId)i;
  return added != NO_NODE;
}

bool pullback_node(Pullback *p) {
  p->gifts.count = 0;
  if (op_info(p->b->node->op)->class == CLASS_CONTROL) return pull_region(p);
  return pull_by_rule(p) || pull_by_host(p);
}
