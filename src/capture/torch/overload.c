/* Reads schemas. Reading one may run Python, so another thread may read the same one meanwhile;
 * an Overload is published only when complete, and two for one operator do no harm. */
#include "capture/torch/overload.h"

#include <string.h>

#include "base/array.h"
#include "base/map.h"
#include "capture/torch/classify.h"
#include "capture/torch/library.h"

static Arena arena;
static Map by_object;

static const char *const kind_names[PARAMETER_OTHER] = {
    [PARAMETER_TENSOR] = "Tensor",    [PARAMETER_SCALAR] = "number",
    [PARAMETER_INTEGER] = "int",      [PARAMETER_FLOAT] = "float",
    [PARAMETER_BOOLEAN] = "bool",     [PARAMETER_STRING] = "str",
    [PARAMETER_DTYPE] = "ScalarType", [PARAMETER_DEVICE] = "Device",
    [PARAMETER_LAYOUT] = "Layout",    [PARAMETER_MEMORY_FORMAT] = "MemoryFormat",
};

/* Namespaces whose operators have effects beyond their results. */
static const char effectful_namespaces[] = "profiler prim *c10d* symm_mem inductor debugprims";

/* The text of an attribute, kept in the arena. */
static const char *keep_text(PyObject *object, const char *path) {
  PyObject *value = names_find(object, path);
  PyObject *text = value ? PyObject_Str(value) : NULL;
  const char *characters = text ? PyUnicode_AsUTF8(text) : NULL;
  const char *kept = characters ? arena_copy_string(&arena, characters) : NULL;
  if (characters && !kept) PyErr_NoMemory();
  Py_XDECREF(value);
  Py_XDECREF(text);
  return kept;
}

static bool skip(const char **text, const char *prefix) {
  if (strncmp(*text, prefix, strlen(prefix)) != 0) return false;
  *text += strlen(prefix);
  return true;
}

/* A type reads like `Optional[List[int]]`. */
static void parse_type(Parameter *parameter, const char *type) {
  parameter->is_optional = skip(&type, "Optional[");
  parameter->is_list = skip(&type, "List[");
  parameter->has_optional_items = skip(&type, "Optional[");
  size_t length = strcspn(type, "]");
  int kind = 0;
  while (kind < PARAMETER_OTHER &&
         (strlen(kind_names[kind]) != length || strncmp(kind_names[kind], type, length) != 0)) {
    kind++;
  }
  parameter->kind = (ParameterKind)kind;
}

/* A schema gives the default of an enumeration as its number in C++. */
static const char *enumerator_name(ParameterKind kind, long number) {
  static const char *const dtypes[] = {"uint8", "int8",    "int16",   "int32",
                                       "int64", "float16", "float32", "float64"};
  if (kind == PARAMETER_DTYPE && (size_t)number < COUNT_OF(dtypes)) return dtypes[number];
  if (kind == PARAMETER_LAYOUT && number == 0) return "strided";
  if (kind == PARAMETER_MEMORY_FORMAT && number == 0) return "contiguous_format";
  return NULL;
}

static int read_default(Parameter *parameter, PyObject *argument) {
  if (!is_true_result(PyObject_CallMethod(argument, "has_default_value", NULL))) return 0;
  parameter->fallback = PyObject_GetAttrString(argument, "default_value");
  if (parameter->fallback && PyLong_CheckExact(parameter->fallback)) {
    const char *name = enumerator_name(parameter->kind, PyLong_AsLong(parameter->fallback));
    if (name) Py_SETREF(parameter->fallback, names_find(library.torch, name));
  }
  return parameter->fallback ? 0 : -1;
}

static int read_parameter(Parameter *parameter, PyObject *argument) {
  const char *type = keep_text(argument, "real_type");
  parameter->name = type ? keep_text(argument, "name") : NULL;
  parameter->keyword = parameter->name ? PyUnicode_InternFromString(parameter->name) : NULL;
  if (!parameter->keyword) return -1;
  parse_type(parameter, type);
  parameter->is_keyword_only = is_true_result(PyObject_GetAttrString(argument, "kwarg_only"));
  parameter->is_written = is_true_result(PyObject_GetAttrString(argument, "is_write"));
  if (parameter->is_list) {
    PyObject *length = PyObject_GetAttrString(argument, "N");
    if (!length) return -1;
    if (PyLong_Check(length)) parameter->length = (int)PyLong_AsLong(length);
    Py_DECREF(length);
  }
  return read_default(parameter, argument);
}

