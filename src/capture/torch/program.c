/* Runs a Program: the warm call. A program with few inputs and outputs allocates only its results.
 */
#include "capture/torch/program.h"

#include "capture/torch/failure/failure.h"
#include "capture/torch/family.h"
#include "capture/torch/library.h"
#include "capture/torch/tensor.h"
#include "capture/torch/training.h"

enum { SMALL_INPUT_COUNT = 48, SMALL_OUTPUT_COUNT = 16 };

typedef union Number {
  bool boolean;
  int64_t integer;
  double real;
} Number;

typedef struct Run {
  Program *program;
  HostTensor *inputs, *outputs; /* of the graph */
  Number *numbers;              /* by input */
  int64_t *symbols;
} Run;

void program_destroy(Program *program) {
  if (!program) return;
  family_destroy(program->family);
  training_destroy_demand(program->demand);
  host_table_release(&program->host);
  if (program->executable) executable_destroy(program->executable);
  fault_release(&program->fault);
  freezing_release(&program->freezing);
  if (!program->training) graph_destroy(program->graph);
  Py_XDECREF(program->training);
  Py_XDECREF(program->refusal);
  for (uint32_t i = 0; i < program->deliveries.count; i++) {
    Py_XDECREF(program->deliveries.items[i].geometry);
  }
  ARRAY_RELEASE(&program->deliveries);
  ARRAY_RELEASE(&program->inputs);
  Py_XDECREF(program->runner);
  Py_XDECREF(program->session);
  memory_free(program);
}

int program_traverse(const Program *program, visitproc visit, void *arg) {
  Py_VISIT(program->session);
  Py_VISIT(program->runner);
  Py_VISIT(program->training);
  for (uint32_t i = 0; i < program->freezing.weights.count; i++) {
    Py_VISIT(program->freezing.weights.items[i].tensor);
  }
  return family_traverse(program->family, visit, arg);
}

PyObject *program_refusal(const Program *program) { return program->refusal; }

bool program_is_over_limit(const Program *program) { return program->is_over_limit; }

bool program_check_ambient(const Program *program) { return ambient_holds(&program->ambient); }

PyObject *program_describe_ambient(const Program *program) {
  return ambient_describe(&program->ambient);
}

/* Inputs. */

static bool read_number(PyObject *object, DType dtype, Number *number) {
  int overflow = 0;
  if (dtype == DTYPE_FLOAT64) {
    number->real = PyFloat_AS_DOUBLE(object);
  } else if (dtype == DTYPE_BOOL) {
    number->boolean = object == Py_True;
  } else {
    number->integer = PyLong_AsLongLongAndOverflow(object, &overflow);
  }
  return !overflow;
}

static bool read_inputs(const Run *run, PyObject *const *objects, void *const *data) {
  for (uint32_t i = 0; i < run->program->inputs.count; i++) {
    const ProgramInput *input = &run->program->inputs.items[i];
    run->inputs[i] = (HostTensor){input->is_number ? &run->numbers[i] : data[i], objects[i]};
    if (input->is_number && !read_number(objects[i], input->dtype, &run->numbers[i])) return false;
  }
  return true;
}

static size_t span_now(const Run *run, const ProgramInput *input) {
  if (!input->varying) return input->span_bytes;
  Geometry geometry = {input->dtype, input->varying->rank, .varying = input->varying};
  geometry = geometry_at(&geometry, run->program->graph->sizes, run->symbols);
  return geometry_span_bytes(&geometry);
}

static bool inputs_are_fit(const Run *run) {
  const ProgramInput *inputs = run->program->inputs.items;
  uint32_t count = run->program->inputs.count;
  for (uint32_t i = 0; i < count; i++) {
    HostTensor tensor = run->inputs[i];
    if (inputs[i].pins_offset && tensor_storage_offset(tensor.handle) != inputs[i].storage_offset) {
      return false;
    }
    size_t span = inputs[i].is_written ? span_now(run, &inputs[i]) : 0;
    for (uint32_t other = 0; span && other < count; other++) {
      if (other != i &&
          spans_meet(tensor.data, span, run->inputs[other].data, span_now(run, &inputs[other]))) {
        return false;
      }
    }
  }
  return true;
}

/* Autograd learns from the version counter that a tensor which it saved has changed. */
static bool bump_versions(const Run *run) {
  PyObject *written = PyList_New(0);
  for (uint32_t i = 0; written && i < run->program->inputs.count; i++) {
    for (int32_t bump = 0; written && bump < run->program->inputs.items[i].version_bumps; bump++) {
      if (PyList_Append(written, run->inputs[i].handle) < 0) Py_CLEAR(written);
    }
  }
  bool is_bumped = written && succeeded(PyObject_CallOneArg(library.increment_version, written));
  Py_XDECREF(written);
  return is_bumped;
}

