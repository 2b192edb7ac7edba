/* Builds the nests that compute a value, by inlining every lazy value below it.
 *
 * A value is asked for at a position: its row-major element number, as an affine function of the
 * loops. Pointwise nodes and reshapes pass that on, and other nodes compose it with their own map.
 * Where the result would not be affine, the loops are split or cut and the nest is begun again.
 * What cannot be inlined, or should not be, is requested, and a placeholder stands in for it. */
#include <stdlib.h>

#include "schedule/fusion.h"

enum {
  MAX_PIECES = 27,  /* a pad read from both sides in three dimensions */
  MAX_UNROLLED = 4, /* a reduction this short is written out, if it has enough results... */
  MIN_UNROLLED_RESULTS = 16, /* ...to vectorise along */
  MAX_REPEATS = 4,           /* a computed value that is broadcast further than this is stored */
};

typedef enum Obstacle {
  OBSTACLE_NONE,
  OBSTACLE_SPLIT,
  OBSTACLE_CUT,
  OBSTACLE_STUCK, /* no split helps: the nearest reshape or reduction above has to give way */
} Obstacle;

/* The loops of a piece that is yet to be built. */
typedef struct Domain {
  Extents loops;
  Affine position; /* in the root */
  LoopSet reduced;
  int added_count; /* of the last loops, which only reductions walk */
} Domain;

/* A part of a concatenation, and where it begins. */
typedef struct Bookmark {
  uint32_t index;
  int64_t begin;
} Bookmark;

typedef struct Builder {
  Fusion *fusion;
  Planner *planner;
  ARRAY(Domain) waiting;
  Domain domain;
  ARRAY(Expression) expressions;
  ARRAY(bool) follows_reduction; /* per expression */
  int32_t cost;                  /* of all expressions */
  int reduction_depth;
  bool is_past_root; /* a companion is being inlined */
  Bookmark bookmark; /* in the root, whose pieces come in order and may be thousands */
  Obstacle obstacle;
  int obstacle_loop;
  int64_t obstacle_size; /* of the inner loop of a split, or of the first part of a cut */
} Builder;

/* Every function that gives an expression gives NO_EXPRESSION at an obstacle or without memory. */
static ExpressionId inline_value(Builder *builder, ValueId value, const Affine *position);

static ExpressionId add(Builder *builder, Expression *expression) {
  bool follows = expression->kind == EXPRESSION_REDUCE;
  for (int i = 0; i < expression->operand_count; i++) {
    if (expression->operands[i] == NO_EXPRESSION) return NO_EXPRESSION;
    follows = follows || builder->follows_reduction.items[expression->operands[i]];
  }
  Nest nest = {.expressions = builder->expressions.items, .reduced = builder->domain.reduced};
  nest_update_moving(&nest, expression);
  builder->cost += expression_cost(expression);
  bool added = ARRAY_PUSH(&builder->follows_reduction, follows) &&
               ARRAY_PUSH(&builder->expressions, *expression);
  return planner_check(builder->planner, added) ? (ExpressionId)builder->expressions.count - 1
                                                : NO_EXPRESSION;
}

static DType dtype_of(const Builder *builder, ValueId value) {
  return graph_type(builder->planner->graph, value)->dtype;
}

static ExpressionId add_number(Builder *builder, DType dtype, Argument number) {
  return add(builder, &(Expression){EXPRESSION_NUMBER, .dtype = dtype, .number = number});
}

static ExpressionId request(Builder *builder, RequestKind kind, ValueId value) {
  fusion_request(builder->fusion, kind, value);
  return add_number(builder, dtype_of(builder, value), argument_integer(0));
}

static ExpressionId stop(Builder *builder, Obstacle obstacle, int loop, int64_t size) {
  builder->obstacle = obstacle;
  builder->obstacle_loop = loop;
  builder->obstacle_size = size;
  return NO_EXPRESSION;
}

static bool compose(Builder *builder, const Affine *position, const Extents *shape,
                    const Affine *layout, Affine *result) {
  Split split;
  const Extents *loops = &builder->domain.loops;
  if (affine_compose(loops, position, shape, layout, result, &split)) return true;
  bool helps = split.loop != NO_LOOP && loops->count < MAX_LOOPS;
  stop(builder, helps ? OBSTACLE_SPLIT : OBSTACLE_STUCK, split.loop, split.inner_size);
  return false;
}

