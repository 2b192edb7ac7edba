/* Words for a segment's symbols, each named after what it was read from. */
#ifndef STATOR_CAPTURE_SYMBOLIC_REPORT_H
#define STATOR_CAPTURE_SYMBOLIC_REPORT_H

#include "capture/trace/segment.h"

/* A str: all the segment's assumptions, or with `symbols` the first that they break. */
PyObject *sizes_describe_assumptions(const Segment *segment, const int64_t *symbols);
/* A dict: `symbols`, a list of names, and `pins`, of (name, value, (file, line, function)). */
PyObject *sizes_describe_symbols(const Segment *segment, const Tape *tape);

#endif
