/* The state of PyTorch, on this thread, that changes what an operator does. Nothing here raises. */
#ifndef STATOR_CAPTURE_TORCH_AMBIENT_H
#define STATOR_CAPTURE_TORCH_AMBIENT_H

#include <Python.h>
#include <stdbool.h>

enum { AMBIENT_CAPACITY = 24 };

/* Each value is a bool, a small int or a dtype: an object that is never freed and has no equal. */
typedef struct Ambient {
  bool is_wide; /* holds all that a TORCH_SETTER can change */
  int count;
  PyObject *values[AMBIENT_CAPACITY];
} Ambient;

int ambient_initialize(void);
void ambient_read(Ambient *ambient, bool is_wide);
bool ambient_holds(const Ambient *ambient);
PyObject *ambient_describe(const Ambient *ambient);      /* a str: what differs; may raise */
PyObject *ambient_default_dtype(const Ambient *ambient); /* borrowed */

bool ambient_grad_enabled(void);
bool ambient_hooks_saved_tensors(void);
bool ambient_autocasts(void); /* on the CPU */

/* These return the old setting, and leave a pending exception as it is. */
bool ambient_set_grad(bool enabled);
bool ambient_set_autocast(bool enabled);
bool ambient_set_autocast_cache(bool enabled);

#endif
