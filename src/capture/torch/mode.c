/* The dispatch mode that records a call which the binder does not know. It is on PyTorch's stack
 * only during that call, and must leave the call's result as it would be without it. */
#include "capture/torch/recording.h"

#include "capture/torch/library.h"

typedef struct Mode {
  PyObject_HEAD
  Tape *tape;     /* NULL between calls */
  bool autocasts; /* at this depth of composites */
} Mode;

static PyTypeObject *mode_type;

static bool push(Mode *mode) {
  return succeeded(PyObject_CallOneArg(library.push_dispatch_mode, (PyObject *)mode));
}

static void pop(void) {
  PyObject *held = exception_take();
  drop_result(PyObject_CallOneArg(library.pop_dispatch_mode, Py_None));
  exception_restore(held);
}

/* PyTorch excludes every key above Python's while a mode runs an operator. The operators inside
 * that one would then ignore conjugate bits, go untracked as views, and escape autocast. */
typedef struct Readmitted {
  int count;
  PyObject *keys[4];
} Readmitted;

static void set_excluded(PyObject *key, PyObject *is_excluded) {
  drop_result(PyObject_CallFunctionObjArgs(library.set_key_excluded, key, is_excluded, NULL));
}

static void readmit(Readmitted *readmitted, PyObject *key) {
  if (!is_true_result(PyObject_CallOneArg(library.is_key_excluded, key))) return;
  set_excluded(key, Py_False);
  readmitted->keys[readmitted->count++] = key;
}

static Readmitted readmit_keys(const Mode *mode, const Overload *overload) {
  const Kernels *kernels = overload_kernels(overload);
  Readmitted readmitted = {0};
  if (kernels->opening_key || overload->op == OP_HOST) {
    readmit(&readmitted, library.conjugate_key);
    readmit(&readmitted, library.negative_key);
  }
  if (kernels->opening_key && !kernels->tracks_views) readmit(&readmitted, library.view_key);
  if (kernels->opening_key && mode->autocasts) readmit(&readmitted, library.autocast_key);
  return readmitted;
}

static void exclude_again(const Readmitted *readmitted) {
  PyObject *held = exception_take();
  for (int i = 0; i < readmitted->count; i++) set_excluded(readmitted->keys[i], Py_True);
  exception_restore(held);
}

/* Runs the kernel that only calls other operators, and records those. */
static PyObject *run_opened(Mode *mode, const Overload *overload, PyObject *arguments,
                            PyObject *keywords) {
  PyObject *kernel = names_find(overload->object, "_op_dk");
  PyObject *bound = kernel ? PyMethod_New(kernel, overload->kernels->opening_key) : NULL;
  PyObject *result = NULL;
  if (bound && push(mode)) {
    result = PyObject_Call(bound, arguments, keywords);
    pop();
  }
  Py_XDECREF(kernel);
  Py_XDECREF(bound);
  return result;
}

static PyObject *run_operator(Mode *mode, const Overload *overload, PyObject *arguments,
                              PyObject *keywords) {
  Tape *tape = mode->tape;
  Invocation invocation;
  if (tape->outcome == TAPE_RECORDED &&
      !binder_bind_dispatched(overload, arguments, keywords, &invocation)) {
    tape_spoil(tape, TAPE_RESIDUAL, "its arguments do not fit its schema");
  }
  if (tape->outcome != TAPE_RECORDED) return PyObject_Call(overload->function, arguments, keywords);
  /* Composites come here only where autograd, which would have opened them, is off. */
  if (overload->kernels->opening_key && !overload->is_residual &&
      (overload->op == OP_HOST || tape->autocasts || invocation_is_training(&invocation))) {
    return run_opened(mode, overload, arguments, keywords);
  }
  PyObject *result = PyObject_Call(overload->function, arguments, keywords);
  if (result) operation_record(tape, &invocation, result);
  return result;
}

/* (operator, types, arguments, keywords) */
static PyObject *dispatch(PyObject *self, PyObject *const *given, Py_ssize_t count) {
  Mode *mode = (Mode *)self;
  if (!mode->tape || count < 3 || !PyTuple_Check(given[2])) {
    return PyErr_Format(PyExc_TypeError, "only PyTorch may call Stator's dispatch mode");
  }
  const Overload *overload = overload_of(given[0]);
  if (!overload) return NULL;
  bool autocasted = mode->autocasts;
  mode->autocasts &= !overload_kernels(overload)->has_autocast;
  Readmitted readmitted = readmit_keys(mode, overload);
  PyObject *keywords = count > 3 && PyDict_Check(given[3]) ? given[3] : NULL;
  PyObject *result = run_operator(mode, overload, given[2], keywords);
  exclude_again(&readmitted);
  mode->autocasts = autocasted;
  if (!result) {
    PyObject *held = exception_take();
    tape_spoil(mode->tape, TAPE_RESIDUAL, "it recovers from an error in an operator");
    exception_restore(held);
  }
  return result;
}

int mode_initialize(void) {
  static PyMethodDef methods[] = {
      {"__torch_dispatch__", (PyCFunction)(void (*)(void))dispatch, METH_FASTCALL, NULL},
      {0},
  };
  static PyType_Slot slots[] = {{Py_tp_methods, methods}, {0}};
  static PyType_Spec spec = {"stator._C.RecordingMode", sizeof(Mode), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  mode_type = (PyTypeObject *)PyType_FromSpec(&spec);
  return mode_type ? 0 : -1;
}

PyObject *mode_run(Tape *tape, const TapeCall *call) {
  if (!tape->mode) tape->mode = PyType_GenericAlloc(mode_type, 0);
  Mode *mode = (Mode *)tape->mode;
  if (!mode || !push(mode)) {
    tape_out_of_memory(tape);
    return tape_run_plainly(call);
  }
  mode->tape = tape;
  mode->autocasts = tape->autocasts;
  /* A cached cast of a weight would be a tensor of unknown origin. */
  bool cached = tape->autocasts && ambient_set_autocast_cache(false);
  PyObject *result = tape_run_plainly(call);
  if (cached) ambient_set_autocast_cache(true);
  pop();
  mode->tape = NULL;
  return result;
}
