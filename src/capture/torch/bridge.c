/* Starts the bridge, and gives Python what it needs to convert between graphs and FX. */
#include "capture/torch/bridge.h"

#include "capture/failure/failure.h"
#include "capture/torch/arguments.h"
#include "capture/torch/classify.h"
#include "capture/torch/library.h"
#include "capture/torch/operation.h"
#include "capture/torch/program.h"
#include "capture/torch/tensor.h"
#include "capture/torch/training.h"
#include "ir/format.h"
#include "ir/verify.h"

static PyObject *describe_operand(ValueId value, void *context) {
  (void)context;
  return Py_BuildValue("(i)", value);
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

static PyObject *describe_nodes(const Graph *graph) {
  PyObject *nodes = PyList_New(graph->nodes.count);
  for (uint32_t i = 0; nodes && i < graph->nodes.count; i++) {
    const Node *node = &graph->nodes.items[i];
    Argument arguments = argument_list(node->arguments, (uint32_t)node->argument_count);
    PyObject *description = Py_BuildValue("sNNN", report_target(node),
                                          argument_to_python(&arguments, describe_operand, NULL),
                                          describe_results(graph, node), report_source(node));
    nodes = list_fill(nodes, i, description);
  }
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

static PyObject *describe_graph(PyObject *module, PyObject *text) {
  (void)module;
  const char *characters = PyUnicode_AsUTF8(text);
  if (!characters) return NULL;
  Graph *graph = NULL;
  Error error;
  if (graph_parse(characters, &graph, &error) != STATUS_OK) {
    return PyErr_Format(PyExc_ValueError, "%s", error.message);
  }
  PyObject *description = graph_verify(graph, &error) == STATUS_OK
                              ? Py_BuildValue("NN", describe_nodes(graph), describe_outputs(graph))
                              : PyErr_Format(PyExc_ValueError, "%s", error.message);
  graph_destroy(graph);
  return description;
}

/* The elements of an output may not overlap, so an expanded tensor is written out. */
static ValueId read_as_output(Tape *tape, TapeId id) {
  ValueId value = storage_read(tape, id);
  Geometry geometry = tape_tensor(tape, id)->geometry;
  if (!geometry_may_repeat(&geometry)) return value;
  int64_t stride = 1;
  for (int d = geometry.rank - 1; d >= 0; stride *= geometry.sizes[d--])
    geometry.strides[d] = stride;
  return operation_add_copy(tape, value, &geometry);
}

/* The outputs are the returned tensors as values, whatever they alias, then the written inputs. */
static PyObject *print_recording(Tape *tape, PyObject *result) {
  if (!PyTuple_Check(result)) return PyErr_Format(PyExc_TypeError, "expected a tuple of tensors");
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(result); i++) {
    TapeId id = tape_identify(tape, PyTuple_GET_ITEM(result, i));
    if (id == TAPE_NONE) return PyErr_Format(PyExc_TypeError, "expected a tuple of tensors");
    graph_add_output(tape->graph, read_as_output(tape, id), -1);
  }
  Program *program = tape_finish_empty(tape);
  int status = program ? finish_graph(tape, tape_mark(tape), NULL, 0, program) : -1;
  program_destroy(program);
  if (status < 0) return NULL;
  Error error;
  if (graph_status(tape->graph, &error) == STATUS_OK) return report_graph(tape->graph);
  return PyErr_Format(PyExc_ValueError, "%s", error.message);
}

static PyObject *record_call(Tape *tape, TapeCall *call, TapeOperand *operands) {
  for (int i = 0; i < call->operand_count; i++) {
    PyObject *input = call->arguments[i];
    if (!bridge_is_tensor(input)) return PyErr_Format(PyExc_TypeError, "input %d is no tensor", i);
    operands[i] = (TapeOperand){input, tape_add_input(tape, input), i};
    if (operands[i].id == TAPE_NONE) return NULL;
  }
  call->operands = operands;
  PyObject *result = tape_call_python(tape, call);
  if (!result) return NULL;
  PyObject *text = tape->outcome == TAPE_RECORDED
                       ? print_recording(tape, result)
                       : PyErr_Format(PyExc_ValueError, "the call is no graph: %s", tape->reason);
  Py_DECREF(result);
  return text;
}

static PyObject *record_graph(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
  (void)module;
  if (count < 1) return PyErr_Format(PyExc_TypeError, "expected a callable and its inputs");
  TapeCall call = {.callable = arguments[0],
                   .arguments = arguments + 1,
                   .positional_count = count - 1,
                   .operand_count = (int)count - 1};
  TapeOperand *operands = memory_allocate((size_t)count * sizeof *operands);
  if (!operands) return PyErr_NoMemory();
  Tape *tape = tape_create();
  PyObject *text = tape ? record_call(tape, &call, operands) : NULL;
  tape_destroy(tape);
  memory_free(operands);
  return text;
}

int bridge_initialize(PyObject *module) {
  static PyMethodDef functions[] = {
      {"describe_graph", describe_graph, METH_O, NULL},
      {"record_graph", (PyCFunction)(void (*)(void))record_graph, METH_FASTCALL, NULL},
      {0},
  };
  if (library_initialize() < 0 || tensor_initialize() < 0 || ambient_initialize() < 0 ||
      classify_initialize() < 0 || mode_initialize() < 0 || failure_initialize(module) < 0 ||
      training_initialize(module) < 0) {
    return -1;
  }
  return PyModule_AddFunctions(module, functions);
}
