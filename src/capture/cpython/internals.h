/* All that we use of CPython beyond its public interface: frames, generators, and the fields of a
 * few C types. Offsets that no header gives are found at import by probing real objects. */
#ifndef STATOR_CAPTURE_CPYTHON_INTERNALS_H
#define STATOR_CAPTURE_CPYTHON_INTERNALS_H

#include <Python.h>
#include <stdbool.h>

#include "capture/cpython/objects.h"

#if PY_MINOR_VERSION < 12
#define PyUnstable_Code_GetExtra _PyCode_GetExtra
#define PyUnstable_Code_SetExtra _PyCode_SetExtra
#define PyUnstable_Eval_RequestCodeExtraIndex _PyEval_RequestCodeExtraIndex
#endif

#if PY_MINOR_VERSION <= 14 && !defined(Py_GIL_DISABLED)
#define PYTHON_IS_SUPPORTED 1
#else
#define PYTHON_IS_SUPPORTED 0
#endif

/* What a weak reference points to: borrowed, and None once it has died. */
static inline PyObject *weak_target(PyObject *reference) {
  PyObject *target = ((PyWeakReference *)reference)->wr_object;
  return Py_REFCNT(target) > 0 ? target : Py_None;
}

/* A number that no other dict, nor this one with other contents, ever has; 0 if there is none. */
static inline uint64_t dict_version(PyObject *dict) {
#if PY_MINOR_VERSION < 12
  return ((PyDictObject *)dict)->ma_version_tag;
#else
  (void)dict;
  return 0;
#endif
}

/* The same for a class and its bases. A look-up gives it one. */
static inline uint64_t type_version(PyTypeObject *type) {
#if PY_MINOR_VERSION < 13
  if (!(type->tp_flags & Py_TPFLAGS_VALID_VERSION_TAG)) return 0;
#endif
  return type->tp_version_tag;
}

PyObject *type_own_dict(PyTypeObject *type); /* borrowed */
PyObject *
instance_own_dict(PyObject *object); /* borrowed and made on demand; NULL if it has none */
/* Whether its `__dict__` has this name, or with NULL whether it has one at all. Makes none. */
bool instance_has_own(PyObject *object, PyObject *name);
bool type_has_instance_dict(PyTypeObject *type);
bool thread_is_traced(PyThreadState *thread); /* by sys.settrace */

/* A stand-in is a real frame object for an interpreted function. While it is linked into the
 * thread's stack, warnings, logging and `sys._getframe` see it as they would see eager's frame. */
PyFrameObject *stand_in_create(PyCodeObject *code, PyObject *globals);
void stand_in_move(PyFrameObject *stand_in, int offset);
void stand_in_link(PyFrameObject *stand_in);
void stand_in_unlink(PyFrameObject *stand_in); /* the one linked last */
/* Gives it new references to its locals, which lie `stride` pointers apart; NULL takes them away.
 */
void stand_in_set_locals(PyFrameObject *stand_in, PyObject *const *locals, size_t stride);

/* A real generator that has no state until `generator_park` gives it one. */
PyObject *generator_create(PyCodeObject *code, PyFunctionObject *function);

typedef enum GeneratorState {
  GENERATOR_CREATED,
  GENERATOR_SUSPENDED,
  GENERATOR_DELEGATING, /* suspended in a `yield from` */
  GENERATOR_FINISHED,
} GeneratorState;

/* Gives it new references to these locals and stack, as if it had just run the instruction at
 * `offset`. It holds no slots before. */
void generator_park(PyObject *generator, GeneratorState state, int offset, PyObject *const *slots,
                    int count);
/* Moves its slots out, `stride` pointers apart, marks it as running, and makes its handled
 * exception the thread's until `generator_leave`. */
void generator_enter(PyObject *generator, PyObject **slots, size_t stride);
void generator_leave(PyObject *generator);

typedef struct Layout {
  Py_ssize_t property_getter, property_setter, property_deleter;
  Py_ssize_t static_function, class_function;
  Py_ssize_t partial_function, partial_arguments, partial_keywords;
  Py_ssize_t super_class, super_self, super_self_class;
  Py_ssize_t proxy_mapping;
  Py_ssize_t view_dict;
  Py_ssize_t enumerate_index;
  Py_ssize_t tuple_getter_index;
  Py_ssize_t cached_function;

  Py_ssize_t default_factory;
  Py_ssize_t function_annotate; /* from 3.14 on */
  /* What no header declares. */
  PyTypeObject *method_wrapper_type, *cached_type, *tuple_getter_type, *thread_local_type,
      *union_type;
  PyObject *abstract_check;
} Layout;

extern Layout layout;

int layout_initialize(void);

static inline PyObject **field_at(PyObject *object, Py_ssize_t offset) {
  return (PyObject **)((char *)object + offset);
}

#endif
