/* Differentiates a program's graph, and joins the results of each run to PyTorch's autograd. */
#include "capture/torch/training.h"

#include "capture/torch/gradient.h"
#include "capture/torch/library.h"
#include "capture/torch/tensor.h"

static PyTypeObject *training_type;
static PyObject *apply; /* of the node's class; found on first use */

static int traverse(PyObject *self, visitproc visit, void *arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(((Training *)self)->session);
  return 0;
}

static void deallocate(PyObject *self) {
  Training *training = (Training *)self;
  PyObject_GC_UnTrack(self);
  for (uint32_t i = 0; training->pieces && i < training->derivative.pieces.count; i++) {
    CompiledPiece *piece = &training->pieces[i];
    host_table_release(&piece->host);
    if (piece->executable) executable_destroy(piece->executable);
    Py_XDECREF(piece->placeholders);
    Py_XDECREF(piece->eager);
  }
  memory_free(training->pieces);
  derivative_release(&training->derivative);
  graph_destroy(training->captured);
  Py_XDECREF(training->session);
  PyObject_GC_Del(self);
  Py_DECREF(training_type);
}

/* Preparing */

typedef struct GradientDemand {
  Arena arena;
  DerivativeRequest request;
  const int32_t *deliveries; /* by value, where it is among the request's views */
} GradientDemand;

/* An exit that the caller is not given needs only its sizes and dtype. */
static PyObject *describe_placeholder(const Graph *graph, const GradientDemand *demand,
                                      Crossing exit) {
  if (exit.position != NO_POSITION) Py_RETURN_NONE;
  if (demand->request.views[exit.value]) return PyLong_FromLong(demand->deliveries[exit.value]);
  Geometry geometry = geometry_of_type(graph_type(graph, exit.value));
  for (int d = 0; d < geometry.rank; d++) geometry.strides[d] = 0;
  return tensor_pack_geometry(&geometry);
}

static PyObject *describe_placeholders(const Graph *graph, const GradientDemand *demand,
                                       const Piece *piece) {
  PyObject *all = PyTuple_New(piece->exits.count);
  for (uint32_t i = 0; all && i < piece->exits.count; i++)
    all = list_fill(all, i, describe_placeholder(graph, demand, piece->exits.items[i]));
  return all;
}

static int adopt_derivative(Program *program, const GradientDemand *demand,
                            const Derivative *derivative) {
  Training *training = (Training *)PyType_GenericAlloc(training_type, 0);
  if (!training) return -1;
  program->training = training;
  program->forward = derivative->forward;
  training->captured = program->graph;
  training->session = Py_NewRef(program->session);
  training->derivative = *derivative;
  training->pieces = memory_allocate(derivative->pieces.count * sizeof(CompiledPiece));
  if (!training->pieces) {
    PyErr_NoMemory();
    return -1;
  }
  for (uint32_t i = 0; !PyErr_Occurred() && i < derivative->pieces.count; i++)
    training->pieces[i].placeholders =
        describe_placeholders(program->graph, demand, &derivative->pieces.items[i]);
  return PyErr_Occurred() ? -1 : 0;
}

static bool demand_checkpoints(const Graph *graph, const Tape *tape, GradientDemand *demand) {
  if (tape->gradients.checkpoints.count == 0) return true;
  int32_t *checkpoints = ARENA_NEW(&demand->arena, int32_t, graph->nodes.count + 1);
  PyObject *state = checkpoints ? PyObject_CallNoArgs(library.get_generator_state) : NULL;
  if (!state) return false;
  for (uint32_t i = 0; i < tape->gradients.checkpoints.count; i++) {
    NodeSpan span = tape->gradients.checkpoints.items[i];
    for (uint32_t id = span.begin; id < span.end; id++) checkpoints[id] = (int32_t)i + 1;
  }
  demand->request.checkpoints = checkpoints;
  demand->request.draws = gradient_node_draws;
  demand->request.generator_bytes = PyObject_Length(state);
  Py_DECREF(state);
  return demand->request.generator_bytes >= 0;
}

