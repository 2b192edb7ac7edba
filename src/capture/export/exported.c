/* A model as Python holds it. PyTorch is its host, so it may have operators that C cannot run. */
#include "capture/export/export.h"

#include "capture/torch/bridge.h"
#include "capture/torch/host.h"
#include "capture/torch/library.h"
#include "capture/torch/tensor.h"
#include "model/agreement.h"
#include "model/model.h"

typedef struct Exported {
  PyObject_HEAD
  PyObject *arguments; /* of the constructor, which own the texts and the cache's path */
  ModelTexts texts;
  Model model;
  CompileOptions options;
  Executable *executable; /* NULL until it is needed */
  HostTable host;
} Exported;

/* `if_invalid` is the exception for input that is at fault. */
static PyObject *raise_error(const Error *error, PyObject *if_invalid) {
  if (error->status == STATUS_NO_MEMORY) return PyErr_NoMemory();
  PyObject *kind = error->status == STATUS_SYSTEM ? PyExc_OSError : if_invalid;
  return PyErr_Format(error->status == STATUS_INTERNAL ? PyExc_RuntimeError : kind, "%s",
                      error->message);
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
  (void)keywords;
  Exported *self = (Exported *)type->tp_alloc(type, 0);
  if (!self) return NULL;
  self->arguments = Py_NewRef(arguments);
  self->options.native = NATIVE_WHEN_HOT;
  Error error;
  if (PyArg_ParseTuple(arguments, "ssy", &self->texts.graph, &self->texts.signature,
                       &self->options.cache_root)) {
    if (model_parse(self->texts, &self->model, &error) == STATUS_OK) return (PyObject *)self;
    raise_error(&error, PyExc_ValueError);
  }
  Py_DECREF(self);
  return NULL;
}

static void destroy(Exported *self) {
  host_table_release(&self->host);
  executable_destroy(self->executable);
  model_release(&self->model);
  Py_DECREF(self->arguments);
  Py_TYPE(self)->tp_free(self);
}

/* Filling the table may run Python, and so let another thread compile first. */
static bool compile(Exported *self) {
  if (self->executable) return true;
  Executable *executable = NULL;
  HostTable host = {0};
  Error error;
  if (model_compile(&self->model, &self->options, &executable, &error)) {
    return raise_error(&error, PyExc_RuntimeError);
  }
  bool is_filled = host_table_fill_for(&host, executable) == 0;
  if (is_filled && !self->executable) {
    self->executable = executable;
    self->host = host;
    return true;
  }
  host_table_release(&host);
  executable_destroy(executable);
  return is_filled;
}

/* ---- Tensors ---- */

static Ndarray *read_arrays(const Ports *ports, PyObject *tensors) {
  if (PyTuple_GET_SIZE(tensors) != ports->count) {
    return (Ndarray *)PyErr_Format(PyExc_ValueError, "expected %u tensors", ports->count);
  }
  Ndarray *arrays = memory_allocate(((size_t)ports->count + 1) * sizeof *arrays);
  if (!arrays) return (Ndarray *)PyErr_NoMemory();
  for (uint32_t i = 0; i < ports->count; i++) {
    PyObject *tensor = PyTuple_GET_ITEM(tensors, i);
    Geometry geometry;
    const char *problem = bridge_is_tensor(tensor)
                              ? tensor_inspect(tensor, &geometry, &arrays[i].data)
                              : "it is no tensor";
    if (problem) {
      memory_free(arrays);
      return (Ndarray *)PyErr_Format(PyExc_ValueError, "input `%s`: %s", ports->items[i].name,
                                     problem);
    }
    arrays[i].dtype = geometry.dtype;
    arrays[i].rank = geometry.rank;
    memcpy(arrays[i].sizes, geometry.sizes, sizeof geometry.sizes);
    memcpy(arrays[i].strides, geometry.strides, sizeof geometry.strides);
  }
  return arrays;
}

static PyObject *pack_geometry(const Ndarray *array) {
  Geometry geometry = {.dtype = array->dtype, .rank = array->rank};
  memcpy(geometry.sizes, array->sizes, sizeof geometry.sizes);
  memcpy(geometry.strides, array->strides, sizeof geometry.strides);
  return tensor_pack_geometry(&geometry);
}

/* ---- Running ---- */

typedef struct Side {
  const Ports *ports;
  PyObject *tensors;
  Ndarray *arrays;
} Side;

typedef struct Run {
  Exported *self;
  Side sides[2]; /* the caller's inputs, then the weights */
  Binding binding;
  HostTensor *inputs; /* each owns its handle; the outputs follow them */
} Run;

static bool overlaps_written(const Run *run, const Ndarray *array) {
  for (const Side *side = run->sides; side < run->sides + COUNT_OF(run->sides); side++) {
    for (uint32_t i = 0; i < side->ports->count; i++) {
      const Ndarray *other = &side->arrays[i];
      if (side->ports->items[i].is_written && other != array && ndarray_spans_meet(array, other))
        return true;
    }
  }
  return false;
}