/* The graph. */

static void release_outputs(const Run *run, uint32_t count) {
  for (uint32_t i = 0; i < count; i++) Py_XDECREF((PyObject *)run->outputs[i].handle);
}

int program_thread_count(const Executable *executable) {
  if (!executable_wants_threads(executable)) return 1;
  PyObject *count = PyObject_CallNoArgs(library.get_num_threads);
  int threads = count ? (int)PyLong_AsLong(count) : 1;
  drop_result(count);
  return threads;
}

static ProgramOutcome run_executable(const Run *run) {
  Program *program = run->program;
  HostRun host_run = {.table = &program->host};
  Host host = host_create(&host_run);
  int threads = program_thread_count(program->executable);
  Error error;
  Status status = program->fault.kind != FAULT_NONE
                      ? fault_strike(&program->fault, &error)
                      : executable_run_sized(program->executable, run->symbols, run->inputs,
                                             run->outputs, &host, threads, &error);
  switch (status) {
  case STATUS_OK: return PROGRAM_DONE;
  case STATUS_SIDE_EXIT: return PROGRAM_SIDE_EXIT;
  case STATUS_BAD_DATA: return PROGRAM_DECLINED;
  case STATUS_HOST_FAILED:
    if (host_run.is_interrupted || !PyErr_ExceptionMatches(PyExc_Exception)) return PROGRAM_FAILED;
    PyErr_Clear();
    return PROGRAM_DECLINED;
  default: report_error(program->session, program->graph, &error); return PROGRAM_FAILED;
  }
}

/* Another backend may return any layout, and its inputs themselves. */
static bool adopt_outputs(const Run *run, PyObject *results) {
  const Graph *graph = run->program->graph;
  uint32_t count = graph->inputs.count;
  Occupied *occupied = memory_allocate((count + graph->outputs.count) * sizeof *occupied);
  if (!occupied) {
    PyErr_NoMemory();
    return false;
  }
  for (uint32_t i = 0; i < count; i++) {
    occupied[i] = (Occupied){run->inputs[i].data, run->program->inputs.items[i].span_bytes};
  }
  uint32_t adopted = 0;
  for (; adopted < graph->outputs.count; adopted++) {
    ValueId value = graph->outputs.items[adopted].value;
    HostTensor *output = &run->outputs[adopted];
    PyObject *result = PyTuple_GetItem(results, adopted);
    if (!result || !(run->program->runs_under_autograd
                         ? training_adopt(run->program, adopted, result, occupied, count, output)
                         : host_adopt(&run->program->host, value, result, occupied, count, output)))
      break;
    Geometry geometry = geometry_of_type(graph_type(graph, value));
    occupied[count++] = (Occupied){output->data, geometry_span_bytes(&geometry)};
  }
  memory_free(occupied);
  if (adopted < graph->outputs.count) release_outputs(run, adopted);
  return adopted == graph->outputs.count;
}

static bool overwrite_inputs(const Run *run) {
  const Graph *graph = run->program->graph;
  for (uint32_t i = 0; i < graph->outputs.count; i++) {
    int32_t input = graph->outputs.items[i].into_input;
    if (input < 0) continue;
    PyObject *arguments[] = {library_get(library.data, run->inputs[input].handle),
                             run->outputs[i].handle};
    bool is_copied =
        arguments[0] && succeeded(PyObject_Vectorcall(library.copy_in_place, arguments, 2, NULL));
    Py_XDECREF(arguments[0]);
    if (!is_copied) {
      release_outputs(run, graph->outputs.count);
      return false;
    }
  }
  return true;
}

/* A runner gives a tuple of the graph's outputs, or None where the graph itself raises. */
static ProgramOutcome run_runner(const Run *run, PyObject *const *objects) {
  Program *program = run->program;
  PyObject *results = PyObject_Vectorcall(program->runner, objects, program->inputs.count, NULL);
  if (!results) return PROGRAM_FAILED;
  ProgramOutcome outcome = program->has_check ? PROGRAM_SIDE_EXIT : PROGRAM_DECLINED;
  if (results != Py_None) {
    outcome = adopt_outputs(run, results) && overwrite_inputs(run) ? PROGRAM_DONE : PROGRAM_FAILED;
  }
  Py_DECREF(results);
  return outcome;
}

