/* Turns a nest as the fuser built it into one that runs well: without dead expressions, with the
 * fewest loops, and with a tile whose columns lie along memory. */
#include "schedule/kernel.h"

#include <stdlib.h>

#include "base/arithmetic.h"

enum {
  LANES = 16,               /* of the widest vector, in floats; tiles are multiples of it */
  TILE_ELEMENTS = 2048,     /* 8 KiB of floats, so that a few tiles share L1 */
  RESIDENT_ELEMENTS = 8192, /* a reduction this long is held whole, and so computed in one pass */
  EDGE_COLUMNS = 32,
  NARROW_COLUMNS = 64,
  WIDE_COLUMNS = 512,
  SHORT_STEP = 4,
  FEW_ROWS = 8,
  SHARED_TILES = 8,
  COSTLY = 8,
  STRIDED_COST = 16,   /* of moving elements one at a time */
  TRANSPOSED_COST = 4, /* of moving them through a transposition in registers */
  SHORT_STEP_COST = 2, /* or through a permutation */
  ROW_OVERHEAD = 24,   /* of starting a row, in elements */
};

static const double ADDITIONS_PER_NANOSECOND = 24;

int expression_cost(const Expression *expression) {
  switch (expression->kind) {
  case EXPRESSION_NUMBER:
  case EXPRESSION_IOTA:
  case EXPRESSION_LOAD:
  case EXPRESSION_STORE: return 0;
  case EXPRESSION_POINTWISE: return op_info(expression->op)->flags & OP_COSTLY ? COSTLY : 1;
  default: return COSTLY;
  }
}

void nest_update_moving(const Nest *nest, Expression *expression) {
  LoopSet moving = expression_has_place(expression) ? affine_moving(&expression->place.at) : 0;
  for (int i = 0; i < expression->operand_count; i++) {
    moving |= nest->expressions[expression->operands[i]].moving;
  }
  expression->moving = expression->kind == EXPRESSION_REDUCE ? moving & ~nest->reduced : moving;
}

bool nest_prune(Nest *nest) {
  /* Zero for a dead expression; else one, and later its new index plus one. */
  ExpressionId *kept = memory_allocate(sizeof *kept * (size_t)nest->expression_count);
  if (!kept) return false;
  for (ExpressionId id = nest->expression_count - 1; id >= 0; id--) {
    const Expression *expression = &nest->expressions[id];
    if (expression->kind == EXPRESSION_STORE) kept[id] = 1;
    for (int i = 0; kept[id] && i < expression->operand_count; i++) {
      kept[expression->operands[i]] = 1;
    }
  }
  int count = 0;
  for (ExpressionId id = 0; id < nest->expression_count; id++) {
    if (!kept[id]) continue;
    Expression *moved = &nest->expressions[count];
    if (count != id) *moved = nest->expressions[id];
    for (int i = 0; i < moved->operand_count; i++) {
      moved->operands[i] = kept[moved->operands[i]] - 1;
    }
    nest_update_moving(nest, moved);
    kept[id] = ++count;
  }
  nest->expression_count = count;
  memory_free(kept);
  return true;
}

bool nest_is_identity(const Nest *nest) {
  if (nest->expression_count != 2 || nest->expressions[0].kind != EXPRESSION_LOAD) return false;
  const Placement *from = &nest->expressions[0].place;
  const Placement *to = &nest->expressions[1].place;
  return from->buffer == to->buffer && affine_same(&from->at, &to->at);
}

/* ---- Loop order ---- */

/* Makes loop k what loop order[k] was; NO_LOOP gives a new one of size 1. */
static void reorder_loops(Nest *nest, const int *order, int count) {
  Extents loops = {.count = count};
  LoopSet reduced = 0;
  for (int k = 0; k < count; k++) {
    loops.sizes[k] = order[k] == NO_LOOP ? 1 : nest->loops.sizes[order[k]];
    if (order[k] != NO_LOOP && (nest->reduced & loop_bit(order[k]))) reduced |= loop_bit(k);
  }
  nest->loops = loops;
  nest->reduced = reduced;
  for (ExpressionId id = 0; id < nest->expression_count; id++) {
    Expression *expression = &nest->expressions[id];
    if (expression_has_place(expression)) {
      const Affine *old = &expression->place.at;
      Affine at = {.offset = old->offset};
      for (int k = 0; k < count; k++) at.steps[k] = order[k] == NO_LOOP ? 0 : old->steps[order[k]];
      expression->place.at = at;
    }
    nest_update_moving(nest, expression);
  }
}

/* Positive if memory is better walked with `inner` inside `outer`: each access that both loops
 * move votes with its size. */
