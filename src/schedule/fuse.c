/* Turns a lazy value into a fused kernel, or into the epilogue of the pending dense step.
 *
 * Besides its root, a kernel stores each value that it computes whole and that others still need.
 * So a residual sum and the norm that reads it are one kernel with two results. */
#include <stdlib.h>
#include <string.h>

#include "schedule/fusion.h"

typedef struct SideResult {
  ValueId value;
  const Visit *visit;
  Placement home;
} SideResult;

typedef struct Attempt {
  Fusion fusion;
  const FuseGoal *goal;
  ARRAY(SideResult) sides;
  Placement home; /* of the root */
} Attempt;

typedef enum Outcome { OUTCOME_WRITTEN, OUTCOME_REFUSED, OUTCOME_AGAIN, OUTCOME_ALONE } Outcome;

static bool is_member(const Fusion *fusion, ValueId value) {
  return fusion->planner->values[value].kernel_stamp == fusion->stamp;
}

static bool is_needed_outside(const Fusion *fusion, ValueId value) {
  const ValueInfo *info = &fusion->planner->values[value];
  return info->uses > (is_member(fusion, value) ? info->inside_uses : 0);
}

/* The visits of a value, if the kernel has one nest; a chain through `previous`. */
static const Visit *last_visit(const Fusion *fusion, ValueId value) {
  const ValueInfo *info = &fusion->planner->values[value];
  if (fusion->pieces.count != 1 || info->nest_stamp != fusion->nest_stamp) return NULL;
  return info->last_visit == NO_VISIT ? NULL : &fusion->visits.items[info->last_visit];
}

/* ---- Side results ---- */

static bool can_store_at(const Fusion *fusion, ValueId value, const Affine *position) {
  const Planner *planner = fusion->planner;
  const Nest *nest = &fusion->pieces.items[0].nest;
  Extents shape = planner_shape(planner, value);
  if (!affine_covers(position, &nest->loops, extents_total(&shape))) return false;
  if ((affine_moving(position) | nest->reduced) != extents_moving(&nest->loops)) return false;
  Affine eager = affine_eager(graph_type(planner->graph, value));
  return affine_compose(&nest->loops, position, &shape, &eager, &eager, NULL);
}

static const Visit *find_whole_visit(const Fusion *fusion, ValueId value) {
  const Visit *visit = last_visit(fusion, value);
  while (visit && !can_store_at(fusion, value, &visit->position)) {
    visit = visit->previous == NO_VISIT ? NULL : &fusion->visits.items[visit->previous];
  }
  return visit;
}

static void count_inside_uses(Fusion *fusion, ValueId user) {
  Planner *planner = fusion->planner;
  Operands operands = planner_operands(planner, planner_node(planner, user));
  for (int i = 0; i < operands.count; i++) {
    if (is_member(fusion, operands.items[i])) planner->values[operands.items[i]].inside_uses++;
  }
}

static int compare_falling(const void *a, const void *b) {
  return *(const ValueId *)b - *(const ValueId *)a;
}

/* Goes from users to operands, finding out which values this kernel makes needless. */
static void choose_side_results(Attempt *attempt) {
  Fusion *fusion = &attempt->fusion;
  Planner *planner = fusion->planner;
  qsort(fusion->members.items, fusion->members.count, sizeof(ValueId), compare_falling);
  for (uint32_t i = 0; i < fusion->members.count; i++) {
    ValueId value = fusion->members.items[i];
    if (planner->values[value].state != VALUE_LAZY) continue;
    bool stays =
        value == fusion->root ? attempt->goal->keeps_value : is_needed_outside(fusion, value);
    bool is_computed = fusion_is_computed(planner, value);
    bool is_given_view =
        planner_class(planner, value) == CLASS_VIEW && planner->values[value].is_output;
    if (stays && value != fusion->root && (is_computed || is_given_view)) {
      SideResult side = {.value = value, .visit = find_whole_visit(fusion, value)};
      if (side.visit) {
        stays = !planner_check(planner, ARRAY_PUSH(&attempt->sides, side));
      } else if (is_computed && planner->values[value].cost > MEMORY_COST) {
        fusion_request(fusion, REQUEST_STORED, value);
        return; /* its kernel changes what is needed of those below it */
      }
    }
    if (!stays) count_inside_uses(fusion, value);
  }
}

/* ---- Stores ---- */

