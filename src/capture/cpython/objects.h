/* Small steps around calls into Python: their exceptions, their results and their arguments. */
#ifndef STATOR_CAPTURE_CPYTHON_OBJECTS_H
#define STATOR_CAPTURE_CPYTHON_OBJECTS_H

#include <Python.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/text.h"

/* Moves the raised exception, with its traceback attached, out of the thread; NULL if none. */
PyObject *exception_take(void);
/* Takes the reference, and raises it again as it is. NULL clears. */
void exception_restore(PyObject *exception);

/* These consume the result of a call. The first two are for calls that cannot fail but for lack of
 * memory, and drop the exception; the third keeps it. */
bool is_true_result(PyObject *result);
void drop_result(PyObject *result);
bool succeeded(PyObject *result);
uint64_t word_result(PyObject *number); /* of a Python int; 0 for anything else */

/* Puts a new reference into an empty place of a new list or tuple and returns that; if `item` is
 * NULL, releases it and returns NULL. */
PyObject *list_fill(PyObject *list, Py_ssize_t index, PyObject *item);

PyObject *text_to_python(Text *text); /* consumes it */

#endif
