/* The callbacks through which a running graph reaches PyTorch. They enter no Python frame. */
#include "capture/torch/host.h"

#include <string.h>

#include "capture/torch/ambient.h"
#include "capture/torch/arguments.h"
#include "capture/torch/bridge.h"
#include "capture/torch/draws.h"
#include "capture/torch/library.h"
#include "capture/torch/tensor.h"
#include "differentiate/differentiate.h"

static bool is_gradient(const Node *node) {
  return strncmp(node->target, GRADIENT_PREFIX, strlen(GRADIENT_PREFIX)) == 0;
}

static bool swaps_generator(const Node *node) { return strcmp(node->target, SWAP_GENERATOR) == 0; }

int host_table_fill(HostTable *table, const Graph *graph) {
  table->graph = graph;
  table->overloads = (const Overload **)memory_allocate(graph->nodes.count * sizeof(Overload *));
  table->geometries = (PyObject **)memory_allocate(graph->values.count * sizeof(PyObject *));
  if (!table->overloads || !table->geometries) {
    PyErr_NoMemory();
    return -1;
  }
  for (uint32_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = &graph->nodes.items[i];
    if (node->op != OP_HOST || swaps_generator(node)) continue;
    const Overload *overload =
        overload_named(node->target + (is_gradient(node) ? strlen(GRADIENT_PREFIX) : 0));
    if (!overload) return -1;
    if (overload->parameter_count + (is_gradient(node) ? 2 : 0) != node->argument_count ||
        overload->parameter_count > MAX_PARAMETERS) {
      PyErr_Format(PyExc_TypeError, "a node does not fit the schema of %s", overload->name);
      return -1;
    }
    table->overloads[i] = overload;
    table->has_operators = true;
    table->is_seeded |= overload->is_seeded;
  }
  return 0;
}

void host_table_release(HostTable *table) {
  for (uint32_t i = 0; table->geometries && i < table->graph->values.count; i++) {
    Py_XDECREF(table->geometries[i]);
  }
  memory_free((void *)table->geometries);
  memory_free((void *)table->overloads);
}

int host_table_fill_for(HostTable *table, const Executable *executable) {
  int status = host_table_fill(table, executable_graph(executable));
  if (!executable_is_staged(executable)) return status;
  /* At other sizes, lowering may leave other nodes to the host. */
  table->has_operators |= table->graph->sizes->symbol_count > 0;
  for (int i = 0; status == 0 && i < executable_part_count(executable); i++) {
    HostTable part = {0};
    status = host_table_fill(&part, executable_graph(executable_part(executable, i)));
    table->has_operators |= part.has_operators;
    table->is_seeded |= part.is_seeded;
    host_table_release(&part);
  }
  return status;
}

static Geometry geometry_of(const HostTable *table, ValueId value) {
  return geometry_of_type(graph_type(table->graph, value));
}

/* Borrowed. */
static PyObject *packed_geometry(const HostTable *table, ValueId value) {
  if (!table->geometries[value]) {
    Geometry geometry = geometry_of(table, value);
    PyObject *packed = tensor_pack_geometry(&geometry);
    /* A collection may have let another thread in, which may be using its own by now. */
    if (table->geometries[value]) {
      Py_XDECREF(packed);
    } else {
      table->geometries[value] = packed;
    }
  }
  return table->geometries[value];
}

static bool give(PyObject *object, HostTensor *tensor) {
  *tensor = (HostTensor){object ? tensor_data(object) : NULL, object};
  return object != NULL;
}

static bool allocate_value(const HostTable *table, ValueId value, HostTensor *tensor) {
  PyObject *packed = packed_geometry(table, value);
  return give(packed ? tensor_allocate(packed) : NULL, tensor);
}

/* `data` is laid out as the value is. */
static bool copy_value(const HostTable *table, ValueId value, const void *data, HostTensor *copy) {
  if (!allocate_value(table, value, copy)) return false;
  Geometry geometry = geometry_of(table, value);
  if (copy->data) memcpy(copy->data, data, geometry_span_bytes(&geometry));
  return true;
}

