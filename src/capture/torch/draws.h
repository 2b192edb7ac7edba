/* Dropout's masks, drawn from PyTorch's generator by a kernel of ours that is ten times as fast.
 *
 * Neither the layout of the generator's state nor the way that `bernoulli_` uses it is promised,
 * and the latter depends on the build and the CPU. So the first use compares the two, values and
 * final state, and on any difference all draws stay with PyTorch. */
#ifndef STATOR_CAPTURE_TORCH_DRAWS_H
#define STATOR_CAPTURE_TORCH_DRAWS_H

#include "capture/torch/overload.h"
#include "ir/graph.h"

/* Whether `draws_fill` can stand in for this host node. Never raises. */
bool draws_replace(const Graph *graph, const Node *node, const Overload *overload);

/* Fills the node's result, and advances the generator as PyTorch would. */
bool draws_fill(const Graph *graph, const Node *node, float *result);

#endif
