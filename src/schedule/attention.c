/* The pattern is matmul(softmax(hide(matmul(q, k) * scale + biases)), v), in float32, where scale,
 * biases and hiding are optional, reshapes may regroup the leading dimensions, and nothing else
 * reads what lies between the two products.
 *
 * The primitive gives zeros for a row that keeps nothing, so such rows are mended afterwards. One
 * difference remains: the primitive hides a score by adding to it, which does not hide a NaN. */
#include "schedule/attention.h"

#include "lower/build.h"
#include "schedule/affine.h"

enum { MAX_BIASES = 3, MAX_LINKS = 12 };

/* A score that is set to the first or less has weight 0 beside a product that is kept, though not
 * beside one that a bias has lowered as far. Adding the second to a product is the same as setting
 * it, so that needs no such care. */
static const double HIDING_SCORE = -1e9, ABSORBING_SCORE = -1e20;

typedef struct Match {
  ValueId scores; /* the operand of the softmax */
  ValueId query, keys;
  double scale;
  ValueId biases[MAX_BIASES];
  int bias_count;
  ValueId condition; /* of the `select` that hides scores, or NO_VALUE */
  bool condition_keeps;
  double hidden;
} Match;

typedef struct Matcher {
  const Graph *graph;
  int32_t *uses;
} Matcher;

/* The arguments of the node that gives `value`, if it is an `op` with so many uses; else NULL. */
static const Argument *match(const Matcher *matcher, ValueId value, Op op, int uses) {
  const Node *node = graph_producer(matcher->graph, value);
  return node->op == op && matcher->uses[value] == uses ? node->arguments : NULL;
}

static bool is_number(const Matcher *matcher, ValueId value, double *number) {
  const Node *node = graph_producer(matcher->graph, value);
  if (node->op == OP_FILL) *number = element_from_number(DTYPE_FLOAT32, node->arguments).real;
  return node->op == OP_FILL;
}

static bool keeps_matrices(const Matcher *matcher, ValueId from, ValueId to) {
  const Type *a = graph_type(matcher->graph, from);
  const Type *b = graph_type(matcher->graph, to);
  return a->rank >= 2 && b->rank >= 2 && a->sizes[a->rank - 1].hint == b->sizes[b->rank - 1].hint &&
         a->sizes[a->rank - 2].hint == b->sizes[b->rank - 2].hint;
}

/* What `value` repeats along each row, if that is all it does; else NO_VALUE. */
static ValueId match_row_broadcast(const Matcher *matcher, ValueId value) {
  const Argument *view = match(matcher, value, OP_REINDEX, 1);
  if (!view) return NO_VALUE;
  Extents shape = extents_of(graph_type(matcher->graph, value));
  Extents column = extents_of(graph_type(matcher->graph, view[0].value));
  Affine layout = affine_row_major(&column);
  Affine read = affine_reindex(&layout, &view[1], &view[2], &shape);
  bool is_broadcast = column.count == shape.count && affine_same(&read, &layout);
  return is_broadcast ? view[0].value : NO_VALUE;
}

static bool is_row_reduction(const Matcher *matcher, ValueId value, Op op, ValueId operand) {
  const Argument *reduction = value == NO_VALUE ? NULL : match(matcher, value, op, 1);
  return reduction && reduction[0].value == operand && reduction[1].count == 1 &&
         reduction[1].items[0].integer.hint == graph_type(matcher->graph, operand)->rank - 1;
}

/* exp(x - max(x)) * (1 / sum(exp(...))), as lowering spells it. Gives x, or NO_VALUE. */
static ValueId match_softmax(const Matcher *matcher, ValueId weights) {
  const Argument *product = match(matcher, weights, OP_MULTIPLY, 1);
  if (!product) return NO_VALUE;
  ValueId powers = product[0].value;
  ValueId gain = match_row_broadcast(matcher, product[1].value);
  const Argument *power = match(matcher, powers, OP_EXP, 2);
  if (!power || gain == NO_VALUE) return NO_VALUE;
  const Argument *quotient = match(matcher, gain, OP_DIVIDE, 1);
  const Argument *difference = match(matcher, power[0].value, OP_SUBTRACT, 1);
  double one = 0;
  if (!quotient || !difference || !is_number(matcher, quotient[0].value, &one) || one != 1)
    return NO_VALUE;
  ValueId peak = match_row_broadcast(matcher, difference[1].value);
  bool is_softmax = is_row_reduction(matcher, quotient[1].value, OP_REDUCE_SUM, powers) &&
                    is_row_reduction(matcher, peak, OP_REDUCE_MAXIMUM, difference[0].value);
  return is_softmax ? difference[0].value : NO_VALUE;
}

