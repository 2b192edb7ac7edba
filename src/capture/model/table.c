/* The provenance of the entries of dicts and sets. What the segment wrote is kept by key, over
 * guarded reads of what was there before. A key is a constant, an object that equals only itself,
 * a tuple of those, or, in a table from before, a variable. */
#include "capture/cpython/internals.h"
#include "capture/model/attribute.h"
#include "capture/model/containers.h"
#include "capture/model/pure.h"

enum {
  /* Up to this size a table's keys are saved before its first write, so that it can still be
     listed. */
  MAX_SAVED_KEYS = 512,
  MAX_KEY_DEPTH = 16,
  REF_BITS = 32,
};

static PyObject *native_table(PyObject *const *operands, Py_ssize_t count, intptr_t number) {
  (void)count, (void)number;
  return operands[0] == (PyObject *)&PyDict_Type ? PyDict_New() : PyObject_CallNoArgs(operands[0]);
}

Slot table_create(Machine *machine, PyTypeObject *type) {
  return record_build(machine, native_table, &(Slot){(PyObject *)type, 0}, 1, 0);
}

static bool equals_only_itself(Machine *machine, PyTypeObject *type) {
  if (bridge_is_plain_type(type)) return true;
  type_lookup(machine, type, NAME(__hash__));
  type_lookup(machine, type, NAME(__eq__));
  return type->tp_hash == PyBaseObject_Type.tp_hash &&
         type->tp_richcompare == PyBaseObject_Type.tp_richcompare;
}

/* Guards what decides which entry the key names. A constant is left with no register. */
static void admit_key(Machine *machine, Slot *key, bool is_written, int budget) {
  if (slot_has_fact(machine, *key, FACT_ADDRESS)) return;
  PyTypeObject *type = Py_TYPE(key->object);
  if (is_constant(key->object) && value_pin(machine, *key)) {
    key->ref = 0;
  } else if (guard_type(machine, *key) == &PyTuple_Type && budget > 0) {
    bool is_fixed = true;
    for (Py_ssize_t i = 0; i < sequence_length(machine, *key); i++) {
      Slot part = sequence_item(machine, *key, i);
      admit_key(machine, &part, is_written, budget - 1);
      is_fixed &= part.ref == 0;
    }
    if (is_fixed) key->ref = 0;
  } else if (equals_only_itself(machine, type)) {
    key->ref = record_identity(machine, *key);
    if (machine->recording && is_written) fact_of(machine, key->ref)->flags |= FACT_UNIQUE;
  } else {
    recorder_stop(machine, STOP_OBJECT, "a %s is used as a key", type->tp_name);
  }
}

static Ref open_table(Machine *machine, Slot table) {
  Ref ref = record_identity(machine, table);
  if (ref && (fact_of(machine, ref)->flags & FACT_LOOSE))
    recorder_stop(machine, STOP_QUIET, "a table is read after a write under a changing key");
  return machine->recording ? ref : 0;
}

static bool is_variable_key(Machine *machine, Ref table, Slot key) {
  return !ref_is_late(machine, table) && value_is_variable(machine, key);
}

/* A weak reference is equal to another to the same object. */
static bool is_plain_reference(Machine *machine, Ref table, Slot key) {
  if (!PyWeakref_CheckRefExact(key.object) || ref_is_late(machine, table) ||
      slot_is_late(machine, key))
    return false;
  guard_type(machine, key);
  Slot target = record_query(machine, native_call, &key, 1, 0);
  bool is_plain = target.object && equals_only_itself(machine, guard_type(machine, target));
  slot_drop(target);
  return is_plain;
}

static Ref open_for_key(Machine *machine, Slot table, Slot *key) {
  Ref ref = open_table(machine, table);
  if (!ref) return 0;
  if (!fact_of(machine, ref)->entries &&
      (is_variable_key(machine, ref, *key) || is_plain_reference(machine, ref, *key))) {
    guard_type(machine, *key);
  } else {
    admit_key(machine, key, false, MAX_KEY_DEPTH);
  }
  return machine->recording ? ref : 0;
}

