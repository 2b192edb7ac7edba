/* Python functions that are not simply interpreted. They are known by their module and name, so
 * that none of these modules has to be imported. */
#include <stddef.h>
#include <string.h>

#include "capture/cpython/internals.h"
#include "capture/model/checkpoint.h"
#include "capture/model/containers.h"
#include "capture/model/pure.h"
#include "capture/model/registry.h"
#include "capture/model/symbolic/numbers.h"

static Slot rule_explicit(Machine *machine, const Call *call) {
  return call_residual(machine, call, STOP_EXPLICIT, "an explicit graph break");
}

static Slot rule_is_compiling(Machine *machine, const Call *call) {
  if (call_total(call) > 0) return call_natively(machine, call);
  if (region_is_open(machine)) return slot_boolean(true);
  if (checkpoint_is_open(machine)) return slot_boolean(false);
  PyObject *answer = PyObject_GetAttr(machine->session, NAME(fullgraph));
  return slot_constant(answer);
}

/* For a function that fills a cache of its own on first use and does nothing else: it is called
 * once unseen, so that the recording is of the path that later calls take. */
static Slot rule_primed(Machine *machine, const Call *call) {
  frames_reveal(machine);
  if (slot_status(call_natively(machine, call)) == 0) return call_inline(machine, call);
  recorder_stop(machine, STOP_CALL, "a library function raises");
  return NO_SLOT;
}

/* For a function that only leaves a hint for the compiler. */
static Slot rule_hint(Machine *machine, const Call *call) {
  frames_reveal(machine);
  PyObject *result = call_natively(machine, call).object;
  if (!result) recorder_abandon(machine);
  return value_adopt(machine, result);
}

static Slot rule_import(Machine *machine, const Call *call) {
  if (!value_pin_all(machine, call->arguments, call_total(call)))
    return call_unmodelled(machine, call);
  frames_reveal(machine);
  Slot module = call_natively(machine, call);
  PyObject *name =
      module.object && PyModule_Check(module.object) ? PyModule_GetNameObject(module.object) : NULL;
  if (module.object) PyErr_Clear();
  Slot found = name ? module_find(machine, name) : NO_SLOT;
  Py_XDECREF(name);
  if (!module.object || found.object != module.object)
    recorder_stop(machine, STOP_CALL, "an import cannot be followed");
  return (Slot){module.object, found.ref};
}

/* The mode is a C++ object, so the calls on either side of it are segments of their own. */
static Slot rule_inference_mode(Machine *machine, const Call *call) {
  return call_residual(machine, call, STOP_QUIET, "inference mode changes");
}

static Slot rule_profiled_range(Machine *machine, const Call *call) {
  return call_residual(machine, call, STOP_QUIET, "a range of the profiler begins or ends");
}

/* The function's two halves are compiled apart, so nothing is left to eager here. */
static Slot rule_custom_function(Machine *machine, const Call *call) {
  return call_custom_function(machine, call, "enter");
}

static Slot rule_twin(Machine *machine, const Call *call) {
  return call_residual(machine, call, STOP_QUIET, "an autograd.Function is applied");
}

/* `stator._encoder.encode` takes the original first, and calls it wherever that serves. */
static Slot rule_encoder(Machine *machine, const Call *call) {
  PyObject *encode = names_resolve("stator._encoder", "encode");
  if (!encode) return NO_SLOT;
  bool is_inside = (PyObject *)machine->top->code->object == PyFunction_GET_CODE(encode);
  Call inner = *call;
  inner.is_tail = false;
  Slot result = is_inside ? call_inline(machine, call)
                          : call_forward(machine, &inner, slot_constant(encode), call->callable, 0);
  Py_DECREF(encode);
  return result;
}

/* Calls the function of the same name in `stator._control`. */
static Slot rule_control(Machine *machine, const Call *call) {
  if (checkpoint_is_open(machine)) return call_unmodelled(machine, call);
  const char *name = PyUnicode_AsUTF8(((PyFunctionObject *)call->callable.object)->func_name);
  PyObject *function = name ? names_resolve("stator._control", name) : NULL;
  Slot result =
      function ? call_forward(machine, call, slot_constant(function), NO_SLOT, 0) : NO_SLOT;
  Py_XDECREF(function);
  return result;
}

/* The wrapper of anything deprecated, which PyTorch puts around `_check_is_size`. */
static Slot rule_deprecated(Machine *machine, const Call *call) {
  PyObject *check = names_resolve("torch", "_check_is_size");
  PyErr_Clear();
  bool is_check = check && guard_same(machine, call->callable, slot_constant(check));
  Py_XDECREF(check);
  return is_check ? rule_control(machine, call) : call_inline(machine, call);
}

