/* Guards in words, for logs and for the reason of a recompilation. */
#ifndef STATOR_CAPTURE_TRACE_DESCRIBE_H
#define STATOR_CAPTURE_TRACE_DESCRIBE_H

#include "capture/trace/segment.h"

/* A list of str. */
PyObject *describe_guards(const Segment *segment);

/* A str: the expression whose value a register holds. */
PyObject *describe_subject(const Segment *segment, Ref ref);

/* A str with the old and the new value. `subject` is what the step's first operand holds now. */
PyObject *describe_failure(const Segment *segment, int step, PyObject *subject);

#endif
