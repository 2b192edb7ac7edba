/* The part of a captured graph that eager must run to differentiate one piece itself. All nodes
 * before the piece's last stay, so that random operators draw what they drew. */
#include "differentiate/differentiate.h"

/* The piece's nodes read through `inner`, which has the entries' aliases; others, through `outer`.
 */
static void copy_nodes(const Graph *captured, const Derivative *derivative, int32_t index,
                       Graph *graph, ValueId *inner, ValueId *outer) {
  const Piece *piece = &derivative->pieces.items[index];
  NodeId last = (NodeId)captured->nodes.count - 1;
  while (derivative->piece_of_node[last] != index) last--;
  for (NodeId id = 0; (uint32_t)id < captured->nodes.count; id++) {
    const Node *node = &captured->nodes.items[id];
    if (node->op != OP_INPUT && (id > last || node->result_count == 0)) continue;
    bool is_own = derivative->piece_of_node[id] == index;
    if (graph_copy_node(graph, captured, id, is_own ? inner : outer) == NO_NODE) return;
    for (ValueId v = node->first_result; v < node->first_result + node->result_count; v++)
      inner[v] = outer[v] = is_own ? inner[v] : outer[v];
    for (uint32_t i = 0; i < piece->entries.count; i++) {
      ValueId entry = piece->entries.items[i].value;
      if (captured->values.items[entry].producer != id) continue;
      Argument operand = argument_value(outer[entry]);
      inner[entry] = graph_add(graph, OP_ATEN_ALIAS, &operand, 1, *graph_type(captured, entry));
    }
  }
  for (uint32_t i = 0; i < piece->exits.count; i++)
    graph_add_output(graph, inner[piece->exits.items[i].value], -1);
  for (uint32_t i = 0; i < piece->entries.count; i++)
    graph_add_output(graph, inner[piece->entries.items[i].value], -1);
}

Status derivative_excerpt(const Graph *captured, const Derivative *derivative, int32_t piece,
                          Graph **excerpt, Error *error) {
  Graph *graph = graph_create_derived(captured);
  ValueId *inner = graph_create_value_map(captured);
  ValueId *outer = graph_create_value_map(captured);
  bool has_memory = graph && inner && outer;
  if (has_memory) copy_nodes(captured, derivative, piece, graph, inner, outer);
  Status status = has_memory ? graph_status(graph, error) : error_no_memory(error);
  memory_free(inner);
  memory_free(outer);
  if (status != STATUS_OK) graph_destroy(graph);
  *excerpt = status == STATUS_OK ? graph : NULL;
  return status;
}