/* Follows `value` back to the first product. `found` changes only on success. */
static bool match_scores(const Matcher *matcher, ValueId value, int links, Match *found) {
  const Node *node = graph_producer(matcher->graph, value);
  const Argument *arguments = node->arguments;
  if (links == MAX_LINKS || matcher->uses[value] != (links == 0 ? 2 : 1)) return false;
  for (int side = 0; side < 2; side++) {
    Match next = *found;
    ValueId inner = node->argument_count > 0 ? arguments[0].value : NO_VALUE;
    double number = 0;
    bool fits = false;
    switch (node->op) {
    case OP_MATMUL:
      if (graph_type(matcher->graph, inner)->dtype != DTYPE_FLOAT32) return false;
      found->query = inner;
      found->keys = arguments[1].value;
      return true;
    case OP_RESHAPE: fits = side == 0 && keeps_matrices(matcher, inner, value); break;
    case OP_MULTIPLY:
    case OP_DIVIDE:
      fits = side == 0 && is_number(matcher, arguments[1].value, &number) && isnormal(number) &&
             number > 0;
      next.scale *= node->op == OP_MULTIPLY ? number : 1 / number;
      break;
    case OP_ADD:
      fits = next.scale == 1 && next.bias_count < MAX_BIASES;
      if (fits) next.biases[next.bias_count++] = arguments[1 - side].value;
      inner = arguments[side].value;
      break;
    case OP_SELECT:
      fits = next.scale == 1 && next.bias_count == 0 && next.condition == NO_VALUE &&
             is_number(matcher, arguments[2 - side].value, &next.hidden) &&
             next.hidden <= HIDING_SCORE;
      next.condition = arguments[0].value;
      next.condition_keeps = side == 0;
      inner = arguments[1 + side].value;
      break;
    default: return false;
    }
    if (!fits || !match_scores(matcher, inner, links + 1, &next)) continue;
    *found = next;
    return true;
  }
  return false;
}

/* Whether -inf has to stand for a finite score. */
static bool hides_by_proxy(const Match *found) {
  return found->condition != NO_VALUE && found->hidden > ABSORBING_SCORE;
}

static bool match_attention(const Matcher *matcher, const Node *node, Match *found) {
  if (node->op != OP_MATMUL) return false;
  ValueId weights = node->arguments[0].value;
  if (graph_type(matcher->graph, weights)->dtype != DTYPE_FLOAT32) return false;
  const Argument *reshape = match(matcher, weights, OP_RESHAPE, 1);
  if (reshape && !keeps_matrices(matcher, reshape[0].value, weights)) return false;
  *found = (Match){match_softmax(matcher, reshape ? reshape[0].value : weights), .scale = 1,
                   .condition = NO_VALUE};
  if (found->scores == NO_VALUE || !match_scores(matcher, found->scores, 0, found)) return false;
  return found->bias_count == 0 || !hides_by_proxy(found);
}

/* ---- Rewriting ---- */

/* Regroups the leading dimensions as `heads` has them. */
static ValueId as_heads(Builder *b, ValueId x, Shape heads) {
  return build_reshape(b, x, shape_join(b, heads, SHAPE(size_of(b, x, -2), size_of(b, x, -1))));
}

