/* Runs the minifier against an oracle that is a Python object. A Datum is any Python object. */
#include "capture/torch/failure/failure.h"

#include "capture/torch/library.h"
#include "capture/torch/listing.h"
#include "ir/format.h"
#include "ir/verify.h"
#include "minify/minify.h"

static PyObject *describe_candidate(const Graph *graph, const Datum *inputs) {
  PyObject *nodes = PyList_New(graph->nodes.count);
  for (uint32_t i = 0; nodes && i < graph->nodes.count; i++) {
    const Node *node = &graph->nodes.items[i];
    PyObject *arguments = node->op == OP_INPUT ? Py_NewRef(Py_None) : listing_arguments(node);
    nodes = list_fill(nodes, i, Py_BuildValue("iNi", node->origin, arguments, node->first_result));
  }
  PyObject *data = PyList_New(graph->inputs.count);
  for (uint32_t i = 0; data && i < graph->inputs.count; i++) {
    PyList_SET_ITEM(data, i, Py_NewRef((PyObject *)inputs[i]));
  }
  PyObject *outputs = PyList_New(graph->outputs.count);
  for (uint32_t i = 0; outputs && i < graph->outputs.count; i++) {
    outputs = list_fill(outputs, i, PyLong_FromLong(graph->outputs.items[i].value));
  }
  return Py_BuildValue("NNN", nodes, data, outputs);
}

static Status python_failed(Error *error) {
  return error_set(error, STATUS_HOST_FAILED, "the oracle raised an exception");
}

/* Calls a method that gives a list of `count` items, or None for a graph that does not run. */
static Status ask_for_list(PyObject *oracle, const char *method, const Graph *graph,
                           const Datum *inputs, uint32_t count, PyObject **list, Error *error) {
  *list = PyObject_CallMethod(oracle, method, "(N)", describe_candidate(graph, inputs));
  if (!*list) return python_failed(error);
  if (PyList_Check(*list) && PyList_GET_SIZE(*list) == count) return STATUS_OK;
  Py_DECREF(*list);
  return STATUS_INVALID;
}

static Status run(void *context, const Graph *graph, const Datum *inputs, Datum *outputs,
                  Error *error) {
  PyObject *list;
  TRY(ask_for_list(context, "run", graph, inputs, graph->outputs.count, &list, error));
  for (uint32_t i = 0; i < graph->outputs.count; i++)
    outputs[i] = Py_NewRef(PyList_GET_ITEM(list, i));
  Py_DECREF(list);
  return STATUS_OK;
}

static Status infer(void *context, Graph *graph, const Datum *inputs, Error *error) {
  PyObject *list;
  TRY(ask_for_list(context, "infer", graph, inputs, graph->values.count, &list, error));
  for (uint32_t value = 0; value < graph->values.count; value++) {
    PyObject *tuple = PyList_GET_ITEM(list, value);
    if (!PyTuple_Check(tuple) || PyTuple_GET_SIZE(tuple) > MAX_RANK) continue;
    int rank = (int)PyTuple_GET_SIZE(tuple);
    int64_t sizes[MAX_RANK];
    for (int d = 0; d < rank; d++) sizes[d] = PyLong_AsLongLong(PyTuple_GET_ITEM(tuple, d));
    minify_set_sizes(graph, (ValueId)value, rank, sizes);
  }
  Py_DECREF(list);
  return PyErr_Occurred() ? python_failed(error) : STATUS_OK;
}

static Status derive(void *context, Datum from, const Derivation *how, Datum *derived,
                     Error *error) {
  static const char *const fillers[] = {[FILLER_KEPT] = "kept",
                                        [FILLER_ROUNDED] = "rounded",
                                        [FILLER_ZEROS] = "zeros",
                                        [FILLER_ONES] = "ones"};
  PyObject *sizes = PyList_New(how->type->rank);
  for (int d = 0; sizes && d < how->type->rank; d++) {
    sizes = list_fill(sizes, d, PyLong_FromLongLong(how->type->sizes[d].hint));
  }
  *derived = PyObject_CallMethod(context, "derive", "ONis", from, sizes, how->from_end,
                                 fillers[how->filler]);
  if (*derived != Py_None) return *derived ? STATUS_OK : python_failed(error);
  Py_DECREF(Py_None);
  return STATUS_INVALID;
}