static double order_vote(const Nest *nest, int outer, int inner) {
  double vote = 0;
  for (ExpressionId id = 0; id < nest->expression_count; id++) {
    const Expression *expression = &nest->expressions[id];
    if (!expression_has_buffer(expression)) continue;
    int64_t outer_step = llabs(expression->place.at.steps[outer]);
    int64_t inner_step = llabs(expression->place.at.steps[inner]);
    if (outer_step == 0 || inner_step == 0) continue;
    double size = (double)extents_volume(&nest->loops, expression->moving);
    vote += outer_step >= inner_step ? size : -size;
  }
  return vote;
}

static void sort_loops(Nest *nest) {
  int order[MAX_LOOPS];
  int count = 0;
  for (int k = 0; k < nest->loops.count; k++) {
    if (nest->loops.sizes[k] == 1) continue;
    int place = count++;
    for (; place > 0 && order_vote(nest, order[place - 1], k) < 0; place--) {
      order[place] = order[place - 1];
    }
    order[place] = k;
  }
  reorder_loops(nest, order, count);
}

static bool is_reduced(const Nest *nest, int loop) { return nest->reduced & loop_bit(loop); }

static bool can_merge(const Nest *nest, int outer, int inner) {
  if (is_reduced(nest, outer) != is_reduced(nest, inner)) return false;
  for (ExpressionId id = 0; id < nest->expression_count; id++) {
    if (!expression_has_place(&nest->expressions[id])) continue;
    const int64_t *steps = nest->expressions[id].place.at.steps;
    if (steps[outer] != steps[inner] * nest->loops.sizes[inner]) return false;
  }
  return true;
}

static void merge_loops(Nest *nest) {
  int order[MAX_LOOPS];
  int count = 0;
  for (int k = 0; k < nest->loops.count; k++) {
    if (count > 0 && can_merge(nest, order[count - 1], k)) {
      nest->loops.sizes[k] *= nest->loops.sizes[order[--count]];
    }
    order[count++] = k;
  }
  reorder_loops(nest, order, count);
}

/* ---- The tile ---- */

/* The cost per element of moving an access. */
static int access_cost(const Expression *access, int row, int column) {
  const int64_t *steps = access->place.at.steps;
  if (steps[column] == 0 || steps[column] == 1) return 1;
  if (dtype_bytes(access->dtype) != sizeof(float)) return STRIDED_COST;
  if (steps[column] >= -1 && steps[column] <= SHORT_STEP) return SHORT_STEP_COST;
  return row != NO_LOOP && steps[row] == 1 ? TRANSPOSED_COST : STRIDED_COST;
}

/* The largest part of at most `limit` that divides `size` about evenly, in whole `multiple`s. */
static int64_t even_part(int64_t size, int64_t limit, int64_t multiple) {
  if (size <= limit) return size;
  if (limit <= multiple) return limit < 1 ? 1 : limit;
  int64_t parts = (size + limit - 1) / limit;
  return round_up((size + parts - 1) / parts, multiple);
}

/* How many rows should be taken together: those that share cache lines, or a few that share work.
 */
static int64_t rows_together(const Nest *nest, int row, int column) {
  int64_t rows = row == NO_LOOP ? 1 : nest->loops.sizes[row];
  for (ExpressionId id = 0; rows > 1 && id < nest->expression_count; id++) {
    const Expression *expression = &nest->expressions[id];
    if (!(expression->moving & loop_bit(column))) continue;
    if (expression_has_buffer(expression)) {
      const int64_t *steps = expression->place.at.steps;
      if (steps[row] == 1 && llabs(steps[column]) > 1) return smaller(rows, LANES);
    } else if (rows <= FEW_ROWS && expression->kind == EXPRESSION_POINTWISE &&
               !(expression->moving & loop_bit(row))) {
      return rows;
    }
  }
  return 1;
}

typedef struct Tile {
  int64_t rows, columns;
} Tile;

/* Judged by whether anything is stored along the reduced loops, as a softmax or a norm is. */
static bool takes_several_passes(const Nest *nest) {
  for (ExpressionId id = 0; id < nest->expression_count; id++) {
    const Expression *expression = &nest->expressions[id];
    if (expression->kind == EXPRESSION_STORE && (expression->moving & nest->reduced)) return true;
  }
  return false;
}

/* A reduction across rows wants long runs of memory and several tiles to share between threads.
 * One that takes several passes wants all its rows in one tile too. */
static int64_t columns_across(const Nest *nest, int64_t rows) {
  int64_t results = extents_volume(&nest->loops, ~nest->reduced);
  int64_t limit = takes_several_passes(nest) && rows * NARROW_COLUMNS <= RESIDENT_ELEMENTS
                      ? smaller(RESIDENT_ELEMENTS / rows / LANES * LANES, WIDE_COLUMNS)
                      : TILE_ELEMENTS;
  return smaller(round_up(results / SHARED_TILES + 1, NARROW_COLUMNS), limit);
}

/* As the side edge of a stencil does. In short tiles that runs in step with the interior, whose
 * cache lines it shares. */
