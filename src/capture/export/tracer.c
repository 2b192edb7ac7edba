/* The tracer as Python sees it. It is also the dispatch mode of the call that it records. */
#include "capture/export/tracer.h"

#include <string.h>
#include <structmember.h>

#include "capture/export/export.h"
#include "capture/torch/bridge.h"
#include "capture/torch/library.h"

PyObject *tracer_refuse(Tracer *tracer, const char *kind, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  PyObject *message = PyUnicode_FromFormatV(format, arguments);
  va_end(arguments);
  PyObject *error = PyObject_CallMethod((PyObject *)tracer, "refusal", "sN", kind, message);
  if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
  Py_XDECREF(error);
  return NULL;
}

bool tracer_is_sound(Tracer *tracer) {
  Error error;
  if (PyErr_Occurred()) return false;
  if (!tracer->graph) {
    PyErr_SetString(PyExc_RuntimeError, "this size or tensor belongs to an export that has ended");
  } else if (graph_status(tracer->graph, &error) == STATUS_NO_MEMORY) {
    PyErr_NoMemory();
  } else if (tracer->graph->status != STATUS_OK) {
    tracer_refuse(tracer, "operator", "%s", error.message);
  }
  return !PyErr_Occurred();
}

/* ---- Sources ---- */

const char *tracer_keep_string(Tracer *tracer, const char *string) {
  uint64_t hash = hash_bytes(0, string, strlen(string));
  const uint64_t *known = map_find(&tracer->strings, hash);
  if (known && strcmp((const char *)(uintptr_t)*known, string) == 0) {
    return (const char *)(uintptr_t)*known;
  }
  const char *copy = arena_copy_string(&tracer->graph->arena, string);
  return copy && map_put(&tracer->strings, hash, (uintptr_t)copy) ? copy : NULL;
}

static void set_source(Tracer *tracer, PyObject *file, int line, PyObject *function) {
  const char *names[] = {PyUnicode_AsUTF8(file), PyUnicode_AsUTF8(function)};
  PyErr_Clear(); /* a name that is not Unicode is left out */
  tracer->graph->source = (Source){names[0] ? tracer_keep_string(tracer, names[0]) : NULL,
                                   names[1] ? tracer_keep_string(tracer, names[1]) : NULL, line};
}

static bool is_in_folder(const Tracer *tracer, PyObject *file, Py_ssize_t folder) {
  return PyUnicode_Tailmatch(file, PyTuple_GET_ITEM(tracer->hidden_folders, folder), 0,
                             PY_SSIZE_T_MAX, -1) > 0;
}

/* The innermost frame outside PyTorch and Stator, or else the innermost `forward`. The walk ends at
 * the session's `call_model`. */
bool tracer_locate(Tracer *tracer) {
  enum { OURS, TORCHS };
  if (!tracer_is_sound(tracer)) return false;
  tracer->graph->source = (Source){0};
  if (tracer->source && tracer->source != Py_None) {
    PyObject *file, *function;
    int line = 0;
    if (!PyArg_ParseTuple(tracer->source, "UiU", &file, &line, &function)) return false;
    if (PyUnicode_GET_LENGTH(file) > 0) set_source(tracer, file, line, function);
    return true;
  }
  PyFrameObject *frame = (PyFrameObject *)Py_XNewRef(PyEval_GetFrame());
  for (bool has_ended = false; frame && !has_ended;) {
    PyCodeObject *code = PyFrame_GetCode(frame);
    bool is_ours = is_in_folder(tracer, code->co_filename, OURS);
    bool is_users = !is_ours && !is_in_folder(tracer, code->co_filename, TORCHS);
    bool is_named =
        PyUnicode_CompareWithASCIIString(code->co_name, is_ours ? "call_model" : "forward") == 0;
    if (is_users || (!is_ours && is_named && !tracer->graph->source.file)) {
      set_source(tracer, code->co_filename, PyFrame_GetLineNumber(frame), code->co_name);
    }
    has_ended = is_users || (is_ours && is_named);
    Py_DECREF(code);
    Py_SETREF(frame, PyFrame_GetBack(frame));
  }
  Py_XDECREF(frame);
  return true;
}

/* ---- Methods ---- */

