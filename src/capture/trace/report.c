#include "capture/trace/report.h"

#include "base/clock.h"
#include "capture/cpython/internals.h"
#include "capture/cpython/names.h"
#include "capture/trace/describe.h"
#include "capture/trace/recorder.h"

void report_own_error(Machine *machine) {
  PyObject *exception = exception_take();
  if (machine->failure) {
    Py_XDECREF(exception);
  } else {
    machine->failure = exception;
  }
  machine->is_eager = true;
}

/* Takes the arguments, which are NULL if building them failed. */
static Permission call_hook(Machine *machine, PyObject *name, PyObject *arguments) {
  machine->has_reported = true;
  PyObject *hook = arguments ? PyObject_GetAttr(machine->session, name) : NULL;
  PyObject *answer = hook ? PyObject_Call(hook, arguments, NULL) : NULL;
  if (!answer) report_own_error(machine);
  Permission permission = answer == Py_False ? PERMISSION_NEVER : PERMISSION_NOT_NOW;
  if (answer == Py_True) permission = PERMISSION_GIVEN;
  Py_XDECREF(answer);
  Py_XDECREF(hook);
  Py_XDECREF(arguments);
  return permission;
}

void report_record(Machine *machine) {
  const Frame *root = machine->top;
  const Slot *slots = root->slots + FRAME_LOCALS;
  PyObject *names = root->slots[root->slot_count - 1].object;
  Py_ssize_t keyword_count = names ? PyTuple_GET_SIZE(names) : 0;
  Py_ssize_t count = root->slot_count - FRAME_LOCALS - 1 - keyword_count;
  PyObject *arguments = PyTuple_New(count), *keywords = PyDict_New();
  for (Py_ssize_t i = 0; arguments && i < count; i++)
    PyTuple_SET_ITEM(arguments, i, Py_NewRef(slots[i].object));
  for (Py_ssize_t i = 0; keywords && i < keyword_count; i++)
    if (PyDict_SetItem(keywords, PyTuple_GET_ITEM(names, i), slots[count + i].object) < 0)
      Py_CLEAR(keywords);
  call_hook(machine, NAME(on_record), Py_BuildValue("NN", arguments, keywords));
}

void report_break(Machine *machine, const char *kind, PyObject *reason) {
  call_hook(machine, NAME(on_break), Py_BuildValue("sON", kind, reason, frames_describe(machine)));
}

void report_fallback(Machine *machine, const char *kind, PyObject *reason) {
  call_hook(machine, NAME(on_fallback),
            Py_BuildValue("sON", kind, reason, frames_describe(machine)));
}

void report_refused_region(Machine *machine, const char *kind, PyObject *reason) {
  call_hook(machine, NAME(on_refused_region),
            Py_BuildValue("sON", kind, reason, frames_describe(machine)));
}

Permission report_recompile(Machine *machine, PyObject *reasons, int recording_count) {
  return call_hook(machine, NAME(on_recompile),
                   Py_BuildValue("OiN", reasons, recording_count, frames_describe(machine)));
}

static PyObject *describe_segment(Machine *machine, const Segment *segment, bool with_details) {
  const Recorder *recorder = machine->recorder;
  PyObject *record =
      Py_BuildValue("{sisisisNsdsisd}", "op_count", 0, "input_count", 0, "kernel_count", 0,
                    "host_ops", PyList_New(0), "backend_seconds", 0.0, "guard_count",
                    segment->guard_count, "seconds", clock_now() - recorder->start_seconds);
  PyObject *parts[] = {record && segment->program ? program_describe(segment->program, with_details)
                                                  : NULL,
                       NULL, NULL};
  if (record && with_details && !PyErr_Occurred())
    parts[1] = Py_BuildValue("{sN}", "guards", describe_guards(segment));
  if (record && with_details && segment->sizes && !PyErr_Occurred())
    parts[2] = describe_symbols(segment, recorder->tape);
  for (size_t i = 0; i < COUNT_OF(parts); i++) {
    if (record && parts[i] && !PyErr_Occurred()) PyDict_Update(record, parts[i]);
    Py_XDECREF(parts[i]);
  }
  if (PyErr_Occurred()) Py_CLEAR(record);
  return record;
}

void report_segment(Machine *machine, const Segment *segment) {
  PyObject *wanted = PyObject_GetAttr(machine->session, NAME(wants_details));
  PyObject *record = wanted ? describe_segment(machine, segment, wanted == Py_True) : NULL;
  Py_XDECREF(wanted);
  call_hook(machine, NAME(on_segment), Py_BuildValue("(N)", record));
}

void report_failed_compilation(Machine *machine, PyObject *exception) {
  call_hook(machine, NAME(on_failure), Py_BuildValue("ON", exception, frames_describe(machine)));
}

void report_finish(Machine *machine) { call_hook(machine, NAME(on_finish), PyTuple_New(0)); }
