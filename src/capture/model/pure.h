/* Computing on values. A pure function of constants is folded while recording. If an argument is a
 * variable, which is a number or a string that has been seen to change, it is asked on each call.
 */
#ifndef STATOR_CAPTURE_MODEL_PURE_H
#define STATOR_CAPTURE_MODEL_PURE_H

#include "capture/model/call.h"

bool value_is_variable(const Machine *machine, Slot value);
Slot value_make_variable(Machine *machine, Slot value); /* returns the slot that it was given */

/* Whether the site has been recorded so often that a value is better left to eager than pinned. */
bool value_keeps_changing(const Machine *machine);

/* Guards a constant, or all that is in a builtin container of constants. Returns false, perhaps
 * with some guards made, if there is something else in it or recording has stopped. */
bool value_pin(Machine *machine, Slot value);
bool value_pin_all(Machine *machine, const Slot *values, Py_ssize_t count);

/* Takes the result of a pure function of constants, and has a replay make its containers anew. */
Slot value_adopt(Machine *machine, PyObject *result);

/* Applies a pure native to scalars, and to other constants. */
Slot value_apply(Machine *machine, Native native, const Slot *operands, Py_ssize_t count,
                 intptr_t number);

/* What `operator.index` gives, pinned. */
Slot value_integer(Machine *machine, Slot value);
/* The same, or -1 with an exception. As in CPython, one that does not fit is an IndexError as a
 * subscript, and an OverflowError as an argument. */
Py_ssize_t value_index(Machine *machine, Slot value);
Py_ssize_t value_argument(Machine *machine, Slot value);

bool is_pure_callable(PyObject *callable);
/* A residual call if some argument is no value. */
Slot call_pure(Machine *machine, const Call *call);

bool is_numpy_function(PyObject *callable);
Slot model_numpy(Machine *machine, const Call *call);

Slot model_identity(Machine *machine, const Call *call);

#endif
