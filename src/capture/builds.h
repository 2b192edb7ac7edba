/* Lets Python start, wait for and count the background builds of native code. */
#ifndef STATOR_CAPTURE_BUILDS_H
#define STATOR_CAPTURE_BUILDS_H

#include <Python.h>

/* Adds the functions to the extension module; -1 with an exception set if that fails. */
int builds_initialize(PyObject *module);

#endif