static bool coordinate_of(Builder *builder, const Affine *position, const Extents *shape,
                          int dimension, Affine *coordinate) {
  Affine unit = {0};
  unit.steps[dimension] = 1;
  return compose(builder, position, shape, &unit, coordinate);
}

/* Makes a request in place of an expression that was stuck. */
static ExpressionId unless_stuck(Builder *builder, ExpressionId id, RequestKind kind,
                                 ValueId value) {
  if (builder->obstacle != OBSTACLE_STUCK) return id;
  builder->obstacle = OBSTACLE_NONE;
  return request(builder, kind, value);
}

/* Inlines `operand` where `layout`, over the dimensions of `value`, gives its position. */
static ExpressionId inline_through(Builder *builder, ValueId value, const Affine *position,
                                   ValueId operand, const Affine *layout) {
  Extents shape = planner_shape(builder->planner, value);
  Affine inner;
  if (!compose(builder, position, &shape, layout, &inner)) return NO_EXPRESSION;
  return inline_value(builder, operand, &inner);
}

static Affine row_major_of(const Builder *builder, ValueId value) {
  Extents shape = planner_shape(builder->planner, value);
  return affine_row_major(&shape);
}

/* ---- Pads and concatenations ---- */

/* The loops take `coordinate` across `bound`: cuts them there, or has `value` stored. */
static ExpressionId cut_at(Builder *builder, ValueId value, const Affine *coordinate,
                           int64_t bound) {
  int order[MAX_LOOPS];
  bool has_one_loop = affine_order(coordinate, order) == 1;
  int loop = order[0];
  bool is_reduced = builder->reduction_depth > 0 && (builder->domain.reduced & loop_bit(loop));
  bool has_room = builder->fusion->pieces.count + builder->waiting.count + 1 < MAX_PIECES;
  if (value != builder->fusion->root && (!has_one_loop || is_reduced || !has_room)) {
    return request(builder, REQUEST_STORED, value);
  }
  /* The root is resolved before anything below it can split its loops, so it has just one. */
  int64_t step = coordinate->steps[loop];
  int64_t distance = step > 0 ? bound - coordinate->offset : coordinate->offset - bound + 1;
  return stop(builder, OBSTACLE_CUT, loop, (distance + llabs(step) - 1) / llabs(step));
}

static ExpressionId inline_pad(Builder *builder, ValueId value, const Node *node,
                               const Affine *position) {
  ValueId operand = node->arguments[0].value;
  Extents shape = planner_shape(builder->planner, value);
  Extents inner = planner_shape(builder->planner, operand);
  Affine layout = affine_row_major(&inner);
  Affine crossing = {0};
  int64_t bound = -1;
  for (int d = 0; d < shape.count; d++) {
    if (inner.sizes[d] == shape.sizes[d]) continue;
    Affine coordinate;
    if (!coordinate_of(builder, position, &shape, d, &coordinate)) return NO_EXPRESSION;
    Interval range = affine_bounds(&coordinate, &builder->domain.loops);
    int64_t begin = node->arguments[1].items[d].integer.hint;
    int64_t end = begin + inner.sizes[d];
    if (range.highest < begin || range.lowest >= end || begin == end) {
      return add_number(builder, dtype_of(builder, value), node->arguments[2]);
    }
    if (bound < 0 && (range.lowest < begin || range.highest >= end)) {
      crossing = coordinate;
      bound = range.lowest < begin ? begin : end;
    }
    layout.offset -= begin * layout.steps[d];
  }
  if (bound >= 0) return cut_at(builder, value, &crossing, bound);
  return inline_through(builder, value, position, operand, &layout);
}

static ExpressionId inline_concatenation(Builder *builder, ValueId value, const Node *node,
                                         const Affine *position) {
  Extents shape = planner_shape(builder->planner, value);
  int dimension = (int)node->arguments[1].integer.hint;
  Affine coordinate;
  if (!coordinate_of(builder, position, &shape, dimension, &coordinate)) return NO_EXPRESSION;
  Interval range = affine_bounds(&coordinate, &builder->domain.loops);
  Bookmark first = {0};
  Bookmark *mark = value == builder->fusion->root ? &builder->bookmark : &first;
  if (mark->begin > range.lowest) *mark = (Bookmark){0};
  ValueId part = NO_VALUE;
  int64_t end = 0;
  for (;; *mark = (Bookmark){mark->index + 1, end}) {
    part = node->arguments[0].items[mark->index].value;
    end = mark->begin + graph_type(builder->planner->graph, part)->sizes[dimension].hint;
    if (end > range.lowest) break;
  }
  if (range.highest >= end) return cut_at(builder, value, &coordinate, end);
  Affine layout = row_major_of(builder, part);
  layout.offset = -mark->begin * layout.steps[dimension];
  return inline_through(builder, value, position, part, &layout);
}