/* What the segment wrote under this key: two registers in an int, None if it deleted it, or NULL.
 */
static PyObject *find_written(Machine *machine, Ref table, PyObject *key) {
  PyObject *entries = fact_of(machine, table)->entries;
  return entries ? PyDict_GetItem(entries, key) : NULL;
}

/* Whether an entry that the segment did not write is settled without a guard. */
static bool is_settled(Machine *machine, Ref table, Slot key, bool is_present) {
  bool has_late_key = slot_is_late(machine, key);
  if (!ref_is_late(machine, table) && !has_late_key) return false;
  bool may_be_old = has_late_key && !ref_is_late(machine, table) &&
                    (PyTuple_Check(key.object) || PyLong_Check(key.object));
  if (is_present || may_be_old)
    recorder_stop(machine, STOP_OBJECT, "a table is searched for a new %s",
                  Py_TYPE(key.object)->tp_name);
  return true;
}

Slot dict_find(Machine *machine, Slot dict, Slot key) {
  Ref table = open_for_key(machine, dict, &key);
  Slot value = slot_constant(PyDict_GetItemWithError(dict.object, key.object));
  if (!table || (!value.object && PyErr_Occurred())) return value;
  PyObject *written = find_written(machine, table, key.object);
  if (written) {
    if (written != Py_None) value.ref = (Ref)PyLong_AsLongLong(written);
    return value;
  }
  if (is_settled(machine, table, key, value.object != NULL)) return value;
  Step step = {.kind = value.object ? STEP_DICT_ITEM : STEP_NO_DICT_ITEM, .a = table};
  if (key.ref || PyType_Check(key.object)) {
    step.b = record_operand(machine, key);
  } else {
    step.object = key.object;
  }
  Ref ref = record_step(machine, step, value.object);
  if (value.object) value.ref = ref;
  return value;
}

Slot module_find(Machine *machine, PyObject *name) {
  return dict_find(machine, slot_constant(PyImport_GetModuleDict()), slot_constant(name));
}

static PyObject *native_has_member(PyObject *const *operands, Py_ssize_t count, intptr_t number) {
  (void)count, (void)number;
  int found = PySet_Contains(operands[0], operands[1]);
  return found < 0 ? NULL : PyBool_FromLong(found);
}

static bool is_fixed_set(const Machine *machine, Slot table) {
  return PyFrozenSet_Check(table.object) && slot_is_constant(machine, table);
}

int table_contains(Machine *machine, Slot table, Slot key) {
  if (PyDict_Check(table.object))
    return dict_find(machine, table, key).object ? 1 : PyErr_Occurred() ? -1 : 0;
  Ref ref = open_for_key(machine, table, &key);
  int found = PySet_Contains(table.object, key.object);
  if (!ref || found < 0 || (is_fixed_set(machine, table) && !key.ref) ||
      find_written(machine, ref, key.object) || is_settled(machine, ref, key, found))
    return found;
  Slot answer = record_query(machine, native_has_member, (Slot[]){{table.object, ref}, key}, 2, 0);
  if (answer.object) guard_value(machine, answer);
  return slot_status(answer) < 0 ? -1 : found;
}

/* In the order of the builtin class, whatever a subclass overrides. */
static PyObject *native_keys(PyObject *const *operands, Py_ssize_t count, intptr_t number) {
  (void)count, (void)number;
  PyObject *table = operands[0];
  if (PyDict_Check(table) && !PyODict_Check(table)) {
    PyObject *keys = PyTuple_New(PyDict_GET_SIZE(table)), *key;
    for (Py_ssize_t position = 0, i = 0; keys && i < PyTuple_GET_SIZE(keys); i++)
      PyTuple_SET_ITEM(keys, i,
                       Py_NewRef(PyDict_Next(table, &position, &key, NULL) ? key : Py_None));
    return keys;
  }
  PyObject *iterator = (PyODict_Check(table) ? &PyODict_Type : &PySet_Type)->tp_iter(table);
  PyObject *keys = iterator ? PySequence_Tuple(iterator) : NULL;
  Py_XDECREF(iterator);
  return keys;
}