/* The wrapper of what PyTorch keeps from TorchDynamo, as it does `checkpoint`. */
static Slot rule_disabled(Machine *machine, const Call *call) {
  PyObject *checkpoint = names_resolve("torch.utils.checkpoint", "checkpoint");
  PyErr_Clear();
  bool is_checkpoint = checkpoint && guard_same(machine, call->callable, slot_constant(checkpoint));
  Py_XDECREF(checkpoint);
  return is_checkpoint ? checkpoint_call(machine, call) : call_unmodelled(machine, call);
}

/* (error type, condition, message). In a region the example's data may well fail the check. */
static Slot rule_check(Machine *machine, const Call *call) {
  Slot truth = call->count > 1 ? call->arguments[1] : NO_SLOT;
  if (!truth.object || guard_type(machine, truth) != &PyBool_Type)
    return call_inline(machine, call);
  if (slot_is_number(machine, truth) && (truth.object == Py_True || region_is_open(machine))) {
    number_require(machine, truth);
  } else if (truth.object == Py_True) {
    guard_value(machine, truth);
  } else {
    recorder_abandon(machine);
    return call_natively(machine, call);
  }
  return slot_none();
}

/* Calls what a wrapper holds in one of its `count` cells, in the wrapper's place. */
static Slot call_wrapped(Machine *machine, const Call *call, Py_ssize_t cell, Py_ssize_t count) {
  Slot closure = field_load(machine, call->callable, offsetof(PyFunctionObject, func_closure));
  if (!closure.object || sequence_length(machine, closure) != count)
    return call_unmodelled(machine, call);
  Slot wrapped =
      field_load(machine, sequence_item(machine, closure, cell), offsetof(PyCellObject, ob_ref));
  return wrapped.object ? call_forward(machine, call, wrapped, NO_SLOT, 0)
                        : call_unmodelled(machine, call);
}

/* Once TorchDynamo has run, it wraps the constructor of every module for its own bookkeeping. */
static Slot rule_unwrapped(Machine *machine, const Call *call) {
  return call_wrapped(machine, call, 0, 1);
}

static bool is_within(const char *module, const char *package) {
  size_t length = strlen(package);
  return strncmp(module, package, length) == 0 && (module[length] == '\0' || module[length] == '.');
}

static bool is_fused_optimizer(PyObject *object) {
  if (!object || !PyFunction_Check(object)) return false;
  PyObject *name = PyDict_GetItem(PyFunction_GET_GLOBALS(object), NAME(__name__));
  const char *module = name ? PyUnicode_AsUTF8(name) : NULL;
  const char *function = PyUnicode_AsUTF8(((PyFunctionObject *)object)->func_name);
  PyErr_Clear();
  return module && function && is_within(module, "torch.optim") &&
         strstr(function, "_fused_") == function;
}

/* The wrapper of `torch.compiler.disable`, which TorchDynamo, once it has run, puts around the
 * fused optimizers for its own sake. */
static Slot rule_disabled_by_dynamo(Machine *machine, const Call *call) {
  PyObject *cells = PyFunction_GET_CLOSURE(call->callable.object);
  for (Py_ssize_t i = 0; cells && i < PyTuple_GET_SIZE(cells); i++) {
    if (is_fused_optimizer(PyCell_GET(PyTuple_GET_ITEM(cells, i))))
      return call_wrapped(machine, call, i, PyTuple_GET_SIZE(cells));
  }
  return call_unmodelled(machine, call);
}

typedef struct Rule {
  const char *module;    /* and its submodules */
  const char *functions; /* qualified names, or NULL for all; the first row that matches decides */
  ModelFunction function;
} Rule;

