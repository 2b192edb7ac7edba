/* Reads and guards PyTorch's modes. */
#include "capture/torch/ambient.h"

#include "base/array.h"
#include "capture/torch/bridge.h"
#include "capture/torch/library.h"
#include "capture/torch/peek.h"

/* The first values, which every guard has. */
static const struct {
  PyObject **getter;
  const char *name;
} modes[] = {
    {&library.is_any_autocast_enabled, "autocast"},
    {&library.is_grad_enabled, "grad mode"},
    {&library.is_inference_mode_enabled, "inference mode"},
    {&library.get_default_dtype, "the default dtype"},
};

/* While autocast is off everywhere, only the first two can have been given another dtype in a
 * program that is likely to read it. */
static const char *const device_names[] = {"cpu", "cuda", "xpu", "mps", "hpu", "xla", "mtia"};
enum { COMMON_DEVICE_COUNT = 2 };
static PyObject *devices[COUNT_OF(device_names)];
static PyObject *dual_level_name;

_Static_assert(COUNT_OF(modes) + 2 * COUNT_OF(devices) + 3 <= AMBIENT_CAPACITY, "room for all");

int ambient_initialize(void) {
  for (size_t i = 0; i < COUNT_OF(devices); i++) {
    devices[i] = PyUnicode_InternFromString(device_names[i]);
    if (!devices[i]) return -1;
  }
  dual_level_name = PyUnicode_InternFromString("_current_level");
  return dual_level_name ? 0 : -1;
}

static void append(Ambient *ambient, PyObject *result) {
  ambient->values[ambient->count++] = result;
  drop_result(result);
}

static bool autocasts_anywhere(void) {
  static ThreadKeys when_off;
  ThreadKeys keys = peek_thread_keys();
  if (peek_are_same(&keys, &when_off)) return false;
  if (is_true_result(PyObject_CallNoArgs(library.is_any_autocast_enabled))) return true;
  when_off = keys;
  return false;
}

void ambient_read(Ambient *ambient, bool is_wide) {
  ambient->is_wide = is_wide;
  ambient->count = 0;
  append(ambient, PyBool_FromLong(autocasts_anywhere()));
  for (size_t i = 1; i < COUNT_OF(modes); i++) {
    append(ambient, PyObject_CallNoArgs(*modes[i].getter));
  }
  if (is_wide || ambient->values[1] == Py_True)
    append(ambient, PyBool_FromLong(ambient_hooks_saved_tensors()));
  bool autocasts = ambient->values[0] == Py_True;
  size_t device_count = autocasts ? 1 : 0;
  if (is_wide) device_count = autocasts ? COUNT_OF(devices) : COMMON_DEVICE_COUNT;
  for (size_t i = 0; i < device_count; i++) {
    if (autocasts) append(ambient, PyObject_CallOneArg(library.is_autocast_enabled, devices[i]));
    append(ambient, PyObject_CallOneArg(library.get_autocast_dtype, devices[i]));
  }
  if (!is_wide) return;
  append(ambient, PyObject_CallNoArgs(library.is_autocast_cache_enabled));
  drop_result(PyObject_CallNoArgs(library.increment_autocast_nesting));
  PyObject *depth = PyObject_CallNoArgs(library.decrement_autocast_nesting);
  /* All that a program does with the depth is to clear the cache on returning to zero. */
  append(ambient, depth ? PyBool_FromLong(PyObject_IsTrue(depth)) : NULL);
  Py_XDECREF(depth);
}

PyObject *ambient_default_dtype(const Ambient *ambient) {
  return ambient->values[COUNT_OF(modes) - 1];
}

/* The first value that differs, or the count. Equal first values imply equal counts. */
static int first_difference(const Ambient *ambient, Ambient *now) {
  ambient_read(now, ambient->is_wide);
  int i = 0;
  while (i < ambient->count && ambient->values[i] == now->values[i]) i++;
  return i;
}

bool ambient_holds(const Ambient *ambient) {
  Ambient now;
  return first_difference(ambient, &now) == ambient->count;
}

PyObject *ambient_describe(const Ambient *ambient) {
  Ambient now;
  int i = first_difference(ambient, &now);
  if (i == ambient->count) return PyUnicode_FromString("the modes of PyTorch match");
  const char *name = (size_t)i < COUNT_OF(modes) ? modes[i].name : "a setting of autocast";
  if (i == COUNT_OF(modes) && (ambient->is_wide || ambient->values[1] == Py_True))
    name = "the use of hooks for saved tensors";
  return PyUnicode_FromFormat("%s changed: expected %S, actual %S", name, ambient->values[i],
                              now.values[i]);
}

bool ambient_grad_enabled(void) {
  return is_true_result(PyObject_CallNoArgs(library.is_grad_enabled));
}

bool ambient_hooks_saved_tensors(void) {
  PyObject *hooks = PyObject_CallOneArg(library.saved_tensor_hooks, Py_False);
  bool has_hooks = hooks != Py_None;
  drop_result(hooks);
  return has_hooks;
}

bool ambient_autocasts(void) {
  return autocasts_anywhere() &&
         is_true_result(PyObject_CallOneArg(library.is_autocast_enabled, library.cpu_name));
}

static bool exchange_flag(PyObject *getter, PyObject *setter, PyObject *device, bool enabled) {
  PyObject *held = exception_take();
  PyObject *arguments[] = {device, enabled ? Py_True : Py_False};
  size_t device_count = device ? 1 : 0;
  PyObject *const *first = arguments + 1 - device_count;
  bool was_enabled = is_true_result(PyObject_Vectorcall(getter, first, device_count, NULL));
  if (was_enabled != enabled)
    drop_result(PyObject_Vectorcall(setter, first, device_count + 1, NULL));
  exception_restore(held);
  return was_enabled;
}

bool ambient_set_grad(bool enabled) {
  return exchange_flag(library.is_grad_enabled, library.set_grad_enabled, NULL, enabled);
}

bool ambient_set_autocast(bool enabled) {
  return exchange_flag(library.is_autocast_enabled, library.set_autocast_enabled, library.cpu_name,
                       enabled);
}

bool ambient_set_autocast_cache(bool enabled) {
  return exchange_flag(library.is_autocast_cache_enabled, library.set_autocast_cache_enabled, NULL,
                       enabled);
}

static bool answers_yes(PyObject *question) {
  PyObject *answer = PyObject_CallNoArgs(question);
  bool is_yes = answer != Py_False && (!answer || PyObject_IsTrue(answer));
  drop_result(answer);
  return is_yes;
}

const char *bridge_obstacle(void) {
  if (answers_yes(library.is_function_mode_enabled)) return "a torch function mode is active";
  static ThreadKeys when_clear;
  ThreadKeys keys = peek_thread_keys();
  if (!peek_are_same(&keys, &when_clear)) {
    if (answers_yes(library.dispatch_mode_count)) return "a torch dispatch mode is active";
    if (answers_yes(library.are_transforms_active)) return "a torch.func transform is active";
    if (answers_yes(library.is_tracing)) return "torch.jit.trace is active";
    when_clear = keys;
  }
  PyObject *level = PyDict_GetItem(library.forward_ad_globals, dual_level_name);
  if (level && PyLong_Check(level) && PyLong_AsLong(level) >= 0) {
    return "forward-mode differentiation is active";
  }
  return NULL;
}
