/* python/stator/_C.pyi describes these functions. */
#include "capture/builds.h"

#include "emit/build.h"

static PyObject *start_builds(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
  build_start_all();
  Py_RETURN_NONE;
}

static PyObject *wait_for_builds(PyObject *Py_UNUSED(module), PyObject *limit) {
  double seconds = PyFloat_AsDouble(limit);
  if (PyErr_Occurred()) return NULL;
  PyThreadState *thread = PyEval_SaveThread();
  bool is_idle = build_wait(seconds);
  PyEval_RestoreThread(thread);
  return PyBool_FromLong(is_idle);
}

static PyObject *build_counts(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
  BuildTotals totals = build_totals();
  return Py_BuildValue("{sisisi}", "compiled", totals.compiled, "cached", totals.cached, "failed",
                       totals.failed);
}

static PyObject *last_build_failure(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
  BuildTotals totals = build_totals();
  return PyUnicode_DecodeUTF8(totals.last_failure, (Py_ssize_t)strlen(totals.last_failure),
                              "replace");
}

int builds_initialize(PyObject *module) {
  static PyMethodDef functions[] = {
      {"start_builds", start_builds, METH_NOARGS, NULL},
      {"wait_for_builds", wait_for_builds, METH_O, NULL},
      {"build_counts", build_counts, METH_NOARGS, NULL},
      {"last_build_failure", last_build_failure, METH_NOARGS, NULL},
      {0},
  };
  return PyModule_AddFunctions(module, functions);
}
