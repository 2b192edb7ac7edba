/* `stator show`: a model as text, as a plan, or for Graphviz. */
#include <inttypes.h>

#include "cli/commands.h"
#include "model/model.h"

/* Graphviz reads entities and backslashes in a quoted label, and these are all that it reads. */
static void print_label(const char *words, Text *dot) {
  Text plain = {0};
  name_print(words, &plain);
  for (const char *at = text_string(&plain); *at; at++) {
    if (*at == '"' || *at == '\\') text_append(dot, "\\");
    text_append_bytes(dot, at, 1);
    if (*at == '&') text_append(dot, "amp;");
  }
  dot->failed |= plain.failed;
  text_release(&plain);
}

static void print_vertex(const Signature *signature, const char *name, const Type *type,
                         const char *shape, Text *dot) {
  text_append(dot, " [shape=%s, label=\"", shape);
  print_label(name, dot);
  if (type) {
    Text words = {0};
    signature_print_type(signature, type, &words);
    text_append(dot, "\\n");
    print_label(text_string(&words), dot);
    dot->failed |= words.failed;
    text_release(&words);
  }
  text_append(dot, "\"];\n");
}

typedef struct Edges {
  const Graph *graph;
  NodeId node;
  Text *dot;
} Edges;

static void print_edge(ValueId operand, void *context) {
  const Edges *edges = context;
  text_append(edges->dot, "  n%" PRId32 " -> n%" PRId32 ";\n",
              edges->graph->values.items[operand].producer, edges->node);
}

static void print_inputs(const Signature *signature, const Ports *ports, const char *shape,
                         Text *dot) {
  const Graph *graph = signature->graph;
  for (uint32_t i = 0; i < ports->count; i++) {
    const Port *port = &ports->items[i];
    text_append(dot, "  n%" PRId32,
                graph->values.items[graph->inputs.items[port->position]].producer);
    print_vertex(signature, port->name, port->type, shape, dot);
  }
}

static void print_nodes(const Signature *signature, Text *dot) {
  const Graph *graph = signature->graph;
  for (NodeId id = 0; (uint32_t)id < graph->nodes.count; id++) {
    const Node *node = &graph->nodes.items[id];
    if (node->op == OP_INPUT) continue;
    if (node->op == OP_IF || node->op == OP_WHILE || node->op == OP_FOR) {
      text_append(dot, "  subgraph cluster%" PRId32 " {\n", id);
    }
    text_append(dot, "  n%" PRId32, id);
    print_vertex(signature, node->target ? node->target : op_info(node->op)->name,
                 node->result_count ? graph_type(graph, node->first_result) : NULL, "box", dot);
    if (node->op == OP_END_IF || node->op == OP_END_WHILE || node->op == OP_END_FOR) {
      text_append(dot, "  }\n");
    }
  }
}

static void print_dot(const Signature *signature, Text *dot) {
  const Graph *graph = signature->graph;
  text_append(dot, "digraph model {\n");
  print_inputs(signature, &signature->inputs, "ellipse", dot);
  print_inputs(signature, &signature->weights, "plaintext", dot);
  print_nodes(signature, dot);
  for (NodeId id = 0; (uint32_t)id < graph->nodes.count; id++) {
    node_visit_operands(&graph->nodes.items[id], print_edge, &(Edges){graph, id, dot});
  }
  for (uint32_t i = 0, named = 0; i < graph->outputs.count; i++) {
    const Output *output = &graph->outputs.items[i];
    text_append(dot, "  n%" PRId32 " -> ", graph->values.items[output->value].producer);
    if (output->into_input >= 0) {
      ValueId input = graph->inputs.items[output->into_input];
      text_append(dot, "n%" PRId32 " [style=dashed];\n", graph->values.items[input].producer);
      continue;
    }
    const Port *port = &signature->outputs.items[named++];
    text_append(dot, "output%" PRIu32 ";\n  output%" PRIu32, i, i);
    print_vertex(signature, port->name, port->type, "ellipse", dot);
  }
  text_append(dot, "}\n");
}

static Status print_plan(const Model *model, Text *text, Error *error) {
  Executable *executable = NULL;
  TRY(model_compile(model, NULL, &executable, error));
  executable_print(executable, text);
  executable_destroy(executable);
  return STATUS_OK;
}

static Status print_model(const Model *model, Text *text, Error *error) {
  Text names = {0};
  Status status = model_find_host_operators(model, &names, error);
  if (names.length > 0) {
    text_append(text, "# needs PyTorch to run ");
    name_print(names.characters, text);
    text_append(text, "\n");
  }
  text_release(&names);
  model_print(model, text);
  return status;
}

Status command_show(const Options *options, Error *error) {
  ModelFile file;
  Text text = {0};
  Status status = model_file_open(options->subject, &file, error);
  bool wants_dot = options->values[OPTION_DOT], wants_plan = options->values[OPTION_PLAN];
  if (status == STATUS_OK && wants_dot) print_dot(&file.model.signature, &text);
  if (status == STATUS_OK && wants_plan) status = print_plan(&file.model, &text, error);
  if (status == STATUS_OK && !wants_dot && !wants_plan) {
    status = print_model(&file.model, &text, error);
  }
  if (status == STATUS_OK) status = print_and_release(&text, error);
  text_release(&text);
  model_file_close(&file);
  return status;
}