/* Guards the keys that a table had before the segment wrote to it, and so those that it has now. */
static void guard_original_keys(Machine *machine, Slot table, Ref ref) {
  PyObject *keys = fact_of(machine, ref)->state;
  if (!keys || !is_constant(keys)) {
    recorder_stop(machine, STOP_QUIET, "a table is listed after it was written");
    return;
  }
  Step step = {.kind = STEP_QUERY, .native = native_keys};
  guard_value(machine,
              (Slot){keys, record_listed(machine, step, &(Slot){table.object, ref}, 1, keys)});
}

/* The table's register if it is as it was before the segment; else 0, its keys being settled. */
static Ref open_whole(Machine *machine, Slot table) {
  Ref ref = is_fixed_set(machine, table) ? 0 : open_table(machine, table);
  if (!ref || ref_is_late(machine, ref)) return 0;
  if (!(fact_of(machine, ref)->flags & FACT_WRITTEN)) return ref;
  guard_original_keys(machine, table, ref);
  return 0;
}

Py_ssize_t table_length(Machine *machine, Slot table) {
  Py_ssize_t size = container_size(table.object);
  Ref ref = open_whole(machine, table);
  if (ref) record_step(machine, (Step){.kind = STEP_HAS_LENGTH, .a = ref, .number = size}, NULL);
  return size;
}

bool table_truth(Machine *machine, Slot table) {
  bool has_any = container_size(table.object) > 0;
  Ref ref = open_whole(machine, table);
  if (ref)
    record_step(machine, (Step){.kind = STEP_HAS_LENGTH, .a = ref, .number = has_any ? -1 : 0},
                NULL);
  return has_any;
}

int table_keys(Machine *machine, Slot table, Slots *keys) {
  if (container_size(table.object) == 0) return (int)table_length(machine, table);
  Ref unwritten = open_whole(machine, table);
  Slot listed = unwritten
                    ? record_query(machine, native_keys, &(Slot){table.object, unwritten}, 1, 0)
                    : slot_constant(native_keys(&table.object, 1, 0));
  if (!listed.object) return -1;
  if (is_constant(listed.object)) guard_value(machine, listed);
  uint32_t first = keys->count;
  int status = sequence_gather(machine, listed, keys);
  slot_drop(listed);
  Ref ref = unwritten || is_fixed_set(machine, table) ? 0 : record_identity(machine, table);
  for (uint32_t i = first; ref && machine->recording && i < keys->count; i++) {
    PyObject *written = find_written(machine, ref, keys->items[i].object);
    if (written) keys->items[i].ref = (Ref)(PyLong_AsLongLong(written) >> REF_BITS);
  }
  return status;
}

/* Takes `note`. */
static void note_entry(Machine *machine, Ref table, PyObject *key, PyObject *note) {
  Fact *fact = fact_of(machine, table);
  if (!fact->entries) fact->entries = PyDict_New();
  if (!note || !fact->entries || PyDict_SetItem(fact->entries, key, note) < 0) {
    PyErr_Clear();
    recorder_abandon(machine);
  }
  Py_XDECREF(note);
}

static PyObject *pack_refs(Slot key, Slot value) {
  return PyLong_FromLongLong((long long)key.ref << REF_BITS | value.ref);
}

void table_note(Machine *machine, Slot table, Slot key, Slot value) {
  admit_key(machine, &key, true, MAX_KEY_DEPTH);
  if (machine->recording) note_entry(machine, table.ref, key.object, pack_refs(key, value));
}

