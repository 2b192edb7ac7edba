/* The callables through which a program sees exceptions, and those that resume a generator, which
 * answers with one. */
#include <stddef.h>

#include "capture/cpython/internals.h"
#include "capture/interpreter/interpreter.h"
#include "capture/model/containers.h"
#include "capture/model/iterator.h"
#include "capture/model/pure.h"
#include "capture/model/registry.h"

static Slot finish_resuming(Machine *machine, Slot result, bool has_returned) {
  if (!result.object || !has_returned) return result;
  generator_raise_result(machine, result);
  slot_drop(result);
  return NO_SLOT;
}

static Slot model_send(Machine *machine, const Call *call) {
  bool has_returned = false;
  Slot result = iterator_send(machine, call->arguments[0], call->arguments[1], &has_returned);
  return finish_resuming(machine, result, has_returned);
}

static bool may_throw_into(Machine *machine, Slot generator) {
  return generator_is_followed(machine, generator) &&
         generator_accepts(machine, generator, NO_SLOT);
}

/* Takes the forms that `contextlib` uses: an exception, alone or between its class and traceback.
 */
static Slot model_throw(Machine *machine, const Call *call) {
  Slot exception = call->arguments[call->count > 1];
  if (!may_throw_into(machine, call->arguments[0]) || call->count == 3)
    return call_unmodelled(machine, call);
  if (call->count == 4) exception = call->arguments[2];
  guard_type(machine, exception);
  if (!PyExceptionInstance_Check(exception.object) || !slot_is_late(machine, exception))
    return call_unmodelled(machine, call);
  exception_note_raised(machine, exception);
  exception_restore(Py_NewRef(exception.object));
  bool has_returned;
  Slot result = generator_resume(machine, call->arguments[0], NO_SLOT, &has_returned);
  return finish_resuming(machine, result, has_returned);
}

static Slot model_close(Machine *machine, const Call *call) {
  if (!may_throw_into(machine, call->arguments[0])) return call_unmodelled(machine, call);
  PyErr_SetNone(PyExc_GeneratorExit);
  bool has_returned;
  Slot result = generator_resume(machine, call->arguments[0], NO_SLOT, &has_returned);
  if (result.object && has_returned && PY_MINOR_VERSION >= 13) return result;
  if (result.object && !has_returned)
    PyErr_SetString(PyExc_RuntimeError, "generator ignored GeneratorExit");
  slot_drop(result);
  if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_GeneratorExit)) return NO_SLOT;
  PyErr_Clear();
  return slot_none();
}

/* `sys.exception`, or with the detail `sys.exc_info`. */
static Slot model_handled(Machine *machine, const Call *call) {
  if (machine->recorder->handler_count <= 0)
    return call_recorded(machine, call, STEP_QUERY, NO_SLOT);
  Slot exception = slot_constant(PyErr_GetHandledException());
  if (!exception.object) return call_unmodelled(machine, call);
  Slot raised = machine->recorder->raised;
  exception.ref = raised.object == exception.object ? raised.ref : record_opaque(machine, 0);
  if (!call->detail) return exception;
  Slot traceback = {PyException_GetTraceback(exception.object), record_opaque(machine, 0)};
  Slot parts[] = {slot_of_type(Py_TYPE(exception.object)), exception,
                  traceback.object ? traceback : slot_constant(Py_None)};
  Slot result = tuple_create(machine, parts, COUNT_OF(parts));
  slot_drop(traceback);
  slot_drop(exception);
  return result;
}

/* The text of an exception depends on its class and its arguments. */
static Slot model_exception_text(Machine *machine, const Call *call) {
  Slot arguments = field_load(machine, call->arguments[0], offsetof(PyBaseExceptionObject, args));
  return value_pin(machine, arguments) ? call_natively(machine, call)
                                       : call_unmodelled(machine, call);
}

const Model exception_models[] = {
    {"sys:exception", model_handled, 0, 0},
    {"sys:exc_info", model_handled, 0, 0, NULL, true},
    {"BaseException.__str__ BaseException.__repr__ KeyError.__str__", model_exception_text, 1, 1},
    {"types:GeneratorType.send", model_send, 2, 2},
    {"types:GeneratorType.throw", model_throw, 2, 4},
    {"types:GeneratorType.close", model_close, 1, 1},
    {0},
};