static int read_parameters(Overload *overload, PyObject *arguments) {
  Py_ssize_t count = PyList_Size(arguments);
  if (count < 0) return -1;
  overload->parameters = ARENA_NEW(&arena, Parameter, (size_t)count);
  if (!overload->parameters) {
    PyErr_NoMemory();
    return -1;
  }
  overload->parameter_count = (int)count;
  for (int i = 0; i < count; i++) {
    Parameter *parameter = &overload->parameters[i];
    if (read_parameter(parameter, PyList_GET_ITEM(arguments, i)) < 0) return -1;
    overload->positional_count += !parameter->is_keyword_only;
    overload->writes |= parameter->is_written;
    overload->out_count += parameter->is_written && parameter->is_keyword_only;
    if ((parameter->kind == PARAMETER_BOOLEAN || parameter->kind == PARAMETER_FLOAT) &&
        is_listed("train training use_input_stats dropout_p", parameter->name)) {
      overload->training = i;
    }
  }
  if (overload->positional_count == count) return 0;
  overload->keyword_names = PyTuple_New(count - overload->positional_count);
  for (int i = overload->positional_count; overload->keyword_names && i < count; i++) {
    PyTuple_SET_ITEM(overload->keyword_names, i - overload->positional_count,
                     Py_NewRef(overload->parameters[i].keyword));
  }
  return overload->keyword_names ? 0 : -1;
}

static int read_tags(Overload *overload) {
  PyObject *tags = PyObject_GetAttrString(overload->object, "_tags");
  if (!tags) return -1;
  overload->is_seeded = !overload->is_aten || PySequence_Contains(tags, library.seeded_tag) > 0;
  overload->has_dynamic_shape = PySequence_Contains(tags, library.dynamic_shape_tag) > 0;
  overload->changes_view = PySequence_Contains(tags, library.in_place_view_tag) > 0;
  overload->is_pointwise = PySequence_Contains(tags, library.pointwise_tag) > 0;
  Py_DECREF(tags);
  return PyErr_Occurred() ? -1 : 0;
}

static int read_names(Overload *overload) {
  const char *namespace = keep_text(overload->object, "namespace");
  overload->name = namespace ? keep_text(overload->object, "") : NULL;
  overload->base_name = overload->name ? keep_text(overload->object, "_opname") : NULL;
  if (!overload->base_name) return -1;
  overload->is_aten = strcmp(namespace, "aten") == 0;
  overload->is_residual = overload->is_aten ? classify_is_residual(overload->base_name)
                                            : is_listed(effectful_namespaces, namespace);
  if (!op_find(overload->name, &overload->op)) overload->op = OP_HOST;
  return 0;
}

void overload_visit_rows(const char *base_name, bool (*visit)(const char *name, void *context),
                         void *context) {
  for (int op = 0; op < OP_COUNT; op++) {
    const char *name = op_info((Op)op)->name;
    const char *rest = name;
    if (skip(&rest, "aten.") && skip(&rest, base_name) && *rest == '.' && visit(name, context)) {
      return;
    }
  }
}

static bool take_if_functional(const char *name, void *context) {
  Overload *writer = context;
  const Overload *row = overload_named(name);
  if (!row) return true;
  enum { OPTION_COUNT = 4 }; /* dtype, layout, device and pin_memory */
  int count = writer->parameter_count - writer->out_count;
  bool is_factory = writer->out_count == 1 && row->parameter_count == count + OPTION_COUNT &&
                    row->parameters[count].kind == PARAMETER_DTYPE;
  if (row->parameter_count != count && !is_factory) return false;
  for (int i = 0; i < count; i++) {
    const Parameter *mine = &writer->parameters[i];
    const Parameter *theirs = &row->parameters[i];
    if (mine->kind != theirs->kind || mine->is_list != theirs->is_list) return false;
    if (mine->keyword != theirs->keyword) return false;
  }
  writer->functional = row;
  writer->is_pointwise |= row->is_pointwise; /* some in-place forms lack the tag */
  return true;
}