static bool fill_demand(const Program *program, const Tape *tape, GradientDemand *demand) {
  const Graph *graph = program->graph;
  Arena *arena = &demand->arena;
  bool *inputs = ARENA_NEW(arena, bool, graph->inputs.count + 1);
  bool *outputs = ARENA_NEW(arena, bool, graph->outputs.count + 1);
  bool *views = ARENA_NEW(arena, bool, graph->values.count + 1);
  int32_t *deliveries = ARENA_NEW(arena, int32_t, graph->values.count + 1);
  NodeId *overwriters = ARENA_NEW(arena, NodeId, graph->values.count + 1);
  if (!inputs || !outputs || !views || !deliveries || !overwriters) return false;
  for (uint32_t i = 0; i < graph->inputs.count; i++)
    inputs[i] = tape_tensor(tape, tape->inputs.items[i])->requires_grad;
  for (uint32_t i = 0; i < program->deliveries.count; i++) {
    const Delivery *delivery = &program->deliveries.items[i];
    if (!delivery->is_from_input) outputs[delivery->source] |= delivery->has_history;
    if (delivery->value == NO_VALUE) continue;
    views[delivery->value] = true;
    deliveries[delivery->value] = (int32_t)i;
  }
  for (uint32_t i = 0; i < tape->writes.count; i++)
    overwriters[tape->writes.items[i].replaced] = tape->writes.items[i].writer;
  demand->request = (DerivativeRequest){inputs, outputs, views, overwriters};
  demand->deliveries = deliveries;
  return demand_checkpoints(graph, tape, demand);
}

void training_destroy_demand(GradientDemand *demand) {
  if (demand) arena_release(&demand->arena);
  memory_free(demand);
}

static int refuse(Program *program, const char *reason) {
  program->refusal = PyUnicode_FromFormat("it needs gradients, and %s", reason);
  return program->refusal ? 0 : -1;
}

/* Whether the graph has a write that its FX form spells with `copy` or `as_strided_scatter`. */
static bool has_writes(const Program *program, const Tape *tape) {
  bool found = tape->writes.count > 0;
  for (uint32_t i = 0; i < program->graph->nodes.count; i++)
    found |= program->graph->nodes.items[i].op == OP_ATEN_COPY;
  return found;
}

/* The gradient of `as_strided` cannot tell such elements apart. */
static int refuse_overlaps(Program *program) {
  const Graph *graph = program->graph;
  for (uint32_t i = 0; i < program->deliveries.count; i++) {
    const Delivery *delivery = &program->deliveries.items[i];
    if (!delivery->has_history || !delivery->is_from_input) continue;
    Geometry input = geometry_of_type(graph_type(graph, graph->inputs.items[delivery->source]));
    if (geometry_may_repeat(&input))
      return refuse(program, "gives a view of a tensor whose elements overlap");
  }
  return 0;
}

int training_differentiate(Program *program, const GradientDemand *demand) {
  if (refuse_overlaps(program) < 0) return -1;
  if (program->refusal) return 0;
  Derivative derivative;
  Error error;
  Status status = differentiate(program->graph, &demand->request, &derivative, &error);
  if (status == STATUS_OK && program->runs_under_autograd) {
    derivative_release(&derivative);
    return 0;
  }
  if (status == STATUS_OK && adopt_derivative(program, demand, &derivative) == 0) return 0;
  if (!program->training) derivative_release(&derivative);
  if (status == STATUS_UNSUPPORTED) return refuse(program, error.message);
  if (status != STATUS_OK) report_error(program->session, program->graph, &error);
  return -1;
}

int training_prepare(Program *program, const Tape *tape) {
  bool has_history = false;
  for (uint32_t i = 0; i < program->deliveries.count; i++) {
    const Delivery *delivery = &program->deliveries.items[i];
    has_history |= delivery->has_history && !delivery->is_from_input;
  }
  if (!has_history) return refuse_overlaps(program);
  program->runs_under_autograd =
      is_true_result(PyObject_GetAttrString(program->session, "has_custom_backend"));
  if (program->runs_under_autograd && has_writes(program, tape))
    return refuse(program, "writes to a tensor, which autograd cannot follow in another backend");
  program->demand = memory_allocate(sizeof(GradientDemand));
  if (!program->demand || !fill_demand(program, tape, program->demand)) {
    PyErr_NoMemory();
    return -1;
  }
  bool is_fixed = program->graph->sizes->symbol_count == 0;
  return is_fixed ? training_differentiate(program, program->demand) : 0;
}

