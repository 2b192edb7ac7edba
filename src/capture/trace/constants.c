/* Which objects can stand in a segment as themselves. */
#include <string.h>

#include "capture/cpython/internals.h"
#include "capture/cpython/names.h"
#include "capture/trace/recorder.h"

enum { MAX_CONSTANT_DEPTH = 32 };

static PyTypeObject *enumeration_type;

int constants_initialize(void) {
  enumeration_type = (PyTypeObject *)names_resolve("enum", "Enum");
  return enumeration_type ? 0 : -1;
}

static bool is_fixed_object_type(const PyTypeObject *type) {
  return type == &PyCode_Type || type == layout.union_type || type == &Py_GenericAliasType ||
         strcmp(type->tp_name, "re.Pattern") == 0 || strcmp(type->tp_name, "re.Match") == 0;
}

bool is_value_type(PyTypeObject *type) {
  return is_scalar_type(type) || is_fixed_object_type(type) || type == &PySlice_Type ||
         type == &PyFrozenSet_Type ||
         (PyType_FastSubclass(type, Py_TPFLAGS_TUPLE_SUBCLASS) &&
          !(type->tp_flags & Py_TPFLAGS_HEAPTYPE)) ||
         strcmp(type->tp_name, "numpy.generic") == 0;
}

/* By name, since NumPy need not be installed. */
bool is_numpy_number(PyTypeObject *type) {
  if ((type->tp_flags & Py_TPFLAGS_HEAPTYPE) || strncmp(type->tp_name, "numpy.", 6) != 0)
    return false;
  for (; type; type = type->tp_base)
    if (strcmp(type->tp_name, "numpy.number") == 0 || strcmp(type->tp_name, "numpy.bool") == 0)
      return true;
  return false;
}

bool is_scalar_type(PyTypeObject *type) {
  return type == &PyUnicode_Type || type == &PyLong_Type || type == &PyBool_Type ||
         type == Py_TYPE(Py_None) || type == &PyFloat_Type || type == &PyBytes_Type ||
         type == &PyComplex_Type || type == &PyRange_Type || type == &PyEllipsis_Type ||
         type == Py_TYPE(Py_NotImplemented) || bridge_is_constant_type(type) ||
         is_numpy_number(type);
}

/* A container is held strongly, so it may hold no class that could be collected. */
bool is_constant_item(PyObject *item) {
  if (PyType_Check(item)) return !(((PyTypeObject *)item)->tp_flags & Py_TPFLAGS_HEAPTYPE);
  return is_constant(item);
}

static bool is_constant_tuple(PyObject *tuple) {
  if (Py_TYPE(tuple)->tp_flags & Py_TPFLAGS_HEAPTYPE) return false;
  /* Tuples may nest deeper than the C stack allows. The GIL guards the count. */
  static int depth;
  bool constant = ++depth < MAX_CONSTANT_DEPTH;
  for (Py_ssize_t i = 0; constant && i < PyTuple_GET_SIZE(tuple); i++)
    constant = is_constant_item(PyTuple_GET_ITEM(tuple, i));
  depth--;
  return constant;
}

static bool is_constant_set(PyObject *set) {
  PyObject *items = PySequence_Tuple(set);
  bool constant = items && is_constant_tuple(items);
  if (!items) PyErr_Clear();
  Py_XDECREF(items);
  return constant;
}

static bool is_unbound_c_function(PyObject *function) {
  PyObject *self = ((PyCFunctionObject *)function)->m_self;
  return !self || PyModule_Check(self) || PyType_Check(self) || PyCapsule_CheckExact(self) ||
         strncmp(Py_TYPE(self)->tp_name, "pybind11", 8) == 0;
}

bool is_constant(PyObject *object) {
  PyTypeObject *type = Py_TYPE(object);
  if (is_scalar_type(type) || PyType_Check(object) || is_fixed_object_type(type)) return true;
  if (Py_TYPE(type) != &PyType_Type && PyType_IsSubtype(type, enumeration_type)) return true;
  if (PyTuple_Check(object)) return is_constant_tuple(object);
  if (type == &PySlice_Type) {
    const PySliceObject *slice = (PySliceObject *)object;
    return is_constant_item(slice->start) && is_constant_item(slice->stop) &&
           is_constant_item(slice->step);
  }
  if (type == &PyFrozenSet_Type) return is_constant_set(object);
  if (PyCFunction_Check(object)) return is_unbound_c_function(object);
  return type == &PyMethodDescr_Type || type == &PyWrapperDescr_Type ||
         type == &PyGetSetDescr_Type || type == &PyMemberDescr_Type ||
         type == &PyClassMethodDescr_Type;
}
