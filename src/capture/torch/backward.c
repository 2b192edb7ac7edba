/* Runs one piece of a backward pass for autograd. Where the gradients must have histories of their
 * own, or a kernel declines its data, eager runs the forward graph again and differentiates it. */
#include <string.h>

#include "capture/torch/failure/failure.h"
#include "capture/torch/library.h"
#include "capture/torch/tensor.h"
#include "capture/torch/training.h"

typedef struct Backward {
  Training *training;
  const Piece *piece;
  CompiledPiece *compiled;
  PyObject *call, *saved;
  PyObject *const *seeds;
} Backward;

static bool compile_piece(const Backward *backward) {
  const Training *training = backward->training;
  HostTable host = {0};
  Executable *executable =
      program_create_executable(training->session, training->captured, backward->piece->graph);
  bool is_compiled = executable && host_table_fill_for(&host, executable) == 0;
  /* Another thread may have got here meanwhile. */
  if (is_compiled && !backward->compiled->executable) {
    backward->compiled->executable = executable;
    backward->compiled->host = host;
    return true;
  }
  host_table_release(&host);
  if (executable) executable_destroy(executable);
  return is_compiled;
}

static bool has_layout(const Geometry *given, const Geometry *wanted) {
  bool matches = given->dtype == wanted->dtype && geometry_same_sizes(given, wanted);
  for (int d = 0; matches && d < wanted->rank; d++)
    matches = wanted->sizes[d] == 1 || given->strides[d] == wanted->strides[d];
  return matches;
}

/* The tensor, or zeros for None, laid out as the input is. */
static bool take_input(const Type *type, PyObject *tensor, HostTensor *input) {
  Geometry wanted = geometry_of_type(type), given;
  char *data = NULL;
  if (tensor != Py_None && !tensor_inspect(tensor, &given, &data) && has_layout(&given, &wanted)) {
    *input = (HostTensor){data, Py_NewRef(tensor)};
    return true;
  }
  PyObject *packed = tensor_pack_geometry(&wanted);
  PyObject *arguments[] = {packed ? tensor_allocate(packed) : NULL, tensor};
  Py_XDECREF(packed);
  if (!arguments[0]) return false;
  *input = (HostTensor){tensor_data(arguments[0]), arguments[0]};
  if (tensor == Py_None) {
    if (input->data) memset(input->data, 0, geometry_span_bytes(&wanted));
    return true;
  }
  return succeeded(PyObject_Vectorcall(library.copy_in_place, arguments, 2, NULL));
}

static PyObject *run_eagerly(const Backward *backward) {
  const Training *training = backward->training;
  CompiledPiece *compiled = backward->compiled;
  if (!compiled->eager) {
    Graph *excerpt;
    Error error;
    if (derivative_excerpt(training->captured, &training->derivative,
                           (int32_t)(compiled - training->pieces), &excerpt, &error) != STATUS_OK) {
      report_error(training->session, training->captured, &error);
      return NULL;
    }
    PyObject *module = PyImport_ImportModule("stator._autograd");
    PyObject *eager =
        module ? PyObject_CallMethod(module, "EagerPiece", "N", report_graph(excerpt)) : NULL;
    Py_XDECREF(module);
    graph_destroy(excerpt);
    if (!eager) return NULL;
    Py_XSETREF(compiled->eager, eager);
  }
  PyObject *seeds = PyTuple_New(backward->piece->exits.count);
  for (uint32_t i = 0; seeds && i < backward->piece->exits.count; i++)
    PyTuple_SET_ITEM(seeds, i, Py_NewRef(backward->seeds[i]));
  PyObject *const *call = &PyTuple_GET_ITEM(backward->call, 0);
  return PyObject_CallFunction(compiled->eager, "NOOO", seeds, call[CALL_INPUTS],
                               call[CALL_VERSIONS], call[CALL_RANDOM_STATE]);
}

/* The first result of a node's backward is for the handover, which has no gradient. */
static PyObject *collect(const Piece *piece, const HostTensor *inputs, const HostTensor *outputs) {
  PyObject *gradients = PyTuple_New(piece->entries.count + 1);
  if (gradients) PyTuple_SET_ITEM(gradients, 0, Py_NewRef(Py_None));
  for (uint32_t i = 0; gradients && i < piece->entries.count; i++) {
    Port port = piece->gradients.items[i];
    const HostTensor *tensors = port.is_input ? inputs : outputs;
    PyTuple_SET_ITEM(gradients, i + 1,
                     Py_NewRef(tensors ? tensors[port.position].handle : Py_None));
  }
  for (uint32_t i = 0; outputs && i < piece->graph->outputs.count; i++)
    Py_DECREF((PyObject *)outputs[i].handle);
  return gradients;
}

/* With an exception of the compiler's set. */
static PyObject *fail(const Backward *backward) {
  const Training *training = backward->training;
  PyObject *inputs = PyTuple_GET_ITEM(backward->call, CALL_INPUTS);
  if (!failure_in_backward(training->session, training->captured, inputs)) return NULL;
  backward->compiled->is_abandoned = true;
  return run_eagerly(backward);
}