static bool stores_far_apart(const Nest *nest, int column) {
  const Expression *store = &nest->expressions[nest->expression_count - 1];
  return llabs(store->place.at.steps[column]) >= NARROW_COLUMNS;
}

static Tile choose_tile(const Nest *nest, int row, int column) {
  int64_t rows = row == NO_LOOP ? 1 : nest->loops.sizes[row];
  int64_t columns = nest->loops.sizes[column];
  bool reduces_rows = row != NO_LOOP && is_reduced(nest, row);
  int64_t together = rows_together(nest, row, column);
  int64_t column_limit = TILE_ELEMENTS / together / LANES * LANES;
  int64_t elements = TILE_ELEMENTS;
  if (is_reduced(nest, column)) {
    int64_t resident = (reduces_rows ? rows : together) * columns;
    if (resident <= RESIDENT_ELEMENTS) {
      column_limit = columns;
      if (resident > elements) elements = resident;
    }
  } else if (reduces_rows) {
    column_limit = columns_across(nest, rows);
    elements = RESIDENT_ELEMENTS;
  } else if (rows == 1 && stores_far_apart(nest, column)) {
    column_limit = EDGE_COLUMNS;
  }
  Tile tile = {.columns = even_part(columns, column_limit, LANES)};
  tile.rows = even_part(rows, elements / tile.columns, together);
  return tile;
}

/* The work of the whole nest with these rows and columns. An expression is computed once for a
 * tile's rows if it does not depend on them, and once in all if it depends on nothing else. */
static double tile_cost(const Nest *nest, int row, int column) {
  const int64_t *sizes = nest->loops.sizes;
  Tile tile = choose_tile(nest, row, column);
  double padded = (double)round_up(tile.columns, LANES) + ROW_OVERHEAD;
  double tiles = (double)extents_total(&nest->loops) / (double)(tile.rows * tile.columns);
  LoopSet whole = 0;
  if (sizes[column] == tile.columns) whole |= loop_bit(column);
  if (row != NO_LOOP && sizes[row] == tile.rows) whole |= loop_bit(row);

  double cost = 0;
  for (ExpressionId id = 0; id < nest->expression_count; id++) {
    const Expression *expression = &nest->expressions[id];
    LoopSet moving = expression->moving;
    if (expression->kind == EXPRESSION_REDUCE) moving |= nest->reduced;
    int each = expression_has_buffer(expression) ? access_cost(expression, row, column)
                                                 : expression_cost(expression);
    double elements = row != NO_LOOP && (moving & loop_bit(row)) ? (double)tile.rows : 1;
    if (moving & loop_bit(column)) elements *= padded;
    cost += each * (elements + 4 * ROW_OVERHEAD) * (moving & ~whole ? tiles : 1);
  }
  return cost;
}

/* Tries every pair of loops. A pair must win clearly to displace one that lies further inside,
 * since the cost knows nothing of caches. */
static void choose_tile_loops(const Nest *nest, int *best_row, int *best_column) {
  const double clear_win = 0.7;
  int count = nest->loops.count;
  *best_row = NO_LOOP;
  *best_column = count - 1;
  double best = 0;
  for (int column = count - 1; column >= 0; column--) {
    for (int row = count - 1; row >= 0; row--) {
      if (row == column) continue;
      if (nest->reduced && !is_reduced(nest, row) && !is_reduced(nest, column)) continue;
      double cost = tile_cost(nest, row, column);
      if (*best_row != NO_LOOP && cost >= best * clear_win) continue;
      best = cost;
      *best_row = row;
      *best_column = column;
    }
  }
}

static void size_tile(Nest *nest) {
  Tile tile = choose_tile(nest, nest->loops.count - 2, nest->loops.count - 1);
  nest->tile_rows = tile.rows;
  nest->tile_columns = tile.columns;
}

void nest_tile(Nest *nest) {
  sort_loops(nest);
  merge_loops(nest);
  int row = NO_LOOP;
  int column = NO_LOOP;
  if (nest->loops.count > 0) choose_tile_loops(nest, &row, &column);
  int order[MAX_LOOPS];
  int count = 0;
  for (int k = 0; k < nest->loops.count; k++) {
    if (k != row && k != column) order[count++] = k;
  }
  order[count++] = row;
  order[count++] = column;
  reorder_loops(nest, order, count);
  size_tile(nest);
}

void nest_tile_epilogue(Nest *nest) {
  const Affine *result = &nest->expressions[nest->expression_count - 1].place.at;
  nest->is_transposed = result->steps[1] == 1;
  if (nest->is_transposed) reorder_loops(nest, (const int[]){0, 2, 1}, 3);
  size_tile(nest);
}

double nest_nanoseconds(const Nest *nest) {
  int column = nest->loops.count - 1;
  return tile_cost(nest, column - 1, column) / ADDITIONS_PER_NANOSECOND;
}
