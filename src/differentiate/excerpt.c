/* The part of a captured graph that eager must run to differentiate one piece itself. All nodes
 * before the piece's last stay, so that random operators draw what they drew. */
#include "differentiate/differentiate.h"

typedef struct Excerpt {
  const Graph *captured;
  const Piece *piece;
  Graph *graph;
  ValueId *inner; /* through which the piece's nodes read; it has the entries' aliases */
  ValueId *outer; /* for the others */
} Excerpt;

static void copy_node(const Excerpt *excerpt, NodeId id, bool is_own) {
  const Graph *captured = excerpt->captured;
  const Node *node = &captured->nodes.items[id];
  ValueId *inner = excerpt->inner, *outer = excerpt->outer;
  if (graph_copy_node(excerpt->graph, captured, id, is_own ? inner : outer) == NO_NODE) return;
  for (ValueId v = node->first_result; v < node->first_result + node->result_count; v++)
    inner[v] = outer[v] = is_own ? inner[v] : outer[v];
  for (uint32_t i = 0; i < excerpt->piece->entries.count; i++) {
    ValueId entry = excerpt->piece->entries.items[i].value;
    if (captured->values.items[entry].producer != id) continue;
    Argument operand = argument_value(outer[entry]);
    inner[entry] =
        graph_add(excerpt->graph, OP_ATEN_ALIAS, &operand, 1, *graph_type(captured, entry));
  }
}

/* The inputs come first, so that none has its alias inside a region. */
static void copy_nodes(const Graph *captured, const Derivative *derivative, int32_t index,
                       Graph *graph, ValueId *inner, ValueId *outer) {
  const Piece *piece = &derivative->pieces.items[index];
  Excerpt excerpt = {captured, piece, graph, inner, outer};
  NodeId last = (NodeId)captured->nodes.count - 1;
  while (derivative->piece_of_node[last] != index) last--;
  for (uint32_t i = 0; i < captured->inputs.count; i++)
    copy_node(&excerpt, captured->values.items[captured->inputs.items[i]].producer, false);
  for (NodeId id = 0; id <= last; id++) {
    const Node *node = &captured->nodes.items[id];
    bool matters = node->result_count > 0 || op_info(node->op)->class == CLASS_CONTROL;
    if (matters && node->op != OP_INPUT)
      copy_node(&excerpt, id, derivative->piece_of_node[id] == index);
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
