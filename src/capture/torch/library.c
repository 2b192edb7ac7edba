/* Looks up PyTorch's objects by name. Nothing here imports a module that `import torch` has not. */
#include "capture/torch/library.h"

#include <string.h>

Library library;

PyObject *library_find(PyObject *root, const char *path) {
  PyObject *object = Py_NewRef(root);
  while (object && *path) {
    size_t length = strcspn(path, ".");
    PyObject *name = PyUnicode_FromStringAndSize(path, (Py_ssize_t)length);
    Py_SETREF(object, name ? PyObject_GetAttr(object, name) : NULL);
    Py_XDECREF(name);
    path += length + (path[length] == '.');
  }
  return object;
}

int library_initialize(void) {
  static const struct {
    PyObject **field;
    const char *path;
  } entries[] = {
#define X(field, path) {&library.field, path},
      STATOR_LIBRARY(X)
#undef X
  };
  library.torch = PyImport_ImportModule("torch");
  if (!library.torch) return -1;
  for (size_t i = 0; i < sizeof entries / sizeof entries[0]; i++) {
    *entries[i].field = library_find(library.torch, entries[i].path);
    if (!*entries[i].field) return -1;
  }
  for (int dtype = 0; dtype < DTYPE_COUNT; dtype++) {
    library.dtypes[dtype] = library_find(library.torch, dtype_name((DType)dtype));
    if (!library.dtypes[dtype]) return -1;
  }
  library.cpu_name = PyUnicode_InternFromString("cpu");
  return library.cpu_name ? 0 : -1;
}

bool is_true_result(PyObject *result) {
  bool is_true = result == Py_True;
  drop_result(result);
  return is_true;
}

void drop_result(PyObject *result) {
  if (!succeeded(result)) PyErr_Clear();
}

bool succeeded(PyObject *result) {
  if (!result) return false;
  Py_DECREF(result);
  return true;
}

uint64_t word_result(PyObject *number) {
  uint64_t word = number ? PyLong_AsUnsignedLongLongMask(number) : 0;
  Py_XDECREF(number);
  if (!PyErr_Occurred()) return word;
  PyErr_Clear();
  return 0;
}

PyObject *list_fill(PyObject *list, Py_ssize_t index, PyObject *item) {
  if (!item) {
    Py_DECREF(list);
    return NULL;
  }
  PySequence_Fast_ITEMS(list)[index] = item;
  return list;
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
