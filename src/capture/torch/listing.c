#include "capture/torch/listing.h"

#include "capture/torch/arguments.h"
#include "capture/torch/library.h"
#include "capture/torch/program.h"
#include "capture/torch/tensor.h"
#include "ir/format.h"
#include "ir/verify.h"

static PyObject *describe_nodes(const Graph *graph,
                                PyObject *(*describe)(const Graph *, const Node *)) {
  PyObject *nodes = PyList_New(graph->nodes.count);
  for (uint32_t i = 0; nodes && i < graph->nodes.count; i++)
    nodes = list_fill(nodes, i, describe(graph, &graph->nodes.items[i]));
  return nodes;
}

static PyObject *describe_outputs(const Graph *graph) {
  PyObject *outputs = PyList_New(graph->outputs.count);
  for (uint32_t i = 0; outputs && i < graph->outputs.count; i++) {
    const Output *output = &graph->outputs.items[i];
    outputs = list_fill(outputs, i, Py_BuildValue("ii", output->value, output->into_input));
  }
  return outputs;
}

/* ---- At the hints, with strides ---- */

static PyObject *describe_operand(ValueId value, void *Py_UNUSED(context)) {
  return Py_BuildValue("(i)", value);
}

PyObject *listing_arguments(const Node *node) {
  Argument arguments = argument_list(node->arguments, (uint32_t)node->argument_count);
  return argument_to_python(&arguments, describe_operand, NULL);
}

static PyObject *describe_results(const Graph *graph, const Node *node) {
  PyObject *results = PyList_New(node->result_count);
  for (int i = 0; results && i < node->result_count; i++) {
    ValueId value = node->first_result + i;
    const Type *type = graph_type(graph, value);
    Geometry geometry = geometry_of_type(type);
    PyObject *result =
        Py_BuildValue("NNN", tensor_pack_geometry(&geometry), PyBool_FromLong(type->is_number),
                      PyBool_FromLong(graph->values.items[value].alias_set != value));
    results = list_fill(results, i, result);
  }
  return results;
}

static PyObject *describe_fixed_node(const Graph *graph, const Node *node) {
  return Py_BuildValue("sNNN", report_target(node), listing_arguments(node),
                       describe_results(graph, node), report_source(node));
}

static PyObject *describe_fixed(const Graph *graph) {
  return Py_BuildValue("NN", describe_nodes(graph, describe_fixed_node), describe_outputs(graph));
}

/* ---- With symbolic sizes ---- */

/* A constant, ("symbol", number, hint), or (operation, left, right). */
static PyObject *describe_size(const Graph *graph, Size size) {
  if (size_is_constant(size)) return PyLong_FromLongLong(size.hint);
  const SizeExpression *term = &graph->sizes->expressions.items[size.expression - 1];
  const char *name =
      term->operation == SIZE_SYMBOL ? "symbol" : size_operation_spelling(term->operation);
  return Py_BuildValue("sNN", name, describe_size(graph, term->left),
                       describe_size(graph, term->right));
}

static PyObject *describe_sizes(const Graph *graph, const Size *sizes, int count) {
  PyObject *list = PyList_New(count);
  for (int d = 0; list && d < count; d++) list = list_fill(list, d, describe_size(graph, sizes[d]));
  return list;
}

static PyObject *describe_argument(const Graph *graph, const Argument *argument) {
  if (argument->kind == ARGUMENT_VALUE) return Py_BuildValue("si", "value", argument->value);
  if (argument->kind == ARGUMENT_INTEGER) return describe_size(graph, argument->integer);
  if (argument->kind != ARGUMENT_LIST) return argument_to_python(argument, NULL, NULL);
  PyObject *list = PyList_New(argument->count);
  for (uint32_t i = 0; list && i < argument->count; i++) {
    list = list_fill(list, i, describe_argument(graph, &argument->items[i]));
  }
  return list;
}

static PyObject *describe_symbolic_node(const Graph *graph, const Node *node) {
  PyObject *results = PyList_New(node->result_count);
  for (int i = 0; results && i < node->result_count; i++) {
    const Type *type = graph_type(graph, node->first_result + i);
    results = list_fill(results, i,
                        Py_BuildValue("ON", library.dtypes[type->dtype],
                                      describe_sizes(graph, type->sizes, type->rank)));
  }
  Argument arguments = argument_list(node->arguments, (uint32_t)node->argument_count);
  return Py_BuildValue("sNNN", report_target(node), describe_argument(graph, &arguments), results,
                       report_source(node));
}

static PyObject *describe_assumptions(const Graph *graph) {
  PyObject *assumptions = PyList_New(graph->sizes->assumptions.count);
  for (uint32_t i = 0; assumptions && i < graph->sizes->assumptions.count; i++) {
    const SizeAssumption *each = &graph->sizes->assumptions.items[i];
    assumptions = list_fill(assumptions, i,
                            Py_BuildValue("sNN", size_relation_spelling(each->relation),
                                          describe_size(graph, each->left),
                                          describe_size(graph, each->right)));
  }
  return assumptions;
}

static PyObject *describe_symbolic(const Graph *graph) {
  return Py_BuildValue("NNN", describe_nodes(graph, describe_symbolic_node),
                       describe_outputs(graph), describe_assumptions(graph));
}

/* ---- From a graph's text ---- */

static PyObject *describe_text(PyObject *text, PyObject *(*describe)(const Graph *)) {
  const char *characters = PyUnicode_AsUTF8(text);
  if (!characters) return NULL;
  Graph *graph = NULL;
  Error error;
  Status status = graph_parse(characters, &graph, &error);
  if (status == STATUS_OK) status = graph_verify(graph, &error);
  PyObject *description =
      status == STATUS_OK ? describe(graph) : PyErr_Format(PyExc_ValueError, "%s", error.message);
  graph_destroy(graph);
  return description;
}

static PyObject *describe_graph(PyObject *Py_UNUSED(module), PyObject *text) {
  return describe_text(text, describe_fixed);
}

static PyObject *describe_symbolically(PyObject *Py_UNUSED(module), PyObject *text) {
  return describe_text(text, describe_symbolic);
}

int listing_initialize(PyObject *module) {
  static PyMethodDef functions[] = {
      {"describe_graph", describe_graph, METH_O, NULL},
      {"describe_symbolically", describe_symbolically, METH_O, NULL},
      {0},
  };
  return PyModule_AddFunctions(module, functions);
}
