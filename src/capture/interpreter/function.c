#include "capture/interpreter/function.h"

#include <stddef.h>
#include <structmember.h>

#include "capture/cpython/internals.h"
#include "capture/cpython/names.h"
#include "capture/interpreter/interpreter.h"
#include "capture/trace/replay.h"

enum { STACK_SLOTS = 16 };

bool function_forces_eager;
static Function *first_function;

/* Whether `torch.compiler.set_stance` says so. Its module is slow to import, so it is only looked
 * for, and a stance is read once, when it is new. */
static bool pytorch_forces_eager(void) {
  static PyObject *known_stance;
  static bool forces_eager;
  PyObject *module =
      PyDict_GetItemWithError(PyImport_GetModuleDict(), interned_names.name_of_stance_module);
  if (!module || !PyModule_Check(module)) return false;
  PyObject *stance = PyDict_GetItemWithError(PyModule_GetDict(module), NAME(_stance));
  if (stance && stance != known_stance) {
    PyObject *word = PyObject_GetAttrString(stance, "stance");
    forces_eager =
        word && PyUnicode_Check(word) && PyUnicode_CompareWithASCIIString(word, "force_eager") == 0;
    Py_XDECREF(word);
    PyErr_Clear();
    Py_XSETREF(known_stance, Py_NewRef(stance));
  }
  return forces_eager;
}

static inline PyObject *run_on_machine(Function *self, PyObject *(*run)(Machine *),
                                       PyObject *const *arguments, size_t flagged_count,
                                       PyObject *names) {
  if (names && PyTuple_GET_SIZE(names) == 0) names = NULL;
  Py_ssize_t count = PyVectorcall_NARGS(flagged_count) + (names ? PyTuple_GET_SIZE(names) : 0);
  Py_ssize_t slot_count = FRAME_LOCALS + count + 1;
  Slot small[STACK_SLOTS];
  Slot *slots = slot_count <= STACK_SLOTS ? small : PyMem_Malloc((size_t)slot_count * sizeof(Slot));
  if (!slots) return PyErr_NoMemory();
  slots[FRAME_FUNCTION] = slot_constant(Py_NewRef(self->target));
  slots[FRAME_INSTANCE] = NO_SLOT;
  for (Py_ssize_t i = 0; i < count; i++)
    slots[FRAME_LOCALS + i] = slot_constant(Py_NewRef(arguments[i]));
  slots[slot_count - 1] = slot_constant(Py_XNewRef(names));
  Frame root = {.code = &root_code, .slot_count = (int)slot_count, .slots = slots};
  Machine machine = {.top = &root,
                     .depth = 1,
                     .nested_depth = NOT_NESTED,
                     .cache = &self->cache,
                     .session = self->session};
  Py_INCREF(self);
  PyObject *result = run(&machine);
  frame_truncate(&root, 0);
  Py_DECREF(self);
  if (slots != small) PyMem_Free(slots);
  return result;
}

static PyObject *function_call(PyObject *object, PyObject *const *arguments, size_t flagged_count,
                               PyObject *names) {
  Function *self = (Function *)object;
  if (!self->target)
    return PyErr_Format(PyExc_ReferenceError, "this compiled function is being collected");
  if (function_forces_eager || pytorch_forces_eager() || !PYTHON_IS_SUPPORTED) {
    call_counts.eager++;
    return PyObject_Vectorcall(self->target, arguments, flagged_count, names);
  }
  return run_on_machine(self, driver_run, arguments, flagged_count, names);
}

static PyObject *diagnose_entry(Machine *machine) {
  const Site *site = site_find(machine->cache, cache_key(machine));
  if (!site || !site->segments.count) return PyUnicode_FromString("nothing has been recorded");
  Segment *segment = site->segments.items[0];
  segment->references++;
  PyObject *reason = segment_diagnose(segment, machine);
  segment_release(segment);
  return reason;
}

static PyObject *function_check(PyObject *object, PyObject *const *arguments, Py_ssize_t count) {
  Function *self = (Function *)object;
  return self->target
             ? run_on_machine(self, diagnose_entry, arguments, (size_t)count, NULL)
             : PyErr_Format(PyExc_ReferenceError, "this compiled function is being collected");
}