static Status digest(void *context, Datum datum, uint64_t *hash, Error *error) {
  PyObject *number = PyObject_CallMethod(context, "digest", "(O)", datum);
  if (number) *hash = PyLong_AsUnsignedLongLongMask(number);
  Py_XDECREF(number);
  return PyErr_Occurred() ? python_failed(error) : STATUS_OK;
}

static void retain(Datum datum) { Py_INCREF((PyObject *)datum); }

static void release(Datum datum) { Py_DECREF((PyObject *)datum); }

static Status fails(void *context, const Graph *graph, const Datum *inputs, bool *answer,
                    Error *error) {
  PyObject *result =
      PyObject_CallMethod(context, "fails", "(N)", describe_candidate(graph, inputs));
  *answer = result == Py_True;
  return succeeded(result) ? STATUS_OK : python_failed(error);
}

static Status checkpoint(void *context, const Graph *graph, const Datum *inputs,
                         const MinifyProgress *progress, Error *error) {
  Text line = {0};
  minify_print_progress(progress, &line);
  PyObject *result = PyObject_CallMethod(context, "checkpoint", "Ns",
                                         describe_candidate(graph, inputs), text_string(&line));
  text_release(&line);
  return succeeded(result) ? STATUS_OK : python_failed(error);
}

static Status read_owners(PyObject *tuple, Graph *graph, MinifyOptions *options, Error *error) {
  uint32_t count = graph->nodes.count;
  NodeId *owners = ARENA_NEW(&graph->arena, NodeId, count + 1);
  if (!owners) return error_no_memory(error);
  for (uint32_t i = 0; i < count; i++) {
    PyObject *item = PyTuple_GetItem(tuple, i);
    long owner = item ? PyLong_AsLong(item) : NO_NODE;
    if (PyErr_Occurred()) return python_failed(error);
    if (owner != NO_NODE && (owner <= (long)i || owner >= (long)count)) {
      return error_set(error, STATUS_INVALID, "the owner of node %u does not follow it", i);
    }
    owners[i] = (NodeId)owner;
    if (owner != NO_NODE) options->owners = owners;
  }
  return STATUS_OK;
}

PyObject *failure_minify(PyObject *Py_UNUSED(module), PyObject *arguments) {
  Oracle oracle = {NULL, run, infer, derive, digest, retain, release, fails, checkpoint};
  MinifyOptions options = {0};
  const char *text;
  PyObject *inputs;
  PyObject *owners;
  if (!PyArg_ParseTuple(arguments, "sO!O!Oid", &text, &PyTuple_Type, &inputs, &PyTuple_Type,
                        &owners, &oracle.context, &options.suspect, &options.seconds)) {
    return NULL;
  }
  Graph *graph = NULL;
  Error error;
  MinifyProgress progress = {0};
  Status status = graph_parse(text, &graph, &error);
  if (status == STATUS_OK) status = graph_verify(graph, &error);
  if (status == STATUS_OK && PyTuple_GET_SIZE(inputs) != graph->inputs.count) {
    status = error_set(&error, STATUS_INVALID, "the graph takes %u inputs", graph->inputs.count);
  }
  if (status == STATUS_OK) status = read_owners(owners, graph, &options, &error);
  if (status == STATUS_OK) {
    status = minify(graph, (const Datum *)PySequence_Fast_ITEMS(inputs), &oracle, &options,
                    &progress, &error);
  }
  graph_destroy(graph);
  if (status == STATUS_OK) return PyBool_FromLong(progress.is_minimal);
  if (status == STATUS_HOST_FAILED) return NULL;
  if (status == STATUS_NO_MEMORY) return PyErr_NoMemory();
  return PyErr_Format(PyExc_ValueError, "%s", error.message);
}
