/* The provenance of the items of lists and tuples. A list from before the segment is opened, which
 * guards its length, only when that is relied on: appending to a log never does. */
#include <stddef.h>

#include "capture/cpython/internals.h"
#include "capture/model/containers.h"
#include "capture/model/iterator.h"
#include "capture/model/pure.h"

static PyObject *native_tuple(PyObject *const *operands, Py_ssize_t count, intptr_t is_list) {
  PyObject *sequence = is_list ? PyList_New(count) : PyTuple_New(count);
  for (Py_ssize_t i = 0; sequence && i < count; i++)
    PySequence_Fast_ITEMS(sequence)[i] = Py_NewRef(operands[i]);
  return sequence;
}

void sequence_note(Machine *machine, Slot sequence, const Slot *items, Py_ssize_t count) {
  if (!machine->recording || !sequence.object) return;
  Fact *fact = fact_of(machine, sequence.ref);
  if (!ARRAY_RESERVE(&fact->items, (size_t)count)) {
    recorder_abandon(machine);
    return;
  }
  fact->has_items = true;
  fact->items.count = (uint32_t)count;
  for (Py_ssize_t i = 0; i < count; i++) fact->items.items[i] = items[i].ref;
}

static bool are_constants(const Machine *machine, const Slot *items, Py_ssize_t count) {
  for (Py_ssize_t i = 0; i < count; i++)
    if (!slot_is_constant(machine, items[i]) || !is_constant_item(items[i].object)) return false;
  return true;
}

Slot tuple_create(Machine *machine, const Slot *items, Py_ssize_t count) {
  if (!machine->recording || are_constants(machine, items, count))
    return slot_constant(native_run(native_tuple, items, count, false));
  Slot tuple = record_build(machine, native_tuple, items, count, false);
  sequence_note(machine, tuple, items, count);
  return tuple;
}

Slot list_create(Machine *machine, const Slot *items, Py_ssize_t count) {
  Slot list = record_build(machine, native_tuple, items, count, true);
  sequence_note(machine, list, items, count);
  return list;
}

/* The register that holds the facts of a sequence; 0 if there are none to keep. */
static Ref register_of(Machine *machine, Slot sequence) {
  if (!machine->recording) return 0;
  if (PyTuple_Check(sequence.object) && slot_is_constant(machine, sequence)) return 0;
  Ref ref = PyTuple_Check(sequence.object) ? sequence.ref : record_identity(machine, sequence);
  if (!ref) return 0;
  const Fact *fact = fact_of(machine, ref);
  if (fact->has_items && fact->items.count != Py_SIZE(sequence.object)) recorder_abandon(machine);
  if (!fact->has_items && ref_is_late(machine, ref))
    recorder_stop(machine, STOP_OBJECT, "a %s that C code made is read",
                  Py_TYPE(sequence.object)->tp_name);
  return machine->recording ? ref : 0;
}

static Ref open_sequence(Machine *machine, Slot sequence) {
  Ref ref = register_of(machine, sequence);
  if (!ref || fact_of(machine, ref)->has_items) return ref;
  Fact *fact = fact_of(machine, ref);
  Py_ssize_t size = Py_SIZE(sequence.object), appended = fact->items.count,
             original = size - appended;
  if (original < 0 || !ARRAY_RESERVE(&fact->items, (size_t)size)) {
    recorder_abandon(machine);
    return 0;
  }
  for (Py_ssize_t i = size - 1; i >= 0; i--)
    fact->items.items[i] = i >= original ? fact->items.items[i - original] : (Ref)(-1 - i);
  fact->items.count = (uint32_t)size;
  fact->has_items = true;
  record_step(machine, (Step){.kind = STEP_HAS_LENGTH, .a = ref, .number = original}, NULL);
  return machine->recording ? ref : 0;
}

Py_ssize_t sequence_length(Machine *machine, Slot sequence) {
  open_sequence(machine, sequence);
  return Py_SIZE(sequence.object);
}

static PyObject *native_length(PyObject *const *operands, Py_ssize_t count, intptr_t appended) {
  (void)count;
  return PyLong_FromSsize_t(Py_SIZE(operands[0]) + appended);
}

Slot sequence_measure(Machine *machine, Slot sequence) {
  Slot length = slot_constant(PyLong_FromSsize_t(Py_SIZE(sequence.object)));
  Ref ref = register_of(machine, sequence);
  if (!ref || !length.object || fact_of(machine, ref)->has_items) return length;
  Step step = {
      .kind = STEP_QUERY, .native = native_length, .number = fact_of(machine, ref)->items.count};
  length.ref = record_listed(machine, step, &(Slot){sequence.object, ref}, 1, length.object);
  return length;
}

bool sequence_truth(Machine *machine, Slot sequence) {
  bool has_any = Py_SIZE(sequence.object) > 0;
  Ref ref = register_of(machine, sequence);
  if (ref && !fact_of(machine, ref)->has_items && fact_of(machine, ref)->items.count == 0)
    record_step(machine, (Step){.kind = STEP_HAS_LENGTH, .a = ref, .number = has_any ? -1 : 0},
                NULL);
  return has_any;
}

static Ref load_item(Machine *machine, Ref sequence, Py_ssize_t index, PyObject *item) {
  Ref ref = record_step(machine, (Step){.kind = STEP_SEQUENCE_ITEM, .a = sequence, .number = index},
                        item);
  if (ref) fact_of(machine, ref)->flags |= fact_of(machine, sequence)->flags & FACT_CHANGING;
  return ref;
}

