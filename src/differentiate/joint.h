/* The joint graph: the lowered forward pass and then the whole backward pass, before it is decided
 * what to save. Each captured value has a lowered value of its own. */
#ifndef STATOR_DIFFERENTIATE_JOINT_H
#define STATOR_DIFFERENTIATE_JOINT_H

#include "differentiate/differentiate.h"
#include "lower/rules.h"

typedef struct PieceEnds {
  ARRAY(ValueId) seeds;     /* by exit: inputs of the joint graph */
  ARRAY(ValueId) gradients; /* by entry */
} PieceEnds;

typedef struct Joint {
  Builder builder; /* first, so that the lowering's callback can find the rest */
  const DerivativeRequest *request;
  Derivative *derivative;
  Arena scratch;
  bool *carries;       /* by captured value: gradients can flow into it */
  NodeId *first_nodes; /* by captured node, and one more: where its lowered nodes begin */
  bool *is_image;      /* by lowered value of the forward pass */
  uint32_t forward_nodes, forward_values;
  ARRAY(PieceEnds) ends; /* by piece */
} Joint;

/* Of a captured node, or 0. */
static inline int32_t joint_checkpoint(const Joint *joint, NodeId node) {
  const int32_t *checkpoints = joint->request->checkpoints;
  return checkpoints && (uint32_t)node < joint->builder.captured->nodes.count ? checkpoints[node]
                                                                              : 0;
}

/* sweep.c: appends the backward pass, and makes the pieces but for their graphs and saved values.
 * Every node that it adds has the captured node that it differentiates for its origin. */
Status joint_sweep(Joint *joint, Error *error);

/* partition.c: chooses what to save, and makes the forward graph and those of the pieces. */
Status joint_partition(Joint *joint, Error *error);

/* regions.c. The other end of a region; for any other node, itself. */
NodeId region_partner(const Graph *graph, NodeId bracket);
/* If a loop's bracket was just lowered, has it also give what the backward loop needs: a `for` the
 * carries with which each pass began, and a `while` the number of its passes. */
void region_prepare_reversal(Builder *b);

/* layout.c. The types fill their memory, and borrow `strides`, of MAX_RANK entries. */

Status joint_find_images(Joint *joint, Error *error);
/* `x` with strides that are ordered as `order` is, unless that is NULL. */
Type type_laid_out_like(Builder *b, const Type *x, const Size *order, Size *strides);
/* For saving a lowered value. `eager` may be NULL. */
Type joint_hidden_type(Joint *joint, ValueId value, const Type *eager, Size *strides);
Type joint_gradient_type(Joint *joint, Crossing crossing, Size *strides);

#endif