static PyObject *function_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
  static char *names[] = {"target", "session", NULL};
  PyObject *target, *session;
  if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "OO:Function", names, &target, &session))
    return NULL;
  Function *self = (Function *)type->tp_alloc(type, 0);
  if (!self) return NULL;
  self->vectorcall = function_call;
  self->target = Py_NewRef(target);
  self->session = Py_NewRef(session);
  self->next = first_function;
  if (first_function) first_function->previous = self;
  first_function = self;
  return (PyObject *)self;
}

static int function_traverse(PyObject *object, visitproc visit, void *arg) {
  Function *self = (Function *)object;
  Py_VISIT(self->target);
  Py_VISIT(self->session);
  Py_VISIT(self->dict);
  return cache_traverse(&self->cache, visit, arg);
}

static int function_clear(PyObject *object) {
  Function *self = (Function *)object;
  Py_CLEAR(self->target);
  Py_CLEAR(self->session);
  Py_CLEAR(self->dict);
  cache_clear(&self->cache);
  return 0;
}

static void function_destroy(PyObject *object) {
  Function *self = (Function *)object;
  PyObject_GC_UnTrack(object);
  *(self->previous ? &self->previous->next : &first_function) = self->next;
  if (self->next) self->next->previous = self->previous;
  if (self->weak_references) PyObject_ClearWeakRefs(object);
  function_clear(object);
  Py_TYPE(object)->tp_free(object);
}

void function_reset_all(void) {
  /* Clearing one may run code that drops others. */
  Function *function = (Function *)Py_XNewRef((PyObject *)first_function);
  while (function) {
    cache_clear(&function->cache);
    Py_SETREF(function, (Function *)Py_XNewRef((PyObject *)function->next));
  }
}

/* It binds as its target would. */
static PyObject *function_bind(PyObject *object, PyObject *instance, PyObject *owner) {
  (void)owner;
  PyObject *target = ((Function *)object)->target;
  bool binds = target && function_type_binds(Py_TYPE(target));
  return binds && instance && instance != Py_None ? PyMethod_New(object, instance)
                                                  : Py_NewRef(object);
}

static PyObject *call_copying(const char *name, PyObject *self, PyObject *argument) {
  PyObject *function = names_resolve("stator._copying", name);
  PyObject *result = function ? PyObject_CallFunctionObjArgs(function, self, argument, NULL) : NULL;
  Py_XDECREF(function);
  return result;
}

static PyObject *function_reduce(PyObject *self, PyObject *unused) {
  return call_copying("__reduce__", self, unused);
}
static PyObject *function_deep_copy(PyObject *self, PyObject *memo) {
  return call_copying("__deepcopy__", self, memo);
}

static PyObject *function_repr(PyObject *object) {
  PyObject *target = ((Function *)object)->target;
  return PyUnicode_FromFormat("<compiled %R>", target ? target : Py_None);
}

static PyMethodDef function_methods[] = {
    {"_stator_check", (PyCFunction)(void (*)(void))function_check, METH_FASTCALL, NULL},
    {"__reduce__", function_reduce, METH_NOARGS, NULL},
    {"__deepcopy__", function_deep_copy, METH_O, NULL},
    {0},
};

static PyMemberDef function_members[] = {
    {"_stator_target", T_OBJECT_EX, offsetof(Function, target), READONLY, NULL},
    {"_stator_session", T_OBJECT_EX, offsetof(Function, session), READONLY, NULL},
    {0},
};

static PyGetSetDef function_getters[] = {
    {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict, NULL, NULL},
    {0},
};

PyTypeObject function_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "stator._C.Function",
    .tp_basicsize = sizeof(Function),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_new = function_new,
    .tp_dealloc = function_destroy,
    .tp_traverse = function_traverse,
    .tp_clear = function_clear,
    .tp_call = PyVectorcall_Call,
    .tp_vectorcall_offset = offsetof(Function, vectorcall),
    .tp_dictoffset = offsetof(Function, dict),
    .tp_weaklistoffset = offsetof(Function, weak_references),
    .tp_descr_get = function_bind,
    .tp_repr = function_repr,
    .tp_methods = function_methods,
    .tp_members = function_members,
    .tp_getset = function_getters,
};
