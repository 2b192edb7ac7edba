/* A graph as Python's plain data, from which FX graphs are made. `_C.pyi` gives its two forms. */
#ifndef STATOR_CAPTURE_TORCH_LISTING_H
#define STATOR_CAPTURE_TORCH_LISTING_H

#include <Python.h>

#include "ir/graph.h"

int listing_initialize(PyObject *module);

/* A node's arguments at their hints, with `(n,)` for value n. */
PyObject *listing_arguments(const Node *node);

#endif