static PyObject *close_tracer(Tracer *tracer, PyObject *unused) {
  (void)unused;
  while (tracer->inputs.count > 0) {
    TracedInput input = tracer->inputs.items[--tracer->inputs.count];
    Py_DECREF(input.object);
    Py_DECREF(input.shadow);
  }
  ARRAY_RELEASE(&tracer->inputs);
  ARRAY_RELEASE(&tracer->symbols);
  ARRAY_RELEASE(&tracer->symbol_names);
  ARRAY_RELEASE(&tracer->kept);
  ARRAY_RELEASE(&tracer->doubts);
  ARRAY_RELEASE(&tracer->regions);
  map_release(&tracer->found);
  map_release(&tracer->strings);
  facts_release(&tracer->facts);
  graph_destroy(tracer->graph);
  tracer->graph = NULL;
  Py_CLEAR(tracer->tensor_type);
  Py_CLEAR(tracer->rewrites);
  Py_CLEAR(tracer->hidden_folders);
  Py_CLEAR(tracer->source);
  Py_CLEAR(tracer->samples);
  Py_RETURN_NONE;
}

static void destroy(Tracer *tracer) {
  Py_DECREF(close_tracer(tracer, NULL));
  Py_TYPE(tracer)->tp_free(tracer);
}

static int initialize(Tracer *tracer, PyObject *arguments, PyObject *keywords) {
  (void)keywords;
  PyObject *tensor_type, *rewrites, *ours, *torchs;
  if (!PyArg_ParseTuple(arguments, "O!OUU", &PyType_Type, &tensor_type, &rewrites, &ours,
                        &torchs)) {
    return -1;
  }
  if (tracer->facts.pool) {
    PyErr_SetString(PyExc_RuntimeError, "a tracer records only once");
    return -1;
  }
  tracer->hidden_folders = PyTuple_Pack(2, ours, torchs);
  tracer->graph = tracer->hidden_folders ? graph_create() : NULL;
  if (!tracer->graph) {
    PyErr_NoMemory();
    return -1;
  }
  tracer->facts.pool = tracer->graph->sizes;
  tracer->tensor_type = Py_NewRef(tensor_type);
  tracer->rewrites = Py_NewRef(rewrites);
  return 0;
}

/* (operator, types, arguments, keywords) */
static PyObject *dispatch(Tracer *tracer, PyObject *given) {
  PyObject *target, *types, *arguments, *keywords = Py_None;
  if (!PyArg_ParseTuple(given, "OOO!|O", &target, &types, &PyTuple_Type, &arguments, &keywords) ||
      !tracer_is_sound(tracer)) {
    return NULL;
  }
  keywords = PyDict_Check(keywords) ? Py_NewRef(keywords) : PyDict_New();
  if (!keywords) return NULL;
  PyObject *result =
      PyObject_TypeCheck(target, (PyTypeObject *)library.overload_type)
          ? dispatch_operator(tracer, target, arguments, keywords)
          : PyObject_CallMethod((PyObject *)tracer, "control", "OOO", target, arguments, keywords);
  Py_DECREF(keywords);
  return result;
}

static PyObject *add_symbol(Tracer *tracer, PyObject *arguments) {
  const char *name;
  int origin = 0;
  long long hint = 0, least = 0, greatest = 0;
  if (!PyArg_ParseTuple(arguments, "siLLL", &name, &origin, &hint, &least, &greatest) ||
      !tracer_is_sound(tracer)) {
    return NULL;
  }
  SymbolRecord record = {.origin = (SymbolOrigin)origin, .value = NO_VALUE};
  Size symbol = symbols_add(tracer, record, name, hint, (Bounds){least, greatest});
  return tracer_is_sound(tracer) ? number_wrap_size(tracer, symbol) : NULL;
}

static PyObject *add_input(Tracer *tracer, PyObject *arguments) {
  PyObject *real, *listed;
  Dimensions sizes;
  if (!PyArg_ParseTuple(arguments, "O!O", library.tensor_type, &real, &listed) ||
      !tracer_is_sound(tracer) || !number_read_sizes(listed, &sizes)) {
    return NULL;
  }
  return shadow_wrap((Shadow *)Py_XNewRef(shadow_add_input(tracer, real, &sizes, false)));
}