bool training_adopt(const Program *program, uint32_t output, PyObject *tensor,
                    const Occupied *occupied, size_t occupied_count, HostTensor *adopted) {
  ValueId value = program->graph->outputs.items[output].value;
  bool has_history = false;
  for (uint32_t i = 0; i < program->deliveries.count; i++) {
    const Delivery *delivery = &program->deliveries.items[i];
    has_history |=
        !delivery->is_from_input && (uint32_t)delivery->source == output && delivery->has_history;
  }
  PyObject *bare = PyObject_CallOneArg(library.detach, tensor);
  bool is_adopted =
      bare && host_adopt(&program->host, value, bare, occupied, occupied_count, adopted);
  if (is_adopted && has_history && adopted->handle == bare) {
    Py_DECREF(bare);
    adopted->handle = Py_NewRef(tensor);
  } else if (is_adopted && has_history) {
    PyObject *arguments[] = {adopted->handle, tensor};
    is_adopted = succeeded(PyObject_Vectorcall(library.copy_in_place, arguments, 2, NULL));
    if (!is_adopted) Py_DECREF(arguments[0]);
  }
  Py_XDECREF(bare);
  return is_adopted;
}

/* Attaching */

enum { HANDOVER_EXITS, HANDOVER_SAVED, HANDOVER_PIECE, HANDOVER_CALL, HANDOVER_LENGTH };

/* (node, handover, *entries), as `torch.autograd.Function.forward` takes them. */
static PyObject *hand_over(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
  (void)module;
  if (count < 2 || !PyTuple_CheckExact(arguments[1]) ||
      PyTuple_GET_SIZE(arguments[1]) != HANDOVER_LENGTH)
    return PyErr_Format(PyExc_TypeError, "only a compiled program may make this node");
  PyObject *node = arguments[0], *const *items = &PyTuple_GET_ITEM(arguments[1], 0);
  if (PyObject_SetAttrString(node, "to_save", items[HANDOVER_SAVED]) < 0 ||
      PyObject_SetAttrString(node, "materialize_grads", Py_False) < 0 ||
      PyObject_SetAttrString(node, "piece", items[HANDOVER_PIECE]) < 0 ||
      PyObject_SetAttrString(node, "call", items[HANDOVER_CALL]) < 0)
    return NULL;
  return Py_NewRef(items[HANDOVER_EXITS]);
}

typedef struct Attachment {
  const Training *training;
  const Results *results;
  const HostTensor *inputs, *outputs;
  PyObject *call;
  PyObject *links; /* a list of the exits so far */
} Attachment;

static PyObject *describe_call(const Program *program, const HostTensor *inputs,
                               const HostTensor *outputs, PyObject *random_state) {
  uint32_t count = program->inputs.count;
  PyObject *objects = PyTuple_New(count), *versions = objects ? PyTuple_New(count) : NULL;
  for (uint32_t i = 0; versions && i < count; i++) {
    int32_t first = program->training->derivative.first_inputs[i];
    PyObject *object = first < 0 ? inputs[i].handle : outputs[first].handle;
    bool is_watched = first == INPUT_UNCHANGED && !program->inputs.items[i].is_number;
    PyObject *version = is_watched ? library_get(library.version, object) : NULL;
    if (!version) PyErr_Clear(); /* an inference tensor has none */
    PyTuple_SET_ITEM(objects, i, Py_NewRef(object));
    PyTuple_SET_ITEM(versions, i, version ? version : Py_NewRef(Py_None));
  }
  return Py_BuildValue("ONNO", program->training, objects, versions,
                       random_state ? random_state : Py_None);
}

static PyObject *placeholder_of(const Attachment *attachment, uint32_t piece, uint32_t exit) {
  return PyTuple_GET_ITEM(attachment->training->pieces[piece].placeholders, exit);
}

/* A view gets its history from its base, so the piece needs no tensor for it. */
static PyObject *make_handover(const Attachment *attachment, uint32_t index) {
  const Piece *piece = &attachment->training->derivative.pieces.items[index];
  PyObject *exits = PyTuple_New(piece->exits.count);
  for (uint32_t i = 0; exits && i < piece->exits.count; i++) {
    Crossing exit = piece->exits.items[i];
    PyObject *placeholder = placeholder_of(attachment, index, i);
    exits = list_fill(exits, i,
                      placeholder == Py_None ? Py_NewRef(attachment->outputs[exit.position].handle)
                      : PyLong_CheckExact(placeholder) ? Py_NewRef(Py_None)
                                                       : tensor_allocate(placeholder));
  }
  PyObject *saved = exits ? PyTuple_New(piece->saved.count) : NULL;
  for (uint32_t i = 0; saved && i < piece->saved.count; i++) {
    Port one = piece->saved.items[i];
    const HostTensor *tensors = one.is_input ? attachment->inputs : attachment->outputs;
    PyTuple_SET_ITEM(saved, i, Py_NewRef(tensors[one.position].handle));
  }
  return Py_BuildValue("NNIO", exits, saved, index, attachment->call);
}