/* The casts of autocast are in the graph already, and none of it is for autograd to record. */
static ProgramOutcome run_with_operators(const Run *run, PyObject *const *objects) {
  Program *program = run->program;
  PyObject *random_state = NULL;
  if (program->runner || program->host.is_seeded) {
    random_state = PyObject_CallNoArgs(library.get_generator_state);
    if (!random_state) return PROGRAM_FAILED;
  }
  bool had_grad = ambient_set_grad(program->runs_under_autograd);
  bool had_autocast = ambient_autocasts() && ambient_set_autocast(false);
  ProgramOutcome outcome = program->runner ? run_runner(run, objects) : run_executable(run);
  if (had_autocast) ambient_set_autocast(true);
  if (had_grad != program->runs_under_autograd) ambient_set_grad(had_grad);
  if (random_state && outcome != PROGRAM_DONE) {
    PyObject *held = exception_take();
    drop_result(PyObject_CallOneArg(library.set_generator_state, random_state));
    exception_restore(held);
  }
  Py_XDECREF(random_state);
  return outcome;
}

static ProgramOutcome run_graph(const Run *run, PyObject *const *objects) {
  Program *program = run->program;
  Freezing *freezing = &program->freezing;
  if (freezing->is_compiling) return PROGRAM_DECLINED;
  if (freezing->weights.count > 0 && !freezing_holds(freezing, run->inputs)) {
    if (freezing->busy_count > 1) return PROGRAM_DECLINED;
    freezing->is_compiling = true;
    int status = program_compile_natively(program, objects);
    freezing->is_compiling = false;
    if (status < 0) return PROGRAM_FAILED;
  }
  if (program->runner || program->host.has_operators) return run_with_operators(run, objects);
  return program->executable ? run_executable(run) : PROGRAM_DONE;
}

/* Results. */

static bool deliver_all(const Run *run, PyObject *random_state, PyObject **tensors) {
  const Program *program = run->program;
  uint32_t count = program->deliveries.count;
  Results results = {program->deliveries.items,
                     program->graph->sizes,
                     run->symbols,
                     run->inputs,
                     run->outputs,
                     tensors};
  for (uint32_t i = 0; i < count; i++) tensors[i] = NULL;
  bool is_done = !program->training || training_attach(program, &results, random_state);
  for (uint32_t i = 0; is_done && i < count; i++) is_done = delivery_make(&results, i) != NULL;
  for (uint32_t i = 0; !is_done && i < count; i++) Py_CLEAR(tensors[i]);
  return is_done;
}

static ProgramOutcome run_program(const Run *run, PyObject *const *objects, void *const *data,
                                  PyObject **tensors) {
  Program *program = run->program;
  if (program->is_abandoned) return PROGRAM_SIDE_EXIT;
  if (!read_inputs(run, objects, data)) return PROGRAM_DECLINED;
  if (program->restricts_inputs && !inputs_are_fit(run)) return PROGRAM_DECLINED;
  bool keeps_random_state = program->training && program->host.is_seeded;
  PyObject *state = keeps_random_state ? PyObject_CallNoArgs(library.get_generator_state) : NULL;
  if (keeps_random_state && !state) return PROGRAM_FAILED;
  program->freezing.busy_count++;
  ProgramOutcome outcome = run_graph(run, objects);
  program->freezing.busy_count--;
  if (outcome != PROGRAM_DONE) Py_XDECREF(state);
  if (outcome == PROGRAM_FAILED) return failure_in_run(program, objects, run->symbols);
  if (outcome != PROGRAM_DONE) return outcome;
  bool is_done =
      (!program->restricts_inputs || bump_versions(run)) && deliver_all(run, state, tensors);
  Py_XDECREF(state);
  release_outputs(run, program_running_graph(program)->outputs.count);
  return is_done ? PROGRAM_DONE : PROGRAM_FAILED;
}

ProgramOutcome program_run(Program *program, PyObject *const *inputs, void *const *data,
                           int64_t *symbols, PyObject **outputs) {
  if (!program->graph) return PROGRAM_DONE;
  if (program->family) return family_run(program, inputs, data, symbols, outputs);
  size_t input_count = program->inputs.count;
  size_t output_count = program_running_graph(program)->outputs.count;
  if (input_count <= SMALL_INPUT_COUNT && output_count <= SMALL_OUTPUT_COUNT) {
    HostTensor tensors[SMALL_INPUT_COUNT + SMALL_OUTPUT_COUNT];
    Number numbers[SMALL_INPUT_COUNT];
    return run_program(&(Run){program, tensors, tensors + input_count, numbers, symbols}, inputs,
                       data, outputs);
  }
  HostTensor *tensors = memory_allocate((input_count + output_count) * sizeof *tensors);
  Number *numbers = memory_allocate(input_count * sizeof *numbers);
  ProgramOutcome outcome = PROGRAM_FAILED;
  if (tensors && numbers) {
    outcome = run_program(&(Run){program, tensors, tensors + input_count, numbers, symbols}, inputs,
                          data, outputs);
  } else {
    PyErr_NoMemory();
  }
  memory_free(tensors);
  memory_free(numbers);
  return outcome;
}
