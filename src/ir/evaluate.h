/* The plain evaluator, which defines what the primitives mean. It is slow and obvious: one element
 * at a time, with libm's functions, and with sums and products accumulated in double.
 *
 * The graph must be one that `graph_verify` accepts. A failure names its node in `error->origin`.
 */
#ifndef STATOR_IR_EVALUATE_H
#define STATOR_IR_EVALUATE_H

#include "ir/graph.h"
#include "ir/strided.h"

/* Evaluates any primitive but `input` and `host`. `operands` are in `node_visit_operands` order.
 * `result` overlaps none of them, and may be NULL for a node that has none. The exception is
 * that `update` and `scatter` work in place if `result` is their first operand's buffer; a
 * `scatter` that fails may then have written some elements. Only `sort_order` and `attention`
 * allocate. */
Status evaluate_node(const Graph *graph, NodeId node, const Strided *operands,
                     const Strided *result, Error *error);

/* Runs host nodes: reads `operands` and fills `results`, none of which has eager's strides. */
typedef struct EvaluatorHost {
  void *context;
  bool (*call)(void *context, const Graph *graph, NodeId node, const Strided *operands,
               const Strided *results);
} EvaluatorHost;

/* There is one buffer per input and per output; that of an output which overwrites an input may be
 * the input's own. Nothing is written unless every node succeeds. `host` may be NULL. */
Status evaluate_graph(const Graph *graph, const Strided *inputs, const Strided *outputs,
                      const EvaluatorHost *host, Error *error);

#endif