static const Piece *largest_piece(const Fusion *fusion) {
  const Piece *largest = &fusion->pieces.items[0];
  for (uint32_t i = 1; i < fusion->pieces.count; i++) {
    const Piece *piece = &fusion->pieces.items[i];
    if (extents_total(&piece->nest.loops) > extents_total(&largest->nest.loops)) largest = piece;
  }
  return largest;
}

/* The load whose order in memory the results take: the largest, and a dense result above all. */
static Affine find_leader(const Planner *planner, const Nest *nest) {
  Affine leader = {0};
  int64_t largest = 0;
  for (ExpressionId id = 0; id < nest->expression_count; id++) {
    const Expression *load = &nest->expressions[id];
    if (load->kind != EXPRESSION_LOAD) continue;
    int64_t size = extents_volume(&nest->loops, load->moving);
    bool is_pending =
        planner->has_pending && load->place.buffer == planner->pending.places[PLACE_RESULT].buffer;
    if (size < largest || (size == largest && !is_pending)) continue;
    largest = size;
    leader = load->place.at;
  }
  return leader;
}

static Placement choose_home(Planner *planner, ValueId value, const Nest *nest,
                             const Affine *position) {
  Extents shape = planner_shape(planner, value);
  Affine leader = find_leader(planner, nest);
  Affine layout = layout_following(&shape, &nest->loops, position, &leader);
  Affine address;
  if (!affine_compose(&nest->loops, position, &shape, &layout, &address, NULL)) {
    layout = affine_eager(graph_type(planner->graph, value));
  }
  return values_new_home(planner, value, &layout);
}

static void append_store(const Planner *planner, Nest *nest, ValueId value, const Visit *visit,
                         const Placement *home) {
  Expression *store = &nest->expressions[nest->expression_count++];
  *store = (Expression){EXPRESSION_STORE, .dtype = graph_type(planner->graph, value)->dtype,
                        .operand_count = 1, .operands = {visit->expression},
                        .place.buffer = home->buffer};
  Extents shape = planner_shape(planner, value);
  affine_compose(&nest->loops, &visit->position, &shape, &home->at, &store->place.at, NULL);
  nest_update_moving(nest, store);
}

/* Whether `id` reads the buffer of `store` anywhere else than that writes, or too late: a value may
 * be stored as soon as it is known, and a load may be made when it is used. */
static bool is_disturbed(const Nest *nest, ExpressionId id, const Expression *store) {
  const Expression *expression = &nest->expressions[id];
  if (expression_has_buffer(expression) && expression->place.buffer == store->place.buffer &&
      !affine_same(&expression->place.at, &store->place.at)) {
    return true;
  }
  for (int i = 0; id > store->operands[0] && i < expression->operand_count; i++) {
    const Expression *load = &nest->expressions[expression->operands[i]];
    if (load->kind == EXPRESSION_LOAD && load->place.buffer == store->place.buffer) return true;
  }
  return false;
}

/* Tries to store a side result straight into the input that it is to overwrite. */
static bool store_into_input(const Attempt *attempt, Nest *nest, SideResult *side) {
  const Planner *planner = attempt->fusion.planner;
  int32_t input = planner->values[side->value].written_input;
  if (!planner->is_writing_back || input == NO_INPUT || nest->reduced) return false;
  const Expression *root = &nest->expressions[attempt->fusion.pieces.items[0].root];
  if (root->kind == EXPRESSION_LOAD ||
      is_needed_outside(&attempt->fusion, planner->occupants[input]))
    return false;
  Extents shape = planner_shape(planner, side->value);
  Affine address;
  side->home = values_input_place(planner, input);
  if (!affine_compose(&nest->loops, &side->visit->position, &shape, &side->home.at, &address, NULL))
    return false;
  append_store(planner, nest, side->value, side->visit, &side->home);
  const Expression *store = &nest->expressions[nest->expression_count - 1];
  for (ExpressionId id = 0; id < nest->expression_count - 1; id++) {
    if (!is_disturbed(nest, id, store)) continue;
    nest->expression_count--;
    return false;
  }
  return true;
}

