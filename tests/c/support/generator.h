/* The parts from which `random_graph.c` makes its steps: shapes, operands and error bounds. */
#ifndef STATOR_TESTS_GENERATOR_H
#define STATOR_TESTS_GENERATOR_H

#include "support/dice.h"
#include "support/random_graph.h"

enum { GENERATOR_MAX_RANK = 5, GENERATOR_MAX_TERMS = 512 };

typedef struct Shape {
  int rank;
  int64_t sizes[MAX_RANK];
} Shape;

/* A value. If it is floating, `bound` limits its magnitude and `error` its rounding. */
typedef struct Term {
  ValueId value;
  DType dtype;
  Shape shape;
  double bound, error;
} Term;

/* The arguments of `reindex` and `update`, and the shape of the part that they address. */
typedef struct Window {
  Shape shape;
  int64_t starts[MAX_RANK], steps[MAX_RANK][MAX_RANK];
} Window;

typedef struct Generator {
  Graph *graph;
  const RandomGraphOptions *options;
  Dice *dice;
  Term terms[GENERATOR_MAX_TERMS]; /* the results of the steps so far */
  int term_count;
} Generator;

#define ARGUMENTS(...)                                                                             \
  (Argument[]){__VA_ARGS__}, (int)(sizeof((Argument[]){__VA_ARGS__}) / sizeof(Argument))

int64_t generator_count(Shape shape);
Shape generator_shape(Generator *generator, int rank);
DType generator_dtype(Generator *generator);
Argument generator_list(Generator *generator, const int64_t *integers, int count);

/* Adds a node whose result has the dtype and shape of `like`, and returns it with like's bounds. */
Term generator_add(Generator *generator, Op op, Term like, const Argument *arguments, int count);
Term generator_input(Generator *generator, DType dtype, Shape shape);
Term generator_fill(Generator *generator, Term like, double number);
/* `x op number`, with x's bounds. */
Term generator_with_number(Generator *generator, Op op, Term x, double number);
/* The same elements with random strides that do not overlap, as an output or host operand needs. */
Term generator_with_strides(Generator *generator, Term x);
Term generator_clamp(Generator *generator, Term x, double bound);
/* Adds one rounding to the error, if there is some already or `always` is set. */
Term generator_round(Term x, bool always);

/* Any earlier term, most likely a recent one. */
Term generator_pick(Generator *generator);
/* An earlier term, converted, if one fits; else a new input, broadcast, constant or fill. */
Term generator_match(Generator *generator, DType dtype, Shape shape);
bool generator_can_convert(Term x, DType dtype);
Term generator_convert(Generator *generator, Term x, DType dtype);

Window generator_window(Generator *generator, Shape whole, bool is_one_to_one);
void generator_window_arguments(Generator *generator, const Window *window, int whole_rank,
                                Argument *starts_and_steps);
Term generator_reindex(Generator *generator, Term x, const Window *window);
Term generator_broadcast(Generator *generator, Term x, Shape shape);

#endif
