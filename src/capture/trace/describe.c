#include "capture/trace/describe.h"

#include "capture/cpython/internals.h"
#include "capture/trace/recorder.h"

/* A chain of loads longer than this is cut short. */
enum { MAX_CHAIN = 48 };

static PyObject *describe_register(const Segment *segment, Ref ref, int budget);

static const char *class_name(PyObject *weak_reference) {
  PyObject *type = weak_target(weak_reference);
  return PyType_Check(type) ? ((PyTypeObject *)type)->tp_name : "a class that is gone";
}

static PyObject *describe_slot(const Step *step) {
  Py_ssize_t index = step->number - FRAME_LOCALS;
  if (step->object) return Py_NewRef(step->object);
  if (step->count > 0) return PyUnicode_FromString("<value on the stack>");
  return index < 0 ? PyUnicode_FromString("target") : PyUnicode_FromFormat("args[%zd]", index);
}

static PyObject *describe_query(const Segment *segment, const Step *step, int budget) {
  PyObject *text = PyUnicode_FromString("query(");
  for (int i = 0; text && i < step->count; i++) {
    PyObject *operand =
        describe_register(segment, segment->operands.items[step->first + i], budget / 2);
    Py_SETREF(text, operand ? PyUnicode_FromFormat("%U%s%U", text, i ? ", " : "", operand) : NULL);
    Py_XDECREF(operand);
  }
  if (text) Py_SETREF(text, PyUnicode_FromFormat("%U)", text));
  return text;
}

static PyObject *describe_dict_item(const Segment *segment, const Step *step, int budget) {
  const Step *dict = &segment->steps.items[step->a];
  bool is_attribute = dict->kind == STEP_INSTANCE_DICT && !step->b && PyUnicode_Check(step->object);
  PyObject *owner = describe_register(segment, is_attribute ? dict->a : step->a, budget);
  PyObject *key = !owner ? NULL
                  : step->b
                      ? describe_register(segment, step->b, budget / 2)
                      : (is_attribute ? Py_NewRef(step->object) : PyObject_Repr(step->object));
  PyObject *text = key ? PyUnicode_FromFormat(is_attribute ? "%U.%U" : "%U[%U]", owner, key) : NULL;
  Py_XDECREF(owner);
  Py_XDECREF(key);
  return text;
}

static PyObject *describe_load(const Step *step, PyObject *owner) {
  switch (step->kind) {
  case STEP_FIELD: return PyUnicode_FromFormat("%U.%s", owner, (const char *)step->word);
  case STEP_HAS_WORD: return PyUnicode_FromFormat("%U.<field %zd>", owner, step->number);
  case STEP_INSTANCE_DICT: return PyUnicode_FromFormat("%U.__dict__", owner);
  case STEP_SEQUENCE_ITEM: return PyUnicode_FromFormat("%U[%zd]", owner, step->number);
  case STEP_ADDRESS: return PyUnicode_FromFormat("id(%U)", owner);
  default: return PyUnicode_FromFormat("%U.%U", owner, step->object);
  }
}

/* The expression that a load computes, or that a guard of absence finds missing. */
static PyObject *describe_register(const Segment *segment, Ref ref, int budget) {
  const Step *step = &segment->steps.items[ref];
  if (budget <= 0 || !ref) return PyUnicode_FromString("...");
  switch (step->kind) {
  case STEP_CONSTANT: return PyUnicode_FromFormat("%.60R", step->object);
  case STEP_WEAK_CONSTANT: return PyUnicode_FromString(class_name(step->object));
  case STEP_SLOT: return describe_slot(step);
  case STEP_SIZE: return PyUnicode_FromString("<a size>");
  case STEP_FIELD:
    if (step->b) return Py_NewRef(segment->steps.items[step->b].object);
    break;
  case STEP_QUERY: return describe_query(segment, step, budget - 1);
  case STEP_DICT_ITEM:
  case STEP_NO_DICT_ITEM: return describe_dict_item(segment, step, budget - 1);
  default: break;
  }
  PyObject *owner = describe_register(segment, step->a, budget - 1);
  PyObject *text = owner ? describe_load(step, owner) : NULL;
  Py_XDECREF(owner);
  return text;
}

PyObject *describe_subject(const Segment *segment, Ref ref) {
  return describe_register(segment, ref, MAX_CHAIN);
}

