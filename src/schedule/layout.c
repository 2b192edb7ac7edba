/* Chooses the order of dimensions in memory. A dense kernel writes any order at the same cost, so
 * its result gets the one that its users wish for. A fused kernel follows its largest operand, so
 * that a choice flows on through pointwise work and nothing is transposed twice. */
#include <stdlib.h>

#include "schedule/planner.h"

enum { CHANNELS = 1 };

static bool is_image_op(Op op) { return op == OP_CONVOLUTION || op == OP_POOL; }

/* The dimension of a reindex's operand that the result walks along `dimension`. */
static int source_dimension(const Node *node, int result_rank, int dimension) {
  for (uint32_t d = 0; d < node->arguments[1].count; d++) {
    if (node->arguments[2].items[d * result_rank + dimension].integer.hint == 1) return (int)d;
  }
  return ANY_DIMENSION;
}

/* Whether the last dimensions are reduced together with part of one that a reshape has split, as a
 * group norm's channels are. With that part innermost, no loop would be long. */
static bool reduces_groups(const Planner *planner, const Node *node) {
  const Argument *dimensions = &node->arguments[1];
  int last = graph_type(planner->graph, node->first_result)->rank - 1;
  return dimensions->count > 1 && dimensions->items[dimensions->count - 1].integer.hint == last &&
         graph_producer(planner->graph, node->arguments[0].value)->op == OP_RESHAPE;
}

static int wish_for_operands(const Planner *planner, NodeId id) {
  const Node *node = &planner->graph->nodes.items[id];
  if (is_image_op(node->op)) {
    Step step = {.kind = STEP_DENSE, .node = id, .value = node->arguments[0].value};
    bool has_weight = node->op == OP_CONVOLUTION;
    if (has_weight && planner->values[node->arguments[1].value].is_frozen)
      step.frozen_places = 1U << 1;
    return planner->target->preferred_dimension(planner->graph, &step, 0);
  }
  OpClass class = op_info(node->op)->class;
  if (class == CLASS_REDUCTION && node->arguments[1].count == 1) {
    return (int)node->arguments[1].items[0].integer.hint;
  }
  if (class == CLASS_REDUCTION && reduces_groups(planner, node)) {
    return graph_type(planner->graph, node->first_result)->rank - 1;
  }
  if (node->result_count != 1) return ANY_DIMENSION;
  int wish = planner->values[node->first_result].wished_dimension;
  if (class == CLASS_POINTWISE || node->op == OP_PAD || node->op == OP_CONCATENATE) return wish;
  if (node->op == OP_RESHAPE && wish == graph_type(planner->graph, node->first_result)->rank - 1) {
    return graph_type(planner->graph, node->arguments[0].value)->rank - 1;
  }
  if (node->op != OP_REINDEX || wish == ANY_DIMENSION) return ANY_DIMENSION;
  return source_dimension(node, graph_type(planner->graph, node->first_result)->rank, wish);
}

/* Walks backwards, so the first user that has a wish is the one that is heard. */
void layout_gather_wishes(Planner *planner) {
  for (NodeId id = (NodeId)planner->graph->nodes.count - 1; id >= 0; id--) {
    int wish = wish_for_operands(planner, id);
    Operands operands = planner_operands(planner, id);
    if (is_image_op(planner->graph->nodes.items[id].op)) operands.count = 1;
    for (int i = 0; wish != ANY_DIMENSION && i < operands.count; i++) {
      planner->values[operands.items[i]].wished_dimension = wish;
    }
  }
}

static bool wants_channels_last(const Planner *planner, const Step *step, ValueId result) {
  int wish = planner->values[result].wished_dimension;
  if (wish == ANY_DIMENSION) {
    wish = planner->target->preferred_dimension(planner->graph, step, PLACE_RESULT);
  }
  return wish == ANY_DIMENSION ? step->places[0].at.steps[CHANNELS] == 1 : wish == CHANNELS;
}

Affine layout_for_dense(const Planner *planner, const Step *step) {
  const Node *node = &planner->graph->nodes.items[step->node];
  Extents shape = planner_shape(planner, node->first_result);
  if (node->op == OP_ATTENTION) {
    /* The heads of one token lie together, which is how the projection after it reads them. */
    return affine_ordered(&shape, (const int[]){0, 2, 1, 3});
  }
  if (!is_image_op(node->op) || !wants_channels_last(planner, step, node->first_result)) {
    return affine_row_major(&shape);
  }
  int order[MAX_LOOPS] = {0};
  for (int k = 1; k < shape.count; k++) order[k] = k + 1 < shape.count ? k + 1 : CHANNELS;
  return affine_ordered(&shape, order);
}

/* How far `leader` moves along the longest of the loops that walk a dimension, or 0 if none does.
 */
static int64_t leader_stride(const Extents *loops, const Affine *position, const Affine *leader,
                             int64_t step, int64_t size) {
  int longest = NO_LOOP;
  for (int k = 0; k < loops->count; k++) {
    if (position->steps[k] < step || position->steps[k] >= step * size) continue;
    if (longest == NO_LOOP || loops->sizes[k] > loops->sizes[longest]) longest = k;
  }
  return longest == NO_LOOP ? 0 : llabs(leader->steps[longest]);
}

Affine layout_following(const Extents *shape, const Extents *loops, const Affine *position,
                        const Affine *leader) {
  Affine row_major = affine_row_major(shape);
  Affine strides = {0};
  for (int d = 0; d < shape->count; d++) {
    strides.steps[d] = shape->sizes[d] == 1 ? 1
                                            : leader_stride(loops, position, leader,
                                                            row_major.steps[d], shape->sizes[d]);
    if (strides.steps[d] == 0) return row_major;
  }
  int order[MAX_LOOPS];
  affine_order(&strides, order);
  return affine_ordered(shape, order);
}
