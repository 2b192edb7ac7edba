#include "capture/cpython/objects.h"

PyObject *exception_take(void) {
#if PY_MINOR_VERSION >= 12
  return PyErr_GetRaisedException();
#else
  PyObject *type, *exception, *traceback;
  PyErr_Fetch(&type, &exception, &traceback);
  if (!type) return NULL;
  PyErr_NormalizeException(&type, &exception, &traceback);
  if (traceback) PyException_SetTraceback(exception, traceback);
  Py_XDECREF(traceback);
  Py_DECREF(type);
  return exception;
#endif
}

void exception_restore(PyObject *exception) {
#if PY_MINOR_VERSION >= 12
  PyErr_SetRaisedException(exception);
#else
  if (!exception) {
    PyErr_Clear();
    return;
  }
  PyErr_Restore(Py_NewRef(Py_TYPE(exception)), exception, PyException_GetTraceback(exception));
#endif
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

PyObject *text_to_python(Text *text) {
  PyObject *string =
      text->failed ? PyErr_NoMemory()
                   : PyUnicode_DecodeUTF8(text_string(text), (Py_ssize_t)text->length, "replace");
  text_release(text);
  return string;
}
