/* Turns a tape into a Program: chooses the graph's outputs, and hands it to a backend. */
#include "capture/torch/program.h"

#include "base/clock.h"
#include "capture/torch/failure/failure.h"
#include "capture/torch/family.h"
#include "capture/torch/gradient.h"
#include "capture/torch/library.h"
#include "capture/torch/tensor.h"
#include "capture/torch/training.h"
#include "lower/lower.h"

/* The live tensors of one storage that is not an input's. */
typedef struct Claim {
  int32_t count;
  TapeId owner;   /* the one that is an output as it stands, or TAPE_NONE */
  int32_t output; /* -1 until it is added */
} Claim;

/* To autograd, a view of all of a tensor is still another tensor. */
static bool is_as_good_as_root(const Tape *tape, TapeId id) {
  return storage_is_whole(tape, id) && !tape_root(tape, id)->requires_grad;
}

static void claim(const Tape *tape, Claim *claims, TapeId id) {
  Claim *mine = &claims[tape_tensor(tape, id)->storage];
  if (mine->count++ == 0) *mine = (Claim){1, TAPE_NONE, -1};
  if (id == tape_storage(tape, id)->root ||
      (mine->owner == TAPE_NONE && is_as_good_as_root(tape, id))) {
    mine->owner = id;
  }
}

/* A view that fills its storage alone needs no base: nobody can tell that it was one. With a
 * history it must have a value of its own, or it would be given the gradients of its base. */
static bool stands_alone(const Tape *tape, const Claim *claim, TapeId id) {
  const Tracked *tensor = tape_tensor(tape, id);
  const Tracked *root = tape_root(tape, id);
  return claim->count == 1 && tensor->data == root->data &&
         (!tensor->requires_grad || (gradient_is_view(tape, id) && !storage_is_whole(tape, id))) &&
         tensor->geometry.dtype == root->geometry.dtype && geometry_is_dense(&tensor->geometry) &&
         geometry_span(&tensor->geometry) == geometry_span(&root->geometry);
}

static int32_t find_source(Tape *tape, Claim *claim, TapeId id) {
  const Storage *storage = tape_storage(tape, id);
  if (storage->input >= 0) return storage->input;
  if (claim->output < 0) {
    if (stands_alone(tape, claim, id)) claim->owner = id;
    claim->output = (int32_t)tape->graph->outputs.count;
    ValueId value = claim->owner == id ? storage_read(tape, id) : storage->contents;
    graph_add_output(tape->graph, value, -1);
  }
  return claim->output;
}

static bool add_delivery(Tape *tape, Claim *claims, TapeId id, Program *program) {
  const Tracked *tensor = tape_tensor(tape, id);
  const Tracked *root = tape_root(tape, id);
  Claim *claim = &claims[tensor->storage];
  Delivery delivery = {.is_from_input = tape_storage(tape, id)->input >= 0,
                       .source = find_source(tape, claim, id),
                       .is_number = !tensor->data && tensor->geometry.rank == 0,
                       .varying = tensor->geometry.varying,
                       .byte_offset = tensor->data - root->data,
                       .dtype = tensor->geometry.dtype,
                       .source_dtype = root->geometry.dtype,
                       .linkage = tensor->linkage,
                       .is_whole = storage_is_whole(tape, id),
                       .grad_is_enabled = tensor->grad_was_enabled,
                       .has_history = tensor->requires_grad,
                       .value = NO_VALUE,
                       .parent = -1};
  if (delivery.is_from_input || claim->owner != id) {
    if (gradient_is_view(tape, id) && storage_has_view(tape, id)) delivery.value = tensor->value;
    delivery.geometry = tensor_pack_geometry(&tensor->geometry);
    if (!delivery.geometry) return false;
  }
  program->deliveries.items[program->deliveries.count++] = delivery;
  return true;
}

/* A view of a view is made from that one, whose gradient then includes its own. The gradient of
 * `as_strided` cannot tell apart elements that overlap. */
