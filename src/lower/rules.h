/* The rules that the rows of `ir/aten.h` name, their variants, and the pieces that they share.
 *
 * A rule returns its node's first result, in the recorded dtype or in the one in which that is
 * computed. It is not called if every result is empty. */
#ifndef STATOR_LOWER_RULES_H
#define STATOR_LOWER_RULES_H

#include "lower/arguments.h"

#define DECLARE(unused, identifier, name, signature, rule, variant)                                \
  ValueId lower_##rule(Builder *b);
STATOR_ATEN_TABLE(DECLARE, )
#undef DECLARE

static const double PI = 3.14159265358979323846;

/* A variant is a primitive, a number that its rule explains, or flags of these. */
enum { SWAPPED = 1 << 12 }; /* beside a primitive: its operands change places */
enum { SPREAD_ROOT = 1, SPREAD_WITH_MEAN = 2 };
enum { EDGE_REFLECT, EDGE_REPLICATE, EDGE_CIRCULAR };
enum { CELL_LSTM, CELL_GRU, CELL_TANH, CELL_RELU };
enum { LOSS_SQUARED, LOSS_SMOOTH, LOSS_HUBER };

/* Lowers every node and output of `b->captured`. `used` is by captured value, and may already ask
 * for results that nothing reads. `after_node` may be NULL. */
Status lower_nodes(Builder *b, Arena *scratch, bool *used, void (*after_node)(Builder *b),
                   Error *error);

typedef ValueId (*Decomposition)(Builder *b);
Decomposition rule_of(Op op); /* NULL unless it is an ATen operator */
int rule_variant(Op op);
/* The current node's arguments, as a host node takes them. NULL when memory runs out. */
const Argument *rule_host_arguments(Builder *b, Arena *scratch);

/* The rule of another ATen operator, on the current node. */
ValueId rule_apply(Builder *b, Op op);

ValueId rule_power(Builder *b, ValueId x, double exponent);
ValueId rule_floor_divide(Builder *b, ValueId x, ValueId y);
ValueId rule_log_add_exp(Builder *b, ValueId x, ValueId y);
ValueId rule_gelu(Builder *b, ValueId x);
ValueId rule_log_sigmoid(Builder *b, ValueId x);
ValueId rule_softmax(Builder *b, ValueId x, int axis);
ValueId rule_safe_softmax(Builder *b, ValueId x, int axis); /* zeros where all is minus infinity */
/* Hides what the attention primitive's mask, which may be NO_VALUE, and its causal flag do. */
ValueId rule_mask_scores(Builder *b, ValueId scores, ValueId mask, bool is_causal);
ValueId rule_norm(Builder *b, ValueId x, double order, Axes axes);
/* The mask of what lies on or beyond a diagonal. */
ValueId rule_triangle(Builder *b, Shape plane, Size offset, bool is_upper);
/* `weight` and `bias` may be NO_VALUE. */
ValueId rule_layer_norm(Builder *b, ValueId x, Axes axes, ValueId weight, ValueId bias,
                        double epsilon);
ValueId rule_linear(Builder *b, ValueId x, ValueId weight, ValueId bias);
/* The rule of an operator that ATen lacks: `max_pool2d_with_indices_backward` without indices. */
ValueId lower_max_pool_pullback(Builder *b);
/* Which result is the gradient of each, or -1, from the output mask at `position`. */
typedef struct Gradients {
  int input, weight, bias;
} Gradients;
Gradients rule_gradients_wanted(Builder *b, int position);
/* The view whose dimensions are those of `shape`, with `places` for its last ones, and then those
 * of the window. */
View rule_windows(Builder *b, Shape shape, Shape places, Shape window, Shape stride,
                  Shape dilation);

#endif
