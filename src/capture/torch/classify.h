/* What the rest of the bridge needs from the classification of PyTorch's callables. */
#ifndef STATOR_CAPTURE_TORCH_CLASSIFY_H
#define STATOR_CAPTURE_TORCH_CLASSIFY_H

#include <Python.h>
#include <stdbool.h>

int classify_initialize(void);

/* Whether an ATen operator or a binding of this name must stay out of every graph. */
bool classify_is_residual(const char *name);

/* The name of a C function, method, slot or getset, borrowed from it; "" for anything else. */
const char *classify_name(PyObject *callable);
bool classify_switches_autograd(const char *name);

#endif
