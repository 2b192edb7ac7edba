/* `stator._C.Function`: a callable with the traces of its target. */
#ifndef STATOR_CAPTURE_INTERPRETER_FUNCTION_H
#define STATOR_CAPTURE_INTERPRETER_FUNCTION_H

#include "capture/trace/cache.h"

typedef struct Function {
  PyObject ob_base;
  vectorcallfunc vectorcall;
  PyObject *target, *session, *dict, *weak_references;
  struct Function *previous, *next; /* among all that exist, for `reset` */
  Cache cache;
} Function;

extern PyTypeObject function_type;
extern bool function_forces_eager;

/* Whether a target of this type is bound to the instance on which it is found. */
static inline bool function_type_binds(const PyTypeObject *type) {
  return type->tp_descr_get && type != &PyMethod_Type &&
         type->tp_descr_get != PyStaticMethod_Type.tp_descr_get;
}

void function_reset_all(void);

#endif
