/* Plans matmul, convolution, attention and pooling, and fuses what follows into them.
 *
 * The latest dense step is held back. If the next kernel reads its result once, element for
 * element, the step writes to that kernel's result instead. Scaling, additions and a clamp at the
 * head of the kernel become terms that are applied in registers; the rest runs on each tile. */
#include <math.h>
#include <string.h>

#include "schedule/planner.h"

enum { TILE_LOOPS = 3, SPATIAL = 2 };

static ValueId result_of(const Planner *planner, const Step *step) {
  return planner->graph->nodes.items[step->node].first_result;
}

static double number_of(const Argument *number) {
  if (number->kind == ARGUMENT_FLOAT) return number->real;
  return number->kind == ARGUMENT_INTEGER ? (double)number->integer.hint : number->boolean;
}

/* convolution(pad(x, 0)) = convolution(x) with more padding, if only spatial dimensions grow. */
static void fold_padding(const Planner *planner, Step *step) {
  const Node *pad = graph_producer(planner->graph, step->value);
  if (pad->op != OP_PAD || planner->values[step->value].state != VALUE_LAZY) return;
  ValueId inner = pad->arguments[0].value;
  Extents padded = planner_shape(planner, step->value);
  Extents shape = planner_shape(planner, inner);
  if (number_of(&pad->arguments[2]) != 0 || extents_total(&shape) == 0) return;
  if (memcmp(padded.sizes, shape.sizes, SPATIAL * sizeof shape.sizes[0]) != 0) return;
  step->value = inner;
  step->folded_padding = &pad->arguments[1];
}

static bool takes_operands(const Planner *planner, Operands operands) {
  for (int i = 0; i < operands.count; i++) {
    if (planner_count(planner, operands.items[i]) == 0) return false;
  }
  return true;
}

/* The first `as_they_lie` operands keep their layout, and the others become row-major. */
static void place_operands(Planner *planner, Step *step, Operands operands, int as_they_lie) {
  step->frozen_places = 0;
  for (int i = 0; i < operands.count; i++) {
    ValueId operand = i == 0 ? step->value : operands.items[i];
    if (i >= as_they_lie) values_store_row_major(planner, operand);
    step->places[i] = values_demand(planner, operand);
    bool is_input = (uint32_t)step->places[i].buffer < planner->graph->inputs.count;
    if (is_input && planner->values[operand].is_frozen) step->frozen_places |= 1U << i;
  }
}

bool dense_step_create(Planner *planner, NodeId node, Step *step) {
  Operands operands = planner_operands(planner, node);
  *step = values_new_step(planner, STEP_DENSE, node, DENSE_PLACE_COUNT);
  if (planner->failed || !takes_operands(planner, operands)) return false;
  ValueId result = result_of(planner, step);
  step->value = operands.items[0];
  step->lowest = -INFINITY;
  step->highest = INFINITY;
  if (planner->graph->nodes.items[node].op == OP_CONVOLUTION) fold_padding(planner, step);
  place_operands(planner, step, operands, operands.count);

  const Target *target = planner->target;
  Affine layout = layout_for_dense(planner, step);
  step->places[PLACE_RESULT] = values_new_home(planner, result, &layout);
  bool accepted = !planner->failed && target->accepts(planner->graph, step);
  if (!accepted && graph_type(planner->graph, result)->dtype == DTYPE_FLOAT32) {
    step->places[PLACE_RESULT] = values_new_buffer(planner, BUFFER_ARENA, result, &layout);
    /* It is mostly a weight that the kernels refuse, and an image had better keep its layout. */
    for (int kept = operands.count; kept >= 0 && !accepted && !planner->failed; kept--) {
      place_operands(planner, step, operands, kept);
      accepted = !planner->failed && target->accepts(planner->graph, step);
    }
  }
  if (!accepted) return false;

  /* The step now needs the first operand as placed, and a folded pad must not be stored. */
  ValueId padded = operands.items[0];
  planner->operands[planner->first_operand[node]] = step->value;
  planner->values[step->value].uses++;
  values_drop_use(planner, padded);
  return true;
}

static void finish(Planner *planner, const Step *step) {
  planner->has_pending = false;
  values_add_step(planner, step);
  values_bind(planner, result_of(planner, step), &step->places[PLACE_RESULT]);
}

void dense_step_finish(Planner *planner) {
  if (planner->has_pending) finish(planner, &planner->pending);
}

