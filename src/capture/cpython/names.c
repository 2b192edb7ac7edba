#include "capture/cpython/names.h"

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

static PyObject *follow(PyObject *root, const char *path, bool unbound) {
  PyObject *object = Py_NewRef(root);
  while (object && *path) {
    size_t length = strcspn(path, ".");
    PyObject *name = PyUnicode_FromStringAndSize(path, (Py_ssize_t)length);
    PyObject *next = NULL;
    if (name && unbound && PyType_Check(object))
      next = Py_XNewRef(_PyType_Lookup((PyTypeObject *)object, name));
    if (name && !next) next = PyObject_GetAttr(object, name);
    Py_XDECREF(name);
    Py_SETREF(object, next);
    path += length + (path[length] == '.');
  }
  return object;
}

PyObject *names_find(PyObject *root, const char *path) { return follow(root, path, false); }

PyObject *names_find_unbound(PyObject *root, const char *path) { return follow(root, path, true); }

PyObject *names_resolve(const char *module, const char *path) {
  PyObject *root = PyImport_ImportModule(module);
  PyObject *object = root ? names_find_unbound(root, path) : NULL;
  Py_XDECREF(root);
  return object;
}

static bool matches(const char *entry, size_t length, const char *word) {
  bool open_start = entry[0] == '*';
  bool open_end = entry[length - 1] == '*';
  entry += open_start;
  length -= (size_t)open_start + (size_t)open_end;
  do {
    if (*word == *entry && strncmp(word, entry, length) == 0 && (open_end || !word[length])) {
      return true;
    }
  } while (open_start && *word++);
  return false;
}

bool is_listed(const char *list, const char *word) {
  while (*list) {
    size_t length = strcspn(list, " ");
    if (length > 0 && matches(list, length, word)) return true;
    list += length + (list[length] == ' ');
  }
  return false;
}
