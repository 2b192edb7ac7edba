#include "capture/torch/failure/failure.h"

#include <inttypes.h>
#include <string.h>

#include "capture/torch/library.h"
#include "capture/torch/tensor.h"
#include "ir/format.h"

static PyObject *settings; /* the `__dict__` of `stator.config`, which is read with no Python run */

static bool verifies(void) {
  return settings && PyDict_GetItemString(settings, "verify") == Py_True;
}

PyObject *failure_keep_input(PyObject *input, const Geometry *geometry, const char *data) {
  if (!Py_IS_TYPE(input, (PyTypeObject *)library.tensor_type) || !verifies()) {
    return Py_NewRef(input);
  }
  PyObject *packed = tensor_pack_geometry(geometry);
  PyObject *copy = packed ? tensor_allocate(packed) : NULL;
  Py_XDECREF(packed);
  size_t bytes = geometry_span_bytes(geometry);
  if (copy && bytes > 0) memcpy(tensor_data(copy), data, bytes);
  return copy;
}

/* The text that a recording at these sizes would have given. It starts with a line per symbol. */
static PyObject *print_at(const Graph *graph, const int64_t *symbols) {
  Text recorded = {0};
  Text text = {0};
  graph_print(graph, &recorded);
  const char *rest = text_string(&recorded);
  for (uint32_t i = 0; symbols && !recorded.failed && i < graph->sizes->symbol_count; i++) {
    size_t length = strcspn(rest, "\n") + 1;
    if (symbols[i] == SIZE_UNKNOWN) {
      text_append_bytes(&text, rest, length);
    } else {
      text_append(&text, "symbol s%" PRIu32 " = %" PRId64 "\n", i, symbols[i]);
    }
    rest += length;
  }
  text_append_bytes(&text, rest, strlen(rest));
  text.failed |= recorded.failed;
  text_release(&recorded);
  return text_to_python(&text);
}

/* The pair of a graph's text and its inputs. `symbols` is NULL for the recorded sizes. */
static PyObject *evidence_of(const Program *program, PyObject *const *inputs,
                             const int64_t *symbols) {
  PyObject *list = PyList_New(program->inputs.count);
  for (uint32_t i = 0; list && i < program->inputs.count; i++) {
    PyList_SET_ITEM(list, i, Py_NewRef(inputs[i]));
  }
  return list ? Py_BuildValue("NN", print_at(program->graph, symbols), list) : NULL;
}

int failure_verify(const Program *program, PyObject *kept_inputs) {
  if (!verifies()) return 0;
  PyObject *evidence = evidence_of(program, PySequence_Fast_ITEMS(kept_inputs), NULL);
  return succeeded(PyObject_CallMethod(program->session, "verify", "(N)", evidence)) ? 0 : -1;
}

void failure_witness(Tape *tape, TapeId id, PyObject *tensor) {
  if (!verifies()) return;
  if (!tape->witnesses) tape->witnesses = PyDict_New();
  PyObject *key = tape->witnesses ? PyLong_FromLong(id) : NULL;
  PyObject *reference = key ? PyWeakref_NewRef(tensor, NULL) : NULL;
  if (!reference || PyDict_SetItem(tape->witnesses, key, reference) < 0) PyErr_Clear();
  Py_XDECREF(key);
  Py_XDECREF(reference);
}

static bool add_pair(PyObject *pairs, uint32_t output, TapeId id) {
  PyObject *pair = Py_BuildValue("Ii", output, id);
  bool is_added = pair && PyList_Append(pairs, pair) == 0;
  Py_XDECREF(pair);
  return is_added;
}

int failure_verify_capture(const Program *program, const Tape *tape, const TapeId *live) {
  const Graph *graph = program->graph;
  if (!tape->witnesses || program->refusal || graph->nodes.count == graph->inputs.count) return 0;
  PyObject *pairs = PyList_New(0);
  bool is_done = pairs != NULL;
  for (uint32_t i = 0; is_done && i < program->deliveries.count; i++) {
    const Delivery *delivery = &program->deliveries.items[i];
    if (!delivery->geometry) is_done = add_pair(pairs, (uint32_t)delivery->source, live[i]);
  }
  for (uint32_t i = 0; is_done && i < graph->outputs.count; i++) {
    int32_t input = graph->outputs.items[i].into_input;
    if (input >= 0) is_done = add_pair(pairs, i, tape->inputs.items[input]);
  }
  is_done = is_done && succeeded(PyObject_CallMethod(
                           program->session, "verify_capture", "NOO",
                           evidence_of(program, PySequence_Fast_ITEMS(tape->input_objects), NULL),
                           pairs, tape->witnesses));
  Py_XDECREF(pairs);
  return is_done ? 0 : -1;
}

void failure_in_compilation(const Program *program, PyObject *kept_inputs) {
  PyObject *held = exception_take();
  PyObject *evidence = evidence_of(program, PySequence_Fast_ITEMS(kept_inputs), NULL);
  if (!evidence || PyObject_SetAttrString(held, "_stator_evidence", evidence) < 0) {
    PyErr_Clear();
  }
  Py_XDECREF(evidence);
  exception_restore(held);
}

/* Consumes the exception that was put aside, and the session's answer to it. */
static bool is_suppressed(PyObject *held, PyObject *answer) {
  Py_XDECREF(held);
  return succeeded(answer);
}

ProgramOutcome failure_in_run(Program *program, PyObject *const *inputs, const int64_t *symbols) {
  if (!PyErr_ExceptionMatches(PyExc_Exception)) return PROGRAM_FAILED;
  PyObject *held = exception_take();
  PyObject *answer = PyObject_CallMethod(program->session, "on_run_failure", "ON", held,
                                         evidence_of(program, inputs, symbols));
  if (!is_suppressed(held, answer)) return PROGRAM_FAILED;
  program->is_abandoned = true;
  return PROGRAM_SIDE_EXIT;
}

bool failure_in_backward(PyObject *session, const Graph *captured, PyObject *inputs) {
  if (!PyErr_ExceptionMatches(PyExc_Exception)) return false;
  PyObject *held = exception_take();
  return is_suppressed(held,
                       PyObject_CallMethod(session, "on_backward_failure", "O(NN)", held,
                                           print_at(captured, NULL), PySequence_List(inputs)));
}

static PyObject *watch_settings(PyObject *Py_UNUSED(module), PyObject *dictionary) {
  if (!PyDict_Check(dictionary)) return PyErr_Format(PyExc_TypeError, "expected a dict");
  Py_XSETREF(settings, Py_NewRef(dictionary));
  Py_RETURN_NONE;
}

int failure_initialize(PyObject *module) {
  static PyMethodDef functions[] = {
      {"compile_graph", failure_compile_graph, METH_VARARGS, NULL},
      {"minify", failure_minify, METH_VARARGS, NULL},
      {"watch_settings", watch_settings, METH_O, NULL},
      {0},
  };
  return PyModule_AddFunctions(module, functions);
}