/* ---- Reductions ---- */

typedef struct Reduction {
  Op op;
  ValueId operand;
  Extents shape; /* of the reduced dimensions */
  Affine layout; /* over those: how far each moves the operand's position */
  Affine first;  /* over the loops: the position of the first element that is reduced */
} Reduction;

static Op combining_op(Op reduction) {
  switch (reduction) {
  case OP_REDUCE_SUM: return OP_ADD;
  case OP_REDUCE_PRODUCT: return OP_MULTIPLY;
  case OP_REDUCE_MAXIMUM: return OP_MAXIMUM;
  default: return OP_MINIMUM;
  }
}

static ExpressionId unroll_reduction(Builder *builder, const Reduction *reduction) {
  DType dtype = dtype_of(builder, reduction->operand);
  /* A sum starts from +0, which shows when every term is -0. */
  ExpressionId total = NO_EXPRESSION;
  if (reduction->op == OP_REDUCE_SUM) total = add_number(builder, dtype, argument_integer(0));
  for (int64_t term = 0; term < extents_total(&reduction->shape); term++) {
    Affine distance;
    affine_compose(&(Extents){0}, &(Affine){.offset = term}, &reduction->shape, &reduction->layout,
                   &distance, NULL);
    Affine position = reduction->first;
    position.offset += distance.offset;
    ExpressionId next = inline_value(builder, reduction->operand, &position);
    if (next != NO_EXPRESSION && total != NO_EXPRESSION) {
      next = add(builder, &(Expression){EXPRESSION_POINTWISE, combining_op(reduction->op), dtype,
                                        .operand_count = 2, .operands = {total, next}});
    }
    if (next == NO_EXPRESSION) return NO_EXPRESSION;
    total = next;
  }
  return total;
}

/* All reductions of a nest run over the same loops: those that do not move their results. */
static bool claim_loops(Domain *domain, const Reduction *reduction, LoopSet kept) {
  Extents *loops = &domain->loops;
  if (extents_moving(loops) == kept && !domain->reduced &&
      loops->count + reduction->shape.count <= MAX_LOOPS) {
    domain->added_count = reduction->shape.count;
    for (int d = 0; d < reduction->shape.count; d++) {
      loops->sizes[loops->count++] = reduction->shape.sizes[d];
    }
  }
  LoopSet others = extents_moving(loops) & ~kept;
  if (domain->reduced && domain->reduced != others) return false;
  if (extents_volume(loops, others) != extents_total(&reduction->shape)) return false;
  domain->reduced = others;
  return true;
}

static ExpressionId fold_reduction(Builder *builder, const Reduction *reduction) {
  Extents reduced = builder->domain.loops;
  for (int k = 0; k < reduced.count; k++) {
    if (!(builder->domain.reduced & loop_bit(k))) reduced.sizes[k] = 1;
  }
  Affine term = affine_row_major(&reduced);
  Affine position;
  if (!compose(builder, &term, &reduction->shape, &reduction->layout, &position)) {
    return NO_EXPRESSION;
  }
  position.offset = reduction->first.offset;
  for (int k = 0; k < reduced.count; k++) position.steps[k] += reduction->first.steps[k];
  builder->reduction_depth++;
  ExpressionId operand = inline_value(builder, reduction->operand, &position);
  builder->reduction_depth--;
  return add(builder,
             &(Expression){EXPRESSION_REDUCE, reduction->op, dtype_of(builder, reduction->operand),
                           .operand_count = 1, .operands = {operand}});
}

static ExpressionId inline_reduction(Builder *builder, ValueId value, const Node *node,
                                     const Affine *position) {
  Reduction reduction = {.op = node->op, .operand = node->arguments[0].value};
  Extents shape = planner_shape(builder->planner, value);
  Extents whole = planner_shape(builder->planner, reduction.operand);
  Affine layout = affine_row_major(&whole);
  if (!compose(builder, position, &shape, &layout, &reduction.first)) return NO_EXPRESSION;
  for (int d = 0; d < whole.count; d++) {
    if (whole.sizes[d] == shape.sizes[d]) continue;
    reduction.layout.steps[reduction.shape.count] = layout.steps[d];
    reduction.shape.sizes[reduction.shape.count++] = whole.sizes[d];
  }
  int64_t terms = extents_total(&reduction.shape);
  ExpressionId id = NO_EXPRESSION;
  if (terms == 1 || (terms <= MAX_UNROLLED && extents_total(&shape) >= MIN_UNROLLED_RESULTS)) {
    id = unroll_reduction(builder, &reduction);
  } else if (claim_loops(&builder->domain, &reduction, affine_moving(position))) {
    id = fold_reduction(builder, &reduction);
  } else {
    return request(builder, REQUEST_STORED, value);
  }
  return value == builder->fusion->root ? id : unless_stuck(builder, id, REQUEST_STORED, value);
}