/* ---- Epilogues ---- */

typedef struct Epilogue {
  Planner *planner;
  Step step;
  Extents shape; /* of the dense result */
  Nest nest;
} Epilogue;

/* The result as [batch, row, column], which is how the kernels name their tiles. */
static Extents tile_space(const Planner *planner, const Step *step, const Extents *shape) {
  Op op = planner->graph->nodes.items[step->node].op;
  int row = op == OP_CONVOLUTION || op == OP_POOL ? 1 : shape->count - 2;
  Extents space = {TILE_LOOPS, {1, shape->sizes[row], 1}};
  for (int d = 0; d < shape->count; d++) {
    if (d != row) space.sizes[d < row ? 0 : 2] *= shape->sizes[d];
  }
  return space;
}

/* Rewrites the nest over the tile space. Its loops, in the order of `position`, are a reshape of
 * that space. */
static bool adopt_nest(Epilogue *epilogue, const Nest *nest, const Affine *position) {
  Planner *planner = epilogue->planner;
  int order[MAX_LOOPS];
  Extents shape = {.count = affine_order(position, order)};
  for (int d = 0; d < shape.count; d++) shape.sizes[d] = nest->loops.sizes[order[d]];

  Nest *adopted = &epilogue->nest;
  size_t bytes = sizeof(Expression) * (size_t)nest->expression_count;
  *adopted = (Nest){.loops = tile_space(planner, &epilogue->step, &epilogue->shape),
                    .expressions = arena_copy(&planner->plan->arena, nest->expressions, bytes),
                    .expression_count = nest->expression_count};
  if (!planner_check(planner, adopted->expressions != NULL)) return false;
  for (ExpressionId id = 0; id < adopted->expression_count; id++) {
    Expression *expression = &adopted->expressions[id];
    if (expression->kind == EXPRESSION_GATHER) return false; /* a tile's callback cannot fail */
    if (expression_has_place(expression)) {
      Affine *at = &expression->place.at;
      Affine layout = {.offset = at->offset};
      for (int d = 0; d < shape.count; d++) layout.steps[d] = at->steps[order[d]];
      if (!affine_reshape(&shape, &layout, &adopted->loops, at)) return false;
    }
    nest_update_moving(adopted, expression);
  }
  return true;
}

/* A placement over the tile space as one over the result's dimensions, which only splits loops. */
static Placement over_dimensions(const Epilogue *epilogue, const Placement *place) {
  Placement result = *place;
  affine_reshape(&epilogue->nest.loops, &place->at, &epilogue->shape, &result.at);
  return result;
}

/* The pointwise expression that is the only use of `id`, or NULL. */
static Expression *only_user(const Nest *nest, ExpressionId id) {
  Expression *user = NULL;
  for (ExpressionId later = id + 1; later < nest->expression_count; later++) {
    Expression *expression = &nest->expressions[later];
    for (int i = 0; i < expression->operand_count; i++) {
      if (expression->operands[i] != id) continue;
      if (user) return NULL;
      user = expression;
    }
  }
  return user && user->kind == EXPRESSION_POINTWISE ? user : NULL;
}

static bool is_term(const Expression *expression) {
  return expression->kind == EXPRESSION_LOAD || expression->kind == EXPRESSION_NUMBER;
}

static bool has_term(const Step *step, DensePlace place) {
  return step->places[place].buffer != NO_BUFFER;
}

static void set_term(Epilogue *epilogue, DensePlace place, const Expression *term) {
  if (term->kind == EXPRESSION_LOAD) {
    epilogue->step.places[place] = over_dimensions(epilogue, &term->place);
    return;
  }
  float number = (float)number_of(&term->number);
  epilogue->step.places[place] = values_new_constant(epilogue->planner, &number, sizeof number);
}

static bool absorb_addition(Epilogue *epilogue, const Expression *term) {
  const Step *step = &epilogue->step;
  bool is_broadcast = term->moving != extents_moving(&epilogue->nest.loops);
  if (!is_term(term) || has_term(step, PLACE_RESIDUAL)) return false;
  set_term(epilogue, is_broadcast && !has_term(step, PLACE_SHIFT) ? PLACE_SHIFT : PLACE_RESIDUAL,
           term);
  return true;
}