static bool find_parents(const Tape *tape, const TapeId *live, Program *program) {
  const Graph *graph = tape->graph;
  Map by_value = {0};
  bool has_memory = true;
  for (uint32_t i = 0; i < program->deliveries.count; i++) {
    ValueId value = program->deliveries.items[i].value;
    if (value != NO_VALUE && !geometry_may_repeat(&tape_tensor(tape, live[i])->geometry))
      has_memory &= map_put(&by_value, (uint64_t)value, i);
  }
  for (uint32_t i = 0; i < program->deliveries.count; i++) {
    Delivery *delivery = &program->deliveries.items[i];
    ValueId value = delivery->value, contents = tape_storage(tape, live[i])->contents;
    while (delivery->parent < 0 && value > contents &&
           lower_is_view(graph, graph_producer(graph, value))) {
      value = graph_producer(graph, value)->arguments[0].value;
      const uint64_t *parent = map_find(&by_value, (uint64_t)value);
      if (parent) delivery->parent = (int32_t)*parent;
    }
  }
  map_release(&by_value);
  return has_memory;
}

static bool add_deliveries(Tape *tape, const TapeId *live, int live_count, Program *program) {
  Claim *claims = memory_allocate(tape->storages.count * sizeof *claims);
  bool is_added = claims && ARRAY_RESERVE(&program->deliveries, live_count);
  for (int i = 0; is_added && i < live_count; i++) claim(tape, claims, live[i]);
  for (int i = 0; is_added && i < live_count; i++) {
    is_added = add_delivery(tape, claims, live[i], program);
  }
  memory_free(claims);
  return is_added && find_parents(tape, live, program);
}

static bool add_inputs(Tape *tape, Program *program) {
  Graph *graph = tape->graph;
  if (!ARRAY_RESERVE(&program->inputs, graph->inputs.count)) return false;
  program->inputs.count = graph->inputs.count;
  for (uint32_t i = 0; i < graph->inputs.count; i++) {
    const Tracked *tensor = tape_tensor(tape, tape->inputs.items[i]);
    const Storage *storage = tape_storage(tape, tape->inputs.items[i]);
    bool is_number = graph_type(graph, graph->inputs.items[i])->is_number;
    bool is_written = storage->contents != graph->inputs.items[i];
    program->inputs.items[i] =
        (ProgramInput){.span_bytes = is_number ? 0 : geometry_span_bytes(&tensor->geometry),
                       .varying = tensor->geometry.varying,
                       .is_number = is_number,
                       .is_written = is_written,
                       .pins_offset = storage->pins_offset,
                       .dtype = tensor->geometry.dtype,
                       .storage_offset = storage->storage_offset};
    program->restricts_inputs |= is_written || storage->pins_offset;
    if (is_written) graph_add_output(graph, storage->contents, (int32_t)i);
  }
  for (uint32_t i = 0; i < tape->writes.count; i++) {
    const Write *write = &tape->writes.items[i];
    int32_t input = tape->storages.items[write->storage].input;
    if (input < 0 || !write->bumps_version) continue;
    program->inputs.items[input].version_bumps++;
    program->restricts_inputs = true;
  }
  return true;
}

/* Rewinds the tape to the mark and gives its graph the outputs that the live tensors and the
 * written inputs need. Fills in the program's inputs and deliveries. */
static int finish_graph(Tape *tape, uint32_t mark, const TapeId *live, int live_count,
                        Program *program) {
  storage_rewind(tape, mark);
  if (add_deliveries(tape, live, live_count, program) && add_inputs(tape, program)) return 0;
  PyErr_NoMemory();
  return -1;
}

/* Gives the object that owns the options' texts. */
static PyObject *read_native_options(PyObject *session, CompileOptions *options,
                                     const char **fault) {
  PyObject *owner = PyObject_CallMethod(session, "native_options", NULL);
  int builds_at_once = 0;
  if (owner && !PyArg_ParseTuple(owner, "pyz", &builds_at_once, &options->cache_root, fault))
    Py_CLEAR(owner);
  options->tunes = builds_at_once;
  options->native = builds_at_once ? NATIVE_AT_ONCE : NATIVE_WHEN_HOT;
  options->use_evaluator =
      owner && is_true_result(PyObject_GetAttrString(session, "uses_evaluator"));
  return owner;
}

Executable *program_create_executable(PyObject *session, const Graph *captured,
                                      const Graph *graph) {
  Error error;
  CompileOptions options = {0};
  const char *fault = NULL;
  PyObject *owner = read_native_options(session, &options, &fault);
  if (!owner) return NULL;
  Executable *executable = NULL;
  Status status = fault_in_backward(fault, &error);
  if (status == STATUS_OK) status = executable_create(graph, &options, &executable, &error);
  Py_DECREF(owner);
  if (status != STATUS_OK) report_error(session, captured, &error);
  return executable;
}