/* ---- Other nodes ---- */

/* An index that is an `iota` within bounds moves the place instead of being computed. */
static bool fold_index(const Builder *builder, ExpressionId index, int64_t size, int64_t stride,
                       Affine *at) {
  const Expression *iota = &builder->expressions.items[index];
  if (iota->kind != EXPRESSION_IOTA) return false;
  Interval range = affine_bounds(&iota->place.at, &builder->domain.loops);
  if (range.lowest < 0 || range.highest >= size) return false;
  at->offset += iota->place.at.offset * stride;
  for (int k = 0; k < MAX_LOOPS; k++) at->steps[k] += iota->place.at.steps[k] * stride;
  return true;
}

static ExpressionId inline_gather(Builder *builder, ValueId value, const Node *node,
                                  const Affine *position) {
  Planner *planner = builder->planner;
  if (value != builder->fusion->root &&
      !affine_covers(position, &builder->domain.loops, planner_count(planner, value))) {
    return request(builder, REQUEST_STORED, value); /* every index has to be checked */
  }
  Placement table;
  ValueId source = node->arguments[0].value;
  if (!values_find(planner, source, &table)) return request(builder, REQUEST_PLACED, source);
  planner_check(planner, ARRAY_PUSH(&builder->fusion->gathers, value));

  Extents shape = planner_shape(planner, source);
  Expression load = {EXPRESSION_LOAD, .dtype = dtype_of(builder, value),
                     .place = {table.buffer, {.offset = table.at.offset}}};
  ExpressionId distance = add_number(builder, DTYPE_INT64, argument_integer(0));
  for (int d = 0; d < shape.count && distance != NO_EXPRESSION; d++) {
    ExpressionId index = inline_value(builder, node->arguments[1].items[d].value, position);
    if (index == NO_EXPRESSION) return NO_EXPRESSION;
    if (fold_index(builder, index, shape.sizes[d], table.at.steps[d], &load.place.at)) continue;
    distance = add(builder, &(Expression){EXPRESSION_INDEX, .dtype = DTYPE_INT64,
                                          .operand_count = 2, .operands = {distance, index},
                                          .index = {shape.sizes[d], table.at.steps[d]}});
    load.kind = EXPRESSION_GATHER;
    load.operand_count = 1;
    load.operands[0] = distance;
  }
  return distance == NO_EXPRESSION ? NO_EXPRESSION : add(builder, &load);
}

static ExpressionId inline_pointwise(Builder *builder, ValueId value, const Node *node,
                                     const Affine *position) {
  Expression expression = {EXPRESSION_POINTWISE, node->op, dtype_of(builder, value),
                           .operand_count = node->argument_count};
  for (int i = 0; i < node->argument_count; i++) {
    expression.operands[i] = inline_value(builder, node->arguments[i].value, position);
    if (expression.operands[i] == NO_EXPRESSION) return NO_EXPRESSION;
  }
  return add(builder, &expression);
}

static ExpressionId inline_node(Builder *builder, ValueId value, const Affine *position) {
  const ValueInfo *info = &builder->planner->values[value];
  const Node *node = graph_producer(builder->planner->graph, value);
  Extents shape = planner_shape(builder->planner, value);
  Expression leaf = {.dtype = dtype_of(builder, value), .place.buffer = NO_BUFFER};
  if (info->state != VALUE_LAZY) {
    leaf.kind = EXPRESSION_LOAD;
    leaf.place.buffer = info->place.buffer;
    if (!compose(builder, position, &shape, &info->place.at, &leaf.place.at)) return NO_EXPRESSION;
    return add(builder, &leaf);
  }
  const Argument *arguments = node->arguments;
  switch (node->op) {
  case OP_FILL: return add_number(builder, leaf.dtype, arguments[0]);
  case OP_IOTA:
    leaf.kind = EXPRESSION_IOTA;
    if (!coordinate_of(builder, position, &shape, (int)arguments[0].integer.hint, &leaf.place.at)) {
      return NO_EXPRESSION;
    }
    return add(builder, &leaf);
  case OP_RESHAPE:
    return unless_stuck(builder, inline_value(builder, arguments[0].value, position),
                        REQUEST_ROW_MAJOR, arguments[0].value);
  case OP_REINDEX: {
    Affine layout = row_major_of(builder, arguments[0].value);
    layout = affine_reindex(&layout, &arguments[1], &arguments[2], &shape);
    return inline_through(builder, value, position, arguments[0].value, &layout);
  }
  case OP_PAD: return inline_pad(builder, value, node, position);
  case OP_CONCATENATE: return inline_concatenation(builder, value, node, position);
  case OP_GATHER: return inline_gather(builder, value, node, position);
  default:
    return op_info(node->op)->class == CLASS_REDUCTION
               ? inline_reduction(builder, value, node, position)
               : inline_pointwise(builder, value, node, position);
  }
}