bool host_adopt(const HostTable *table, ValueId value, PyObject *tensor, const Occupied *occupied,
                size_t occupied_count, HostTensor *adopted) {
  Geometry wanted = geometry_of(table, value);
  Geometry given;
  char *data;
  if (!bridge_is_tensor(tensor) || tensor_inspect(tensor, &given, &data) ||
      !geometry_same_sizes(&given, &wanted)) {
    PyErr_SetString(PyExc_RuntimeError, "a result is not a tensor of the sizes that were recorded");
    return false;
  }
  if (!geometry_equal(&given, &wanted)) {
    if (!allocate_value(table, value, adopted)) return false;
    PyObject *arguments[] = {adopted->handle, tensor};
    if (succeeded(PyObject_Vectorcall(library.copy_in_place, arguments, 2, NULL))) return true;
    Py_DECREF(arguments[0]);
    return false;
  }
  size_t bytes = geometry_span_bytes(&given);
  bool is_shared = bytes == 0 || tensor_requires_grad(tensor);
  for (size_t i = 0; !is_shared && i < occupied_count; i++) {
    is_shared = spans_meet(data, bytes, occupied[i].data, occupied[i].bytes);
  }
  if (is_shared) return copy_value(table, value, data, adopted);
  *adopted = (HostTensor){data, Py_NewRef(tensor)};
  return true;
}

/* Host nodes. */

typedef struct Call {
  const HostTable *table;
  const Node *node;
  const Overload *overload;
  const HostTensor *next_operand;
  bool is_written;  /* the parameter that is being converted */
  PyObject *copies; /* of the written operands, a list */
  PyObject *results;
  const Argument *next_wanted; /* of a gradient node: whether the next operand has a gradient */
  PyObject *leaves;            /* those that do, a list */
  ARRAY(Occupied) occupied;
} Call;

static bool occupy(Call *call, ValueId value, const void *data) {
  Geometry geometry = geometry_of(call->table, value);
  if (ARRAY_PUSH(&call->occupied, (Occupied){data, geometry_span_bytes(&geometry)})) return true;
  PyErr_NoMemory();
  return false;
}

/* An operator that writes a leaf is given a clone of it. */
static PyObject *take_leaf(Call *call, ValueId value) {
  HostTensor operand = *call->next_operand++;
  PyObject *leaf = occupy(call, value, operand.data)
                       ? PyObject_CallOneArg(library.detach, operand.handle)
                       : NULL;
  if (leaf && (PyObject_SetAttrString(leaf, "requires_grad", Py_True) < 0 ||
               PyList_Append(call->leaves, leaf) < 0))
    Py_CLEAR(leaf);
  if (!leaf || !call->is_written) return leaf;
  Py_SETREF(leaf, PyObject_CallMethod(leaf, "clone", NULL));
  if (leaf && PyList_Append(call->copies, leaf) < 0) Py_CLEAR(leaf);
  return leaf;
}

static PyObject *take_operand(ValueId value, void *context) {
  Call *call = context;
  if (call->next_wanted && (call->next_wanted++)->boolean) return take_leaf(call, value);
  HostTensor operand = *call->next_operand++;
  const Type *type = graph_type(call->table->graph, value);
  if (type->is_number) return element_to_python(type->dtype, operand.data);
  if (!call->is_written)
    return occupy(call, value, operand.data) ? Py_NewRef(operand.handle) : NULL;
  if (!copy_value(call->table, value, operand.data, &operand)) return NULL;
  PyObject *copy = operand.handle;
  if (PyList_Append(call->copies, copy) < 0) Py_CLEAR(copy);
  return copy;
}

/* In a graph the offset counts from the operand's first element; in PyTorch, from its storage's. */
static bool make_offset_absolute(const Call *call, PyObject **arguments) {
  if (!is_listed("aten.as_strided.default aten.as_strided_scatter.default", call->overload->name)) {
    return true;
  }
  int last = call->overload->parameter_count - 1;
  const Argument *offset = &call->node->arguments[last];
  if (offset->kind != ARGUMENT_INTEGER) return true;
  Py_SETREF(arguments[last],
            PyLong_FromLongLong(offset->integer.hint + tensor_storage_offset(arguments[0])));
  return arguments[last] != NULL;
}