/* The root's store comes last in each nest. */
static void add_stores(Attempt *attempt) {
  Fusion *fusion = &attempt->fusion;
  Planner *planner = fusion->planner;
  const Piece *largest = largest_piece(fusion);
  attempt->home = attempt->goal->to
                      ? *attempt->goal->to
                      : choose_home(planner, fusion->root, &largest->nest, &largest->position);
  for (uint32_t p = 0; p < fusion->pieces.count; p++) {
    Piece *piece = &fusion->pieces.items[p];
    Nest *nest = &piece->nest;
    size_t count = (size_t)nest->expression_count;
    Expression *grown = ARENA_NEW(&fusion->arena, Expression, count + attempt->sides.count + 1);
    if (!planner_check(planner, grown != NULL)) return;
    nest->expressions = memcpy(grown, nest->expressions, count * sizeof *grown);
    for (uint32_t i = 0; i < attempt->sides.count; i++) {
      SideResult *side = &attempt->sides.items[i];
      if (store_into_input(attempt, nest, side)) continue;
      side->home = choose_home(planner, side->value, nest, &side->visit->position);
      append_store(planner, nest, side->value, side->visit, &side->home);
    }
    Visit root = {.position = piece->position, .expression = piece->root};
    append_store(planner, nest, fusion->root, &root, &attempt->home);
  }
}

/* An input may be overwritten if nothing else needs it, and each element is read where it is
 * written. */
static bool can_overwrite(const Fusion *fusion, int32_t input) {
  if (is_needed_outside(fusion, fusion->planner->occupants[input])) return false;
  for (uint32_t p = 0; p < fusion->pieces.count; p++) {
    const Nest *nest = &fusion->pieces.items[p].nest;
    const Placement *store = &nest->expressions[nest->expression_count - 1].place;
    for (ExpressionId id = 0; id < nest->expression_count; id++) {
      const Expression *load = &nest->expressions[id];
      if (!expression_has_buffer(load) || load->place.buffer != store->buffer) continue;
      if (!affine_same(&load->place.at, &store->at)) return false;
    }
  }
  return true;
}

/* ---- The pending dense step ---- */

/* The last of the additions and multiplications that alone use a dense result, one after another.
 * They cost nothing there, even if the kernel that needs them cannot be an epilogue. */
static ValueId find_terms(const Fusion *fusion, ValueId value) {
  const Planner *planner = fusion->planner;
  ValueId last = NO_VALUE;
  while (planner->values[value].uses == 1 && planner->values[value].last_user != NO_NODE) {
    const Node *user = &planner->graph->nodes.items[planner->values[value].last_user];
    bool is_term = user->op == OP_ADD || user->op == OP_MULTIPLY || user->op == OP_MULTIPLY_ADD;
    if (!is_term && user->op != OP_RESHAPE) break;
    value = user->first_result;
    if (value == fusion->root || !is_member(fusion, value)) break;
    if (planner->values[value].state != VALUE_LAZY) break;
    if (is_term) last = value;
  }
  return last;
}

/* True if the kernel became the epilogue. Otherwise it makes a request, or ends the dense step. */
static bool join_dense_step(Attempt *attempt, ValueId dense) {
  Fusion *fusion = &attempt->fusion;
  const Visit *visit = last_visit(fusion, dense);
  const Nest *nest = &fusion->pieces.items[0].nest;
  if (visit && visit->previous == NO_VISIT && !nest->reduced && !is_needed_outside(fusion, dense) &&
      dense_step_finish_with(fusion->planner, nest, visit->expression, &visit->position)) {
    return true;
  }
  ValueId terms = find_terms(fusion, dense);
  if (terms != NO_VALUE) {
    fusion_request(fusion, REQUEST_STORED, terms);
    return false;
  }
  dense_step_finish(fusion->planner);
  return false;
}

/* ---- Attempts ---- */

static void add_fused_step(Fusion *fusion) {
  Planner *planner = fusion->planner;
  Arena *arena = &planner->plan->arena;
  Step step = values_new_step(planner, STEP_FUSED, planner_node(planner, fusion->root), 0);
  step.value = fusion->root;
  step.kernel.nests = ARENA_NEW(arena, Nest, fusion->pieces.count);
  for (uint32_t p = 0; p < fusion->pieces.count; p++) {
    Nest nest = fusion->pieces.items[p].nest;
    if (!planner_check(planner, step.kernel.nests && nest_prune(&nest))) return;
    if (nest_is_identity(&nest)) continue;
    nest_tile(&nest);
    nest.expressions =
        arena_copy(arena, nest.expressions, sizeof(Expression) * (size_t)nest.expression_count);
    if (!planner_check(planner, nest.expressions != NULL)) return;
    step.kernel.nests[step.kernel.nest_count++] = nest;
  }
  if (step.kernel.nest_count > 0) values_add_step(planner, &step);
}