static bool attach_piece(const Attachment *attachment, uint32_t index) {
  const Piece *piece = &attachment->training->derivative.pieces.items[index];
  PyObject *arguments = PyTuple_New(piece->entries.count + 1);
  if (arguments) arguments = list_fill(arguments, 0, make_handover(attachment, index));
  if (!arguments) return false;
  for (uint32_t i = 0; i < piece->entries.count; i++) {
    Crossing entry = piece->entries.items[i];
    PyObject *tensor = entry.link == NO_POSITION ? attachment->inputs[entry.position].handle
                                                 : PyList_GET_ITEM(attachment->links, entry.link);
    PyTuple_SET_ITEM(arguments, i + 1, Py_NewRef(tensor));
  }
  PyObject *exits = PyObject_Call(apply, arguments, NULL);
  Py_DECREF(arguments);
  for (uint32_t i = 0; exits && i < piece->exits.count; i++) {
    PyObject *placeholder = placeholder_of(attachment, index, i);
    PyObject *link = PyLong_CheckExact(placeholder)
                         ? delivery_make(attachment->results, (uint32_t)PyLong_AsLong(placeholder))
                         : PyTuple_GET_ITEM(exits, i);
    PyList_SET_ITEM(attachment->links, piece->exits.items[i].link, Py_XNewRef(link));
    if (!link) Py_CLEAR(exits);
  }
  return succeeded(exits);
}

/* What the host computed may be a view of its own temporary, which autograd would not let be
 * changed in place. */
static bool detach_outputs(const Program *program, HostTensor *outputs) {
  for (uint32_t i = 0; i < program->graph->outputs.count; i++) {
    if (!outputs[i].handle) continue;
    PyObject *detached = PyObject_CallOneArg(library.detach, outputs[i].handle);
    if (!detached) return false;
    Py_DECREF(outputs[i].handle);
    outputs[i].handle = detached;
  }
  return true;
}

static bool find_apply(void) {
  PyObject *module = PyImport_ImportModule("stator._autograd");
  PyObject *found = module ? PyObject_GetAttrString(module, "apply") : NULL;
  Py_XDECREF(module);
  if (found) Py_XSETREF(apply, found);
  return found != NULL;
}

bool training_attach(const Program *program, const Results *results, PyObject *random_state) {
  const HostTensor *inputs = results->inputs;
  HostTensor *outputs = results->outputs;
  const Derivative *derivative = &program->training->derivative;
  if (!apply && !find_apply()) return false;
  if (program->host.has_operators && !detach_outputs(program, outputs)) return false;
  Attachment attachment = {program->training, results, inputs, outputs,
                           describe_call(program, inputs, outputs, random_state)};
  attachment.links = attachment.call ? PyList_New(derivative->link_count) : NULL;
  bool is_attached = attachment.links != NULL;
  bool had_grad = ambient_set_grad(true);
  for (uint32_t i = 0; is_attached && i < derivative->pieces.count; i++)
    is_attached = attach_piece(&attachment, i);
  if (!had_grad) ambient_set_grad(false);
  Py_XDECREF(attachment.call);
  Py_XDECREF(attachment.links);
  return is_attached;
}

Training *training_of_call(PyObject *call) {
  bool is_call = PyTuple_CheckExact(call) && PyTuple_GET_SIZE(call) == CALL_LENGTH &&
                 Py_IS_TYPE(PyTuple_GET_ITEM(call, CALL_TRAINING), training_type);
  return is_call ? (Training *)PyTuple_GET_ITEM(call, CALL_TRAINING) : NULL;
}

int training_initialize(PyObject *module) {
  static PyMethodDef functions[] = {
      {"hand_over", (PyCFunction)(void (*)(void))hand_over, METH_FASTCALL, NULL},
      {"run_backward", (PyCFunction)(void (*)(void))training_run_backward, METH_FASTCALL, NULL},
      {0},
  };
  static PyType_Slot slots[] = {{Py_tp_traverse, traverse}, {Py_tp_dealloc, deallocate}, {0}};
  static PyType_Spec spec = {
      "stator._C.Training", sizeof(Training), 0,
      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  training_type = (PyTypeObject *)PyType_FromSpec(&spec);
  return training_type ? PyModule_AddFunctions(module, functions) : -1;
}
