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

/* describe_sizes.c */

/* A str: all the segment's assumptions, or with `symbols` the first that they break. */
PyObject *describe_assumptions(const Segment *segment, const int64_t *symbols);
/* A dict: `symbols`, a list of names, and `pins`, of (name, value, (file, line, function)). */
PyObject *describe_symbols(const Segment *segment, const Tape *tape);

#endif