static Outcome try_kernel(Attempt *attempt) {
  Fusion *fusion = &attempt->fusion;
  Planner *planner = fusion->planner;
  inline_root(fusion);
  bool may_overwrite =
      attempt->goal->overwritten != NO_INPUT ||
      (planner->has_pending && fusion->pieces.count == 1 && !fusion->pieces.items[0].nest.reduced);
  if (fusion->refuses_companions || (fusion->root_comes_early && may_overwrite))
    return OUTCOME_ALONE;
  if (!planner->failed && fusion->requests.count == 0) choose_side_results(attempt);
  if (planner->failed || fusion->requests.count > 0) return OUTCOME_AGAIN;
  add_stores(attempt);
  if (planner->failed) return OUTCOME_AGAIN;
  int32_t input = attempt->goal->overwritten;
  if (input != NO_INPUT && !can_overwrite(fusion, input)) return OUTCOME_REFUSED;

  bool is_epilogue = false;
  if (planner->has_pending) {
    ValueId dense = planner->graph->nodes.items[planner->pending.node].first_result;
    is_epilogue = is_member(fusion, dense) && join_dense_step(attempt, dense);
    if (fusion->requests.count > 0) return OUTCOME_AGAIN;
  }
  if (!is_epilogue) add_fused_step(fusion);
  for (uint32_t i = 0; i < fusion->gathers.count; i++) {
    planner->values[fusion->gathers.items[i]].must_run = false;
  }
  for (uint32_t i = 0; i < attempt->sides.count; i++) {
    const SideResult *side = &attempt->sides.items[i];
    values_bind(planner, side->value, &side->home);
    if (side->home.buffer == planner->values[side->value].written_input)
      planner->occupants[side->home.buffer] = side->value;
  }
  return OUTCOME_WRITTEN;
}

static int compare_requests(const void *a, const void *b) {
  return ((const Request *)b)->value - ((const Request *)a)->value;
}

/* The latest value goes first, so that its kernel can store the earlier ones on its way. */
static void grant_requests(Fusion *fusion) {
  Planner *planner = fusion->planner;
  if (fusion->requests.count == 0) return;
  qsort(fusion->requests.items, fusion->requests.count, sizeof(Request), compare_requests);
  for (uint32_t i = 0; i < fusion->requests.count && !planner->failed; i++) {
    ValueId value = fusion->requests.items[i].value;
    if (planner->values[value].uses == 0) continue;
    switch (fusion->requests.items[i].kind) {
    case REQUEST_STORED: values_store(planner, value); break;
    case REQUEST_ROW_MAJOR: values_store_row_major(planner, value); break;
    case REQUEST_PLACED: values_demand(planner, value); break;
    }
  }
}

/* Each round stores at least one more value, or gives up the companions, so the rounds end. */
bool fuse_write(Planner *planner, const FuseGoal *goal, Placement *written) {
  Outcome outcome = OUTCOME_AGAIN;
  Companions companions = {0};
  bool is_flushing = planner->is_flushing;
  bool is_alone = !is_flushing;
  planner->is_flushing = false; /* what is stored on request lies below the root */
  while ((outcome == OUTCOME_AGAIN || outcome == OUTCOME_ALONE) && !planner->failed) {
    companions.count = 0;
    if (!is_alone) companions_find(planner, goal->value, &companions);
    Attempt attempt = {
        .fusion = {planner, goal->value, .stamp = ++planner->stamp, .companions = &companions},
        .goal = goal};
    Fusion *fusion = &attempt.fusion;
    outcome = try_kernel(&attempt);
    if (outcome == OUTCOME_WRITTEN) *written = attempt.home;
    is_alone |= outcome == OUTCOME_ALONE;
    if (outcome != OUTCOME_ALONE) grant_requests(fusion);
    ARRAY_RELEASE(&attempt.sides);
    ARRAY_RELEASE(&fusion->pieces);
    ARRAY_RELEASE(&fusion->visits);
    ARRAY_RELEASE(&fusion->requests);
    ARRAY_RELEASE(&fusion->members);
    ARRAY_RELEASE(&fusion->gathers);
    arena_release(&fusion->arena);
  }
  planner->is_flushing = is_flushing;
  return outcome == OUTCOME_WRITTEN && !planner->failed;
}
