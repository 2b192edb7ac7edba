/* Tells the compiled function's Session what happens; the Session holds the policy. A hook that
 * raises sets `machine->failure`. None of these may be called with an exception pending. */
#ifndef STATOR_CAPTURE_TRACE_REPORT_H
#define STATOR_CAPTURE_TRACE_REPORT_H

#include "capture/trace/machine.h"

/* Moves the pending exception into `machine->failure`. */
void report_own_error(Machine *machine);

/* The call that the root frame describes is about to be recorded. */
void report_record(Machine *machine);
void report_break(Machine *machine, const char *kind, PyObject *reason);
void report_fallback(Machine *machine, const char *kind, PyObject *reason);
/* Whether another segment may be recorded at this site. */
typedef enum Permission { PERMISSION_NEVER, PERMISSION_NOT_NOW, PERMISSION_GIVEN } Permission;
Permission report_recompile(Machine *machine, PyObject *reasons, int recording_count);
void report_refused_region(Machine *machine, const char *kind, PyObject *reason);
void report_segment(Machine *machine, const Segment *segment);
void report_failed_compilation(Machine *machine, PyObject *exception);
void report_finish(Machine *machine);

#endif