void table_note_constants(Machine *machine, Slot table) {
  PyObject *keys = native_keys(&table.object, 1, 0);
  if (!keys) {
    PyErr_Clear();
    recorder_abandon(machine);
  }
  for (Py_ssize_t i = 0; keys && machine->recording && i < PyTuple_GET_SIZE(keys); i++)
    note_entry(machine, table.ref, PyTuple_GET_ITEM(keys, i), pack_refs(NO_SLOT, NO_SLOT));
  Py_XDECREF(keys);
}

static Ref open_for_writing(Machine *machine, Slot table) {
  Ref ref = record_identity(machine, table);
  if (!ref || ref_is_late(machine, ref) || (fact_of(machine, ref)->flags & FACT_WRITTEN) ||
      container_size(table.object) > MAX_SAVED_KEYS)
    return ref;
  PyObject *keys = native_keys(&table.object, 1, 0);
  if (keys && recorder_keep(machine, keys) == 0) fact_of(machine, ref)->state = keys;
  Py_XDECREF(keys);
  PyErr_Clear();
  return ref;
}

/* The operands are the table, the key and, for a dict, the value. */
static PyObject *native_store(PyObject *const *operands, Py_ssize_t count, intptr_t is_deletion) {
  (void)count;
  PyObject *table = operands[0], *key = operands[1];
  int status;
  if (PyODict_Check(table)) {
    status = is_deletion ? PyODict_DelItem(table, key) : PyODict_SetItem(table, key, operands[2]);
  } else if (PyDict_Check(table)) {
    status = is_deletion ? PyDict_DelItem(table, key) : PyDict_SetItem(table, key, operands[2]);
  } else {
    status = is_deletion ? PySet_Discard(table, key) : PySet_Add(table, key);
  }
  return status < 0 ? NULL : Py_NewRef(Py_None);
}

static int write_entry(Machine *machine, Slot table, Slot key, Slot value, bool is_deletion) {
  Ref ref = open_for_writing(machine, table);
  bool is_loose = ref && is_variable_key(machine, ref, key);
  if (is_loose) {
    guard_type(machine, key);
  } else if (ref) {
    admit_key(machine, &key, true, MAX_KEY_DEPTH);
  }
  Slot operands[] = {table, key, value};
  int status = slot_status(
      record_store(machine, table, native_store, operands, value.object ? 3 : 2, is_deletion));
  if (status < 0 || !machine->recording) return status;
  if (is_loose) {
    fact_of(machine, ref)->flags |= FACT_LOOSE;
  } else {
    note_entry(machine, ref, key.object, is_deletion ? Py_NewRef(Py_None) : pack_refs(key, value));
  }
  return 0;
}

int table_store(Machine *machine, Slot table, Slot key, Slot value) {
  return write_entry(machine, table, key, value, false);
}

int table_delete(Machine *machine, Slot table, Slot key) {
  int found = table_contains(machine, table, key);
  if (found <= 0) return found;
  return write_entry(machine, table, key, NO_SLOT, true) < 0 ? -1 : 1;
}

Slot table_reorder(Machine *machine, Slot table, const Call *call) {
  open_for_writing(machine, table);
  Slot result = call_recorded(machine, call, STEP_STORE, table);
  result.ref = 0;
  return result;
}

Slot view_dict(Machine *machine, Slot view) {
  Slot dict = field_load(machine, view, layout.view_dict);
  guard_type(machine, dict);
  return dict;
}

static PyObject *native_proxy(PyObject *const *operands, Py_ssize_t count, intptr_t number) {
  (void)count, (void)number;
  return PyDictProxy_New(operands[0]);
}

Slot proxy_create(Machine *machine, Slot mapping) {
  guard_type(machine, mapping);
  Slot proxy = record_build(machine, native_proxy, &mapping, 1, 0);
  if (proxy.object) field_note(machine, proxy, layout.proxy_mapping, mapping.ref);
  return proxy;
}
