/* Makes a Program of a captured graph's text, with no trace around it, so that `verify` tests the
 * very graph that was captured. It delivers each output, be it new or a written input. */
#include "capture/torch/failure/failure.h"

#include "capture/torch/bridge.h"
#include "capture/torch/library.h"
#include "capture/torch/tensor.h"
#include "ir/format.h"

static bool describe_interface(Program *program) {
  const Graph *graph = program->graph;
  if (!ARRAY_RESERVE(&program->inputs, graph->inputs.count) ||
      !ARRAY_RESERVE(&program->deliveries, graph->outputs.count)) {
    PyErr_NoMemory();
    return false;
  }
  for (uint32_t i = 0; i < graph->inputs.count; i++) {
    const Type *type = graph_type(graph, graph->inputs.items[i]);
    program->inputs.items[program->inputs.count++] =
        (ProgramInput){.is_number = type->is_number, .dtype = type->dtype};
  }
  for (uint32_t i = 0; i < graph->outputs.count; i++) {
    int32_t input = graph->outputs.items[i].into_input;
    program->deliveries.items[program->deliveries.count++] =
        (Delivery){.is_from_input = input >= 0, .source = input >= 0 ? input : (int32_t)i};
  }
  return true;
}

static bool fits(const Type *type, PyObject *input, char **data) {
  if (type->is_number)
    return type->dtype == DTYPE_FLOAT64 ? PyFloat_Check(input) : PyLong_Check(input);
  Geometry wanted = geometry_of_type(type);
  Geometry given;
  return bridge_is_tensor(input) && !tensor_inspect(input, &given, data) &&
         geometry_equal(&given, &wanted);
}

static PyObject *run_on(Program *program, PyObject *const *inputs, char **data) {
  const Graph *graph = program->graph;
  for (uint32_t i = 0; i < graph->inputs.count; i++) {
    if (!fits(graph_type(graph, graph->inputs.items[i]), inputs[i], &data[i])) {
      return PyErr_Format(PyExc_TypeError, "input %u is not of the graph's type", i);
    }
  }
  PyObject *outputs = PyList_New(graph->outputs.count);
  if (!outputs) return NULL;
  ProgramOutcome outcome =
      program_run(program, inputs, (void *const *)data, NULL, PySequence_Fast_ITEMS(outputs));
  if (outcome != PROGRAM_DONE) Py_SETREF(outputs, PyErr_Occurred() ? NULL : Py_NewRef(Py_None));
  return outputs;
}

static PyObject *run(PyObject *capsule, PyObject *inputs) {
  Program *program = PyCapsule_GetPointer(capsule, NULL);
  uint32_t count = program->inputs.count;
  if (PyTuple_GET_SIZE(inputs) != count) {
    return PyErr_Format(PyExc_TypeError, "the graph takes %u inputs", count);
  }
  char **data = (char **)memory_allocate((count + 1) * sizeof *data);
  if (!data) return PyErr_NoMemory();
  PyObject *outputs = run_on(program, PySequence_Fast_ITEMS(inputs), data);
  memory_free((void *)data);
  return outputs;
}

static void destroy(PyObject *capsule) { program_destroy(PyCapsule_GetPointer(capsule, NULL)); }

PyObject *failure_compile_graph(PyObject *Py_UNUSED(module), PyObject *arguments) {
  static PyMethodDef definition = {"run_graph", run, METH_VARARGS, NULL};
  const char *text;
  PyObject *session;
  if (!PyArg_ParseTuple(arguments, "sO", &text, &session)) return NULL;
  Program *program = memory_allocate(sizeof *program);
  if (!program) return PyErr_NoMemory();
  program->session = Py_NewRef(session);
  Error error;
  PyObject *capsule = NULL;
  if (graph_parse(text, &program->graph, &error) != STATUS_OK) {
    PyErr_SetString(PyExc_ValueError, error.message);
  } else if (program_compile_natively(program, NULL) == 0 && describe_interface(program)) {
    capsule = PyCapsule_New(program, NULL, destroy);
  }
  if (!capsule) program_destroy(program);
  PyObject *function = capsule ? PyCFunction_New(&definition, capsule) : NULL;
  Py_XDECREF(capsule);
  return function;
}
