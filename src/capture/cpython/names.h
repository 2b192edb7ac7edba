/* Interned strings, objects found by their dotted names, and lists of names. */
#ifndef STATOR_CAPTURE_CPYTHON_NAMES_H
#define STATOR_CAPTURE_CPYTHON_NAMES_H

#include <Python.h>
#include <stdbool.h>

// clang-format off
#define STATOR_NAMES(X) \
  X(__abs__) X(__args__) X(__bool__) X(__build_class__) X(__call__) X(__class__) \
  X(__class_getitem__) X(__contains__) X(__del__) X(__delattr__) X(__delete__) X(__delitem__) \
  X(__dict__) X(__enter__) X(__eq__) X(__exit__) X(__float__) X(__format__) X(__ge__) X(__get__) \
  X(__getattr__) X(__getattribute__) X(__getitem__) X(__getnewargs__) X(__getnewargs_ex__) \
  X(__getstate__) X(__gt__) X(__hash__) X(__import__) X(__index__) X(__init__) \
  X(__instancecheck__) X(__int__) X(__invert__) X(__iter__) X(__le__) X(__len__) X(__lt__) \
  X(__match_args__) X(__missing__) X(__name__) X(__ne__) X(__neg__) X(__new__) X(__next__) \
  X(__package__) X(__pos__) X(__reduce__) X(__repr__) X(__reversed__) X(__round__) X(__set__) \
  X(__setattr__) X(__setitem__) X(__str__) X(__subclasscheck__) X(__torch_function__) \
  X(_dynamo_dynamic_indices) X(_dynamo_marked_constant) X(_dynamo_static_indices) \
  X(_dynamo_weak_dynamic_indices) X(_stance) X(append) X(default) X(dynamic) X(extend) \
  X(fullgraph) X(get) X(has_custom_backend) X(key) X(keys) X(last) X(maxlen) X(on_break) \
  X(on_failure) X(on_fallback) X(on_finish) X(on_recompile) X(on_record) X(on_refused_region) \
  X(on_segment) X(reverse) X(start) X(strict) X(wants_details)
// clang-format on

typedef struct Names {
#define X(name) PyObject *name_##name;
  STATOR_NAMES(X)
#undef X
  PyObject *name_of_stance_module;
  PyObject *name_nothing; /* the empty string */
} Names;

extern Names interned_names;

#define NAME(name) (interned_names.name_##name)

int names_initialize(void);

/* Stands for no value at all, where None is one. No program has a reason to hold it. */
#define ABSENT ((PyObject *)&PyClassMethodDescr_Type)

/* A new reference to the attribute at a dotted path. */
PyObject *names_find(PyObject *root, const char *path);
/* The same, but a class gives its attribute as it stores it, unbound. */
PyObject *names_find_unbound(PyObject *root, const char *path);
PyObject *names_resolve(const char *module, const char *path); /* unbound too */

/* Whether `word` is in a list that spaces separate. A `*` at either end of an entry matches any
 * characters. */
bool is_listed(const char *list, const char *word);

#endif