static ValueId build_attention(Builder *b, const Match *found, const ValueId *map, ValueId values) {
  enum { KEYS = 2, COLUMNS = 3 };
  Shape scored = shape_of(b, map[found->scores]);
  Size batch = shape_count(b, shape_part(b, scored, 0, scored.rank > 3 ? scored.rank - 3 : 0));
  Shape heads = SHAPE(batch, size_of(b, map[found->scores], -3));
  ValueId query = as_heads(b, map[found->query], heads);
  ValueId keys = transposed(b, as_heads(b, map[found->keys], heads));
  values = as_heads(b, values, heads);

  ValueId mask = NO_VALUE;
  for (int i = 0; i < found->bias_count; i++) {
    ValueId bias = as_heads(b, map[found->biases[i]], heads);
    mask = i == 0 ? bias : add(b, mask, bias);
  }
  if (found->condition != NO_VALUE) {
    double hidden = hides_by_proxy(found) ? -INFINITY : found->hidden;
    ValueId kept = as_heads(b, map[found->condition], heads);
    if (!found->condition_keeps) kept = invert(b, kept);
    Shape shape = shape_of(b, kept);
    mask = choose(b, kept, mask == NO_VALUE ? zeros(b, DTYPE_FLOAT32, shape) : mask,
                  build_fill(b, DTYPE_FLOAT32, shape, argument_float(hidden)));
  }
  Argument arguments[] = {
      argument_value(query),   argument_value(keys),
      argument_value(values),  mask == NO_VALUE ? argument_none() : argument_value(mask),
      argument_boolean(false), argument_float(found->scale)};
  Shape shape = shape_with(b, shape_of(b, query), COLUMNS, size_of(b, values, COLUMNS));
  ValueId result =
      build_node(b, OP_ATTENTION, arguments, COUNT_OF(arguments), DTYPE_FLOAT32, shape);
  if (mask == NO_VALUE) return result;

  /* The softmax of a row of -inf is NaN, and that of a row of one finite number is even. */
  ValueId mended = like(b, result, NAN);
  if (hides_by_proxy(found)) mended = build_mean(b, values, axis_bit(KEYS));
  return choose(b, equals(b, largest(b, mask, axis_bit(COLUMNS)), -INFINITY), mended, result);
}

static void count_use(ValueId value, void *uses) { ((int32_t *)uses)[value]++; }

static bool finds_any(const Matcher *matcher) {
  const Graph *graph = matcher->graph;
  for (uint32_t i = 0; i < graph->nodes.count; i++)
    node_visit_operands(&graph->nodes.items[i], count_use, matcher->uses);
  for (uint32_t i = 0; i < graph->outputs.count; i++)
    matcher->uses[graph->outputs.items[i].value]++;
  Match found;
  for (uint32_t i = 0; i < graph->nodes.count; i++) {
    if (match_attention(matcher, &graph->nodes.items[i], &found)) return true;
  }
  return false;
}

static void rewrite(const Matcher *matcher, ValueId *map, Graph *graph) {
  const Graph *from = matcher->graph;
  for (NodeId id = 0; id < (NodeId)from->nodes.count && graph->status == STATUS_OK; id++) {
    const Node *node = &from->nodes.items[id];
    Match found;
    graph_copy_node(graph, from, id, map);
    if (graph->status != STATUS_OK || !match_attention(matcher, node, &found)) continue;
    graph->source = node->source;
    graph->origin = node->origin;
    Builder builder = {.graph = graph};
    Argument result =
        argument_value(build_attention(&builder, &found, map, map[node->arguments[1].value]));
    if (builder.declined) continue;
    map[node->first_result] =
        graph_add(graph, OP_RESHAPE, &result, 1, *graph_type(from, node->first_result));
  }
  for (uint32_t i = 0; i < from->outputs.count; i++) {
    graph_add_output(graph, map[from->outputs.items[i].value], from->outputs.items[i].into_input);
  }
}

Status attention_recognize(const Graph *simplified, Graph **rewritten, Error *error) {
  *rewritten = NULL;
  Matcher matcher = {simplified, memory_allocate((simplified->values.count + 1) * sizeof(int32_t))};
  if (!matcher.uses) return error_no_memory(error);
  Status status = STATUS_OK;
  if (finds_any(&matcher)) {
    ValueId *map = graph_create_value_map(simplified);
    *rewritten = graph_create_derived(simplified);
    if (map && *rewritten) rewrite(&matcher, map, *rewritten);
    status = map && *rewritten ? graph_status(*rewritten, error) : error_no_memory(error);
    memory_free(map);
  }
  memory_free(matcher.uses);
  if (status == STATUS_OK) return STATUS_OK;
  graph_destroy(*rewritten);
  *rewritten = NULL;
  return status;
}
