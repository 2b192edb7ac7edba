#include "capture/trace/segment.h"

#include <string.h>

#include "capture/torch/sizes/symbols.h"

bool step_holds_object(unsigned kind) {
  switch (kind) {
  case STEP_CONSTANT:
  case STEP_WEAK_CONSTANT:
  case STEP_SLOT:
  case STEP_TYPE_ATTRIBUTE:
  case STEP_NO_TYPE_ATTRIBUTE:
  case STEP_NO_OWN_ATTRIBUTE:
  case STEP_DICT_ITEM:
  case STEP_NO_DICT_ITEM:
  case STEP_HAS_TYPE:
  case STEP_HAS_VALUE: return true;
  default: return false;
  }
}

void step_release(Step *step) {
  if (step_holds_object(step->kind)) Py_XDECREF(step->object);
  if (step->kind == STEP_IS_TENSOR && step->tensor) tensor_guard_destroy(step->tensor);
  *step = (Step){.kind = STEP_NOTHING};
}

void segment_release(Segment *segment) {
  if (!segment || --segment->references > 0) return;
  for (uint32_t i = 0; i < segment->steps.count; i++) step_release(&segment->steps.items[i]);
  for (uint32_t i = 0; i < segment->frames.count; i++)
    Py_XDECREF(segment->frames.items[i].code->object);
  if (segment->program) program_destroy(segment->program);
  size_table_destroy(segment->sizes);
  ARRAY_RELEASE(&segment->steps);
  ARRAY_RELEASE(&segment->operands);
  ARRAY_RELEASE(&segment->retained);
  ARRAY_RELEASE(&segment->owned);
  ARRAY_RELEASE(&segment->inputs);
  ARRAY_RELEASE(&segment->frames);
  ARRAY_RELEASE(&segment->writes);
  memory_free(segment);
}

static bool same_bits(double a, double b) {
  uint64_t a_bits, b_bits;
  memcpy(&a_bits, &a, sizeof a);
  memcpy(&b_bits, &b, sizeof b);
  return a_bits == b_bits;
}

static bool tuples_match(PyObject *a, PyObject *b) {
  if (PyTuple_GET_SIZE(a) != PyTuple_GET_SIZE(b)) return false;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(a); i++)
    if (!constants_match(PyTuple_GET_ITEM(a, i), PyTuple_GET_ITEM(b, i))) return false;
  return true;
}

/* For the types in which equal values may still differ: sets, ranges, complex and NumPy numbers. */
static bool texts_match(PyObject *a, PyObject *b) {
  PyObject *a_text = PyObject_Repr(a), *b_text = a_text ? PyObject_Repr(b) : NULL;
  bool match = b_text && PyUnicode_Compare(a_text, b_text) == 0;
  Py_XDECREF(a_text);
  Py_XDECREF(b_text);
  PyErr_Clear();
  return match;
}

bool constants_match(PyObject *a, PyObject *b) {
  if (a == b) return true;
  PyTypeObject *type = Py_TYPE(a);
  if (type != Py_TYPE(b)) return false;
  if (type == &PyFloat_Type) return same_bits(PyFloat_AS_DOUBLE(a), PyFloat_AS_DOUBLE(b));
  if (PyTuple_Check(a)) return tuples_match(a, b);
  if (PySlice_Check(a)) {
    const PySliceObject *left = (PySliceObject *)a, *right = (PySliceObject *)b;
    return constants_match(left->start, right->start) && constants_match(left->stop, right->stop) &&
           constants_match(left->step, right->step);
  }
  bool is_plain = type == &PyLong_Type || type == &PyUnicode_Type || type == &PyBytes_Type ||
                  bridge_is_constant_type(type);
  if (!is_plain && ((type->tp_flags & Py_TPFLAGS_HEAPTYPE) || PyCode_Check(a))) return false;
  int equal = PyObject_RichCompareBool(a, b, Py_EQ);
  if (equal < 0) PyErr_Clear();
  return equal > 0 && (is_plain || texts_match(a, b));
}