static bool absorb_clamp(Step *step, Op op, const Expression *bound) {
  if (bound->kind != EXPRESSION_NUMBER) return false;
  float number = (float)number_of(&bound->number);
  if (!(number >= step->lowest && number <= step->highest)) return false;
  *(op == OP_MAXIMUM ? &step->lowest : &step->highest) = number;
  return true;
}

/* Makes `user`, which takes the value `id`, part of clamp(value * scale + shift + residual). */
static bool absorb(Epilogue *epilogue, const Expression *user, ExpressionId id) {
  Step *step = &epilogue->step;
  const Expression *expressions = epilogue->nest.expressions;
  if (user->operand_count < 2 || (user->operands[0] != id && user->operands[1] != id)) return false;
  const Expression *other = &expressions[user->operands[user->operands[0] == id]];
  if (user->op == OP_MAXIMUM || user->op == OP_MINIMUM) return absorb_clamp(step, user->op, other);
  if (step->lowest != -INFINITY || step->highest != INFINITY) return false;
  if (user->op == OP_ADD) return absorb_addition(epilogue, other);

  if (user->op != OP_MULTIPLY && user->op != OP_MULTIPLY_ADD) return false;
  if (has_term(step, PLACE_SCALE) || has_term(step, PLACE_SHIFT)) return false;
  if (has_term(step, PLACE_RESIDUAL) || !is_term(other)) return false;
  if (user->op == OP_MULTIPLY_ADD && !absorb_addition(epilogue, &expressions[user->operands[2]])) {
    return false;
  }
  set_term(epilogue, PLACE_SCALE, other);
  return true;
}

/* Gives the expression whose value the dense kernel will store. */
static ExpressionId absorb_terms(Epilogue *epilogue, ExpressionId id) {
  if (epilogue->planner->graph->nodes.items[epilogue->step.node].op == OP_ATTENTION) return id;
  for (;;) {
    const Expression *user = only_user(&epilogue->nest, id);
    if (!user || !absorb(epilogue, user, id)) return id;
    id = (ExpressionId)(user - epilogue->nest.expressions);
  }
}

/* Whether no two elements of a placement can share an address. */
static bool is_one_to_one(const Affine *at, const Extents *loops) {
  int order[MAX_LOOPS];
  int64_t reach = 0;
  for (int k = affine_order(at, order) - 1; k >= 0; k--) {
    if (at->steps[order[k]] <= reach) return false;
    reach += at->steps[order[k]] * (loops->sizes[order[k]] - 1);
  }
  return affine_moving(at) == extents_moving(loops);
}

bool dense_step_finish_with(Planner *planner, const Nest *nest, ExpressionId load,
                            const Affine *position) {
  Epilogue epilogue = {planner, planner->pending,
                       .shape = planner_shape(planner, result_of(planner, &planner->pending))};
  if (nest->reduced || affine_moving(position) != extents_moving(&nest->loops)) return false;
  if (!affine_covers(position, &nest->loops, extents_total(&epilogue.shape))) return false;
  if (nest->expressions[nest->expression_count - 1].dtype != nest->expressions[load].dtype) {
    return false;
  }
  if (!adopt_nest(&epilogue, nest, position)) return false;

  Step *step = &epilogue.step;
  Nest *adopted = &epilogue.nest;
  Placement result = adopted->expressions[adopted->expression_count - 1].place;
  if (!is_one_to_one(&result.at, &adopted->loops)) return false;
  Arena *arena = &planner->plan->arena;
  step->places = arena_copy(arena, step->places, sizeof(Placement) * DENSE_PLACE_COUNT);
  if (!planner_check(planner, step->places != NULL)) return false;
  step->places[PLACE_RESULT] = over_dimensions(&epilogue, &result);
  Expression *stored = &adopted->expressions[absorb_terms(&epilogue, load)];
  *stored = (Expression){.kind = EXPRESSION_LOAD, .dtype = stored->dtype, .place = result};
  if (!planner_check(planner, nest_prune(adopted))) return false;
  if (planner->failed || !planner->target->accepts(planner->graph, step)) return false;

  if (!nest_is_identity(adopted)) {
    step->kernel = (Kernel){arena_copy(arena, adopted, sizeof *adopted), 1};
    if (!planner_check(planner, step->kernel.nests != NULL)) return false;
    nest_tile_epilogue(step->kernel.nests);
  }
  finish(planner, step);
  return true;
}
