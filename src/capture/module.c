/* The extension module `stator._C`; `_C.pyi` describes it. */
#include "capture/builds.h"
#include "capture/cpython/internals.h"
#include "capture/export/export.h"
#include "capture/interpreter/function.h"
#include "capture/interpreter/interpreter.h"
#include "capture/model/operators.h"
#include "capture/model/registry.h"
#include "capture/model/symbolic/regions.h"
#include "capture/torch/peek.h"

static PyObject *reset(PyObject *module, PyObject *unused) {
  (void)module, (void)unused;
  function_reset_all();
  call_counts = (CallCounts){0};
  Py_RETURN_NONE;
}

static PyObject *count_calls(PyObject *module, PyObject *unused) {
  (void)module, (void)unused;
  return Py_BuildValue("{sLsLsL}", "compiled", call_counts.compiled, "recorded",
                       call_counts.recorded, "eager", call_counts.eager);
}

static PyObject *set_force_eager(PyObject *module, PyObject *enabled) {
  (void)module;
  int truth = PyObject_IsTrue(enabled);
  if (truth < 0) return NULL;
  function_forces_eager = truth;
  Py_RETURN_NONE;
}

static PyObject *graph_break(PyObject *module, PyObject *unused) {
  (void)module, (void)unused;
  Py_RETURN_NONE;
}

static PyObject *call_disabled(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                               PyObject *names) {
  (void)module;
  if (count < 1) return PyErr_Format(PyExc_TypeError, "expected a function to call");
  return PyObject_Vectorcall(arguments[0], arguments + 1, (size_t)count - 1, names);
}

static PyObject *supports_this_python(PyObject *module, PyObject *unused) {
  (void)module, (void)unused;
  return PyBool_FromLong(PYTHON_IS_SUPPORTED);
}

static PyObject *watch_memory(PyObject *module, PyObject *failing) {
  (void)module;
  if (failing == Py_None) {
    MemoryReport report = memory_watch_end();
    return Py_BuildValue("LL", (long long)report.requests, (long long)report.leaked_blocks);
  }
  long long number = PyLong_AsLongLong(failing);
  if (number == -1 && PyErr_Occurred()) return NULL;
  memory_watch_begin(number);
  Py_RETURN_NONE;
}

static PyObject *knows_tensor_layout(PyObject *module, PyObject *unused) {
  (void)module, (void)unused;
  return PyBool_FromLong(peek_found_all());
}

static PyMethodDef functions[] = {
    {"knows_tensor_layout", knows_tensor_layout, METH_NOARGS, NULL},
    {"watch_memory", watch_memory, METH_O, NULL},
    {"reset", reset, METH_NOARGS, NULL},
    {"call_counts", count_calls, METH_NOARGS, NULL},
    {"set_force_eager", set_force_eager, METH_O, NULL},
    {"graph_break", graph_break, METH_NOARGS, NULL},
    {"call_disabled", (PyCFunction)(void (*)(void))call_disabled, METH_FASTCALL | METH_KEYWORDS,
     NULL},
    {"supports_this_python", supports_this_python, METH_NOARGS, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "stator._C", .m_size = -1,
                                 .m_methods = functions};

static int initialize(PyObject *module) {
  if (PyModule_AddType(module, &function_type) < 0 || names_initialize() < 0 ||
      bridge_initialize(module) < 0 || builds_initialize(module) < 0)
    return -1;
  if (tracer_initialize(module) < 0 || exported_initialize(module) < 0) return -1;
  if (regions_initialize(module) < 0) return -1;
  if (PyModule_AddStringConstant(module, "__version__", STATOR_RELEASE) < 0) return -1;
  if (!PYTHON_IS_SUPPORTED) return 0;
  if (layout_initialize() < 0 || bytecode_initialize() < 0 || constants_initialize() < 0 ||
      operators_initialize() < 0)
    return -1;
  return registry_initialize(module);
}

PyMODINIT_FUNC PyInit__C(void) {
  PyObject *module = PyModule_Create(&definition);
  if (module && initialize(module) < 0) Py_CLEAR(module);
  return module;
}