static Executable *create_executable(Program *program, const HostTensor *frozen) {
  Error error;
  CompileOptions options = {.frozen = frozen};
  const char *fault = NULL;
  PyObject *owner = read_native_options(program->session, &options, &fault);
  if (!owner) return NULL;
  if (fault && *fault) options.frozen = NULL; /* a fault is planted only once */
  Executable *executable = NULL;
  Status status = fault_compile(&program->fault, fault, program->graph,
                                program_running_graph(program), &options, &executable, &error);
  program->is_over_limit = status == STATUS_UNSUPPORTED && !(fault && *fault);
  Py_DECREF(owner);
  if (program->is_over_limit)
    Py_XSETREF(program->refusal, PyUnicode_FromFormat("%s (see docs/limits.md)", error.message));
  if (status != STATUS_OK && !PyErr_Occurred())
    report_error(program->session, program->graph, &error);
  return executable;
}

int program_compile_natively(Program *program, PyObject *const *inputs) {
  HostTensor *frozen = NULL;
  HostTable host = {0};
  uint32_t count = program->inputs.count;
  Executable *executable = NULL;
  if (!inputs || program->training ||
      freezing_choose(&program->freezing, program->session, inputs, count, &frozen) == 0) {
    executable = create_executable(program, frozen);
  }
  bool is_done = executable && host_table_fill_for(&host, executable) == 0 &&
                 freezing_note(&program->freezing, executable, frozen, count) == 0;
  memory_free(frozen);
  host_table_release(is_done ? &program->host : &host);
  executable_destroy(is_done ? program->executable : executable);
  if (!is_done) return -1;
  program->host = host;
  program->executable = executable;
  return 0;
}

static int compile_elsewhere(Program *program, PyObject *input_objects) {
  program->runner =
      PyObject_CallMethod(program->session, "compile_graph", "NN", report_graph(program->graph),
                          PyList_GetSlice(input_objects, 0, program->inputs.count));
  return program->runner ? host_table_fill(&program->host, program->graph) : -1;
}

static int compile(Program *program, const Tape *tape) {
  PyObject *input_objects = tape->input_objects;
  Graph *graph = program->graph;
  Error error;
  if (graph_status(graph, &error) != STATUS_OK) {
    report_error(program->session, graph, &error);
    return -1;
  }
  if (training_prepare(program, tape) < 0) return -1;
  if (program->refusal || graph->nodes.count == graph->inputs.count) return 0;
  for (uint32_t i = 0; i < graph->nodes.count; i++) {
    program->has_check |= graph->nodes.items[i].op == OP_CHECK;
  }
  if (failure_verify(program, input_objects) < 0) return -1;
  PyObject *is_custom = PyObject_GetAttrString(program->session, "has_custom_backend");
  if (!is_custom) return -1;
  double start = clock_now();
  int status = is_true_result(is_custom) ? compile_elsewhere(program, input_objects)
               : program->demand && !program->training
                   ? family_create(program)
                   : program_compile_natively(program, PySequence_Fast_ITEMS(input_objects));
  program->backend_seconds = clock_now() - start;
  if (!program->refusal) return status;
  PyErr_Clear();
  return 0;
}

Program *tape_finish_empty(Tape *tape) {
  Program *program = memory_allocate(sizeof *program);
  if (!program) {
    PyErr_NoMemory();
    return NULL;
  }
  program->ambient = tape->ambient;
  return program;
}

Program *tape_finish(Tape *tape, uint32_t mark, const TapeId *live, int live_count,
                     PyObject *session) {
  Program *program = tape_finish_empty(tape);
  if (!program) return NULL;
  program->session = Py_NewRef(session);
  bool is_current = mark == tape_mark(tape) && tape->outcome == TAPE_RECORDED;
  if (finish_graph(tape, mark, live, live_count, program) == 0) {
    program->graph = tape->graph;
    tape->graph = NULL;
    if (compile(program, tape) < 0) {
      failure_in_compilation(program, tape->input_objects);
    } else if (!is_current || failure_verify_capture(program, tape, live) == 0) {
      return program;
    }
  }
  program_destroy(program);
  return NULL;
}