/* Makes an int64 input of rank 0 the source of a symbol. */
static PyObject *bind_symbol(Tracer *tracer, PyObject *arguments) {
  PyObject *number, *tensor;
  Size size;
  if (!PyArg_ParseTuple(arguments, "OO!", &number, library.tensor_type, &tensor) ||
      !tracer_is_sound(tracer) || !number_read_size(number, &size)) {
    return NULL;
  }
  Shadow *shadow = shadow_of(tracer, tensor);
  int32_t symbol = size_symbol_number(tracer->facts.pool, size);
  if (!shadow || symbol == SIZE_NOT_A_SYMBOL) {
    return shadow ? PyErr_Format(PyExc_ValueError, "expected a symbol") : NULL;
  }
  tracer->symbols.items[symbol].value = shadow->value;
  Argument operands[] = {argument_value(shadow->value), argument_size(size)};
  graph_add_node(tracer->graph, OP_DEFINE_SIZE, NULL, operands, COUNT_OF(operands), NULL, 0);
  return tracer_is_sound(tracer) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *wrap(Tracer *tracer, PyObject *tensor) {
  if (!tracer_is_sound(tracer)) return NULL;
  if (!bridge_is_tensor(tensor)) return PyErr_Format(PyExc_TypeError, "expected a tensor");
  return shadow_wrap((Shadow *)Py_XNewRef(shadow_of(tracer, tensor)));
}

static PyObject *as_tensor(Tracer *tracer, PyObject *arguments) {
  PyObject *object, *real;
  if (!PyArg_ParseTuple(arguments, "OO!", &object, library.tensor_type, &real) ||
      !tracer_locate(tracer)) {
    return NULL;
  }
  const Number *number = number_find(object);
  if (!number) return PyErr_Format(PyExc_TypeError, "expected a symbolic number");
  return shadow_wrap(shadow_create(tracer, real, number_compute(number), NULL));
}

static PyObject *pin(Tracer *tracer, PyObject *arguments) {
  PyObject *number;
  const char *target;
  Size size;
  if (!PyArg_ParseTuple(arguments, "Os", &number, &target) || !tracer_is_sound(tracer) ||
      !number_read_size(number, &size)) {
    return NULL;
  }
  tracer->pinner = target;
  bool is_pinned = symbols_pin(tracer, size);
  tracer->pinner = NULL;
  return is_pinned ? PyLong_FromLongLong(size.hint) : NULL;
}

static PyMethodDef methods[] = {
    {"__torch_dispatch__", (PyCFunction)dispatch, METH_VARARGS, NULL},
    {"add_symbol", (PyCFunction)add_symbol, METH_VARARGS, NULL},
    {"add_input", (PyCFunction)add_input, METH_VARARGS, NULL},
    {"bind_symbol", (PyCFunction)bind_symbol, METH_VARARGS, NULL},
    {"add_bracket", (PyCFunction)regions_add_bracket, METH_VARARGS, NULL},
    {"as_tensor", (PyCFunction)as_tensor, METH_VARARGS, NULL},
    {"follow", (PyCFunction)wrap, METH_O, NULL},
    {"pin", (PyCFunction)pin, METH_VARARGS, NULL},
    {"finish", (PyCFunction)tracer_finish, METH_O, NULL},
    {"close", (PyCFunction)close_tracer, METH_NOARGS, NULL},
    {0},
};

static PyMemberDef members[] = {
    {"samples", T_OBJECT, offsetof(Tracer, samples), 0, NULL},
    {"took_shortcut", T_BOOL, offsetof(Tracer, took_shortcut), READONLY, NULL},
    {"source", T_OBJECT, offsetof(Tracer, source), 0, NULL},
    {"data_is_made_up", T_BOOL, offsetof(Tracer, data_is_made_up), 0, NULL},
    {0},
};

// clang-format off
PyTypeObject tracer_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "stator._C.Tracer",
    .tp_basicsize = sizeof(Tracer),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_init = (initproc)initialize,
    .tp_dealloc = (destructor)destroy,
    .tp_methods = methods,
    .tp_members = members,
};
// clang-format on

int tracer_initialize(PyObject *module) {
  if (PyModule_AddType(module, &tracer_type) < 0 || PyModule_AddType(module, &shadow_type) < 0) {
    return -1;
  }
  return number_initialize(module);
}
