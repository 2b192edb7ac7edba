/* Stator's own callables, met inside a compiled call. */
#include <stddef.h>

#include "capture/interpreter/function.h"
#include "capture/model/attribute.h"
#include "capture/model/registry.h"

/* A compiled function is part of its caller's trace, like any other. */
static Slot model_inner_call(Machine *machine, const Call *call) {
  Slot target = field_load(machine, call->arguments[0], offsetof(Function, target));
  return target.object ? call_forward(machine, call, target, NO_SLOT, 1)
                       : call_unmodelled(machine, call);
}

static Slot model_inner_bind(Machine *machine, const Call *call) {
  Slot self = call->arguments[0], target = field_load(machine, self, offsetof(Function, target));
  PyTypeObject *type = target.object ? guard_type(machine, target) : &PyMethod_Type;
  bool binds = function_type_binds(type) && !is_none(machine, call->arguments[1]);
  return binds ? method_create(machine, self, call->arguments[1]) : slot_copy(self);
}

/* The detail says that a disabled function is called. */
static Slot model_break(Machine *machine, const Call *call) {
  return call_residual(machine, call, STOP_EXPLICIT,
                       call->detail ? "a disabled function is called" : "an explicit graph break");
}

/* `Function.apply` of PyTorch 2.14, if it was bound before the call. */
static Slot model_function_apply(Machine *machine, const Call *call) {
  Slot apply = slot_constant(names_resolve("stator._custom_functions", "apply"));
  Slot type = slot_of_type((PyTypeObject *)PyCFunction_GET_SELF(call->callable.object));
  Slot result = apply.object ? call_forward(machine, call, apply, type, 0) : NO_SLOT;
  slot_drop(apply);
  return result;
}

const Model compiler_models[] = {
    {"stator:Function.__call__", model_inner_call, 1, ANY_COUNT, "*"},
    {"stator:Function.__get__", model_inner_bind, 2, 3},
    {"stator:graph_break", model_break, 0, ANY_COUNT, "*"},
    {"stator:call_disabled", model_break, 1, ANY_COUNT, "*", true},
    {"torch._C:_FunctionBase.apply", model_function_apply, 0, ANY_COUNT, "*"},
    {0},
};