// clang-format off
static const Rule rules[] = {
  {"torch.compiler", "is_compiling is_dynamo_compiling", rule_is_compiling},
  {"torch._dynamo", "is_compiling", rule_is_compiling},
  {"torch._dynamo", "graph_break", rule_explicit},
  {"torch._dynamo", "mark_static mark_static_address mark_dynamic maybe_mark_dynamic", rule_hint},
  {"stator._marks", NULL, rule_hint},
  {"torch._higher_order_ops", "cond while_loop scan associative_scan map", rule_control},
  {"torch", "_check_with", rule_check},
  {"torch", "_check_is_size", rule_control},
  {"typing_extensions", "deprecated.__call__.<locals>.wrapper", rule_deprecated},
  {"warnings", "deprecated.__call__.<locals>.wrapper", rule_deprecated},
  {"torch._dynamo", "install_generation_tagging_init.<locals>.patched_init", rule_unwrapped},
  {"torch._dynamo", "DisableContext.__call__.<locals>._fn", rule_disabled_by_dynamo},
  {"importlib", "import_module", rule_import},
  {"logging", "Logger.isEnabledFor", rule_primed},
  {"logging", "Logger._log", call_unmodelled},
  {"re", "_compile", rule_primed},
  {"functools", "singledispatch.<locals>.dispatch", rule_primed},
  {"torch.autograd.function", "Function.apply", rule_custom_function},
  {"stator._custom_functions", "apply", rule_custom_function},
  {"stator._custom_functions", "leave leave_checkpoint", rule_twin},
  {"torch.autograd.grad_mode", "inference_mode.__enter__ inference_mode.__exit__", rule_inference_mode},
  {"torch.nn.modules.transformer", "TransformerEncoder.forward", rule_encoder},
  {"torch.autograd", "backward grad", call_unmodelled},
  {"torch.autograd.profiler", "record_function.__enter__ record_function.__exit__", rule_profiled_range},
  {"torch._compile", "_disable_dynamo.<locals>.inner", rule_disabled},
  /* Each call of these would be many breaks in a row, with nothing to compile between them. */
  {"asyncio", NULL, call_unmodelled}, {"bdb", NULL, call_unmodelled}, {"concurrent", NULL, call_unmodelled},
  {"importlib", NULL, call_unmodelled}, {"json", NULL, call_unmodelled}, {"numpy", NULL, call_unmodelled},
  {"pathlib", NULL, call_unmodelled}, {"pdb", NULL, call_unmodelled}, {"pprint", NULL, call_unmodelled},
  {"queue", NULL, call_unmodelled}, {"random", NULL, call_unmodelled}, {"subprocess", NULL, call_unmodelled},
  {"threading", NULL, call_unmodelled}, {"tqdm", NULL, call_unmodelled}, {"traceback", NULL, call_unmodelled},
  {"warnings", NULL, call_unmodelled}, {"_py_warnings", NULL, call_unmodelled},
  {"torch._dynamo", NULL, call_unmodelled}, {"torch._functorch", NULL, call_unmodelled},
  {"torch._higher_order_ops", NULL, call_unmodelled}, {"torch._inductor", NULL, call_unmodelled},
  {"torch._tensor_str", NULL, call_unmodelled}, {"torch.serialization", NULL, call_unmodelled},
};
// clang-format on

static void classify(Code *code, PyObject *function) {
  PyObject *name = PyDict_GetItem(PyFunction_GET_GLOBALS(function), NAME(__name__));
  const char *module = name && PyUnicode_Check(name) ? PyUnicode_AsUTF8(name) : "";
  const char *qualified = PyUnicode_AsUTF8(code->object->co_qualname);
  PyErr_Clear();
  code->is_classified = true;
  if (!module || !qualified) return;
  code->is_library = is_within(module, "torch") || is_within(module, "stator");
  for (size_t i = 0; !code->rule && i < COUNT_OF(rules); i++)
    if (is_within(module, rules[i].module) &&
        (!rules[i].functions || is_listed(rules[i].functions, qualified)))
      code->rule = &rules[i];
}

/* `torch.compiler.assume_constant_result` promises one result for the same arguments. */
static bool is_assumed_constant(Machine *machine, const Call *call) {
  PyObject *attributes = ((PyFunctionObject *)call->callable.object)->func_dict;
  return attributes && PyDict_GetItem(attributes, NAME(_dynamo_marked_constant)) == Py_True &&
         value_pin_all(machine, call->arguments, call_total(call));
}

static Slot call_once(Machine *machine, const Call *call) {
  frames_reveal(machine);
  Slot result = call_natively(machine, call);
  if (!result.object) recorder_abandon(machine);
  return result.object && bridge_is_tensor(result.object) ? result
                                                          : value_adopt(machine, result.object);
}

Slot library_call(Machine *machine, const Call *call) {
  Code *code = bytecode_decode((PyCodeObject *)PyFunction_GET_CODE(call->callable.object));
  if (!code) return NO_SLOT;
  if (!code->is_classified) classify(code, call->callable.object);
  if (is_assumed_constant(machine, call)) return call_once(machine, call);
  const Rule *rule = code->rule;
  return rule && machine->recording ? rule->function(machine, call) : call_inline(machine, call);
}

Slot library_seek_control(Machine *machine, const Call *call) {
  Code *code = bytecode_decode((PyCodeObject *)PyFunction_GET_CODE(call->callable.object));
  if (!code) return NO_SLOT;
  if (!code->is_classified) classify(code, call->callable.object);
  const Rule *rule = code->rule;
  if (rule && rule->function == rule_control) return rule_control(machine, call);
  bool is_ordinary = !rule && !(code->object->co_flags & CO_GENERATOR);
  return is_ordinary ? call_inline(machine, call) : call_natively(machine, call);
}

Slot library_substitute(Machine *machine, const Call *call, const char *name) {
  PyObject *function = names_resolve("stator._substitutes", name);
  if (!function) return NO_SLOT;
  Call inner = *call;
  inner.callable = slot_constant(function);
  inner.is_tail = false;
  Slot result = call_value(machine, &inner);
  /* A generator only stands in for the real iterator, so it must not outlive the segment. */
  if (result.object && PyGen_CheckExact(result.object) && slot_is_late(machine, result))
    record_opaque(machine, result.ref);
  Py_DECREF(function);
  return result;
}
