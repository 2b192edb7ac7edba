/* Converts an operator's arguments between Python's objects and the graph's. */
#ifndef STATOR_CAPTURE_TORCH_ARGUMENTS_H
#define STATOR_CAPTURE_TORCH_ARGUMENTS_H

#include <Python.h>

#include "capture/torch/overload.h"
#include "ir/graph.h"

static inline bool is_sequence(PyObject *object) {
  return PyTuple_Check(object) || PyList_CheckExact(object);
}

static inline bool is_plain_number(PyObject *object) {
  return PyFloat_CheckExact(object) || PyLong_CheckExact(object) || PyBool_Check(object);
}

/* Converts one constant that is not a list. A string is borrowed from the object. Fails, with no
 * exception, if a graph cannot hold it. */
bool argument_from_constant(PyObject *object, ParameterKind kind, Argument *argument);

/* A new reference. `operand` gives one for each value, in `node_visit_operands` order. */
PyObject *argument_to_python(const Argument *argument,
                             PyObject *(*operand)(ValueId value, void *context), void *context);

#endif