/* Overload names do not pair up (`pow_.Scalar` goes with `pow.Tensor_Scalar`); parameters do. */
static int find_functional(Overload *overload) {
  int written_count = 0;
  for (int i = 0; i < overload->parameter_count; i++) {
    const Parameter *parameter = &overload->parameters[i];
    if (parameter->is_written && parameter->is_list) return 0;
    written_count += parameter->is_written;
  }
  if (!overload->is_aten || overload->is_seeded || is_listed("as_strided*", overload->base_name)) {
    return 0;
  }
  /* This one returns its own results, and then what it would write. */
  if (strcmp(overload->name, "aten._native_batch_norm_legit.default") == 0) {
    overload->functional = overload_named("aten._native_batch_norm_legit_functional.default");
    return overload->functional ? 0 : -1;
  }
  if (written_count != (overload->out_count > 0 ? overload->out_count : 1)) return 0;
  char name[96];
  int length = (int)strlen(overload->base_name);
  if (is_listed("__i*", overload->base_name)) {
    PyOS_snprintf(name, sizeof name, "__%s", overload->base_name + strlen("__i"));
  } else if (overload->out_count > 0) {
    PyOS_snprintf(name, sizeof name, "%s", overload->base_name);
  } else if (overload->parameters[0].is_written && overload->base_name[length - 1] == '_') {
    PyOS_snprintf(name, sizeof name, "%.*s", length - 1, overload->base_name);
  } else {
    return 0;
  }
  overload_visit_rows(name, take_if_functional, overload);
  return PyErr_Occurred() ? -1 : 0;
}

static int read_overload(Overload *overload) {
  overload->function = PyObject_GetAttrString(overload->object, "_op");
  if (!overload->function || read_names(overload) < 0 || read_tags(overload) < 0) return -1;
  PyObject *arguments = names_find(overload->object, "_schema.arguments");
  int status = arguments ? read_parameters(overload, arguments) : -1;
  Py_XDECREF(arguments);
  /* The tape itself tells a user's tensor that changes shape from a composite's own. */
  overload->is_residual &= !overload->changes_view;
  overload->is_residual |= overload->parameter_count > MAX_PARAMETERS;
  return status < 0 ? -1 : find_functional(overload);
}

const Overload *overload_of(PyObject *object) {
  const uint64_t *known = map_find(&by_object, (uintptr_t)object);
  if (known) return (const Overload *)(uintptr_t)*known; // NOLINT(performance-no-int-to-ptr)
  Overload *overload = ARENA_NEW(&arena, Overload, 1);
  Kernels *kernels = ARENA_NEW(&arena, Kernels, 1);
  if (overload && kernels) {
    *overload =
        (Overload){.object = Py_NewRef(object), .training = NO_PARAMETER, .kernels = kernels};
    if (read_overload(overload) < 0) return NULL;
    if (map_put(&by_object, (uintptr_t)object, (uintptr_t)overload)) return overload;
  }
  PyErr_NoMemory();
  return NULL;
}

const Overload *overload_named(const char *name) {
  PyObject *object = names_find(library.operators, name);
  const Overload *overload = object ? overload_of(object) : NULL;
  Py_XDECREF(object);
  return overload;
}

int overload_find_parameter(const Overload *overload, const char *name) {
  for (int i = 0; i < overload->parameter_count; i++) {
    if (strcmp(overload->parameters[i].name, name) == 0) return i;
  }
  return NO_PARAMETER;
}

static bool has_kernel(const Overload *overload, PyObject *key) {
  PyObject *name = names_find(overload->object, "_name");
  bool has = is_true_result(name ? PyObject_CallFunctionObjArgs(library.has_kernel, name, key, NULL)
                                 : NULL);
  Py_XDECREF(name);
  return has;
}

const Kernels *overload_kernels(const Overload *overload) {
  if (overload->kernels->is_known) return overload->kernels;
  Kernels kernels = {.is_known = true};
  if (has_kernel(overload, library.explicit_composite_key)) {
    /* On the CPU these are loops over the operator for one tensor. */
    if (is_listed("_foreach_*", overload->base_name)) {
      kernels.opening_key = library.explicit_composite_key;
    }
  } else if (has_kernel(overload, library.composite_key) &&
             !has_kernel(overload, library.cpu_key)) {
    kernels.opening_key = library.composite_key;
  }
  kernels.has_autocast = has_kernel(overload, library.autocast_key);
  kernels.tracks_views = kernels.opening_key && has_kernel(overload, library.view_key);
  *overload->kernels = kernels;
  return overload->kernels;
}