/* The gradients of the inputs outlast the backward pass. */
static size_t lasting_bytes(const Piece *piece) {
  size_t bytes = 0;
  for (uint32_t i = 0; i < piece->entries.count; i++) {
    if (piece->entries.items[i].link != NO_POSITION) continue;
    Output output = piece->graph->outputs.items[piece->gradients.items[i].position];
    const Type *type = graph_type(piece->graph, output.value);
    bytes += (size_t)type_element_count(type) * dtype_bytes(type->dtype);
  }
  return bytes;
}

static PyObject *run_executable(const Backward *backward, const HostTensor *inputs,
                                HostTensor *outputs) {
  const CompiledPiece *compiled = backward->compiled;
  HostRun host_run = {.table = &compiled->host};
  Host host = host_create(&host_run);
  Error error;
  executable_make_room(compiled->executable, lasting_bytes(backward->piece));
  bool had_autocast =
      compiled->host.has_operators && ambient_autocasts() && ambient_set_autocast(false);
  Status status = executable_run(compiled->executable, inputs, outputs, &host,
                                 program_thread_count(compiled->executable), &error);
  if (had_autocast) ambient_set_autocast(true);
  if (status == STATUS_OK) return collect(backward->piece, inputs, outputs);
  if (status == STATUS_BAD_DATA) return run_eagerly(backward);
  if (status == STATUS_HOST_FAILED) return NULL;
  report_error(backward->training->session, backward->training->captured, &error);
  return fail(backward);
}

static PyObject *run_compiled(const Backward *backward) {
  const Graph *graph = backward->piece->graph;
  uint32_t count = graph->inputs.count, seed_count = backward->piece->exits.count;
  if (!backward->compiled->executable && !compile_piece(backward)) return fail(backward);
  HostTensor *tensors = memory_allocate((count + graph->outputs.count) * sizeof *tensors);
  if (!tensors) return PyErr_NoMemory();
  bool is_ready = true;
  for (uint32_t i = 0; is_ready && i < count; i++) {
    PyObject *tensor =
        i < seed_count ? backward->seeds[i] : PyTuple_GET_ITEM(backward->saved, i - seed_count);
    is_ready = take_input(graph_type(graph, graph->inputs.items[i]), tensor, &tensors[i]);
  }
  PyObject *gradients = is_ready ? run_executable(backward, tensors, tensors + count) : NULL;
  for (uint32_t i = 0; i < count; i++) Py_XDECREF((PyObject *)tensors[i].handle);
  memory_free(tensors);
  return gradients;
}

static PyObject *run_piece(const Backward *backward) {
  bool has_seed = false, is_plain = !ambient_grad_enabled() && !backward->compiled->is_abandoned;
  for (uint32_t i = 0; i < backward->piece->exits.count; i++) {
    PyObject *seed = backward->seeds[i];
    if (seed == Py_None) continue;
    has_seed = true;
    is_plain &= tensor_is_ordinary(seed);
  }
  if (!has_seed) return collect(backward->piece, NULL, NULL);
  return is_plain ? run_compiled(backward) : run_eagerly(backward);
}

static bool refuse_node(void) {
  PyErr_SetString(PyExc_TypeError, "this node was not made by a compiled program");
  return false;
}

/* This raises as eager does if a saved tensor has been changed or freed. A node that saves nothing
 * may run again, as eager's may. */
static bool take_saved(Backward *backward, PyObject *node) {
  bool saves = !backward->piece || backward->piece->saved.count > 0;
  backward->saved = saves ? PyObject_GetAttrString(node, "saved_tensors") : PyTuple_New(0);
  return backward->saved &&
         ((backward->piece && backward->piece->saved.count == PyTuple_Size(backward->saved)) ||
          refuse_node());
}

/* Leaves the piece NULL if the node has given up its call. */
static bool find_piece(Backward *backward, PyObject *node, Py_ssize_t seed_count) {
  backward->call = PyObject_GetAttrString(node, "call");
  PyObject *number = backward->call ? PyObject_GetAttrString(node, "piece") : NULL;
  if (!number) return false;
  size_t index = PyLong_AsSize_t(number);
  Py_DECREF(number);
  if (backward->call == Py_None) return !PyErr_Occurred();
  Training *training = backward->training = training_of_call(backward->call);
  if (!training || index >= training->derivative.pieces.count) return refuse_node();
  backward->piece = &training->derivative.pieces.items[index];
  backward->compiled = &training->pieces[index];
  return backward->piece->exits.count == seed_count || refuse_node();
}

PyObject *training_run_backward(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
  (void)module;
  if (count < 1) return PyErr_Format(PyExc_TypeError, "expected a node of autograd");
  Backward backward = {.seeds = arguments + 1};
  bool is_found =
      find_piece(&backward, arguments[0], count - 1) && take_saved(&backward, arguments[0]);
  PyObject *gradients = is_found ? run_piece(&backward) : NULL;
  /* The inputs go when the saved tensors do. */
  if (gradients && backward.piece->saved.count > 0 &&
      !is_true_result(PyObject_CallNoArgs(library.keeps_graph)) &&
      PyObject_SetAttrString(arguments[0], "call", Py_None) < 0)
    Py_CLEAR(gradients);
  Py_XDECREF(backward.saved);
  Py_XDECREF(backward.call);
  return gradients;
}
