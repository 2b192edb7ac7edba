/* Frames and generators, through CPython's internal headers. */
#define Py_BUILD_CORE_MODULE 1
#include "capture/cpython/internals.h"

#include <frameobject.h>

#if PYTHON_IS_SUPPORTED
#include <internal/pycore_frame.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_genobject.h>
#include <internal/pycore_interpframe.h>
#endif
#endif

PyObject *type_own_dict(PyTypeObject *type) {
#if PY_MINOR_VERSION >= 12
  PyObject *dict = PyType_GetDict(type);
  Py_XDECREF(dict);
  return dict;
#else
  return type->tp_dict;
#endif
}

bool type_has_instance_dict(PyTypeObject *type) {
  return type->tp_dictoffset != 0 || (type->tp_flags & Py_TPFLAGS_MANAGED_DICT);
}

PyObject *instance_own_dict(PyObject *object) {
  PyObject *dict = PyObject_GenericGetDict(object, NULL);
  if (!dict) PyErr_Clear();
  Py_XDECREF(dict);
  return dict;
}

bool instance_has_own(PyObject *object, PyObject *name) {
  PyObject **dict = _PyObject_GetDictPtr(object);
  return dict && *dict && (!name || PyDict_GetItem(*dict, name));
}

bool thread_is_traced(PyThreadState *thread) { return thread->c_tracefunc != NULL; }

#if PYTHON_IS_SUPPORTED

static _PyInterpreterFrame **current_frame(void) {
#if PY_MINOR_VERSION >= 13
  return &PyThreadState_Get()->current_frame;
#else
  return &PyThreadState_Get()->cframe->current_frame;
#endif
}

static PyCodeObject *code_of(_PyInterpreterFrame *frame) {
#if PY_MINOR_VERSION >= 13
  return _PyFrame_GetCode(frame);
#else
  return frame->f_code;
#endif
}

static void set_position(_PyInterpreterFrame *frame, int offset) {
#if PY_MINOR_VERSION >= 13
  frame->instr_ptr = _PyCode_CODE(code_of(frame)) + offset;
#else
  frame->prev_instr = _PyCode_CODE(code_of(frame)) + offset;
#endif
}

static int slot_count(const _PyInterpreterFrame *frame) {
#if PY_MINOR_VERSION >= 14
  return (int)(frame->stackpointer - frame->localsplus);
#else
  return frame->stacktop;
#endif
}

static void set_slot_count(_PyInterpreterFrame *frame, int count) {
#if PY_MINOR_VERSION >= 14
  frame->stackpointer = frame->localsplus + count;
#else
  frame->stacktop = count;
#endif
}

static void put_slot(_PyInterpreterFrame *frame, int index, PyObject *object) {
#if PY_MINOR_VERSION >= 14
  frame->localsplus[index] = object ? PyStackRef_FromPyObjectNew(object) : PyStackRef_NULL;
#else
  frame->localsplus[index] = Py_XNewRef(object);
#endif
}

static PyObject *take_slot(_PyInterpreterFrame *frame, int index) {
#if PY_MINOR_VERSION >= 14
  _PyStackRef slot = frame->localsplus[index];
  PyObject *object = PyStackRef_IsNull(slot) ? NULL : PyStackRef_AsPyObjectSteal(slot);
#else
  PyObject *object = frame->localsplus[index];
#endif
  put_slot(frame, index, NULL);
  return object;
}

PyFrameObject *stand_in_create(PyCodeObject *code, PyObject *globals) {
  PyFrameObject *stand_in = PyFrame_New(PyThreadState_Get(), code, globals, NULL);
  if (!stand_in) return NULL;
  /* It is given the globals as its locals by default, and `locals()` would write to them. */
  Py_CLEAR(stand_in->f_frame->f_locals);
  set_slot_count(stand_in->f_frame, 0);
  return stand_in;
}

void stand_in_move(PyFrameObject *stand_in, int offset) { set_position(stand_in->f_frame, offset); }