static bool stage(Run *run, const Side *side, uint32_t index, bool some_are_written) {
  const Port *port = &side->ports->items[index];
  const Ndarray *given = &side->arrays[index];
  Ndarray wanted;
  if (!ndarray_of_type(port->type, run->binding.values, &wanted) || wanted.dtype != given->dtype ||
      !ndarray_same_sizes(&wanted, given)) {
    return PyErr_Format(PyExc_ValueError,
                        "`%s` has another dtype or other sizes than it was exported with",
                        port->name);
  }
  if (some_are_written && overlaps_written(run, given)) {
    return PyErr_Format(PyExc_ValueError, "input `%s` overlaps one that is overwritten",
                        port->name);
  }
  HostTensor *staged = &run->inputs[port->position];
  if (ndarray_same_strides(&wanted, given) && ndarray_is_aligned(given)) {
    *staged = (HostTensor){given->data, Py_NewRef(PyTuple_GET_ITEM(side->tensors, index))};
    return true;
  }
  PyObject *packed = pack_geometry(&wanted);
  staged->handle = packed ? tensor_allocate(packed) : NULL;
  Py_XDECREF(packed);
  if (!staged->handle) return false;
  staged->data = wanted.data = tensor_data(staged->handle);
  ndarray_copy(&wanted, given);
  return true;
}

static bool write_back(const Run *run, const Side *side, uint32_t index) {
  const Port *port = &side->ports->items[index];
  Ndarray staged;
  ndarray_of_type(port->type, run->binding.values, &staged);
  staged.data = run->inputs[port->position].data;
  if (staged.data != side->arrays[index].data) ndarray_copy(&side->arrays[index], &staged);
  return succeeded(PyObject_CallFunction(library.increment_version, "[O]",
                                         PyTuple_GET_ITEM(side->tensors, index)));
}

static PyObject *execute(Run *run) {
  const Signature *signature = &run->self->model.signature;
  HostTensor *outputs = run->inputs + signature->graph->inputs.count;
  PyObject *threads = PyObject_CallNoArgs(library.get_num_threads);
  if (!threads) return NULL;
  HostRun host_run = {.table = &run->self->host};
  Host host = host_create(&host_run);
  Error error;
  Status status = executable_run_sized(run->self->executable, run->binding.symbols, run->inputs,
                                       outputs, &host, (int)PyLong_AsLong(threads), &error);
  Py_DECREF(threads);
  if (status != STATUS_OK) {
    memset(outputs, 0, signature->graph->outputs.count * sizeof *outputs);
    signature_explain(signature, &error);
    return PyErr_Occurred() ? NULL : raise_error(&error, PyExc_RuntimeError);
  }
  for (const Side *side = run->sides; side < run->sides + COUNT_OF(run->sides); side++) {
    for (uint32_t i = 0; i < side->ports->count; i++) {
      if (side->ports->items[i].is_written && !write_back(run, side, i)) return NULL;
    }
  }
  PyObject *results = PyList_New(signature->outputs.count);
  for (uint32_t i = 0; results && i < signature->outputs.count; i++) {
    PyList_SET_ITEM(results, i, Py_NewRef(outputs[signature->outputs.items[i].position].handle));
  }
  return results;
}

static PyObject *stage_and_execute(Run *run) {
  const Signature *signature = &run->self->model.signature;
  Error error;
  for (Side *side = run->sides; side < run->sides + COUNT_OF(run->sides); side++) {
    side->arrays = read_arrays(side->ports, side->tensors);
    if (!side->arrays) return NULL;
  }
  if (signature_bind(signature, run->sides[0].arrays, &run->binding, &error))
    return raise_error(&error, PyExc_ValueError);
  bool some_are_written = signature->outputs.count < signature->graph->outputs.count;
  for (const Side *side = run->sides; side < run->sides + COUNT_OF(run->sides); side++) {
    for (uint32_t i = 0; i < side->ports->count; i++) {
      if (!stage(run, side, i, some_are_written)) return NULL;
    }
  }
  return execute(run);
}

static PyObject *run_model(Exported *self, PyObject *arguments) {
  const Signature *signature = &self->model.signature;
  Run run = {self, {{&signature->inputs}, {&signature->weights}}};
  if (!PyArg_ParseTuple(arguments, "O!O!", &PyTuple_Type, &run.sides[0].tensors, &PyTuple_Type,
                        &run.sides[1].tensors) ||
      !compile(self)) {
    return NULL;
  }
  size_t count = (size_t)signature->graph->inputs.count + signature->graph->outputs.count;
  run.inputs = memory_allocate((count + 1) * sizeof(HostTensor));
  PyObject *results = run.inputs ? stage_and_execute(&run) : PyErr_NoMemory();
  for (size_t i = 0; run.inputs && i < count; i++) Py_XDECREF((PyObject *)run.inputs[i].handle);
  memory_free(run.inputs);
  memory_free(run.sides[0].arrays);
  memory_free(run.sides[1].arrays);
  binding_release(&run.binding);
  return results;
}

