/* The operators that optimizers call on lists of tensors, whose twins are in `stator._updates`. */
#include <string.h>

#include "capture/cpython/internals.h"
#include "capture/model/registry.h"
#include "capture/model/tensor.h"
#include "capture/torch/classify.h"

enum { ARITHMETIC, TERNARY, GROUP, ADAM, SGD };

static Slot call_original(Machine *machine, const Call *call) {
  return call->detail == GROUP ? call_unmodelled(machine, call)
                               : tensor_call(machine, call, TORCH_OPERATOR);
}

/* The twin is given the original, and the last word of its name. */
static Slot model_update(Machine *machine, const Call *call) {
  static const char *const twins[] = {"arithmetic", "ternary", "group", "adam", "sgd"};
  PyObject *twin = names_resolve("stator._updates", twins[call->detail]);
  if (!twin) return NO_SLOT;
  bool is_inside = (PyObject *)machine->top->code->object == PyFunction_GET_CODE(twin);
  Slots arguments = {0};
  const char *word = strchr(classify_name(call->callable.object) + 1, '_') + 1;
  int status = slots_push(&arguments, call->callable);
  if (status == 0) status = slots_give(&arguments, slot_constant(PyUnicode_InternFromString(word)));
  for (Py_ssize_t i = 0; status == 0 && i < call_total(call); i++)
    status = slots_push(&arguments, call->arguments[i]);
  Call inner = {slot_constant(twin), arguments.items, call->count + 2, call->names};
  Slot result = status < 0  ? NO_SLOT
                : is_inside ? call_original(machine, call)
                            : call_value(machine, &inner);
  slots_release(&arguments);
  Py_DECREF(twin);
  return result;
}

const Model update_models[] = {
    {"torch:_foreach_add torch:_foreach_add_ torch:_foreach_sub torch:_foreach_sub_ "
     "torch:_foreach_mul torch:_foreach_mul_ torch:_foreach_div torch:_foreach_div_",
     model_update, 0, ANY_COUNT, "*", ARITHMETIC},
    {"torch:_foreach_addcmul torch:_foreach_addcmul_ torch:_foreach_addcdiv "
     "torch:_foreach_addcdiv_ torch:_foreach_lerp torch:_foreach_lerp_",
     model_update, 0, ANY_COUNT, "*", TERNARY},
    {"torch._C:_group_tensors_by_device_and_dtype", model_update, 0, ANY_COUNT, "*", GROUP},
    {"torch:_fused_adam_ torch:_fused_adamw_", model_update, 0, ANY_COUNT, "*", ADAM},
    {"torch:_fused_sgd_", model_update, 0, ANY_COUNT, "*", SGD},
    {0},
};
