/* Lists, tuples, slices, dicts and sets, with provenance for each item. These work on what the
 * object stores, whatever a subclass overrides, and its type must be guarded already. A table is a
 * dict or a set. */
#ifndef STATOR_CAPTURE_MODEL_CONTAINERS_H
#define STATOR_CAPTURE_MODEL_CONTAINERS_H

#include "capture/model/call.h"

Slot tuple_create(Machine *machine, const Slot *items, Py_ssize_t count);
Slot list_create(Machine *machine, const Slot *items, Py_ssize_t count);
/* Notes what a sequence holds that was just built. */
void sequence_note(Machine *machine, Slot sequence, const Slot *items, Py_ssize_t count);
Py_ssize_t sequence_length(Machine *machine, Slot sequence);
/* The length as a value, which is guarded only once it is relied on. */
Slot sequence_measure(Machine *machine, Slot sequence);
bool sequence_truth(Machine *machine, Slot sequence);
/* Borrowed. The index is in range, and may count from the end. */
Slot sequence_item(Machine *machine, Slot sequence, Py_ssize_t index);
int sequence_gather(Machine *machine, Slot sequence, Slots *items);
int list_append(Machine *machine, Slot list, Slot item);
int list_extend(Machine *machine, Slot list, Slot iterable);
/* Puts the items in place of those from `start` to `stop`, which are in range. */
int list_replace(Machine *machine, Slot list, Py_ssize_t start, Py_ssize_t stop, const Slot *items,
                 Py_ssize_t count);

Slot slice_create(Machine *machine, const Slot *parts, int count);
void slice_parts(Machine *machine, Slot slice, Slot parts[3]); /* borrowed */
Slot string_concatenate(Machine *machine, const Slot *parts, int count);

Slot table_create(Machine *machine, PyTypeObject *type);
/* Notes what a table holds that was just built: one entry, or nothing but constants. */
void table_note(Machine *machine, Slot table, Slot key, Slot value);
void table_note_constants(Machine *machine, Slot table);
Py_ssize_t table_length(Machine *machine, Slot table);
bool table_truth(Machine *machine, Slot table);
int table_keys(Machine *machine, Slot table, Slots *keys);
int table_contains(Machine *machine, Slot table, Slot key);
/* Borrowed; empty without an exception if the key is absent. */
Slot dict_find(Machine *machine, Slot dict, Slot key);
/* The entry of `sys.modules`: borrowed, and empty if there is none. */
Slot module_find(Machine *machine, PyObject *name);
int table_store(Machine *machine, Slot table, Slot key, Slot value); /* a set takes no value */
int table_delete(Machine *machine, Slot table, Slot key);            /* whether it was there */
/* Makes a call that changes the order of a table's keys and nothing else. */
Slot table_reorder(Machine *machine, Slot table, const Call *call);

typedef enum Merge {
  MERGE_STORE,
  MERGE_KEYWORDS, /* a key that is there already is an error */
  MERGE_ASSIGN,   /* through `__setitem__`, which a subclass may override */
} Merge;

int dict_merge(Machine *machine, Slot dict, Slot mapping, Merge merge);
int set_update(Machine *machine, Slot set, Slot iterable);
/* Appends the values to `arguments`, and gives a new tuple of the names, or NULL for none. */
int keywords_unpack(Machine *machine, Slot dict, Slots *arguments, PyObject **names);

static inline bool is_dict_view(PyObject *object) {
  return PyDictKeys_Check(object) || PyDictValues_Check(object) || PyDictItems_Check(object);
}
Slot view_dict(Machine *machine, Slot view); /* borrowed, with its type guarded */
/* A `mappingproxy` over a mapping. */
Slot proxy_create(Machine *machine, Slot mapping);

#endif