static PyObject *accepts(Exported *self, PyObject *tensors) {
  const Signature *signature = &self->model.signature;
  if (!PyTuple_Check(tensors)) return PyErr_Format(PyExc_TypeError, "expected a tuple of tensors");
  Ndarray *arrays = read_arrays(&signature->inputs, tensors);
  if (!arrays) return NULL;
  Binding binding;
  Error error;
  Status status = signature_bind(signature, arrays, &binding, &error);
  binding_release(&binding);
  memory_free(arrays);
  return status == STATUS_NO_MEMORY ? PyErr_NoMemory() : PyBool_FromLong(status == STATUS_OK);
}

/* ---- Describing ---- */

static PyObject *print_model(Exported *self) {
  Text text = {0};
  model_print(&self->model, &text);
  return text_to_python(&text);
}

static PyObject *list_host_operators(Exported *self, PyObject *unused) {
  (void)unused;
  Text names = {0};
  Error error;
  if (model_find_host_operators(&self->model, &names, &error) == STATUS_OK)
    return text_to_python(&names);
  text_release(&names);
  return raise_error(&error, PyExc_RuntimeError);
}

/* (a value or None for each symbol, the model that was recorded at those) */
static PyObject *agrees_with(Exported *self, PyObject *arguments) {
  PyObject *values, *other;
  uint32_t count = self->model.graph->sizes->symbol_count;
  if (!PyArg_ParseTuple(arguments, "O!O!", &PyList_Type, &values, Py_TYPE(self), &other))
    return NULL;
  int64_t *symbols = memory_allocate(((size_t)count + 1) * sizeof *symbols);
  if (!symbols) return PyErr_NoMemory();
  for (uint32_t i = 0; i < count && !PyErr_Occurred(); i++) {
    PyObject *value = PyList_GetItem(values, i);
    symbols[i] = !value || value == Py_None ? SIZE_UNKNOWN : PyLong_AsLongLong(value);
  }
  bool agrees = false;
  Error error;
  if (!PyErr_Occurred() &&
      graphs_agree(self->model.graph, symbols, ((Exported *)other)->model.graph, &agrees, &error)) {
    raise_error(&error, PyExc_RuntimeError);
  }
  memory_free(symbols);
  return PyErr_Occurred() ? NULL : PyBool_FromLong(agrees);
}

/* ---- Files ---- */

static PyObject *save(Exported *self, PyObject *arguments) {
  const char *path;
  PyObject *tensors;
  if (!PyArg_ParseTuple(arguments, "yO!", &path, &PyTuple_Type, &tensors)) return NULL;
  Ndarray *weights = read_arrays(&self->model.signature.weights, tensors);
  if (!weights) return NULL;
  Error error;
  PyThreadState *thread = PyEval_SaveThread();
  Status status = model_file_write(path, self->texts, &self->model, weights, &error);
  PyEval_RestoreThread(thread);
  memory_free(weights);
  return status == STATUS_OK ? Py_NewRef(Py_None) : raise_error(&error, PyExc_ValueError);
}

/* Gives the two texts, and for each weight its place in the file. */
static PyObject *read_model(PyObject *module, PyObject *path) {
  (void)module;
  const char *name = PyBytes_AsString(path);
  if (!name) return NULL;
  ModelFile file;
  Error error;
  bool is_open = model_file_open(name, &file, &error) == STATUS_OK;
  uint32_t count = file.model.signature.weights.count;
  PyObject *weights = is_open ? PyList_New(count) : raise_error(&error, PyExc_ValueError);
  for (uint32_t i = 0; weights && i < count; i++) {
    const Ndarray *weight = &file.weights[i];
    weights = list_fill(weights, i,
                        Py_BuildValue("Nn", pack_geometry(weight),
                                      (Py_ssize_t)(weight->data - file.mapping.bytes)));
  }
  PyObject *result =
      weights ? Py_BuildValue("ssN", file.texts.graph, file.texts.signature, weights) : NULL;
  model_file_close(&file);
  return result;
}

static PyMethodDef methods[] = {
    {"run", (PyCFunction)run_model, METH_VARARGS, NULL},
    {"save", (PyCFunction)save, METH_VARARGS, NULL},
    {"agrees_with", (PyCFunction)agrees_with, METH_VARARGS, NULL},
    {"accepts", (PyCFunction)accepts, METH_O, NULL},
    {"host_operators", (PyCFunction)list_host_operators, METH_NOARGS, NULL},
    {0},
};

// clang-format off
static PyTypeObject exported_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "stator._C.Model",
    .tp_basicsize = sizeof(Exported),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = create,
    .tp_dealloc = (destructor)destroy,
    .tp_str = (reprfunc)print_model,
    .tp_methods = methods,
};
// clang-format on

int exported_initialize(PyObject *module) {
  static PyMethodDef functions[] = {{"read_model", read_model, METH_O, NULL}, {0}};
  return PyModule_AddType(module, &exported_type) < 0 ? -1
                                                      : PyModule_AddFunctions(module, functions);
}
