/* Finds the fields of C types whose structs are private, by building an instance around known
 * objects and looking for them. A type that has changed makes the import fail, never a guard lie.
 */
#include <stddef.h>

#include "base/array.h"
#include "capture/cpython/internals.h"

Layout layout;

/* Each expression gives an instance and what the field holds: an object, or a raw integer. */
static const char PRELUDE[] = "import _abc, _thread, collections, functools, types\n"
                              "class Base: pass\n"
                              "class Leaf(Base): pass\n"
                              "def mark(): pass\n"
                              "leaf, table = Leaf(), {}\n"
                              "bound = functools.partial(mark, 1, key=1)\n"
                              "getter = collections._tuplegetter(4321, None)\n";

static const struct {
  Py_ssize_t *offset;
  const char *expression;
  bool is_raw;
} probes[] = {
    {&layout.property_getter, "property(mark), mark", false},
    {&layout.property_setter, "property(None, mark), mark", false},
    {&layout.property_deleter, "property(None, None, mark), mark", false},
    {&layout.static_function, "staticmethod(mark), mark", false},
    {&layout.class_function, "classmethod(mark), mark", false},
    {&layout.partial_function, "bound, mark", false},
    {&layout.partial_arguments, "bound, bound.args", false},
    {&layout.partial_keywords, "bound, bound.keywords", false},
    {&layout.super_class, "super(Base, leaf), Base", false},
    {&layout.super_self, "super(Base, leaf), leaf", false},
    {&layout.super_self_class, "super(Base, leaf), Leaf", false},
    {&layout.proxy_mapping, "types.MappingProxyType(table), table", false},
    {&layout.view_dict, "table.keys(), table", false},
    {&layout.enumerate_index, "enumerate((), 4321), 4321", true},
    {&layout.tuple_getter_index, "getter, 4321", true},
    {&layout.cached_function, "functools.lru_cache(mark), mark", false},
    {&layout.default_factory, "collections.defaultdict(mark), mark", false},
};

static const struct {
  void *object;
  const char *expression;
} hidden[] = {
    {(void *)&layout.method_wrapper_type, "types.MethodWrapperType"},
    {(void *)&layout.cached_type, "functools._lru_cache_wrapper"},
    {(void *)&layout.tuple_getter_type, "type(getter)"},
    {(void *)&layout.thread_local_type, "_thread._local"},
    {(void *)&layout.union_type, "types.UnionType"},
    {(void *)&layout.abstract_check, "_abc._abc_subclasscheck"},
};

static Py_ssize_t find_word(PyObject *instance, intptr_t word) {
  Py_ssize_t end = Py_TYPE(instance)->tp_basicsize - (Py_ssize_t)sizeof word;
  for (Py_ssize_t offset = sizeof(PyObject); offset <= end; offset += (Py_ssize_t)sizeof word)
    if ((intptr_t)*field_at(instance, offset) == word) return offset;
  return 0;
}

static int run_probes(PyObject *scope) {
  for (size_t i = 0; i < COUNT_OF(hidden); i++) {
    PyObject *object = PyRun_String(hidden[i].expression, Py_eval_input, scope, scope);
    if (!object) return -1;
    memcpy(hidden[i].object, (void *)&object, sizeof(PyObject *));
  }
  for (size_t i = 0; i < COUNT_OF(probes); i++) {
    PyObject *pair = PyRun_String(probes[i].expression, Py_eval_input, scope, scope);
    if (!pair) return -1;
    PyObject *content = PyTuple_GET_ITEM(pair, 1);
    intptr_t word = probes[i].is_raw ? PyLong_AsSsize_t(content) : (intptr_t)content;
    *probes[i].offset = find_word(PyTuple_GET_ITEM(pair, 0), word);
    Py_DECREF(pair);
    if (!*probes[i].offset) {
      PyErr_Format(PyExc_ImportError, "this Python lays out `%s` in an unknown way",
                   probes[i].expression);
      return -1;
    }
  }
  return 0;
}

int layout_initialize(void) {
#if PY_MINOR_VERSION >= 14
  layout.function_annotate = offsetof(PyFunctionObject, func_annotate);
#endif
  PyObject *scope =
      Py_BuildValue("{sOss}", "__builtins__", PyEval_GetBuiltins(), "__name__", "stator");
  if (!scope) return -1;
  PyObject *done = PyRun_String(PRELUDE, Py_file_input, scope, scope);
  int result = done ? run_probes(scope) : -1;
  Py_XDECREF(done);
  Py_DECREF(scope);
  return result;
}