void stand_in_link(PyFrameObject *stand_in) {
  _PyInterpreterFrame **current = current_frame();
  stand_in->f_frame->frame_obj = (PyFrameObject *)Py_NewRef(stand_in);
  stand_in->f_frame->previous = *current;
  *current = stand_in->f_frame;
}

void stand_in_unlink(PyFrameObject *stand_in) {
  /* One that somebody has kept must still know its caller. */
  if (Py_REFCNT(stand_in) > 2 && !stand_in->f_back) {
    PyObject *exception = exception_take();
    stand_in->f_back = PyFrame_GetBack(stand_in);
    exception_restore(exception);
  }
  *current_frame() = stand_in->f_frame->previous;
  stand_in->f_frame->previous = NULL;
  Py_CLEAR(stand_in->f_frame->frame_obj);
}

void stand_in_set_locals(PyFrameObject *stand_in, PyObject *const *locals, size_t stride) {
  _PyInterpreterFrame *frame = stand_in->f_frame;
  int held = slot_count(frame);
  set_slot_count(frame, 0);
  for (int i = 0; i < held; i++) Py_XDECREF(take_slot(frame, i));
  if (!locals) return;
  int count = code_of(frame)->co_nlocalsplus;
  for (int i = 0; i < count; i++) put_slot(frame, i, locals[(size_t)i * stride]);
  set_slot_count(frame, count);
}

static _PyInterpreterFrame *frame_of(PyObject *generator) {
#if PY_MINOR_VERSION >= 14
  return &((PyGenObject *)generator)->gi_iframe;
#else
  return (_PyInterpreterFrame *)((PyGenObject *)generator)->gi_iframe;
#endif
}

PyObject *generator_create(PyCodeObject *code, PyFunctionObject *function) {
  PyFrameObject *frame = stand_in_create(code, function->func_globals);
  if (!frame) return NULL;
  set_slot_count(frame->f_frame, code->co_nlocalsplus);
  PyObject *generator = PyGen_NewWithQualName(frame, function->func_name, function->func_qualname);
  if (generator) generator_park(generator, GENERATOR_FINISHED, 0, NULL, 0);
  return generator;
}

void generator_park(PyObject *generator, GeneratorState state, int offset, PyObject *const *slots,
                    int count) {
  static const int8_t states[] = {
    [GENERATOR_CREATED] = FRAME_CREATED,
    [GENERATOR_SUSPENDED] = FRAME_SUSPENDED,
#if PY_MINOR_VERSION >= 13
    [GENERATOR_DELEGATING] = FRAME_SUSPENDED_YIELD_FROM,
#else
    [GENERATOR_DELEGATING] = FRAME_SUSPENDED,
#endif
    [GENERATOR_FINISHED] = FRAME_COMPLETED,
  };
  _PyInterpreterFrame *frame = frame_of(generator);
  for (int i = 0; i < count; i++) put_slot(frame, i, slots[i]);
  set_slot_count(frame, count);
  /* From 3.13 on a suspended frame points at its next instruction rather than its last. */
  set_position(frame, offset + (PY_MINOR_VERSION >= 13));
  ((PyGenObject *)generator)->gi_frame_state = states[state];
}

void generator_enter(PyObject *generator, PyObject **slots, size_t stride) {
  PyGenObject *self = (PyGenObject *)generator;
  _PyInterpreterFrame *frame = frame_of(generator);
  for (int i = 0; i < slot_count(frame); i++) slots[(size_t)i * stride] = take_slot(frame, i);
  set_slot_count(frame, 0);
  self->gi_frame_state = FRAME_EXECUTING;
  PyThreadState *thread = PyThreadState_Get();
  self->gi_exc_state.previous_item = thread->exc_info;
  thread->exc_info = &self->gi_exc_state;
}

void generator_leave(PyObject *generator) {
  PyGenObject *self = (PyGenObject *)generator;
  PyThreadState_Get()->exc_info = self->gi_exc_state.previous_item;
  self->gi_exc_state.previous_item = NULL;
}

#endif
