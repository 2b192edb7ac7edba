/* Attributes, descriptors and classes. */
#ifndef STATOR_CAPTURE_MODEL_ATTRIBUTE_H
#define STATOR_CAPTURE_MODEL_ATTRIBUTE_H

#include "capture/model/call.h"

/* The attribute as the class or one of its bases stores it: borrowed, and empty if there is none.
 */
Slot type_lookup(Machine *machine, PyTypeObject *type, PyObject *name);
bool type_has_dynamic_attributes(Machine *machine, Slot value);

Slot attribute_load(Machine *machine, Slot owner, PyObject *name);
/* 1 with the value, 0 if there is no such attribute, or -1. */
int attribute_find(Machine *machine, Slot owner, PyObject *name, Slot *value);
/* The getter, if reading this attribute is nothing but a call of it on the owner: borrowed. */
Slot attribute_getter(Machine *machine, Slot owner, PyObject *name);
/* An empty value deletes. */
int attribute_store(Machine *machine, Slot owner, PyObject *name, Slot value);
/* The `__dict__` of an object that has one: borrowed. */
Slot instance_dict(Machine *machine, Slot owner);
/* Gives a register to the object that C code put in a field of a new one: borrowed. */
Slot field_adopt(Machine *machine, Slot owner, Py_ssize_t offset);

bool descriptor_is_data(Machine *machine, Slot descriptor);
/* What reading the descriptor gives. The instance is empty if it is read on the class. */
Slot descriptor_bind(Machine *machine, Slot descriptor, Slot instance, PyTypeObject *type);
int descriptor_store(Machine *machine, Slot descriptor, Slot instance, Slot value);
Slot method_create(Machine *machine, Slot function, Slot self);
/* The descriptor and the `self` of a bound C method, both borrowed; empty if they are not known. */
Slot builtin_method_split(Machine *machine, Slot method, Slot *self);

int is_instance(Machine *machine, Slot subject, Slot class);
bool is_exception_allocator(PyObject *callable);

Slot model_generic_load(Machine *machine, const Call *call);
Slot model_allocate(Machine *machine, const Call *call);
Slot model_exception_init(Machine *machine, const Call *call);

#endif
