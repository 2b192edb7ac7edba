/* A fused kernel, as plain data that any executor can run or print as source.
 *
 * A kernel is one or more loop nests that write disjoint parts of its results: a pad or a
 * concatenation cuts the iteration space into pieces, so that no nest tests a bound. A nest is a
 * list of expressions in SSA form, each a function of the loop counters. */
#ifndef STATOR_SCHEDULE_KERNEL_H
#define STATOR_SCHEDULE_KERNEL_H

#include "schedule/affine.h"

typedef int32_t BufferId;
typedef int32_t ExpressionId;
enum { NO_BUFFER = -1, NO_EXPRESSION = -1, MAX_EXPRESSION_OPERANDS = 3 };

/* Elements of a buffer, over the loops of a nest or the dimensions of a value. */
typedef struct Placement {
  BufferId buffer;
  Affine at; /* in elements */
} Placement;

typedef enum ExpressionKind {
  EXPRESSION_NUMBER,    /* `number`, converted */
  EXPRESSION_IOTA,      /* `place.at` itself */
  EXPRESSION_LOAD,      /* the element at `place` */
  EXPRESSION_POINTWISE, /* `op` of the operands */
  EXPRESSION_REDUCE,    /* `op` of the operand over all the reduced loops */
  EXPRESSION_INDEX,     /* a + b * `index.stride`; fails unless 0 <= b < `index.size` */
  EXPRESSION_GATHER,    /* the element that lies as far beyond `place` as the operand says */
  EXPRESSION_STORE,     /* writes the operand to `place` */
} ExpressionKind;

typedef struct Expression {
  ExpressionKind kind;
  Op op;
  DType dtype;
  LoopSet moving; /* the loops on which it depends */
  int operand_count;
  ExpressionId operands[MAX_EXPRESSION_OPERANDS];
  union {
    Placement place;
    Argument number;
    struct {
      int64_t size, stride;
    } index;
  };
} Expression;

/* The last two loops, the rows and the columns, advance a tile at a time. If any loop is reduced,
 * one of those two is. The tiles fix the order of a reduction: they are folded in row-major order
 * of the reduced loops, whatever the number of threads. */
typedef struct Nest {
  Extents loops;
  LoopSet reduced;
  int64_t tile_rows, tile_columns;
  bool is_transposed; /* an epilogue whose rows are the dense result's columns */
  Expression *expressions;
  int expression_count;
} Nest;

typedef struct Kernel {
  Nest *nests;
  int nest_count;
} Kernel;

static inline bool expression_has_buffer(const Expression *expression) {
  return expression->kind == EXPRESSION_LOAD || expression->kind == EXPRESSION_GATHER ||
         expression->kind == EXPRESSION_STORE;
}

static inline bool expression_has_place(const Expression *expression) {
  return expression_has_buffer(expression) || expression->kind == EXPRESSION_IOTA;
}

/* Work per element, counted in vector additions. */
int expression_cost(const Expression *expression);
/* Sets `moving` from the expression's place and operands. */
void nest_update_moving(const Nest *nest, Expression *expression);
/* Drops the expressions that no store needs. False when memory runs out. */
bool nest_prune(Nest *nest);
/* Whether the nest only stores elements where it loaded them. */
bool nest_is_identity(const Nest *nest);
/* Merges and orders the loops, and chooses the tile. */
void nest_tile(Nest *nest);
/* Chooses the tile of a nest over a dense result's [batch, row, column], whose last expression
 * stores that result. The last two loops change places if that walks memory in order. */
void nest_tile_epilogue(Nest *nest);
/* A rough time on one core. */
double nest_nanoseconds(const Nest *nest);

#endif
