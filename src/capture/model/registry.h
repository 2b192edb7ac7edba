/* Which callables have a model. Each topic lists its own, by dotted name. */
#ifndef STATOR_CAPTURE_MODEL_REGISTRY_H
#define STATOR_CAPTURE_MODEL_REGISTRY_H

#include "capture/model/call.h"

enum { ANY_COUNT = INT8_MAX };

/* It is called only while recording, with its callable guarded. For a method the type of `self`,
 * the first argument, is guarded and right. */
typedef Slot (*ModelFunction)(Machine *machine, const Call *call);

typedef struct Model {
  const char *paths; /* separated by spaces: `module:attribute.path`, or a path in `builtins` */
  ModelFunction function;
  int8_t minimum, maximum; /* of positional arguments */
  const char *keywords;    /* those that it takes, separated by spaces; "*" for any; or NULL */
  int detail;
} Model;

/* Each list ends with an empty row. */
extern const Model attribute_models[], builtin_models[], class_models[], compiler_models[],
    deque_models[], dict_models[], exception_models[], fold_models[], iterator_models[],
    operator_models[], sequence_models[], set_models[], standard_models[], update_models[];

int registry_initialize(PyObject *extension);
const Model *registry_find(PyObject *callable);
/* Calls the model, or makes a residual call if the arguments do not suit it. */
Slot registry_apply(Machine *machine, const Model *model, const Call *call);

/* Calls a Python function whose code is guarded: some in the standard library and in PyTorch are
 * better left to CPython, or answered, than interpreted. */
Slot library_call(Machine *machine, const Call *call);

/* The same for a machine that seeks control flow. */
Slot library_seek_control(Machine *machine, const Call *call);

/* Calls the function of this name in `stator._substitutes` instead. */
Slot library_substitute(Machine *machine, const Call *call, const char *name);

int standard_initialize(void);

#endif
