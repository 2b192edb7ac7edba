#include "capture/model/registry.h"

#include "capture/model/symbolic/metadata.h"
#include "capture/model/symbolic/numbers.h"
#include "capture/model/symbolic/regions.h"

#include <string.h>

static Map models; /* by the callable's key; the callables are kept alive */

/* A class method is bound anew on each use, so it is known by its C definition. */
static uint64_t key_of(PyObject *callable) {
  if (Py_IS_TYPE(callable, &PyClassMethodDescr_Type))
    return (uintptr_t)((PyMethodDescrObject *)callable)->d_method;
  if (PyCFunction_Check(callable) && (PyCFunction_GET_FLAGS(callable) & METH_CLASS))
    return (uintptr_t)((PyCFunctionObject *)callable)->m_ml;
  return (uintptr_t)callable;
}

static PyObject *resolve(char *path, PyObject *extension) {
  char *colon = strchr(path, ':');
  if (!colon) return names_resolve("builtins", path);
  *colon = '\0';
  /* The extension cannot be imported while it is being made. */
  return strcmp(path, "stator") == 0 ? names_find_unbound(extension, colon + 1)
                                     : names_resolve(path, colon + 1);
}

static int register_model(const Model *model, PyObject *extension) {
  for (const char *paths = model->paths; *paths;) {
    char path[96];
    int length = (int)strcspn(paths, " ");
    PyOS_snprintf(path, sizeof path, "%.*s", length, paths);
    paths += length + (paths[length] == ' ');
    PyObject *callable = resolve(path, extension);
    /* What this version of Python lacks, no program calls. */
    if (!callable && !PyErr_ExceptionMatches(PyExc_AttributeError)) return -1;
    PyErr_Clear();
    if (callable && !map_put(&models, key_of(callable), (uintptr_t)model)) {
      PyErr_NoMemory();
      return -1;
    }
  }
  return 0;
}

int registry_initialize(PyObject *extension) {
  const Model *const topics[] = {
      attribute_models, builtin_models,   class_models,  compiler_models, deque_models,
      dict_models,      exception_models, fold_models,   iterator_models, operator_models,
      sequence_models,  set_models,       number_models, region_models,   size_models,
      standard_models,  update_models};
  for (size_t i = 0; i < COUNT_OF(topics); i++)
    for (const Model *model = topics[i]; model->paths; model++)
      if (register_model(model, extension) < 0) return -1;
  return standard_initialize();
}

const Model *registry_find(PyObject *callable) {
  const uint64_t *model = map_find(&models, key_of(callable));
  return model ? (const Model *)(uintptr_t)*model : NULL; // NOLINT(performance-no-int-to-ptr)
}

static bool suits(const Model *model, const Call *call) {
  if (call->count < model->minimum || (model->maximum != ANY_COUNT && call->count > model->maximum))
    return false;
  if (model->keywords && model->keywords[0] == '*') return true;
  for (Py_ssize_t i = 0; i < call_keyword_count(call); i++) {
    PyObject *name = PyTuple_GET_ITEM(call->names, i);
    if (!model->keywords || !PyUnicode_IS_ASCII(name) ||
        !is_listed(model->keywords, PyUnicode_DATA(name)))
      return false;
  }
  return true;
}

Slot registry_apply(Machine *machine, const Model *model, const Call *call) {
  if (!machine->recording || !suits(model, call)) return call_unmodelled(machine, call);
  Call detailed = *call;
  detailed.detail = model->detail;
  return model->function(machine, &detailed);
}
