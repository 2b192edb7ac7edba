/* Export's part of the extension module: the tracer, and models as Python sees them. */
#ifndef STATOR_CAPTURE_EXPORT_EXPORT_H
#define STATOR_CAPTURE_EXPORT_EXPORT_H

#include <Python.h>

/* Each adds its types and functions to the module; -1 with an exception set if that fails. */
int tracer_initialize(PyObject *module);
int exported_initialize(PyObject *module);

#endif