/* ---- Visits, and what is not worth inlining ---- */

static ValueInfo *enter_nest(Builder *builder, ValueId value) {
  Fusion *fusion = builder->fusion;
  ValueInfo *info = &builder->planner->values[value];
  if (info->kernel_stamp != fusion->stamp) {
    info->kernel_stamp = fusion->stamp;
    info->inside_uses = 0;
    info->cost = 0;
    planner_check(builder->planner, ARRAY_PUSH(&fusion->members, value));
  }
  if (info->nest_stamp != fusion->nest_stamp) {
    info->nest_stamp = fusion->nest_stamp;
    info->last_visit = NO_VISIT;
    info->elements_computed = 0;
  }
  return info;
}

static ExpressionId inline_computed(Builder *builder, ValueId value, const Affine *position) {
  Fusion *fusion = builder->fusion;
  ValueInfo *info = &builder->planner->values[value];
  const Extents *loops = &builder->domain.loops;
  int64_t elements = extents_volume(loops, affine_moving(position));
  int64_t count = planner_count(builder->planner, value);
  info->elements_computed += elements;
  double repeated_work = (double)(info->elements_computed - count) * info->cost;
  if (info->last_visit != NO_VISIT && repeated_work > (double)count * MEMORY_COST) {
    return request(builder, REQUEST_STORED, value);
  }

  bool is_broadcast = extents_total(loops) / elements > MAX_REPEATS;
  uint32_t request_count = fusion->requests.count;
  int32_t cost_before = builder->cost;
  ExpressionId id = inline_node(builder, value, position);
  if (id == NO_EXPRESSION) return id;
  if (builder->cost - cost_before > info->cost) info->cost = builder->cost - cost_before;
  /* A scalar is computed once anyway, and what follows a reduction once for each of its rows. */
  bool is_scalar = elements == 1 && fusion->requests.count == request_count;
  if (!is_broadcast || is_scalar || builder->follows_reduction.items[id]) return id;
  fusion->requests.count = request_count; /* its own kernel will make those that it needs */
  return request(builder, REQUEST_STORED, value);
}

static ExpressionId inline_value(Builder *builder, ValueId value, const Affine *position) {
  Fusion *fusion = builder->fusion;
  ValueInfo *info = enter_nest(builder, value);
  for (int32_t v = info->last_visit; v != NO_VISIT; v = fusion->visits.items[v].previous) {
    const Visit *visit = &fusion->visits.items[v];
    if (affine_same(&visit->position, position)) return visit->expression;
  }
  if (value == fusion->root && builder->is_past_root)
    return stop(builder, OBSTACLE_STUCK, NO_LOOP, 0);
  ExpressionId id = value != fusion->root && fusion_is_computed(builder->planner, value)
                        ? inline_computed(builder, value, position)
                        : inline_node(builder, value, position);
  if (id == NO_EXPRESSION) return id;
  Visit visit = {*position, id, info->last_visit};
  if (!planner_check(builder->planner, ARRAY_PUSH(&fusion->visits, visit))) return NO_EXPRESSION;
  info->last_visit = (int32_t)fusion->visits.count - 1;
  return id;
}

/* ---- Domains ---- */

static void push_domain(Builder *builder, const Domain *domain) {
  planner_check(builder->planner, ARRAY_PUSH(&builder->waiting, *domain));
}

