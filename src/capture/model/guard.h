/* What a recording relies on: the type, the value and the identity of an object, and its fields. */
#ifndef STATOR_CAPTURE_MODEL_GUARD_H
#define STATOR_CAPTURE_MODEL_GUARD_H

#include "capture/trace/recorder.h"

PyTypeObject *guard_type(Machine *machine, Slot slot);
/* The object is one that `is_constant` accepts. */
void guard_value(Machine *machine, Slot slot);
/* Whether the two are one object. */
bool guard_same(Machine *machine, Slot a, Slot b);
bool guard_subtype(Machine *machine, PyTypeObject *type, PyTypeObject *base);

/* A field is an object pointer at a fixed offset, in an object whose type is guarded. A load is
 * borrowed, and NULL without an exception if the field is empty. */
Slot field_load(Machine *machine, Slot owner, Py_ssize_t offset);
/* The same for a cell, whose guards then speak of the variable by its name. */
Slot cell_load(Machine *machine, Slot cell, PyObject *name);
int field_store(Machine *machine, Slot owner, Py_ssize_t offset, Slot value);
/* Notes the provenance of a field of a late object, or of any state that `key` stands for. */
void field_note(Machine *machine, Slot owner, intptr_t key, Ref ref);
bool field_recall(Machine *machine, Slot owner, intptr_t key, Ref *ref);

#endif
