/* Adds the brackets of branches and loops, and keeps what belongs to a region inside it. */
#include "capture/export/tracer.h"

#include "capture/torch/bridge.h"
#include "capture/torch/library.h"

bool regions_is_open(const Tracer *tracer, int32_t serial) {
  for (uint32_t i = 0; i < tracer->regions.count; i++) {
    if (tracer->regions.items[i].serial == serial) return true;
  }
  return serial == 0;
}

static bool enter(Tracer *tracer) {
  const SizeFacts *facts = &tracer->facts;
  OpenRegion region = {++tracer->region_serial, facts->known.count, facts->symbols.count,
                       ARENA_NEW(&tracer->graph->arena, Bounds, facts->symbols.count + 1)};
  if (!region.ranges || !ARRAY_PUSH(&tracer->regions, region)) return PyErr_NoMemory();
  for (uint32_t i = 0; i < region.symbol_count; i++)
    region.ranges[i] = facts->symbols.items[i].range;
  /* A body is recorded whether or not the example would reach it, and a loop's only once. */
  tracer->data_is_made_up = true;
  return true;
}

static bool leave(Tracer *tracer) {
  if (tracer->regions.count == 0) return PyErr_Format(PyExc_ValueError, "no region is open");
  OpenRegion region = tracer->regions.items[--tracer->regions.count];
  tracer->facts.known.count = region.known_count;
  for (uint32_t i = 0; i < region.symbol_count; i++) {
    if (tracer->symbols.items[i].origin < ORIGIN_COMPUTED) continue;
    tracer->facts.symbols.items[i].range = region.ranges[i];
  }
  return true;
}

/* A tensor, a size, or a list of those. */
static bool read_argument(Tracer *tracer, PyObject *object, Arena *arena, Argument *argument) {
  if (bridge_is_tensor(object)) {
    Shadow *shadow = shadow_of(tracer, object);
    *argument = argument_value(shadow ? shadow_read(shadow) : NO_VALUE);
    return argument->value != NO_VALUE;
  }
  if (!PyList_Check(object)) {
    argument->kind = ARGUMENT_INTEGER;
    return number_read_size(object, &argument->integer);
  }
  Argument *items = ARENA_NEW(arena, Argument, PyList_GET_SIZE(object) + 1);
  if (!items) return PyErr_NoMemory();
  *argument = argument_list(items, (uint32_t)PyList_GET_SIZE(object));
  for (uint32_t i = 0; i < argument->count; i++) {
    if (!read_argument(tracer, PyList_GET_ITEM(object, i), arena, &items[i])) return false;
  }
  return true;
}

static Type *read_types(Tracer *tracer, PyObject *results, Arena *arena) {
  Py_ssize_t count = PyList_GET_SIZE(results);
  Type *types = ARENA_NEW(arena, Type, count + 1);
  TypeBuffer *buffers = ARENA_NEW(arena, TypeBuffer, count + 1);
  if (!types || !buffers) return (Type *)PyErr_NoMemory();
  for (Py_ssize_t i = 0; i < count; i++) {
    PyObject *real, *listed;
    Geometry geometry;
    Dimensions sizes = {0};
    if (!PyArg_ParseTuple(PyList_GET_ITEM(results, i), "O!O", library.tensor_type, &real,
                          &listed) ||
        !shadow_inspect(tracer, real, &geometry, NULL) || !number_read_sizes(listed, &sizes)) {
      return NULL;
    }
    types[i] = shadow_make_type(tracer, &geometry, &sizes, &buffers[i]);
  }
  return types;
}

static PyObject *add_bracket(Tracer *tracer, Op op, PyObject *operands, PyObject *results,
                             Arena *arena) {
  Argument arguments;
  const Type *types = read_types(tracer, results, arena);
  if (!types || !read_argument(tracer, operands, arena, &arguments)) return NULL;
  bool opens = op == OP_IF || op == OP_ELSE || op == OP_WHILE || op == OP_FOR;
  bool closes = op == OP_ELSE || (!opens && op != OP_DO);
  if ((closes && !leave(tracer)) || (opens && !enter(tracer))) return NULL;
  int count = (int)PyList_GET_SIZE(results);
  ValueId first = (ValueId)tracer->graph->values.count;
  graph_add_node(tracer->graph, op, NULL, arguments.items, (int)arguments.count, types, count);
  PyObject *tensors = tracer_is_sound(tracer) ? PyList_New(count) : NULL;
  for (int i = 0; tensors && i < count; i++) {
    PyObject *real = PyTuple_GET_ITEM(PyList_GET_ITEM(results, i), 0);
    tensors = list_fill(tensors, i, shadow_wrap(shadow_create(tracer, real, first + i, NULL)));
  }
  return tensors;
}

/* (the bracket's name, its arguments, a real tensor and sizes for each of its results) */
PyObject *regions_add_bracket(Tracer *tracer, PyObject *arguments) {
  const char *name;
  PyObject *operands, *results;
  Op op;
  if (!PyArg_ParseTuple(arguments, "sO!O!", &name, &PyList_Type, &operands, &PyList_Type,
                        &results) ||
      !tracer_locate(tracer)) {
    return NULL;
  }
  if (!op_find(name, &op) || op_info(op)->class != CLASS_CONTROL) {
    return PyErr_Format(PyExc_ValueError, "%s is no bracket", name);
  }
  Arena arena = {0};
  PyObject *tensors = add_bracket(tracer, op, operands, results, &arena);
  arena_release(&arena);
  return tensors;
}
