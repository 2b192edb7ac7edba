/* The end of a recording: says why, makes the segment, and files it. */
#include <stdarg.h>

#include "capture/cpython/internals.h"
#include "capture/trace/cache.h"
#include "capture/trace/finish.h"
#include "capture/trace/report.h"

static const struct {
  const char *kind;
  bool is_eager;
} stops[] = {
#define X(identifier, kind, is_eager) {kind, is_eager},
    STATOR_STOPS(X)
#undef X
};

static void file_segment(Machine *machine, Segment *segment) {
  Site *site = site_open(machine->cache, machine->recorder->site);
  if (!site || !ARRAY_PUSH(&site->segments, segment)) {
    segment_release(segment);
    return;
  }
  site->wasted_count = 0;
  site->recording_count++;
  if (segment->ending == ENDING_EAGER) return;
  segment->references++;
  report_segment(machine, segment);
  segment_release(segment);
}

static void handle_failure(Machine *machine) {
  PyObject *exception = exception_take();
  if (!exception) return;
  report_failed_compilation(machine, exception);
  Py_DECREF(exception);
  machine->is_eager = true;
  Site *site = machine->failure ? NULL : site_find(machine->cache, machine->recorder->site);
  if (site) site->is_closed = true;
}

static void finish(Machine *machine, Ending ending) {
  Segment *segment = segment_finish(machine, ending);
  machine->recording = false;
  PyObject *refusal = segment && segment->program ? program_refusal(segment->program) : NULL;
  if (refusal) {
    segment->ending = ENDING_EAGER;
    machine->is_eager = true;
    Stop stop = program_is_over_limit(segment->program) ? STOP_LIMIT : STOP_AUTOGRAD;
    report_fallback(machine, stops[stop].kind, refusal);
  }
  if (refusal && machine->failure) {
    segment_release(segment);
  } else if (segment) {
    file_segment(machine, segment);
  } else {
    handle_failure(machine);
  }
}

static void report(Machine *machine, Stop stop, const char *format, va_list arguments) {
  /* Below a model, even a quiet stop leaves a stretch of the program to eager. */
  if (stop == STOP_QUIET && !machine_is_nested(machine)) return;
  PyObject *reason = PyUnicode_FromFormatV(format, arguments);
  if (!reason) {
    report_own_error(machine);
  } else if (stops[stop].is_eager) {
    report_fallback(machine, stops[stop].kind, reason);
  } else {
    report_break(machine, stops[stop == STOP_QUIET ? STOP_OBJECT : stop].kind, reason);
  }
  Py_XDECREF(reason);
}

void region_refuse(Machine *machine, const char *kind, PyObject *reason) {
  if (machine->recording) report_refused_region(machine, kind, reason);
  Py_XDECREF(reason);
  recorder_abandon(machine);
}

/* No segment can end inside a region. A call that may have effects is the program's fault. */
static void leave_region(Machine *machine, Stop stop, const char *format, va_list arguments) {
  if (stop == STOP_CALL || stop == STOP_EXPLICIT || stop == STOP_MUTATION) {
    PyObject *reason = PyUnicode_FromFormatV(format, arguments);
    if (reason) Py_SETREF(reason, PyUnicode_FromFormat("It has a graph break: %U.", reason));
    region_refuse(machine, "body", reason);
  }
  recorder_abandon(machine);
}

void recorder_stop(Machine *machine, Stop stop, const char *reason, ...) {
  if (!machine->recording) return;
  PyObject *pending = exception_take();
  va_list arguments;
  va_start(arguments, reason);
  (region_is_open(machine) ? leave_region : report)(machine, stop, reason, arguments);
  va_end(arguments);
  if (!machine->recording) {
    exception_restore(pending);
    return;
  }
  if (!machine->failure) finish(machine, stops[stop].is_eager ? ENDING_EAGER : ENDING_STEP);
  machine->recording = false;
  machine->is_eager |= stops[stop].is_eager;
  frames_show_locals(machine, true);
  exception_restore(pending);
}