static PyObject *invoke(Call *call) {
  const Overload *overload = call->overload;
  PyObject *arguments[MAX_PARAMETERS] = {0};
  bool is_ready = true;
  for (int i = 0; is_ready && i < overload->parameter_count; i++) {
    call->is_written = overload->parameters[i].is_written;
    arguments[i] = argument_to_python(&call->node->arguments[i], take_operand, call);
    is_ready = arguments[i] != NULL;
  }
  PyObject *result = NULL;
  if (is_ready && make_offset_absolute(call, arguments)) {
    result = PyObject_Vectorcall(overload->function, arguments, (size_t)overload->positional_count,
                                 overload->keyword_names);
  }
  for (int i = 0; i < overload->parameter_count; i++) Py_XDECREF(arguments[i]);
  return result;
}

static bool flatten(Call *call, PyObject *result) {
  if (is_sequence(result)) {
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(result); i++) {
      if (!flatten(call, PySequence_Fast_GET_ITEM(result, i))) return false;
    }
    return true;
  }
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(call->copies); i++) {
    if (PyList_GET_ITEM(call->copies, i) == result) return true;
  }
  return result == Py_None || PyList_Append(call->results, result) == 0;
}

static bool has_symbols(const Type *type) {
  bool found = false;
  for (int d = 0; d < type->rank; d++) found |= !size_is_constant(type->sizes[d]);
  return found;
}

/* The run measures such a result, and holds its sizes and strides to the graph. */
static bool adopt_any_sizes(const Call *call, const Type *type, PyObject *tensor,
                            HostTensor *result) {
  Geometry given;
  char *data;
  if (!bridge_is_tensor(tensor) || tensor_inspect(tensor, &given, &data) ||
      given.dtype != type->dtype || given.rank != type->rank) {
    PyErr_SetString(PyExc_RuntimeError, "a result is not a tensor of the kind that was recorded");
    return false;
  }
  bool is_shared = false;
  for (uint32_t i = 0; i < call->occupied.count; i++) {
    Occupied other = call->occupied.items[i];
    is_shared |= spans_meet(data, geometry_span_bytes(&given), other.data, other.bytes);
  }
  return give(is_shared ? PyObject_CallMethod(tensor, "clone", NULL) : Py_NewRef(tensor), result);
}

/* An operator may leave out, without grad mode, a last result that only its backward reads. */
static bool adopt_result(Call *call, int index, HostTensor *result) {
  ValueId value = call->node->first_result + index;
  Py_ssize_t count = PyList_GET_SIZE(call->results);
  if (index >= count && count > 0 && call->overload->is_aten) {
    return allocate_value(call->table, value, result);
  }
  PyObject *tensor = index < count ? PyList_GET_ITEM(call->results, index) : Py_None;
  const Type *type = graph_type(call->table->graph, value);
  if (has_symbols(type)) return adopt_any_sizes(call, type, tensor, result);
  if (!host_adopt(call->table, value, tensor, call->occupied.items, call->occupied.count, result)) {
    return false;
  }
  if (occupy(call, value, result->data)) return true;
  Py_DECREF(result->handle);
  return false;
}

static bool find_results(Call *call) {
  PyObject *returned = invoke(call);
  bool is_flat = returned && flatten(call, returned) &&
                 PyList_SetSlice(call->results, PY_SSIZE_T_MAX, PY_SSIZE_T_MAX, call->copies) == 0;
  Py_XDECREF(returned);
  return is_flat;
}

/* Runs the operator again under autograd, and asks that for the gradients. */
static bool find_gradients(Call *call) {
  const Argument *seeds = &call->node->arguments[call->overload->parameter_count];
  call->next_wanted = seeds[1].items;
  call->leaves = PyList_New(0);
  bool had_grad = ambient_set_grad(true);
  bool has_run = call->leaves && find_results(call);
  ambient_set_grad(had_grad);
  call->next_wanted = NULL;
  call->is_written = false;
  PyObject *module = has_run ? PyImport_ImportModule("stator._autograd") : NULL;
  PyObject *gradients =
      module ? PyObject_CallMethod(module, "pull_back", "OON", call->results, call->leaves,
                                   argument_to_python(seeds, take_operand, call))
             : NULL;
  Py_XDECREF(module);
  Py_CLEAR(call->leaves);
  Py_SETREF(call->results, gradients);
  return gradients != NULL;
}

