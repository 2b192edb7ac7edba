/* Constants of the graph, from and to Python. */
#include "capture/torch/arguments.h"

#include <string.h>

#include "capture/torch/library.h"

/* The first is the only device. The others are attributes of `torch`. */
static const char *const symbol_names[] = {
    "cpu", "strided", "contiguous_format", "preserve_format", "channels_last", "channels_last_3d",
};
static PyObject *symbols[COUNT_OF(symbol_names)];

/* Borrowed. */
static PyObject *symbol_at(size_t i) {
  if (!symbols[i]) {
    symbols[i] = i == 0 ? PyObject_CallOneArg(library.device_type, library.cpu_name)
                        : names_find(library.torch, symbol_names[i]);
  }
  return symbols[i];
}

static bool from_symbol(PyObject *object, Argument *argument) {
  for (size_t i = 0; i < COUNT_OF(symbols); i++) {
    PyObject *symbol = symbol_at(i);
    if (!symbol) return false;
    if (Py_TYPE(symbol) == Py_TYPE(object) && PyObject_RichCompareBool(symbol, object, Py_EQ) > 0) {
      *argument = (Argument){.kind = ARGUMENT_SYMBOL, .string = symbol_names[i]};
      return true;
    }
  }
  return false;
}

static bool from_dtype(PyObject *object, Argument *argument) {
  for (int dtype = 0; dtype < DTYPE_COUNT; dtype++) {
    if (object != library.dtypes[dtype]) continue;
    *argument = (Argument){.kind = ARGUMENT_DTYPE, .dtype = (DType)dtype};
    return true;
  }
  return false;
}

static bool from_string(PyObject *object, Argument *argument) {
  Py_ssize_t length;
  const char *string = PyUnicode_AsUTF8AndSize(object, &length);
  *argument = argument_string(string);
  return string && strlen(string) == (size_t)length;
}

static bool convert(PyObject *object, ParameterKind kind, Argument *argument) {
  if (object == Py_None) {
    *argument = argument_none();
  } else if (kind == PARAMETER_OTHER) {
    return false;
  } else if (PyBool_Check(object)) {
    *argument = argument_boolean(object == Py_True);
  } else if (PyFloat_Check(object) || (PyLong_Check(object) && kind == PARAMETER_FLOAT)) {
    *argument = argument_float(PyFloat_AsDouble(object));
  } else if (PyLong_Check(object)) {
    *argument = argument_integer(PyLong_AsLongLong(object));
  } else if (PyUnicode_Check(object)) {
    return from_string(object, argument);
  } else {
    return from_dtype(object, argument) || from_symbol(object, argument);
  }
  return true;
}

bool argument_from_constant(PyObject *object, ParameterKind kind, Argument *argument) {
  bool converted = convert(object, kind, argument);
  if (!PyErr_Occurred()) return converted;
  PyErr_Clear();
  return false;
}

static PyObject *symbol_named(const char *name) {
  for (size_t i = 0; i < COUNT_OF(symbols); i++) {
    if (strcmp(symbol_names[i], name) == 0) return Py_XNewRef(symbol_at(i));
  }
  return PyErr_Format(PyExc_ValueError, "%s is no device, layout or memory format", name);
}

PyObject *argument_to_python(const Argument *argument,
                             PyObject *(*operand)(ValueId value, void *context), void *context) {
  switch (argument->kind) {
  case ARGUMENT_NONE: Py_RETURN_NONE;
  case ARGUMENT_VALUE: return operand(argument->value, context);
  case ARGUMENT_BOOLEAN: return PyBool_FromLong(argument->boolean);
  case ARGUMENT_INTEGER: return PyLong_FromLongLong(argument->integer.hint);
  case ARGUMENT_FLOAT: return PyFloat_FromDouble(argument->real);
  case ARGUMENT_DTYPE: return Py_NewRef(library.dtypes[argument->dtype]);
  case ARGUMENT_STRING: return PyUnicode_FromString(argument->string);
  case ARGUMENT_SYMBOL: return symbol_named(argument->string);
  case ARGUMENT_BYTES: return PyBytes_FromStringAndSize(argument->bytes, argument->count);
  case ARGUMENT_LIST: break;
  }
  PyObject *list = PyList_New(argument->count);
  for (uint32_t i = 0; list && i < argument->count; i++) {
    list = list_fill(list, i, argument_to_python(&argument->items[i], operand, context));
  }
  return list;
}
