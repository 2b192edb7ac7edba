/* Describes programs and failures to Python. */
#include "capture/torch/program.h"

#include "capture/torch/family.h"
#include "capture/torch/library.h"
#include "capture/torch/training.h"
#include "ir/format.h"

PyObject *report_graph(const Graph *graph) {
  Text text = {0};
  if (graph) graph_print(graph, &text);
  return text_to_python(&text);
}

static PyObject *report_plan(const Program *program) {
  Text text = {0};
  if (program->executable) {
    executable_print(program->executable, &text);
    executable_print_source(program->executable, &text);
  }
  const Derivative *derivative = program->training ? &program->training->derivative : NULL;
  for (uint32_t i = 0; derivative && i <= derivative->pieces.count; i++) {
    text_append(&text, i ? "\nA piece of the backward pass:\n" : "\nThe forward pass:\n");
    graph_print(i ? derivative->pieces.items[i - 1].graph : derivative->forward, &text);
  }
  return text_to_python(&text);
}

/* Consumes the item, and on failure the list. */
static PyObject *append(PyObject *list, PyObject *item) {
  if (list && (!item || PyList_Append(list, item) < 0)) Py_CLEAR(list);
  Py_XDECREF(item);
  return list;
}

static PyObject *report_host_operators(const Program *program) {
  PyObject *names = PyList_New(0);
  int part_count = program->executable ? executable_part_count(program->executable) : 0;
  for (int part = 0; part < part_count; part++) {
    const Graph *graph = executable_graph(executable_part(program->executable, part));
    for (uint32_t i = 0; names && i < graph->nodes.count; i++) {
      const Node *node = &graph->nodes.items[i];
      if (node->op == OP_HOST) names = append(names, PyUnicode_FromString(node->target));
    }
  }
  return names;
}

PyObject *program_describe(const Program *program, bool verbose) {
  const Graph *graph = program->graph;
  const Program *first = family_first(program);
  PyObject *record = Py_BuildValue(
      "{sIsIsisNsd}", "op_count", graph ? graph->nodes.count - graph->inputs.count : 0,
      "input_count", program->inputs.count, "kernel_count",
      first->executable ? executable_kernel_count(first->executable) : 0, "host_ops",
      report_host_operators(first), "backend_seconds", program->backend_seconds);
  if (!record || !verbose) return record;
  PyObject *texts =
      Py_BuildValue("{sNsN}", "graph", report_graph(graph), "plan", report_plan(first));
  if (!texts || PyDict_Update(record, texts) < 0) Py_CLEAR(record);
  Py_XDECREF(texts);
  return record;
}

typedef struct OperandReport {
  const Graph *graph;
  PyObject *texts;
} OperandReport;

static void report_operand(ValueId operand, void *context) {
  OperandReport *report = context;
  if (!report->texts) return;
  Text text = {0};
  graph_print_type(report->graph, graph_type(report->graph, operand), &text);
  report->texts = append(report->texts, text_to_python(&text));
}

static PyObject *report_operands(const Graph *graph, const Node *node) {
  OperandReport report = {graph, PyList_New(0)};
  if (node) node_visit_operands(node, report_operand, &report);
  return report.texts;
}

static PyObject *report_stages(const Error *error) {
  PyObject *stages = PyList_New(error->stage_count);
  for (int i = 0; stages && i < error->stage_count; i++) {
    const ErrorStage *stage = &error->stages[i];
    stages = list_fill(stages, i, Py_BuildValue("ssi", stage->name, stage->file, stage->line));
  }
  return stages;
}

PyObject *report_source(const Node *node) {
  if (!node || !node->source.file) Py_RETURN_NONE;
  return Py_BuildValue("sis", node->source.file, node->source.line, node->source.function);
}

const char *report_target(const Node *node) {
  return node->op == OP_HOST ? node->target : op_info(node->op)->name;
}

static const char *status_name(Status status) {
  switch (status) {
  case STATUS_NO_MEMORY: return "no_memory";
  case STATUS_UNSUPPORTED: return "unsupported";
  case STATUS_INVALID: return "invalid";
  default: return "internal";
  }
}

void report_error(PyObject *session, const Graph *graph, const Error *error) {
  bool has_origin = error->origin >= 0 && (uint32_t)error->origin < graph->nodes.count;
  const Node *node = has_origin ? &graph->nodes.items[error->origin] : NULL;
  PyObject *exception =
      PyObject_CallMethod(session, "compiler_error", "({sssssNsssNsN})", "status",
                          status_name(error->status), "message", error->message, "stages",
                          report_stages(error), "target", node ? report_target(node) : NULL,
                          "arguments", report_operands(graph, node), "source", report_source(node));
  if (exception) PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
  Py_XDECREF(exception);
}