/* In the texts below, `now` is NULL for the guard itself, else the object that failed it. */
static PyObject *describe_length(const Step *step, PyObject *subject, PyObject *now) {
  if (step->number < 0)
    return PyUnicode_FromFormat(now ? "%U is now empty" : "%U is not empty", subject);
  if (!now) return PyUnicode_FromFormat("len(%U) == %zd", subject, step->number);
  return PyUnicode_FromFormat("len(%U) was %zd and is now %zd", subject, step->number,
                              container_size(now));
}

static PyObject *describe_pair(const Segment *segment, const Step *step, PyObject *subject,
                               bool failed) {
  PyObject *other = describe_register(segment, step->b, MAX_CHAIN);
  if (!other) return NULL;
  bool holds =
      (step->kind == STEP_IS_SUBTYPE ? step->number : step->kind == STEP_IS_SAME) != failed;
  const char *verb = failed ? (holds ? "is now" : "is no longer") : (holds ? "is" : "is not");
  PyObject *text = PyUnicode_FromFormat(
      "%U %s %s%U", subject, verb, step->kind == STEP_IS_SUBTYPE ? "a subclass of " : "", other);
  Py_DECREF(other);
  return text;
}

static PyObject *describe_property(const Segment *segment, const Step *step, PyObject *subject,
                                   PyObject *now) {
  switch (step->kind) {
  case STEP_HAS_TYPE:
    if (!now) return PyUnicode_FromFormat("type(%U) is %s", subject, class_name(step->object));
    return PyUnicode_FromFormat("type(%U) was %s and is now %s", subject, class_name(step->object),
                                Py_TYPE(now)->tp_name);
  case STEP_HAS_VALUE:
    if (!now) return PyUnicode_FromFormat("%U == %.80R", subject, step->object);
    /* Only a constant is shown, since the repr of anything else may run the user's code. */
    if (Py_TYPE(now) != Py_TYPE(step->object) && !is_constant(now))
      return PyUnicode_FromFormat("%U was %.80R and is now a %s", subject, step->object,
                                  Py_TYPE(now)->tp_name);
    return PyUnicode_FromFormat("%U was %.80R and is now %.80R", subject, step->object, now);
  case STEP_SYMBOL:
    return PyUnicode_FromFormat(now ? "%U exceeds 64 bits" : "%U fits 64 bits", subject);
  case STEP_HAS_LENGTH: return describe_length(step, subject, now);
  case STEP_IS_TENSOR: {
    PyObject *details = tensor_guard_describe(step->tensor, now);
    PyObject *text = details ? PyUnicode_FromFormat("%U: %U", subject, details) : NULL;
    Py_XDECREF(details);
    return text;
  }
  default: return describe_pair(segment, step, subject, now != NULL);
  }
}

static PyObject *describe_step(const Segment *segment, int index, bool failed, PyObject *now) {
  const Step *step = &segment->steps.items[index];
  if (step->kind == STEP_SIZES_HOLD) return describe_assumptions(segment, NULL);
  if (step->kind == STEP_ARE_DISTINCT)
    return PyUnicode_FromString(failed ? "an object that is written now has another name too"
                                       : "no object that is written has another name");
  bool is_absence = step->kind >= STEP_HAS_WORD && step->kind <= STEP_NO_DICT_ITEM;
  bool is_property = step->kind >= STEP_HAS_TYPE;
  PyObject *subject = describe_register(segment, is_property ? step->a : index, MAX_CHAIN);
  if (!subject) return NULL;
  const char *format = failed ? "%U is gone" : "%U exists";
  if (is_absence) format = failed ? "%U has been set" : "%U is not set";
  PyObject *text = is_property ? describe_property(segment, step, subject, now)
                               : PyUnicode_FromFormat(format, subject);
  Py_DECREF(subject);
  return text;
}

PyObject *describe_guards(const Segment *segment) {
  PyObject *texts = PyList_New(0);
  for (int i = 1; texts && i < segment->early_count; i++) {
    if (!(step_flags(segment->steps.items[i].kind) & STEP_CHECKS)) continue;
    PyObject *text = describe_step(segment, i, false, NULL);
    if (!text || PyList_Append(texts, text) < 0) Py_CLEAR(texts);
    Py_XDECREF(text);
  }
  return texts;
}

PyObject *describe_failure(const Segment *segment, int step, PyObject *subject) {
  return describe_step(segment, step, true, subject);
}
