/* The derivative of one ATen node: from the gradients of its results to those of its operands.
 *
 * A rule builds primitives as a decomposition does, and reads its node in the same way. It reads
 * an operand or a result only if eager saves that. If it declines, PyTorch's autograd is asked. */
#ifndef STATOR_DIFFERENTIATE_PULLBACK_H
#define STATOR_DIFFERENTIATE_PULLBACK_H

#include "differentiate/joint.h"

typedef struct Gift {
  ValueId operand; /* captured */
  ValueId gradient;
} Gift;

typedef struct Pullback {
  Builder *b;
  Joint *joint;
  const ValueId *seeds; /* by result; NO_VALUE where no gradient came */
  ARRAY(Gift) gifts;
  /* By lowered value of the forward pass, and clear between nodes. */
  ValueId *totals;
  bool *flows;
} Pullback;

/* Fills `gifts` for the builder's node. False only when memory runs out. */
bool pullback_node(Pullback *p);
/* The results, one bit each, that the rule for an operator reads although nothing else may. */
unsigned pullback_needed_results(Op op);

/* The gradient of the first result, which declines if any other has one. */
ValueId pullback_seed(Pullback *p);
ValueId pullback_result(Pullback *p, int index);
bool pullback_wants(const Pullback *p, int position);
/* Gives an argument a gradient, which is summed over the dimensions that it was broadcast along. */
void pullback_give(Pullback *p, int position, ValueId gradient);
void pullback_give_reshaped(Pullback *p, int position, ValueId gradient);
void pullback_give_to(Pullback *p, ValueId operand, ValueId gradient);
/* Declines if an argument from `first` on wants a gradient. */
void pullback_refuse_from(Pullback *p, int first);

/* Runs the decomposition of another operator on lowered values, and gives its last result. */
ValueId pullback_borrow(Pullback *p, ValueId (*rule)(Builder *), int variant,
                        const Argument *arguments, int count, const Type *results,
                        int result_count);

ValueId gradient_add(Builder *b, ValueId total, ValueId term); /* `total` may be NO_VALUE */
ValueId gradient_sign(Builder *b, ValueId x);
/* pointwise.c: through a primitive of one operand x, whose result is y. */
ValueId gradient_of_function(Builder *b, Op op, ValueId g, ValueId x, ValueId y);

/* primitives.c: differentiates the node's decomposition. */
void pull_through(Pullback *p);
/* regions.c: `pullback_node` for the bracket that ends a region. */
bool pull_region(Pullback *p);
/* views.c: the gradient of the operand of a `reindex`. */
ValueId pull_reindex(Builder *b, const Node *node, ValueId gradient);
View view_of_node(const Builder *b, const Node *node, Shape shape);
/* dense.c: the gradients of the query, the key, the value and the mask of an `attention`. */
void pull_attention(Builder *b, const Node *node, ValueId gradient, ValueId *gradients);

// clang-format off
#define STATOR_PULLBACKS(X) \
  /* pointwise.c */ \
  X(unary) X(binary) \
  X(relu) X(clamp) X(clamp_side) X(relu6) X(gelu) X(silu) X(softplus) X(mish) X(elu) X(celu) \
  X(hardsigmoid) X(hardswish) X(log_sigmoid) X(power) X(reciprocal) X(reciprocal_root) X(nothing) \
  /* reductions.c */ \
  X(reduce) X(extreme_and_place) X(spread) X(norm) X(log_sum_exp) X(softmax) X(log_softmax) \
  X(layer_norm) X(rms_norm) X(group_norm) X(native_group_norm) X(batch_norm) \
  X(negative_log_likelihood) X(regression_loss) X(binary_cross_entropy_of_logits) \
  /* dense.c */ \
  X(linear) X(matmul) X(convolution) X(max_pool) X(average_pool) X(adaptive_average_pool) \
  X(embedding) \
  /* views.c */ \
  X(split) X(unbind)
// clang-format on
#define X(name) void pull_##name(Pullback *p);
STATOR_PULLBACKS(X)
#undef X

#endif