static bool run_call(Call *call, HostTensor *results) {
  if (!(is_gradient(call->node) ? find_gradients(call) : find_results(call))) return false;
  if (!call->overload->is_aten && PyList_GET_SIZE(call->results) > call->node->result_count) {
    PyErr_SetString(PyExc_RuntimeError, "an operator gave more results than were recorded");
    return false;
  }
  for (int i = 0; i < call->node->result_count; i++) {
    if (adopt_result(call, i, &results[i])) continue;
    while (i > 0) Py_DECREF(results[--i].handle);
    return false;
  }
  return true;
}

/* The callbacks. */

static bool swap_generator(const Node *node, const HostTensor *operands, HostTensor *result) {
  if (!give(PyObject_CallNoArgs(library.get_generator_state), result)) return false;
  if (node->argument_count == 0 ||
      succeeded(PyObject_CallOneArg(library.set_generator_state, operands[0].handle)))
    return true;
  Py_DECREF(result->handle);
  return false;
}

static bool draw_node(const HostTable *table, const Node *node, HostTensor *result) {
  if (!allocate_value(table, node->first_result, result)) return false;
  if (draws_fill(table->graph, node, result->data)) return true;
  Py_DECREF((PyObject *)result->handle);
  return false;
}

static bool call_node(void *context, NodeId node, const HostTensor *operands, HostTensor *results) {
  const HostTable *table = ((HostRun *)context)->table;
  const Node *called = &table->graph->nodes.items[node];
  if (!table->overloads[node]) return swap_generator(called, operands, results);
  if (draws_replace(table->graph, called, table->overloads[node]))
    return draw_node(table, called, results);
  Call call = {.table = table,
               .node = called,
               .overload = table->overloads[node],
               .next_operand = operands,
               .copies = PyList_New(0),
               .results = PyList_New(0)};
  bool is_done = call.copies && call.results && run_call(&call, results);
  Py_XDECREF(call.copies);
  Py_XDECREF(call.results);
  ARRAY_RELEASE(&call.occupied);
  return is_done;
}

static bool allocate(void *context, ValueId value, HostTensor *tensor) {
  return allocate_value(((HostRun *)context)->table, value, tensor);
}

static bool view(void *context, ValueId value, HostTensor base, int64_t offset,
                 HostTensor *tensor) {
  PyObject *packed = packed_geometry(((HostRun *)context)->table, value);
  return give(packed ? tensor_view(base.handle, packed, offset) : NULL, tensor);
}

static void release(void *context, HostTensor tensor) {
  (void)context;
  Py_XDECREF((PyObject *)tensor.handle);
}

static void leave(void *context) { ((HostRun *)context)->thread = PyEval_SaveThread(); }

static void enter(void *context) { PyEval_RestoreThread(((HostRun *)context)->thread); }

static void forget_graph(void *table) {
  host_table_release(table);
  memory_free(table);
}

static bool select_graph(void *context, const Graph *graph, void **state) {
  if (!*state) {
    HostTable *table = memory_allocate(sizeof *table);
    if (!table) {
      PyErr_NoMemory();
      return false;
    }
    bool is_filled = host_table_fill(table, graph) == 0;
    /* Looking up an operator may have let another thread in. */
    if (is_filled && !*state) {
      *state = table;
    } else {
      forget_graph(table);
    }
    if (!is_filled) return false;
  }
  ((HostRun *)context)->table = *state;
  return true;
}

static void measure(void *context, HostTensor tensor, int64_t *sizes, int64_t *strides) {
  (void)context;
  Geometry geometry = {0};
  char *data;
  tensor_inspect(tensor.handle, &geometry, &data);
  memcpy(sizes, geometry.sizes, sizeof geometry.sizes);
  memcpy(strides, geometry.strides, sizeof geometry.strides);
}

/* A loop of short kernels never leaves the GIL by itself. */
static bool poll_signals(void *context) {
  enum { POLLS_PER_TURN = 4096 };
  HostRun *run = context;
  if (++run->polls % POLLS_PER_TURN == 0) PyEval_RestoreThread(PyEval_SaveThread());
  run->is_interrupted = PyErr_CheckSignals() < 0;
  return !run->is_interrupted;
}

Host host_create(HostRun *run) {
  return (Host){run,          allocate,     view,    call_node,           release, leave, enter,
                select_graph, forget_graph, measure, .poll = poll_signals};
}