static void split_domain(Builder *builder, int loop, int64_t inner_size) {
  Domain domain = builder->domain;
  if (loop >= domain.loops.count - domain.added_count) domain.added_count++;
  for (int k = domain.loops.count++; k > loop; k--) {
    domain.loops.sizes[k] = domain.loops.sizes[k - 1];
    domain.position.steps[k] = domain.position.steps[k - 1];
  }
  domain.loops.sizes[loop] /= inner_size;
  domain.loops.sizes[loop + 1] = inner_size;
  domain.position.steps[loop] *= inner_size;
  LoopSet before = loop_bit(loop) - 1;
  domain.reduced = (domain.reduced & (before | loop_bit(loop))) | (domain.reduced & ~before) << 1U;
  push_domain(builder, &domain);
}

static void push_part(Builder *builder, int loop, int64_t begin, int64_t end) {
  Domain part = {.loops = builder->domain.loops, .position = builder->domain.position};
  part.loops.count -= builder->domain.added_count;
  part.loops.sizes[loop] = end - begin;
  part.position.offset += begin * part.position.steps[loop];
  if (end - begin == 1) part.position.steps[loop] = 0;
  push_domain(builder, &part);
}

static void keep_piece(Builder *builder, ExpressionId root) {
  Fusion *fusion = builder->fusion;
  Piece piece = {.position = builder->domain.position, .root = root};
  piece.nest = (Nest){.loops = builder->domain.loops,
                      .reduced = builder->domain.reduced,
                      .expression_count = (int)builder->expressions.count};
  piece.nest.expressions = arena_copy(&fusion->arena, builder->expressions.items,
                                      sizeof(Expression) * builder->expressions.count);
  planner_check(builder->planner, piece.nest.expressions && ARRAY_PUSH(&fusion->pieces, piece));
}

/* A root may overwrite what it reads, so it has to come last: gives a repeat of its expression. */
static ExpressionId inline_companions(Builder *builder, const Affine *position, ExpressionId root) {
  Fusion *fusion = builder->fusion;
  if (fusion->pieces.count + builder->waiting.count + fusion->requests.count > 0) return root;
  builder->is_past_root = true;
  for (int i = 0; i < fusion->companions->count && !fusion->refuses_companions; i++) {
    ExpressionId id = inline_value(builder, fusion->companions->values[i], position);
    fusion->refuses_companions = id == NO_EXPRESSION || fusion->requests.count > 0;
  }
  Expression repeat = builder->expressions.items[root];
  bool repeats = repeat.kind == EXPRESSION_POINTWISE && !builder->domain.reduced;
  fusion->root_comes_early = !repeats;
  return repeats ? add(builder, &repeat) : root;
}

static void build_domain(Builder *builder) {
  Fusion *fusion = builder->fusion;
  uint32_t request_count = fusion->requests.count;
  uint32_t gather_count = fusion->gathers.count;
  fusion->nest_stamp = ++builder->planner->stamp;
  fusion->visits.count = builder->expressions.count = builder->follows_reduction.count = 0;
  builder->obstacle = OBSTACLE_NONE;
  Affine position = builder->domain.position;
  ExpressionId root = inline_value(builder, fusion->root, &position);
  if (root != NO_EXPRESSION) {
    if (fusion->companions->count > 0) root = inline_companions(builder, &position, root);
    keep_piece(builder, root);
    return;
  }
  fusion->requests.count = request_count;
  fusion->gathers.count = gather_count;
  int loop = builder->obstacle_loop;
  if (builder->obstacle == OBSTACLE_SPLIT) {
    split_domain(builder, loop, builder->obstacle_size);
  } else if (planner_check(builder->planner, builder->obstacle == OBSTACLE_CUT)) {
    push_part(builder, loop, builder->obstacle_size, builder->domain.loops.sizes[loop]);
    push_part(builder, loop, 0, builder->obstacle_size);
  }
}

void inline_root(Fusion *fusion) {
  Builder builder = {.fusion = fusion, .planner = fusion->planner};
  Extents shape = planner_shape(fusion->planner, fusion->root);
  Domain whole = {0};
  for (int d = 0; d < shape.count; d++) {
    if (shape.sizes[d] != 1) whole.loops.sizes[whole.loops.count++] = shape.sizes[d];
  }
  whole.position = affine_row_major(&whole.loops);
  push_domain(&builder, &whole);
  while (builder.waiting.count > 0 && !builder.planner->failed) {
    builder.domain = builder.waiting.items[--builder.waiting.count];
    build_domain(&builder);
  }
  ARRAY_RELEASE(&builder.waiting);
  ARRAY_RELEASE(&builder.expressions);
  ARRAY_RELEASE(&builder.follows_reduction);
}
