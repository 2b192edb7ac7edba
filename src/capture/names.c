#include "capture/names.h"

#include <string.h>

#include "base/array.h"

Names interned_names;

int names_initialize(void) {
  static const struct {
    PyObject **object;
    const char *text;
  } rows[] = {
#define X(name) {&interned_names.name_##name, #name},
      STATOR_NAMES(X)
#undef X
          {&interned_names.name_nothing, ""},
      {&interned_names.name_of_stance_module, "torch._dynamo.eval_frame"},
  };
  for (size_t i = 0; i < COUNT_OF(rows); i++) {
    *rows[i].object = PyUnicode_InternFromString(rows[i].text);
    if (!*rows[i].object) return -1;
  }
  return 0;
}

PyObject *names_resolve(const char *module, const char *path) {
  PyObject *root = PyImport_ImportModule(module);
  PyObject *object = root ? names_follow(root, path) : NULL;
  Py_XDECREF(root);
  return object;
}

PyObject *names_follow(PyObject *root, const char *path) {
  PyObject *object = Py_NewRef(root);
  while (object && *path) {
    size_t length = strcspn(path, ".");
    PyObject *name = PyUnicode_FromStringAndSize(path, (Py_ssize_t)length);
    PyObject *next = NULL;
    if (name && PyType_Check(object))
      next = Py_XNewRef(_PyType_Lookup((PyTypeObject *)object, name));
    if (name && !next) next = PyObject_GetAttr(object, name);
    Py_XDECREF(name);
    Py_SETREF(object, next);
    path += length + (path[length] == '.');
  }
  return object;
}