Slot sequence_item(Machine *machine, Slot sequence, Py_ssize_t index) {
  Py_ssize_t position = index < 0 ? index + Py_SIZE(sequence.object) : index;
  Slot item = slot_constant(PySequence_Fast_GET_ITEM(sequence.object, position));
  Ref ref = register_of(machine, sequence);
  if (!ref) return item;
  const Fact *fact = fact_of(machine, ref);
  Py_ssize_t appended = fact->items.count;
  if (!fact->has_items && index < 0 && -index <= appended) {
    item.ref = fact->items.items[appended + index];
  } else if (!fact->has_items && (index < 0 || appended == 0)) {
    item.ref = load_item(machine, ref, index < 0 ? index + appended : index, item.object);
  } else if (open_sequence(machine, sequence)) {
    item.ref = fact_of(machine, ref)->items.items[position];
    if (item.ref < 0) item.ref = load_item(machine, ref, -1 - item.ref, item.object);
  }
  return item;
}

int sequence_gather(Machine *machine, Slot sequence, Slots *items) {
  for (Py_ssize_t i = 0, count = sequence_length(machine, sequence); i < count; i++)
    if (slots_push(items, sequence_item(machine, sequence, i)) < 0) return -1;
  return 0;
}

static PyObject *native_append(PyObject *const *operands, Py_ssize_t count, intptr_t number) {
  (void)count, (void)number;
  return PyList_Append(operands[0], operands[1]) < 0 ? NULL : Py_NewRef(Py_None);
}

int list_append(Machine *machine, Slot list, Slot item) {
  Ref ref = register_of(machine, list);
  int status = slot_status(record_store(machine, list, native_append, (Slot[]){list, item}, 2, 0));
  if (status == 0 && machine->recording && !ARRAY_PUSH(&fact_of(machine, ref)->items, item.ref))
    recorder_abandon(machine);
  return status;
}

int list_extend(Machine *machine, Slot list, Slot iterable) {
  if (!machine->recording)
    return slot_status(
        slot_constant(PyList_Type.tp_as_sequence->sq_inplace_concat(list.object, iterable.object)));
  return iterable_feed(machine, iterable, list, list_append);
}

/* The operands are the list, the stop, and the new items. */
static PyObject *native_replace(PyObject *const *operands, Py_ssize_t count, intptr_t start) {
  PyObject *items = native_tuple(operands + 2, count - 2, false);
  int status =
      items ? PyList_SetSlice(operands[0], start, PyLong_AsSsize_t(operands[1]), items) : -1;
  Py_XDECREF(items);
  return status < 0 ? NULL : Py_NewRef(Py_None);
}

static void replace_refs(Machine *machine, Refs *refs, Py_ssize_t start, Py_ssize_t stop,
                         const Slot *items, Py_ssize_t count) {
  size_t tail = refs->count - (size_t)stop, size = (size_t)(start + count) + tail;
  if (!ARRAY_RESERVE(refs, size + 1)) {
    recorder_abandon(machine);
    return;
  }
  memmove(refs->items + start + count, refs->items + stop, tail * sizeof(Ref));
  for (Py_ssize_t i = 0; i < count; i++) refs->items[start + i] = items[i].ref;
  refs->count = (uint32_t)size;
}

int list_replace(Machine *machine, Slot list, Py_ssize_t start, Py_ssize_t stop, const Slot *items,
                 Py_ssize_t count) {
  Ref ref = open_sequence(machine, list);
  Slots operands = {0};
  int status = slots_push(&operands, list);
  if (status == 0) status = slots_give(&operands, slot_constant(PyLong_FromSsize_t(stop)));
  for (Py_ssize_t i = 0; status == 0 && i < count; i++) status = slots_push(&operands, items[i]);
  if (status == 0)
    status = slot_status(
        record_store(machine, list, native_replace, operands.items, operands.count, start));
  if (status == 0 && machine->recording)
    replace_refs(machine, &fact_of(machine, ref)->items, start, stop, items, count);
  slots_release(&operands);
  return status;
}

static const Py_ssize_t slice_offsets[] = {
    offsetof(PySliceObject, start), offsetof(PySliceObject, stop), offsetof(PySliceObject, step)};

static PyObject *native_slice(PyObject *const *operands, Py_ssize_t count, intptr_t number) {
  (void)number;
  return PySlice_New(operands[0], operands[1], count > 2 ? operands[2] : NULL);
}

Slot slice_create(Machine *machine, const Slot *parts, int count) {
  if (!machine->recording || are_constants(machine, parts, count))
    return slot_constant(native_run(native_slice, parts, count, 0));
  Slot slice = record_build(machine, native_slice, parts, count, 0);
  for (int i = 0; slice.object && i < count && i < (int)COUNT_OF(slice_offsets); i++)
    field_note(machine, slice, slice_offsets[i], parts[i].ref);
  return slice;
}

void slice_parts(Machine *machine, Slot slice, Slot parts[3]) {
  for (size_t i = 0; i < COUNT_OF(slice_offsets); i++)
    parts[i] = field_load(machine, slice, slice_offsets[i]);
}

static PyObject *native_concatenate(PyObject *const *operands, Py_ssize_t count, intptr_t number) {
  (void)number;
  PyObject *parts = native_tuple(operands, count, false), *nothing = PyUnicode_New(0, 0);
  PyObject *text = parts && nothing ? PyUnicode_Join(nothing, parts) : NULL;
  Py_XDECREF(parts);
  Py_XDECREF(nothing);
  return text;
}

Slot string_concatenate(Machine *machine, const Slot *parts, int count) {
  return value_apply(machine, native_concatenate, parts, count, 0);
}
